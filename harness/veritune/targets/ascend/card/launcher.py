"""Run a built candidate on a card."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from veritune.checking.buffers import GUARD_BYTES, Guarded
from veritune.targets.ascend import program
from veritune.targets.ascend.card.kernels import Kernels
from veritune.targets.ascend.card.session import Session
from veritune.targets.ascend.chips.chip import Chip
from veritune.targets.ascend.launcher import AscendLauncher
from veritune.targets.base import Built, Run, Stopwatch
from veritune.workloads.workload import Workload

_WARM_UP_LAUNCHES = 3
_MOST_COPIES = 1024
_ALIGNMENT = 512  # of a buffer on the card, in bytes


class CardLauncher(AscendLauncher):
    """It takes a card only when it first has arrays of the host's to run on."""

    def __init__(
        self, workload: Workload, built: Built, chip: Chip, device_ids: tuple[int, ...], exclusive: bool
    ) -> None:
        super().__init__(workload, built.plan)
        self._chip, self._device_ids, self._exclusive = chip, device_ids, exclusive
        self._kernels = Kernels(built.binaries, built.plan.steps)
        self._names = [*(tensor.name for tensor in workload.signature.tensors), *built.plan.extra_buffers]

    def run(self, plan: program.AscendPlan, arrays: Sequence[np.ndarray]) -> None:
        self._round_trip(plan, program.bind(self.workload, plan, arrays), {})

    def run_checked(self, plan: program.AscendPlan, buffers: Sequence[Guarded], analyse: bool, timeline: bool) -> Run:
        """The guard zones go to the card and come back with their arrays."""
        bound = program.bind(self.workload, plan, [buffer.array for buffer in buffers])
        guarded = {buffer.tensor.name: buffer.whole for buffer in buffers if bound[buffer.tensor.name] is buffer.array}
        self._round_trip(plan, bound, guarded)
        return Run()

    def stopwatch(self, inputs: Sequence[np.ndarray]) -> Stopwatch:
        """The launches go round copies of the buffers that exceed the L2 cache, so that none finds its inputs there."""
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self.workload.signature.outputs]
        plan = self.plan_for(self.workload.rows, self.workload.rows)  # planes are timed as one image
        bound, session = program.bind(self.workload, plan, [*inputs, *outputs]), self._session
        twice_the_cache = 2 * self._chip.constants["l2_mib"] * 2**20
        count = min(math.ceil(twice_the_cache / sum(array.nbytes for array in bound.values())), _MOST_COPIES)
        copies: list[dict[str, int]] = [{} for _ in range(count)]
        for name, array in bound.items():
            padded = np.pad(array.reshape(-1).view(np.uint8), (0, -array.nbytes % _ALIGNMENT + _ALIGNMENT))
            start = session.upload(session.cleanup, np.tile(padded, count))
            for number, addresses in enumerate(copies):
                addresses[name] = start + number * padded.nbytes
        repeat = self._kernels.repeater(plan.steps, copies, session.stream)

        def measure(calls: int) -> float:
            return session.microseconds(lambda: repeat(calls)) / calls

        measure(_WARM_UP_LAUNCHES)
        return measure

    def launch_on(self, addresses: Sequence[int], stream: int, rows: int | None = None, plane: int = 0) -> None:
        """Queue the kernels on the caller's memory and stream, with no copy and no wait.

        The addresses are those of the signature's tensors, then of the plan's extra buffers. `rows` is the batch's,
        for a kernel that takes any number. A tensor of under 32 bytes needs room for that many.
        """
        plan = self.plan_for(self.workload.rows if rows is None else rows, plane)
        self._kernels.enqueue(plan.steps, dict(zip(self._names, addresses, strict=True)), stream)

    def close(self) -> None:
        if session := vars(self).pop("_session", None):  # a later call opens another
            session.cleanup.close()

    @cached_property
    def _session(self) -> Session:
        return Session(self._device_ids, self._exclusive)

    def _round_trip(
        self, plan: program.AscendPlan, bound: dict[str, np.ndarray], guarded: dict[str, np.ndarray]
    ) -> None:
        def enqueue(starts: dict[str, int]) -> None:
            addresses = {name: start + GUARD_BYTES * (name in guarded) for name, start in starts.items()}
            self._kernels.enqueue(plan.steps, addresses, self._session.stream)

        outputs = {tensor.name for tensor in self.workload.signature.outputs}
        self._session.round_trip(enqueue, bound | guarded, outputs | guarded.keys())
