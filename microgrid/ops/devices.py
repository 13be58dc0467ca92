"""Running an operation on CuPy's arrays.

NumPy's dispatch hands nearly every forward function to CuPy as it is. Here are the differences:
CuPy takes no array from the host, spells a few things otherwise, and is silent where NumPy raises.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays.devices import namespace, partial_sums, require, together
from ..arrays.dispatch import ON_DEVICE
from ..errors import OutOfRangeError
from ..graph.operation import Array, Operand, Rule
from ..sites import here
from .axes import ARRAY, Key
from .factorisations import cholesky
from .indexing import getitem, setitem
from .linalg import inv, solve
from .reducing import Axes, reduce_max, reduce_min, reduce_sum
from .special import polygamma


def _read(x: Array, *arrays: Array, key: Key) -> Array:
    _check_index(x.shape, key, arrays)  # an index that is still on the host is checked with no wait
    return getitem.forward(*together(x, *arrays), key=key)


def _cupyx(x: Array, module: str = "") -> Any:
    """The package `cupyx`, or a module of it. It holds what CuPy has and NumPy does not."""
    return importlib.import_module(f"{namespace(x).__name__}x{module}")


def _factorising(function: Rule, failure: str) -> Rule:
    """CuPy says that a factorisation has failed only if asked to, as it must wait to find out."""

    def forward(*operands: Array) -> Array:
        operands = tuple(together(*operands))
        try:
            with _cupyx(operands[0]).errstate(linalg="raise"):
                return function(*operands)
        except np.linalg.LinAlgError as error:
            if not str(error).startswith("Error reported by"):  # cuSOLVER or cuBLAS
                raise
            raise np.linalg.LinAlgError(f"{failure} ({here()}).") from error

    return forward


def _sum(x: Array, axis: Axes, keepdims: bool) -> Array:
    total = reduce_sum.forward(partial_sums(x, axis), axis, keepdims)
    return total.astype(x.dtype, copy=False) if x.dtype.kind == "f" else total


def _check_index(shape: Sequence[int], key: Key, arrays: Sequence[Array]) -> None:
    """CuPy wraps an index array around, so the result exists and is wrong."""
    rest = iter(arrays)
    parts: list[Array] = [next(rest) if part == ARRAY else part for part in key if part is not None]
    counts = [part.ndim if getattr(part, "dtype", None) == np.bool_ else 1 for part in parts]
    axis = 0
    for part, count in zip(parts, counts, strict=True):
        if hasattr(part, "dtype") and part.dtype != bool and axis < len(shape):
            size, part = shape[axis], part.astype(np.int64, copy=False)
            problem = f"An index is out of bounds for axis {axis} with size {size} ({here()})."
            require(((part >= -size) & (part < size)).all(), OutOfRangeError(problem))
        axis += len(shape) - sum(counts) + 1 if part is ... else count


def _assign(x: Array, value: Operand, *arrays: Array, key: Key) -> Array:
    """Of the values for one entry NumPy keeps the last, and CuPy any. So make all the last."""
    _check_index(x.shape, key, arrays)
    x, value, *rest = together(x, value, *arrays)
    arrays = tuple(rest)
    if np.ndim(value) and any(array.dtype != bool for array in arrays):
        library = namespace(x)
        places = getitem.forward(library.arange(x.size).reshape(x.shape), *arrays, key=key)
        last = library.zeros(x.size, np.int64)
        np.maximum.at(last, places.ravel(), library.arange(places.size))
        values = np.empty_like(places, value.dtype, "C")
        values[...] = value
        value = values.ravel()[last[places]]
    return setitem.forward(x, value, *arrays, key=key)


def _solve(a: Array, b: Array) -> Array:
    """CuPy does not broadcast the stacks."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.linalg.solve(*(np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b)))


def _polygamma(x: Array, order: int) -> Array:
    """SciPy's is no ufunc, so NumPy does not hand it over."""
    found = _cupyx(x, ".scipy.special").polygamma(namespace(x).asarray(order), x)
    return found.astype(np.result_type(x.dtype, 1.0))


ON_DEVICE[reduce_sum] = _sum
ON_DEVICE[reduce_max] = lambda x, axis, keepdims: x.max(axis, keepdims=keepdims)
ON_DEVICE[reduce_min] = lambda x, axis, keepdims: x.min(axis, keepdims=keepdims)
ON_DEVICE[getitem], ON_DEVICE[setitem], ON_DEVICE[polygamma] = _read, _assign, _polygamma
ON_DEVICE[inv] = _factorising(inv.forward, "Singular matrix")
ON_DEVICE[solve] = _factorising(_solve, "Singular matrix")
ON_DEVICE[cholesky] = _factorising(cholesky.forward, "Matrix is not positive definite")
