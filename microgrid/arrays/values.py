"""Looking through a tracer, to the numbers under it.

A vertex's value may itself be a tracer, of an outer level. Each function here asks one level after
another, until it comes to plain numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import FrameType
from typing import cast

import numpy as np
from numpy import ndarray

from ..errors import UnsupportedError
from ..graph.operation import Array, Operand, Operation, Params
from ..graph.tape import Level, Tracer, Vertex, node_at, vertex_of
from ..sites import here
from .devices import is_on_device


class Interpreter(Level):
    """A level that takes the general path. The defaults suit one that has no gradients."""

    finished = False  # its transform has returned, and its tracers act as their values
    locate: Callable[[FrameType], object] = staticmethod(lambda frame: None)  # a vertex's site
    by_hand = False  # whether it is the level of `mg.variable`

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        """The result of `op`. The operands are clean, and none is of a deeper level."""
        raise NotImplementedError

    def constant(self, value: Operand) -> Array:
        """A node of this level that holds plain numbers, so that nodes can be written into it."""
        raise NotImplementedError

    def backward(self, root: Vertex, seed: Operand) -> None:
        """Set `.grad` on every vertex under `root`."""
        raise UnsupportedError(
            f"backward() cannot run inside mg.grad ({here()}). Return the node instead."
        )

    def grad_of(self, vertex: Vertex) -> Operand:
        """What `backward` last found for a vertex, or None."""

    def apply_unknown(self, function: Callable[..., object], args: tuple, kwargs: dict) -> object:
        """The result of a NumPy function that we lack, or None to run it on the numbers."""

    def is_plain(self, vertex: Vertex) -> bool:
        """Whether a node acts as its plain value when it is printed, pickled or asked for more."""
        return self.finished

    def detach(self, vertex: Vertex) -> Array:
        """Its value, with no gradient flowing through it."""
        return node_at(vertex)

    def carries_gradient(self, vertex: Vertex) -> bool:
        """Whether the vertex depends on a variable, of this level or of an outer one."""
        return False

    def reveal(self, vertex: Vertex) -> Operand:
        """The value of a vertex, for Python to branch on."""
        return vertex.value

    def is_finite(self, vertex: Vertex) -> bool:
        """Whether the vertex holds no NaN and no inf."""
        return is_finite(self.reveal(vertex))

    def is_nonzero(self, node: Array) -> bool:
        """Whether a scalar is other than 0. On a batch, whether it is so for any example."""
        return bool(node)

    def is_weak(self, vertex: Vertex) -> bool:
        """Whether the vertex stands for a Python number."""
        return False

    def type_of(self, vertex: Vertex) -> type:
        """The type that the value has in a plain call."""
        return ndarray if vertex.value.shape else vertex.value.dtype.type


def level_of(node: Tracer) -> Interpreter:
    """The level that a node is on."""
    return interpreter_of(vertex_of(node))


def interpreter_of(vertex: Vertex) -> Interpreter:
    """The level that a vertex is on. Outside the core, every level is an interpreter."""
    return cast(Interpreter, vertex.level)


def is_array(value: object) -> bool:
    """Whether `value` is a plain array. `isinstance` cannot tell, as a node passes for one."""
    return issubclass(type(value), np.ndarray) or is_on_device(value)


def detach(value: Operand) -> Array:
    """`value`, with no gradient flowing through it: an array, or a tracer that stands for one."""
    if isinstance(value, Tracer):
        vertex = vertex_of(value)
        return interpreter_of(vertex).detach(vertex)
    return np.float64(value) if type(value) is float else value


def concrete(value: Operand) -> Operand:
    """`value` as plain numbers on the host, for Python to branch on or to show."""
    while isinstance(value, Tracer):
        value = level_of(value).reveal(vertex_of(value))
    return value.get()[()] if is_on_device(value) else value


def carries_gradient(value: Operand) -> bool:
    """Whether to use only the numbers of `value` would drop a gradient."""
    return isinstance(value, Tracer) and level_of(value).carries_gradient(vertex_of(value))


def is_finite(value: Operand) -> bool:
    """Whether `value` holds no NaN and no inf."""
    if type(value) is float:
        return math.isfinite(value)
    if isinstance(value, Tracer):
        return level_of(value).is_finite(vertex_of(value))
    finite = np.isfinite(value)
    return np.count_nonzero(finite) == finite.size


def is_weak(value: Operand) -> bool:
    """Whether `value` stands for a Python number, which adopts the dtype that it meets."""
    return isinstance(value, Tracer) and interpreter_of(value._vertex).is_weak(value._vertex)


def is_followed(node: Tracer) -> bool:
    """Whether a node is more than its numbers: it has a gradient, or is batched or recorded."""
    return carries_gradient(node) or isinstance(detach(node), Tracer)


def is_plain(value: Operand) -> bool:
    """Whether this is a node that passes for plain numbers, as one that outlived `grad` does."""
    return isinstance(value, Tracer) and level_of(value).is_plain(vertex_of(value))
