"""Losses from five libraries, forward plus backward on one thread: `fuse`, against `torch.compile` and eager PyTorch.

    python -m benchmarks.fusing.libraries [PART_OF_A_NAME ...]

It needs the `libraries` extra. All times are CPU time, with the workers', so other work on the machine matters little.
The first calls start from an empty cache, in one process, so only the first of all imports the compilers.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import psutil
import torch
from torch.utils._pytree import tree_leaves

import veritune.torch
from benchmarks.common import in_turns, table_header, table_row
from benchmarks.fusing.library_losses import LIBRARY_LOSSES, LibraryLoss
from veritune.torch import calls
from veritune.torch.fusing.owner import TOO_SMALL

_BATCH, _OTHER_BATCHES = 8, (6, 7)


class LossResult(NamedTuple):
    """`left` has the reasons for which full-size work ran in PyTorch. The last three are seconds for a step."""

    ran_a_kernel: bool
    left: list[str]
    first_call: float
    kernels: int
    later_kernels: int
    fused: float
    compiled: float
    eager: float


def _step(function: Callable[..., Any], inputs: tuple[Any, ...]) -> list[torch.Tensor]:
    results = tree_leaves(function(*inputs))
    return [*results, *torch.autograd.grad(results, tree_leaves(inputs)[0], list(map(torch.ones_like, results)))]


def _inputs(loss: LibraryLoss, batch: int) -> tuple[Any, ...]:
    torch.manual_seed(0)
    inputs = loss.inputs(batch)
    tree_leaves(inputs)[0].requires_grad_()
    return inputs


def _cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def _seconds(function: Callable[..., Any], inputs: tuple[Any, ...]) -> float:
    _step(function, inputs)  # it warms the caches
    start = time.thread_time()
    _step(function, inputs)
    return time.thread_time() - start


def _require_right(function: Callable[..., Any], plain: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
    for got, right in zip(_step(function, inputs), _step(plain, inputs), strict=True):
        torch.testing.assert_close(got, right, rtol=1e-3, atol=1e-4 * right.abs().max().item())


def measure(loss: LibraryLoss, rounds: int) -> LossResult:
    plain, inputs = loss.load(), _inputs(loss, _BATCH)
    fused = veritune.torch.fuse(plain)
    with mock.patch.object(calls, "_counts", Counter()):
        start = _cpu_seconds()
        _step(fused, inputs)
        first_call, kernels, report = _cpu_seconds() - start, len(fused.domains), veritune.torch.report()
    _require_right(fused, plain, inputs)
    ways = {"fused": fused, "compiled": torch.compile(plain, dynamic=False), "eager": plain}
    times = in_turns({name: partial(_seconds, way, inputs) for name, way in ways.items()}, rounds)
    for batch in _OTHER_BATCHES:
        _require_right(fused, plain, _inputs(loss, batch))
    torch.compiler.reset()
    reasons = [entry["why"] for entry in report if entry["why"] not in ("", TOO_SMALL)]
    left = [why for why in reasons if "in one piece" not in why]
    ran_a_kernel = any(entry["kernel"] for entry in report)
    return LossResult(ran_a_kernel, left, first_call, kernels, len(fused.domains) - kernels, **times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("names", nargs="*", default=[""])
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    results = []
    table_header("Loss", "Kernels", "First call, s", "`fuse`, ms", "Against `torch.compile`", "Against eager", "Left")
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, VERITUNE_CACHE=cache):
        for name, loss in LIBRARY_LOSSES.items():
            if any(part in name for part in options.names):
                results.append(x := measure(loss, options.rounds))
                kernels = f"{x.kernels}, then {x.later_kernels} more" if x.later_kernels else x.kernels
                gains = f"{x.compiled / x.fused:.2f}x", f"{x.eager / x.fused:.2f}x"
                table_row(name, kernels, f"{x.first_call:.1f}", f"{x.fused * 1e3:.2f}", *gains, "; ".join(x.left))
    whole, first_calls = sum(x.ran_a_kernel and not x.left for x in results), [x.first_call for x in results]
    print(f"\nKernels for all full-size work: {whole} of {len(results)} ({whole / len(results):.0%})")
    print(f"Against torch.compile: {statistics.geometric_mean(x.compiled / x.fused for x in results):.2f}x")
    leads = [x.eager / x.fused for x in results]
    print(f"Against eager: {statistics.geometric_mean(leads):.2f}x, and at least {min(leads):.2f}x")
    print(f"First call: a median of {statistics.median(first_calls):.1f} s, and at most {max(first_calls):.1f} s")
    print(f"Built again for another batch size: {sum(x.later_kernels > 0 for x in results)}")


if __name__ == "__main__":
    main()
