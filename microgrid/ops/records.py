"""Short ways to write the two most common kinds of record."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..graph.dispatch import FUNCTIONS, implements
from ..graph.node import call
from ..graph.operands import floating
from ..graph.operation import Operation, Rule

Function = TypeVar("Function", bound=Callable[..., Any])


def ufunc(
    function: np.ufunc, *derivatives: Rule | None, name: str = "", **fields: Any
) -> Operation:
    """The record of one of NumPy's elementwise functions."""
    op = Operation(name or function.__name__, function, derivatives, elementwise=True, **fields)
    return implements(function)(op)


def public(function: Function) -> Function:
    """An `mg.*` function of one array or node, and settings. Integers become floats."""

    @functools.wraps(function)
    def entry(x: Any, *args: Any, **kwargs: Any) -> Any:
        return call(entry, (floating(x, function.__name__), *args), kwargs, sys._getframe(1))

    FUNCTIONS[entry] = function
    return entry  # type: ignore[return-value]
