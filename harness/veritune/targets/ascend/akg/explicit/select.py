"""Choose an instruction for each node. The result is a graph again, whose nodes are named after the instructions.

Signs and small factors are carried along instead of applied, until a subtraction, a per-row factor or a `vaxpy` takes
them for nothing. Only factors of 1 and more wait, so that nothing overflows which otherwise would not.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from veritune.lang.graph import Value, as_value, node, ordered, rewrite

_LARGEST_WAITING = 256
_INSTRUCTIONS = {
    **{"exp": "vexp", "log": "vln", "sqrt": "vsqrt", "abs": "vabs", "div": "vdiv", "below": "vsub"},
    **{"maximum": "vmax", "minimum": "vmin", "floor": "vconv_f322s32f"},
    **{"keep": "vand", "inverted": "vnot"},
}
_ON_CONSTANTS: dict[str, Callable[..., float]] = {
    **{"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "abs": np.abs, "div": np.divide},
    **{"maximum": np.maximum, "minimum": np.minimum, "neg": np.negative},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply},
}


@dataclass(frozen=True)
class _Term:
    """`scale * value`, times `factor` if there is one. A factor has no more axes than the value."""

    scale: float
    value: Value
    factor: Value | None = None

    @property
    def is_constant(self) -> bool:
        return self.value.op == "constant"

    @property
    def has_narrow_factor(self) -> bool:
        return self.factor is not None and self.factor.extent != self.value.extent

    def multiplied_out(self) -> "_Term":
        if self.factor is None:
            return self
        if self.has_narrow_factor:
            return _Term(1.0, node("vmul", self.value, _times(self.factor, self.scale)))
        return _Term(self.scale, node("vmul", self.value, self.factor))

    def computed(self) -> Value:
        term = self.multiplied_out()
        return _times(term.value, term.scale)

    def scaled(self, scale: float) -> "_Term":
        term = replace(self, scale=self.scale * scale)
        waits = 1 <= abs(term.scale) <= _LARGEST_WAITING and not self.is_constant
        return term if waits else _Term(1.0, term.computed())


def select(outputs: dict[str, Value], fuse: str) -> dict[str, Value]:
    """A product that only a sum uses can join it. `fuse` is "none", "vaxpy" for those with a constant, or "all"."""
    values = ordered(outputs.values())
    uses = Counter([*(arg for value in values for arg in value.args), *outputs.values()])
    terms: dict[Value, _Term] = {}
    for value in values:
        term = _term(value, [terms[arg] for arg in value.args], fuse)
        terms[value] = term if uses[value] == 1 else term.multiplied_out()
    return {name: terms[value].computed() for name, value in outputs.items()}


def with_scalar_bounds(outputs: dict[str, Value]) -> dict[str, Value]:
    """For a chip that can take a maximum or a minimum with a constant directly."""

    def rule(value: Value) -> Value:
        if value.op in ("vmax", "vmin") and value.args[1].op == "constant":
            return node(f"{value.op}s", value.args[0], detail=value.args[1].number)
        return value

    return dict(zip(outputs, rewrite(list(outputs.values()), rule), strict=True))


def _times(value: Value, scale: float) -> Value:
    if value.op == "constant":
        return as_value(value.number * scale)
    return value if scale == 1 else node("vmuls", value, detail=scale)


def _term(value: Value, args: list[_Term], fuse: str) -> _Term:
    if not args:
        return _Term(1.0, value)
    if value.op in _ON_CONSTANTS and all(arg.is_constant for arg in args):
        with np.errstate(all="ignore"):
            return _Term(1.0, as_value(float(_ON_CONSTANTS[value.op](*(arg.value.number for arg in args)))))
    if value.op == "neg":
        return args[0].scaled(-1)
    if value.op in ("add", "sub"):
        return _sum(args[0], args[1] if value.op == "add" else args[1].scaled(-1), fuse)
    if value.op in ("mul", "decay"):
        return _product(*args)
    first, last = args[0].multiplied_out(), args[-1]
    if value.op == "sum":
        return replace(first, value=node("sum", first.value))
    if value.op in ("div", "keep"):
        return replace(first, value=node(_INSTRUCTIONS[value.op], first.value, last.computed()))
    if value.op == "abs":
        return _Term(abs(first.scale), node("vabs", first.value))
    if value.op in ("maximum", "minimum") and first.scale == -1 and last.is_constant:
        opposite = "vmin" if value.op == "maximum" else "vmax"
        return _Term(-1.0, node(opposite, first.value, as_value(0.0 - last.value.number)))
    return _Term(
        1.0, node(_INSTRUCTIONS.get(value.op, value.op), *(arg.computed() for arg in args), detail=value.detail)
    )


def _product(a: _Term, b: _Term) -> _Term:
    if a.is_constant or b.is_constant:
        return b.scaled(a.value.number) if a.is_constant else a.scaled(b.value.number)
    a, b = a.multiplied_out(), b.multiplied_out()
    if b.value.extent not in a.value.extent:
        a, b = b, a
    if b.value.extent not in a.value.extent:  # one varies by row, and the other by class
        return _Term(a.scale, node("vmul", a.value, b.computed()))
    return _Term(a.scale, a.value, b.value).scaled(b.scale)


def _sum(a: _Term, b: _Term, fuse: str) -> _Term:
    if a.is_constant or b.is_constant:
        term, number = (b.multiplied_out(), a.value.number) if a.is_constant else (a.multiplied_out(), b.value.number)
        if np.log2(abs(term.scale)) % 1:  # only a power of two divides exactly
            term = _Term(1.0, term.computed())
        return replace(term, value=node("vadds", term.value, detail=number / term.scale))
    for product, other in ((a, b), (b, a)) if fuse == "all" else ():
        addend = other.multiplied_out()
        if product.factor is not None and (product.has_narrow_factor or product.scale == addend.scale):
            factor = _times(product.factor, product.scale / addend.scale)
            return replace(addend, value=node("fma", product.value, factor, addend.value))
    # The one with the smaller factor leads, and of two alike the positive one.
    base, other = sorted((a.multiplied_out(), b.multiplied_out()), key=lambda term: (abs(term.scale), -term.scale))
    ratio = other.scale / base.scale
    if abs(ratio) == 1:
        return replace(base, value=node("vadd" if ratio == 1 else "vsub", base.value, other.value))
    if fuse != "none" and other.value.extent == base.value.extent:
        return replace(base, value=node("vaxpy", other.value, base.value, detail=ratio))
    return replace(base, value=node("vadd", base.value, _times(other.value, ratio)))
