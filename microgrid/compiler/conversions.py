"""Recording `np.asarray(data)` and `captured[i]`, for which NumPy gives a proxy no hook.

What is recorded is a private copy of the function. To it, `np` is NumPy with two functions that let
data through, and the arrays among its globals and closures may be proxies. The user's modules are
not touched. The function has been proved pure, so it has no `is` or `type` by which to tell.
Methods of classes are not copied: if one converts a proxy, the recording fails and `f` runs.
"""

from __future__ import annotations

import functools
from types import FunctionType, MethodType

import numpy as np

from ..arrays.operands import as_array, holds_nodes
from ..arrays.values import carries_gradient, is_array
from ..graph.operation import Array
from ..sites import is_library
from ..transforms import trees
from ..transforms.gradients import Function, Transformed
from ..transforms.tracing import private_copy
from ..transforms.trees import Tree
from .captures import Wrapper

CONVERSIONS = "array", "asarray"


class _Copy(Wrapper):
    """Acts as `f`, and equals `original`."""

    def __init__(self, original: Tree, f: Tree) -> None:
        self._original, self.f = original, f

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        return self.f(*args, **kwargs)  # type: ignore[misc]

    def __getattr__(self, name: str) -> object:
        return getattr(self.f, name)

    def __eq__(self, other: object) -> bool:
        return other == self._original

    def __hash__(self) -> int:
        return hash(self._original)


def _convert(function: Function, a: Tree, /, dtype: Tree = None, **options: Tree) -> Array:
    data = holds_nodes(a) and not any(map(carries_gradient, trees.flatten(a)))
    if options or not data or not (x := as_array(a, function.__name__)).shape:
        return function(a, dtype, **options)
    x = x if dtype is None else x.astype(dtype, copy=False)
    return np.copy(x) if function is np.array else x


_NUMPY = _Copy(np, np)
for _name in CONVERSIONS:
    _function = getattr(np, _name)
    setattr(_NUMPY, _name, _Copy(_function, functools.partial(_convert, _function)))


def letting_data_through(value: Tree, copies: dict[int, Tree], capture: Function | None) -> Tree:
    """`value`, or a copy in which it and its helpers have that `np`, and `capture` of their data.

    `copies` has those so far, by the original's id.
    """
    again = functools.partial(letting_data_through, copies=copies, capture=capture)
    if type(value) is Transformed:
        return _Copy(value, Transformed(value.run, again(value.f), *value.options))
    if type(value) is functools.partial:
        args, keywords = map(again, value.args), {k: again(v) for k, v in value.keywords.items()}
        return _Copy(value, functools.partial(again(value.func), *args, **keywords))
    if type(value) is MethodType:
        return _Copy(value, MethodType(again(value.__func__), again(value.__self__)))
    if issubclass(type(value), Wrapper) and value.f:
        return _Copy(value, again(value.f))
    if type(value) is FunctionType and not is_library(value.__code__):
        return _Copy(value, private_copy(value, again, copies))
    if capture and id(value) not in copies and any(map(is_array, trees.flatten(value, True))):
        copies[id(value)] = capture(value)
    return _NUMPY if value is np else copies.get(id(value), value) if capture else value
