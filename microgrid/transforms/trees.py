"""Nested arguments and results: taking them apart, and putting them back.

Dicts, lists and tuples nest, and all that is in them is a leaf, except None. Where `objects` is
set, as it is for parameters, dataclasses and plain objects nest too. Within those, the leaves are
floats, arrays of floats and fields that are declared `float`. An array that objects hold twice is
one leaf, and a stored method follows its object.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import dis
import functools
import gc
import itertools
import numbers
import re
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ..arrays.devices import is_on_device
from ..errors import UnsupportedError
from ..graph.operation import Operation
from ..graph.tape import Tracer
from ..sites import here

Tree: TypeAlias = Any  # a leaf, or a container or an object that holds trees
Path: TypeAlias = tuple[Any, ...]
IsLeaf: TypeAlias = Callable[[Any], bool]
# Whether objects nest. If it is a function, they do, and `objects(path, value)` picks the leaves.
Objects: TypeAlias = bool | Callable[[Path, Any], bool]

_COMMONEST = frozenset({np.ndarray, float, np.float64})  # leaves that need no walk
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "microgrid"}
_HOLDING = {"scipy", "microgrid"}  # their objects, such as distributions, may hold a user's arrays


def is_object(value: object) -> bool:
    """Whether this is a dataclass or a plain object, whose attributes may hold parameters."""
    kind = type(value)
    if _is_library(kind):  # `make_dataclass` gives its classes a library's module
        record = dataclasses.is_dataclass(kind) and not issubclass(kind, Operation)
        return record or kind is types.SimpleNamespace
    array_like = hasattr(kind, "__array__") or hasattr(kind, "__float__")
    return not array_like and kind.__new__ is object.__new__ and bool(_attributes(value))


def is_numeric(value: object) -> bool:
    """Whether this is a number, or any kind of array, table or node."""
    return isinstance(value, numbers.Number | Tracer) or hasattr(type(value), "__array_priority__")


def _is_library(definition: object, among: Collection[str] = _LIBRARIES) -> bool:
    return str(definition.__module__).partition(".")[0] in among


def declared_floats(kind: type) -> list[str]:
    """The fields of a dataclass whose type names `float`, unless it is a container of ints too."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    floats = (each for each in fields if re.search(r"\bfloat(32|64)?\b", str(each.type)))
    return [each.name for each in floats if not re.search(r"(?<!Union)\[.*\bint\b", str(each.type))]


def _attributes(value: object) -> dict[str, Any]:
    entries = (pair for kind in type(value).__mro__[:-1] for pair in vars(kind).items())
    slots = [name for name, entry in entries if type(entry) is types.MemberDescriptorType]
    filled = [name for name in slots if name != "__dict__" and hasattr(value, name)]
    return {name: getattr(value, name) for name in filled} | getattr(value, "__dict__", {})


def _writable_copy(container: Any) -> Any:
    """A copy of a dict or a list. It is of the same class, unless that is read-only."""
    is_dict = isinstance(container, dict)
    with contextlib.suppress(TypeError):
        result = copy.copy(container)
        for key in itertools.islice(container if is_dict else range(len(container)), 1):
            result[key] = container[key]
        return result
    return dict(container) if is_dict else list(container)


def _is_float(value: Any) -> bool:
    """Whether this is a float, an array of floats on any device, or a node of those."""
    array = isinstance(value, Tracer | np.ndarray | np.generic) or is_on_device(value)
    return value.dtype.kind == "f" if array else isinstance(value, float)


class _Walk:
    """Copies a tree, with `visit(path, leaf)` in place of each leaf.

    Objects are copied as `copy.deepcopy` copies them, with a memo: what they hold twice is copied
    once, and methods and partials are bound to the copies. It differs in two ways. Equal floats are
    separate leaves, though Python may store them once. And what is neither a container nor a plain
    object, such as a random generator or an open file, is shared with the original.
    """

    def __init__(
        self,
        visit: Callable[[Path, Any], Any],
        is_leaf: IsLeaf | None = None,
        objects: Objects = False,
        derivative: bool = False,
    ) -> None:
        self.visit, self.is_leaf, self.objects = visit, is_leaf, objects
        self.derivative = derivative  # whether numbers that are not leaves become None
        self.memo: dict[int, Any] = {}  # the copies, by the id of the original
        self.paths: dict[int, list[Path]] = {}  # all the paths to each original
        self.unfilled: list[tuple[Any, Path]] = []  # partials, and objects met through a method
        self.shared: list[tuple[Any, Path]] = []  # what is not copied, and may refer to anything
        self.changed: dict[int, tuple[Any, Path]] = {}  # originals that are or hold a changed leaf
        self.changes = 0

    def __call__(self, tree: Tree, path: Path = (), in_object: bool = False) -> Tree:
        if in_object and id(tree) in self.paths:
            self.paths[id(tree)].append(path)
            return self.memo[id(tree)]
        if not (self.is_leaf and self.is_leaf(tree)):
            if isinstance(tree, dict | list | tuple):
                return self._container(tree, path, in_object)
            if self.objects and type(tree) not in _COMMONEST and is_object(tree):
                return self._object(tree, path)
            if callable(self.objects):
                if not self.objects(path, tree):
                    return self._kept(tree, path)
            elif in_object and not _is_float(tree):
                return self._kept(tree, path)
        if tree is None:
            return None
        return self._leaf(tree, path) if in_object else self.visit(path, tree)

    def _container(self, original: Any, path: Path, in_object: bool) -> Tree:
        if isinstance(original, tuple):
            pairs = zip(getattr(original, "_fields", itertools.count()), original, strict=False)
            branches = [self(part, (*path, key), in_object) for key, part in pairs]
            return getattr(type(original), "_make", type(original))(branches)
        result, changes = _writable_copy(original), self.changes
        if in_object:
            self.memo[id(original)], self.paths[id(original)] = result, [path]
        for key, part in original.items() if isinstance(original, dict) else enumerate(original):
            result[key] = self(part, (*path, key), in_object)
            if type(key) not in (str, int) and self.objects and is_object(key):
                self.shared.append((key, path))
        if in_object and self.changes > changes:
            self.changed[id(original)] = original, path
        if getattr(result, "__dict__", None):
            self._keep_attributes(original, result, path)
        return result

    def _keep_attributes(self, original: Any, result: Any, path: Path) -> None:
        """Those of a subclass of dict or list are no leaves, and must not lead to the old ones."""
        if vars(original) is original:  # so that `params.w` is `params["w"]`
            result.__dict__ = result
            return
        for name, value in vars(original).items():
            if isinstance(original, dict) and name in original and original[name] is value:
                vars(result)[name] = result[name]
            else:
                self.shared.append((value, (*path, name)))
                vars(result)[name] = None if self.derivative and is_numeric(value) else value
        for key, part in original.items() if isinstance(original, dict) else enumerate(original):
            if getattr(part, "ndim", 0) and result[key] is not part:
                self.changed[id(part)] = part, (*path, key)

    def _object(self, original: Any, path: Path) -> Any:
        kind: Any = type(original)
        changes = self.changes
        # Not by its constructor, which may convert or check what it is given.
        result = self.memo.setdefault(id(original), kind.__new__(kind))
        self.paths.setdefault(id(original), []).append(path)
        if len(self.paths[id(original)]) > 1:
            return result
        attributes, declared = _attributes(original), declared_floats(kind)
        for name, value in attributes.items():
            if isinstance(getattr(kind, name, None), functools.cached_property):
                if self.derivative:  # any other copy works it out again, from its own leaves
                    vars(result)[name] = None
                continue
            if name in declared and int in map(type, flatten(value)):
                value = transform(lambda x: float(x) if type(x) is int else x, value)
            object.__setattr__(result, name, self(value, (*path, name), in_object=True))
        if self.derivative and hasattr(result, "__dict__"):  # nor is a class's number a gradient
            inherited = (pair for base in kind.__mro__ for pair in vars(base).items())
            numeric = {name for name, x in inherited if is_numeric(x) and name[0] != "_"}
            vars(result).update(dict.fromkeys(numeric - attributes.keys()))
        if self.changes > changes:
            self.changed[id(original)] = original, path
        return result

    def _leaf(self, original: Any, path: Path) -> Any:
        result = self.visit(path, original)
        self.changes += result is not original
        if getattr(original, "ndim", 0):  # only an array has an identity
            self.memo[id(original)], self.paths[id(original)] = result, [path]
            if result is not original:
                self.changed[id(original)] = original, path
        return result

    def _kept(self, value: Any, path: Path) -> Any:
        """What stands for a value that is not a leaf."""
        if self.derivative and isinstance(value, Collection) and not isinstance(value, str):
            return None  # such as a deque, which may hold numbers
        if is_numeric(value):
            return None if self.derivative else value
        if type(value) is types.MethodType and is_object(owner := value.__self__):
            self.unfilled.append((owner, (*path, "__self__")))
            twin = self.memo.setdefault(id(owner), type(owner).__new__(type(owner)))
            return types.MethodType(self._kept(value.__func__, path), twin)
        if type(value) is functools.partial:
            self.unfilled.append((value, path))
            return self.memo.setdefault(id(value), functools.partial(value))
        self.shared.append((value, path))
        return value

    def finish(self, result: Tree) -> Tree:
        """Complete the copy `result`, and refuse it if it could use the old leaves."""
        strict = self.changed and not (self.is_leaf or self.derivative)
        # What is reached only through a method or a partial has no leaves of its own.
        self.is_leaf, self.objects, self.derivative = None, lambda path, value: False, False
        for original, path in self.unfilled:
            if type(original) is functools.partial:
                state = original.func, original.args, original.keywords, vars(original)
                self.memo[id(original)].__setstate__(tuple(self(x, path, True) for x in state))
            else:
                self._object(original, path)
        if strict:
            _refuse_stale_references(self.shared, self.changed)
        return result


def _refuse_stale_references(
    shared: list[tuple[Any, Path]], changed: dict[int, tuple[Any, Path]]
) -> None:
    """Raise if a closure or the like still reaches one of the originals, or two of them overlap."""
    seen = {}
    while shared:
        value, path = shared.pop()
        if id(value) in changed:
            raise UnsupportedError(
                f"microgrid works on a copy of this object, and its {title(path)} would still use "
                f"the original's numbers ({here()}). Make {title(path)} a method."
            )
        if id(value) not in seen:
            seen[id(value)] = value
            shared += [(each, path) for each in _referents(value)]
    arrays = [(x.ctypes.data, title(p), x) for x, p in changed.values() if type(x) is np.ndarray]
    for (_, first, x), (_, second, y) in itertools.pairwise(sorted(arrays, key=lambda a: a[0])):
        if np.shares_memory(x, y):
            raise UnsupportedError(
                f"This object's {first} and {second} are views of the same numbers ({here()}). "
                "Store one, and make the other a property. To part them, use .copy()."
            )


def _referents(value: Any) -> list[Any]:
    """What a value refers to, short of classes, modules and the workings of libraries."""
    if type(value) is types.FunctionType:
        names = () if _is_library(value) else _global_names(value.__code__)
        own = value.__closure__, value.__defaults__, value.__kwdefaults__
        return [*own, *map(value.__globals__.get, names)]
    if isinstance(value, np.ndarray | weakref.ref):
        return [value.base if isinstance(value, np.ndarray) else value()]
    holder = callable(value) or isinstance(value, Collection | types.CellType) or is_object(value)
    holder = holder or _is_library(type(value), _HOLDING)
    return gc.get_referents(value) if holder and not isinstance(value, type | Tracer) else []


@functools.lru_cache(maxsize=256)
def _global_names(code: types.CodeType) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*names, *itertools.chain.from_iterable(map(_global_names, inner))]


def transform(
    function: Callable[[Any], Any],
    tree: Tree,
    is_leaf: IsLeaf | None = None,
    objects: Objects = False,
    derivative: bool = False,
) -> Tree:
    """The same nesting, with `function` applied in order to each leaf, or what `is_leaf` picks.

    In a `derivative`, an object's other numbers are None, so that none passes for its own gradient.
    """
    if type(tree) in _COMMONEST:
        return function(tree)
    walk = _Walk(lambda path, leaf: function(leaf), is_leaf, objects, derivative)
    result = walk(tree)
    return walk.finish(result) if walk.memo or walk.shared else result


def leaves(tree: Tree, path: Path = (), objects: Objects = False) -> list[tuple[Path, Any]]:
    """Each leaf, with the keys, names and positions that lead to it."""
    found: list[tuple[Path, Any]] = []
    _Walk(lambda path, leaf: found.append((path, leaf)), None, objects)(tree, path)
    return found


def tied_leaves(tree: Tree, objects: Objects = True) -> list[tuple[list[Path], Any]]:
    """Each leaf, with every path that leads to it. There are several where objects share it."""
    found: list[tuple[Path, Any]] = []
    walk = _Walk(lambda path, leaf: found.append((path, leaf)), None, objects)
    walk(tree)
    ties = {first: others for first, *others in walk.paths.values() if others}

    def others(path: Path) -> Iterator[Path]:
        for end in range(len(path) + 1 if ties else 0):
            for other in ties.get(path[:end], ()):
                if other[:end] != path[:end]:  # and not a way back to an object from within it
                    yield other + path[end:]

    return [([path, *others(path)], leaf) for path, leaf in found]


def flatten(tree: Tree, objects: Objects = False) -> list[Any]:
    """The leaves alone."""
    return [leaf for _, leaf in leaves(tree, (), objects)]


def refill(
    tree: Tree, values: Iterable[Any], objects: Objects = False, derivative: bool = False
) -> Tree:
    """The same nesting, with `values` for leaves."""
    rest = iter(values)
    return transform(lambda _: next(rest), tree, None, objects, derivative)


def branch(tree: Tree, path: Path) -> Tree:
    """The part of `tree` at `path`."""
    for key in path:
        named = isinstance(key, str) and not isinstance(tree, dict)
        tree = getattr(tree, key) if named else tree[key]
    return tree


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
