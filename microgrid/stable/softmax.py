"""The stable forms that involve a sum of exponentials: softmax, logsumexp and their kin.

Each function gives a node, or None where its operands are not the formula.
"""

from __future__ import annotations

import math

import numpy as np

from ..graph.operation import Array, Operand, Operation, add, div, neg, sub
from ..graph.tape import Tracer, dtype_of, shape_of, vertex_of
from ..ops.elementwise import choose
from ..ops.exponential import exp, log1p, softplus
from ..ops.indexing import getitem
from ..ops.reducing import LIKELY, log_softmax, logsumexp, reduce_sum, softmax
from .matching import Match, inside, number_at, once, operand_of, same_formula

MOST_TERMS = 100  # of a sum written with +, so that a long one costs no more than a short one


def entry_of_softmax(x: Operand, y: Operand) -> Array:
    """`x / y` as entries of a softmax, where `x` is among the exponentials that `y` adds up."""
    if not Match(x, exp):
        return None
    if (total := Match(y, reduce_sum)) and Match(total[0], exp):
        return _entries(softmax, inside(x, exp), inside(total[0], exp), total, y, x)
    terms = _terms(added := Match(y, add))
    if not terms or added.moves:
        return None
    if _are_rows(terms, x):
        for term in _terms(added, bypass=True):
            Match(term, exp).bypass()
        return softmax(inside(x, exp), axis=(0,))
    for position, term in enumerate(terms):
        if term is not None and same_formula(x, term):
            shares = once(added.vertex, "softmax", lambda: softmax(_exponents(added), axis=(0,)))
            return getitem(shares, key=(position,))
    return None


def entry_of_log_softmax(x: Operand, y: Operand) -> Array:
    """`z - log(sum(exp(z)))`, or the same with its sign turned, as entries of a softmax's log."""
    for u, other in (x, y), (y, x):
        total = Match(other, logsumexp)
        if total and not total.moves and total.vertex.written:
            found = _entries(log_softmax, u, total[0], total, other)
            return found if u is x or found is None else neg(found)
    return None


def log_of_softmax(x: Operand) -> Array:
    """`log(softmax(z))`."""
    p = Match(x, softmax)
    return p.moved(once(p.vertex, "log", lambda: log_softmax(p[0], **p.vertex.params)))


def log_of_rest(x: Operand) -> Array:
    """`log1p(-softmax(z))`. For an entry near 1, the rest is the sum of the others."""
    negated = Match(x, neg)
    if not (negated and (found := Match(negated[0], softmax))):
        return None

    def whole() -> Array:
        z, axis = found[0], found.vertex.params["axis"]
        p = softmax(z, axis=axis)
        likely = p > LIKELY
        others = choose(likely, -np.inf, log_softmax(z, axis=axis))
        rest = logsumexp(others, axis=axis, keepdims=True)
        return choose(likely, rest, log1p(neg(choose(likely, 0, p))))

    return negated.moved(found.moved(once(found.vertex, "log of rest", whole)))


def log_of_total(x: Operand) -> Array:
    """`log(x)`, where `x` is a sum or a mean of exponentials."""
    if (mean := Match(x, div)) and type(count := mean[1]) is int and count > 0:
        total = log_of_total(mean[0]) if Match(mean[0], reduce_sum) else None
        return None if total is None else mean.moved(sub(total, math.log(count)))
    found = Match(x, reduce_sum, add)
    if found and found.vertex.op is reduce_sum and found[0].size and Match(found[0], exp):
        over = found.vertex.params
        return found.moved(
            once(found.vertex, "log", lambda: logsumexp(inside(found[0], exp), **over))
        )
    if found and found.vertex.op is add and _terms(found):
        over = {"axis": (0,), "keepdims": False}
        return found.moved(once(found.vertex, "log", lambda: logsumexp(_exponents(found), **over)))
    return None


def log_of_one_plus_total(x: Operand) -> Array:
    """`log1p(x)`, where `x` is a sum or a mean of exponentials."""
    return None if (total := log_of_total(x)) is None else softplus(total)


def _entries(op: Operation, u: Operand, z: Array, total: Match, y: Array, x: Array = None) -> Array:
    """The entries of `op(z)` that go with `u`, where `y` is a `total` over `z`."""
    axis = total.vertex.params["axis"]
    whole = same_formula(u, z) or (x is not None and same_formula(x, total[0]))
    if whole and _lines_up(total, y):
        total.bypass()
        return op(z, axis=axis)
    part = _selection(u, z) or (x is not None and _selection(x, total[0]))
    if part and not y.shape and len(axis) == z.ndim:
        total.bypass()
        return part.replay(once(total.vertex, op.name, lambda: op(z, axis=axis)))
    return None


def _lines_up(total: Match, y: Array) -> bool:
    """Whether `y`, a sum that may have been reshaped, broadcasts back over what was summed."""
    shape, axes = shape_of(total.vertex.operands[0]), total.vertex.params["axis"]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    if (1,) * (len(shape) - y.ndim) + y.shape != kept:
        return False
    places = in_order = np.arange(math.prod(kept)).reshape(shape_of(total.vertex.value))
    for move in reversed(total.moves):
        if len(move.operands) > 1:
            return False
        places = move.op(places, **move.params)
    return places is in_order or np.array_equal(np.ravel(places), np.ravel(in_order))


def _selection(part: Operand, whole: Operand) -> Match | None:
    """The moves by which `part` is taken from `whole`, as in `z[k]` and `z`, or None."""
    if not isinstance(part, Tracer) or not isinstance(whole, Tracer):
        return None
    found = Match(part, vertex_of(whole).op)
    if vertex_of(whole) in found.moves:
        found.moves, found.vertex = (
            found.moves[: found.moves.index(vertex_of(whole))],
            vertex_of(whole),
        )
    return found if found.vertex is vertex_of(whole) else None


def _are_rows(terms: list[Array], x: Array) -> bool:
    """Whether `terms` are `x[0], x[1], ...`, as in Python's `sum(x)`."""
    return x.shape[:1] == (len(terms),) and all(
        (row := Match(term, exp)).moves
        and row.moves[0].params.get("key") == (at,)
        and same_formula(operand_of(row.moves[0], 0), x)
        for at, term in enumerate(terms)
    )


def _terms(total: Match, bypass: bool = False) -> list[Array]:
    """The terms of `exp(u) + exp(v) + ...`, with None for a 1. Empty if there is any other."""
    sums, terms = [total], []
    pending = [(total.vertex, 0), (total.vertex, 1)] if total else []
    while pending:
        place = pending.pop()
        term = operand_of(*place)
        if (inner := Match(term, add)) and not inner.moves and len(sums) < MOST_TERMS:
            sums.append(inner)
            pending += (inner.vertex, 0), (inner.vertex, 1)
        elif Match(term, exp):
            terms.append(term)
        elif number_at(*place) == 1:
            terms.append(None)
        elif number_at(*place) != 0:
            return []
    for each in sums if bypass else ():
        each.bypass()
    return terms[::-1] if any(term is not None for term in terms) else []


def _exponents(total: Match) -> Array:
    """The logarithms of the terms of `total`, stacked."""
    shape, zero = shape_of(total.vertex.value), dtype_of(total.vertex.value).type(0)
    exponents = [inside(term, exp) for term in _terms(total, bypass=True)]
    return np.stack([np.broadcast_to(zero if u is None else u, shape) for u in exponents])
