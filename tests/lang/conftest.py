import pytest

import unchecked
from veritune.kernels import loader


@pytest.fixture
def unchecked_loads(monkeypatch):
    """For a test that holds a kernel to NumPy itself."""
    monkeypatch.setattr(loader._CachingEvaluator, "examine", unchecked.examine)
