"""See tensors of any shape as tables of rows and classes. A size is a SymPy expression, since a batch's may vary."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

Size = Any
Shape = tuple[Size, ...]
ONE = sympy.Integer(1)


class Frame(NamedTuple):
    """A full tensor is (outer, classes, inner) once its axes are merged. Its rows are the outer and the inner ones."""

    outer: Size
    classes: Size
    inner: Size

    @property
    def rows(self) -> Size:
        return self.outer * self.inner


class Role(NamedTuple):
    """What a tensor is within a frame. A `width` of 1 is no classes, and one below the frame's is part of a row."""

    has_rows: bool
    width: Size


PER_ROW, SCALAR = Role(True, ONE), Role(False, ONE)


def is_tensor(node: object) -> bool:
    return isinstance(node, fx.Node) and isinstance(node.meta.get("val"), torch.Tensor)


def size_of(number: int | torch.SymInt) -> Size:
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def shape_of(node: Any) -> Shape:
    return tuple(map(size_of, node.meta["val"].shape)) if is_tensor(node) else ()


def count(shape: Sequence[Size]) -> Size:
    return math.prod(shape, start=ONE)


def around(shape: Shape, axes: Sequence[int]) -> Frame | None:
    """The frame whose classes are these axes, if they lie side by side."""
    axes = sorted(axis % max(1, len(shape)) for axis in axes)
    if not axes or any(shape[axis] != 1 for axis in range(axes[0], axes[-1]) if axis not in axes):
        return None
    return Frame(count(shape[: axes[0]]), count(shape[axes[0] : axes[-1] + 1]), count(shape[axes[-1] + 1 :]))


def class_axes(shape: Shape, frame: Frame) -> range | None:
    spans = (range(start, stop) for start in range(len(shape)) for stop in range(start + 1, len(shape) + 1))
    return next((span for span in spans if around(shape, span) == frame), None)


def padded(shape: Shape, like: Shape) -> Shape:
    return (ONE,) * (len(like) - len(shape)) + shape
