"""Running with NumPy's floating-point warnings off, as microgrid gives one of its own."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


@np.errstate(all="ignore")
def _without_warnings(function: Callable[..., Any], args: tuple[object, ...]) -> Any:
    return function(*args)


def quietly(function: Callable[..., Result], *args: object) -> Result:
    """`function(*args)`, with the warnings off.

    Ctrl-C can arrive just as a `with` block begins or ends, and leave them off for good. NumPy
    keeps that setting in a context variable, so here it is changed only in a copy of the context.
    """
    return copy_context().run(_without_warnings, function, args)
