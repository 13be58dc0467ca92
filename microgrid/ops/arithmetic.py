"""Adding, multiplying, dividing and raising to powers."""

from __future__ import annotations

import math
import operator

import numpy as np

from ..arraylike.dispatch import implements
from ..arraylike.operands import floating
from ..graph.arrays import Operand
from ..graph.operation import Operation
from .records import ufunc

add = ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, scalar=operator.add, sign="+")
sub = ufunc(
    np.subtract,
    lambda g, out, x, y: g,
    lambda g, out, x, y: -g,
    name="sub",
    scalar=operator.sub,
    sign="-",
)
mul = ufunc(
    np.multiply,
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    name="mul",
    scalar=operator.mul,
    sign="*",
)
div = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * (out / y),  # not x / y**2, which overflows sooner
    name="div",
    scalar=operator.truediv,
    sign="/",
)
neg = ufunc(np.negative, lambda g, out, x: -g, name="neg", scalar=operator.neg, sign="-")
positive = ufunc(np.positive, lambda g, out, x: g, scalar=operator.pos)
absolute = ufunc(np.absolute, lambda g, out, x: g * np.sign(x), scalar=abs)
# Its result is a node with no gradient, and not a plain array, so that a replay can move it.
sign = ufunc(np.sign, None)
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out), scalar=math.sqrt)
cbrt = ufunc(np.cbrt, lambda g, out, x: g / (3 * out * out), scalar=math.cbrt)
fabs = ufunc(np.fabs, lambda g, out, x: g * np.sign(x), scalar=math.fabs)
copysign = ufunc(np.copysign, lambda g, out, x, y: g * np.sign(x) * np.sign(out), None)
heaviside = ufunc(np.heaviside, None, lambda g, out, x, y: np.where(x == 0, g, 0), selects=True)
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


power = Operation(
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


_whole_reciprocal = Operation("reciprocal", np.reciprocal, elementwise=True)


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
