"""Many steps at once, for a program `(params, ...) -> (cost, params)` that is a single kernel.

The program itself runs, with its guards, and a loop over the kernel takes the kernel's place.
"""

from __future__ import annotations

from types import FunctionType
from typing import NamedTuple

import numpy as np

from ...graph.operation import DType
from ...graph.tape import Vertex
from ...ops.shape import reshape
from ...transforms import trees
from ...transforms.gradients import Function
from ...transforms.trees import Tree
from ..kernels import Burst
from ..outcomes import Miss
from ..recording import sources
from .native import loops


class Place(NamedTuple):
    """Where a kernel finds a value: in which of its arrays, and from which entry."""

    array: int
    start: int
    size: int
    dtype: DType

    def within(self, arrays: list[np.ndarray]) -> np.ndarray:
        """The value as a flat view."""
        return arrays[self.array].ravel().view(self.dtype)[self.start : self.start + self.size]


class Repeater(NamedTuple):
    """Where a kernel reads the params, and where it writes the cost and the next params."""

    name: str
    cost: Place
    old: list[Place]
    new: list[Place]

    @staticmethod
    def of(
        name: str, places: dict[Vertex, Place], params: list[Vertex], result: Tree
    ) -> Function | None:
        """A way to repeat it, if `result` is a cost and then the next `params`."""
        leaves = trees.flatten(result)
        if len(leaves) != 1 + len(params) or not all(isinstance(v, Vertex) for v in leaves):
            return None
        written = [_unshaped(leaf) for leaf in leaves]
        fits = all(vertex in places and vertex.inputs for vertex in written) and all(
            old in places
            and (old.value.shape, old.value.dtype) == (new.value.shape, new.value.dtype)
            for old, new in zip(params, leaves[1:], strict=True)
        )
        if not fits or leaves[0].value.shape or leaves[0].value.dtype.char not in "fd":
            return None
        cost, *new = (places[vertex] for vertex in written)
        return Repeater(name, cost, [places[vertex] for vertex in params], new).run

    def run(
        self, program: Function, args: Tree, kwargs: Tree, ceiling: float, count: int, path: bool
    ) -> Burst | None:
        """What `Compiled.repeat` returns."""
        found = []
        kernel = program.__globals__[self.name]

        def loop(*given: np.ndarray) -> int:
            arrays = list(given)
            for place in self.old:
                if place.array:  # it is about to be overwritten
                    arrays[place.array] = arrays[place.array].copy()
            now, after = ([each.within(arrays) for each in side] for side in (self.old, self.new))
            before = [np.empty((count, x.size) if path else x.size, x.dtype) for x in now]
            copies = [*zip(before, now, strict=True), *zip(now, after, strict=True)]
            cost = self.cost.within(arrays)
            costs = loops.repeat(kernel, tuple(arrays), copies, cost, ceiling, count)
            if len(costs):
                rows = [each[: len(costs)] for each in before] if path else []
                last = [each[-1] for each in rows] or before
                found.append(Burst(costs, _like(args[0], last), _like(args[0], now), rows))
            return Miss.STALE.value  # the program's own result is not wanted

        if all(np.asarray(leaf).flags.c_contiguous for leaf in trees.flatten(args[0])):
            FunctionType(program.__code__, program.__globals__ | {self.name: loop})(args, kwargs)
        return found[0] if found else None


def _unshaped(vertex: Vertex) -> Vertex:
    while vertex.op is reshape:
        vertex = sources(vertex)[0]
    return vertex


def _like(params: Tree, flat: list[np.ndarray]) -> Tree:
    rest = iter(flat)
    return trees.transform(lambda leaf: next(rest).reshape(leaf.shape).copy()[()], params)
