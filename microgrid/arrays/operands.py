"""Plain data on its way into a graph: any ordinary form becomes real numbers, or an error.

The graph keeps a snapshot of it. The user may refill a buffer at any time, through any view or from
another thread, and only a copy is safe from all of that.
"""

from __future__ import annotations

import mmap
import numbers
import sys
import weakref
from typing import Any

import numpy as np
from numpy import ndarray

from ..errors import InputError, UnsupportedError
from ..graph.operation import Array, Operand
from ..graph.tape import LARGE, Tracer
from ..sites import here
from .devices import is_on_device
from .labelled import node_under, nodes_in

# Operands of these types, and arrays of these dtypes, need no cleaning.
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
REAL_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdg"))


def clean(value: Any, user: str) -> Operand:
    """`value` as a real number, a real array or a node. `user` is who needs it, for errors."""
    if type(value) in NUMBERS or isinstance(value, Tracer):
        return value
    if type(value) is np.ndarray and value.dtype in REAL_DTYPES:
        return value
    if (node := node_under(value)) is not None:
        return node
    if is_on_device(value):
        if value.dtype not in REAL_DTYPES:
            raise _not_real(str(value.dtype), user)
        return value
    if isinstance(value, list | tuple) and holds_nodes(value):
        return np.stack([clean(entry, user) for entry in value])
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray | np.matrix):
        raise other_arithmetic(value, user)
    if is_sparse(value):
        raise UnsupportedError(
            f"{user} cannot take a sparse matrix ({here()}). Write X @ w or w @ X, which keep it "
            "sparse, or pass X.toarray()."
        )
    refuse_chunks(value, user)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{user} needs rows of one length ({here()}): {error}") from None
    if array.dtype.kind == "O":
        entries = list(array.flat)
        if any(isinstance(entry, Tracer) for entry in entries):
            return np.reshape(clean(entries, user), array.shape)
        for entry in entries:
            if not isinstance(entry, numbers.Real | np.bool_):
                raise _not_real("None" if entry is None else type(entry).__name__, user)
        return array.astype(np.float64)
    if array.dtype.kind not in "fiub":
        kinds = {"U": "text (str)", "S": "text (bytes)", "c": "complex values"}
        raise _not_real(kinds.get(array.dtype.kind, str(array.dtype)), user)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_array(value: Any, user: str) -> Array:
    """Like `clean`, with a number as an array that has no axes."""
    value = clean(value, user)
    return np.asarray(value) if type(value) in NUMBERS else value


def other_arithmetic(value: object, user: str) -> UnsupportedError:
    """The error for a kind of array that gives NumPy's functions a meaning of its own."""
    return UnsupportedError(
        f"{user} cannot take a {type(value).__name__} ({here()}): its arithmetic is not an "
        "array's. Convert it with np.asarray or .to_numpy(), and select entries with np.where."
    )


def floating(value: Any, user: str) -> Operand:
    """Like `clean`, with integers and booleans as float64, and a float64 scalar as a float."""
    if type(value) is float:
        return value
    value = clean(value, user)
    if not hasattr(value, "dtype") or (type(value) is np.float64):
        return float(value)
    if value.dtype.kind != "f":
        value = value.astype(np.float64)
    if type(value) is np.ndarray and value.ndim == 0:
        value = value[()]
    return float(value) if type(value) is np.float64 else value


def holds_nodes(value: Any) -> bool:
    """Whether `value` is a node, or has one in it."""
    return isinstance(value, Tracer) or next(nodes_in(value), None) is not None


def is_sparse(value: object) -> bool:
    """Whether `value` is one of SciPy's sparse matrices. SciPy is not imported to find out."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def is_chunked(value: Any) -> bool:
    """Whether `value` is a Dask array. Dask is not imported to find out."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def holds_chunks(value: Any) -> bool:
    """Whether `value` is a Dask array, or nested dicts, lists and tuples with one in them."""
    if "dask.array" not in sys.modules:
        return False
    pending, seen = [value], set()
    for each in pending:
        plain = type(each) is np.ndarray or type(each) in NUMBERS
        if plain or isinstance(each, Tracer) or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, list | tuple):
            pending += each
        elif is_chunked(each):
            return True
    return False


def refuse_chunks(value: Any, user: str) -> None:
    """Raise where NumPy would load the whole of a Dask array into memory."""
    if hasattr(type(value), "__dask_graph__") or holds_chunks(value):
        raise UnsupportedError(
            f"{user} would gather a whole Dask array ({here()}). Pass it as an argument of a "
            "function under mg.grad, mg.compile or mg.gradient_descent, or pass array.compute()."
        )


def _not_real(what: str, user: str) -> UnsupportedError:
    return UnsupportedError(f"{user} needs real numbers, and was given {what} ({here()}).")


# The large copies that some graph still uses: by the memory they were taken from, and by their id.
_by_source: weakref.WeakValueDictionary[object, ndarray] = weakref.WeakValueDictionary()
_by_id: weakref.WeakValueDictionary[int, ndarray] = weakref.WeakValueDictionary()


def snapshot(array: Array) -> Array:
    """An array with these numbers that will not change.

    A loop that uses one large array many times holds a single copy of it.
    """
    if type(array) is not ndarray:
        if not is_on_device(array) or id(array) in _by_id:
            return array  # a scalar, or one of our copies
        # To compare it with an earlier copy would be to wait for the device.
        copy = array.copy("K")
        _by_id[id(copy)] = copy
        return copy
    if array.nbytes <= LARGE:
        return array.copy("K")
    if _cannot_change(array):
        return array
    if 0 in array.strides and array.size > (entries := _distinct(array)).size:
        return np.broadcast_to(snapshot(entries), array.shape)
    key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    copy = _by_source.get(key)
    if copy is None or not same_bits(copy, array):
        copy = _by_source[key] = array.copy("K")
        _by_id[id(copy)] = copy
    return copy


def _cannot_change(array: ndarray) -> bool:
    """Whether its memory is one of our copies, or is read-only for all, as a mapped file can be."""
    owner: object = array
    while isinstance(owner, ndarray) and owner.base is not None:
        owner = owner.base
    return id(owner) in _by_id or (type(owner) in (bytes, mmap.mmap) and memoryview(owner).readonly)  # type: ignore[arg-type]


def _distinct(array: ndarray) -> ndarray:
    """A broadcast array, without its repeats."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def bits_of(array: Array) -> Array:
    """An array's entries in a form that tells 0.0 from -0.0, and finds NaN equal to itself."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def same_bits(one: Array, other: Array) -> bool:
    """Whether two arrays of one shape and dtype hold exactly the same."""
    return bool((bits_of(one) == bits_of(other)).all())
