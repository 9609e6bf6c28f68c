"""Partial kernels for one rank's slice of the classes. `veritune.torch.sharded` joins them with per-row exchanges.

`top` is the whole row's largest logit, and `log_total` is `log sum exp(logits - top)` over the whole row.
"""

from functools import partial

import numpy as np
from focal import through_softmax

import veritune as vt
from veritune import Value
from veritune import reference as ref
from veritune.lang.focal import derivative_at, term_at

LOWEST = float(np.finfo(np.float32).min)


def statistics(logits: Value) -> tuple[Value, Value]:
    top = vt.maximum(vt.row_max(logits), LOWEST)  # a slice may be masked out altogether
    return top, vt.row_sum(vt.exp(logits - top))


def focal(logits: Value, labels: Value, top: Value, log_total: Value, *, gamma: float) -> tuple[Value, Value]:
    log_p = logits - top - log_total
    terms, derivatives = term_at(log_p, gamma, is_whole_row=False), derivative_at(log_p, gamma, is_whole_row=False)
    return vt.row_sum(vt.weighted(labels, terms)), vt.row_sum(vt.weighted(labels, derivatives))


def focal_grad(
    x: Value, labels: Value, top: Value, log_total: Value, w_sum: Value, grad: Value, *, gamma: float
) -> Value:
    log_p = x - top - log_total
    return through_softmax(log_p, vt.weighted(labels, derivative_at(log_p, gamma, is_whole_row=False)), w_sum, grad)


def statistics_reference(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top = np.maximum(logits.max(axis=-1), LOWEST)
    return top, np.exp(logits - top[:, None]).sum(axis=-1)


def log_p_reference(logits: np.ndarray, top: np.ndarray, log_total: np.ndarray) -> np.ndarray:
    return logits - top[:, None] - log_total[:, None]


def focal_reference(logits: np.ndarray, labels: np.ndarray, *row: np.ndarray, gamma: float) -> list[np.ndarray]:
    log_p = log_p_reference(logits, *row)
    terms = -ref.focal_factor(log_p, gamma) * log_p, ref.focal_slope(log_p, gamma)
    return [ref.times_labels(labels, term).sum(axis=-1) for term in terms]


def focal_grad_terms(logits: np.ndarray, labels: np.ndarray, *row: np.ndarray, gamma: float) -> list[np.ndarray]:
    top, log_total, w_sum, grad = row
    log_p = log_p_reference(logits, top, log_total)
    return [
        ref.times_labels(labels, ref.focal_slope(log_p, gamma)) * grad[:, None],
        -np.exp(log_p) * (w_sum * grad)[:, None],
    ]


def row_value(sample: vt.Sampler | None = None) -> vt.Argument:
    return vt.per_row(sample, dtype="float32")


LOGITS = {"logits": vt.logits(maskable=False)}
LABELLED = {**LOGITS, "labels": vt.labels(sliced=True)}
ROW = {
    "top": row_value(lambda rng, shape, logits: logits.max(axis=-1) + rng.choice([0, 0, 3], shape)),
    "log_total": row_value(lambda logits, top: np.logaddexp(0, np.log(np.exp(logits - top[:, None]).sum(axis=-1)))),
}
PerRow = partial(vt.Op, output_dtype="float32")

shard_statistics = PerRow(program=statistics, inputs=LOGITS, outputs=["top", "total"], reference=statistics_reference)
shard_log_softmax = vt.Op(
    program=lambda logits, top, log_total: logits - top - log_total,
    inputs=LOGITS | ROW,
    outputs=["log_probs"],
    reference=log_p_reference,
    scale=lambda *_: 1.0,
)
shard_row_sum = PerRow(
    program=vt.row_sum,
    inputs={"values": vt.per_element()},
    reference=lambda values: values.sum(axis=-1),
    scale=lambda values: np.abs(values).sum(axis=-1),
)
shard_log_softmax_grad = vt.Op(
    program=lambda logits, top, log_total, grad, grad_sum: grad - vt.exp(logits - top - log_total) * grad_sum,
    inputs=LOGITS | ROW | {"grad": vt.per_element(), "grad_sum": row_value()},
    outputs=["d_logits"],
    reference=lambda x, top, log_total, grad, total: grad - np.exp(log_p_reference(x, top, log_total)) * total[:, None],
    scale=lambda logits, top, log_total, grad, grad_sum: np.abs(grad),
)
shard_focal = PerRow(
    program=focal,
    inputs=LABELLED | ROW,
    outputs=["loss", "w_sum"],
    attributes={"gamma": vt.Attribute(2.0, 0, 32, run_time=(0, 32))},
    reference=focal_reference,
    scale=lambda logits, labels, *row, gamma: [np.abs(labels).sum(axis=-1)] * 2,
)
shard_focal_grad = vt.Op(
    program=focal_grad,
    inputs=LABELLED | ROW | {"w_sum": row_value(), "grad": row_value()},
    outputs=["d_logits"],
    attributes=shard_focal.attributes,
    reference=lambda *arrays, gamma: sum(focal_grad_terms(*arrays, gamma=gamma)),
    scale=lambda x, y, *row, gamma: np.abs(y * row[-1][:, None]) + np.abs(focal_grad_terms(x, y, *row, gamma=gamma)[1]),
)
shard_count_above = PerRow(
    program=lambda logits, threshold: vt.row_sum(vt.where(logits > threshold, 1.0, 0.0)),
    inputs=LOGITS | {"threshold": row_value(lambda logits: logits[:, 0])},
    reference=lambda logits, threshold: (logits > threshold[:, None]).sum(axis=-1, dtype=float),
    scale=lambda *_: 0.0,
)
