"""Where a kernel's cycles go."""

import json
from pathlib import Path

import pytest

import veritune as vt
from scaled_kernel import KERNEL, OP
from support import ROOT, cli_json, veritune_cli, write

SLOW_LINE = """import numpy as np
import veritune as vt
def program(x):
    cheap = x + 1
    dear = vt.exp(vt.exp(-abs(cheap)))
    return vt.column_sum(dear)
op = vt.Op(program=program, reference=lambda x: np.exp(np.exp(-abs(x + 1))).sum(0), inputs={"x": vt.per_element()})
"""
ADD = OP.replace("2 * a + b", "a + b")


def assert_every_cycle_is_counted(found):
    for pipe, busy in found["estimate"]["pipe_cycles"].items():
        work, idle = (
            sum(each["cycles"] for each in found[part] if each["pipe"] == pipe) for part in ("instructions", "idle")
        )
        assert (work, work + idle) == pytest.approx((busy, found["estimate"]["cycles"]), abs=1)


def test_cycles_go_to_the_lines_of_the_formula_through_every_kernel():
    found = cli_json("explain", write("op.py", SLOW_LINE), "--shape", "512,64", "--dtype", "float32")
    assert len(found["estimate"]["blocks"]) == 2 and "launch" in {wait["waits_for"] for wait in found["idle"]}
    assert_every_cycle_is_counted(found)
    sources = {each["name"]: each["source"] for each in found["instructions"] if each["name"] in ("vexp", "vadds")}
    assert sources == {"vexp": "op.py:5: dear = vt.exp(vt.exp(-abs(cheap)))", "vadds": "op.py:4: cheap = x + 1"}


def test_what_only_another_formula_has_goes_to_its_statement():
    config = {"formula": "twice = a + a; return twice + b", "fuse": "none"}
    found = vt.explain(write("scaled.py", OP), shape=(8, 64), dtype="float32", config=config)
    assert "formula:1: twice = a + a" in {each.source for each in found.instructions}


def test_a_cce_files_waits_conflicts_and_ub_are_told_by_its_lines():
    def explained(second_buffer):
        file = write("kernel.cce", KERNEL.replace("(512)", f"({second_buffer})"))
        # More blocks than cores, so the slowest core runs two.
        return vt.explain(write("scaled.py", OP), shape=(33, 128), dtype="float32", cce=file, block_dim=33)

    found = explained(512)  # the sum's sources lie in the same groups of banks
    assert_every_cycle_is_counted(found.to_json())
    [add] = [each for each in found.instructions if each.name == "vadd"]
    assert (add.source, add.count) == ("kernel.cce:9: vadd(y, x, y, 2, 1, 1, 1, 8, 8, 8);", 2)
    longest = next(wait for wait in found.idle if wait.pipe == "V")
    assert (longest.waits_for, longest.how, longest.source[:13]) == ("MTE2", "flag", "kernel.cce:6:")
    assert found.ub_bytes == explained(4096).ub_bytes == 1024
    activity = found.estimate["activity"]
    assert activity["MTE2"][1:10] == "9" * 9 and activity["V"].startswith("0" * 10) and activity["MTE3"].endswith("9")


def test_two_configs_are_compared_and_the_items_add_up_to_the_difference():
    kernel = (ROOT / "tests/data/add_with_a_macro.cce").read_text()
    write("add.cce", "#define SHIFT 0\n" + kernel.replace("(TILE*4)", "(TILE*4 + SHIFT)"))
    flags = [write("add.py", ADD), "--shape", "128,128", "--dtype", "float32", "--chip", "910B2", "--cce", "add.cce"]
    flags += ["--config", '{"TILE": 4096, "block_dim": 1}', "--against", '{"SHIFT": 256}']
    done = veritune_cli("explain", *flags, "--json")
    found = json.loads(done.stdout)
    assert found["against"]["config"] == {"TILE": 4096, "block_dim": 1, "SHIFT": 256}
    saved = found["estimate"]["cycles"] - found["against"]["estimate"]["cycles"]
    assert saved == pytest.approx(found["bank_conflict_cycles"] - found["against"]["bank_conflict_cycles"], abs=1)
    assert saved == pytest.approx(sum(each["cycles"] - each["against_cycles"] for each in found["differences"]), abs=1)
    assert saved > 0 and f"B takes {saved:,} cycles fewer" in done.stderr


def test_the_html_report_draws_a_records_pipes():
    write("kernel.cce", KERNEL)
    options = {"shape": (2, 128), "dtype": "float32", "cce": "kernel.cce", "block_dim": 2}
    vt.tune(write("scaled.py", OP), target="ascend-sim", **options)
    veritune_cli("report", "--out", "report.html")
    assert Path("report.html").read_text().count('<path transform="translate(36') == 4


def test_only_an_estimate_can_be_explained():
    assert "needs a simulated target" in veritune_cli("explain", "kl_div", "--target", "cpu", status=2).stderr


def test_a_kernel_that_the_batch_skips_does_not_lend_its_lines_to_the_next():
    op = SLOW_LINE.replace("column_sum", "row_sum").replace(".sum(0)", ".sum(1)")
    found = vt.explain(write("op.py", op), shape=(64, 8192), dtype="float32", any_rows=True)
    assert found.checked.outcome.built.plan.for_rows(64).steps[0].block_dim == 0
    assert {each.source[:8] for each in found.instructions if each.name == "vexp"} == {"op.py:5:"}
