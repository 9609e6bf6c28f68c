"""Forward plus backward through `veritune.torch`, beside the same loss in the frameworks. Targets are class ids."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional as F

import veritune.torch
from common import RESULTS, in_turns, inputs, seconds_per_call, shape_text, table_header, table_row


def torch_focal(x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    log_p = x.log_softmax(-1).gather(-1, ids[..., None])
    return -((1 - log_p.exp()) ** 2 * log_p).mean()


def jax_entropy(x: Any, ids: Any) -> Any:
    return (jax.nn.logsumexp(x, -1) - jax.numpy.take_along_axis(x, ids[:, None], -1)[:, 0]).mean()


def gradient(loss: Callable[..., torch.Tensor], x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(loss(x, ids), x)[0]


def race(name: str, shape: tuple[int, ...], theirs: Any, goal: str, with_jax: bool = False) -> None:
    logits, labels, _ = inputs(shape, "float32")
    x, ids = torch.from_numpy(logits).requires_grad_(), torch.from_numpy(labels.argmax(-1))
    losses = {
        "Veritune": getattr(veritune.torch, name),
        "PyTorch eager": theirs,
        "torch.compile": torch.compile(theirs),
    }
    steps: dict[str, Callable[[], Any]] = {key: partial(gradient, loss, x, ids) for key, loss in losses.items()}
    if with_jax:
        both, arrays = jax.jit(jax.value_and_grad(jax_entropy)), jax.device_put((logits, labels.argmax(-1)))
        steps["jax.jit"] = lambda: both(*arrays)[1].block_until_ready()
    expected = np.asarray(steps["PyTorch eager"]())
    for step in steps.values():
        np.testing.assert_allclose(np.asarray(step()), expected, rtol=1e-3, atol=1e-5 * np.abs(expected).max())
    times = in_turns({key: partial(seconds_per_call, step, 0.1) for key, step in steps.items()})
    for key, seconds in times.items():
        ours = key == "Veritune"
        table_row(
            f"{name} {shape_text(shape)}" if ours else "",
            key,
            f"{seconds * 1e3:.3g} ms",
            f"goal: {goal}" if ours else f"{seconds / times['Veritune']:.1f}x",
        )


def main() -> None:
    veritune.torch.use_results(RESULTS)
    table_header("loss", "contender", "time", "our lead")
    race("focal_loss", (8, 8732, 6), torch_focal, "5x over torch.compile")
    race("cross_entropy", (256, 65536), F.cross_entropy, "2x over all", with_jax=True)


if __name__ == "__main__":
    main()
