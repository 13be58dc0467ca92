"""Where graphs begin: variables and constants, and the update of their values."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import numpy as np

from .dispatch import FUNCTIONS
from .errors import InputError, UnsupportedError
from .names import here, locate
from .node import Node, node_at
from .operands import floating
from .operation import Operation
from .vertex import GROUND, NO_SETTINGS, Level, Vertex, carries_gradient, detach, dtype_of, shape_of

VARIABLE = Operation("variable", lambda value: value, (lambda g, out, value: g,), selects=True)
CONSTANT = Operation("constant", lambda value: value)


def variable(value: Any, name: str | None = None) -> Node:
    """A leaf to differentiate by. Integers and booleans become float64; float32 stays."""
    return _leaf(VARIABLE, value, name, sys._getframe(1))


def constant(value: Any, name: str | None = None) -> Node:
    """A named leaf with no gradient, for data and labels."""
    return _leaf(CONSTANT, value, name, sys._getframe(1))


def _leaf(op: Operation, value: Any, name: str | None, frame: FrameType) -> Node:
    if type(value) is not float:
        value = own(value, f"mg.{op.name}")
    vertex = Vertex(op, (), (), NO_SETTINGS, value, GROUND, op is VARIABLE, locate(frame))
    node = Leaf(vertex) if type(value) is np.ndarray else node_at(vertex)
    return node if name is None else node.named(name)


def constant_on(level: Level, value: Any) -> Node:
    """An unnamed constant on the level of other nodes."""
    if level.records:
        return level.record(CONSTANT, [value], NO_SETTINGS)
    value = float(value) if type(value) is np.float64 else value
    return node_at(Vertex(CONSTANT, (), (), NO_SETTINGS, value, level, False, here()))


def own(value: Any, user: str) -> Any:
    """A private copy of `value`, as floats. `user` is who needs it, for errors."""
    value = floating(value, user)
    if carries_gradient(value):
        raise UnsupportedError(
            f"{user} was given a node, and would drop its gradient ({here()}). "
            "Pass node.value if that is what you mean."
        )
    return value if type(value) is float else floating(detach(value).copy("K"), user)


def update(vertex: Vertex, value: Any) -> Vertex:
    """The vertex that a leaf points at after `leaf.value = value`.

    Graphs built before keep the old one. The new one passes its gradient on to the leaf's first
    vertex, so `leaf.grad` is right after a backward pass through either.
    """
    if not _is_settable(vertex):
        raise InputError(
            f"Only the value of an mg.variable or mg.constant can be set ({here()}). "
            f"This node comes from {(vertex.written or vertex).op.name}."
        )
    value = own(value, "The new value")
    if shape_of(value) != shape_of(vertex.value):
        raise InputError(
            f"The new value has shape {shape_of(value)}, and the node has shape "
            f"{shape_of(vertex.value)} ({here()})."
        )
    if dtype_of(value) != dtype_of(vertex.value):
        value = floating(np.asarray(value, dtype_of(vertex.value)), "The new value")
    if (vertex.written or vertex).inputs:  # a leaf's copy, which is its own leaf from now on
        copy, op = vertex, VARIABLE if vertex.active else CONSTANT
        vertex = Vertex(op, (), (), NO_SETTINGS, copy.value, GROUND, copy.active, copy.site)
        vertex.grad, vertex.label = copy.grad, copy.label
    step = vertex.written or vertex
    first = vertex.inputs[0] if vertex.inputs else vertex
    updated = Vertex(
        step.op, (first,), (value,), NO_SETTINGS, value, GROUND, vertex.active, vertex.site
    )
    updated.written = Vertex(step.op, (), (), NO_SETTINGS, value, GROUND, vertex.active, None)
    updated.label = vertex.label
    return updated


def _is_settable(vertex: Vertex) -> bool:
    """Whether this is a leaf of a graph built by hand, or a copy of one."""
    while vertex.op.name == "copy":
        vertex = vertex.inputs[0] or vertex
    return vertex.level is GROUND and not (vertex.written or vertex).inputs


def duplicate(copy: Node, original: Vertex) -> Node:
    """Finish `copy.deepcopy`. A leaf's copy passes its gradient back until its value is set."""
    vertex = copy._vertex
    if not _is_settable(vertex):
        return copy
    vertex.label, vertex.grad = original.name, node_at(original).grad
    return Leaf(vertex) if type(vertex.value) is np.ndarray else copy


class Leaf(Node):
    """An array leaf. It watches the copy that `.value` last gave, so `w.value[0] = 1` counts."""

    __slots__ = ("_current", "_lent")
    _current: Vertex
    _lent: np.ndarray | None

    def __init__(self, vertex: Vertex) -> None:
        self._vertex = vertex

    @property
    def _vertex(self) -> Vertex:
        lent = self._lent
        if lent is not None:
            if lent.tobytes() != self._current.value.tobytes():
                self._current = update(self._current, lent)
            del lent  # whether passing a local adds a reference differs between Pythons
            if sys.getrefcount(self._lent) <= 2:  # the slot and the argument: the user let go
                self._lent = None
        return self._current

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        self._current = vertex
        self._lent = None

    @property
    def value(self) -> Any:
        """The numbers. Assign to it, or into it, to update the leaf."""
        vertex = self._vertex
        value = detach(self).copy()
        if _is_settable(vertex):
            self._lent = value
        return value

    @value.setter
    def value(self, value: Any) -> None:
        self._vertex = update(self._current, value)


FUNCTIONS.update(
    update=update, duplicate=duplicate, constant=lambda value: constant_on(GROUND, value)
)
