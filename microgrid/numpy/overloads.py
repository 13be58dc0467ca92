"""A library's function that finds the nodes among its arguments, in lists too."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays.dispatch import BINARY, FUNCTIONS, call, call_ufunc
from ..arrays.node import Node
from ..arrays.operands import clean, holds_nodes
from ..graph.operation import NO_PARAMS
from ..graph.tape import Tracer

# These take a list of arrays, which need not be of one shape.
_TAKE_LISTS = {np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack}
_TAKE_LISTS |= {np.block, np.select, np.linalg.multi_dot}
# An argument with any other hook, such as a pandas result or a Dask array, must have its say.
_USUAL_HOOKS = (None, np.ndarray.__array_function__, Node.__array_function__)


class Overload:
    """Passes for `function`, and is `function` wherever there is no node."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        if not any(map(holds_nodes, args)):
            return function(*args, **kwargs)
        if function not in _TAKE_LISTS:
            args = tuple(map(self._joined, args))
        if any(getattr(type(x), "__array_function__", None) not in _USUAL_HOOKS for x in args):
            return function(*args, **kwargs)
        # NumPy's dispatch would show a node this frame, and it needs the user's to find its name.
        if type(function) is not np.ufunc:
            if function in FUNCTIONS:
                return call(function, args, kwargs, sys._getframe(1))
        elif not kwargs and len(args) == function.nin:
            if function in BINARY and isinstance(args[0], Tracer):
                return args[0]._apply(FUNCTIONS[function], args, NO_PARAMS, sys._getframe(1))
            return call_ufunc(function, args, sys._getframe(1))
        return function(*args, **kwargs)

    def _joined(self, value: Any) -> Any:
        is_list = type(value) in (list, tuple) and holds_nodes(value)
        return clean(value, self.__name__) if is_list else value

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__dict__.get("_function"), name)
        return Overload(found) if name in ("reduce", "accumulate", "outer") else found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._function)

    def __eq__(self, other: object) -> bool:
        return self._function == other

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return Overload, (self._function,)

    def __repr__(self) -> str:
        return repr(self._function)


def overloads_in(module: ModuleType) -> dict[str, Overload]:
    """An overload for each function of `module` that works on nodes."""
    return {name: Overload(f) for name, f in vars(module).items() if callable(f) and f in FUNCTIONS}
