"""A ufunc's keywords (`dtype`, `where`) and methods (`reduce`, `outer`, `at`) on nodes."""

from __future__ import annotations

import functools
import itertools
from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .calls import call, call_on_constants, write_out
from .dispatch import FUNCTIONS, explained, no_derivative, title
from .errors import InputError, UnsupportedError
from .names import here
from .operands import clean
from .vertex import NO_SETTINGS, Handle, carries_gradient, dtype_of

_REDUCTIONS: dict[str, Any] = {
    **{"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min},
    **{"logical_and": np.all, "logical_or": np.any},
}
_RUNNING: dict[str, Any] = {"add": np.cumsum, "multiply": np.cumprod}


def with_keywords(ufunc: Any, inputs: Any, kwargs: dict[str, Any], frame: FrameType) -> Any:
    """`ufunc(*inputs, **kwargs)`. A keyword is honoured or refused."""
    if ufunc.__name__ not in FUNCTIONS:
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
        inputs = tuple(_as_array(each).astype(dtype) for each in inputs)
    result = call(ufunc, inputs, NO_SETTINGS, frame)
    if out is None:
        return result
    if "where" in kwargs:
        result = np.where(kwargs["where"], result, out[0])
    if np.shape(result) != out[0].shape and ufunc.signature is None:
        result = np.broadcast_to(result, out[0].shape)
    return write_out(ufunc, result, out)


def by_method(ufunc: Any, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    """`ufunc.method(*inputs, **kwargs)`."""
    name, implementation = f"{title(ufunc)}.{method}", _METHODS.get(method)
    if method == "at" and isinstance(inputs[0], Handle):
        return _at(ufunc, name, *inputs)
    if method == "at" and any(map(carries_gradient, inputs)):
        raise UnsupportedError(
            f"{name} cannot write a node into a plain array ({here()}). "
            "Make the array with np.zeros_like(node)."
        )
    if method == "at":  # it writes even to a locked array, so it must never be recorded
        return ufunc.at(
            *(np.asarray(each) if isinstance(each, Handle) else each for each in inputs)
        )
    if implementation is None or ufunc.__name__ not in FUNCTIONS:
        return call_on_constants(getattr(ufunc, method), name, inputs, kwargs)
    out = kwargs.pop("out", None)
    if kwargs.get("dtype") is None:
        kwargs.pop("dtype", None)
    args = ufunc, *map(_as_array, inputs)
    try:
        result = implementation(*args, **kwargs)
    except (TypeError, ValueError, IndexError) as error:
        raise explained(error, ufunc, implementation, args, kwargs)  # noqa: B904
    result = result._twin() if isinstance(result, Handle) else result  # type: ignore[attr-defined]
    return result if out is None else write_out(ufunc, result, out)


def _computes_in(ufunc: Any, dtype: Any) -> bool:
    code = np.dtype(dtype).char
    return np.dtype(dtype).kind == "f" and f"{code * ufunc.nin}->{code}" in ufunc.types


def _as_array(value: Any) -> Any:
    value = clean(value, "A ufunc")
    return value if isinstance(value, Handle) else np.asarray(value)


def _reduce(ufunc: Any, array: Any, axis: Any = 0, keepdims: bool = False) -> Any:
    if ufunc.__name__ in _REDUCTIONS:
        return _REDUCTIONS[ufunc.__name__](array, axis=axis, keepdims=keepdims)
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


def _accumulate(ufunc: Any, array: Any, axis: int = 0) -> Any:
    if axis is None and array.ndim > 1:
        raise InputError(f"{title(ufunc)}.accumulate takes one axis ({here()}).")
    if ufunc.__name__ in _RUNNING:
        return _RUNNING[ufunc.__name__](array, axis=axis)
    (axis,) = normalize_axis_tuple(axis or 0, array.ndim)
    steps = list(itertools.accumulate(_slices(array, axis), ufunc))
    return np.stack(steps, axis) if steps else array


def _slices(array: Any, axis: int) -> list[Any]:
    return [array[(*[slice(None)] * axis, at)] for at in range(array.shape[axis])]


def _outer(ufunc: Any, a: Any, b: Any) -> Any:
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _at(ufunc: Any, name: str, target: Any, index: Any, *values: Any) -> None:
    if ufunc not in (np.add, np.subtract):
        raise no_derivative(name)
    target._become(ufunc(target, FUNCTIONS["scatter"](target, index, *values)))


_METHODS: dict[str, Any] = {"reduce": _reduce, "accumulate": _accumulate, "outer": _outer}
