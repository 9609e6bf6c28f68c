"""Huawei's sanitizer rules, the scalar unit's elements, and what several cores do to global memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cce_kernels import run, values
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import simulator

A2, ONE = "910B2", "1, 1, 1, 8, 8"
FENCE = "set_flag(PIPE_S, PIPE_V, EVENT_ID0); wait_flag(PIPE_S, PIPE_V, EVENT_ID0);"
SYNC_ALL = "| ffts_cross_core_sync(PIPE_MTE3, 0xE01); wait_flag_dev(14);"


def on_cores(body, blocks=3, preset=()):
    """Each block has its own number plus one in the 8 floats of `u`. Return the report and the 64 floats of `out`."""
    cce = f"""extern "C" __global__ void k(__gm__ float* out) {{ set_mask_norm(); set_vector_mask(0, 255);
        __ubuf__ float* u = (__ubuf__ float*)(0); vector_dup(u, block_idx + 1.f, {ONE}); |
        {body} }}""".replace("|", "pipe_barrier(PIPE_ALL);")
    step, out = KernelLaunch(cce, blocks, ["out"], ["out"], preset=preset), np.zeros(64, "f4")
    return simulator.run(step, find(A2), {"out": out}, timeline=True), out


def store(at):
    return f"copy_ubuf_to_gm(out + {at}, u, 0, 1, 1, 0, 0);"


def load(at):
    return f"copy_gm_to_ubuf(u + 8, out + {at}, 0, 1, 1, 0, 0);"


def test_cores_that_store_equal_values_to_one_place_get_a_warning():
    report, _ = on_cores(f"vector_dup(u, 1.f, {ONE}); | {store('block_idx * 4')}", preset=["out"])
    assert report.faults == []
    assert report.warnings[0].text.startswith("overlapping cores: line 3, out + 16 bytes, block 1: blocks 0 and 1")


@pytest.mark.parametrize(
    ("body", "place"),
    [
        (f"vabs(fy, fy, {ONE});", "fy + 0"),
        (f"set_vector_mask(0, 7); vabs(fy, fa, {ONE}); | set_vector_mask(0, 15); vabs(fa, fy, {ONE});", "fy + 12"),
        ("fa[0] = fy[2];", "fy + 8"),
        ("fy[0] = 1; | copy_ubuf_to_gm_align_b32(out, fy, 0, 1, 8, 0, 0, 0, 0);", "fy + 4"),
    ],
)
def test_a_read_of_ub_that_nothing_wrote_gets_a_warning(body, place):
    assert run(body, A2).warnings[0].startswith(f"unwritten read: line 4, {place} bytes")


def test_lanes_that_are_masked_off_or_not_stored_are_not_read():
    body = f"set_vector_mask(0, 7); vabs(fy, fa, {ONE}); | vabs(fy, fy, {ONE}); |"
    values(body + "copy_ubuf_to_gm_align_b32(out, fy, 0, 1, 12, 0, 0, 0, 0);", A2)


def test_each_block_starts_with_nothing_written():
    report, _ = on_cores("if (block_idx == 0) u[8] = 1; else u[0] = u[8];", preset=["out"])
    assert [(warning.kind, warning.block) for warning in report.warnings] == [("unwritten read", 1)]


def test_a_flag_that_a_pipe_repeats_with_no_work_between_gets_a_warning():
    assert "S sets (PIPE_S, PIPE_V, EVENT_ID0) again" in run(f"{FENCE} | {FENCE}").warnings[0]
    assert "V waits for (PIPE_S, PIPE_V, EVENT_ID0) again" in run(f"{FENCE} fy[0] = 1; {FENCE}").warnings[0]
    values(f"{FENCE} fy[0] = 1; vabs(fb, fa, {ONE}); {FENCE}")


def test_an_element_takes_every_compound_assignment():
    steps = ["&= 6", "^= 3", ">>= 1", "<<= 2", "%= 4", "/= 2", "*= 1.5"]
    body = "".join(f"ia[{at}] {step};" for at, step in enumerate(steps))
    body += "ia[7] = ia[8]++; ia[9] = --ia[10]; (*(ia + 11))--; | copy_ubuf_to_ubuf(iy, ia, 0, 1, 2, 0, 0);"
    assert values(body, a=[13], dtype="i4")[:12].tolist() == [4, 14, 6, 52, 1, 6, 19, 13, 14, 12, 12, 12]


def test_a_variable_keeps_the_value_that_an_element_had():
    body = "auto old = ia[0], other = *ia; ia[0] = 5; iy[0] = old; old += 1; iy[1] = old; iy[2] = ia[0]; iy[3] = other;"
    assert values(body, a=[13], dtype="i4")[:4].tolist() == [13, 14, 5, 13]
    assert "S reads what V writes" in run(f"vabs(fy, fa, {ONE}); auto early = fy[0]; | fb[0] = early;").faults[0]


def test_a_reference_to_an_element_stands_for_the_memory():
    body = "auto& x = iy[0]; const auto& y = *iy; int own[1]; auto& z = own[0]; x = 3; x += 1; z = y; iy[1] = own[0];"
    assert values(body, dtype="i4")[:2].tolist() == [4, 4]


def test_after_a_wait_for_all_cores_each_sees_the_others_stores_and_keeps_its_own_ub():
    swap = f"{load('(block_idx + 1) % 3 * 8')} | vadd(u, u, u + 8, 1, 1, 1, 1, 8, 8, 8);"
    body = f"for (int i = 0; i < 500 * block_idx; ++i); {store('block_idx * 8')} {SYNC_ALL} {swap} {SYNC_ALL}"
    report, out = on_cores(body + store("block_idx * 8"), preset=["out"])
    assert report.faults == report.warnings == []
    assert_array_equal(out[:24:8], [3, 5, 4])
    assert len({round(cycles) for cycles, *_ in report.blocks}) == 1  # all have waited for the slowest


@pytest.mark.parametrize(
    ("body", "blocks", "fault"),
    [
        (f"{store('block_idx * 8')} | {load(0)}", 3, "block 1: it reads what block 0 writes"),
        (f"{load(8)} {store('block_idx * 8')}", 2, "block 1: it changes what block 0 reads"),
        ("out[block_idx] = 1;", 3, "a scalar in a 64-byte cache line that block 0 writes"),
        (f"if (block_idx) {{ {SYNC_ALL} }}", 3, "block 1: it waits for all 3 blocks, and only 2 get there"),
        (SYNC_ALL, 49, "it waits for all 49 blocks, and only 48 run at once"),
        (f"if (!block_idx) {store(0)} | set_atomic_add(); {store(0)}", 3, "blocks 0 and 1 write different values"),
    ],
)
def test_cores_that_nothing_orders_are_at_fault(body, blocks, fault):
    assert any(fault in found.text for found in on_cores(body, blocks, ["out"])[0].faults)


def test_scalar_stores_to_separate_cache_lines_reach_global_memory():
    report, out = on_cores("out[16 * block_idx] = u[0]; out[16 * block_idx] += 1;", preset=["out"])
    assert report.faults == [] and out[::16].tolist() == [2, 3, 4, 0]


@pytest.mark.parametrize("lines", ["SINGLE_CACHE_LINE", "ENTIRE_DATA_CACHE"])
def test_a_scalar_store_must_leave_the_data_cache_before_a_load_or_another_core_reads_it(lines):
    for reads in (load(16), "u[0] = out[16];"):
        body = f"out[16 * block_idx] = 1; FLUSH {SYNC_ALL} {reads}"
        assert on_cores(body.replace("FLUSH", ""), preset=["out"])[0].faults[0].kind == "stale read"
        assert on_cores(body.replace("FLUSH", f"dcci(out + 16 * block_idx, {lines});"), preset=["out"])[0].faults == []


@pytest.mark.parametrize(("operation", "expected"), [("add", 6), ("max", 3), ("min", 0)])
def test_atomic_stores_combine_in_an_output_that_was_cleared(operation, expected):
    body = f"set_atomic_f32(); set_atomic_{operation}(); {store(0)}"
    report, out = on_cores(body, preset=["out"])
    assert report.faults == report.warnings == [] and out[:9].tolist() == [expected] * 8 + [0]
    assert on_cores(body)[0].faults[0].kind == "uncleared output"
