"""Recording `np.asarray(data)`, for which NumPy gives a stand-in no hook.

What is recorded is a private copy of the function, to which `np` is NumPy with two functions that
let data through. The user's modules are not touched. The function has been proved pure, and so only
reads attributes from `np`, and cannot tell. Methods are not copied, and there the recording fails.
"""

from __future__ import annotations

import functools
from types import CellType, FunctionType, ModuleType

import numpy as np

from ..arraylike.operands import as_array, holds_nodes
from ..graph.arrays import Array
from ..graph.node import carries_gradient
from ..origins.sites import is_library
from ..transforms import trees
from ..transforms.function import Function, Transformed
from ..transforms.trees import Tree
from .captures import Wrapper


def _convert(function: Function, a: Tree, /, dtype: Tree = None, **options: Tree) -> Array:
    data = holds_nodes(a) and not any(map(carries_gradient, trees.flatten(a)))
    if options or not data or not (x := as_array(a, function.__name__)).shape:
        return function(a, dtype, **options)
    x = x if dtype is None else x.astype(dtype, copy=False)
    return np.copy(x) if function is np.array else x


_NUMPY = ModuleType("numpy")
vars(_NUMPY).update(
    {name: functools.partial(_convert, getattr(np, name)) for name in ("array", "asarray")}
)
vars(_NUMPY)["__getattr__"] = functools.partial(getattr, np)


def letting_data_through(value: Tree, copies: dict[FunctionType, FunctionType]) -> Tree:
    """`value`, or a copy in which it and its helpers have that `np`. `copies` has those so far."""
    again = functools.partial(letting_data_through, copies=copies)
    if type(value) is Transformed:
        return Transformed(value.run, again(value.f), *value.options)
    if type(value) is functools.partial:
        return functools.partial(again(value.func), *map(again, value.args), **value.keywords)
    if issubclass(type(value), Wrapper) and value.f:
        return again(value.f)
    if type(value) is not FunctionType or is_library(value.__code__):
        return _NUMPY if value is np else value
    if value not in copies:
        scope, cells = dict(value.__globals__), tuple(CellType() for _ in value.__closure__ or ())
        copy = copies[value] = FunctionType(value.__code__, scope, None, value.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = value.__kwdefaults__, value.__dict__
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = again(original.cell_contents)
        scope |= {
            name: again(scope[name]) for name in ("np", *value.__code__.co_names) if name in scope
        }
    return copies[value]
