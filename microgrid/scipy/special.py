"""`scipy.special`, with the functions that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special as _scipy

from ..arrays.operands import as_array, floating
from ..arrays.values import detach
from ..graph.operation import Array
from ..ops import reducing
from ..ops import special as _ops
from .overloads import as_float64, overload, refuse_where

__all__ = _scipy.__all__


def __getattr__(name: str) -> Any:
    return getattr(_scipy, name)


@overload(_scipy.softmax)
def softmax(x: Array, axis: Any = None) -> Array:
    x = floating(x, "softmax")
    return reducing.softmax(x, axis=reducing.axes_of(x, axis))


@overload(_scipy.log_softmax)
def log_softmax(x: Array, axis: Any = None) -> Array:
    x = floating(x, "log_softmax")
    return reducing.log_softmax(x, axis=reducing.axes_of(x, axis))


@overload(_scipy.logsumexp)
def logsumexp(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    a = np.atleast_1d(floating(a, "logsumexp"))
    if b is None and not return_sign:
        return reducing.logsumexp(a, axis=reducing.axes_of(a, axis), keepdims=bool(keepdims))
    b = 1 if b is None else b
    b = a.dtype.type(b) if type(b) in (int, float) else floating(b, "logsumexp")
    a, b = np.broadcast_arrays(a, b)
    # Any shift gives the same result, so no gradient need flow through it.
    fixed, unused = detach(a), detach(b) == 0
    top = np.max(np.where(unused, -np.inf, fixed), axis, keepdims=True)
    shift = np.where(np.isfinite(top), top, 0)
    overflows = unused & ~np.isfinite(np.exp(fixed - shift))  # which would give 0 * inf
    terms = b * np.exp(np.where(overflows, -np.inf, a - shift))
    # The largest terms are added apart, so that a total of 1 + 1e-30 keeps its logarithm.
    head = np.sum(np.where(fixed == top, terms, 0), axis, keepdims=keepdims)
    rest = np.sum(np.where(fixed == top, 0, terms), axis, keepdims=keepdims)
    sign = np.sign(detach(head + rest)) if return_sign else 1
    total = sign * (head + rest)
    near_one = abs(detach(total) - 1) < 0.5
    excess = np.where(near_one, (sign * head - 1) + sign * rest, 0)
    result = np.where(near_one, np.log1p(excess), np.log(total)) + shift.reshape(total.shape)
    return (result, sign) if return_sign else result


@overload(_scipy.polygamma)
def polygamma(n: Any, x: Array) -> Array:
    orders, x = np.asarray(as_array(n, "polygamma")), as_float64(x)
    each = (
        np.where(orders == k, _ops.polygamma(x, order=k), 0) for k in np.unique(orders).tolist()
    )
    return sum(each)


@overload(_scipy.multigammaln)
def multigammaln(a: Array, d: int) -> Array:
    a = as_float64(a)
    refuse_where((a <= (d - 1) / 2) | (d != int(d)), "multigammaln needs a whole d < 2 * a + 1")
    return d * (d - 1) / 4 * math.log(math.pi) + sum(_ops.gammaln(a - j / 2) for j in range(int(d)))
