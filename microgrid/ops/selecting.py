"""Choosing between entries. What is not chosen gets a gradient of exactly 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.dispatch import implements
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
def where(condition: Any, *choices: Any) -> Any:
    return choose(condition, *choices) if choices else np.nonzero(condition)


def _if_chosen(g: Any, out: Any, x: Any, y: Any) -> Any:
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
