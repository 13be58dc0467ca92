"""Derivatives of a smooth function that is spelled with kinks, at a point that is exactly on one.

`abs(r)**2` is smooth at 0, but the rule for `abs` gives it no curvature there. So where a rule may
be wrong, the graph is replayed a little way off on either side, where there is no tie. If the two
derivatives agree, the function is smooth, and their mean is the answer. If they do not, it has a
true kink, and the rule stands. The user's function is never run again, as it may have effects.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..graph.arrays import FLOAT64, NO_SETTINGS, Array, Operand, dtype_of, shape_of
from ..graph.backward import fit
from ..graph.level import Reverse
from ..graph.node import Handle, carries_gradient, detach, node_at
from ..graph.operation import VARIABLE, Operation
from ..graph.vertex import Vertex, ancestors, clock
from ..ops.shape import cast
from .kinks import (
    ENTRYWISE,
    KINKS,
    SPECTRAL,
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
PINNING_STEP = 1e-12
# The replays, each as a direction and a number of steps. Two are the sides. The far one shows how
# much a smooth derivative changes over a step. The last finds a derivative that depends on the
# direction, and yet is the same in opposite ones, as the second of `sum(abs(x))**2` is at 0.
SIDES = (0, 1), (0, -1), (0, 64), (1, 1)
DRIFT = 1 / 4  # of the change to the far point: 8 times what smooth sides differ by
NOISE = 1e-6  # of the largest entry: what rounding may leave in an entry at these steps

# A derivative that is to be differentiated again. Its operands are its value, the derivative by the
# rule, and one for each of `SIDES`. An outer level replays it as each side, and compares again.
by_side = Operation(
    "by_side",
    lambda value, *others: value,
    (None, lambda g, out, *operands: g, *[None] * len(SIDES)),
    elementwise=True,
    selects=True,
    inline=True,
)
_AT_FIRST_ORDER = frozenset({*ENTRYWISE, *SPECTRAL, by_side})
_AT_ANY_ORDER = frozenset({*KINKS, by_side})
_op_of = attrgetter("op")

Copies = dict[Vertex, Vertex]  # each vertex of a graph, and the one that stands for it in a replay
Derive = Callable[[Copies], Sequence[Operand]]


class Pin(NamedTuple):
    """Values that put a kink's operands on the side that a comparison took, where it is `tied`."""

    tied: Array
    operands: tuple[Operand, ...]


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
    try:
        pins = _pins(kinks, vertices)
        by_rule = _like(by_rule, derive(_replay([root], 0, (0, 0), pins))) if pins else by_rule
        if not (nested or anywhere(doubtful_ties(kinks, higher_order))):
            return by_rule
        tied = anywhere(at_kink(kink) for kink in kinks if kink.op in SPECTRAL)
        # The sides of an inner derivative are already apart, and must stay as they are.
        step = (SPECTRAL_STEP if tied else STEP) / (1000 if nested else 1)
        sides = [derive(_replay([root], step, side, pins)) for side in SIDES]
    except np.linalg.LinAlgError:  # the function is not defined on both sides
        return by_rule
    return [
        _chosen(*each) for each in zip(by_rule, *(_like(by_rule, x) for x in sides), strict=True)
    ]


def _varies(vertex: Vertex) -> bool:
    return any(source and source.active for source in vertex.inputs)


def _like(by_rule: Sequence[Operand], found: Sequence[Operand]) -> list[Operand]:
    return [fit(each, model) for each, model in zip(found, by_rule, strict=True)]


def _chosen(by_rule: Operand, *sides: Operand) -> Operand:
    """The mean of the sides where they agree and the rule does not, and elsewhere the rule."""
    rule, plus, minus, far, across = map(detach, (by_rule, *sides))
    mean, drift = (plus + minus) / 2, DRIFT * abs(far - plus)
    noise = NOISE * _largest(np.where(np.isfinite(mean), abs(mean), 0))
    bounded = abs(plus) <= 2 * abs(far) + noise  # it does not grow as the tie comes nearer
    agree = (abs(plus - minus) <= drift + noise) & bounded
    any_way = _largest(np.where(agree, abs(across - plus), 0)) <= _largest(
        np.where(agree, drift + noise, 0)
    )
    value = fit(np.where(agree & any_way & ~(abs(rule - mean) <= drift), mean, rule)[()], by_rule)
    return (
        by_side(value, by_rule, *sides) if any(map(carries_gradient, (by_rule, *sides))) else value
    )


def _largest(x: Array) -> Array:
    return np.max(x, initial=0)


def _pins(kinks: list[Vertex], vertices: list[Vertex]) -> dict[Vertex, Pin]:
    """For each kink that is tied beside a comparison, the side that the comparison took.

    Python has already followed that side's formula, so the other side's slope is of no use.
    """
    beside = comparisons_beside(kinks, vertices)
    if not beside:
        return {}
    tied = {kink: at_kink(kink) & (gap(*beside[kink]) == 0) for kink in beside}
    if not anywhere(tied.values()):
        return {}
    compared = [
        each for vertex, comparison in beside.values() for each in (vertex, comparison.other)
    ]
    moved = _replay(
        [*beside, *(each for each in compared if type(each) is Vertex)], PINNING_STEP, SIDES[0], {}
    )

    def value_of(vertex: Vertex) -> Array:
        return detach(moved[vertex].value)

    pins = {}
    for kink in beside:
        # An operand that moved the wrong way for the comparison is moved the other way instead.
        way = np.sign(gap(*beside[kink], value_of))
        operands = [
            source and detach(operand) + way * (value_of(source) - detach(operand))
            for source, operand in zip(kink.inputs, kink.operands, strict=True)
        ]
        pins[kink] = Pin(tied[kink], tuple(operands))
    return pins


def _replay(
    roots: list[Vertex], step: float, side: tuple[int, int], pins: dict[Vertex, Pin]
) -> Copies:
    """The graph again, in float64, with its variables moved by `step` to one of `SIDES`."""
    level, frame = Reverse(-next(clock)), sys._getframe()
    branch = 2 + SIDES.index(side) if side in SIDES else 1

    def inputs(vertex: Vertex) -> Sequence[Vertex | None]:
        return vertex.inputs[branch : branch + 1] if vertex.op is by_side else vertex.inputs

    copies: Copies = {}
    random = np.random.default_rng(0)  # the same directions in every replay
    for vertex in reversed(ancestors(roots, inputs)):
        operands = [
            node_at(copies[source]) if source in copies else operand
            for source, operand in zip(vertex.inputs, vertex.operands, strict=True)
        ]
        if vertex.op is VARIABLE:
            value = _in_float64(vertex.value) + side[1] * step * _direction(
                detach(vertex.value), side[0], random
            )
            value = float(value) if type(value) is np.float64 else value
            copies[vertex] = Vertex(VARIABLE, (), (), NO_SETTINGS, value, level, True, None)
            continue
        if vertex in pins:
            tied, pinned = pins[vertex]
            operands = [
                x if to is None else x + np.where(tied, to - detach(x), 0)
                for x, to in zip(operands, pinned, strict=True)
            ]
        if not vertex.inputs or vertex.op is by_side:
            result = operands[branch] if vertex.inputs else vertex.value
        else:
            narrows = vertex.op is cast and dtype_of(vertex.value).kind == "f"
            result = vertex.op.apply(
                operands, {"dtype": FLOAT64} if narrows else vertex.settings, frame
            )
        is_own = isinstance(result, Handle) and result._vertex.level is level
        copies[vertex] = (result if is_own else level.constant(_in_float64(result)))._vertex
    return copies


def _in_float64(value: Operand) -> Operand:
    return (
        value
        if dtype_of(value) == FLOAT64 or dtype_of(value).kind != "f"
        else value.astype(FLOAT64)
    )


def _direction(x: Array, number: int, random: np.random.Generator) -> Array:
    """The first or the second of two generic directions, in proportion to the entries of `x`."""
    shape = shape_of(x)
    signs, lengths = random.choice([-1.0, 1.0], shape), random.uniform(0.5, 1.5, (2, *shape))
    if number:  # neither along the first direction nor against it
        signs = signs * np.resize([1, -1], shape)
    size = np.where(np.isfinite(x), abs(_in_float64(x)), 0)
    usual = np.where(_largest(size) > 0, _largest(size), 1)
    return (signs * lengths[number] * np.where(size > 0, size, usual))[()]
