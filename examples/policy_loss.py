"""The clipped policy loss of PPO and GRPO, for each token. docs/tutorial.md takes it to an exported kernel."""

import numpy as np
import torch

import veritune as vt


def clipped_policy_loss(logits, ids, old_log_prob, advantage):
    log_prob = logits.float().log_softmax(-1).gather(-1, ids[:, None])[:, 0]
    ratio = (log_prob - old_log_prob).clamp(-20, 20).exp()
    return torch.maximum(-advantage * ratio, -advantage * ratio.clamp(0.8, 1.2))


def token_ids(rng, shape, logits):
    return rng.integers(0, logits.shape[1], shape)


def near_the_log_prob(rng, shape, logits, ids):
    """A policy moves little in a step, so that ratios fall on both sides of the clip."""
    log_p = torch.tensor(np.asarray(logits, np.float64)).log_softmax(-1).numpy()
    return log_p[np.arange(len(ids)), ids] + rng.normal(0, 0.3, shape)


policy_loss = vt.TorchOp(
    compute=clipped_policy_loss,
    inputs={
        "logits": vt.logits(within=100),
        "ids": vt.per_row(token_ids, dtype="int64"),
        "old_log_prob": vt.per_row(near_the_log_prob, dtype="float32"),
        "advantage": vt.per_row(lambda rng, shape: rng.normal(0, 1, shape), dtype="float32"),
    },
)
