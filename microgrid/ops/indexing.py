"""Reading entries, writing them, and joining arrays.

An index is split in two. Its arrays are operands, so that they are kept safe and the compiler can
see them. The rest is the setting `key`, with `ARRAY` where each array goes.
"""

from __future__ import annotations

import itertools
import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays.advice import FOR_BUFFERS
from ..arrays.devices import is_number, namespace
from ..arrays.dispatch import Primitive, implements
from ..arrays.node import Node
from ..arrays.operands import clean, refuse_chunks
from ..arrays.values import carries_gradient, detach, is_array, is_plain, level_of
from ..arrays.writes import defer_write, pending_writes, sliced, view
from ..errors import OutOfRangeError, UnsupportedError
from ..graph.backward import LONG_SUM, SparseSum, conform
from ..graph.operation import Array, Operand, Operation, Shape
from ..graph.tape import Tape, Tracer, shape_of, vertex_of
from ..sites import here
from .axes import ARRAY, Key, concatenation, reading, scattering, stacking, writing
from .shape import cast, reshape

FEW_PIECES = 8  # of a gradient. So many are quicker to scatter one by one than to join first
Index = Any  # as NumPy takes one
_PLAIN_ENDS = frozenset({int, type(None)})


def whole(key: Key, arrays: tuple[Any, ...]) -> Index:
    """The index as NumPy takes it."""
    if not arrays:
        return key
    rest = iter(arrays)
    return tuple(next(rest) if part == ARRAY else part for part in key)


def split(index: Any) -> tuple[Key, list[Any]]:
    """An index as its `key` and its arrays."""
    key: list[Any] = []
    arrays = []
    for part in index if isinstance(index, tuple) else (index,):
        if type(part) is int or part is None or part is Ellipsis:
            key.append(part)
        elif isinstance(part, slice):
            ends = part.start, part.stop, part.step
            if not _PLAIN_ENDS.issuperset(map(type, ends)):
                part = slice(*(end if end is None else operator.index(end) for end in ends))
            key.append(part)
        elif isinstance(part, np.integer) and is_number(part):
            key.append(int(part))
        else:
            refuse_chunks(part, "An index")
            part = detach(part) if isinstance(part, Tracer) else namespace(part).asarray(part)
            if part.dtype.kind not in "iub":
                if part.size:
                    raise OutOfRangeError(
                        f"An index holds integers or booleans, not {part.dtype} ({here()}). "
                        "Convert it with .astype(int)."
                    )
                part = part.astype(int)
            key.append(ARRAY)
            arrays.append(part)
    return tuple(key), arrays


def _add_into(total: Array, g: Array, *arrays: Array, key: Key) -> None:
    if arrays and any(array.dtype.kind != "b" for array in arrays):
        # An entry may be picked more than once. Its terms are added one by one, so a narrow float
        # would lose digits with each: add those up in float64.
        picks = math.prod(np.broadcast_shapes(*(x.shape for x in arrays if x.dtype.kind != "b")))
        narrow = total.dtype.kind == "f" and total.itemsize < 8 and picks > LONG_SUM
        wide = total.astype(np.float64) if narrow else total
        namespace(wide).add.at(wide, whole(key, arrays), g.astype(np.float64) if narrow else g)
        if narrow:
            total[...] = wide
    else:
        total[whole(key, arrays)] += g


def _scatter(g: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    total = np.zeros_like(g, order="C", shape=shape)
    _add_into(total, g, *arrays, key=key)
    return total


def _add_up(x: Array, pieces: list[tuple[Operand, Any, Key]], total: Array) -> Array:
    """The gradient of `x`, from a piece for each time it was indexed and the rest in `total`."""
    shape = shape_of(x)
    parts = [total, *[each for g, arrays, _ in pieces for each in (g, *arrays)]]
    if shape and not any(map(isinstance, parts, itertools.repeat(Tracer))):
        total = namespace(x).zeros(shape, x.dtype) if total is None else namespace(x).array(total)
        for g, arrays, key in pieces:
            _add_into(total, g, *arrays, key=key)
        return total
    if len(pieces) > FEW_PIECES and all(_can_join(*piece) for piece in pieces):
        places = np.arange(x.size).reshape(shape)
        flat = [np.ravel(places[whole(key, arrays)]) for _, arrays, key in pieces]
        index = np.unravel_index(np.concatenate(flat), shape)
        pieces = [(np.concatenate([g for g, _, _ in pieces], None), index, (ARRAY,) * len(index))]
    merged: dict[object, tuple[Operand, Any, Key]] = {}  # a loop reads `p[0]` at every step
    for at, (g, arrays, key) in enumerate(pieces):
        place = at if arrays else repr(key)
        merged[place] = merged[place][0] + g if place in merged else g, arrays, key
    for g, arrays, key in merged.values():
        share = conform(scatter(g, *arrays, key=key, shape=shape), x)
        total = share if total is None else total + share
    return total


def _can_join(g: Operand, arrays: tuple[Array, ...], key: Key) -> bool:
    """A compiled program adds each piece in place, and so is better off with them apart."""
    while isinstance(g, Tracer):  # through gradients and batches, to numbers or a proxy
        g = getattr(vertex_of(g).value, "examples", vertex_of(g).value)
    return (is_array(g) or is_number(g)) and _are_known(list(arrays))


getitem = Primitive(
    "getitem",
    lambda x, *arrays, key: (np.array(x) if type(x) is float else x)[whole(key, arrays)],
    (lambda g, out, x, *arrays, key: scatter(g, *arrays, key=key, shape=x.shape),),
    selects=True,
    promotes=False,
    sparse=lambda g, out, x, *arrays, key: SparseSum(partial(_add_up, x), (g, arrays, key)),
    axes=reading,
)
scatter: Operation = Primitive(
    "scatter",
    _scatter,
    (lambda g, out, x, *arrays, key, shape: getitem(g, *arrays, key=key),),
    selects=True,
    promotes=False,
    axes=scattering,
)


def _assign(x: Array, value: Operand, *arrays: Array, key: Key) -> Array:
    x = np.copy(x)
    x[whole(key, arrays)] = value
    return x


def _assigned_value(
    g: Array, out: Array, x: Array, value: Operand, *arrays: Array, key: Key
) -> Array:
    share = getitem(g, *arrays, key=key)
    if any(array.dtype.kind != "b" for array in arrays):  # of repeated writes, the last stands
        order = namespace(g).arange(math.prod(shape_of(share))).reshape(shape_of(share))
        last = setitem(namespace(g).zeros(x.shape, int), order, *arrays, key=key)
        share = np.where(getitem(last, *arrays, key=key) == order, share, 0)
    missing = len(shape_of(value)) - len(shape_of(share))  # NumPy drops leading axes of length 1
    return share if missing <= 0 else reshape(share, shape=(1,) * missing + shape_of(share))


setitem: Operation = Primitive(
    "setitem",
    _assign,
    (lambda g, out, x, value, *arrays, key: setitem(g, 0, *arrays, key=key), _assigned_value),
    selects=True,
    promotes=False,
    axes=writing,
)


@implements(operator.getitem, view=True)
def np_getitem(x: Array, index: Any) -> Array:
    key, arrays = split(index)
    if not arrays:
        return sliced(x, key, lambda x: getitem(x, key=key))
    if isinstance(x, Tracer) and (pending := pending_writes(x)) and _are_known(arrays):
        return pending.entries(whole(key, tuple(arrays)))
    if isinstance(arrays[0], Tracer) and all(map(_is_recorded_integer, arrays)):
        # NumPy gives a view. Only a write needs to know where that is, and asks with plain arrays.
        return view(
            x, lambda x: getitem(x, *arrays, key=key) if isinstance(x, Tracer) else x[index]
        )
    return getitem(x, *arrays, key=key)


def _is_recorded_integer(part: Array) -> bool:
    """Whether this is the compiler's proxy for one integer. Its level is the outermost."""
    is_one = isinstance(part, Tracer) and not part.shape and part.dtype.kind != "b"  # type: ignore[attr-defined]
    return is_one and level_of(part).depth < 0


def _are_known(arrays: list[Any]) -> bool:
    return not any(isinstance(array, Tracer) for array in arrays)


@implements(operator.setitem)
def np_setitem(x: Node, index: Any, value: Operand) -> None:
    key, arrays = split(index)
    value = clean(value, "Item assignment")
    # Counting a mask's entries costs as much as the copy that deferring would save.
    small = _are_known(arrays) and all(array.dtype != bool for array in arrays)
    if not (small and defer_write(x, whole(key, tuple(arrays)), value, assign)):
        x._become(assign(x, index, value))


@implements(np.add.at)
def np_scatter(x: Node, index: Any, value: Operand) -> Array:
    """What `np.add.at(x, index, value)` adds to `x`."""
    key, arrays = split(index)
    value = clean(value, "np.add.at")
    value = np.broadcast_to(value, shape_of(getitem(detach(x), *arrays, key=key)))
    return scatter(
        value.astype(np.result_type(value.dtype, x.dtype)), *arrays, key=key, shape=x.shape
    )


def assign(x: Node, index: Any, value: Operand) -> Array:
    """What `x` holds after `x[index] = value`."""
    is_mask = is_plain(index) and index.dtype == bool and index.shape == x.shape
    if is_mask and x.dtype.kind == "f" and not shape_of(value):  # it met a tie, and may yet move
        return np.where(index, value, x)
    key, arrays = split(index)
    if (
        x.dtype.kind != "f"
        and isinstance(value, Tracer)
        and isinstance(level_of(value), Tape)
        and not is_plain(value)
    ):
        raise UnsupportedError(f"A node cannot be written into an array of {x.dtype} ({here()}).")
    if hasattr(value, "dtype") and value.dtype != x.dtype:
        value = cast(value, dtype=x.dtype)
    return setitem(x, value, *arrays, key=key)


def _target(array: Array, name: str) -> Node:
    if not isinstance(array, Node):
        raise UnsupportedError(
            f"{name} cannot write a node into a plain array ({here()}). {FOR_BUFFERS}."
        )
    return array


@implements(np.copyto)
def copyto(dst: Array, src: Array, *, where: Operand = True) -> None:
    if not isinstance(dst, Node) and not carries_gradient(src):
        np.copyto(dst, np.asarray(src), where=np.asarray(where))
    else:
        _target(dst, "np.copyto")[...] = src if where is True else np.where(where, src, dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True)
    _target(a, "np.fill_diagonal").flat[np.flatnonzero(marks)] = val


def _by_shape_alone(function: Any) -> None:
    implements(function)(
        lambda arr, *args, **kwargs: function(np.broadcast_to(0, arr.shape), *args, **kwargs)
    )


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _by_shape_alone(_function)


def _piece(g: Array, position: int, axis: int, ends: Shape) -> Array:
    return getitem(g, key=(*[slice(None)] * axis, slice(ends[position], ends[position + 1])))


concatenate = Primitive(
    "concatenate",
    lambda *pieces, axis, ends: np.concatenate(pieces, axis),
    (_piece,),
    selects=True,
    joins=True,
    axes=concatenation,
)


@implements(np.concatenate)
def np_concatenate(arrays: Any, axis: int | None = 0) -> Array:
    pieces = [clean(piece, "np.concatenate") for piece in arrays]
    if axis is None:
        if not {int, float}.isdisjoint(map(type, pieces)):  # Python's numbers adopt a dtype
            number = np.result_type(*pieces).type
            pieces = [number(piece) if type(piece) in (int, float) else piece for piece in pieces]
        pieces, axis = [reshape(piece, shape=(np.size(piece),)) for piece in pieces], 0
    axis = normalize_axis_index(axis, min(len(shape_of(piece)) for piece in pieces))
    ends = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
    return concatenate(*pieces, axis=axis, ends=tuple(ends))


stack = Primitive(
    "stack",
    lambda *pieces, axis: np.stack(pieces, axis),
    (lambda g, position, axis: getitem(g, key=(*[slice(None)] * axis, position)),),
    selects=True,
    joins=True,
    axes=stacking,
)


@implements(np.stack)
def np_stack(arrays: Any, axis: int = 0) -> Array:
    pieces = [clean(piece, "np.stack") for piece in arrays]
    return stack(*pieces, axis=normalize_axis_index(axis, len(shape_of(pieces[0])) + 1))
