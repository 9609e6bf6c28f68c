"""`veritune doctor`: what this machine can do, and how to mend what it cannot."""

import importlib.metadata
import platform
import subprocess
from collections.abc import Callable
from functools import partial

import click
from rich.text import Text

from veritune import targets
from veritune.cli.output import Reply, print_table
from veritune.errors import ToolchainError, VerituneError
from veritune.support import native
from veritune.support.files import cache_folder
from veritune.targets.base import Target


@click.command()
@click.option("--set-up", is_flag=True, help="Also fetch AKG now, if it is missing.")
def doctor(set_up: bool) -> Reply:
    """Check the toolchains and targets. Exits 3 if something that needs no card is broken."""
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "C++ compiler": _compiler,
        "cache": lambda: str(cache_folder()),
        **{f"target {name}": partial(_target, kind, set_up) for name, kind in targets.known().items()},
        **{f"extra {name}": partial(_extra, name) for name in ("torch", "ray")},
    }
    findings, rows = {}, []
    for name, check in checks.items():
        try:
            state, detail = "ok", check()
        except (_Absent, VerituneError) as error:
            state, detail = "absent" if isinstance(error, _Absent) else "broken", str(error)
        findings[name] = {"state": state, "detail": detail}
        rows.append((name, Text(state, {"ok": "green", "absent": "yellow", "broken": "red"}[state]), detail))
    print_table(("check", "state", "detail"), rows)
    is_broken = any(found["state"] == "broken" for found in findings.values())
    return Reply(findings, ToolchainError.exit_status if is_broken else 0)


class _Absent(Exception):
    """Something optional is not there."""


def _compiler() -> str:
    return subprocess.run([*native.compiler(), "--version"], capture_output=True, text=True).stdout.partition("\n")[0]


def _target(kind: type[Target], set_up: bool) -> str:
    if reason := kind.why_absent():
        raise _Absent(reason)
    if not set_up and not kind.is_set_up():
        raise _Absent("its compiler is fetched on first use, or now with --set-up")
    target = kind.locate()
    return f"{target.device}; {target.toolchain_fingerprint()['compiler']}; times are {target.time_kind}"


def _extra(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        raise _Absent(f'pip install ".[{name}]" in a checkout adds it') from None
