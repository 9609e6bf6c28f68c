"""A hand-written kernel, tuned through its macros."""

import json
from pathlib import Path

import numpy as np
import pytest

import veritune as vt
from support import ROOT, cli_json, records, veritune_cli, write
from veritune.workloads.workload import Workload

KERNEL = (ROOT / "tests/data/add_with_a_macro.cce").read_text().replace("PER 16384", "PER 1024  // to a block")
OP = """import veritune as vt
add = vt.Op(program=lambda a, b: a + b, reference=lambda a, b: a + b, inputs=dict.fromkeys("ab", vt.per_element()))
"""
SPACE = """
knobs:
  TILE: [64, 512, 1024, 2048]
  PER: [1024, 2048]
  block_dim: [64, 32]
constraints: [PER * block_dim == rows * classes, TILE <= PER]
"""
WORKLOAD = {"shape": (512, 128), "dtype": "float32", "target": "ascend-sim", "chip": "910B2", "cce": "add.cce"}
FLAGS = ["add.py", "--shape", "512,128", "--dtype", "float32", "--target", "ascend-sim", "--chip", "910B2"]
FLAGS += ["--cce", "add.cce"]


@pytest.fixture(autouse=True)
def files(empty_folder):
    for name, text in {"add.cce": KERNEL, "add.py": OP, "space.yaml": SPACE}.items():
        write(name, text)


def test_the_winner_is_saved_exported_loaded_and_held_by_the_nightly():
    result = vt.tune("add.py", space="space.yaml", **WORKLOAD)
    assert result.config == {"TILE": 2048, "PER": 2048, "block_dim": 32}
    assert result.record.baseline_config == {"TILE": 128, "PER": 1024, "block_dim": 64}  # the file as it stands
    assert result.record.speed_up > 2 and result.trials["ok"] == 8 and not result.rejects
    assert json.loads(records()[0].read_text())["workload"]["cce"] == "../add.cce"

    veritune_cli("export", *FLAGS)
    assert "#define PER 2048  // to a block" in Path("export/op_add.cce").read_text()
    assert json.loads(Path("export/launch.json").read_text())["kernels"][0]["blockDim"] == 32
    ones = np.ones((512, 128), np.float32)
    assert (vt.load("add.py", **WORKLOAD)(ones, ones) == 2).all()

    write("list.yaml", f"cases: [{json.dumps(WORKLOAD | {'op': 'add.py'})}]")
    assert cli_json("nightly", "list.yaml")["cases"][0]["stored_time_us"] == result.time_us
    write(
        "add.cce", KERNEL.replace("pipe_barrier(PIPE_ALL);", "pipe_barrier(PIPE_ALL); for (int j = 0; j < 200; ++j) {}")
    )
    assert cli_json("changed", status=1)["states"] == {"changed": 1}
    assert cli_json("nightly", "list.yaml", status=1)["cases"][0]["status"] == "slower"


def test_a_fault_names_the_line_of_the_users_file_and_can_be_repeated():
    result = vt.verify("add.py", config={"TILE": 16384, "PER": 16384}, block_dim=4, **WORKLOAD)
    assert result.faults[0].startswith("repeat too large: line 14") and "[vadd(x0,x0,x1" in result.faults[0]
    assert "--cce add.cce" in result.command and '{"block_dim":4,"TILE":16384,"PER":16384}' in result.command


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ("{tile: [64], block_dim: [64]}", "space.yaml:1: add.cce has no macro 'tile'; did you mean TILE?"),
        ("{'TILE 1': [64], block_dim: [64]}", "has no macro"),
        ("{TILE: ['64; vadd()'], block_dim: [64]}", "space.yaml:1: the knob TILE must be a number"),
        ('{TILE: ["64\\n#include <x>"], block_dim: [64]}', "must be a number"),
        ("{TILE: [-O2], block_dim: [64]}", "must be a number"),
        ("{TILE: [64], block_dim: [0]}", "the block dim must be at least 1"),
        ("{TILE: [64]}", "give --block-dim"),
    ],
)
def test_a_knob_must_be_a_macro_and_its_value_a_number(knobs, cause):
    write("space.yaml", f"knobs: {knobs}")
    assert cause in veritune_cli("tune", *FLAGS, "--space", "space.yaml", status=2).stderr


def test_a_false_knob_is_not_defined_and_still_reads_as_false():
    breaks = "#ifdef BROKEN\n#define vadd vsub\n#endif\n#if BROKEN\n#error\n#endif\nstatic_assert(!BROKEN);\n"
    write("add.cce", "#define BROKEN 1\n" + breaks + KERNEL)
    assert vt.verify("add.py", config={"BROKEN": False}, block_dim=64, **WORKLOAD).passed
    assert not vt.verify("add.py", config={"BROKEN": 0}, block_dim=64, **WORKLOAD).passed


def test_the_baseline_has_the_values_that_the_preprocessor_gives():
    head = "#if 0\n#define PER 2048\n#define OFF\n#endif\n#define ON\n#define HALF 512\n#ifdef OFF\n#error\n#endif\n"
    write("add.cce", head + KERNEL.replace("PER 1024", "PER (HALF * 2)"))
    write("space.yaml", "knobs: {PER: [2048, 1024], 'OFF': [true, false], 'ON': [false, true]}")
    workload = Workload.create("add.py", shape=(512, 128), cce="add.cce", block_dim=64)
    space = vt.targets.select("ascend-sim", chip="910B2").space(workload, file=Path("space.yaml"))
    assert space.baselines == [{"PER": 1024, "OFF": False, "ON": True, "block_dim": 64}]


def test_a_kernel_takes_numbers_by_their_names_or_their_places():
    kernel = KERNEL.replace("float* y)", "float* y, int32_t Rows, uint16_t classes)")
    write("add.cce", kernel.replace("#define PER 1024", "#define PER (Rows * classes / block_num)"))
    assert vt.verify("add.py", block_dim=16, **WORKLOAD).passed
    assert vt.verify("add.py", block_dim=16, arg_order="b,a,out,elements,1", **WORKLOAD).passed
    with pytest.raises(vt.InputError, match="uint16_t classes must be at most 65535"):
        vt.verify("add.py", block_dim=16, arg_order="a,b,out,1,elements", **WORKLOAD)
    write("add.cce", kernel.replace("Rows", "n"))
    with pytest.raises(vt.InputError, match="takes the number n, which is none of rows, classes, elements"):
        vt.verify("add.py", block_dim=16, **WORKLOAD)
