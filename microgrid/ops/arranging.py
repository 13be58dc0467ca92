"""Rearranging entries: flips, diagonals and windows, and joining, splitting and padding."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from ..arrays.devices import namespace
from ..arrays.dispatch import implements
from ..arrays.operands import as_array, clean
from ..arrays.writes import view
from ..graph.operation import Array, Operand
from .axes import ARRAY
from .indexing import scatter
from .reducing import axes_of
from .shape import along, flat_unless, on_axis, sizes

_MOST_SLICES = 32  # a longer window is read by one index array, and not by a slice for each place


@implements(np.flip, view=True)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(m, axis)
    index = tuple(slice(None, None, -1 if at in axes else None) for at in range(m.ndim))
    return m[index] if index else m


implements(np.fliplr, view=True)(lambda m: flip(m, 1))
implements(np.flipud, view=True)(lambda m: flip(m, 0))


@implements(np.rot90, view=True)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turns = operator.index(k) % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return np.swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return roll(np.ravel(a), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for places, at in np.broadcast(np.asarray(shift), axes):
        if cut := -int(places) % (a.shape[at] or 1):
            a = np.concatenate([along(a, at, slice(cut, None)), along(a, at, slice(cut))], int(at))
    return a


def _diagonal_places(length: int, offset: int) -> tuple[Any, Any]:
    return np.arange(length) + max(-offset, 0), np.arange(length) + max(offset, 0)


@implements(np.diagonal, view=True)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    offset = operator.index(offset)
    length = np.broadcast_to(0, a.shape).diagonal(offset, axis1, axis2).shape[-1]

    def move(x: Array) -> Array:
        if type(x) is np.ndarray:
            return x.diagonal(offset, axis1, axis2)
        return np.moveaxis(x, (axis1, axis2), (-2, -1))[..., *_diagonal_places(length, offset)]

    return view(a, move)


@implements(np.diag, view=True)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError("it takes one or two axes")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    k = operator.index(k)
    shape = (v.size + abs(k),) * 2
    return scatter(np.ravel(v), *_diagonal_places(v.size, k), key=(ARRAY, ARRAY), shape=shape)


@implements(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.diagonal, view=True)
def matrix_diagonal(x: Array, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def matrix_trace(x: Array, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return np.where(np.tril(namespace(m).ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return np.where(np.triu(namespace(m).ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(stride_tricks.sliding_window_view, view=True)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    widths = sizes(window_shape)
    stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), widths, axis)  # checks them
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)

    def move(x: Array) -> Array:
        if type(x) is np.ndarray:
            return stride_tricks.sliding_window_view(x, widths, tuple(axes))
        for at, width in zip(axes, widths, strict=True):
            count = x.shape[at] - width + 1
            if 0 < width <= _MOST_SLICES:
                x = np.stack([along(x, at, slice(i, i + count)) for i in range(width)], -1)
            else:
                places = np.arange(count)[:, None] + np.arange(width)
                x = np.moveaxis(along(x, at, places), at + 1, -1)
        return x

    return view(x, move)


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Operand = None, append: Operand = None
) -> Array:
    if n < 0:
        raise ValueError(f"n is 0 or more, not {n}")
    a = as_array(a, "np.diff")
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        pieces = [as_array(each, "np.diff") for each in (prepend, a, append) if each is not None]
        a = np.concatenate([x if x.shape else np.broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _slopes(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """The slope at each point of the parabola through it and its neighbours."""
    size = f.shape[axis]
    if size <= edge_order:
        raise ValueError(f"it needs {edge_order + 1} entries or more along each axis")
    if spacing.shape not in ((), (size,)):
        raise ValueError("a spacing is one number, or a coordinate for each entry")
    spacing = spacing.astype(np.float64)
    steps = np.diff(spacing) if spacing.shape else np.broadcast_to(spacing, size - 1)
    steps = on_axis(steps.astype(f.dtype), 0, f.ndim)
    chords = np.diff(np.moveaxis(f, axis, 0), axis=0) / steps
    spans = steps[:-1] + steps[1:]
    inner = chords[:-1] * (steps[1:] / spans) + chords[1:] * (steps[:-1] / spans)
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - inner[:1], 2 * last - inner[-1:]
    return np.moveaxis(np.concatenate([first, inner, last]), 0, axis)


@implements(np.gradient)
def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Array:
    f = as_array(f, "np.gradient")
    f = f if f.dtype.kind == "f" else f.astype(np.float64)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [as_array(each, "np.gradient") for each in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].shape:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("it takes one spacing or one for each axis, and an edge_order of 1 or 2")
    slopes = tuple(_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    num, start, stop = operator.index(num), clean(start, "np.linspace"), clean(stop, "np.linspace")
    if num < 0:
        raise ValueError(f"num is 0 or more, not {num}")
    gaps = num - 1 if endpoint else num
    step = np.divide(stop * 1.0 - start, max(gaps, 1))
    counts = on_axis(np.arange(num, dtype=step.dtype), 0, step.ndim + 1)
    points = counts * step + start
    if endpoint and num > 1:
        points = np.where(counts == gaps, stop, points)
    points = np.moveaxis(points, 0, axis) if axis else points
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, step if gaps > 0 else np.nan) if retstep else points


def _each(function: Any, arrays: Any) -> list[Array]:
    return [function(as_array(each, "Joining arrays")) for each in arrays]


def _cast(pieces: Any, dtype: DTypeLike | None, casting: Any) -> Array:
    blanks = [np.empty(0, piece.dtype) for piece in pieces]
    dtype = np.concatenate(blanks, dtype=dtype, casting=casting).dtype  # or NumPy's error
    return [piece.astype(dtype, copy=False) for piece in pieces]


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DTypeLike | None = None, casting: Any = "same_kind") -> Array:
    pieces = _cast(_each(np.atleast_1d, tup), dtype, casting)
    return np.concatenate(pieces, 0 if pieces[0].ndim == 1 else 1)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DTypeLike | None = None, casting: Any = "same_kind") -> Array:
    return np.concatenate(_cast(_each(np.atleast_2d, tup), dtype, casting))


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return np.concatenate(_each(np.atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return np.concatenate(_each(lambda a: a if a.ndim > 1 else a.reshape(a.size, 1), tup), 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return np.concatenate([as_array(each, "np.append") for each in (arr, values)], axis)


def _widened(a: Array, ndim: int) -> Array:
    return a if a.ndim >= ndim else a.reshape((1,) * (ndim - a.ndim) + a.shape)


@implements(np.block)
def block(arrays: Any) -> Array:
    def join(part: Any) -> tuple[Any, int]:
        """The joined part, and how deep its lists go."""
        if isinstance(part, tuple):
            raise TypeError("blocks are arranged in lists, not tuples")
        if not isinstance(part, list):
            return as_array(part, "np.block"), 0
        pieces, depths = zip(*map(join, part), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("the lists must all be nested to one depth")
        depth = depths[0] + 1
        ndim = max(depth, *(piece.ndim for piece in pieces))
        return np.concatenate([_widened(piece, ndim) for piece in pieces], -depth), depth

    return join(arrays)[0]


@implements(np.array_split, view=True)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Array:
    ary = as_array(ary, "np.split")
    if np.ndim(indices_or_sections):
        ends = [0, *sizes(indices_or_sections), None]
    else:
        parts = np.array_split(np.broadcast_to(0, ary.shape[axis]), int(indices_or_sections))
        ends = [0, *itertools.accumulate(map(len, parts))]
    return [along(ary, axis, slice(*pair)) for pair in itertools.pairwise(ends)]


@implements(np.split, view=True)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Array:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ValueError(f"it does not split into {len(pieces)} equal parts")
    return pieces


@implements(np.hsplit, view=True)
def hsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit, view=True)
def vsplit(ary: Array, indices_or_sections: Any) -> Array:
    if np.ndim(ary) < 2:
        raise ValueError("it needs two axes or more")
    return split(ary, indices_or_sections)


@implements(np.dsplit, view=True)
def dsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack, view=True)
def unstack(x: Array, *, axis: int = 0) -> Array:
    return tuple(along(x, axis, at) for at in range(x.shape[axis]))


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    reps = sizes(reps)
    a = _widened(as_array(A, "np.tile"), len(reps))
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, a.shape, strict=True))
    spaced = np.expand_dims(a, tuple(range(0, 2 * a.ndim, 2)))
    copies = np.broadcast_to(spaced, tuple(itertools.chain(*pairs)))
    return copies.reshape([times * size for times, size in pairs])


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    a, axis = flat_unless(a, axis, "np.repeat")
    if np.ndim(repeats):
        return along(a, axis, np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)))
    times, (*before, size), after = int(repeats), a.shape[: axis + 1], a.shape[axis + 1 :]
    copies = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, size, times, *after))
    return copies.reshape((*before, size * times, *after))


def _plain(index: Any) -> Array:
    return np.asarray(index) if hasattr(index, "shape") else index


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_unless(arr, axis, "np.delete")
    return along(arr, axis, np.delete(np.arange(arr.shape[axis]), _plain(obj)))


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    arr, values = as_array(arr, "np.insert"), as_array(values, "np.insert")
    places = np.arange(arr.size + values.size)
    old, new = places[: arr.size].reshape(arr.shape), places[arr.size :].reshape(values.shape)
    if arr.dtype.kind != "f" and values.dtype.kind == "f":
        raise TypeError(f"floats would be rounded in an array of {arr.dtype}")
    return np.append(arr, values.astype(arr.dtype))[np.insert(old, _plain(obj), new, axis)]


@implements(np.meshgrid, view=True)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Array:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Any = [on_axis(x, at, len(xi)) for x, at in zip(_each(np.ravel, xi), axes, strict=True)]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


_STATISTICS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "maximum": np.max,
    "minimum": np.min,
}
# Each mode of padding, with the one option that it takes and that option's default.
_MODES: dict[str, tuple[str | None, Any]] = {
    "constant": ("constant_values", 0),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("edge", "wrap", "reflect", "symmetric"), (None, None)),
    **dict.fromkeys(_STATISTICS, ("stat_length", None)),
}


def _margin(a: Array, axis: int, side: int, width: int, mode: Any, setting: Any) -> Array:
    """What pads `a` before an axis (side 0) or after it (side 1)."""
    shape, size = (*a.shape[:axis], width, *a.shape[axis + 1 :]), a.shape[axis]
    if mode == "constant":
        return np.broadcast_to(setting.astype(a.dtype), shape)
    if mode == "linear_ramp":
        edge = along(a, axis, -side)
        ramp = np.linspace(setting, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
        return np.flip(ramp, axis) if side else ramp
    if mode in _STATISTICS:
        length = size if setting is None else min(operator.index(setting), size)
        near = along(a, axis, slice(size - length, None) if side else slice(length))
        value = _STATISTICS[mode](near, axis, keepdims=True)
        value = value if a.dtype.kind == "f" else np.rint(value).astype(a.dtype)
        return np.broadcast_to(value, shape)
    places = np.pad(np.arange(size), (0, width) if side else (width, 0), mode)
    return along(a, axis, places[size:] if side else places[:width])


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    if mode not in _MODES:
        raise TypeError(f"on nodes, mode is one of {', '.join(_MODES)}, and not {mode!r}")
    option, default = _MODES[mode]
    if mode in ("reflect", "symmetric") and kwargs.get("reflect_type") == "even":
        del kwargs["reflect_type"]
    if kwargs.keys() - {option}:
        raise TypeError(f"on nodes, mode {mode!r} does not take {', '.join(kwargs)}")
    params: Any = kwargs.get(option or "", default)
    if params is not None:
        params = np.broadcast_to(as_array(params, "np.pad"), (array.ndim, 2))
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("pad_width takes whole numbers, 0 or more")
    for axis, pair in enumerate(widths.tolist()):
        pieces = [array]
        for side in np.flatnonzero(pair).tolist():
            setting = None if params is None else params[axis, side]
            pieces.insert(2 * side, _margin(array, axis, side, pair[side], mode, setting))
        array = np.concatenate(pieces, axis) if any(pair) else array
    return array
