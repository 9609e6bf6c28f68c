"""The explicit Ascend lowering, through the real AKG and on the simulator."""

import re
from dataclasses import replace

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import veritune
from benchmarks.ascend import sweep
from support import ROOT, write
from veritune.checking.buffers import Guarded
from veritune.checking.domain import Domain
from veritune.kernels import loader
from veritune.store.results import Results
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.kernel.numbers import argument, substituted
from veritune.targets.ascend.lower.kernels import kernels
from veritune.targets.ascend.lower.over_classes import split_row
from veritune.targets.ascend.lower.tiling import Ends, share_of, tiles
from veritune.targets.ascend.lower.writer import RecordWriter
from veritune.targets.ascend.sharing import PlaneSharing, Sharing
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

IDS = {"labels": "index", "label_dtype": "int64"}
RMS_NORM_GRAD = f"{ROOT}/examples/rms_norm.py:rms_norm_grad"
KNOWN_CALLS = {"min", "max", *re.findall(r"`(\w+)`", (ROOT / "docs/card.md").read_text())}


def verified(op, shape, config, **options):
    result = veritune.verify(op, target="ascend-sim", shape=shape, config=config, **options)
    assert result.passed, (result.faults, result.worst)
    assert result.outcome.trial.warnings == [] and config.items() <= result.config.items()
    assert all(step.stays_inside for step in result.outcome.built.plan.steps)
    for step in result.outcome.built.plan.steps:
        kernel = re.sub(r"__global__.*", "", step.cce.rpartition("extern")[0])
        assert set(re.findall(r"\b([a-z]\w+?)(?:_align_b\d+)?\(", kernel)) <= KNOWN_CALLS
    return result


@pytest.mark.parametrize(
    ("op", "shape", "config", "options"),
    [
        ("focalloss_grad", (6200, 6), {"layout": "over_rows", "plane": 256, "core_divisor": 4}, {}),
        (
            "focal_step",
            (24000, 3),
            {"layout": "over_rows", "plane": 768, "core_divisor": 2, "first_tile": 1, "last_tile": 1},
            {},
        ),
        ("focalloss_ad", (777, 7), {"layout": "over_rows", "transposes": 2, "fuse": "all", "clamp": False}, {}),
        ("focal_alpha_loss", (37, 5), {"layout": "over_rows", "prefetch": False}, {"gamma": 0.5, **IDS}),
        ("focal_loss", (300, 3), {"layout": "over_rows"}, {"dtype": "float32", "label_dtype": "int32"}),
        ("focalloss_grad", (1100, 37), {"layout": "over_classes", "height": 32, "group": 8}, IDS),
        (
            "focal_alpha_grad",
            (203, 150),
            {"layout": "over_classes", "height": 2, "depth": 2, "order": "early"},
            {"dtype": "float32"},
        ),
        ("focal_loss", (70, 91), {"layout": "over_classes", "group": 1, "scatter": True}, {"gamma": 0.5, **IDS}),
        ("focalloss_grad", (35, 2503), {"layout": "wide", "width": 1024, "split": False, "one_pass": True}, IDS),
        ("softmax_xent", (19, 2503), {"layout": "wide", "width": 1024, "split": False, "one_pass": False}, {}),
        ("sigmoid_focal_terms", (333, 91), {"layout": "flat"}, {}),
        ("sigmoid_focal_grad", (333, 83), {"layout": "flat", "core_divisor": 4}, {}),
        ("focalloss_grad", (300, 91), {"by_blocks": True, "group": 8}, {"chip": "910B2", "dtype": "bfloat16"}),
        ("softmax_xent", (19, 700), {"by_blocks": True, "group": 1}, {"chip": "910B3", "dtype": "float32"}),
    ],
)
def test_each_layout_is_right_in_one_kernel(op, shape, config, options):
    assert len(verified(op, shape, config, **options).outcome.built.plan.steps) == 1


@pytest.mark.parametrize(
    ("op", "shape", "config", "options"),
    [
        ("focalloss_grad", (1500, 6), {"layout": "over_rows", "plane": 512}, {}),
        ("focal_loss", (700, 37), {"layout": "over_classes", "height": 8, "group": 8}, IDS),
        ("softmax_xent_grad", (90, 91), {"group": 1, "height": 16, "by_blocks": True}, {"chip": "910B2", **IDS}),
        ("softmax_xent_grad", (35, 2503), {"layout": "wide", "width": 1024, "split": False}, {"labels": "index"}),
        ("softmax_xent", (9, 2048), {"layout": "over_classes", "height": 1}, {"chip": "910B2", **IDS}),
        ("sigmoid_focal_terms", (333, 7), {"layout": "flat", "width": 1024}, {"dtype": "float32"}),
        ("kl_div_grad", (333, 21), {"layout": "flat", "by_blocks": True}, {"chip": "910B2"}),
        (RMS_NORM_GRAD, (310, 21), {"layout": "over_classes", "height": 32, "group": 8}, {"dtype": "float32"}),
        (RMS_NORM_GRAD, (610, 3), {"layout": "over_rows"}, {}),
    ],
)
def test_each_layout_is_right_for_any_number_of_rows(op, shape, config, options):
    sets = verified(op, shape, config, any_rows=True, **options).outcome.verdict.sets
    assert {"rows-1", "rows-5", "rows-13", "rows-23"} <= set(sets)


@pytest.mark.parametrize("target", ["cpu", "ascend-sim"])
def test_an_open_shape_loads_one_kernel_for_every_batch(target):
    kernel = veritune.load("kl_div_grad", target=target, shape=(None, 6), dtype="float32")
    for rows in [(), (0,), (3,), (2, 517)]:
        x = np.random.default_rng(0).random((*rows, 6), np.float32)
        np.testing.assert_array_equal(kernel(x, x, np.full(rows, 2, np.float32)), -2 * x)
    with pytest.raises(veritune.InputError, match=r"grad has shape \(3,\), but the kernel takes \(2, 517\)"):
        kernel(x, x, np.ones(3, np.float32))
    with pytest.raises(veritune.InputError, match=r"has shape \(2, 517, 5\)"):
        kernel(x[..., :5], x, np.ones((2, 517), np.float32))


def test_a_shape_of_one_axis_is_one_row():
    kernel, x = veritune.load("kl_div_grad", target="ascend-sim", shape=(6,), dtype="float32"), np.ones(6, np.float32)
    assert kernel.workload.shape == (1, 6) and kernel(x, x, np.float32(3)).tolist() == [-3] * 6


def test_classes_on_axis_1_are_read_where_they_lie(sim):
    workload = Workload.create("focal_step", shape=(1, 70), gamma=0, dtype="float32", **IDS)
    kernel = loader.load(replace(workload, planar=True), sim, Results(), any_rows=True)
    rng, (images, classes, plane) = np.random.default_rng(0), (2, 70, 75)
    logits, ids = rng.standard_normal((images, classes, plane), np.float32), rng.integers(70, size=(images, plane))
    loss, slope = np.empty(ids.shape, np.float32), np.empty_like(logits)
    kernel.launcher.call(ids.size, [logits, ids, np.ones_like(loss), loss, slope], plane=plane)
    p, labelled = scipy.special.softmax(logits, axis=1), ids[:, None] == np.arange(classes)[:, None]
    np.testing.assert_allclose(slope, p - labelled, atol=1e-6)
    np.testing.assert_allclose(loss, -np.log((p * labelled).sum(axis=1)), rtol=1e-5)
    with pytest.raises(veritune.InputError, match="at least 16 positions"):
        kernel.launcher.call(30, [], plane=15)
    with pytest.raises(veritune.InputError, match="cannot read 2000 classes on axis 1"):
        loader.load(replace(workload, shape=(1, 2000), planar=True), sim, Results(), any_rows=True)


def test_a_batch_too_large_to_index_is_refused():
    assert "too many for one launch" in Sharing(32, 256).refusal(2**29, 6)


def test_few_wide_rows_are_split_among_the_cores():
    result = verified("softmax_xent_grad", (4, 4099), {"layout": "wide", "split": True, "core_divisor": 1}, **IDS)
    assert result.outcome.trial.estimate["blocks"] == [32, 1, 32]


@pytest.mark.parametrize(
    ("shape", "config"),
    [((300, 6), {"layout": "over_rows"}), ((77, 21), {"group": 8}), ((19, 1100), {"layout": "wide", "width": 1024})],
)
def test_a_sum_over_rows_counts_each_row_once(shape, config):
    verified(RMS_NORM_GRAD, shape, config, dtype="float32")


@pytest.mark.parametrize("seed", range(100, 106))
def test_the_first_default_of_a_random_workload_verifies(seed):
    workload, result = sweep.first_default(seed, 20_000, "910")
    assert result.passed, (str(workload), result.outcome.trial.cause)
    assert result.target.domain(workload, result.config) == Domain.MASKED


def test_a_buffer_that_is_read_as_another_type_is_not_loaded_again_too_soon():
    verified("softmax_xent", (1, 1500), {"layout": "wide", "width": 2048}, dtype="float32", labels="onehot")


def test_masked_classes_get_no_gradient():
    lowest = np.finfo(np.float32).min
    logits = np.array([[0, 0, -1e9], [0, 0, lowest], [0, 0, -np.inf], [3e38, 3e38, -3e38]], np.float32)
    kernel = veritune.load("softmax_xent_grad", target="ascend-sim", shape=(4, 3), dtype="float32", labels="index")
    gradient = kernel(logits, np.zeros(4, np.int32), np.ones(4, np.float32))
    np.testing.assert_array_equal(gradient, [[-0.5, 0.5, 0]] * 4)


def test_a_select_drops_whatever_the_other_branch_holds():
    source = """import numpy as np, veritune as vt
safe = vt.Op(program=lambda x: vt.where(x > 0, vt.log(x), 1 - x), inputs={"x": vt.per_element()},
             reference=lambda x: np.where(x > 0, np.log(x), 1 - x))"""
    verified(write("safe.py", source), (40, 8), {"layout": "flat"}, dtype="float32", chip="910B2")


def test_a_tile_that_exceeds_ub_is_outside_the_space(sim):
    space = sim.space(Workload.create("focalloss_grad", shape=(10**6, 12), dtype="float32"))
    with pytest.raises(veritune.InputError, match="do not fit in UB"):
        space.check({"layout": "over_rows", "plane": 2048})


def test_bfloat16_is_refused_on_a_chip_without_it():
    with pytest.raises(veritune.InputError, match="has no bfloat16"):
        veritune.verify("focal_loss", target="ascend-sim", dtype="bf16")


@given(st.integers(1, 10**6), st.integers(1, 48), st.sampled_from([(1, 1), (8, 1), (16, 16), (256, 16)]), st.booleans())
def test_shares_take_each_row_once_and_none_is_too_short_to_store(total, cores, sizes, any_rows):
    sharing = Sharing(cores, *sizes, 1024)
    blocks, scalars = sharing.launch(total)
    known = {argument(name): value for name, value in scalars.items()}
    spans = [share_of(argument("total") if any_rows else total, sharing, block)[1] for block in range(blocks)]
    starts, lengths = np.array([(substituted(span.start, known), substituted(span.size, known)) for span in spans]).T
    assert [*starts, total] == [0, *np.cumsum(lengths)]
    assert lengths.min() >= min(total, sharing.fewest) and lengths.max() < 1024 + sharing.fewest


def test_a_batch_that_the_cores_can_take_at_once_has_no_second_round_of_blocks():
    assert Sharing(48, 1, most=8, row_cost=3).launch(301) == (38, {"total": 301, "share": 8})


@given(st.integers(16, 5000), st.sampled_from([64, 128, 1792]), st.sampled_from([1, 16]))
def test_an_images_last_tile_fits_its_buffer_and_is_not_too_short_to_store(plane, most, fewest):
    scalars = PlaneSharing(32, 64, fewest, most).launch(3 * plane, plane)[1]
    assert fewest <= plane - (scalars["tiles"] - 1) * scalars["tile"] <= most


@given(st.integers(8192, 200_000), st.integers(1, 32))
def test_slices_take_each_class_once(classes, slices):
    odds, spans = zip(*(split_row(classes, slices, number) for number in range(slices)), strict=True)
    assert [span.start for span in spans] + [classes] == [odds[0]] + [span.start + span.size for span in spans]
    assert min(span.size for span in spans) >= 128 and not 0 < odds[0] < 64


@given(
    st.integers(1, 3000),
    st.sampled_from([8, 64, 512]),
    st.builds(Ends, *[st.sampled_from([0, 1, 4])] * 2, st.integers(0, 99)),
)
def test_tiles_take_each_row_once_and_fit_their_buffers(total, longest, ends):
    code, known = RecordWriter(find()), {argument("total"): total}
    [span] = tiles(code, argument("total"), longest, 8, ends)
    [loop] = code.body()[1].body
    turns = [known | {loop.index: turn} for turn in range(substituted(loop.count, known))]
    starts, sizes = np.array([(substituted(span.start, turn), substituted(span.size, turn)) for turn in turns]).T
    assert [*starts, total] == [0, *np.cumsum(sizes)] and 0 < sizes.min() <= sizes.max() <= longest
    assert not ends.first or sizes[0] <= max(8, longest * ends.first // 8)


def test_a_small_batch_takes_fewer_cores(sim):
    workload = Workload.create("softmax_xent", shape=(None, 128), dtype="float32")
    [kernel] = kernels(workload, sim.space(workload).defaults[0], find("910B2"), for_few=False)
    few, many = (kernel.sharing.launch(rows)[0] for rows in (64, 64_000))
    assert 1 < few < 16 and many >= 48


@pytest.mark.parametrize(("op", "chip"), [("softmax_xent", "910"), ("softmax_xent_grad", "910B2")])
def test_a_kernel_for_any_rows_divides_a_few_wide_ones_among_the_cores(op, chip):
    config = {"layout": "wide", "width": 1024, "split": True, "core_divisor": 1}
    plan = verified(op, (1, 2503), config, any_rows=True, chip=chip, **IDS).outcome.built.plan
    one, many = ([step.block_dim for step in plan.for_rows(rows).steps] for rows in (1, 4096))
    assert one[:2] == [0, 9] and many[0] >= 32 and not any(many[1:])


@pytest.mark.parametrize(("classes", "chip"), [(21, "910"), (50, "910B2"), (150, "910")])
def test_a_kernel_for_any_rows_has_a_second_for_a_batch_that_its_layout_would_pad(classes, chip):
    plan = verified("softmax_xent", (5, classes), {}, any_rows=True, chip=chip, **IDS).outcome.built.plan
    few, many = ([step.block_dim > 0 for step in plan.for_rows(rows).steps] for rows in (7, 4096))
    assert few == [False, True] and many == [True, False]


def test_the_few_cores_of_a_small_batch_take_one_tile_each(sim):
    workload = Workload.create("softmax_xent", shape=(200, 128))
    config = sim.space(workload).defaults[0]
    [kernel] = kernels(workload, config, sim.chip)
    assert kernel.blocks < sim.chip.cores and kernel.blocks * config["height"] >= 200


def test_a_breach_of_the_sanitizers_rules_is_a_fault_only_in_a_kernel_of_ours(sim):
    workload = Workload.create("kl_div_grad", shape=(600, 6))
    config = sim.space(workload).defaults[0]
    built = Workers().run(sim.build_job(workload, config))
    [step] = built.plan.steps
    step = replace(step, cce=re.sub(r"vector_dup\(.*", ";", step.cce))  # the padding of the last tile stays unwritten
    buffers = [Guarded(tensor, np.ones(tensor.shape, tensor.dtype), sim.slack) for tensor in workload.signature.tensors]
    for is_ours in (True, False):
        plan = replace(built.plan, steps=[replace(step, stays_inside=is_ours)])
        launcher = sim.launcher(workload, config, replace(built, binaries=(sim.assemble(step),), plan=plan))
        run = launcher.check(600, buffers, analyse=True)
        [found], others = (run.faults, run.warnings) if is_ours else (run.warnings, run.faults)
        assert found.startswith("unwritten read") and not others
