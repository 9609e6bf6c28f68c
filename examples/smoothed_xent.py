"""Cross entropy with label smoothing and z-loss. One kernel gives the loss and its gradient."""

import numpy as np

import veritune as vt
from veritune.reference import log_probabilities


def program(logits, labels, grad, *, smoothing, z_loss):
    labelled = -vt.row_sum(vt.weighted(labels, vt.log_softmax(logits)))
    uniform = vt.log(vt.softmax_total(logits)) - vt.row_mean(vt.shifted(logits))  # the mean of -log p
    loss = (1 - smoothing) * labelled + smoothing * uniform + z_loss * vt.logsumexp(logits) ** 2
    return loss, vt.gradient(loss, logits, grad)


def reference(logits, labels, grad, *, smoothing, z_loss):
    log_p = log_probabilities(logits)
    log_z = logits.max(axis=-1) - log_p.max(axis=-1)
    target = (1 - smoothing) * labels + smoothing / logits.shape[-1]
    loss = -(target * log_p).sum(axis=-1) + z_loss * log_z**2
    pull = target.sum(axis=-1) + 2 * z_loss * log_z
    return loss, grad[:, None] * (np.exp(log_p) * pull[:, None] - target)


smoothed_xent = vt.Op(
    program=program,
    reference=reference,
    inputs={"logits": vt.logits(maskable=False), "labels": vt.labels(), "grad": vt.per_row()},
    outputs=["loss", "d_logits"],
    attributes={"smoothing": vt.Attribute(0.1, minimum=0, maximum=1), "z_loss": vt.Attribute(1e-4, minimum=0)},
)
