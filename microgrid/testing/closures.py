"""What a function reaches without its arguments: its closure and its module's globals."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import numpy as with_nodes
from ..by_hand import constant
from ..graph.tape import Tracer
from ..sites import is_library
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.tracing import private_copy
from ..transforms.trees import Tree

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
    inside = _named_by(value)
    if isinstance(value, functools.partial):
        inside = [value.func, *value.args, *value.keywords.values()]
    elif inspect.ismethod(value):
        users = _is_users(type(value.__self__).__module__)  # it may have no attributes yet
        inside = [value.__self__, users and getattr(value.__self__, "__dict__", None)]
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


def _named_by(function: object) -> list[object]:
    """What a function of the user's has in its closure, its globals and its defaults."""
    if inspect.isfunction(function) and not is_library(function.__code__):
        with contextlib.suppress(ValueError):  # a variable of its closure may not be set yet
            found = inspect.getclosurevars(function)
            return [*(found.globals | found.nonlocals).values(), *(function.__defaults__ or ())]  # type: ignore[operator]
    return []


def restoring(function: Function, state: list[tuple[dict, dict]], names: list[str]) -> Function:
    """`function`, with parameters of these `names`, leaving no arrays in the dicts of `state`.

    The arguments are copied for each call, but `lambda x: norm(x, stats)` has the real `stats`.
    `state` pairs each such dict with what it held at first.
    """

    def call(*args: Tree) -> Tree:
        try:
            return function(*args)
        finally:
            for holder, before in state:
                for key, value in list(holder.items()):
                    if value is not before.get(key) and _has_arrays(value):
                        holder[key] = before.get(key)
                        if key not in before:
                            del holder[key]

    kind = inspect.Parameter.POSITIONAL_ONLY
    call.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in names])  # type: ignore[attr-defined]
    return call


def _has_arrays(tree: Tree) -> bool:
    return any(isinstance(x, Tracer | np.ndarray | np.floating) for x in trees.flatten(tree))


def owner_of(f: Function, backward: Function | None) -> object:
    """The model that `f` is a method of, or the layer that it shares with `backward`. Or None."""

    def reached(function: object) -> list[object]:
        return [getattr(each, "__self__", each) for each in (function, *_named_by(function))]

    shared = [x for x in reached(f) if any(x is y for y in reached(backward))]
    found = [f.__self__] if inspect.ismethod(f) else shared
    users = (x for x in found if _is_users(type(x).__module__))
    return next((x for x in users if trees.is_object(as_argument(x))), None)


def as_argument(owner: Any) -> object:
    """A layer that has stored nothing yet gets one attribute, so that each call will copy it."""
    if type(owner).__new__ is object.__new__ and getattr(owner, "__dict__", None) == {}:
        vars(owner := copy.copy(owner))["_is_layer"] = True
    return owner


def on_copy(function: Function, owner: object) -> Function:
    """`function` with one more argument first, which it uses wherever it would use `owner`."""
    if function is owner:
        return type(owner).__call__
    if getattr(function, "__self__", None) is owner:
        return function.__func__  # type: ignore[attr-defined]
    uses_it = any(getattr(each, "__self__", each) is owner for each in _named_by(function))

    def call(twin: object, *args: Tree) -> Tree:
        def swap(value: Any) -> Any:
            if inspect.ismethod(value) and value.__self__ is owner:
                return MethodType(value.__func__, twin)
            return twin if value is owner else value

        return (private_copy(function, swap, {}) if uses_it else function)(*args)  # type: ignore[arg-type]

    return call
