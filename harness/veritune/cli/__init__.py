"""The command line. Each command reads its flags, calls the library and prints; none holds logic of its own."""

import gc
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from types import FrameType
from typing import Any, TextIO

import click

from veritune import __version__
from veritune.cli import card, doctor, explain, export, flags, nightly, parity, replay, saved, tune, verify
from veritune.cli.output import STOPPED, Reply, complain
from veritune.errors import InputError, StoreError, VerituneError
from veritune.nightly.case import as_error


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
    *(saved.list_results, saved.show, saved.rejects, saved.changed, doctor.doctor, replay.replay, parity.parity),
):
    commands.add_command(flags.as_json(_command))


def main() -> None:
    gc.freeze()  # or every collection, and those at exit, would scan all that has been imported
    signals = [signal.SIGINT]

    def interrupt(number: int, _: FrameType | None) -> None:
        signals.append(signal.Signals(number))
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    (output, raw), (sys.stderr, _) = _never_raising(sys.stdout), _never_raising(sys.stderr)
    sys.stdout = output
    try:
        status = run(sys.argv[1:])
    except (click.Abort, KeyboardInterrupt):
        status = STOPPED
    if status == STOPPED:
        complain("stopped")
        status = 128 + signals[-1]
    output.flush()
    sys.stdout = sys.stderr  # for what a library prints at exit
    if raw.failure:
        complain(f"error: cannot write standard output: {raw.failure.strerror}; the results are saved all the same")
        status = status or StoreError.exit_status
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    as_json = "--json" in arguments
    # Whatever the command, Ray or a user's op prints must not land in the JSON.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        reply = _invoke(arguments)
    if as_json and reply.json is not None:
        print(json.dumps(reply.json, indent=1))
    return reply.status


def _invoke(arguments: Sequence[str]) -> Reply:
    try:
        # After --help or --version, click gives 0.
        return commands.main(arguments, prog_name="veritune", standalone_mode=False) or Reply(None)
    except click.exceptions.NoArgsIsHelpError as usage:
        usage.show()
        return Reply(None, usage.exit_code)
    except click.ClickException as misuse:
        error: VerituneError = InputError(f"{misuse.format_message()} (see --help)")
    except (VerituneError, MemoryError) as raised:
        error = as_error(raised)
    complain(f"error: {error}")
    return Reply({"error": str(error), "exit_status": error.exit_status}, error.exit_status)


class _QuietFile(io.FileIO):
    """Drops what cannot be written. A reader that has left, such as `head`, is no `failure`; a full disk is one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            pass
        except OSError as error:
            self.failure = error
        return len(data)


def _never_raising(stream: TextIO | None) -> tuple[TextIO, _QuietFile]:
    """Replace `stream`, which is None if the shell has closed it, so that a failed print cannot lose a result."""
    raw = _QuietFile(stream.fileno(), "w", closefd=False) if stream else _QuietFile(os.devnull, "w")
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True), raw
