"""`vmap`: a node looks like one example, and holds all of them along a first axis.

An operation on such nodes is applied once, to the whole batch. Its axes (ops/axes.py) say how to
make room for the new one. An operation that does not state its axes is applied to each example.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ..arrays.devices import is_on_device, together
from ..arrays.dispatch import call_on_constants, dispatch, running, within
from ..arrays.node import NodeLevel
from ..arrays.operands import as_array, snapshot
from ..arrays.values import carries_gradient, detach, is_array, is_finite, level_of
from ..by_hand import BY_HAND
from ..errors import InputError, OutOfRangeError, UnsupportedError
from ..graph.operation import (
    CONSTANT,
    NO_PARAMS,
    Array,
    DType,
    Operand,
    Operation,
    Params,
    Shape,
    mul,
)
from ..graph.tape import Tracer, Vertex, clock, node_at, shape_of, vertex_of
from ..ops.axes import ARRAY, Axes, line_up, select
from ..ops.elementwise import choose
from ..ops.indexing import getitem, scatter, setitem
from ..ops.linalg import solve
from ..ops.products import flipped, matmul
from ..ops.shape import broadcast, moved, shaped
from ..sites import here
from ..ties.kinks import anywhere
from . import trees
from .gradients import Function, Run, Transformed, call_user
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
        x = node_at(vertex_of(x)) if isinstance(x, Tracer) else snapshot(x)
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
    result = within(running.get() or BY_HAND, call_user, f, args, kwargs)
    return _with_axes(stacked, result, out_axes)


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

    def holds_examples(path: trees.Path, value: object) -> bool:
        return isinstance(value, Tracer | np.generic) or is_array(value)

    return trees.transform(lambda x: function(x, axis), leaf, objects=holds_examples)


class Batch(NamedTuple):
    """The value of a batched node."""

    examples: Array  # along the first axis. It may be a node of an outer level
    shape: Shape  # of one example
    dtype: DType


class Batching(NodeLevel):
    """Runs code that was written for one example on `size` of them at once."""

    def __init__(self, size: int) -> None:
        self.depth = -next(clock)
        self.size = size

    def node(self, examples: Array) -> Array:
        """The node that stands for each entry along the first axis of `examples`."""
        batch = Batch(examples, examples.shape[1:], examples.dtype)
        return node_at(Vertex(CONSTANT, (), (), NO_PARAMS, batch, self))

    def holds(self, value: Operand) -> bool:
        """Whether `value` is batched. Anything else is the same for every example."""
        return isinstance(value, Tracer) and level_of(value) is self

    def examples(self, value: Operand) -> Array:
        """`value` for each example, along a first axis."""
        if self.holds(value):
            return vertex_of(value).value.examples
        return broadcast(value, shape=(self.size, *shape_of(value)))

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        def run(*values: Operand, **changes: object) -> Array:
            return dispatch(op, values, params | changes, frame)

        if op.elementwise:  # the commonest case, and its labels are known
            rank = max(len(shape_of(each)) for each in operands)
            return self.node(run(*(self._padded(each, rank) for each in operands)))
        if op is setitem or (op in (getitem, scatter) and len(operands) > 1):
            result = self._indexed(op, operands, params, run)
        elif (axes := line_up(op, operands, params)) is None:
            result = None
        elif op is matmul:
            result = self._product(operands[0], operands[1], axes)
        elif op is solve and not self.holds(operands[0]) and len(axes.shape) == 2:
            # One factorisation serves all the right sides.
            sides = flipped(self.examples(operands[1]))
            result = flipped(_on_rows(lambda rows: flipped(run(operands[0], flipped(rows))), sides))
        else:
            result = run(*self._aligned(op, operands, axes), **self._shifted(params))
        return self._each(op.name, run, operands) if result is None else self.node(result)

    def _padded(self, value: Operand, rank: int) -> Operand:
        """A batched value with `rank` axes after the batch, so that shapes broadcast as before."""
        if not self.holds(value):
            return value
        examples, shape, _ = vertex_of(value).value
        return shaped(examples, (self.size, *(1,) * (rank - len(shape)), *shape))

    def _aligned(self, op: Operation, operands: Sequence[Operand], axes: Axes) -> list[Operand]:
        """The operands, with the batch as one more axis that runs in step."""
        if op.joins:
            return [self.examples(each) for each in operands]
        stack = range(axes.stack)
        ranks = (axes.stack + sum(each not in stack for each in own) for own in axes.operands)
        return list(map(self._padded, operands, ranks))

    def _shifted(self, params: Params) -> Params:
        """The params that speak of axes, with the batch in front of those."""
        shifts = {
            "axis": lambda axis: axis + 1 if type(axis) is int else tuple(at + 1 for at in axis),
            "axes": lambda axes: (0, *(at + 1 for at in axes)),
            "shape": lambda shape: (self.size, *shape),
            "key": lambda key: (slice(None), *key),
        }
        return {name: shifts[name](params[name]) for name in params.keys() & shifts}

    def _product(self, x: Array, y: Array, axes: Axes) -> Array:
        """`x @ y`. With one side fixed, it is one large product and not many small ones."""
        if not self.holds(y) and y.ndim <= 2:
            return _on_rows(lambda rows: matmul(rows, y), self.examples(x))
        if not self.holds(x) and x.ndim <= 2:  # the transpose of y.T @ x.T
            columns = self.examples(y) if y.ndim == 1 else flipped(self.examples(y))
            result = _on_rows(lambda rows: matmul(rows, x.T), columns)
            return flipped(result) if x.ndim > 1 and y.ndim > 1 else result
        x = x if x.ndim > 1 else shaped(x, (1, x.size))
        y = y if y.ndim > 1 else shaped(y, (y.size, 1))
        x, y = self._padded(x, axes.stack + 2), self._padded(y, axes.stack + 2)
        if x.shape[-1] == 1:  # these two need no product of matrices, and a compiler can fuse them
            result = mul(*together(x, y))
        elif x.shape[-2] == y.shape[-1] == 1 and x.dtype.kind == "f":
            result = np.sum(mul(*together(x, flipped(y))), axis=-1)
        else:
            result = matmul(x, y)
        return shaped(result, (self.size, *axes.shape))

    def _indexed(
        self, op: Operation, operands: Sequence[Operand], params: Params, run: Callable
    ) -> Array | None:
        """Reading, adding or writing at an index. None if it must be done an example at a time."""
        first, key = 2 if op is setitem else 1, params["key"]
        (x, *value), arrays = operands[:first], operands[first:]
        whole = params.get("shape", shape_of(x))
        if not any(map(self.holds, arrays)):
            # Index arrays may send their axes to the front, but a last axis stays last.
            x = moved(self.examples(x), [0], [len(shape_of(x))])
            if value and (shape_of(value[0]) or self.holds(value[0])):
                value = [moved(self.examples(value[0]), [0], [value[0].ndim])]
            shape = {"shape": (*whole, self.size)} if op is scatter else {}
            result = run(
                x, *value, *arrays, key=(*key, slice(None)) if ... in key else key, **shape
            )
            return moved(result, [result.ndim - 1], [0])
        if any(array.dtype == bool for array in arrays):
            fills = (
                value and not shape_of(value[0]) and key == (ARRAY,) and arrays[0].shape == whole
            )
            return self.examples(choose(arrays[0], value[0], x).astype(x.dtype)) if fills else None
        _, block, part = select(whole, key, [array.shape for array in arrays])
        arrays = [self._padded(array, len(block)) for array in arrays]
        if op is getitem and not self.holds(x):
            return moved(run(x, *arrays), [block.start], [0])
        # One more index array counts the examples. It brings the axes of the others to the front.
        arrays.insert(0, np.arange(self.size).reshape(self.size, *(1,) * len(block)))
        key, front, own = (ARRAY, *key), range(1, len(block) + 1), [at + 1 for at in block]
        if op is getitem:
            return moved(run(self.examples(x), *arrays, key=key), front, own)
        entries = moved(self.examples(broadcast([x, *value][-1], shape=part)), own, front)
        if op is scatter:
            return run(entries, *arrays, key=key, shape=(self.size, *whole))
        return run(self.examples(x), entries, *arrays, key=key)

    def _each(self, name: str, function: Callable, arguments: Sequence[trees.Tree]) -> trees.Tree:
        """`function(*arguments)`, by a loop over the examples."""
        if not self.size:
            raise InputError(
                f"vmap needs an example to find the shape that {name} gives ({here()})."
            )

        def example(at: int) -> trees.Tree:
            return trees.transform(
                lambda x: self.examples(x)[at] if self.holds(x) else x, arguments
            )

        results = [function(*example(at)) for at in range(self.size)]
        parts = list(zip(*map(trees.flatten, results), strict=True))
        if any(len(set(map(shape_of, part))) > 1 for part in parts):
            raise InputError(
                f"Under vmap, {name} gives each example another shape ({here()}). "
                "Keep the shape fixed: write np.where(mask, x, 0) in place of x[mask]."
            )
        return trees.refill(results[0], (self.node(np.stack(part)) for part in parts))

    def apply_unknown(self, function: Callable[..., object], args: tuple, kwargs: dict) -> object:
        name = function.__name__
        if name.startswith("save") or "out" in kwargs:  # each example would undo the one before
            return None
        return self._each(
            name, lambda *call: call_on_constants(function, name, *call), (args, kwargs)
        )

    def constant(self, value: Operand) -> Array:
        return self.node(self.examples(value))

    def detach(self, vertex: Vertex) -> Array:
        return self.node(detach(vertex.value.examples))

    def carries_gradient(self, vertex: Vertex) -> bool:
        return carries_gradient(vertex.value.examples)

    def is_finite(self, vertex: Vertex) -> bool:
        return is_finite(vertex.value.examples)

    def type_of(self, vertex: Vertex) -> type:
        examples = vertex.value.examples
        on_device = is_on_device(examples) or examples.__class__ is Tracer
        return Tracer if on_device else super().type_of(vertex)

    def is_nonzero(self, node: Array) -> bool:
        return anywhere([self.examples(node) != 0])

    def reveal(self, vertex: Vertex) -> Operand:
        raise UnsupportedError(
            f"Python asked for the numbers of a value that vmap holds for each example ({here()}). "
            "Write np.where in place of `if`, np.stack in place of np.array, .to_numpy() on "
            "pandas' objects, and mg.constant(table)[i] to index a plain array with it."
        )


def _on_rows(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function of a matrix's rows to a stack of matrices, as one tall matrix."""
    result = function(shaped(x, (math.prod(x.shape[:-1]), x.shape[-1])))
    return shaped(result, (*x.shape[:-1], *result.shape[1:]))
