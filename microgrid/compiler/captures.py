"""The proof of purity: whether a recording may stand in for a function, and for how long.

All that the function can reach is walked: globals, closures, defaults, attributes and containers.
Each thing is known to be pure, or gets a guard that it has not changed. For anything else the proof
fails, and so it does wherever it is unsure. That costs speed, where a wrong proof costs an answer.
"""

from __future__ import annotations

import abc
import builtins
import dataclasses
import dis
import enum
import functools
import inspect
import itertools
import types
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator

import numpy as np

from ..graph.operation import Operation
from ..transforms.function import Function, Transformed
from ..transforms.trees import Tree
from .arguments import are_same, keys_differ
from .outcomes import Untraceable
from .source import Source

MOST_GUARDS = 3000  # beyond this they cost more than compiling saves
_PURE_MODULES = ["numpy", "microgrid", "scipy.special", "scipy.linalg", "math", "numbers"]
_PURE_MODULES += ["operator", "_operator", "itertools", "functools", "_functools", "copy"]
# Modules and functions within those that have effects, or can tell a stand-in from an array.
_IMPURE = frozenset(
    """random load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt
    seterr geterr seterrcall geterrcall setbufsize getbufsize set_printoptions get_printoptions
    datetime64 shares_memory may_share_memory testing info ctypeslib matlib f2py open_memmap
    DataSource show_config show_runtime array2string array_str array_repr attrgetter methodcaller
    is_ is_not lru_cache cache singledispatch show gradient_descent fit""".split()  # noqa: SIM905
)
_PURE_BUILTINS = frozenset(
    """abs all any bool callable dict divmod enumerate filter float frozenset int isinstance
    issubclass iter len list map max min next object pow range reversed round set slice sorted str
    sum super tuple zip""".split()  # noqa: SIM905
)
# Attributes that read by a name in a string, write where no guard looks, or draw random numbers.
_BACK_DOORS = {"format", "format_map", "tofile", "dump", "at", "ctypes", "rvs"}
_IMMUTABLE = (int, bool, float, complex, str, bytes, range, types.NoneType, types.EllipsisType)
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
_TEXT_METHODS = {"__repr__", "__str__", "__format__"}
_HIDDEN_STATE = {"__getattr__", "__getattribute__", "__get__", "__exit__", "__del__"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_ABSENT = object()


class Wrapper:
    """A function that gives just what its `f` gives."""

    f: Function


class Captures:
    """What `roots` and the methods of `classes` can reach. Raises `Untraceable` if it is impure."""

    def __init__(self, roots: dict[str, object], classes: dict[str, type], source: Source) -> None:
        self.guards: dict[str, None] = {}  # expressions, each true once something has changed
        self.makes_text = False
        self._source, self._bind = source, source.bind
        self._seen: dict[int, object] = {}
        self._undo: list[Callable[[], object]] = []
        self._copied = set(classes.values())
        # Which object an attribute is read from is not known, so each name is tried on each owner.
        self._names = {"_value_"}  # which is behind an enum's `.value`
        self._owners: list[tuple[object, str, set[str]]] = []  # each with the names tried so far
        for title, value in roots.items():
            self._visit(value, title)
        for title, kind in classes.items():
            self._visit_class(kind, title)
        while due := [each for each in self._owners if self._names - each[2]]:
            for owner, title, tried in due:
                for name in sorted(self._names - tried):
                    tried.add(name)
                    self._follow(owner, name, f"{title}.{name}")

    def undo_effects(self) -> bool:
        """Whether the function changed what it reaches. If so that is undone, for a true run."""
        try:
            changed = any(eval(guard, self._source.scope) for guard in self.guards)
        except (LookupError, ValueError, AttributeError):
            changed = True
        for undo in self._undo if changed else ():
            undo()
        return changed

    def _guard(self, change: str) -> None:
        self.guards[change] = None
        if len(self.guards) > MOST_GUARDS:
            raise Untraceable(f"it reaches over {MOST_GUARDS} objects")

    def _watch(
        self, expression: str, value: object, title: str, path: tuple[str, ...] = ()
    ) -> None:
        """Guard that `expression` stays `value`. `path` is the attributes read straight from it."""
        self._guard(f"{expression} is not {self._bind(value, title + '_then')}")
        if path and type(value) is types.ModuleType:  # as in `np.linalg.norm`
            self._follow(value, path[0], f"{title}.{path[0]}", path[1:])
        else:
            self._visit(value, title)

    def _visit(self, value: Tree, title: str) -> None:
        kind = type(value)
        constant = issubclass(kind, np.number | np.bool_ | np.dtype | np.errstate | types.UnionType)
        if constant or kind in _IMMUTABLE or value is NotImplemented or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if issubclass(kind, Wrapper | Transformed):
            self._visit(value.f, title)
        elif issubclass(kind, Operation):
            self._visit(getattr(value, "sources", ()), value.name)
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._visit_array(value, title)
        elif kind in (tuple, frozenset, list, set, dict, OrderedDict):
            self._visit_container(value, title)
        elif kind is slice:
            self._visit((value.start, value.stop, value.step), title)
        elif kind is functools.partial:
            self._visit((value.func, value.args, value.keywords), title)
        elif kind is types.MethodType:
            self._visit((value.__func__, value.__self__), title)
        elif kind in (staticmethod, property):
            self._visit(value.fget if kind is property else value.__func__, title)
        elif kind is types.ModuleType:
            self._owners.append((value, title, set()))
        elif _is_pure(value):  # a library's decorator may close over the user's function
            self._visit(_closure(value), title)
        elif kind is types.FunctionType:
            self._visit_function(value, title)
        elif issubclass(kind, type):  # it may be called, and an enum may be iterated over
            self._visit_class(value, title)
            self._visit(tuple(value) if kind is enum.EnumType else (), title)
            for name in _CONSTRUCTORS:
                self._follow(value, name, f"{title}.{name}")
        else:
            self._visit_instance(value, title)

    def _visit_array(self, array: np.ndarray, title: str) -> None:
        then, name = array.copy(order="K"), self._bind(array, title)
        flat = ".T" if array.flags.f_contiguous else "" if array.flags.c_contiguous else ".copy()"
        content = self._bind(bytearray((array.T if flat == ".T" else array).tobytes()), "content")
        self._guard(f"{name}.shape != {array.shape} or {name}.dtype != {self._bind(array.dtype)}")
        self._guard(f"{content} != {name}{flat}.data")
        if array.base is not None:  # code that reads `.base` reaches the rest of the memory
            self._owners.append((types.SimpleNamespace(base=array.base), title, set()))
        if array.flags.writeable:
            self._undo.append(lambda: np.copyto(array, then))

    def _visit_container(self, container: Tree, title: str) -> None:
        if type(container) not in (tuple, frozenset):
            name, then = self._bind(container, title), container.copy()
            refill = container.extend if type(container) is list else container.update
            self._undo += [container.clear, lambda: refill(then)]
            if isinstance(container, dict):
                self._guard(keys_differ(self._source, name, container))
                for key, entry in then.items():
                    self._watch(f"{name}[{self._source.literal(key)}]", entry, f"{title}[{key!r}]")
            else:
                entries = self._bind(list(container), "entries")
                self._guard(f"not {self._bind(are_same, 'are_same')}({name}, {entries})")
        for entry in container:
            self._visit(entry, title)

    def _visit_function(self, function: types.FunctionType, title: str) -> None:
        if _in_library(function):  # and yet not pure
            raise Untraceable(f"it may use {title}")
        code, name = function.__code__, self._bind(function, function.__name__)
        self._guard(f"{name}.__code__ is not {self._bind(code, 'code')}")
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                self._watch(f"{name}.{defaults}", getattr(function, defaults), title)
        self._owners.append((function, title, set()))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        steps = _without_errors([*_instructions(code)])
        counts = Counter(step.opname for step in steps)
        if counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"]:
            raise Untraceable(f"{function.__name__} has a try statement")
        for at, step in enumerate(steps):
            if reason := _objection(code, step, steps[at - 1]):
                raise Untraceable(f"{function.__name__} {reason}")
            if _makes_text(step):
                self.makes_text = True
                self._names |= _TEXT_METHODS
            action, target = step.opname, step.argval
            if action in _ATTRIBUTE_LOADS:
                self._names.add(target)
            elif action in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._watch_global(function.__globals__, target, _attributes_after(steps, at))
            elif action.endswith("DEREF") and target in cells:
                contents = f"{self._bind(cells[target])}.cell_contents"
                path = _attributes_after(steps, at)
                self._watch(contents, cells[target].cell_contents, target, path)

    def _watch_global(self, table: dict[str, object], name: str, path: tuple[str, ...]) -> None:
        if name not in table:
            self._guard(f"{name!r} in {self._bind(table, 'module')}")
            table = vars(builtins)
        if name in table:
            self._watch(f"{self._bind(table, 'module')}[{name!r}]", table[name], name, path)

    def _visit_instance(self, value: Tree, title: str) -> None:
        kind, name = type(value), self._bind(value, title)
        self._visit_class(kind, title)
        if kind in self._copied and kind.__eq__ is object.__eq__:
            raise Untraceable(f"it may compare an argument with {title}")
        self._guard(f"type({name}) is not {self._bind(kind, kind.__name__)}")
        self._owners.append((value, title, set()))
        # `==` and `repr` read all of a record's fields, without naming them.
        if issubclass(kind, tuple):
            self._visit(tuple(value), title)
        elif kind is types.SimpleNamespace:
            self._watch(f"{name}.__dict__", vars(value), title)
        elif dataclasses.is_dataclass(kind):
            self._names.update(field.name for field in dataclasses.fields(kind))

    def _visit_class(self, kind: type, title: str) -> None:
        """A class's methods may be called. It must be written in Python, and hide no state."""
        if any(owner is kind for owner, _, _ in self._owners):
            return
        self._owners.append((kind, kind.__name__, set()))
        for base in _own_bases(kind):
            if (
                base.__flags__ & (1 << 8)  # immutable, as a type written in C is
                or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
                or type(base) not in (type, abc.ABCMeta, enum.EnumType)
                or _HIDDEN_STATE & vars(base).keys()
                or _in_library(base)
            ):
                raise Untraceable(f"it may use {title}")
            self._guard(f"len({self._bind(vars(base), base.__name__)}) != {len(vars(base))}")
            # Operators call these without naming them.
            special = {name for name in vars(base) if name.endswith("__")}
            special -= _CONSTRUCTORS | _TEXT_METHODS | {"__annotate_func__"}
            self._names.update(name for name in special if callable(vars(base)[name]))

    def _follow(self, owner: Tree, name: str, title: str, path: tuple[str, ...] = ()) -> None:
        """Guard and visit what `owner.name` would find. A class is an owner of its own."""
        if type(owner) is types.ModuleType:
            value = _ABSENT if name.endswith("__") else getattr(owner, name, _ABSENT)
            if value is not _ABSENT:  # a dict is read faster, but a lazy attribute is not in it
                entries, module = self._bind(vars(owner), "module"), self._bind(owner, "library")
                read = f"{entries}[{name!r}]" if name in vars(owner) else f"{module}.{name}"
                self._watch(read, value, title, path)
        elif isinstance(owner, type):
            tables = [vars(base) for base in _own_bases(owner)]
            for table in tables if any(name in table for table in tables) else ():
                if name not in table:  # but if it were, it would hide what is inherited
                    self._guard(f"{name!r} in {self._bind(table)}")
                elif _is_generated(table[name]):
                    self._guard(f"{self._bind(table)}[{name!r}] is not {self._bind(table[name])}")
                    if name in _CONSTRUCTORS and not issubclass(owner, enum.Enum):
                        made = getattr(table[name], "__func__", table[name])  # with its defaults
                        self._visit((_closure(made), getattr(made, "__defaults__", ())), title)
                else:
                    self._watch(f"{self._bind(table)}[{name!r}]", table[name], title)
        elif name in getattr(owner, "__dict__", ()):
            self._watch(f"{self._bind(owner)}.__dict__[{name!r}]", vars(owner)[name], title)
        elif type(owner) is not types.FunctionType:
            inherited = inspect.getattr_static(type(owner), name, _ABSENT)
            if type(inherited) is types.MemberDescriptorType and hasattr(owner, name):  # a slot
                self._watch(f"{self._bind(owner)}.{name}", getattr(owner, name), title)
            elif inherited is not _ABSENT and hasattr(owner, "__dict__"):
                self._guard(f"{name!r} in {self._bind(owner)}.__dict__")


def _objection(code: types.CodeType, step: dis.Instruction, before: dis.Instruction) -> str | None:
    """What an instruction does that a recording cannot stand in for, if anything."""
    action, target = step.opname, step.argval
    if action in _ATTRIBUTE_LOADS and (target in _BACK_DOORS or target.endswith("__")):
        return f"uses .{target}"
    if action in ("IMPORT_NAME", "MATCH_CLASS", "MATCH_SEQUENCE", "LOAD_BUILD_CLASS"):
        return "has an import, a match or a class statement"
    if action == "IS_OP" and (before.argrepr != "None" or step.is_jump_target):
        return "uses `is`, which can tell a stand-in from its value"
    if not action.startswith(("STORE_", "DELETE_")):
        return None
    # A constructor may fill in `self`. Newer Pythons load two variables in one instruction.
    owner = before.argval[-1:] if isinstance(before.argval, tuple) else (before.argval,)
    fills = code.co_name in _CONSTRUCTORS and owner == code.co_varnames[:1]
    captured = action.endswith("DEREF") and target in code.co_freevars
    if captured or action.endswith("GLOBAL") or (action.endswith("ATTR") and not fills):
        return f"assigns to {target}, which outlives the call"
    return None


def _makes_text(step: dis.Instruction) -> bool:
    formats = step.opname == "BINARY_OP" and "%" in step.argrepr
    return formats or step.opname.startswith("FORMAT_") or step.argval == "str"


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and then of the functions that it defines."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _attributes_after(steps: list[dis.Instruction], at: int) -> tuple[str, ...]:
    """The attributes that are read straight from what an instruction loads."""
    loads = itertools.takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, steps[at + 1 :])
    return tuple(step.argval for step in loads)


def _without_errors(steps: list[dis.Instruction]) -> list[dis.Instruction]:
    """Leave out what makes an error and its message, since no result can come of that."""
    kept, raising = [], False
    for step in reversed(steps):
        ends = step.opname.startswith(("POP_", "STORE_", "DELETE_", "RETURN_", "RESUME", "RERAISE"))
        raising = step.opname == "RAISE_VARARGS" or (raising and not ends)
        raising = raising and step.opcode not in dis.hasjrel
        if not raising:
            kept.append(step)
        raising = raising and not step.is_jump_target
    return kept[::-1]


def _closure(function: object) -> tuple[object, ...]:
    return tuple(cell.cell_contents for cell in getattr(function, "__closure__", None) or ())


def _own_bases(kind: type) -> list[type]:
    """A class and its bases, less those of Python's that hold no state but the attributes."""
    known = (object, tuple, types.SimpleNamespace, *_IMMUTABLE * issubclass(kind, enum.Enum))
    bases = [base for base in kind.__mro__ if base not in known]
    return [base for base in bases if base.__module__ not in ("abc", "enum", "typing")]


def _is_generated(entry: Tree) -> bool:
    """Whether Python wrote this part of a dataclass, a named tuple or an enum. It reads fields."""
    function = getattr(entry, "__func__", entry)
    if type(function) is not types.FunctionType:
        fields = (types.MemberDescriptorType, types.WrapperDescriptorType, enum.property)
        return type(entry) in fields or type(entry).__name__ == "_tuplegetter"
    function = inspect.unwrap(function) if function.__name__ == "__repr__" else function
    module = _module_of(function)
    made = module in ("collections", "dataclasses", "enum") or module.startswith("namedtuple_")
    return made or function.__code__.co_qualname.startswith("__create_fn__.")


def _module_of(value: object) -> str:
    """Where it was defined. A wrapper may have borrowed its `__module__`, but not its globals."""
    if type(value) is types.FunctionType:
        return value.__globals__.get("__name__", "")
    return getattr(value, "__module__", None) or ""


def _in_library(value: object) -> bool:
    return any(f"{_module_of(value)}.".startswith(f"{pure}.") for pure in _PURE_MODULES)


def _is_pure(value: Tree) -> bool:
    """Whether this is a library's function, class or helper that has no effects and no state."""
    kind = type(value)
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")  # which calls a Python function
    if kind.__module__.startswith(
        ("numpy.lib._index_tricks", "microgrid.numpy", "microgrid.scipy")
    ):
        return True  # such as `np.r_`
    if not issubclass(kind, (type, types.FunctionType, types.BuiltinFunctionType, type(np.sum))):
        return False
    if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
        return False  # a method of an object written in C, such as `generator.normal`
    if _module_of(value) == "builtins":
        is_error = isinstance(value, type) and issubclass(value, Exception)
        return is_error or value.__name__ in _PURE_BUILTINS
    return _in_library(value) and _IMPURE.isdisjoint(
        [*_module_of(value).split("."), value.__name__]
    )
