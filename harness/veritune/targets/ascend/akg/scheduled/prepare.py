"""Rewrite a traced program into operations that AKG compiles to vector instructions.

Values here are finite, so a select can be arithmetic, which AKG vectorises far better than `vcmp` and `vsel`.
"""

from functools import partial

from veritune.lang import rewrites
from veritune.lang.autodiff import max_slope, resolve_gradients
from veritune.lang.functions import exp, log, maximum, minimum, where, with_slope
from veritune.lang.graph import Extent, Value, leaf, node, ordered, rewrite
from veritune.search.space import Config
from veritune.targets.ascend.program import CLASS_NUMBERS
from veritune.workloads.op import Program

_TINY = 1e-37
_STEEP = 2.0**100


def prepare(program: Program, config: Config, ignore_index: int | None) -> dict[str, Value]:
    roots = list(program.outputs.values())
    if config["layout"] == "chunked":  # akg.differentiate cannot see across kernels
        roots = resolve_gradients(roots)
    if program.one_hot is not None:
        roots = rewrites.pick_labelled_class(roots, program.one_hot)
    derived = any(value.op == "gradient" for value in ordered(roots))
    if config["share_exp"]:
        roots = rewrites.hoist_row_factors(rewrites.share_exponentials(roots))
    roots = rewrite(roots, partial(_expand, ignore_index=ignore_index or 0, derived=derived))
    if not config["vsel"]:
        roots = rewrite(roots, _blend)
    if not derived:
        roots = rewrite(roots, lambda value: value.args[0] if value.op in ("with_slope", "frozen") else value)
    return dict(zip(program.outputs, roots, strict=True))


def has_select(program: Program) -> bool:
    return any(value.op in ("where", "expm1", "log1p") for value in ordered(program.outputs.values()))


def _frozen(value: Value) -> Value:
    """`value`, with no derivative."""
    return node("frozen", value)


def _step(x: Value) -> Value:
    """1 where x is positive, else 0."""
    return _frozen(minimum(maximum(x * _STEEP, 0.0), 1.0))


def _expand(value: Value, ignore_index: int, derived: bool) -> Value:
    match value:
        case Value("shifted", (x,)):
            return x - _frozen(node("max", x, detail="float16"))  # the only type that a last-axis max takes
        case Value("max", (x,)) if derived:
            return with_slope(value, x, max_slope(value))
        case Value("weighted", (labels, x)):
            return labels * x
        case Value("nan_where", (_, x)):
            return x
        case Value("one_hot", (ids,)):
            return maximum(1 - abs(leaf("input", CLASS_NUMBERS, Extent.CLASSES) - ids), 0.0)
        case Value("unless_ignored", (ids, x)):
            return x * minimum(abs(ids - ignore_index), 1.0)
        case Value("power", (base,)):
            return _power(base, value.number)
        case Value("expm1", (x,)):
            series = rewrites.expm1_near_zero(minimum(maximum(x, -0.25), 0.25))
            return with_slope(where(abs(x) < 0.25, series, exp(x) - 1), x, exp(x))
        case Value("log1p", (Value("exp", (Value("neg", (Value("abs"),)),)) as x,)):
            # For x in [0, 1], a lower bound takes over where 1 + x would round: no select is needed.
            return with_slope(maximum(log(x + 1), x * (1 - x)), x, 1 / (x + 1))
        case Value("log1p", (x,)):
            s = x / (x + 2)
            series = s * (2 + s * s * (2 / 3 + s * s * (2 / 5 + s * s * (2 / 7))))
            return with_slope(where(abs(x) < 0.25, series, log(x + 1)), x, 1 / (x + 1))
    return value


def _power(base: Value, exponent: float) -> Value:
    if exponent == 0:
        return base**0
    if exponent % 1 == 0:
        return rewrites.whole_power(base, exponent)

    def plain(power: float) -> Value:
        result = exp(log(maximum(base, _TINY)) * power)
        return result * _step(base) if power < 1 else result

    return with_slope(plain(exponent), base, plain(exponent - 1) * exponent)


def _blend(value: Value) -> Value:
    if value.op != "where":
        return value
    condition, chosen, otherwise = value.args
    a, b = condition.args
    mask = _step({"less": b - a, "less_equal": a - b, "equal": abs(a - b)}[condition.op])
    if condition.op != "less":
        chosen, otherwise = otherwise, chosen
    terms = [share * term for share, term in ((mask, chosen), (1 - mask, otherwise)) if not term.is_constant(0)]
    return sum(terms[1:], terms[0]) if terms else mask * 0.0
