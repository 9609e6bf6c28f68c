"""The edits that AKG's CCE source needs before a chip's compiler takes it."""

from pathlib import Path

from veritune.targets.ascend.akg import additions
from veritune.targets.ascend.chips import dialect
from veritune.targets.ascend.chips.chip import Chip


def finish(cce: str, chip: Chip) -> str:
    return dialect.adapt(additions.complete(cce), chip.arch)


def as_source(chip: Chip) -> str:
    """Python text that defines `finish(cce)` for an export, which must not need Veritune."""
    parts = [
        Path(str(module.__file__)).read_text(encoding="utf-8").partition("\n\n")[2] for module in (dialect, additions)
    ]
    return "\n\n".join([*parts, f"def finish(cce):\n    return adapt(complete(cce), {chip.arch!r})\n"])
