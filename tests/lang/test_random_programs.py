import pytest

import veritune as vt
from benchmarks.language import random_programs
from support import ROOT
from veritune.lang.autodiff import resolve_gradients
from veritune.targets.ascend.akg.recipe import recipes
from veritune.workloads.workload import Workload

OPS = ROOT / "tests" / "lang" / "once_miscompiled.py"


@pytest.mark.parametrize("seed", range(len(random_programs.PLACES) + 3))
def test_a_random_program_means_on_a_target_what_it_does_in_numpy(seed, tmp_path):
    case = random_programs.draw(seed, tmp_path)
    assert random_programs.fault(case, seed) is None, str(case)


def test_a_random_program_under_a_layout_that_akg_schedules(tmp_path):
    case = random_programs.draw(0, tmp_path, scheduled=True)
    assert random_programs.fault(case, 0) is None, str(case)


def test_an_error_of_one_in_a_thousand_is_noticed(tmp_path, monkeypatch):
    def a_little_off(roots):
        return [root * 1.001 for root in resolve_gradients(roots)]

    monkeypatch.setattr(random_programs, "resolve_gradients", a_little_off)
    assert "values are wrong" in random_programs.fault(random_programs.draw(0, tmp_path), 0)


@pytest.mark.parametrize(
    ("op", "target", "shape", "config"),
    [
        ("row_product", "cpu", (19, 81), None),
        ("row_product", "cpu", (5, 1030), None),
        ("plus_mean", "cpu", (19, 81), None),
        ("row_condition", "cpu", (37, 6), {"layout": "rows", "columns": 4}),
        ("row_condition", "cpu", (19, 81), {"layout": "classes", "rows": 8}),
        ("unused_weight", "cpu", (40, 20), None),
        ("weight_decay", "cpu", (40, 20), None),
        ("weight_decay", "ascend-sim", (40, 20), None),
    ],
)
def test_the_first_config_is_right(op, target, shape, config):
    result = vt.verify(f"{OPS}:{op}", target=target, shape=shape, dtype="float32", config=config)
    assert (result.passed, result.rejects) == (True, [])


def test_one_hot_labels_bring_no_reduction_into_a_layout_that_has_none():
    options = {"target": "ascend-sim", "shape": (19, 81), "labels": "onehot"}
    assert vt.verify(f"{OPS}:scaled_label", config={"layout": "flat"}, **options).passed
    by_rows = "return weighted(y, row_sum(weighted(y, x * x)) * a)"
    with pytest.raises(vt.InputError, match="does not suit its layout"):
        vt.verify(f"{OPS}:scaled_label", config={"layout": "flat", "formula": by_rows}, **options)


def test_akg_differentiates_a_rows_maximum_where_it_can_take_one(sim):
    space = sim.space(Workload.create(f"{OPS}:peak_grad", shape=(64, 6)))
    assert {config["layout"] for config in space.baselines} == {"transposed"}
    options = {"target": "ascend-sim", "shape": (64, 6), "config": {"layout": "transposed"}}
    assert vt.verify(f"{OPS}:peak_grad", **options).passed


def test_no_pass_recurses_over_the_depth_of_a_graph(cpu, sim):
    workload = Workload.create(f"{OPS}:deep", shape=(2, 16), dtype="float32")
    [recipe] = recipes(workload, sim.space(workload).defaults[0], sim.chip)
    assert recipe.source.count("vadds") >= 500
    config = {"layout": "classes", "lanes": cpu.lanes, "rows": 1}
    assert vt.verify(f"{OPS}:deep", target="cpu", shape=(2, 16), dtype="float32", config=config).passed
