"""Rewrite a program into the operations that a lowering has."""

from veritune.lang.autodiff import resolve_gradients
from veritune.lang.graph import Value, rewrite, topological_order
from veritune.lang.program import Program
from veritune.lang.rules import RULES
from veritune.lang.rules.rule import Machine, RuleContext


def legalise(program: Program, machine: Machine) -> dict[str, Value]:
    """Apply, in their order, the rules whose conditions the machine meets."""
    roots = list(program.outputs.values())
    # AKG can stop the derivative of a tensor, but not of just one of its uses, as `detach` does.
    if not machine.has("gradient") or any(value.op == "frozen" for value in topological_order(roots)):
        roots = resolve_gradients(roots)
    context = RuleContext(program, machine, roots)
    for rule in RULES:
        if rule.suits(machine) and rule.op in context.ops:
            roots = rewrite(roots, rule.applied_in(context))
            context = RuleContext(program, machine, roots)
    lacking = {value.op for value in topological_order(roots) if value.args and not machine.has(value.op)}
    if lacking:
        raise NotImplementedError(f"this lowering has no {', '.join(sorted(lacking))}, and no rule lowers it")
    return dict(zip(program.outputs, roots, strict=True))
