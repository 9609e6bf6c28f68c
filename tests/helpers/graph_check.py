"""The full check, with a graph run in NumPy's float32 standing for the kernel."""

import numpy as np
import pytest

from veritune.checking.blame import blame
from veritune.checking.compare import Comparison
from veritune.checking.interpreter import Interpreter
from veritune.lang.evaluate import evaluate
from veritune.workers.job import SCRATCH_VARIABLE


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """A suite keeps its sets where a job would."""
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path))


def roots_of(suite):
    return Interpreter(suite.workload).roots


def first_failure(suite, spoil=lambda outputs: None):
    """Return the name of the set that fails, the comparison, and whose fault it is."""
    roots = roots_of(suite)
    for name, data in suite.sets(roots):
        values, comparison = evaluate(roots, data.batch, np.float32), Comparison()
        with np.errstate(all="ignore"):
            pairs = zip(roots, data.workload.signature.outputs, strict=True)
            outputs = [values[root].astype(tensor.dtype).reshape(tensor.shape) for root, tensor in pairs]
        spoil(outputs)
        comparison.add_set(data, outputs)
        if comparison.mismatches:
            return name, comparison, blame(roots, data, comparison, "AKG")
    return None, None, None
