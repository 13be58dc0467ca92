"""The graph again, a little way off a tie, and what its derivatives say of those at the tie."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..arrays.devices import together
from ..arrays.dispatch import Primitive, dispatch
from ..arrays.values import carries_gradient, detach, level_of
from ..graph.backward import ancestors, conform
from ..graph.forms import FLOAT64
from ..graph.operation import VARIABLE, Array, Kinks, Operand, mul
from ..graph.tape import Level, Tracer, Vertex, dtype_of, node_at, shape_of
from ..ops import reducing
from ..ops.shape import cast
from .kinks import (
    COMPARISONS,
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

# How far each variable is moved, for its size. The mean of the two sides is off by about the step
# at worst, and rounding is magnified by one over the step.
STEP = 3e-8
# Second derivatives through eigenvectors magnify it by one over the square of the step.
SPECTRAL_STEP = 3e-5
# Enough to put a kink on one side, and still well above rounding.
PROBING_STEP = 1e-12
DRIFT = 1 / 4  # of the change to the far point: 8 times what smooth sides differ by
NOISE = 1e-6  # of the largest entry: what rounding may leave in an entry at these steps

Copies = dict[Vertex, Vertex]  # each vertex of a graph, and the one that stands for it in a replay


class Side(NamedTuple):
    """Where a replay goes."""

    direction: int  # one of two generic ones
    steps: int
    operand: int  # which of `by_side`'s stands for it


BY_RULE = Side(0, 1, 1)
# Two are the sides proper. The far one shows how much a smooth derivative changes over a step. The
# last two find a derivative that depends on the direction, and yet is the same in opposite ones, as
# the second of `sum(abs(x))**2` is at 0.
SIDES = Side(0, 1, 2), Side(0, -1, 3), Side(0, 64, 4), Side(1, 1, 5), Side(1, 64, 6)

# A derivative that is to be differentiated again. Its operands are its value, the derivative by the
# rule, and one for each of `SIDES`. An outer level replays it as each side, and compares again.
by_side = Primitive(
    "by_side",
    lambda value, *others: value,
    (None, lambda g, out, *operands: g, *[None] * len(SIDES)),
    elementwise=True,
    kinks=Kinks.SEVERAL,
    selects=True,
    inline=True,
)


class Pin(NamedTuple):
    """Values that a kink's operands are held at in a replay, where it is `tied`."""

    tied: Array
    operands: tuple[Operand, ...]  # None for one that is plain data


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
    if not COMPARISONS.keys().isdisjoint(map(_op_of, kinks)):  # a tape also has unused masks
        kinks = [vertex for vertex in ancestors([root]) if vertex.op in suspects]
    kinks = [vertex for vertex in kinks if vertex.op is not by_side and _varies(vertex)]
    masks = {vertex.age for vertex in kinks if vertex.op in COMPARISONS}
    beside = comparisons_beside(kinks, vertices, masks)
    compared = {kink: at_kink(kink) & (gap(*beside[kink]) == 0) for kink in beside}
    pinned = anywhere(compared.values())
    doubtful = nested or anywhere(doubtful_ties(kinks, higher_order))
    if not (pinned or doubtful):
        return by_rule

    def derivatives(side: Side, step: float) -> list[Operand]:
        found = derive(replay(root.level, [root], side, step, probe.unit, pins))
        return [conform(each, model) for each, model in zip(found, by_rule, strict=True)]

    try:
        probe = Probe(root.level, [kink for kink in kinks if kink.op in ENTRYWISE], beside)
        pins = {kink: probe.pin(kink, compared[kink]) for kink in beside if pinned}
        by_rule = derivatives(BY_RULE, 0) if pinned else by_rule
        if not doubtful:
            return by_rule
        # A mask moves with the replay. Python's own branch does not, so its kinks stay pinned.
        pins = {kink: pin for kink, pin in pins.items() if beside[kink][1].age not in masks}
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
    rule, plus, minus, far, across, far_across = map(detach, (by_rule, *sides))
    mean, drift = (plus + minus) / 2, DRIFT * abs(far - plus)
    noise = NOISE * _largest(np.where(np.isfinite(mean), abs(mean), 0))
    bounded = abs(plus) <= 2 * abs(far) + noise  # it does not grow as the tie comes nearer
    agree = (abs(plus - minus) <= drift + noise) & bounded
    leeway = drift + DRIFT * abs(far_across - across) + noise
    turned, allowed = (_largest(np.where(agree, x, 0)) for x in (abs(across - plus), leeway))
    # Where the rule is right it is also exact, while the mean has an error of its own.
    wrong = ~(abs(rule - mean) <= drift * (STEP / step))
    value = conform(np.where(agree & (turned <= allowed) & wrong, mean, rule)[()], by_rule)
    is_nested = any(map(carries_gradient, (by_rule, *sides)))
    return by_side(value, by_rule, *sides) if is_nested else value


def _largest(x: Array) -> Array:
    return reducing.max(x, initial=0)


class Probe:
    """How the operands of some kinks move, when the variables move by a tiny step."""

    def __init__(self, tape: Level, kinks: list[Vertex], beside: Beside) -> None:
        compared = [each for vertex, with_ in beside.values() for each in (vertex, with_.other)]
        roots = [*kinks, *(each for each in compared if type(each) is Vertex)]
        self.beside, self.copies = beside, replay(tape, roots, BY_RULE, PROBING_STEP, 1, {})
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


# Building a graph again, in float64, with its variables moved.


def replay(
    tape: Any, roots: list[Vertex], side: Side, step: float, unit: Operand, pins: dict[Vertex, Pin]
) -> Copies:
    """The graph under `roots`, with each variable moved by `step` times its size.

    An entry that is 0 has no size of its own. It takes `unit` times that of its array, or `unit`.
    """
    level, frame = tape.nested(), sys._getframe()
    random = np.random.default_rng(0)  # the same directions in every replay

    def inputs(vertex: Vertex) -> Sequence[Vertex | None]:
        return [vertex.inputs[side.operand]] if vertex.op is by_side else vertex.inputs

    def again(vertex: Vertex) -> Array:
        if vertex.op is VARIABLE:
            move = side.steps * step * _direction(detach(vertex.value), side, unit, random)
            value = _in_float64(vertex.value) + move
            value = float(value) if type(value) is np.float64 else value
            return level.leaf(VARIABLE, value)
        pairs = zip(vertex.inputs, vertex.operands, strict=True)
        operands = [node_at(copies[source]) if source in copies else x for source, x in pairs]
        if not vertex.inputs or (vertex.op in COMPARISONS and not step):
            return vertex.value
        if vertex.op is by_side:
            return operands[side.operand]
        for at, pinned in enumerate(pins[vertex].operands if vertex in pins else ()):
            if pinned is not None:
                operands[at] = operands[at] + np.where(
                    pins[vertex].tied, pinned - detach(operands[at]), 0
                )
        narrows = vertex.op is cast and dtype_of(vertex.value).kind == "f"
        return dispatch(
            vertex.op, operands, {"dtype": FLOAT64} if narrows else vertex.params, frame
        )

    copies: Copies = {}
    for vertex in reversed(ancestors(roots, inputs)):
        result = again(vertex)
        is_own = isinstance(result, Tracer) and level_of(result) is level
        copies[vertex] = (result if is_own else level.constant(_in_float64(result)))._vertex
    return copies


def _in_float64(value: Operand) -> Operand:
    narrow = dtype_of(value).kind == "f" and dtype_of(value) != FLOAT64
    return value.astype(FLOAT64) if narrow else value


def _direction(x: Array, side: Side, unit: Operand, random: np.random.Generator) -> Array:
    shape = shape_of(x)
    signs, lengths = random.choice([-1.0, 1.0], shape), random.uniform(0.5, 1.5, (2, *shape))
    if side.direction:  # neither along the first direction nor against it
        signs = signs * np.resize([1, -1], shape)
    size = np.where(np.isfinite(x), abs(_in_float64(x)), 0)
    largest = reducing.max(size, initial=0)
    size = np.where(size > 0, size, unit * np.where(largest > 0, largest, 1))
    return mul(*together(signs * lengths[side.direction], size))[()]
