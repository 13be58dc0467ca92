"""The node that users hold: its value, gradient and name, and fast scalar arithmetic."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from .arraylike import ArrayLike
from .backward import Gradients, fill_bypassed, store
from .calls import call as call
from .calls import vertices_in
from .dispatch import FUNCTIONS
from .errors import InputError, UnsupportedError
from .names import here, locate
from .nonfinite import differentiate, report
from .operands import floating
from .vertex import (
    NO_SETTINGS,
    Call,
    Vertex,
    concrete,
    detach,
    is_finite,
    shape_of,
)

if TYPE_CHECKING:
    from .operation import Operation

_frame = sys._getframe
_written = attrgetter("written")


def node_at(vertex: Vertex) -> Node:
    """A new handle on `vertex`."""
    node = Node()
    node._vertex = vertex
    return node


def _operator(name: str, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    """An arithmetic operator. Between floats it takes a short cut past `Operation.apply`."""

    def operator(self: Node, other: Any) -> Any:
        op = FUNCTIONS[name]
        left = self._vertex
        x = left.value
        if type(x) is float and not (in_place and self._is_view):
            if type(other) is Node and (right := other._vertex).level is left.level:
                y, active = right.value, left.active or right.active
                triggered = left.op in op.triggers or right.op in op.triggers
            else:
                right, y = None, float(other) if type(other) is np.float64 else other
                active, triggered = left.active, left.op in op.triggers
            if type(y) is float or type(y) is int:
                inputs = (right, left) if reflected else (left, right)
                if reflected:
                    x, y = y, x
                try:
                    value = op.scalar(x, y)
                except (ArithmeticError, ValueError):
                    pass  # NumPy gives inf or NaN, below
                else:
                    site = locate(_frame(1))
                    step = Vertex(op, inputs, (x, y), NO_SETTINGS, value, left.level, active, site)
                    if triggered:
                        written = (other, self) if reflected else (self, other)
                        step = op.stabilise(step, written) or step
                    node = Node()
                    node._vertex = step
                    return node
        result = op.apply((other, self) if reflected else (self, other), NO_SETTINGS, _frame(1))
        writes = in_place and (self.shape or self._is_view)  # a scalar rebinds
        return self._become(result) if writes else result

    return operator


class Node(ArrayLike):
    """A value in a graph. Operators, `np.*` and array methods work on it and give new nodes."""

    __slots__ = ("__weakref__",)
    __array_priority__ = 10_000.0
    __pandas_priority__ = 10_000

    @property
    def value(self) -> Any:
        """The numbers, as a copy. Assign to it to update a variable."""
        value = self._vertex.value
        return np.float64(value) if type(value) is float else detach(self).copy()

    @value.setter
    def value(self, value: Any) -> None:
        self._vertex = FUNCTIONS["update"](self._vertex, value)

    @property
    def grad(self) -> Any:
        """The gradient from the last `backward`. None before that, and on constants."""
        vertex = self._vertex
        if vertex.written is not None and not vertex.written.inputs:  # an updated variable
            vertex = vertex.inputs[0] or vertex
        grad = vertex.grad
        if type(grad) is float:
            return np.float64(grad)
        if isinstance(grad, np.ndarray) and grad.ndim:
            return grad.copy()
        return grad if grad is None else detach(grad)[()]

    @property
    def name(self) -> str | None:
        """The name given to it, or else that of the Python variable it was assigned to."""
        return self._vertex.name

    def named(self, name: str) -> Node:
        """Set the name, and return this node."""
        if not isinstance(name, str):
            raise UnsupportedError(f"A name is text, not {type(name).__name__} ({here()}).")
        self._vertex.label = name
        return self

    @property
    def op(self) -> Operation | Call:
        """What made this node, as it was written. `.op.name` is "add", "sigmoid", "mean"..."""
        vertex = self._vertex
        return vertex.call or (vertex.written or vertex).op

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes it was made from, as it was written. Plain operands appear as constants."""
        vertex = self._vertex
        if vertex.call is not None:
            return tuple(map(node_at, vertices_in(vertex.call)))
        step = vertex.written or vertex
        return tuple(
            node_at(source) if source else FUNCTIONS["constant"](operand)
            for source, operand in zip(step.inputs, step.operands, strict=True)
        )

    def backward(self, seed: Any = None) -> None:
        """Set `.grad` on every node from here to the variables, overwriting what was there.

        A result with more than one entry needs `seed`, the gradient to start from.
        """
        root = self._vertex
        if root.level.depth != 0:
            raise UnsupportedError(
                f"backward() cannot run inside mg.grad ({here()}). Return the node instead."
            )
        store(root, _all_gradients(root, starting_gradient(root.value, seed)))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __iadd__, __isub__ = _operator("add", in_place=True), _operator("subtract", in_place=True)
    __imul__ = _operator("multiply", in_place=True)
    __itruediv__ = _operator("divide", in_place=True)

    def _twin(self) -> Node:
        """A handle of its own on the same vertex."""
        return node_at(self._vertex)

    def __hash__(self) -> int:
        self._vertex.level.note_hash()
        return object.__hash__(self)

    def __deepcopy__(self, memo: Any = None) -> Node:
        # A copy of the graph behind it would keep the gradient from the user's variables.
        return FUNCTIONS["duplicate"](call(np.copy, (self,), NO_SETTINGS, _frame(1)), self._vertex)

    __copy__ = __deepcopy__

    def __reduce__(self) -> Any:
        from .pickling import reduce_node

        return reduce_node(self)

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(concrete(self)), separator=", ", prefix="Node(")]
        if self.name is not None:
            parts.append(f"name={self.name!r}")
        if self.grad is not None and not self.shape:
            parts.append(f"grad={self.grad:.8g}")
        return f"Node({', '.join(parts)}, op={self.op.name})"


@np.errstate(all="ignore")
def _all_gradients(root: Vertex, seed: Any) -> Gradients:
    """The gradient of every vertex under `root`, with a warning if the result is not finite."""
    gradients, finite = differentiate(root, seed, keep_all=True)
    if not (finite and is_finite(root.value)):
        report(root, seed)
    if any(map(_written, gradients)):
        fill_bypassed(root, gradients)
    return gradients


def starting_gradient(value: Any, seed: Any = None) -> Any:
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
