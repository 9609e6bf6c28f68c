"""Rules that reach single classes by their numbers, for layouts whose lanes run along the classes."""

from veritune.lang.functions import equal, row_sum, where
from veritune.lang.graph import CLASS_NUMBERS, Value, node, places
from veritune.lang.operations import Extent
from veritune.lang.rules.rule import RuleContext


def pick_by_sum(value: Value, _: RuleContext) -> Value:
    return row_sum(where(equal(CLASS_NUMBERS, value.number), value.args[0], 0.0))


def place_by_selects(value: Value, _: RuleContext) -> Value:
    terms = [where(equal(CLASS_NUMBERS, at), column, 0.0) for at, column in zip(places(value), value.args, strict=True)]
    row = sum(terms[1:], terms[0])
    return row if row.extent == Extent.FULL else node("spread", row)
