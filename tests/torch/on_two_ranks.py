"""Two processes on loopback train a patched model under DDP and FSDP2, beside the same model without the patch."""

import os
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from small_models import gradients, model_and_batch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import veritune.torch as vt


def sharded(model, head_apart=False):
    is_tied = model.lm_head.weight is model.model.embed_tokens.weight
    for part in (*model.model.layers, *([model.lm_head] if head_apart and not is_tied else [])):
        fully_shard(part, reshard_after_forward=True)
    return fully_shard(model, reshard_after_forward=True)


WRAPPERS = [
    DistributedDataParallel,
    partial(DistributedDataParallel, find_unused_parameters=True),
    partial(DistributedDataParallel, static_graph=True),
    sharded,
    partial(sharded, head_apart=True),
]


def train(name, wrap, reads):
    model, batch = model_and_batch(name)
    batch = {key: tokens.roll(dist.get_rank(), 1) for key, tokens in batch.items()}
    wrapped, seen = wrap(model), []
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimiser.zero_grad()
        output = wrapped(**batch)
        (output.loss + output.logits.square().mean() if reads else output.loss).backward()
        optimiser.step()
        seen += [
            output.loss,
            *(x.to_local() if isinstance(x, DTensor) else x.clone() for x in gradients(model).values()),
        ]
    return seen


def check(name, wrap):
    for reads in (False, True):
        vt.calls._counts.clear()
        patched = train(name, lambda model: wrap(vt.patch(model)), reads)
        torch.testing.assert_close(patched, train(name, wrap, reads), rtol=1e-4, atol=1e-5)
        assert reads or vt.report() == [{"name": "linear_cross_entropy", "calls": 2, "kernel": True, "why": ""}]
    os.write(1, b"matched\n")


def main(rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", Path("meeting").absolute().as_uri(), timedelta(minutes=4), world_size=2, rank=rank)
    for name in ("LlamaForCausalLM", "Gemma2ForCausalLM"):
        for wrap in WRAPPERS:
            check(name, wrap)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
