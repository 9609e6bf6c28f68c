"""Right and broken kernels, against the verdicts and counts that Huawei's own headers gave on this simulator."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

import veritune as vt
from support import ROOT

FOLDER = ROOT / "tests/data/ascendc"
CASES = {case["name"]: case for case in yaml.safe_load((FOLDER / "cases.yaml").read_text())}
COUNTED = [name for name, case in CASES.items() if "counts" in case]


def verify(case, **options):
    source = FOLDER / case["ascendc"]
    if "replace" in case:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, source.name)
        source = Path(source.name)
        for file in source.glob("*/*") if source.is_dir() else [source]:
            file.write_text(file.read_text().replace(*case["replace"]))
    workload = {key: case[key] for key in ("shape", "dtype", "labels", "label_dtype", "block_dim") if key in case}
    return vt.verify(f"{FOLDER}/{case['op']}", ascendc=source, target="ascend-sim", chip="910B2", **workload, **options)


def verdict(result):
    if result.passed:
        return "passes"
    kind = result.outcome.trial.cause.partition(":")[0]
    return "wrong" if kind in ("wrong values", "unwritten output") else kind


@pytest.mark.parametrize("name", [name for name in CASES if name not in COUNTED])
def test_a_changed_kernel_gets_its_verdict_at_the_users_lines(name):
    case = CASES[name]
    result = verify(case)
    assert verdict(result) == case["expect"], result.faults
    if case["expect"] in ("hazard", "out of range"):
        assert re.search(r"\w+\.cpp:\d+, ", case["reported"])[0] in result.faults[0]
    if "without_auto_sync" in case:
        assert verdict(verify(case, auto_sync=False)) == case["without_auto_sync"]


@pytest.mark.parametrize("name", COUNTED)
def test_a_right_kernel_issues_what_huaweis_headers_do(name):
    case = CASES[name]
    result = verify(case, auto_sync=False)
    assert verdict(result) == case["without_auto_sync"], result.faults
    counts = result.outcome.verdict.estimate["counts"]
    assert {key: counts[key] for key in case["counts"]} == case["counts"]
    assert counts["repeats"] == case["vector_repeats"]
    if not result.passed:
        assert verify(case).passed
    if tiling := case.get("tiling"):
        told = dict(line.split(" = ") for line in result.outcome.built.sources["attributes and tiling"].splitlines())
        assert (result.outcome.built.plan.steps[0].block_dim, int(told["tiling key"])) == (
            tiling["block_dim"],
            tiling["key"],
        )
        assert {key: float(told[key]) for key in tiling["fields"]} == pytest.approx(tiling["fields"])
