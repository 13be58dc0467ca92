"""The table of stable forms."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..graph.arrays import Array, Operand, Rule, namespace
from ..graph.node import Handle, detach, is_finite, node_at
from ..graph.operation import Operation
from ..ops.arithmetic import add, div, mul, neg, positive, power, sqrt, sub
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
from ..ops.indexing import concatenate, stack
from ..ops.reducing import log_softmax, logsumexp, reduce_sum, softmax
from ..ops.selecting import choose
from ..ops.special import entr, erf, erfc, log_ndtr, logit, ndtr, ndtri, rel_entr, xlog1py, xlogy
from ..ops.trigonometry import arcsinh, arctanh, cosh, sinh
from . import scaling
from . import softmax as sums
from .chains import (
    HALF,
    HALF_PLUS,
    MINUS_ONE,
    ONE_MINUS,
    ONE_OVER,
    ONE_PLUS,
    SQUARE,
    Chains,
    link_of,
)
from .matching import (
    MOVES,
    Match,
    inside,
    once,
    same_formula,
)
from .records import STRAIGHT, log_cosh, one_plus_erf, one_plus_tanh, sech_squared, unmatched


def _log_one_plus_tanh(u: Array) -> Array:
    return choose(u > -1, log1p(tanh(choose(u > -1, u, 0))), log_sigmoid(2 * u) + math.log(2))


def _log_softplus(u: Array) -> Array:
    curved = u > -STRAIGHT
    return choose(curved, log(unmatched(softplus(choose(curved, u, 0)))), u)


def _negated(u: Array) -> Array:
    """`-u`, or `z` itself where `u` was written as `-z`."""
    return neg(u) if (z := inside(u, neg)) is None else z


# Functions of one operand `u`. A key reads from the outside in: (log, ONE_PLUS) is log(1 + u).
CHAINS = Chains(
    {
        (ONE_OVER, ONE_PLUS, exp, neg): sigmoid,
        (ONE_OVER, ONE_PLUS, exp): lambda u: sigmoid(neg(u)),
        (ONE_OVER, exp): lambda u: exp(neg(u)),
        (HALF, one_plus_tanh): lambda u: sigmoid(2 * u),
        (HALF, one_plus_erf): lambda u: ndtr(math.sqrt(2) * u),
        (HALF_PLUS, HALF, tanh): lambda u: sigmoid(2 * u),
        (HALF_PLUS, HALF, erf): lambda u: ndtr(math.sqrt(2) * u),
        (sqrt, exp): lambda u: exp(u / 2),
        # Sums and differences that cancel.
        (ONE_MINUS, sigmoid): lambda u: sigmoid(neg(u)),
        (ONE_MINUS, ndtr): lambda u: ndtr(neg(u)),
        (ONE_MINUS, exp): lambda u: neg(expm1(u)),
        (ONE_MINUS, tanh): lambda u: one_plus_tanh(neg(u)),
        (ONE_MINUS, erf): lambda u: one_plus_erf(neg(u)),
        (ONE_MINUS, SQUARE, tanh): sech_squared,
        (ONE_PLUS, tanh): one_plus_tanh,
        (ONE_PLUS, erf): one_plus_erf,
        (MINUS_ONE, exp): expm1,
        # Logarithms. `log2` and `log10` use these rows too.
        (log, sigmoid): log_sigmoid,
        (log, ndtr): log_ndtr,
        (log, erfc): lambda u: log(one_plus_erf(neg(u))),
        (log, one_plus_erf): lambda u: choose(
            u > -1, log1p(erf(choose(u > -1, u, 0))), log_ndtr(math.sqrt(2) * u) + math.log(2)
        ),
        (log, one_plus_tanh): _log_one_plus_tanh,
        (log, cosh): log_cosh,
        (log, sech_squared): lambda u: -2 * log_cosh(u),
        (log, softplus): _log_softplus,
        (log, expm1): lambda u: u + log_one_minus_exp(neg(u)),
        (log, neg, expm1): log_one_minus_exp,
        (log, ONE_PLUS): log1p,
        (log, ONE_MINUS): lambda u: log1p(neg(u)),
        (log1p, exp): softplus,
        (log1p, neg, exp): log_one_minus_exp,
        (log1p, neg, sigmoid): lambda u: log_sigmoid(neg(u)),
        (log1p, neg, ndtr): lambda u: log_ndtr(neg(u)),
        (log1p, neg, SQUARE, tanh): lambda u: -2 * log_cosh(u),
        # A function and its inverse.
        (log, exp): positive,
        (log1p, expm1): positive,
        (expm1, softplus): exp,
        (logit, sigmoid): positive,
        (ndtri, ndtr): positive,
        (arctanh, tanh): positive,
        (arcsinh, sinh): positive,
    }
)


# Formulas of several operands. Each gives a node, or None where the operands are not the formula.


def _over_one_plus_exp(x: Operand, y: Operand) -> Array:
    """`x / (1 + exp(u))`. With `exp(u)` on top it is a sigmoid, and with `exp(u) - 1` a tanh."""
    below = Match(y, add)
    link, power_of_e = link_of(below.vertex) if below else (None, None)
    if link != ONE_PLUS or not (power_of_e and Match(node_at(power_of_e), exp)):
        return None
    u = inside(below.moved(node_at(power_of_e)), exp)
    turned = Match(x, neg)
    if Match(x, exp) and same_formula(inside(x, exp), u):
        return sigmoid(u)
    if Match(x, expm1) and same_formula(inside(x, expm1), u):
        return tanh(u / 2)
    if turned and Match(turned[0], expm1) and same_formula(inside(inside(x, neg), expm1), u):
        return tanh(u / -2)
    return mul(x, sigmoid(_negated(u)))


def _tanh_of_two(x: Operand, y: Operand) -> Array:
    """`(exp(u) - exp(v)) / (exp(u) + exp(v))`, which is `tanh((u - v) / 2)`."""
    top, bottom = Match(x, sub), Match(y, add)
    if not (top and bottom) or top.moves or bottom.moves:
        return None
    terms = top.operands()
    orders = bottom.operands(), bottom.operands()[::-1]
    if all(Match(term, exp) for term in terms) and any(
        all(map(same_formula, terms, each)) for each in orders
    ):
        top.bypass()
        bottom.bypass()
        return tanh((inside(terms[0], exp) - inside(terms[1], exp)) / 2)
    return None


def _between(x: Operand, y: Operand) -> Array:
    """`cdf(u) - cdf(v)` cancels in the upper tail. By symmetry it equals `cdf(-v) - cdf(-u)`."""
    for cdf in sigmoid, ndtr:
        if Match(x, cdf) and Match(y, cdf):
            u, v = inside(x, cdf), inside(y, cdf)
            side = np.where(detach(u) > -detach(v), -1, 1).astype(np.result_type(u.dtype, v.dtype))
            return side * (cdf(side * u) + neg(cdf(side * v)))
    return None


def _power(x: Operand, y: Operand) -> Array:
    """A power of a probability or of `1 + exp(u)`, as `exp(y * log(x))`. A root of 0 is steep."""
    if type(y) is int and y >= 0:
        return None
    found = Match(x, sigmoid, softmax, ndtr, exp, add, sub, *_JOINS)
    if found and found.vertex.op in (add, sub):
        link, term = link_of(found.vertex)
        inner = {ONE_PLUS: exp, ONE_MINUS: softmax}.get(link)  # type: ignore[arg-type]
        found = found if inner and term and Match(node_at(term), inner) else None  # type: ignore[assignment]
    elif found and found.vertex.op in _JOINS:
        found = found if all(Match(each, sigmoid) for each in _pieces(found)) else None  # type: ignore[assignment]
    return exp(mul(y, log(x))) if found else None


def _times_log(x: Operand, y: Operand) -> Array:
    """`0 * log(0)` is 0, where the first 0 is data or a probability that has been masked."""
    for factor, other in (x, y), (y, x):
        # On a GPU, to ask whether it is finite would be to wait for the device.
        if not Match(other, *_LOGARITHMS, sub) or (
            namespace(other) is np and is_finite(detach(other))
        ):
            continue
        if not (isinstance(factor, Handle) and factor._vertex.active) or Match(
            factor, softmax, sigmoid, exp
        ):
            return mul(factor, choose((factor == 0) & (other == -np.inf), 0, other))
    return None


def _times_log_of_rest(y: Operand, x: Operand) -> Array:
    """`xlog1py(y, -p)`."""
    return y * log1p(x) if Match(Match(x, neg)[0], *_PROBABILITIES) else None


def _by_piece(function: Callable[[Operand], Array], x: Operand) -> Array:
    """`function` of each piece, where `x` joins or chooses among probabilities."""
    found = Match(x, *_JOINS)
    if not any(Match(each, sigmoid, softmax, ndtr) for each in _pieces(found)) or _is_deep(found):
        return None
    op = found.vertex.op

    def whole() -> Array:
        pieces = [
            function(u) if op.has_derivative(at) else u for at, u in enumerate(found.operands())
        ]
        return op(*pieces, **found.vertex.settings)

    return found.moved(once(found.vertex, function.__name__, whole))


def _pieces(join: Match) -> list[Operand]:
    return join.operands()[join.vertex.op is choose :] if join else []


def _is_deep(join: Match) -> bool:
    """Whether these are joins of joins of joins, as a loop makes. Those are left as they are."""
    pieces = _pieces(join)
    for _ in range(3):
        pieces = [inner for piece in pieces for inner in _pieces(Match(piece, *_JOINS))]
    return bool(pieces)


def _one_minus(x: Operand) -> Array:
    return sub(1, x)


def _log(x: Operand) -> Array:
    return log(x)


_JOINS = concatenate, stack, choose
_LOGARITHMS = log, log1p, log2, log10, log_softmax, scaling.log_of_scaled
_PROBABILITIES = sigmoid, softmax, ndtr
_EXP = exp, exp2, power

# An operation, the position of an input (None for any), the operations of that input which call for
# a look, and the rule. The first to give a form is taken.
RULES: list[tuple[Operation, int | None, tuple[Operation, ...], Rule]] = [
    (div, 1, (add,), _over_one_plus_exp),
    (div, 0, (sub,), _tanh_of_two),
    (div, 0, _EXP, sums.share),
    (div, 1, (*scaling.EXPONENTIALS, power, add, mul, reduce_sum), scaling.quotient),
    (sub, None, (logsumexp,), sums.log_share),
    (sub, 0, (sigmoid, ndtr), _between),
    (
        sub,
        1,
        _JOINS,
        lambda x, y: _by_piece(_one_minus, y) if type(x) in (int, float) and x == 1 else None,
    ),
    (mul, None, (*_LOGARITHMS, softmax), _times_log),
    (power, 0, (*_PROBABILITIES, exp, add, sub, choose), _power),
    (sqrt, 0, (*_PROBABILITIES, sub), lambda x: _power(x, 0.5)),
    (log, 0, (softmax,), sums.log_of_softmax),
    (log, 0, (reduce_sum, add, div), sums.log_of_total),
    (log, 0, _JOINS, lambda x: _by_piece(_log, x)),
    (log, 0, tuple(scaling.FOLLOWED - MOVES), scaling.logarithm),
    (log1p, 0, (reduce_sum, add, div), sums.log_of_one_plus_total),
    (log1p, 0, (neg,), sums.log_of_rest),
    # SciPy's safe spellings have a value at a probability of 0, but no slope.
    (entr, 0, _PROBABILITIES, lambda p: neg(p * log(p))),
    (xlogy, 1, _PROBABILITIES, lambda y, p: y * log(p)),
    (xlog1py, 1, (neg,), _times_log_of_rest),
    (rel_entr, 1, _PROBABILITIES, lambda p, q: p * log(p / q)),
]
