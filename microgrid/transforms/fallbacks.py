"""A refusal that the user's own `except` caught.

    try:
        prior = math.lgamma(p)  # refused, as it would drop the gradient
    except TypeError:
        prior = 1e10

The function returns, but it took a way that it never takes on plain numbers. That is harmless if
the fallback means the same, as `np.exp` does for `math.exp`. So the two ways are compared.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from ..arrays.dispatch import within
from ..arrays.labelled import Labelled, node_under, with_labels
from ..arrays.values import concrete, level_of
from ..errors import refusals
from ..graph.tape import Tracer, dtype_of, vertex_of
from . import trees
from .trees import Tree

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CONVERSIONS = {"__float__", "__array__"}


def check_fallbacks(
    f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], made: list[Exception]
) -> None:
    """Raise a refusal that `f` caught, unless `f` gives on nodes what it gives on plain numbers."""
    refusal = next(filter(_was_caught_outside, made), None)
    if refusal is None:
        return
    # A constant could be right at one point by chance, as 0 is for lgamma(2). So look beside it.
    args, kwargs = trees.transform(_moved, (args, kwargs), objects=True)
    plain_args, plain_kwargs = trees.transform(_numbers, (args, kwargs), objects=True)
    context = copy_context()
    context.run(refusals.set, None)  # a transform inside `f` now checks for itself
    expected = context.run(within, None, f, *plain_args, **plain_kwargs)
    if not _agree(f(*args, **kwargs), expected):
        refusal.add_note(
            "Your function caught this error, and went on to another result than it gives on "
            "plain numbers."
        )
        raise refusal


def _was_caught_outside(error: Exception) -> bool:
    """Whether other code than microgrid's caught `error`. Its traceback starts where it stopped.

    It stops in a conversion if NumPy raised an error of its own in its place.
    """
    code = error.__traceback__ and error.__traceback__.tb_frame.f_code
    return bool(code and (not code.co_filename.startswith(_OURS) or code.co_name in _CONVERSIONS))


def _moved(leaf: Any) -> Any:
    """A node a little nearer to 0, and so still in such a domain as (0, 1]."""
    if type(leaf) is Labelled:
        return Labelled(_moved(leaf.values), leaf.axes)
    return 0.999 * leaf + 1e-6 if isinstance(leaf, Tracer) and dtype_of(leaf).kind == "f" else leaf


def _numbers(leaf: Any) -> Any:
    """What a node stands for. Of a batch, that is its first example."""
    if (node := node_under(leaf)) is not None:
        return with_labels(_numbers(node), tuple(leaf.axes))
    if not isinstance(leaf, Tracer):
        return leaf
    vertex = vertex_of(leaf)
    if hasattr(vertex.value, "examples"):
        return _numbers(vertex.value.examples[0])
    value = _numbers(level_of(leaf).reveal(vertex))
    return np.float64(value) if type(value) is float else value.copy()


def _agree(found: Tree, expected: Tree) -> bool:
    """Whether two results hold the same numbers, but for rounding."""
    ours, theirs = (
        [np.asarray(concrete(_numbers(x))) for x in trees.flatten(result, objects=True)]
        for result in (found, expected)
    )
    return len(ours) == len(theirs) and all(map(_close, ours, theirs))


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    if "f" not in (a.dtype.kind, b.dtype.kind):  # such as a message beside the result
        return True
    rounding = np.finfo(np.result_type(a, b)).eps ** (2 / 3)  # a third of the digits may be lost
    return a.shape == b.shape and np.allclose(a, b, rounding, rounding * abs(b).max(initial=0))
