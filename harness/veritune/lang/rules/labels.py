"""Rules about labels: what one-hot labels and class ids save, and how a label of 0 silences its term."""

from veritune.lang.functions import maximum, minimum, row_max, row_sum, weighted
from veritune.lang.graph import CLASS_NUMBERS, Value, as_value, leaf, node, rewrite, topological_order
from veritune.lang.operations import Extent
from veritune.lang.rules.rule import RuleContext
from veritune.lang.rules.selects import keep, nonzero

_NOT_ELEMENTWISE = ("input", "class_numbers", "shifted", "one_hot", "gradient", "placed", "spread", "column_sum")
_FAR_BELOW = -1e20  # under any difference of float16 values, and small enough to multiply


def term_at_the_label(value: Value, context: RuleContext) -> Value | None:
    """With at most one label of 1 in a row, compute what it weights once per row instead of once per class."""
    labels, term = value.args
    if labels is not context.program.one_hot:
        return None

    def is_picked_whole(part: Value) -> bool:
        return Extent.CLASSES not in part.extent or part.op in _NOT_ELEMENTWISE

    def picked(part: Value) -> Value | None:
        if Extent.CLASSES not in part.extent:
            return None
        return as_value(1.0) if part is labels else row_sum(weighted(labels, part))

    return weighted(labels, *rewrite([term], picked, stop=is_picked_whole))


def sum_of_one_term(value: Value, context: RuleContext) -> Value | None:
    match value.args[0]:
        case Value("weighted", (labels, term)) if labels is context.program.one_hot:
            return None if Extent.CLASSES in term.extent else weighted(row_sum(labels), term)
    return None


def zero_without_a_label(value: Value, context: RuleContext) -> Value | None:
    """In a row with no label, an input is 0 at the labelled class, and what is computed from that may not be finite."""
    labels, (weight, term) = context.program.one_hot, value.args
    if labels is None or Extent.CLASSES in term.extent:
        return None
    picks = [part for part in topological_order([term]) if part.op == "weighted" and part.args[0] is labels]
    if not any(pick.args[1].op == "input" for pick in picks):
        return None
    return weighted(weight, keep(term, nonzero(row_sum(labels))))


def choice_by_the_label(value: Value, context: RuleContext) -> Value | None:
    """A label of 0 or 1, less 1, needs no bounds to become a mask."""
    labels = context.program.one_hot
    match value.args:
        case Value("less", (Value("constant") as bound, tested)), chosen, otherwise if tested is labels:
            if 0 <= bound.number < 1 and chosen.op == "weighted" and chosen.args[0] is labels:
                return chosen + keep(otherwise, node("floor_bits", tested - 1))
    return None


def count_by_test(value: Value, _: RuleContext) -> Value | None:
    labels = value.args[0]
    return node("is_class", *labels.args, detail=labels.detail) if labels.op == "one_hot" else None


def count_by_arithmetic(value: Value, context: RuleContext) -> Value | None:
    labels = value.args[0]
    return _counts(labels.args[0], context) if labels.op == "one_hot" else None


def _counts(ids: Value, context: RuleContext) -> Value:
    """1 for a row that has a label, else 0. In a slice of the classes, -1 stands for a class elsewhere."""
    ignored = next((value.number for value in context.values if value.op == "unless_ignored"), None)
    return minimum(ids + 1 if ignored is None else abs(ids - ignored), 1.0)


def labelled_logit_before_the_shift(value: Value, context: RuleContext) -> Value | None:
    """It is then found in the same pass as the maximum."""
    match value.args[0]:
        case Value("weighted", (Value("one_hot", (ids,)) as labels, Value("shifted", (x,)))):
            return keep(row_sum(weighted(labels, x)) - row_max(x), nonzero(_counts(ids, context)))
    return None


def sum_by_the_scalar_unit(value: Value, _: RuleContext) -> Value | None:
    """It fetches each row's one term, so no other class is touched."""
    match value.args[0]:
        case Value("weighted", (Value("one_hot") as labels, term)) if term.extent == Extent.FULL:
            return row_sum(node("scatter", labels, term))
    return None


def read_at_the_class_id(value: Value, _: RuleContext) -> Value | None:
    """An input's element at a row's class id is read from there, instead of found in a pass."""
    match value.args[0]:
        case Value("weighted", (Value("one_hot"), Value("input", _, str(name), Extent.FULL))):
            return leaf("labelled", name, Extent.ROWS)
        case Value("weighted", (Value("one_hot") as labels, Value("below", (Value("input", _, str(name)), top)))):
            is_class = node("is_class", *labels.args, detail=labels.detail)
            return weighted(is_class, leaf("labelled", name, Extent.ROWS) - top)
    return None


def ignore_by_mask(value: Value, context: RuleContext) -> Value | None:
    ids, x = value.args
    return keep(x, nonzero(_counts(ids, context))) if x.extent == Extent.ROWS else None


def ignore_by_product(value: Value, context: RuleContext) -> Value:
    ids, x = value.args
    return x * _counts(ids, context)


def _at_label(value: Value) -> tuple[Value, Value] | None:
    """If `value` is 0 but for the class id of each row, return the one-hot labels and what it is there."""
    match value:
        case Value("one_hot"):
            return value, as_value(1.0)
        case Value("weighted", (Value("one_hot") as labels, x)) if Extent.CLASSES not in x.extent:
            return labels, x
    return None


def scale_before_scattering(value: Value, _: RuleContext) -> Value | None:
    return _scaled_terms(*value.args)


def negate_before_scattering(value: Value, _: RuleContext) -> Value | None:
    product = value.args[0]
    return _scaled_terms(product.args[0], -product.args[1]) if product.op == "mul" else None


def _scaled_terms(both: Value, factor: Value) -> Value | None:
    """Move a per-row factor into both terms of a sum, where one of them has a single element in each row."""
    if both.op not in ("add", "sub") or Extent.CLASSES in factor.extent:
        return None
    factors = [factor, factor if both.op == "add" else -factor]
    for sparse, dense in ((0, 1), (1, 0)):
        if found := _at_label(both.args[sparse]):
            labels, x = found
            return weighted(labels, x * factors[sparse]) + both.args[dense] * factors[dense]
    return None


def weight_by_clamping(value: Value, context: RuleContext) -> Value | None:
    """A masked logit is raised to a finite number, which a label of 0 can then multiply."""
    labels, term = value.args
    if Extent.CLASSES not in term.extent:
        return None

    def is_logits(part: Value) -> bool:
        return part.op == "shifted" or (part.op == "input" and part.detail in context.program.logits)

    def is_last(part: Value) -> bool:
        return is_logits(part) or part.extent != Extent.FULL or part.op == "exp"

    [finite] = rewrite([term], lambda part: maximum(part, _FAR_BELOW) if is_logits(part) else None, stop=is_last)
    return labels * finite


def weight_by_mask(value: Value, _: RuleContext) -> Value | None:
    labels, term = value.args
    if Extent.CLASSES not in term.extent:
        return None
    return keep(term if labels.op == "one_hot" else labels * term, nonzero(labels))


def weight_by_scattering(value: Value, _: RuleContext) -> Value | None:
    """The scalar unit writes each row's one term."""
    return node("scatter", *value.args) if _at_label(value) else None


def weight_by_product(value: Value, _: RuleContext) -> Value:
    return value.args[0] * value.args[1]


def one_hot_from_class_numbers(value: Value, context: RuleContext) -> Value:
    distance = abs(CLASS_NUMBERS - value.args[0])
    # Each is the cheaper where it is used: the explicit lowering gets the sign for nothing.
    return 1 - minimum(distance, 1.0) if context.machine.has("keep") else maximum(1 - distance, 0.0)
