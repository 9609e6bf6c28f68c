"""`veritune export`."""

import json
from pathlib import Path
from typing import Any

import click

from veritune import api
from veritune.cli import flags
from veritune.cli.output import console, print_json
from veritune.cli.verify import report, verify_with_flags
from veritune.errors import InputError
from veritune.exports import backward as backwards
from veritune.exports import for_ascendc, for_mindspore, for_torch
from veritune.lifting.lift import workload_for
from veritune.support import parsing
from veritune.support.files import write_together
from veritune.workloads import registry
from veritune.workloads.derived_backward import without_gradients

_PACKAGES = {"torch": for_torch.files, "mindspore": for_mindspore.files}


@click.command()
@click.argument("op")
@flags.workload
@flags.target
@flags.config
@flags.dim
@click.option(
    "--for",
    "framework",
    metavar="torch|mindspore|ascendc",
    help="Write a module with OP and its backward, or an Ascend C project.",
)
@click.option("--backward", metavar="OP", help="With --for: the op that gives the gradients.  [default: in OP's file]")
@click.option("--gradients", metavar="NAME,...", help="With --for: the inputs that get a gradient.")
@click.option("--out", "-o", metavar="DIR", default="export", show_default=True, help="The folder to write.")
@flags.checking
@flags.results
@flags.as_json
def export(
    op: str, out: str, as_json: bool, framework: str | None, backward: str | None, gradients: str | None, **given: Any
) -> int:
    """Verify the saved kernel of OP, then write it in a form that needs no Veritune."""
    pairing = None
    if framework is not None:
        framework = parsing.choice(framework, "framework", [*_PACKAGES, "ascendc"], {"pytorch": "torch"})
        if given["ascendc"]:
            raise InputError(
                "--for packages our own kernels. Leave it out to export your Ascend C with its tuned values"
            )
    if framework in _PACKAGES:
        if framework == "torch":  # a training job's batch changes
            given["any_rows"] = True
        op = without_gradients(registry.find(op)).spec
        forward = workload_for(op, **flags.take_workload(dict(given)))
        names = [name.strip() for name in gradients.split(",")] if gradients is not None else []
        pairing = backwards.find(forward, backward, framework == "torch", names)
    elif backward or gradients:
        raise InputError(
            f"{'--backward' if backward else '--gradients'} applies only with --for torch or --for mindspore"
        )

    if framework == "ascendc":
        given["target"] = given["target"] or "ascend-sim"
        given["chip"] = given["chip"] or (for_ascendc.DEFAULT_CHIP if given["target"] == "ascend-sim" else None)
        target = api.select_target(given["target"], given["device"], chip=given["chip"])
        for_ascendc.require_support(workload_for(op, **flags.take_workload(dict(given))), target)
    result = verify_with_flags(op, dict(given))
    results, summary = [result], result.to_json()
    if pairing and result.passed:
        same_target = {"target": result.target.name, "config": None, "dim": None}
        results.append(verify_with_flags(pairing.workload.spec, given | same_target))
        summary |= {"backward": results[-1].to_json(), "passed": results[-1].passed}

    files: dict[str, str | bytes] = {}
    if framework == "ascendc" and result.passed:
        project, checks = for_ascendc.verified(result)
        results += checks
        found = [each.to_json() | {"command": None} for each in checks]  # it would name a temporary folder
        summary |= {"ascendc": found, "passed": all(each.passed for each in checks)}
    if summary["passed"] and result.outcome.built:
        if framework == "ascendc":
            files = project
        elif pairing and framework:
            files = _PACKAGES[framework](result, results[-1], pairing)
        else:
            files = result.target.export(result.suite.workload, result.config, result.outcome.built)
        files["verified.json"] = json.dumps({"version": 1} | summary, indent=1) + "\n"
        # The modules and manifests come last, since a program starts from those.
        write_together(Path(out), dict(sorted(files.items(), key=lambda file: file[0].endswith((".py", ".json")))))
    paths = [str(Path(out) / name) for name in files]
    for each in results:
        report(
            console(as_json), each, [("wrote", path) for path in paths or ["nothing"]] if each is results[-1] else []
        )
    if as_json:
        print_json(summary | {"files": paths})
    return 0 if summary["passed"] else 1
