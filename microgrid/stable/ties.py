"""Derivatives of a smooth function that is spelled with kinks, at a point that is exactly on one.

`abs(r)**2` is smooth at 0, but the rule for `abs` gives it no curvature there. So where a rule may
be wrong, the graph is replayed a little way off on either side, where there is no tie. If the two
derivatives agree, the function is smooth, and their mean is the answer. If they do not, it has a
true kink, and the rule stands. The user's function is never run again, as it may have effects.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from ..graph.arrays import Array, Operand
from ..graph.backward import fit
from ..graph.node import carries_gradient, detach
from ..graph.vertex import Vertex
from ..ops import reducing
from .kinks import (
    ENTRYWISE,
    KINKS,
    SPECTRAL,
    Beside,
    anywhere,
    at_kink,
    comparisons_beside,
    doubtful_ties,
    gap,
)
from .replay import BY_RULE, SIDES, Copies, Pin, Side, by_side, replay

# How far each variable is moved, for its size. The mean of the two sides is off by about the step
# at worst, and rounding is magnified by one over the step.
STEP = 3e-8
# Second derivatives through eigenvectors magnify it by one over the square of the step.
SPECTRAL_STEP = 3e-5
# Enough to put a kink on one side, and still well above rounding.
PROBING_STEP = 1e-12
DRIFT = 1 / 4  # of the change to the far point: 8 times what smooth sides differ by
NOISE = 1e-6  # of the largest entry: what rounding may leave in an entry at these steps

_AT_FIRST_ORDER = frozenset({*ENTRYWISE, *SPECTRAL, by_side})
_AT_ANY_ORDER = frozenset({*KINKS, by_side})
_op_of = attrgetter("op")

Derive = Callable[[Copies], Sequence[Operand]]


def across_ties(
    root: Vertex, vertices: list[Vertex], by_rule: list[Operand], derive: Derive
) -> list[Operand]:
    """`by_rule`, some derivatives of `root`, corrected wherever the function is smooth.

    `vertices` holds all of its graph, and `derive` takes the same derivatives of a replay.
    """
    higher_order = carries_gradient(root.value)
    suspects = _AT_ANY_ORDER if higher_order else _AT_FIRST_ORDER
    if suspects.isdisjoint(map(_op_of, vertices)):
        return by_rule
    kinks = [vertex for vertex in vertices if vertex.op in suspects]
    nested = by_side in map(_op_of, kinks)
    kinks = [vertex for vertex in kinks if vertex.op is not by_side and _varies(vertex)]
    beside = comparisons_beside(kinks, vertices)
    compared = {kink: at_kink(kink) & (gap(*beside[kink]) == 0) for kink in beside}
    pinned = anywhere(compared.values())
    doubtful = nested or anywhere(doubtful_ties(kinks, higher_order))
    if not (pinned or doubtful):
        return by_rule

    def derivatives(side: Side, step: float) -> list[Operand]:
        found = derive(replay([root], side, step, probe.unit, pins))
        return [fit(each, model) for each, model in zip(found, by_rule, strict=True)]

    try:
        probe = Probe([kink for kink in kinks if kink.op in ENTRYWISE], beside)
        pins = {kink: probe.pin(kink, compared[kink]) for kink in beside if pinned}
        by_rule = derivatives(BY_RULE, 0) if pinned else by_rule
        if not doubtful:
            return by_rule
        spectral = anywhere(at_kink(kink) for kink in kinks if kink.op in SPECTRAL)
        step = SPECTRAL_STEP if spectral else STEP
        # The sides of an inner derivative are already apart, and must stay as they are.
        sides = [derivatives(side, step / 1000 if nested else step) for side in SIDES]
    except np.linalg.LinAlgError:  # the function is not defined on both sides
        return by_rule
    return [_chosen(step, *each) for each in zip(by_rule, *sides, strict=True)]


def _varies(vertex: Vertex) -> bool:
    return any(source and source.active for source in vertex.inputs)


def _chosen(step: float, by_rule: Operand, *sides: Operand) -> Operand:
    """The mean of the sides where they agree and the rule does not, and elsewhere the rule."""
    rule, plus, minus, far, across = map(detach, (by_rule, *sides))
    mean, drift = (plus + minus) / 2, DRIFT * abs(far - plus)
    noise = NOISE * _largest(np.where(np.isfinite(mean), abs(mean), 0))
    bounded = abs(plus) <= 2 * abs(far) + noise  # it does not grow as the tie comes nearer
    agree = (abs(plus - minus) <= drift + noise) & bounded
    turned, allowed = (_largest(np.where(agree, x, 0)) for x in (abs(across - plus), drift + noise))
    # Where the rule is right it is also exact, while the mean has an error of its own.
    wrong = ~(abs(rule - mean) <= drift * (STEP / step))
    value = fit(np.where(agree & (turned <= allowed) & wrong, mean, rule)[()], by_rule)
    is_nested = any(map(carries_gradient, (by_rule, *sides)))
    return by_side(value, by_rule, *sides) if is_nested else value


def _largest(x: Array) -> Array:
    return reducing.max(x, initial=0)


class Probe:
    """How the operands of some kinks move, when the variables move by a tiny step."""

    def __init__(self, kinks: list[Vertex], beside: Beside) -> None:
        compared = [each for vertex, with_ in beside.values() for each in (vertex, with_.other)]
        roots = [*kinks, *(each for each in compared if type(each) is Vertex)]
        self.beside, self.copies = beside, replay(roots, BY_RULE, PROBING_STEP, 1, {})
        # A variable that is 0 has no size to take a step by. It gets the size that moves the kinks
        # by at most 1, so that features in the millions do not carry them far from the tie.
        moves = (_largest(abs(self._move(each))) for kink in kinks for each in kink.inputs if each)
        self.unit = PROBING_STEP / functools.reduce(np.maximum, moves, PROBING_STEP)

    def _value(self, vertex: Vertex) -> Array:
        return detach(self.copies[vertex].value)

    def _move(self, vertex: Vertex) -> Array:
        move = self._value(vertex) - detach(vertex.value)
        return np.where(np.isfinite(move), move, 0)

    def pin(self, kink: Vertex, tied: Array) -> Pin:
        """Hold a kink on the side that a comparison took.

        Python has already followed that side's formula, so the other side's slope is of no use.
        """
        # An operand that moved the wrong way for the comparison is moved the other way instead.
        way = np.sign(gap(*self.beside[kink], self._value))

        def pinned(source: Vertex) -> Array:
            value = detach(source.value)
            return value + way * self._move(source) * np.where(value == 0, self.unit, 1)

        return Pin(tied, tuple(source and pinned(source) for source in kink.inputs))
