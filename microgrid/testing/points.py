"""Other points to check a gradient at: the example with other values, or with other sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays.values import is_array
from ..graph.operation import Array, Operand
from ..transforms import trees
from ..transforms.trees import Tree
from .arguments import as_leaf

Point = tuple[Tree, ...]  # all the arguments of f
Axis = tuple[int, int]  # the position of a leaf, and one of its axes
MOST_SUBSETS = 150  # of the axes of one length, to try resizing together
MOST_SIZES = 8  # resized points


def varied(leaf: Operand, pick: Callable[[Sequence[Any]], Any], near: bool) -> Operand:
    """A leaf with other values. `pick` makes each choice, of which the first changes nothing."""
    values = np.asarray(leaf)
    if values.dtype.kind not in "fiub" or not values.size:
        return leaf
    dtype, values = values.dtype, values.astype(float)
    random = np.random.default_rng(pick(range(2**16)))
    noise = random.uniform(-1, 1, values.shape)
    if near:
        values = values + pick([0, 0.05, 1e-3, 1e-6]) * noise * (values if values.any() else 1)
    else:
        fresh = (np.max(abs(values), where=np.isfinite(values), initial=0) or 1) * noise
        values = [values, fresh, -values, abs(fresh), -abs(fresh), 3 * noise][pick(range(6))]
        values = values * pick([1, 1, 1, 3, 10, 0.1, 100, 1e-3, 1e4])
        values = np.where(random.random(values.shape) < pick([0, 0, 0, 0, 0.3, 0.3, 1]), 0, values)
    if dtype.kind != "b":
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        values = np.clip(values if dtype.kind == "f" else values.round(), limits.min, limits.max)
    return as_leaf(values, leaf)


def resized(example: Point, cost: Callable[[Point], float]) -> Iterator[tuple[Point, bool]]:
    """The example with one of its sizes changed, in each way that `cost` takes with no NaN.

    Which axes of equal length belong together is found by trial, the fewest first. With each point
    comes whether every axis of that length can change, in one way or another.
    """
    leaves = trees.flatten(example, objects=True)
    axes: dict[int, list[Axis]] = {}
    for at, leaf in enumerate(leaves):
        for axis, size in enumerate(leaf.shape if is_array(leaf) else ()):
            axes.setdefault(size, []).append((at, axis))

    def taking(entries: Sequence[int], subset: Iterable[Axis]) -> list[Operand]:
        changed = list(leaves)
        for at, axis in subset:
            changed[at] = changed[at].take(entries, axis)
        return changed

    def cost_of(changed: list[Operand]) -> float:
        return cost(trees.refill(example, changed, objects=True))

    def ignores_last(changed: list[Operand], at: int, axis: int) -> bool:
        """Whether the cost reads no further than a shorter argument, as `zip` does."""
        marked = [*changed[:at], np.array(changed[at]), *changed[at + 1 :]]
        if marked[at].dtype.kind != "f":
            return False
        np.moveaxis(marked[at], axis, 0)[-1] = np.nan
        return cost_of(marked) == cost_of(changed)

    labels = {np.max(x) for x in leaves if is_array(x) and x.dtype.kind in "iu" and x.size}
    for size, places in axes.items():
        # An integer argument of the same value may be that size, passed for the gradient's use.
        if size < 2 or any(type(each) is int and each == size for each in example):
            continue
        # One-hot labels, and probabilities, would no longer add up to 1.
        places = [x for x in places if not _adds_to_one(leaves[x[0]], x[1])]
        counts = range(1, len(places))
        fewer = itertools.chain.from_iterable(itertools.combinations(places, n) for n in counts)
        found: dict[frozenset[Axis], Point] = {}
        for subset in map(frozenset, [*itertools.islice(fewer, MOST_SUBSETS), places]):
            # A pair such as (x, y) has no third entry.
            pairs = size == 2 and all(leaves[at].ndim == 1 for at, _ in subset)
            others = set(places) - subset
            if pairs or not subset or (others and any(each <= subset for each in found)):
                continue
            # An axis of length 1 would broadcast, and the last entry may be the class of a label.
            longer = taking([*range(size), 0], subset)
            shorter = taking(range(size - 1), subset) if size > 2 else longer
            changed = longer if size - 1 in labels else shorter
            if not np.isfinite(cost_of(changed)):
                continue
            # Labels may be fewer than the rows of scores that they index, but never more.
            if others and not np.isfinite(cost_of(longer) + cost_of(shorter)):
                continue
            if size == 2 or not any(ignores_last(shorter, *each) for each in others):
                found[subset] = trees.refill(example, changed, objects=True)
        free = frozenset().union(*found) == set(places)
        yield from ((point, free) for point in found.values())


def _adds_to_one(leaf: Array, axis: int) -> bool:
    return leaf.dtype.kind in "fiub" and leaf.min() >= 0 and np.allclose(leaf.sum(axis), 1)
