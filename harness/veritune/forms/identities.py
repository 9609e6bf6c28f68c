"""What is true over the reals, wherever the left side is defined. tests/forms holds each line to that.

`a`, `b` and `c` stand for anything, and `N` is the length of a row. `==` may be used in both directions, and `>>` only
from left to right. A condition follows `if`: `positive`, `per_row` (the same for every class), `binary` (0 or 1),
`number` (not 0), or `traced` (a node of the given graph that is free of labels, so that a rule cannot feed on itself).
"""

ALGEBRA = """
a + b >> b + a
a * b >> b * a
(a + b) + c >> a + (b + c)
(a * b) * c >> a * (b * c)
a * (b + c) == a * b + a * c
a + 0 >> a
a * 1 >> a
a * 0 >> 0
a + a >> a * 2
a * b + a >> a * (b + 1)
a * b + c >> (a + c * recip(b)) * b if number(b) and number(c)
recip(recip(a)) >> a
recip(a * b) == recip(a) * recip(b)
a * recip(a) >> 1
a * recip(b) >> div(a, b)
recip(a + 1) >> 1 - a * recip(a + 1)
a * recip(a + 1) >> 1 - recip(a + 1)
sqrt(a) * sqrt(a) >> a
"""

BOUNDS = """
maximum(a, b) >> maximum(b, a)
minimum(a, b) >> minimum(b, a)
minimum(a * b, c) >> minimum(a, c * recip(b)) * b if number(b) and positive(b) and number(c)
abs(-a) >> abs(a)
abs(a) >> a if positive(a)
abs(a) * abs(a) >> a * a
abs(a) >> maximum(a, 0) - minimum(a, 0)
maximum(-a, 0) == -minimum(a, 0)
minimum(-a, 0) == -maximum(a, 0)
minimum(a, 0) >> a - maximum(a, 0)
maximum(a, 0) >> a - minimum(a, 0)
where(c, a, a) >> a
where(c, a, 0) * b == where(c, a * b, 0)
where(c, 0, a) * b == where(c, 0, a * b)
where(c, a, 0) + where(c, 0, b) >> where(c, a, b)
where(c, a, 0) + where(c, b, 0) >> where(c, a + b, 0)
"""

EXPONENTIALS = """
exp(a + b) == exp(a) * exp(b)
exp(-a) == recip(exp(a))
exp(log(a)) >> a
log(exp(a)) >> a
log(recip(a)) >> -log(a)
log(a * b) >> log(a) + log(b) if positive(a)
log(a) + log(b) >> log(a * b)
log1p(a) == log(a + 1)
expm1(a) == exp(a) - 1
"""

# `sigmoid`, `softplus`, `tanh`, `erf`, `logsumexp` and `erf_tail`, which is |a| * (1 - erf(|a|)), have no instruction.
# expansions.py has the ways to write them.
IDIOMS = """
recip(exp(a) + 1) >> sigmoid(-a)
exp(a) * sigmoid(-a) >> sigmoid(a)
exp(minimum(a, 0)) * recip(exp(-abs(a)) + 1) >> sigmoid(a)
sigmoid(a) >> 1 - sigmoid(-a)
1 - sigmoid(a) >> sigmoid(-a)
log(sigmoid(a)) >> -softplus(-a)
log1p(exp(a)) >> softplus(a)
softplus(-abs(a)) >> softplus(a) - maximum(a, 0)
softplus(a) >> softplus(-a) + a
exp(-softplus(a)) >> sigmoid(-a)
(exp(a) - exp(-a)) * recip(exp(a) + exp(-a)) >> tanh(a)
(exp(a) - 1) * recip(exp(a) + 1) >> tanh(a * 0.5)
a * (erf(a * b) + 1) >> maximum(a, 0) * 2 - erf_tail(a * b) * recip(b) if number(b) and positive(b)
log(sum(exp(a))) >> logsumexp(a)
exp(a) * recip(sum(exp(a))) >> exp(a - logsumexp(a))
a - logsumexp(a) >> shifted(a) - log(sum(exp(shifted(a))))
"""

ROWS = """
sum(a * b) == sum(a) * b if per_row(b)
sum(a + b) == sum(a) + sum(b)
sum(a) >> a * N if per_row(a)
weighted(a, b) >> a * b
weighted(a, b) * c == weighted(a, b * c)
weighted(a, b) + weighted(a, c) >> weighted(a, b + c)
"""

# What labels of 0 and 1 allow. The last two let a loss see only the logit with the label's sign.
LABELS = """
b * b >> b if binary(b)
sigmoid(a) >> b + (1 - 2 * b) * sigmoid(a * (1 - 2 * b)) if binary(b) and traced(a)
softplus(a) >> a * b + softplus(a * (1 - 2 * b)) if binary(b) and traced(a)
"""

IDENTITIES = [line for line in (ALGEBRA + BOUNDS + EXPONENTIALS + IDIOMS + ROWS + LABELS).splitlines() if line]

# How conditions follow from each other.
FACTS = [
    "positive(exp(a))",
    "positive(sigmoid(a))",
    "positive(a + b) if positive(a) and positive(b)",
    "positive(a * b) if positive(a) and positive(b)",
    "positive(recip(a)) if positive(a)",
    "positive(sum(a)) if positive(a)",
    "per_row(sum(a))",
    "per_row(a + b) if per_row(a) and per_row(b)",
    "per_row(a * b) if per_row(a) and per_row(b)",
    "per_row(recip(a)) if per_row(a)",
]
