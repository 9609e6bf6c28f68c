"""One fork server runs jobs side by side, and outlives whatever they do."""

import os
import runpy
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from support import wait_for, write
from veritune import InputError, ToolchainError
from veritune.support import parsing
from veritune.workers.job import Failure, Job
from veritune.workers.local import Workers


@pytest.fixture
def server():
    """A server that no other test uses, and the preload that selects it."""
    preload = import_module, ("colorsys",)
    process = psutil.Process(Workers().run(Job(os.getppid, (), 60, preload)))
    return process, preload


def test_a_job_that_hangs_crashes_or_raises_costs_neither_its_neighbours_nor_the_server(server):
    process, preload = server
    calls = [(time.sleep, (60,), 1), (os.abort, (), 60), (os.getppid, (), 60)]
    workers = Workers(3)
    hung, crashed, parent = workers.map(workers.run, [Job(*call, preload) for call in calls])
    assert (hung.kind, crashed.cause, parent) == ("timed_out", "killed by SIGABRT", process.pid)
    with pytest.raises(InputError, match="malformed shape"):
        workers.run(Job(parsing.shape, ("?",), 60, preload))
    assert workers.run(Job(os.getppid, (), 60, preload)) == process.pid


def test_leaving_early_kills_the_jobs_under_way(server):
    process, preload = server
    workers = Workers(2)
    with workers.started(workers.run, [Job(time.sleep, (60,), 60, preload)] * 3, 2):
        wait_for(lambda: len(process.children()) == 2)
    wait_for(lambda: not process.children(), 20)
    assert workers.run(Job(os.getppid, (), 60, preload)) == process.pid


def test_a_killed_server_is_replaced_and_one_that_cannot_load_says_so(server):
    process, preload = server
    killed = Workers().run(Job(os.kill, (process.pid, signal.SIGKILL), 60, preload))
    assert killed == Failure("crashed", "its worker was killed")
    wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE)
    with pytest.raises(ToolchainError, match="cannot load its compiler: ModuleNotFoundError"):
        Workers().run(Job(os.getpid, (), 60, preload, second_preload=(import_module, ("no_such_compiler",))))
    assert Workers().run(Job(os.getppid, (), 60, preload)) != process.pid


def test_a_signal_with_no_name_costs_only_its_job(server):
    process, preload = server
    number = signal.SIGRTMIN + 3
    assert Workers().run(Job(signal.raise_signal, (number,), 60, preload)).cause == f"killed by {number}"
    assert Workers().run(Job(os.getppid, (), 60, preload)) == process.pid


class _ReadOnUnpickling:
    def __reduce__(self):
        return Path.read_text, (Path("pipe").absolute(),)


def test_the_limits_hold_while_the_server_is_busy_with_another_job(server):
    process, preload = server
    os.mkfifo("pipe")
    workers = Workers(2)
    with ThreadPoolExecutor() as threads:
        hung = threads.submit(workers.run, Job(time.sleep, (60,), 1, preload))
        [child] = wait_for(process.children)
        slow = threads.submit(workers.run, Job(str, (_ReadOnUnpickling(),), 60, preload))
        with Path("pipe").open("w") as pipe:
            wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 20)
            pipe.write("at last")
    assert (hung.result().kind, slow.result()) == ("timed_out", "at last")


def test_a_load_that_failed_half_way_is_tried_again_from_the_start():
    write("half.py", "import sys\nassert not hasattr(sys, 'is_spoilt')\nsys.is_spoilt = True\nopen(__file__ + '.data')")
    job = Job(abs, (-1,), 60, (runpy.run_path, (str(Path("half.py").absolute()),)))
    with pytest.raises(ToolchainError, match="FileNotFoundError"):
        Workers().run(job)
    write("half.py.data", "")
    assert Workers().run(job) == 1
