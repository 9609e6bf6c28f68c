"""What the cycle model charges, what it names as the largest cost, and its model of eager execution."""

import numpy as np
import pytest

import veritune
from support import write
from veritune.checking.suite import TIMED_SET
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.program import KernelLaunch
from veritune.targets.ascend.sim import estimate, simulator
from veritune.targets.ascend.sim.eager import eager_estimate
from veritune.workloads.workload import Workload

CHIP = find("910B2")
LOAD = "copy_gm_to_ubuf(u, x + (turns * block_idx + i) * 2048, 0, 1, 256, 0, 0);"
EXP = "vexp(u, u, 255, 1, 1, 8, 8);"


def summary(body, blocks, turns, has_tiling=False):
    cce = f"""extern "C" __global__ void k(__gm__ float* x, int turns) {{
        __ubuf__ float* u = (__ubuf__ float*)(0); for (int i = 0; i < turns; ++i) {{ {body} }} }}"""
    step = KernelLaunch(cce, blocks, ["x", "turns"], [], scalars={"turns": turns}, has_tiling=has_tiling)
    report = simulator.run(step, CHIP, {"x": np.zeros(2048 * turns * blocks, "f4")})
    return estimate.summarise([report], CHIP, max(1, report.counts["bytes_loaded"]))


def test_a_mask_write_and_a_projects_start_are_charged_to_the_scalar_unit():
    plain, started = (summary("set_vector_mask(0, 1);", 8, 10, has_tiling) for has_tiling in (False, True))
    assert plain["cycles"] == plain["pipe_cycles"]["S"] == 10 * (16 + 2)
    assert started["cycles"] - plain["cycles"] == started["start_cycles"] == 3400 + 8 * 245


def test_cores_that_load_the_same_bytes_are_slower_than_the_memory():
    apart, together = (summary(body, 48, 8)["cycles"] for body in (LOAD, LOAD.replace("block_idx", "0")))
    assert together > 2 * apart


@pytest.mark.parametrize(
    ("body", "blocks", "turns", "cause"),
    [
        (EXP, 6, 40, "idle cores, since 42 of 48 have no block"),
        (f"if (block_idx == 0) {EXP}", 48, 40, "idle cores, since their shares are uneven"),
        (EXP, 48, 12, "the vector pipe;"),
        (EXP, 6, 1, "the launch; try fewer cores"),
        (LOAD, 48, 40, "the memory's bandwidth"),
        ("for (int j = 0; j < 99; ++j) u[j] = 0;", 48, 12, "the scalar unit;"),
        (
            f"{EXP} pipe_barrier(PIPE_ALL); {LOAD} pipe_barrier(PIPE_ALL); for (int j = 0; j < 45; ++j) u[j] = 0;",
            48,
            12,
            "pipes that wait",
        ),
    ],
)
def test_the_largest_cost_is_named(body, blocks, turns, cause):
    assert cause in estimate.explain(summary(body, blocks, turns))["main cost"]


@pytest.mark.parametrize(("formula", "kernels"), [("2 * a + b", 2), ("vt.sigmoid(a) * b", 2), ("vt.row_sum(a * b)", 2)])
def test_eager_execution_has_a_kernel_for_each_operation(formula, kernels):
    op = f"""import veritune as vt
op = vt.Op(program=lambda a, b: {formula}, reference=lambda a, b: a, inputs=dict.fromkeys("ab", vt.per_element()))
"""
    small, large = (
        eager_estimate(Workload.create(write("op.py", op), shape=(rows, 1024), dtype="float32"), CHIP)
        for rows in (1, 2**17)
    )
    assert small["kernels"] == large["kernels"] == kernels
    assert small["total_us"] == pytest.approx(kernels * (0.422 + 0.0365 + 316 / 1800), rel=0.02)
    # Tensors of 512 MiB outgrow the cache, so each passes through the memory: four or five times in all.
    assert 3.8 < large["total_us"] / (2**29 / 1.6e6) < 5.3


def test_the_estimate_for_any_rows_is_of_the_launch_that_a_user_gets():
    """At this shape the timed set is an odd one, and the other odd ones run the kernel for many rows on two cores."""
    options = {"shape": (50, 20), "any_rows": True, "config": {"layout": "over_rows"}}
    result = veritune.verify("kl_div", target="ascend-sim", chip="910B2", **options)
    assert result.suite.names().index(TIMED_SET) % 2
    many, few = result.outcome.built.plan.for_rows(50).steps
    assert many.block_dim == 0 and result.outcome.verdict.estimate["blocks"] == [few.block_dim] != [1]
