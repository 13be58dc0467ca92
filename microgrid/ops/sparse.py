"""A constant SciPy sparse matrix on either side of `@`. It is never made dense.

The matrix goes in as the three arrays that SciPy stores. They are operands like any others, so
they are kept safe from later writes, and the compiler and `vmap` need to know nothing of them.
"""

from __future__ import annotations

import importlib
import math
from types import FrameType
from typing import Any

import numpy as np

from ..arraylike.dispatch import describe, implements
from ..arraylike.operands import clean
from ..graph.arrays import Array, Shape
from ..graph.errors import InputError
from ..graph.node import Handle
from ..graph.operation import Operation
from ..origins.sites import here
from .axes import Axes, Form
from .products import flipped
from .shape import shaped, typed


def _times_each(x: Array, *stored: Array, shape: Shape, by_rows: bool) -> Array:
    """The matrix times each vector along the last axis of `x`. `shape` is the result's."""
    sparse, x = importlib.import_module("scipy.sparse"), np.asarray(x)
    matrix = (sparse.csr_array if by_rows else sparse.csc_array)(stored, (shape[-1], x.shape[-1]))
    product = matrix @ x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T
    return product.T.reshape(*x.shape[:-1], shape[-1]).astype(x.dtype, copy=False)


def _by_transpose(g: Array, out: Array, x: Array, *stored: Array, **settings: Any) -> Array:
    """The same arrays, read by columns in place of rows, are the transposed matrix."""
    return sparse_matmul(g, *stored, shape=x.shape, by_rows=not settings["by_rows"])


def _axes(x: Form, *stored: Form, shape: Shape, by_rows: bool) -> Axes:
    labels = (*range(len(shape) - 1), None)
    return Axes((labels, *[(None,)] * len(stored)), labels, shape, len(shape) - 1)


sparse_matmul: Operation = Operation(
    "sparse_matmul", _times_each, (_by_transpose, None, None, None), axes=_axes, promotes=False
)


@implements("sparse_matmul")
def product(left: Any, right: Any, frame: FrameType) -> Array:
    """`left @ right`, where one is a node and the other is sparse."""
    on_left = isinstance(right, Handle)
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
    settings = {"shape": (*x.shape[:-1], matrix.shape[0]), "by_rows": matrix.format == "csr"}
    result = sparse_matmul.apply((x, data, matrix.indices, matrix.indptr), settings, frame)
    if given.ndim == 1:
        return shaped(result, result.shape[:-1])
    return flipped(result) if by_columns else result
