"""Splitting a recording into work on each example, and sums over the examples.

Each operation ties axes of its operands and its result together. Those tied to the axis along
which the data is chunked hold the examples. A stage is all that lies between the data and the
sums that can be found next, written so that it can be replayed on a chunk of any length.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...errors import UnsupportedError
from ...graph.backward import ancestors
from ...graph.operation import CONSTANT, Array, Operand, Operation, Params, Rule, Shape
from ...graph.tape import Vertex
from ...ops import constant
from ...ops.axes import Axes, line_up
from ...ops.indexing import getitem, scatter, setitem
from ...sites import Site, here
from ..recording import is_range, sources

Slot = tuple[int, int]  # an operand's position, and one of its axes
RESULT = -1  # the position of the result
Axis = tuple[Vertex, int]
# An operation or its name in NumPy, its operands, its params, and its axis of examples. Each
# operand is ("value", its place), ("number", itself) or ("counter", the shape of a range).
Equation = tuple[Operation | str, list[tuple[str, Operand]], Params, int | None]


class PerExample(UnsupportedError):
    """The numbers of an array with an entry for each example were asked for."""


class Stage(NamedTuple):
    """One pass over the data. `steps` number the sources first, and then their own results."""

    sources: list[tuple[Vertex, int | None]]  # each with its axis of examples
    steps: list[Equation]
    totals: dict[Vertex, int]  # and which step gives each
    joins: list[Rule]  # how each total on two chunks becomes one


class Split:
    """The stages that give `roots`. `data` has the axes of each Dask array, likeliest first.

    Of `optional`, those that are not per example are worked out as well.
    """

    def __init__(
        self, roots: list[Vertex], optional: Iterable[Vertex], data: dict[Vertex, list[int]]
    ) -> None:
        vertices = ancestors([*roots, *optional])[::-1]
        self._ties = {vertex: _ties(vertex) for vertex in vertices if vertex.inputs}
        self._parents: dict[Axis, Axis] = {}
        for vertex, ties in self._ties.items():
            for slots in ties:
                first, *rest = (self._find(_owners(vertex)[at], axis) for at, axis in slots)
                self._parents.update((other, first) for other in rest if other != first)
        self._examples: set[Axis] = set()
        for vertex in (vertex for vertex in data if vertex in vertices):
            if not self._axes(vertex):
                self._examples.add(self._find(vertex, data[vertex][0]))

        self.chunked = set(data)  # what exists only a chunk at a time
        self._replayed: set[Vertex] = set()
        depth: dict[Vertex | None, int] = defaultdict(int)
        totals = defaultdict(list)
        for vertex in self._ties:
            depth[vertex] = max(depth[source] for source in vertex.inputs)
            tie, needs_data = self._tie(vertex), not self.chunked.isdisjoint(vertex.inputs)
            if tie and any(at == RESULT for at, _ in tie):
                self._replayed.add(vertex)
                self.chunked.update([vertex] * needs_data)
            elif needs_data and tie and _join(vertex):
                depth[vertex] += 1
                at, axis = tie[0]
                totals[depth[vertex], self._find(_owners(vertex)[at], axis)].append(vertex)
            elif needs_data:
                raise refusal(vertex.op.name, vertex.site)
        for root in self.chunked.intersection(roots):
            raise PerExample(
                f"A result or gradient of shape {root.value.shape}, from {root.op.name} "
                f"({root.site or here()}), runs along the Dask data's chunks, and fetching it "
                "would gather them. Return its sum or mean, and chunk the data by examples."
            )
        self.stages = [self._stage(totals[key]) for key in sorted(totals, key=lambda key: key[0])]

    def _find(self, vertex: Vertex, axis: int) -> Axis:
        """One axis that stands for all those that are tied to this one."""
        path = [(vertex, axis)]
        while path[-1] in self._parents:
            path.append(self._parents[path[-1]])
        self._parents.update(dict.fromkeys(path[:-1], path[-1]))
        return path[-1]

    def _axes(self, vertex: Vertex) -> list[int]:
        axes = range(len(vertex.value.shape))
        return [axis for axis in axes if self._find(vertex, axis) in self._examples]

    def _tie(self, vertex: Vertex) -> list[Slot] | None:
        """The tie that holds the examples, if they are on no other axis of the operation."""
        slots = {(at, axis) for at, each in _owners(vertex).items() for axis in self._axes(each)}
        return next((tie for tie in self._ties[vertex] if slots and slots == set(tie)), None)

    def _stage(self, totals: list[Vertex]) -> Stage:
        def operands(vertex: Vertex) -> list[Vertex | Shape]:
            """Its inputs, with a shape for an index that counts the examples of a chunk."""
            tie = self._tie(vertex) or []
            picks = vertex.op in (getitem, scatter, setitem)
            along = picks and any(at == (RESULT if vertex.op is scatter else 0) for at, _ in tie)
            first = 2 if vertex.op is setitem else 1
            return [
                tuple(1 if size == 1 else -1 for size in each.value.shape)
                if along and at >= first and self._axes(each) and is_range(each)
                else each
                for at, each in _owners(vertex).items()
                if at != RESULT
            ]

        found, work = list(totals), {}
        for vertex in found:
            work[vertex] = operands(vertex)
            found += self._replayed.intersection(work[vertex]) - set(found)
        found.sort(key=lambda vertex: -vertex.age)
        used = (each for vertex in found for each in work[vertex] if isinstance(each, Vertex))
        replayed = self._replayed.union(totals)
        sources = [v for v in dict.fromkeys(used) if v not in replayed and not _is_literal(v)]
        places = {vertex: at for at, vertex in enumerate([*sources, *found])}
        axis = {vertex: next(iter(self._axes(vertex)), None) for vertex in places}

        def reference(each: Vertex | Shape) -> tuple[str, Operand]:
            if not isinstance(each, Vertex):
                return "counter", each
            return ("value", places[each]) if each in places else ("number", each.value.numbers)

        return Stage(
            [(vertex, axis[vertex]) for vertex in sources],
            [(_portable(v.op), [*map(reference, work[v])], v.params, axis[v]) for v in found],
            {vertex: places[vertex] for vertex in totals},
            [join for vertex in totals if (join := _join(vertex))],
        )


def replay(steps: list[Equation], length: int, sources: Iterable[Array]) -> list[Array]:
    """The sources and the result of each step, on a chunk of `length` examples."""
    values = list(sources)
    read: dict[str, Callable[..., Operand]] = {
        "value": values.__getitem__,
        "number": lambda number: number,
    }
    read["counter"] = lambda shape: np.arange(length).reshape(shape)
    for op, operands, params, axis in steps:
        if axis is not None and "shape" in params:
            shape = params["shape"]
            params = params | {"shape": (*shape[:axis], length, *shape[axis + 1 :])}
        function = getattr(np, op) if isinstance(op, str) else op
        values.append(function(*(read[kind](what) for kind, what in operands), **params))
    return values


def refusal(name: str, site: Site | None) -> UnsupportedError:
    """The error for an operation that needs more than one chunk at a time."""
    return UnsupportedError(
        f"{name} cannot be split among the chunks of a Dask array ({site or here()}). Only NumPy's "
        "usual operations on each example, and sums and extremes over the examples, can be. The "
        "chunks must divide the examples: rechunk if they do not. Otherwise do this step in Dask "
        "beforehand, or pass array.compute() if the data fits in memory."
    )


def _portable(op: Operation) -> Operation | str:
    """The records of NumPy's searches, such as `argmax`, cannot be pickled and go by name."""
    search = getattr(op.forward, "__module__", None) == constant.__name__ and hasattr(np, op.name)
    return op.name if search else op


def _owners(vertex: Vertex) -> dict[int, Vertex]:
    return {**dict(enumerate(sources(vertex))), RESULT: vertex}


def _line_up(vertex: Vertex) -> Axes | None:
    counts = {at: max(v.value.shape) for at, v in enumerate(sources(vertex)) if is_range(v)}
    # A diagonal has two ranges of one length. Only one could restart with each chunk.
    counters = [at for at, count in counts.items() if [*counts.values()].count(count) == 1]
    return line_up(vertex.op, [each.value for each in sources(vertex)], vertex.params, counters)


def _join(vertex: Vertex) -> np.ufunc | None:
    axes = _line_up(vertex)
    return axes.join if axes else None


def _is_literal(vertex: Vertex) -> bool:
    return vertex.op is CONSTANT and not vertex.value.shape


def _ties(vertex: Vertex) -> list[list[Slot]]:
    """The groups of axes that run in step. One that leaves out the result is reduced over."""
    axes, ties = _line_up(vertex), defaultdict(list)
    for at, each in _owners(vertex).items():
        for axis, label in enumerate((*axes.operands, axes.result)[at] if axes else ()):
            if label is not None and each.value.shape[axis] != 1:  # which may be broadcast
                ties[label].append((at, axis))
    return list(ties.values())
