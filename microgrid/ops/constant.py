"""Functions with no gradient. They give plain results, and the compiler records them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.dispatch import Primitive, implements
from ..arrays.operands import as_array
from ..arrays.values import concrete, is_weak
from ..graph.operation import Array, Operand, Operation, Rule
from ..graph.tape import Tracer
from .axes import AxesRule, reduction, whole_axis
from .elementwise import ufunc
from .reducing import axes_of, kept, masked
from .shape import Axis, arrayed, flat_unless

_SIGNS: dict[np.ufunc, str] = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
}
_SIGNS |= {np.equal: "==", np.not_equal: "!="}
_SIGNS |= {np.bitwise_and: "&", np.bitwise_or: "|", np.bitwise_xor: "^", np.invert: "~"}
for _function in (
    *_SIGNS,
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.floor, np.ceil, np.rint, np.trunc, np.floor_divide),
):
    ufunc(_function, sign=_SIGNS.get(_function, ""))


def _record(function: Rule, elementwise: bool = False, axes: AxesRule | None = None) -> Operation:
    def forward(*arrays: Array, **params: object) -> Array:
        return arrayed(function(*arrays, **params))[()]

    return Primitive(function.__name__, forward, elementwise=elementwise, axes=axes)


def _flat(function: Callable[..., Any], count: int = 1, elementwise: bool = False) -> None:
    """Register a function whose first `count` parameters are arrays, and the rest params."""
    signature, op = inspect.signature(function), _record(function, elementwise)

    @implements(function)
    def implementation(*args: Any, **kwargs: Any) -> Array:
        given = signature.bind(*args, **kwargs).arguments
        if given.pop("out", None) is not None:
            raise TypeError("pass out by keyword")
        arrays = [given.pop(name) for name in list(given)[:count]]
        return op(*arrays, **{name: concrete(setting) for name, setting in given.items()})


def _counting(function: Rule, join: np.ufunc) -> None:
    """Register a reduction that asks which entries are nonzero."""
    op = _record(function, axes=reduction(join))

    @implements(function)
    def implementation(
        a: Array, axis: Axis = None, *, keepdims: bool = False, where: Operand = True
    ) -> Array:
        a = masked(as_array(a, op.name), where, function is np.all)
        return op(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


def _locating(function: Rule) -> None:
    """Register `np.argmax` or one like it."""
    op = _record(function, axes=reduction())

    @implements(function)
    def implementation(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        rows, at = flat_unless(a, axis, op.name)
        return kept(op(rows, axis=at, keepdims=False), a, axes_of(a, axis), keepdims)


_argsort = _record(np.argsort, axes=whole_axis)


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: str | None = None, **method: object) -> Array:
    a, axis = flat_unless(a, axis, "np.argsort")
    return _argsort(a, axis=axis, **method, **({"kind": kind} if kind else {}))


_counting(np.any, np.logical_or)
_counting(np.all, np.logical_and)
for _extreme in (np.argmax, np.argmin, np.nanargmax, np.nanargmin):
    _locating(_extreme)
for _search in (np.argwhere, np.flatnonzero, np.argpartition):
    _flat(_search)
for _lookup in (np.searchsorted, np.digitize, np.isin, np.array_equal):
    _flat(_lookup, 2)
for _entrywise in (
    *(np.round, np.around, np.isposinf, np.isneginf),
    *(np.isreal, np.iscomplex, np.imag, np.angle),
):
    _flat(_entrywise, elementwise=True)

close = Primitive("isclose", np.isclose, elementwise=True)
_positions = Primitive("nonzero", lambda a: np.stack(np.nonzero(a)))

stop_gradient = Primitive("stop_gradient", lambda x: x, (None,), elementwise=True)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.sum(as_array(a, "np.count_nonzero") != 0, axis, keepdims=keepdims)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    return close(a, b, rtol, atol, equal_nan=equal_nan)


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    result = np.all(isclose(a, b, rtol, atol, equal_nan))
    return result if isinstance(result, Tracer) else bool(result)


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[Any, ...]:
    return tuple(_positions(a))


# These ask only of the shape and the dtype.
implements(np.iscomplexobj)(lambda x: False)
implements(np.isrealobj)(lambda x: True)
implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Operand) -> np.dtype:
    def blank(x: Array) -> Operand:
        return x.dtype.type(0).item() if is_weak(x) else x.dtype

    return np.result_type(*(blank(x) if isinstance(x, Tracer) else x for x in arrays_and_dtypes))
