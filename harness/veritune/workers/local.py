"""Run jobs on this machine. Fork servers are kept for the life of the process, since they are slow to start."""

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
from pathlib import Path
from typing import TypeVar

import psutil

from veritune.errors import VerituneError
from veritune.support import parsing
from veritune.support.files import PACKAGE, cache_folder, cache_root, is_read_only, writing
from veritune.workers.job import SCRATCH_VARIABLE, Failure, Job, Preload, PreloadError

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

    is_local, machines = True, 1

    def __init__(self, width: int | str | None = None, memory: int | None = None) -> None:
        self.width = usable_cores() if width is None else parsing.integer(width, "jobs", 1, 4096)
        self._memory = memory or psutil.virtual_memory().total // 2
        self._busy: set[socket.socket] = set()
        self._cancelled = threading.Event()
        self._slots = threading.Semaphore(self.width)

    def run(self, job: Job[T]) -> T | Failure:
        """Return the job's result or its failure. An error that is the user's to mend is raised."""
        with self._slots, _servers.connection(job.preloads) as (server, connection, environment):
            self._busy.add(connection)
            try:
                if self._cancelled.is_set():
                    raise CancelledError
                connection.sendall(pickle.dumps((job, self._memory, environment)))
                with connection.makefile("rb") as reply:
                    result = pickle.load(reply)
            except (EOFError, OSError, pickle.UnpicklingError):
                if self._cancelled.is_set():
                    raise CancelledError from None
                return Failure("crashed", "its worker was killed")
            finally:
                self._busy.discard(connection)
        if isinstance(result, PreloadError):  # a second try would meet what is left of the first
            server.retire()
        if isinstance(result, VerituneError):
            raise result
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
                    for connection in list(self._busy):
                        _hang_up(connection)
                    threads.shutdown()
                    self._cancelled.clear()


def _hang_up(connection: socket.socket) -> None:
    """Closing it would not do, since a fork of this process may hold it too."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Server:
    def __init__(self, environment: dict[str, str]) -> None:
        self.preloads: list[Preload] = []
        self.is_retired = False
        self.inbox, theirs = socket.socketpair()  # it takes one connection for each job
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "veritune.workers.server", str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=environment[SCRATCH_VARIABLE],
                env=environment,
                start_new_session=True,  # Ctrl-C goes to the parent alone, which decides what to save
            )

    def retire(self) -> None:
        """It finishes the jobs that it has been given, and leaves."""
        self.is_retired = True
        _hang_up(self.inbox)

    def stop(self) -> None:
        self.retire()
        with self.inbox, suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self.process.kill()  # if it is still importing, or runs a job for a daemon thread
        self.process.wait()


class _Servers:
    """The servers of this process, and the scratch folder that they share."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._running: list[_Server] = []
        self._scratch: Path | None = None

    @contextmanager
    def connection(self, preloads: list[Preload]) -> Iterator[tuple[_Server, socket.socket, dict[str, str]]]:
        """Yield a server, a connection for one job, and the job's environment. Leaving kills the job."""
        ours, theirs = socket.socketpair()
        with ours:
            try:
                with theirs, self._lock:
                    environment = self._environment()
                    server = self._server_for(preloads, environment)
                    with suppress(OSError):  # if it has just died, the caller finds the connection closed
                        socket.send_fds(server.inbox, [b"j"], [theirs.fileno()])
                yield server, ours, environment
            finally:
                _hang_up(ours)

    def close(self) -> None:
        with self._lock:
            while self._running:
                self._running.pop().stop()
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def _server_for(self, preloads: list[Preload], environment: dict[str, str]) -> _Server:
        """The smallest one that has the preloads forks fastest. Failing that, one that has none yet takes them."""
        self._running = [server for server in self._running if server.process.poll() is None]
        serving = sorted((each for each in self._running if not each.is_retired), key=lambda each: len(each.preloads))
        for server in serving:
            if all(preload in server.preloads for preload in preloads):
                return server
        if not serving or serving[0].preloads:
            serving.insert(0, _Server(environment))
            self._running.append(serving[0])
        serving[0].preloads = preloads
        return serving[0]

    def _environment(self) -> dict[str, str]:
        return os.environ | {
            SCRATCH_VARIABLE: str(self._scratch_folder()),
            "VERITUNE_CACHE": str(cache_root()),
            "PYTHONPATH": os.pathsep.join([str(PACKAGE.parent), *filter(None, sys.path)]),
            "OPENBLAS_NUM_THREADS": "1",
        }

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
