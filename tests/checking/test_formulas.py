"""What a search over formulas relies on: hard rows in NumPy, adversarial rows and blame."""

import numpy as np
import pytest

from graph_check import first_failure, roots_of, scratch  # noqa: F401
from support import ROOT, compare_outputs, veritune_cli
from veritune.checking.blind_spots import blind_spots
from veritune.checking.domain import Domain
from veritune.checking.input_set import InputSet
from veritune.checking.suite import Suite
from veritune.forms.judge import worst_share
from veritune.workloads.workload import Workload

IMPRECISE = ROOT / "tests/checking/imprecise_ops.py"


def suite_of(name, shape=(512, 6), dtype="float32", seed=0, **options):
    op = name if "/" in name or name.startswith("focal") else f"{IMPRECISE}:{name}"
    return Suite(Workload.create(op, shape=shape, dtype=dtype, **options), seed)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("one_pass_norm", {"shape": (64, 768)}, "a subtraction loses its digits at {}:17 (`return vt.row_mean(x * x)"),
        ("one_pass_norm_of_scores", {"shape": (64, 768), "dtype": "bfloat16"}, "loses its digits at {}:17"),
        ("as_careless_as_its_reference", {}, "loses its digits at {}:17"),
        ("expanded_square", {}, "an addition loses its digits"),
        ("naive_logsumexp", {}, "in float32 exp "),
    ],
)
def test_a_formula_that_loses_its_digits_fails_and_the_line_is_named(name, options, words):
    *_, found = first_failure(suite_of(name, **options))
    assert found.party == "precision" and words.format(IMPRECISE) in found.words


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("two_pass_norm", {"shape": (512, 2)}),
        ("two_pass_norm_grad", {}),
        ("cosine_distance", {"shape": (512, 3)}),
        ("gelu_with_no_scale", {}),
        ("gelu_with_no_scale", {"dtype": "bfloat16"}),
        (f"{ROOT}/examples/rms_norm.py:rms_norm_grad", {"shape": (512, 2)}),
        (f"{ROOT}/examples/activations.py:swiglu_grad", {}),
        ("focal_loss", {"label_dtype": "int32"}),
    ],
    ids=lambda value: value.rpartition(":")[2] if isinstance(value, str) else "",
)
def test_a_right_formula_passes_with_no_scale_of_its_own(name, options):
    assert first_failure(suite_of(name, **options)) == (None, None, None)


def test_results_of_16_bits_get_no_more_allowance_for_a_short_erf():
    suite = suite_of("gelu_with_a_short_erf", dtype="bfloat16")
    assert first_failure(suite)[0] is not None


def test_an_exponential_that_is_flushed_to_zero_under_a_loss_scale_passes():
    workload = Workload.create(f"{ROOT}/examples/activations.py:swiglu_grad", shape=(1, 3), dtype="float32")
    inputs = [np.float32([values]) for values in ([-87.4, -88, -90], [2, 1e5, -2], [1.3e5] * 3)]
    assert InputSet.of(workload, inputs).expected[0][0, 0] < -1e-31
    assert compare_outputs(workload, inputs, np.zeros((2, 1, 3), np.float32)).mismatches == 0


def test_a_rounded_total_is_allowed_at_a_minimum_where_p_is_within_a_rounding_of_one():
    workload = Workload.create("softmax_xent", shape=(200, 21), dtype="float32")
    logits, labels = np.zeros((2, 200, 21), np.float32)
    logits[:, 0], labels[:, 0], labels[:, 1:] = 17, 1, np.geomspace(1e-9, 1e-6, 200)[:, None]
    [loss] = InputSet.of(workload, [logits, labels]).expected
    assert compare_outputs(workload, [logits, labels], [np.float32(loss + 8 * 2.0**-24)]).mismatches == 0


def test_the_adversarial_search_finds_rows_that_are_never_drawn():
    suites = (suite_of("cancels_off_the_diagonal", shape=(512, 3), seed=seed) for seed in range(4))
    suite = next(suite for suite in suites if first_failure(suite)[0] == "bred")  # most seeds do
    roots = roots_of(suite)
    drawn, found = (InputSet.of_rows(suite.workload, rows) for rows in (suite.hard_sample(), suite.bad_rows(roots)))
    assert worst_share(drawn, roots) < 1 < worst_share(found, roots)


def test_any_graph_is_judged_on_hard_rows_and_searched_against():
    suite = suite_of("two_pass_norm")
    data = InputSet.of_rows(suite.workload, suite.hard_sample())
    right, other = roots_of(suite), roots_of(suite_of("one_pass_norm"))
    assert worst_share(data, right) < 0.5 and worst_share(data, other) > 1
    assert len(suite.bad_rows(right)["x"]) == 0 < len(suite.bad_rows(other)["x"])


def test_the_program_has_no_say_in_the_allowance():
    allowed = []
    for name in ("two_pass_norm", "one_pass_norm"):
        data = InputSet.of_rows(suite_of(name).workload, suite_of("two_pass_norm").hard_sample())
        data.look_everywhere()
        allowed.append(data.allowed[0])
    assert np.array_equal(*allowed)


def test_a_fault_that_shows_only_in_rows_that_overflow_float16_is_the_programs():
    *_, found = first_failure(suite_of("clamps_log_p", shape=(2000, 6), dtype="float16"))
    assert found.party == "program"


@pytest.mark.parametrize("name", ["two_pass_norm", "wide_class_totals"])
def test_a_right_formula_with_a_wrong_kernel_blames_its_maker(name):
    *_, found = first_failure(suite_of(name), spoil=lambda outputs: outputs[0][-1:].fill(7))
    assert found.party == "compiler" and found.words.startswith("AKG, and not the op")


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("class_totals", (65536, 2), "overflow: out sums 65,536 rows"),
        ("row_totals", (2, 65536), "overflow: out reaches"),
        ("class_totals", (4096, 2), None),
        ("wide_class_totals", (65536, 2), None),
    ],
)
def test_a_result_that_plain_data_can_overflow_is_warned_of(name, shape, words):
    warnings = [text for text in blind_spots(suite_of(name, shape, "float16")).warnings if "overflow" in text]
    assert [text[: len(words)] for text in warnings if "output_dtype" in text] == ([words] if words else [])


def test_the_domain_that_is_printed_is_the_one_that_is_drawn():
    suite = suite_of("one_pass_norm_of_scores")
    assert Domain.MASKED.describe(suite.workload) == "x: finite logits within +-1e+09"
    assert np.abs(suite.load("hard-0").inputs[0]).max() == 1e9
    assert "x[0, 1] is -inf" in Domain.ANY.excludes(suite.workload, [np.array([[0, -np.inf]])])
    assert "-inf at classes that have no label" in Domain.MASKED.describe(suite_of("focal_loss").workload)


def test_verify_says_whose_fault_it_is():
    arguments = f"{IMPRECISE}:one_pass_norm", "--target", "cpu", "--shape", "64,768", "--dtype", "float32"
    done = veritune_cli("verify", *arguments, "--config", "{}", "--json", status=1)
    assert '"blame": "precision"' in done.stdout and "imprecise_ops.py:17" in done.stderr
