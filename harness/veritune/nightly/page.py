"""Write the HTML report of a results folder: one page, with no script and no outside file."""

import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jinja2

from veritune.nightly.history import CaseResult, History
from veritune.store.formats import Record
from veritune.store.rejects import latest_logs, read_rejects
from veritune.store.results import Results
from veritune.support import formatting
from veritune.targets.ascend.chips import chip
from veritune.targets.ascend.sim.estimate import CycleEstimate

_PLOT_WIDTH, _PLOT_HEIGHT = 110, 40  # of a chart, inside its axes, in pixels


def html(cases: Sequence[CaseResult], results: Results, history: History) -> str:
    """`cases` is empty for a folder that has only been tuned."""
    past = history.recent(len(cases))
    problems = list(history.problems)
    logs = latest_logs(results, problems.append)
    searches = [(header, read_rejects(path, results, problems.append)) for path, header in logs]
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
