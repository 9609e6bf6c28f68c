"""The sanitizer and the cycle model, on a small hand-written kernel that each test breaks in one way."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import veritune
from cce_kernels import run
from scaled_kernel import KERNEL, check
from support import ROOT, veritune_cli
from veritune import targets
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.chips.dialect import adapt
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import estimate, simulator, source, trace
from veritune.workers.job import CandidateError

LOAD_SYNC, STORE_SYNC = KERNEL.splitlines()[5], KERNEL.splitlines()[9]


def launch(old, new):
    """The kernel alone, which is quicker than `check`."""
    assert old in KERNEL
    step = KernelLaunch(KERNEL.replace(old, new), 2, ["a", "b", "out"], ["out"])
    arrays = np.random.default_rng(0).normal(size=(3, 256)).astype("f4")
    return simulator.run(step, find(), dict(zip(step.arguments, arrays, strict=True)), timeline=True)


def faults(old, new):
    try:
        return [fault.text for fault in launch(old, new).faults]
    except CandidateError as error:
        return [str(error)]


def sync(first, second):
    return f"set_flag(PIPE_{first}, PIPE_{second}, EVENT_ID2); wait_flag(PIPE_{first}, PIPE_{second}, EVENT_ID2);"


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
        ("(512)", "(1ll << 60)", "out of range: line 5"),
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
    found = faults(old, new)
    assert any(report in fault for fault in found), found


def test_a_hazard_rejects_the_kernel_and_shows_both_lines_and_buffers():
    result = check("pipe_barrier(PIPE_V);", "__ubuf__ float* z = (__ubuf__ float *)(0); vabs(z, y, 1, 1, 1, 8, 8);")
    assert not result.passed and result.faults[0].startswith("hazard: line 8, z + 0 bytes, block 0: V writes what V")
    assert result.faults[0].endswith(
        "vabs(z, y, 1, 1, 1, 8, 8);] [line 7, x + 0 bytes: vmuls(x, x, 2.0f, 2, 1, 1, 8, 8);]"
    )


@pytest.mark.parametrize(("new", "kind"), [("", "hazard"), ("vabs(x + 1, x, 1, 1, 1, 8, 8);", "misaligned")])
def test_the_trace_marks_a_fault_even_one_that_stops_the_kernel(new, kind):
    events = trace.events([launch("pipe_barrier(PIPE_V);", new)], find())
    mark = next(event for event in events if event["ph"] == "i")
    spans = {event["name"]: event for event in reversed(events) if event["ph"] == "X"}
    assert mark["name"] == f"fault: {kind}" and "vmuls" in spans
    assert kind != "hazard" or (mark["ts"], mark["tid"]) == (spans["vadd"]["ts"], spans["vadd"]["tid"])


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
    assert faults(old, new) == []


def test_a_short_mask_gives_wrong_values():
    result = check("pipe_barrier(PIPE_V);", "pipe_barrier(PIPE_V); set_vector_mask(0, ~0ull >> 1);")
    assert result.faults == [] and result.mismatches <= 4 and {m.index[1] for m in result.worst} == {63, 127}


def test_a_loop_that_no_counter_sees_is_stopped():
    assert check("pipe_barrier(PIPE_V);", "again: goto again;", timeout=2).faults == ["stopped after 2 s"]


def test_arguments_follow_the_given_order():
    swapped = "float* a, __gm__ float* b,", "float* b, __gm__ float* a,"
    assert not check(*swapped).passed and check(*swapped, arg_order="b,a,out").passed
    with pytest.raises(veritune.InputError, match="takes a as float, but it is float16"):
        check(dtype="float16")
    with pytest.raises(veritune.InputError, match="takes 4 arguments"):
        check("float* out", "float* out, __gm__ float* spare")


def test_the_estimate_follows_from_the_constants():
    found = check(trace="trace.json").outcome.trial.estimate
    load, store, load_latency, latency, vector_latency = 13.1 + 512 / 32, 13.1 + 512 / 64, 162, 154, 24
    # The first issue; both loads back to back; vmuls at the minimum of 3; vadd at 2 a repeat, since its sources
    # share their groups of banks; the store.
    assert found["cycles"] == round(4 + 2 * load + load_latency + 3 + 4 + 2 * vector_latency + store + latency)
    assert (
        found["counts"] | {"vector_instructions": 4, "repeats": 8, "dmas": 6, "bytes_loaded": 2048} == found["counts"]
    )
    assert found["bottleneck"] == "MTE2"
    spans = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert {(span["name"], span["args"]["line"]) for span in spans} >= {("vmuls", 7), ("copy_ubuf_to_gm", 11)}
    assert max(span["ts"] + span["dur"] for span in spans) == pytest.approx(found["time_us"] - latency / 1000, abs=1e-3)


def test_each_further_kernel_is_charged_a_launch():
    chip, report = find(), launch("2.0f", "2.0f")
    one, two = (estimate.summarise([report] * count, chip, 1) for count in (1, 2))
    assert one["launch_us"] == 0 and two["launch_us"] == pytest.approx(0.422 + 2 * 0.0365)
    assert one["total_us"] == pytest.approx(one["time_us"] + two["launch_us"], abs=1e-3)
    assert two["time_us"] == pytest.approx(2 * one["time_us"] + two["launch_us"], abs=1e-3)


def test_a_second_load_finds_its_bytes_in_the_l2_cache_while_that_has_room():
    cce = """extern "C" __global__ void k(__gm__ float* x) {
      for (int i = 0; i < 8; ++i) copy_gm_to_ubuf((__ubuf__ float*)(1024 * i), x + i % 4 * 256, 0, 1, 32, 0, 0);
    }"""
    step, chip = KernelLaunch(cce, 1, ["x"], []), find()
    library = simulator.load(source.compile_kernel(step, chip))

    def traffic(l2_bytes, cached=()):
        sized = replace(chip, constants=chip.constants | {"l2_mib": l2_bytes / 2**20})
        report = simulator.launch(library, step, sized, {"x": np.zeros(1024, "f4")}, cached=cached)
        return report.bytes_fetched, report.bytes_found

    assert (traffic(4096), traffic(2048), traffic(4096, ["x"])) == ((4096, 4096), (8192, 0), (0, 8192))


def test_stores_reach_the_memory_only_when_the_l2_cache_is_full():
    chip, report, mib = find("910B2"), launch("2.0f", "2.0f"), 2**20

    def microseconds(each_way):
        streamed = replace(report, bytes_fetched=each_way, counts=report.counts | {"bytes_stored": each_way})
        return estimate.summarise([streamed], chip, 1)["time_us"]

    assert microseconds(96 * mib) == pytest.approx(96 * mib / 1.6e6 / 0.949 + 96 * mib / 5.2e6, rel=1e-4)
    assert microseconds(192 * mib) == pytest.approx(384 * mib / 1.6e6 / 0.949, rel=1e-4)


def test_a_kernel_that_the_vector_pipe_bounds_is_said_to_be():
    report = run("for (int i = 0; i < 100; ++i) { vexp(fy, fa, 4, 1, 1, 8, 8); pipe_barrier(PIPE_V); }").report
    words = estimate.explain(estimate.summarise([report], find(), 1))
    assert "the vector pipe is busy for 88% of the time" in words["floor"]


def test_a_part_with_30_cores_takes_32_blocks_in_two_waves():
    report = launch("2.0f", "2.0f")
    wide = replace(report, blocks=report.blocks[:1] * 32)
    assert estimate.kernel_cycles(wide, find("910ProB")) == 2 * estimate.kernel_cycles(wide, find("910ProA"))


@pytest.mark.slow
def test_the_chips_hold_the_fitted_constants_which_predict_the_examples_set_aside():
    printed = veritune_cli(
        command=[sys.executable, "-m", "benchmarks.simulator.cycle_model"], env={"PYTHONPATH": str(ROOT)}
    ).stdout
    assert re.search(r"\| sigmoid, even \| 10 \| .* \| 10 \|", printed)
    assert re.search(r"\| set aside: whole runs \| 15 \| .* \| 1[2-5] \|", printed)


@pytest.mark.parametrize(
    ("name", "device", "cores"),
    [
        (None, "ascend910", 32),
        ("Ascend910A", "ascend910", 32),
        (910, "ascend910", 32),
        ("910B", "ascend910b", 30),
        ("ascend 910b3", "ascend910b3", 40),
        (9109391, "ascend910_9391", 48),
    ],
)
def test_a_chip_is_found_by_any_of_its_names(name, device, cores):
    target = targets.select("ascend-sim", chip=name)
    assert (target.device, target.chip.cores) == (f"simulated {device}", cores)
    assert targets.select("ascend-sim", chip=target.chip_option) == target


def test_an_unknown_chip_exits_2_and_lists_the_known_ones():
    message = veritune_cli("verify", "focal_loss", "--chip", "920", status=2).stderr
    assert "unknown chip '920'" in message and "910B2" in message and "910PremiumA" in message


def test_akgs_source_is_adapted_to_the_910b_line_for_line():
    cce = "__global__ void k() {\n  vcadd((a + (i, 2)), b, 1, 1, 1, 8);\n  vcmax(a, b, 1, 1, 1, 8, 2);\n}"
    first, *rest = (adapted := adapt(cce, "dav-c220-vec")).splitlines()
    assert rest == ["  vcadd((a + (i, 2)), b, 1, 1, 1, 8, 0);", "  vcmax(a, b, 1, 1, 1, 8, Order_t::ONLY_VALUE);", "}"]
    assert "set_mask_norm();" in first and adapt(adapted, "dav-c220-vec") == adapted and adapt(cce, "dav-c100") == cce


def test_a_hand_written_c220_kernel_is_verified_only_for_that_chip():
    counted = "set_mask_count(); set_vector_mask(0, 128); vmuls(x, x, 2.0f, 1,"
    result = check("vmuls(x, x, 2.0f, 2,", counted, chip="910B2")
    assert result.passed and result.outcome.trial.warnings == []
    assert "the Ascend 910 has no set_mask_count" in check("vmuls(x, x, 2.0f, 2,", counted).faults[0]


def test_ascend_c_is_told_from_cce():
    with pytest.raises(veritune.InputError, match=r"kernel.cce is Ascend C \(it uses AscendC\), not CCE"):
        check("pipe_barrier(PIPE_V);", "AscendC::PipeBarrier<PIPE_V>();")


def test_every_constant_has_a_source_or_is_marked_as_assumed():
    for path in (ROOT / "harness/veritune/targets/ascend/chips").glob("*.yaml"):
        chip = yaml.safe_load(path.read_text())
        for entry in (*chip["constants"].values(), *chip["rules"].values(), *chip.get("per_repeat", ())):
            assert entry.get("source") in chip["sources"] or entry.get("assumed"), entry
