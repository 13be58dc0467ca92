"""The node that users hold: its value, gradient and name, and fast scalar arithmetic."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from ..graph.arrays import NO_SETTINGS, Array, Operand, is_array, shape_of
from ..graph.errors import InputError, UnsupportedError
from ..graph.node import carries_gradient, concrete, detach, node_at
from ..graph.operation import CONSTANT, VARIABLE, Operation
from ..graph.vertex import Vertex
from ..origins.ground import GROUND, set_grads
from ..origins.notes import Call, as_written, call_of, name_of, notes_of, vertices_in
from ..origins.quiet import quietly
from ..origins.sites import here, locate
from .calls import call
from .dispatch import no_derivative
from .leaves import is_settable, own, updated
from .methods import ArrayLike
from .operands import floating
from .references import is_only_in

_frame = sys._getframe


class Node(ArrayLike):
    """A value in a graph. Operators, `np.*` and array methods work on it and give new nodes."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 10_000.0
    __pandas_priority__ = 10_000

    @property
    def value(self) -> Array:
        """The numbers, as a copy. Assign to it to update a variable."""
        value = self._vertex.value
        return np.float64(value) if type(value) is float else detach(self).copy()

    @value.setter
    def value(self, value: Operand) -> None:
        self._vertex = updated(self._vertex, value)

    @property
    def grad(self) -> Array:
        """The gradient from the last `backward`. None before that, and on constants."""
        vertex = self._vertex
        grad = ((vertex.notes and vertex.notes.first) or vertex).grad
        if type(grad) is float:
            return np.float64(grad)
        if is_array(grad) and grad.ndim:
            return grad.copy()
        return grad if grad is None else detach(grad)[()]

    @grad.setter
    def grad(self, value: object) -> None:
        raise UnsupportedError(
            f"A node's .grad cannot be set ({here()}). There is no need to zero it: "
            "backward() overwrites it, and does not add to it."
        )

    @property
    def name(self) -> str | None:
        """The name given to it, or else that of the Python variable it was assigned to."""
        return name_of(self._vertex)

    def named(self, name: str) -> Node:
        """Set the name, and return this node."""
        if not isinstance(name, str):
            raise UnsupportedError(f"A name is text, not {type(name).__name__} ({here()}).")
        notes_of(self._vertex).label = name
        return self

    @property
    def op(self) -> Operation | Call:
        """What made this node, as it was written. `.op.name` is "add", "sigmoid", "mean"..."""
        return call_of(self._vertex) or as_written(self._vertex).op

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes it was made from, as it was written. Plain operands appear as constants."""
        if (composed := call_of(self._vertex)) is not None:
            return tuple(map(node_at, vertices_in(composed)))
        step = as_written(self._vertex)
        return tuple(
            node_at(source) if source else GROUND.constant(operand)
            for source, operand in zip(step.inputs, step.operands, strict=True)
        )

    def backward(self, seed: Operand = None) -> None:
        """Set `.grad` on every node from here to the variables, overwriting what was there.

        A result with more than one entry needs `seed`, the gradient to start from.
        """
        root = self._vertex
        if root.level is not GROUND:
            raise UnsupportedError(
                f"backward() cannot run inside mg.grad ({here()}). Return the node instead."
            )
        quietly(set_grads, root, starting_gradient(root.value, seed))

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Array:
        """CuPy's hook, as in `cupy.exp(node)`. Its name for that function is "cupy_exp"."""
        function = getattr(np, kernel.name.removeprefix("cupy_"), None)
        if function is None:
            raise no_derivative(kernel.name)
        return call(function, args, kwargs, _frame(1))

    def __deepcopy__(self, memo: object = None) -> Array:
        """A copy passes its gradient back to the original. A leaf's does until its value is set."""
        copy = call(np.copy, (self,), NO_SETTINGS, _frame(1))
        if not isinstance(copy, Node) or not is_settable(copy._vertex):
            return copy
        notes_of(copy._vertex).label, copy._vertex.grad = self.name, self.grad
        return Leaf(copy._vertex) if self.shape else copy

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A variable or a constant is pickled as its value and name. A graph is not pickled."""
        vertex, numbers = self._vertex, np.asarray(concrete(self))[()]
        if not carries_gradient(self) and vertex.level.is_plain(vertex):
            return numbers.__reduce_ex__(protocol)
        if carries_gradient(self) and not is_settable(vertex):
            raise UnsupportedError(
                f"Pickling a computed node would drop its gradient ({here()}). "
                "Copy it with copy.deepcopy, or pickle node.value."
            )
        return variable if vertex.active else constant, (numbers, self.name)

    def __str__(self) -> str:
        return str(detach(self)) if self._vertex.level.is_plain(self._vertex) else repr(self)

    def __repr__(self) -> str:
        if self._vertex.level.is_plain(self._vertex):
            return repr(detach(self))
        try:
            parts = [np.array2string(np.asarray(concrete(self)), separator=", ", prefix="Node(")]
        except UnsupportedError:  # under vmap it has no single value
            parts = [f"<shape {self.shape}, for each example>"]
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.grad is not None and not self.shape:
            parts.append(f"grad={self.grad:.8g}")
        return f"Node({', '.join(parts)}, op={self.op.name})"


class ArrayNode(Node):
    """A node with axes. Code may tell it from a scalar by `hasattr(x, "__len__")` or `Iterable`."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.shape:  # as `x[...]` of a scalar
            raise UnsupportedError(f"A node with no axes has no length and no rows ({here()}).")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[row] for row in range(len(self)))


class Leaf(ArrayNode):
    """An array leaf. It watches the copy that `.value` last gave, so `w.value[0] = 1` counts."""

    __slots__ = ("_current", "_lent")
    _current: Vertex
    _lent: list[np.ndarray]  # that copy, for as long as the user holds it

    def __init__(self, vertex: Vertex) -> None:
        self._vertex = vertex

    @property
    def _vertex(self) -> Vertex:
        if self._lent:
            if self._lent[0].tobytes() != self._current.value.tobytes():
                self._current = updated(self._current, self._lent[0])
            if is_only_in(self._lent):
                self._lent = []
        return self._current

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        self._current, self._lent = vertex, []

    @property
    def value(self) -> Array:
        """The numbers. Assign to it, or into it, to update the leaf."""
        value = detach(self).copy()
        if is_settable(self._vertex):
            self._lent = [value]
        return value

    @value.setter
    def value(self, value: Operand) -> None:
        self._vertex = updated(self._current, value)


def variable(value: Any, name: str | None = None) -> Node:
    """A leaf to differentiate by. Integers and booleans become float64; float32 stays."""
    return _leaf(VARIABLE, value, name, _frame(1))


def constant(value: Any, name: str | None = None) -> Node:
    """A named leaf with no gradient, for data and labels."""
    return _leaf(CONSTANT, value, name, _frame(1))


def _leaf(op: Operation, value: Any, name: str | None, frame: FrameType) -> Node:
    if type(value) is not float:
        value = own(value, f"mg.{op.name}")
    vertex = Vertex(op, (), (), NO_SETTINGS, value, GROUND, op is VARIABLE, locate(frame))
    node = node_at(vertex) if type(value) is float or not is_array(value) else Leaf(vertex)
    return node if name is None else node.named(name)


def starting_gradient(value: Operand, seed: Operand = None) -> Operand:
    """The gradient that a backward pass from `value` starts with: `seed`, or 1."""
    if seed is None and type(value) is float:
        return 1.0
    shape = shape_of(value)
    if seed is None:
        if math.prod(shape) != 1:
            raise InputError(
                f"backward and grad need a scalar result, and this one has shape {shape} "
                f"({here()}). Take np.sum or np.mean, or pass backward a seed of that shape."
            )
        return np.ones_like(detach(value))[()]
    seed = floating(detach(seed), "backward's seed")
    if shape_of(seed) not in (shape, ()):
        raise InputError(f"The seed has shape {seed.shape}, and the result {shape} ({here()}).")
    return floating(np.full_like(detach(value), seed), "backward's seed")
