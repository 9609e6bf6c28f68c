import statistics

import pytest

from veritune.measure.timing import medians_by_round


def test_a_machine_that_flips_between_two_speeds_does_not_change_which_kernel_is_faster():
    # The machine slows by half in the middle of the fifth round, between the two kernels' turns.
    slower = [110] * 5 + [165] * 4
    faster = [100] * 4 + [150] * 5
    assert statistics.median(slower) < statistics.median(faster)
    first, second = medians_by_round([slower, faster])
    assert first / second == pytest.approx(1.1)


def test_one_kernel_gets_its_plain_median():
    assert medians_by_round([[5.0, 1.0, 90.0, 3.0, 4.0]]) == [4.0]
