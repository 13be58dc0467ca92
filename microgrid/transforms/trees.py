"""Nested arguments and results: taking them apart, and putting them back.

Dicts, lists and tuples nest, and all that is in them is a leaf, except None. Where `objects` is
set, as it is for parameters, dataclasses and plain objects nest too. Within those, only floats and
arrays of floats are leaves, and the rest is left as it is.
"""

from __future__ import annotations

import dataclasses
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from ..arrays.devices import is_on_device
from ..graph.tape import Tracer

Tree: TypeAlias = Any  # a leaf, or a container or an object that holds trees
Path: TypeAlias = tuple[Any, ...]
IsLeaf: TypeAlias = Callable[[Any], bool]
_COMMONEST = frozenset({np.ndarray, float, np.float64})  # leaves that need no walk


def is_object(value: object) -> bool:
    """Whether this is a dataclass or a plain object, whose attributes may hold parameters."""
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    library = kind.__module__.partition(".")[0]
    if library in sys.stdlib_module_names or library in ("numpy", "scipy"):
        return dataclasses.is_dataclass(kind)  # `make_dataclass` gives its classes such a module
    array_like = hasattr(kind, "__array__") or hasattr(kind, "__float__")
    return not array_like and kind.__new__ is object.__new__ and bool(_attributes(value))


def _attributes(value: object) -> dict[str, Any]:
    slots = (
        name
        for kind in type(value).__mro__
        for name, entry in vars(kind).items()
        if isinstance(entry, types.MemberDescriptorType)
        and name != "__dict__"
        and hasattr(value, name)
    )
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})


def _is_parameter(value: Any) -> bool:
    """Whether an object's attribute is a float, an array of floats, or a node of those."""
    if isinstance(value, Tracer | np.ndarray | np.generic) or is_on_device(value):
        return value.dtype.kind == "f"
    return isinstance(value, float)


class _Walk:
    """Rebuilds a tree, with `visit(path, leaf)` in place of each leaf."""

    def __init__(
        self, visit: Callable[[Path, Any], Any], is_leaf: IsLeaf | None, objects: bool
    ) -> None:
        self.visit, self.is_leaf, self.objects = visit, is_leaf, objects
        self.copies: dict[int, Any] = {}  # one for each object, even if it refers to itself

    def __call__(self, tree: Tree, path: Path, in_object: bool = False) -> Tree:
        if self.is_leaf and self.is_leaf(tree):
            return tree if tree is None else self.visit(path, tree)
        if isinstance(tree, dict):
            result = tree.copy()
            for key, branch in tree.items():
                result[key] = self(branch, (*path, key), in_object)
            return result
        if isinstance(tree, list | tuple):
            pairs = zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True)
            branches = [self(branch, (*path, key), in_object) for key, branch in pairs]
            return getattr(type(tree), "_make", type(tree))(branches)
        if self.objects and is_object(tree):
            return self._object(tree, path)
        if tree is None or (in_object and not _is_parameter(tree)):
            return tree
        return self.visit(path, tree)

    def _object(self, original: Any, path: Path) -> Any:
        if id(original) not in self.copies:
            kind: Any = type(original)
            # Not by its constructor, which may convert or check what it is given.
            result = self.copies[id(original)] = kind.__new__(kind)
            for name, value in _attributes(original).items():
                object.__setattr__(result, name, self(value, (*path, name), in_object=True))
        return self.copies[id(original)]


def transform(
    function: Callable[[Any], Any], tree: Tree, is_leaf: IsLeaf | None = None, objects: bool = False
) -> Tree:
    """The same nesting, with `function` applied in order to each leaf, or what `is_leaf` picks."""
    if type(tree) in _COMMONEST:
        return function(tree)
    return _Walk(lambda path, leaf: function(leaf), is_leaf, objects)(tree, ())


def leaves(tree: Tree, path: Path = (), objects: bool = False) -> list[tuple[Path, Any]]:
    """Each leaf, with the keys, names and positions that lead to it."""
    found = []

    def note(path: Path, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    _Walk(note, None, objects)(tree, path)
    return found


def flatten(tree: Tree, objects: bool = False) -> list[Any]:
    """The leaves alone."""
    return [leaf for _, leaf in leaves(tree, (), objects)]


def refill(tree: Tree, values: Iterable[Any], objects: bool = False) -> Tree:
    """The same nesting, with `values` for leaves."""
    rest = iter(values)
    return transform(lambda _: next(rest), tree, None, objects)


def is_table(value: object) -> bool:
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
