"""`np.linalg`: solving, inverses, determinants and norms, on stacks of matrices."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.devices import namespace
from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import as_array, floating
from ..graph.operation import Array, Operand, Operation, Shape
from ..graph.tape import quietly
from .axes import reduction, stacked
from .products import flipped
from .reducing import axes_of, kept, reduce_max, reduce_min, reduce_sum, restored
from .shape import arrayed

SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))  # it has no public name
SMALL_BLOCK = 20  # rows. With no more, LAPACK is quicker than halving again


def as_matrices(a: Array, square: bool = True) -> Array:
    a = as_array(a, "np.linalg")
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise np.linalg.LinAlgError(f"This needs {kind}, and was given shape {a.shape}.")
    return floating(a, "np.linalg")


def on_diagonal(a: Array) -> Array:
    return namespace(a).eye(a.shape[-1], dtype=bool)


def in_lower(a: Array) -> Array:
    return namespace(a).tri(a.shape[-1], dtype=bool)


def symmetrised(a: Array) -> Array:
    """The symmetric matrix that has the lower triangle of `a`."""
    return np.where(in_lower(a), a, flipped(a))


def onto_lower(g: Array) -> Array:
    """The derivative of `symmetrised`."""
    return np.where(on_diagonal(g), g, np.where(in_lower(g), g + flipped(g), 0))


def epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


# Inverses.


def _solution_shape(a: Shape, b: Shape) -> Shape:
    if a[1] != b[0]:
        raise ValueError("the right side needs as many rows as the matrix")
    return b


def _is_block_lower(a: Array) -> bool:
    """Whether it is large, and its top right quarter is 0, as that of a Cholesky factor is."""
    half = a.shape[-1] // 2
    return half > SMALL_BLOCK and type(a) is np.ndarray and not a[..., :half, half:].any()


def _solve(a: Array, b: Array) -> Array:
    """`np.linalg.solve`. A triangular system goes by halves, as NumPy would factorise it again."""
    half = a.shape[-1] // 2
    if _is_block_lower(a):
        top = _solve(a[..., :half, :half], b[..., :half, :])
        rest = b[..., half:, :] - a[..., half:, :half] @ top
        return np.concatenate([top, _solve(a[..., half:, half:], rest)], -2)
    if _is_block_lower(a[..., ::-1, ::-1]):
        return _solve(a[..., ::-1, ::-1].copy(), b[..., ::-1, :].copy())[..., ::-1, :].copy()
    return np.linalg.solve(a, b)


def _inv(a: Array) -> Array:
    """`np.linalg.inv`, by halves in the same way."""
    if not _is_block_lower(a):
        return np.linalg.inv(a)
    half, x = a.shape[-1] // 2, np.zeros(a.shape, a.dtype)
    top = x[..., :half, :half] = _inv(a[..., :half, :half])
    bottom = x[..., half:, half:] = _inv(a[..., half:, half:])
    x[..., half:, :half] = -bottom @ (a[..., half:, :half] @ top)
    return x


solve: Operation = Primitive(
    "solve",
    _solve,
    (
        lambda g, x, a, b: -solve(flipped(a), g) @ flipped(x),
        lambda g, x, a, b: solve(flipped(a), g),
    ),
    axes=stacked([2, 2], _solution_shape),
)
inv = Primitive(
    "inv",
    _inv,
    (lambda g, x, a: -flipped(x) @ g @ flipped(x),),
    axes=stacked([2], lambda a: a),
)


@implements(np.linalg.solve)
def np_solve(a: Array, b: Array) -> Array:
    a, b = as_matrices(a), floating(b, "np.linalg.solve")
    return solve(a, b[:, None])[..., 0] if np.ndim(b) == 1 else solve(a, b)


@implements(np.linalg.inv)
def np_inv(a: Array) -> Array:
    return inv(as_matrices(a))


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    as_matrices(a)
    n = operator.index(n)
    if n == 0:
        return np.where(on_diagonal(a), np.ones_like(a), np.zeros_like(a))
    if n < 0:
        return matrix_power(np_inv(a), -n)
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _pseudo_inverse_slope(g: Array, x: Array, a: Array, cutoff: Operand) -> Array:
    """The derivative among matrices of the same rank (Golub and Pereyra, 1973)."""
    if a.shape[-2] < a.shape[-1]:  # so that no product is as large as the long side squared
        return flipped(_pseudo_inverse_slope(flipped(g), flipped(x), flipped(a), cutoff))
    xt, gt = flipped(x), flipped(g)
    turned = x @ gt
    return (gt - a @ turned) @ (x @ xt) + xt @ (turned - turned @ (x @ a) - g @ xt)


pinv = Primitive(
    "pinv",
    np.linalg.pinv,
    (_pseudo_inverse_slope, None),
    promotes=False,
    axes=stacked([2, 0], lambda a, cutoff: a[::-1]),
)


@implements(np.linalg.pinv)
def np_pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Operand = ...) -> Array:
    a = symmetrised(as_matrices(a)) if hermitian else as_matrices(a, square=False)
    if rcond is not None and rtol is not ...:
        raise ValueError("give rcond or rtol, and not both")
    if rcond is None and (rtol is None or rtol is ...):
        return pinv(a, 1e-15 if rtol else max(a.shape[-2:]) * epsilon(a))
    # What a chosen cutoff drops need not be 0, and it has a say in the directions that are kept.
    cutoff = as_array(rtol if rcond is None else rcond, "np.linalg.pinv")
    u, s, _ = np.linalg.svd(a, full_matrices=False)
    dropped = np.where((s <= cutoff[..., None] * s[..., :1])[..., None, :], u, 0)
    return pinv(a - dropped @ (flipped(dropped) @ a), cutoff)


# Determinants.


def _cofactors(a: Array, determinant: Array) -> Array:
    """`det(a) * inv(a).T` where that is accurate, and the same from singular values elsewhere."""
    determinant, limits = arrayed(determinant)[..., None, None], np.finfo(a.dtype)
    regular = (abs(determinant) >= limits.tiny) & np.isfinite(determinant)
    inverse = flipped(np.linalg.inv(np.where(regular, a, on_diagonal(a))))
    result = determinant * inverse
    accurate = (regular & (abs(a * inverse) < limits.eps**-0.5)).all((-2, -1))
    hard = ~accurate & np.isfinite(a).all((-2, -1))
    if hard.any():
        u, s, vh = np.linalg.svd(a[hard])
        others = np.where(on_diagonal(a), 1, s[:, None, :]).prod(-1)
        sign = np.sign(np.linalg.det(u @ vh))[:, None]
        result[hard] = (u * (sign * others)[:, None, :]) @ vh
    return result


def _cofactors_slope(g: Array, out: Array, a: Array, determinant: Array) -> Array:
    """A determinant is linear in each row, so put each row of `g` in turn in place of `a`'s."""
    row = on_diagonal(a)[:, :, None]
    swapped = np.where(row, g[..., None, :, :], a[..., None, :, :])
    return np.sum(np.where(row, 0, cofactors(swapped, det(swapped))), axis=-3)


def _per_matrix(x: Array) -> Array:
    return x[..., None, None] if np.ndim(x) else x


cofactors: Operation = Primitive(
    "cofactors",
    _cofactors,
    (_cofactors_slope, None),
    axes=stacked([2, 0], lambda a, determinant: a),
)
det: Operation = Primitive(
    "det",
    np.linalg.det,
    (lambda g, out, a: _per_matrix(g) * cofactors(a, out),),
    axes=stacked([2], lambda a: ()),
)


def _log_determinant_slope(g: Array, out: Array, a: Array) -> Array:
    singular = out[..., :1, None] == 0
    inverse = inv(np.where(singular, on_diagonal(a), a))
    return g[..., 1:, None] * np.where(singular & (g[..., 1:, None] != 0), np.nan, flipped(inverse))


slogdet = Primitive(
    "slogdet",
    lambda a: np.stack(np.linalg.slogdet(a), -1),
    (_log_determinant_slope,),
    axes=stacked([2], lambda a: (2,)),
)


@implements(np.linalg.det)
def np_det(a: Array) -> Array:
    return det(as_matrices(a))


@implements(np.linalg.slogdet)
def np_slogdet(a: Array) -> Array:
    packed = slogdet(as_matrices(a))
    return SlogdetResult(packed[..., 0], packed[..., 1])


# Norms, which neither overflow nor underflow.


def _length(x: Array, order: float, axis: tuple[int, ...], keepdims: Any) -> Array:
    """`sum(abs(x) ** order) ** (1 / order)`, scaled so that no power overflows or underflows."""
    if order == 2 and type(x) is np.ndarray:
        squares, limits = np.add.reduce(x * x, axis, keepdims=keepdims), np.finfo(x.dtype)
        if ((squares > limits.tiny / limits.eps) & (squares < limits.max)).all():
            return np.sqrt(squares)
    size = np.abs(x)
    scale = (reduce_max if order > 0 else reduce_min)(size, axis=axis, keepdims=keepdims)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    ratio = size / restored(scale, x, axis, keepdims)
    total = reduce_sum(ratio**order, axis=axis, keepdims=keepdims)
    return scale * (np.sqrt(total) if order == 2 else total ** (1 / order))


def _length_slope(g: Array, out: Array, x: Array, order: float, axis: Any, keepdims: bool) -> Array:
    g, out = restored(g, x, axis, keepdims), restored(out, x, axis, keepdims)
    if order == 2:
        return np.where(out == 0, 0, g) * (x / np.where(out == 0, 1, out))
    flat = (x == 0) | (out == 0)
    ratio = np.where(flat, 1, np.abs(x) / np.where(out == 0, 1, out))
    return np.where(flat, 0, g * np.sign(x) * ratio ** (order - 1))


norm = Primitive("norm", _length, (_length_slope,), inline=True, axes=reduction())


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not an order of norm for vectors")
    x = floating(x, "norm")
    over = {"axis": axes_of(x, axis), "keepdims": bool(keepdims)}
    order = 2.0 if ord is None else float(ord)
    if order == 0:
        return reduce_sum((x != 0).astype(x.dtype), **over)
    if order == 1 or not x.shape or (order > 0 and not x.size):
        return reduce_sum(np.abs(x), **over)
    if math.isinf(order):
        return (reduce_max if order > 0 else reduce_min)(np.abs(x), **over)
    return quietly(lambda: norm(x, order=order, **over))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return np_norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def np_norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = floating(x, "norm")
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("a norm is over one axis or two")
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in ("nuc", 2, -2, 1, -1, np.inf, -np.inf):
        raise ValueError(f"{ord!r} is not an order of norm for matrices")
    stack = np.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = np.linalg.svdvals(stack)
    else:
        sizes = np.sum(np.abs(stack), axis=-2 if ord in (1, -1) else -1)
    result = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else ord * np.inf)
    return kept(result, x, axes, keepdims)
