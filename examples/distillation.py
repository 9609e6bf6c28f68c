"""Distillation: `temperature ** 2 * KL(teacher || student)` of softened logits, and the student's gradient."""

import numpy as np

import veritune as vt
from veritune.reference import log_probabilities


def program(student, teacher, grad, *, temperature):
    # Shifting first keeps the differences between large logits from being rounded away.
    s, t = vt.shifted(student) * (1 / temperature), vt.shifted(teacher) * (1 / temperature)
    s_total, t_total = vt.row_sum(vt.exp(s)), vt.row_sum(vt.exp(t))
    loss = temperature**2 * (vt.row_sum(vt.exp(t) * (t - s)) / t_total + vt.log(s_total / t_total))
    return loss, vt.gradient(loss, student, grad)


def reference(student, teacher, grad, *, temperature):
    log_q, log_p = log_probabilities(student / temperature), log_probabilities(teacher / temperature)
    loss = temperature**2 * (np.exp(log_p) * (log_p - log_q)).sum(axis=-1)
    return loss, temperature * grad[:, None] * (np.exp(log_q) - np.exp(log_p))


distillation = vt.Op(
    program=program,
    reference=reference,
    inputs={"student": vt.logits(maskable=False), "teacher": vt.logits(maskable=False), "grad": vt.per_row()},
    outputs=["loss", "d_student"],
    attributes={"temperature": vt.Attribute(3.0, minimum=0.1, maximum=100)},
)
