"""Copies of plain operands, so that the backward pass sees the numbers that the forward pass did.

The user may refill a buffer at any time, through any view or from another thread. Only a copy is
safe from all of that, and it leaves their array alone.
"""

from __future__ import annotations

import mmap
import weakref

import numpy as np
from numpy import ndarray

from ..graph.arrays import Array, is_on_device

# Bytes. Looking for an earlier copy takes about ten microseconds, as copying this much does.
SHARE_ABOVE = 1 << 18

# The large copies that some graph still uses: by the memory they were taken from, and by their id.
_by_source: weakref.WeakValueDictionary[object, ndarray] = weakref.WeakValueDictionary()
_by_id: weakref.WeakValueDictionary[int, ndarray] = weakref.WeakValueDictionary()


def snapshot(array: Array) -> Array:
    """An array with these numbers that will not change.

    A loop that uses one large array many times holds a single copy of it.
    """
    if type(array) is not ndarray:
        if not is_on_device(array) or id(array) in _by_id:
            return array  # a scalar, or one of our copies
        # To compare it with an earlier copy would be to wait for the device.
        copy = array.copy("K")
        _by_id[id(copy)] = copy
        return copy
    if array.nbytes <= SHARE_ABOVE:
        return array.copy("K")
    if _cannot_change(array):
        return array
    if 0 in array.strides and array.size > (entries := _distinct(array)).size:
        return np.broadcast_to(snapshot(entries), array.shape)
    key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    copy = _by_source.get(key)
    if copy is None or not _same_bits(copy, array):
        copy = _by_source[key] = array.copy("K")
        _by_id[id(copy)] = copy
    return copy


def _cannot_change(array: ndarray) -> bool:
    """Whether its memory is one of our copies, or is read-only for all, as a mapped file can be."""
    owner: object = array
    while isinstance(owner, ndarray) and owner.base is not None:
        owner = owner.base
    return id(owner) in _by_id or (type(owner) in (bytes, mmap.mmap) and memoryview(owner).readonly)  # type: ignore[arg-type]


def _distinct(array: ndarray) -> ndarray:
    """A broadcast array, without its repeats."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def _same_bits(one: ndarray, other: ndarray) -> bool:
    """Unlike `==`, this tells 0.0 from -0.0, and finds NaN equal to itself."""
    bits = f"u{one.itemsize}" if one.itemsize <= 8 else f"V{one.itemsize}"
    return np.array_equal(one.view(bits), other.view(bits))
