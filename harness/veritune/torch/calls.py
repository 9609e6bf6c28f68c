"""Count the calls that ran a kernel, and those that went to PyTorch."""

import threading
from collections import Counter
from typing import Any

from veritune.torch import private

_counts: Counter[tuple[str, str]] = Counter()
_counting = threading.Lock()


@private.run_while_compiling
def record(name: str, why: str = "") -> None:
    """Count a call. `why` says why no kernel ran, if none did, and must name nothing that changes between calls."""
    with _counting:
        _counts[name, why] += 1


def report() -> list[dict[str, Any]]:
    """One entry for each kind of call so far: its `name`, its `calls`, whether a `kernel` ran, and if not, `why`."""
    with _counting:
        return [{"name": name, "calls": n, "kernel": not why, "why": why} for (name, why), n in _counts.items()]
