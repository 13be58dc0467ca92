"""`np.linalg`: Cholesky, eigenvalue, singular value and QR factorisations, and least squares.

An operation has one result, so the parts of a factorisation are packed into one array and
indexed out of it. Where NumPy reads one triangle of a matrix, the other has a gradient of 0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays.devices import is_on_device
from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import floating
from ..arrays.values import is_finite
from ..graph.operation import Array, Kinks
from .axes import stacked
from .linalg import (
    as_matrices,
    epsilon,
    in_lower,
    inv,
    np_pinv,
    on_diagonal,
    onto_lower,
    pinv,
    solve,
    symmetrised,
)
from .products import flipped
from .reducing import reduce_max

# NumPy's named tuples have no public names.
_FACTORISATIONS: list[Any] = [np.linalg.eigh, np.linalg.svd, np.linalg.qr]
EighResult, SVDResult, QRResult = (type(function(np.eye(1))) for function in _FACTORISATIONS)


MARGIN = 100  # times the rounding in a gradient. What is smaller than that counts as 0


def _cholesky_slope(g: Array, factor: Array, a: Array) -> Array:
    inverse = inv(factor)
    middle = symmetrised(flipped(factor) @ np.where(in_lower(a), g, 0)) / 2
    return onto_lower(flipped(inverse) @ middle @ inverse)


cholesky = Primitive(
    "cholesky", np.linalg.cholesky, (_cholesky_slope,), axes=stacked([2], lambda a: a)
)


@implements(np.linalg.cholesky)
def np_cholesky(a: Array, *, upper: bool = False) -> Array:
    a = as_matrices(a)
    return flipped(cholesky(flipped(a))) if upper else cholesky(a)


def _noise(x: Array) -> Array:
    """How far rounding may have moved the entries of each matrix."""
    size = reduce_max(np.abs(x), axis=(x.ndim - 2, x.ndim - 1), keepdims=True) if x.size else 0
    return size * (8 * math.sqrt(max(x.shape[-2:])) * epsilon(x))


def _quotient(top: Array, bottom: Array, vanishes: Array, noise: Array) -> Array:
    """`top / bottom`. Where `bottom` vanishes it is 0 if `top` does too, and otherwise NaN."""
    # The NaN is a factor, so that forward mode, which transposes this, meets it too.
    limit = np.where(np.abs(top) > noise, np.nan, 0).astype(bottom.dtype)
    return top * np.where(vanishes, limit, 1 / np.where(vanishes, 1, bottom))


def _in_own_basis(values: Array, g: Array, turns: Array, noise: Array) -> Array:
    """A symmetric matrix's gradient in its eigenbasis, from those of its eigenvalues and vectors.

    `values` and their gradient `g` are rows, and `turns` is `vectors.T @ their gradient`. Equal
    values share their gradient. Their vectors are any basis of a subspace, so the result is NaN if
    it depends on that basis. Where the function is smooth all the same, `ties` mends that.
    """
    gaps = values - flipped(values)
    tied = np.abs(gaps) <= _noise(values)
    equal = np.abs(gaps) <= np.abs(values) * (8 * epsilon(values))
    shared = np.sum(np.where(equal, g, 0), -1, keepdims=True)
    shared = shared / np.sum(equal.astype(gaps.dtype), -1, keepdims=True)
    between = _quotient((turns - flipped(turns)) / 2, gaps, tied, noise)
    return np.where(on_diagonal(gaps), shared, between)


def _eigh(a: Array, triangle: Any, used: bool) -> Array:
    values, vectors = np.linalg.eigh(a, triangle)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_slope(g: Array, out: Array, a: Array, triangle: str, used: bool) -> Array:
    vectors = out[..., 1:, :]
    turns = flipped(vectors) @ g[..., 1:, :]
    middle = _in_own_basis(out[..., :1, :], g[..., :1, :], turns, MARGIN * _noise(turns))
    share = onto_lower(vectors @ middle @ flipped(vectors))
    return share if triangle == "L" else flipped(share)


# `used` says whether the vectors are, and not only the values.
eigh = Primitive(
    "eigh",
    _eigh,
    (_eigh_slope,),
    axes=stacked([2], lambda a, **_: (a[0] + 1, a[0])),
    kinks=Kinks.SEVERAL,
)


@implements(np.linalg.eigh)
def np_eigh(a: Array, UPLO: str = "L") -> Array:
    packed = eigh(as_matrices(a), triangle=UPLO.upper(), used=True)
    return EighResult(packed[..., 0, :], packed[..., 1:, :])


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return eigh(as_matrices(a), triangle=UPLO.upper(), used=False)[..., 0, :]


def _packed(*parts: Array) -> Array:
    """Stacks of matrices as one stack of vectors."""
    rows = [x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]) for x in parts]
    return np.concatenate(rows, -1)


def _unpacked(packed: Array, *shapes: tuple[int, int]) -> list[Array]:
    parts, start = [], 0
    for rows, columns in shapes:
        part = packed[..., start : (start := start + rows * columns)]
        parts.append(part.reshape(*packed.shape[:-1], rows, columns))
    return parts


def _svd(a: Array, full: bool, hermitian: bool, used: bool) -> Array:
    u, s, vh = (
        np.linalg.svd(a, full) if is_on_device(a) else np.linalg.svd(a, full, True, hermitian)
    )
    return _packed(u, s[..., None, :], vh)


def _svd_shapes(shape: tuple[int, ...], full: bool) -> list[tuple[int, int]]:
    m, n = shape[-2:]
    k = min(m, n)
    return [(m, m if full else k), (1, k), (n if full else k, n)]


def _svd_parts(packed: Array, a: Array, full: bool) -> list[Array]:
    return _unpacked(packed, *_svd_shapes(a.shape, full))


def _svd_slope(g: Array, out: Array, a: Array, full: bool, **params: bool) -> Array:
    (u, s, vh), (du, ds, dvh) = _svd_parts(out, a, full), _svd_parts(g, a, full)
    if a.shape[-2] >= a.shape[-1]:
        return _tall_svd_slope(u, s, flipped(vh), du, ds, flipped(dvh))
    return flipped(_tall_svd_slope(flipped(vh), s, u, flipped(dvh), ds, du))


def _tall_svd_slope(u: Array, s: Array, v: Array, du: Array, ds: Array, dv: Array) -> Array:
    m, k = u.shape[-2], s.shape[-1]
    noise = MARGIN * (_noise(du) + _noise(dv))
    (u, rest), (du, drest) = ((x[..., :k], x[..., k:]) for x in (u, du))
    left, right, zero = flipped(u) @ du, flipped(v) @ dv, s <= _noise(s)
    spin = (left - right - flipped(left - right)) / 2
    middle = _in_own_basis(s, np.where((s == 0) & (noise == 0), 0, ds), left + right, noise)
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
        outside = np.where(zero & (noise > 0) & (np.abs(ds) > MARGIN * _noise(ds)), np.nan, outside)
        share = share + _quotient(outside, s, zero, noise)
    return share @ flipped(v)


svd = Primitive(
    "svd",
    _svd,
    (_svd_slope,),
    kinks=Kinks.SEVERAL,
    axes=stacked([2], lambda a, full, **_: (sum(m * n for m, n in _svd_shapes(a, full)),)),
)


@implements(np.linalg.svd)
def np_svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Array:
    a = symmetrised(as_matrices(a)) if hermitian else as_matrices(a, square=False)
    full = bool(full_matrices and compute_uv)
    u, s, vh = _svd_parts(
        svd(a, full=full, hermitian=bool(hermitian), used=bool(compute_uv)), a, full
    )
    return SVDResult(u, s[..., 0, :], vh) if compute_uv else s[..., 0, :]


@implements(np.linalg.svdvals)
def svdvals(x: Array) -> Array:
    return np_svd(x, compute_uv=False)


def _qr_parts(packed: Array, a: Array) -> list[Array]:
    return _unpacked(packed, a.shape[-2:], (a.shape[-1], a.shape[-1]))


def _qr_slope(g: Array, out: Array, a: Array) -> Array:
    (q, r), (dq, dr) = _qr_parts(out, a), _qr_parts(g, a)
    middle = symmetrised(r @ np.where(in_lower(r), flipped(dr), 0) - flipped(dq) @ q)
    return flipped(solve(r, flipped(dq + q @ middle)))


qr = Primitive(
    "qr",
    lambda a: _packed(*np.linalg.qr(a)),
    (_qr_slope,),
    axes=stacked([2], lambda a: ((a[0] + a[1]) * a[1],)),
)


@implements(np.linalg.qr)
def np_qr(a: Array, mode: str = "reduced") -> Array:
    a = as_matrices(a, square=False)
    m, n = a.shape[-2:]
    if mode not in ("reduced", "r") and (mode != "complete" or m > n):
        raise ValueError(f"mode {mode!r} has no derivative here. Use 'reduced' or 'r'")
    tall = a[..., :m]
    q, r = _qr_parts(qr(tall), tall)
    if n > m:
        r = np.concatenate([r, flipped(q) @ a[..., m:]], -1)
    return r if mode == "r" else QRResult(q, r)


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> Array:
    a, b = as_matrices(a, square=False), floating(b, "np.linalg.lstsq")
    if a.ndim != 2 or np.ndim(b) not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("lstsq needs a matrix, and a right side with as many rows.")
    eps = float(np.finfo(float).eps)  # NumPy solves in float64, whatever it is given
    cutoff = eps * max(a.shape) if rcond is None else rcond if 0 <= rcond < 1 else eps
    x = (pinv(a, cutoff) if rcond is None else np_pinv(a, cutoff)) @ b
    s = svdvals(a)
    rank = np.sum(s > cutoff * s[:1])
    squares = np.sum((b - a @ x).reshape(len(b), -1) ** 2, axis=0)
    # NumPy gives the squares only at full rank. `is_finite` can say that of a whole batch.
    full = rank == a.shape[1]
    given = len(a) > a.shape[1] and (is_finite(np.where(full, 0.0, np.nan)) or full)
    return x, squares if given else squares[:0], rank, s
