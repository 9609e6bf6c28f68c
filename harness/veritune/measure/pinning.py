"""Give each thread of a timing process a core of its own.

Beside a busy neighbour, Linux may put two of a kernel's threads on one core. Each then spins through its time slice
waiting for the other, and every kernel reads as the same few milliseconds.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def threads_apart() -> Iterator[None]:
    """A thread keeps the core that it is on, unless another has it: fixed cores would collide with other tuners.

    The caller is freed afterwards, since a thread that it starts would inherit its one core.
    """
    allowed = os.sched_getaffinity(0)
    places = _places()
    spare, taken = sorted(allowed - set(places.values())), set[int]()
    try:
        for thread, core in places.items():
            if core in taken and not spare:
                continue
            chosen = spare.pop() if core in taken else core
            taken.add(chosen)
            with suppress(OSError):  # the thread has ended
                os.sched_setaffinity(thread, {chosen})
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _places() -> dict[int, int]:
    """The core of each thread. The caller comes last, so that it is the one to move back if it has strayed."""
    places, caller = {}, threading.get_native_id()
    for thread in sorted((each.id for each in psutil.Process().threads()), key=lambda thread: thread == caller):
        with suppress(psutil.Error):
            places[thread] = psutil.Process(thread).cpu_num()
    return places
