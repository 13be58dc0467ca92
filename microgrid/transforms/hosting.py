"""Moving arguments to a GPU and back, as the checker must: it works on the host."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays.devices import is_on_device, namespace
from ..arrays.values import concrete
from ..errors import UnsupportedError
from ..graph.tape import Tracer
from ..sites import here
from . import trees
from .gradients import Function, grad
from .trees import Tree


def device_of(tree: Tree) -> ModuleType | None:
    """The library of any of these arrays that is on a device."""
    return next(map(namespace, filter(is_on_device, trees.flatten(tree, objects=True))), None)


def device_for(f: Function, args: Sequence[Tree]) -> ModuleType | None:
    """That of the arguments, or else of the arrays that `f` names."""
    named: list[object] = []
    with contextlib.suppress(TypeError, ValueError):  # it is no function, or a cell is still empty
        found = inspect.getclosurevars(f)
        named = [*found.nonlocals.values(), *found.globals.values()]
    return device_of([args, [each for each in named if is_on_device(each)]])


def moved_to(library: ModuleType, tree: Tree) -> Tree:
    """`tree`, with NumPy's arrays and floats on the device."""

    def move(leaf: Any) -> Any:
        return library.asarray(leaf) if issubclass(type(leaf), np.ndarray | np.floating) else leaf

    return trees.transform(move, tree, objects=True)


def check_from_host(check: Function, f: Function, args: Sequence[Tree], **options: Any) -> Any:
    """`check(f, *args, **options)`, where `device_for` finds a device.

    The checker gets host copies. Each plain call that it makes of the user's functions runs on the
    device. It follows `f` on the host, which it cannot do if `f` has device arrays of its own.
    """
    library: Any = device_for(f, args)
    try:
        can_follow = not device_of(f(*_on_host(args)))
    except Exception:  # CuPy refuses the host's arrays. If the fault is f's own, it will recur
        can_follow = False

    def hosted(function: Function) -> Function:
        @functools.wraps(function, updated=())
        def call(*given: Tree) -> Tree:
            if not any(isinstance(leaf, Tracer) for leaf in trees.flatten(given, objects=True)):
                return _on_host(function(*moved_to(library, given)))
            if not can_follow:
                raise UnsupportedError(f"It runs only on a GPU ({here()}).")
            return function(*given)

        return call

    by_hand = options["grad"] or options["backward"]
    if not (can_follow or by_hand or isinstance(hosted(f)(*_on_host(args)), tuple | list)):
        options["grad"] = grad(f, options["argnums"] or 0)  # with no graph, the checker has none
    options = {name: hosted(each) if callable(each) else each for name, each in options.items()}
    return check(hosted(f), *_on_host(args), **options)


def _on_host(tree: Tree) -> Tree:
    return trees.transform(lambda x: concrete(x) if is_on_device(x) else x, tree, objects=True)
