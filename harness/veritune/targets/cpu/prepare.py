"""Rewrite a traced program into the few operations that the CPU lowering knows, and order its row reductions."""

from collections.abc import Sequence
from dataclasses import dataclass

from veritune.lang import rewrites
from veritune.lang.autodiff import resolve_gradients
from veritune.lang.functions import exp, log, row_max, sqrt, where
from veritune.lang.graph import REDUCTIONS, Extent, Value, node, ordered, rewrite
from veritune.op import Program

_COSTS = {"exp": 12, "expm1": 20, "log": 16, "log1p": 20, "sqrt": 6, "div": 6}


@dataclass(frozen=True)
class Sweep:
    """One walk along a row's classes, with everything that can be computed once the earlier walks are done."""

    reductions: list[Value]
    outputs: dict[str, Value]

    @property
    def roots(self) -> list[Value]:
        return [*(value.args[0] for value in self.reductions), *self.outputs.values()]


def prepare(program: Program) -> dict[str, Value]:
    roots = resolve_gradients(list(program.outputs.values()))
    if program.one_hot is not None:
        roots = rewrites.pick_labelled_class(roots, program.one_hot)
    roots = rewrites.hoist_row_factors(rewrite(rewrites.share_exponentials(roots), _expand))
    return dict(zip(program.outputs, roots, strict=True))


def _expand(value: Value) -> Value:
    match value:
        case Value("shifted", (x,)):
            return node("below", x, row_max(x))  # a subtraction that is known not to be positive
        case Value("sum", (Value("one_hot", (ids,)),)):
            return node("is_class", ids)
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


def sweeps(outputs: dict[str, Value], known: Sequence[Value] = ()) -> list[Sweep]:
    """Group the reductions, other than those already `known`, and the full-sized outputs into the fewest walks."""
    depth: dict[Value, int] = {}
    for value in ordered(outputs.values(), stop=lambda value: value in known):
        below = 0 if value in known else max((depth[arg] for arg in value.args), default=0)
        depth[value] = below + (value.op in REDUCTIONS and value not in known)
    walks = [
        Sweep(
            [value for value in depth if value.op in REDUCTIONS and depth[value] == level + 1],
            {name: value for name, value in outputs.items() if value.extent == Extent.FULL and depth[value] == level},
        )
        for level in range(max(depth.values()) + 1)
    ]
    return [walk for walk in walks if walk.roots]


def per_class(roots: Sequence[Value], free: Sequence[Value] = ()) -> list[Value]:
    """Return the values that vary along the classes and that `roots` need, given those in `free`."""
    needed = ordered(roots, stop=lambda value: Extent.CLASSES not in value.extent or value in free)
    return [value for value in needed if Extent.CLASSES in value.extent and value not in free]


def cost(roots: Sequence[Value], free: Sequence[Value] = ()) -> int:
    """Roughly how many vector instructions `roots` take per vector of classes."""
    return sum(_COSTS.get(value.op, 1) for value in per_class(roots, free) if value.op != "input")
