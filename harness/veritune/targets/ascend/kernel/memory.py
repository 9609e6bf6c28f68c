"""Give each buffer an address in UB. Buffers that are never live at once share a slot."""

import itertools
from dataclasses import dataclass, replace

from veritune.targets.ascend.kernel import banks
from veritune.targets.ascend.kernel.numbers import rounded_up
from veritune.targets.ascend.kernel.records import (
    LANES,
    MAX_REPEATS,
    REPEAT_BYTES,
    Address,
    Body,
    Buffer,
    Compound,
    Group,
    KernelIR,
    Location,
    Loop,
    Operand,
    Statement,
    Vector,
)

_SAFE_DISTANCE = 3  # instructions; a slot that is used again any sooner is likely to cost a barrier
_GAPS = 3
_CHEAP_BYTES = 1024  # a buffer of up to this size rather takes a new slot than costs one


@dataclass
class _Slot:
    size: int
    lives: dict[Buffer, range]

    def distance(self, life: range) -> int:
        """Return the instructions to the nearest life of its own: 0 or less if the two overlap."""
        return min(max(own.start - life[-1], life.start - own[-1]) for own in self.lives.values())


def ub_bytes(kernel: KernelIR) -> int:
    return sum(slot.size for slot in _slots(kernel.body))


def place(kernel: KernelIR, room: int = 0) -> KernelIR:
    """Fill in the `locations`, and start the kernel by clearing the buffers that are `zeroed`.

    What it does not need of `room` bytes becomes gaps, which can push a slot into another bank.
    """
    slots = _slots(kernel.body)
    slot_of = {buffer: number for number, slot in enumerate(slots) for buffer in slot.lives}
    halves = banks.choose_halves(banks.read_together(kernel.body))
    sizes = [slot.size for slot in slots]
    sizes += [max(0, room - sum(sizes)) // (_GAPS * 2 * REPEAT_BYTES) * 2 * REPEAT_BYTES] * _GAPS
    order = banks.choose_order(sizes, banks.written_while_read(kernel.body, slot_of))
    starts = dict(zip(order, itertools.accumulate((sizes[number] for number in order), initial=0), strict=False))
    locations = {
        buffer: Location(number, starts[number] + REPEAT_BYTES * halves.get(buffer, 0))
        for buffer, number in slot_of.items()
    }
    loads, *rest = kernel.body
    loaded = {slot_of[use.buffer] for use in Group(kernel.body).accesses if use.pipe == "MTE2" or use in loads.accesses}
    before_loads, during_loads = list[Statement](), list[Statement]()
    for number, slot in enumerate(slots):
        if ends := [locations[buffer].address + buffer.size for buffer in slot.lives if buffer.zeroed]:
            padding = Buffer("padding", max(ends) - starts[number])
            locations[padding] = Location(number, starts[number])
            (before_loads if number in loaded else during_loads).append(_clear(padding))
    return replace(kernel, body=(*before_loads, loads, *during_loads, *rest), locations=locations)


def _clear(buffer: Buffer) -> Group:
    repeats, start = buffer.size // REPEAT_BYTES, Address(buffer)
    runs = [(first, min(MAX_REPEATS, repeats - first)) for first in range(0, repeats, MAX_REPEATS)]
    origin = "clearing the padding"
    return Group(
        tuple(Vector("vector_dup", Operand(start.plus(first * LANES)), (), n, 0.0, origin=origin) for first, n in runs)
    )


def _slots(body: Body) -> list[_Slot]:
    """The largest buffers choose first, so a slot never has to grow."""
    lives = _lives(body)
    slots: list[_Slot] = []
    for buffer in sorted(lives, key=lambda buffer: (-buffer.size, lives[buffer].start)):
        life, least = lives[buffer], _SAFE_DISTANCE if buffer.size <= _CHEAP_BYTES else 1
        free = [slot for slot in slots if slot.distance(life) >= least]
        if free:
            max(free, key=lambda slot: (min(slot.distance(life), _SAFE_DISTANCE), -slot.size)).lives[buffer] = life
        else:  # with room to start in either half of the banks
            slots.append(_Slot(rounded_up(buffer.size + REPEAT_BYTES, 2 * REPEAT_BYTES), {buffer: life}))
    return slots


def _lives(body: Body) -> dict[Buffer, range]:
    """Number the instructions, and return those through which each buffer is live."""
    lives: dict[Buffer, range] = {}
    loops: list[range] = []

    def visit(body: Body, now: int) -> int:
        for statement in body:
            start = now
            if isinstance(statement, Compound) and not isinstance(statement, Group):
                now = visit(statement.body, now)
                if isinstance(statement, Loop):
                    loops.append(range(start, now))
            elif statement.accesses:
                now += 1
                for use in statement.accesses:
                    lives[use.buffer] = range(lives.get(use.buffer, range(start, now)).start, now)
        return now

    end = visit(body, 0)
    for loop in loops:  # what is used both inside a loop and outside it must last through every turn
        for buffer, life in lives.items():
            if (life.start in loop) != (life[-1] in loop):
                lives[buffer] = range(min(life.start, loop.start), max(life.stop, loop.stop))
    # A DMA runs beside the other pipes, long before or after its place in the program.
    return lives | {use.buffer: range(end) for use in Group(body).accesses if use.pipe in ("MTE2", "MTE3")}
