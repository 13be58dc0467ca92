"""Joining, splitting, repeating and padding arrays."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..arraylike.dispatch import implements
from ..arraylike.operands import as_array
from ..graph.arrays import Array
from .shape import along, flat_unless, on_axis, sizes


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
    settings: Any = kwargs.get(option or "", default)
    if settings is not None:
        settings = np.broadcast_to(as_array(settings, "np.pad"), (array.ndim, 2))
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("pad_width takes whole numbers, 0 or more")
    for axis, pair in enumerate(widths.tolist()):
        pieces = [array]
        for side in np.flatnonzero(pair).tolist():
            setting = None if settings is None else settings[axis, side]
            pieces.insert(2 * side, _margin(array, axis, side, pair[side], mode, setting))
        array = np.concatenate(pieces, axis) if any(pair) else array
    return array
