"""Adding, multiplying and raising to powers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..graph.dispatch import implements
from ..graph.operation import Operation
from .records import ufunc

add = ufunc(np.add, lambda g, out, x, y: g, lambda g, out, x, y: g, scalar=operator.add)
sub = ufunc(
    np.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g, name="sub", scalar=operator.sub
)
mul = ufunc(
    np.multiply,
    lambda g, out, x, y: g * y,
    lambda g, out, x, y: g * x,
    name="mul",
    scalar=operator.mul,
)
div = ufunc(
    np.divide,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * (out / y),  # not x / y**2, which overflows sooner
    name="div",
    scalar=operator.truediv,
)
neg = ufunc(np.negative, lambda g, out, x: -g, name="neg", scalar=operator.neg)
positive = ufunc(np.positive, lambda g, out, x: g, scalar=operator.pos)
absolute = ufunc(np.absolute, lambda g, out, x: g * np.sign(x), scalar=abs)
sqrt = ufunc(np.sqrt, lambda g, out, x: g / (2 * out), scalar=math.sqrt)


def _power_base(g: Any, out: Any, x: Any, y: Any) -> Any:
    if not isinstance(y, int | float):
        return g * y * np.power(x, np.where(y == 0, 1, y - 1))  # x**0 is flat, even at 0
    if y == 2:
        return g * 2 * x
    return g * y * np.power(x, y - 1 if y else 0)


def _power_exponent(g: Any, out: Any, x: Any, y: Any) -> Any:
    return g * out * np.log(np.where(x == 0, 1, x))  # 0**y is flat


power = Operation(
    "power",
    lambda x, y: np.square(x) if type(y) is int and y == 2 else np.power(x, y),
    (_power_base, _power_exponent),
    scalar=math.pow,
    elementwise=True,
)
implements(np.power)(power)


@implements(np.square)
def square(x: Any) -> Any:
    return power(x, 2)


@implements(np.reciprocal)
def reciprocal(x: Any) -> Any:
    return div(1, x) if x.dtype.kind == "f" else np.reciprocal(np.asarray(x))
