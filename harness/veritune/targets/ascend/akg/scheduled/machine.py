"""The operations that AKG compiles from tensor expressions to vector instructions."""

from veritune.lang.graph import Value, topological_order
from veritune.lang.legalise import legalise
from veritune.lang.operations import REDUCTIONS
from veritune.lang.passes import SPLITTERS
from veritune.lang.program import Program
from veritune.lang.rules.rule import Machine
from veritune.search.space import Config
from veritune.targets.ascend.akg.scheduled.dsl import EXPRESSIONS

_ONLY_EXPLICIT = ("floor", "sin", "cos", "atan", "class_numbers", "pick", "placed", "column_sum", *SPLITTERS)


def legalised(program: Program, config: Config) -> dict[str, Value]:
    """AKG chooses the instructions, so no costs are known."""
    ops = {*EXPRESSIONS, *REDUCTIONS, "gradient", "with_slope", "frozen"}
    if not config["vsel"]:
        ops.remove("where")
    if config["layout"] == "chunked":  # akg.differentiate cannot see across kernels
        ops.remove("gradient")
    options = frozenset({"share_exp", "hoist"} if config["share_exp"] else ())
    return legalise(program, Machine(dict.fromkeys(ops, 1), options))


def has_select(program: Program) -> bool:
    return any(value.op in ("where", "expm1", "log1p") for value in topological_order(program.outputs.values()))


def can_schedule(program: Program) -> bool:
    return all(value.op not in _ONLY_EXPLICIT for value in topological_order(program.outputs.values()))
