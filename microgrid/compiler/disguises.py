"""Letting a stand-in pass for the value that it stands for.

NumPy's protocols do most of that. They do not reach `isinstance` or `np.asarray`, so while
a function is recorded, its names for those point at versions that know stand-ins. On any other
value, and so in other threads, these do as the originals do.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from ..arraylike.node import Node
from ..graph.level import Reverse
from ..graph.node import Handle, carries_gradient, detach, node_at
from ..graph.vertex import Vertex
from ..transforms.run import recorder
from .compiled import Untraceable


class Misused(Untraceable):
    """A table was used as the list or the pandas object that it is."""

    def __init__(self, table: Table) -> None:
        kind = type(table._original).__name__
        super().__init__(f"it uses {table._name} as a {kind}; convert that with np.asarray")
        self.identity = id(table._original)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Table, *others: Any) -> Any:
        operands = [node_at(self._vertex), *others]
        as_array = _called_by_engine() or self._gives_way(others)
        entrywise = type(self._original) is not list and all(map(_is_number, others))
        if not as_array and not entrywise:
            raise Misused(self)
        result = function(*(operands[::-1] if reflected else operands))
        return result if as_array else Table(self._name, self._original, result._vertex)

    return method


class Table(Handle):
    """Stands in for a list of numbers or a pandas object, where that would become an array.

    Their own arithmetic is not an array's (`list * 2`, aligned indices, skipped NaN): it raises.
    """

    __slots__ = ("_name", "_original")

    def __init__(self, name: str, original: Any, vertex: Vertex) -> None:
        self._name, self._original, self._vertex = name, original, vertex

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def _gives_way(self, others: Iterable[Any]) -> bool:
        """Whether the real one would be converted by one of `others`."""
        for other in others:
            if isinstance(other, Node) and isinstance(other._vertex.level, Reverse):
                return True
            array = type(other) is np.ndarray or (isinstance(other, Node) and other.shape)
            if array and type(self._original) is list:
                return True
        return False

    def __getattr__(self, name: str) -> Any:
        node, pandas = node_at(self._vertex), type(self._original) is not list
        if _called_by_engine() or (pandas and name in ("shape", "ndim", "size")):
            return getattr(node, name)
        if pandas and name == "T":
            return Table(self._name, self._original, node.T._vertex)
        if pandas and name in ("values", "to_numpy"):
            return node if name == "values" else functools.partial(_NUMPY.asarray, node)
        raise Misused(self)

    def __len__(self) -> int:
        return self._vertex.value.shape[0]

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if not any(each is self for each in args):  # it is in a list, as for `np.concatenate`
            if type(self._original) is list and any(issubclass(kind, Node) for kind in kinds):
                return NotImplemented
        elif type(self._original) is list or self._gives_way(args) or _called_by_engine():
            return function(*map(_unwrapped, args), **kwargs)
        raise Misused(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if kwargs or not (type(self._original) is list or self._gives_way(inputs)):
            raise Misused(self)
        return getattr(ufunc, method)(*map(_unwrapped, inputs))

    def __matmul__(self, other: Any) -> Any:
        if type(self._original) is list and self._gives_way([other]):  # pandas never gives way
            return node_at(self._vertex) @ other
        raise Misused(self)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Misused(self)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __neg__ = _arithmetic(operator.neg)
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __getitem__ = __iter__ = _refuse
    __eq__ = __ne__ = __bool__ = __array__ = __copy__ = __deepcopy__ = _refuse


class Cell(Node):
    """Stands in for an array with no axes, which `+=` changes where a scalar would be rebound."""

    __slots__ = ()

    def _refuse(self, other: Any) -> NoReturn:
        raise Untraceable("it changes its arguments")

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse


def disguise(node: Node, name: str, given: Any) -> Any:
    """The stand-in `node`, as a function should get it in place of `given`."""
    if not isinstance(given, np.ndarray | np.generic | float):
        return Table(name, given, node._vertex)
    if isinstance(given, np.ndarray) and not given.shape:
        vars(object)["__class__"].__set__(node, Cell)
    return node


def _called_by_engine() -> bool:
    """Whether the caller's caller is code of ours, which would have made the table an array."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return module.startswith(
        (
            "microgrid.graph.",
            "microgrid.arraylike.",
            "microgrid.stable.",
            "microgrid.ops.",
            "microgrid.logistic",
        )
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _unwrapped(value: Any) -> Any:
    return node_at(value._vertex) if type(value) is Table else value


def _is_stand_in(value: Any) -> bool:
    return isinstance(value, Handle) and not isinstance(value._vertex.level, Reverse)


def _example(value: Any) -> Any:
    """Something of the type that `value` has in a plain call."""
    if not _is_stand_in(value):
        return value
    if type(value) is Table:
        return value._original
    spec = value._vertex.value
    if spec.shape or spec.numbers is not None:
        return spec.blank() if spec.shape else spec.numbers
    if spec.dtype == bool:
        raise Untraceable("it asks for the type of a comparison's result")
    return spec.blank() if spec.weak else spec.blank()[()]


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(_example(value), kinds)


def _converting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def convert(*args: Any, **kwargs: Any) -> Any:
        simple = 1 <= len(args) <= 2 and not kwargs.keys() - {"dtype"}
        node = _joined(args[0]) if simple and recorder.get() else None
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if node is None or not node.shape or (dtype is not None and carries_gradient(node)):
            return function(*args, **kwargs)
        dtype = node.dtype if dtype is None else dtype
        return node.astype(dtype, copy=function is np.array)

    return convert


def _joined(value: Any) -> Any:
    """A node for `np.asarray(value)`, or None if that holds no stand-in, or is an error."""
    if _is_stand_in(value):
        return _unwrapped(value)
    if isinstance(value, Node):  # a scalar keeps its gradient, in an array of objects
        return value if not value.shape and _is_stand_in(detach(value)) else None
    if type(value) not in (list, tuple):
        return None
    joined = [_joined(entry) for entry in value]
    if all(node is None for node in joined):
        return None
    rows = [entry if node is None else node for entry, node in zip(value, joined, strict=True)]
    plain = (entry for entry, node in zip(value, joined, strict=True) if node is None)
    if not all(_is_number(entry) or isinstance(entry, np.ndarray | np.number) for entry in plain):
        return None
    return np.stack(rows)


def _print(*args: Any, **kwargs: Any) -> None:
    if recorder.get():
        raise Untraceable("it prints")
    print(*args, **kwargs)


@functools.wraps(np.eye)
def _eye(*args: Any, **kwargs: Any) -> Any:
    """A stand-in, as a plain array cannot be indexed by one: `np.eye(k)[labels]`."""
    recording: Any
    recording, matrix = recorder.get(), np.eye(*args, **kwargs)
    if recording is None or kwargs.keys() - {"k"} or len(args) > 3:
        return matrix
    return node_at(recording.vertex(matrix))


class _NumPy(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


_CONVERTERS: dict[Any, Any] = {
    each: _converting(each) for each in (np.array, np.asarray, np.asanyarray)
}
_CONVERTERS[np.eye] = _eye
_NUMPY: Any = _NumPy("numpy")
vars(_NUMPY).update({each.__name__: substitute for each, substitute in _CONVERTERS.items()})
_SUBSTITUTES = {id(isinstance): _isinstance, id(print): _print, id(np): _NUMPY}
_SUBSTITUTES |= {id(each): substitute for each, substitute in _CONVERTERS.items()}


def has_substitute(value: Any) -> bool:
    """Whether `disguised` can replace a global that holds `value`."""
    return id(value) in _SUBSTITUTES


@contextlib.contextmanager
def disguised(names: Iterable[tuple[dict[str, Any], str]]) -> Iterator[None]:
    """Point each global, given as its module's table and its name, at its substitute."""

    def restore(table: dict[str, Any], name: str, before: Any, substitute: Any) -> None:
        if table.get(name) is substitute:
            if before is None:
                del table[name]
            else:
                table[name] = before

    with contextlib.ExitStack() as stack:
        for table, name in names:
            substitute = _SUBSTITUTES.get(id(table.get(name, vars(builtins).get(name))))
            if substitute is not None:
                stack.callback(restore, table, name, table.get(name), substitute)
                table[name] = substitute
        yield
