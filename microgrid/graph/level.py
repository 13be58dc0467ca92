"""Levels: what it means to apply an operation to a node.

Each transform that is running has a level, and levels nest in order of entry. An operation goes to
the innermost level among its operands, to which the nodes of outer levels are plain data. That
level computes its own values by applying the operation again, to those. This is all there is to
higher derivatives, batching and compiling.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float64, ndarray

from .arrays import DEVICES, NO_SETTINGS, Array, Operand, Rule, Settings, is_on_device, together
from .hooks import hooks
from .node import Handle, carries_gradient, detach, is_finite, is_weak, node_at
from .operation import CONSTANT, NUMBERS, Operation
from .vertex import Vertex

if TYPE_CHECKING:
    from ..origins.sites import Site


class Level:
    """One interpretation of the operations. The defaults suit one whose nodes are stand-ins."""

    # Conditions on a GPU's numbers that are yet to be read, each with its error if it is false.
    unchecked: tuple[tuple[Array, Exception], ...] = ()

    def __init__(self, depth: float) -> None:
        self.depth = depth  # greater for a level that was entered later
        self.finished = False  # its transform has returned, and its nodes act as their values

    def apply(
        self, op: Operation, operands: Sequence[Operand], settings: Settings, frame: FrameType
    ) -> Array:
        """The result of `op`, called from `frame`. No operand is of a deeper level."""
        raise NotImplementedError

    def locate(self, frame: FrameType) -> Site | None:
        """The place in the user's code to note on a vertex that `frame` made."""

    def apply_unknown(self, function: Callable[..., object], args: tuple, kwargs: dict) -> object:
        """The result of a NumPy function that has no record, or None to run it on the numbers."""

    def constant(self, value: Operand) -> Array:
        """A node of this level that holds plain numbers, so that nodes can be written into it."""
        raise NotImplementedError

    def is_plain(self, vertex: Vertex) -> bool:
        """Whether a node acts as its plain value when it is printed, pickled or asked for more."""
        return self.finished

    def detach(self, node: Handle) -> Array:
        """`node`, with no gradient flowing through it."""
        return node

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
        """Whether the vertex stands in for a Python number."""
        return False

    def type_of(self, vertex: Vertex) -> type:
        """The type that the value has in a plain call."""
        return ndarray if vertex.value.shape else vertex.value.dtype.type


class Reverse(Level):
    """Reverse mode: compute each value now, and keep a vertex for the backward pass.

    With a `tape`, its vertices are also listed there as they are made.
    """

    def __init__(
        self,
        depth: float,
        locate: Callable[[FrameType], Any] = lambda frame: None,
        tape: list[Vertex] | None = None,
    ) -> None:
        super().__init__(depth)
        self.locate, self.tape = locate, tape  # type: ignore[method-assign, assignment]

    def apply(
        self, op: Operation, operands: Sequence[Operand], settings: Settings, frame: FrameType
    ) -> Array:
        if self.finished or not op.derivatives:  # there is no gradient to follow
            hooks.observe(self, op, operands, frame)
            return op.apply([self.lower(each) for each in operands], settings, frame)
        # Take each operand apart, into the vertex that it comes from and its value. On the way, see
        # if any depends on a variable (active), is a node of an outer level or on a GPU (nested),
        # has another dtype than the rest (mixed), or may begin a stable form (triggered).
        inputs: tuple[Vertex | None, ...] = ()
        values, dtype, triggers = [], None, hooks.triggers.get(op, ())
        active = nested = mixed = triggered = False
        for value in operands:
            source, kind = None, type(value)
            if kind is not int and kind is not float and kind is not bool:  # those have no dtype
                if kind is ndarray:
                    value = hooks.snapshot(value)
                elif not isinstance(value, Handle):
                    value, nested = hooks.snapshot(value), nested or kind not in NUMBERS
                elif (source := value._vertex).level is self:
                    value = source.value
                    active, triggered = active or source.active, triggered or source.op in triggers
                    if type(value) is float:
                        value = float64(value)  # unlike a float, it does not adopt a float32
                    elif type(value) is not ndarray:
                        nested = nested or type(value) not in NUMBERS
                else:  # of an outer level. A handle of its own is out of reach of later writes
                    source, value, nested = None, node_at(value._vertex), True
                if value.dtype is not dtype:
                    mixed, dtype = dtype is not None, value.dtype
            inputs += (source,)
            values.append(value)
        if mixed and op.promotes:
            _promote(op, values)
        if nested and DEVICES and op.promotes:  # an index stays on the host, where it is checked
            values = together(*values)
        if None in op.derivatives:
            active = any(s and s.active and op.has_derivative(at) for at, s in enumerate(inputs))
        vertex = Vertex(op, inputs, tuple(values), settings, None, self, active, self.locate(frame))
        if triggered and (stable := hooks.stabilise(vertex)):
            return node_at(stable)
        value = op.apply(values, settings, frame) if nested else op.compute(values, settings)
        if type(value) is not ndarray or not value.ndim:
            value = value[()] if type(value) is ndarray else value
            value = float(value) if type(value) is float64 else value
        vertex.value = value
        if self.tape is not None:
            self.tape.append(vertex)
        return node_at(vertex)

    def apply_directly(
        self,
        op: Operation,
        compute: Rule,
        inputs: tuple[Vertex | None, ...],
        values: tuple[Operand, ...],
        frame: FrameType,
    ) -> Array:
        """`apply`'s short cut, for one or two operands that the caller has taken apart already.

        They are Python floats, for which `compute` is `op.scalar`, or arrays of one dtype. It gives
        None if that fails, for `apply` to give inf or NaN, or to explain the error.
        """
        first: Vertex = inputs[0] or inputs[1]  # type: ignore[assignment]
        last = inputs[-1] or first
        active, site = first.active or last.active, self.locate(frame)
        vertex = Vertex(op, inputs, values, NO_SETTINGS, None, self, active, site)
        triggers = hooks.triggers.get(op, ())
        if (first.op in triggers or last.op in triggers) and (stable := hooks.stabilise(vertex)):
            return node_at(stable)
        try:
            value = vertex.value = compute(*values)
        except (ArithmeticError, ValueError, TypeError):
            return None
        if self.tape is not None:
            self.tape.append(vertex)
        node = hooks.array_type() if type(value) is ndarray else hooks.scalar_type()  # `node_at`
        node._vertex = vertex
        return node

    def lower(self, operand: Operand) -> Operand:
        """The value of a node of this level. Anything else is left as it is."""
        if not isinstance(operand, Handle) or operand._vertex.level is not self:
            return operand
        value = operand._vertex.value
        return float64(value) if type(value) is float else value

    def constant(self, value: Operand) -> Array:
        value = float(value) if type(value) is float64 else value
        return node_at(Vertex(CONSTANT, (), (), NO_SETTINGS, value, self, False, None))

    def detach(self, node: Handle) -> Array:
        return detach(node._vertex.value)

    def carries_gradient(self, vertex: Vertex) -> bool:
        return (vertex.active and not self.finished) or carries_gradient(vertex.value)

    def type_of(self, vertex: Vertex) -> type:
        if is_on_device(vertex.value):  # CuPy would believe it, and look for the node's memory
            return Handle
        return float64 if type(vertex.value) is float else vertex.value.__class__


def _promote(op: Operation, values: list[Operand]) -> None:
    """Cast as NumPy would, but beforehand, so that no derivative meets integers or booleans."""
    arrays = [
        at for at, value in enumerate(values) if op.has_derivative(at) and hasattr(value, "dtype")
    ]
    dtype = np.result_type(*(values[at].dtype for at in arrays if not is_weak(values[at])), 1.0)
    for at in arrays:
        if values[at].dtype != dtype:
            values[at] = values[at].astype(dtype)
