"""A Python function, held to an op's inputs and rule."""

import numpy as np
import pytest
import torch

import veritune as vt
from support import ROOT

HUBER = f"{ROOT}/tests/data/ascendc/ops.py:huber"
SMALL = {"shape": (33, 21), "dtype": "float32"}


def huber(pred, target, *, delta):
    size = np.abs(pred - target)
    return np.where(size <= delta, size * size / 2, delta * (size - delta / 2))


def test_a_function_of_arrays_gets_the_attributes_that_it_names():
    result = vt.verify(HUBER, kernel=huber, delta=0.7, **SMALL)
    assert result.passed and result.to_json()["origin"] == "the function huber"
    assert not vt.verify(HUBER, kernel=lambda a, b: huber(a, b, delta=1.5), delta=0.7, **SMALL).passed


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_function_of_tensors_is_given_tensors(dtype):
    def loss(pred, target, delta):
        return torch.nn.functional.huber_loss(pred.float(), target.float(), reduction="none", delta=delta).to(
            pred.dtype
        )

    assert vt.verify(HUBER, kernel=loss, shape=(33, 21), dtype=dtype).passed


def test_a_wrong_function_gets_the_usual_patterns_and_no_blame_on_a_compiler():
    def without_last_class(pred, target, delta):
        return huber(pred, target, delta=delta) * (np.arange(21) < 20)

    result = vt.verify(HUBER, kernel=without_last_class, **SMALL)
    assert result.mismatches and any("class" in words for words in result.shared) and result.blame is None
    assert "kernel=without_last_class" in result.command


def test_hard_inputs_catch_a_softmax_with_no_shift():
    def loss(logits, labels, shift=0):
        logits = logits - shift
        return np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), np.maximum(labels, 0)]

    def check(shift):
        def kernel(logits, labels, ignore_index):
            return np.where(labels == ignore_index, 0, loss(logits, labels, shift(logits)))

        return vt.verify(HUBER.replace(":huber", ":softmax_xent"), kernel=kernel, labels="index", **SMALL)

    assert check(lambda logits: logits.max(-1, keepdims=True)).passed
    assert not check(lambda logits: 0).passed


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda pred, target: 1 / 0, "the function raised ZeroDivisionError"),
        (lambda pred, target: None, "must return loss, and returned 0 values"),
        (lambda pred, target: pred.sum(-1), "returned loss with shape"),
        (lambda pred, target: np.abs(pred, out=pred), "input changed: the kernel wrote to pred"),
    ],
)
def test_a_function_that_misbehaves_fails_with_the_cause(kernel, fault):
    result = vt.verify(HUBER, kernel=kernel, **SMALL)
    assert not result.passed and fault in result.faults[0]
