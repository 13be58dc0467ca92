"""Recognising a formula in the graph, through moves: reshapes, transposes, indexing and casts."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable

import numpy as np

from ..graph.arrays import Array, Operand, dtype_of, is_number, shape_of, together
from ..graph.level import Reverse
from ..graph.node import Handle, node_at
from ..graph.operation import Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import power
from ..ops.exponential import exp, exp2
from ..ops.indexing import getitem
from ..ops.shape import broadcast, cast, copy, reshape, transpose
from ..origins.ground import GROUND
from ..origins.notes import notes_of

MOVES = frozenset({reshape, transpose, getitem, broadcast, copy, cast})
MOST_MOVES = 8  # to look through, so that a long run of them costs no more than a short one


def operand_of(vertex: Vertex, position: int) -> Operand:
    """An operand of `vertex`: a node, or what was given plain."""
    source = vertex.inputs[position]
    return vertex.operands[position] if source is None else node_at(source)


def base_of(vertex: Vertex) -> float:
    """The plain number that is raised to a power, as in `np.e ** z` or `exp(z)`, or else 0."""
    if vertex.op is power and vertex.inputs[0] is None and is_number(vertex.operands[0]):
        return max(float(vertex.operands[0]), 0)
    return math.e if vertex.op is exp else 2 if vertex.op is exp2 else 0


def bypass(*vertices: Vertex) -> None:
    """Note that gradients will go around these. Only a graph built by hand shows theirs."""
    for vertex in vertices if vertices[0].level is GROUND else ():
        notes_of(vertex).bypassed = True


def once(vertex: Vertex, form: str, make: Callable[[], Array]) -> Array:
    """`make()`, a form of the whole of `vertex`. A loop over its entries works that out once."""
    forms = notes_of(vertex).forms = notes_of(vertex).forms or {}
    known = forms[form]() if form in forms else None
    if known is not None:
        return node_at(known)
    result = make()
    if isinstance(result, Handle):
        forms[form] = weakref.ref(result._vertex)  # a strong one could make a cycle
    return result


def widened(value: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """`value`, with the shape and dtype that an operand of ones gave to what was written."""
    value = value if shape_of(value) == shape else broadcast(value, shape=shape)
    return value if dtype_of(value) == dtype else cast(value, dtype=dtype)


class Match:
    """`x`, seen as the result of one of `ops` and then some moves. False where it is not."""

    __slots__ = ("moves", "vertex")
    vertex: Vertex

    def __init__(self, x: Operand, *ops: Operation) -> None:
        self.moves: list[Vertex] = []
        vertex = x._vertex if isinstance(x, Handle) else None
        vertex = vertex if vertex and isinstance(vertex.level, Reverse) else None
        while vertex is not None and vertex.op in MOVES and len(self.moves) < MOST_MOVES:
            self.moves.append(vertex)
            vertex = vertex.inputs[0]
        found = vertex is not None and (vertex.op in ops or (exp in ops and base_of(vertex)))
        self.vertex = vertex if found else None  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return self.vertex is not None

    def __getitem__(self, position: int) -> Operand:
        return operand_of(self.vertex, position)

    def operands(self) -> list[Operand]:
        """All of the operation's operands."""
        return [self[position] for position in range(len(self.vertex.inputs))]

    def bypass(self) -> None:
        """Note that gradients will go around these vertices."""
        bypass(self.vertex, *self.moves)

    def moved(self, value: Array) -> Array:
        """`value`, put through the same moves. It is to be used in place of `x`."""
        self.bypass()
        return self.replay(value)

    def replay(self, value: Array) -> Array:
        """`value`, put through the same moves."""
        value = widened(value, shape_of(self.vertex.value), dtype_of(self.vertex.value))
        for move in reversed(self.moves):
            value = move.op(value, *move.operands[1:], **move.settings)
        return value


def inside(x: Operand, op: Operation) -> Array:
    """The `u` for which `x` is `op(u)`, or None. To `exp`, `2 ** z` is `exp(z * log(2))`."""
    found = Match(x, op)
    if not found:
        return None
    u, base = found.moved(found[-1]), base_of(found.vertex)
    return u if base in (0, math.e) else u * math.log(base)


def number_at(vertex: Vertex, position: int) -> float | None:
    """The number that an operand is, or is filled with, if it is plain and is not named data."""
    source, x = vertex.inputs[position], vertex.operands[position]
    if source is not None and (source.active or (shape_of(x) and source.op is not copy)):
        return None  # named data keeps its place in a formula, whatever it holds
    if type(x) is not np.ndarray:
        return x if is_number(x) else None
    first = x.item(0) if x.size else None
    return first if x.size and first == x.item(-1) and (x == first).all() else None


def same_formula(x: Operand, y: Operand, depth: int = 4) -> bool:
    """Whether two operands are one formula, as in `np.exp(-z) / (1 + np.exp(-z))`."""
    if not isinstance(x, Handle) or not isinstance(y, Handle):
        plain = not isinstance(x, Handle) and not isinstance(y, Handle)
        return plain and np.array_equal(*together(x, y, numbers=True))
    u, v = x._vertex, y._vertex
    if u is v:
        return True
    same = (
        depth > 0
        and u.op is v.op
        and isinstance(u.level, Reverse)
        and 0 < len(u.inputs) == len(v.inputs)
        and type(u.op) is Operation  # a user's own may draw random numbers
        and u.settings == v.settings
        and all(
            same_formula(operand_of(u, at), operand_of(v, at), depth - 1)
            for at in range(len(u.inputs))
        )
    )
    if same:
        bypass(u, v)
    return same
