"""What a program assumes of its arguments, as code that checks it and unpacks them.

Arrays and floats are the program's inputs, and so are tables: long lists of numbers and pandas
objects. Anything else is part of the program, which is recorded again for another integer, string
or object.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.arrays import is_number
from ..graph.node import Handle
from ..transforms import trees
from ..transforms.tracing import parameters
from .source import Source

MOST_LEAVES = 2000
SMALLEST_TABLE = 16  # entries. A shorter list is likelier to hold settings than data
_EQUAL_BY_VALUE = (int, bool, str, bytes, range, type(None))


class Signature:
    """The checks for one call, written into `source`.

    A list is not taken as a table if its id is in `literal`, or if that is None.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: Any,
        kwargs: Any,
        source: Source,
        literal: frozenset[int] | None,
    ) -> None:
        self.source, self._literal = source, literal
        self.inputs: dict[str, Any] = {}  # by their names in the code, in the order of the leaves
        self.tables: dict[str, Any] = {}  # the inputs that were converted, as they were given
        self.objects: dict[str, Any] = {}
        self.kinds: dict[str, type] = {}  # classes whose methods can be called on an argument
        self.exchangeable: list[str] = []  # what a later call may give an equal object for
        self.obstacle: str | None = None
        self._leaves = 0
        self._require(f"len(args) != {len(args)}" + ("" if kwargs else " or kwargs"))
        self._unpack("args", args, parameters(f, args))
        if kwargs:
            self._check("kwargs", kwargs)

    @property
    def shapes(self) -> list[Any]:
        """The shape and dtype of each input."""
        return [(np.shape(value), np.result_type(value)) for value in self.inputs.values()]

    def _require(self, failure: str) -> None:
        self.source.add(f"if {failure}: return UNFIT")

    def _unpack(self, whole: str, values: Any, wishes: Any) -> None:
        names = [self.source.name(wish) for wish in wishes]
        if names:
            self.source.add(f"{', '.join(names)}{',' * (len(names) == 1)} = {whole}")
        for name, value in zip(names, values, strict=True):
            self._check(name, value)

    def _differs(self, name: str, kind: type) -> str:
        known = kind in (float, int, bool, str, list, tuple, dict)
        title = kind.__name__ if known else self.source.bind(kind, kind.__name__)
        return f"type({name}) is not {title}"

    def _check(self, name: str, value: Any) -> None:
        bind = self.source.bind
        other_type = self._differs(name, type(value))
        literal = type(value) is list and (self._literal is None or id(value) in self._literal)
        array = as_array(value) if not literal and _is_table(value) else None
        if array is not None and (type(value) is not list or array.size >= SMALLEST_TABLE):
            self._require(other_type)
            self.source.add(f"{name} = {bind(as_array, 'as_array')}({name})")
            self.tables[name] = value
            self._check(name, array)
        elif isinstance(value, dict | list | tuple):
            self._check_container(name, value, other_type)
        elif is_input(value):
            self.inputs[name] = value
            if isinstance(value, np.ndarray):
                self.exchangeable.append(name)
                dtype = bind(value.dtype, value.dtype.name)
                self._require(f"{other_type} or {name}.dtype != {dtype}")
                self._require(f"{name}.shape != {value.shape} or {name}.strides != {value.strides}")
            else:
                self._require(other_type)
        elif type(value) in _EQUAL_BY_VALUE or issubclass(type(value), np.integer | np.bool_):
            self._require(f"{other_type} or {name} != {self._constant(name, value)}")
        elif isinstance(value, Handle) or (hasattr(value, "__array__") and not callable(value)):
            self.obstacle = (
                f"its argument {name} is a {type(value).__name__}, not an array of reals"
            )
            usable = f" or {bind(is_input, 'is_input')}({name})" * (type(value) is np.ndarray)
            self._require(other_type + usable)
        elif _is_settings(value):
            self.kinds[name] = type(value)
            self.exchangeable.append(name)
            self._require(f"{other_type} or len({name}.__dict__) != {len(vars(value))}")
            for key, entry in vars(value).items():
                field = f"{name}.__dict__.get({key!r}, ...)"
                then = self._constant(key, entry)
                self._require(f"{self._differs(field, type(entry))} or {field} != {then}")
        else:
            self.objects[name] = value
            self._require(f"{name} is not {bind(value, name + '_then')}")

    def _constant(self, name: str, value: Any) -> str:
        short = type(value) in (bool, type(None)) or (type(value) is int and abs(value) < 1 << 64)
        return repr(value) if short else self.source.bind(value, name + "_then")

    def _check_container(self, name: str, value: Any, other_type: str) -> None:
        self._leaves += len(value)
        self.exchangeable += [name] * (type(value) is not tuple and name != "kwargs")
        if type(value).__module__ not in ("builtins", "collections"):
            self.kinds[name] = type(value)
        if self._leaves > MOST_LEAVES:
            self.obstacle = f"its arguments have over {MOST_LEAVES} parts; pass arrays"
            self._require(other_type)
        elif isinstance(value, dict):
            if hasattr(value, "__missing__") or hasattr(value, "default_factory"):
                self.obstacle = f"its argument {name} is a {type(value).__name__}"
            self.objects |= {f"{name}[{at}]": key for at, key in enumerate(value)}
            self._require(
                f"{other_type} or list({name}) != {self.source.bind(list(value), 'keys')}"
            )
            self._unpack(f"{name}.values()", value.values(), map(str, value))
        else:
            self._require(f"{other_type} or len({name}) != {len(value)}")
            self._unpack(name, value, getattr(value, "_fields", [name] * len(value)))

    def with_stand_ins(self, args: Any, kwargs: Any, stand_in: Callable[[str], Any]) -> Any:
        """The arguments, with `stand_in(name)` for each input."""
        names = iter(self.inputs)
        tables = set(map(id, self.tables.values()))

        def replace(leaf: Any) -> Any:
            return stand_in(next(names)) if is_input(leaf) or id(leaf) in tables else leaf

        return trees.transform(replace, (args, kwargs), lambda tree: id(tree) in tables)


def is_input(value: Any) -> bool:
    """Whether a program takes this as numbers that may differ from call to call."""
    if type(value) in (np.ndarray, np.memmap):
        return value.dtype.kind in "fiub" and value.dtype.isnative
    return type(value) is float or issubclass(type(value), np.floating)


def as_array(table: Any) -> np.ndarray | None:
    """A table's numbers, or None if it holds anything else."""
    try:
        array = np.asarray(table)
    except (TypeError, ValueError):
        return None
    return array if is_input(array) else None


def _is_table(value: Any) -> bool:
    if type(value) is not list:
        return type(value).__module__.startswith("pandas") and hasattr(value, "iloc")
    while type(value) is list and value:
        value = value[0]
    return is_number(value)


def _is_settings(value: Any) -> bool:
    """Whether this is a dataclass of plain values, which may be made anew for each call."""
    if not dataclasses.is_dataclass(type(value)) or not hasattr(value, "__dict__"):
        return False
    simple = all(type(entry) in (float, *_EQUAL_BY_VALUE) for entry in vars(value).values())
    return simple and not hasattr(value, "__slots__")
