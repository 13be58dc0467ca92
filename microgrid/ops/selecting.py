"""Choosing between entries. What is not chosen gets a gradient of exactly 0."""

from __future__ import annotations

import numpy as np

from ..arraylike.dispatch import implements
from ..graph.arrays import Operand
from ..graph.operation import Operation
from .records import ufunc

choose = Operation(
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
    chosen = (x == out) | ((x != x) & (out != out))
    return np.where(chosen, np.where(x == y, g / 2, g), 0)


maximum, minimum, fmax, fmin = (
    ufunc(function, _if_chosen, lambda g, out, x, y: _if_chosen(g, out, y, x), selects=True)
    for function in (np.maximum, np.minimum, np.fmax, np.fmin)
)

relu = Operation(
    "relu",
    lambda z: np.maximum(z, 0),
    (lambda g, out, z: np.where(z <= 0, 0, g),),
    scalar=lambda z: max(z, 0.0),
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
