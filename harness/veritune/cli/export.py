"""`veritune export`."""

import json
from pathlib import Path
from typing import Any

import click

from veritune import targets
from veritune.cli import flags
from veritune.cli.output import Reply
from veritune.cli.verify import report, verify_with_flags
from veritune.errors import InputError
from veritune.exports import backward as backwards
from veritune.exports import for_ascendc, for_frameworks
from veritune.kernels.verifier import VerifyResult
from veritune.lifting.lift import workload_for
from veritune.support import parsing
from veritune.support.files import write_together
from veritune.workloads import registry
from veritune.workloads.derived_backward import without_gradients

# The checks that were made, their summary, and the files to write if all passed.
Checked = tuple[list[VerifyResult], dict[str, Any], dict[str, str | bytes]]


@click.command()
@flags.one_kernel
@click.option(
    "--for",
    "framework",
    metavar="torch|mindspore|ascendc",
    help="Write a module with OP and its backward, or an Ascend C project.",
)
@click.option("--backward", metavar="OP", help="With --for: the op that gives the gradients.  [default: in OP's file]")
@click.option("--gradients", metavar="NAME,...", help="With --for: the inputs that get a gradient.")
@click.option("--out", "-o", metavar="DIR", default="export", show_default=True, help="The folder to write.")
def export(
    op: str, out: str, framework: str | None, backward: str | None, gradients: str | None, **given: Any
) -> Reply:
    """Verify the saved kernel of OP, then write it in a form that needs no Veritune."""
    if framework is not None:
        framework = parsing.choice(framework, "framework", ["torch", "mindspore", "ascendc"], {"pytorch": "torch"})
        if given["ascendc"]:
            raise InputError(
                "--for packages our own kernels. Leave it out to export your Ascend C with its tuned values"
            )
    if framework in ("torch", "mindspore"):
        results, summary, files = _module(op, given, framework, backward, gradients)
    elif backward or gradients:
        flag = "--backward" if backward else "--gradients"
        raise InputError(f"{flag} applies only with --for torch or --for mindspore")
    else:
        results, summary, files = _project(op, given) if framework else _kernel(op, given)
    summary["passed"] = passed = all(result.passed for result in results)
    files = files | {"verified.json": json.dumps({"version": 1} | summary, indent=1) + "\n"} if passed else {}
    if files:
        # The modules and manifests come last, since a program starts from those.
        write_together(Path(out), dict(sorted(files.items(), key=lambda file: file[0].endswith((".py", ".json")))))
    paths = [str(Path(out) / name) for name in files]
    for result in results:
        report(result, [("wrote", path) for path in paths or ["nothing"]] if result is results[-1] else [])
    return Reply(summary | {"files": paths}, 0 if passed else 1)


def _kernel(op: str, given: dict[str, Any]) -> Checked:
    result = verify_with_flags(op, given)
    built = result.passed and result.outcome.built
    files = result.target.export(result.suite.workload, result.config, built) if built else {}
    return [result], result.to_json(), files


def _module(op: str, given: dict[str, Any], framework: str, backward: str | None, gradients: str | None) -> Checked:
    if framework == "torch":  # a training job's batch changes
        given["any_rows"] = True
    op = without_gradients(registry.find(op)).spec
    names = [name.strip() for name in gradients.split(",")] if gradients is not None else []
    pairing = backwards.find(workload_for(op, **flags.of_workload(given)), backward, framework == "torch", names)
    forward = verify_with_flags(op, given)
    if not forward.passed:
        return [forward], forward.to_json(), {}
    same_target = {"target": forward.target.name, "config": None, "dim": None}
    gradient = verify_with_flags(pairing.workload.spec, given | same_target)
    files = for_frameworks.files(framework, forward, gradient, pairing) if gradient.passed else {}
    return [forward, gradient], forward.to_json() | {"backward": gradient.to_json()}, files


def _project(op: str, given: dict[str, Any]) -> Checked:
    given["target"] = given["target"] or "ascend-sim"
    given["chip"] = given["chip"] or (for_ascendc.DEFAULT_CHIP if given["target"] == "ascend-sim" else None)
    target = targets.select(given["target"], given["device"], chip=given["chip"])
    for_ascendc.require_support(workload_for(op, **flags.of_workload(given)), target)
    result = verify_with_flags(op, given)
    if not result.passed:
        return [result], result.to_json(), {}
    files, checks = for_ascendc.verified(result)
    found = [check.to_json() | {"command": None} for check in checks]  # it would name a temporary folder
    return [result, *checks], result.to_json() | {"ascendc": found}, files
