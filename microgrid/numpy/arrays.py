"""Making arrays: out of nodes, and for nodes to be written into.

A plain array cannot hold a node. So inside a transform, a new array of floats is a constant node.
That still converts to plain numbers for as long as no gradient flows through it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays.dispatch import running
from ..arrays.operands import as_array, clean, holds_nodes
from ..errors import UnsupportedError
from ..graph.operation import Array
from ..graph.tape import Tracer
from ..sites import here
from .overloads import Overload

REPLACEMENTS: dict[str, Any] = {}


def _writable(array: Array) -> Array:
    """A new array, as a node if one may be written into it. Masks and indices stay plain."""
    level = running.get()
    holds_floats = type(array) is np.ndarray and array.dtype.kind == "f" and array.ndim
    return level.constant(array) if holds_floats and level and not level.finished else array


def _replace(function: Any, on_nodes: Callable[..., Array] | None = None, new: bool = True) -> None:
    """Have `on_nodes` take the calls that have a node. If not `new`, the result may be a view."""

    @functools.wraps(function)
    def replacement(*args: Any, **kwargs: Any) -> Array:
        if on_nodes and holds_nodes([*args, *kwargs.values()]):
            return on_nodes(*args, **kwargs)
        result = function(*args, **kwargs)
        aliases = not new or kwargs.get("copy", True) is not True
        aliases = aliases and not (args and type(args[0]) in (list, tuple))
        return result if aliases else _writable(result)

    replacement.__module__ = __package__  # where pickle finds it
    REPLACEMENTS[function.__name__] = replacement


def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    if dtype is not None and np.dtype(dtype).hasobject:
        return np.array(object, dtype, copy=copy, order=order, ndmin=ndmin)
    x = as_array(object, "np.array")
    # NumPy judges the options, on an empty operand of the same kind.
    blank: Any = [] if type(object) in (list, tuple) else np.empty(0, x.dtype)
    np.array(blank, dtype, copy=copy, order=order, ndmin=ndmin)
    x = x if dtype is None else x.astype(dtype, copy=False)
    x = x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)
    order = (order or "K").upper()
    if copy or order not in "CF":
        return np.copy(x, order) if copy else x
    if copy is False:
        raise UnsupportedError(f"On nodes, copy=False does not go with an order ({here()}).")
    return x.ravel(order).reshape(
        x.shape, order=order
    )  # a view just if it is in that order already


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


def _contiguous(a: Any, dtype: Any = None) -> Array:
    return _array(a, dtype, copy=None, order="C", ndmin=1)


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    fill = as_array(fill_value, "np.full")
    if not isinstance(fill, Tracer):  # the node was a length
        return _writable(np.full(shape, fill, dtype, order))  # type: ignore[call-overload]
    return np.copy(np.full_like(fill, fill, dtype, shape=shape), order)  # type: ignore[call-overload]


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    a = as_array(a, "np.full_like")
    if isinstance(a, Tracer):
        return np.full_like(a, fill_value, dtype, shape=shape)
    return _full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


def _collected(results: Sequence[Any], dtype: Any = None) -> Array:
    """A function's results as one array. As in NumPy, the first decides the dtype."""
    if dtype is None and results:
        dtype = REPLACEMENTS["asarray"](results[0]).dtype.char
    return REPLACEMENTS["array"](results, dtype)


def _along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    """As `np.apply_along_axis`. `func1d` may close over nodes even if `arr` is plain."""
    if not running.get() and not holds_nodes([arr, *args, *kwargs.values()]):
        return np.apply_along_axis(func1d, axis, arr, *args, **kwargs)
    arr = REPLACEMENTS["asanyarray"](arr)
    rows = np.moveaxis(arr, axis, -1)
    results = _collected([func1d(rows[at], *args, **kwargs) for at in np.ndindex(rows.shape[:-1])])
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    own = range(rows.ndim - 1, results.ndim)  # the axes of one result go where `axis` was
    return np.moveaxis(results, own, [axis % rows.ndim + at for at in range(len(own))])


def _vectorize(pyfunc: Any = None, otypes: Any = None, *options: Any, **more: Any) -> Any:
    """As `np.vectorize`. On nodes, NumPy's own loop runs over their positions."""
    if pyfunc is None:  # as a decorator with options
        return lambda f: _vectorize(f, otypes, *options, **more)
    plain = np.vectorize(pyfunc, otypes, *options, **more)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given = {key: x for key, x in [*enumerate(args), *kwargs.items()] if holds_nodes(x)}
        if not given and not running.get():  # inside a transform, `pyfunc` may close over nodes
            return plain(*args, **kwargs)
        nodes = {key: clean(given[key], "np.vectorize") for key in given.keys() - plain.excluded}
        flat, found = {key: x.ravel() for key, x in nodes.items()}, []

        def call(function: Any, change: Callable[[Any, Any], Any], args: Any, kwargs: Any) -> Any:
            args = [change(at, x) if at in nodes else x for at, x in enumerate(args)]
            return function(
                *args, **kwargs | {k: change(k, kwargs[k]) for k in kwargs.keys() & nodes}
            )

        def one(*args: Any, **kwargs: Any) -> int:
            found.append(call(pyfunc, lambda key, places: flat[key][places], args, kwargs))
            return 0

        signature = plain.signature and plain.signature.partition("->")[0] + "->()"
        loop = np.vectorize(one, "i", excluded=plain.excluded, signature=signature)
        shape = call(loop, lambda key, _: _positions(nodes[key]), args, kwargs).shape
        several = bool(found) and isinstance(found[0], tuple)
        parts = [*zip(*found, strict=True)] if several else [found]
        dtypes = plain.otypes or [None] * len(parts)
        arrays = map(_collected, parts, dtypes)
        results = tuple(x.reshape(shape + x.shape[1:]) for x in arrays)
        return results if several else results[0]

    vars(vectorized).update(pyfunc=pyfunc, otypes=plain.otypes, excluded=plain.excluded)
    return vectorized


def _positions(x: Array, start: int = 0) -> np.ndarray:
    """Where each entry of `x` is in `x.ravel()`. NumPy can move these about, unlike nodes."""
    return np.arange(start, start + np.size(x)).reshape(np.shape(x))


class _Joiner:
    """`np.r_` or `np.c_`. NumPy joins the pieces' positions, which then pick out the entries."""

    def __init__(self, plain: Any) -> None:
        self._plain = plain

    def __getitem__(self, key: Any) -> Array:
        if not holds_nodes(key):
            return _writable(self._plain[key])
        pieces, places, start = [], [], 0
        for item in key if type(key) is tuple else (key,):
            if type(item) is not str:  # which is an option
                piece = np.r_[item] if type(item) is slice else clean(item, "np.r_")
                pieces.append(piece)
                item, start = _positions(piece, start), start + np.size(piece)
            places.append(item)
        joined = np.concatenate(pieces, axis=None).astype(np.result_type(*pieces), copy=False)
        return joined[self._plain[tuple(places)]]


for _function in (np.zeros, np.ones, np.eye, np.identity, np.empty):
    _replace(_function)
for _like in (np.zeros_like, np.ones_like, np.empty_like, np.copy):
    _replace(_like, Overload(_like))
for _conversion in (np.asarray, np.asanyarray):
    _replace(_conversion, _asarray, new=False)
_replace(np.ascontiguousarray, _contiguous, new=False)
_replace(np.array, _array)
_replace(np.full, _full)
_replace(np.full_like, _full_like)
REPLACEMENTS |= {"r_": _Joiner(np.r_), "c_": _Joiner(np.c_)}
REPLACEMENTS |= {"vectorize": _vectorize, "apply_along_axis": _along_axis}
