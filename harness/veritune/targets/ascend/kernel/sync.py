"""Insert the flags and barriers that order a kernel's accesses to UB.

A pipe waits just before it touches a slot that another has used, and that one sets its flag just after the use. So a
flag that is set in one turn of a loop may be awaited in the next. DMAs of one pipe must not depend on each other.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from veritune.targets.ascend.kernel.records import (
    Barrier,
    Body,
    Buffer,
    Compound,
    Flag,
    Group,
    If,
    Location,
    Loop,
    Pipe,
    Statement,
    walk,
    without_stages,
)

PIPES: tuple[Pipe, ...] = ("S", "V", "MTE2", "MTE3")
_DMA_PIPES = PIPES[2:]
ALL_PAIRS = tuple(itertools.permutations(PIPES, 2))
_Uses = frozenset[tuple[int, bool]]  # slots, and whether each is written


def synchronised(
    body: Body, locations: Mapping[Buffer, Location], events: int, pairs: Collection[tuple[Pipe, Pipe]] = ALL_PAIRS
) -> Body:
    """Order the vector pipe with barriers, and each of the `pairs` of pipes with flags, of which it has `events`."""
    slots = {buffer: location.slot for buffer, location in locations.items()}
    for source, target in pairs:
        for event, group in enumerate(_by_event(body, source, target, slots, events)):
            own = {buffer: slot for buffer, slot in slots.items() if slot in group}
            channel = _Channel(source, target, own, Flag("wait", source, target, event))
            body = channel.with_opening_set(channel.with_waits(body, frozenset())[0])
    return _Channel("V", "V", slots, Barrier("V")).with_waits(body, frozenset())[0]


def joined_slots(body: Body, locations: Mapping[Buffer, Location], events: int) -> dict[Buffer, Location]:
    """Where DMAs use more slots than there are events, let those that share an event count as one slot.

    Their DMAs are then issued together, behind one flag. Apart, a skipped DMA would leave two waits in a row.
    """
    slots = {buffer: location.slot for buffer, location in locations.items()}
    groups = [group for pipe in _DMA_PIPES for group in _by_event(body, pipe, "V", slots, events)]
    joined = {slot: group[0] for group in groups for slot in group}
    return {buffer: at._replace(slot=joined.get(at.slot, at.slot)) for buffer, at in locations.items()}


def _by_event(body: Body, source: Pipe, target: Pipe, slots: Mapping[Buffer, int], events: int) -> list[list[int]]:
    """Return the slots of each event. Those in loops share none with the rest, which would hold them up."""
    loops = Group(tuple(statement for statement in without_stages(body) if isinstance(statement, Loop)))
    in_loops = _contested(loops, source, target, slots)
    others = [slot for slot in _contested(Group(body), source, target, slots) if slot not in in_loops]
    groups = _dealt(in_loops, events - bool(others))
    return groups + _dealt(others, events - len(groups))


def _contested(statement: Statement, source: Pipe, target: Pipe, slots: Mapping[Buffer, int]) -> list[int]:
    """Return the slots that both pipes use, and one of them writes."""
    produced, consumed = _uses(statement, source, slots), _uses(statement, target, slots)
    return sorted({slot for slot, writes in produced if _conflict(frozenset({(slot, writes)}), consumed)})


def _dealt(slots: list[int], events: int) -> list[list[int]]:
    return [slots[first::events] for first in range(min(events, len(slots)))]


@dataclass(frozen=True)
class _Channel:
    """Orders the `target` pipe after the `source` pipe on some `slots`, through one flag or through barriers."""

    source: Pipe
    target: Pipe
    slots: Mapping[Buffer, int]
    wait: Flag | Barrier

    def with_waits(self, body: Body, pending: _Uses) -> tuple[Body, _Uses]:
        """`pending` is what the source may still be doing. Return the body, and what is pending after it."""
        result: list[Statement] = []
        for statement in body:
            produced, consumed = _uses(statement, self.source, self.slots), _uses(statement, self.target, self.slots)
            if isinstance(statement, Compound) and self._waits_inside(statement, produced, consumed):
                if isinstance(statement, Loop):
                    first, later = self._carried(statement, pending), self._carried(statement, frozenset())
                    # What only the first turn waits for is awaited before the loop, or each turn would repeat a flag.
                    is_hoisted = first != later and self._adds_a_wait(statement, first, later)
                    result += [self.wait] * is_hoisted
                    pending = later if is_hoisted else first
                inner, left = self._inside(statement, pending)
                statement, pending = (
                    replace(statement, body=inner),
                    pending | left if isinstance(statement, If) else left,
                )
            elif _conflict(pending, consumed):
                result.append(self.wait)
                pending = produced
            else:
                pending |= produced
            result.append(statement)
        return tuple(result), pending

    def _waits_inside(self, statement: Compound, produced: _Uses, consumed: _Uses) -> bool:
        """Otherwise it counts as one instruction. The scalar unit never waits for a branch that it does not take."""
        is_scalar = (self.source == "S" and produced) or (self.target == "S" and consumed)
        return not isinstance(statement, Group) and (
            _conflict(produced, consumed) or bool(is_scalar and isinstance(statement, If))
        )

    def _inside(self, statement: Compound, pending: _Uses) -> tuple[Body, _Uses]:
        """No flag leaves a branch, nor does one of the scalar unit leave a loop: it might be set after no work."""
        body, left = self.with_waits(statement.body, pending)
        if isinstance(statement, Loop):
            stays_inside = self.source == "S" and self._adds_a_wait(statement, left, frozenset())
        else:
            stays_inside = self.source == "S" or (isinstance(statement, If) and self.source != self.target)
        if left and stays_inside and _uses(statement, self.source, self.slots):
            return (*body, self.wait), frozenset()
        return body, left

    def _carried(self, loop: Loop, pending: _Uses) -> _Uses:
        """Return what may be pending as any turn starts, if the first starts with `pending`."""
        left = self._inside(loop, pending)[1]
        return pending if left <= pending else self._carried(loop, pending | left)

    def _adds_a_wait(self, loop: Loop, pending: _Uses, usual: _Uses) -> bool:
        """Whether a turn that starts with `pending` has more waits than one that starts as `usual`."""
        more, fewer = (list(walk(self.with_waits(loop.body, start)[0])).count(self.wait) for start in (pending, usual))
        return more > fewer

    def with_opening_set(self, body: Body) -> Body:
        """Give each wait its set, all within `body`."""
        body, is_awaited = self._with_sets(body, False)
        return (self._set, *body) if is_awaited else body

    @property
    def _set(self) -> Flag:
        assert isinstance(self.wait, Flag)
        return replace(self.wait, action="set")

    def _with_sets(self, body: Body, is_awaited: bool) -> tuple[Body, bool]:
        """Work backwards. Be told whether the flag must be up after the body, and return whether it must be before."""
        result: list[Statement] = []
        for statement in reversed(body):
            has_wait, needs_flag = self.wait in walk([statement]), statement is self.wait
            if has_wait and isinstance(statement, Loop) and self.target != "S":
                # A loop that starts with a wait keeps the flag up between its turns, and so also after the last.
                needs_flag = self._with_sets(statement.body, False)[1]
                statement = replace(statement, body=self._with_sets(statement.body, needs_flag)[0])
                if needs_flag != is_awaited:
                    result.append(self.wait if needs_flag else self._set)
            elif has_wait or _uses(statement, self.source, self.slots):
                if isinstance(statement, Compound) and has_wait:
                    statement = replace(statement, body=self.with_opening_set(statement.body))
                if is_awaited:
                    result.append(self._set)
            else:
                needs_flag = is_awaited
            result.append(statement)
            is_awaited = needs_flag
        return tuple(reversed(result)), is_awaited


def _uses(statement: Statement, pipe: Pipe, slots: Mapping[Buffer, int]) -> _Uses:
    return frozenset(
        (slots[use.buffer], use.writes) for use in statement.accesses if use.pipe == pipe and use.buffer in slots
    )


def _conflict(earlier: _Uses, later: _Uses) -> bool:
    return any((slot, True) in earlier or (writes and (slot, False) in earlier) for slot, writes in later)
