"""Choose an instruction for each node. The result is a graph again, whose nodes are named after the instructions.

Signs and small factors are carried along instead of applied, until a subtraction, a per-row factor or a `vaxpy` takes
them for nothing. Only factors of 1 and more wait, so that nothing overflows which otherwise would not.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from veritune.lang.graph import Value, as_value, instruction, node, rewrite, topological_order
from veritune.lang.operations import OPERATIONS, Extent
from veritune.lang.tracing import made_from
from veritune.targets.ascend.lower.machine import INSTRUCTIONS

_LARGEST_WAITING = 256


@dataclass(frozen=True)
class _Scaled:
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

    def multiplied_out(self, scale: float = 1.0) -> "_Scaled":
        """A narrow factor takes on whatever makes the result's scale the given one."""
        if self.factor is None:
            return self
        if self.has_narrow_factor:
            return _Scaled(scale, instruction("vmul", self.value, _times(self.factor, self.scale / scale)))
        return _Scaled(self.scale, instruction("vmul", self.value, self.factor))

    def computed(self) -> Value:
        term = self.multiplied_out()
        return _times(term.value, term.scale)

    def scaled(self, scale: float) -> "_Scaled":
        term = replace(self, scale=self.scale * scale)
        waits = 1 <= abs(term.scale) <= _LARGEST_WAITING and not self.is_constant
        return term if waits else _Scaled(1.0, term.computed())


def select(outputs: dict[str, Value], fuse: str) -> dict[str, Value]:
    """A product that only a sum uses can join it. `fuse` is "none", "vaxpy" for those with a constant, or "all"."""
    values = topological_order(outputs.values())
    uses = Counter([*(arg for value in values for arg in value.args), *outputs.values()])
    terms: dict[Value, _Scaled] = {}
    shared: set[Value] = set()  # the instructions whose result has several users
    for value in values:
        with made_from(value.origin):
            term = _term(value, [terms[arg] for arg in value.args], fuse, shared)
            terms[value] = term if uses[value] == 1 else term.multiplied_out()
            if uses[value] > 1:
                shared.add(terms[value].value)
    results = {}
    for name, value in outputs.items():
        with made_from(value.origin):
            results[name] = terms[value].computed()
    return results if fuse == "none" else _with_small_factors_fused(results)


def _with_small_factors_fused(outputs: dict[str, Value]) -> dict[str, Value]:
    """A factor below 1 never waits, but a `vaxpy` can still take it where only a sum uses the product."""
    values = topological_order(outputs.values())
    uses = Counter([*(arg for value in values for arg in value.args), *outputs.values()])
    new: dict[Value, Value] = {}
    for value in values:
        with made_from(value.origin):
            new[value] = value.with_args([new[arg] for arg in value.args])
            orders = {"vadd": [value.args, value.args[::-1]], "vsub": [value.args]}.get(value.op, [])
            for addend, product in orders:
                if product.op == "vmuls" and uses[product] == 1 and product.extent == addend.extent:
                    factor = product.number if value.op == "vadd" else -product.number
                    new[value] = instruction("vaxpy", new[product.args[0]], new[addend], detail=factor)
    return {name: new[value] for name, value in outputs.items()}


def with_scalar_bounds(outputs: dict[str, Value]) -> dict[str, Value]:
    """For a chip that can take a maximum or a minimum with a constant directly."""

    def rule(value: Value) -> Value:
        if value.op in ("vmax", "vmin") and value.args[1].op == "constant":
            return instruction(f"{value.op}s", value.args[0], detail=value.args[1].number)
        return value

    return dict(zip(outputs, rewrite(list(outputs.values()), rule), strict=True))


def _times(value: Value, scale: float) -> Value:
    if value.op == "constant":
        return as_value(value.number * scale)
    return value if scale == 1 else instruction("vmuls", value, detail=scale)


def _is_power_of_two(number: float) -> bool:
    """Only those divide exactly."""
    return np.log2(abs(number)) % 1 == 0


def _term(value: Value, args: list[_Scaled], fuse: str, shared: set[Value]) -> _Scaled:
    if not args:
        return _Scaled(1.0, value)
    if value.extent == Extent.SCALAR and all(arg.is_constant for arg in args):  # a mask is held as 0 or 1 here
        with np.errstate(all="ignore"):
            return _Scaled(1.0, as_value(float(OPERATIONS[value.op].meaning(*(arg.value.number for arg in args)))))
    if value.op == "keep" and args[1].is_constant:
        return args[0] if args[1].value.number else _Scaled(1.0, instruction("vand", args[0].computed(), as_value(0.0)))
    if value.op == "neg":
        return args[0].scaled(-1)
    if value.op in ("add", "sub"):
        return _sum(args[0], args[1] if value.op == "add" else args[1].scaled(-1), fuse, shared)
    if value.op in ("mul", "decay"):
        return _product(*args)
    first, last = args[0].multiplied_out(), args[-1]
    if value.op == "sum":
        return replace(first, value=node("sum", first.value))
    if value.op in ("div", "keep"):
        return replace(first, value=instruction(INSTRUCTIONS[value.op], first.value, last.computed()))
    if value.op == "abs":
        return _Scaled(abs(first.scale), instruction("vabs", first.value))
    if value.op in ("maximum", "minimum") and first.scale == -1 and last.is_constant:
        opposite = "vmin" if value.op == "maximum" else "vmax"
        return _Scaled(-1.0, instruction(opposite, first.value, as_value(0.0 - last.value.number)))
    operands = [arg.computed() for arg in args]
    if value.op == "small_floor":
        return _Scaled(1.0, instruction("vconv_s322f32", instruction(INSTRUCTIONS[value.op], *operands)))
    if value.op in INSTRUCTIONS:
        return _Scaled(1.0, instruction(INSTRUCTIONS[value.op], *operands))
    return _Scaled(1.0, value.with_args(operands))


def _product(a: _Scaled, b: _Scaled) -> _Scaled:
    if a.is_constant or b.is_constant:
        return b.scaled(a.value.number) if a.is_constant else a.scaled(b.value.number)
    a, b = a.multiplied_out(), b.multiplied_out()
    if b.value.extent not in a.value.extent:
        a, b = b, a
    if b.value.extent not in a.value.extent:  # one varies by row, and the other by class
        return _Scaled(a.scale, instruction("vmul", a.value, b.computed()))
    return _Scaled(a.scale, a.value, b.value).scaled(b.scale)


def _sum(a: _Scaled, b: _Scaled, fuse: str, shared: set[Value]) -> _Scaled:
    if a.is_constant or b.is_constant:
        term, number = (b.multiplied_out(), a.value.number) if a.is_constant else (a.multiplied_out(), b.value.number)
        if not _is_power_of_two(term.scale):
            term = _Scaled(1.0, term.computed())
        return replace(term, value=instruction("vadds", term.value, detail=number / term.scale))
    for product, other in ((a, b), (b, a)) if fuse == "all" else ():
        addend = other.multiplied_out()
        if product.factor is not None and (product.has_narrow_factor or product.scale == addend.scale):
            factor = _times(product.factor, product.scale / addend.scale)
            return replace(addend, value=instruction("fma", product.value, factor, addend.value))
    if a.has_narrow_factor != b.has_narrow_factor and abs(a.scale) == abs(b.scale):
        a, b = a.multiplied_out(a.scale), b.multiplied_out(b.scale)
    # The one with the smaller factor leads, and of two alike the positive one.
    base, other = sorted((a.multiplied_out(), b.multiplied_out()), key=lambda term: (abs(term.scale), -term.scale))
    ratio = other.scale / base.scale
    if abs(ratio) == 1:
        return replace(base, value=instruction("vadd" if ratio == 1 else "vsub", base.value, other.value))
    if fuse != "none" and other.value.extent == base.value.extent:
        # `vaxpy` overwrites its addend, so that should be the one which nothing else needs.
        if base.value in shared and other.value not in shared and _is_power_of_two(ratio):
            base, other, ratio = other, base, 1 / ratio
        return replace(base, value=instruction("vaxpy", other.value, base.value, detail=ratio))
    return replace(base, value=instruction("vadd", base.value, _times(other.value, ratio)))
