"""Products, spreads, running totals and weighted means."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import as_array, clean
from ..graph.operation import Array, Operand, Operation, Rule
from ..graph.tape import quietly
from . import reducing
from .axes import reduction, stacked, whole_axis
from .constant import stop_gradient
from .reducing import LONG, Axes, axes_of, count_where, in_rows, kept, masked, reduce_sum
from .shape import along, flat_unless, on_axis, reshape, typed

SAFE_VARIANCE = 1e-20  # above this, even in float32, no square that matters has underflowed

cumsum: Operation = Primitive(
    "cumsum",
    lambda x, axis: np.cumsum(x, axis),
    (lambda g, out, x, axis: np.flip(cumsum(np.flip(g, axis), axis=axis), axis),),
    selects=True,
    axes=whole_axis,
)


def _delayed(x: Array, axis: int) -> Array:
    """`x` moved on by one place, with 1 in the first."""
    one = np.ones_like(along(x, axis, slice(1)))
    return np.concatenate([one, along(x, axis, slice(-1))], axis)


def _running_product_slope(g: Array, out: Array, x: Array, axis: int) -> Array:
    """The product before entry i, times `tail[i] = g[i] + x[i + 1] * tail[i + 1]`.

    Nothing is divided, so zeros are no special case. Each round doubles the terms in `tail`.
    """
    tail, links, reach = g, along(x, axis, slice(1, None)), 1
    while reach < x.shape[axis]:
        head, rest = slice(-reach), slice(reach, None)
        later = along(tail, axis, rest)
        used = np.where((later == 0) & ~np.isfinite(links), 0, links)
        last = along(tail, axis, slice(-reach, None))
        tail = np.concatenate([along(tail, axis, head) + used * later, last], axis)
        links, reach = along(links, axis, head) * along(links, axis, rest), 2 * reach
    return _delayed(out, axis) * tail


cumprod = Primitive(
    "cumprod", lambda x, axis: np.cumprod(x, axis), (_running_product_slope,), axes=whole_axis
)


@np.errstate(all="raise")
def _by_dividing(g: Array, x: Array) -> Array:
    return np.expand_dims(g, -1) * (np.multiply.reduce(x, -1, keepdims=True) / x)


def _product_slope(g: Array, out: Array, x: Array) -> Array:
    """The product of the entries before each one, times that of those after it."""
    if type(x) is np.ndarray and x.size > LONG and np.isfinite(out).all():
        # Dividing is quicker, and as good unless there is a zero or a product leaves the range.
        with contextlib.suppress(FloatingPointError):
            return quietly(_by_dividing, g, x)
    before, after = (np.cumprod(_delayed(each, -1), -1) for each in (x, x[..., ::-1]))
    return np.expand_dims(g, -1) * (before * after[..., ::-1])


prod = Primitive(
    "prod",
    lambda x: np.multiply.reduce(x, -1),
    (_product_slope,),
    axes=stacked([1], lambda row: ()),
)


def _floats(a: Array, dtype: DTypeLike | None = None) -> Array:
    return typed(a, np.float64 if dtype is None and a.dtype.kind != "f" else dtype)


def _running(op: Operation, classic: Rule, standard: Rule, initial: int) -> None:
    """Register a running total under NumPy's own name and that of the array API standard."""

    @implements(classic)
    def running(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
        a, axis = flat_unless(a, axis, f"np.{op.name}")
        return typed(op(typed(a, dtype), axis=axis), dtype)

    @implements(standard)
    def cumulative(
        x: Array,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Array:
        if axis is None and x.ndim > 1:
            raise ValueError("an array with several axes needs the argument axis")
        result = running(x, axis, dtype)
        widths = [(int(at == (axis or 0) % result.ndim), 0) for at in range(result.ndim)]
        return np.pad(result, widths, constant_values=initial) if include_initial else result


_running(cumsum, np.cumsum, np.cumulative_sum, 0)
_running(cumprod, np.cumprod, np.cumulative_prod, 1)


@implements(np.prod)
def np_prod(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    axes = axes_of(a, axis)
    rows = in_rows(masked(typed(a, dtype), where, 1), axes)
    return typed(kept(prod(rows), a, axes, keepdims), dtype)


def _deviations(a: Array, axis: Axes, where: Operand) -> Array:
    """`a` less its mean. A second subtraction takes away the rounding error of a large mean."""
    size = count_where(a, axis, True, where, a.dtype)
    for _ in range(2):
        a = a - reduce_sum(masked(a, where, 0), axis=axis, keepdims=True) / size
    return masked(a, where, 0)


def _freedom(a: Array, axis: Axes, ddof: Operand, where: Operand = True) -> Array:
    return np.maximum(count_where(a, axis, True, where, a.dtype) - ddof, 0).astype(a.dtype)


def _variance(a: Array, axis: Axes, ddof: Operand, where: Operand = True) -> Array:
    deviations = _deviations(a, axis, where)
    return np.sum(deviations * deviations, axis, keepdims=True) / _freedom(a, axis, ddof, where)


def _spread(a: Array, axis: Axes, ddof: Operand, where: Operand = True) -> Array:
    if type(a) is np.ndarray and a.dtype.char in "fd":
        squared = quietly(_variance, a, axis, ddof, where)
        if ((squared > SAFE_VARIANCE) & (squared < np.inf)).all():
            return np.sqrt(squared)
    deviations = _deviations(a, axis, where)
    # In units of the largest deviation, their squares neither overflow nor vanish.
    unit = reducing.max(np.abs(stop_gradient(deviations)), axis, keepdims=True, initial=0)
    flat = unit == 0
    scaled = deviations / np.where(flat, 1, unit)
    total = np.where(flat, 1, np.sum(scaled * scaled, axis, keepdims=True))
    return unit * np.sqrt(total / _freedom(a, axis, ddof, where))


def _variance_slope(g: Array, out: Array, x: Array, axis: Axes, ddof: Operand) -> Array:
    return _deviations(x, axis, True) * (2 * g / _freedom(x, axis, ddof))


def _spread_slope(g: Array, out: Array, x: Array, axis: Axes, ddof: Operand) -> Array:
    scaled = _deviations(x, axis, True) / np.where(out == 0, 1, out)
    return scaled * np.where(out == 0, 0, g / _freedom(x, axis, ddof))


var = Primitive("var", _variance, (_variance_slope,), inline=True, axes=reduction())
std = Primitive("std", _spread, (_spread_slope,), inline=True, axes=reduction())


def _measure(op: Operation, function: Any) -> Array:
    """Register `np.var` or `np.std`. The record is a faster way, for the usual arguments."""

    @implements(function)
    def measure(
        a: Array,
        axis: Any = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: Operand = 0,
        keepdims: bool = False,
        where: Operand = True,
        correction: Any = None,
    ) -> Array:
        a = _floats(as_array(a, f"np.{op.name}"), dtype)
        if correction is not None and ddof != 0:
            raise ValueError("give ddof or correction, and not both")
        axes, ddof = axes_of(a, axis), ddof if correction is None else correction
        if where is True and type(ddof) is int and a.shape:
            result = op(a, axis=axes, ddof=ddof)
        else:
            result = op.forward(a, axes, ddof, where)
        free = tuple(size for at, size in enumerate(a.shape) if at not in axes)
        return result if keepdims else reshape(result, shape=free)

    return measure


np_var, np_std = _measure(var, np.var), _measure(std, np.std)


@implements(np.nansum)
def nansum(
    a: Array, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    return np.sum(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@implements(np.nanmean)
def nanmean(
    a: Array, axis: Any = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@implements(np.nanvar)
def nanvar(a: Array, axis: Any = None, *, ddof: Operand = 0, keepdims: bool = False) -> Array:
    return np_var(a, axis, ddof=ddof, keepdims=keepdims, where=~np.isnan(a))


@implements(np.nanstd)
def nanstd(a: Array, axis: Any = None, *, ddof: Operand = 0, keepdims: bool = False) -> Array:
    return np_std(a, axis, ddof=ddof, keepdims=keepdims, where=~np.isnan(a))


def _past_nan(function: Any, a: Array, axis: Any, keepdims: bool, loser: float) -> Array:
    if a.dtype.kind != "f":
        return function(a, axis, keepdims=keepdims)
    result = function(np.where(np.isnan(a), loser, a), axis, keepdims=keepdims)
    return np.where(np.sum(a == a, axis, keepdims=keepdims) == 0, np.nan, result)


@implements(np.nanmax)
def nanmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _past_nan(np.max, a, axis, keepdims, -np.inf)


@implements(np.nanmin)
def nanmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _past_nan(np.min, a, axis, keepdims, np.inf)


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Array:
    a = as_array(a, "np.average")
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = count_where(a, axis, keepdims, True, None)
        return (result, np.full(result.shape, total, result.dtype)[()]) if returned else result
    weights = as_array(weights, "np.average")
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[at] for at in axes):
            raise ValueError("the weights need the array's shape, or that of the axes given")
        shape = [size if at in axes else 1 for at, size in enumerate(a.shape)]
        weights = np.transpose(weights, np.argsort(axes)).reshape(shape)
    weights = _floats(typed(weights, np.result_type(a.dtype, weights.dtype)))
    total = np.sum(weights, axis, keepdims=keepdims)
    result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, np.copy(np.broadcast_to(total, result.shape))) if returned else result


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    y, dx = as_array(y, "np.trapezoid"), clean(dx, "np.trapezoid")
    if x is not None:
        x = as_array(x, "np.trapezoid")
        dx = on_axis(np.diff(x), axis, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    return np.sum(dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) / 2, axis)


@implements(np.cov)
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: Operand = None
) -> Array:
    tables = [as_array(each, "np.cov") for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in tables):
        raise ValueError("it takes one or two axes")
    rows = np.vstack([each if rowvar else each.T for each in tables])
    rows = _deviations(typed(rows, np.float64), (1,), True)
    lost = int(not bias) if ddof is None else ddof
    return np.squeeze(rows @ rows.T / max(rows.shape[1] - lost, 0))
