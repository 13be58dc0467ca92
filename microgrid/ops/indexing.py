"""Reading entries, writing them, and joining arrays.

An index is split in two. Its arrays are operands, so that they are kept safe and the compiler can
see them. The rest is the setting `key`, with `ARRAY` where each array goes.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..graph.dispatch import implements
from ..graph.drafts import Draft, note_write
from ..graph.errors import OutOfRangeError, UnsupportedError
from ..graph.names import here
from ..graph.node import Node
from ..graph.operands import clean, refuse_chunks
from ..graph.operation import Operation
from ..graph.vertex import Handle, carries_gradient, detach, shape_of
from ..graph.views import sliced
from .shape import cast, reshaped

ARRAY = "array"
Key = tuple[Any, ...]
_PLAIN_ENDS = frozenset({int, type(None)})


def whole(key: Key, arrays: tuple[Any, ...]) -> Key:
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
        elif isinstance(part, np.integer):
            key.append(int(part))
        else:
            refuse_chunks(part, "An index")
            part = detach(part) if isinstance(part, Handle) else np.asarray(part)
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


def _add_into(total: Any, g: Any, *arrays: Any, key: Key) -> None:
    if arrays and any(array.dtype.kind != "b" for array in arrays):
        np.add.at(total, whole(key, arrays), g)  # an entry may be picked more than once
    else:
        total[whole(key, arrays)] += g


def _scatter(g: Any, *arrays: Any, key: Key, shape: tuple[int, ...]) -> Any:
    total = np.zeros_like(g, order="C", shape=shape)
    _add_into(total, g, *arrays, key=key)
    return total


indexed = Operation(
    "getitem",
    lambda x, *arrays, key: (np.array(x) if type(x) is float else x)[whole(key, arrays)],
    (lambda g, out, x, *arrays, key: scattered(g, *arrays, key=key, shape=x.shape),),
    selects=True,
    promotes=False,
    add_into=_add_into,
)
scattered: Operation = Operation(
    "scatter",
    _scatter,
    (lambda g, out, x, *arrays, key, shape: indexed(g, *arrays, key=key),),
    selects=True,
    promotes=False,
)


def _assign(x: Any, value: Any, *arrays: Any, key: Key) -> Any:
    x = np.copy(x)
    x[whole(key, arrays)] = value
    return x


def _assigned_value(g: Any, out: Any, x: Any, value: Any, *arrays: Any, key: Key) -> Any:
    share = indexed(g, *arrays, key=key)
    if any(array.dtype.kind != "b" for array in arrays):  # of repeated writes, the last stands
        order = np.arange(math.prod(shape_of(share))).reshape(shape_of(share))
        last = assigned(np.zeros(x.shape, int), order, *arrays, key=key)
        share = np.where(indexed(last, *arrays, key=key) == order, share, 0)
    missing = len(shape_of(value)) - len(shape_of(share))  # NumPy drops leading axes of length 1
    return share if missing <= 0 else reshaped(share, shape=(1,) * missing + shape_of(share))


assigned: Operation = Operation(
    "setitem",
    _assign,
    (lambda g, out, x, value, *arrays, key: assigned(g, 0, *arrays, key=key), _assigned_value),
    selects=True,
    promotes=False,
)


@implements(operator.getitem, view=True)
def getitem(x: Any, index: Any) -> Any:
    key, arrays = split(index)
    if not arrays:
        return sliced(x, key, lambda x: indexed(x, key=key))
    if type(x) is Draft and _are_known(arrays):
        return x.notes.read(whole(key, tuple(arrays)))
    return indexed(x, *arrays, key=key)


def _are_known(arrays: list[Any]) -> bool:
    return not any(isinstance(array, Handle) for array in arrays)


@implements("setitem")
def setitem(x: Node, index: Any, value: Any) -> None:
    key, arrays = split(index)
    value = clean(value, "Item assignment")
    # Counting a mask's entries costs as much as the copy that a draft would save.
    small = _are_known(arrays) and all(array.dtype != bool for array in arrays)
    if not (small and note_write(x, whole(key, tuple(arrays)), value)):
        x._become(assign(x, index, value))


@implements("scatter")
def scatter(x: Node, index: Any, value: Any) -> Any:
    """What `np.add.at(x, index, value)` adds to `x`."""
    key, arrays = split(index)
    value = clean(value, "np.add.at")
    value = np.broadcast_to(value, shape_of(indexed(detach(x), *arrays, key=key)))
    return scattered(
        value.astype(np.result_type(value.dtype, x.dtype)), *arrays, key=key, shape=x.shape
    )


@implements("assign")
def assign(x: Node, index: Any, value: Any) -> Any:
    """What `x` holds after `x[index] = value`."""
    key, arrays = split(index)
    if x.dtype.kind != "f" and isinstance(value, Handle) and not value._vertex.level.records:
        raise UnsupportedError(f"A node cannot be written into an array of {x.dtype} ({here()}).")
    if hasattr(value, "dtype") and value.dtype != x.dtype:
        value = cast(value, dtype=x.dtype)
    return assigned(x, value, *arrays, key=key)


def _target(array: Any, name: str) -> Node:
    if not isinstance(array, Node):
        raise UnsupportedError(
            f"{name} cannot write a node into a plain array ({here()}). "
            "Make the array with np.zeros_like(node)."
        )
    return array


@implements(np.copyto)
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    if not isinstance(dst, Node) and not carries_gradient(src):
        np.copyto(dst, np.asarray(src), where=np.asarray(where))
    else:
        _target(dst, "np.copyto")[...] = src if where is True else np.where(where, src, dst)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True)
    _target(a, "np.fill_diagonal").flat[np.flatnonzero(marks)] = val


def _by_shape_alone(function: Any) -> None:
    implements(function)(
        lambda arr, *args, **kwargs: function(np.broadcast_to(0, arr.shape), *args, **kwargs)
    )


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _by_shape_alone(_function)


def _piece(g: Any, position: int, axis: int, ends: tuple[int, ...]) -> Any:
    return indexed(g, key=(*[slice(None)] * axis, slice(ends[position], ends[position + 1])))


joined = Operation(
    "concatenate",
    lambda *pieces, axis, ends: np.concatenate(pieces, axis),
    (_piece,),
    selects=True,
    joins=True,
)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    pieces = [clean(piece, "np.concatenate") for piece in arrays]
    if axis is None:
        pieces, axis = [reshaped(piece, shape=(np.size(piece),)) for piece in pieces], 0
    axis = normalize_axis_index(axis, min(len(shape_of(piece)) for piece in pieces))
    ends = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
    return joined(*pieces, axis=axis, ends=tuple(ends))


stacked = Operation(
    "stack",
    lambda *pieces, axis: np.stack(pieces, axis),
    (lambda g, position, axis: indexed(g, key=(*[slice(None)] * axis, position)),),
    selects=True,
    joins=True,
)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    pieces = [clean(piece, "np.stack") for piece in arrays]
    return stacked(*pieces, axis=normalize_axis_index(axis, len(shape_of(pieces[0])) + 1))
