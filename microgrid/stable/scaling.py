"""One rule for products, quotients, powers and weighted sums that leave the range of floats.

A mixture's density at an outlier underflows to 0, though its logarithm is an ordinary number. So
such a value is worked out again as `mantissa * exp(exponent)`, where the mantissa stays near 1.
Exponents add in a product, and a sum takes out its largest. The mantissa carries signs and zeros,
so weights may have either.

This is done only once a value has left the range. Within it, what was written is as exact, and
quicker.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..arrays.devices import is_number, namespace, together
from ..arrays.dispatch import Primitive
from ..arrays.values import detach, interpreter_of, is_finite, level_of
from ..graph.backward import ancestors
from ..graph.operation import Array, Operand, Operation, Rule, add, div, mul, neg, sub
from ..graph.tape import Tracer, Vertex, dtype_of, node_at, shape_of, vertex_of
from ..ops import reducing
from ..ops.elementwise import choose, cosh, positive, power, sinh, sqrt
from ..ops.exponential import exp, exp2, expm1, log, sigmoid, softplus
from ..ops.indexing import concatenate, setitem, stack
from ..ops.products import matmul
from ..ops.reducing import reduce_sum, softmax
from ..ops.special import erfc, ndtr, one_plus_erf, one_plus_tanh, sech_squared, unmatched
from ..ops.statistics import cumprod, prod
from .matching import MOVES, base_of, bypass, once, operand_of

# The positive functions whose logarithms are rows of the table.
EXPONENTIALS = frozenset({exp, exp2, sigmoid, softmax, softplus, ndtr, erfc, cosh})
EXPONENTIALS |= {one_plus_erf, one_plus_tanh, sech_squared}
_ROUTING = MOVES | {choose, concatenate, stack, setitem}  # they act on both parts alike
# What these do to the exponents, as they act on the mantissas.
_EXPONENTS: dict[Operation, Rule] = {
    mul: add,
    div: sub,
    power: mul,
    neg: positive,
    positive: positive,
}
_EXPONENTS |= {sqrt: lambda exponent: exponent / 2, prod: lambda exponent: np.sum(exponent, -1)}
_EXPONENTS[cumprod] = np.cumsum
FOLLOWED = _ROUTING | {add, sub, reduce_sum, matmul, *_EXPONENTS}

log_of_scaled = Primitive(
    "log_of_scaled",
    lambda mantissa, exponent: np.log(mantissa) + exponent,
    (lambda g, out, mantissa, exponent: g / mantissa, lambda g, out, mantissa, exponent: g),
    elementwise=True,
    inline=True,
)


class Scaled(NamedTuple):
    """The number `mantissa * exp(exponent)`."""

    mantissa: Array
    exponent: Array


def logarithm(x: Array) -> Array:
    """`log(x)` where `x` has left the range, or else None."""
    return None if _in_range(x) else log_of_scaled(*_scaled(x))


def quotient(x: Operand, y: Operand) -> Array:
    """`x / y` where `y` has left the range, or else None."""
    if _in_range(y) and is_finite(x):
        return None
    top, bottom = _scaled(x), _scaled(y)
    return mul(
        unmatched(top.mantissa / unmatched(bottom.mantissa)), exp(top.exponent - bottom.exponent)
    )


def _in_range(x: Array) -> bool:
    """Whether `x`, `1 / x` and their squares, which second derivatives hold, are all finite."""
    square = np.square(detach(x))
    return is_finite(square + 1 / square)


def _followed_inputs(vertex: Vertex) -> list[Vertex]:
    if vertex.op not in FOLLOWED or (vertex.op is power and not is_number(vertex.operands[1])):
        return []
    return [source for at, source in enumerate(vertex.inputs) if source and _is_scaled(vertex, at)]


def _is_scaled(vertex: Vertex, position: int) -> bool:
    """Whether an operand is a number that is worked on, and not an index or an exponent."""
    return vertex.op.has_derivative(position) and not (vertex.op is power and position == 1)


def _scaled(x: Array) -> Scaled:
    """`x` in two parts. Each vertex under it is done once, the oldest first, with no recursion."""
    known: dict[Vertex, Scaled] = {}
    under = ancestors([vertex_of(x)], lambda each: () if _recall(each) else _followed_inputs(each))
    for vertex in reversed(under):
        known[vertex] = _recall(vertex) or _remember(vertex, _combined(vertex, known))
    return known[vertex_of(x)]


def _recall(vertex: Vertex) -> Scaled | None:
    parts = [once(vertex, part, lambda: None) for part in Scaled._fields]
    return None if any(part is None for part in parts) else Scaled(*parts)


def _remember(vertex: Vertex, parts: Scaled) -> Scaled:
    """Keep the parts of `vertex` as nodes, so that a loop over its entries takes linear time."""

    def kept(name: str, part: Array) -> Array:
        part = together(part, vertex.value)[0]
        is_own = isinstance(part, Tracer) and level_of(part) is vertex.level
        return once(vertex, name, lambda: part if is_own else interpreter_of(vertex).constant(part))

    return Scaled(*map(kept, Scaled._fields, parts))


def _combined(vertex: Vertex, known: dict[Vertex, Scaled]) -> Scaled:
    """The parts of one vertex, from those of its inputs."""
    op, whole = vertex.op, node_at(vertex)
    if op in EXPONENTIALS or base_of(vertex):
        return Scaled(np.ones(whole.shape, whole.dtype)[()], log(whole))
    if op is expm1 or op is sinh:  # differences of two exponentials
        bypass(vertex)
        u, size = operand_of(vertex, 0), whole.dtype.type(1 if op is expm1 else 0.5)
        return _sum([Scaled(size, u), Scaled(-size, 0 * size if op is expm1 else -u)])
    if not _followed_inputs(vertex):
        return _split(whole)
    bypass(vertex)

    def parts(position: int) -> Scaled:
        source, operand = vertex.inputs[position], operand_of(vertex, position)
        if not _is_scaled(vertex, position):
            return Scaled(operand, operand)  # both parts take the same index or power
        return known[source] if source else _split(operand, whole.dtype)

    operands = [parts(position) for position in range(len(vertex.inputs))]
    x, y = operands[0], operands[-1]
    mantissas, exponents = zip(*operands, strict=True)
    if op in _ROUTING:
        return Scaled(op(*mantissas, **vertex.params), op(*exponents, **vertex.params))
    if op is add or op is sub:
        return _sum([x, y if op is add else Scaled(-y.mantissa, y.exponent)])
    if op is reduce_sum:
        return _total(x, **vertex.params)
    if op is matmul:
        return _product(x, y)
    return Scaled(
        unmatched(op(*mantissas, **vertex.params)), _EXPONENTS[op](*exponents, **vertex.params)
    )


def _split(x: Operand, dtype: np.dtype | None = None) -> Scaled:
    """Any number in two parts. The gradient flows through the mantissa, so it is right at 0."""
    x = x if isinstance(x, Tracer) else namespace(x).asarray(x, dtype)[()]
    size = np.abs(detach(x))
    size = np.where((size > 0) & (size < np.inf), size, 1)
    return Scaled(unmatched(x) / size, np.log(size))


def _sum(terms: list[Scaled]) -> Scaled:
    shape = np.broadcast_shapes(*(shape_of(part) for term in terms for part in term))
    parts = (
        np.stack(together(*(np.broadcast_to(x, shape) for x in each)))
        for each in zip(*terms, strict=True)
    )
    return _total(Scaled(*together(*parts)), (0,), False)


def _total(x: Scaled, axis: tuple[int, ...], keepdims: bool) -> Scaled:
    """A sum over axes. Terms that are 0 have no say in which exponent is taken out."""
    absent = x.mantissa == 0
    top = reducing.max(
        np.where(absent, -np.inf, detach(x.exponent)), axis, keepdims=True, initial=-np.inf
    )
    top = np.where(np.isfinite(top), top, 0)
    # Such a term must not be 0 * inf. Its weight's gradient is as large as floats allow.
    ceiling = math.log(np.finfo(dtype_of(top)).max) - 1
    below = np.where(absent & (x.exponent - top > ceiling), ceiling, x.exponent - top)
    total = unmatched(np.sum(unmatched(x.mantissa * exp(below)), axis, keepdims=keepdims))
    normal = _split(total)  # or a long recursion would take the mantissa out of range
    return Scaled(normal.mantissa, normal.exponent + np.reshape(top, shape_of(total)))


def _product(x: Scaled, y: Scaled) -> Scaled:
    """`x @ y`, as a sum of products."""
    if x.mantissa.ndim > 1 and y.mantissa.ndim > 1:
        y = Scaled(*(part[..., None, :, :] for part in y))
    if y.mantissa.ndim > 1:
        x = Scaled(*(part[..., None] for part in x))
    terms = Scaled(x.mantissa * y.mantissa, x.exponent + y.exponent)
    return _total(terms, (terms.mantissa.ndim - min(y.mantissa.ndim, 2),), False)
