"""Run jobs on this machine. Idle fork servers are kept for the life of the process, since they are slow to start."""

import atexit
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import psutil

from veritune.errors import VerituneError
from veritune.support.files import PACKAGE, cache_folder, cache_root, is_read_only, writing
from veritune.workers.job import SCRATCH_VARIABLE, Failure, Job

T = TypeVar("T")
Item = TypeVar("Item")


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


class Workers:
    """One run's access to the fork servers. A job that uses more than `memory` bytes is stopped."""

    is_local = True

    def __init__(self, width: int | None = None, memory: int | None = None) -> None:
        self.width, self.machines = width or usable_cores(), 1
        self._memory = memory or psutil.virtual_memory().total // 2
        self._busy: set[_Server] = set()
        self._cancelled = threading.Event()
        self._slots = threading.Semaphore(self.width)

    def run(self, job: Job[T]) -> T | Failure:
        """Return the job's result or its failure. An error that is the user's to mend is raised."""
        with self._slots:
            return self._run(job)

    def _run(self, job: Job[T]) -> T | Failure:
        server = _servers.take(pickle.dumps(job.preload) if job.preload else None)
        self._busy.add(server)
        try:
            if self._cancelled.is_set():
                raise CancelledError
            result = server.call(job, self._memory)
        except BaseException as error:
            server.stop()
            if isinstance(error, EOFError | OSError) and not self._cancelled.is_set():
                return Failure("crashed", "its worker was killed")
            raise
        finally:
            self._busy.discard(server)
        if isinstance(result, VerituneError):
            server.stop()
            raise result
        _servers.give_back(server)
        return result

    def map(self, function: Callable[[Item], T], items: Iterable[Item], timed: bool = False) -> Iterator[T]:
        """Call `function`, which runs jobs, on several items at a time: one per machine if `timed`.

        Leaving early stops the jobs under way.
        """
        with self.started(function, items, self.machines if timed else self.width) as futures:
            for future in futures:
                yield future.result()

    @contextmanager
    def started(self, function: Callable[[Item], T], items: Iterable[Item], at_once: int) -> Iterator[list[Future[T]]]:
        """As `map`, while the caller goes on. Its own jobs share the `width` with these."""
        with ThreadPoolExecutor(at_once) as threads:
            futures = [threads.submit(function, item) for item in items]
            try:
                yield futures
            finally:
                if not all(future.done() for future in futures):
                    self._cancelled.set()
                    threads.shutdown(wait=False, cancel_futures=True)
                    self._cancel_jobs()
                    threads.shutdown()
                    self._cancelled.clear()

    def _cancel_jobs(self) -> None:
        for server in list(self._busy):
            server.stop()


class _Server:
    def __init__(self, scratch: Path) -> None:
        self.preload: bytes | None = None
        self._socket, theirs = socket.socketpair()
        self._connection = Connection(os.dup(self._socket.fileno()))
        search_path = os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)])
        self._own = {SCRATCH_VARIABLE: str(scratch), "PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "veritune.workers.server", str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=scratch,
                env=self._environment(),
                start_new_session=True,  # Ctrl-C goes to the parent alone, which decides what to save
            )

    def call(self, job: Job[T], memory: int) -> Any:
        preload = pickle.dumps(job.preload) if job.preload else None
        self.preload = self.preload or preload
        request = {
            "module": job.function.__module__,
            "call": pickle.dumps((job.function, job.args)),
            "preload": preload,
        }
        self._connection.send(request | {"timeout": job.timeout, "memory": memory, "environment": self._environment()})
        return self._connection.recv()

    def stop(self) -> None:
        """Hang up, which makes the server kill its job and leave."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._socket.close()

    def _environment(self) -> dict[str, str]:
        return {**os.environ, "VERITUNE_CACHE": str(cache_root()), **self._own}


class _Servers:
    """The idle servers of this process, and the scratch folder that they share."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Server] = []
        self._scratch: Path | None = None

    def take(self, preload: bytes | None) -> _Server:
        with self._lock:
            self._idle = [server for server in self._idle if server.process.poll() is None]
            suitable = [server for server in self._idle if preload is None or server.preload in (None, preload)]
            if not suitable:
                return _Server(self._scratch_folder())
            chosen = max(suitable, key=lambda server: server.preload == preload)
            self._idle.remove(chosen)
            return chosen

    def give_back(self, server: _Server) -> None:
        with self._lock:
            self._idle.append(server)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().stop()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
                self._scratch = None

    def _scratch_folder(self) -> Path:
        if self._scratch is None or not self._scratch.exists():
            parent = None if is_read_only(cache_root()) else cache_folder("scratch", socket.gethostname())
            for folder in parent.iterdir() if parent else ():  # left by runs that were killed with their workers
                owner = folder.name.partition("-")[0]
                if owner.isdigit() and not psutil.pid_exists(int(owner)):
                    shutil.rmtree(folder, ignore_errors=True)
            with writing(parent or cache_root()):
                self._scratch = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent))
        return self._scratch


_servers = _Servers()
atexit.register(_servers.close)
os.register_at_fork(after_in_child=_servers.forget)
