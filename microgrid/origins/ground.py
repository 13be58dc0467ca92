"""Graphs built by hand, from `mg.variable`: their level, and the gradient of every vertex."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from types import FrameType

import numpy as np

from ..graph.arrays import Array, Operand, Rule, Settings
from ..graph.backward import Gradients, backward, fit
from ..graph.level import Reverse
from ..graph.node import is_finite
from ..graph.operation import Operation
from ..graph.vertex import Vertex, ancestors
from .nonfinite import differentiate, report
from .notes import as_written, is_bypassed, notes_of, written_inputs
from .quiet import quietly
from .sites import locate, warn


class Ground(Reverse):
    """The level that is always open. No transform has switched NumPy's warnings off for it."""

    # Corrects the gradients at kinks and ties. `stable` sets it.
    across_ties: Callable[..., list[Operand]]

    def apply(
        self, op: Operation, operands: Sequence[Operand], settings: Settings, frame: FrameType
    ) -> Array:
        return quietly(Reverse.apply, self, op, operands, settings, frame)


GROUND = Ground(0, locate)
_notes = attrgetter("notes")  # most vertices have none, and this finds that out quickly


def all_gradients(root: Vertex, seed: Operand) -> Gradients:
    """The gradient of every vertex that `root` was written in terms of. Call it `quietly`."""
    return _differentiate(root, seed, ancestors([root]))[0]


def _differentiate(root: Vertex, seed: Operand, vertices: list[Vertex]) -> tuple[Gradients, bool]:
    """`all_gradients`, and whether those of the variables are finite."""
    gradients, finite = differentiate(root, seed, True, vertices)

    def again(copies: dict[Vertex, Vertex]) -> list[Operand]:
        found = differentiate(copies[root], seed, keep=True)[0]
        return [found.get(copies[vertex], rule) for vertex, rule in gradients.items()]

    by_rule = list(gradients.values())
    if (corrected := GROUND.across_ties(root, vertices, by_rule, again)) is not by_rule:
        gradients = dict(zip(gradients, corrected, strict=True))
        finite = all(is_finite(g) for vertex, g in gradients.items() if not vertex.inputs)
    if any(map(_notes, vertices)) and any(as_written(each) is not each for each in vertices):
        _fill_bypassed(root, gradients)
    return gradients, finite


def _fill_bypassed(root: Vertex, gradients: Gradients) -> None:
    """Work out the gradients of the vertices that stable forms go around, as they were written."""
    shares: Gradients = {}

    def written_steps() -> Iterator[Vertex]:
        for vertex in ancestors([root], written_inputs):
            if is_bypassed(vertex) and vertex in shares:
                gradients[vertex] = shares[vertex]
            if vertex in gradients:
                shares[as_written(vertex)] = gradients[vertex]
                yield as_written(vertex)

    backward(written_steps(), shares, _share_if_bypassed)


def _share_if_bypassed(step: Vertex, position: int, g: Operand) -> Operand:
    source = step.inputs[position]
    if not (source and is_bypassed(source) and step.op.has_derivative(position)):
        return None
    # With y = 0 and an `a` that has rounded to 0, the term y*log(a) gives 0 and not 0/0.
    if type(g) is float:  # as NumPy's floats, which do not raise where they overflow
        rule: Rule = step.op.derivatives[position]  # type: ignore[assignment]
        share = rule(np.float64(g), np.float64(step.value), *step.operands, **step.settings)
        share = share if g else np.zeros_like(source.value)[()]
    else:
        share = step.op.derive(step, position, g)
        share = np.where(g == 0, 0, share) if step.op.elementwise else share
    return fit(share, source.value)


def set_grads(root: Vertex, seed: Operand) -> None:
    """Set `.grad` on every vertex under `root`. Call it `quietly`."""
    vertices = ancestors([root])
    gradients, finite = _differentiate(root, seed, vertices) if root.active else ({}, True)
    if root.active and not (finite and is_finite(root.value)):
        report(root, seed)
    for vertex, gradient in gradients.items():
        vertex.grad = gradient
    for vertex in vertices:
        if vertex.active and vertex not in gradients:  # it is behind a stop_gradient
            vertex.grad = np.zeros_like(vertex.value)
    if any(map(_notes, vertices)):
        _gather_updates(root, [v for v in vertices if v.notes and v.active and not v.inputs])
    notes_of(root).seed = seed


def _gather_updates(root: Vertex, variables: list[Vertex]) -> None:
    """A variable has a vertex for each value that it was given. The first holds its `.grad`."""
    totals: Gradients = {}
    for vertex in variables:
        first = notes_of(vertex).first or vertex
        totals[first] = totals[first] + vertex.grad if first in totals else vertex.grad
    for first, total in totals.items():
        first.grad = total
    if notes_of(root).seed is not None and any(notes_of(each).outdated for each in variables):
        message = (
            "backward() ran again on a graph whose variables have been updated since, so this is "
            "the gradient at their old values. Compute the loss again after each update."
        )
        warn(RuntimeWarning(message))
