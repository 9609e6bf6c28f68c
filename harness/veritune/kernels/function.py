"""Check a Python function as a kernel. It runs in the caller's process, where its compiler and device are set up."""

import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.kernels.verifier import VerifyResult
from veritune.measure.evaluator import Evaluator
from veritune.search.space import Config, Space
from veritune.targets.base import Built, Launcher, Target
from veritune.workers.job import Failure, Job, own_scratch
from veritune.workers.local import Workers
from veritune.workloads.workload import Workload

T = TypeVar("T")


def verify_function(function: Callable[..., Any], suite: Suite, device: object, keep: Sequence[str]) -> VerifyResult:
    """With a `device`, the function is given PyTorch tensors on it."""
    if not callable(function):
        raise InputError(f"kernel must be a function, not {type(function).__name__}")
    if suite.workload.kernel_file:
        raise InputError(f"give kernel or {suite.workload.kernel_file.language}, not both")
    name = getattr(function, "__name__", type(function).__name__)
    suite = replace(suite, workload=replace(suite.workload, function=name))
    target = _FunctionTarget(str(device or ""), function)
    with closing(_InThisProcess()) as workers:
        outcome = Evaluator(target, suite, workers).examine({}, keep=keep)
    return _FunctionResult(suite, target, outcome, f"the function {name}")


class _FunctionError(Exception):
    """The user's function raised, or returned something else than the op's outputs."""


@dataclass(frozen=True)
class _FunctionTarget(Target):
    """Presents a function to the checker as a target. `device` is PyTorch's name for one, or empty."""

    name = "function"
    time_kind = "measured"
    slack = 32  # bytes, as on Ascend. So no array ends at an unreadable page, which could crash the caller

    function: Callable[..., Any] = field(compare=False)

    def require_support(self, workload: Workload) -> None:
        """A function takes any workload."""

    def space(self, workload: Workload, workers: Workers | None = None, file: object = None) -> Space:
        return Space([], defaults=[{}])

    def build_job(self, workload: Workload, config: Config) -> Job[Built]:
        nothing_to_build = Built(binaries=(), sources={}, plan=None, identity="")
        return Job(lambda: nothing_to_build, args=(), timeout=0)

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return _FunctionLauncher(self.function, workload, self.device or ("cpu" if workload.op.from_pytorch else ""))

    def toolchain_fingerprint(self) -> dict[str, str]:
        return {"compiler": "Python"}

    @classmethod
    def locate(cls, device_ids: Sequence[int] = (), chip: str | None = None) -> Self:
        raise TypeError("a function's target is made with the function")

    def pricing(self, workload: Workload, config: Config) -> NoReturn:
        raise TypeError("a function has no formula to search")

    def export(self, workload: Workload, config: Config, built: Built) -> NoReturn:
        raise TypeError("a function has nothing to export")


class _FunctionResult(VerifyResult):
    @property
    def command(self) -> str:
        """No command line can name a function, so this is the call that repeats the check."""
        workload = self.suite.workload
        keywords = "".join(f", {name}={value!r}" for name, value in workload.options().items())
        return f"veritune.verify({workload.spec!r}, kernel={workload.function}{keywords}, seed={self.suite.seed})"


class _InThisProcess(Workers):
    """Runs each job as a plain call, since a function may not survive being sent to a worker."""

    def __init__(self) -> None:
        super().__init__(1)
        self._scratch = tempfile.TemporaryDirectory(prefix="veritune-")

    def run(self, job: Job[T]) -> T | Failure:
        before = own_scratch.set(self._scratch.name)
        try:
            return job.function(*job.args)
        except _FunctionError as error:
            return Failure("raised", str(error), "".join(traceback.format_exception(error.__cause__ or error)))
        finally:
            own_scratch.reset(before)

    def close(self) -> None:
        self._scratch.cleanup()


class _FunctionLauncher(Launcher):
    def __init__(self, function: Callable[..., Any], workload: Workload, device: str) -> None:
        self._function, self._workload, self._device = _with_attributes(function, workload), workload, device
        self._is_settled = bool(device)  # whether it is known that the function takes arrays, or tensors

    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        signature = self._workload.signature
        inputs, outputs = arrays[: len(signature.inputs)], arrays[len(signature.inputs) :]
        try:
            with np.errstate(all="ignore"):  # hard inputs overflow on purpose
                returned = self._results(inputs)
        except _FunctionError:
            raise
        except Exception as error:
            raise _FunctionError(f"the function raised {error!r}") from error
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if returned is None or len(results) != len(outputs):
            names = ", ".join(tensor.name for tensor in signature.outputs)
            raise _FunctionError(
                f"the function must return {names}, and returned {0 if returned is None else len(results)} values"
            )
        for tensor, output, result in zip(signature.outputs, outputs, map(_as_array, results), strict=True):
            if np.squeeze(result).shape != np.squeeze(output).shape:
                raise _FunctionError(
                    f"the function returned {tensor.name} with shape {result.shape}, not {output.shape}"
                )
            with np.errstate(over="ignore"):
                output[...] = result.reshape(output.shape)

    def _results(self, inputs: Sequence[np.ndarray]) -> Any:
        """With no device, the first call tries arrays, and then CPU tensors if the program has imported PyTorch."""
        if self._is_settled or "torch" not in sys.modules:
            return self._function(*(_as_tensor(array, self._device) if self._device else array for array in inputs))
        self._is_settled = True
        try:
            return self._function(*inputs)
        except Exception as on_arrays:
            self._device = "cpu"
            try:
                return self._results(inputs)
            except Exception as on_tensors:
                raise _FunctionError(
                    f"the function raised {on_arrays!r} on arrays, and {on_tensors!r} on tensors"
                ) from on_tensors


def _with_attributes(function: Callable[..., Any], workload: Workload) -> Callable[..., Any]:
    """Give the function those of the op's attributes that it names."""
    try:
        taken = inspect.signature(function).parameters
    except (ValueError, TypeError):  # one that is written in C
        return function
    ignored = {"ignore_index": workload.ignore_index} if workload.labels == "index" else {}
    takes_any = not hasattr(function, "forward") and any(each.kind == each.VAR_KEYWORD for each in taken.values())
    given = {name: value for name, value in workload.op_attributes.items() if takes_any or name in taken}
    return partial(function, **given, **{name: value for name, value in ignored.items() if name in taken})


def _as_tensor(array: np.ndarray, device: str) -> Any:
    import torch

    is_bfloat16 = array.dtype.name == "bfloat16"
    tensor = torch.from_numpy(array.view(np.int16) if is_bfloat16 else array)
    return (tensor.view(torch.bfloat16) if is_bfloat16 else tensor).to(device)


def _as_array(result: Any) -> np.ndarray:
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        return np.asarray(result.double() if result.is_floating_point() else result)
    return np.asarray(result)
