"""Flips, rolls, diagonals, windows and differences."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arraylike.dispatch import implements
from ..arraylike.operands import as_array, clean
from ..arraylike.views import view
from ..graph.arrays import Array, Operand, namespace
from .axes import ARRAY
from .indexing import scatter
from .reducing import axes_of
from .shape import along, on_axis, sizes

_MOST_SLICES = 32  # a longer window is read by one index array, and not by a slice for each place


@implements(np.flip, view=True)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(m, axis)
    index = tuple(slice(None, None, -1 if at in axes else None) for at in range(m.ndim))
    return m[index] if index else m


implements(np.fliplr, view=True)(lambda m: flip(m, 1))
implements(np.flipud, view=True)(lambda m: flip(m, 0))


@implements(np.rot90, view=True)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turns = operator.index(k) % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return roll(np.ravel(a), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for places, at in np.broadcast(np.asarray(shift), axes):
        if cut := -int(places) % (a.shape[at] or 1):
            a = np.concatenate([along(a, at, slice(cut, None)), along(a, at, slice(cut))], int(at))
    return a


def _diagonal_places(length: int, offset: int) -> tuple[Any, Any]:
    return np.arange(length) + max(-offset, 0), np.arange(length) + max(offset, 0)


@implements(np.diagonal, view=True)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    offset = operator.index(offset)
    length = np.broadcast_to(0, a.shape).diagonal(offset, axis1, axis2).shape[-1]

    def move(x: Array) -> Array:
        if type(x) is np.ndarray:
            return x.diagonal(offset, axis1, axis2)
        return np.moveaxis(x, (axis1, axis2), (-2, -1))[..., *_diagonal_places(length, offset)]

    return view(a, move)


@implements(np.diag, view=True)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError("it takes one or two axes")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    k = operator.index(k)
    shape = (v.size + abs(k),) * 2
    return scatter(np.ravel(v), *_diagonal_places(v.size, k), key=(ARRAY, ARRAY), shape=shape)


@implements(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.diagonal, view=True)
def matrix_diagonal(x: Array, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def matrix_trace(x: Array, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return np.where(np.tril(namespace(m).ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return np.where(np.triu(namespace(m).ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(stride_tricks.sliding_window_view, view=True)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    widths = sizes(window_shape)
    stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), widths, axis)  # checks them
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)

    def move(x: Array) -> Array:
        if type(x) is np.ndarray:
            return stride_tricks.sliding_window_view(x, widths, tuple(axes))
        for at, width in zip(axes, widths, strict=True):
            count = x.shape[at] - width + 1
            if 0 < width <= _MOST_SLICES:
                x = np.stack([along(x, at, slice(i, i + count)) for i in range(width)], -1)
            else:
                places = np.arange(count)[:, None] + np.arange(width)
                x = np.moveaxis(along(x, at, places), at + 1, -1)
        return x

    return view(x, move)


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Array:
    if n < 0:
        raise ValueError(f"n is 0 or more, not {n}")
    a = as_array(a, "np.diff")
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        pieces = [as_array(each, "np.diff") for each in (prepend, a, append) if each is not None]
        a = np.concatenate([x if x.shape else np.broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _slopes(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """The slope at each point of the parabola through it and its neighbours."""
    size = f.shape[axis]
    if size <= edge_order:
        raise ValueError(f"it needs {edge_order + 1} entries or more along each axis")
    if spacing.shape not in ((), (size,)):
        raise ValueError("a spacing is one number, or a coordinate for each entry")
    spacing = spacing.astype(np.float64)
    steps = np.diff(spacing) if spacing.shape else np.broadcast_to(spacing, size - 1)
    steps = on_axis(steps.astype(f.dtype), 0, f.ndim)
    chords = np.diff(np.moveaxis(f, axis, 0), axis=0) / steps
    spans = steps[:-1] + steps[1:]
    inner = chords[:-1] * (steps[1:] / spans) + chords[1:] * (steps[:-1] / spans)
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - inner[:1], 2 * last - inner[-1:]
    return np.moveaxis(np.concatenate([first, inner, last]), 0, axis)


@implements(np.gradient)
def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Array:
    f = as_array(f, "np.gradient")
    f = f if f.dtype.kind == "f" else f.astype(np.float64)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [as_array(each, "np.gradient") for each in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].shape:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("it takes one spacing or one for each axis, and an edge_order of 1 or 2")
    slopes = tuple(_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    num, start, stop = operator.index(num), clean(start, "np.linspace"), clean(stop, "np.linspace")
    if num < 0:
        raise ValueError(f"num is 0 or more, not {num}")
    gaps = num - 1 if endpoint else num
    step = np.divide(stop * 1.0 - start, max(gaps, 1))
    counts = on_axis(np.arange(num, dtype=step.dtype), 0, step.ndim + 1)
    points = counts * step + start
    if endpoint and num > 1:
        points = np.where(counts == gaps, stop, points)
    points = np.moveaxis(points, 0, axis) if axis else points
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step if gaps > 0 else np.nan) if retstep else points
