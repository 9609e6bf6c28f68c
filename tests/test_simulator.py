"""The sanitizer and the cycle model, on a small hand-written kernel that each test breaks in one way."""

import json
from pathlib import Path

import pytest
import yaml

import veritune
from support import ROOT, write

OP = """import veritune as vt
formula = lambda a, b: 2 * a + b
scaled = vt.Op(program=formula, reference=formula, inputs=dict.fromkeys("ab", vt.per_element()))
"""
KERNEL = """extern "C" __global__ __aicore__ void scaled(__gm__ float* a, __gm__ float* b, __gm__ float* out) {
  __ubuf__ float* x = (__ubuf__ float *)(0);
  __ubuf__ float* y = (__ubuf__ float *)(512);
  copy_gm_to_ubuf(x, a + block_idx * 128, 0, 1, 16, 0, 0);
  copy_gm_to_ubuf(y, b + block_idx * 128, 0, 1, 16, 0, 0);
  set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0); wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);
  vmuls(x, x, 2.0f, 2, 1, 1, 8, 8);
  pipe_barrier(PIPE_V);
  vadd(y, x, y, 2, 1, 1, 1, 8, 8, 8);
  set_flag(PIPE_V, PIPE_MTE3, EVENT_ID1); wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID1);
  copy_ubuf_to_gm(out + block_idx * 128, y, 0, 1, 16, 0, 0);
}
"""
LOAD_SYNC, STORE_SYNC = KERNEL.splitlines()[5], KERNEL.splitlines()[9]


def check(old="", new="", block_dim=2, **options):
    assert old in KERNEL
    source = write("kernel.cce", KERNEL.replace(old, new) if old else KERNEL)
    options = {"target": "ascend-sim", "shape": (2, 128), "dtype": "float32", "cce": source} | options
    return veritune.verify(write("scaled.py", OP), block_dim=block_dim, **options)


def sync(source, target):
    return f"set_flag(PIPE_{source}, PIPE_{target}, EVENT_ID2); wait_flag(PIPE_{source}, PIPE_{target}, EVENT_ID2);"


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        (LOAD_SYNC, "", "hazard: line 7, x + 0 bytes, block 0: V reads what MTE2 writes on line 4"),
        (STORE_SYNC, "", "hazard: line 11, y + 0 bytes, block 0: MTE3 reads what V writes on line 9"),
        (STORE_SYNC, sync("V", "S") + "y[1] = y[1];", "MTE3 reads what S writes on line 10"),
        (STORE_SYNC, sync("V", "S") + "*(y + 1) = 0;", "MTE3 reads what S writes on line 10"),
        (LOAD_SYNC, sync("S", "V") + sync("MTE2", "MTE3"), "V reads what MTE2 writes"),
        ("pipe_barrier(PIPE_V);", "", "hazard: line 9, x + 0 bytes, block 0: V reads what V writes on line 7"),
        ("set_flag(PIPE_V, PIPE_MTE3, EVENT_ID1);", "", "wait with no set: line 10"),
        (
            "pipe_barrier(PIPE_V);",
            "pipe_barrier(PIPE_V); set_flag(PIPE_V, PIPE_S, EVENT_ID3);",
            "flag left set: line 8",
        ),
        (LOAD_SYNC, "set_flag(PIPE_MTE2, PIPE_V, EVENT_ID0);" + LOAD_SYNC, "flag set twice: line 6"),
        ("out + block_idx * 128", "out + block_idx * 120", "race: line 11, out + 48"),
        ("y, 0, 1, 16, 0, 0);\n}", "y, 0, 1, 15, 0, 0);\n}", "unwritten output: out + 480 bytes"),
        ("vadd(y, x,", "vadd(y, x + 1,", "misaligned: line 9, x + 4 bytes"),
        ("2.0f, 2,", "2.0f, 274,", "repeat too large: line 7, x + 0 bytes"),
        ("(512)", "(261888)", "out of range: line 5, y + 0 bytes"),
        ("b + block_idx * 128", "b + block_idx * 144", "out of range: line 5, b + 0 bytes, block 1"),
        ("copy_ubuf_to_gm(out", "copy_ubuf_to_gm(a", "input changed: line 11, a + 0 bytes"),
        ("pipe_barrier(PIPE_V);", "out[0] = 1;", "scalar access to global memory: line 8"),
        ("pipe_barrier(PIPE_V);", "while (true) {}", "never ends: line 8"),
        ("vadd(", "vfancy(", "unknown intrinsic: line 9 calls vfancy"),
        ("vadd(y, x, y,", "vadd(y, x, b,", "does not compile: line 9"),
        ("2.0f, 2, 1, 1, 8, 8);", "2.0f 2);", "does not compile: line 7"),
        ("vadd(", "mad(", "cube unit: line 9"),
    ],
)
def test_each_fault_is_named_with_its_line_and_buffer(old, new, report):
    result = check(old, new)
    assert not result.passed and any(report in fault for fault in result.faults), result.faults


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LOAD_SYNC, sync("MTE2", "MTE3") + sync("MTE3", "V")),
        (LOAD_SYNC, sync("MTE2", "S")),
        (LOAD_SYNC, "pipe_barrier(PIPE_ALL);"),
        ("(__ubuf__ float *)(512)", "reinterpret_cast<__ubuf__ float*>(get_imm(0x200)) /* mad( */"),
    ],
)
def test_other_sound_kernels_pass(old, new):
    assert check(old, new).faults == []


def test_a_short_mask_gives_wrong_values():
    result = check("pipe_barrier(PIPE_V);", "pipe_barrier(PIPE_V); set_vector_mask(0, ~0ull >> 1);")
    assert result.faults == [] and result.mismatches == 4 and {m.index[1] for m in result.worst} == {63, 127}


def test_a_loop_that_no_counter_sees_is_stopped():
    assert check("pipe_barrier(PIPE_V);", "again: goto again;", timeout=8).faults == ["stopped after 8 s"]


def test_arguments_follow_the_given_order():
    swapped = "float* a, __gm__ float* b,", "float* b, __gm__ float* a,"
    assert not check(*swapped).passed and check(*swapped, arg_order="b,a,out").passed
    with pytest.raises(veritune.InputError, match="takes a as float, but it is float16"):
        check(dtype="float16")
    with pytest.raises(veritune.InputError, match="takes 4 arguments"):
        check("float* out", "float* out, __gm__ float* spare")


def test_the_estimate_follows_from_the_constants():
    estimate = check(trace="trace.json").outcome.trial.estimate
    load, store, load_latency, latency, vector_latency = 13.6 + 512 / 32, 13.6 + 512 / 64, 162, 154, 24
    # One issue cycle; both loads back to back; vmuls at the minimum of 3; vadd at 2 a repeat, since its sources
    # share their groups of banks; the store.
    assert estimate["cycles"] == round(1 + 2 * load + load_latency + 3 + 4 + 2 * vector_latency + store + latency)
    assert (
        estimate["counts"] | {"vector_instructions": 4, "repeats": 8, "dmas": 6, "bytes_loaded": 2048}
        == estimate["counts"]
    )
    assert estimate["bottleneck"] == "MTE2"
    spans = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {(span["name"], span["args"]["line"]) for span in spans} >= {("vmuls", 7), ("copy_ubuf_to_gm", 11)}
    assert max(span["ts"] + span["dur"] for span in spans) == pytest.approx(
        estimate["time_us"] - latency / 1000, abs=1e-3
    )


def test_every_constant_has_a_source_or_is_marked_as_assumed():
    for path in (ROOT / "harness/veritune/targets/ascend/chips").glob("*.yaml"):
        chip = yaml.safe_load(path.read_text())
        for entry in (*chip["constants"].values(), *chip["per_repeat"]):
            assert entry.get("source") in chip["sources"] or entry.get("assumed"), entry
