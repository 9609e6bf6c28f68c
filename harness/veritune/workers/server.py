"""A fork server. It imports a compiler once, then runs jobs side by side in children that it watches."""

import ctypes
import gc
import importlib
import os
import pickle
import resource
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil

from veritune.errors import StoreError, VerituneError
from veritune.support.files import require_space, writing
from veritune.workers.job import CandidateError, Failure, Job, Preload, PreloadError, at_end, shared_scratch
from veritune.workloads import registry

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1
_SIGNALS = {number.value: number.name for number in signal.Signals}  # most real-time signals have no name
_LOG_BYTES = 16 * 2**10
_RETURNED, _FAILED = 86, 87  # a child's exit status once its result is written; no other code is likely to use them


class _ForkServer:
    def __init__(self, inbox: socket.socket, parent: int) -> None:
        self._inbox, self._parent = inbox, parent
        self._children: list[_Child] = []
        self._loaded: list[Preload] = []
        self._inherited = set(os.environ)

    def serve(self) -> None:
        """Run jobs until the parent dies, or has hung up and the last job is over."""
        signalled, alarm = socket.socketpair()
        alarm.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.siginterrupt(signal.SIGCHLD, False)
        # A timer keeps the limits, since this loop can wait long: for an import, or for a caller that is suspended.
        signal.signal(signal.SIGALRM, self._keep_limits)
        inboxes = [self._inbox]
        while os.getppid() == self._parent and (inboxes or self._children):
            ready = wait([signalled, *inboxes, *(child.connection for child in self._children)], 1)
            if signalled in ready:
                signalled.recv(4096)
            self._settle([child for child in self._children if child.has_ended() or child.connection in ready])
            if self._inbox in ready:
                if descriptors := socket.recv_fds(self._inbox, 1, 1)[1]:
                    self._start(socket.socket(fileno=descriptors[0]))
                else:
                    inboxes.clear()
        self._settle(list(self._children))
        if os.getppid() != self._parent:
            shutil.rmtree(shared_scratch(), ignore_errors=True)

    def _keep_limits(self, *_: object) -> None:
        for child in self._children:
            child.keep_limits()

    def _settle(self, children: list["_Child"]) -> None:
        for child in children:
            self._children.remove(child)
            child.settle()
        if not self._children:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _start(self, connection: socket.socket) -> None:
        try:
            job, memory = self._receive(connection)
            others = [self._inbox, *(file for child in self._children for file in (child.connection, child.result))]
            self._children.append(_Child(job, memory, connection, others))
        except VerituneError as error:
            _reply(connection, pickle.dumps(error))
        except OSError as error:  # no room for another process or file, which need not stop those that run
            _reply(connection, pickle.dumps(Failure("crashed", f"exited early: it could not start: {error.strerror}")))
        if len(self._children) == 1:
            signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)

    def _receive(self, connection: socket.socket) -> tuple[Job[Any], int]:
        """Import here all that the job is known to need, or each child would import it anew."""
        gc.disable()  # imports make much to scan and little garbage
        try:
            with connection.makefile("rb") as request:
                job, memory, environment = pickle.load(request)
            for name in self._inherited - environment.keys():
                os.environ.pop(name, None)
            os.environ.update(environment)
            self._inherited = set(environment)
            registry.built_in()
            importlib.import_module("numpy.ma")  # `np.unique` imports it
            for function, args in job.preloads:
                if (function, args) not in self._loaded:
                    function(*args)
                    self._loaded.append((function, args))
        except Exception as error:
            raise PreloadError(f"a worker cannot load its compiler: {type(error).__name__}: {error}") from None
        finally:
            gc.freeze()  # a child's collections would touch, and so copy, every page of the imports
            gc.enable()
        return job, memory


class _Child:
    """A job in a process group of its own."""

    def __init__(self, job: Job[Any], memory: int, connection: socket.socket, others: list[Any]) -> None:
        self.connection, self._memory, self._timeout = connection, memory, job.timeout
        with writing(shared_scratch()):
            self._folder = Path(tempfile.mkdtemp(dir=shared_scratch()))
        # The result comes back through memory, so that a full disk cannot swallow the news of itself.
        self.result = os.fdopen(os.memfd_create("result"), "w+b")
        self._pid = os.fork()
        if self._pid == 0:
            _run(job, self._folder, self.result, [connection, *others])
        with suppress(OSError):
            os.setpgid(self._pid, self._pid)
        self._deadline = time.monotonic() + job.timeout
        self._failure: Failure | None = None

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def keep_limits(self) -> None:
        if not (self._failure or self.has_ended()) and (failure := self._past_its_limits()):
            self._failure = failure
            self._kill()

    def settle(self) -> None:
        """Stop what is left of the job, clean up and reply."""
        self._kill()
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with self.result:
            self.result.seek(0)
            is_fine = self._failure is None and status == _RETURNED
            reply = self.result.read() if is_fine else pickle.dumps(self._explained(self._failure, status))
        shutil.rmtree(self._folder, ignore_errors=True)
        _reply(self.connection, reply)

    def _kill(self) -> None:
        with suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)

    def _past_its_limits(self) -> Failure | None:
        if time.monotonic() > self._deadline:
            return Failure("timed_out", f"stopped after {round(self._timeout, 3):g} s")
        with suppress(psutil.Error):
            memory = psutil.Process(self._pid).memory_info()
            if memory.rss - getattr(memory, "shared", 0) > self._memory:
                return Failure("crashed", f"out of memory: stopped at {self._memory / 2**30:.1f} GiB")
        return None

    def _explained(self, failure: Failure | None, status: int) -> Failure | StoreError:
        try:
            require_space(shared_scratch())
        except StoreError as error:
            return error
        if failure is None and status == _FAILED:
            failure = pickle.load(self.result)
        log = _log(self._folder / "output")
        ending = f"killed by {_SIGNALS.get(-status, -status)}" if status < 0 else f"exited early with status {status}"
        return replace(failure or Failure("crashed", f"{ending}{_last_words(log)}"), log=log)


def _reply(connection: socket.socket, pickled: bytes) -> None:
    with connection, suppress(OSError):  # the caller may have hung up
        connection.sendall(pickled)


def _run(job: Job[Any], scratch: Path, result: BinaryIO, inherited: list[Any]) -> NoReturn:
    status = 1
    try:
        for file in inherited:
            file.close()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.chdir(scratch)
        output = os.open("output", os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
        returned = _call(job)
        pickle.dump(returned, result)
        result.flush()
        status = _FAILED if isinstance(returned, Failure) else _RETURNED
        at_end.close()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _call(job: Job[Any]) -> object:
    try:
        return job.function(*job.args)
    except VerituneError as error:
        return type(error)(str(error))
    except MemoryError:
        return Failure("crashed", "out of memory")
    except Exception as error:
        # A candidate's own error says all, but what it was made from, such as a compiler's, belongs in the log.
        if original := error.__context__ if isinstance(error, CandidateError) else error:
            with suppress(OSError):
                traceback.print_exception(original)
        if isinstance(error, CandidateError):
            return Failure("raised", str(error))
        lines = str(error).strip().splitlines() or [""]
        return Failure("raised", f"{type(error).__name__}: {lines[-1].strip()[:400]}", is_unforeseen=True)


def _log(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LOG_BYTES))
        return file.read().decode(errors="replace").strip()
    return ""


def _last_words(log: str) -> str:
    lines = [line.strip() for line in log.splitlines()]
    telling = [line for line in lines if line and not line.startswith(("[bt]", "Stack trace"))]
    return f": {telling[-1][:300]}" if telling else ""


if __name__ == "__main__":
    _ForkServer(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])).serve()
    os._exit(0)
