import gzip
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import veritune
from support import cli_json, veritune_cli, write
from veritune.search import space_file, strategy
from veritune.search.expression import Expression
from veritune.search.models import Prediction
from veritune.search.ranking import Experience
from veritune.search.space import Knob, Requirement, Space
from veritune.search.strategy import Search

SPACE = Space([Knob(name, tuple(range(1, 13))) for name in "abcd"])


def landscape(config, best=(3, 9, 6, 11)):
    """A bowl, with a region in which everything fails."""
    values = list(config.values())
    return None if values[0] > 9 else 1 + sum((value - at) ** 2 for value, at in zip(values, best, strict=True)) / 20


def run(search, trials, times=landscape):
    found = []
    for batch in search.batches(trials):
        for config in batch:
            found.append(times(config))
            search.tell(config, found[-1])
    return found


def best_of(found):
    return min(filter(None, found))


def test_the_model_beats_random_search_and_avoids_failures():
    ours = [run(Search(SPACE, seed), 48) for seed in range(4)]
    blind = [[landscape(SPACE.config(p)) for p in SPACE.sample(np.random.default_rng(seed), 48)] for seed in range(20)]
    assert np.mean([best_of(found) for found in ours]) < 1.08 < 1.25 < np.mean([best_of(found) for found in blind])
    assert np.mean([time is None for found in ours for time in found[12:]]) < 0.15


def test_xgboosts_favourite_is_what_gets_tried(monkeypatch):
    def prefers_large_b(features, speeds, weights, asked, rng):
        return Prediction(asked[:, 1] * 100.0, np.zeros(len(asked)))

    monkeypatch.setattr(strategy, "boosted_trees", prefers_large_b)
    search = Search(SPACE, 0)
    run(search, 12)
    assert next(search.batches(16))[1]["b"] == 12


def test_sixteen_warm_trials_match_sixty_four_cold_ones():
    def near(config):
        return landscape(config, (4, 9, 6, 10))

    tried = []
    times = run(Search(SPACE, 9), 64, lambda config: tried.append(config) or near(config))
    past = [
        Experience(config, best_of(times) / time if time else 0, 1) for config, time in zip(tried, times, strict=True)
    ]
    warm = [best_of(run(Search(SPACE, seed, experience=past), 16)) for seed in range(3)]
    cold = [best_of(run(Search(SPACE, seed), 64)) for seed in range(3)]
    assert np.median(warm) <= np.median(cold) * 1.06


def test_a_huge_space_is_never_enumerated(monkeypatch):
    monkeypatch.setattr(Space, "enumerate", lambda _: pytest.fail("enumerated"))
    names = [f"k{number}" for number in range(9)]
    space = Space([Knob(name, tuple(range(1, 11))) for name in names], [Expression("k0 * k1 % 4 == 0", names)])
    assert (
        len(
            run(
                Search(space, 0),
                24,
                lambda c: sum(c.values()) if c["k0"] * c["k1"] % 4 == 0 else pytest.fail("invalid"),
            )
        )
        == 24
    )


def test_replay_is_repeatable_and_sees_only_what_it_tries():
    configs = list(itertools.product(range(1, 13), range(1, 13), [6, 7], ["x", "y"]))
    times = [landscape(dict(enumerate((*config[:3], 11)))) or "" for config in configs]

    def replay(times, *flags):
        lines = ["a,b,c,d,time_ms", *(",".join(map(str, (*c, t))) for c, t in zip(configs, times, strict=True))]
        Path("table.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        return cli_json("replay", "table.csv.gz", "--trials", 22, "--seeds", 2, *flags)["runs"]

    runs = replay(times)
    assert [len(set(rows)) for rows in runs] == [22, 22] and runs[0] != runs[1]
    tried = {*runs[0], *runs[1]}
    assert replay([time if row in tried else 0.001 for row, time in enumerate(times)], "--jobs", 1) == runs


def test_a_table_smaller_than_the_budget_is_used_up():
    write("small.csv", "a,time\n1,3\n2,\n3,1\n")
    assert sorted(cli_json("replay", "small.csv", "--seeds", 1)["runs"][0]) == [0, 1, 2]
    assert "bad.csv:2" in veritune_cli("replay", write("bad.csv", "a,time\n1,fast\n"), status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('touch hacked')",
        "a.real",
        "9 ** 9 ** 9",
        "[a for a in (1, 2)]",
        "open('hacked', 'w')",
        "b > 1",
    ],
)
def test_constraints_are_not_python(text):
    path = write("space.yaml", f'knobs: {{a: [1, 2]}}\nconstraints:\n  - "{text}"\n')
    with pytest.raises(veritune.InputError, match=r"space\.yaml:3: "):
        space_file.read(path, {}, {})
    assert not Path("hacked").exists()


def test_a_space_honours_constraints_and_idle_knobs():
    text = (
        "knobs:\n  Mode: [A, b]\n  tile: {values: ['2', 4, 8], when: mode == 'B'}\nconstraints: [tile * rows <= 16]\n"
    )
    space = space_file.read(write("space.yaml", text), {"rows": 4}, {})
    assert space.enumerate() == [("a", 2), ("b", 2), ("b", 4)]
    for config, cause in (
        ({"mode": "b", "tile": 8}, "breaks `tile \\* rows"),
        ({"tile": 4}, "only when"),
        ({"tiel": 2}, "'tile'\\?"),
    ):
        with pytest.raises(veritune.InputError, match=cause):
            space.check(config)


FAMILIES = """
knobs:
  family: [old, new]
  tile: {values: [1, 2, 4, 8], when: family == "old"}
  fixed: [7]
  a: {values: [1, 2, 3, 4, 5, 6], when: family == "new"}
  b: {values: [1, 2, 3, 4, 5, 6], when: family == "new" and a > 1}
  shared: [1, 2, 3]
costly: family == "old"
defaults: [{family: old, tile: 2, shared: 3}]
"""


def families(requirement=None):
    return space_file.read(write("space.yaml", FAMILIES), {}, {}, requirement=requirement)


def test_a_config_from_before_a_knob_was_added_has_it_at_rest():
    space, saved = families(), {"family": "old", "tile": 4, "fixed": 7}
    whole = saved | {"a": 1, "b": 1, "shared": 1}
    assert space.has_knobs_of(saved) and space.contains(saved)
    assert space.complete(saved) == space.check(saved) == whole
    assert space.check({"tile": 4})["shared"] == 3
    assert space.applying(whole) == {"family": "old", "tile": 4, "shared": 1}
    assert not space.has_knobs_of({"shared": 2}) and not space.has_knobs_of(whole | {"gone": 1})


def test_resting_knobs_are_not_multiplied_out():
    def exclusive(count):
        values = tuple(range(count))
        rest = [Knob(f"k{n}_{m}", values, Expression(f"kind == {n}", ["kind"])) for n in range(1, 9) for m in range(n)]
        return Space([Knob("kind", tuple(range(9))), *rest])

    assert len(exclusive(2).listed) == 2**9 - 1
    large = exclusive(4)
    kinds = [point[0] for point in large.sample(np.random.default_rng(0), 1000)]
    assert large.listed is None and [kinds.count(kind) for kind in (8, 7, 6)] == pytest.approx([750, 188, 47], abs=35)
    looks_ahead = Space([Knob("a", (1, 2), Expression("b == 2", ["b"])), Knob("b", (1, 2))])
    assert looks_ahead.enumerate() == [(1, 1), (1, 2), (2, 2)]


@pytest.mark.parametrize(
    ("old_time", "trials", "old_tried"), [(20, 32, (1, 1)), (0.1, 32, (5, 12)), (20, 999, (12, 12))]
)
def test_costly_configs_are_tried_only_when_they_lead_or_nothing_else_is_left(old_time, trials, old_tried):
    space = families()
    found = run(
        Search(space, 0, space.defaults), trials, lambda c: old_time if c["family"] == "old" else c["a"] + c["b"]
    )
    assert old_tried[0] <= found.count(old_time) <= old_tried[1]


def test_a_targets_requirement_is_kept_and_seldom_tested():
    asked = []
    fits = Requirement(lambda config: asked.append(config) or config["a"] * config["b"] <= 20, "it does not fit")
    found = run(Search(replace(SPACE, requirement=fits), 0), 24, lambda config: 1 / (config["a"] * config["b"]))
    assert min(found) == 1 / 20 and len(asked) == len({tuple(config.values()) for config in asked}) < 2000
    with pytest.raises(veritune.InputError, match="outside the space: it does not fit"):
        families(fits).check({"family": "new", "a": 6, "b": 6})


def test_a_simulators_figures_leave_only_its_error_to_learn():
    def on_the_card(config):  # the simulator counts the copies, but takes them for free
        return (time := landscape(config)) and 30 * time * (1 + config["d"] / 12)

    def informed(seed):
        search = Search(SPACE, seed)
        for config in simulated:
            search.tell_estimate(config, landscape(config), {"copies": config["d"]})
        return search

    simulated = []
    run(Search(SPACE, 9), 48, lambda config: simulated.append(config) or landscape(config))
    best = best_of(on_the_card(SPACE.config(point)) for point in SPACE.enumerate())
    with_figures = np.mean([best_of(run(informed(seed), 16, on_the_card)) for seed in range(3)])
    without = np.mean([best_of(run(Search(SPACE, seed), 16, on_the_card)) for seed in range(3)])
    assert with_figures < 1.08 * best < without
