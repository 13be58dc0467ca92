"""The kink of a norm that is written out, as in `sqrt(sum(x**2))` at 0.

A root is infinitely steep at 0. Where what is under it leaves 0 slowly enough, as a sum of squares
does, the two make a kink like that of `abs`, and the slope is 0. Only the careful pass asks.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.arrays import is_number, shape_of, together
from ..graph.node import detach
from ..graph.vertex import Vertex, ancestors

# By name, as the operations are defined on top of this package.
_TERMWISE = {"add", "sub", "neg", "positive", "maximum", "minimum", "relu", "astype", "copy"}
_ROUTING = {"sum", "cumsum", "max", "where", "reshape", "transpose", "broadcast_to"}
_ROUTING |= {"getitem", "setitem", "scatter", "concatenate", "stack"}
_PRODUCTS = {"mul", "matmul"}
_FOLLOWED = _TERMWISE | _ROUTING | _PRODUCTS | {"div", "power", "var"}

# For each degree of root: 1 where a vertex may change faster than `step ** degree`, else 0.
Paces = dict[float, dict[Vertex, Any]]


def kinks(vertex: Vertex, paces: Paces) -> Any:
    """Where `vertex` is a root of 0 with a bounded slope. None if it is not a root."""
    exponent, under = 0.5 if vertex.op.name == "sqrt" else _exponent(vertex), vertex.inputs[0]
    if under is None or not 0 < exponent < 1 or under.op.name not in _FOLLOWED:
        return None
    degree = round(1 / exponent, 9)
    known = paces.setdefault(degree, {})

    def unknown(each: Vertex) -> list[Vertex | None]:
        follow = each.op.name in _FOLLOWED and each not in known
        return [source for source in each.inputs if source and source.active] if follow else []

    for each in reversed(ancestors([under], unknown)):
        if each not in known:
            pace = np.where(_pace(each, known, degree) != 0, 1.0, 0.0)
            pace = together(pace, vertex.value)[0]
            known[each] = np.broadcast_to(pace, shape_of(each.value))
    return (detach(under.value) == 0) & (known[under] == 0)


def _exponent(vertex: Vertex) -> float:
    """The fixed number that a power raises to, or 0."""
    if vertex.op.name != "power" or ((source := vertex.inputs[1]) and source.active):
        return 0
    exponent = vertex.operands[1]
    return float(exponent) if is_number(exponent) else 0


def _pace(vertex: Vertex, known: dict[Vertex, Any], degree: float) -> Any:
    """The rules of differentiation, on whether each term is 0."""
    op = vertex.op
    if op.name not in _FOLLOWED:
        return 1.0
    if op.name == "var":  # a mean of squares
        return detach(vertex.value) != 0 if degree <= 2 else 1.0
    *values, _ = together(*map(detach, vertex.operands), vertex.value)
    paces = [
        known[source] if source and source.active else np.zeros(shape_of(value))
        for source, value in zip(vertex.inputs, values, strict=True)
    ]
    paces = together(*paces, vertex.value)[:-1]
    if op.name in _TERMWISE:
        return sum(paces)
    if op.name in _ROUTING:
        routed = [paces[at] if op.has_derivative(at) else each for at, each in enumerate(values)]
        return op(*routed, **vertex.settings)
    sizes = [np.where(value != 0, 1.0, 0.0) for value in values]
    if op.name == "power":
        return paces[0] * sizes[0] if _exponent(vertex) >= degree else sum(paces)
    if degree > 2:  # two factors of 0 are no longer enough
        sizes = [size + pace for size, pace in zip(sizes, paces, strict=True)]
    if op.name == "div":
        return paces[0] + sizes[0] * paces[1]
    terms = ([*sizes[:at], pace, *sizes[at + 1 :]] for at, pace in enumerate(paces))
    return sum(op(*factors, **vertex.settings) for factors in terms)
