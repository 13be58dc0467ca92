"""Constants that only keep a formula finite, and that the textbook's gradient therefore ignores.

The cost `-sum(Y * log(P + 1e-8))` goes with the gradient `P - Y`. That is strictly the gradient of
the cost without its offset, and the two differ by about `1e-8 / P`. While that is slight, the
gradient is accepted. Where `P` is as small as the offset, the guard has taken over, and the point
says nothing about the gradient.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..graph.backward import Cotangents
from ..graph.operation import Array, add
from ..graph.tape import Vertex
from ..notes import as_written, written_inputs
from ..ops.elementwise import choose, maximum, minimum, sqrt
from ..ops.exponential import log
from ..ops.indexing import setitem
from ..ops.linalg import norm
from ..ops.statistics import std
from .replay import SATURATING, Replay

TINY = 1e-5  # a constant this near to 0 or 1 only keeps a value from there
SLIGHT = 1e-3  # of the value that it is added to: up to this, an offset has not taken over
SATURATED = 10  # a bound this large on the input of a sigmoid only keeps `exp` from overflowing
HUGE = 1e4  # a constant this large stands for infinity, as the -1e9 of an attention mask does


def without_offsets(graph: Replay) -> Cotangents:
    """The gradients that the graph would have with `log(p)` for each `log(p + 1e-8)`."""
    return graph.pull_back({}, skipped=offsets) if (offsets := dict(_offsets(graph))) else {}


def taken_over(graph: Replay) -> list[list[int]]:
    """For each guard that has taken over, the entries at which it has."""
    steps = [as_written(vertex) for vertex in graph.vertices if vertex.active]
    masks = [abs(p.value) * SLIGHT < _constant(total) for total, p in _offsets(graph)]
    masks += [step.value == 0 for step in steps if step.op in (std, norm, sqrt)]
    saturating = [abs(step.operands[0]) for step in steps if step.op in SATURATING]
    for step in steps:
        if step.op in (maximum, minimum, choose, setitem) and (constant := _constant(step)):
            masks.append(_replaced(step, constant, saturating))
    return [np.flatnonzero(mask).tolist() for mask in masks if np.any(mask)]


def _replaced(step: Vertex, constant: float, saturating: list[Array]) -> Array:
    """Where a guard puts its constant in place of a value. A constant that is no guard has none."""
    size, selected = abs(constant), step.value == constant
    if 0 < min(size, abs(1 - constant)) <= TINY:
        return selected
    if size >= HUGE:  # it is no longer infinite once the other entries come near it
        return ~selected & (abs(step.value) > size / 2)
    return selected & (size >= SATURATED and any(np.any(x == size) for x in saturating))


def _offsets(graph: Replay) -> Iterator[tuple[Vertex, Vertex]]:
    """The vertices of `p + 1e-8` and of `p`, for each such sum whose logarithm is taken."""
    for step in map(as_written, graph.vertices):
        total = step.inputs[0] if step.op is log else None
        if total and total.active and as_written(total).op is add and 0 < _constant(total) <= TINY:
            yield total, next(each for each in written_inputs(total) if each and each.active)


def _constant(vertex: Vertex) -> float:
    """The last lone number among the operands that depends on no variable, or else 0."""
    step = as_written(vertex)
    pairs = zip(step.inputs, step.operands, strict=True)
    fixed = [x for source, x in pairs if not (source and source.active) and np.ndim(x) == 0]
    return float(fixed[-1]) if fixed else 0
