"""A plan's compiled kernels, loaded and ready to be queued on a stream."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_int, c_uint32, c_void_p
from pathlib import Path

from veritune.support import native
from veritune.targets.ascend.card import acl
from veritune.targets.ascend.cce import entry_name
from veritune.targets.ascend.program import KernelLaunch

_Entry = ctypes.CFUNCTYPE(None, c_uint32, c_void_p, c_void_p, c_void_p)


class _Launch(ctypes.Structure):
    _fields_ = (("entry", _Entry), ("blocks", c_uint32), ("arguments", POINTER(c_void_p)))


class Kernels:
    """`addresses` gives each buffer's address on the card by its name. Nothing here waits for the card.

    A launch is given the `steps` again, as they are for its batch.
    """

    def __init__(self, binaries: Sequence[bytes], steps: Sequence[KernelLaunch]) -> None:
        acl.library()  # the kernels call into it
        self._entries = [
            _Entry((f"{entry_name(step.cce)}_do", native.load_bytes(binary)))
            for binary, step in zip(binaries, steps, strict=True)
        ]

    def enqueue(self, steps: Sequence[KernelLaunch], addresses: Mapping[str, int], stream: int) -> None:
        for launch in self._launches(steps, addresses):
            with acl.checked_launches():
                launch.entry(launch.blocks, None, stream, launch.arguments)

    def repeater(
        self, steps: Sequence[KernelLaunch], copies: Sequence[Mapping[str, int]], stream: int
    ) -> Callable[[int], None]:
        """A function that queues them all a given number of times, with no Python in between.

        Each time is on the next of the `copies` of the buffers.
        """
        loop = ctypes.CDLL(str(native.cached_library("enqueuer", [Path(__file__).with_name("enqueue.cc")], ["-O2"])))
        each = [launch for addresses in copies for launch in self._launches(steps, addresses)]
        launches, turn = (_Launch * len(each))(*each), ctypes.pointer(c_int())

        def repeat(times: int) -> None:
            with acl.checked_launches():
                loop.vt_enqueue(launches, len(each), turn, times * len(each) // len(copies), c_void_p(stream))

        return repeat

    def _launches(self, steps: Sequence[KernelLaunch], addresses: Mapping[str, int]) -> list[_Launch]:
        return [
            _Launch(entry, step.block_dim, (c_void_p * len(step.arguments))(*step.slots(addresses)))
            for entry, step in zip(self._entries, steps, strict=True)
            if step.block_dim
        ]
