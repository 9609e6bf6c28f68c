"""Train one seeded model twice, with our kernels and with PyTorch's own loss, and compare the loss curves."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from veritune import targets
from veritune.errors import InputError
from veritune.support.files import write_atomically
from veritune.torch import training
from veritune.workloads.options import LOSSES

TOLERANCE = 1e-4
_TRAINERS: dict[str, Callable[[training.TrainingRun], list[float]]] = {
    "convnet": training.convnet,
    "resume": training.resumed,
    "loss-scale": partial(training.convnet, scaled=True),
    "head": training.head,
    "sharded-head": training.sharded_head,
}


@dataclass(frozen=True)
class CurveComparison:
    model: str
    loss: str
    target: str
    ours: list[float]
    pytorch: list[float]

    @property
    def differences(self) -> np.ndarray:
        return np.nan_to_num(np.abs(np.subtract(self.ours, self.pytorch)), nan=math.inf, posinf=math.inf)

    @property
    def max_difference(self) -> float:
        return float(self.differences.max())

    @property
    def passed(self) -> bool:
        return self.max_difference <= TOLERANCE

    def to_json(self) -> dict[str, Any]:
        curves = {name: [x if math.isfinite(x) else None for x in getattr(self, name)] for name in ("ours", "pytorch")}
        difference = self.max_difference if math.isfinite(self.max_difference) else None
        return vars(self) | curves | {"passed": self.passed, "max_difference": difference}


def losses_of(model: str) -> Sequence[str]:
    return ("focal_loss", "cross_entropy") if model.endswith("head") else LOSSES


def compare(
    model: str,
    loss: str,
    target: str = "cpu",
    steps: int | None = None,
    seed: int = 0,
    wrong_gradient: bool = False,
    results: Path | None = None,
    **size: tuple[int, int, int],
) -> CurveComparison:
    """Train with both losses. `head=(batch, features, classes)` shrinks a head from its ResNet-50 size."""
    if loss not in losses_of(model):
        raise InputError(f"{model} takes {' or '.join(losses_of(model))}, not {loss}")
    chosen = targets.select(target)
    if model == "loss-scale" and not chosen.non_finite:
        raise InputError(f"loss-scale feeds the loss infinite logits, which lie outside the domain of {chosen.name}")
    steps = steps or (5 if model.endswith("head") else 100)
    run = training.TrainingRun(loss, chosen.name, steps, seed, wrong_gradient, results, **size)
    train = _TRAINERS[model]
    return CurveComparison(model, loss, chosen.name, train(run), train(replace(run, backend=None)))


def plot(comparisons: Sequence[CurveComparison], path: Path) -> None:
    figure = Figure((max(5.0, 3.4 * len(comparisons)), 5.4), layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise InputError(f"cannot write a chart as {path.name}: end its name with .png, .svg or .pdf")
    figure.suptitle(f"Loss-curve parity: {comparisons[0].model}, with our kernels on {comparisons[0].target}")
    panels = figure.subplots(2, len(comparisons), squeeze=False, sharex=True)
    for comparison, curves, gaps in zip(comparisons, *panels, strict=True):
        steps = range(1, len(comparison.ours) + 1)
        curves.plot(steps, comparison.pytorch, linewidth=4, color="0.75", label="PyTorch")
        curves.plot(steps, comparison.ours, linewidth=1.2, label="Veritune")
        curves.set(title=f"{comparison.loss}: {'passed' if comparison.passed else 'FAILED'}", ylabel="loss")
        gaps.semilogy(steps, np.maximum(comparison.differences, 1e-10), linewidth=1)
        gaps.axhline(TOLERANCE, color="tab:red", linestyle="--", label="limit")
        gaps.set(xlabel="step", ylabel="difference")
    for panel in panels[:, 0]:
        panel.legend()
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=110)
    write_atomically(path, image.getvalue())
