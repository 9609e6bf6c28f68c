"""A step whose divisor or attribute changes at every call, beside the same step with a constant one."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

import veritune.torch
from benchmarks.common import RESULTS, in_turns, seconds_per_call, table_header, table_row
from veritune import targets
from veritune.torch.nn import functional as ours

POSITIVES = [97.0, 61.0, 143.0, 88.0, 120.0, 75.0, 109.0]
SCHEDULE = [0.31 + step / 100 for step in range(50)]
Loss = Callable[[Tensor, Tensor, float], Tensor]
# Each row's loss of one number, its logits, the constant number, and the changing ones.
# The constant divisor is a power of two, since any other costs what a changing one does.
ROWS: dict[str, tuple[Loss, tuple[int, int], float, list[float]]] = {
    "`sigmoid_focal_loss / num_pos`": (
        lambda x, ids, n: ours.sigmoid_focal_loss(x, ids, reduction="sum") / n,
        (50000, 80),
        128.0,
        POSITIVES,
    ),
    "`focal_loss / num_pos`": (
        lambda x, ids, n: ours.focal_loss(x, ids, reduction="sum") / n,
        (69856, 6),
        128.0,
        POSITIVES,
    ),
    "`cross_entropy / num_pos`": (
        lambda x, ids, n: ours.cross_entropy(x, ids, reduction="sum") / n,
        (69856, 81),
        128.0,
        POSITIVES,
    ),
    "`focal_loss`, gamma against 2": (ours.focal_loss, (69856, 6), 2.0, SCHEDULE),
}


def seconds(loss: Loss, x: Tensor, ids: Tensor, numbers: Iterable[float]) -> float:
    coming = itertools.cycle(numbers)

    def step() -> None:
        torch.autograd.grad(loss(x, ids, next(coming)), x)

    for _ in range(5):  # builds, and lets the guess settle
        step()
    return seconds_per_call(step, 0.1)


def main() -> None:
    torch.manual_seed(0)
    veritune.torch.use_results(RESULTS)
    print(f"{targets.select('cpu').device}; PyTorch {torch.__version__}; times in ms\n")
    table_header("Loss", "Logits", "Constant", "Changing", "Ratio")
    for (name, (loss, shape, constant, changing)), dtype in itertools.product(ROWS.items(), ("float32", "bfloat16")):
        x, ids = (torch.randn(shape) * 3).to(getattr(torch, dtype)).requires_grad_(), torch.randint(shape[1], shape[:1])
        timer = partial(seconds, loss, x, ids)
        steady, varied = in_turns({0: partial(timer, [constant]), 1: partial(timer, changing)}).values()
        table_row(name, f"{shape} {dtype}", f"{steady * 1e3:.3g}", f"{varied * 1e3:.3g}", f"{varied / steady:.2f}")


if __name__ == "__main__":
    main()
