"""Stable forms of textbook formulas, such as `log(1 - sigmoid(z))`, found as the graph is built.

A rule belongs to the last operation of its formula, and returns a node of equal value that neither
overflows nor cancels. Gradients flow through that; pictures and `.inputs` show what was written.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..graph.leaves import CONSTANT, VARIABLE
from ..graph.node import Node, node_at
from ..graph.operation import Operation
from ..graph.vertex import Handle, Vertex, shape_of
from .arithmetic import add, div, mul, neg, positive, power, sub
from .exponential import exp, expm1, log, log1p, log_one_minus_exp, log_sigmoid, sigmoid, softplus
from .indexing import indexed
from .reducing import log_normalised, log_summed, normalised, summed
from .shape import copied, repeated, reshaped, transposed

MOVES = frozenset({reshaped, transposed, indexed, repeated, copied})
_FARTHEST = 8  # moves to look through, so that a long chain of them costs no more than a short one
_MOST_TERMS = 100  # likewise, for a sum written with +


def _operand(vertex: Vertex, position: int) -> Any:
    source = vertex.inputs[position]
    return vertex.operands[position] if source is None else node_at(source)


class Match:
    """`x`, seen as the result of `op` followed by some moves. False where it is not that."""

    def __init__(self, x: Any, op: Operation) -> None:
        self.moves: list[Vertex] = []
        vertex = x._vertex if isinstance(x, Node) and not x._vertex.level.records else None
        while vertex is not None and vertex.op in MOVES and len(self.moves) < _FARTHEST:
            self.moves.append(vertex)
            vertex = vertex.inputs[0]
        self.vertex: Any = vertex if vertex is not None and vertex.op is op else None

    def __bool__(self) -> bool:
        return self.vertex is not None

    def __getitem__(self, position: int) -> Any:
        return _operand(self.vertex, position)

    def bypass(self) -> None:
        """Note that gradients will go around these vertices."""
        for vertex in (self.vertex, *self.moves):
            vertex.bypassed = True

    def moved(self, value: Any) -> Any:
        """`value`, put through the same moves. It is to be used in place of `x`."""
        self.bypass()
        if shape_of(value) != shape_of(self.vertex.value):
            value = repeated(value, shape=self.vertex.value.shape)
        for move in reversed(self.moves):
            value = move.op(value, *move.operands[1:], **move.settings)
        return value


def _inside(x: Any, op: Operation) -> Any:
    """The `u` for which `x` is `op(u)`, or None."""
    found = Match(x, op)
    return found.moved(found[0]) if found else None


def _is(x: Any, number: int) -> bool:
    if isinstance(x, Node) and not x._vertex.active:
        x = x._vertex.value
    return isinstance(x, int | float | np.number) and bool(x == number)


def _negated(x: Any) -> Any:
    u = _inside(x, neg)
    return neg(x) if u is None else u


def _one_plus(x: Any) -> Any:
    """The `u` for which `x` is `1 + u` or `u + 1`, or None."""
    found = Match(x, add)
    for position in (0, 1) if found else ():
        if _is(found[position], 1) and isinstance(found[1 - position], Node):
            return found.moved(found[1 - position])
    return None


def _same(x: Any, y: Any, depth: int = 4) -> bool:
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
        and not u.level.records
        and 0 < len(u.inputs) == len(v.inputs)
        and u.op not in (VARIABLE, CONSTANT)  # whose value may have been updated in between
        and type(u.op) is Operation  # a user's own may draw random numbers
        and u.settings == v.settings
        and all(_same(_operand(u, at), _operand(v, at), depth - 1) for at in range(len(u.inputs)))
    )
    if same:
        u.bypassed = v.bypassed = True
    return same


def _quotient(x: Any, y: Any) -> Any:
    u = _inside(_one_plus(y), exp)
    if u is not None:
        if _is(x, 1):
            return sigmoid(_negated(u))
        return sigmoid(u) if _same(_inside(x, exp), u) else mul(x, sigmoid(_negated(u)))
    total = Match(y, summed)
    if total and Match(x, exp) and _same(x, total[0]) and _lines_up(total, y):
        total.bypass()
        return normalised(_inside(x, exp), axis=total.vertex.settings["axis"])
    return None


def _lines_up(total: Match, y: Any) -> bool:
    """Whether `y`, a sum that may have been reshaped, broadcasts back over what was summed."""
    shape, axes = total[0].shape, total.vertex.settings["axis"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    places = np.arange(np.prod(kept)).reshape(shape_of(total.vertex.value))
    for move in reversed(total.moves):
        if len(move.operands) > 1:
            return False
        places = move.op(places, **move.settings)
    padded = (1,) * (len(shape) - y.ndim) + y.shape
    return padded == kept and np.array_equal(np.ravel(places), np.arange(np.size(places)))


def _power(x: Any, y: Any) -> Any:
    return _quotient(1, x) if _is(y, -1) else None


def _difference(x: Any, y: Any) -> Any:
    if _is(x, 1):
        if (z := _inside(y, sigmoid)) is not None:
            return sigmoid(neg(z))  # through z even if that is a negation, so z.grad is right
        if (u := _inside(y, exp)) is not None:
            return neg(expm1(u))
    return _sum(x, -1) if _is(y, 1) else None


def _sum(x: Any, y: Any) -> Any:
    u = _inside(x, exp) if _is(y, -1) else _inside(y, exp) if _is(x, -1) else None
    return None if u is None else expm1(u)


def _logarithm(x: Any) -> Any:
    if (z := _inside(x, sigmoid)) is not None:
        return log_sigmoid(z)
    if (u := _inside(x, exp)) is not None:
        return positive(u)
    if (u := _one_plus(x)) is not None:
        return log1p(u)
    if (found := Match(x, sub)) and _is(found[0], 1):
        return log1p(neg(found.moved(found[1])))
    if (found := Match(x, neg)) and Match(found[0], expm1):
        return log_one_minus_exp(_inside(found.moved(found[0]), expm1))
    if found := Match(x, normalised):
        return found.moved(log_normalised(found[0], **found.vertex.settings))
    if (found := Match(x, summed)) and found[0].size and Match(found[0], exp):
        return found.moved(log_summed(_inside(found[0], exp), **found.vertex.settings))
    if (found := Match(x, div)) and type(count := found[1]) is int and count > 0:  # a mean
        total = _logarithm(found[0]) if Match(found[0], summed) else None
        return None if total is None else found.moved(sub(total, math.log(count)))
    if (found := Match(x, add)) and (exponents := _exponents(found)):
        terms = np.stack([np.broadcast_to(u, shape_of(found.vertex.value)) for u in exponents])
        return found.moved(log_summed(terms, axis=(0,), keepdims=False))
    return None


def _exponents(total: Match) -> list[Any]:
    """`[u, v, ...]` where `total` is `exp(u) + exp(v) + ...`, as from Python's `sum`, else `[]`."""
    sums, terms = [total], []
    for each in sums:
        for term in (each[0], each[1]):
            if (inner := Match(term, add)) and not inner.moves and len(sums) < _MOST_TERMS:
                sums.append(inner)
            elif Match(term, exp):
                terms.append(term)
            elif not _is(term, 0):
                return []
    for each in sums if terms else ():
        each.bypass()
    return [_inside(term, exp) for term in terms]


def _logarithm_of_one_plus(x: Any) -> Any:
    if (u := _inside(x, exp)) is not None:
        return softplus(u)
    found = Match(x, neg)
    if found and Match(found[0], exp):
        return log_one_minus_exp(_inside(found.moved(found[0]), exp))
    if found and Match(found[0], sigmoid):
        return log_sigmoid(neg(_inside(found.moved(found[0]), sigmoid)))
    return None


for _op, _rule, _triggers in (
    (div, _quotient, {add, summed}),
    (power, _power, {add}),
    (sub, _difference, {sigmoid, exp}),
    (add, _sum, {exp}),
    (log, _logarithm, {sigmoid, exp, add, sub, div, neg, normalised, summed}),
    (log1p, _logarithm_of_one_plus, {exp, neg}),
):
    _op.rewrite, _op.triggers = _rule, MOVES | _triggers
