"""The small language of a space's constraints: arithmetic, comparisons and logic over knobs and facts.

Python's parser reads it, but nothing is handed to `eval`: only the forms listed here have a meaning.
"""

import ast
import copy
import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

from veritune.errors import InputError, unknown

MAX_LENGTH = 400
Scope = Mapping[str, Any]
_Evaluator = Callable[[Scope], Any]
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs}


class Expression:
    """A parsed condition. `place` is the file and line that errors name."""

    def __init__(self, text: str, names: Collection[str], place: str = "") -> None:
        self.text, self.place, self._allowed = text.strip(), place, names
        self.names: set[str] = set()  # the knobs and facts that it reads
        if len(text) > MAX_LENGTH:
            raise InputError(f"a constraint may be at most {MAX_LENGTH} characters long")
        try:
            self._step = self._compile(ast.parse(self.text, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):
            raise InputError(f"cannot read the constraint {self.text!r}") from None

    def holds(self, scope: Scope) -> bool:
        try:
            return bool(self._step(scope))
        except ZeroDivisionError:
            return False
        except (TypeError, OverflowError) as error:
            raise InputError(f"{self.place}: cannot evaluate {self.text!r}: {error}") from None

    def and_also(self, other: "Expression") -> "Expression":
        return self._joined(other, _both(self._step, other._step), f"{self.text}` and `{other.text}")

    def only_where(self, condition: "Expression") -> "Expression":
        """The same constraint, which now also holds wherever `condition` does not."""
        return self._joined(condition, lambda scope: not condition._step(scope) or self._step(scope), self.text)

    def _joined(self, other: "Expression", step: _Evaluator, text: str) -> "Expression":
        joined = copy.copy(self)
        joined.text, joined.names, joined._step = text, self.names | other.names, step
        return joined

    def _compile(self, node: ast.expr) -> _Evaluator:
        match node:
            case ast.Constant(value=int() | float() as number):
                return lambda _: number
            case ast.Constant(value=str() as text):
                value = text.lower()
                return lambda _: value
            case ast.Name(id=name) if name.lower() in ("true", "false"):
                return lambda _: name.lower() == "true"
            case ast.Name(id=name):
                known = name if name in self._allowed else name.lower()  # a macro keeps its letter case
                if known not in self._allowed:
                    raise unknown("name", name, self._allowed)
                self.names.add(known)
                return operator.itemgetter(known)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                steps = [self._compile(item) for item in items]
                if all(isinstance(item, ast.Constant) for item in items):
                    constants = [step({}) for step in steps]
                    return lambda _: constants
                return lambda scope: [step(scope) for step in steps]
            case ast.UnaryOp(op=ast.Not() | ast.USub() as sign, operand=operand):
                inner, unary = self._compile(operand), operator.not_ if isinstance(sign, ast.Not) else operator.neg
                return lambda scope: unary(inner(scope))
            case ast.BoolOp(op=joint, values=items):
                return reduce(_both if isinstance(joint, ast.And) else _either, map(self._compile, items))
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _ARITHMETIC:
                first, second, binary = self._compile(left), self._compile(right), _ARITHMETIC[type(symbol)]
                # Unary plus refuses text and lists, which multiplication would otherwise repeat without bound.
                return lambda scope: binary(+first(scope), +second(scope))
            case ast.Compare(left=left, ops=symbols, comparators=rest) if all(type(s) in _COMPARISONS for s in symbols):
                steps = [self._compile(item) for item in (left, *rest)]
                return reduce(_both, map(_comparison, symbols, steps, steps[1:]))
            case ast.Call(func=ast.Name(id=name), args=items, keywords=[]) if name in _FUNCTIONS:
                steps = [self._compile(item) for item in items]
                return lambda scope: _FUNCTIONS[name](*(step(scope) for step in steps))
        raise InputError(
            f"{ast.unparse(node)!r} is not allowed in a constraint: "
            "use + - * / // %, comparisons, and, or, not, in, min, max and abs"
        )


def _both(first: _Evaluator, second: _Evaluator) -> _Evaluator:
    return lambda scope: bool(first(scope) and second(scope))


def _either(first: _Evaluator, second: _Evaluator) -> _Evaluator:
    return lambda scope: bool(first(scope) or second(scope))


def _comparison(symbol: ast.cmpop, left: _Evaluator, right: _Evaluator) -> _Evaluator:
    test = _COMPARISONS[type(symbol)]
    return lambda scope: test(left(scope), right(scope))
