"""The HTML report, on the records that the project ships."""

import html
import re
from pathlib import Path

from support import ROOT, veritune_cli
from veritune.store.results import Results


def test_each_row_names_its_own_baseline_and_shows_floors_and_cores():
    veritune_cli("report", "--results", ROOT / "results", "--out", "report.html")
    page = html.unescape(Path("report.html").read_text()).partition("Tuned kernels")[2]
    records = [record for _, record in Results(ROOT / "results").records(print)]
    for name in ("AKG's automatic tiling", "our default config"):
        expected = sum(record.baseline_name == name and bool(record.speed_up) for record in records)
        assert page.count(f'<div class="quiet">{name}</div>') == expected > 0
    cores = re.findall(r'"number">\d+\.\d\s+<td class="number">(\d+) of (\d+)', page)
    assert len(cores) == sum(record.estimate is not None for record in records)
    assert all(0 < int(used) <= int(available) for used, available in cores)
