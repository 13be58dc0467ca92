"""Circular and hyperbolic functions. `tanh` is with the activation functions."""

from __future__ import annotations

import math

import numpy as np

from ..arraylike.dispatch import implements
from ..graph.arrays import Array
from ..graph.operation import Operation
from .records import ufunc

one_minus_square = Operation(
    "one_minus_square",
    lambda x: (1 - x) * (1 + x),  # keeps its digits near 1, as its slope does near 0
    (lambda g, out, x: -2 * g * x,),
    elementwise=True,
    inline=True,
)

sin = ufunc(np.sin, lambda g, out, x: g * np.cos(x), scalar=math.sin)
cos = ufunc(np.cos, lambda g, out, x: -g * np.sin(x), scalar=math.cos)
tan = ufunc(np.tan, lambda g, out, x: g * (1 + out * out), scalar=math.tan)
arcsin = ufunc(np.arcsin, lambda g, out, x: g / np.sqrt(one_minus_square(x)), scalar=math.asin)
arccos = ufunc(np.arccos, lambda g, out, x: -g / np.sqrt(one_minus_square(x)), scalar=math.acos)
arctan = ufunc(np.arctan, lambda g, out, x: g / (1 + x * x), scalar=math.atan)
sinh = ufunc(np.sinh, lambda g, out, x: g * np.cosh(x), scalar=math.sinh)
cosh = ufunc(np.cosh, lambda g, out, x: g * np.sinh(x), scalar=math.cosh)
arctanh = ufunc(np.arctanh, lambda g, out, x: g / one_minus_square(x), scalar=math.atanh)

# These three never square an operand, which could overflow or underflow.
arcsinh = ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1), scalar=math.asinh)
arccosh = ufunc(
    np.arccosh, lambda g, out, x: g / np.sqrt(x - 1) / np.sqrt(x + 1), scalar=math.acosh
)
arctan2 = ufunc(
    np.arctan2,
    lambda g, out, y, x: g * _over_squared(x, np.hypot(x, y)),
    lambda g, out, y, x: -g * _over_squared(y, np.hypot(x, y)),
)


def _over_squared(x: Array, radius: Array) -> Array:
    return x / radius / radius


@implements(np.degrees, np.rad2deg)
def degrees(x: Array) -> Array:
    return np.multiply(x, 180 / math.pi)


@implements(np.radians, np.deg2rad)
def radians(x: Array) -> Array:
    return np.multiply(x, math.pi / 180)


def _sinc(x: Array, order: int = 0) -> Array:
    """A derivative of `sinc`. Near 0 the closed form cancels, so the series takes over."""
    t = math.pi * x
    closed = np.sin(t) / t
    if not order:
        return np.where(x == 0, 1, closed)
    for n in range(1, order + 1):  # differentiate t f(t) = sin t, n times
        wave = np.cos(t) if n % 2 else np.sin(t)
        closed = ((wave if n % 4 < 2 else -wave) - n * closed) / t
    series, square = 0.0, t * t
    for n in reversed(range(order % 2, 24, 2)):
        series = series * square + (-1) ** ((n + order) // 2) / math.factorial(n) / (n + order + 1)
    return math.pi**order * np.where(square < 4, series * t if order % 2 else series, closed)


sinc: Operation = Operation(
    "sinc",
    _sinc,
    (lambda g, out, x, order=0: g * sinc(x, order=order + 1),),
    elementwise=True,
    inline=True,
)
implements(np.sinc)(lambda x: sinc(x))
