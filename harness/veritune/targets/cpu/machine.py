"""The operations that the CPU lowering has, and roughly how many vector instructions each takes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from veritune.lang.class_passes import ClassPass, class_passes, per_class, per_row_operands
from veritune.lang.graph import Value, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import COMPARISONS, REDUCTIONS
from veritune.lang.passes import SPLITTERS
from veritune.lang.program import Program
from veritune.lang.rules.rule import Machine

_ARITHMETIC = ("add", "sub", "mul", "neg", "abs", "floor", "maximum", "minimum", "below", "sum", "max")
_MOVES = ("spread", "column_sum", *SPLITTERS)
_CHOICES = (*COMPARISONS, "where", "nan_where", "weighted", "one_hot", "is_class", "unless_ignored")
_COSTS = dict.fromkeys(_ARITHMETIC + _MOVES + _CHOICES, 1) | {
    "exp": 12,
    "expm1": 20,
    "log": 16,
    "log1p": 20,
    "sqrt": 6,
    "div": 6,
}
_OPTIONS = frozenset({"share_exp", "share_reciprocals", "share_signs", "hoist"})


def machine(gathers: bool = False, has_columns: bool = False) -> Machine:
    """With `gathers`, an input can be read at a row's class id. With `has_columns`, each class has its own vector."""
    extra = ("labelled",) * gathers + ("pick", "placed") * has_columns
    return Machine(_COSTS | dict.fromkeys(extra, 1), _OPTIONS)


def legalised(program: Program, gathers: bool = False, has_columns: bool = False) -> dict[str, Value]:
    return legalise(program, machine(gathers, has_columns))


def cost(roots: Sequence[Value], free: Sequence[Value] = ()) -> int:
    """The instructions that `roots` take per vector of classes."""
    return sum(_COSTS.get(value.op, 1) for value in per_class(roots, free) if value.args)


def charges(outputs: dict[str, Value]) -> Iterator[tuple[Value, float]]:
    """A sum takes one product along for nothing, and an exponential that cannot overflow saves a clamp."""
    values = topological_order(outputs.values())
    uses = Counter([*(arg for value in values for arg in value.args), *outputs.values()])
    for value in values:
        match value:
            case Value("add" | "sub", args) if any(
                arg.op == "mul" and arg.extent == value.extent and uses[arg] == 1
                for arg in (args if value.op == "add" else args[1:])
            ):
                continue
            case Value("exp", (Value("below") | Value("neg", (Value("abs"),)),)):
                yield value, _COSTS["exp"] - 1
            case Value(op, args) if args and op != "pick":
                yield value, _COSTS.get(op, 1)


def stages(outputs: dict[str, Value]) -> list[list[ClassPass]]:
    """Cut the passes wherever one must wait for slow work on the rows' values, such as the logarithm of a total."""
    found: list[list[ClassPass]] = [[]]
    done: set[Value] = set()
    for class_pass in class_passes(outputs):
        row_work = (
            set(topological_order(per_row_operands(class_pass.roots), stop=lambda value: value.op in REDUCTIONS)) - done
        )
        if found[-1] and any(_COSTS.get(value.op, 1) > 1 for value in row_work):
            found.append([])
        found[-1].append(class_pass)
        done |= row_work
    return found


def with_rows(outputs: dict[str, Value]) -> dict[str, Value]:
    """Return what is computed for each row, which for a column sum is its terms."""
    return {name: value.args[0] if value.op == "column_sum" else value for name, value in outputs.items()}


def softmax_statistics(outputs: dict[str, Value]) -> list[tuple[Value, Value]]:
    """Return each pair (max x, sum exp(x - max x)) that one pass over an input could give."""
    found = []
    for value in topological_order(outputs.values()):
        match value:
            case Value("sum", (Value("exp", (Value("below", (Value("input"), top)),)),)):
                found.append((top, value))
    return found
