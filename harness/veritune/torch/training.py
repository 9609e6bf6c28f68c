"""The seeded training runs that `veritune parity` compares. Each returns its loss at every step."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from veritune import torch as ours
from veritune.torch import formulas, sharded

_LEARNING_RATE = 0.01
_OVERFLOW_EVERY = 25
_RANKS = 3  # so that the slices are uneven
_WEIGHT_BLOCKS = 16
_RIGHT_SHARE = 7 / 8  # of the rows, in the wrong gradient


@dataclass(frozen=True)
class TrainingRun:
    """One run's settings. With no `backend`, the loss is PyTorch's own. `head` is (batch, features, classes)."""

    loss: str
    backend: str | None
    steps: int
    seed: int
    wrong_gradient: bool = False
    results: Path | None = None
    head: tuple[int, int, int] = (256, 2048, 65536)

    def criterion(self, logits: Tensor, ids: Tensor, losses: ModuleType = ours) -> Tensor:
        hot = F.one_hot(ids, logits.shape[-1]).float() if self.loss in ("sigmoid_focal_loss", "kl_div") else ids
        if self.loss == "kl_div":
            logits, hot = logits.log_softmax(-1), 0.9 * hot + 0.1 / logits.shape[-1]
        if self.backend is None:
            return _PYTORCH_LOSSES[self.loss](logits, hot)
        if self.wrong_gradient:  # that of a kernel which drops its last rows
            logits.register_hook(lambda grad: grad * (torch.arange(len(grad)) < int(len(grad) * _RIGHT_SHARE))[:, None])
        return getattr(losses, self.loss)(logits, hot, reduction="mean", backend=self.backend)


_PYTORCH_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "focal_loss": formulas.focal_loss,
    "sigmoid_focal_loss": partial(formulas.sigmoid_focal_loss, reduction="mean"),
    "cross_entropy": F.cross_entropy,
    "kl_div": partial(F.kl_div, reduction="batchmean"),
}


def convnet(run: TrainingRun, scaled: bool = False, load: Path | None = None, save: Path | None = None) -> list[float]:
    """Train a small convnet. With `scaled`, it has a dynamic loss scale, and must skip a batch now and then."""
    ours.use_results(run.results)
    with torch.random.fork_rng():
        torch.manual_seed(run.seed)
        convolutions = nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.Tanh()
        model = nn.Sequential(*convolutions, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(72, 10))
        images, ids = torch.randn(32, 3, 10, 10), torch.randint(10, (32,))
    optimiser = torch.optim.Adam(model.parameters(), _LEARNING_RATE)
    scaler = torch.amp.GradScaler("cpu", init_scale=32, growth_interval=10, enabled=scaled)
    if load:
        weights, moments = torch.load(load)
        model.load_state_dict(weights)
        optimiser.load_state_dict(moments)

    def step(factor: float) -> float:
        optimiser.zero_grad()
        loss = run.criterion(model(images) + factor, ids)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss.item()

    curve = []
    for number in range(1, run.steps + 1):
        if scaled and number % _OVERFLOW_EVERY == 0:
            step(float("inf"))
        curve.append(step(0.0))
    if save:
        torch.save([model.state_dict(), optimiser.state_dict()], save)
    return curve


def resumed(run: TrainingRun) -> list[float]:
    """Save our run half way, and finish it in a new process. PyTorch's runs straight through."""
    if run.backend is None:
        return convnet(replace(run, steps=2 * run.steps))
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "checkpoint.pt"
        first = convnet(run, save=checkpoint)
        return first + _in_new_processes(convnet, [(run, False, checkpoint)])[0]


def head(run: TrainingRun, rank: int = 0, ranks: int = 1) -> list[float]:
    """Train a linear classifier. Its weights are drawn in blocks, so that a rank can draw just its slice."""
    ours.use_results(run.results)
    batch, features, classes = run.head
    draw = torch.Generator().manual_seed(run.seed)
    inputs, ids = torch.randn(batch, features, generator=draw), torch.randint(classes, (batch,), generator=draw)
    seeds = torch.randint(2**31, (_WEIGHT_BLOCKS,), generator=draw).tensor_split(ranks)[rank].tolist()
    blocks = (torch.randn(classes // _WEIGHT_BLOCKS, features, generator=draw.manual_seed(seed)) for seed in seeds)
    weights = torch.cat(list(blocks)).mul_(0.01).requires_grad_()
    optimiser = torch.optim.SGD([weights], _LEARNING_RATE, momentum=0.9)
    curve = []
    for _ in range(run.steps):
        optimiser.zero_grad()
        loss = run.criterion(F.linear(inputs, weights), ids, ours if ranks == 1 else sharded)
        loss.backward()
        optimiser.step()
        curve.append(loss.item())
    return curve


def sharded_head(run: TrainingRun) -> list[float]:
    if run.backend is None:
        return head(run)
    with tempfile.TemporaryDirectory() as folder:
        return _in_new_processes(_head_rank, [(run, rank, Path(folder) / "meeting") for rank in range(_RANKS)])[0]


def _head_rank(run: TrainingRun, rank: int, meeting: Path) -> list[float]:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # the ranks are all on this machine
    torch.set_num_threads(max(1, torch.get_num_threads() // _RANKS))
    dist.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=_RANKS)
    try:
        return head(run, rank, _RANKS)
    finally:
        dist.destroy_process_group()


def _in_new_processes(function: Callable[..., list[float]], calls: list[tuple[Any, ...]]) -> list[list[float]]:
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(function, *args) for args in calls]]
