"""Which argument, or part of one, each entry of a returned gradient is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import InputError
from ..graph.tape import shape_of
from ..sites import here
from ..transforms import trees
from ..transforms.trees import Path, Tree


class Entry(NamedTuple):
    """One gradient as it was returned. `path` is None if its key is no argument's."""

    name: str
    path: Path | None
    value: Tree


class Keys:
    """The names of the leaves in some arguments, and of the containers that hold them."""

    def __init__(self, arguments: dict[str, Tree]) -> None:
        self.leaves = dict(trees.leaves(arguments, objects=True))
        self.in_objects = self.leaves.keys() - dict(trees.leaves(arguments)).keys()
        self.children: dict[Path, dict[Path, None]] = {(): {}}  # each is an ordered set
        for path in self.leaves:
            for end in range(len(path)):
                self.children.setdefault(path[:end], {})[path[: end + 1]] = None
        titles = {path: trees.title(path) for path in (*self.children, *self.leaves) if path}
        uses = Counter(titles[path] for path in self.leaves)
        self.names = {
            path: path[0] + "".join(f"[{key!r}]" for key in path[1:]) if uses[title] > 1 else title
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
        stem = str(key).removeprefix("d")
        for path in ((*at, key), (*at, stem)) if at else ():
            if path in self.names:
                return self.entries(value, path)
        for name in stem, str(key):
            if name in self.paths:
                return self.entries(value, self.paths[name], name)
        return iter([Entry(str(key), None, value)])

    def _is_setting(self, path: Path) -> bool:
        """Whether this is a lone number in an object, as a learning rate or `reg` is."""
        return path in self.in_objects and not shape_of(self.leaves[path])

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
