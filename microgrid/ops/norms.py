"""Norms of vectors and matrices, which neither overflow nor underflow."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arraylike.dispatch import implements
from ..arraylike.operands import floating
from ..graph.arrays import Array
from ..graph.operation import Operation
from ..origins.quiet import quietly
from .axes import reduction
from .reducing import axes_of, kept, reduce_max, reduce_min, reduce_sum, restored


def _length(x: Array, order: float, axis: tuple[int, ...], keepdims: Any) -> Array:
    """`sum(abs(x) ** order) ** (1 / order)`, scaled so that no power overflows or underflows."""
    if order == 2 and type(x) is np.ndarray:
        squares, limits = np.add.reduce(x * x, axis, keepdims=keepdims), np.finfo(x.dtype)
        if ((squares > limits.tiny / limits.eps) & (squares < limits.max)).all():
            return np.sqrt(squares)
    size = np.abs(x)
    scale = (reduce_max if order > 0 else reduce_min)(size, axis=axis, keepdims=keepdims)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    ratio = size / restored(scale, x, axis, keepdims)
    total = reduce_sum(ratio**order, axis=axis, keepdims=keepdims)
    return scale * (np.sqrt(total) if order == 2 else total ** (1 / order))


def _length_slope(g: Array, out: Array, x: Array, order: float, axis: Any, keepdims: bool) -> Array:
    g, out = restored(g, x, axis, keepdims), restored(out, x, axis, keepdims)
    if order == 2:
        return np.where(out == 0, 0, g) * (x / np.where(out == 0, 1, out))
    flat = (x == 0) | (out == 0)
    ratio = np.where(flat, 1, np.abs(x) / np.where(out == 0, 1, out))
    return np.where(flat, 0, g * np.sign(x) * ratio ** (order - 1))


norm = Operation("norm", _length, (_length_slope,), inline=True, axes=reduction())


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not an order of norm for vectors")
    x = floating(x, "norm")
    over = {"axis": axes_of(x, axis), "keepdims": bool(keepdims)}
    order = 2.0 if ord is None else float(ord)
    if order == 0:
        return reduce_sum((x != 0).astype(x.dtype), **over)
    if order == 1 or not x.shape or (order > 0 and not x.size):
        return reduce_sum(np.abs(x), **over)
    if math.isinf(order):
        return (reduce_max if order > 0 else reduce_min)(np.abs(x), **over)
    return quietly(lambda: norm(x, order=order, **over))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return np_norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def np_norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = floating(x, "norm")
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("a norm is over one axis or two")
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in ("nuc", 2, -2, 1, -1, np.inf, -np.inf):
        raise ValueError(f"{ord!r} is not an order of norm for matrices")
    stack = np.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = np.linalg.svdvals(stack)
    else:
        sizes = np.sum(np.abs(stack), axis=-2 if ord in (1, -1) else -1)
    result = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else ord * np.inf)
    return kept(result, x, axes, keepdims)
