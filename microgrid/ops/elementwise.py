"""Functions of each entry: arithmetic, choosing between entries, and trigonometry.

The operations of `+ - * /` are in the core, and those that are made of `exp` in `exponential`.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import floating
from ..graph.operation import Array, Kinks, Operand, Operation, Rule, add, div, mul, neg, sub


def ufunc(
    function: np.ufunc, *derivatives: Rule | None, name: str = "", **fields: Any
) -> Operation:
    """The operation for one of NumPy's elementwise functions."""
    op = Primitive(name or function.__name__, function, derivatives, elementwise=True, **fields)
    return implements(function)(op)


# Arithmetic.

for _op in (add, sub, mul, div, neg):
    implements(_op.forward)(_op)

positive = ufunc(np.positive, lambda g, out, x: g, scalar=operator.pos)
absolute = ufunc(np.absolute, lambda g, out, x: g * np.sign(x), scalar=abs, kinks=Kinks.ONE)
# Its result is a node with no gradient, and not a plain array, so that a replay can move it.
sign = ufunc(np.sign, None, kinks=Kinks.ONE)
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out), scalar=math.sqrt)
cbrt = ufunc(np.cbrt, lambda g, out, x: g / (3 * out * out), scalar=math.cbrt)
fabs = ufunc(np.fabs, lambda g, out, x: g * np.sign(x), scalar=math.fabs, kinks=Kinks.ONE)
copysign = ufunc(
    np.copysign, lambda g, out, x, y: g * np.sign(x) * np.sign(out), None, kinks=Kinks.ONE
)
heaviside = ufunc(
    np.heaviside, None, lambda g, out, x, y: np.where(x == 0, g, 0), selects=True, kinks=Kinks.ONE
)
remainder = ufunc(np.remainder, lambda g, out, x, y: g, lambda g, out, x, y: -g * (x // y))
fmod = ufunc(np.fmod, lambda g, out, x, y: g, lambda g, out, x, y: -g * np.rint((x - out) / y))
hypot = ufunc(
    np.hypot,
    lambda g, out, x, y: g * (x / np.where(out == 0, 1, out)),  # a norm has slope 0 at 0
    lambda g, out, x, y: g * (y / np.where(out == 0, 1, out)),
)
implements(np.conjugate)(positive)


def _power_base(g: Operand, out: Operand, x: Operand, y: Operand) -> Operand:
    if type(y) not in (int, float, np.float64):
        flat = (y == 0) & (np.abs(x) < 1e-38)  # x**0 has slope 0, even where 1 / x overflows
        return g * y * np.power(x, np.where(flat, 1, y - 1))
    if y == 2:
        return g * (x + x)
    return g * y * np.power(x, y - 1 if y else 0)


def _power_exponent(g: Operand, out: Operand, x: Operand, y: Operand) -> Operand:
    return g * out * np.log(np.where(x == 0, 1, x))  # 0**y is flat


power = Primitive(
    "power",
    lambda x, y: np.square(x) if type(y) is int and y == 2 else np.power(x, y),
    (_power_base, _power_exponent),
    scalar=math.pow,
    sign="**",
    elementwise=True,
)
implements(np.power)(power)


@implements(np.square)
def square(x: Operand) -> Operand:
    return power(x, 2)


_whole_reciprocal = Primitive("reciprocal", np.reciprocal, elementwise=True)


@implements(np.reciprocal)
def reciprocal(x: Operand) -> Operand:
    return div(1, x) if x.dtype.kind == "f" else _whole_reciprocal(x)


@implements(np.float_power)
def float_power(x: Operand, y: Operand) -> Operand:
    x, y = (floating(each, "float_power") for each in (x, y))
    return power(*(each if type(each) is float else each.astype(np.float64) for each in (x, y)))


@implements(np.divmod)
def quotient_and_remainder(x: Operand, y: Operand) -> Operand:
    return np.floor_divide(x, y), remainder(x, y)


# Choosing between entries. What is not chosen gets a gradient of exactly 0.


def _kept(mask: Operand, g: Operand) -> Operand:
    """`np.where(mask, g, 0)`, which is slow on a mask with no pattern, as a ReLU's is.

    To multiply the bits of `g` by 0 or 1 needs no branch, and makes 0 even of NaN and inf.
    """
    if type(g) is type(mask) is np.ndarray and g.ndim and g.dtype.char in "fd":
        return (g.view(f"i{g.itemsize}") * mask).view(g.dtype)
    return np.where(mask, g, 0)


choose = Primitive(
    "where",
    np.where,
    (
        None,
        lambda g, out, condition, x, y: np.where(condition, g, 0),
        lambda g, out, condition, x, y: np.where(condition, 0, g),
    ),
    elementwise=True,
    selects=True,
)


@implements(np.where)
def where(condition: Operand, *choices: Operand) -> Operand:
    return choose(condition, *choices) if choices else np.nonzero(condition)


def _if_chosen(g: Operand, out: Operand, x: Operand, y: Operand) -> Operand:
    """All of `g` where `x` is the result, and half of it in a tie."""
    chosen, tied = (x == out) | ((x != x) & (out != out)), x == y
    if type(g) is type(chosen) is np.ndarray and g.ndim:
        term = _kept(chosen, g)
        return np.divide(term, 2, out=term, where=tied) if np.count_nonzero(tied) else term
    return np.where(chosen, np.where(tied, g / 2, g), 0)


maximum, minimum, fmax, fmin = (
    ufunc(
        function,
        _if_chosen,
        lambda g, out, x, y: _if_chosen(g, out, y, x),
        selects=True,
        kinks=Kinks.ONE,
    )
    for function in (np.maximum, np.minimum, np.fmax, np.fmin)
)

relu = Primitive(
    "relu",
    lambda z: np.maximum(z, 0),
    (lambda g, out, z: _kept(~(z <= 0), g) if type(z) is np.ndarray else np.where(z <= 0, 0, g),),
    scalar=lambda z: max(z, 0.0),
    kinks=Kinks.ONE,
    elementwise=True,
    selects=True,
    inline=True,
)


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Operand = None,
    a_max: Operand = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Operand:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("give a_min and a_max, or min and max, but not both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None:
        return np.copy(a) if high is None else minimum(a, high)
    return maximum(a, low) if high is None else minimum(maximum(a, low), high)


@implements(np.nan_to_num)
def nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand = None,
    neginf: Operand = None,
) -> Operand:
    if x.dtype.kind != "f":
        return np.copy(x) if copy else x
    largest = np.finfo(x.dtype).max
    result = choose(np.isnan(x), nan, x)
    result = choose(x == np.inf, largest if posinf is None else posinf, result)
    result = choose(x == -np.inf, -largest if neginf is None else neginf, result)
    result = result if result.dtype == x.dtype else result.astype(x.dtype)
    return result if copy or not x.shape else x._become(result)


# Circular and hyperbolic functions.

one_minus_square = Primitive(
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


sinc: Operation = Primitive(
    "sinc",
    _sinc,
    (lambda g, out, x, order=0: g * sinc(x, order=order + 1),),
    elementwise=True,
    inline=True,
)
implements(np.sinc)(lambda x: sinc(x))
