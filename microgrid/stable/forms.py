"""Stable forms of textbook formulas, such as `log(1 - sigmoid(z))`, found as the graph is built.

A rule belongs to the last operation of its formula, and returns a node of equal value that neither
overflows nor cancels. Gradients flow through that; pictures and `.inputs` show what was written.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..graph.arrays import Rule, dtype_of, shape_of
from ..graph.node import Handle, carries_gradient, detach, is_finite
from ..graph.operation import Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import add, div, mul, neg, positive, power, sqrt, sub
from ..ops.constant import stop_gradient
from ..ops.exponential import (
    exp,
    exp2,
    expm1,
    log,
    log1p,
    log2,
    log10,
    log_one_minus_exp,
    log_sigmoid,
    sigmoid,
    softplus,
    tanh,
)
from ..ops.indexing import concatenate, getitem, stack
from ..ops.norms import norm
from ..ops.products import matmul
from ..ops.reducing import log_softmax, logsumexp, reduce_sum, softmax
from ..ops.selecting import choose
from ..ops.shape import broadcast, cast, reshape
from ..ops.special import log_ndtr, ndtr
from ..ops.statistics import std, var
from ..ops.trigonometry import cosh
from ..origins.notes import as_written, notes_of
from .matching import (
    MOVES,
    Match,
    equals,
    inside,
    lines_up,
    negated,
    one_plus,
    operand_of,
    same_formula,
    selection,
)

_MOST_TERMS = 100  # of a sum written with +, so that a long one costs no more than a short one
_JOINS = (concatenate, stack, choose)


def _log_cosh(x: Any) -> Any:
    size = np.abs(x)
    near = np.minimum(size, 20)  # beyond that, it is a straight line
    return np.log1p(np.expm1(near) ** 2 / (2 * np.exp(near))) + (size - near)


log_cosh = Operation(
    "log_cosh", _log_cosh, (lambda g, out, x: g * tanh(x),), elementwise=True, inline=True
)
one_plus_tanh = Operation(
    "one_plus_tanh",
    lambda x: 2 * sigmoid(2 * x),
    (lambda g, out, x: 2 * g * out * sigmoid(-2 * x),),
    elementwise=True,
    inline=True,
)
_UNDER_LOG = {sigmoid, exp, expm1, cosh, one_plus_tanh, softmax, reduce_sum, add, sub, div, neg}
_UNDER_LOG.update(_JOINS, [ndtr])


def _quotient(x: Any, y: Any) -> Any:
    if equals(y, 2):
        return _widened(_halved(x), y)
    u = inside(one_plus(y), exp)
    if u is not None:
        if equals(x, 1):
            return _widened(sigmoid(negated(u)), x)
        return sigmoid(u) if same_formula(inside(x, exp), u) else mul(x, sigmoid(negated(u)))
    if (below := Match(y, exp)) and (as_written(below.vertex) is not below.vertex or equals(x, 1)):
        inverse = exp(negated(inside(y, exp)))
        return _widened(inverse, x) if equals(x, 1) else mul(x, inverse)
    if not Match(x, exp):
        return None
    if (share := _share(softmax, x, y)) is not None:
        return share
    total = _logarithm(y) if Match(y, reduce_sum) or _terms(Match(y, add)) else None
    return None if total is None else exp(sub(inside(x, exp), total))


def _share(softmax: Operation, x: Any, y: Any) -> Any:
    """`x / y` as entries of a softmax, where `x` is among the exponentials that `y` adds up."""
    if (total := Match(y, reduce_sum)) and Match(total[0], exp):
        return _entries(softmax, inside(x, exp), inside(total[0], exp), total, y, x)
    terms = _terms(added := Match(y, add))
    if not terms or added.moves:
        return None
    if _are_rows(terms, x):
        _exponents(added)
        return softmax(inside(x, exp), axis=(0,))
    for position, term in enumerate(terms):
        if same_formula(x, term):
            return getitem(softmax(_exponents(added), axis=(0,)), key=(position,))
    return None


def _entries(softmax: Operation, u: Any, z: Any, total: Match, y: Any, x: Any = None) -> Any:
    """The entries of `softmax(z)` that go with `u`, where `y` is a `total` over `z`."""
    axis = total.vertex.settings["axis"]
    whole = same_formula(u, z) or (x is not None and same_formula(x, total[0]))
    if whole and lines_up(total, y):
        total.bypass()
        return softmax(z, axis=axis)
    part = selection(u, z) or (x is not None and selection(x, total[0]))
    if part and not y.shape and len(axis) == z.ndim:
        total.bypass()
        return part.replay(softmax(z, axis=axis))
    return None


def _are_rows(terms: list[Any], x: Any) -> bool:
    """Whether `terms` are `x[0], x[1], ...`, as in Python's `sum(x)`."""
    return x.shape[:1] == (len(terms),) and all(
        (row := Match(term, exp)).moves
        and row.moves[0].settings.get("key") == (at,)
        and same_formula(operand_of(row.moves[0], 0), x)
        for at, term in enumerate(terms)
    )


def _halved(x: Any) -> Any:
    u = inside(x, one_plus_tanh)
    return None if u is None else sigmoid(2 * u)


def _product(x: Any, y: Any) -> Any:
    if isinstance(x, Node) and isinstance(y, Node) and x._vertex is y._vertex:
        return _squared_norm(x)
    for factor, other in ((x, y), (y, x)):
        if not isinstance(other, Node) or (isinstance(factor, Node) and factor._vertex.active):
            continue
        if other._vertex.op is one_plus_tanh:
            return _widened(_halved(other), factor) if equals(factor, 0.5) else None
        if other._vertex.op in (log, log1p, log_softmax) and _may_be_infinite(other):
            return mul(factor, choose((factor == 0) & (other == -np.inf), 0, other))  # 0 * log(0)
    return None


def _may_be_infinite(x: Any) -> bool:
    """The compiler has no numbers to look at, and takes care once a call has needed it."""
    value = detach(x)
    if isinstance(value, Handle):
        return getattr(value._vertex.level, "careful", False)
    return not is_finite(value)


def _power(x: Any, y: Any) -> Any:
    if equals(y, -1):
        return _widened(_quotient(1, x), y)
    if equals(y, 2):
        return _widened(_squared_norm(x), y)
    u = None if type(y) is int else inside(one_plus(x), exp)
    return None if u is None else exp(mul(y, softplus(u)))


def _squared_norm(x: Any) -> Any:
    """`x**2` without the root in `x`: a norm has a kink at 0, and its square has none."""
    if (found := Match(x, norm)) and found.vertex.settings["order"] == 2:
        squares = reduce_sum(power(found[0], 2), axis=found.vertex.settings["axis"], keepdims=True)
        return found.moved(reshape(squares, shape=shape_of(found.vertex.value)))
    if found := Match(x, std):
        return found.moved(var(found[0], **found.vertex.settings))
    root = Match(x, sqrt, power)
    if root and (root.vertex.op is sqrt or equals(root[1], 0.5)):
        total = root[0]
        if Match(total, reduce_sum, add, div, matmul, var):
            return root.moved(choose(total >= 0, total, np.nan))
    return None


def _difference(x: Any, y: Any) -> Any:
    if equals(x, 1):
        return _widened(_one_minus(y), x)
    if equals(y, 1):
        return _widened(_sum(x, -1), y)
    if (share := _log_share(x, y)) is not None:
        return share
    return None if (share := _log_share(y, x)) is None else neg(share)


def _one_minus(y: Any) -> Any:
    found = Match(y, sigmoid, ndtr, exp, tanh, *_JOINS)
    if not found:
        return None
    if found.vertex.op in _JOINS:
        return _piecewise(lambda piece: sub(1, piece), y)
    u = found.moved(found.argument())
    if found.vertex.op in (sigmoid, ndtr):
        return found.vertex.op(neg(u))  # through u even if that is a negation, so u.grad is right
    return one_plus_tanh(neg(u)) if found.vertex.op is tanh else neg(expm1(u))


def _log_share(u: Any, y: Any) -> Any:
    """`u - y` as entries of a softmax's log, where `y` was written as `log(sum(exp(z)))`."""
    if isinstance(y, Node) and y._vertex.op is logsumexp and as_written(y._vertex) is not y._vertex:
        total = Match(y, logsumexp)
        return _entries(log_softmax, u, total[0], total, y) if total else None
    return None


def _sum(x: Any, y: Any) -> Any:
    number, other = (y, x) if isinstance(x, Node) and x._vertex.active else (x, y)
    if equals(number, -1) and (u := inside(other, exp)) is not None:
        return _widened(expm1(u), number)
    if equals(number, 1) and (u := inside(other, tanh)) is not None:
        return _widened(one_plus_tanh(u), number)
    return None


def _piecewise(function: Callable[[Any], Any], x: Any) -> Any:
    """`function` of each piece, where `x` joins or chooses among probabilities."""
    found = Match(x, *_JOINS)
    if not found:
        return None
    op, operands = found.vertex.op, found.operands()
    if not any(Match(each, sigmoid, softmax) for each in operands) or _is_deep(operands):
        return None
    with np.errstate(all="ignore"):
        pieces = [function(u) if op.has_derivative(at) else u for at, u in enumerate(operands)]
    result, dtype = op(*pieces, **found.vertex.settings), dtype_of(found.vertex.value)
    return found.moved(result if result.dtype == dtype else cast(result, dtype=dtype))


def _is_deep(pieces: list[Any]) -> bool:
    """Whether these are joins of joins of joins, as a loop makes. Those are left as they are."""
    for _ in range(3):
        joins = (Match(piece, *_JOINS) for piece in pieces)
        pieces = [piece for join in joins if join for piece in join.operands()]
    return bool(pieces)


def _logarithm(x: Any) -> Any:
    found = Match(x, *_UNDER_LOG)
    op = found.vertex.op if found else None
    if op is sigmoid or op is ndtr:
        return (log_sigmoid if op is sigmoid else log_ndtr)(found.moved(found[0]))
    if op is softmax:
        return found.moved(log_softmax(found[0], **found.vertex.settings))
    if op in (exp, exp2, power):
        return positive(found.moved(found.argument()))
    if op is add and (u := one_plus(x)) is not None:
        return log1p(u)
    if op is reduce_sum and Match(found[0], mul):
        return _log_mixture(found)
    if op is add or op is reduce_sum:
        return _log_total(x)
    if op is sub and equals(found[0], 1) and isinstance(found[1], Node):
        return log1p(neg(found.moved(found[1])))
    if op is neg and Match(found[0], expm1):
        return log_one_minus_exp(inside(found.moved(found[0]), expm1))
    if op is expm1:
        return add(u := found.moved(found[0]), log_one_minus_exp(neg(u)))
    if op is cosh:
        return log_cosh(found.moved(found[0]))
    if op is one_plus_tanh:
        u = found.moved(found[0])
        near = log1p(tanh(choose(u > -1, u, 0)))
        return choose(u > -1, near, log_sigmoid(2 * u) + math.log(2))
    if op is div and type(count := found[1]) is int and count > 0:  # a mean
        total = _logarithm(found[0]) if Match(found[0], reduce_sum) else None
        return None if total is None else found.moved(sub(total, math.log(count)))
    return _piecewise(log, x) if op in _JOINS else None


def _log_total(x: Any) -> Any:
    """`log(x)`, where `x` is a sum of exponentials."""
    if (found := Match(x, reduce_sum)) and found[0].size and Match(found[0], exp):
        return found.moved(logsumexp(inside(found[0], exp), **found.vertex.settings))
    if _terms(found := Match(x, add)):
        return found.moved(logsumexp(_exponents(found), axis=(0,), keepdims=False))
    return None


def _log_mixture(total: Match) -> Any:
    """`log(sum(w * exp(z)))`, where the sum is out of range. `exp(z)` may be a softmax."""
    product, axis = Match(total[0], mul), total.vertex.settings["axis"]
    w, e = product.operands()
    w, e = (e, w) if Match(w, exp, softmax) and not Match(e, exp) else (w, e)
    if product.moves or not total[0].size or not Match(e, exp, softmax):
        return None
    plain = detach(total.vertex.value)
    with np.errstate(all="ignore"):
        if not _may_be_infinite(plain + 1 / plain):
            return None
    product.bypass()
    z = product.replay(_logarithm(e))
    top = np.max(np.where(w == 0, -np.inf, stop_gradient(z)), axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    below = z - top if carries_gradient(w) else choose(w == 0, 0, z - top)
    scaled = positive(
        reduce_sum(w * exp(below), **total.vertex.settings)
    )  # so as not to match again
    return total.moved(log(scaled) + reshape(top, shape=scaled.shape))


def _terms(total: Match, bypass: bool = False) -> list[Any]:
    """The terms of `exp(u) + exp(v) + ...`, as from Python's `sum`, or `[]`. One may be a 1."""
    sums, terms = [total], []
    pending = [total[0], total[1]] if total else []
    while pending:
        term = pending.pop()
        if (inner := Match(term, add)) and not inner.moves and len(sums) < _MOST_TERMS:
            sums.append(inner)
            pending += inner[0], inner[1]
        elif Match(term, exp) or equals(term, 1):
            terms.append(term)
        elif not equals(term, 0):
            return []
    for each in sums if bypass else ():
        each.bypass()
    return terms[::-1] if any(Match(term, exp) for term in terms) else []


def _exponents(total: Match) -> Any:
    """The logarithms of the terms of `total`, stacked."""
    shape, zero = shape_of(total.vertex.value), dtype_of(total.vertex.value).type(0)
    exponents = [inside(term, exp) for term in _terms(total, bypass=True)]
    return np.stack([np.broadcast_to(zero if u is None else u, shape) for u in exponents])


def _logarithm_of_one_plus(x: Any) -> Any:
    if (u := inside(x, exp)) is not None or (u := _log_total(x)) is not None:
        return softplus(u)
    found = Match(x, neg)
    if found and Match(found[0], exp):
        return log_one_minus_exp(inside(found.moved(found[0]), exp))
    if found and Match(found[0], sigmoid):
        return log_sigmoid(neg(inside(found.moved(found[0]), sigmoid)))
    if found and (shares := Match(found[0], softmax)):
        return found.moved(shares.moved(_log_rest(shares[0], **shares.vertex.settings)))
    return None


def _log_rest(z: Any, axis: tuple[int, ...]) -> Any:
    """`log(1 - softmax(z))`. For an entry near 1, the rest is the sum of the others."""
    p = softmax(z, axis=axis)
    likely = p > 0.75
    others = choose(likely, -np.inf, log_softmax(z, axis=axis))
    rest = logsumexp(others, axis=axis, keepdims=True)
    return choose(likely, rest, log1p(neg(choose(likely, 0, p))))


def _in_base(base: int) -> Rule:
    return lambda x: None if (natural := _logarithm(x)) is None else natural / math.log(base)


def _widened(result: Any, one: Any) -> Any:
    """`result`, with the shape and dtype that an array of ones would have given it."""
    if result is None or type(one) in (int, float):
        return result
    shape = np.broadcast_shapes(shape_of(one), result.shape)
    dtype = np.result_type(dtype_of(one), result.dtype)
    result = result if dtype == result.dtype else cast(result, dtype=dtype)
    return result if shape == result.shape else broadcast(result, shape=shape)


_RULES = (
    (div, _quotient, {add, reduce_sum, exp, one_plus_tanh, *MOVES}),
    (mul, _product, {log, log1p, log_softmax, one_plus_tanh, sqrt, norm}),
    (power, _power, {add, sqrt, power, norm, std, *MOVES}),
    (sub, _difference, {sigmoid, ndtr, exp, exp2, power, tanh, logsumexp, *_JOINS, *MOVES}),
    (add, _sum, {exp, tanh, *MOVES}),
    (log, _logarithm, {exp2, power, *_UNDER_LOG, *MOVES}),
    (log2, _in_base(2), {exp2, power, *_UNDER_LOG, *MOVES}),
    (log10, _in_base(10), {exp2, power, *_UNDER_LOG, *MOVES}),
    (log1p, _logarithm_of_one_plus, {exp, exp2, power, neg, add, reduce_sum, *MOVES}),
)
_REWRITES = {op: rule for op, rule, _ in _RULES}
TRIGGERS = {op: frozenset(triggers) for op, _, triggers in _RULES}


def stabilise(step: Vertex) -> Vertex | None:
    """A stable form of `step`, which remembers it, if a rule gives one."""
    if not any(source and source.op in TRIGGERS[step.op] for source in step.inputs):
        return None
    result = _REWRITES[step.op](*(operand_of(step, at) for at in range(len(step.inputs))))
    if not isinstance(result, Handle) or result._vertex.level is not step.level:
        return None
    stable = result._vertex
    notes_of(stable).written, notes_of(stable).call, stable.site = step, None, step.site
    step.value = stable.value
    return stable
