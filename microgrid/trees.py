"""Nested dicts, lists and tuples of arrays: taking them apart and putting them back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Path = tuple[Any, ...]
_CONTAINERS = dict, list, tuple


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf, with the keys, field names and positions that lead to it. None is not a leaf."""
    if not isinstance(tree, _CONTAINERS):
        if tree is not None:
            yield path, tree
        return
    keys = tree if isinstance(tree, dict) else getattr(tree, "_fields", range(len(tree)))
    for key, branch in zip(keys, tree.values() if isinstance(tree, dict) else tree, strict=True):
        yield from leaves(branch, (*path, key))


def flatten(tree: Any) -> list[Any]:
    """The leaves alone."""
    return [leaf for _, leaf in leaves(tree)]


def transform(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """The same nesting, with `function` applied in order to each leaf, or what `is_leaf` picks."""
    if not isinstance(tree, _CONTAINERS) or (is_leaf and is_leaf(tree)):
        return tree if tree is None else function(tree)
    if isinstance(tree, dict):
        result = tree.copy()
        for key, branch in tree.items():
            result[key] = transform(function, branch, is_leaf)
        return result
    branches = [transform(function, branch, is_leaf) for branch in tree]
    return getattr(type(tree), "_make", type(tree))(branches)


def refill(tree: Any, values: Any) -> Any:
    """The same nesting, with `values` for leaves."""
    rest = iter(values)
    return transform(lambda _: next(rest), tree)


def is_table(value: Any) -> bool:
    """Whether this is a list of Python numbers, or of such lists that are all of one shape."""
    if type(value) is not list or not value:
        return False
    if set(map(type, value)) <= {float, int, bool, np.float64, np.int64, np.bool_}:
        return True
    return all(map(is_table, value)) and len(set(map(np.shape, value))) == 1


def title(path: Path) -> str:
    """A name for a leaf: `W1` for `params["W1"]`, and `layers[0][1]` where there is no such key."""
    last = max((at for at, key in enumerate(path) if isinstance(key, str)), default=0)
    return str(path[last]) + "".join(f"[{key}]" for key in path[last + 1 :])
