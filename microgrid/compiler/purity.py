"""Whether a recording may stand in for a function, and for how long.

Everything that the function can reach is walked: globals, closures, defaults, attributes and
containers. Each is either known to be pure, or guarded by a test that it has not changed. Anything
else, such as a random generator or `print`, makes the function untraceable.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import types
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..graph.operation import Operation
from ..transforms import Transformed
from .compiled import Compiled, Untraceable
from .source import Source

MOST_GUARDS = 3000
_PURE_MODULES = ("numpy", "math", "operator", "_operator", "itertools", "_functools", "microgrid")
_PURE_MODULES += ("functools", "scipy.special", "scipy.linalg", "typing", "copy")  # type: ignore[assignment]
# Within those: what has effects, or can tell a stand-in from an array.
_IMPURE = frozenset(
    """random load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt
    seterr setbufsize set_printoptions datetime64 isscalar shares_memory may_share_memory testing
    ctypeslib attrgetter methodcaller is_ is_not draw explain gradcheck gradient_descent fit
    lru_cache cache singledispatch""".split()
)
_PURE_BUILTINS = frozenset(
    """abs all any bool dict divmod enumerate filter float frozenset int iter len list map max min
    next pow range reversed round set slice sorted sum super tuple zip""".split()
)
_INTROSPECTION = frozenset({"__dict__", "__class__", "__globals__", "tofile", "dump"})
_VALUES = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, enum.Enum)
_VALUES += (types.NoneType, types.EllipsisType, types.NotImplementedType)  # type: ignore[assignment]
_UNUSED_METHODS = frozenset({"__repr__", "__str__", "__eq__", "__hash__", "__replace__", "__new__"})
_UNUSED_METHODS |= {"__setattr__", "__delattr__", "__getstate__", "__setstate__", "__getnewargs__"}
_UNUSED_METHODS |= {"__annotate_func__", "__subclasshook__", "__init_subclass__"}
_ABSENT = object()


class Reach:
    """What `roots` can reach. `changes` are expressions, each true if something has changed."""

    def __init__(self, roots: dict[str, Any], source: Source) -> None:
        self.changes: list[str] = []
        self._bind = source.bind
        self._scope = source.scope
        self._seen: dict[int, Any] = {}
        self._undo: list[Callable[[], Any]] = []
        # Attributes are followed by name: any that the code mentions, on any object it reaches.
        self._attributes: set[str] = set()
        self._owners: list[tuple[Any, str, set[str]]] = []
        for name, value in roots.items():
            self._visit(value, name)
        while due := [each for each in self._owners if self._attributes - each[2]]:
            for owner, title, done in due:
                names = sorted(self._attributes - done)
                done.update(names)
                for name in names:
                    self._follow(owner, name, f"{title}.{name}")

    def undo_effects(self) -> bool:
        """Whether the function changed what it reaches. If so that is undone, for a true run."""
        changed = any(eval(change, self._scope) for change in self.changes)
        for undo in self._undo if changed else ():
            undo()
        return changed

    def _watch(self, expression: str, value: Any, title: str) -> None:
        self.changes.append(f"{expression} is not {self._bind(value, title + '_then')}")
        if len(self.changes) > MOST_GUARDS:
            raise Untraceable(f"it reaches over {MOST_GUARDS} objects")
        if value is not _ABSENT:
            self._visit(value, title)

    def _watch_entry(self, table: Any, key: str, title: str, wish: str) -> None:
        lookup = f"{self._bind(table, wish)}.get({key!r}, {self._bind(_ABSENT, 'ABSENT')})"
        self._watch(lookup, table.get(key, _ABSENT), title)

    def _visit(self, value: Any, title: str) -> None:
        if isinstance(value, _VALUES) or id(value) in self._seen:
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
        elif isinstance(value, property):
            self._visit(value.fget, title)
        elif isinstance(value, types.ModuleType):
            if _IMPURE.intersection(value.__name__.split(".")):
                raise Untraceable(f"it uses {value.__name__}")
            self._owners.append((value, title, set()))
        elif _is_pure(value):
            return
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        else:
            self._visit_object(value, title)

    def _visit_array(self, array: np.ndarray, title: str) -> None:
        then, name = array.copy(order="K"), self._bind(array, title)
        flat = ".T" if array.flags.f_contiguous else "" if array.flags.c_contiguous else ".copy()"
        content = self._bind(bytearray((array.T if flat == ".T" else array).tobytes()), "content")
        self.changes.append(f"{name}.shape != {array.shape} or {content} != {name}{flat}.data")
        self._undo.append(lambda: array.flags.writeable and np.copyto(array, then))

    def _visit_container(self, container: Any, title: str) -> None:
        if type(container).__module__ != "builtins" and not hasattr(container, "_fields"):
            if type(container).__name__ != "OrderedDict":
                raise Untraceable(f"it uses {title}, a {type(container).__name__}")
        elif hasattr(container, "_fields"):
            self._visit(type(container), title)
        if isinstance(container, tuple | frozenset):
            for entry in container:
                self._visit(entry, title)
            return
        name, then = self._bind(container, title), container.copy()
        refill = container.extend if isinstance(container, list) else container.update
        self._undo += [container.clear, lambda: refill(then)]
        if isinstance(container, list):
            self.changes.append(f"len({name}) != {len(then)}")
            for position, entry in enumerate(then):
                self._watch(f"{name}[{position}]", entry, title)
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
        used: dict[str, None] = {}
        for code in _codes(function.__code__):
            counts: Counter[str] = Counter()
            for step in dis.get_instructions(code):
                action, target = step.opname, step.argval
                counts[action] += 1
                if action in ("LOAD_GLOBAL", "LOAD_NAME"):
                    used[target] = None
                elif action in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                    if target in _INTROSPECTION:
                        raise Untraceable(f"{title} uses {target}")
                    self._attributes.add(target)
                elif action in ("IMPORT_NAME", "MATCH_CLASS", "MATCH_SEQUENCE"):
                    raise Untraceable(f"{title} has an import or a match statement")
                elif action.startswith(("STORE_", "DELETE_")) and (
                    action.endswith("GLOBAL")
                    or (action.endswith("DEREF") and target in free)
                    or (action.endswith("ATTR") and title not in ("__init__", "__post_init__"))
                ):
                    raise Untraceable(f"{title} assigns to {target}, which outlives the call")
            if counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"]:
                raise Untraceable(f"{title} has a try statement")
        for variable in used:
            self._watch_entry(function.__globals__, variable, variable, "globals")
            if variable not in function.__globals__:
                self._visit(getattr(builtins, variable, None), variable)

    def _visit_object(self, value: Any, title: str) -> None:
        """A class written in Python, or an instance of one."""
        kind = value if isinstance(value, type) else type(value)
        bases = [base for base in kind.__mro__ if base not in (object, tuple)]
        plain = all(
            base is types.SimpleNamespace
            or (
                not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
                and "__module__" in vars(base)
                and not {"__getattr__", "__getattribute__", "__get__"} & vars(base).keys()
                and not base.__module__.startswith(("microgrid", "numpy"))
                and not base.__flags__ & (1 << 8)  # an immutable type is written in C
            )
            for base in bases
        )
        if not plain:
            raise Untraceable(f"it uses {title}, which may have effects or hidden state")
        if value is not kind:
            self._watch(f"type({self._bind(value, title)})", kind, kind.__name__)
            self._owners.append((value, title, set()))
            return
        for base in bases:
            self._owners.append((base, base.__name__, set()))
            special = {key for key, entry in vars(base).items() if callable(entry) and "__" in key}
            self._attributes |= special - _UNUSED_METHODS

    def _follow(self, owner: Any, name: str, title: str) -> None:
        if isinstance(owner, types.ModuleType) and _in_pure_module(owner.__name__):
            if name in _IMPURE:
                raise Untraceable(f"it may use {title}")
            if isinstance(vars(owner).get(name), types.ModuleType):
                self._visit(vars(owner)[name], title)
            return
        table = getattr(owner, "__dict__", {})
        lookup = f"{self._bind(owner, title.split('.')[0])}.__dict__"
        kind = getattr(type(owner), name, None)
        if name in table:
            entry = table[name]
            inert = isinstance(entry, types.MemberDescriptorType | types.WrapperDescriptorType)
            if not inert and type(entry).__name__ != "_tuplegetter":
                self._watch(f"{lookup}[{name!r}]", entry, title)
        elif isinstance(kind, types.MemberDescriptorType) and hasattr(owner, name):  # a slot
            self._watch(f"getattr({self._bind(owner)}, {name!r})", getattr(owner, name), title)
        elif hasattr(owner, "__dict__") and (kind is not None or isinstance(owner, type)):
            self.changes.append(f"{name!r} in {lookup}")  # it would shadow what is inherited
        elif isinstance(owner, types.ModuleType) and "__getattr__" in table and hasattr(owner, name):
            self._visit(getattr(owner, name), title)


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
