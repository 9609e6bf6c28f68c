"""`veritune explain`."""

from collections.abc import Sequence
from typing import Any

import click
from rich.text import Text

from veritune import api
from veritune.cli import flags
from veritune.cli.output import Reply, complain, console, print_fields, print_table, say
from veritune.kernels.explainer import Explanation, Instruction, Wait, grouped
from veritune.search.space import describe
from veritune.support import formatting
from veritune.targets.ascend.chips.chip import find
from veritune.targets.ascend.sim.estimate import PIPE_WORDS

_BARS = str.maketrans("0123456789", " ▁▂▃▄▄▅▆▇█")
_ROWS = 12
_LEAST_LINE, _LEAST_WAIT = 0.005, 0.02  # of the kernel's time
_SOURCE_WIDTH = 90


@click.command()
@flags.one_kernel
@click.option("--against", metavar="JSON", help="Compare with this config. Knobs left out are those of the first.")
def explain(op: str, **given: Any) -> Reply:
    """Show where the estimated cycles of one kernel of OP go: the saved config, a given one, or a CCE file."""
    found = api.explain(op, **flags.keywords(given), say=complain)
    say(f"{found.checked.suite.workload} on {found.checked.target.device}", "bold")
    if found.against:
        _compare(found, found.against)
    else:
        _describe(found)
    return Reply(found.to_json(), 0 if all(each.checked.passed for each in (found, found.against) if each) else 1)


def _describe(found: Explanation) -> None:
    estimate = found.estimate
    print_fields([*_summary(found).items(), ("kernel", found.checked.origin)])
    _heading("The slowest core, from start to end")
    _draw(found, estimate["cycles"])

    def figures(group: Sequence[Instruction | Wait]) -> list[str]:
        cycles = sum(each.cycles for each in group)
        return [_number(cycles), f"{cycles / estimate['cycles']:.0%}"]

    _heading("Cycles by instruction. Pipes work side by side, so the shares add up to more than the whole.")
    rows = []
    for group in grouped(found.instructions, lambda each: (each.pipe, each.name)):
        count, conflicts = sum(each.count for each in group), sum(each.conflict_cycles for each in group)
        rows.append([group[0].name, group[0].pipe, *figures(group), _number(count), _number(conflicts)])
    numbers = ("cycles", "share", "count", "bank conflicts")
    _table(("instruction", "pipe", *numbers), rows, numbers)

    _heading("Cycles by line")
    rows = [
        [group[0].pipe, *figures(group), _cut(group[0].source), _cut(" ".join(each.name for each in group), 40)]
        for group in grouped(found.instructions, lambda each: (each.pipe, each.source))
        if sum(each.cycles for each in group) >= _LEAST_LINE * estimate["cycles"]
    ]
    _table(("pipe", "cycles", "share", "line", "instructions"), rows, numbers)

    _heading("Where each pipe idles")
    waits = [wait for wait in found.idle if wait.cycles >= _LEAST_WAIT * estimate["cycles"]]
    rows = [
        [wait.pipe, *figures([wait]), f"{wait.first:,.0f} to {wait.last:,.0f}", wait.words, _cut(wait.source, 60)]
        for wait in sorted(waits, key=lambda wait: list(PIPE_WORDS).index(wait.pipe))
    ]
    print_table(("pipe", "cycles", "share", "within cycles", "waits for", "mostly at"), rows, numbers)


def _compare(first: Explanation, second: Explanation) -> None:
    for label, found in (("A", first), ("B", second)):
        _heading(f"{label}: {found.checked.origin}")
        print_fields(_summary(found).items())
        _draw(found, max(first.estimate["cycles"], second.estimate["cycles"]))
    configs = first.checked.config, second.checked.config
    changed = [name for name in configs[0] | configs[1] if configs[0].get(name) != configs[1].get(name)]
    rows = [[name, *(_cut(str(config.get(name, "-")), 40) for config in configs)] for name in changed]
    for pipe, words in PIPE_WORDS.items():
        rows.append([f"cycles of {words}", *(_number(each.estimate["pipe_cycles"][pipe]) for each in (first, second))])
    _heading("Side by side")
    print_table(("", "A", "B"), rows, ("A", "B"))

    change = second.estimate["cycles"] - first.estimate["cycles"]
    verdict = f"B takes {abs(change):,} cycles {'more' if change > 0 else 'fewer'}" if change else "Both take as long"
    _heading(f"{verdict}. The time of {PIPE_WORDS[first.busiest_pipe]}, by what differs most")
    rows = [
        [each.what, _number(each.cycles), _number(each.against_cycles), f"{each.against_cycles - each.cycles:+,.0f}"]
        for each in first.differences
        if abs(each.against_cycles - each.cycles) >= 0.5
    ]
    _table(("", "A", "B", "B - A"), rows, ("A", "B", "B - A"))


def _summary(found: Explanation) -> dict[str, str]:
    checked, estimate, working = found.checked, found.estimate, found.words
    config = checked.target.space(checked.suite.workload).applying(checked.config)
    ub_bytes = find(estimate["chip"]).constants["ub_bytes"]
    return {
        "main cost": working["main cost"],
        "config": describe(config),
        **({} if checked.passed else {"FAILED": checked.outcome.trial.cause}),
        "time": formatting.duration(estimate["time_us"], "estimated", estimate["total_us"]),
        **({"eager": working["eager"]} if "eager" in working else {}),
        "cycles": working["cycles"],
        "floor": working["floor"],
        "UB": f"{found.ub_bytes:,} of {ub_bytes:,.0f} bytes in use ({found.ub_bytes / ub_bytes:.0%})",
        "banks": f"{_number(found.bank_conflict_cycles)} cycles lost to conflicts",
    }


def _draw(found: Explanation, longest: int) -> None:
    """A bar's height is how busy the pipe is then. `longest` cycles take the whole width."""
    estimate = found.estimate
    width = max(1, round(min(100, console().width - 18) * estimate["cycles"] / longest))
    for pipe, digits in estimate["activity"].items():
        parts = [digits[at * len(digits) // width :][: -(-len(digits) // width)] for at in range(width)]
        strip = "".join(str(-(-sum(map(int, part)) // len(part))) for part in parts)
        strip = strip.replace("0", " ") if console().options.ascii_only else strip.translate(_BARS)
        busy = estimate["pipe_cycles"][pipe] / estimate["cycles"]
        say(Text.assemble(f"  {pipe:<5}|", (strip, "blue"), f"| {busy:4.0%}"))
    say(f"       0{estimate['cycles']:>{width + 1},} cycles", "dim")


def _table(header: Sequence[str], rows: list[list[str]], numeric: Sequence[str]) -> None:
    print_table(header, rows[:_ROWS], numeric)
    if len(rows) > _ROWS:
        say(f"and {len(rows) - _ROWS} smaller ones; --json has all", "dim")


def _heading(text: str) -> None:
    say(f"\n{text}", "bold")


def _number(cycles: float) -> str:
    return f"{cycles:,.0f}"


def _cut(text: str, width: int = _SOURCE_WIDTH) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
