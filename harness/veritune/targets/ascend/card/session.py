"""Hold a card, and a stream on it, and move arrays to and fro."""

import atexit
import ctypes
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from veritune.support.files import cache_folder
from veritune.targets.ascend.card import acl
from veritune.workers import job

_KERNEL_MILLISECONDS = 30_000
_PADDING = 32
_held = ExitStack()  # until the process ends: ACL, the cards that it took, and the sessions that are still open


@cache
def _initialise() -> bool:
    """ACL starts only once in a process. Return whether we started it, and not a framework."""
    ours = acl.call("aclInit", None, tolerate=acl.ALREADY_INITIALISED) == 0
    if ours:
        _held.callback(_release, "aclFinalize")
        atexit.register(_held.close)
        job.at_end.callback(_held.close)
    return ours


def _release(call: str, *handle: object) -> None:
    """After a fault, releasing anything could wait for ever; the end of the process frees it all."""
    if not Session.faulted:
        acl.call(call, *handle)


def physical_id(device_id: int) -> str:
    """The card behind ACL's number, which `ASCEND_RT_VISIBLE_DEVICES` changes from process to process."""
    visible = [word.strip() for word in os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")]
    return visible[device_id] if device_id < len(visible) and visible[device_id].isdecimal() else str(device_id)


@cache
def _take_card(device_ids: tuple[int, ...], exclusive: bool) -> int:
    ours, device_id = _initialise(), _lock_one(device_ids) if exclusive else device_ids[0]
    acl.call("aclrtSetDevice", device_id)
    if ours:
        _held.callback(_release, "aclrtResetDevice", device_id)
    return device_id


def _lock_one(device_ids: tuple[int, ...]) -> int:
    while True:
        for device_id in device_ids:
            with suppress(Timeout):
                _held.enter_context(FileLock(cache_folder("cards") / f"{physical_id(device_id)}.lock").acquire(0.05))
                return device_id


class Session:
    """An `exclusive` session waits for a card that no other Veritune worker of this user is on."""

    faulted = False  # of the whole process

    def __init__(self, device_ids: tuple[int, ...], exclusive: bool) -> None:
        self._device_id = _take_card(device_ids, exclusive)
        self._adopt_thread()
        self.cleanup = _held.enter_context(ExitStack())
        self.stream = self._own(self.cleanup, "aclrtCreateStream", "aclrtDestroyStream")

    def upload(self, cleanup: ExitStack, array: np.ndarray) -> int:
        size = array.nbytes + _PADDING
        address = self._own(cleanup, "aclrtMalloc", "aclrtFree", size, acl.HUGE_PAGES_FIRST)
        acl.call("aclrtMemcpy", address, size, array.ctypes.data, array.nbytes, acl.HOST_TO_DEVICE)
        return address

    def round_trip(
        self, enqueue: Callable[[dict[str, int]], None], arrays: Mapping[str, np.ndarray], returned: Collection[str]
    ) -> None:
        """Send the arrays to the card, give `enqueue` their addresses, and bring those in `returned` back."""
        self._adopt_thread()
        with ExitStack() as cleanup:
            addresses = {name: self.upload(cleanup, array) for name, array in arrays.items()}
            enqueue(addresses)
            self._finish()
            for name in returned:
                to, size = arrays[name].ctypes.data, arrays[name].nbytes
                acl.call("aclrtMemcpy", to, size, addresses[name], size, acl.DEVICE_TO_HOST)

    def microseconds(self, enqueue: Callable[[], None]) -> float:
        """The card's time for what `enqueue` puts on the stream. A plain event may be recorded only once."""
        with ExitStack() as cleanup:
            start, end = (self._own(cleanup, "aclrtCreateEvent", "aclrtDestroyEvent") for _ in range(2))
            acl.call("aclrtRecordEvent", start, self.stream)
            enqueue()
            acl.call("aclrtRecordEvent", end, self.stream)
            self._finish()
            milliseconds = ctypes.c_float()
            acl.call("aclrtEventElapsedTime", ctypes.byref(milliseconds), start, end)
        return milliseconds.value * 1000

    def _adopt_thread(self) -> None:
        """Give the calling thread the card's context."""
        acl.call("aclrtSetDevice", self._device_id)

    def _finish(self) -> None:
        finished = False
        try:
            finished = not acl.call("aclrtSynchronizeStreamWithTimeout", self.stream, _KERNEL_MILLISECONDS)
        finally:  # not sooner, or another thread would free nothing while this one waits
            Session.faulted = not finished

    def _own(self, cleanup: ExitStack, create: str, destroy: str, *args: Any) -> int:
        handle = ctypes.c_void_p()
        acl.call(create, ctypes.byref(handle), *args)
        cleanup.callback(_release, destroy, handle)
        cleanup.callback(_release, "aclrtSetDevice", self._device_id)  # first, as the thread may be on another card
        return handle.value or 0
