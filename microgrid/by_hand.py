"""Graphs that are built by hand: `mg.variable`, `mg.constant`, and the `.grad` of every node."""

from __future__ import annotations

import heapq
import threading
from collections.abc import Sequence
from operator import attrgetter
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np
from numpy import float64

from .arrays.node import Node
from .arrays.writes import own
from .errors import UnsupportedError
from .graph.backward import Cotangents, ancestors, apply_rule, conform, differentiate
from .graph.operation import CONSTANT, VARIABLE, Array, Kinks, Operand, Operation, Params
from .graph.tape import Vertex, clock, quietly
from .masks import report
from .notes import as_written, written_inputs
from .reverse import Reverse
from .sites import here, locate, warn
from .stable.transitions import StableTransitions

_written, _bypassed, _notes = map(attrgetter, ("written", "bypassed", "notes"))


def variable(value: Any, name: str | None = None, *, requires_grad: bool = True) -> Node:
    """A leaf to differentiate by. Integers and booleans become float64; float32 stays."""
    if not requires_grad:
        raise UnsupportedError(f"For a leaf with no gradient, write mg.constant(value) ({here()}).")
    value = value if type(value) is float else own(value, "mg.variable")
    node = BY_HAND.leaf(VARIABLE, value, locate(_getframe(1)))
    return node if name is None else node.named(name)


def constant(value: Any, name: str | None = None) -> Node:
    """A named leaf with no gradient, for data and labels."""
    value = value if type(value) is float else own(value, "mg.constant")
    node = BY_HAND.leaf(CONSTANT, value, locate(_getframe(1)))
    return node if name is None else node.named(name)


class ByHand(Reverse):
    """The outermost level, which is always open. It keeps no list, so a dropped graph is freed."""

    by_hand = True
    harmless_kinks = Kinks.NONE  # it cannot tell which of its graphs has a comparison

    def __init__(self) -> None:
        super().__init__(StableTransitions(quiet=True), None, locate)
        self.depth = 0
        self.passes = threading.local()  # its `latest` is when this thread last called `backward`

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        return quietly(super().process, op, operands, params, frame)

    def warn(self, root: Vertex, seed: Operand) -> None:
        report(root, seed)

    def backward(self, root: Vertex, seed: Operand) -> None:
        vertices = ancestors([root])
        cotangents = differentiate(self, root, seed, vertices, keep=True) if root.active else {}
        if any(map(_written, cotangents)):
            _fill_bypassed(root, cotangents)
        if root.form.kinks:  # what is behind a stop_gradient has a gradient of 0
            cut_off = (each for each in vertices if each.active and each not in cotangents)
            cotangents |= {each: np.zeros_like(each.value) for each in cut_off}
        for vertex, g in cotangents.items():
            vertex.grad = g
        if any(map(_notes, cotangents)):
            _gather_versions(cotangents, again=root.seed is not None)
        root.seed, self.passes.latest = seed, next(clock)

    def grad_of(self, vertex: Vertex) -> Operand:
        versions = vertex.notes and vertex.notes.versions
        if not versions or versions.grad is None:
            return vertex.grad
        # Once a variable has been updated, its gradient lasts only until the next backward pass.
        # So a step on a loss that does not use the variable leaves it where it is.
        if versions.spent and getattr(self.passes, "latest", 0) < versions.latest:
            return np.zeros_like(versions.grad)
        return versions.grad


BY_HAND = ByHand()


def all_gradients(root: Vertex, seed: Operand) -> Cotangents:
    """The cotangent of every vertex that `root` was written in terms of. Call it `quietly`."""
    cotangents = BY_HAND.differentiate(root, seed, ancestors([root]), keep=True, warn=False)
    _fill_bypassed(root, cotangents)
    return cotangents


def _fill_bypassed(root: Vertex, cotangents: Cotangents) -> None:
    """Add the cotangents of the vertices that stable forms go around, from the steps as written.

    The pass went from `log(a)` straight to `z`. Users still expect `a.grad` to be `1 / a`.
    """
    if any(map(_bypassed, cotangents)):  # then steps other than stable forms use those vertices
        users = list(filter(cotangents.__contains__, ancestors([root], written_inputs)))
    else:
        users = list(filter(_written, cotangents))
    waiting = sorted((user.age, user) for user in users if user is root or not user.bypassed)
    totals: Cotangents = {}
    while waiting:
        vertex = heapq.heappop(waiting)[1]
        g = cotangents[vertex] = totals[vertex] if vertex in totals else cotangents[vertex]
        for position, source in enumerate(vertex.written[1] if vertex.written else vertex.inputs):
            if source and source.bypassed and source.active:
                term = _as_written(vertex, position, g)
                if source in totals:
                    totals[source] = totals[source] + term
                else:
                    totals[source] = term
                    heapq.heappush(waiting, (source.age, source))


def _as_written(vertex: Vertex, position: int, g: Operand) -> Operand:
    """`pull_back` of the step as written. Where `y` is 0, `y * log(a)` gives 0, and never 0 / 0."""
    op, inputs, operands = vertex.written or (vertex.op, vertex.inputs, vertex.operands)
    value = inputs[position].value  # type: ignore[union-attr]
    if type(g) is float is type(value) and op.scalar:
        # NumPy's floats give inf at 1 / 0, where Python's would raise.
        rule: Any = op.derivatives[position]
        return float(rule(float64(g), float64(vertex.value), *operands)) if g else 0.0
    term = apply_rule(as_written(vertex), position, float64(g) if type(g) is float else g)
    if term is None:
        return np.zeros_like(value)[()]
    return conform(np.where(g == 0, 0, term)[()] if op.elementwise else term, value)


def _gather_versions(cotangents: Cotangents, again: bool) -> None:
    """A variable has a vertex for each value that it was given. Its `.grad` is their sum."""
    seen, outdated = set(), False
    for vertex in filter(_notes, cotangents):
        if versions := vertex.notes.versions:
            g, vertex.grad = vertex.grad, None
            versions.grad = versions.grad + g if id(versions) in seen else g
            versions.spent, outdated = False, outdated or vertex.age != versions.latest
            seen.add(id(versions))
    if again and outdated:
        message = (
            "backward() ran again on a graph whose variables have been updated since, so this is "
            "the gradient at their old values. Compute the loss again after each update."
        )
        warn(RuntimeWarning(message))
