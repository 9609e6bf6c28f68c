"""Hold a card, and a stream on it, and move arrays to and fro."""

import atexit
import ctypes
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from veritune.support.files import cache_folder
from veritune.targets.ascend.card import acl
from veritune.workers import job

_KERNEL_MILLISECONDS = 30_000
_PADDING = 32


@cache
def _initialise() -> bool:
    """ACL starts only once in a process. Return whether we started it, and not a framework."""
    ours = acl.call("aclInit", None, tolerate=acl.ALREADY_INITIALISED) == 0
    if ours:
        atexit.register(_finalise)
        job.at_end.callback(_finalise)
    return ours


def _finalise() -> None:
    if _Card.held is not None and _Card.held.faulted:
        return
    for session in list(Session.open):
        session.close()
    acl.call("aclFinalize")


def physical_id(device_id: int) -> str:
    """The card behind ACL's number, which `ASCEND_RT_VISIBLE_DEVICES` changes from process to process."""
    visible = [word.strip() for word in os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")]
    return visible[device_id] if device_id < len(visible) and visible[device_id].isdecimal() else str(device_id)


class _Card:
    """This process's hold on one card, shared by its sessions."""

    held: "_Card | None" = None

    def __init__(self, device_ids: Sequence[int], exclusive: bool) -> None:
        self.faulted, self.cleanup = False, ExitStack()
        ours = _initialise()
        self.id = self._lock_one(device_ids) if exclusive else device_ids[0]
        acl.call("aclrtSetDevice", self.id)
        if ours:
            self.cleanup.callback(self.release, "aclrtResetDevice", self.id)

    def release(self, call: str, handle: object) -> None:
        """After a fault, releasing anything could wait for ever; the end of the process frees it all."""
        if not self.faulted:
            acl.call(call, handle)

    def _lock_one(self, device_ids: Sequence[int]) -> int:
        while True:
            for device_id in device_ids:
                lock = FileLock(cache_folder("cards") / f"{physical_id(device_id)}.lock")
                try:
                    self.cleanup.enter_context(lock.acquire(0.05))
                except Timeout:
                    continue
                return device_id


class Session:
    """An `exclusive` session waits for a card that no other Veritune worker of this user is on."""

    open: "list[Session]" = []  # noqa: RUF012 - one list for the process

    def __init__(self, device_ids: Sequence[int], exclusive: bool) -> None:
        self._card = _Card.held = _Card.held or _Card(device_ids, exclusive)
        self.cleanup = ExitStack()
        self.stream = self._own(self.cleanup, "aclrtCreateStream", "aclrtDestroyStream")
        Session.open.append(self)

    def adopt_thread(self) -> None:
        """Give the calling thread the card's context."""
        acl.call("aclrtSetDevice", self._card.id)

    def upload(self, cleanup: ExitStack, array: np.ndarray) -> int:
        size = array.nbytes + _PADDING
        address = self._own(cleanup, "aclrtMalloc", "aclrtFree", size, acl.HUGE_PAGES_FIRST)
        acl.call("aclrtMemcpy", address, size, array.ctypes.data, array.nbytes, acl.HOST_TO_DEVICE)
        return address

    def download(self, address: int, array: np.ndarray) -> None:
        acl.call("aclrtMemcpy", array.ctypes.data, array.nbytes, address, array.nbytes, acl.DEVICE_TO_HOST)

    def finish(self) -> None:
        self._card.faulted = True
        acl.call("aclrtSynchronizeStreamWithTimeout", self.stream, _KERNEL_MILLISECONDS)
        self._card.faulted = False

    def microseconds(self, enqueue: Callable[[], None]) -> float:
        """The card's time for what `enqueue` puts on the stream. A plain event may be recorded only once."""
        with ExitStack() as cleanup:
            start, end = (self._own(cleanup, "aclrtCreateEvent", "aclrtDestroyEvent") for _ in range(2))
            acl.call("aclrtRecordEvent", start, self.stream)
            enqueue()
            acl.call("aclrtRecordEvent", end, self.stream)
            self.finish()
            milliseconds = ctypes.c_float()
            acl.call("aclrtEventElapsedTime", ctypes.byref(milliseconds), start, end)
        return milliseconds.value * 1000

    def close(self) -> None:
        if self not in Session.open:
            return
        Session.open.remove(self)
        self.cleanup.close()
        if not Session.open:
            self._card.cleanup.close()
            _Card.held = self._card if self._card.faulted else None

    def _own(self, cleanup: ExitStack, create: str, destroy: str, *args: Any) -> int:
        handle = ctypes.c_void_p()
        acl.call(create, ctypes.byref(handle), *args)
        cleanup.callback(self._card.release, destroy, handle)
        return handle.value or 0
