import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

from veritune import cli
from veritune.checking.compare import Comparison, Tolerance

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "veritune"]
SMALL_CPU = ["--target", "cpu", "--shape", "8,59,6"]


def run_here(arguments):
    out, errors = io.StringIO(), io.StringIO()
    with mock.patch.multiple(sys, stdout=out, __stdout__=out, stderr=errors):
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
    assert done.returncode == status, done.stdout + done.stderr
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


def assert_verified(workload, inputs, result):
    """Hold a result to the product's own rule."""
    flat = [a.reshape(workload.rows, -1) if a.shape == workload.shape else a.reshape(-1) for a in inputs]
    [(expected, scale)] = workload.op.expect(workload, flat)
    comparison = Comparison()
    comparison.add(
        "result", result.reshape(expected.shape), expected, Tolerance().allowed(expected, scale, result.dtype.name)
    )
    assert comparison.mismatches == 0, comparison.worst
