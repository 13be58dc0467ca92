"""Functions with no gradient. They give plain results, and the compiler records them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.dispatch import implements
from ..graph.node import Handle, concrete
from ..graph.operation import Operation
from .records import ufunc
from .shape import arrayed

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
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.sign),
    *(np.floor, np.ceil, np.rint, np.trunc, np.floor_divide),
):
    ufunc(_function, sign=_SIGNS.get(_function, ""))


def _flat(function: Callable[..., Any], count: int = 1, elementwise: bool = False) -> None:
    """Register a function whose first `count` parameters are arrays, and the rest settings."""
    signature = inspect.signature(function)

    def forward(*arrays: Any, **settings: Any) -> Any:
        return arrayed(function(*arrays, **settings))[()]

    op = Operation(function.__name__, forward, elementwise=elementwise)

    @implements(function)
    def implementation(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if given.pop("out", None) is not None:
            raise TypeError("pass out by keyword")
        arrays = [given.pop(name) for name in list(given)[:count]]
        return op(*arrays, **{name: concrete(setting) for name, setting in given.items()})


for _search in (
    *(np.any, np.all, np.count_nonzero, np.argwhere, np.flatnonzero),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition),
):
    _flat(_search)
for _lookup in (np.searchsorted, np.digitize, np.isin, np.array_equal):
    _flat(_lookup, 2)
for _entrywise in (
    *(np.round, np.around, np.isposinf, np.isneginf),
    *(np.isreal, np.iscomplex, np.imag, np.angle),
):
    _flat(_entrywise, elementwise=True)

close = Operation("isclose", np.isclose, elementwise=True)
positions = Operation("nonzero", lambda a: np.stack(np.nonzero(a)))

stop_gradient = Operation("stop_gradient", lambda x: x, (None,), elementwise=True)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return close(a, b, rtol, atol, equal_nan=equal_nan)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    result = np.all(isclose(a, b, rtol, atol, equal_nan))
    return result if isinstance(result, Handle) else bool(result)


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    return tuple(positions(a))


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return False


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return True


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return a.shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return a.ndim


@implements(np.size)
def size(a: Any, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]
