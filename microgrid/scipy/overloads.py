"""Standing in for one of SciPy's functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.dispatch import FUNCTIONS, Implementation, call, call_on_constants, nodes_in
from ..arrays.operands import as_array
from ..arrays.values import is_followed
from ..errors import InputError
from ..graph.operation import Array
from ..graph.tape import quietly
from ..ops.shape import typed
from ..sites import here
from ..ties.kinks import anywhere


def overload(
    theirs: Callable[..., Any], prefix: str = ""
) -> Callable[[Implementation], Implementation]:
    """Have the decorated function run in place of `theirs` on nodes that are not plain numbers."""

    def decorate(ours: Implementation) -> Implementation:
        @functools.wraps(theirs)
        def either(*args: Any, **kwargs: Any) -> Any:
            if any(map(is_followed, nodes_in([*args, *kwargs.values()]))):
                return quietly(call, either, args, kwargs, sys._getframe(1))
            # Not by closure, or the compiler would try to prove all of SciPy's code pure.
            return call_on_constants(either.__wrapped__, either.__name__, args, kwargs)

        # Where pickle finds it, and what errors call it.
        either.__module__ = f"microgrid.scipy.{theirs.__module__.split('.')[1]}"
        either.__qualname__ = prefix + theirs.__name__
        FUNCTIONS[either] = ours
        return either  # type: ignore[return-value]

    return decorate


def as_float64(value: object) -> Array:
    """An argument of a function that SciPy computes in float64, whatever it is given."""
    return typed(as_array(value, "SciPy"), np.float64)


def refuse_where(wrong: Array, reason: str) -> None:
    """Raise as SciPy does for bad numbers. Unlike an `if`, this works under vmap and compile."""
    if anywhere([wrong]):
        raise InputError(f"{reason} ({here()}).")
