"""A recorded graph, run again: with one node moved, or with rounding errors of our own making."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.node import starting_gradient
from ..graph.arrays import shape_of
from ..graph.backward import Gradients, fit
from ..graph.vertex import Vertex, ancestors
from ..ops.arithmetic import div, mul
from ..ops.custom import Custom
from ..ops.exponential import expm1, log_sigmoid, sigmoid, softplus, tanh
from ..ops.reducing import log_softmax, logsumexp, softmax
from ..origins.ground import all_gradients
from ..origins.notes import as_written, is_bypassed, written_inputs

# The textbook derivatives of these subtract from 1, as `a - y` and `1 - a**2` do.
_SATURATING = {sigmoid, log_sigmoid, softplus, tanh, expm1, softmax, log_softmax, logsumexp}


def altered(step: Vertex, values: dict[Vertex, Any]) -> Vertex:
    """A copy of `step` that reads its inputs from `values`, where they are there."""
    step = copy.copy(step)
    operands = (
        values.get(source, operand) if source else operand
        for source, operand in zip(step.inputs, step.operands, strict=True)
    )
    step.operands = tuple(np.float64(each) if type(each) is float else each for each in operands)
    return step


def forward(step: Vertex) -> Any:
    """The value that a step's operands give."""
    return step.op.forward(*step.operands, **step.settings)


def cancellation(step: Vertex, position: int, g: Any, noise: Callable[[Any], Any]) -> Any:
    """How a rule such as `1 - out**2` feels the rounding of `out`. A jump is no rounding."""
    rounded = copy.copy(step)
    rounded.value = step.value + noise(step.value)
    gap = step.op.derive(rounded, position, g) - step.op.derive(step, position, g)
    return np.where(abs(gap) < 1e-4 * np.max(abs(g), initial=0), gap, 0)


class Replay:
    """The graph under `root`. `vertices` holds it newest first, as written and as stabilised."""

    def __init__(self, root: Vertex) -> None:
        self.root = root
        self.vertices = ancestors([root], lambda each: (*each.inputs, *written_inputs(each)))
        self.has_custom = any(isinstance(each.op, Custom) for each in self.vertices)

    @functools.cached_property
    def gradients(self) -> Gradients:
        """microgrid's gradient of each vertex."""
        return all_gradients(self.root, starting_gradient(self.root.value))

    @functools.cached_property
    def counts(self) -> list[int]:
        """The lengths of axes that the graph divides by: what the course calls m."""
        lengths = {size for each in self.vertices for size in shape_of(each.value) if size > 1}
        divisors = [
            abs(float(operand)) ** (1 if each.op is div else -1)
            for each in self.vertices
            if each.op in (div, mul)
            for operand in each.operands
            if not shape_of(operand) and abs(operand) > 1e-12
        ]
        ratios = ((size, divisor / size) for divisor in divisors for size in sorted(lengths))
        near = [(round(r), size) for size, r in ratios if min(abs(r - 1), abs(r - 2)) < 1e-6]
        return list(dict.fromkeys(size for _, size in sorted(near)))  # m, before the m of 1/(2m)

    def function_of(self, target: Vertex) -> Callable[[np.ndarray], float]:
        """The result as a function of one vertex's entries. It uses no derivative rule."""
        moved, around = {target}, {target} if is_bypassed(target) else set()
        plan = []
        for vertex in reversed(self.vertices):
            # A stable form that goes around the target would not feel it move.
            felt = not around.isdisjoint(written_inputs(vertex))
            step = as_written(vertex) if felt else vertex
            if not moved.isdisjoint(step.inputs):
                moved.add(vertex)
                around.update([vertex] if felt and is_bypassed(vertex) else [])
                plan.append((vertex, step))

        def result(entries: np.ndarray) -> float:
            values: Gradients = {target: entries.reshape(shape_of(target.value))[()]}
            for vertex, step in plan:
                values[vertex] = forward(altered(step, values))
            return float(np.sum(({self.root: self.root.value} | values)[self.root]))

        return result

    def shares(self, target: Vertex) -> list[tuple[Vertex, Any]]:
        """What each use of `target` adds to its gradient."""
        return [
            (user, fit(step.op.derive(altered(step, {}), at, self.gradients[user]), target.value))
            for user in self.vertices
            for step in [as_written(user) if is_bypassed(target) else user]
            for at, source in enumerate(step.inputs)
            if source is target and user in self.gradients and step.op.has_derivative(at)
        ]

    def pulled(self, given: Gradients, noise: Callable[[Any], Any] = np.zeros_like) -> Gradients:
        """The gradients that follow from those `given`, if each result is off by `noise(it)`."""
        values: dict[Vertex, Any] = {}
        steps = []
        for vertex in reversed(self.vertices):
            step = altered(vertex, values)
            if vertex.inputs and vertex.active:
                step.value = forward(step)  # exact, for the rules that test `x == out`
                values[vertex] = step.value + noise(step.value)
                steps.append((vertex, step))
        found = {self.root: np.ones_like(self.root.value)[()]}
        for vertex, step in reversed(steps):
            g: Any = given.get(vertex, found.get(vertex))
            for at, source in enumerate(step.inputs if g is not None else ()):
                if source and source.active and step.op.has_derivative(at):
                    share = step.op.derive(step, at, g)
                    if isinstance(step.op, Custom):
                        share = share + cancellation(step, at, g, noise)
                    share = np.where(np.isfinite(share), share + noise(share), 0)
                    if step.op in _SATURATING:
                        share = share + noise(np.full_like(share, np.max(abs(g), initial=0)))
                    found[source] = found.get(source, 0) + fit(share[()], source.value)
        return found
