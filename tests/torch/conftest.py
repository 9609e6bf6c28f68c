from collections import Counter

import pytest

from veritune.torch import calls


@pytest.fixture
def report(monkeypatch):
    """`veritune.torch.report`, of this test's calls alone."""
    monkeypatch.setattr(calls, "_counts", Counter())
    return calls.report
