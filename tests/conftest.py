import compileall
import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fake_cann.fixtures import card, toolkit  # noqa: F401 - here, so that all modules share one toolkit
from fake_target import fake  # noqa: F401
from veritune import targets
from veritune.support.files import PACKAGE, cache_folder
from veritune.workers.local import usable_cores

# Tests share the cores, so an OpenMP thread that spins takes its time from the thread it waits for.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--user-cache", action="store_true", help="Reuse the builds in your own cache, for a quick rerun.")


def pytest_configure(config):
    """A run starts from a cold cache of its own, which its workers inherit. Only the download of AKG is the user's."""
    if hasattr(config, "workerinput"):
        return
    compileall.compile_dir(PACKAGE, quiet=2)  # under PYTHONDONTWRITEBYTECODE, every process would compile each edit
    if config.getoption("--user-cache"):
        return
    cache = tempfile.TemporaryDirectory(prefix="veritune-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    Path(cache.name, "akg").symlink_to(cache_folder("akg"))
    os.environ["VERITUNE_CACHE"] = cache.name


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait: for a timeout, a lock or a cluster."""
    return min(usable_cores(), 8) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Scanning what PyTorch and the tests import, again and again for garbage, took a fifth of this process's time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no core idles through one of them at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Every test runs in a folder of its own, so `./results` is never the project's."""
    monkeypatch.chdir(tmp_path)
    for name in ("VERITUNE_RESULTS", "VERITUNE_THREADS", "DEVICE_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def cpu():
    return targets.select("cpu")


@pytest.fixture(scope="session")
def sim():
    return targets.select("ascend-sim")
