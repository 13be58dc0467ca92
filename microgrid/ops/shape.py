"""The same entries in another shape, order of axes or dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arrays.devices import is_number
from ..arrays.dispatch import Primitive, implements
from ..arrays.node import Node
from ..arrays.operands import as_array, clean
from ..arrays.values import detach, is_plain, level_of
from ..arrays.writes import view
from ..errors import UnsupportedError
from ..graph.operation import Array, Operand, Operation, Shape
from ..graph.tape import Tape, Tracer
from ..sites import here
from .axes import broadcasting, reshaping, transposition

Axis: TypeAlias = int | Sequence[int] | None  # as a user gives it


def arrayed(x: Array) -> Array:
    """A number as an array. An array stays as it is, whichever library it is from."""
    return np.asarray(x) if is_number(x) else x


def _repeat_to(x: Array, shape: Shape) -> Array:
    if type(x) is not float and not is_number(x):
        return np.broadcast_to(x, shape)
    x = np.asarray(x)  # the same, in a fifth of the time
    return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))


reshape: Operation = Primitive(
    "reshape",
    lambda x, shape: arrayed(x).reshape(shape),
    (lambda g, out, x, shape: reshape(g, shape=x.shape),),
    selects=True,
    axes=reshaping,
)
transpose: Operation = Primitive(
    "transpose",
    lambda x, axes: x.transpose(axes),
    (lambda g, out, x, axes: transpose(g, axes=tuple(map(axes.index, range(len(axes))))),),
    selects=True,
    axes=transposition,
)
broadcast = Primitive(
    "broadcast_to", _repeat_to, (lambda g, out, x, shape: g,), selects=True, axes=broadcasting
)
cast = Primitive(
    "astype",
    lambda x, dtype: arrayed(x).astype(dtype),
    (lambda g, out, x, dtype: g,),
    elementwise=True,
    selects=True,
)
copied = Primitive("copy", np.copy, (lambda g, out, x: g,), elementwise=True, selects=True)


def sizes(shape: Any) -> tuple[int, ...]:
    """A shape argument as a tuple of ints."""
    return tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))


def flat_unless(a: Array, axis: int | None, user: str) -> tuple[Any, int]:
    """An array and an axis of it, for a function that works on all the entries if given no axis."""
    a = as_array(a, user)
    a = np.ravel(a) if axis is None or not a.shape else a
    return a, normalize_axis_index(axis or 0, a.ndim)


def typed(a: Array, dtype: DTypeLike | None) -> Array:
    """`a` in `dtype`, if one is given."""
    return a if dtype is None or a.dtype == dtype else a.astype(dtype)


def shaped(x: Array, shape: Sequence[int]) -> Array:
    """`x` in `shape`, with no step in the graph if it has that shape."""
    return x if x.shape == tuple(shape) else reshape(x, shape=tuple(shape))


def moved(x: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    """`np.moveaxis`, with no step in the graph if nothing moves."""
    axes = np.moveaxis(_numbered(x), source, destination).shape
    return x if axes == tuple(range(x.ndim)) else transpose(x, axes=axes)


def along(a: Array, axis: int, index: Any) -> Array:
    """`a`, indexed on one axis."""
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), index)]


def on_axis(vector: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return np.reshape(vector, [vector.size if at == axis % ndim else 1 for at in range(ndim)])


def _blank(a: Array) -> np.ndarray:
    """An array of this shape that takes no memory, for NumPy to work out a new shape on."""
    return np.broadcast_to(0, a.shape)


@implements(np.reshape, view=True)
def np_reshape(a: Array, shape: Any, order: str = "C") -> Array:
    shape = sizes(shape)
    if order == "F":
        return np_transpose(np_reshape(np_transpose(a), shape[::-1]))
    if order != "C":
        raise UnsupportedError(f"Nodes take order='C' or 'F', not {order!r} ({here()}).")
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and a.size % rest == 0:
        shape = tuple(a.size // rest if size == -1 else size for size in shape)
    return view(a, lambda x: reshape(x, shape=shape))


@implements(np.transpose, view=True)
def np_transpose(a: Array, axes: Any = None) -> Array:
    if not (ndim := len(a.shape)):
        return a
    order = tuple(range(ndim))[::-1] if axes is None else normalize_axis_tuple(axes, ndim)
    return view(a, lambda x: transpose(x, axes=order))


@implements(np.swapaxes, view=True)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    axes[axis1], axes[axis2] = axes[axis2], axes[axis1]
    return np_transpose(a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def matrix_transpose(x: Array) -> Array:
    if x.ndim < 2:
        raise ValueError("it needs two axes or more")
    return swapaxes(x, -1, -2)


def _numbered(a: Array) -> np.ndarray:
    """An empty array whose axes have the lengths 0, 1, 2..., to see where NumPy moves them."""
    return np.empty(range(a.ndim))


@implements(np.moveaxis, view=True)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return np_transpose(a, np.moveaxis(_numbered(a), source, destination).shape)


@implements(np.rollaxis, view=True)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return np_transpose(a, np.rollaxis(_numbered(a), axis, start).shape)


@implements(np.ravel, view=True)
def ravel(a: Array, order: str = "C") -> Array:
    if order != "C":
        return ravel(np_transpose(a)) if order == "F" else np_reshape(a, (a.size,), order)
    # Where reshape would give a view with gaps, NumPy's ravel gives a copy.
    return view(a, lambda x: x.ravel() if type(x) is np.ndarray else reshape(x, shape=(x.size,)))


@implements(np.squeeze, view=True)
def squeeze(a: Array, axis: Any = None) -> Array:
    return np_reshape(a, _blank(a).squeeze(axis).shape)


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Array, shape: Any) -> Array:
    shape = sizes(shape)
    return view(array, lambda x: broadcast(x, shape=shape))


@implements(np.broadcast_arrays, view=True)
def broadcast_arrays(*args: Any) -> Array:
    arrays = [as_array(each, "np.broadcast_arrays") for each in args]
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return tuple(each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays)


@implements(np.expand_dims, view=True)
def expand_dims(a: Array, axis: Any) -> Array:
    return np_reshape(a, np.expand_dims(_blank(a), axis).shape)


def _at_least(function: Any) -> None:
    @implements(function, view=True)
    def at_least(*arys: Array) -> Array:
        arrays = [as_array(each, f"np.{function.__name__}") for each in arys]
        shapes = [function(_blank(each)).shape for each in arrays]
        pairs = zip(arrays, shapes, strict=True)
        results = tuple(a if a.shape == shape else a.reshape(shape) for a, shape in pairs)
        return results if len(results) > 1 else results[0]


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.real, np.real_if_close, view=True)
def real(val: Array) -> Array:
    return val


@implements(np.copy)
def np_copy(a: Array, order: str = "K") -> Array:
    if order not in ("C", "F") or a.ndim < 2:
        return copied(a)
    # The layout decides whether a later reshape is a view, and so where writes to it go.
    return np_reshape(ravel(copied(a), order), a.shape, order)


@implements(np.astype, view=True)
def astype(x: Array, dtype: DTypeLike | None, *, copy: bool = True) -> Array:
    dtype = np.dtype(dtype)
    if not copy and dtype == x.dtype:
        return x
    if dtype.kind not in "fiub":
        raise UnsupportedError(f"A node holds real numbers, and cannot become {dtype} ({here()}).")
    return cast(x if dtype.kind == "f" or is_plain(x) else detach(x), dtype=dtype)


@implements(np.full_like)
def full_like(
    a: Node, fill_value: Operand, dtype: DTypeLike | None = None, *, shape: Any = None
) -> Array:
    """A node, and not an array, so that nodes can be written into it."""
    dtype = np.dtype(dtype or a.dtype)
    fill = clean(fill_value, "np.full_like")
    if dtype.kind != "f" and isinstance(level_of(a), Tape):
        fill = detach(fill)
    elif not isinstance(fill, Tracer):
        fill = level_of(a).constant(np.asarray(fill, dtype)[()])
    fill = broadcast(cast(fill, dtype=dtype), shape=a.shape if shape is None else sizes(shape))
    return copied(fill)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Node, dtype: DTypeLike | None = None, *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Node, dtype: DTypeLike | None = None, *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)
