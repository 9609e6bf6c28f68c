import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import brief
from veritune import cli
from veritune.checking.compare import Comparison
from veritune.checking.input_set import InputSet

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "veritune"]
BRIEF_COMMAND = [sys.executable, brief.__file__]
SMALL_CPU = ["--target", "cpu", "--shape", "8,59,6"]


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    """For the modules that import it: in this process, kernels are timed only briefly."""
    for constant in brief.CONSTANTS:
        monkeypatch.setattr(*constant)


def run_here(arguments):
    out, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(errors):
        status = cli.run(arguments)
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), errors.getvalue())


def veritune_cli(*args, status=0, env=None, command=None):
    """With `env` or `command` it is a new process. Otherwise it runs here, where the compilers are already loaded."""
    arguments = list(map(str, args))
    if env or command:
        environment = os.environ | (env or {})
        done = subprocess.run([*(command or COMMAND), *arguments], capture_output=True, text=True, env=environment)
    else:
        done = run_here(arguments)
    assert done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr
    return done


def cli_json(*args, **options):
    return json.loads(veritune_cli(*args, "--json", **options).stdout)


def write(name, text):
    path = Path(name)
    path.write_text(text)
    return path.absolute()


def records(folder="results"):
    return sorted(Path(folder).glob("tuned/*/*/*.json"))


def edit_record(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def logged_trials(folder="results"):
    """The whole lines after each log's header."""
    lines = [line for path in Path(folder).glob("logs/*/*/*.jsonl") for line in path.read_text().split("\n")[1:-1]]
    return [json.loads(line) for line in lines]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def focal_inputs(shape, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    labels = np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]
    return [array.astype(dtype) for array in (rng.normal(0, 3, shape), labels, rng.uniform(0.5, 2, shape[:-1]))]


def compare_outputs(workload, inputs, outputs):
    comparison = Comparison()
    comparison.add_set(InputSet.of(workload, inputs), list(map(np.asarray, outputs)))
    return comparison


def assert_verified(workload, inputs, result):
    """Hold a result to the product's own rule."""
    comparison = compare_outputs(workload, inputs, [result])
    assert comparison.mismatches == 0, comparison.worst
