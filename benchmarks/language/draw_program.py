"""Draw a random program over the whole language, as the text of an op file.

Every function is kept inside its domain and every value near 1, so that a wrong result is the compiler's fault.
"""

import random
from dataclasses import dataclass

from veritune.lang.operations import Extent

FULL, ROWS, CLASSES = Extent.FULL, Extent.ROWS, Extent.CLASSES
_INPUTS = {"x": FULL, "z": FULL, "a": ROWS, "b": ROWS, "w": CLASSES}
_DECLARED = {FULL: "vt.per_element()", ROWS: "vt.per_row()", CLASSES: "vt.per_class()"}
_NUMBERS = ("0.5", "2.0", "-1.0", "1.0", "0.0", "3.0", "-0.25", "1.5")

# In a template, {0} and {1} are values, {c} is a number and {test} a condition.
_ARITHMETIC = (
    "{0} + {1}",
    "{0} - {1}",
    "{0} * {1} * 0.5",
    "{0} + {c} * {1}",
    "{0} - {1} * {0}",
    "{c} - {0}",
    "{0} * {c}",
    "-{0}",
    "{0} / (abs({1}) + 0.5)",
    "{0} / 3",
)
_FUNCTIONS = (
    "vt.exp(-abs({0}))",
    "vt.exp(vt.minimum({0}, 1.0))",
    "vt.expm1(vt.minimum({0}, 1.0))",
    "vt.log({0} * {0} + 0.5)",
    "vt.log1p(abs({0}))",
    "vt.sqrt({0} * {0} + 0.25)",
    "vt.tanh({0})",
    "vt.erf({0})",
    "vt.sigmoid({0})",
    "vt.softplus({0})",
    "vt.rsqrt({0} * {0} + 0.25)",
    "vt.sin({0})",
    "vt.cos({0})",
    "vt.atan({0})",
    "vt.tanh({0}) ** 3",
    "(abs({0}) + 0.5) ** -2",
    "(abs({0}) + 0.5) ** 1.5",
    "(abs({0}) + 0.5) ** -0.3",
    "vt.with_slope({0} * 2, {0}, 2.0)",
)
_CHOICES = (
    "vt.maximum({0}, {1})",
    "vt.minimum({0}, {c})",
    "vt.where({test}, {0}, {1})",
    "vt.where({test}, {0}, {c})",
    "vt.where({test}, {c}, {0})",
    "vt.nan_where({1}, {0})",
)
_TESTS = (
    *("{0} < {1}", "{0} >= {1}", "{0} > 0.1", "{0} <= {c}", "vt.equal({0}, {1})"),
    *("({0} > 0.1) & ({1} < 1)", "({0} < {1}) | ~({0} < 1)"),
)
# These take a value of shape (rows, classes).
_ALONG_A_ROW = (
    "vt.row_mean({0})",
    "vt.row_sum({0}) / vt.class_count({0})",
    "vt.row_max({0})",
    "{0}[:, -1]",
    "vt.row_mean({0}[:, ::2])",
    "vt.logsumexp({0}[:, vt.class_count({0}) // 2 :])",
    "vt.logsumexp({0})",
    "vt.log(vt.softmax_total({0})) + vt.row_max({0} - vt.shifted({0}))",
)
_KEEPING_THE_ROW = (
    "vt.log_softmax({0})",
    "vt.exp(vt.log_softmax({0}))",
    "{0} + vt.class_index({0}) / vt.class_count({0})",
    "{0} * 0.25 * vt.floor(x * 2)",  # of an input, which no rounding moves across a step
    "vt.concat([{0}[:, :-1], {0}[:, 0]]) if vt.class_count({0}) > 1 else {0}",
)
# These go over all rows, where a target has column sums.
_OVER_THE_ROWS = (
    "{0} - vt.column_sum({0}) / vt.column_sum(abs({0}) + 1)",
    "{0} * vt.total({0}) / vt.total(abs({0}) + 1)",
)


@dataclass(frozen=True)
class _Named:
    name: str
    extent: Extent


class _Writer:
    def __init__(self, rng: random.Random, has_labels: bool, has_column_sums: bool) -> None:
        self.rng, self.has_labels, self.has_column_sums = rng, has_labels, has_column_sums
        others = rng.sample(list(_INPUTS)[1:], rng.randint(0, 3))
        self.inputs = [_Named(name, extent) for name, extent in _INPUTS.items() if name == "x" or name in others]
        self.values = list(self.inputs)
        self.lines: list[str] = []

    def pick(self, *extents: Extent) -> _Named:
        """Later values are likelier, so that the program grows deep."""
        fitting = [value for value in self.values if not extents or value.extent in extents]
        return self.rng.choices(fitting, weights=range(1, len(fitting) + 1))[0]

    def add(self, text: str, extent: Extent) -> _Named:
        self.values.append(_Named(f"t{len(self.lines)}", extent))
        self.lines.append(f"{self.values[-1].name} = {text}")
        return self.values[-1]

    def filled(self, template: str) -> tuple[str, Extent]:
        operands = self.pick(), self.pick()
        test, extent = self.filled(self.rng.choice(_TESTS)) if "{test}" in template else ("", Extent.SCALAR)
        for place, operand in enumerate(operands):
            if f"{{{place}}}" in template:
                extent |= operand.extent
        return template.format(*(value.name for value in operands), c=self.rng.choice(_NUMBERS), test=test), extent

    def step(self) -> None:
        kinds = [_ARITHMETIC, _ARITHMETIC, _FUNCTIONS, _CHOICES, _ALONG_A_ROW + _KEEPING_THE_ROW]
        template = self.rng.choice(self.rng.choice(kinds))
        if self.has_labels and self.rng.random() < 0.25:
            term = self.add(f"vt.weighted(y, {self.pick().name})", FULL)
            self.add(f"vt.row_sum({term.name})", ROWS)
        elif self.has_column_sums and self.rng.random() < 0.04:
            self.add(self.rng.choice(_OVER_THE_ROWS).format(self.pick(FULL).name), FULL)
        elif template in _ALONG_A_ROW + _KEEPING_THE_ROW:
            self.add(template.format(self.pick(FULL).name), ROWS if template in _ALONG_A_ROW else FULL)
        else:
            self.add(*self.filled(template))

    def result(self, has_column_sums: bool) -> str:
        last = self.values[-1]
        value = last if ROWS in last.extent else self.add(f"{last.name} + x", FULL)
        kind = self.rng.choice(["value", "value", "gradient", "column_sum" if has_column_sums else "value"])
        if kind == "column_sum":
            return f"vt.column_sum({self.pick(FULL).name})"
        if kind == "gradient":
            upstream = self.rng.choice([each for each in self.inputs if each.extent == value.extent] or [value])
            by = self.rng.choice([each for each in self.inputs if ROWS in each.extent or has_column_sums])
            return f"vt.gradient({value.name}, {by.name}, {upstream.name})"
        return value.name


def op_file(seed: int, has_labels: bool, has_column_sums: bool) -> str:
    """The op is named `op`. It has no reference: it is held to its own graph's meaning."""
    rng = random.Random(seed)
    writer, results = _Writer(rng, has_labels, has_column_sums), []
    for _ in range(rng.randint(1, 2)):
        for _ in range(rng.randint(1, 5)):
            writer.step()
        results.append(writer.result(has_column_sums))
    declared = {value.name: _DECLARED[value.extent] for value in writer.inputs}
    declared |= {"y": "vt.labels()"} if has_labels else {}
    inputs = ", ".join(f"{name!r}: {argument}" for name, argument in declared.items())
    body = "\n".join(f"    {line}" for line in [*writer.lines, f"return {', '.join(results)}"])
    outputs = [f"out{number}" for number in range(len(results))]
    return (
        f"import veritune as vt\n\n\ndef program({', '.join(declared)}):\n{body}\n\n\n"
        f"op = vt.Op(program=program, reference=None, inputs={{{inputs}}}, outputs={outputs})\n"
    )
