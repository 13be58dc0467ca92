"""The vertices that a graph built by hand begins with, and the update of their values."""

from __future__ import annotations

from ..graph.arrays import NO_SETTINGS, Operand, dtype_of, shape_of
from ..graph.errors import InputError, UnsupportedError
from ..graph.node import carries_gradient, detach
from ..graph.operation import CONSTANT, VARIABLE
from ..graph.vertex import Vertex
from ..origins.ground import GROUND
from ..origins.notes import as_written, label_of, notes_of
from ..origins.sites import here
from .operands import as_array, floating


def own(value: object, user: str) -> Operand:
    """A private copy of `value`, as floats. `user` is who needs it, for errors."""
    value = floating(value, user)
    if carries_gradient(value):
        raise UnsupportedError(
            f"{user} was given a node, and would drop its gradient ({here()}). "
            "Pass node.value if that is what you mean."
        )
    return value if type(value) is float else floating(detach(value).copy("K"), user)


def is_settable(vertex: Vertex) -> bool:
    """Whether this is a leaf of a graph built by hand, or a copy of one."""
    while vertex.op.name == "copy":
        vertex = vertex.inputs[0] or vertex
    return vertex.level is GROUND and not vertex.inputs


def updated(old: Vertex, value: object) -> Vertex:
    """The vertex that a leaf points at after `leaf.value = value`.

    Graphs built before keep the old one. The two share a `.grad`, which is therefore right after a
    backward pass through either.
    """
    if not is_settable(old):
        raise InputError(
            f"Only the value of an mg.variable or mg.constant can be set ({here()}). "
            f"This node comes from {as_written(old).op.name}."
        )
    numbers = own(value, "The new value")
    if shape_of(numbers) != shape_of(old.value):
        raise InputError(
            f"The new value has shape {shape_of(numbers)}, and the node has shape "
            f"{shape_of(old.value)} ({here()})."
        )
    if dtype_of(numbers) != dtype_of(old.value):
        numbers = floating(as_array(numbers, "").astype(dtype_of(old.value)), "The new value")
    op = VARIABLE if old.active else CONSTANT
    new = Vertex(op, (), (), NO_SETTINGS, numbers, GROUND, old.active, old.site)
    notes_of(new).label = label_of(old)
    if old.inputs:  # a leaf's copy, which is its own leaf from now on
        new.grad = old.grad
    else:
        notes_of(new).first, notes_of(old).outdated = notes_of(old).first or old, True
    return new
