"""Calling the user's function on behalf of a transform.

NumPy gives a node no hook in `np.zeros` or `np.array`. So while the function runs, microgrid.numpy
is told which level to make its arrays on. And if plain NumPy fails for lack of that hook, its error
gets a note that says what to import.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from ..graph.level import Level
from ..graph.node import Handle
from .advice import annotate

Result = TypeVar("Result")

running: ContextVar[Level | None] = ContextVar("running", default=None)


def within(
    level: Level | None, function: Callable[..., Result], /, *args: Any, **kwargs: Any
) -> Result:
    """Call `function`, with new arrays on `level`. With None, they are plain."""
    context = copy_context()  # so that there is nothing to undo, even after Ctrl-C
    context.run(running.set, level)
    try:
        return context.run(function, *args, **kwargs)
    except (TypeError, ValueError) as error:
        annotate(error)
        raise


def on_operands(function: Callable[..., Result], /, *operands: Any, **settings: Any) -> Result:
    """Call a user's forward function or derivative. Its arrays are plain if its operands are."""
    levels = [each._vertex.level for each in operands if isinstance(each, Handle)]
    level = max(levels, key=lambda each: each.depth, default=None)
    return within(level, function, *operands, **settings)
