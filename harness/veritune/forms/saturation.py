"""Put a graph into egglog, apply the identities for a few rounds, and read back which terms are equal."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from math import isfinite

from egglog import bindings

from veritune.forms.egraph import EGraph, ENode
from veritune.forms.identities import FACTS, IDENTITIES
from veritune.lang.graph import Value, as_value, topological_order
from veritune.lang.operations import Extent

# A difference is a sum with a product by -1, and a quotient a product with a `recip`, which halves the identities.
_ARITIES = {
    1: "recip abs exp expm1 log log1p sqrt sum shifted sigmoid softplus tanh erf erf_tail logsumexp",
    2: "add mul div maximum minimum weighted",
    3: "where",
}
_ARITY = {name: arity for arity, names in _ARITIES.items() for name in names.split()}
_CONDITIONS = ("positive", "per_row", "binary", "number", "traced")
_MOST_ARGUMENTS = 3  # an operation with more is a leaf to the identities
_LARGEST_WHOLE_POWER = 8
_MOST_ROUNDS = 8
_OF_NUMBERS = """
(rule ((= e (Number a))) ((per_row e)))
(rule ((= e (Number a)) (!= a {zero})) ((number e)))
(rule ((= e (Number a)) (> a {zero})) ((positive e)))
(rewrite (add_ (Number a) (Number b)) (Number (+ a b)) :subsume)
(rewrite (mul_ (Number a) (Number b)) (Number (* a b)) :subsume)
(rewrite (recip_ (Number a)) (Number (/ {one} a)) :subsume :when ((!= a {zero})))
"""


class Saturator:
    """`binary` is the labels, if each is known to be 0 or 1."""

    def __init__(self, classes: int, binary: Value | None) -> None:
        self._binary, self._egraph = binary, bindings.EGraph()
        self.saturate = lru_cache(maxsize=16)(self._saturate)  # a descent meets the same form again and again
        constructors = [f"({name}_ {'M ' * arity})" for name, arity in _ARITY.items()]
        constructors += [f"(Other{arity} i64 {'M ' * arity})" for arity in range(_MOST_ARGUMENTS + 1)]
        self._run(
            f"(datatype M (Number BigRat) {' '.join(constructors)})",
            *(f"(relation {name} (M))" for name in _CONDITIONS),
            _OF_NUMBERS.format(zero=_rational(0), one=_rational(1)),
            *(rule for line in IDENTITIES + FACTS for rule in _rules(line, classes)),
        )

    def _saturate(self, roots: tuple[Value, ...], most_terms: int) -> EGraph:
        """It stops after the round that passes `most_terms`."""
        values = topological_order(roots)
        self._run("(push)", *self._declarations(values))
        for _ in range(_MOST_ROUNDS):
            sizes = self._run("(run 1) (print-size)")[-1]
            assert isinstance(sizes, bindings.PrintAllFunctionsSize)
            if sum(size for _, size in sizes.sizes) > most_terms:
                break
        terms = self._read(values)
        self._run("(pop)")
        return terms

    def _run(self, *commands: str) -> list[object]:
        return list(self._egraph.run_program(*self._egraph.parse_program("\n".join(commands))))

    def _declarations(self, values: list[Value]) -> Iterator[str]:
        names: dict[Value, str] = {}
        kinds: dict[tuple[str, object], int] = {}
        for place, value in enumerate(values):
            args = [names[arg] for arg in value.args] if len(value.args) <= _MOST_ARGUMENTS else []
            kind = kinds.setdefault((value.op, value.detail), place) if args else place
            names[value] = name = f"$v{place}"
            yield f"(let {name} {_expression(value, args) or f'(Other{len(args)} {kind} ' + ' '.join(args) + ')'})"
            if Extent.CLASSES not in value.extent:
                yield f"(per_row {name})"
            if value is self._binary:
                yield f"(binary {name})"
        for value in values:
            if self._binary is not None and self._binary not in topological_order([value]):
                yield f"(traced {names[value]})"

    def _read(self, values: list[Value]) -> EGraph:
        tables, egraph = self._egraph.freeze().functions, self._egraph
        classes: dict[bindings.Value, int] = defaultdict(lambda: len(classes))
        class_of = {value: classes[tables[f"$v{place}"].rows[0].output] for place, value in enumerate(values)}
        terms = []
        for name, table in sorted(tables.items()):
            if table.output_sort != "M" or table.is_let_binding:
                continue
            for row in table.rows:
                inputs, like = row.inputs, None
                if row.subsumed:
                    continue
                if name == "Number":
                    like, inputs = as_value(float(egraph.value_to_bigrat(inputs[0]))), []
                elif name.startswith("Other"):
                    like, inputs = values[egraph.value_to_i64(inputs[0])], inputs[1:]
                args = tuple(classes[arg] for arg in inputs)
                if name not in ("add_", "mul_", "maximum_", "minimum_") or args[0] <= args[1]:
                    op = name.removesuffix("_") if like is None else like.op
                    terms.append(ENode(classes[row.output], op, args, like))
        return EGraph(terms, class_of, len(classes))


def _rational(number: float) -> str:
    ratio = Fraction(number)
    return f'(bigrat (from-string "{ratio.numerator}") (from-string "{ratio.denominator}"))'


def _number(number: float) -> str:
    return f"(Number {_rational(number)})"


def _negated(text: str) -> str:
    return f"(mul_ {text} {_number(-1)})"


def _expression(value: Value, args: list[str]) -> str | None:
    """Return None for an operation that no identity knows."""
    match value.op:
        case "constant" if isfinite(value.number):
            return _number(value.number)
        case "neg":
            return _negated(args[0])
        case "sub":
            return f"(add_ {args[0]} {_negated(args[1])})"
        case "div":
            return f"(mul_ {args[0]} (recip_ {args[1]}))"
        case "power" if value.number % 1 == 0 and abs(value.number) <= _LARGEST_WHOLE_POWER:
            product = args[0]
            for _ in range(int(abs(value.number)) - 1):
                product = f"(mul_ {product} {args[0]})"
            return product if value.number > 0 else f"(recip_ {product})"
    return f"({value.op}_ {' '.join(args)})" if value.op in _ARITY and value.detail is None else None


def sides(line: str) -> tuple[list[ast.expr], list[ast.expr]]:
    """Return the two sides of an identity, or the one of a fact, and its conditions."""
    claim, _, conditions = line.partition(" if ")
    halves = claim.replace("==", ">>").split(">>")
    trees = [
        [ast.parse(part.strip(), mode="eval").body for part in parts if part]
        for parts in (halves, conditions.split(" and "))
    ]
    return trees[0], trees[1]


def _rules(line: str, classes: int) -> Iterator[str]:
    def pattern(tree: ast.expr) -> str:
        match tree:
            case ast.Constant(int() | float() as number):
                return _number(number)
            case ast.Name(name):
                return _number(classes) if name == "N" else name
            case ast.UnaryOp(ast.USub(), x):
                return _negated(pattern(x))
            case ast.BinOp(a, ast.Sub(), ast.Constant(int() | float() as number)):
                return f"(add_ {pattern(a)} {_number(-number)})"
            case ast.BinOp(a, ast.Sub(), b):
                return f"(add_ {pattern(a)} {_negated(pattern(b))})"
            case ast.BinOp(a, sign, b):
                return f"({'add_' if isinstance(sign, ast.Add) else 'mul_'} {pattern(a)} {pattern(b)})"
            case ast.Call(ast.Name(name), args):
                return f"({name if name in _CONDITIONS else name + '_'} {' '.join(map(pattern, args))})"
        raise ValueError(f"not an identity: {line}")

    claim, conditions = sides(line)
    when = " ".join(map(pattern, conditions))
    if isinstance(fact := claim[0], ast.Call) and len(claim) == 1:
        yield f"(rule ((= e {pattern(fact.args[0])}) {when}) (({ast.unparse(fact.func)} e)))"
        return
    for left, right in [claim, claim[::-1]] if "==" in line else [claim]:
        yield f"(rule ((= e {pattern(left)}) {when}) ((union e {pattern(right)})))"
