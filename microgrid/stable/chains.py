"""Finding a chain of functions of one operand, such as `log(1 - sigmoid(u))`, in the graph.

Each link of a chain is an operation of one operand, or one of the kinds named here. All links work
entry by entry, so any moves between them can be applied to `u` instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ..graph.arrays import Array, dtype_of, shape_of
from ..graph.node import node_at
from ..graph.operation import Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import add, div, mul, power, sqrt, sub
from ..ops.exponential import exp, exp2, tanh
from .matching import MOST_MOVES, MOVES, base_of, bypass, number_at, widened

Link: TypeAlias = Operation | str
Form: TypeAlias = Callable[[Array], Array]

ONE_PLUS, ONE_MINUS, MINUS_ONE = "1 + x", "1 - x", "x - 1"
ONE_OVER, HALF, HALF_PLUS, SQUARE = "1 / x", "x / 2", "1/2 + x", "x ** 2"

_PYTHONS = frozenset({int, float})  # numbers that change neither the shape nor the dtype

_ADDED = {1: ONE_PLUS, -1: MINUS_ONE, 0.5: HALF_PLUS}
# The link that an operation is, by the position and the value of its plain operand.
_WITH_A_NUMBER: dict[Operation, dict[tuple[int, float | None], Link]] = {
    add: {(at, n): link for n, link in _ADDED.items() for at in (0, 1)},
    sub: {(0, 1): ONE_MINUS, (1, 1): MINUS_ONE},
    mul: {(0, 0.5): HALF, (1, 0.5): HALF},
    div: {(0, 1): ONE_OVER, (1, 2): HALF},
    power: {(1, -1): ONE_OVER, (1, 2): SQUARE, (1, 0.5): sqrt},
}


def spellings(link: Link) -> set[tuple[Operation, int]]:
    """The operations that can be this link, each with the position of the operand `x`."""
    found = {
        (op, 1 - plain)
        for op, links in _WITH_A_NUMBER.items()
        for (plain, _), each in links.items()
        if each == link
    }
    found |= {(mul, 0)} if link == SQUARE else {(exp2, 0), (power, 1)} if link is exp else set()
    return found | {(link, 0)} if isinstance(link, Operation) else found


def link_of(vertex: Vertex) -> tuple[Link | None, Vertex | None]:
    """The link that a vertex is, and the vertex that it is a function of."""
    op, inputs = vertex.op, vertex.inputs
    if len(inputs) == 1:
        return exp if op is exp2 else op, inputs[0]
    if op not in _WITH_A_NUMBER:
        return None, None
    left, right = inputs
    if left is right or (
        left and right and left.op is right.op is tanh and left.inputs == right.inputs
    ):
        return SQUARE if op is mul else None, left
    if op is power and base_of(vertex):
        return exp, right
    plain = 0 if left is None or (right is not None and not left.active) else 1
    number = vertex.operands[plain]
    if type(number) is not int and type(number) is not float:
        number = number_at(vertex, plain)
    elif (source := inputs[plain]) is not None and source.active:
        return None, None
    return _WITH_A_NUMBER[op].get((plain, number)), inputs[1 - plain]


class Chains:
    """A table of forms, each keyed by its links from the outermost in."""

    def __init__(self, forms: Mapping[tuple[Link, ...], Form]) -> None:
        self.forms = forms
        # The same as a trie: each link leads to the links that may come inside it, and to a form.
        self.trie: dict[Link | None, Any] = {}
        for links, form in forms.items():
            inner = self.trie
            for link in links:
                inner = inner.setdefault(link, {})
            inner["form"] = form

    def stable_form(self, step: Vertex, first: Link | None = None) -> Array:
        """The form of the longest chain that ends in `step`, or None.

        `first` stands in for the link that `step` is, as `log` does for `log2`.
        """
        link, vertex = link_of(step)
        passed: tuple[Vertex, ...] = ()
        inner, found = self.trie.get(first or link), None
        while inner and vertex is not None and len(passed) < MOST_MOVES:
            passed += (vertex,)
            if vertex.op in MOVES:
                vertex = vertex.inputs[0]
                continue
            link, vertex = link_of(vertex)
            inner = inner.get(link)
            if inner and vertex is not None and "form" in inner:
                found = inner["form"], vertex, passed
                inner = inner if len(inner) > 1 else None
        if found is None:
            return None
        form, innermost, passed = found
        bypass(*passed)
        return form(_moved(node_at(innermost), passed))


def _moved(u: Array, passed: tuple[Vertex, ...]) -> Array:
    """`u`, put through the moves among `passed`. In `2 ** u` it becomes the exponent of `e`."""
    for vertex in reversed(passed):
        if vertex.op in (power, exp2) and (base := base_of(vertex)) not in (0, math.e):
            u = u * math.log(base)
        if vertex.op in MOVES:
            u = vertex.op(u, *vertex.operands[1:], **vertex.settings)
        elif len(vertex.operands) > 1 and _PYTHONS.isdisjoint(map(type, vertex.operands)):
            u = widened(u, shape_of(vertex.value), dtype_of(vertex.value))
    return u
