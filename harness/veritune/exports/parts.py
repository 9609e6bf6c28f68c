"""What every export is made of."""

from pathlib import Path
from typing import Any

import jinja2

Files = dict[str, str | bytes]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def render(template: str, context: dict[str, Any]) -> str:
    return _TEMPLATES.get_template(template).render(context, repr=repr)
