"""Candidates are ranked by their kernels' features before any is built."""

import numpy as np
import pytest

import veritune
from veritune.search.ranking import ROOFLINE, Experience
from veritune.search.space import Knob, Space
from veritune.search.strategy import Search
from veritune.workloads.workload import Workload

SIZES = tuple(range(1, 13))


def space_with(features):
    return Space([Knob("a", SIZES), Knob("b", SIZES)], features=features)


def scrambled(config, salt):
    """A number in [0, 1) that no model could learn from the knobs."""
    return np.random.default_rng([salt, config["a"], config["b"]]).random()


def best_time(space, time_of, trials, experience=()):
    search, times = Search(space, 0, experience=experience), []
    for batch in search.batches(trials):
        for config in batch:
            times.append(time_of(config))
            search.tell(config, times[-1])
    return min(times)


def test_a_roofline_finds_what_the_knobs_do_not_show():
    def time_of(config):
        return 1 + 9 * scrambled(config, 0)

    space = space_with(lambda config: {ROOFLINE: time_of(config) * 0.7})
    every = sorted(time_of(space.config(point)) for point in space.enumerate())
    assert best_time(space, time_of, 24) <= every[1] < best_time(space_with(None), time_of, 24)


def test_what_a_feature_costs_is_learnt_from_another_op():
    def features(config, op):
        return {ROOFLINE: 1.0, "conflicts": scrambled(config, op)}

    def time_of(config, op):
        return 1 + features(config, op)["conflicts"]

    space = space_with(lambda config: features(config, 2))
    configs = list(map(space.config, space.enumerate()))
    past = [Experience(config, 1, 1, time_of(config, 1), features(config, 1)) for config in configs]
    assert np.mean([time_of(config, 2) for config in next(Search(space, 0, experience=past).batches(3))]) < 1.2


@pytest.mark.parametrize("shape", [(3000, 21), "any,6"])
def test_the_roofline_of_a_real_kernel_is_near_its_estimate(sim, shape):
    space = sim.space(Workload.create("kl_div_grad", shape=shape))
    estimate = veritune.verify("kl_div_grad", target="ascend-sim", shape=shape).to_json()["estimate"]
    assert 0.6 < space.features(space.defaults[0])[ROOFLINE] / estimate["total_us"] < 1.2
    assert all(space.features(config) is None for config in space.baselines if space.is_costly(space.point(config)))
