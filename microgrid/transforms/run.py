"""One call of the user's function on a level of its own, and the backward passes over that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

from ..arraylike.devices import settle
from ..arraylike.labelled import Labelled, is_labelled, with_labels
from ..arraylike.node import Node
from ..arraylike.operands import floating
from ..arraylike.running import within
from ..graph.arrays import (
    DEVICES,
    NO_SETTINGS,
    Array,
    Operand,
    dtype_of,
    is_array,
    is_on_device,
    namespace,
    shape_of,
    together,
)
from ..graph.backward import Gradients, backward
from ..graph.errors import UnsupportedError
from ..graph.level import Reverse
from ..graph.node import Handle, detach, is_finite, is_weak, node_at
from ..graph.operation import CONSTANT, VARIABLE
from ..graph.vertex import Vertex, ancestors, clock
from ..origins.ground import GROUND
from ..origins.nonfinite import differentiate, report
from ..origins.notes import name_of, notes_of
from ..origins.quiet import quietly
from ..origins.sites import here, instruction_of, locate
from ..stable.replay import Copies
from ..stable.ties import across_ties
from . import trees
from .function import Argnums, positions
from .trees import Tree

Result = TypeVar("Result")


class Recorder(Protocol):
    """What the compiler is told of the backward passes in a function that it is recording."""

    def note(self, root: Vertex, gradients: Gradients, strict: bool) -> None:
        """Take the names from a backward pass. If `strict`, its results must be finite."""

    def require_finite(self, value: Operand) -> None:
        """Have the program give way to a plain call where `value` holds NaN or inf."""


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
_outermost: ContextVar[Run] = ContextVar("outermost")


def on_new_level(body: Callable[[Run], Result], args: Sequence[Any], argnums: Argnums) -> Result:
    """`body(run)`, for a run with variables at `argnums`. Its level ends with it, come what may."""
    run = Run(args, argnums, tape=[])
    level = run.level
    try:
        result = quietly(run.enter, body)
        if level.unchecked:
            settle(level)
        return result
    finally:
        # Ctrl-C cannot come before or between plain assignments. From here on the level takes every
        # operation on a node that the user has kept, and computes it on the value alone.
        level.finished, level.depth = True, math.inf
        tape, level.tape = level.tape or [], None
        for vertex in tape:  # so that such a node does not keep the graph alive
            vertex.inputs = vertex.operands = ()


class Run:
    """The user's arguments with variables at `argnums`, and the level that those are on."""

    def __init__(
        self, args: Sequence[Any], argnums: Argnums, tape: list[Vertex] | None = None
    ) -> None:
        # Only generated code needs the names of what a transform computes.
        self.level = Reverse(-next(clock), locate if recorder.get() else instruction_of, tape)
        self.variables: list[Vertex] = []
        self.args = list(args)
        self.warned = False
        chosen = []
        for position in positions(argnums, len(args)):
            chosen.append(args[position])
            if args[position] is None:
                floating(None, "Differentiation")  # which raises
            self.args[position] = trees.transform(self._variable, args[position], objects=True)
        self.chosen: Tree = chosen[0] if type(argnums) is int else tuple(chosen)

    def _variable(self, given: Any) -> Array:
        value = floating(given, "Differentiation")
        if type(value) is not float and is_array(value):
            value = value.copy("K")
        elif is_weak(value):  # as a variable, a Python float is a float64
            name, value = name_of(value._vertex), value.astype(np.float64)
            notes_of(value._vertex).label = name
        elif isinstance(value, Handle):
            value = _unwrapped(value)
        vertex = Vertex(VARIABLE, (), (), NO_SETTINGS, value, self.level, True, None)
        self.variables.append(vertex)
        if self.level.tape is not None:
            self.level.tape.append(vertex)
        if type(given) is not np.ndarray and type(given) is not float and is_labelled(given):
            return Labelled(node_at(vertex), tuple(given.axes))
        return node_at(vertex)

    def enter(self, body: Callable[[Run], Result]) -> Result:
        """`body(self)`. It runs in a context of its own, so what is set here needs no undoing."""
        _outermost.set(_outermost.get(self))
        return within(self.level, body, self)

    def root(self, result: Any) -> Vertex:
        """The vertex on this level for one array that the function returned."""
        if not isinstance(result, Handle):
            if isinstance(result, tuple | dict):
                raise UnsupportedError(
                    f"The function returned a {type(result).__name__}, not one value ({here()}). "
                    "Pass has_aux=True to return more beside it."
                )
            result = floating(result, "The function's result")
        if isinstance(result, Handle) and result._vertex.level is not self.level:
            result = _unwrapped(result)
        if isinstance(result, Handle) and result._vertex.level is self.level:
            return result._vertex
        if isinstance(result, Handle) and result._vertex.level.depth > self.level.depth:
            raise UnsupportedError(f"The result is a node of another running mg.grad ({here()}).")
        result = floating(result, "The function's result")
        return Vertex(CONSTANT, (), (), NO_SETTINGS, result, self.level, False, here())

    def gradients(self, root: Vertex, seed: Operand, warn: bool = True) -> list[Operand]:
        """The gradient of each variable."""
        recording, tape = recorder.get(), self.level.tape
        vertices = ancestors([root]) if tape is None else tape[::-1]
        settled = None
        if DEVICES and namespace(root.value) is not np:
            seed = together(seed, root.value, numbers=True)[0]
            settled = self._in_one_wait(root, seed, vertices)
        if settled:
            found, finite = settled, True
        else:
            found, finite = differentiate(root, seed, recording is not None, vertices)
        by_rule = _of_each(self.variables, found)

        def again(copies: Copies) -> list[Operand]:
            variables = [copies.get(each, each) for each in self.variables]
            return _of_each(variables, differentiate(copies[root], seed)[0])

        gradients = across_ties(root, vertices, by_rule, again)
        if gradients is not by_rule:
            finite = recording is not None or all(map(is_finite, gradients))
            found.update(zip(self.variables, gradients, strict=True))
        if recording is not None:  # it leaves the warning to a plain call
            recording.note(root, found, warn)
        elif warn and not (finite and (settled or is_finite(root.value))):
            self._warn(root, seed)
        return gradients

    def _in_one_wait(self, root: Vertex, seed: Operand, vertices: list[Vertex]) -> Gradients | None:
        """On a GPU, the gradients, if they and the value are finite. All is asked at once."""
        found = within(self.level, backward, vertices, {root: seed})
        results = [detach(each) for each in (root.value, *found.values())]
        if any(isinstance(each, Handle) for each in results):  # a batch
            return None
        return found if settle(self.level, (np.isfinite(x).all() for x in results)) else None

    def derivatives(self, root: Vertex, take: Callable[[Vertex, list[Vertex]], Array]) -> Array:
        """`take(root, variables)`, such as a Jacobian, with the same care as `gradients` takes."""

        def again(copies: Copies) -> list[Operand]:
            return [take(copies[root], [copies.get(each, each) for each in self.variables])]

        vertices, recording = ancestors([root]), recorder.get()
        (found,) = across_ties(root, vertices, [take(root, self.variables)], again)
        if recording is not None:
            recording.note(root, {}, True)
            recording.require_finite(found)
        elif not (is_finite(found) and is_finite(root.value)):
            self._warn(root, filled(root.value, 1))
        return found

    def _warn(self, root: Vertex, seed: Operand) -> None:
        """Nested transforms give one warning, from the first to meet the trouble."""
        settle(self.level)  # an error may be the cause
        outermost = _outermost.get(self)
        if not outermost.warned:
            outermost.warned = True
            report(root, seed)

    def plain(self, value: Any) -> Any:
        """A result for the caller: an array of its own, or a node if they are differentiating."""
        while isinstance(value, Node):
            vertex = value._vertex
            ended = vertex.level is self.level or vertex.level.finished
            if not ended and (vertex.active or vertex.level is not GROUND):
                return node_at(vertex)
            value = vertex.value
        if type(value) is float:
            return np.float64(value)
        if type(value) is Labelled:
            return with_labels(self.plain(value.values), value.axes)
        if type(value) is not np.ndarray:
            return value.copy() if is_on_device(value) else value
        if value.dtype.hasobject and any(isinstance(entry, Handle) for entry in value.flat):
            return self.plain(floating(value, "A result"))
        return value.copy() if value.ndim else value[()]


def filled(value: Operand, number: int) -> Array:
    """An array of the shape and dtype of `value`, and on its device."""
    return namespace(value).full(shape_of(value), number, dtype_of(value))[()]


def _of_each(variables: list[Vertex], found: Gradients) -> list[Operand]:
    return [
        found[each] if each in found else np.zeros_like(detach(each.value)) for each in variables
    ]


def _unwrapped(value: Array) -> Operand:
    """A node as a handle of its own, or its value if its transform has ended."""
    while isinstance(value, Handle) and value._vertex.level.finished:
        value = value._vertex.value
    return node_at(value._vertex) if isinstance(value, Handle) else value
