"""A team's existing AKG code: a package of DSL functions with tiling tables, and a few lines that declare them."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import veritune as vt
from support import cli_json, veritune_cli, write
from veritune.targets.ascend.akg import toolchain
from veritune.targets.ascend.akg.users import guesses, space, tiles
from veritune.workers.job import Failure
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

DSL = """
import akg.lang.ascend
import akg.tvm
import akg.utils as utils
from akg.utils import custom_tiling

scale_set_dim_map = {str(([4, 48, 32], "float32")): ((1, 1), (3, 3), (32, 32))}
twice_set_dim_map = {}

def scale_set_dim_func(x):
    key = str(([int(size) for size in x.shape], x.dtype))
    return custom_tiling.set_dims(scale_set_dim_map[key]) if key in scale_set_dim_map.keys() else "", key

@utils.check_input_type(akg.tvm.tensor.Tensor, akg.tvm.tensor.Tensor, float)
def scale(x, y, factor):
    out = akg.tvm.compute(x.shape, lambda *i: x(*i) * y(*i) * akg.tvm.const(factor, x.dtype), name="out")
    return out, {"dim": scale_set_dim_func(x)[0]}

def twice_set_dim_func(x, y, factor):
    return custom_tiling.set_dims_by_key(f"by {factor}", twice_set_dim_map), f"by {factor}"

@custom_tiling.reg_set_dim_func(twice_set_dim_func)
def twice(x, y, factor):
    return scale(x, y, 2 * factor)[0]

def grown(x):
    return akg.lang.ascend.vexp(x)

def unstable(x):
    return akg.tvm.compute(x.shape, lambda *i: akg.tvm.log(akg.tvm.exp(x(*i))), name="out")

def mistyped(x):
    return akg.tvm.compute(x.shape, lambda *i: x(*i) * x(*i).astype("float16"), name="out")
"""
DECLARATIONS = """
import numpy, veritune as vt
from team import dsl
from veritune import AkgOp, logits
from veritune.reference import log_probabilities

BOTH = {"inputs": {"x": logits(), "y": vt.labels()}, "attributes": {"factor": vt.Attribute(0.5)}}
scale = AkgOp(compute=dsl.scale, reference=lambda x, y, factor: x * y * factor, **BOTH)
twice = AkgOp(compute=dsl.twice, reference=lambda x, y, factor: x * y * factor * 2, **BOTH)
grown = AkgOp(compute=dsl.grown, reference=lambda x: numpy.exp(x))
unstable = AkgOp(compute=dsl.unstable, reference=lambda x: x, inputs={"x": logits()})
mistyped = AkgOp(compute=dsl.mistyped, reference=lambda x: x * x, inputs={"x": logits()})
total = AkgOp(compute=dsl.unstable, reference=lambda x: x.sum(), inputs={"x": logits()})
"""
WORKLOAD = {"shape": (4, 48, 32), "dtype": "float32"}
FLAGS = ["--target", "ascend-sim", "--shape", "4,48,32", "--dtype", "float32"]


@pytest.fixture(autouse=True)
def team(empty_folder):
    Path("team").mkdir()
    write("team/dsl.py", DSL)
    write("ops.py", DECLARATIONS)


def constants(path):
    assignments = [node for node in ast.parse(Path(path).read_text()).body if isinstance(node, ast.Assign)]
    wanted = [node for node in assignments if node.targets[0].id in ("dim", "set_dim_map")]
    return {node.targets[0].id: ast.literal_eval(node.value) for node in wanted}


def test_tuning_starts_from_the_ops_own_tile_and_beats_it():
    last_line = veritune_cli("tune", "ops.py:scale", *FLAGS, "--trials", 6).stdout.splitlines()[-1]
    assert re.fullmatch(
        r" +lifted +[\d.]+ us \(estimated\).* before tuning: veritune tune ops.py:scale .*--lift .*", last_line
    )
    result = vt.tune("ops.py:scale", target="ascend-sim", trials=6, **WORKLOAD)
    own = {"tiling": "own", "tile_0_0": 1, "tile_0_1": 3, "tile_0_2": 32}
    assert own.items() <= result.record.baseline_config.items()
    assert result.config["tiling"] != "own" and result.time_us < result.baseline_time_us
    assert vt.verify("ops.py:scale", target="ascend-sim", **WORKLOAD).config.items() <= result.config.items()


def test_the_export_has_the_given_dim_under_the_ops_key_and_builds_without_veritune():
    result = cli_json("export", "ops.py:scale", *FLAGS, "--dim", "0 0 1 1  0 1 7 7 0 2 32 32", "--chip", "910B2")
    assert result["config"]["tiling"] == "chosen"
    assert constants("export/op_ops_scale.py") == {
        "dim": "0 0 1 1 0 1 7 7 0 2 32 32",
        "set_dim_map": {"([4, 48, 32], 'float32')": ((1, 1), (7, 7), (32, 32))},
    }
    assert_builds_without_veritune("op_ops_scale")


def test_an_exported_script_keeps_float32_in_a_mode_that_would_not():
    veritune_cli("export", "ops.py:grown", *FLAGS)
    assert_builds_without_veritune("op_ops_grown", RUNTIME_MODE="csim")


def assert_builds_without_veritune(name, **variables):
    Path("team").rename("gone")
    root = toolchain.require_root()
    variables |= {"PYTHONPATH": str(root / "_akg"), "TVM_LIBRARY_PATH": str((root / toolchain.LIBRARY).parent)}
    run = "import runpy, sys; sys.modules['veritune'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
    command = [sys.executable, "-c", run, f"export/{name}.py"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.stdout.endswith(Path(f"export/{name}.cce").read_text()), done.stderr


def test_a_number_that_differs_in_its_seventh_digit_is_not_served_from_the_cache(sim):
    def code(factor):
        workload = Workload.create("ops.py:scale", factor=factor, **WORKLOAD)
        return Workers().run(sim.build_job(workload, sim.space(workload).defaults[0])).identity

    assert code(1 - 1e-7) != code(1 - 4e-7)


def test_a_registered_table_is_the_ops_own_and_not_that_of_an_op_that_it_calls():
    write("team/dsl.py", DSL.replace("twice_set_dim_map = {}", "twice_set_dim_map = {'by 0.5': ((0, 1, 6, 6),)}"))
    assert cli_json("export", "ops.py:twice", *FLAGS)["config"]["tiling"] == "own"
    assert constants("export/op_ops_twice.py") == {"dim": "0 1 6 6", "set_dim_map": {"by 0.5": ((0, 1, 6, 6),)}}


def test_declared_logits_get_the_hard_rows():
    result = vt.verify("ops.py:unstable", target="ascend-sim", dim="0 0 1 1", **WORKLOAD)
    assert result.mismatches and not result.passed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ops.py:scale", "--dim", "0 0 8"], "four numbers for each axis"),
        (["ops.py:scale", "--dim", "0 0 8 8 0 0 4 4"], "twice"),
        (["ops.py:scale", "--dim", "0 0 -8 8"], "a dim's tile"),
        (["ops.py:scale", "--dim", "0 0 8 8", "--config", '{"tile_0_0": 4}'], "not as both"),
        (["ops.py:mistyped"], "Cannot match type"),
        (["ops.py:total"], "gives shape ()"),
    ],
)
def test_a_mistake_is_named_in_one_line(arguments, cause):
    message = veritune_cli("verify", *arguments, *FLAGS, status=2).stderr
    assert cause in message and "[bt]" not in message


@pytest.mark.parametrize(("shape", "outcome"), [((8, 4718, 6), "come from its shapes"), ((1, 1), "no axis to tile")])
def test_where_akg_lists_no_tiles_it_is_said(shape, outcome, sim, caplog):
    attributes = sim.space(Workload.create("ops.py:scale", **WORKLOAD)).attributes
    workload = Workload.create("ops.py:scale", shape=shape)
    found = space.candidates(workload, attributes, lambda config: Failure("timed_out", "stopped after 60 s"), 2**18)
    assert outcome in caplog.text and "stopped after 60 s" in caplog.text
    assert (tiles.from_dim("0 0 1 1 0 1 674 674 0 2 6 6") in found) == (shape != (1, 1))


def test_a_search_first_tries_the_tiles_that_give_each_core_the_same_work(sim):
    workload = Workload.create("ops.py:scale", shape=(8, 4718, 6))
    splits = guesses.even_splits(workload, 2**18, cores=32)
    assert list(map(tiles.to_dim, splits)) == [f"0 0 1 1 0 1 {tile} {tile}" for tile in (1184, 592, 304)]
    attributes = sim.space(Workload.create("ops.py:scale", **WORKLOAD)).attributes
    built = space.build(workload, attributes, {}, guesses.from_shapes(workload, 2**18), splits)
    assert list(map(tiles.from_config, built.suggestions)) == splits


def test_a_config_saved_with_its_tiles_at_zero_still_means_the_ops_own(sim):
    saved = {"tile_0_0": 0, "tile_0_1": 0, "tile_1_0": 0, "scheduler": "polytops", "buffers": 2, "cores": 0}
    config = sim.space(Workload.create("ops.py:scale", **WORKLOAD)).check(saved)
    assert (config["tiling"], config["tile_0_1"], config["scheduler"]) == ("own", 3, "polytops")
