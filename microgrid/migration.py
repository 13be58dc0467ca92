"""Pickles: what new ones name, and how those of earlier releases open.

A pickle names functions and classes by their module. New ones name only `microgrid` itself, so that
files can move. Old ones name private modules that are gone, and this module stands in for those.
"""

from __future__ import annotations

import copyreg
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from . import by_hand, errors
from .arrays.dispatch import FUNCTIONS, Primitive
from .arrays.node import Node
from .compiler import Compiled
from .descent import Descent
from .errors import UnsupportedError
from .graph.operation import CONSTANT, VARIABLE, Operand, Operation  # noqa: F401
from .ops.custom import operation
from .sites import here
from .transforms.batching import vmap
from .transforms.gradients import grad, value_and_grad
from .transforms.jacobians import hessian, hvp, jacobian

_TRANSFORMS = grad, value_and_grad, jacobian, hessian, hvp, vmap, Compiled
_MAKERS = Descent, by_hand.variable, by_hand.constant, operation
for _public in (*_MAKERS, *_TRANSFORMS, *vars(errors).values()):
    if callable(_public) and _public.__module__.startswith("microgrid."):
        _public.__module__ = "microgrid"

GROUND = None  # the level of every vertex of 0.1.0


class Vertex:
    """A vertex of 0.1.0. It pickled a node with its whole graph."""

    op: Operation
    inputs: tuple[Vertex, ...]
    value: Operand
    active: bool
    label: str | None
    site: str | None


def _site_at(file: str, line: int, name: str | None) -> str | None:
    """Of a site of 0.1.0, only the name is still of use."""
    return name


def _restore(graph: list[Vertex], is_leaf: bool) -> Node:
    """A node of 0.1.0, as its value and its name. Its own vertex is the last."""
    old = graph[-1]
    return (variable if old.active else constant)(old.value, old.label or old.site)


def variable(value: Operand, name: str | None) -> Node:
    """A variable of 0.2.0. It is made in this file, so that the user's line lends it no name."""
    return by_hand.variable(value, name)


def constant(value: Operand, name: str | None) -> Node:
    """A constant of 0.2.0."""
    return by_hand.constant(value, name)


def _registered(function: object) -> Operation:
    """The operation for one of NumPy's functions."""
    return FUNCTIONS[function]


def __getattr__(name: str) -> object:
    """The errors have kept their names."""
    return getattr(errors, name)


_GONE = ["graph.errors", "graph.leaves", "graph.names", "graph.pickling", "graph.vertex"]
_GONE += ["arraylike", "arraylike.node", "ops.records"]
sys.modules.update({f"microgrid.{name}": sys.modules[__name__] for name in _GONE})


def _by_public_name(op: Operation) -> tuple[Callable[..., Any], tuple[Any]]:
    """An operation such as `mg.sigmoid` is pickled as that name, so that a function can hold it."""
    for name, value in vars(sys.modules["microgrid"]).items():
        if value is op:
            return pkgutil.resolve_name, (f"microgrid:{name}",)
    for module in [name for name in sys.modules if name.startswith("microgrid.")]:
        for name, value in vars(sys.modules[module]).items():
            if value is op:  # only on its way to a worker of a cluster, which runs this release
                return pkgutil.resolve_name, (f"{module}:{name}",)
    for function, implementation in FUNCTIONS.items():
        if implementation is op:
            return _registered, (function,)
    raise UnsupportedError(f"The operation {op.name} cannot be pickled ({here()}).")


copyreg.pickle(Operation, _by_public_name)
copyreg.pickle(Primitive, _by_public_name)
