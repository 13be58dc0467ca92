"""Splitting a recording into work on each example, and sums over the examples.

Each operation ties axes of its operands and its result together. Those tied to the axis along
which the data is chunked hold the examples. A stage is all that lies between the data and the
sums that can be found next, written so that it can be replayed on a chunk of any length.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...graph.errors import UnsupportedError
from ...graph.operation import CONSTANT
from ...graph.vertex import Vertex, ancestors
from ...ops.indexing import ARRAY, concatenate, getitem, scatter, setitem, stack
from ...ops.products import matmul
from ...ops.shape import broadcast, reshape, transpose
from ...origins.sites import here
from ..recording import is_range

Slot = tuple[int, int]  # an operand's position, and one of its axes
RESULT = -1  # the position of the result
# How the results on two chunks are joined. None where they cannot be.
REDUCING = {"sum": np.add, "max": np.maximum, "min": np.minimum, "count_nonzero": np.add}
REDUCING |= {"any": np.logical_or, "all": np.logical_and, "argmax": None, "argmin": None}  # type: ignore[dict-item]
ALONG_ONE_AXIS = ("cumsum", "cumprod", "sort")


class PerExample(UnsupportedError):
    """The numbers of an array with an entry for each example were asked for."""


class Stage(NamedTuple):
    """One pass over the data. `steps` number the sources first, and then their own results."""

    sources: list[tuple[Vertex, int | None]]  # each with its axis of examples
    steps: list[tuple[Any, ...]]  # an operation, its operands, its settings, its axis of examples
    totals: dict[Vertex, int]  # and which step gives each
    joins: list[Any]


class Split:
    """The stages that give `roots`. `data` has the axes of each Dask array, likeliest first.

    Of `optional`, those that are not per example are worked out as well.
    """

    def __init__(
        self, roots: list[Vertex], optional: Iterable[Vertex], data: dict[Vertex, list[int]]
    ) -> None:
        vertices = ancestors([*roots, *optional])[::-1]
        self._ties = {vertex: _ties(vertex) for vertex in vertices if vertex.inputs}
        self._parents: dict[Any, Any] = {}
        for vertex, ties in self._ties.items():
            for slots in ties:
                first, *rest = (self._find(_owners(vertex)[at], axis) for at, axis in slots)
                self._parents.update((other, first) for other in rest if other != first)
        self._examples: set[Any] = set()
        for vertex in (vertex for vertex in data if vertex in vertices):
            if not self._axes(vertex):
                self._examples.add(self._find(vertex, data[vertex][0]))

        self.chunked = set(data)  # what exists only a chunk at a time
        self._replayed: set[Vertex] = set()
        depth: dict[Any, int] = defaultdict(int)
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

    def _find(self, vertex: Vertex, axis: int) -> Any:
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
        def operands(vertex: Vertex) -> list[Any]:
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
            found += {each for each in work[vertex] if each in self._replayed} - set(found)
        found.sort(key=lambda vertex: -vertex.age)
        used = (each for vertex in found for each in work[vertex] if isinstance(each, Vertex))
        replayed = self._replayed.union(totals)
        sources = [v for v in dict.fromkeys(used) if v not in replayed and not _is_literal(v)]
        places = {vertex: at for at, vertex in enumerate([*sources, *found])}
        axis = {vertex: next(iter(self._axes(vertex)), None) for vertex in places}

        def reference(each: Any) -> tuple[str, Any]:
            if not isinstance(each, Vertex):
                return "counter", each
            return ("value", places[each]) if each in places else ("number", each.value.numbers)

        return Stage(
            [(vertex, axis[vertex]) for vertex in sources],
            [(v.op, [*map(reference, work[v])], v.settings, axis[v]) for v in found],
            {vertex: places[vertex] for vertex in totals},
            [_join(vertex) for vertex in totals],
        )


def replay(steps: list[tuple[Any, ...]], length: int, sources: Iterable[Any]) -> list[Any]:
    """The sources and the result of each step, on a chunk of `length` examples."""
    values = list(sources)
    read: dict[str, Any] = {"value": values.__getitem__, "number": lambda number: number}
    read["counter"] = lambda shape: np.arange(length).reshape(shape)
    for op, operands, settings, axis in steps:
        if axis is not None and "shape" in settings:
            shape = settings["shape"]
            settings = settings | {"shape": (*shape[:axis], length, *shape[axis + 1 :])}
        op = getattr(np, op) if isinstance(op, str) else op
        values.append(op(*(read[kind](what) for kind, what in operands), **settings))
    return values


def refusal(name: str, site: Any) -> UnsupportedError:
    """The error for an operation that needs more than one chunk at a time."""
    return UnsupportedError(
        f"{name} cannot be split among the chunks of a Dask array ({site or here()}). Only NumPy's "
        "usual operations on each example, and sums and extremes over the examples, can be. The "
        "chunks must divide the examples: rechunk if they do not. Otherwise do this step in Dask "
        "beforehand, or pass array.compute() if the data fits in memory."
    )


def reduced_axes(settings: dict[str, Any], ndim: int) -> list[int]:
    """The axes that a reduction removes."""
    axis = settings.get("axis")
    return [*range(ndim)] if axis is None else [int(each) % ndim for each in np.ravel(axis)]


def _owners(vertex: Vertex) -> dict[int, Any]:
    return {**dict(enumerate(vertex.inputs)), RESULT: vertex}


def _join(vertex: Vertex) -> Any:
    return np.add if vertex.op in (matmul, scatter) else REDUCING.get(vertex.op.name)


def _is_literal(vertex: Vertex) -> bool:
    return vertex.op is CONSTANT and not vertex.value.shape


def _ties(vertex: Vertex) -> list[list[Slot]]:
    """The groups of axes that run in step. One that leaves out the result is reduced over."""
    shapes = {at: each.value.shape for at, each in _owners(vertex).items()}
    ties = defaultdict(list)
    for at, labels in _labels(vertex, shapes).items():
        # As in broadcasting, they line up from the right, and an axis of one entry is repeated.
        for axis, label in zip(reversed(range(len(shapes[at]))), reversed(labels), strict=False):
            if label is not None and shapes[at][axis] != 1:
                ties[label].append((at, axis))
    return list(ties.values())


def _labels(vertex: Vertex, shapes: dict[int, tuple[int, ...]]) -> dict[int, list[Any]]:
    """The operation as `einsum` would write it, with None for an axis that is needed whole."""
    op, settings = vertex.op, vertex.settings
    ins: list[Any] = [*range(len(shapes[0]))]
    outs: list[Any] = [*range(len(shapes[RESULT]))]
    if op.elementwise or op is broadcast:
        return dict.fromkeys(shapes, outs)
    if op is transpose:
        return {0: ins, RESULT: list(settings["axes"])}
    if op is reshape:
        return {
            at: [(math.prod(shape[:axis]), size) for axis, size in enumerate(shape)]
            for at, shape in shapes.items()
        }
    if op is matmul:
        rows, columns = ["row"] * (len(ins) > 1), ["column"] * (len(shapes[1]) > 1)
        outer = outs[: len(outs) - len(rows + columns)]
        left, right = [*outer, *rows, "inner"], [*outer, "inner", *columns]
        return {0: left, 1: right, RESULT: outer + rows + columns}
    if op.name in REDUCING:
        gone = [] if settings.get("keepdims") else reduced_axes(settings, len(ins))
        return {0: ins, RESULT: [axis for axis in ins if axis not in gone]}
    if op is concatenate or op.name in ALONG_ONE_AXIS:
        outs[settings.get("axis", -1)] = None
        return dict.fromkeys(shapes, outs)
    if op is stack:
        ins = [axis for axis in outs if axis != settings["axis"]]
        return dict.fromkeys(shapes, ins) | {RESULT: outs}
    if op in (getitem, scatter, setitem):
        first = 2 if op is setitem else 1
        arrays = vertex.inputs[first:]
        if all(each and each.value.dtype != bool for each in arrays):
            whole, part, block = _picked(settings["key"], shapes[-(op is scatter)], arrays)
            labels = dict.fromkeys(range(first, len(vertex.inputs)), block)
            if op is setitem:
                return labels | {0: whole, 1: part, RESULT: whole}
            return labels | (
                {0: whole, RESULT: part} if op is getitem else {0: part, RESULT: whole}
            )
    return {}


def _picked(key: Any, shape: tuple[int, ...], arrays: Any) -> tuple[list[Any], ...]:
    """Labels for the axes of an array, of what `key` picks from it, and of the index arrays."""
    block = [("index", at) for at in range(max((len(v.value.shape) for v in arrays), default=0))]
    skipped = len(shape) - sum(entry is not None and entry is not ... for entry in key)
    whole: list[Any] = []
    part: list[Any] = []
    rest, places = iter(arrays), []
    for number, entry in enumerate(key if ... in key else (*key, ...)):
        if entry is None:
            part.append(None)
        elif entry is ... or isinstance(entry, slice):
            for axis in range(len(whole), len(whole) + (skipped if entry is ... else 1)):
                every = entry is ... or entry.indices(shape[axis]) == (0, shape[axis], 1)
                whole.append(axis if every else None)
                part.append(whole[-1])
        else:
            places.append((number, len(part)))
            index, size = next(rest) if entry == ARRAY else None, shape[len(whole)]
            counts = [each for each in arrays if size in each.value.shape and is_range(each)] == [
                index
            ]
            sizes = index.value.shape if index else ()
            whole.append(block[sizes.index(size) - len(sizes)] if counts and size > 1 else None)
    # NumPy puts the arrays' axes where the arrays were, or first if those are not side by side.
    together = places and places[-1][0] - places[0][0] == len(places) - 1
    start = places[0][1] if together else 0
    return whole, part[:start] + block + part[start:], block
