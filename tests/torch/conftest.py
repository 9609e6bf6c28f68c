import logging
from collections import Counter

import pytest

import unchecked
from benchmarks.fusing.interpreter import interpret, kernels_at_any_size
from veritune.kernels import loader
from veritune.torch import calls, kernels

# pytest gives a handler to each logger that does not propagate. With one here, Dynamo prints every graph and guard.
logging.getLogger("torch.__trace").propagate = True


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


@pytest.fixture
def full_check(monkeypatch):
    """Undo `without_the_check` for one test."""
    monkeypatch.setattr(kernels, "_loaded", {})


@pytest.fixture
def without_the_check(monkeypatch, request):
    if "full_check" not in request.fixturenames:
        monkeypatch.setattr(loader._CachingEvaluator, "examine", unchecked.examine)
