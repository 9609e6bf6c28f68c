"""A fork server. It imports a compiler once, then runs each job in a child that it watches and cleans up after."""

import ctypes
import gc
import importlib
import os
import pickle
import resource
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil

from veritune.errors import StoreError, ToolchainError, VerituneError
from veritune.support.files import require_space, writing
from veritune.workers.job import CandidateError, Failure, at_end, shared_scratch
from veritune.workloads import registry

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1
_LOG_BYTES = 16 * 2**10
_RETURNED, _FAILED = 86, 87  # a child's exit status once its result is written; no other code is likely to use them


def serve(connection: Connection, parent: int) -> None:
    preloaded, inherited = False, set(os.environ)
    with suppress(EOFError, OSError):
        while os.getppid() == parent:
            if not connection.poll(1):
                continue
            request = connection.recv()
            for name in inherited - request["environment"].keys():
                os.environ.pop(name, None)
            os.environ.update(request["environment"])
            inherited = set(request["environment"])
            gc.disable()  # imports make much to scan and little garbage
            try:
                importlib.import_module(request["module"])
                _load_what_most_jobs_need()
                if request["preload"] and not preloaded:
                    function, args = pickle.loads(request["preload"])
                    function(*args)
                    preloaded = True
            except Exception as error:
                connection.send(ToolchainError(f"a worker cannot load its compiler: {type(error).__name__}: {error}"))
                break
            gc.freeze()  # a child's collections would touch, and so copy, every page of the imports
            gc.enable()
            connection.send_bytes(_answer(request, connection, parent))
    if os.getppid() != parent:
        shutil.rmtree(shared_scratch(), ignore_errors=True)


def _load_what_most_jobs_need() -> None:
    """Or each child would load it anew, which takes a tenth of a small job's time."""
    registry.built_in()
    importlib.import_module("numpy.ma")  # `np.unique` imports it


def _answer(request: dict[str, Any], connection: Connection, parent: int) -> bytes:
    """Return the job's result, its failure, or the error of a cache that has no room for it, pickled."""
    try:
        with writing(shared_scratch()):
            folder = tempfile.TemporaryDirectory(dir=shared_scratch(), ignore_cleanup_errors=True)
        # The result comes back through memory, so that a full disk cannot swallow the news of itself.
        with folder as name, os.fdopen(os.memfd_create("result"), "w+b") as result:
            failure = _supervise(request, Path(name), result, connection, parent)
            if failure is None:
                result.seek(0)
                return result.read()
            require_space(shared_scratch())
            return pickle.dumps(failure)
    except StoreError as error:
        return pickle.dumps(error)


def _supervise(
    request: dict[str, Any], scratch: Path, result: BinaryIO, connection: Connection, parent: int
) -> Failure | None:
    alive, held = os.pipe()
    child = os.fork()
    if child == 0:
        connection.close()
        _run(request, scratch, result)
    os.close(held)
    try:
        with suppress(OSError):
            os.setpgid(child, child)
        failure = _watch(child, alive, request, connection, parent)
    finally:
        os.close(alive)
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if failure is None and status == _RETURNED:
        return None
    if failure is None and status == _FAILED:
        result.seek(0)
        failure = pickle.load(result)
    log = _log(scratch / "output")
    ending = f"killed by {signal.Signals(-status).name}" if status < 0 else f"exited early with status {status}"
    return replace(failure or Failure("crashed", f"{ending}{_last_words(log)}"), log=log)


def _watch(child: int, alive: int, request: dict[str, Any], connection: Connection, parent: int) -> Failure | None:
    deadline = time.monotonic() + request["timeout"]
    process = psutil.Process(child)
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        ready = select.select([alive, connection.fileno()], [], [], _POLL_SECONDS)[0]
        if connection.fileno() in ready or os.getppid() != parent:
            raise EOFError("the parent has gone")
        if time.monotonic() > deadline:
            return Failure("timed_out", f"stopped after {round(request['timeout'], 3):g} s")
        if ready:
            time.sleep(0.001)  # the pipe closes a moment before the child can be waited for
        with suppress(psutil.Error):
            memory = process.memory_info()
            if memory.rss - getattr(memory, "shared", 0) > request["memory"]:
                return Failure("crashed", f"out of memory: stopped at {request['memory'] / 2**30:.1f} GiB")
    return None


def _run(request: dict[str, Any], scratch: Path, result: BinaryIO) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.chdir(scratch)
        output = os.open("output", os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
        returned = _call(request["call"])
        pickle.dump(returned, result)
        result.flush()
        status = _FAILED if isinstance(returned, Failure) else _RETURNED
        at_end.close()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _call(pickled: bytes) -> object:
    try:
        function, args = pickle.loads(pickled)
        return function(*args)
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
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    os._exit(0)
