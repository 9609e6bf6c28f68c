"""The manual is short, its links lead somewhere, and its page of figures names every benchmark."""

import re

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_benchmark_is_on_the_page_of_figures():
    figures = (ROOT / "docs/figures.md").read_text()
    scripts = [path.stem for path in ROOT.glob("benchmarks/*/*.py") if '__name__ == "__main__"' in path.read_text()]
    assert scripts
    assert [name for name in scripts if not re.search(rf"`(\w+\.)?{name}[` ]", figures)] == []


def test_the_manual_keeps_to_its_budget():
    assert sum(len(page.read_text().split()) for page in PAGES if page.name != "CHANGELOG.md") <= 24_000
