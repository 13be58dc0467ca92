"""Matrix products. One record, for stacks of matrices, and the rest in terms of it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..graph.dispatch import implements
from ..graph.errors import InputError
from ..graph.names import here
from ..graph.operands import clean, describe
from ..graph.operation import Operation
from ..graph.vertex import shape_of
from .arithmetic import mul
from .shape import reshaped, transposed


def flipped(x: Any) -> Any:
    """Each matrix in a stack, transposed."""
    last = x.ndim - 1
    return x.T if last == 1 else transposed(x, axes=(*range(last - 1), last, last - 1))


def _left(g: Any, out: Any, x: Any, y: Any) -> Any:
    if y.ndim == 1:
        return g * y if x.ndim == 1 else g[..., None] * y
    if x.ndim == 1:
        return y @ g if y.ndim == 2 else (y @ g[..., None])[..., 0]
    return g @ flipped(y)


def _right(g: Any, out: Any, x: Any, y: Any) -> Any:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    if y.ndim == 1:
        return g @ x if x.ndim == 2 else (g[..., None, :] @ x)[..., 0, :]
    return flipped(x) @ g


matmul = implements(np.matmul)(Operation("matmul", np.matmul, (_left, _right)))


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = clean(a, "np.dot"), clean(b, "np.dot")
    if not shape_of(a) or not shape_of(b):
        return mul(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = clean(a, "np.tensordot"), clean(b, "np.tensordot")
    left, right = shape_of(a), shape_of(b)
    pairs: Any = axes
    if not np.iterable(axes):
        pairs = range(len(left) - axes, len(left)), range(axes)
    over_a = normalize_axis_tuple(pairs[0], len(left))
    over_b = normalize_axis_tuple(pairs[1], len(right))
    shared = [left[axis] for axis in over_a]
    if shared != [right[axis] for axis in over_b]:
        raise InputError(f"The summed axes of {describe([a, b])} differ in length ({here()}).")
    if not left or not right:
        return mul(a, b)
    free_a = [axis for axis in range(len(left)) if axis not in over_a]
    free_b = [axis for axis in range(len(right)) if axis not in over_b]
    rows, columns = [left[axis] for axis in free_a], [right[axis] for axis in free_b]
    a = reshaped(transposed(a, axes=(*free_a, *over_a)), shape=(math.prod(rows), math.prod(shared)))
    b = transposed(b, axes=(*over_b, *free_b))
    b = reshaped(b, shape=(math.prod(shared), math.prod(columns)))
    return reshaped(matmul(a, b), shape=(*rows, *columns))
