"""The proof of purity: whether a recording may stand in for a function, and for how long.

All that the function can reach is walked: globals, closures, defaults, attributes and containers.
Each thing is known to be pure, or gets a guard that it has not changed. For anything else the proof
fails. It can be strict, as a function that fails it is still fused: see `effects`.
"""

from __future__ import annotations

import abc
import builtins
import dataclasses
import dis
import functools
import itertools
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ..graph.operation import Operation
from ..transforms.gradients import Function, Transformed
from ..transforms.trees import Tree
from .arguments import are_same, keys_differ
from .outcomes import Untraceable
from .source import Source

MOST_GUARDS = 3000  # beyond this they cost more than compiling saves
_OF_PYTHON = "math.", "numbers.", "operator.", "_operator.", "itertools.", "functools.", "copy."
_LIBRARIES = "numpy.", "microgrid.", "scipy.special.", "scipy.linalg.", "_functools.", *_OF_PYTHON
# Modules and functions within those that have effects, or can tell a proxy from an array.
_IMPURE = """random load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed
    savetxt seterr geterr seterrcall geterrcall setbufsize getbufsize set_printoptions datetime64
    get_printoptions shares_memory may_share_memory testing info ctypeslib matlib f2py open_memmap
    DataSource show_config show_runtime array2string array_str array_repr attrgetter methodcaller
    is_ is_not lru_cache cache singledispatch show gradient_descent fit""".split()  # noqa: SIM905
_PURE_BUILTINS = """abs all any bool callable dict divmod enumerate filter float frozenset int iter
    isinstance issubclass len list map max min next pow range reversed round set slice sorted str
    sum tuple zip""".split()  # noqa: SIM905
# Attributes that read by a name in a string, reach past an object, write to it, or draw numbers.
_BACK_DOORS = ("format", "format_map", "base", "ctypes", "tofile", "dump", "at", "rvs")
_CONSTANTS = int | float | complex | str | bytes | range | np.number | np.bool_ | np.dtype | None
_IMMUTABLE_TYPE = 1 << 8  # a flag of CPython's
_TEXT_METHODS = {"__repr__", "__str__", "__format__"}
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__"}
# What each of these is made of.
_PARTS = {functools.partial: "func args keywords", types.MethodType: "__func__ __self__"}
_PARTS |= {slice: "start stop step", staticmethod: "__func__", property: "fget", np.errstate: ""}


class Wrapper:
    """A function of ours that is pure if its `f` is."""

    f: Function | None


class Captures:
    """What `roots` and the methods of `classes` can reach. Raises `Untraceable` if it is impure.

    What is `skipped` has guards of its own.
    """

    def __init__(
        self,
        roots: dict[str, object],
        classes: dict[str, type],
        source: Source,
        skipped: Iterable[object] = (),
    ) -> None:
        self.guards: dict[str, None] = {}  # expressions, each true once something has changed
        self.arrays: dict[int, np.ndarray] = {}  # by id. `freeze` guards the numbers in one
        self._source, self._bind, self._copied = source, source.bind, set(classes.values())
        self.seen = {id(each): each for each in skipped}
        self._undo: list[Callable[[], object]] = []
        # Which object an attribute is read from is not known, so each name is tried on each table.
        self.names: set[str] = set()
        self._tables: dict[str, tuple[Tree, str]] = {}  # dicts and modules, by their code
        for title, value in roots.items():
            self._visit(value, title)
        for title, kind in classes.items():
            self._visit_class(kind, title)
        done: set[tuple[str, str]] = set()
        while due := sorted(set(itertools.product(self._tables, self.names)) - done):
            done.update(due)
            for code, name in due:
                table, title = self._tables[code]
                if isinstance(table, types.ModuleType):  # `np.random` is not in its dict at first
                    if not name.endswith("__") and hasattr(table, name):
                        self._watch(f"{code}.{name}", getattr(table, name), f"{title}.{name}")
                elif name in table and not _is_generated(table[name]):
                    self._watch(f"{code}[{name!r}]", table[name], f"{title}.{name}")

    def freeze(self, array: np.ndarray) -> None:
        """Guard the numbers in an array that the recording may hold as a constant."""
        then, name = array.copy(order="K"), self._bind(array)
        flat = ".T" if array.flags.f_contiguous else "" if array.flags.c_contiguous else ".copy()"
        content = self._bind(bytearray((array.T if flat == ".T" else array).tobytes()), "content")
        self._guard(f"{content} != {name}{flat}.data")
        if array.flags.writeable:
            self._undo.append(lambda: np.copyto(array, then))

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
            raise Untraceable(f"it can reach over {MOST_GUARDS:,} objects, each with a guard")

    def _watch(self, code: str, value: object, title: str, path: Sequence[str] = ()) -> None:
        """Guard that `code` still gives `value`. `path` is the attributes read straight from it."""
        self._guard(f"{code} is not {self._bind(value, title + '_then')}")
        if path and type(value) is types.ModuleType:  # as in `np.linalg.norm`
            name, *rest = path
            code = f"{self._bind(value, 'library')}.{name}"
            self._watch(code, getattr(value, name, None), f"{title}.{name}", rest)
        else:
            self._visit(value, title)

    def _visit(self, value: Tree, title: str) -> None:
        kind = type(value)
        constant = issubclass(kind, _CONSTANTS) and not hasattr(value, "__dict__")
        if constant or value is ... or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if issubclass(kind, Wrapper | Transformed):
            self._visit(value.f, title)
        elif issubclass(kind, Operation):
            self._visit(getattr(value, "sources", ()), value.name)
        elif kind is np.ndarray and not value.dtype.hasobject:
            name, self.arrays[id(value)] = self._bind(value, title), value
            self._guard(
                f"{name}.shape != {value.shape} or {name}.dtype != {self._bind(value.dtype)}"
            )
        elif kind in (tuple, frozenset, list, set, dict, OrderedDict):
            self._visit_container(value, title)
        elif kind is types.ModuleType and _is_pure_module(value.__name__):  # as in `f(np, x)`
            self._tables[self._bind(value, "library")] = value, title
        elif kind in _PARTS:
            self._visit(tuple(getattr(value, name) for name in _PARTS[kind].split()), title)
        elif kind.__module__.startswith("scipy.sparse."):  # a few arrays and a shape
            self._watch(f"{self._bind(value, title)}.__dict__", vars(value), title)
        elif _is_pure(value):  # a library's decorator may close over the user's function
            cells = getattr(value, "__closure__", None) or ()
            self._visit(tuple(cell.cell_contents for cell in cells), title)
        elif kind is types.FunctionType and not _in_library(value):
            try:
                self._visit_function(value, title)
            except Untraceable:  # a library's is refused by its own name, and not for its workings
                if _module_of(value).partition(".")[0] in {*sys.stdlib_module_names, "scipy"}:
                    raise Untraceable(_unknown(kind, title)) from None
                raise
        elif kind is type and hasattr(value, "_fields") and not value._field_defaults:
            self._visit_class(value, title)  # of named tuples. No other class may be called
        else:
            self._visit_instance(value, title)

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
        code, name = function.__code__, self._bind(function, function.__name__)
        self._guard(f"{name}.__code__ is not {self._bind(code, 'code')}")
        for part in ("__defaults__", "__kwdefaults__", "__dict__"):
            if value := getattr(function, part):
                self._watch(f"{name}.{part}", value, f"{function.__name__}.{part}")
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        steps = [*_instructions(code)]
        actions = [step.opname for step in steps]
        # A `with` block has a handler too. Only NumPy's `errstate` can be its subject.
        if actions.count("PUSH_EXC_INFO") > actions.count("WITH_EXCEPT_START"):
            raise Untraceable(f"the function {function.__name__} has a try statement")
        for at, step in enumerate(steps):
            if reason := _objection(code, step, steps[at - 1]):
                raise Untraceable(f"the function {function.__name__} {reason}")
            action, target = step.opname, step.argval
            if "FORMAT" in action or target == "str" or step.argrepr in ("%", "%="):
                self.names |= _TEXT_METHODS
            path = [each.argval for each in itertools.takewhile(_reads_attribute, steps[at + 1 :])]
            if _reads_attribute(step):
                self.names.add(target)
            elif action.endswith("DEREF") and target in cells:
                cell = cells[target]
                self._watch(f"{self._bind(cell)}.cell_contents", cell.cell_contents, target, path)
            elif action == "LOAD_GLOBAL":
                table = function.__globals__
                if target not in table:
                    self._guard(f"{target!r} in {self._bind(table, 'module')}")
                    table = vars(builtins)
                entry = f"{self._bind(table, 'module')}[{target!r}]"
                self._watch(entry, table[target], target, path)

    def _visit_instance(self, value: Tree, title: str) -> None:
        kind, name = type(value), self._bind(value, title)
        self._visit_class(kind, title)
        if kind in self._copied and kind.__eq__ is object.__eq__:
            raise Untraceable(f"it may test whether an argument is the object `{title}`")
        self._guard(f"type({name}) is not {self._bind(kind, kind.__name__)}")
        self._visit(tuple(value) if issubclass(kind, tuple) else (), title)
        if kind is types.SimpleNamespace or dataclasses.is_dataclass(kind):
            self.names.update(vars(value))  # `==` and `repr` read these without naming them
        if hasattr(value, "__dict__"):
            self._add_table(f"{name}.__dict__", vars(value), title)

    def _visit_class(self, kind: type, title: str) -> None:
        """A class's methods may be called. It must be plain Python, with no state out of sight."""
        for base in kind.__mro__:
            if base in (object, tuple, types.SimpleNamespace, abc.ABC) and kind is not object:
                continue
            table = vars(base)
            # A type that is written in C is immutable, or has a `__new__` that is built in.
            in_c = base.__flags__ & _IMMUTABLE_TYPE or type(table.get("__new__")) is type(len)
            hidden = table.get("__slots__") or "__exit__" in table or "__del__" in table
            # A library's objects are refused by their own name, and not for what is deep in them.
            library = f"{base.__module__}.".startswith((*_LIBRARIES, "logging.", "pandas."))
            if in_c or hidden or library or type(base) not in (type, abc.ABCMeta):
                raise Untraceable(_unknown(kind, title))
            self._add_table(f"{self._bind(base, base.__name__)}.__dict__", table, base.__name__)
            # Operators call these without naming them. Only a named tuple is ever constructed.
            special = {name for name in table if name.endswith("__") and callable(table[name])}
            unused = _TEXT_METHODS | (set() if issubclass(kind, tuple) else _CONSTRUCTORS)
            self.names |= special - unused - {"__annotate_func__"}

    def _add_table(self, code: str, table: Mapping[str, object], title: str) -> None:
        self._tables[code] = table, title
        self._guard(keys_differ(self._source, code, table))


def _objection(code: types.CodeType, step: dis.Instruction, before: dis.Instruction) -> str | None:
    """What an instruction does that a recording cannot stand in for, if anything."""
    action, target = step.opname, step.argval
    if _reads_attribute(step) and (target in _BACK_DOORS or target.endswith("__")):
        return f"uses `.{target}`, which may have effects or hidden state"
    if action in ("IMPORT_NAME", "MATCH_CLASS", "MATCH_SEQUENCE", "LOAD_BUILD_CLASS"):
        return "has an import, a match or a class statement"
    if action == "IS_OP" and (before.argrepr != "None" or step.is_jump_target):
        return "uses `is`, which can tell a proxy from its value"
    captured = action.endswith("DEREF") and target in code.co_freevars
    outer = captured or action.endswith(("ATTR", "GLOBAL"))
    return f"assigns to `{target}`" if outer and action.startswith(("STORE", "DELETE")) else None


def _unknown(kind: type, title: str) -> str:
    """Why something of this class, which the function reaches as `title`, fails the proof."""
    doubt = "which may have effects or hidden state"
    for noun in ("function", "module", "type"):
        if noun in kind.__name__:
            return f"it uses the {noun} `{title}`, {doubt}"
    return f"it uses {title}. That is an object of the class {kind.__name__}, {doubt}"


def _reads_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and then of the functions that it defines."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_generated(entry: Tree) -> bool:
    """Whether Python wrote this part of a dataclass or a named tuple. It only reads the fields."""
    function = getattr(entry, "__func__", entry)
    if type(function) is not types.FunctionType:
        return type(entry).__name__ == "_tuplegetter"
    made = _module_of(function).startswith(("collections", "dataclasses", "reprlib", "namedtuple_"))
    return made or function.__code__.co_qualname.startswith("__create_fn__.")


def _module_of(value: object) -> str:
    """Where it was defined. A wrapper may have borrowed its `__module__`, but not its globals."""
    scope = getattr(value, "__globals__", {})
    return scope.get("__name__") or getattr(value, "__module__", None) or ""


def _in_library(value: object) -> bool:
    return f"{_module_of(value)}.".startswith(_LIBRARIES)


def _is_pure_module(name: str) -> bool:
    return f"{name}.".startswith(_LIBRARIES) and set(name.split(".")).isdisjoint(_IMPURE)


def _is_pure(value: Tree) -> bool:
    """Whether this is a library's function, class or helper that has no effects and no state."""
    kind = type(value)
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")  # which calls a Python function
    if kind.__module__.startswith(("numpy.lib._index", "microgrid.numpy", "microgrid.scipy")):
        return True  # such as `np.r_`
    if not issubclass(kind, (type, types.FunctionType, type(len), type(np.sum))):
        return False
    if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
        return False  # a method of an object written in C, such as `generator.normal`
    if _module_of(value) == "builtins":
        return value.__name__ in _PURE_BUILTINS or (kind is type and issubclass(value, Exception))
    return _is_pure_module(_module_of(value)) and value.__name__ not in _IMPURE
