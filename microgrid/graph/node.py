"""The handle through which Python code refers to a vertex, and the ways to look through one.

A vertex's value may itself be a node, of an outer level. Each function here asks one level after
another, until it comes to plain numbers.
"""

from __future__ import annotations

import math

import numpy as np

from .arrays import Array, Operand, is_on_device
from .hooks import hooks
from .vertex import Vertex


class Handle:
    """Points at a vertex. A write such as `y[i] = v` points it at a new one.

    This is all of a node that the core needs. `arraylike.node.Node` adds what an array has.
    """

    __slots__ = ("_vertex",)
    _vertex: Vertex


hooks.scalar_type = hooks.array_type = Handle


def node_at(vertex: Vertex) -> Array:
    """A new node that points at `vertex`."""
    node = hooks.array_type() if getattr(vertex.value, "shape", ()) else hooks.scalar_type()
    node._vertex = vertex
    return node


def detach(value: Operand) -> Array:
    """`value`, with no gradient flowing through it: an array, or a stand-in for one."""
    if isinstance(value, Handle):
        return value._vertex.level.detach(value)
    return np.float64(value) if type(value) is float else value


def concrete(value: Operand) -> Operand:
    """`value` as plain numbers on the host, for Python to branch on or to show."""
    while isinstance(value, Handle):
        value = value._vertex.level.reveal(value._vertex)
    return value.get()[()] if is_on_device(value) else value


def carries_gradient(value: Operand) -> bool:
    """Whether to use only the numbers of `value` would drop a gradient."""
    return isinstance(value, Handle) and value._vertex.level.carries_gradient(value._vertex)


def is_finite(value: Operand) -> bool:
    """Whether `value` holds no NaN and no inf."""
    if type(value) is float:
        return math.isfinite(value)
    if isinstance(value, Handle):
        return value._vertex.level.is_finite(value._vertex)
    finite = np.isfinite(value)
    return np.count_nonzero(finite) == finite.size


def is_weak(value: Operand) -> bool:
    """Whether `value` stands in for a Python number, which adopts the dtype that it meets."""
    return isinstance(value, Handle) and value._vertex.level.is_weak(value._vertex)
