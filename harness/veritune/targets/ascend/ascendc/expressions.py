"""Print a kernel's integers as C++."""

import math

from veritune.targets.ascend.ascendc.names import Names, camel_case, pascal_case
from veritune.targets.ascend.kernel.numbers import BLOCK_INDEX, Expr, Number, parts
from veritune.targets.ascend.kernel.records import LANES

_PRECEDENCE = {"?": 0, "&": 1, "<": 2, "+": 3, "-": 3, "*": 4, "/": 4, "%": 4}


class ExpressionPrinter:
    """A named number becomes one of the class's `members`, or one of its `functions` if it depends on a loop."""

    def __init__(self, names: Names, variables: dict[Expr, str], classes: int) -> None:
        self._names, self._variables, self._classes = names, variables, classes
        self.members: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self.in_scope: dict[Number, str] = {}  # the method's own constants, the smallest first

    def __call__(self, number: Number, precedence: int = 0) -> str:
        """Brackets go round what binds less tightly than `precedence`."""
        if number in self.in_scope and isinstance(number, Expr):
            return self.in_scope[number]
        if isinstance(number, int):
            return str(int(number))
        if number.op == "named":
            return self._named(number)
        if number == BLOCK_INDEX:
            self.members["blockIndex"] = "block"
            return "blockIndex"
        if not number.args:
            return self._variables.get(number, number.name)
        if number.op in ("min", "max"):
            return f"{'Lesser' if number.op == 'min' else 'Greater'}({', '.join(map(self, number.args))})"
        own = _PRECEDENCE[number.op]
        match number.op, number.args:
            case "?", args:
                text = "{} ? {} : {}".format(*(self(arg, own + 1) for arg in args))
            case "&", (Expr("<") as a, b):
                text = f"{self(a, own)} && {self(b, own)}"
            case "<", (int() as bound, x):
                text = f"{self(x, own + 1)} > {bound}"
            case "-", (0, x):
                text = f"-{self(x, len(_PRECEDENCE))}"
            case "*", _:
                text = self._product(number)
            case op, args:
                text = f"{self(args[0], own)} {op} {self(args[1], own + 1)}".replace("+ -", "- ")
        return text if own >= precedence else f"({text})"

    def constant(self, number: int) -> str:
        """A power of two seldom equals the classes but by chance."""
        is_classes = number == self._classes and number.bit_count() > 1
        return "CLASSES" if is_classes else "LANES" if number == LANES else str(number)

    def _product(self, product: Expr) -> str:
        """Gather its constant factors, and put it in terms of the method's own constants."""
        factors, scale = _factors(product)
        texts, divisor = [self(factor, _PRECEDENCE["*"] + 1) for factor in factors], 1
        for known, name in self.in_scope.items():
            bases, unit = _factors(known)
            if (
                len(bases) == 1
                and bases[0] in factors
                and (scale % unit == 0 or (unit % scale, len(factors)) == (0, 1))
            ):
                texts[factors.index(bases[0])] = name
                scale, divisor = max(1, scale // unit), max(1, unit // scale)
                break
        texts += [self.constant(scale)] * (scale != 1)
        return " * ".join(texts) + f" / {self.constant(divisor)}" * (divisor != 1)

    def _named(self, number: Expr) -> str:
        in_scope, self.in_scope = self.in_scope, {}
        value, self.in_scope = self(number.args[0]), in_scope
        indices = [self._variables[part] for part in dict.fromkeys(parts(number)) if part.op == "variable"]
        if not indices:
            name = self._names.of(value, camel_case(f"block {number.name}"))
            self.members[name] = value
            return name
        name = self._names.of(value, pascal_case(f"tile {number.name}"))
        self.functions[f"{name}({', '.join(f'int32_t {index}' for index in indices)})"] = value
        return f"{name}({', '.join(indices)})"


def _factors(number: Number) -> tuple[list[Expr], int]:
    """Return the factors that are known only at run time, and the product of the others."""
    if isinstance(number, int):
        return [], number
    if number.op != "*":
        return [number], 1
    halves = list(map(_factors, number.args))
    return [factor for factors, _ in halves for factor in factors], math.prod(scale for _, scale in halves)
