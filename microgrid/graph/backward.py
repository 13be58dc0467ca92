"""The backward pass: the chain rule, from the newest vertex to the oldest.

The cotangent of a vertex is the derivative of the result by that vertex. The course calls that of
`z` "dz", and the derivative rules call it `g`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
from numpy import float64, ndarray

from .forms import FLOAT64
from .operation import Array, Operand, Rule, Shape
from .tape import Tape, Tracer, Vertex, dtype_of, shape_of

LONG_SUM = 256  # entries. A sum of fewer keeps nearly all its digits in any order

Cotangents: TypeAlias = dict[Vertex, Operand]
# What the cotangent of a vertex adds to that of its input at a position, or None for nothing.
PullBack: TypeAlias = Callable[[Vertex, int, Operand], Operand]

by_age, _inputs = attrgetter("age"), attrgetter("inputs")


def pull_back(vertex: Vertex, position: int, g: Operand) -> Operand:
    """What `g`, the cotangent of `vertex`, adds to the cotangent of one of its inputs."""
    op, operands = vertex.op, vertex.operands
    if op.scalar:  # it has no params, and one or two operands, which are quickest to pass singly
        rule: Any = op.derivatives[position]
        if len(operands) == 1:
            term = rule(g, vertex.value, operands[0])
        else:
            term = rule(g, vertex.value, operands[0], operands[1])
    elif op.sparse:
        return op.sparse(g, vertex.value, *operands, **vertex.params)
    else:
        term = apply_rule(vertex, position, g)
    value = vertex.inputs[position].value  # type: ignore[union-attr]
    return term if type(term) is float is type(value) else conform(term, value)


def backward(
    vertices: Iterable[Vertex],
    cotangents: Cotangents,
    through: PullBack = pull_back,
    keep: bool = False,
) -> Cotangents:
    """Spread `cotangents`, which starts with the result's, over `vertices`, taken newest first.

    All that uses a vertex is newer than it, so its cotangent is complete when its turn comes. Only
    the variables' are left at the end, unless `keep` is set.

    This is the only backward walk. With another `through`, it carries masks, formulas or errors.
    """
    for vertex in vertices:
        if vertex not in cotangents:  # the result does not depend on it
            continue
        g = cotangents[vertex]
        if type(g) is SparseSum:
            g = cotangents[vertex] = g.add_up(g.pieces, g.dense)
        for position in vertex.flows:
            if (term := through(vertex, position, g)) is not None:
                source: Any = vertex.inputs[position]
                # A value that is used twice gets the sum of two terms.
                cotangents[source] = cotangents[source] + term if source in cotangents else term
        if not keep and vertex.inputs:
            del cotangents[vertex]
    return cotangents


def differentiate(
    tape: Tape, root: Vertex, seed: Operand, vertices: list[Vertex], keep: bool = False
) -> Cotangents:
    """The backward pass from `root`. Kinks, a NaN or an unusual value leave it to the tape."""
    if root.form.kinks > tape.harmless_kinks or type(seed) is not root.form.type:
        return tape.differentiate(root, seed, vertices, keep, failed=False)
    try:
        cotangents = backward(vertices, {root: seed}, keep=keep)
        finite = _is_finite(root.value)
        for vertex in cotangents:
            if not vertex.inputs and not _is_finite(cotangents[vertex]):
                finite = False
        if finite:
            return cotangents
    except ArithmeticError:  # Python's floats raise where NumPy's give inf
        pass
    return tape.differentiate(root, seed, vertices, keep, failed=True)


def _is_finite(value: Operand) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return not isinstance(value, Tracer) and 0 not in np.isfinite(value).tobytes()


def ancestors(
    roots: Iterable[Vertex],
    inputs: Callable[[Vertex], Iterable[Vertex | None]] = _inputs,
) -> list[Vertex]:
    """The roots and all that they were computed from, newest first."""
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for vertex in found:  # the list grows as we go, so there is no recursion
        for source in inputs(vertex):
            if source not in seen:
                seen.add(source)
                found.append(source)  # type: ignore[arg-type]
    found.sort(key=by_age)
    return found


def apply_rule(vertex: Vertex, position: int, g: Operand) -> Operand:
    """The operation's own derivative for one operand, or None. It may still be broadcast."""
    rules = vertex.op.derivatives
    if vertex.op.joins:
        return rules[0](g, position, **vertex.params)  # type: ignore[misc]
    rule = rules[position] if position < len(rules) else None
    return rule and rule(g, vertex.value, *vertex.operands, **vertex.params)


def conform(term: Operand, value: Operand) -> Operand:
    """Give a cotangent the shape and dtype of its value. This is where broadcasting is undone."""
    if type(term) is ndarray is type(value):
        if term.shape == value.shape and term.dtype is value.dtype:
            return term
    elif type(value) is float and type(term) in (ndarray, float64):
        return float(term if type(term) is float64 else np.add.reduce(term, None, FLOAT64))
    shape, dtype = shape_of(value), dtype_of(value)
    if shape_of(term) != shape:
        term = unbroadcast(term, shape)
    if dtype_of(term) != dtype:
        term = dtype.type(term) if type(term) is float else term.astype(dtype)
    return float(term) if type(term) is float64 else term


def unbroadcast(term: Array, shape: Shape) -> Array:
    """Sum over the axes along which an array of `shape` was repeated."""
    if not shape:
        return term.sum()
    of_a_bias = term.ndim == 2 and shape in (term.shape[1:], (1, term.shape[1]))
    if of_a_bias and type(term) is ndarray and term.dtype is FLOAT64:
        return (np.ones(len(term)) @ term).reshape(shape)  # five times as quick as `sum`
    # NumPy adds rows one after another, so a long sum of narrow floats is taken in float64.
    narrow = term.dtype.char in "ef" and term.size > LONG_SUM and not isinstance(term, Tracer)
    dtype = FLOAT64 if narrow else None
    if extra := term.ndim - len(shape):
        term = term.sum(tuple(range(extra)), dtype)
    axes = tuple(axis for axis, size in enumerate(shape) if size != term.shape[axis])
    return term.sum(axes, dtype, keepdims=True) if axes else term


class SparseSum:
    """A cotangent whose terms are mostly zeros, as those of `x[i]` are.

    Adding to it only collects terms, so that a loop over `x[i]` takes linear time.
    `add_up(pieces, dense)` gives the sum once it is needed.
    """

    __slots__ = ("add_up", "dense", "pieces")
    __array_ufunc__ = None  # so that an array leaves `+` to this

    def __init__(self, add_up: Rule, piece: object) -> None:
        self.add_up, self.pieces, self.dense = add_up, [piece], None

    def __add__(self, term: Operand) -> SparseSum:
        if type(term) is SparseSum:
            self.pieces += term.pieces
        else:
            self.dense = term if self.dense is None else self.dense + term
        return self

    __radd__ = __add__
