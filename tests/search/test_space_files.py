"""The shipped space files, users' copies of them, and files written for an earlier release."""

import re

import pytest

import veritune
from support import ROOT, write
from veritune.search import space_file
from veritune.store.results import Results
from veritune.store.trial_log import read_log
from veritune.workloads.workload import Workload

RELEASED = ROOT / "tests/data/results_bd51684"
GROUPED = """
knobs: {family: [new, other]}
groups:
  ours:
    when: family == "new"
    knobs: {size: [1, 2, 3], extra: {values: [0, 1], when: size == 2}}
    constraints: [size > 1]
"""


def test_a_groups_knobs_and_constraints_count_only_where_it_holds():
    space = space_file.read(write("space.yaml", GROUPED), {}, {})
    assert space.enumerate() == [("new", 2, 0), ("new", 2, 1), ("new", 3, 0), ("other", 1, 0)]
    with pytest.raises(veritune.InputError, match='size applies only when `family == "new"`'):
        space.check({"family": "other", "size": 2})


@pytest.mark.parametrize(
    ("file", "op", "target"),
    [
        ("rowwise.cpu.yaml", "focal_loss", "cpu"),
        ("rowwise.ascend.yaml", "focal_loss", "sim"),
        pytest.param("akg_function.ascend.yaml", f"{RELEASED}/mine.py:product", "sim", id="akg_function"),
    ],
)
def test_a_copy_of_a_shipped_file_is_the_shipped_space(file, op, target, request):
    target, workload = request.getfixturevalue(target), Workload.create(op, shape=(64, 6))
    shipped = target.space(workload)
    copied = target.space(workload, file=write(file, (ROOT / "tuning_spaces" / file).read_text()))
    assert [(knob.name, knob.values) for knob in copied.knobs] == [(knob.name, knob.values) for knob in shipped.knobs]
    assert (copied.defaults, copied.baselines) == (shipped.defaults, shipped.baselines)
    start = shipped.point(shipped.defaults[0])
    assert list(copied.neighbours(start)) == list(shipped.neighbours(start))


def test_a_copy_may_narrow_the_knobs_but_not_change_the_baselines(sim):
    text, workload = (ROOT / "tuning_spaces/rowwise.ascend.yaml").read_text(), Workload.create("kl_div", shape=(64, 6))
    narrowed = re.sub(r"\[plain, transposed, packed, .*\]", "[over_rows]", text)
    space = sim.space(workload, file=write("space.yaml", narrowed))
    assert {config["layout"] for config in space.defaults} == {"over_rows"}
    assert space.baselines == sim.space(workload).baselines
    with pytest.raises(veritune.InputError, match=r"space\.yaml:\d+: every speed-up is over the shipped baselines"):
        sim.space(workload, file=write("space.yaml", text.rstrip().rpartition("\n")[0]))


def test_old_names_of_layouts_are_refused_from_users_and_migrate_in_records_and_logs(sim):
    results = Results(RELEASED / "results")
    workload = Workload.create(f"{RELEASED}/mine.py:squares", shape=(64, 6))
    with pytest.raises(veritune.InputError, match=r"space\.yaml:\d+: layout must be one of plain, transposed"):
        sim.space(workload, file=RELEASED / "space.yaml")

    built_in, record = sim.space(workload), results.find(workload, sim)
    assert record.config_in(built_in)["layout"] == {"rows": "plain", "classes": "transposed"}[record.config["layout"]]
    [log] = [path for path in results.log_paths() if "squares" in path.name]
    assert all(built_in.contains(trial.config) for trial in read_log(log, pytest.fail)[1])
