"""Rewrite a traced program into the few operations that the CPU lowering knows."""

from collections.abc import Sequence

from veritune.lang import rewrites
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.functions import exp, log, row_max, sqrt, weighted, where
from veritune.lang.graph import Extent, Value, as_value, leaf, node, ordered, rewrite
from veritune.lang.sweeps import per_class
from veritune.workloads.op import Program

_COSTS = {"exp": 12, "expm1": 20, "log": 16, "log1p": 20, "sqrt": 6, "div": 6}


def prepare(program: Program, gathers: bool = False) -> dict[str, Value]:
    """With `gathers`, an input's element at a row's class id is read from there, instead of found in a walk."""
    roots = resolve_gradients(list(program.outputs.values()))
    if program.one_hot is not None:
        roots = rewrites.pick_labelled_class(roots, program.one_hot)
    roots = rewrites.hoist_row_factors(rewrite(rewrites.share_exponentials(roots), _expand))
    return dict(zip(program.outputs, rewrite(roots, _gather) if gathers else roots, strict=True))


def with_rows(outputs: dict[str, Value]) -> dict[str, Value]:
    """Return what is computed for each row, which for a column sum is its terms."""
    return {name: value.args[0] if value.op == "column_sum" else value for name, value in outputs.items()}


def _gather(value: Value) -> Value:
    match value:
        case Value("sum", (Value("weighted", (Value("one_hot", (ids,)), picked)),)):
            match picked:
                case Value("input", extent=Extent.FULL):
                    return leaf("labelled", str(picked.detail), Extent.ROWS)
                case Value("below", (Value("input") as x, top)):
                    return weighted(node("is_class", ids), leaf("labelled", str(x.detail), Extent.ROWS) - top)
    return value


def _expand(value: Value) -> Value:
    match value:
        case Value("shifted", (x,)):
            return node("below", x, row_max(x))  # a subtraction that is known not to be positive
        case Value("max", (Value("below"),)):
            return as_value(0.0)
        case Value("sum", (Value("one_hot", (ids,)),)):
            return node("is_class", ids)
        case Value("exp", (Value("minimum", (x, zero)),)) if zero.is_constant(0):
            return where(x >= 0, 1.0, exp(-abs(x)))  # x and -x then share one exponential
        case Value("power", (base,)):
            size = abs(value.number)
            part = size % 1
            if not part:
                whole = rewrites.expand_power(base, size)
                return whole if value.number > 0 else 1 / whole
            if value.number < 0 or size > 64:
                return where(base <= 0, 0.0, exp(log(base) * value.number))
            root = sqrt(node("maximum", base, 0.0)) if part == 0.5 else where(base <= 0, 0.0, exp(log(base) * part))
            return rewrites.expand_power(base, size, root)
    return value


def softmax_statistics(outputs: dict[str, Value]) -> list[tuple[Value, Value]]:
    """Return each pair (max x, sum exp(x - max x)) that one walk over an input could give."""
    found = []
    for value in ordered(outputs.values()):
        match value:
            case Value("sum", (Value("exp", (Value("below", (Value("input"), top)),)),)):
                found.append((top, value))
    return found


def cost(roots: Sequence[Value], free: Sequence[Value] = ()) -> int:
    """Roughly how many vector instructions `roots` take per vector of classes."""
    return sum(_COSTS.get(value.op, 1) for value in per_class(roots, free) if value.op != "input")
