from collections import Counter

import pytest

from benchmarks.fusing.interpreter import interpret, kernels_at_any_size
from veritune.torch import calls, kernels


@pytest.fixture
def report(monkeypatch):
    """`veritune.torch.report`, of this test's calls alone."""
    monkeypatch.setattr(calls, "_counts", Counter())
    return calls.report


@pytest.fixture
def unbuilt(monkeypatch):
    """`fuse` takes kernels at any size, and NumPy computes their graphs. The list has the ops that were run."""
    ran = []
    monkeypatch.setattr(kernels, "run", lambda op, *given, **named: ran.append(op) or interpret(op, *given, **named))
    with kernels_at_any_size():
        yield ran
