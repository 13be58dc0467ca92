"""How the axes of an operation's operands and its result line up, as `einsum` would write it.

A matrix product is `(row, inner), (inner, column) -> (row, column)`. Axes with one label run in
step, so the work can be cut along them. A label that the result lacks is reduced over. An axis
labelled None is needed whole, as the one that is sorted is.

That one statement gives the shape of a result without computing it, the way to split data among
a cluster's workers, and the way to add a batch axis. Each operation has its rule in `axes`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np

from ..arrays.advice import explain_forward
from ..graph.operation import DType, Operand, Operation, Params, Shape
from ..graph.tape import dtype_of, shape_of

Labels: TypeAlias = tuple[Hashable, ...]  # one for each axis of an array
# An index, with `ARRAY` in place of each of its arrays. Those are operands.
Key: TypeAlias = tuple[int | slice | str | EllipsisType | None, ...]
ARRAY = "array"


class Abstract(NamedTuple):
    """All that a rule is told of an operand."""

    shape: Shape
    dtype: DType
    counts: bool  # it is known to be `np.arange(n)`, laid along any one axis


class Axes(NamedTuple):
    """The labels of one use of an operation. An axis of length 1 may be broadcast, as usual."""

    operands: tuple[Labels, ...]
    result: Labels
    shape: Shape  # of the result
    stack: int = 0  # how many of the result's first axes come of broadcasting the operands' first
    join: np.ufunc | None = None  # combines the results for two parts of a reduced axis


# `rule(*forms, **params)`. It gives None where the result's shape depends on the numbers.
AxesRule: TypeAlias = Callable[..., Axes | None]


def line_up(
    op: Operation, operands: Sequence[Operand], params: Params, counters: Container[int] = ()
) -> Axes | None:
    """The labels of `op(*operands, **params)`, or None if only running it would tell.

    Only each operand's `shape` and `dtype` are read. `counters` has the positions of those that are
    known to count, as the first index of `P[np.arange(m), labels]` does.
    """
    rule = elementwise if op.elementwise else op.axes
    if rule is None:
        return None
    forms = [Abstract(shape_of(x), dtype_of(x), at in counters) for at, x in enumerate(operands)]
    try:
        return rule(*forms, **params)
    except (ValueError, IndexError) as error:
        raise explain_forward(error, op, operands)  # noqa: B904


def _numbered(shape: Shape) -> Labels:
    return tuple(range(len(shape)))


def _last(labels: Labels, shape: Shape) -> Labels:
    """The labels of an array that is broadcast against them: shapes line up from the right."""
    return ((None,) * len(shape) + labels)[len(labels) :]


def _require_broadcast(shape: Shape, to: Shape) -> None:
    if np.broadcast_shapes(shape, to) != to:
        raise ValueError(f"shape {shape} cannot be broadcast to {to}")


# Operations on each entry, or on each vector or matrix of a stack.


def stacked(ranks: Sequence[int], core: Callable[..., Shape]) -> AxesRule:
    """The rule of an operation that needs the last `ranks[i]` axes of operand i whole.

    The axes before those are broadcast. `core(*those last axes, **params)` gives the result's.
    """

    def rule(*forms: Abstract, **params: object) -> Axes:
        cuts = [(x.shape, len(x.shape) - rank) for x, rank in zip(forms, ranks, strict=True)]
        if any(cut < 0 for _, cut in cuts):
            raise ValueError("an operand has too few axes")
        stack = np.broadcast_shapes(*(shape[:cut] for shape, cut in cuts))
        last = core(*(shape[cut:] for shape, cut in cuts), **params)
        labels = _numbered(stack)
        operands = (_last(labels, shape[:cut]) + (None,) * len(shape[cut:]) for shape, cut in cuts)
        return Axes(tuple(operands), labels + (None,) * len(last), stack + last, len(stack))

    return rule


def elementwise(*forms: Abstract, **params: object) -> Axes:
    shape = np.broadcast_shapes(*(x.shape for x in forms))
    labels = _numbered(shape)
    return Axes(tuple(_last(labels, x.shape) for x in forms), labels, shape, len(shape))


def product(x: Abstract, y: Abstract) -> Axes:
    """Of `x @ y`. A vector on the left has no rows, and one on the right no columns."""
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-2:][0]:
        raise ValueError("the inner lengths of a matrix product must agree")
    stack = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    rows, columns = x.shape[-2:-1], y.shape[-2:][1:]
    labels, row, column = _numbered(stack), ("row",) * len(rows), ("column",) * len(columns)
    operands = _last((*labels, *row, "inner"), x.shape), _last((*labels, "inner", *column), y.shape)
    return Axes(operands, labels + row + column, stack + rows + columns, len(stack), np.add)


# Operations over the axes that the setting `axis` names.


def _named(axis: int | Shape) -> Shape:
    return axis if isinstance(axis, tuple) else (axis,)


def reduction(join: np.ufunc | None = None) -> AxesRule:
    """The rule of a reduction. One that has no setting `keepdims` keeps them."""

    def rule(x: Abstract, axis: int | Shape, keepdims: bool = True, **params: object) -> Axes:
        labels, gone = _numbered(x.shape), _named(axis)
        kept = [at for at in range(len(labels)) if keepdims or at not in gone]
        result = tuple(None if at in gone else at for at in kept)
        shape = tuple(1 if at in gone else x.shape[at] for at in kept)
        return Axes((labels,), result, shape, join=join)

    return rule


def whole_axis(x: Abstract, axis: int | Shape = -1, **params: object) -> Axes:
    """Of an operation that keeps its operand's shape and needs all of `axis`, as `cumsum` does."""
    whole = [at % len(x.shape) for at in _named(axis)]
    labels = tuple(None if at in whole else at for at in range(len(x.shape)))
    return Axes((labels,), labels, x.shape)


def concatenation(*forms: Abstract, axis: int, ends: Shape) -> Axes:
    first = forms[0].shape
    if len({(*x.shape[:axis], None, *x.shape[axis + 1 :]) for x in forms}) > 1:
        raise ValueError(f"the shapes must agree, except along axis {axis}")
    labels = whole_axis(forms[0], axis).result
    return Axes((labels,) * len(forms), labels, (*first[:axis], ends[-1], *first[axis + 1 :]))


def stacking(*forms: Abstract, axis: int) -> Axes:
    shape, labels = forms[0].shape, _numbered(forms[0].shape)
    if any(x.shape != shape for x in forms):
        raise ValueError("all the arrays must have the same shape")
    result = (*labels[:axis], None, *labels[axis:])
    return Axes((labels,) * len(forms), result, (*shape[:axis], len(forms), *shape[axis:]))


# The same entries in another shape.


def transposition(x: Abstract, axes: Shape) -> Axes:
    if len(axes) != len(x.shape):
        raise ValueError("axes must name each axis once")
    return Axes((_numbered(x.shape),), axes, tuple(x.shape[at] for at in axes))


def reshaping(x: Abstract, shape: Shape) -> Axes:
    """An axis survives if it keeps its length, and the number of entries before it."""
    if math.prod(shape) != math.prod(x.shape) or min(shape, default=0) < 0:
        raise ValueError(f"cannot reshape {math.prod(x.shape)} entries into shape {shape}")
    old, new = ([(math.prod(s[:at]), n) for at, n in enumerate(s)] for s in (x.shape, shape))
    shared = {label for label in old if old.count(label) == new.count(label) == 1}
    before, after = (tuple(each if each in shared else None for each in s) for s in (old, new))
    return Axes((before,), after, shape)


def broadcasting(x: Abstract, shape: Shape) -> Axes:
    _require_broadcast(x.shape, shape)
    labels = _numbered(shape)
    return Axes((_last(labels, x.shape),), labels, shape, len(shape))


# Indexing.


class Selection(NamedTuple):
    """Where `array[key]` takes its entries from, and where it puts its axes."""

    # For each axis of the array: an int, a slice or `ARRAY`, and the result's axis for a slice.
    picks: list[tuple[int | slice | str, int | None]]
    block: range  # the result's axes over which the index arrays run, broadcast together
    shape: Shape


def select(shape: Shape, key: Key, index_shapes: Sequence[Shape]) -> Selection:
    """What `key` picks from an array of `shape`, given the shapes of its arrays of integers."""
    spare = len(shape) - sum(part is not None and part is not ... for part in key)
    if spare < 0 or key.count(...) > 1:
        raise IndexError(f"too many indices for an array of shape {shape}")
    try:
        block = np.broadcast_shapes(*index_shapes)
    except ValueError:
        raise IndexError("the index arrays cannot be broadcast together") from None
    # NumPy puts the block where the arrays stood, or first if they were not side by side. For
    # this, an int counts as an array.
    fancy = [at for at, part in enumerate(key) if part == ARRAY or type(part) is int]
    first = fancy[0] if fancy and fancy[-1] - fancy[0] == len(fancy) - 1 else 0
    picks: list[tuple[int | slice | str, int | None]] = []
    sizes: list[int] = []
    for at, entry in enumerate(key if ... in key else (*key, ...)):
        if at == first:
            start = len(sizes)
            sizes += block
        for part in [slice(None)] * spare if isinstance(entry, EllipsisType) else [entry]:
            if part is None:
                sizes.append(1)
                continue
            size = shape[len(picks)]
            if type(part) is int and not -size <= part < size:
                raise IndexError(f"index {part} is out of bounds for an axis with size {size}")
            picks.append((part, len(sizes) if isinstance(part, slice) else None))
            if isinstance(part, slice):
                sizes.append(len(range(size)[part]))
    return Selection(picks, range(start, start + len(block)), tuple(sizes))


def reading(x: Abstract, *arrays: Abstract, key: Key) -> Axes | None:
    """Of `x[key]`. An axis of `x` keeps its label if all of it is taken, in order."""
    if any(array.dtype == bool for array in arrays):
        return None
    picks, block, shape = select(x.shape, key, [array.shape for array in arrays])
    labels: list[Hashable] = []
    rest = iter(arrays)
    for (part, axis), size in zip(picks, x.shape, strict=True):
        if isinstance(part, slice):
            axis = axis if part.indices(size) == (0, size, 1) else None
        elif part == ARRAY and (array := next(rest)).counts and size == max(array.shape):
            axis = block[array.shape.index(size) - len(array.shape)]
        labels.append(None if axis in labels else axis)
    result = tuple(at if at in labels or at in block else None for at in range(len(shape)))
    indices = (_last(tuple(block), array.shape) for array in arrays)
    return Axes((tuple(labels), *indices), result, shape)


def scattering(x: Abstract, *arrays: Abstract, key: Key, shape: Shape) -> Axes:
    """Of adding `x` into zeros at `key`, which is reading in reverse."""
    read = reading(Abstract(shape, x.dtype, False), *arrays, key=key)
    if read is None:  # by a mask
        return Axes(tuple(_last((), each.shape) for each in (x, *arrays)), _last((), shape), shape)
    whole, *indices = read.operands
    _require_broadcast(x.shape[max(len(x.shape) - len(read.shape), 0) :], read.shape)
    return Axes((_last(read.result, x.shape), *indices), whole, shape, join=np.add)


def writing(x: Abstract, value: Abstract, *arrays: Abstract, key: Key) -> Axes:
    """Of `x[key] = value`. Where an entry is written twice the last stands, so nothing joins."""
    added = scattering(value, *arrays, key=key, shape=x.shape)
    return Axes((added.result, *added.operands), added.result, x.shape)
