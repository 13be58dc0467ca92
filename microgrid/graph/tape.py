"""The forward pass. `w * x` computes its value at once, and leaves a vertex in the graph.

Python code holds tracers, each of which points at a vertex. An operator takes its operands apart,
into vertices and values, and hands those to `Tape.apply`. That makes the next vertex and tracer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from operator import attrgetter
from sys import _getframe
from types import FrameType
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from numpy import float64, ndarray

from .forms import (
    ALWAYS_GENERAL,
    FLOAT64,
    NUMBER,
    OPAQUE,
    Flows,
    Form,
    Transition,
    Transitions,
    form_like,
)
from .operation import (
    NO_PARAMS,
    Array,
    DType,
    Kinks,
    Operand,
    Operation,
    Params,
    Shape,
    add,
    div,
    mul,
    neg,
    sub,
)

Result = TypeVar("Result")
Inputs: TypeAlias = tuple["Vertex | None", ...]  # the vertex behind each operand, if it has one

LARGE = 1 << 18  # bytes. The uses of a larger array share one copy, which the general path makes
clock = itertools.count(-1, -1)  # counts down, so that sorting by age puts the newest vertex first


class Vertex:
    """One step of a computation: `value = op.forward(*operands, **params)`.

    Its value never changes, and it refers only to older vertices. So a graph has no cycles, and is
    freed as soon as it is dropped.
    """

    __slots__ = (
        *("op", "inputs", "operands", "params", "value", "level", "form", "flows", "site", "age"),
        *("__dict__", "__weakref__"),
    )
    # Few vertices have these, so they are set only where they apply.
    grad: Operand = None  # its cotangent in the last `node.backward()`
    seed: Operand = None  # what that started from, if it was called on this vertex
    read: int | None = None  # the age at which Python first learned anything of its value
    label: str | None = None  # a name that was given to it
    written: tuple[Operation, Inputs, tuple[Operand, ...]] | None = None  # if it is a stable form
    bypassed = False  # whether a stable form goes around it
    notes: Any = None  # for the layers above

    def __init__(
        self,
        op: Operation,
        inputs: Inputs,
        operands: tuple[Operand, ...],
        params: Params,
        value: Operand,
        level: Level,
        form: Form = OPAQUE,
        site: Any = None,
        flows: Flows = (),
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.operands = operands
        self.params = params
        self.value = value
        self.level = level
        self.form = form
        self.site = site  # the place in the user's code
        self.flows = flows  # the positions of the inputs that its cotangent flows back to
        self.age = next(clock)

    @property
    def active(self) -> bool:
        """Whether it depends on a variable."""
        return self.form.active

    def current(self) -> Vertex:
        """Itself. A subclass may stand for a vertex that has yet to be looked up."""
        return self


def binary(op: Operation, reflected: bool = False) -> Callable[..., Array]:
    """The method for `op(x, y)`, or if `reflected` for `op(y, x)`."""

    def method(x: Tracer, y: Operand, frame: FrameType | None = None) -> Array:
        own = x._vertex.current()
        level = own.level
        other: Any
        if isinstance(y, Tracer) and (other := y._vertex.current()).level is level:
            value, form = other.value, other.form
        else:
            other = None
            value, form = level.take(y, own.form)
        if reflected:
            inputs, operands = (other, own), (value, own.value)
            transition = level.transitions[op, form, own.form]
        else:
            inputs, operands = (own, other), (own.value, value)
            transition = level.transitions[op, own.form, form]
        return level.apply(op, inputs, operands, NO_PARAMS, transition, frame or _getframe(1))

    return method


class Tracer:
    """What Python code computes with. A write such as `y[i] = v` points it at a new vertex.

    The nodes that users hold are tracers, with all the rest of an array's methods added.
    """

    __slots__ = ("_vertex",)
    _vertex: Vertex

    __add__, __radd__ = binary(add), binary(add, reflected=True)
    __sub__, __rsub__ = binary(sub), binary(sub, reflected=True)
    __mul__, __rmul__ = binary(mul), binary(mul, reflected=True)
    __truediv__, __rtruediv__ = binary(div), binary(div, reflected=True)

    def __neg__(self) -> Array:
        return self._apply(neg, (self,), NO_PARAMS, _getframe(1))

    def _apply(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        """`op(*operands, **params)`, where this is the first tracer among the operands."""
        if len(operands) == 1:
            own = self._vertex.current()
            transition = own.level.transitions[op, own.form]
            return own.level.apply(op, (own,), (own.value,), params, transition, frame)
        if len(operands) == 2 and not params:
            reflected = operands[0] is not self
            return binary(op, reflected)(self, operands[not reflected], frame)
        return self._vertex.level.apply_general(op, operands, params, frame)


class Level:
    """What operations mean for some tracers. Each transform that is running has a level.

    Levels nest. An operation belongs to the innermost level among its operands, to which the
    tracers of outer levels are plain data. It computes its value by applying the operation again,
    to those. That is all there is to higher derivatives.
    """

    tracers: ClassVar[tuple[type[Tracer], type[Tracer]]] = Tracer, Tracer  # with axes, and without
    transitions: Transitions = ALWAYS_GENERAL
    depth: float  # greater for a level that was entered later

    def take(self, data: Operand, beside: Form) -> tuple[Operand, Form]:
        """What to compute with, and its form, for an operand that has no vertex on this level."""
        return data, OPAQUE

    def apply(
        self,
        op: Operation,
        inputs: Inputs,
        operands: tuple[Operand, ...],
        params: Params,
        transition: Transition,
        frame: FrameType,
    ) -> Array:
        """The result of a step that was called from `frame`, and has been taken apart."""
        whole = [node_at(each) if each else operands[at] for at, each in enumerate(inputs)]
        return self.apply_general(op, whole, params, frame)

    detour = apply  # what a subclass does with a step for which the table has no function

    def apply_general(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        """The result of a step on anything but floats and arrays of one dtype, on one level."""
        raise TypeError(f"The core alone cannot apply {op.name} to these operands.")


class Tape(Level):
    """The level of reverse mode: it computes each value, and keeps a vertex for the backward pass.

    `locate` turns a frame into a vertex's site. If `vertices` is a list, each is added to it.
    """

    harmless_kinks = Kinks.ONE  # up to these, the derivative rules are right even at a tie

    def __init__(
        self,
        transitions: Transitions,
        vertices: list[Vertex] | None = None,
        locate: Callable[[FrameType], object] = attrgetter("f_code", "f_lasti"),
    ) -> None:
        self.depth = -next(clock)
        self.transitions = transitions
        self.vertices = vertices
        self.locate = locate

    def leaf(self, op: Operation, value: Operand, site: object = None) -> Array:
        """A tracer for a `VARIABLE` or a `CONSTANT`. Nothing else may hold `value`."""
        table = self.transitions
        data = table.numbers.get(value, NUMBER) if type(value) is float else table.form_of(value)
        vertex = Vertex(op, (), (), NO_PARAMS, value, self, table[op, data][1], site)
        if self.vertices is not None:
            self.vertices.append(vertex)
        tracer = self.tracers[data.scalar]()
        tracer._vertex = vertex
        return tracer

    def take(self, data: Operand, beside: Form) -> tuple[Operand, Form]:
        if type(data) is int or type(data) is float:
            return data, self.transitions.numbers.get(data, NUMBER)
        if type(data) is ndarray and data.ndim and data.nbytes <= LARGE:
            # A copy, since the user may refill the array before the backward pass reads it.
            return data.copy("K"), self.transitions.form_of(data)
        if type(data) is float64 and beside.dtype is FLOAT64:  # a float would not widen a float32
            return float(data), self.transitions.form_of(data)
        if isinstance(data, Tracer) and (vertex := vertex_of(data)).level.depth < self.depth:
            return node_at(vertex), self.transitions.form_of(data)  # a copy, for the same reason
        return data, OPAQUE

    def apply(
        self,
        op: Operation,
        inputs: Inputs,
        operands: tuple[Operand, ...],
        params: Params,
        transition: Transition,
        frame: FrameType,
    ) -> Array:
        compute, form, flows, stabilise = transition
        if compute is None:
            return self.detour(op, inputs, operands, params, transition, frame)
        if stabilise and (stable := stabilise(self, op, inputs, operands, frame)) is not None:
            return stable
        try:
            value = compute(*operands, **params) if params else compute(*operands)
        except Exception as error:
            value = self.recover(error, op, operands)
        if type(value) is not form.type:  # a sum, say, may give an array or a scalar
            form = form_like(form, type(value), value.dtype, not value.shape)
            if form.type is float or (form.scalar and type(value) is ndarray):
                value = float(value) if form.type is float else value[()]
        vertex = Vertex(op, inputs, operands, params, value, self, form, self.locate(frame), flows)
        if self.vertices is not None:
            self.vertices.append(vertex)
        tracer = self.tracers[form.scalar]()
        tracer._vertex = vertex
        return tracer

    def recover(self, error: Exception, op: Operation, operands: Sequence[Operand]) -> Array:
        """Python's floats raise at `1 / 0` and `log(-1)`. Give inf or NaN there, as NumPy does."""
        floats = op.scalar and all(type(each) in (float, int) for each in operands)
        if floats and isinstance(error, ArithmeticError | ValueError):
            return quietly(op.forward, *map(float64, operands))
        raise error

    def differentiate(
        self, root: Vertex, seed: Operand, vertices: list[Vertex], keep: bool, failed: bool
    ) -> dict[Vertex, Operand]:
        """The backward pass of a graph that may be at a tie, or whose plain pass has `failed`."""
        raise ArithmeticError("The core alone differentiates only smooth and finite functions.")


def node_at(vertex: Vertex) -> Array:
    """A new tracer that points at `vertex`."""
    tracer = vertex.level.tracers[not getattr(vertex.value, "shape", ())]()
    tracer._vertex = vertex
    return tracer


def vertex_of(tracer: Tracer) -> Vertex:
    """The vertex that a tracer stands for now."""
    return tracer._vertex.current()


def shape_of(value: Operand) -> Shape:
    """The shape of an array, a tracer or a Python number."""
    return getattr(value, "shape", ())


def dtype_of(value: Operand) -> DType:
    """The dtype of an array, a tracer or a Python float."""
    return getattr(value, "dtype", FLOAT64)


# NumPy keeps its floating-point warnings in a context variable. This finds it, and its "off" value.
_silent = Context()
_silent.run(np.seterr, all="ignore")
((_WARNINGS, _OFF),) = _silent.items()


def quietly(function: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """Call `function` with NumPy's warnings off, since microgrid gives one of its own.

    It runs in a copy of the context, so there is nothing to undo, even after Ctrl-C.
    """
    context = copy_context()
    context.run(_WARNINGS.set, _OFF)
    return context.run(function, *args, **kwargs)
