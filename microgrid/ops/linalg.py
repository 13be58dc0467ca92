"""`np.linalg`: norms, inverses, determinants and factorisations, on stacks of matrices.

An operation has one result, so the parts of a factorisation are packed into one array and
indexed out of it. Where NumPy reads one triangle of a matrix, the other has a gradient of 0.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..graph.dispatch import implements
from ..graph.operands import floating
from ..graph.operation import Operation
from .products import as_array, flipped
from .reducing import axes_of, largest, restored, smallest, summed

# NumPy's named tuples have no public names.
_FACTORISATIONS: list[Any] = [np.linalg.slogdet, np.linalg.eigh, np.linalg.svd, np.linalg.qr]
SlogdetResult, EighResult, SVDResult, QRResult = (
    type(function(np.eye(1))) for function in _FACTORISATIONS
)


def _matrices(a: Any, square: bool = True) -> Any:
    a = as_array(a, "np.linalg")
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise np.linalg.LinAlgError(f"This needs {kind}, and was given shape {a.shape}.")
    return floating(a, "np.linalg")


def _eye(a: Any) -> np.ndarray:
    return np.eye(a.shape[-1], dtype=bool)


def _lower(a: Any) -> np.ndarray:
    return np.tri(a.shape[-1], dtype=bool)


def _symmetric(a: Any) -> Any:
    """The symmetric matrix that has the lower triangle of `a`."""
    return np.where(_lower(a), a, flipped(a))


def _onto_lower(g: Any) -> Any:
    """The derivative of `_symmetric`."""
    return np.where(_eye(g), g, np.where(_lower(g), g + flipped(g), 0))


# Norms.


def _length(x: Any, order: float, axis: tuple[int, ...], keepdims: Any) -> Any:
    """`sum(abs(x) ** order) ** (1 / order)`, scaled so that no power overflows or underflows."""
    if order == 2 and type(x) is np.ndarray:
        squares, limits = np.add.reduce(x * x, axis, keepdims=keepdims), np.finfo(x.dtype)
        if ((squares > limits.tiny / limits.eps) & (squares < limits.max)).all():
            return np.sqrt(squares)
    size = np.abs(x)
    scale = (largest if order > 0 else smallest)(size, axis=axis, keepdims=keepdims)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1)
    ratio = size / restored(scale, x, axis, keepdims)
    total = summed(ratio**order, axis=axis, keepdims=keepdims)
    return scale * (np.sqrt(total) if order == 2 else total ** (1 / order))


def _length_slope(g: Any, out: Any, x: Any, order: float, axis: Any, keepdims: bool) -> Any:
    g, out = restored(g, x, axis, keepdims), restored(out, x, axis, keepdims)
    if order == 2:
        return np.where(out == 0, 0, g) * (x / np.where(out == 0, 1, out))
    flat = (x == 0) | (out == 0)
    ratio = np.where(flat, 1, np.abs(x) / np.where(out == 0, 1, out))
    return np.where(flat, 0, g * np.sign(x) * ratio ** (order - 1))


length = Operation("norm", _length, (_length_slope,), inline=True)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not an order of norm for vectors")
    x = floating(x, "norm")
    over = {"axis": axes_of(x, axis), "keepdims": bool(keepdims)}
    order = 2.0 if ord is None else float(ord)
    if order == 0:
        return summed((x != 0).astype(x.dtype), **over)
    if order == 1 or not x.shape or (order > 0 and not x.size):
        return summed(np.abs(x), **over)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(np.abs(x), **over)
    with np.errstate(all="ignore"):
        return length(x, order=order, **over)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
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
        sizes = svdvals(stack)
    else:
        sizes = np.sum(np.abs(stack), axis=-2 if ord in (1, -1) else -1)
    result = vector_norm(sizes, axis=-1, ord=1 if ord == "nuc" else ord * np.inf)
    shape = [1 if at in axes else size for at, size in enumerate(x.shape)]
    return np.reshape(result, shape) if keepdims else result


# Inverses.

solved: Operation = Operation(
    "solve",
    np.linalg.solve,
    (
        lambda g, x, a, b: -solved(flipped(a), g) @ flipped(x),
        lambda g, x, a, b: solved(flipped(a), g),
    ),
)
inverted = Operation("inv", np.linalg.inv, (lambda g, x, a: -flipped(x) @ g @ flipped(x),))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = _matrices(a), floating(b, "np.linalg.solve")
    return solved(a, b[:, None])[..., 0] if np.ndim(b) == 1 else solved(a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return inverted(_matrices(a))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    _matrices(a)
    n = operator.index(n)
    if n == 0:
        return np.where(_eye(a), np.ones_like(a), np.zeros_like(a))
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _pseudo_inverse_slope(g: Any, x: Any, a: Any, cutoff: Any) -> Any:
    """The derivative among matrices of the same rank (Golub and Pereyra, 1973)."""
    if a.shape[-2] < a.shape[-1]:  # so that no product is as large as the long side squared
        return flipped(_pseudo_inverse_slope(flipped(g), flipped(x), flipped(a), cutoff))
    xt, gt = flipped(x), flipped(g)
    turned = x @ gt
    return (gt - a @ turned) @ (x @ xt) + xt @ (turned - turned @ (x @ a) - g @ xt)


pseudo_inverted = Operation("pinv", np.linalg.pinv, (_pseudo_inverse_slope, None), promotes=False)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    a = _symmetric(_matrices(a)) if hermitian else _matrices(a, square=False)
    if rcond is not None and rtol is not ...:
        raise ValueError("give rcond or rtol, and not both")
    if rcond is None and (rtol is None or rtol is ...):
        return pseudo_inverted(a, 1e-15 if rtol else max(a.shape[-2:]) * _epsilon(a))
    # What a chosen cutoff drops need not be 0, and it has a say in the directions that are kept.
    cutoff = as_array(rtol if rcond is None else rcond, "np.linalg.pinv")
    u, s, _ = svd(a, full_matrices=False)
    dropped = np.where((s <= cutoff[..., None] * s[..., :1])[..., None, :], u, 0)
    return pseudo_inverted(a - dropped @ (flipped(dropped) @ a), cutoff)


# Determinants.


def _cofactors(a: Any, determinant: Any) -> Any:
    """`det(a) * inv(a).T` where that is accurate, and the same from singular values elsewhere."""
    determinant, limits = np.asarray(determinant)[..., None, None], np.finfo(a.dtype)
    regular = (abs(determinant) >= limits.tiny) & np.isfinite(determinant)
    inverse = flipped(np.linalg.inv(np.where(regular, a, _eye(a))))
    result = determinant * inverse
    accurate = (regular & (abs(a * inverse) < limits.eps**-0.5)).all((-2, -1))
    hard = ~accurate & np.isfinite(a).all((-2, -1))
    if hard.any():
        u, s, vh = np.linalg.svd(a[hard])
        others = np.where(_eye(a), 1, s[:, None, :]).prod(-1)
        sign = np.sign(np.linalg.det(u @ vh))[:, None]
        result[hard] = (u * (sign * others)[:, None, :]) @ vh
    return result


def _cofactors_slope(g: Any, out: Any, a: Any, determinant: Any) -> Any:
    """A determinant is linear in each row, so put each row of `g` in turn in place of `a`'s."""
    row = _eye(a)[:, :, None]
    swapped = np.where(row, g[..., None, :, :], a[..., None, :, :])
    return np.sum(np.where(row, 0, cofactors(swapped, determined(swapped))), axis=-3)


def _per_matrix(x: Any) -> Any:
    return x[..., None, None] if np.ndim(x) else x


cofactors: Operation = Operation("cofactors", _cofactors, (_cofactors_slope, None))
determined: Operation = Operation(
    "det", np.linalg.det, (lambda g, out, a: _per_matrix(g) * cofactors(a, out),)
)


def _log_determinant_slope(g: Any, out: Any, a: Any) -> Any:
    singular = out[..., :1, None] == 0
    inverse = inverted(np.where(singular, _eye(a), a))
    return g[..., 1:, None] * np.where(singular & (g[..., 1:, None] != 0), np.nan, flipped(inverse))


log_determined = Operation(
    "slogdet", lambda a: np.stack(np.linalg.slogdet(a), -1), (_log_determinant_slope,)
)


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return determined(_matrices(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    packed = log_determined(_matrices(a))
    return SlogdetResult(packed[..., 0], packed[..., 1])


# Factorisations.


def _cholesky_slope(g: Any, factor: Any, a: Any) -> Any:
    inverse = inverted(factor)
    middle = _symmetric(flipped(factor) @ np.where(_lower(a), g, 0)) / 2
    return _onto_lower(flipped(inverse) @ middle @ inverse)


factored = Operation("cholesky", np.linalg.cholesky, (_cholesky_slope,))


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    a = _matrices(a)
    return flipped(factored(flipped(a))) if upper else factored(a)


def _epsilon(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def _noise(x: Any) -> Any:
    """How far rounding may have moved the entries of each matrix."""
    size = largest(np.abs(x), axis=(x.ndim - 2, x.ndim - 1), keepdims=True) if x.size else 0
    return size * (8 * math.sqrt(max(x.shape[-2:])) * _epsilon(x))


def _quotient(top: Any, bottom: Any, vanishes: Any, noise: Any) -> Any:
    """`top / bottom`. Where `bottom` vanishes it is 0 if `top` does too, and otherwise NaN."""
    top = np.where(vanishes & (np.abs(top) > noise), np.nan, top)
    return top * np.where(vanishes, 0, 1 / np.where(vanishes, 1, bottom))


def _in_own_basis(values: Any, g: Any, turns: Any, noise: Any, used: Any) -> Any:
    """A symmetric matrix's gradient in its eigenbasis, from those of its eigenvalues and vectors.

    `values` and their gradient `g` are rows, and `turns` is `vectors.T @ their gradient`. Equal
    values share their gradient. Their vectors are any basis of a subspace, so where those are
    `used` the result is NaN if it depends on that basis or on how the values would part.
    """
    gaps = values - flipped(values)
    tied = np.abs(gaps) <= _noise(values)
    equal = np.abs(gaps) <= np.abs(values) * (8 * _epsilon(values))
    shared = np.sum(np.where(equal, g, 0), -1, keepdims=True)
    shared = shared / np.sum(equal.astype(gaps.dtype), -1, keepdims=True)
    between = _quotient((turns - flipped(turns)) / 2, gaps, tied, noise)
    unknown = tied & (np.abs(turns) > noise) & ((g != 0) | (flipped(g) != 0))
    uneven = np.abs(g - flipped(g)) > _noise(g) / math.sqrt(_epsilon(g))
    unknown = unknown | (uneven & ((tied & (noise > 0)) | (equal & used)))
    return np.where(_eye(gaps), shared, np.where(unknown, np.nan, between))


def _eigh(a: Any, triangle: Any, used: bool) -> Any:
    values, vectors = np.linalg.eigh(a, triangle)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_slope(g: Any, out: Any, a: Any, triangle: str, used: bool) -> Any:
    vectors = out[..., 1:, :]
    turns = flipped(vectors) @ g[..., 1:, :]
    middle = _in_own_basis(out[..., :1, :], g[..., :1, :], turns, 100 * _noise(turns), used)
    share = _onto_lower(vectors @ middle @ flipped(vectors))
    return share if triangle == "L" else flipped(share)


diagonalised = Operation("eigh", _eigh, (_eigh_slope,))


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    packed = diagonalised(_matrices(a), triangle=UPLO.upper(), used=True)
    return EighResult(packed[..., 0, :], packed[..., 1:, :])


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return diagonalised(_matrices(a), triangle=UPLO.upper(), used=False)[..., 0, :]


def _packed(*parts: Any) -> Any:
    """Stacks of matrices as one stack of vectors."""
    rows = [x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]) for x in parts]
    return np.concatenate(rows, -1)


def _unpacked(packed: Any, *shapes: tuple[int, int]) -> list[Any]:
    parts, start = [], 0
    for rows, columns in shapes:
        part = packed[..., start : (start := start + rows * columns)]
        parts.append(part.reshape(*packed.shape[:-1], rows, columns))
    return parts


def _svd(a: Any, full: bool, hermitian: bool) -> Any:
    u, s, vh = np.linalg.svd(a, full, True, hermitian)
    return _packed(u, s[..., None, :], vh)


def _svd_parts(packed: Any, a: Any, full: bool) -> list[Any]:
    m, n = a.shape[-2:]
    k = min(m, n)
    return _unpacked(packed, (m, m if full else k), (1, k), (n if full else k, n))


def _svd_slope(g: Any, out: Any, a: Any, full: bool, hermitian: bool) -> Any:
    (u, s, vh), (du, ds, dvh) = _svd_parts(out, a, full), _svd_parts(g, a, full)
    if a.shape[-2] >= a.shape[-1]:
        return _tall_svd_slope(u, s, flipped(vh), du, ds, flipped(dvh))
    return flipped(_tall_svd_slope(flipped(vh), s, u, flipped(dvh), ds, du))


def _tall_svd_slope(u: Any, s: Any, v: Any, du: Any, ds: Any, dv: Any) -> Any:
    m, k = u.shape[-2], s.shape[-1]
    noise = 100 * (_noise(du) + _noise(dv))
    (u, rest), (du, drest) = ((x[..., :k], x[..., k:]) for x in (u, du))
    left, right, zero = flipped(u) @ du, flipped(v) @ dv, s <= _noise(s)
    spin = (left - right - flipped(left - right)) / 2
    middle = _in_own_basis(s, np.where((s == 0) & (noise == 0), 0, ds), left + right, noise, False)
    share = u @ (middle + _quotient(spin, s + flipped(s), zero & flipped(zero), noise))
    if m > k:
        outside = du - u @ left
        if rest.shape[-1]:
            outside = outside - rest @ (flipped(drest) @ u)
        if rest.shape[-1] > 1:  # any basis would do for these columns, so it must not matter
            turns = flipped(rest) @ drest
            matters = np.sum(np.abs(turns - flipped(turns)) > noise, (-2, -1), keepdims=True)
            outside = np.where(matters > 0, np.nan, outside)
        # A value of 0 has any vector outside the others', and hides how that would turn.
        outside = np.where(zero & (noise > 0) & (np.abs(ds) > 100 * _noise(ds)), np.nan, outside)
        share = share + _quotient(outside, s, zero, noise)
    return share @ flipped(v)


decomposed = Operation("svd", _svd, (_svd_slope,))


@implements(np.linalg.svd)
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _symmetric(_matrices(a)) if hermitian else _matrices(a, square=False)
    full = bool(full_matrices and compute_uv)
    u, s, vh = _svd_parts(decomposed(a, full=full, hermitian=bool(hermitian)), a, full)
    return SVDResult(u, s[..., 0, :], vh) if compute_uv else s[..., 0, :]


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


def _qr_parts(packed: Any, a: Any) -> list[Any]:
    return _unpacked(packed, a.shape[-2:], (a.shape[-1], a.shape[-1]))


def _qr_slope(g: Any, out: Any, a: Any) -> Any:
    (q, r), (dq, dr) = _qr_parts(out, a), _qr_parts(g, a)
    middle = _symmetric(r @ np.where(_lower(r), flipped(dr), 0) - flipped(dq) @ q)
    return flipped(solved(r, flipped(dq + q @ middle)))


orthogonalised = Operation("qr", lambda a: _packed(*np.linalg.qr(a)), (_qr_slope,))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    a = _matrices(a, square=False)
    m, n = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or m > n):
        raise ValueError(f"mode {mode!r} has no derivative here. Use 'reduced' or 'r'")
    tall = a[..., :m]
    q, r = _qr_parts(orthogonalised(tall), tall)
    if n > m:
        r = np.concatenate([r, flipped(q) @ a[..., m:]], -1)
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    a, b = _matrices(a, square=False), floating(b, "np.linalg.lstsq")
    if a.ndim != 2 or np.ndim(b) not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("lstsq needs a matrix, and a right side with as many rows.")
    eps = float(np.finfo(float).eps)  # NumPy solves in float64, whatever it is given
    cutoff = eps * max(a.shape) if rcond is None else rcond if 0 <= rcond < 1 else eps
    x = (pseudo_inverted(a, cutoff) if rcond is None else pinv(a, cutoff)) @ b
    s = svdvals(a)
    rank = np.sum(s > cutoff * s[:1])
    squares = np.sum((b - a @ x).reshape(len(b), -1) ** 2, axis=0)
    return x, squares if len(a) > a.shape[1] and rank == a.shape[1] else squares[:0], rank, s
