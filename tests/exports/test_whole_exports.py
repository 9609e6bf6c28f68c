"""An export replaces an older one whole or not at all, at whichever step it is stopped."""

import itertools
import os
from pathlib import Path

import pytest

from veritune.errors import StoreError
from veritune.support.files import write_together

NAMES = ["forward.so", "source/backward.so", "module.py"]
OUT = Path("out")


def contents():
    return {name: (OUT / name).read_text() for name in NAMES if (OUT / name).exists()}


def stop_at(step, monkeypatch, stop):
    replace, steps = os.replace, itertools.count()
    monkeypatch.setattr(os, "replace", lambda *paths: stop() if next(steps) == step else replace(*paths))


@pytest.fixture(autouse=True)
def older_export():
    write_together(OUT, dict.fromkeys(NAMES, "old"))
    (OUT / "notes.txt").write_text("mine")


def test_a_new_export_replaces_the_old_and_leaves_other_files():
    write_together(OUT, dict.fromkeys(NAMES, "new"))
    assert contents() == dict.fromkeys(NAMES, "new")
    assert sorted(os.listdir(OUT)) == ["forward.so", "module.py", "notes.txt", "source"]  # noqa: PTH208


@pytest.mark.parametrize("step", range(3 * len(NAMES)))
def test_an_interrupted_export_leaves_the_old_one(step, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    stop_at(step, monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_together(OUT, dict.fromkeys(NAMES, "new"))
    assert contents() == dict.fromkeys(NAMES, "old")
    assert not list(OUT.glob(".*"))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("step", range(3 * len(NAMES)))
def test_a_killed_export_mixes_nothing_and_leaves_no_module_without_its_kernels(step, monkeypatch):
    child = os.fork()
    if child == 0:
        try:
            stop_at(step, monkeypatch, lambda: os._exit(9))
            write_together(OUT, dict.fromkeys(NAMES, "new"))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    left = contents()
    assert len(set(left.values())) <= 1
    assert "module.py" not in left or list(left) == NAMES
    assert (OUT / "notes.txt").read_text() == "mine"


def test_a_folder_in_the_way_is_named_and_kept():
    with pytest.raises(StoreError, match="source is a folder"):
        write_together(OUT, {"module.py": "new", "source": "new"})
    assert contents() == dict.fromkeys(NAMES, "old")
