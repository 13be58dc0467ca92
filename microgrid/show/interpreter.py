"""Running a graph's steps, and the operations' own derivative rules, on tracers.

A tracer holds an expression and the numbers it comes to. What the expression is, a formula to
read or a variable of a program, is for a subclass to say.
"""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType

import numpy as np

from ..arrays.devices import is_number
from ..arrays.node import NodeLevel
from ..arrays.operands import floating
from ..arrays.values import concrete, level_of
from ..graph import operation
from ..graph.backward import ancestors, backward
from ..graph.operation import CONSTANT, NO_PARAMS, Array, DType, Operand, Operation, Params, Shape
from ..graph.tape import Tracer, Vertex, node_at, quietly, vertex_of
from ..notes import as_written, written_inputs
from ..ops.constant import stop_gradient
from ..ops.elementwise import positive
from ..ops.shape import broadcast, copied
from .algebra import Expression
from .outline import Outline, Step

SAME_FUNCTION = 1e-6  # some ten roundings of a float32
# The operations that SymPy does for itself.
ARITHMETIC: dict[Operation, operation.Rule] = {
    operation.add: operator.add,
    operation.sub: operator.sub,
    operation.mul: operator.mul,
    operation.div: operator.truediv,
    operation.neg: operator.neg,
    **dict.fromkeys((positive, copied, broadcast, stop_gradient), operator.pos),
}


@dataclass(frozen=True)
class Term:
    """An expression, and its numbers. Its shape may be a smaller one that broadcasts to theirs."""

    expression: Expression
    numbers: Array
    size: int = 1  # roughly, the expression's length in characters

    @property
    def shape(self) -> Shape:
        """The shape of the numbers."""
        return np.shape(self.numbers)

    @property
    def dtype(self) -> DType:
        """The dtype of the numbers."""
        return np.asarray(self.numbers).dtype


class TermLevel(NodeLevel):
    """The tracers of one outline. A step's gradient is followed back as far as `ends`."""

    def __init__(self, outline: Outline, ends: set[Vertex]) -> None:
        self.depth = -1
        self.ends, self.written = ends, outline.written
        self.values: dict[Vertex, Term] = {}
        self.following: set[Operation] = set()  # those whose `forward` is running on tracers

    def literal(self, value: Operand) -> Term:
        """Numbers with no name."""
        raise NotImplementedError

    def result(self, op: Operation, terms: list[Term], params: Params, numbers: Array) -> Term:
        """The term for what an operation gives."""
        raise NotImplementedError

    def vjp(self, twin: Vertex, position: int, g: Array) -> Array:
        """What `g`, the gradient of a vertex that holds tracers, gives one of its inputs."""
        raise NotImplementedError

    def accepts(self, inside: Vertex) -> bool:
        """Whether a stable form may be followed, as far as this vertex inside it goes."""
        raise NotImplementedError

    def evaluate_all(self, top: Vertex) -> dict[Vertex, Vertex]:
        """Give a term to each vertex from `top` down to the ends.

        Returns them newest first, with the form that each is read in.
        """
        forms: dict[Vertex, Vertex] = {}

        def inputs(vertex: Vertex) -> set[Vertex | None]:
            forms[vertex] = self._reading(vertex)
            return set(forms[vertex].inputs) - self.ends

        found = ancestors([top], inputs)
        for vertex in reversed(found):
            if vertex not in self.values:
                self.values[vertex] = self.evaluate(vertex, forms[vertex])
        return {vertex: forms[vertex] for vertex in found}

    def _reading(self, vertex: Vertex) -> Vertex:
        """A stable form, if it is accepted and goes around no end. Else the step as written."""
        if as_written(vertex) is vertex:
            return vertex
        inside = ancestors([vertex], lambda each: set(each.inputs) - self.written)
        read = {source for each in inside for source in each.inputs} & self.written
        stops = read | self.ends
        around = ancestors([vertex], lambda each: set(written_inputs(each)) - stops)
        reached = {source for each in around for source in written_inputs(each)} & stops
        return vertex if reached == read and all(map(self.accepts, inside)) else as_written(vertex)

    def evaluate(self, vertex: Vertex, form: Vertex) -> Term:
        """The term for a vertex, from those of its inputs."""
        terms = [self.term(each) for each in self.operands(form)]
        return quietly(self.result, form.op, terms, form.params, as_numbers(vertex.value))

    def pull_back(self, step: Step, gradient: Term) -> dict[Vertex, Term]:
        """What `gradient`, that of `step`, gives to each end that it was computed from."""
        # The backward walk runs over twins of the step's vertices, which hold tracers.
        twins: dict[Vertex | None, Vertex] = {}
        for vertex, form in reversed(self.evaluate_all(step.vertex).items()):
            twin = twins[vertex] = copy.copy(form)
            twin.inputs = tuple(twins.get(source, source) for source in form.inputs)
            twin.operands, twin.value = self.operands(form), self.node(self.values[vertex])
            twin.level = self
        start = {twins[step.vertex]: self.node(gradient)}
        cotangents = quietly(backward, reversed(twins.values()), start, self.vjp)
        return {vertex: self.term(cotangent) for vertex, cotangent in cotangents.items()}

    def operands(self, form: Vertex) -> tuple[Operand, ...]:
        """A tracer for each operand but a plain number, which a rule may branch on."""
        return tuple(
            self.node(self.values[source]) if source else x if is_number(x) else self.constant(x)
            for source, x in zip(form.inputs, form.operands, strict=True)
        )

    def follow(
        self, op: Operation, terms: list[Term], params: Params, numbers: Array
    ) -> Expression:
        """What an operation's `forward` does to tracers, or None if it does not work on them."""
        followed = None
        if op not in self.following:
            self.following.add(op)
            with contextlib.suppress(Exception):  # a user's function may do anything
                term = self.term(op.forward(*map(self.node, terms), **params))
                followed = term.expression if same(term.numbers, numbers) else None
            self.following.remove(op)
        return followed

    def node(self, term: Term) -> Array:
        """A tracer, as a node that the rules can compute with."""
        return node_at(Vertex(CONSTANT, (), (), NO_PARAMS, term, self))

    def term(self, value: Operand) -> Term:
        """The term in a tracer, or one for plain numbers."""
        if isinstance(value, Tracer) and level_of(value) is self:
            return vertex_of(value).value
        return self.literal(concrete(value))

    def constant(self, value: Operand) -> Array:
        return self.node(self.literal(concrete(value)))

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        if op.inline:
            operands = [floating(operand, op.name) for operand in operands]
        terms = [self.term(each) for each in operands]
        numbers = as_numbers(op.forward(*(term.numbers for term in terms), **params))
        return self.node(self.result(op, terms, params, numbers))


def as_numbers(value: Operand) -> Array:
    """A value that divides by 0 as NumPy does, where a Python float would raise."""
    return np.float64(value) if type(value) is float else concrete(value)


def same(x: Array, y: Array) -> bool:
    """Whether two ways to compute one function agree, as they do to rounding even in float32."""
    alike = np.shape(x) == np.shape(y) and not isinstance(x, tuple)  # as np.linalg.slogdet gives
    return alike and np.allclose(x, y, SAME_FUNCTION, 0, equal_nan=True)
