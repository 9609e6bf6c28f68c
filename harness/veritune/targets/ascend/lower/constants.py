"""The constants that a kernel makes for itself, so that it needs no argument beyond the op's own."""

from functools import partial

from veritune.targets.ascend.kernel.records import BLOCK, LANES, REPEAT_BYTES, Address
from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.writer import RecordWriter


def filled_with(code: RecordWriter, number: float, repeats: int = 1) -> Address:
    write = partial(vector.fill, code, elements=repeats * LANES, number=number)
    return code.constant((number, repeats), repeats * REPEAT_BYTES, write)


def given(code: RecordWriter, source: Address) -> Address:
    """One repeat of an input that is a single number."""

    def write(place: Address) -> None:
        raw, number = code.allocate("number", BLOCK, source.dtype, zeroed=True), code.allocate("number", REPEAT_BYTES)
        dma.move(code, True, raw, source, dma.fewest(code.chip, [source.dtype]))
        vector.convert(code, number, raw, 1)
        with code.group():
            vector.issue(code, "vector_dup", (1,), vector.dense(place), scalar=code.scalar_load(number))

    return code.constant(source, REPEAT_BYTES, write)


def lanes_from(code: RecordWriter, first: int) -> Address:
    """One repeat that has all bits set from lane `first` on, and none before it."""

    def write(place: Address) -> None:
        vector.fill(code, place, LANES, 0.0)
        with code.masked(2**LANES - 2**first):
            vector.issue(code, "vector_dup", (1,), vector.dense(place.typed("int32")), scalar=-1)

    return code.constant(("lanes from", first), REPEAT_BYTES, write, "tail mask")


def lane_numbers(code: RecordWriter) -> Address:
    """0 to 63. Each step adds a power of two to the lanes whose number has that bit."""

    def write(place: Address) -> None:
        vector.fill(code, place, LANES, 0.0)
        for bit in (1, 2, 4, 8, 16, 32):
            with code.masked(sum(2**lane for lane in range(LANES) if lane & bit)):
                vector.issue(code, "vadds", (1,), vector.dense(place), vector.dense(place), scalar=float(bit))

    return code.constant("lane numbers", REPEAT_BYTES, write, "lane numbers")


def class_numbers(code: RecordWriter, classes: int, unit: int) -> Address:
    """The number of the class in each lane of a strip's row."""
    lanes, whole = lane_numbers(code), classes // unit * unit

    def write(place: Address) -> None:
        def number_from(first: int, lands_at: int) -> None:
            views = vector.dense(place.plus(lands_at)), vector.dense(lanes)
            vector.issue(code, "vadds", (1,), *views, scalar=float(first))

        with code.group():
            for first in range(0, whole, LANES):
                number_from(first, first)
        number_from(classes - unit, whole)
        number_from(0, whole + LANES)  # padding

    return code.constant(("class numbers", classes), 4 * (classes + 2 * LANES), write, "class numbers")
