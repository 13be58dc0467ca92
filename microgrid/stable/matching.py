"""Recognising a formula in the graph, through reshapes, transposes and indexing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..graph.arrays import dtype_of, is_number, shape_of
from ..graph.level import Reverse
from ..graph.node import Handle, node_at
from ..graph.operation import CONSTANT, VARIABLE, Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import add, neg, power
from ..ops.exponential import exp, exp2
from ..ops.indexing import getitem
from ..ops.shape import broadcast, cast, copy, reshape, transpose
from ..origins.notes import notes_of

MOVES = frozenset({reshape, transpose, getitem, broadcast, copy, cast})
_FARTHEST = 8  # moves to look through, so that a long chain of them costs no more than a short one


def operand_of(vertex: Vertex, position: int) -> Any:
    """An operand of `vertex`: a node, or what was given plain."""
    source = vertex.inputs[position]
    return vertex.operands[position] if source is None else node_at(source)


def _base(vertex: Vertex) -> float:
    """The plain number that is raised to a power, as in `np.e ** z`, or 0."""
    if vertex.op is exp2:
        return 2
    fixed = vertex.op is power and vertex.inputs[0] is None
    return (
        vertex.operands[0] if fixed and type(vertex.operands[0]) in (int, float, np.float64) else 0
    )


class Match:
    """`x`, seen as the result of one of `ops` and then some moves. False where it is not."""

    __slots__ = ("moves", "vertex")

    def __init__(self, x: Any, *ops: Operation) -> None:
        self.moves: list[Vertex] = []
        vertex = x._vertex if isinstance(x, Node) and isinstance(x._vertex.level, Reverse) else None
        while vertex is not None and vertex.op in MOVES and len(self.moves) < _FARTHEST:
            self.moves.append(vertex)
            vertex = vertex.inputs[0]
        found = vertex is not None and (vertex.op in ops or (exp in ops and _base(vertex) > 0))
        self.vertex: Any = vertex if found else None

    def __bool__(self) -> bool:
        return self.vertex is not None

    def __getitem__(self, position: int) -> Any:
        return operand_of(self.vertex, position)

    def operands(self) -> list[Any]:
        """All of the operation's operands."""
        return [self[position] for position in range(len(self.vertex.inputs))]

    def argument(self) -> Any:
        """The `u` in `op(u)`. To `exp`, `2 ** z` is `exp(z * log(2))`."""
        base = _base(self.vertex)
        return self[-1] * math.log(base) if base not in (0, math.e) else self[-1]

    def bypass(self) -> None:
        """Note that gradients will go around these vertices."""
        notes_of(self.vertex).bypassed = True
        for vertex in self.moves:
            notes_of(vertex).bypassed = True

    def moved(self, value: Any) -> Any:
        """`value`, put through the same moves. It is to be used in place of `x`."""
        self.bypass()
        return self.replay(value)

    def replay(self, value: Any) -> Any:
        """`value`, put through the same moves."""
        given = value._vertex.value if type(value) is Node else value
        wanted = self.vertex.value
        if shape_of(given) != shape_of(wanted):
            value = broadcast(value, shape=wanted.shape)
        if dtype_of(given) != dtype_of(wanted):
            value = cast(value, dtype=dtype_of(wanted))
        for move in reversed(self.moves):
            value = move.op(value, *move.operands[1:], **move.settings)
        return value


def inside(x: Any, op: Operation) -> Any:
    """The `u` for which `x` is `op(u)`, or None."""
    found = Match(x, op)
    return found.moved(found.argument()) if found else None


def equals(x: Any, number: float) -> bool:
    """Whether `x` is that number, or an array filled with it."""
    if type(x) is int or type(x) is float:
        return x == number
    if isinstance(x, Node):
        vertex = x._vertex
        if vertex.active or (shape_of(vertex.value) and vertex.op is not copy):
            return False  # named data keeps its place in a formula, whatever it holds
        x = vertex.value
    if type(x) is np.ndarray:
        return bool(x.size and x.flat[0] == number == x.flat[-1] and (x == number).all())
    return is_number(x) and bool(x == number)


def negated(x: Any) -> Any:
    u = inside(x, neg)
    return neg(x) if u is None else u


def one_plus(x: Any) -> Any:
    """The `u` for which `x` is `1 + u` or `u + 1`, or None."""
    found = Match(x, add)
    for position in (0, 1) if found else ():
        if equals(found[position], 1) and isinstance(found[1 - position], Node):
            return found.moved(found[1 - position])
    return None


def same_formula(x: Any, y: Any, depth: int = 4) -> bool:
    """Whether two operands are one formula, as in `np.exp(-z) / (1 + np.exp(-z))`."""
    if not isinstance(x, Handle) or not isinstance(y, Handle):
        plain = not isinstance(x, Handle) and not isinstance(y, Handle)
        return plain and np.array_equal(x, y)
    u, v = x._vertex, y._vertex
    if u is v:
        return True
    same = (
        depth > 0
        and u.op is v.op
        and isinstance(u.level, Reverse)
        and 0 < len(u.inputs) == len(v.inputs)
        and u.op not in (VARIABLE, CONSTANT)  # whose value may have been updated in between
        and type(u.op) is Operation  # a user's own may draw random numbers
        and u.settings == v.settings
        and all(
            same_formula(operand_of(u, at), operand_of(v, at), depth - 1)
            for at in range(len(u.inputs))
        )
    )
    if same:
        notes_of(u).bypassed = notes_of(v).bypassed = True
    return same


def lines_up(total: Match, y: Any) -> bool:
    """Whether `y`, a sum that may have been reshaped, broadcasts back over what was summed."""
    shape, axes = shape_of(total.vertex.operands[0]), total.vertex.settings["axis"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    places = np.arange(np.prod(kept)).reshape(shape_of(total.vertex.value))
    for move in reversed(total.moves):
        if len(move.operands) > 1:
            return False
        places = move.op(places, **move.settings)
    padded = (1,) * (len(shape) - y.ndim) + y.shape
    return padded == kept and np.array_equal(np.ravel(places), np.arange(np.size(places)))


def selection(part: Any, whole: Any) -> Match | None:
    """The moves by which `part` is taken from `whole`, as in `z[k]` and `z`, or None."""
    if not isinstance(part, Node) or not isinstance(whole, Node):
        return None
    found = Match(part, whole._vertex.op)
    if found.vertex is whole._vertex:
        return found
    for count, move in enumerate(found.moves):
        if move is whole._vertex:
            found.moves, found.vertex = found.moves[:count], move
            return found
    return None
