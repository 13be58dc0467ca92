"""Sums, means and extremes over axes, and the softmax family that is made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import as_array
from ..arrays.values import is_array
from ..graph.operation import Array, Operand, Operation
from ..graph.tape import shape_of
from .axes import reduction, whole_axis
from .shape import astype, broadcast, reshape

Axes = tuple[int, ...]
LIKELY = 0.75  # above this, 1 - p starts to lose digits. Only one probability can be so large
MODERATE = 30  # the exponentials of numbers below this, and their ratios, fit even in float32
LONG = 1000  # entries. On fewer, a short cut costs more to check for than it saves
FEW_TERMS = 128  # NumPy's own pairwise sum adds blocks of this many without halving them


def axes_of(a: Array, axis: Any) -> Axes:
    """An `axis` argument as a sorted tuple of non-negative axes."""
    ndim = len(shape_of(a))
    if axis is None or (not ndim and axis in (0, -1)):  # NumPy lets a scalar have those axes
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def count(a: Array, axis: Any) -> int:
    """How many entries go into each result of a reduction."""
    return math.prod(a.shape if axis is None else map(a.shape.__getitem__, axes_of(a, axis)))


def restored(reduced: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    """The result of reducing `x`, or its gradient, in a shape that broadcasts against `x`."""
    if keepdims or not shape_of(reduced):
        return reduced
    return reshape(reduced, shape=tuple(1 if at in axis else n for at, n in enumerate(x.shape)))


def in_rows(a: Array, axis: Axes) -> Array:
    """`a` with the given axes merged into one, which comes last."""
    free = [at for at in range(a.ndim) if at not in axis]
    return np.transpose(a, (*free, *axis)).reshape((*(a.shape[at] for at in free), count(a, axis)))


def kept(reduced: Array, a: Array, axis: Axes, keepdims: bool) -> Array:
    """A result that has lost the axes of `a` it was reduced over, as `keepdims` asks for it."""
    shape = tuple(1 if at in axis else size for at, size in enumerate(a.shape))
    return reshape(reduced, shape=shape) if keepdims else reduced


def _sum(x: Array, axis: Axes, keepdims: Any) -> Array:
    """NumPy sums pairwise only along the axis that is contiguous. Elsewhere the error grows with
    the number of terms, so a narrow float is summed in float64."""
    x = np.float64(x) if type(x) is float else x
    if x.dtype.char in "ef" and x.ndim > 1 and is_array(x):
        pairwise = x.flags.c_contiguous and axis == tuple(range(x.ndim - len(axis), x.ndim))
        if not pairwise and count(x, axis) > FEW_TERMS:
            return np.add.reduce(x, axis, np.float64, keepdims=keepdims).astype(x.dtype)
    short_rows = x.size > LONG and axis == (x.ndim - 1,) and x.shape[-1] < FEW_TERMS
    if short_rows and type(x) is np.ndarray and x.dtype.char in "fd" and x.flags.c_contiguous:
        # NumPy would start its loop afresh for each row, which takes longer than the sum.
        return x @ np.ones(x.shape[-1:] + (1,) * keepdims, x.dtype)
    return np.add.reduce(x, axis, keepdims=keepdims)


reduce_sum = Primitive(
    "sum",
    _sum,
    (lambda g, out, x, axis, keepdims: broadcast(restored(g, x, axis, keepdims), shape=x.shape),),
    selects=True,
    axes=reduction(np.add),
)


def _share_among_ties(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    chosen = (x == restored(out, x, axis, keepdims)) | (x != x)
    ties = reduce_sum(chosen.astype(x.dtype), axis=axis, keepdims=True)
    return np.where(chosen, restored(g, x, axis, keepdims) / ties, 0)


reduce_max = Primitive(
    "max",
    lambda x, axis, keepdims: np.maximum.reduce(x, axis, keepdims=keepdims),
    (_share_among_ties,),
    selects=True,
    axes=reduction(np.maximum),
)
reduce_min = Primitive(
    "min",
    lambda x, axis, keepdims: np.minimum.reduce(x, axis, keepdims=keepdims),
    (_share_among_ties,),
    selects=True,
    axes=reduction(np.minimum),
)


def masked(a: Array, where: Operand, neutral: int) -> Array:
    """`a`, with `neutral` for the entries that a `where` argument leaves out."""
    if where is True:
        return a
    return np.where(_mask(a, where), a, a.dtype.type(neutral))


def _mask(a: Array, where: Operand) -> Array:
    where = as_array(where, "where=")
    if where.dtype != bool:
        raise TypeError(f"where= takes booleans, not {where.dtype}")
    return np.broadcast_to(where, a.shape)


def count_where(
    a: Array, axis: Any, keepdims: bool, where: Operand, dtype: DTypeLike | None
) -> Array:
    """Like `count`, for the entries that a `where` argument keeps."""
    if where is True:
        return count(a, axis)
    return np.sum(_mask(a, where), axis, keepdims=keepdims).astype(dtype)


def _initial(initial: Operand, dtype: DTypeLike | None) -> Array:
    initial = as_array(initial, "initial=")
    if initial.shape:
        raise ValueError("initial= takes one number")
    return initial.astype(dtype)[()]


@implements(np.sum)
def sum(
    a: Array,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Array:
    a = a if dtype is None else astype(a, dtype)
    a = a if where is True else masked(a, where, 0)
    total = reduce_sum(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    total = total if initial is None else total + _initial(initial, total.dtype)
    return total if dtype is None else astype(total, dtype, copy=False)


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    if dtype is None and where is True and a.dtype.kind == "f":
        return reduce_sum(a, axis=axes_of(a, axis), keepdims=bool(keepdims)) / count(a, axis)
    a = as_array(a, "np.mean")
    wide = np.float64 if dtype is None and a.dtype.kind != "f" else dtype  # integers may overflow
    total = sum(a, axis, wide, keepdims=keepdims, where=where)
    result = total / count_where(a, axis, keepdims, where, total.dtype)
    return result if dtype is None else astype(result, dtype, copy=False)


def _extreme(
    op: Operation, pair: Any, a: Array, axis: Any, keepdims: bool, initial: Operand
) -> Array:
    if initial is None:
        return op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    if not a.size:
        return sum(a, axis, a.dtype, keepdims=keepdims, initial=initial)
    return pair(_extreme(op, pair, a, axis, keepdims, None), _initial(initial, a.dtype))


@implements(np.max, np.amax)
def max(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Operand = None) -> Array:
    return _extreme(reduce_max, np.maximum, a, axis, keepdims, initial)


@implements(np.min, np.amin)
def min(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Operand = None) -> Array:
    return _extreme(reduce_min, np.minimum, a, axis, keepdims, initial)


def _shifted(x: Array, axis: Axes) -> tuple[Any, Any, Any]:
    """`x` less its largest entry, that entry, and `log(sum(exp(the former)))`."""
    top = reduce_max(x, axis=axis, keepdims=True)
    below = np.where(x == top, 0, x - top)  # an infinite top is no reason for NaN
    # The top's own 1 is left out of the sum, so that a sum of 1 + 1e-30 keeps its logarithm.
    ties = reduce_sum((x == top).astype(below.dtype), axis=axis, keepdims=True)
    others = reduce_sum(np.where(x == top, 0, np.exp(below)), axis=axis, keepdims=True)
    return below, top, np.log1p(others + (ties - 1))


def _is_moderate(x: Array) -> bool:
    """Whether `x` is a plain array that needs no shift. The largest of each row is slow to find."""
    is_plain = type(x) is np.ndarray and x.ndim and x.dtype.char in "fd"
    return bool(is_plain and np.maximum.reduce(abs(x), None, initial=0) < MODERATE)


def _softmax(x: Array, axis: Axes) -> Array:
    if _is_moderate(x):
        p = np.exp(x)
        p /= _sum(p, axis, True)
        return p
    top = reduce_max(x, axis=axis, keepdims=True)
    e = np.exp(np.where(x == top, 0, x - top))
    return e * (1 / reduce_sum(e, axis=axis, keepdims=True))


def _log_softmax(x: Array, axis: Axes) -> Array:
    if _is_moderate(x):
        p = _softmax(x, axis)
        result, likely = np.log(p), p > LIKELY
        if np.count_nonzero(likely):  # their logarithms are near 0, and are found from the others
            p[likely] = 0
            np.copyto(result, np.log1p(-np.minimum(_sum(p, axis, True), 0.5)), where=likely)
        return result
    below, _, rest = _shifted(x, axis)
    return below - rest


def _log_sum_exp(x: Array, axis: Axes, keepdims: bool) -> Array:
    _, top, rest = _shifted(x, axis)
    free = tuple(size for at, size in enumerate(shape_of(x)) if at not in axis)
    total = top + rest if keepdims else reshape(top + rest, shape=free)
    return total[()] if type(total) is np.ndarray else total


def _centred(g: Array, p: Array, axis: Axes) -> Array:
    """`g - p * sum(g)`. Where p is near 1 that cancels, so there it is found from the others."""
    term = g - p * reduce_sum(g, axis=axis, keepdims=True)
    likely = p > LIKELY
    if type(likely) is np.ndarray and not np.count_nonzero(likely):
        return term
    return np.where(likely, -reduce_sum(np.where(likely, 0, term), axis=axis, keepdims=True), term)


def _log_softmax_slope(g: Array, out: Array, x: Array, axis: Axes) -> Array:
    return _centred(g, np.exp(out) if type(out) is np.ndarray else softmax(x, axis=axis), axis)


softmax = Primitive(
    "softmax",
    _softmax,
    (lambda g, p, x, axis: _centred(g * p, p, axis),),
    inline=True,
    axes=whole_axis,
)
log_softmax = Primitive(
    "log_softmax",
    _log_softmax,
    (_log_softmax_slope,),
    inline=True,
    axes=whole_axis,
)
logsumexp = Primitive(
    "logsumexp",
    _log_sum_exp,
    (lambda g, out, x, axis, keepdims: restored(g, x, axis, keepdims) * softmax(x, axis=axis),),
    inline=True,
    axes=reduction(np.logaddexp),
)
