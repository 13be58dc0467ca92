"""The table of stable forms."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..arrays.devices import namespace
from ..arrays.values import detach, is_finite
from ..graph.operation import NO_PARAMS, Array, Operand, Operation, Rule, add, div, mul, neg, sub
from ..graph.tape import Tracer, Vertex, vertex_of
from ..ops.elementwise import arcsinh, arctanh, choose, cosh, positive, power, sinh, sqrt
from ..ops.exponential import (
    exp,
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
from ..ops.special import (
    STRAIGHT,
    entr,
    erf,
    erfc,
    log_cosh,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    one_plus_erf,
    one_plus_tanh,
    rel_entr,
    sech_squared,
    unmatched,
    xlog1py,
    xlogy,
)
from . import scaling
from . import softmax as sums
from .matching import (
    HALF,
    HALF_PLUS,
    MINUS_ONE,
    ONE_MINUS,
    ONE_OVER,
    ONE_PLUS,
    SQUARE,
    History,
    Link,
    Match,
    history_of,
    inside,
    once,
    operand_under,
    same_formula,
)


def _log_one_plus_tanh(u: Array) -> Array:
    return choose(u > -1, log1p(tanh(choose(u > -1, u, 0))), log_sigmoid(2 * u) + math.log(2))


def _log_one_plus_erf(u: Array) -> Array:
    return choose(
        u > -1, log1p(erf(choose(u > -1, u, 0))), log_ndtr(math.sqrt(2) * u) + math.log(2)
    )


def _log_softplus(u: Array) -> Array:
    curved = u > -STRAIGHT
    return choose(curved, log(unmatched(softplus(choose(curved, u, 0)))), u)


def _negated(u: Array) -> Array:
    """`-u`, or `z` itself where `u` was written as `-z`."""
    return neg(u) if (z := inside(u, neg)) is None else z


# Functions of one operand `u`. A key and a tuple both read from the outside in, so the row
# `(ONE_MINUS, sigmoid): (sigmoid, neg)` says that 1 - sigmoid(u) is computed as sigmoid(-u).
CHAINS: dict[tuple[Link, ...], tuple[Operation, ...] | Rule] = {
    (ONE_OVER, ONE_PLUS, exp, neg): (sigmoid,),
    (ONE_OVER, ONE_PLUS, exp): (sigmoid, neg),
    (ONE_OVER, exp): (exp, neg),
    (HALF, one_plus_tanh): lambda u: sigmoid(2 * u),
    (HALF, one_plus_erf): lambda u: ndtr(math.sqrt(2) * u),
    (HALF_PLUS, HALF, tanh): lambda u: sigmoid(2 * u),
    (HALF_PLUS, HALF, erf): lambda u: ndtr(math.sqrt(2) * u),
    (sqrt, exp): lambda u: exp(u / 2),
    # Sums and differences that cancel.
    (ONE_MINUS, sigmoid): (sigmoid, neg),
    (ONE_MINUS, ndtr): (ndtr, neg),
    (ONE_MINUS, exp): (neg, expm1),
    (ONE_MINUS, tanh): (one_plus_tanh, neg),
    (ONE_MINUS, erf): (one_plus_erf, neg),
    (ONE_MINUS, SQUARE, tanh): (sech_squared,),
    (ONE_PLUS, tanh): (one_plus_tanh,),
    (ONE_PLUS, erf): (one_plus_erf,),
    (MINUS_ONE, exp): (expm1,),
    # The complement of a complement, which may be in its stable form by now.
    (ONE_MINUS, ONE_MINUS): (positive,),
    (ONE_MINUS, neg, expm1): (exp,),
    (ONE_PLUS, expm1): (exp,),
    (ONE_MINUS, one_plus_tanh): (neg, tanh),
    (ONE_MINUS, one_plus_erf): (neg, erf),
    (ONE_MINUS, sech_squared): lambda u: tanh(u) ** 2,
    # Logarithms. `log2` and `log10` use these rows too.
    (log, sigmoid): (log_sigmoid,),
    (log, softmax): (log_softmax,),
    (log, ndtr): (log_ndtr,),
    (log, erfc): (log, one_plus_erf, neg),
    (log, one_plus_erf): _log_one_plus_erf,
    (log, one_plus_tanh): _log_one_plus_tanh,
    (log, cosh): (log_cosh,),
    (log, sech_squared): lambda u: -2 * log_cosh(u),
    (log, softplus): _log_softplus,
    (log, expm1): lambda u: u + log_one_minus_exp(neg(u)),
    (log, neg, expm1): (log_one_minus_exp,),
    (log, ONE_PLUS): (log1p,),
    (log, ONE_MINUS): (log1p, neg),
    (log1p, exp): (softplus,),
    (log1p, neg, exp): (log_one_minus_exp,),
    (log1p, neg, sigmoid): (log_sigmoid, neg),
    (log1p, neg, ndtr): (log_ndtr, neg),
    (log1p, neg, SQUARE, tanh): lambda u: -2 * log_cosh(u),
    (log1p, neg, ONE_MINUS): (log,),
    # A function and its inverse.
    (log, exp): (positive,),
    (log1p, expm1): (positive,),
    (log1p, neg, neg, expm1): (positive,),
    (expm1, softplus): (exp,),
    (logit, sigmoid): (positive,),
    (ndtri, ndtr): (positive,),
    (arctanh, tanh): (positive,),
    (arcsinh, sinh): (positive,),
}


# Formulas of several operands. Each gives a node, or None where the operands are not the formula.


def _over_one_plus_exp(x: Operand, y: Operand) -> Array:
    """`x / (1 + exp(u))`. With `exp(u)` on top it is a sigmoid, and with `exp(u) - 1` a tanh."""
    below = vertex_of(y)
    chain = below.form.history.chain(ONE_PLUS, exp)
    # As the operand of a step, `y` is among the vertices that the form goes around.
    step = Vertex(positive, (below,), (below.value,), NO_PARAMS, None, below.level)
    if (u := operand_under(step, chain._replace(path=(0, *chain.path)))) is None:
        return None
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
    if not all(Match(piece, sigmoid) for piece in _pieces(Match(x, choose))):
        return None
    return exp(mul(y, log(x)))


def _times_log(x: Operand, y: Operand) -> Array:
    """`0 * log(0)` is 0, where the first 0 is data or a probability that has been masked."""
    for factor, other in (x, y), (y, x):
        vertex = other._vertex if isinstance(other, Tracer) else None
        if vertex is None or history_of(vertex.form).head not in _LOGARITHMS:
            continue
        # On a GPU, to ask whether it is finite would be to wait for the device.
        if (vertex.form.type or namespace(other) is np) and is_finite(vertex.value):
            continue
        is_data = not (isinstance(factor, Tracer) and factor._vertex.active)
        if is_data or Match(factor, softmax, sigmoid, exp):
            return mul(factor, choose((factor == 0) & (other == -np.inf), 0, other))
    return None


def _by_piece(function: Callable[[Operand], Array], x: Operand) -> Array:
    """`function` of each piece, where `x` joins or chooses among probabilities."""
    found = Match(x, *JOINS)

    def whole() -> Array:
        op = found.vertex.op
        pieces = [
            function(u) if op.has_derivative(at) else u for at, u in enumerate(found.operands())
        ]
        return op(*pieces, **found.vertex.params)

    return found.moved(once(found.vertex, function.__name__, whole)) if found else None


def _complements(one: Operand, x: Operand) -> Array:
    return _by_piece(_one_minus, x)


def _pieces(join: Match) -> list[Operand]:
    return join.operands()[join.vertex.op is choose :] if join else []


def _one_minus(x: Operand) -> Array:
    return sub(1, x)


def _log(x: Operand) -> Array:
    return log(x)


JOINS = concatenate, stack, choose
PROBABILITIES = sigmoid, softmax, ndtr
_LOGARITHMS = log, log1p, log2, log10, log_softmax, scaling.log_of_scaled
LONG_PRODUCT = 12  # factors, which may leave the range even if none is an exponential


def _is_complement_or_probability(x: History) -> bool:
    if x.head in JOINS:
        return x.head is choose and x.probability
    return x.probability or bool(x.chain(ONE_MINUS, softmax))


def _is_total(x: History) -> bool:
    return x.exponential and x.head in (reduce_sum, add, div)


# An operation, a condition on the histories of its operands, and the rule to try where that holds.
# These come after the chains, and the first to give a form is taken.
RULES: list[tuple[Operation, Callable[..., object], Rule]] = [
    (div, lambda x, y: y.chain(ONE_PLUS, exp), _over_one_plus_exp),
    (div, lambda x, y: x.head is sub and y.head is add and y.exponential, _tanh_of_two),
    (div, lambda x, y: x.head is exp and y.head in (reduce_sum, add), sums.entry_of_softmax),
    (div, lambda x, y: x.exponential and y.exponential and y.head is not sqrt, scaling.quotient),
    (sub, lambda x, y: logsumexp in (x.head, y.head), sums.entry_of_log_softmax),
    (sub, lambda x, y: x.head is y.head and x.head in (sigmoid, ndtr), _between),
    (sub, lambda x, y: x.number == 1 and y.head in JOINS and y.probability, _complements),
    (mul, lambda x, y: x.head in _LOGARITHMS or y.head in _LOGARITHMS, _times_log),
    (power, lambda x, y: x.head is exp or x.chain(ONE_PLUS, exp), _power),
    (power, lambda x, y: _is_complement_or_probability(x), _power),
    (sqrt, _is_complement_or_probability, lambda x: _power(x, 0.5)),
    (log, lambda x: x.head is softmax, sums.log_of_softmax),
    (log, _is_total, sums.log_of_total),
    (log, lambda x: x.head in JOINS and x.probability, lambda x: _by_piece(_log, x)),
    (log, lambda x: x.exponential and x.head in scaling.FOLLOWED, scaling.logarithm),
    (log, lambda x: x.factors >= LONG_PRODUCT and not x.exponential, scaling.logarithm),
    (log1p, _is_total, sums.log_of_one_plus_total),
    (log1p, lambda x: x.chain(neg, softmax), sums.log_of_rest),
    # SciPy's safe spellings have a value at a probability of 0, but no slope.
    (entr, lambda p: p.head in PROBABILITIES, lambda p: neg(p * log(p))),
    (xlogy, lambda y, p: p.head in PROBABILITIES, lambda y, p: y * log(p)),
    (xlog1py, lambda y, x: any(x.chain(neg, p) for p in PROBABILITIES), lambda y, x: y * log1p(x)),
    (rel_entr, lambda p, q: q.head in PROBABILITIES, lambda p, q: p * log(p / q)),
]
# The chains worth remembering: the inner part of any row, and those that a condition asks for.
WATCHED = {links[at:] for links in CHAINS for at in range(len(links))}
WATCHED |= {(ONE_MINUS, softmax), (neg, softmax)}
