"""Run built kernels on a card through ACL."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from veritune.checking.buffers import GUARD_BYTES, Guarded
from veritune.support import native
from veritune.support.files import cache_folder
from veritune.targets.ascend import program
from veritune.targets.ascend.card.acl import ALREADY_INITIALISED, DEVICE_TO_HOST, HOST_TO_DEVICE, HUGE_PAGES_FIRST, Acl
from veritune.targets.ascend.cce import entry_point
from veritune.targets.base import Built, Launcher, Run, Stopwatch
from veritune.workloads.workload import Workload

_KERNEL_MILLISECONDS = 30_000
_PADDING = 32
_WARM_UP_LAUNCHES = 3


class _Device:
    """This process's hold on one card, shared by its launchers. ACL may be initialised only once in a process."""

    acl: Acl | None = None
    held: "_Device | None" = None

    def __init__(self, device_ids: Sequence[int], exclusive: bool) -> None:
        self.users, self.faulted, self.cleanup = 0, False, ExitStack()
        if _Device.acl is None:
            acl = Acl()
            acl.call("aclInit", None, tolerate=ALREADY_INITIALISED)
            _Device.acl = acl
        self.id = self._lock_one(device_ids) if exclusive else device_ids[0]
        _Device.acl.call("aclrtSetDevice", self.id)
        self.cleanup.callback(self.release, "aclrtResetDevice", self.id)

    def release(self, call: str, handle: object) -> None:
        """After a fault, releasing anything could wait for ever; the end of the process frees it all."""
        if self.acl and not self.faulted:
            self.acl.call(call, handle)

    def _lock_one(self, device_ids: Sequence[int]) -> int:
        while True:
            for device_id in device_ids:
                try:
                    self.cleanup.enter_context(FileLock(cache_folder("cards") / f"{device_id}.lock").acquire(0.05))
                except Timeout:
                    continue
                return device_id


class CardLauncher(Launcher):
    """An `exclusive` launcher waits for a card that no other Veritune worker of this user is on."""

    def __init__(
        self, workload: Workload, built: Built[program.AscendPlan], device_ids: Sequence[int], exclusive: bool
    ) -> None:
        self._workload, self._plan = workload, built.plan
        self._device = _Device.held = _Device.held or _Device(device_ids, exclusive)
        self._device.users += 1
        assert _Device.acl is not None
        self._acl, self._cleanup = _Device.acl, ExitStack()
        self._stream = self._own(self._cleanup, "aclrtCreateStream", "aclrtDestroyStream")
        self._entries = []
        for binary, kernel in zip(built.binaries, self._plan.steps, strict=True):
            entry = native.load_bytes(binary)[f"{entry_point(kernel.cce)[0]}_do"]
            entry.argtypes, entry.restype = (ctypes.c_uint32, *[ctypes.c_void_p] * 3), None
            self._entries.append(entry)

    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        self._acl.call("aclrtSetDevice", self._device.id)  # the calling thread needs the device's context
        self._round_trip(program.bind(self._workload, self._plan, arrays), {}, copy_inputs_back=False)

    def check(self, rows: int, buffers: Sequence[Guarded], analyse: bool = False, timeline: bool = False) -> Run:
        """The guard zones go to the card and come back with their arrays."""
        bound = program.bind(self._workload, self._plan, [buffer.array for buffer in buffers])
        guarded = {buffer.tensor.name: buffer.whole for buffer in buffers if bound[buffer.tensor.name] is buffer.array}
        self._round_trip(bound, guarded, copy_inputs_back=True)
        return Run()

    def stopwatch(self, inputs: Sequence[np.ndarray]) -> Stopwatch:
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self._workload.signature.outputs]
        bound = program.bind(self._workload, self._plan, [*inputs, *outputs])
        addresses = {name: self._upload(self._cleanup, array) for name, array in bound.items()}
        start, end = (self._own(self._cleanup, "aclrtCreateEvent", "aclrtDestroyEvent") for _ in range(2))

        def measure(calls: int) -> float:
            self._acl.call("aclrtRecordEvent", start, self._stream)
            self._launch(addresses, calls)
            self._acl.call("aclrtRecordEvent", end, self._stream)
            self._finish()
            milliseconds = ctypes.c_float()
            self._acl.call("aclrtEventElapsedTime", ctypes.byref(milliseconds), start, end)
            return milliseconds.value * 1000 / calls

        measure(_WARM_UP_LAUNCHES)
        return measure

    def close(self) -> None:
        self._cleanup.close()
        self._device.users -= 1
        if self._device.users == 0:
            _Device.held = None
            self._device.cleanup.close()

    def _round_trip(self, bound: dict[str, np.ndarray], guarded: dict[str, np.ndarray], copy_inputs_back: bool) -> None:
        outputs = {tensor.name for tensor in self._workload.signature.outputs}
        moved = bound | guarded
        with ExitStack() as cleanup:
            starts = {name: self._upload(cleanup, array) for name, array in moved.items()}
            self._launch({name: start + GUARD_BYTES * (name in guarded) for name, start in starts.items()}, 1)
            self._finish()
            for name, array in moved.items():
                if name in outputs or (copy_inputs_back and name in guarded):
                    size = array.nbytes
                    self._acl.call("aclrtMemcpy", array.ctypes.data, size, starts[name], size, DEVICE_TO_HOST)

    def _upload(self, cleanup: ExitStack, array: np.ndarray) -> int:
        size = array.nbytes + _PADDING
        address = self._own(cleanup, "aclrtMalloc", "aclrtFree", size, HUGE_PAGES_FIRST).value or 0
        self._acl.call("aclrtMemcpy", address, size, array.ctypes.data, array.nbytes, HOST_TO_DEVICE)
        return address

    def _own(self, cleanup: ExitStack, create: str, destroy: str, *args: Any) -> ctypes.c_void_p:
        handle = self._acl.create(create, *args)
        cleanup.callback(self._device.release, destroy, handle)
        return handle

    def _launch(self, addresses: dict[str, int], times: int) -> None:
        launches = []
        for entry, kernel in zip(self._entries, self._plan.steps, strict=True):
            places = zip(kernel.arguments, kernel.byte_offsets, strict=True)
            pointers = [addresses[name] + offset for name, offset in places]
            launches.append((entry, kernel.block_dim, (ctypes.c_void_p * len(pointers))(*pointers)))
        for entry, block_dim, arguments in launches * times:
            entry(block_dim, None, self._stream, arguments)

    def _finish(self) -> None:
        self._device.faulted = True
        self._acl.call("aclrtSynchronizeStreamWithTimeout", self._stream, _KERNEL_MILLISECONDS)
        self._device.faulted = False
