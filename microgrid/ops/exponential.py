"""Exponentials, logarithms, and the activation functions made of them."""

from __future__ import annotations

import math

import numpy as np

from ..arrays.dispatch import Primitive, implements
from ..graph.operation import Array, Operation
from .elementwise import ufunc

ROUNDS_TO_ONE = 50.0  # the sigmoid of more than this is 1 in any dtype, and float32 holds its exp

exp = ufunc(np.exp, lambda g, out, x: g * out, scalar=math.exp)
expm1 = ufunc(np.expm1, lambda g, out, x: g * exp(x), scalar=math.expm1)
log = ufunc(np.log, lambda g, out, x: g / x, scalar=math.log)
log1p = ufunc(np.log1p, lambda g, out, x: g / (1 + x), scalar=math.log1p)
exp2 = ufunc(np.exp2, lambda g, out, x: g * out * math.log(2), scalar=math.exp2)
log2 = ufunc(np.log2, lambda g, out, x: g / x / math.log(2), scalar=math.log2)
log10 = ufunc(np.log10, lambda g, out, x: g / x / math.log(10), scalar=math.log10)


def _tanh_slope(out: Array, x: Array) -> Array:
    """`1 - out**2`, which as written loses its digits as `out` nears 1."""
    if type(x) is np.ndarray and x.ndim:  # the fewest passes over memory. An overflow gives 0
        e = np.exp(x)
        e += 1 / e
        np.divide(2, e, out=e)
        return np.square(e, out=e)
    small = np.exp(-2 * np.abs(x))
    return 4 * small / (1 + small) ** 2


tanh_slope = Primitive(
    "tanh_slope",
    _tanh_slope,
    (lambda g, slope, out, x: -2 * g * out, None),
    elementwise=True,
    inline=True,
)
tanh = ufunc(np.tanh, lambda g, out, x: g * tanh_slope(out, x), scalar=math.tanh)


def _sigmoid(z: Array) -> Array:
    if type(z) is np.ndarray and z.itemsize >= 4:  # the fewest passes over memory
        e = np.exp(np.minimum(z, ROUNDS_TO_ONE))
        e /= e + 1.0
        return e
    # A compiled program shares this exponential with softplus and log_sigmoid.
    small = np.exp(-np.abs(z))
    return np.maximum(small, z >= 0) * (1 / (1 + small))


def _scalar_sigmoid(z: float) -> float:
    return 1 / (1 + math.exp(-z)) if z >= 0 else math.exp(z) / (1 + math.exp(z))


sigmoid: Operation = Primitive(
    "sigmoid",
    _sigmoid,
    (lambda g, a, z: g * a * sigmoid(-z),),  # sigmoid(-z) is 1 - a, with all its digits
    scalar=_scalar_sigmoid,
    elementwise=True,
    inline=True,
)


# Each is `g` times a sigmoid. On an array an overflow does no harm, as it gives 0. The compiler
# would rather share the forward pass's exponential.
def _softplus_slope(g: Array, out: Array, z: Array) -> Array:
    return g / (1 + np.exp(-z)) if type(z) is np.ndarray else g * sigmoid(z)


def _log_sigmoid_slope(g: Array, out: Array, z: Array) -> Array:
    if type(z) is float:
        return -g * math.expm1(out)
    return g / (1 + np.exp(z)) if type(z) is np.ndarray else g * sigmoid(-z)


softplus = Primitive(
    "softplus",
    lambda z: np.maximum(z, 0.0) + np.log1p(np.exp(-np.abs(z))),
    (_softplus_slope,),
    scalar=lambda z: max(z, 0.0) + math.log1p(math.exp(-abs(z))),
    elementwise=True,
    inline=True,
)
log_sigmoid = Primitive(
    "log_expit",
    lambda z: np.minimum(z, 0.0) - np.log1p(np.exp(-np.abs(z))),
    (_log_sigmoid_slope,),
    scalar=lambda z: min(z, 0.0) - math.log1p(math.exp(-abs(z))),
    elementwise=True,
    inline=True,
)
log_one_minus_exp = Primitive(
    "log1mexp",
    lambda x: np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
    (lambda g, out, x: g * (exp(x) / expm1(x)),),
    elementwise=True,
    inline=True,
)
implements("expit")(sigmoid)
implements("log_expit")(log_sigmoid)


def _lead(x: Array, y: Array) -> Array:
    """`x - y`, where equal infinities tie."""
    gap = x - y
    return np.where(x == y, np.where(np.isnan(gap), 0, gap), gap)


# Not exp(x - out), whose digits are gone when `out` is large.
logaddexp = ufunc(
    np.logaddexp,
    lambda g, out, x, y: g * sigmoid(_lead(x, y)),
    lambda g, out, x, y: g * sigmoid(-_lead(x, y)),
)
logaddexp2 = ufunc(
    np.logaddexp2,
    lambda g, out, x, y: g * sigmoid(_lead(x, y) * math.log(2)),
    lambda g, out, x, y: g * sigmoid(-_lead(x, y) * math.log(2)),
)
