"""The focal loss as each contender computes it. Each offers all its formulas."""

import ctypes
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from benchmarks.common import RESULTS, inputs
from benchmarks.cpu.race import Action, Maker
from veritune import targets
from veritune.checking.compare import Comparison
from veritune.checking.input_set import InputSet
from veritune.kernels import loader
from veritune.store.results import Results
from veritune.support import native
from veritune.support.allocator import address, new_output
from veritune.workers.local import usable_cores
from veritune.workloads.workload import Workload

FRAMEWORKS = ("Eager", "`torch.compile`", "JAX")
_UNROLLED_CLASSES = 21
_CHECKED_ELEMENTS = 2**17
_FLOOR = """
#include <cstdint>
extern "C" void pass(const uint32_t* x, const uint32_t* y, uint32_t* out, int64_t words, int writes) {
  uint32_t seen = 0;
  if (writes) {
    #pragma omp parallel for simd
    for (int64_t i = 0; i < words; ++i) out[i] = x[i] ^ y[i];
  } else {
    #pragma omp parallel for simd reduction(| : seen)
    for (int64_t i = 0; i < words; ++i) seen |= x[i] ^ y[i];
    out[0] = seen;
  }
}
"""


@dataclass(frozen=True)
class Task:
    op: str
    shape: tuple[int, ...]
    dtype: str

    @lru_cache(maxsize=1)  # noqa: B019 - it holds one task
    def arrays(self) -> list[np.ndarray]:
        return inputs(self.shape, self.dtype)[: 2 if self.op == "focal_loss" else 3]


def _along(axis: int, xp: Any, x: Any, y: Any, g: Any = None) -> Any:
    """One exponential per element, with the classes on `axis`. Gamma is 2."""
    z = x - xp.amax(x, axis=axis, keepdims=True)
    e = xp.exp(z)
    total = xp.sum(e, axis=axis, keepdims=True)
    p, log_p = e * (1 / total), z - xp.log(total)
    if g is None:
        return -xp.sum(y * (1 - p) * (1 - p) * log_p, axis=axis)
    w = y * (1 - p) * (2 * p * log_p - (1 - p))
    return (w - p * xp.sum(w, axis=axis, keepdims=True)) * (g[:, None] if axis else g)


def _unrolled(xp: Any, x: Any, y: Any, g: Any = None) -> Any:
    """One expression per class, which leaves a compiler no reduction, so that it can vectorise over rows."""
    classes = range(x.shape[1])
    top = reduce(xp.maximum, [x[:, j] for j in classes])
    e = [xp.exp(x[:, j] - top) for j in classes]
    total = sum(e[1:], e[0])
    inverse, shift = 1 / total, xp.log(total)
    p, log_p = [term * inverse for term in e], [x[:, j] - top - shift for j in classes]
    if g is None:
        return -sum(y[:, j] * (1 - p[j]) * (1 - p[j]) * log_p[j] for j in classes)
    w = [y[:, j] * (1 - p[j]) * (2 * p[j] * log_p[j] - (1 - p[j])) for j in classes]
    w_sum = sum(w[1:], w[0])
    return xp.stack([(w[j] - p[j] * w_sum) * g for j in classes], 1)


def _library(log_softmax: Any, xp: Any, x: Any, y: Any, g: Any = None) -> Any:
    """On the framework's own log-softmax."""
    log_p = log_softmax(x, -1)
    p = xp.exp(log_p)
    q = 1 - p
    if g is None:
        return -xp.sum(y * q * q * log_p, axis=1)
    w = y * q * (2 * p * log_p - q)
    return (w - p * xp.sum(w, axis=1, keepdims=True)) * g[:, None]


def _formulas(xp: Any, log_softmax: Any, dense: Any, classes: int) -> dict[str, Any]:
    def transposed(x: Any, y: Any, g: Any = None) -> Any:
        result = _along(0, xp, dense(x.T), dense(y.T), g)
        return result if g is None else dense(result.T)

    formulas = {"last axis": partial(_along, 1, xp), "log_softmax": partial(_library, log_softmax, xp)}
    few = {"transposed": transposed, "unrolled": partial(_unrolled, xp)}
    return formulas | (few if classes <= _UNROLLED_CLASSES else {})


def _flat(task: Task) -> list[np.ndarray]:
    return [a.reshape(-1, task.shape[-1]) if a.shape == task.shape else a.reshape(-1) for a in task.arrays()]


def _pytorch(task: Task, compiled: bool) -> dict[str, Action]:
    import torch

    torch.set_num_threads(usable_cores())
    torch.compiler.reset()
    tensors = [torch.from_numpy(array) for array in _flat(task)]

    def action(formula: Any) -> Action:
        def in_float32(*args: torch.Tensor) -> torch.Tensor:
            return formula(*(arg.float() for arg in args)).to(args[0].dtype)

        return partial(torch.compile(in_float32, dynamic=False, fullgraph=True) if compiled else in_float32, *tensors)

    formulas = _formulas(torch, torch.log_softmax, torch.Tensor.contiguous, task.shape[-1])
    if compiled:
        del formulas["log_softmax"]  # which it decomposes into the last-axis formula, with one more exponential
    return {name: action(formula) for name, formula in formulas.items()}


def _jax(task: Task) -> dict[str, Action]:
    import jax

    arrays = [jax.device_put(array) for array in _flat(task)]

    def action(formula: Any) -> Action:
        jitted = jax.jit(lambda *args: formula(*(arg.astype("float32") for arg in args)).astype(args[0].dtype))
        return lambda: jitted(*arrays).block_until_ready()

    formulas = _formulas(jax.numpy, jax.nn.log_softmax, jax.lax.optimization_barrier, task.shape[-1])
    return {name: action(formula) for name, formula in formulas.items()}


def ours(task: Task) -> dict[str, Action]:
    """The saved config, which may be another machine's, and the default. Tuning here would try both."""
    workload, cpu = Workload.create(task.op, shape=task.shape, dtype=task.dtype), targets.select("cpu")
    load, default = partial(loader.load, workload, cpu, Results(RESULTS), quiet=True), cpu.space(workload).defaults[0]
    kernels = {"saved": load(), "default": load(suits=lambda config: config == default)}
    return {name: partial(kernel, *task.arrays()) for name, kernel in kernels.items()}


def floor(task: Task) -> dict[str, Action]:
    """Read the logits and labels once, and for a gradient write a new array of their size."""
    compiled = native.compile_shared({"floor.cc": _FLOOR}, ["-O3", "-march=native", "-fopenmp", "floor.cc"])
    assert isinstance(compiled, bytes), compiled
    one_pass, (x, y, *grad) = native.load_bytes(compiled)["pass"], task.arrays()

    def action() -> None:
        out = new_output(x.shape if grad else x.shape[:-1], x.dtype.name)
        one_pass(*(ctypes.c_void_p(address(a)) for a in (x, y, out)), ctypes.c_int64(x.nbytes // 4), len(grad))

    return {"one pass": action}


MAKERS: dict[str, Maker] = {
    "Veritune": ours,
    "Eager": partial(_pytorch, compiled=False),
    "`torch.compile`": partial(_pytorch, compiled=True),
    "JAX": _jax,
    "Floor": floor,
}


def require_right(task: Task, result: Any) -> None:
    """Hold the last rows of every contender's result to the product's own rule."""
    workload = Workload.create(task.op, shape=task.shape, dtype=task.dtype)
    rows = min(workload.rows, max(1, _CHECKED_ELEMENTS // workload.classes))
    got = np.asarray(result).reshape((workload.rows,) if task.op == "focal_loss" else (workload.rows, -1))
    comparison = Comparison()
    comparison.add_set(InputSet.of(workload.with_rows(rows), [array[-rows:] for array in _flat(task)]), [got[-rows:]])
    if comparison.mismatches:
        raise AssertionError(f"{task}: {comparison.mismatches} wrong values, such as {comparison.worst[0]}")


def checked_actions(name: str, task: Task) -> dict[str, Action]:
    actions = MAKERS[name](task)
    for action in actions.values() if name != "Floor" else ():
        require_right(task, action())
    return actions
