"""The arguments of `f`: copies of them, and which part of them each returned gradient is for."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.labelled import is_labelled, with_labels
from ..arrays.operands import floating
from ..arrays.values import concrete
from ..errors import InputError
from ..graph.operation import Array, Operand
from ..graph.tape import Tracer, shape_of
from ..sites import here
from ..transforms import trees
from ..transforms.tracing import is_data_table
from ..transforms.trees import Path, Tree
from .stored import unmarked


def as_leaf(values: Operand, leaf: Operand, dtype: type | None = None) -> Operand:
    """A copy of `values` with the type and labels of `leaf`, and by default its dtype."""
    array = np.array(values, dtype or np.asarray(leaf).dtype)
    if is_labelled(leaf):
        return with_labels(array, tuple(leaf.axes))
    if type(leaf) in (bool, int, float):
        return array.item()
    return array[()] if np.isscalar(leaf) else array


def as_floats(leaf: Operand) -> Operand:
    """A copy of a differentiated leaf, as floats. A table keeps its labels, which f may use."""
    values = as_numbers(leaf, "gradcheck")
    return as_leaf(values, leaf, values.dtype) if is_labelled(leaf) else values[()]


def differentiable(argument: Tree) -> Tree:
    """A copy of an argument at `argnums`, with tables as arrays and integers as floats."""
    return trees.transform(
        lambda x: x if trees.is_object(x) else as_floats(x), argument, trees.is_table
    )


def copied(tree: Tree) -> Tree:
    """The same, with containers, objects, arrays and random generators of its own to change."""

    def changes(value: object) -> bool:
        random = isinstance(value, np.random.Generator | np.random.RandomState)
        return random or (hasattr(value, "__array__") and not isinstance(value, Tracer | type))

    return trees.transform(lambda x: copy.deepcopy(x) if changes(x) else x, tree, changes, True)


def changed_at(paths: Collection[Path], change: Callable[[Operand], Operand], tree: Tree) -> Tree:
    """A copy of `tree`, with `change` applied to what is at these paths."""
    return trees.transform(change, tree, objects=lambda path, _: path in paths)


def as_numbers(value: Operand, user: str) -> Array:
    """A plain array of floats. An error names `user`."""
    return np.array(concrete(floating(np.asarray(value) if is_labelled(value) else value, user)))


def as_data(argument: Tree) -> Tree:
    """An argument outside `argnums`, with a node or a table of floats as an array."""
    as_array = isinstance(argument, Tracer) or is_data_table(argument)
    return np.asarray(concrete(argument)) if as_array else argument


def is_number(value: Tree) -> bool:
    """Whether this is one number, perhaps in an array."""
    return not depth(value) and value is not None and np.size(value) == 1


def is_real(tree: Tree) -> bool:
    """Whether an argument is one to differentiate by, unlike labels or settings."""
    leaves = trees.flatten(tree, objects=True)
    return all(isinstance(x, float) or np.asarray(x).dtype.kind == "f" for x in leaves)


def depth(tree: Tree) -> float:
    """How many containers its first leaf is inside. An object may stand for any number."""
    if isinstance(tree, dict | list | tuple):
        return 1 + depth(next(iter(tree.values() if isinstance(tree, dict) else tree), None))
    return np.inf if trees.is_object(tree) else 0


class Entry(NamedTuple):
    """One gradient as it was returned. `path` is None if its key is no argument's."""

    name: str
    path: Path | None
    value: Tree


class Keys:
    """The names of the leaves in some arguments, and of the containers that hold them.

    No gradient is owed for the leaves that are `exempt`, and they yield their names to the others.
    """

    def __init__(self, arguments: dict[str, Tree], exempt: Collection[Path] = ()) -> None:
        self.exempt = exempt
        self.leaves = dict(trees.leaves(arguments, objects=True))
        self.in_objects = self.leaves.keys() - dict(trees.leaves(arguments)).keys()
        self.children: dict[Path, dict[Path, None]] = {(): {}}  # each is an ordered set
        for path in self.leaves:
            for end in range(len(path)):
                self.children.setdefault(path[:end], {})[path[: end + 1]] = None
        titles = {path: trees.title(path) for path in (*self.children, *self.leaves) if path}
        uses = Counter(titles[path] for path in self.leaves if path not in exempt)
        self.names = {
            path: self._in_full(path) if uses[title] > (path not in exempt) else title
            for path, title in titles.items()
        }
        self.paths = {name: path for path, name in self.names.items()}

    def entries(self, gradient: Tree, at: Path = (), name: str = "") -> Iterator[Entry]:
        """The gradients in what was returned for the branch `at`: by key, or else by position."""
        if isinstance(gradient, dict):
            for key, value in gradient.items():
                yield from self._keyed(key, value, at)
        elif at in self.leaves:
            yield Entry(f"d{name or self.names[at]}", at, gradient)
        elif trees.is_object(gradient):
            for path, leaf in trees.leaves(gradient, at, objects=True):
                yield from self.entries(leaf, path) if path in self.leaves else ()
        else:
            children = list(self.children.get(at, ()))
            if gradient is None:
                gradient = [None] * len(children)
            elif isinstance(gradient, list | tuple):  # as an argument's None has no leaf
                spare = len(gradient) > len(children)
                gradient = [each for each in gradient if not (spare and each is None)]
            count = len(gradient) if isinstance(gradient, list | tuple) or shape_of(gradient) else 0
            if count != len(children):
                children = [each for each in children if not self._is_setting(each)]
            if len(children) == 1 and not (count == 1 and isinstance(gradient, list | tuple)):
                gradient, count = [gradient], 1
            if count != len(children):
                names = ", ".join(f"d{self.names[each]}" for each in children)
                raise InputError(
                    f"grad must return one gradient for each of {names}, nested as the arguments "
                    f"are or in a dict with those keys ({here()})."
                )
            for child, value in zip(children, gradient, strict=True):
                yield from self.entries(value, child)

    def _keyed(self, key: object, value: Tree, at: Path) -> Iterator[Entry]:
        """`"W1"` and `"dW1"` are alike. A key is sought in the branch first, and then anywhere."""
        if key in self.names:  # it is a path already
            return self.entries(value, key)
        stem = str(key).removeprefix("d")
        for path in ((*at, key), (*at, stem), (*at, unmarked(str(key)))) if at else ():
            if path in self.names:
                return self.entries(value, path)
        for name in stem, str(key), unmarked(str(key)):
            if name in self.paths:
                return self.entries(value, self.paths[name], name)
        return iter([Entry(str(key), None, value)])

    def _is_setting(self, path: Path) -> bool:
        """Whether this is exempt, or a lone number in an object, as a learning rate is."""
        return path in self.exempt or (path in self.in_objects and not shape_of(self.leaves[path]))

    def owed(self, given: Sequence[Path]) -> list[Path]:
        """The leaves that should have a gradient, where those `given` have one.

        An object holds more than its weights. Its settings are not owed, and if the gradients are
        all for one of its dicts, as for `model.params`, nor is anything outside that.
        """
        homes = {path[:-1] for path in given if path in self.in_objects}
        home = homes.pop() if len(homes) == 1 and all(type(p[-1]) is str for p in given) else ()
        home = home if all(type(key) is str for key in home) else ()  # not one layer of a list
        return [
            path
            for path in self.leaves
            if path not in self.in_objects
            or (path[: len(home)] == home and not self._is_setting(path))
        ]

    def _in_full(self, path: Path) -> str:
        """`layers[0].W` or `params['first']['W']`, for where `W` alone would not say which."""
        dotted = path in self.in_objects
        steps = (f".{x}" if dotted and isinstance(x, str) else f"[{x!r}]" for x in path[1:])
        return (path[0] + "".join(steps)).removeprefix("self.")
