"""The functions that have no instruction: how to find them in a graph, and the ways to write each.

The first way is the language's own. The others are approximations, or lose digits that a result may not need. Each
states its largest absolute error over the reals, and none is fitted to an op or to the checker's inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from veritune.lang.functions import exp, log, logsumexp, maximum, minimum, sigmoid, softplus
from veritune.lang.graph import Value, node, rewrite, topological_order
from veritune.lang.special import erf_by_ratio, polynomial, tanh

_SATURATED = 80.0  # exp of it fits float32, and so does its reciprocal
# Minimax fits, highest power first. Of log1p(t) / t on [0, 1], by the relative error:
_LOG1P_SERIES = {
    4e-5: (0.0413472302, -0.157427044, 0.306300807, -0.496977771, 0.999943275),
    1e-6: (0.0141409679, -0.0664016255, 0.149223667, -0.235038487, 0.331094458, -0.499869653, 0.999998731),
}
# Of P in erf(x) = 2 * sigmoid(x * P(x * x)) - 1, by the absolute error:
_ERF_SERIES = {
    4e-5: (-0.00357455198, 0.208165046, 2.25628607),
    1.4e-5: (-0.000311268219, -0.00219386103, 0.206733324, 2.25657756),
    3e-6: (6.41953491e-05, -0.000828163854, -0.000998089982, 0.205868818, 2.2567159),
    5e-7: (-6.03401896e-06, 0.000140526141, -0.00114073284, -0.000506073222, 0.205595643, 2.25675181),
}
_ERF_SQUARE_REACH = 12.0
# Of P in 1 - erf(x) = exp(x * P(x)), for x of 0 and more, by the absolute error:
_ERF_TAIL_SERIES = (-0.00204069553, 0.0205101238, -0.10304702, -0.636662234, -1.12836667)
_ERF_TAIL_REACH = 10.0  # where that is exactly 0 in float32


@dataclass(frozen=True)
class Expansion:
    write: Callable[[Value], Value]
    bound: float


def _odds(x: Value) -> Value:
    return exp(minimum(x, _SATURATED))


def _softplus_by_series(x: Value, series: Sequence[float]) -> Value:
    decay = exp(-abs(x))
    return maximum(x, 0.0) + decay * polynomial(decay, series)


def _erf_by_sigmoid(x: Value, series: Sequence[float]) -> Value:
    return node("sigmoid", x * polynomial(minimum(x * x, _ERF_SQUARE_REACH), series)) * 2 - 1


def _erf_tail_by_exp(x: Value) -> Value:
    """A constant factor of `x` moves into the coefficients."""
    factor = 1.0
    for scaled, constant in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if constant.op == "constant" and constant.number:
            x, factor = scaled, abs(constant.number)
    size = minimum(abs(x), _ERF_TAIL_REACH / factor)
    series = [term * factor ** (len(_ERF_TAIL_SERIES) - at) for at, term in enumerate(_ERF_TAIL_SERIES)]
    return exp(polynomial(size, series) * size) * size * factor


# An expansion may use the functions below its own.
EXPANSIONS = {
    "erf": [Expansion(partial(erf_by_ratio, for_float32=long), 5e-7 if long else 5e-6) for long in (True, False)]
    + [Expansion(partial(_erf_by_sigmoid, series=series), bound) for bound, series in _ERF_SERIES.items()],
    "erf_tail": [Expansion(_erf_tail_by_exp, 2e-6)],
    "tanh": [Expansion(tanh, 1e-6), Expansion(lambda x: node("sigmoid", x * 2) * 2 - 1, 0)],
    "logsumexp": [Expansion(logsumexp, 0)],
    "sigmoid": [
        Expansion(sigmoid, 0),
        Expansion(lambda x: _odds(x) / (_odds(x) + 1), 1e-34),
        Expansion(lambda x: 1 / (_odds(-x) + 1), 1e-34),
    ],
    "softplus": [
        Expansion(softplus, 0),
        Expansion(lambda x: maximum(log(_odds(x) + 1), x), 1e-34),
        Expansion(lambda x: maximum(log(_odds(-x) + 1), -x) + x, 1e-34),
        *(Expansion(partial(_softplus_by_series, series=series), bound) for bound, series in _LOG1P_SERIES.items()),
    ],
}


def named(roots: Sequence[Value]) -> list[Value]:
    """Put one node for each call of these functions. The language marks a call with its derivative."""
    new: dict[Value, Value] = {}
    for value in topological_order(roots):
        name = _function_of(value)
        new[value] = node(name, new[value.args[1]]) if name else value.with_args([new[arg] for arg in value.args])
    return [new[root] for root in roots]


def _function_of(value: Value) -> str | None:
    for name in ("erf", "tanh", "sigmoid", "softplus") if value.op == "with_slope" else ():
        if any(expansion.write(value.args[1]) is value for expansion in EXPANSIONS[name]):
            return name
    return None


def expanded(roots: Sequence[Value], ways: Mapping[str, int]) -> list[Value]:
    """Write out the functions that `ways` names, each in the way of that number."""

    def written_out(name: str, value: Value) -> Value | None:
        return EXPANSIONS[name][ways[name]].write(value.args[0]) if value.op == name else None

    for name in filter(ways.__contains__, EXPANSIONS):
        roots = rewrite(roots, partial(written_out, name))
    return list(roots)
