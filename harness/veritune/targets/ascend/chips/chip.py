"""The data file of each chip that this AKG can serve."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Chip:
    name: str
    soc_names: list[str]
    akg_section: str
    arch: str
    constants: dict[str, float]
    per_repeat: dict[str, list[float]]

    @property
    def cores(self) -> int:
        return int(self.constants["cores"])


@cache
def chips() -> dict[str, Chip]:
    """Every chip, by the name of its file."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.yaml")):
        data = yaml.safe_load(path.read_text())
        constants = {name: entry["value"] for name, entry in data["constants"].items()}
        per_repeat = {op: entry["value"] for entry in data["per_repeat"] for op in entry["ops"]}
        found[path.stem] = Chip(
            data["name"], data["soc_names"], data["akg_section"], data["arch"], constants, per_repeat
        )
    return found
