"""A refusal that the user's own `except` caught.

    try:
        prior = math.lgamma(p)  # refused, as it would drop the gradient
    except TypeError:
        prior = 1e10

The function returns, but it took a way that it never takes on plain numbers. That is harmless if
the fallback means the same, as `np.exp` does for `math.exp`. So the two ways are compared.

NumPy may raise an error of its own, as `np.linalg.det` does for an array of nodes. We cannot see
that, but we do see the array being made, and then that its nodes have no part in the result.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np

from ..arrays.advice import Boxing
from ..arrays.dispatch import within
from ..arrays.labelled import Labelled, node_under, nodes_in, with_labels
from ..arrays.values import concrete, level_of
from ..errors import refusals
from ..graph.backward import ancestors
from ..graph.tape import Level, Tracer, dtype_of, vertex_of
from ..notes import written_inputs
from . import trees
from .trees import Tree

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CONVERSIONS = {"__float__", "__array__"}

Example = dict[Level, int]  # which one to take, of the batch on each level of `vmap`


def check_fallbacks(
    f: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    result: Tree,
    made: list[Exception],
) -> None:
    """Raise a refusal that `f` caught, unless `f` gives on nodes what it gives on plain numbers."""
    refusal = next(filter(_was_caught_outside, made), None) or _left_unused(made, result)
    if refusal is None:
        return
    # A constant could be right at one point by chance, as 0 is for lgamma(2). So look beside it.
    args, kwargs = trees.transform(_moved, (args, kwargs), objects=True)
    found, context = f(*args, **kwargs), copy_context()
    context.run(refusals.set, None)  # a transform inside `f` now checks for itself

    def plain_result(example: Example) -> Tree:
        plain = trees.transform(lambda x: _numbers(x, example), (args, kwargs), objects=True)
        return context.run(within, None, f, *plain[0], **plain[1])

    for example in _examples((args, kwargs)):
        if not _agree(found, expected := plain_result(example), example):
            if _agree(plain_result(example), expected, example):
                outcome = "went on to another result than it gives on plain numbers"
            elif isinstance(refusal, Boxing):  # there is no sign that anything was caught
                return
            else:
                outcome = "its result is random, so microgrid cannot tell if that was harmless"
            refusal.add_note(f"Your function caught this error, and {outcome}.")
            raise refusal


def _left_unused(made: list[Exception], result: Tree) -> Exception | None:
    """The error for an array of nodes that the result does not depend on, if there is one."""
    boxings = [each for each in made if isinstance(each, Boxing)]
    nodes = nodes_in(trees.flatten(result, objects=True) if boxings else [])
    used = set(ancestors(map(vertex_of, nodes), written_inputs))
    return next((each for each in boxings if each.vertex not in used), None)


def _examples(tree: Tree) -> Iterator[Example]:
    """Each way to take one example from every batch in `tree`. With no batch, there is one way."""
    sizes = {}
    value: Any
    for value in nodes_in(trees.flatten(tree, objects=True)):
        while isinstance(value, Tracer):
            vertex = vertex_of(value)
            value = getattr(vertex.value, "examples", vertex.value)
            if value is not vertex.value:
                sizes[vertex.level] = range(len(value))
    return (dict(zip(sizes, each, strict=True)) for each in itertools.product(*sizes.values()))


def _was_caught_outside(error: Exception) -> bool:
    """Whether other code than microgrid's caught `error`. Its traceback starts where it stopped.

    It stops in a conversion if NumPy raised an error of its own in its place.
    """
    code = error.__traceback__ and error.__traceback__.tb_frame.f_code
    return bool(code and (not code.co_filename.startswith(_OURS) or code.co_name in _CONVERSIONS))


def _moved(leaf: Any) -> Any:
    """A node a little nearer to 0, and so still in such a domain as (0, 1].

    It is in float64, so that a small term is not lost in the rounding of a large one.
    """
    if type(leaf) is Labelled:
        return Labelled(_moved(leaf.values), leaf.axes)
    is_float = isinstance(leaf, Tracer) and dtype_of(leaf).kind == "f"
    return 0.999 * leaf.astype(np.float64) + 1e-6 if is_float else leaf


def _numbers(leaf: Any, example: Example) -> Any:
    """What a node stands for, in one example."""
    if (node := node_under(leaf)) is not None:
        return with_labels(_numbers(node, example), tuple(leaf.axes))
    if not isinstance(leaf, Tracer):
        return leaf
    vertex = vertex_of(leaf)
    if hasattr(vertex.value, "examples"):
        return _numbers(vertex.value.examples[example.get(vertex.level, 0)], example)
    value = _numbers(level_of(leaf).reveal(vertex), example)
    return np.float64(value) if type(value) is float else value.copy()


def _agree(found: Tree, expected: Tree, example: Example) -> bool:
    """Whether two results hold the same numbers, but for rounding."""
    ours, theirs = (
        [np.asarray(concrete(_numbers(x, example))) for x in trees.flatten(result, objects=True)]
        for result in (found, expected)
    )
    return len(ours) == len(theirs) and all(map(_close, ours, theirs))


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    if "f" not in (a.dtype.kind, b.dtype.kind):  # such as a message beside the result
        return True
    epsilon = max(np.finfo(each.dtype).eps for each in (a, b) if each.dtype.kind == "f")
    rounding = epsilon ** (2 / 3)  # a third of the digits may be lost
    return a.shape == b.shape and np.allclose(a, b, rounding, rounding * abs(b).max(initial=0))
