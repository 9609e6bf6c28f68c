"""`export --for ascendc`: the printed project is right with auto-sync off, and reads well."""

import re
from pathlib import Path

import pytest

from benchmarks.language import random_programs
from support import ROOT, cli_json, veritune_cli, write
from veritune import targets
from veritune.exports import for_ascendc
from veritune.workloads.workload import Workload


@pytest.fixture(scope="module")
def a2():
    return targets.select("ascend-sim", chip="910B2")


def printed(target, op, config=None, **options):
    workload = Workload.create(op, **options)
    space = target.space(workload)
    config = space.check(config) if config else space.defaults[0]
    project = for_ascendc.files(workload, target, config, for_ascendc.most_general(workload, target, config))
    return workload, project


def fault_of(target, workload, project):
    own = for_ascendc.as_kernel_of(workload, project, Path("project"))
    return random_programs.fault(random_programs.Case(own, target, target.space(own).defaults[0]), 0)


def test_the_export_is_verified_as_text_and_takes_the_cores_that_it_finds():
    flags = ["focalloss_grad", "--shape", "70001,6"]
    exported = cli_json("export", *flags, "--for", "ascendc", "--out", "out")
    [check] = exported["ascendc"]
    assert check["passed"] and check["warnings"] == [] and check["domain"] == exported["domain"]
    assert check["estimate"]["total_us"] < 1.1 * exported["estimate"]["total_us"]
    assert "--cce-auto-sync=off" in Path("out/CMakeLists.txt").read_text()

    with_fewer_cores = [*flags, "--target", "ascend-sim", "--chip", "910B4", "--ascendc", "out", "--no-auto-sync"]
    assert cli_json("verify", *with_fewer_cores)["warnings"] == []
    assert "the tiling fails" in veritune_cli("verify", *with_fewer_cores, "--shape", "9,6", status=1).stdout


def test_the_focal_gradient_is_short_and_leads_back_to_its_lines(a2):
    _, project = printed(a2, "focalloss_grad")
    kernel = project["op_kernel/focalloss_grad_custom.cpp"]
    assert len(kernel.splitlines()) <= 250
    assert max(len(line) for text in project.values() for line in text.splitlines()) <= 120
    assert all(word in kernel for word in ("TPipe", "TQue<", "CopyInLogits(", "Compute(", "CopyOutDLogits(", "Domain"))
    source = (ROOT / "ops/focal.py").read_text().splitlines()
    quoted = re.findall(r"// focal\.py:(\d+): (.*)", kernel)
    assert quoted and all(source[int(line) - 1].strip().startswith(text) for line, text in quoted)


@pytest.mark.parametrize("seed", range(len(random_programs.ASCENDC_PLACES)))
def test_a_random_program_means_in_ascend_c_what_it_does_in_numpy(seed, tmp_path):
    case = random_programs.draw(seed, tmp_path, ascendc=True)
    assert random_programs.fault(case, seed) is None, str(case)


AWKWARD = r"""
import veritune as vt

def program(x, tiling, float, LANES, block, _, a, b, c, d):
    total = x + tiling + float + LANES + block + _ + a + b + c + \
        d
    数 = total * "*/ ??/".count("/")
    return 数, vt.column_sum(total)

names = "x tiling float LANES block _ a b c d".split()
op = vt.Op(program=program, reference=abs, inputs=dict.fromkeys(names, vt.per_element()), outputs=["workspace", "sums"])
"""


def test_more_inputs_than_queues_and_names_that_c_has_taken(a2):
    assert fault_of(a2, *printed(a2, write("2d.py", AWKWARD), shape=(700, 20), dtype="float32")) is None


def test_a_missing_barrier_would_be_noticed(a2):
    workload, project = printed(a2, write("2d.py", AWKWARD), shape=(700, 20), dtype="float32")
    careless = {file: text.replace("PipeBarrier<PIPE_V>();", "") for file, text in project.items()}
    assert "hazard" in fault_of(a2, workload, careless)


def test_the_class_numbers_of_a_wide_row_are_made_in_a_loop(a2):
    source = """import veritune as vt
op = vt.Op(program=lambda x: x * vt.class_index(x), reference=abs, inputs={"x": vt.logits()})"""
    workload, project = printed(a2, write("ramp.py", source), {"layout": "wide", "width": 2048}, shape=(3, 4100))
    assert project["op_kernel/ramp_op_custom.cpp"].count("Adds<") < 20 and fault_of(a2, workload, project) is None


@pytest.mark.slow
def test_a_lifted_op_for_any_rows():
    flags = ["--lift", "--shape", "any,6", "--labels", "index", "--for", "ascendc"]
    checks = cli_json("export", f"{ROOT}/tests/lifting/functions.py:picked", *flags)["ascendc"]
    assert [(check["passed"], check["warnings"]) for check in checks] == [(True, [])] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["kl_div", "--chip", "910"], "for the A2 and A3"),
        (["kl_div", "--target", "cpu"], "for the A2 and A3"),
        ([f"{ROOT}/examples/akg_softmax.py"], "--lift it"),
        (["kl_div", "--backward", "kl_div_grad"], "--backward applies only"),
    ],
)
def test_what_cannot_be_printed_is_refused(arguments, cause):
    assert cause in veritune_cli("export", *arguments, "--for", "ascendc", status=2).stderr
