"""Say whose fault wrong values are, by running the kernel's graph in NumPy on the rows that it got wrong."""

import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from veritune.checking.compare import Comparison, row_shares
from veritune.checking.input_set import InputSet
from veritune.checking.interpreter import Interpreter, NodeValues
from veritune.checking.rows import has_rows, take
from veritune.lang.evaluate import apply
from veritune.lang.graph import Value
from veritune.lang.operations import NUMBER
from veritune.support.files import PACKAGE

Party = Literal["program", "precision", "compiler"]  # the last is Veritune, AKG or TVM, and the words say which

_ELEMENTS = 2**15
_ROUNDINGS = 4  # ways to round; the first is NumPy's own
_NEARLY_WRONG = 0.5  # of the allowance
_LOSS = 16  # by this factor an operation must raise the relative error, to be suspected
_INEXACT = ("add", "sub", "mul", "div", "exp", "expm1", "log", "log1p", "sqrt", "power", "sum", "weighted")
_NAMES = {"add": "an addition", "sub": "a subtraction", "mul": "a product", "div": "a division", "sum": "a row's sum"}


@dataclass(frozen=True)
class Blame:
    party: Party
    words: str


def of_maker(maker: str, evidence: str) -> Blame:
    """Blame who made the kernel: Veritune, AKG or TVM."""
    return Blame("compiler", f"{maker}, and not the op: {evidence}")


def raised_by_veritune(log: str) -> bool:
    """Whether the first traceback in a build's log ends in our code, and not in a compiler's."""
    files = re.findall(r'File "([^"]+)"', log.partition("The above exception")[0])
    known = [file for file in files if file.startswith(str(PACKAGE)) or re.search(r"/(akg|tvm\w*)/", file)]
    return not known or known[-1].startswith(str(PACKAGE))


@np.errstate(all="ignore")
def blame(roots: Sequence[Value], data: InputSet, comparison: Comparison, maker: str) -> Blame:
    """Find the cause of the mismatches that `comparison` has in `data`, the last set that it was given."""
    return _Inquiry(roots, data, comparison).verdict(maker)


class _Inquiry:
    """Looks at the output with the worst element: at some of its wrong rows, or at its wrong sums over all rows."""

    def __init__(self, roots: Sequence[Value], data: InputSet, comparison: Comparison) -> None:
        workload, name = data.workload, comparison.worst[0].output
        self.position = [tensor.name for tensor in workload.signature.outputs].index(name)
        self.tensor, self.wrong = workload.signature.outputs[self.position], comparison.wrong_rows
        if has_rows(self.tensor) and not workload.couples_rows:
            rows = self.wrong[: max(1, _ELEMENTS // workload.classes)]
            data = InputSet.of_rows(workload, take(workload, data.batch, rows), data.tolerance)
            self.wrong = np.arange(len(rows))
        self.data, self.interpreter = data, Interpreter(workload, [roots[self.position]])
        [self.root] = self.interpreter.roots

    def verdict(self, maker: str) -> Blame:
        exact = self._result(np.float64)
        differs = self._shares(exact) > 1
        if (differs & ~self._is_beyond_float64(exact)).any():
            return Blame("program", "the program: it differs from its reference even in float64")
        # A target adds in another order than NumPy, and has its own exp, so other roundings are tried too.
        shares = np.array([self._shares(self._result(np.float32, way)) for way in range(_ROUNDINGS)])
        if np.mean(shares.max(axis=0) > _NEARLY_WRONG) < 0.5:
            return of_maker(maker, "in NumPy the same formula is right on these rows, in float32 too")
        way = 0 if (shares[0] > 1).any() else int(shares.max(axis=1).argmax())
        cause = self._first_loss(way, np.where(differs, 1, shares[way]))
        return Blame("precision", f"the formula's precision: {cause}")

    def _result(self, dtype: type, way: int = 0) -> np.ndarray:
        parts = [self.interpreter.run(batch, dtype, self._rounded(way))[self.root] for batch in self.data.batches()]
        if has_rows(self.tensor):
            return np.concatenate(parts)
        return np.sum([part.sum(axis=0, dtype=np.float64) for part in parts], axis=0)[:, None]

    def _shares(self, result: np.ndarray) -> np.ndarray:
        return row_shares(self.data, self.position, result.astype(self.tensor.dtype), _NEARLY_WRONG)[self.wrong]

    def _rounded(self, way: int) -> dict[Value, Callable[..., Any]]:
        """Give each inexact operation a random error of up to one step of its type."""

        def noisy(node: Value, seed: int, *args: np.ndarray) -> np.ndarray:
            result = apply(node, args, self.data.workload.classes)
            steps = np.random.default_rng([way, seed]).integers(-1, 2, result.shape)
            return result * (1 + steps * np.finfo(result.dtype).eps).astype(result.dtype)

        nodes = enumerate(self.interpreter.nodes if way else ())
        return {node: partial(noisy, node, seed) for seed, node in nodes if node.op in _INEXACT}

    def _is_beyond_float64(self, exact: np.ndarray) -> np.ndarray:
        """Whether float64 itself ran out, of digits or of range. The formula may then still be right over the reals."""
        expected = self.data.expected[self.position].reshape(exact.shape)
        moved = np.max([np.abs(self._result(np.float64, way) - exact) for way in range(1, _ROUNDINGS)], axis=0)
        beyond = (moved.max(axis=1) > np.abs(exact - expected).max(axis=1) / 4)[self.wrong]
        if not has_rows(self.tensor):
            return beyond
        values = self.interpreter.run(self.data.batch, np.float64)
        escaped = np.zeros(len(exact), bool)
        for node in self.interpreter.nodes:
            escaped |= (_overflows(node, values) | _vanishes(node, values)).any(axis=1)
        return beyond | (escaped & (np.isfinite(expected) & ~np.isfinite(exact)).any(axis=1))[self.wrong]

    def _first_loss(self, way: int, shares: np.ndarray) -> str:
        """Name the first operation that has to be exact, with those suspected before it, for a bad row to be right."""
        batch, overrides = next(self.data.batches()), self._rounded(way)
        exact, values = self.interpreter.run(batch, np.float64), self.interpreter.run(batch, np.float32, overrides)

        def distances(found: NodeValues) -> np.ndarray:
            return np.nan_to_num(np.abs(found[self.root] - exact[self.root]), nan=np.inf, posinf=np.inf).max(axis=1)

        row = int(np.argmax(shares if has_rows(self.tensor) else distances(values)))
        was, ours, right = distances(values)[row], _row(values, row), _row(exact, row)
        nodes = [node for node in self.interpreter.nodes if node.args]
        for node in nodes:
            if (hit := _loses_digits(node, ours, right)).any():
                overrides[node] = lambda *_, node=node: exact[node].astype(values[node].dtype)
                if distances(self.interpreter.run(batch, np.float32, overrides))[row] < was / 4:
                    return _account(node, "loses its digits", hit, ours, right)
        loses_digits = partial(_loses_digits, right=right)
        for what, test in ("overflows", _overflows), ("underflows to 0", _vanishes), ("loses its digits", loses_digits):
            for node in nodes:
                if (hit := test(node, ours)).any():
                    return _account(node, what, hit, ours, right)
        return "in float32 its roundings add up, with no one operation to blame"


def _row(values: NodeValues, row: int) -> NodeValues:
    return {node: array[[row if len(array) > 1 else 0]] for node, array in values.items()}


def _overflows(node: Value, values: NodeValues) -> np.ndarray:
    return _from_ordinary_arguments(node, values, np.isinf(values[node]) & bool(node.args))


def _vanishes(node: Value, values: NodeValues) -> np.ndarray:
    return _from_ordinary_arguments(node, values, (values[node] == 0) & (node.op in ("exp", "mul", "div", "power")))


def _from_ordinary_arguments(node: Value, values: NodeValues, found: np.ndarray) -> np.ndarray:
    """Keep of the `found` results those whose arguments are finite and not 0."""
    for arg in node.args:
        found = found & ~_peak_for(found, ~np.isfinite(values[arg]) | (values[arg] == 0))
    return found


def _peak_for(result: np.ndarray, of_argument: np.ndarray) -> np.ndarray:
    """For each element of a result, the largest among those of an argument that it is computed from."""
    return of_argument.max(axis=1, keepdims=True) if of_argument.shape[1] > result.shape[1] else of_argument


def _loses_digits(node: Value, ours: NodeValues, right: NodeValues) -> np.ndarray:
    """Where a result is far less accurate than its arguments, or a comparison goes the other way."""
    if node.type != NUMBER:
        return np.asarray(ours[node] != right[node])

    def error(value: Value) -> np.ndarray:
        got, exact = ours[value].astype(np.float64), right[value].astype(np.float64)
        return np.where(got == exact, 0, np.abs(got - exact) / np.abs(exact))

    found = np.isfinite(ours[node]) & ~_vanishes(node, ours) & (error(node) > _LOSS * np.finfo(np.float32).eps)
    for arg in node.args:
        found = found & (error(node) > _LOSS * _peak_for(found, error(arg)))
    return found


def _account(node: Value, what: str, hit: np.ndarray, ours: NodeValues, right: NodeValues) -> str:
    def shown(values: NodeValues, value: Value) -> str:
        return f"{float(values[value][0, min(int(hit.argmax()), values[value].shape[1] - 1)]):.9g}"

    is_reduction = any(ours[arg].shape[1] > hit.shape[1] for arg in node.args)
    args = "..." if is_reduction else ", ".join(shown(ours, arg) for arg in node.args)
    words = f"in float32 {_NAMES.get(node.op, node.op)} {what}"
    if origin := node.origin:
        words += f" at {origin} (`{linecache.getline(origin.file, origin.line).strip()}`)"
    return f"{words}: {node.op}({args}) gives {shown(ours, node)}, where float64 has {shown(right, node)}"
