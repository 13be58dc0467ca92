"""`scipy.linalg`. On nodes nothing is overwritten: `overwrite_a` only gives leave to do so."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg as _scipy

from ..arrays.dispatch import Primitive
from ..arrays.operands import floating
from ..arrays.values import detach
from ..graph.operation import Array, Operation, Rule
from ..ops.axes import stacked
from ..ops.linalg import as_matrices, in_lower, on_diagonal, symmetrised
from ..ops.products import flipped
from .overloads import as_float64, overload, refuse_where

__all__ = _scipy.__all__


def __getattr__(name: str) -> Any:
    return getattr(_scipy, name)


def _finite(check: bool, *arrays: Array) -> None:
    """SciPy's `check_finite`."""
    for each in arrays if check else ():
        refuse_where(~np.isfinite(detach(each)), "With check_finite=True, NaN and inf are refused")


def _on_stacks(function: Rule, signature: str) -> Rule:
    """`function` of each matrix in a stack, which not every release of SciPy offers."""

    def forward(*arrays: Array) -> Array:
        stacks = any(each.ndim > 2 for each in arrays)
        return (np.vectorize(function, signature=signature) if stacks else function)(*arrays)

    return forward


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
    _finite(check_finite, a, b)
    a = np.where(on_diagonal(a), 1, a) if unit_diagonal else a
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 'N', 'T' or 'C', and not {trans!r}")
    if trans not in (0, "N"):
        a, lower = flipped(a), not lower
    x = triangular_solve(a, b[:, None] if b.ndim == 1 else b, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


@overload(_scipy.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    _finite(check_finite, a := as_matrices(a))
    return np.linalg.cholesky(a, upper=not lower)


@overload(_scipy.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    a = as_matrices(a)
    return np.where(_triangle(a, lower), cholesky(a, lower, False, check_finite), a), lower


@overload(_scipy.cho_solve)
def cho_solve(
    c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    (lower,) = np.unique(lower)  # of a stack, SciPy's cho_factor gives one for each matrix
    c, b = as_matrices(c) if lower else flipped(as_matrices(c)), floating(b, "cho_solve")
    _finite(check_finite, c, b)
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
    a, b = as_matrices(a), floating(b, "solve")
    _finite(check_finite, a, b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    if assume_a in ("sym", "her", "symmetric", "hermitian"):
        a = symmetrised(a if lower else flipped(a))  # SciPy reads only one triangle
    elif assume_a not in (None, "gen", "general"):
        raise TypeError(f"on nodes, assume_a is 'gen', 'sym' or 'pos', and not {assume_a!r}")
    return np.linalg.solve(flipped(a) if transposed else a, b)


@overload(_scipy.inv)
def inv(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    _finite(check_finite, a := as_matrices(a))
    return np.linalg.inv(a)


@overload(_scipy.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    _finite(check_finite, a := as_matrices(a))
    return np.linalg.det(as_float64(a))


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
    _on_stacks(_scipy.solve_sylvester, "(m,m),(n,n),(m,n)->(m,n)"),
    (
        lambda g, x, a, b, q: -sylvester(flipped(a), flipped(b), g) @ flipped(x),
        lambda g, x, a, b, q: -flipped(x) @ sylvester(flipped(a), flipped(b), g),
        lambda g, x, a, b, q: sylvester(flipped(a), flipped(b), g),
    ),
    axes=stacked([2, 2, 2], lambda a, b, q: q),
)


def _real_root(a: Array) -> Array:
    if np.iscomplexobj(root := _scipy.sqrtm(a)):
        raise TypeError("the root is complex, and a node holds real numbers")
    return root


square_root = Primitive(
    "sqrtm",
    _on_stacks(_real_root, "(n,n)->(n,n)"),
    (lambda g, x, a: sylvester(flipped(x), flipped(x), g),),
    axes=stacked([2], lambda a: a),
)


@overload(_scipy.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    return sylvester(as_matrices(a), as_matrices(b), as_matrices(q, square=False))


@overload(_scipy.sqrtm)
def sqrtm(A: Array) -> Array:
    return square_root(as_matrices(A))
