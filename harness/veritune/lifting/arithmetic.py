"""AKG's operators and intrinsics in the op language. A truth value is the number 1 or 0."""

import operator
from collections.abc import Callable, Mapping

from veritune.lang import functions as f
from veritune.lang import special
from veritune.lang.graph import Operand, Value, as_value, topological_order
from veritune.lang.operations import CONDITION

_SMALL = 2**23  # float32 holds every integer up to twice this


def select(truth: Value, chosen: Operand, otherwise: Operand) -> Value:
    chosen, otherwise = as_value(chosen), as_value(otherwise)
    match truth:
        case Value("constant"):
            return chosen if truth.number else otherwise
        case Value("where", (condition, a, b)):
            return f.where(condition, select(a, chosen, otherwise), select(b, chosen, otherwise))
        case Value("one_hot") if otherwise.is_constant(0):
            return truth if chosen.is_constant(1) else f.weighted(truth, chosen)
    return f.where(f.equal(truth, 0.0), otherwise, chosen)


def _comparison(compare: Callable[[Value, Value], Value], if_true: float = 1.0) -> Callable[[Value, Value], Value]:
    return lambda a, b: f.where(compare(a, b), if_true, 1 - if_true)


def _power(base: Value, exponent: Value) -> Value:
    """As C's `pow`. The language's own fractional power would be 0 where that is NaN or infinite."""
    if exponent.op == "constant":
        return base**exponent.number if exponent.number.is_integer() else f.exp(f.log(base) * exponent)
    is_whole = f.equal(f.floor(exponent), exponent)
    size = f.where(f.equal(exponent, 0.0), 1.0, f.exp(f.log(f.where(is_whole, abs(base), base)) * exponent))
    is_odd = f.equal(_floor_mod(exponent, as_value(2.0)), 1.0)
    return f.where(base < 0, f.where(is_odd, -size, size), size)


def _floor_mod(a: Value, b: Value) -> Value:
    return a - f.floor(a / b) * b


def _truncated_mod(a: Value, b: Value) -> Value:
    return a - special.truncated(a / b) * b


def _inputs_of(value: Value) -> list[str]:
    """Those that its size depends on. What only decides a comparison does not count."""
    below = topological_order([value], stop=lambda part: part.type == CONDITION or part.op == "one_hot")
    return [str(part.detail) for part in below if part.op == "input"]


def inexact_inputs(kind: str, a: Value, b: Value, dtypes: Mapping[str, str]) -> list[str]:
    """Return the inputs through which this operator on integers would go wrong in float32, which rounds large ones.

    A product, an extreme, and a sum or a comparison with a small number are only rounded in their turn.
    """
    if kind in ("Mod", "FloorMod"):
        return [name for name in _inputs_of(a) + _inputs_of(b) if not dtypes[name].endswith(("8", "bool"))]
    rounded = [[name for name in _inputs_of(x) if dtypes[name] in ("int32", "int64")] for x in (a, b)]
    is_large = [
        bool(names) or (x.op == "constant" and abs(x.number) > _SMALL) for names, x in zip(rounded, (a, b), strict=True)
    ]
    goes_wrong = kind in ("Div", "FloorDiv") or (all(is_large) and kind not in ("Mul", "Max", "Min"))
    return rounded[0] + rounded[1] if goes_wrong else []


# By the name of AKG's node.
OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv},
    **{"Max": f.maximum, "Min": f.minimum},
    **{"Mod": _truncated_mod, "FloorMod": _floor_mod, "FloorDiv": lambda a, b: f.floor(a / b)},
    **{"LT": _comparison(operator.lt), "LE": _comparison(operator.le), "EQ": _comparison(f.equal)},
    **{"GT": _comparison(operator.gt), "GE": _comparison(operator.ge), "NE": _comparison(f.equal, 0.0)},
    **{"And": lambda a, b: select(a, b, 0.0), "Or": lambda a, b: select(a, 1.0, b)},
}

INTRINSICS: dict[str, Callable[..., Value]] = {
    **{"exp": f.exp, "expm1": f.expm1, "log": f.log, "sqrt": f.sqrt, "rsqrt": f.rsqrt, "pow": _power, "fabs": abs},
    **{"tanh": special.tanh, "erf": special.erf, "sigmoid": f.sigmoid, "sin": f.sin, "cos": f.cos, "atan": f.atan},
    **{
        "floor": f.floor,
        "ceil": lambda x: -f.floor(-x),
        "trunc": special.truncated,
        "round": special.rounded,
        "fmod": _truncated_mod,
    },
    "sinh": lambda x: (f.expm1(x) - f.expm1(-x)) * 0.5,
    "cosh": lambda x: (f.exp(x) + f.exp(-x)) * 0.5,
    "rec": lambda x: 1 / x,
    "relu": lambda x: f.maximum(x, 0.0),
    "vmadd": lambda y, z, x: x * y + z,
    "vmla": lambda y, z, x: x + y * z,
    "divide_var": operator.truediv,
    "likely": lambda x: x,
}
