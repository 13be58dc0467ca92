"""Building a graph again, in float64, with its variables moved a little way off a tie."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..graph.arrays import FLOAT64, NO_SETTINGS, Array, Operand, dtype_of, shape_of
from ..graph.level import Reverse
from ..graph.node import Handle, detach, node_at
from ..graph.operation import VARIABLE, Operation
from ..graph.vertex import Vertex, ancestors, clock
from ..ops import reducing
from ..ops.arithmetic import mul
from ..ops.shape import cast

Copies = dict[Vertex, Vertex]  # each vertex of a graph, and the one that stands for it in a replay


class Side(NamedTuple):
    """Where a replay goes."""

    direction: int  # one of two generic ones
    steps: int
    operand: int  # which of `by_side`'s stands for it


BY_RULE = Side(0, 1, 1)
# Two are the sides proper. The far one shows how much a smooth derivative changes over a step. The
# last finds a derivative that depends on the direction, and yet is the same in opposite ones, as
# the second of `sum(abs(x))**2` is at 0.
SIDES = Side(0, 1, 2), Side(0, -1, 3), Side(0, 64, 4), Side(1, 1, 5)

# A derivative that is to be differentiated again. Its operands are its value, the derivative by the
# rule, and one for each of `SIDES`. An outer level replays it as each side, and compares again.
by_side = Operation(
    "by_side",
    lambda value, *others: value,
    (None, lambda g, out, *operands: g, *[None] * len(SIDES)),
    elementwise=True,
    selects=True,
    inline=True,
)


class Pin(NamedTuple):
    """Values that a kink's operands are held at in a replay, where it is `tied`."""

    tied: Array
    operands: tuple[Operand, ...]  # None for one that is plain data


def replay(
    roots: list[Vertex], side: Side, step: float, unit: Operand, pins: dict[Vertex, Pin]
) -> Copies:
    """The graph under `roots`, with each variable moved by `step` times its size.

    An entry that is 0 has no size of its own. It takes `unit` times that of its array, or `unit`.
    """
    level, frame = Reverse(-next(clock)), sys._getframe()
    random = np.random.default_rng(0)  # the same directions in every replay

    def inputs(vertex: Vertex) -> Sequence[Vertex | None]:
        return [vertex.inputs[side.operand]] if vertex.op is by_side else vertex.inputs

    def again(vertex: Vertex) -> Array:
        if vertex.op is VARIABLE:
            move = side.steps * step * _direction(detach(vertex.value), side, unit, random)
            value = _in_float64(vertex.value) + move
            value = float(value) if type(value) is np.float64 else value
            return node_at(Vertex(VARIABLE, (), (), NO_SETTINGS, value, level, True, None))
        pairs = zip(vertex.inputs, vertex.operands, strict=True)
        operands = [node_at(copies[source]) if source in copies else x for source, x in pairs]
        if not vertex.inputs or vertex.op is by_side:
            return operands[side.operand] if vertex.inputs else vertex.value
        for at, pinned in enumerate(pins[vertex].operands if vertex in pins else ()):
            if pinned is not None:
                operands[at] = operands[at] + np.where(
                    pins[vertex].tied, pinned - detach(operands[at]), 0
                )
        narrows = vertex.op is cast and dtype_of(vertex.value).kind == "f"
        return vertex.op.apply(operands, {"dtype": FLOAT64} if narrows else vertex.settings, frame)

    copies: Copies = {}
    for vertex in reversed(ancestors(roots, inputs)):
        result = again(vertex)
        is_own = isinstance(result, Handle) and result._vertex.level is level
        copies[vertex] = (result if is_own else level.constant(_in_float64(result)))._vertex
    return copies


def _in_float64(value: Operand) -> Operand:
    narrow = dtype_of(value).kind == "f" and dtype_of(value) != FLOAT64
    return value.astype(FLOAT64) if narrow else value


def _direction(x: Array, side: Side, unit: Operand, random: np.random.Generator) -> Array:
    shape = shape_of(x)
    signs, lengths = random.choice([-1.0, 1.0], shape), random.uniform(0.5, 1.5, (2, *shape))
    if side.direction:  # neither along the first direction nor against it
        signs = signs * np.resize([1, -1], shape)
    size = np.where(np.isfinite(x), abs(_in_float64(x)), 0)
    largest = reducing.max(size, initial=0)
    size = np.where(size > 0, size, unit * np.where(largest > 0, largest, 1))
    return mul(signs * lengths[side.direction], size)[()]
