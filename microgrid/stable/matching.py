"""Recognising a formula in the graph, through moves: reshapes, transposes, indexing and casts."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays.devices import is_number, together
from ..graph.forms import Form
from ..graph.operation import Array, Operand, Operation, mul
from ..graph.tape import Tape, Tracer, Vertex, dtype_of, node_at, shape_of, vertex_of
from ..notes import notes_of
from ..ops.custom import Custom
from ..ops.elementwise import power
from ..ops.exponential import exp, exp2, tanh
from ..ops.indexing import getitem
from ..ops.shape import broadcast, cast, copied, reshape, transpose

MOVES = frozenset({reshape, transpose, getitem, broadcast, copied, cast})
MOST_MOVES = 8  # to look through, so that a long run of them costs no more than a short one


# A link is a function of one value: an operation of one operand, or one of these.
Link: TypeAlias = Operation | str
ONE_PLUS, ONE_MINUS, MINUS_ONE = "1 + x", "1 - x", "x - 1"
ONE_OVER, HALF, HALF_PLUS, SQUARE = "1 / x", "x / 2", "1/2 + x", "x ** 2"


class Chain(NamedTuple):
    """A value is these links of some `u`, outermost first: `(ONE_PLUS, exp)` is `1 + exp(u)`."""

    links: tuple[Link, ...]
    path: tuple[int, ...]  # the position of the input to take at each vertex, down to `u`
    direct: bool  # whether it is those links alone, with no move, other base or array of ones


class History(NamedTuple):
    """As much of the formula behind a value as could be the start of a stable form."""

    number: float | None = None  # what it is filled with, if it is a notable constant
    head: Operation | None = None  # the last operation that was not a move
    chains: tuple[Chain, ...] = ()  # longest first
    exponential: bool = False  # whether it is arithmetic on exponentials, and may leave the range
    factors: int = 1  # how many it has, if it is a product
    joins: int = 0  # how deeply they are nested, if it is a join
    probability: bool = False  # whether it is one, or is joined from pieces of which some are

    def chain(self, *links: Link) -> Chain | None:
        """Its chain of exactly these links, if it has one."""
        return next((chain for chain in self.chains if chain.links == links), None)


def history_of(form: Form) -> History:
    """The history in a form. Most leaves and plain data have none."""
    return form.history or History()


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
    """Note that gradients will go around these."""
    for vertex in vertices:
        vertex.bypassed = True


def once(vertex: Vertex, form: str, make: Callable[[], Array]) -> Array:
    """`make()`, a form of the whole of `vertex`. A loop over its entries works that out once."""
    forms = notes_of(vertex).derived = notes_of(vertex).derived or {}
    known = forms[form]() if form in forms else None
    if known is not None:
        return node_at(known)
    result = make()
    if isinstance(result, Tracer):
        forms[form] = weakref.ref(vertex_of(result))  # a strong one could make a cycle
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
        vertex = vertex_of(x) if isinstance(x, Tracer) else None
        vertex = vertex if vertex and isinstance(vertex.level, Tape) else None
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
            value = move.op(value, *move.operands[1:], **move.params)
        return value


def inside(x: Operand, op: Operation) -> Array:
    """The `u` for which `x` is `op(u)`, or None. To `exp`, `2 ** z` is `exp(z * log(2))`."""
    found = Match(x, op)
    if not found:
        return None
    u, base = found.moved(found[-1]), base_of(found.vertex)
    return u if base in (0, math.e) else u * math.log(base)


def number_at(vertex: Vertex, position: int) -> float | None:
    """The number that an operand is, or is filled with. Named data keeps its place in a formula."""
    source, x = vertex.inputs[position], vertex.operands[position]
    if source is None and type(x) is not np.ndarray:
        return x if is_number(x) else None
    return history_of(source.form if source else vertex.level.transitions.form_of(x)).number


def operand_under(step: Vertex, chain: Chain) -> Array:
    """The `u` of a chain that ends in `step`, put through the chain's moves, or None.

    All links work entry by entry, so any moves between them can be applied to `u` instead.
    """
    passed = [step]
    for position in chain.path:
        if (source := passed[-1].inputs[position]) is None:
            return None
        passed.append(source)
    *around, u = passed[1:]
    if not all(map(_is_a_link, around)):
        return None
    bypass(*around)
    result = node_at(u)
    for vertex in reversed(around):
        if (base := base_of(vertex)) not in (0, math.e):  # `2 ** u` is `exp(u * log(2))`
            result = result * math.log(base)
        if vertex.op in MOVES:
            result = vertex.op(result, *vertex.operands[1:], **vertex.params)
        else:
            result = widened(result, shape_of(vertex.value), dtype_of(vertex.value))
    return result


def _is_a_link(vertex: Vertex) -> bool:
    """Forms cannot tell whether a base is positive, or whether two factors are the same."""
    if vertex.op is power and vertex.inputs[0] is None:
        return base_of(vertex) > 0
    if vertex.op is mul and all(
        each and history_of(each.form).head is tanh for each in vertex.inputs
    ):
        return same_formula(operand_of(vertex, 0), operand_of(vertex, 1))
    return True


def same_formula(x: Operand, y: Operand, depth: int = 4) -> bool:
    """Whether two operands are one formula, as in `np.exp(-z) / (1 + np.exp(-z))`."""
    if not isinstance(x, Tracer) or not isinstance(y, Tracer):
        plain = not isinstance(x, Tracer) and not isinstance(y, Tracer)
        return plain and np.array_equal(*together(x, y, numbers=True))
    u, v = vertex_of(x), vertex_of(y)
    if u is v:
        return True
    same = (
        depth > 0
        and u.op is v.op
        and isinstance(u.level, Tape)
        and 0 < len(u.inputs) == len(v.inputs)
        and not isinstance(u.op, Custom)  # a user's own may draw random numbers
        and u.params == v.params
        and all(
            same_formula(operand_of(u, at), operand_of(v, at), depth - 1)
            for at in range(len(u.inputs))
        )
    )
    if same:
        bypass(u, v)
    return same
