"""A ufunc's keywords (`out`, `dtype`, `where`) and methods (`reduce`, `outer`, `at`) on nodes."""

from __future__ import annotations

import functools
import itertools
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..errors import InputError, UnsupportedError
from ..graph.operation import Array, DType
from ..graph.tape import Tracer, dtype_of, node_at, vertex_of
from ..sites import here
from .advice import FOR_BUFFERS, explain_call, no_derivative, title
from .dispatch import FUNCTIONS, call, call_on_constants, call_ufunc, implementation_of, write_out
from .operands import as_array
from .values import carries_gradient

_REDUCTIONS: dict[Any, Any] = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max}
_REDUCTIONS |= {np.minimum: np.min, np.logical_and: np.all, np.logical_or: np.any}
_RUNNING: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


def with_keywords(ufunc: np.ufunc, inputs: Any, kwargs: dict[str, Any], frame: FrameType) -> Any:
    """`ufunc(*inputs, **kwargs)`. A keyword is honoured or refused."""
    if implementation_of(ufunc) is None:
        return call_on_constants(ufunc, title(ufunc), inputs, kwargs)
    if ufunc is np.vecdot and kwargs.keys() == {"axis"}:
        return call(ufunc, inputs, kwargs, frame)
    out, dtype = kwargs.get("out"), kwargs.get("dtype")
    refused = kwargs.keys() - {"out", "dtype", "where"}
    if refused or (dtype is not None and not _computes_in(ufunc, dtype)):
        words = ", ".join(sorted(refused)) or f"dtype={np.dtype(dtype)}"
        raise UnsupportedError(f"{title(ufunc)} on nodes does not take {words} ({here()}).")
    if "where" in kwargs and out is None:
        raise UnsupportedError(
            f"{title(ufunc)} with where= and no out= leaves entries unset ({here()}). "
            "Use np.where, or pass out=np.zeros_like(node)."
        )
    if dtype is not None:
        inputs = tuple(as_array(each, title(ufunc)).astype(dtype) for each in inputs)
    result = call_ufunc(ufunc, inputs, frame)
    if out is None:
        return result
    if "where" in kwargs:
        result = np.where(kwargs["where"], result, out[0])
    if np.shape(result) != out[0].shape and ufunc.signature is None:
        result = np.broadcast_to(result, out[0].shape)
    return write_out(ufunc, result, out)


def by_method(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """`ufunc.method(*inputs, **kwargs)`."""
    name, implementation = f"{title(ufunc)}.{method}", _METHODS.get(method)
    if method == "at" and isinstance(inputs[0], Tracer):
        return _at(ufunc, name, *inputs)
    if method == "at" and any(map(carries_gradient, inputs)):
        raise UnsupportedError(
            f"{name} cannot write a node into a plain array ({here()}). {FOR_BUFFERS}."
        )
    if method == "at":  # it writes even to a read-only array, so it must never be recorded
        return ufunc.at(
            *(np.asarray(each) if isinstance(each, Tracer) else each for each in inputs)
        )
    only_masks = not any(isinstance(each, Tracer) for each in inputs) and "out" not in kwargs
    if only_masks or implementation is None or implementation_of(ufunc) is None:
        return call_on_constants(getattr(ufunc, method), name, inputs, kwargs)
    out = kwargs.pop("out", None)
    if kwargs.get("dtype") is None:
        kwargs.pop("dtype", None)
    args = ufunc, *(as_array(each, name) for each in inputs)
    try:
        result = implementation(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise explain_call(error, ufunc, implementation, args, kwargs)  # noqa: B904
    result = node_at(vertex_of(result)) if isinstance(result, Tracer) else result
    return result if out is None else write_out(ufunc, result, out)


def _computes_in(ufunc: np.ufunc, dtype: Any) -> bool:
    code = np.dtype(dtype).char
    return np.dtype(dtype).kind == "f" and f"{code * ufunc.nin}->{code}" in ufunc.types


def _reduce(ufunc: np.ufunc, array: Array, axis: Any = 0, keepdims: bool = False) -> Array:
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](array, axis=axis, keepdims=keepdims)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    # NumPy checks the axes, and knows the result for no entries.
    blank = np.ones([min(size, 1) for size in array.shape], dtype_of(array))
    start = ufunc.reduce(blank, axes)
    shape = [1 if at in axes else size for at, size in enumerate(array.shape)]
    if not array.size:
        array = np.full_like(array, start.flat[0] if start.size else 0, start.dtype, shape=shape)
    for each in sorted(axes, reverse=True):
        array = functools.reduce(ufunc, _slices(array, each))
    return array.reshape(shape) if keepdims else array


def _accumulate(ufunc: np.ufunc, array: Array, axis: int = 0) -> Array:
    if axis is None and array.ndim > 1:
        raise InputError(f"{title(ufunc)}.accumulate takes one axis ({here()}).")
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](array, axis=axis)
    (axis,) = normalize_axis_tuple(axis or 0, array.ndim)
    steps = list(itertools.accumulate(_slices(array, axis), ufunc))
    return np.stack(steps, axis) if steps else array


def _slices(array: Array, axis: int) -> list[Array]:
    return [array[(*[slice(None)] * axis, at)] for at in range(array.shape[axis])]


def _outer(ufunc: np.ufunc, a: Array, b: Array) -> Array:
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _at(ufunc: np.ufunc, name: str, target: Array, index: Any, *values: Any) -> None:
    if ufunc not in (np.add, np.subtract):
        raise no_derivative(name)
    target._become(ufunc(target, FUNCTIONS[np.add.at](target, index, *values)))


_METHODS: dict[str, Any] = {"reduce": _reduce, "accumulate": _accumulate, "outer": _outer}


def in_place_of(plain: np.ndarray, result: Any, ufunc: np.ufunc) -> Any:
    """What `plain += node` rebinds the name `plain` to."""
    if not isinstance(result, Tracer):
        return write_out(ufunc, result, plain)
    check_cast(dtype_of(result), plain.dtype)
    holder: Any = np.zeros_like(result, plain.dtype, shape=plain.shape)
    return holder._become(result)


def check_cast(given: DType, held: DType) -> None:
    """Refuse a write in place that NumPy would refuse."""
    if not np.can_cast(given, held, "same_kind"):
        raise UnsupportedError(f"{given} cannot be written in place into {held} ({here()}).")
