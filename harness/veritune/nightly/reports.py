"""Write a run's verdict as JSON, JUnit XML, Markdown and one HTML page, with no script and no outside file."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast
from xml.etree.ElementTree import Element, SubElement, tostring

import jinja2

from veritune.nightly.history import CaseResult, History, exit_status
from veritune.store.formats import Record
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically
from veritune.targets.ascend.chips import chip
from veritune.targets.ascend.sim.estimate import CycleEstimate

_PLOT_WIDTH, _PLOT_HEIGHT = 110, 40  # of a chart, inside its axes, in pixels


def as_json(cases: Sequence[CaseResult], seed: int) -> dict[str, Any]:
    return {
        "version": CaseResult.VERSION,
        "passed": exit_status(cases) == 0,
        "seed": seed,
        "statuses": Counter(case.status for case in cases),
        "cases": [case.model_dump(exclude={"version", "run", "shape_list"}) for case in cases],
    }


def write_all(folder: Path, cases: Sequence[CaseResult], seed: int, results: Results, history: History) -> None:
    write_atomically(folder / "nightly.json", json.dumps(as_json(cases, seed), indent=1) + "\n")
    write_atomically(folder / "junit.xml", junit(cases))
    write_atomically(folder / "summary.md", markdown(cases, seed))
    write_atomically(folder / "report.html", html(cases, results, history))


def junit(cases: Sequence[CaseResult]) -> bytes:
    kinds = [_junit_kind(case) for case in cases]
    totals = {"tests": len(cases), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    totals |= {"skipped": kinds.count("skipped"), "time": round(sum(case.seconds for case in cases))}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {key: str(value) for key, value in totals.items()}, name="veritune")
    for case, kind in zip(cases, kinds, strict=True):
        test = SubElement(suite, "testcase", classname=case.target, name=_printable(case.name), time=str(case.seconds))
        notes = _printable("; ".join(case.notes))
        if kind:
            SubElement(test, kind, type=case.status, message=notes).text = _printable(case.command)
        SubElement(test, "system-out").text = f"{case.duration} {notes}"
    return tostring(root, "utf-8", xml_declaration=True)


def markdown(cases: Sequence[CaseResult], seed: int) -> str:
    failed = [case for case in cases if case.failed]
    tally = formatting.counts(Counter(case.status for case in cases))
    lines = [f"# Veritune nightly: {'failed' if failed else 'passed'}", "", f"{tally}. Seed {seed}.", ""]
    for case in failed:
        lines += [f"## {case.verdict}: {_plain(case.name)} on {case.target}", ""]
        lines += [f"- {_plain(note)}" for note in case.notes]
        lines += ["", "Reproduce it:", "", f"    {_printable(case.command)}", ""]
    lines += ["| Case | Target | Status | Time | Change | Speed-up | Note |", "|---|---|---|--:|--:|--:|---|"]
    for case in cases:
        cells = [_plain(case.name), case.target, case.verdict, case.duration, formatting.change(case.change)]
        lines.append(f"| {' | '.join([*cells, formatting.ratio(case.speed_up), _plain('; '.join(case.notes))])} |")
    return "\n".join(lines) + "\n"


def _junit_kind(case: CaseResult) -> str | None:
    if case.failed:
        return "error" if case.status in ("error", "unavailable") else "failure"
    return None if case.status == "passed" else "skipped"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _plain(text: str) -> str:
    """Escape whatever Markdown or HTML would act on."""
    escaped = _printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|#!~$@]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", escaped)


def html(cases: Sequence[CaseResult], results: Results, history: History) -> str:
    """`cases` is empty for a folder that has only been tuned."""
    past = history.recent(len(cases))
    problems = list(history.problems)
    logs = results.latest_logs(problems.append)
    searches = [(header, results.rejects(path, problems.append)) for path, header in logs]
    records = [record for _, record in results.records(problems.append)]
    rejects: Counter[tuple[str, str]] = Counter()
    for record in records:
        if record.search:
            rejects.update({(record.target, cause): count for cause, count in record.search.rejects.items()})
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("report.html.j2").render(
        cases=cases,
        tally=formatting.counts(Counter(case.status for case in cases)),
        past=past,
        searches=[(header, found) for header, found in searches if found],
        records=records,
        rejects=rejects.most_common(),
        problems=problems,
        plot=(_PLOT_WIDTH, _PLOT_HEIGHT),
        formatting=formatting,
        polyline=_polyline,
        skyline=_skyline,
        cores=_cores,
    )


def _cores(record: Record) -> str:
    """The threads of a CPU kernel, or the simulated cores that a kernel's widest launch keeps busy."""
    if record.estimate is None:
        return str(record.config.get("threads", "-") or "all")
    estimate = cast(CycleEstimate, record.estimate)
    available = chip.find(estimate.get("chip")).cores
    return f"{min(max(estimate['blocks']), available)} of {available}"


def _polyline(points: Sequence[tuple[float, float]], last_x: float, steps: bool) -> str:
    """Scale points into a chart. Its vertical axis starts at 0, so that noise looks small."""
    if steps:
        ends = [x for x, _ in points[1:]] + [last_x]
        points = [corner for (x, y), end in zip(points, ends, strict=True) for corner in ((x, y), (end, y))]
    top = max(y for _, y in points) or 1
    scaled = [((x - 1) / max(last_x - 1, 1) * _PLOT_WIDTH, (1 - y / top) * _PLOT_HEIGHT) for x, y in points]
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in [*scaled, scaled[-1]])  # twice, so that a lone point shows


def _skyline(digits: str) -> str:
    """An outline as high as each digit, and one pixel wide for each."""
    steps = [f"V-{digit}h{len(list(run))}" for digit, run in itertools.groupby(digits)]
    return f"M0 0{''.join(steps)}V0Z"
