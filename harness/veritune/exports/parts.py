"""What the exports for every framework are made of."""

import inspect
from pathlib import Path
from typing import Any

import jinja2

from veritune.kernels.verifier import VerifyResult
from veritune.targets.ascend import sharing
from veritune.targets.ascend.card import cann
from veritune.targets.ascend.chips.chip import Chip, chips

Files = dict[str, str | bytes]


def render(template: str, context: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template).render(context, repr=repr)


def cpu_library(result: VerifyResult) -> tuple[bytes, str]:
    """The shared library of a CPU kernel's plain export, and the name of its function."""
    workload = result.suite.workload
    assert result.outcome.built is not None
    exported = result.target.export(workload, result.config, result.outcome.built)
    [library] = [data for data in exported.values() if isinstance(data, bytes)]
    return library, f"{workload.op.symbol}_run"


def for_card(chip: Chip) -> dict[str, Any]:
    """What a template needs to compile and launch kernels: the chips that can run them, and source to embed."""
    return {
        "chip": chip,
        "chip_flags": " ".join(cann.chip_flags(chip.arch)),
        "socs": [name for other in chips().values() if other.arch == chip.arch for name in other.soc_names],
        "embedded": [inspect.getsource(module).partition("\n\n")[2] for module in (sharing, cann)],  # no docstring
    }
