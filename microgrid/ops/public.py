"""`mg.softmax` and `mg.logsumexp`, which NumPy lacks."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..arraylike.calls import call
from ..arraylike.dispatch import FUNCTIONS, Function
from ..arraylike.operands import floating
from ..graph.arrays import Array
from ..origins.quiet import quietly
from . import reducing


def _public(function: Function) -> Function:
    """Make a function of one array and settings behave as NumPy's do. Integers become floats."""

    @functools.wraps(function)
    def entry(x: Array, *args: Any, **kwargs: Any) -> Array:
        x = floating(x, function.__name__)
        return quietly(call, entry, (x, *args), kwargs, sys._getframe(1))

    FUNCTIONS[entry] = function
    return entry  # type: ignore[return-value]


@_public
def softmax(x: Array, axis: Any = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    return reducing.softmax(x, axis=reducing.axes_of(x, axis))


@_public
def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    return reducing.logsumexp(x, axis=reducing.axes_of(x, axis), keepdims=bool(keepdims))
