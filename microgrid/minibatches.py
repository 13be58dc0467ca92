"""The data of a descent, in shuffled batches."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from .arrays.labelled import is_labelled
from .arrays.operands import is_chunked
from .errors import InputError, UnsupportedError
from .graph.operation import Array
from .graph.tape import shape_of
from .sites import here
from .transforms import trees
from .transforms.trees import Tree


def minibatches(
    data: Tree, size: int, axis: int, seed: int | np.random.Generator | None
) -> Iterator[Tree] | None:
    """`data` in shuffled batches without end, or None if one batch holds it all.

    A batch runs on into the next epoch, so all are of one size and one program serves them.
    """
    if not isinstance(axis, int | np.integer):
        raise UnsupportedError(f"axis must be a whole number, not {axis!r} ({here()}).")
    arrays = [leaf for leaf in trees.flatten(data) if shape_of(leaf)]
    if any(map(is_chunked, arrays)):
        raise UnsupportedError(
            f"batch_size cannot shuffle a Dask array: each step would read every chunk ({here()}). "
            "Leave batch_size out, or pass a NumPy array or a memmap."
        )

    def has_axis(leaf: object) -> bool:
        return bool(-len(shape_of(leaf)) <= axis < len(shape_of(leaf)))

    lengths = {each.shape[axis] for each in arrays if has_axis(each)}
    # An array that lacks the axis, yet is as long as the examples, is likely to be their labels.
    stray = any(each.shape[-1:] == (*lengths,) for each in arrays if not has_axis(each))
    if len(lengths) != 1 or 0 in lengths or stray:
        raise InputError(
            f"batch_size needs arrays in data with the same number of examples along axis {axis}, "
            f"and their shapes are {[each.shape for each in arrays]} ({here()}). Pass axis=0 for "
            "examples in rows and axis=-1 for columns, and bind other arrays to f with "
            "functools.partial."
        )
    # Batches pair examples by position, and pandas pairs them by label.
    indexes = [each.axes[axis] for each in arrays if is_labelled(each) and has_axis(each)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise UnsupportedError(
            f"batch_size cannot cut pandas data whose labels differ, or are in another order "
            f"({here()}). Line them up, or pair them by position with .to_numpy()."
        )
    (m,) = lengths
    try:
        random = np.random.default_rng(0 if seed is None else seed)
    except (TypeError, ValueError) as error:
        problem = f"seed must be a whole number, 0 or more, or a Generator, not {seed!r}"
        raise InputError(f"{problem} ({here()}).") from error

    def take(chosen: np.ndarray, leaf: Array) -> Array:
        if not has_axis(leaf):
            return leaf
        # `take` is the quickest, but it copies the whole of an array that is not in C order.
        if is_labelled(leaf) or (type(leaf) is np.ndarray and leaf.flags.c_contiguous):
            return leaf.take(chosen, axis % leaf.ndim)
        return leaf[(slice(None),) * (axis % leaf.ndim) + (chosen,)]

    def batches() -> Iterator[Tree]:
        order = np.empty(0, np.intp)
        while True:
            if len(order) < size:
                order = np.concatenate([order, random.permutation(m)])
            yield trees.transform(functools.partial(take, order[:size]), data)
            order = order[size:]

    return batches() if size < m else None
