"""Sorting and picking entries by rank or position. Entries that tie share their gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays.devices import namespace
from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import as_array, clean
from ..graph.operation import Array, Operand, Operation
from .axes import ARRAY, whole_axis
from .indexing import np_getitem, scatter
from .reducing import axes_of, in_rows, kept
from .shape import flat_unless, on_axis, sizes


@implements(np.take)
def take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = flat_unless(a, axis, "np.take")
    indices = as_array(indices, "np.take")
    if indices.dtype == bool:  # they count as 0 and 1 here, and are no mask
        indices = indices.astype(int)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.minimum(np.maximum(indices, 0), a.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    return np_getitem(a, (*[slice(None)] * axis, indices))


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = flat_unless(arr, axis, "np.take_along_axis")
    indices = as_array(indices, "np.take_along_axis")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"the indices must be integers, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise ValueError("the indices need as many axes as the array")
    index = [on_axis(np.arange(size), at, arr.ndim) for at, size in enumerate(arr.shape)]
    return np_getitem(arr, (*index[:axis], indices, *index[axis + 1 :]))


def _unsorted(g: Array, out: Array, x: Array) -> Array:
    """Each entry of `x` gets the mean of `g` over the places in `out` that hold its value."""
    if not x.size:
        return g
    xp = namespace(x)
    first = xp.ones((*x.shape[:-1], 1), bool)
    run = np.cumsum(np.concatenate([first, out[..., 1:] != out[..., :-1]], -1)) - 1
    flat = {"key": (ARRAY,), "shape": (x.size,)}
    lengths = scatter(xp.ones(x.size, g.dtype), run, **flat)
    shares = np_getitem(scatter(np.ravel(g), run, **flat), run) / np_getitem(lengths, run)
    starts = xp.arange(0, x.size, x.shape[-1]).reshape(first.shape)
    return np.reshape(scatter(shares, np.ravel(np.argsort(x) + starts), **flat), x.shape)


def _unpartitioned(g: Array, out: Array, x: Array, kth: Any) -> Array:
    order = np.argsort(out)
    return _unsorted(take_along_axis(g, order), take_along_axis(out, order), x)


sort = Primitive("sort", np.sort, (_unsorted,), selects=True, axes=whole_axis)
partition = Primitive("partition", np.partition, (_unpartitioned,), selects=True, axes=whole_axis)


def _on_rows(op: Operation, a: Array, axis: int | None, **params: Any) -> Array:
    if axis is None:
        return op(np.ravel(a), **params)
    if normalize_axis_index(axis, a.ndim) == a.ndim - 1:
        return op(a, **params)
    return np.swapaxes(op(np.swapaxes(a, axis, -1), **params), axis, -1)


@implements(np.sort)
def np_sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    np.sort([], kind=kind, stable=stable)  # checked only: every method gives the same numbers
    return _on_rows(sort, a, axis)


@implements(np.partition)
def np_partition(a: Array, kth: Any, axis: int | None = -1) -> Array:
    return _on_rows(partition, a, axis, kth=sizes(kth))


@implements(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(a, axis)
    rows = sort(in_rows(a, axes))
    size = rows.shape[-1]
    middle = np.mean(rows[..., (size - 1) // 2 : size // 2 + 1], -1)
    if size:  # NaN sorts last
        middle = np.where(np.isnan(rows[..., -1]), rows[..., -1], middle)
    return kept(middle, a, axes, keepdims)


@implements(np.quantile)
def quantile(a: Array, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """By NumPy's default method, a straight line between the two nearest entries."""
    a, axes = as_array(a, "np.quantile"), axes_of(a, axis)
    a = a if a.dtype.kind == "f" else a.astype(np.float64)
    dtype = a.dtype if type(q) in (int, float) else np.result_type(a.dtype, np.asarray(q))
    q = np.asarray(q, np.float64)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("a quantile lies between 0 and 1, and a percentile between 0 and 100")
    rows = np.moveaxis(sort(in_rows(a, axes)), -1, 0)
    place = q * (len(rows) - 1)
    low, high = (take(rows, rounded(place).astype(int), 0) for rounded in (np.floor, np.ceil))
    part = np.reshape(place % 1, q.shape + (1,) * (rows.ndim - 1)).astype(dtype)
    result = np.where(np.isnan(rows[-1]), rows[-1], low + part * (high - low))
    return np.expand_dims(result, tuple(q.ndim + at for at in axes)) if keepdims else result


@implements(np.percentile)
def percentile(a: Array, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    q = q / 100 if type(q) in (int, float) else np.asarray(q) / 100
    return quantile(a, q, axis, keepdims=keepdims)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Operand = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("it needs one choice for each condition, and at least one")
    result = clean(default, "np.select")
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if as_array(condition, "np.select").dtype != bool:
            raise TypeError("the conditions must be booleans")
        result = np.where(condition, clean(choice, "np.select"), result)
    return result


_segment = Primitive("segment", lambda knots, x: np.searchsorted(knots[1:-1], x, "right"))


@implements(np.interp)
def interp(x: Array, xp: Array, fp: Array, left: Operand = None, right: Operand = None) -> Array:
    """At a knot, the slope is that of the segment to its right, if there is one."""
    x, xp, fp = (as_array(each, "np.interp").astype(np.float64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    low = _segment(xp, x)
    x0, x1, y0, y1 = (take(v, at) for v in (xp, fp) for at in (low, low + int(xp.size > 1)))
    inside = np.where(x1 == x0, y1, y0 + (x - x0) * ((y1 - y0) / np.where(x1 == x0, 1, x1 - x0)))
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)
