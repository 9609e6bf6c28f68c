"""The constants that a kernel makes for itself, so that it needs no argument beyond the op's own."""

from functools import partial

from veritune.targets.ascend.lower import dma, vector
from veritune.targets.ascend.lower.code import BLOCK, LANES, Code, Place, constant

_REPEAT_BYTES = 4 * LANES


def filled_with(code: Code, number: float, repeats: int = 1) -> Place:
    write = partial(vector.fill, code, elements=repeats * LANES, number=number)
    return code.constant((number, repeats), repeats * _REPEAT_BYTES, write)


def given(code: Code, source: Place) -> Place:
    """One repeat of an input that is a single number."""

    def write(place: Place) -> None:
        raw, number = code.take("number", BLOCK, source.dtype), code.take("number", _REPEAT_BYTES)
        dma.move(code, True, raw, source, 1)
        vector.convert(code, number, raw, 1)
        with code.on_vector_with_scalars():
            code.call("V", "vector_dup", place.pointer("w"), number.get(), 1, 1, 1, 8, 8)

    return code.constant(source, _REPEAT_BYTES, write)


def lanes_from(code: Code, first: int) -> Place:
    """One repeat that has all bits set from lane `first` on, and none before it."""

    def write(place: Place) -> None:
        vector.fill(code, place, LANES, 0.0)
        with vector.masked(code, 2**LANES - 2**first):
            vector.issue(code, "vector_dup", (1,), vector.dense(place.typed("int32")), scalar=-1)

    return code.constant(("lanes from", first), _REPEAT_BYTES, write)


def lane_numbers(code: Code) -> Place:
    """0 to 63. Each step adds a power of two to the lanes whose number has that bit."""

    def write(place: Place) -> None:
        vector.fill(code, place, LANES, 0.0)
        for bit in (1, 2, 4, 8, 16, 32):
            vector.set_mask(code, sum(2**lane for lane in range(LANES) if lane & bit))
            vector.issue(code, "vadds", (1,), vector.dense(place), vector.dense(place), scalar=constant(float(bit)))
        vector.set_mask(code, None)

    return code.constant("lane numbers", _REPEAT_BYTES, write)


def class_numbers(code: Code, classes: int, unit: int) -> Place:
    """The number of the class in each lane of a strip's row."""
    lanes, whole = lane_numbers(code), classes // unit * unit

    def write(place: Place) -> None:
        def number_from(first: int, lands_at: int) -> None:
            views = vector.dense(place.plus(lands_at)), vector.dense(lanes)
            vector.issue(code, "vadds", (1,), *views, scalar=constant(float(first)))

        with code.on("V"):
            for first in range(0, whole, LANES):
                number_from(first, first)
        number_from(classes - unit, whole)

    return code.constant(("class numbers", classes), 4 * (classes + 2 * LANES), write)
