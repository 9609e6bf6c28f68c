"""The command line. Each command reads its flags, calls the library and prints; none holds logic of its own."""

import signal
import sys
from collections.abc import Sequence
from types import FrameType

import click

from veritune import __version__
from veritune.cli import card, changed, doctor, explain, export, nightly, parity, rejects, replay, saved, tune, verify
from veritune.cli.output import complain, print_json
from veritune.cli.streams import never_raising
from veritune.errors import InputError, StoreError, VerituneError


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": lambda t: t.replace("_", "-")}
)
@click.version_option(__version__)
def commands() -> None:
    """Tune loss kernels, and save only what has been verified.

    Exit status: 0 fine; 1 a wrong kernel, no valid candidate or a regression; 2 bad input; 3 a missing
    toolchain or device.
    """


for _command in (
    *(tune.tune, verify.verify, explain.explain, export.export, card.check_card, nightly.nightly, nightly.report),
    *(saved.list_results, saved.show, rejects.rejects, changed.changed, doctor.doctor, replay.replay, parity.parity),
):
    commands.add_command(_command)


def main() -> None:
    signals = [signal.SIGINT]

    def interrupt(number: int, _: FrameType | None) -> None:
        signals.append(signal.Signals(number))
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    (output, raw), (sys.stderr, _) = never_raising(sys.stdout), never_raising(sys.stderr)
    sys.stdout = sys.__stdout__ = output  # type: ignore[misc, assignment]
    arguments = sys.argv[1:]
    if "--json" in arguments:  # whatever Ray or a user's op prints must not land in the JSON
        sys.stdout = sys.stderr
    try:
        status = run(arguments)
    except (click.Abort, KeyboardInterrupt):
        complain("stopped")
        status = 128 + signals[-1]
    output.flush()
    if raw.failure:
        complain(f"error: cannot write standard output: {raw.failure.strerror}; the results are saved all the same")
        status = status or StoreError.exit_status
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        return commands.main(arguments, prog_name="veritune", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as usage:
        usage.show()
        return usage.exit_code
    except click.ClickException as misuse:
        error: VerituneError = InputError(f"{misuse.format_message()} (see --help)")
    except VerituneError as raised:
        error = raised
    except MemoryError:
        error = InputError("out of memory: try a smaller shape")
    complain(f"error: {error}")
    if "--json" in arguments:
        print_json({"error": str(error), "exit_status": error.exit_status})
    return error.exit_status
