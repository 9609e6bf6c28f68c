"""Write a run's verdict as JSON, JUnit XML and Markdown, beside the HTML page."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from veritune.nightly.history import CaseResult, History, exit_status
from veritune.nightly.page import html
from veritune.store.results import Results
from veritune.support import formatting
from veritune.support.files import write_atomically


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
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(value) for key, value in totals.items()}, name="veritune"
    )
    for case, kind in zip(cases, kinds, strict=True):
        test = ElementTree.SubElement(
            suite, "testcase", classname=case.target, name=_printable(case.name), time=str(case.seconds)
        )
        notes = _printable("; ".join(case.notes))
        if kind:
            ElementTree.SubElement(test, kind, type=case.status, message=notes).text = _printable(case.command)
        ElementTree.SubElement(test, "system-out").text = f"{case.duration} {notes}"
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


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
