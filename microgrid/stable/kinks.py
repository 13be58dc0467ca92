"""Where a graph sits exactly on a kink or a tie, and whether the usual rule may be wrong there.

At a kink the derivative rules give the mean of the two sides, which for a lone `abs` or `maximum`
is right whenever the whole function is smooth. At first order it can be wrong only

- beside a comparison of the same value, as in `where(z >= 0, ...)` with `abs(z)`,
- beside another kink in the same value, if one is inside the other or is one-sided, like `relu`,
- in the eigenvectors of equal eigenvalues.

So a ReLU network or an L1 penalty is not looked at. At higher orders, any kink may be wrong.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import FrameType

import numpy as np

from ..graph.arrays import Array, Operand, Rule, is_array, is_number, shape_of
from ..graph.hooks import hooks
from ..graph.level import Reverse
from ..graph.node import Handle, detach, node_at
from ..graph.operation import Operation
from ..graph.vertex import Vertex, clock
from ..ops import reducing
from ..ops.arithmetic import absolute, copysign, fabs, heaviside, hypot, power, sign, sqrt, sub
from ..ops.factorisations import eigh, svd
from ..ops.indexing import getitem, setitem
from ..ops.norms import norm
from ..ops.reducing import reduce_max, reduce_min, restored
from ..ops.selecting import fmax, fmin, maximum, minimum, relu
from ..ops.sorting import partition, sort
from ..ops.statistics import std
from ..origins.ground import GROUND
from ..origins.notes import Comparison, note_tested, notes_of
from ..origins.sites import is_library

DEPTH = 8  # functions of one operand that are looked through, to see if two values are the same
EQUAL_WITHIN = 1000  # units of rounding in the largest eigenvalue, to which the others are known
CLOSE_POWER = 0.6  # of the rounding. Eigenvectors of values so close keep only 0.4 of their digits
MOST_PARTNERS = 4  # earlier kinks in the same value that each one is compared with


Beside = dict[Vertex, tuple[Vertex, Comparison]]  # for a kink, a vertex and its comparison


def _tied_extremes(out: Array, x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    return np.sum(x == restored(out, x, axis, keepdims), axis) > 1


def _tied_neighbours(out: Array, x: Array, **settings: object) -> Array:
    return np.diff(np.sort(x)) == 0


def _tied_eigenvalues(out: Array, a: Array, **settings: object) -> Array:
    return _are_close(out[..., 0, :])


def _tied_singular_values(out: Array, a: Array, **settings: object) -> Array:
    values = np.linalg.svd(a, compute_uv=False)
    return _are_close(np.concatenate([values, 0 * values[..., :1]], -1))  # 0 is a kink as well


def _are_close(values: Array) -> Array:
    """Whether neighbours in sorted rows are so close that their vectors are in doubt."""
    eps, size = np.finfo(values.dtype).eps, abs(values)
    noise = EQUAL_WITHIN * eps * reducing.max(size, -1, keepdims=True, initial=0)
    return abs(np.diff(values)) <= noise + eps**CLOSE_POWER * size[..., 1:]


# Where each operation is at a kink, from `(out, *operands, **settings)`.
ENTRYWISE: dict[Operation, Rule] = {
    **dict.fromkeys((absolute, fabs, relu, sign, heaviside), lambda out, x, *rest: x == 0),
    **dict.fromkeys((maximum, minimum, fmax, fmin), lambda out, x, y: x == y),
    copysign: lambda out, x, y: (x == 0) | (y == 0),
}
SPECTRAL: dict[Operation, Rule] = {eigh: _tied_eigenvalues, svd: _tied_singular_values}
KINKS: dict[Operation, Rule] = {
    **ENTRYWISE,
    **SPECTRAL,
    **dict.fromkeys((sqrt, hypot, std), lambda out, *operands, **settings: out == 0),
    **dict.fromkeys((reduce_max, reduce_min), _tied_extremes),
    **dict.fromkeys((sort, partition), _tied_neighbours),
    norm: lambda out, x, order, **settings: out == 0 if order == 2 else x == 0,
    power: lambda out, x, y: False if is_number(y) and y % 1 == 0 else x == 0,
}
_ONE_SIDED = relu, sign, heaviside, copysign  # their rule is not the mean of the two sides


# The latest comparisons that met a tie in graphs built by hand, by the formula that was compared.
# A value that is only compared is no ancestor of the result, and there is no tape to find it on.
_tied_by_hand: deque[tuple[Hashable, Comparison]] = deque(maxlen=MOST_PARTNERS)


def note_comparison(
    level: Reverse, op: Operation, operands: Sequence[Operand], frame: FrameType
) -> None:
    """Note a comparison in the user's code. Its result is plain, and so leaves no vertex."""
    if level is GROUND and not is_library(frame.f_code):
        for node in (each for each in operands if isinstance(each, Handle)):
            note_tested(node._vertex)
    side = {">=": 1, "<": 1, ">": -1, "<=": -1}.get(op.sign)
    if op.name == "signbit":  # it puts 0.0 above zero, and -0.0 below
        side, operands = np.copysign(1, detach(operands[0])), (operands[0], 0)
    if side is None or is_library(frame.f_code):
        return
    one, other = (
        x._vertex if isinstance(x, Handle) and x._vertex.level is level else x for x in operands
    )
    if type(one) is not Vertex or (type(other) is Vertex and other.age < one.age):
        one, other, side = other, one, -side
    other = other if type(other) is Vertex else hooks.snapshot(detach(other))
    # Nothing else may use this `x[0]`, so the note goes on `x`.
    index = one.settings if _is_slice(one) and type(other) is not Vertex else None
    noted = one.inputs[0] or one if index else one
    notes = notes_of(noted)
    if one is not other:
        # A variable outlives its graphs, so only its latest comparisons are kept.
        notes.comparisons = notes.comparisons or deque(maxlen=2 * node_at(noted).size + 2)
        notes.comparisons.append(Comparison(side, other, next(clock), index))
        by_hand = level is GROUND and not index and one.inputs and is_number(other)
        if by_hand and np.any(gap(one, notes.comparisons[-1]) == 0):
            _tied_by_hand.append((_without_vertices(_identity(one)), notes.comparisons[-1]))


def anywhere(masks: Iterable[Array]) -> bool:
    """Whether any entry of any of `masks` is set. A compiled program checks that on each call."""
    count = sum(np.count_nonzero(mask) if is_array(mask) else np.sum(mask) for mask in masks)
    return count._vertex.level.is_nonzero(count) if isinstance(count, Handle) else bool(count)


def at_kink(vertex: Vertex) -> Array:
    """Which entries are at a kink."""
    return KINKS[vertex.op](detach(vertex.value), *map(detach, vertex.operands), **vertex.settings)


def gap(
    vertex: Vertex, comparison: Comparison, value_of: Rule = lambda vertex: vertex.value
) -> Array:
    """How far `vertex` is to the comparison's side of what it was compared with."""
    other = comparison.other
    other = value_of(other) if type(other) is Vertex else other
    return comparison.side * sub(detach(value_of(vertex)), detach(other))


def comparisons_beside(kinks: list[Vertex], vertices: list[Vertex]) -> Beside:
    """For each of `kinks`, the nearest comparison of the same value, and the vertex compared."""
    nearest: dict[Hashable, tuple[int, Vertex, Comparison]] = {}
    tied = dict(_tied_by_hand.copy()) if _tied_by_hand and vertices[0].level is GROUND else None
    for noted in vertices:
        twin = tied and tied.get(_without_vertices(_identity(noted)))
        for comparison in (noted.notes and noted.notes.comparisons) or ([twin] if twin else ()):
            index = comparison.part
            vertex = getitem(node_at(noted), **index)._vertex if index else noted
            if _may_select(vertex, comparison, vertices):
                both = type(comparison.other) is Vertex and comparison.other.active
                values = [_pair(vertex, comparison.other)] if both else _values_under(vertex)
                for depth, value in enumerate(values):
                    if value not in nearest or depth < nearest[value][0]:
                        nearest[value] = depth, vertex, comparison
    found = {}
    for kink in (each for each in kinks if nearest and each.op in ENTRYWISE):
        value = next((each for each in _values_in(kink) if each in nearest), None)
        if value is not None:
            found[kink] = nearest[value][1:]
    return found


def _may_select(vertex: Vertex, comparison: Comparison, vertices: list[Vertex]) -> bool:
    """Whether its result can have chosen between formulas, and was not just for an accuracy."""
    shape = shape_of(vertex.value)
    later = (user for user in vertices if user.age < comparison.age)
    return not shape or any(
        shape_of(operand) == shape or (shape_of(operand) and user.op in (getitem, setitem))
        for user in later
        for source, operand in zip(user.inputs, user.operands, strict=True)
        if source is None
    )


def doubtful_ties(kinks: list[Vertex], higher_order: bool) -> Iterator[Array]:
    """Masks of the entries at which the usual rule may be wrong, comparisons apart.

    `kinks` has the newest first.
    """
    seen: dict[Hashable, list[Vertex]] = defaultdict(list)
    for kink in reversed(kinks):
        if higher_order or (kink.op in SPECTRAL and kink.settings["used"]):
            yield at_kink(kink)
        elif kink.op in ENTRYWISE and len(kinks) > 1:
            values = _values_in(kink)
            for other in dict.fromkeys(
                each for value in values for each in seen[value][-MOST_PARTNERS:]
            ):
                if kink.op in _ONE_SIDED or other.op in _ONE_SIDED or other in values:
                    yield at_kink(kink) & at_kink(other)
            for value in (kink, *values):
                seen[value].append(kink)


def _values_in(kink: Vertex) -> list[Hashable]:
    """The values that a kink's operands are functions of, entry by entry, nearest first."""
    sources = [source for source in kink.inputs if source and source.active]
    values = [_pair(*sources)] if len(sources) == 2 else []
    for source in sources:
        values += _values_under(source) if shape_of(source.value) == shape_of(kink.value) else []
    return values


def _values_under(vertex: Vertex) -> list[Hashable]:
    """`vertex`, and then what it is a function of: `2 * z` gives itself and `z`."""
    values: list[Hashable] = []
    while len(values) < DEPTH:
        values.append(_identity(vertex))
        sources = [source for source in vertex.inputs if source and source.active]
        if vertex.op is sub and len(sources) == 2:
            return [*values, _pair(*sources)]
        if not (
            vertex.op.elementwise
            and len(sources) == 1
            and shape_of(sources[0].value) == shape_of(vertex.value)
        ):
            break
        vertex = sources[0]
    return values


def _pair(one: Vertex, other: Vertex) -> Hashable:
    """What `a - b`, `b - a`, `a > b` and `maximum(a, b)` have in common."""
    return frozenset({_identity(one), _identity(other)})


def _identity(vertex: Vertex, depth: int = 2) -> Hashable:
    """What is the same for two vertices that come of writing `x[0]` or `X @ w + b` twice."""
    if not depth or not vertex.inputs or vertex.op in KINKS:
        return vertex
    operands = (
        _identity(source, depth - 1) if source else operand if is_number(operand) else operand.shape
        for source, operand in zip(vertex.inputs, vertex.operands, strict=True)
    )
    return vertex.op, repr(vertex.settings), *operands


def _without_vertices(identity: Hashable) -> Hashable:
    """The same with each vertex's age in its place, so that to keep it keeps no graph."""
    if isinstance(identity, tuple):
        return tuple(map(_without_vertices, identity))
    return identity.age if type(identity) is Vertex else identity


def _is_slice(vertex: Vertex) -> bool:
    return vertex.op is getitem and len(vertex.inputs) == 1
