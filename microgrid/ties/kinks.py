"""Where a graph sits exactly on a kink or a tie, and whether the usual rule may be wrong there.

At a kink the derivative rules give the mean of the two sides, which for a lone `abs` or `maximum`
is right whenever the whole function is smooth. At first order it can be wrong only

- beside a comparison of the same value, as in `where(z >= 0, ...)` with `abs(z)`,
- beside another kink in the same value, if one is inside the other or is one-sided, as `relu` and
  a mask are,
- in the eigenvectors of equal eigenvalues.

So a ReLU network or an L1 penalty is not looked at. At higher orders, any kink may be wrong.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from ..arrays.devices import is_number, is_on_device, together
from ..arrays.dispatch import FUNCTIONS
from ..arrays.operands import snapshot
from ..arrays.values import Interpreter, detach, is_array, level_of
from ..graph.operation import Array, Operand, Operation, Rule, sub
from ..graph.tape import Inputs, Tracer, Vertex, node_at, shape_of, vertex_of
from ..notes import Comparison, notes_of
from ..ops import reducing
from ..ops.custom import Custom
from ..ops.elementwise import (
    absolute,
    copysign,
    fabs,
    fmax,
    fmin,
    heaviside,
    hypot,
    maximum,
    minimum,
    power,
    relu,
    sign,
    sqrt,
)
from ..ops.factorisations import eigh, svd
from ..ops.indexing import getitem, setitem
from ..ops.linalg import norm
from ..ops.reducing import reduce_max, reduce_min, restored
from ..ops.shape import reshape
from ..ops.sorting import partition, sort
from ..ops.statistics import std

DEPTH = 8  # functions of one operand that are looked through, to see if two values are the same
EQUAL_WITHIN = 1000  # units of rounding in the largest eigenvalue, to which the others are known
CLOSE_POWER = 0.6  # of the rounding. Eigenvectors of values so close keep only 0.4 of their digits
MOST_PARTNERS = 4  # earlier kinks in the same value that each one is compared with


Beside = dict[Vertex, tuple[Vertex, Comparison]]  # for a kink, a vertex and its comparison


def _tied_extremes(out: Array, x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    return np.sum(x == restored(out, x, axis, keepdims), axis) > 1


def _tied_neighbours(out: Array, x: Array, **params: object) -> Array:
    return np.diff(np.sort(x)) == 0


def _tied_eigenvalues(out: Array, a: Array, **params: object) -> Array:
    return _are_close(out[..., 0, :])


def _tied_singular_values(out: Array, a: Array, **params: object) -> Array:
    values = np.linalg.svd(a, compute_uv=False)
    return _are_close(np.concatenate([values, 0 * values[..., :1]], -1))  # 0 is a kink as well


def _are_close(values: Array) -> Array:
    """Whether neighbours in sorted rows are so close that their vectors are in doubt."""
    eps, size = np.finfo(values.dtype).eps, abs(values)
    noise = EQUAL_WITHIN * eps * reducing.max(size, -1, keepdims=True, initial=0)
    return abs(np.diff(values)) <= noise + eps**CLOSE_POWER * size[..., 1:]


# Where each operation is at a kink, from `(out, *operands, **params)`.
COMPARISONS: dict[Operation, Rule] = {
    FUNCTIONS[function]: lambda out, x, y=0: x == y
    for function in (np.less, np.less_equal, np.greater, np.greater_equal, np.signbit)
}
ENTRYWISE: dict[Operation, Rule] = {
    **COMPARISONS,
    **dict.fromkeys((absolute, fabs, relu, sign, heaviside), lambda out, x, *rest: x == 0),
    **dict.fromkeys((maximum, minimum, fmax, fmin), lambda out, x, y: x == y),
    copysign: lambda out, x, y: (x == 0) | (y == 0),
}
SPECTRAL: dict[Operation, Rule] = {eigh: _tied_eigenvalues, svd: _tied_singular_values}
KINKS: dict[Operation, Rule] = {
    **ENTRYWISE,
    **SPECTRAL,
    **dict.fromkeys((sqrt, hypot, std), lambda out, *operands, **params: out == 0),
    **dict.fromkeys((reduce_max, reduce_min), _tied_extremes),
    **dict.fromkeys((sort, partition), _tied_neighbours),
    norm: lambda out, x, order, **params: out == 0 if order == 2 else x == 0,
    power: lambda out, x, y: False if is_number(y) and y % 1 == 0 else x == 0,
}
_ONE_SIDED = {
    relu,
    sign,
    heaviside,
    copysign,
    *COMPARISONS,
}  # their rule is not the mean of the two sides


def note_comparison(
    tape: Interpreter, op: Operation, inputs: Inputs, operands: Sequence[Operand], age: int
) -> bool:
    """Note one of the user's comparisons on the value compared, and say whether it may be tied."""
    side: Operand = {">=": 1, "<": 1, ">": -1, "<=": -1}.get(op.sign)
    if side is None:  # `signbit` puts 0.0 above zero, and -0.0 below
        side, inputs, operands = (
            np.copysign(1, detach(operands[0])),
            (*inputs, None),
            (*operands, 0),
        )
    one, other = (source or x for source, x in zip(inputs, operands, strict=True))
    if type(one) is not Vertex or (type(other) is Vertex and other.age < one.age):
        one, other, side = other, one, -side
    x, y = map(detach, operands)
    # A batch or a recording has no numbers to look at yet, and a GPU's would have to be waited for.
    unknown = any(isinstance(each, Tracer) or is_on_device(each) for each in (x, y))
    tied = one is not other and (unknown or bool(np.any(x == y)))
    if tied or (tape.by_hand and is_number(other)):  # a derivation names the masks that it shows
        note = Comparison(side, other if type(other) is Vertex else snapshot(detach(other)), age)
        _keep(one, note)
        # By hand there is no tape, and so no way to find an `x[0]` or `X @ w` that only a branch
        # has used. So the value that it was made from gets the note too, and the way to make it.
        while tied and tape.by_hand and type(other) is not Vertex and len(note.steps) < DEPTH:
            sources = [source for source in one.inputs if source and source.active]
            if len(sources) != 1 or one.op in KINKS or isinstance(one.op, Custom):
                break
            pairs = zip(one.inputs, one.operands, strict=True)
            step = one.op, tuple(None if s is sources[0] else x for s, x in pairs), one.params
            one, note = sources[0], note._replace(steps=(step, *note.steps))
            _keep(one, note)
    return tied


def _keep(vertex: Vertex, comparison: Comparison) -> None:
    """A variable outlives its graphs, so only its latest comparisons are kept."""
    notes = notes_of(vertex)
    notes.comparisons = notes.comparisons or deque(maxlen=2 * node_at(vertex).size + 2)
    notes.comparisons.append(comparison)


def _compared(noted: Vertex, comparison: Comparison) -> Vertex:
    """The vertex that was compared, or one that is made in the same way."""
    node = node_at(noted)
    for op, operands, params in comparison.steps:
        node = op(*(node if x is None else x for x in operands), **params)
    return vertex_of(node)


def comparisons_beside(kinks: list[Vertex], vertices: list[Vertex], masks: set[int]) -> Beside:
    """For each of `kinks`, the nearest comparison of the same value, and the vertex compared.

    `masks` has the ages of the masks that the result depends on.
    """
    nearest: dict[Hashable, tuple[int, Vertex, Comparison]] = {}
    for noted in vertices:
        for comparison in (noted.notes and noted.notes.comparisons) or ():
            vertex = _compared(noted, comparison)
            if comparison.age in masks or _may_select(vertex, comparison, vertices):
                both = type(comparison.other) is Vertex and comparison.other.active
                values = [_pair(vertex, comparison.other)] if both else _values_under(vertex)
                for depth, value in enumerate(values):
                    if value not in nearest or depth < nearest[value][0]:
                        nearest[value] = depth, vertex, comparison
    found = {}
    for kink in (each for each in kinks if each.op in ENTRYWISE and each.op not in COMPARISONS):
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


def anywhere(masks: Iterable[Array]) -> bool:
    """Whether any entry of any of `masks` is set. A compiled program checks that on each call."""
    count = sum(np.count_nonzero(mask) if is_array(mask) else np.sum(mask) for mask in masks)
    return level_of(count).is_nonzero(count) if isinstance(count, Tracer) else bool(count)


def at_kink(vertex: Vertex) -> Array:
    """Which entries are at a kink."""
    return KINKS[vertex.op](detach(vertex.value), *map(detach, vertex.operands), **vertex.params)


def gap(
    vertex: Vertex, comparison: Comparison, value_of: Rule = lambda vertex: vertex.value
) -> Array:
    """How far `vertex` is to the comparison's side of what it was compared with."""
    other = comparison.other
    other = value_of(other) if type(other) is Vertex else other
    return comparison.side * sub(*together(detach(value_of(vertex)), detach(other)))


def doubtful_ties(kinks: list[Vertex], higher_order: bool) -> Iterator[Array]:
    """Masks of the entries at which the usual rule may be wrong, comparisons apart.

    `kinks` has the newest first.
    """
    seen: dict[Hashable, list[Vertex]] = defaultdict(list)
    for kink in reversed(kinks):
        if (higher_order and kink.op not in COMPARISONS) or (
            kink.op in SPECTRAL and kink.params["used"]
        ):
            yield at_kink(kink)
        elif kink.op in ENTRYWISE and len(kinks) > 1:
            values = _values_in(kink, moved=True)
            for other in dict.fromkeys(
                each for value in values for each in seen[value][-MOST_PARTNERS:]
            ):
                if kink.op in _ONE_SIDED or other.op in _ONE_SIDED or other in values:
                    one, two = at_kink(kink), at_kink(other)
                    yield one & two if shape_of(one) == shape_of(two) else np.any(one) & np.any(two)
            for value in (kink, *values):
                seen[value].append(kink)


def _values_in(kink: Vertex, moved: bool = False) -> list[Hashable]:
    """The values that a kink's operands are functions of, entry by entry, nearest first."""
    sources = [source for source in kink.inputs if source and source.active]
    values = [_pair(*sources)] if len(sources) == 2 else []
    for source in sources:
        if shape_of(source.value) == shape_of(kink.value):
            values += _values_under(source, moved)
    return values


def _values_under(vertex: Vertex, moved: bool = False) -> list[Hashable]:
    """`vertex`, and then what it is a function of: `2 * z` gives itself and `z`.

    If entries may be `moved`, so does `z[:, None]`.
    """
    values: list[Hashable] = []
    while len(values) < DEPTH:
        values.append(_identity(vertex))
        sources = [source for source in vertex.inputs if source and source.active]
        if vertex.op is sub and len(sources) == 2:
            return [*values, _pair(*sources)]
        if len(sources) != 1:
            break
        old, new = shape_of(sources[0].value), shape_of(vertex.value)
        reshapes = moved and vertex.op in (reshape, getitem) and math.prod(old) == math.prod(new)
        if not (vertex.op.elementwise if old == new else reshapes):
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
    return vertex.op, repr(vertex.params), *operands
