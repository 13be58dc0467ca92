"""Sums, means and extremes over axes, and the softmax family that is made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..graph.dispatch import implements
from ..graph.operation import Operation
from ..graph.vertex import shape_of
from .records import public
from .shape import astype, repeated, reshaped

Axes = tuple[int, ...]


def axes_of(a: Any, axis: Any) -> Axes:
    """An `axis` argument as a sorted tuple of non-negative axes."""
    ndim = len(shape_of(a))
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def count(a: Any, axis: Any) -> int:
    """How many entries go into each result of a reduction."""
    return math.prod(a.shape[each] for each in axes_of(a, axis))


def restored(reduced: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    """The result of reducing `x`, or its gradient, in a shape that broadcasts against `x`."""
    if keepdims or not shape_of(reduced):
        return reduced
    return reshaped(reduced, shape=tuple(1 if at in axis else n for at, n in enumerate(x.shape)))


summed = Operation(
    "sum",
    lambda x, axis, keepdims: np.add.reduce(x, axis, keepdims=keepdims),
    (lambda g, out, x, axis, keepdims: repeated(restored(g, x, axis, keepdims), shape=x.shape),),
    selects=True,
)


def _share_among_ties(g: Any, out: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    chosen = (x == restored(out, x, axis, keepdims)) | (x != x)
    ties = summed(chosen.astype(x.dtype), axis=axis, keepdims=True)
    return np.where(chosen, restored(g, x, axis, keepdims) / ties, 0)


largest = Operation(
    "max",
    lambda x, axis, keepdims: np.maximum.reduce(x, axis, keepdims=keepdims),
    (_share_among_ties,),
    selects=True,
)
smallest = Operation(
    "min",
    lambda x, axis, keepdims: np.minimum.reduce(x, axis, keepdims=keepdims),
    (_share_among_ties,),
    selects=True,
)


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = a if dtype is None else astype(a, dtype)
    total = summed(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    return total if dtype is None else astype(total, dtype, copy=False)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is None and a.dtype.kind != "f":
        dtype = np.float64  # a sum of integers could overflow
    return sum(a, axis, dtype, keepdims=keepdims) / count(a, axis)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return smallest(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


def _shifted(x: Any, axis: Axes) -> tuple[Any, Any, Any]:
    """`x` less its largest entry, that entry, and `log(sum(exp(the former)))`."""
    top = largest(x, axis=axis, keepdims=True)
    below = np.where(x == top, 0, x - top)  # an infinite top is no reason for NaN
    # The top's own 1 is left out of the sum, so that a sum of 1 + 1e-30 keeps its logarithm.
    ties = summed((x == top).astype(below.dtype), axis=axis, keepdims=True)
    others = summed(np.where(x == top, 0, np.exp(below)), axis=axis, keepdims=True)
    return below, top, np.log1p(others + (ties - 1))


def _softmax(x: Any, axis: Axes) -> Any:
    top = largest(x, axis=axis, keepdims=True)
    e = np.exp(np.where(x == top, 0, x - top))
    return e * (1 / summed(e, axis=axis, keepdims=True))


def _log_softmax(x: Any, axis: Axes) -> Any:
    below, _, rest = _shifted(x, axis)
    return below - rest


def _log_sum_exp(x: Any, axis: Axes, keepdims: bool) -> Any:
    _, top, rest = _shifted(x, axis)
    kept = tuple(size for at, size in enumerate(shape_of(x)) if at not in axis)
    total = top + rest if keepdims else reshaped(top + rest, shape=kept)
    return total[()] if type(total) is np.ndarray else total


def _centred(g: Any, p: Any, axis: Axes) -> Any:
    """`g - p * sum(g)`. Where p is near 1 that cancels, so there it is found from the others."""
    share = g - p * summed(g, axis=axis, keepdims=True)
    likely = p > 0.75
    return np.where(likely, -summed(np.where(likely, 0, share), axis=axis, keepdims=True), share)


normalised = Operation(
    "softmax", _softmax, (lambda g, p, x, axis: _centred(g * p, p, axis),), inline=True
)
log_normalised = Operation(
    "log_softmax",
    _log_softmax,
    (lambda g, out, x, axis: _centred(g, normalised(x, axis=axis), axis),),
    inline=True,
)
log_summed = Operation(
    "logsumexp",
    _log_sum_exp,
    (lambda g, out, x, axis, keepdims: restored(g, x, axis, keepdims) * normalised(x, axis=axis),),
    inline=True,
)


@public
def softmax(x: Any, axis: Any = -1) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    with np.errstate(invalid="ignore"):
        return normalised(x, axis=axes_of(x, axis))


@public
def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    with np.errstate(invalid="ignore"):
        return log_summed(x, axis=axes_of(x, axis), keepdims=bool(keepdims))
