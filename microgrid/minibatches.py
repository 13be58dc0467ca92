"""The data of a descent, in shuffled batches."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .arraylike.operands import is_chunked
from .graph.errors import InputError, UnsupportedError
from .origins.sites import here
from .transforms import trees


def minibatches(data: Any, size: int, axis: Any, seed: Any) -> Iterator[Any] | None:
    """`data` in shuffled batches without end, or None if one batch holds it all.

    A batch runs on into the next epoch, so all are of one size and one program serves them.
    """
    if not isinstance(axis, int | np.integer):
        raise UnsupportedError(f"axis must be a whole number, not {axis!r} ({here()}).")
    if any(map(is_chunked, trees.flatten(data))):
        raise UnsupportedError(
            f"batch_size cannot shuffle a Dask array: each step would read every chunk ({here()}). "
            "Leave batch_size out, or pass a NumPy array or a memmap."
        )

    def has_axis(leaf: Any) -> bool:
        dimensions = len(getattr(leaf, "shape", ()))
        return bool(-dimensions <= axis < dimensions)

    shapes = [leaf.shape for leaf in trees.flatten(data) if getattr(leaf, "shape", ())]
    lengths = {leaf.shape[axis] for leaf in trees.flatten(data) if has_axis(leaf)}
    # An array that lacks the axis, yet is as long as the examples, is likely to be their labels.
    stray = any(np.shape(x)[-1:] == (*lengths,) for x in trees.flatten(data) if not has_axis(x))
    if len(lengths) != 1 or 0 in lengths or stray:
        raise InputError(
            f"batch_size needs arrays in data with the same number of examples along axis {axis}, "
            f"and their shapes are {shapes} ({here()}). Pass axis=0 for examples in rows and "
            "axis=-1 for columns, and bind other arrays to f with functools.partial."
        )
    (m,) = lengths
    try:
        random = np.random.default_rng(0 if seed is None else seed)
    except (TypeError, ValueError) as error:
        problem = f"seed must be a whole number, 0 or more, or a Generator, not {seed!r}"
        raise InputError(f"{problem} ({here()}).") from error

    def take(chosen: np.ndarray, leaf: Any) -> Any:
        if not has_axis(leaf):
            return leaf
        if type(leaf) is np.ndarray and leaf.flags.c_contiguous:  # else take copies all of it
            return leaf.take(chosen, axis)
        return leaf[(slice(None),) * (axis % leaf.ndim) + (chosen,)]

    def batches() -> Iterator[Any]:
        order = np.empty(0, np.intp)
        while True:
            if len(order) < size:
                order = np.concatenate([order, random.permutation(m)])
            yield trees.transform(functools.partial(take, order[:size]), data)
            order = order[size:]

    return batches() if size < m else None
