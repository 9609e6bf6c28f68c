"""The chips that Veritune serves. Each data file here describes one generation and lists its parts."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from veritune.errors import InputError

DEFAULT = "ascend910"


@dataclass(frozen=True)
class Chip:
    """`instructions` has the dtypes of each CCE name, `rules` what the generations do differently."""

    soc_names: list[str]
    generation: str
    akg_section: str
    arch: str
    saturates: bool
    instructions: dict[str, list[str]]
    rules: dict[str, int]
    constants: dict[str, float]
    per_repeat: dict[str, list[float]]

    @property
    def key(self) -> str:
        return self.soc_names[0].lower()

    @property
    def name(self) -> str:
        return self.soc_names[0].replace("Ascend", "Ascend ")

    @property
    def cores(self) -> int:
        return int(self.constants["cores"])

    def has(self, instruction: str, dtype: str | None = None) -> bool:
        """`instruction` is a name in CCE source, as `vcmax` or `vconv_f322bf16r`."""
        dtypes = self.instructions.get(instruction)
        return dtypes is not None and (dtype is None or not dtypes or dtype in dtypes)


@cache
def chips() -> dict[str, Chip]:
    """Every chip, by its key."""
    paths = sorted(Path(__file__).parent.glob("*.yaml"))
    files = {path.stem: yaml.load(path.read_text(), yaml.CSafeLoader) for path in paths}
    for generation in files.values():
        lender = files.get(generation.get("borrows"), generation)
        generation["constants"] = lender["constants"] | generation["constants"]
        generation["per_repeat"] = lender["per_repeat"]
    found = [_part(generation, part) for generation in files.values() for part in generation["parts"]]
    return {chip.key: chip for chip in found}


def find(name: object = None) -> Chip:
    """The chip of this SoC name, in any case and with or without "Ascend". With no name, the default."""
    wanted = _plain(DEFAULT if name is None else str(name))
    for chip in chips().values():
        if wanted in map(_plain, chip.soc_names):
            return chip
    raise InputError(f"unknown chip {name!r}. The known chips are {known_names()}")


def known_names() -> str:
    generations: dict[str, list[str]] = {}
    for chip in chips().values():
        generations.setdefault(chip.generation, []).extend(name.removeprefix("Ascend") for name in chip.soc_names)
    return " and ".join(f"{', '.join(names)} ({generation})" for generation, names in generations.items())


def _plain(name: str) -> str:
    # Without underscores, because YAML reads 910_9391 as the number 9109391.
    return name.lower().replace(" ", "").replace("_", "").removeprefix("ascend")


def _part(generation: dict[str, Any], part: dict[str, Any]) -> Chip:
    constants = {name: entry["value"] for name, entry in generation["constants"].items()}
    constants |= {name: value for name, value in part.items() if name not in ("names", "akg_section")}
    constants["chip_bytes_per_cycle"] = constants["memory_gb_per_second"] * 1000 / constants["clock_mhz"]
    constants["sustained_bytes_per_cycle"] = constants["chip_bytes_per_cycle"] * constants["memory_efficiency"]
    constants["l2_bytes_per_cycle"] = constants["l2_gb_per_second"] * 1000 / constants["clock_mhz"]
    instructions = {op: entry.get("types", []) for entry in generation["instructions"] for op in entry["ops"]}
    for conversion, suffixes in generation["conversions"].items():
        instructions |= {f"vconv_{conversion}{suffix.strip('_')}": [] for suffix in suffixes}
    return Chip(
        soc_names=part["names"],
        generation=generation["generation"],
        akg_section=part["akg_section"],
        arch=generation["arch"],
        saturates=generation["saturates"],
        instructions=instructions,
        rules={name: entry["value"] for name, entry in generation["rules"].items()},
        constants=constants,
        per_repeat={op: entry["value"] for entry in generation["per_repeat"] for op in entry["ops"]},
    )


chips()  # read on import, so that a fork server does it once for all its jobs
