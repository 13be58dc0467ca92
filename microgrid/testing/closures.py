"""What a function reaches without its arguments: its closure and its module's globals."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .. import numpy as with_nodes
from ..by_hand import constant
from ..sites import is_library
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.tracing import private_copy

DEEPEST = 5  # levels to look through, as from a function to model.layers[0].state
WIDEST = 100  # entries of a container that may hold a model's state. A larger one holds data


def for_nodes(f: Function) -> Function:
    """A copy of `f` and of its helpers, in which `np` is `microgrid.numpy` and data are nodes.

    The copy can write a node into `np.zeros` and call `X.dot(W)`. It has globals and cells of its
    own, so the user's are not touched.
    """
    copies: dict[int, Any] = {id(np): with_nodes}

    def convert(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if type(value) is np.ndarray and value.dtype.kind == "f":
            return copies.setdefault(id(value), constant(value))
        if type(value) is ModuleType and _is_users(value.__name__):
            module = copies[id(value)] = ModuleType(value.__name__)
            vars(module)["__getattr__"] = lambda name: convert(getattr(value, name))
            return module
        # The checker's own wrappers are copied too, as the user's function is in their cells.
        ours = type(value) is FunctionType and value.__globals__.get("__package__") == __package__
        users = type(value) is FunctionType and _is_users(value.__module__ or "")
        return private_copy(value, convert, copies) if ours or users else value

    return convert(f)


def _is_users(module: str) -> bool:
    libraries = "numpy", "scipy", "pandas", "microgrid", *sys.stdlib_module_names
    return module.partition(".")[0] not in libraries


def dicts_held(value: object, depth: int = DEEPEST) -> Iterator[dict]:
    """The dicts that a function can reach without its arguments, objects' attributes included."""
    inside: list[object] = []
    if inspect.isfunction(value) and not is_library(value.__code__):
        with contextlib.suppress(ValueError):  # a variable of its closure may not be set yet
            found = inspect.getclosurevars(value)
            inside = [*found.nonlocals.values(), *found.globals.values()]
        inside += value.__defaults__ or ()
    elif isinstance(value, functools.partial):
        inside = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        inside = [value.__self__]
    elif isinstance(value, list | tuple):
        inside = list(value[:WIDEST])
    elif type(value) is dict or (trees.is_object(value) and hasattr(value, "__dict__")):
        holder = value if type(value) is dict else vars(value)
        ours = type(value).__module__.startswith("microgrid.")
        if len(holder) <= WIDEST and not ours and "__builtins__" not in holder:
            yield holder
            inside = list(holder.values())
    for each in inside if depth else ():
        yield from dicts_held(each, depth - 1)
