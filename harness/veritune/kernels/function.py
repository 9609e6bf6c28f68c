"""Check a Python function as a kernel. It runs in the caller's process, where its compiler and device are set up."""

import inspect
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from veritune.checking.domain import Domain
from veritune.checking.suite import Suite
from veritune.errors import InputError
from veritune.kernels.verifier import VerifyResult
from veritune.measure import verdict
from veritune.measure.evaluator import Outcome
from veritune.measure.trial import Trial
from veritune.search.space import Config
from veritune.targets.base import Built, Launcher, Target
from veritune.workloads.op import as_tuple
from veritune.workloads.workload import Workload


def verify_function(function: Callable[..., Any], suite: Suite, device: object, keep: Sequence[str]) -> VerifyResult:
    """With a `device`, the function is given PyTorch tensors on it."""
    if not callable(function):
        raise InputError(f"kernel must be a function, not {type(function).__name__}")
    if suite.workload.kernel_file:
        raise InputError(f"give kernel or {suite.workload.kernel_file.language}, not both")
    name = getattr(function, "__name__", type(function).__name__)
    target = _FunctionTarget(str(device or ""), function)
    suite = replace(suite, workload=replace(suite.workload, function=name), domain=Domain.HALF_RANGE)
    nothing_built = Built(binaries=(), sources={}, plan=None, identity="")
    with tempfile.TemporaryDirectory(prefix="veritune-") as scratch:
        try:
            found = verdict.check(target, replace(suite, scratch=Path(scratch)), {}, nothing_built, keep)
            outcome = Outcome(found.trial({}), verdict=found)
        except _FunctionError as error:
            log = "".join(traceback.format_exception(error.__cause__ or error))
            outcome = Outcome(Trial(config={}, status="crashed", cause=str(error), log=log))
    return VerifyResult(suite, target, outcome, f"the function {name}")


class _FunctionError(Exception):
    """The user's function raised, or returned something else than the op's outputs."""


@dataclass(frozen=True)
class _FunctionTarget(Target):
    """Presents a function to the checker as a target. `device` is PyTorch's name for one, or empty."""

    name = "function"
    time_kind = "measured"
    slack = 32  # bytes, as on Ascend. So no array ends at an unreadable page, which could crash the caller

    function: Callable[..., Any] = field(compare=False)

    def launcher(self, workload: Workload, config: Config, built: Built) -> Launcher:
        return _FunctionLauncher(self.function, workload, self.device or ("cpu" if workload.op.from_pytorch else ""))

    def _refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError("a function is only checked: it is not built, tuned or exported")

    locate = require_support = space = pricing = build_job = export = toolchain_fingerprint = _refuse


class _FunctionLauncher(Launcher):
    def __init__(self, function: Callable[..., Any], workload: Workload, device: str) -> None:
        self._function, self._workload = _with_attributes(function, workload), workload
        # With no device it is tried on arrays, and then on CPU tensors if the program has imported PyTorch.
        self._devices = [device] if device or "torch" not in sys.modules else ["", "cpu"]

    @np.errstate(all="ignore")  # hard inputs overflow on purpose
    def call(self, rows: int, arrays: Sequence[np.ndarray], threads: int | None = None) -> None:
        signature = self._workload.signature
        inputs, outputs = arrays[: len(signature.inputs)], arrays[len(signature.inputs) :]
        returned = self._results(inputs)
        results = [] if returned is None else list(map(_as_array, as_tuple(returned)))
        if len(results) != len(outputs):
            names = ", ".join(tensor.name for tensor in signature.outputs)
            raise _FunctionError(f"the function must return {names}, and returned {len(results)} values")
        for tensor, output, got in zip(signature.outputs, outputs, results, strict=True):
            if np.squeeze(got).shape != np.squeeze(output).shape:
                raise _FunctionError(f"the function returned {tensor.name} with shape {got.shape}, not {output.shape}")
            output[...] = got.reshape(output.shape)

    def _results(self, inputs: Sequence[np.ndarray]) -> Any:
        """Call it with each kind of input that it may take, and from then on only with the one that worked."""
        errors = {}
        for device in self._devices:
            try:
                returned = self._function(*(_as_tensor(array, device) if device else array for array in inputs))
            except Exception as error:
                errors["tensors" if device else "arrays"] = last = error
            else:
                self._devices = [device]
                return returned
        each = ", and ".join(f"{error!r} on {kind}" for kind, error in errors.items())
        raise _FunctionError(f"the function raised {each}") from last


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
