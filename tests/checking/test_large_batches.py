"""A batch that is too large to hold is checked and timed on some of its rows, at their true offsets."""

import resource

import pytest

from graph_check import scratch  # noqa: F401
from support import write
from veritune import targets
from veritune.checking import large_batch
from veritune.checking.suite import Suite
from veritune.measure import timing, verdict
from veritune.workers.job import SCRATCH_VARIABLE
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

OP = """import veritune as vt
doubled = vt.Op(program=lambda x: 2 * x, reference=lambda x: 2 * x, inputs={"x": vt.per_element()})
"""
# Each block has 4 rows of 32 KiB, so row 65,536 starts at 2^31 bytes.
KERNEL = """extern "C" __global__ __aicore__ void doubled(__gm__ float* x, __gm__ float* out) {
  __ubuf__ float* tile = (__ubuf__ float *)(0);
  for (int64_t row = block_idx * 4; row < block_idx * 4 + 4; ++row) {
    copy_gm_to_ubuf(tile, x + row * 8192, 0, 1, 1024, 0, 0);
    pipe_barrier(PIPE_ALL);
    vmuls(tile, tile, 2.0f, 128, 1, 1, 8, 8);
    pipe_barrier(PIPE_ALL);
    copy_ubuf_to_gm(out + row * 8192, tile, 0, 1, 1024, 0, 0);
    pipe_barrier(PIPE_ALL);
  }
}
"""


@pytest.fixture(autouse=True)
def few_held_rows(monkeypatch):
    monkeypatch.setattr(large_batch, "_HELD_ELEMENTS", 0)
    monkeypatch.setattr(large_batch, "_LARGE_ELEMENTS", 0)


def built(target, workload, config):
    suite = Suite(workload, 0, target.domain(workload, config))
    return target, suite, config, Workers().run(target.build_job(workload, config))


def check_kernel(sim, rows, old="", new=""):
    assert old in KERNEL
    source = write("kernel.cce", KERNEL.replace(old, new))
    workload = Workload.create(write("doubled.py", OP), shape=(rows, 8192), dtype="float32", cce=source)
    return verdict.check(*built(sim, workload, {"block_dim": rows // 4}))


def test_a_right_kernel_passes_without_its_tensors_being_held(sim):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = check_kernel(sim, 66000)
    assert found.passed and found.estimate["counts"]["bytes_stored"] == 66000 * 8192 * 4
    assert "32 of 66,000 rows" in found.covered and "-65999)" in found.covered and "of 16500 blocks" in found.covered
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19  # KiB; the tensors have 4 GiB


def test_an_offset_that_wraps_at_two_gigabytes_is_caught(sim):
    found = check_kernel(sim, 66000, "x + row * 8192", "x + (row * 8192 * 4 & 0x7fffffff) / 4")
    assert "all are in rows 65536 to 65999" in found.cause and found.comparison.worst[0].index[0] >= 65536


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("2.0f", "row == 1999 ? 3.0f : 2.0f", "all are in rows 1999 to 1999"),
        ("vmuls", "if (block_idx != 77) vmuls", "all are in rows 308 to 311"),
        ("copy_ubuf_to_gm", "if (row != 1234) copy_ubuf_to_gm", "unwritten output"),
        ("x + row * 8192", "x + (row == 1234 ? -1 : row) * 8192", "out of range"),
    ],
)
def test_a_fault_in_a_few_rows_is_caught(sim, old, new, words):
    assert words in check_kernel(sim, 2000, old, new).cause


def test_the_estimate_is_that_of_a_whole_run(monkeypatch, tmp_path):
    target, workload = (
        targets.select("ascend-sim", chip="910B2"),
        Workload.create("softmax_xent_grad", shape=(1500, 96)),
    )
    candidate = built(target, workload, target.space(workload).defaults[0])
    sampled = verdict.check(*candidate)
    monkeypatch.setattr(large_batch, "_LARGE_ELEMENTS", 2**26)
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path / "whole"))
    whole = verdict.check(*candidate)
    assert sampled.passed and sampled.covered and not whole.covered
    assert sampled.estimate["time_us"] == pytest.approx(whole.estimate["time_us"], rel=0.01)
    assert sampled.estimate["counts"] == whole.estimate["counts"]


def test_the_cpu_runs_and_times_every_row(cpu):
    workload = Workload.create("softmax_xent_grad", shape=(3, 500, 96))
    candidate = built(cpu, workload, cpu.space(workload).defaults[0])
    found = verdict.check(*candidate)
    assert found.passed and "-1499); the kernel ran on all rows" in found.covered
    assert timing.time_candidate(*candidate, None) > 0
