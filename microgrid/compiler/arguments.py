"""What a program assumes of its arguments, as code that checks it and unpacks them.

Arrays and numbers are the program's inputs, wherever they are in dicts, lists, tuples and objects.
Anything else is part of the program, which is recorded again for another string.
"""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Collection, Iterable

import numpy as np

from ..arrays.devices import is_on_device
from ..arrays.labelled import Labelled, Labels, is_labelled
from ..graph.operation import Array
from ..graph.tape import Tracer, vertex_of
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.tracing import parameters
from ..transforms.trees import Tree
from .integers import Integer, Sliceable
from .outcomes import Untraceable
from .recording import Recording
from .source import Source

MOST_PARTS = 2000  # each has a guard, and beyond this those cost more than compiling saves
LARGEST_INTEGER = 2**53  # that is an input. A float holds it exactly, and so does a kernel
BY_VALUE = (int, bool, str, bytes, type(None))  # two equal ones cannot be told apart


class Arguments:
    """Writes the guards for one call into `source`, and copies the arguments with proxies.

    Integers get proxies only if it is `general`. Otherwise they are guarded by value.
    """

    def __init__(self, source: Source, recording: Recording, general: bool) -> None:
        self.source, self._recording, self._general = source, recording, general
        self.has_integers = False  # whether any input is an integer, or an array of them
        self.others: dict[str, object] = {}  # known by identity, and left to the proof of purity
        self.classes: dict[str, type] = {}  # whose methods can be called on an argument
        self.captured: list[Tree] = []  # the copies that `capture` has made
        # To a transform, what an object holds twice is one parameter. So identity matters for
        # objects and all within them. These are their variables and their copies, by id.
        self.held: dict[int, tuple[str, Tree]] = {}
        self._depth = 0  # of objects
        self._copies: list[tuple[Tree, list[object]]] = []  # each with what it held at first
        self._parts = 0
        self._pinned: set[str] = set()

    def take(self, f: Function, args: Tree, kwargs: Tree) -> tuple[Tree, Tree]:
        """The arguments as `f` gets them while it is recorded."""
        self._refuse_if(f"len(args) != {len(args)}" + ("" if kwargs else " or kwargs"))
        args = self._unpack("args", args, parameters(f, args))
        kwargs = self._take("kwargs", kwargs) if kwargs else {}
        if len(self.held) > 1:
            identities = ", ".join(f"id({name})" for name, _ in self.held.values())
            self._refuse_if(f"len({{{identities}}}) != {len(self.held)}")
        return args, kwargs

    def derive(self, hint: str, code: str, value: Tree) -> Tree:
        """The proxy for what `code` makes of the arguments, which in this call is `value`."""
        self._count(1)
        name = self.source.name(hint)
        self.source.add(f"try: {name} = {code}")
        self.source.add("except (ArithmeticError, LookupError, ValueError): return UNFIT")
        return self._take(name, value)

    def capture(self, value: Tree) -> Tree:
        """Proxies for data that the function reaches by itself, as if they were an argument."""
        self.captured.append(self._take(self.source.bind(value, "captured"), value))
        return self.captured[-1]

    def pin(self, name: str, value: Tree) -> Tree:
        """Guard that the variable `name` holds `value`, and return that."""
        if name not in self._pinned:
            self._pinned.add(name)
            self._refuse_if(f"{name} != {self.source.literal(value)}")
        return value

    def refuse_overlaps(self) -> None:
        """Guard that no parameters of an object are views of one array, as a transform requires."""
        held = [copy for _, copy in self.held.values() if type(copy) is Sliceable]
        names = [each.code for each in held if each.dtype.kind == "f"]
        if len(names) > 1 and not self._recording.variables.isdisjoint(map(vertex_of, held)):
            self._refuse_if(f"{self.source.bind(_overlap, 'overlap')}({', '.join(names)})")

    def changed(self) -> bool:
        """Whether the function has written to an argument."""
        return any(not are_same(_contents(copy), before) for copy, before in self._copies)

    def close(self) -> None:
        """Drop the proxies, which refer back. One that is used later can then add no guard."""
        del self.source, self._copies, self.held, self.captured

    def _refuse_if(self, *failures: str) -> None:
        self.source.add(f"if {' or '.join(failures)}: return UNFIT")

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MOST_PARTS:
            raise Untraceable(f"its arguments have over {MOST_PARTS:,} parts, each with a guard")

    def _unpack(
        self, whole: str, values: Iterable[Tree], hints: Iterable[str], fixed: bool = False
    ) -> list[Tree]:
        names = [self.source.name(hint) for hint in hints]
        self._count(len(names))
        if names:
            self.source.add(f"{', '.join(names)}{',' * (len(names) == 1)} = {whole}")
        return [self._take(name, value, fixed) for name, value in zip(names, values, strict=True)]

    def _take(self, name: str, value: Tree, fixed: bool = False) -> Tree:
        kind, bind = type(value), self.source.bind
        known = kind in (float, int, bool, str, list, tuple, dict)
        title = kind.__name__ if known else bind(kind, kind.__name__)
        self._refuse_if(f"type({name}) is not {title}")
        varies = kind in (int, np.int64) and self._general and not fixed
        if varies and abs(int(value)) < LARGEST_INTEGER:
            self._refuse_if(f"not {-LARGEST_INTEGER} < {name} < {LARGEST_INTEGER}")
            node = self._recording.input(name, value, Integer)
            node.arguments, node.code, node.number, self.has_integers = self, name, value, True
            return node
        if kind in BY_VALUE or issubclass(kind, np.integer | np.bool_):
            self.pin(name, value)
        elif kind is range:  # equal ones may differ in their start, stop or step
            self._refuse_if(f"repr({name}) != {repr(value)!r}")
        elif id(value) in self.held and (self._depth or is_plain_object(value)):
            first, copy = self.held[id(value)]
            if copy is None:
                raise Untraceable(f"its argument {first} holds itself")
            self._refuse_if(f"{name} is not {first}")
            return copy
        elif (copy := self._held_copy(name, value, fixed)) is not None:
            self._copies.append((copy, _contents(copy)))
            return copy
        else:
            self.others[name] = value
            self._refuse_if(f"{name} is not {bind(value, name + '_then')}")
        return value

    def _held_copy(self, name: str, value: Tree, fixed: bool) -> Tree:
        """`_copy`, with a note of what has an identity that matters."""
        has_identity = type(value) in (list, dict, OrderedDict) or (
            is_input(value) and np.ndim(value)
        )
        if not (is_plain_object(value) or (self._depth and has_identity)):
            return self._copy(name, value, fixed)
        self.held[id(value)] = name, None
        self._depth += 1
        self.held[id(value)] = name, self._copy(name, value, fixed)
        self._depth -= 1
        return self.held[id(value)][1]

    def _copy(self, name: str, value: Tree, fixed: bool = False) -> Tree:
        """A proxy for an input, a container of those, or None for what is neither."""
        kind, bind = type(value), self.source.bind
        if kind in (np.ndarray, np.memmap) or is_on_device(value):
            self._refuse_if(f"{name}.dtype != {bind(value.dtype, value.dtype.name)}")
            self._refuse_if(f"{name}.shape != {value.shape}", f"{name}.strides != {value.strides}")
        if is_input(value) and np.ndim(value):
            node = self._recording.input(name, value, Sliceable)
            node.arguments, node.code, node.array = self, name, value
            self.has_integers |= value.dtype.kind in "iu"
            return node
        if is_input(value):
            return self._recording.input(name, value)
        if is_labelled(value) and kind is not Labelled and _floats(value, value.axes) is not None:
            self.source.add(f"{name} = {bind(_floats, 'floats')}({name}, {bind(value.axes)})")
            return Labelled(self._take(name, value.to_numpy()), tuple(value.axes))
        if isinstance(value, Tracer) or (hasattr(kind, "__array__") and not callable(value)):
            raise Untraceable(
                f"its argument {name} is a {kind.__name__}, and not an array of reals"
            )
        if kind in (dict, OrderedDict):
            self.others |= {f"{name}[{at}]": key for at, key in enumerate(value)}
            self._refuse_if(keys_differ(self.source, name, value))
            entries = self._unpack(f"{name}.values()", value.values(), map(str, value), fixed)
            return kind(zip(value, entries, strict=True))
        if kind in (list, tuple):
            self._refuse_if(f"len({name}) != {len(value)}")
            fixed |= all(type(entry) is int for entry in value)  # a shape, or labels
            return kind(self._unpack(name, value, [name] * len(value), fixed))
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            self.classes[name] = kind
            if hasattr(value, "__dict__"):  # a subclass, whose instances can be given attributes
                if vars(value):
                    raise Untraceable(f"its argument {name} is a tuple with attributes")
                self._refuse_if(f"{name}.__dict__")
            return tuple.__new__(kind, self._unpack(name, value, value._fields))
        if is_plain_object(value):
            self.classes[name] = kind
            # A transform makes a parameter of an integer in a field that is declared `float`.
            declared = trees.flatten([vars(value).get(x) for x in trees.declared_floats(kind)])
            fixed = int in map(type, declared)
            return instance(kind, self._copy(f"{name}.__dict__", vars(value), fixed))
        return None


def is_input(value: Tree) -> bool:
    """Whether a program takes this as numbers that may differ from call to call."""
    if type(value) in (np.ndarray, np.memmap) or is_on_device(value):
        return value.dtype.kind in "fiub" and value.dtype.isnative
    return type(value) is float or issubclass(type(value), np.floating)


def is_plain_object(value: object) -> bool:
    """Whether this is an object of the user's that is no more than its class and its `__dict__`."""
    slots = any(vars(base).get("__slots__") for base in type(value).__mro__)
    ours = type(value).__module__.partition(".")[0] == "microgrid"
    return not slots and not ours and hasattr(value, "__dict__") and trees.is_object(value)


def instance(kind: type[object], attributes: dict[str, Tree]) -> object:
    """An object with these attributes. Its constructor, which may convert them, is not run."""
    result = kind.__new__(kind)
    vars(result).update(attributes)
    return result


def are_same(these: Collection[object], those: Collection[object]) -> bool:
    """Whether two collections hold the very same objects, in the same order."""
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _overlap(*arrays: np.ndarray) -> bool:
    if is_on_device(arrays[0]) or all(each.base is None for each in arrays):
        return False
    in_order = sorted(arrays, key=lambda each: each.ctypes.data)
    return any(np.shares_memory(*pair) for pair in itertools.pairwise(in_order))


def keys_differ(source: Source, name: str, keys: Collection[object]) -> str:
    """Code that is true once `name` has other keys. 1 equals 1.0 and True, so reprs count too."""
    unequal = f"list({name}) != {source.bind(list(keys), 'keys')}"
    if all(type(key) is str for key in keys):
        return unequal
    return f"{unequal} or repr(list({name})) != {repr(list(keys))!r}"


def _floats(table: Array, labels: Labels) -> np.ndarray | None:
    """The numbers of a Series or a DataFrame, if it has these labels and one dtype of floats."""
    dtypes = {table.dtype} if table.ndim == 1 else set(table.dtypes.values)
    plain = len(dtypes) == 1 and dtypes.pop() in (np.float64, np.float32)
    aligned = all(a is b or a.identical(b) for a, b in zip(table.axes, labels, strict=True))
    return table.to_numpy() if plain and aligned else None


def _contents(copy: Tree) -> list[object]:
    """What would differ after a write to an argument."""
    if isinstance(copy, Tracer):
        return [vertex_of(copy)]
    entries = getattr(copy, "__dict__", None) or copy
    return [*entries, *entries.values()] if isinstance(entries, dict) else [*entries]
