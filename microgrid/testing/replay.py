"""A recorded graph, run again: with one value moved, or with imitated rounding errors."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping

import numpy as np

from ..arrays.node import starting_gradient
from ..by_hand import all_gradients
from ..graph.backward import Cotangents, ancestors, apply_rule, backward, conform
from ..graph.operation import Array, Operand, div, mul
from ..graph.tape import Vertex, shape_of
from ..notes import as_written, written_inputs
from ..ops.constant import stop_gradient
from ..ops.custom import Custom
from ..ops.exponential import exp, expm1, log_sigmoid, logaddexp, sigmoid, softplus, tanh
from ..ops.reducing import log_softmax, logsumexp, softmax
from ..ties.replay import Copies
from .finite_differences import ScalarFunction
from .rounding import MARGIN, MATERIAL, PRECISE, ULPS, Noise, epsilon_of, noises, spread

# The textbook derivatives of these subtract from 1, as `a - y` and `1 - a**2` do. A sigmoid that is
# written out with masks shows only as its `exp`.
SATURATING = {sigmoid, log_sigmoid, softplus, logaddexp, tanh, exp, expm1}
SATURATING |= {softmax, log_softmax, logsumexp}


def altered(step: Vertex, values: Mapping[Vertex | None, Operand]) -> Vertex:
    """A copy of `step` that reads its inputs from `values`, where they are there."""
    step = copy.copy(step)
    operands = map(values.get, step.inputs, step.operands)
    step.operands = tuple(np.float64(each) if type(each) is float else each for each in operands)
    return step


def forward(step: Vertex) -> Array:
    """The value that a step's operands give."""
    return step.op.forward(*step.operands, **step.params)


def cancellation(step: Vertex, position: int, g: Operand, noise: Noise) -> Array:
    """How far the rounding of `out` moves a rule such as `1 - out**2`. Jumps are left out."""
    rounded = copy.copy(step)
    rounded.value = step.value + noise(step.value)
    gap = apply_rule(rounded, position, g) - apply_rule(step, position, g)
    return np.where(abs(gap) < MATERIAL * np.max(abs(g), initial=0), gap, 0)


class Replay:
    """The graph under `root`. `vertices` holds it newest first, as written and as stabilised."""

    def __init__(self, root: Vertex) -> None:
        self.root = root
        self.vertices = ancestors([root], lambda each: (*each.inputs, *written_inputs(each)))
        self.epsilon = epsilon_of(each.value for each in self.vertices if each.active)
        # The steps whose derivative may not be their slope.
        self.custom = [each for each in self.vertices if isinstance(each.op, Custom)]
        stops = (each for each in self.vertices if each.op is stop_gradient)
        self.stops = [each for each in stops if each.inputs[0] and each.inputs[0].active]

    @functools.cached_property
    def gradients(self) -> Cotangents:
        """microgrid's gradient of each vertex. It is empty if a user's rule raises."""
        try:
            return all_gradients(self.root, starting_gradient(self.root.value))
        except Exception:  # differences can do without it
            return {}

    @functools.cached_property
    def counts(self) -> list[int]:
        """The lengths of axes that the graph divides by: what the course calls m."""
        lengths = {size for each in self.vertices for size in shape_of(each.value) if size > 1}
        divisors = [
            abs(np.float64(operand)) ** (1 if each.op is div else -1)
            for each in self.vertices
            if each.op in (div, mul)
            for operand in each.operands
            if not shape_of(operand)
        ]
        multiples = ((times, m) for times in (1, 2) for m in sorted(lengths))  # 1/m, then 1/(2m)
        found = (m for k, m in multiples if any(abs(d / m - k) < PRECISE for d in divisors))
        return list(dict.fromkeys(found))

    def could_give(self, plain: float) -> bool:
        """Whether a plain call that takes these same steps could return `plain`.

        It has no stable forms, so it may differ from the result by any amount. The steps are run
        as they were written, and again with noise to see how far rounding can move them.
        """
        result = float(np.sum(self.root.value))
        if abs(plain - result) <= ULPS * self.epsilon * abs(result) < np.inf:
            return True
        sources: list[Noise] = [np.zeros_like, *noises(self.epsilon)]
        runs = [np.sum(self._run(each, written=True)[0].get(self.root, result)) for each in sources]
        exact, *noisy = runs
        if not np.isfinite([plain, exact]).all():
            return not np.isfinite(plain) and not np.isfinite(runs).all()
        return bool(abs(plain - exact) <= MARGIN * spread([*noisy, result], exact))

    def function_of(self, target: Vertex) -> ScalarFunction:
        """The result as a function of one vertex's entries. It uses no derivative rule."""
        moved, around = {target}, {target} if target.bypassed else set()
        plan = []
        for vertex in reversed(self.vertices):
            # A stable form that bypasses the target does not depend on it. Use the written step.
            bypasses = not around.isdisjoint(written_inputs(vertex))
            step = as_written(vertex) if bypasses else vertex
            if not moved.isdisjoint(step.inputs):
                moved.add(vertex)
                around.update([vertex] if bypasses and vertex.bypassed else [])
                plan.append((vertex, step))

        def result(entries: Array) -> float:
            values: dict = {self.root: self.root.value}
            values[target] = entries.reshape(shape_of(target.value))[()]
            for vertex, step in plan:
                values[vertex] = forward(altered(step, values))
            return float(np.sum(values[self.root]))

        return result

    def contributions(self, target: Vertex) -> list[tuple[Vertex, Operand]]:
        """What each use of `target` adds to its gradient."""
        return [
            (user, conform(apply_rule(altered(step, {}), at, self.gradients[user]), target.value))
            for user in self.users.get(target, ())
            for step in [as_written(user) if target.bypassed else user]
            for at, source in enumerate(step.inputs)
            if source is target and user in self.gradients and step.op.has_derivative(at)
        ]

    @functools.cached_property
    def users(self) -> dict[Vertex | None, list[Vertex]]:
        """The steps that use each active vertex, as written or as stabilised, newest first."""
        found: dict[Vertex | None, list[Vertex]] = {}
        for vertex in self.vertices:
            for source in {*vertex.inputs, *written_inputs(vertex)}:
                if source and source.active:
                    found.setdefault(source, []).append(vertex)
        return found

    def distances(self, start: Vertex) -> dict[Vertex, int]:
        """How many steps after `start` each vertex is, of those that depend on it."""
        found, waiting = {start: 0}, [start]
        for vertex in waiting:  # the list grows as we go
            waiting += (new := [x for x in self.users.get(vertex, ()) if x not in found])
            found |= dict.fromkeys(new, found[vertex] + 1)
        return found

    def _run(
        self, noise: Noise, written: bool = False, skipped: Copies | None = None
    ) -> tuple[dict, Copies]:
        """The forward pass with noise in each result: each vertex's value, and its altered step."""
        values: dict = {}
        steps = {}
        for vertex in reversed(self.vertices):
            if vertex.inputs and vertex.active:
                step = steps[vertex] = altered(as_written(vertex) if written else vertex, values)
                step.value = forward(step)  # without noise, for the rules that test `x == out`
                values[vertex] = step.value + noise(step.value)
                if skipped and vertex in skipped:
                    values[vertex] = values.get(skipped[vertex], skipped[vertex].value)
        return values, steps

    def pull_back(
        self, given: Cotangents, noise: Noise = np.zeros_like, skipped: Copies | None = None
    ) -> Cotangents:
        """The gradients that follow from those `given`, if each result is off by `noise(it)`.

        A vertex that is `skipped` takes the value of the one that it maps to.
        """
        steps = self._run(noise, skipped=skipped)[1]

        def vjp(vertex: Vertex, at: int, g: Operand) -> Operand:
            step, source = steps[vertex], vertex.inputs[at]
            if not source or source in given or not step.op.has_derivative(at):
                return None
            g = np.asarray(g)[()]  # a Python float would raise where NumPy gives inf
            term = apply_rule(step, at, g)
            if isinstance(step.op, Custom):
                term = term + cancellation(step, at, g, noise)
            term = np.where(np.isfinite(term), term + noise(term), 0)
            if step.op in SATURATING:
                term = term + noise(np.full_like(term, np.max(abs(g), initial=0)))
            return conform(term[()], source.value)

        start = {self.root: np.ones_like(self.root.value)[()]} | given
        return backward(reversed(steps), start, vjp, keep=True)
