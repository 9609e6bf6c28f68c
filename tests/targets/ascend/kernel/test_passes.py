"""The passes over a kernel's records, on kernels that are small enough to read."""

import pickle
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.kernel import banks, memory, passes
from veritune.targets.ascend.kernel.numbers import Expr, compute, less, substituted
from veritune.targets.ascend.kernel.records import (
    Address,
    Barrier,
    Compound,
    Copy,
    Flag,
    If,
    KernelIR,
    Loop,
    SetMask,
    Vector,
    walk,
)
from veritune.targets.ascend.kernel.reorder import reordered
from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.writer import RecordWriter

CHIP = find("910")
X = Expr("argument", name="x", limit=100)


def finished(write, prefetch=True):
    code = RecordWriter(CHIP)
    write(code)
    return passes.finished(KernelIR((), (), 1, code.body()), CHIP, prefetch)


def executed(body, values):
    """Each statement in the order that it is issued, with the loops' indices."""
    for statement in body:
        if isinstance(statement, Loop):
            for turn in range(substituted(statement.count, values)):
                yield from executed(statement.body, values | {statement.index: turn})
        elif not isinstance(statement, Compound):
            yield statement, values
        elif not isinstance(statement, If) or substituted(statement.condition, values):
            yield from executed(statement.body, values)


def step(code, op, *places):
    vector.issue(code, op, (1,), *map(vector.dense, places))


def streaming(code, inputs=1):
    staged, out = [code.allocate("x", 256) for _ in range(inputs)], code.allocate("out", 256)
    for tile in code.loop(3):
        with code.tile():
            with code.phase("load"):
                for place in staged:
                    dma.move(code, True, place, Address("x").plus(64 * tile), 64)
            value = code.allocate("value", 256)
            for place in staged:
                step(code, "vabs", value, place)
            step(code, "vexp", out, value)
            with code.phase("store"):
                dma.move(code, False, out, Address("y").plus(64 * tile), 64)


def work(kernel):
    def spelt(statement, values):
        if isinstance(statement, Vector):
            return statement.op
        return f"load{substituted(statement.src.offset, values) // 64}" if statement.is_load else "store"

    return " ".join(spelt(*pair) for pair in executed(kernel.body, {}) if isinstance(pair[0], Vector | Copy))


@pytest.mark.parametrize(
    ("prefetch", "expected"),
    [
        (False, "load0 vabs vexp store load1 vabs vexp store load2 vabs vexp store"),
        (True, "load0 vabs load1 vexp store vabs load2 vexp store vabs vexp store"),
    ],
)
def test_a_prefetch_is_issued_as_soon_as_its_buffer_has_been_read(prefetch, expected):
    assert work(finished(streaming, prefetch=prefetch)) == expected


def per_row_and_streamed(code, per_row, streamed):
    """Some inputs are loaded once, before the loop that streams the others. The block may have none of them to load."""
    for _ in range(per_row):
        raw, value = code.allocate("raw", 256, zeroed=True), code.allocate("value", 256)
        with code.phase("load"):
            for _ in code.when(X):
                dma.move(code, True, raw, Address("a"), 64)
        step(code, "vabs", value, raw)
    streaming(code, streamed)


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize("loads", [0, 1])
@pytest.mark.parametrize(("per_row", "streamed"), [(0, 7), (4, 1), (6, 2), (2, 3), (1, 4), (3, 5), (0, 9)])
def test_flags_alternate_and_never_repeat_when_there_are_more_buffers_than_events(per_row, streamed, loads, prefetch):
    kernel = finished(lambda code: per_row_and_streamed(code, per_row, streamed), prefetch=prefetch)
    raised, latest = set(), {}
    for statement, _ in executed(kernel.body, {X: loads}):
        latest |= {use.pipe: "work" for use in statement.accesses}
        if isinstance(statement, Flag):
            key = statement.source, statement.target, statement.event
            pipe = statement.source if statement.action == "set" else statement.target
            assert (key in raised) == (statement.action == "wait") and statement.event < 4
            assert latest.get(pipe) != key
            raised, latest[pipe] = raised ^ {key}, key
    assert not raised


def test_only_dependent_instructions_get_a_barrier():
    def write(code):
        a, b = code.allocate("a", 256), code.allocate("b", 256)
        vector.fill(code, a, 64, 1.0), vector.fill(code, b, 64, 1.0), step(code, "vadd", a, a, b)

    assert [type(statement) for statement in finished(write).body] == [Vector, Vector, Barrier, Vector, Barrier]


def test_the_mask_is_set_once_for_a_loop_and_is_full_again_after_it():
    def write(code):
        place = code.allocate("a", 256)
        for _ in code.loop(5):
            with code.masked(0xFF):
                vector.fill(code, place, 64, 1.0)

    assert [part.mask for part, _ in executed(finished(write).body, {}) if isinstance(part, SetMask)] == [0xFF, None]


def test_a_buffer_that_a_loop_fills_for_later_shares_no_slot_within_the_loop():
    code = RecordWriter(CHIP)
    early, kept, late = (code.allocate(name, 4096) for name in ("early", "kept", "late"))
    for turn in code.loop(4):
        vector.fill(code, early, 64, 1.0), vector.fill(code, kept.plus(64 * turn), 64, 1.0)
    step(code, "vabs", late, kept)
    locations = memory.place(KernelIR((), (), 1, code.body())).locations
    assert locations[early.base].slot == locations[late.base].slot != locations[kept.base].slot


OPERANDS = st.one_of(st.integers(1, 64), st.just(X), st.integers(1, 16).map(lambda factor: X * factor))


@given(st.sampled_from(["+", "*", "/", "%", "min", "max", "<"]), OPERANDS, OPERANDS, st.integers(1, 100))
def test_folding_keeps_a_numbers_value_and_its_limit_holds(op, a, b, x):
    number, expected = compute(op, a, b), compute(op, substituted(a, {X: x}), substituted(b, {X: x}))
    assert substituted(number, {X: x}) == expected
    assert substituted(less(less(a, b), 1), {X: x}) == (substituted(a, {X: x}) >= substituted(b, {X: x}))
    assert isinstance(number, int) or number.limit is None or expected <= number.limit


def test_a_finished_kernel_can_be_sent_to_another_process():
    kernel = finished(streaming)
    assert work(pickle.loads(pickle.dumps(kernel))) == work(kernel)


def test_the_largest_gains_for_banks_are_taken():
    halves = banks.choose_halves({(0, 1): 9, (1, 2): 8, (0, 2): 1, (2, 3): -5})
    assert halves[0] != halves[1] != halves[2] == halves[3]


def test_slots_that_clash_lie_in_different_banks():
    clashes = Counter({(0, 0, 1): 9, (1, 1, 2): 5, (2, 0, 0): 1})
    order = banks.choose_order([40_000, 40_000, 40_000, 30_000, 30_000], clashes)
    assert sorted(order[::2]) == [0, 1, 2]


def test_what_is_computed_on_first_is_loaded_first():
    code = RecordWriter(CHIP)
    a, b = code.allocate("a", 256), code.allocate("b", 256)
    with code.phase("load"):
        dma.move(code, True, a, Address("a"), 64), dma.move(code, True, b, Address("b"), 64)
    step(code, "vabs", b, b), step(code, "vadd", a, a, b)
    assert [part.src.base for part in walk(reordered(code.body(), "late")) if isinstance(part, Copy)] == ["b", "a"]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("written", "vabs vexp vsqrt vln vrec"),
        ("early", "vabs vsqrt vexp vln vrec"),
        ("late", "vabs vexp vln vsqrt vrec"),
    ],
)
def test_independent_instructions_move_to_share_a_barrier(order, expected):
    code = RecordWriter(CHIP)
    a, b = code.allocate("a", 256), code.allocate("b", 256)
    for op, place in (("vabs", a), ("vexp", a), ("vsqrt", b), ("vln", a), ("vrec", a)):
        step(code, op, place, place)
    assert [part.op for part in walk(reordered(code.body(), order)) if isinstance(part, Vector)] == expected.split()
