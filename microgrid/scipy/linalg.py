"""`scipy.linalg`. On nodes nothing is overwritten, and NaN gives our warning and not an error."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg as _scipy

from ..arrays.dispatch import Primitive
from ..arrays.operands import floating
from ..arrays.values import detach
from ..graph.operation import Array, Operation
from ..ops.axes import stacked
from ..ops.linalg import as_matrices, in_lower, on_diagonal, symmetrised
from ..ops.products import flipped
from .overloads import as_float64, overload

__all__ = _scipy.__all__


def __getattr__(name: str) -> Any:
    return getattr(_scipy, name)


def _triangle(a: Array, lower: bool) -> Array:
    return in_lower(a) if lower else in_lower(a).T


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    solve = functools.partial(_scipy.solve_triangular, lower=lower, check_finite=False)
    if a.ndim > 2:
        return np.vectorize(solve, signature="(n,n),(n,k)->(n,k)")(a, b)
    sides = b.swapaxes(0, -2)  # one call serves a whole stack of right sides
    return solve(a, sides.reshape(len(sides), -1)).reshape(sides.shape).swapaxes(0, -2)


def _by_sides(g: Array, x: Array, a: Array, b: Array, lower: bool) -> Array:
    return triangular_solve(flipped(a), g, lower=not lower)


def _by_triangle(g: Array, x: Array, a: Array, b: Array, lower: bool) -> Array:
    return np.where(_triangle(a, lower), -_by_sides(g, x, a, b, lower) @ flipped(x), 0)


triangular_solve: Operation = Primitive(
    "solve_triangular",
    _substitute,
    (_by_triangle, _by_sides),
    axes=stacked([2, 2], lambda a, b, lower: b),
)


@overload(_scipy.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = as_matrices(a), floating(b, "solve_triangular")
    a = np.where(on_diagonal(a), 1, a) if unit_diagonal else a
    if trans not in (0, "N"):
        a, lower = flipped(a), not lower
    x = triangular_solve(a, b[:, None] if b.ndim == 1 else b, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


@overload(_scipy.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.cholesky(as_matrices(a), upper=not lower)


@overload(_scipy.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    a = as_matrices(a)
    return np.where(_triangle(a, lower), cholesky(a, lower), a), lower


@overload(_scipy.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    c, b = as_matrices(c) if lower else flipped(as_matrices(c)), floating(b, "cho_solve")
    half = triangular_solve(c, b[:, None] if b.ndim == 1 else b, lower=True)
    x = triangular_solve(flipped(c), half, lower=False)
    return x[..., 0] if b.ndim == 1 else x


@overload(_scipy.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a = as_matrices(a)
    if assume_a in ("sym", "her", "pos", "symmetric", "hermitian", "positive definite"):
        a = symmetrised(a if lower else flipped(a))  # SciPy reads only one triangle
    elif assume_a not in (None, "gen", "general"):
        raise TypeError(f"on nodes, assume_a is 'gen', 'sym' or 'pos', and not {assume_a!r}")
    return np.linalg.solve(flipped(a) if transposed else a, floating(b, "solve"))


@overload(_scipy.inv)
def inv(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.inv(as_matrices(a))


@overload(_scipy.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return np.linalg.det(as_float64(as_matrices(a)))


def _exponential_slope(g: Array, out: Array, a: Array) -> Array:
    """The top right block of `expm([[A, G], [0, A]])` is the derivative at A along G.

    A large G would make `expm` square more often, and lose digits. So it goes in at size 1.
    """
    size = np.max(abs(detach(g)), axis=(-2, -1), keepdims=True)
    size, n = np.where(size > 0, size, 1), a.shape[-1]
    block = np.block([[flipped(a), g / size], [np.zeros(a.shape, a.dtype), flipped(a)]])
    return size * exponential(block)[..., :n, n:]


exponential: Operation = Primitive(
    "expm", _scipy.expm, (_exponential_slope,), axes=stacked([2], lambda a: a)
)


@overload(_scipy.expm)
def expm(A: Array) -> Array:
    return exponential(as_matrices(A))


# The solution of `a @ x + x @ b = q`. Its gradient by `q` solves the transposed equation.
sylvester: Operation = Primitive(
    "solve_sylvester",
    _scipy.solve_sylvester,
    (
        lambda g, x, a, b, q: -sylvester(a.T, b.T, g) @ x.T,
        lambda g, x, a, b, q: -x.T @ sylvester(a.T, b.T, g),
        lambda g, x, a, b, q: sylvester(a.T, b.T, g),
    ),
)


def _real_root(a: Array) -> Array:
    if np.iscomplexobj(root := _scipy.sqrtm(a)):
        raise TypeError("the root is complex, and a node holds real numbers")
    return root


square_root = Primitive("sqrtm", _real_root, (lambda g, x, a: sylvester(x.T, x.T, g),))


@overload(_scipy.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    return sylvester(as_matrices(a), as_matrices(b), as_matrices(q, square=False))


@overload(_scipy.sqrtm)
def sqrtm(A: Array) -> Array:
    return square_root(as_matrices(A))
