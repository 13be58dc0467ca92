"""The backward pass: the chain rule, from the newest vertex to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from numpy import float64, ndarray

from .arrays import FLOAT64, Array, Operand, Rule, Shape, dtype_of, is_array, shape_of
from .vertex import Vertex

LONG_SUM = 256  # entries. A sum of fewer keeps nearly all its digits in any order

Gradients: TypeAlias = dict[Vertex, Operand]
# What the gradient of a vertex gives its input at a position, or None for nothing.
Share: TypeAlias = Callable[[Vertex, int, Operand], Operand]


class SparseSum:
    """A gradient whose terms are mostly zeros, as those of `x[i]` are.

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


def local_share(vertex: Vertex, position: int, g: Operand) -> Operand:
    """The vector-Jacobian product: what `g`, the gradient of `vertex`, gives one of its inputs."""
    op, operands = vertex.op, vertex.operands
    value = vertex.inputs[position].value  # type: ignore[union-attr]
    if op.scalar is not None:  # `op.derive`, in the form that Python calls fastest
        rule: Rule = op.derivatives[position]  # type: ignore[assignment]
        try:
            if len(operands) == 2:
                share = rule(g, vertex.value, operands[0], operands[1])
            else:
                share = rule(g, vertex.value, operands[0])
        except TypeError:
            share = op.derive(vertex, position, g)
    elif op.sparse:
        return op.sparse(g, vertex.value, *operands, **vertex.settings)
    elif op.has_derivative(position):
        share = op.derive(vertex, position, g)
    else:
        return None
    return share if type(share) is float and type(value) is float else fit(share, value)


def backward(
    vertices: Iterable[Vertex],
    gradients: Gradients,
    share_of: Share = local_share,
    keep: bool = False,
) -> Gradients:
    """Spread `gradients`, which starts with the result's, over `vertices`, taken newest first.

    All that uses a vertex is newer than it, so its gradient is complete when its turn comes. Only
    the variables' gradients are left at the end, unless `keep` is set.

    This is the only backward walk. With another `share_of`, it carries masks, formulas or errors.
    """
    for vertex in vertices:
        g = gradients.get(vertex)
        if g is None:  # the result does not depend on it
            continue
        if type(g) is SparseSum:
            g = gradients[vertex] = g.add_up(g.pieces, g.dense)
        position = -1
        for source in vertex.inputs:
            position += 1  # `enumerate` would be a tenth of a scalar's whole cost
            if source is None or not source.active:
                continue
            share = share_of(vertex, position, g)
            if share is not None:  # a value that is used twice adds up its shares
                gradients[source] = gradients[source] + share if source in gradients else share
        if vertex.inputs and not keep:
            del gradients[vertex]
    return gradients


def fit(gradient: Operand, value: Operand) -> Operand:
    """Give a gradient the shape and dtype of its value. This is where broadcasting is undone."""
    if type(gradient) is type(value) is ndarray:
        if gradient.shape == value.shape and gradient.dtype is value.dtype:
            return gradient
    elif type(gradient) is float64 and type(value) is float:
        return float(gradient)
    shape, dtype = shape_of(value), dtype_of(value)
    if shape_of(gradient) != shape:
        gradient = unbroadcast(gradient, shape)
    if dtype_of(gradient) != dtype:
        gradient = dtype.type(gradient) if type(gradient) is float else gradient.astype(dtype)
    return float(gradient) if type(gradient) is float64 else gradient


def unbroadcast(gradient: Array, shape: Shape) -> Array:
    """Sum over the axes along which an array of `shape` was repeated."""
    if not shape:
        return gradient.sum()
    extra = gradient.ndim - len(shape)
    if extra:
        gradient = _sum(gradient, tuple(range(extra)), keepdims=False)
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return _sum(gradient, axes, keepdims=True) if axes else gradient


def _sum(gradient: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """NumPy adds rows one after another, so a long sum of them is taken in float64."""
    if is_array(gradient) and gradient.dtype.char in "ef" and gradient.size > LONG_SUM:
        return gradient.sum(axes, FLOAT64, keepdims=keepdims)
    return gradient.sum(axis=axes, keepdims=keepdims)
