"""See an op's arrays as rows, which can be drawn, computed and judged a few at a time."""

from collections.abc import Mapping

from veritune.workloads.op import Argument, BaseOp


def declared_inputs(op: BaseOp) -> Mapping[str, Argument]:
    """What each input is. Empty for an op that draws its own inputs, whose arrays may have any shapes."""
    inputs = getattr(op, "inputs", None)
    return inputs if isinstance(inputs, Mapping) else {}
