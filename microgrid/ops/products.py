"""Products of vectors, matrices and polynomials. Most are written in terms of `matmul`."""

from __future__ import annotations

import functools
import importlib
import math
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.advice import describe
from ..arrays.devices import namespace
from ..arrays.dispatch import Primitive, dispatch, implements
from ..arrays.operands import as_array, clean
from ..errors import InputError
from ..graph.operation import Array, Operation, Shape, mul
from ..graph.tape import Tracer
from ..sites import here
from .axes import Abstract, Axes, product
from .reducing import reduce_sum
from .shape import reshape, shaped, transpose, typed


def flipped(x: Array) -> Array:
    """Each matrix in a stack, transposed."""
    last = x.ndim - 1
    return x.T if last == 1 else transpose(x, axes=(*range(last - 1), last, last - 1))


def _left(g: Array, out: Array, x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g * y if x.ndim == 1 else g[..., None] * y
    if x.ndim == 1:
        return y @ g if y.ndim == 2 else (y @ g[..., None])[..., 0]
    return g @ flipped(y)


def _right(g: Array, out: Array, x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    if y.ndim == 1:
        return g @ x if x.ndim == 2 else (g[..., None, :] @ x)[..., 0, :]
    return flipped(x) @ g


matmul = implements(np.matmul, np.linalg.matmul)(
    Primitive("matmul", np.matmul, (_left, _right), sign="@", axes=product)
)


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = as_array(a, "np.dot"), as_array(b, "np.dot")
    if not a.shape or not b.shape:
        return mul(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_array(a, "np.tensordot"), as_array(b, "np.tensordot")
    left, right = a.shape, b.shape
    pairs: Any = axes
    if not np.iterable(axes):
        pairs = range(len(left) - axes, len(left)), range(axes)
    over_a = normalize_axis_tuple(pairs[0], len(left))
    over_b = normalize_axis_tuple(pairs[1], len(right))
    shared = [left[axis] for axis in over_a]
    if shared != [right[axis] for axis in over_b]:
        raise InputError(f"The summed axes of {describe([a, b])} differ in length ({here()}).")
    if not left or not right:
        return mul(a, b)
    free_a = [axis for axis in range(len(left)) if axis not in over_a]
    free_b = [axis for axis in range(len(right)) if axis not in over_b]
    rows, columns = [left[axis] for axis in free_a], [right[axis] for axis in free_b]
    a = reshape(transpose(a, axes=(*free_a, *over_a)), shape=(math.prod(rows), math.prod(shared)))
    b = transpose(b, axes=(*over_b, *free_b))
    b = reshape(b, shape=(math.prod(shared), math.prod(columns)))
    return reshape(matmul(a, b), shape=(*rows, *columns))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = as_array(a, "np.inner"), as_array(b, "np.inner")
    return dot(a, b) if not a.ndim or b.ndim < 2 else tensordot(a, b, (-1, -1))


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return matmul(np.ravel(clean(a, "np.vdot")), np.ravel(clean(b, "np.vdot")))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(as_array(x, "np.vecdot"), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the vectors differ in length")
    terms = mul(a, b)
    return reduce_sum(terms, axis=(terms.ndim - 1,), keepdims=False).astype(terms.dtype, copy=False)


def matvec(x1: Array, x2: Array) -> Array:
    return matmul(_matrices(x1), as_array(x2, "np.matvec")[..., None])[..., 0]


def vecmat(x1: Array, x2: Array) -> Array:
    return matmul(as_array(x1, "np.vecmat")[..., None, :], _matrices(x2))[..., 0, :]


def _matrices(x: Array) -> Array:
    x = as_array(x, "A product with a vector")
    if x.ndim < 2:
        raise ValueError("the matrix needs two axes or more")
    return x


for _product in (matvec, vecmat):
    if hasattr(np, _product.__name__):  # new in NumPy 2.2
        implements(getattr(np, _product.__name__))(_product)


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    a, b = as_array(a, "np.outer"), as_array(b, "np.outer")
    return mul(reshape(a, shape=(a.size, 1)), reshape(b, shape=(1, b.size)))


@implements(np.linalg.outer)
def vector_outer(x1: Array, x2: Array) -> Array:
    if any(as_array(x, "np.linalg.outer").ndim != 1 for x in (x1, x2)):
        raise ValueError("both arrays must have one axis")
    return outer(x1, x2)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = as_array(a, "np.kron"), as_array(b, "np.kron")
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    a = reshape(a, shape=tuple(n for size in left for n in (size, 1)))
    b = reshape(b, shape=tuple(n for size in right for n in (1, size)))
    return reshape(mul(a, b), shape=tuple(m * n for m, n in zip(left, right, strict=True)))


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a = np.moveaxis(as_array(a, "np.cross"), axisa, 0)
    b = np.moveaxis(as_array(b, "np.cross"), axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError("a cross product needs vectors of 2 or 3 entries")

    def term(i: int, j: int) -> Array:
        return a[i] * b[j] if i < len(a) and j < len(b) else 0

    if len(a) == len(b) == 2:
        return term(0, 1) - term(1, 0)
    return np.stack([term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    if any(as_array(x, "np.linalg.cross").shape[axis] != 3 for x in (x1, x2)):
        raise ValueError("both vectors must have 3 entries")
    return cross(x1, x2, axis=axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    chain = [as_array(each, "np.linalg.multi_dot") for each in arrays]
    if len(chain) < 2 or (len(chain) > 2 and any(each.ndim != 2 for each in chain[1:-1])):
        raise ValueError("it needs two arrays or more, and matrices between the first and last")
    sides = [math.prod(chain[0].shape[:-1]), *(each.shape[0] for each in chain[1:] if each.ndim)]
    sides.append(math.prod(chain[-1].shape[1:]))

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The fewest multiplications for `chain[start:stop]`, and where to cut it for that."""
        ends = sides[start] * sides[stop]
        cuts = range(start + 1, stop)
        costs = [(cheapest(start, c)[0] + cheapest(c, stop)[0] + ends * sides[c], c) for c in cuts]
        return min(costs, default=(0, start))

    return dot(*chain) if len(chain) == 2 else _bracketed(chain, cheapest, 0, len(chain))


def _bracketed(chain: list[Any], cheapest: Any, start: int, stop: int) -> Array:
    if stop - start == 1:
        return chain[start]
    cut = cheapest(start, stop)[1]
    return dot(_bracketed(chain, cheapest, start, cut), _bracketed(chain, cheapest, cut, stop))


def _convolve(a: Array, v: Array, start: int, stop: int) -> Array:
    """Entries `start` to `stop` of the full convolution, without the cost of the rest."""
    if 2 * (stop - start) >= len(a) + len(v):
        return np.convolve(a, v)[start:stop]
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    return np.convolve(np.pad(a, (len(v) - 1 - start, stop - len(a))), v, "valid")


def _slid_back(g: Array, out: Array, a: Array, v: Array, start: int, stop: int) -> Array:
    first = v.shape[0] - 1 - start
    return convolve(g, v[::-1], start=first, stop=first + a.shape[0])


convolve: Operation = Primitive(
    "convolve",
    _convolve,
    (_slid_back, lambda g, out, a, v, start, stop: _slid_back(g, out, v, a, start, stop)),
)


def _slide(a: Array, v: Array, mode: str, user: str) -> Array:
    a, v = (np.atleast_1d(as_array(x, user)) for x in (a, v))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError("it needs two vectors that are not empty")
    short, long = sorted((a.size, v.size))
    correlates = user == "np.correlate"
    middle = (short - 1 + (correlates and v.size > a.size)) // 2
    windows = {
        "full": (0, long + short - 1),
        "same": (middle, middle + long),
        "valid": (short - 1, long),
    }
    if mode not in windows:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    start, stop = windows[mode]
    return convolve(a, v[::-1] if correlates else v, start=start, stop=stop)


@implements(np.convolve)
def np_convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return _slide(a, v, mode, "np.convolve")


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    return _slide(a, v, mode, "np.correlate")


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    p, x = as_array(p, "np.polyval"), as_array(x, "np.polyval")
    total = namespace(x).zeros(x.shape, x.dtype)
    for coefficient in p:
        total = total * x + coefficient
    return total


# A constant SciPy sparse matrix on either side of `@`. It goes in as the three arrays that SciPy
# stores. Those are operands like any others, so they are kept safe from later writes, and the
# compiler and `vmap` need to know nothing of them.


def _times_each(x: Array, *stored: Array, shape: Shape, by_rows: bool) -> Array:
    """The matrix times each vector along the last axis of `x`. `shape` is the result's."""
    sparse, x = importlib.import_module("scipy.sparse"), np.asarray(x)
    matrix = (sparse.csr_array if by_rows else sparse.csc_array)(stored, (shape[-1], x.shape[-1]))
    product = matrix @ x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T
    return product.T.reshape(*x.shape[:-1], shape[-1]).astype(x.dtype, copy=False)


def _by_transpose(g: Array, out: Array, x: Array, *stored: Array, **params: Any) -> Array:
    """The same arrays, read by columns in place of rows, are the transposed matrix."""
    return sparse_matmul(g, *stored, shape=x.shape, by_rows=not params["by_rows"])


def _axes(x: Abstract, *stored: Abstract, shape: Shape, by_rows: bool) -> Axes:
    labels = (*range(len(shape) - 1), None)
    return Axes((labels, *[(None,)] * len(stored)), labels, shape, len(shape) - 1)


sparse_matmul: Operation = Primitive(
    "sparse_matmul", _times_each, (_by_transpose, None, None, None), axes=_axes, promotes=False
)


@implements("sparse_matmul")
def sparse_product(left: Any, right: Any, frame: FrameType) -> Array:
    """`left @ right`, where one is a node and the other is sparse."""
    on_left = isinstance(right, Tracer)
    x, given = (right, left) if on_left else (left, right)
    if given.ndim > 2 or not x.ndim or left.shape[-1] != right.shape[-2:][0]:
        raise InputError(
            f"A sparse product failed on {describe([left, right])} ({here()}): the inner lengths "
            "must agree, and the sparse matrix has two axes at most."
        )
    matrix = given if on_left else given.T  # x @ A is A.T times each row of x
    matrix = matrix if matrix.ndim == 2 else matrix.reshape(1, -1)
    matrix = matrix if matrix.format in ("csr", "csc") else matrix.tocsr()
    data, by_columns = clean(matrix.data, "A sparse product"), on_left and x.ndim > 1
    x = typed(flipped(x) if by_columns else x, np.result_type(x.dtype, data.dtype))
    params = {"shape": (*x.shape[:-1], matrix.shape[0]), "by_rows": matrix.format == "csr"}
    result = dispatch(sparse_matmul, (x, data, matrix.indices, matrix.indptr), params, frame)
    if given.ndim == 1:
        return shaped(result, result.shape[:-1])
    return flipped(result) if by_columns else result
