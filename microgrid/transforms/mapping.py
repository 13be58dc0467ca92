"""`vmap`: which axes of the arguments hold the examples, and where they go in the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.operands import as_array
from ..arraylike.running import running, within
from ..graph.arrays import Array, is_array
from ..graph.errors import InputError, OutOfRangeError
from ..graph.hooks import hooks
from ..graph.node import Handle, node_at
from ..ops.shape import moved
from ..origins.ground import GROUND
from ..origins.sites import here
from . import trees
from .batching import Batching
from .function import Function, Transformed
from .run import Run
from .trees import Tree


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Transformed:
    """`f` for each example along an axis of its arguments, with the results stacked.

    `f` is written for one example, and is called once. `in_axes` is the axis that holds the
    examples, or None for what they all share. Give one for all the arguments, or a tuple with one
    for each, nested further as far as you need. Keyword arguments are mapped along axis 0.
    `out_axes` says in the same way where the examples go in the result.
    """
    return Transformed(_vmap, f, in_axes, out_axes)


def _vmap(f: Function, args: Any, kwargs: Any, in_axes: Tree, out_axes: Tree) -> Tree:
    level, sizes, plain = Batching(0), set(), Run([], ()).plain

    def batched(leaf: object, axis: int | None) -> object:
        if axis is None:
            return leaf
        x = as_array(leaf, "vmap")
        x = node_at(x._vertex) if isinstance(x, Handle) else hooks.snapshot(x)
        x = moved(x, [_position(axis, x.ndim, "in_axes")], [0])
        sizes.add(x.shape[0])
        return level.node(x)

    def stacked(leaf: object, axis: int | None) -> Array:
        if axis is None and any(map(level.holds, trees.flatten(leaf, objects=True))):
            raise InputError(f"out_axes is None for a result that varies by example ({here()}).")
        if axis is None:
            return trees.transform(plain, leaf)
        x = level.examples(as_array(leaf, "vmap's result"))
        return plain(moved(x, [0], [_position(axis, x.ndim, "out_axes")]))

    # A list of numbers has no axis unless it is taken for an array.
    each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    tables = [at for at, axis in enumerate(each) if isinstance(axis, int)]
    args = [np.array(x) if at in tables and trees.is_table(x) else x for at, x in enumerate(args)]
    args, kwargs = _with_axes(batched, (args, kwargs), (each, 0))
    if len(sizes) != 1:
        found = f"found lengths {sorted(sizes)}" if sizes else "was given no axis"
        raise InputError(f"vmap needs one number of examples, and {found} ({here()}).")
    (level.size,) = sizes
    return _with_axes(stacked, within(running.get() or GROUND, f, *args, **kwargs), out_axes)


def _position(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        raise OutOfRangeError(
            f"{name} names axis {axis} of a value with {ndim} axes ({here()}). "
            "Give None for one that all the examples share."
        )
    return axis % ndim


def _with_axes(function: Callable[[Any, int | None], Any], tree: Tree, axes: Tree) -> Tree:
    """`function(leaf, axis)`, or `(branch, None)`. `axes` is nested as the top of `tree` is."""
    if axes is None:
        return function(tree, None)
    if isinstance(axes, int | np.integer):
        return trees.transform(lambda x: _on_arrays(function, x, int(axes)), tree)
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return {key: _with_axes(function, tree[key], axes[key]) for key in tree}
    if isinstance(axes, list | tuple) and isinstance(tree, list | tuple) and len(axes) == len(tree):
        branches = [_with_axes(function, *pair) for pair in zip(tree, axes, strict=True)]
        return getattr(type(tree), "_make", type(tree))(branches)
    raise InputError(f"vmap's axes {axes!r} are not nested as the values are ({here()}).")


def _on_arrays(function: Callable[[Any, int], Any], leaf: Tree, axis: int) -> Tree:
    """Within an object, every array holds examples, of integers too, and all else is shared."""
    if not trees.is_object(leaf):
        return function(leaf, axis)

    def is_array_or_node(value: object) -> bool:
        return isinstance(value, Handle | np.generic) or is_array(value)

    def visit(value: Tree) -> Tree:
        return function(value, axis) if is_array_or_node(value) else value

    return trees.transform(visit, leaf, is_array_or_node, objects=True)
