"""Run a built candidate on a card."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from veritune.checking.buffers import GUARD_BYTES, Guarded
from veritune.lang.graph import Extent
from veritune.targets.ascend import program
from veritune.targets.ascend.card.kernels import Kernels
from veritune.targets.ascend.card.session import Session
from veritune.targets.base import Built, Launcher, Run, Stopwatch
from veritune.workloads.workload import Workload

_WARM_UP_LAUNCHES = 3


class CardLauncher(Launcher):
    """It takes a card only when it first has arrays of the host's to run on."""

    def __init__(
        self, workload: Workload, built: Built[program.AscendPlan], device_ids: Sequence[int], exclusive: bool
    ) -> None:
        self._workload, self._plan = workload, built.plan
        self._device_ids, self._exclusive = device_ids, exclusive
        self._kernels = Kernels(built.binaries, built.plan.steps)
        self._names = [*(tensor.name for tensor in workload.signature.tensors), *built.plan.extra_buffers]

    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        self._session.adopt_thread()
        self._round_trip(program.bind(self._workload, self._plan, arrays), {})

    def check(self, rows: int, buffers: Sequence[Guarded], analyse: bool = False, timeline: bool = False) -> Run:
        """The guard zones go to the card and come back with their arrays."""
        bound = program.bind(self._workload, self._plan, [buffer.array for buffer in buffers])
        guarded = {buffer.tensor.name: buffer.whole for buffer in buffers if bound[buffer.tensor.name] is buffer.array}
        self._round_trip(bound, guarded)
        return Run()

    def stopwatch(self, inputs: Sequence[np.ndarray]) -> Stopwatch:
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self._workload.signature.outputs]
        bound, session = program.bind(self._workload, self._plan, [*inputs, *outputs]), self._session
        addresses = {name: session.upload(session.cleanup, array) for name, array in bound.items()}
        repeat = self._kernels.repeater(addresses, session.stream)

        def measure(calls: int) -> float:
            return session.microseconds(lambda: repeat(calls)) / calls

        measure(_WARM_UP_LAUNCHES)
        return measure

    def launch_on(self, addresses: Sequence[int], stream: int) -> None:
        """Queue the kernels on the caller's memory and stream, with no copy and no wait.

        The addresses are those of the signature's tensors, then of `extra_arrays`.
        """
        self._kernels.enqueue(dict(zip(self._names, addresses, strict=True)), stream)

    def extra_arrays(self) -> dict[str, np.ndarray]:
        """The constants and temporaries that the kernels need on the card."""
        tensors = self._workload.signature.tensors
        bound = program.bind(self._workload, self._plan, [np.empty(0, tensor.dtype) for tensor in tensors])
        return {name: bound[name] for name in self._plan.extra_buffers}

    def why_not_direct(self) -> str | None:
        """Why `launch_on` cannot take tensors as a framework holds them, if it cannot."""
        tensors = self._workload.signature.tensors
        if self._plan.narrows_ids and any(t.dtype == "int64" and t.extent == Extent.ROWS for t in tensors):
            return "its int64 class ids are narrowed on the host"
        if not all(step.stays_inside for step in self._plan.steps):
            return "it may touch up to 32 bytes past a tensor's end"
        return None

    def close(self) -> None:
        if "_session" in vars(self):
            self._session.close()

    @cached_property
    def _session(self) -> Session:
        return Session(self._device_ids, self._exclusive)

    def _round_trip(self, bound: dict[str, np.ndarray], guarded: dict[str, np.ndarray]) -> None:
        outputs = {tensor.name for tensor in self._workload.signature.outputs}
        moved, session = bound | guarded, self._session
        with ExitStack() as cleanup:
            starts = {name: session.upload(cleanup, array) for name, array in moved.items()}
            addresses = {name: start + GUARD_BYTES * (name in guarded) for name, start in starts.items()}
            self._kernels.enqueue(addresses, session.stream)
            session.finish()
            for name, array in moved.items():
                if name in outputs or name in guarded:
                    session.download(starts[name], array)
