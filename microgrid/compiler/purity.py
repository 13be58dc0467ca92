"""Whether a recording may stand in for a function, and for how long.

Everything that the function can reach is walked: globals, closures, defaults, attributes and
containers. Each is either known to be pure, or guarded by a test that it has not changed. Anything
else, such as a random generator or `print`, makes the function untraceable.
"""

from __future__ import annotations

import builtins
import dataclasses
import dis
import enum
import functools
import itertools
import operator
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..graph.operation import Operation
from ..transforms.function import Transformed
from .compiled import Compiled, Untraceable
from .disguises import has_substitute
from .source import Source

MOST_GUARDS = 3000
_PURE_MODULES = {"numpy", "math", "operator", "_operator", "itertools", "functools", "_functools"}
_PURE_MODULES |= {"microgrid", "scipy.special", "scipy.linalg", "typing", "copy", "numbers"}
# Within those: what has effects, or can tell a stand-in from an array.
_IMPURE = frozenset(
    """random load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt
    seterr geterr setbufsize set_printoptions datetime64 shares_memory may_share_memory testing info
    ctypeslib attrgetter methodcaller is_ is_not draw explain gradcheck gradient_descent fit
    lru_cache cache singledispatch isscalar matlib open_memmap show_config""".split()  # noqa: SIM905
)
_PURE_BUILTINS = frozenset(
    """abs all any bool callable dict divmod enumerate filter float frozenset int issubclass iter
    len list map max min next object pow range reversed round set slice sorted str sum super tuple
    zip""".split()  # noqa: SIM905
)
# Attributes that reach state by another way than its name, or that write where we cannot see.
_INTROSPECTION = {"__dict__", "__class__", "__globals__", "__setattr__", "__getattribute__"}
_INTROSPECTION |= {"__getstate__", "__reduce__", "__reduce_ex__", "tofile", "dump", "at"}
_VALUES = (int, bool, float, complex, str, bytes, range, slice, types.NoneType, types.EllipsisType)
_MAKERS = {"__new__", "__init__", "__post_init__"}
_UNUSED_METHODS = {"__repr__", "__str__", "__format__", "__eq__", "__hash__", "__replace__"}
_UNUSED_METHODS |= {"__setattr__", "__delattr__", "__getstate__", "__setstate__", "__getnewargs__"}
_UNUSED_METHODS |= {"__annotate_func__", "__subclasshook__", "__init_subclass__", "__reduce_ex__"}
_HIDDEN_STATE = {"__getattr__", "__getattribute__", "__get__", "__exit__"}
_ABSENT = object()


class Reach:
    """What `roots` can reach. `changes` are expressions, each true if something has changed."""

    def __init__(self, roots: dict[str, Any], kinds: dict[str, type], source: Source) -> None:
        self.changes: list[str] = []
        self.disguisable: list[tuple[dict[str, Any], str]] = []  # globals, by table and name
        self.tests_for_true = self._compares_identity = False
        self._kinds: set[type] = set()
        self._bind = source.bind
        self._scope = source.scope
        self._seen: dict[int, Any] = {}
        self._undo: list[Callable[[], Any]] = []
        # Attributes are followed by name: any that the code mentions, on any object it reaches.
        self._attributes: set[str] = set()
        self._owners: list[tuple[Any, str, set[str]]] = []
        for name, value in roots.items():
            self._visit(value, name)
        for name, kind in kinds.items():
            self._visit_kind(kind, name)
        while due := self._due():
            for owner, title, done in due:
                names = sorted(self._attributes - done)
                done.update(names)
                for name in names:
                    self._follow(owner, name, f"{title}.{name}")

    def _due(self) -> list[tuple[Any, str, set[str]]]:
        """The owners that have attributes still to be followed."""
        for owner, _, _ in self._owners if "__str__" in self._attributes else ():
            if dataclasses.is_dataclass(owner) or type(owner) is types.SimpleNamespace:
                self._attributes.update(getattr(owner, "__dataclass_fields__", None) or vars(owner))
        return [each for each in self._owners if self._attributes - each[2]]

    def undo_effects(self) -> bool:
        """Whether the function changed what it reaches. If so that is undone, for a true run."""
        try:
            changed = any(eval(change, self._scope) for change in self.changes)
        except (LookupError, ValueError, AttributeError):
            changed = True
        for undo in self._undo if changed else ():
            undo()
        return changed

    def aliases(self, arguments: list[str]) -> list[str]:
        """Where `is` might see it: a test of whether an argument is another, or is reached."""
        if not self._compares_identity or not arguments:
            return []
        identities = ", ".join(f"id({name})" for name in arguments)
        reached = self._bind(frozenset(self._seen), "reached")
        return [f"len({{{identities}}} - {reached}) != {len(arguments)}"]

    def _watch(self, expression: str, value: Any, title: str) -> None:
        self.changes.append(f"{expression} is not {self._bind(value, title + '_then')}")
        if len(self.changes) > MOST_GUARDS:
            raise Untraceable(f"it reaches over {MOST_GUARDS} objects")
        self._visit(value, title)

    def _watch_global(self, table: dict[str, Any], name: str) -> None:
        scope = self._bind(table, "module")
        value = table.get(name, getattr(builtins, name, _ABSENT))
        if name in table:
            self.changes.append(f"{scope}[{name!r}] is not {self._bind(value, name + '_then')}")
        else:
            self.changes.append(f"{name!r} in {scope}")
        if has_substitute(value):
            self.disguisable.append((table, name))
        if value is np or not (has_substitute(value) or value is _ABSENT):
            self._visit(value, name)

    def _visit(self, value: Any, title: str) -> None:
        immutable = isinstance(value, np.number | np.bool_ | np.str_ | np.dtype | types.UnionType)
        if (
            immutable
            or type(value) in _VALUES
            or value is NotImplemented
            or id(value) in self._seen
        ):
            return
        self._seen[id(value)] = value
        if isinstance(value, Compiled | Transformed):
            self._visit(value.f, title)
        elif isinstance(value, Operation):
            for part in getattr(value, "sources", ()):
                self._visit(part, value.name)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self._visit_array(value, title)
        elif isinstance(value, tuple | frozenset | list | set | dict):
            self._visit_container(value, title)
        elif isinstance(value, functools.partial):
            self._visit((value.func, value.args, value.keywords), title)
        elif isinstance(value, types.MethodType):
            self._visit((value.__func__, value.__self__), title)
        elif isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__, title)
            self._attributes |= _MAKERS if isinstance(value, classmethod) else set()
        elif isinstance(value, property):
            self._visit(value.fget, title)
        elif isinstance(value, types.ModuleType):
            if _IMPURE.intersection(value.__name__.split(".")):
                raise Untraceable(f"it uses {value.__name__}")
            self._owners.append((value, title, set()))
        elif _is_pure(value) or type(value) is np.errstate:
            # A library's decorator closes over the user's function.
            for cell in getattr(value, "__closure__", None) or ():
                self._visit(cell.cell_contents, title)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        else:
            self._visit_object(value, title)

    def _visit_array(self, array: np.ndarray, title: str) -> None:
        then, name = array.copy(order="K"), self._bind(array, title)
        flat = ".T" if array.flags.f_contiguous else "" if array.flags.c_contiguous else ".copy()"
        content = self._bind(bytearray((array.T if flat == ".T" else array).tobytes()), "content")
        self.changes.append(f"{name}.shape != {array.shape} or {content} != {name}{flat}.data")
        if array.flags.writeable:
            self._undo.append(lambda: np.copyto(array, then))

    def _visit_container(self, container: Any, title: str) -> None:
        if type(container).__module__ != "builtins" and not hasattr(container, "_fields"):
            if type(container).__name__ != "OrderedDict":
                raise Untraceable(f"it uses {title}, a {type(container).__name__}")
        elif hasattr(container, "_fields"):
            self._visit_kind(type(container), title)
        if isinstance(container, tuple | frozenset):
            for entry in container:
                self._visit(entry, title)
            return
        name, then = self._bind(container, title), container.copy()
        refill = container.extend if isinstance(container, list) else container.update
        self._undo += [container.clear, lambda: refill(then)]
        if isinstance(container, list):
            same = (
                f"all(map({self._bind(operator.is_, 'is_')}, {name}, {self._bind(then, 'then')}))"
            )
            self.changes.append(f"len({name}) != {len(then)} or not {same}")
            for entry in then:
                self._visit(entry, title)
            return
        self.changes.append(f"list({name}) != {self._bind(list(then), 'keys')}")
        for key in then:
            self._visit(key, title)
            if isinstance(container, dict):
                self._watch(f"{name}[{self._bind(key, 'key')}]", then[key], f"{title}[{key!r}]")

    def _visit_function(self, function: types.FunctionType) -> None:
        title = function.__name__
        name = self._bind(function, title)
        self.changes.append(f"{name}.__code__ is not {self._bind(function.__code__, 'code')}")
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                self._watch(f"{name}.{defaults}", getattr(function, defaults), title)
        free = function.__code__.co_freevars
        for variable, cell in zip(free, function.__closure__ or (), strict=True):
            self._watch(f"{self._bind(cell)}.cell_contents", cell.cell_contents, variable)
        self._owners.append((function, title, set(_MAKERS)))
        steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
        steps = _without_errors([step for step in steps if step.opname != "EXTENDED_ARG"])
        for before, step in itertools.pairwise(steps):
            self._read(function, step, before)
        if any(map(_makes_text, steps)):  # which may show any attribute
            self._attributes |= {"__str__", "__repr__", "__format__"}
        counts = Counter(step.opname for step in steps)
        if counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"]:
            raise Untraceable(f"{title} has a try statement")
        loads = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        for variable in dict.fromkeys(loads):
            self._watch_global(function.__globals__, variable)

    def _read(self, function: Any, step: dis.Instruction, before: dis.Instruction) -> None:
        """Note what one instruction may reach, and refuse it if it has an effect."""
        title, code, action, target = function.__name__, function.__code__, step.opname, step.argval
        if action in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            # A dataclass's own methods use two of these harmlessly.
            generated = title in ("__eq__", "__init__") and code.co_filename == "<string>"
            if target in _INTROSPECTION and not generated:
                raise Untraceable(f"{title} uses {target}")
            if target not in _INTROSPECTION:
                self._attributes.add(target)
        elif action in ("IMPORT_NAME", "MATCH_CLASS", "MATCH_SEQUENCE"):
            raise Untraceable(f"{title} has an import or a match statement")
        elif action == "CONTAINS_OP" or (action == "COMPARE_OP" and target in ("==", "!=")):
            self._attributes.add("__eq__")
        elif action == "IS_OP":
            self.tests_for_true |= before.opname == "LOAD_CONST" and type(before.argval) is bool
            self._compares_identity |= before.opname != "LOAD_CONST" and title != "__eq__"
        elif action.startswith(("STORE_", "DELETE_")):
            owner = before.argval
            if "_FAST" in before.opname and isinstance(owner, tuple):  # two loads in one
                owner = owner[-1]
            own = title in _MAKERS and "_FAST" in before.opname and owner in code.co_varnames[:1]
            if (
                action.endswith("GLOBAL")
                or (action.endswith("DEREF") and target in code.co_freevars)
                or (action.endswith("ATTR") and not own)
            ):
                raise Untraceable(f"{title} assigns to {target}, which outlives the call")

    def _visit_object(self, value: Any, title: str) -> None:
        """A class written in Python, or an instance of one."""
        if not isinstance(value, type):
            self._visit_kind(type(value), title)
            kind = self._bind(type(value), type(value).__name__)
            self.changes.append(f"type({self._bind(value, title)}) is not {kind}")
            self._owners.append((value, title, set()))
            return
        self._visit_kind(value, title)
        if isinstance(value, enum.EnumType):
            self._visit(tuple(value), title)
        elif not issubclass(value, tuple):  # it may be called
            for base, name in itertools.product(_own_bases(value), _MAKERS):
                self._follow(base, name, f"{base.__name__}.{name}")

    def _visit_kind(self, kind: type, title: str) -> None:
        """The class of an object, whose methods can be called on that."""
        if kind in self._kinds:
            return
        self._kinds.add(kind)
        if issubclass(kind, enum.Enum):
            self._attributes.add("_value_")
        for base in _own_bases(kind):
            immutable = base.__flags__ & (1 << 8)  # as a type written in C is
            if (
                immutable
                or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
                or _HIDDEN_STATE & vars(base).keys()
                or base.__module__.partition(".")[0] in ("microgrid", "numpy")
            ):
                raise Untraceable(f"it uses {title}, which may have effects or hidden state")
            self._owners.append((base, base.__name__, set()))
            special = {key for key, entry in vars(base).items() if callable(entry) and "__" in key}
            self._attributes |= special - _UNUSED_METHODS - _MAKERS

    def _follow(self, owner: Any, name: str, title: str) -> None:
        if isinstance(owner, types.ModuleType) and _in_pure_module(owner.__name__):
            if name in _IMPURE and (name in vars(owner) or name in dir(owner)):
                raise Untraceable(f"it may use {title}")
            if isinstance(vars(owner).get(name), types.ModuleType):
                self._visit(vars(owner)[name], title)
            return
        table = getattr(owner, "__dict__", {})
        lookup = f"{self._bind(owner, title.split('.')[0])}.__dict__"
        kind = getattr(type(owner), name, None)
        if name in table:
            entry = table[name]
            inert = types.MemberDescriptorType | types.WrapperDescriptorType | enum.property
            generated = hasattr(owner, "_fields") or hasattr(entry, "__wrapped__")
            if name == "__repr__" and generated:  # it shows the fields, and nothing else
                return
            if not isinstance(entry, inert) and type(entry).__name__ != "_tuplegetter":
                self._watch(f"{lookup}[{name!r}]", entry, title)
        elif isinstance(kind, types.MemberDescriptorType) and hasattr(owner, name):  # a slot
            self._watch(f"getattr({self._bind(owner)}, {name!r})", getattr(owner, name), title)
        elif isinstance(owner, types.FunctionType):
            return
        elif hasattr(owner, "__dict__") and (kind is not None or _inherits(owner, name)):
            self.changes.append(f"{name!r} in {lookup}")  # it would shadow what is inherited
        elif (
            isinstance(owner, types.ModuleType) and "__getattr__" in table and hasattr(owner, name)
        ):
            self._visit(getattr(owner, name), title)


def _makes_text(step: dis.Instruction) -> bool:
    text = step.argval if isinstance(step.argval, str) else ""
    return step.opname.startswith("FORMAT_") or text in ("str", "format") or "%" in text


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


def _inherits(owner: Any, name: str) -> bool:
    return isinstance(owner, type) and any(name in vars(base) for base in owner.__mro__)


def _own_bases(kind: type) -> list[type]:
    """A class and its bases, less those of Python's that hold no state but the attributes."""
    known = (
        object,
        tuple,
        types.SimpleNamespace,
        *(_VALUES if issubclass(kind, enum.Enum) else ()),
    )
    bases = [base for base in kind.__mro__ if base not in known]
    return [base for base in bases if base.__module__ not in ("abc", "enum", "typing")]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _in_pure_module(module: str) -> bool:
    inside = any(module == pure or module.startswith(pure + ".") for pure in _PURE_MODULES)
    return inside and not _IMPURE.intersection(module.split("."))


def _is_pure(value: Any) -> bool:
    """Whether this is a library's function or class that has no effects and no state."""
    if isinstance(value, np.ufunc):
        return not value.__name__.endswith("(vectorized)")
    name, module = getattr(value, "__name__", None), getattr(value, "__module__", None)
    if not callable(value) or not isinstance(name, str) or not isinstance(module, str):
        return False
    if module == "builtins":
        return name in _PURE_BUILTINS or (isinstance(value, type) and issubclass(value, Exception))
    if isinstance(value, types.FunctionType):  # a wrapper may have borrowed its __module__
        module = value.__globals__.get("__name__", "")
    elif not isinstance(value, type | types.BuiltinFunctionType | type(np.sum)):
        return False
    bound = getattr(value, "__self__", None)
    free = bound is None or isinstance(bound, types.ModuleType)
    return free and _in_pure_module(module) and name not in _IMPURE
