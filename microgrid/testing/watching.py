"""Records a backward pass as it runs: each float that it assigns, where, and from which others.

Values are followed by identity, so they keep their history through calls, caches and dicts.
An integer or a slice has no identity of its own, so it is followed by its name.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from ..graph.operation import Array, Operand
from ..sites import is_library
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.trees import Tree
from .rounding import cotangent

# Past either limit the record is given up, to bound its time and its memory.
MOST_STATEMENTS, MOST_ENTRIES = 100_000, 20_000_000
_weights = functools.lru_cache(maxsize=8)(lambda size: cotangent((size,)))
_SIMPLE = ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr, ast.For
_PLACES = ast.Name, ast.Attribute, ast.Subscript


def traced(tracer: Callable[..., Any], function: Function, args: Sequence[Tree]) -> Tree:
    """`function(*args)` under `tracer`. A debugger's or coverage's tracer is put back after.

    Those miss this one call only, and the checker makes others of the same function.
    """

    def call() -> Tree:
        before = sys.gettrace()
        try:
            sys.settrace(tracer)
            return function(*args)
        finally:
            sys.settrace(before)

    return sys.call_tracing(call, ())  # at a debugger's prompt, tracing is otherwise off


@dataclass(eq=False)
class Statement:
    """A statement of the user's, with the variables, attributes and items that it mentions."""

    node: ast.stmt
    line: str  # as in "model.py:12: dZ = dA * A"
    places: list[ast.expr]
    indices: set[str]  # the names in its square brackets

    @property
    def makes_several(self) -> bool:
        """Whether its value is a tuple, a list or a dict that is written out."""
        return isinstance(getattr(self.node, "value", None), ast.Tuple | ast.List | ast.Dict)

    @property
    def only_adds(self) -> bool:
        """Whether it just hands values on, or adds them up, as `dW += term` does."""
        value = getattr(self.node, "value", None)
        parts = [value.left, value.right, value.op] if type(value) is ast.BinOp else [value]
        parts += [self.node.op] if isinstance(self.node, ast.AugAssign) else []
        return all(isinstance(each, (*_PLACES, ast.Add)) for each in parts)

    @property
    def returns(self) -> bool:
        """Whether it is a `return`."""
        return isinstance(self.node, ast.Return)

    @property
    def is_header(self) -> bool:
        """Whether it is the first line of a loop."""
        return isinstance(self.node, ast.For)


@dataclass(eq=False)
class Assignment:
    """A value, and the statement that made it. What the function was given has no statement."""

    value: Array
    statement: Statement | None
    sources: set[Assignment] = field(default_factory=set)
    names: list[str] = field(default_factory=list)  # the first is the one in the statement
    time: int = 0  # of its last write, in statements run

    @property
    def is_index(self) -> bool:
        """Whether it is of an integer or a slice, whose value is not kept."""
        return not self.value.size


def fingerprint(value: Operand) -> float:
    """One number that stands for an array, so that a long loop's values are quick to search."""
    return float(np.ravel(value) @ _weights(np.size(value)))


class Record:
    """The `assignments` of one call, oldest first, and its `result`.

    A `repair` is the position of an assignment, and a value for the call to go on with instead.
    """

    def __init__(
        self, function: Function, args: Sequence[Tree], repair: tuple[int, Array] | None = None
    ) -> None:
        self._repair = repair
        self._overwritten: list[tuple[Array, Array]] = []  # repaired arrays, and what they held
        self._rebound: dict[str, Array] = {}  # a repaired number, until its frame is given it
        self._indices: dict[tuple[FrameType, str], Assignment] = {}
        self.assignments: list[Assignment] = []
        self._latest: dict[int, tuple[object, Assignment]] = {}  # it keeps each id from reuse
        self._written: dict[tuple[int | str, Statement | None], Assignment] = {}
        self._running: list[tuple[Statement | None, set[Assignment]]] = [(None, set())]
        self._statements = self._entries = 0
        try:
            result = traced(self._enter, function, args)
            self.result = copy.deepcopy(result) if repair else result
        finally:  # a repaired array may be a view of the user's own
            for array, before in self._overwritten[:1]:
                array[...] = before
        if self._is_full():
            self._latest.clear()

    def of(self, value: object, name: str = "") -> Assignment | None:
        """The assignment that last made or changed `value`, or the array that it is a view of.

        After `dh = dz` two have the value, and `name` picks between them.
        """
        found = self._latest.get(id(value)) or self._latest.get(id(getattr(value, "base", None)))
        for each in reversed(self.assignments) if name and found else ():
            if name in each.names and np.array_equal(each.value, value, equal_nan=True):  # type: ignore[arg-type]
                return each
        return found[1] if found else None

    def _is_full(self) -> bool:
        return self._statements > MOST_STATEMENTS or self._entries > MOST_ENTRIES

    def _enter(self, frame: FrameType, event: str, _: object) -> Callable[..., Any] | None:
        code = frame.f_code
        # A lambda or a comprehension is part of the statement that holds it.
        if is_library(code) or code.co_name.startswith("<") or self._is_full():
            return None
        for name in code.co_varnames[: code.co_argcount]:  # an argument may be an expression
            for value in _floats(frame.f_locals.get(name)):
                if id(value) not in self._latest:
                    self._assign(value).names.append(name)
        source = "".join(linecache.getlines(code.co_filename, frame.f_globals))
        statements = _statements(source, os.path.basename(code.co_filename))
        self._running.append((None, set()))

        def step(frame: FrameType, event: str, result: Tree) -> Callable[..., Any]:
            statement = statements.get(frame.f_lineno)
            if event == "return":
                self._finish(frame)
                returned = [self.of(x) or self._assign(x) for x in _floats(result)]
                self._running.pop()
                self._running[-1][1].update(returned)
            elif event == "line" and statement is not self._running[-1][0]:
                self._finish(frame)
                self._running[-1] = None, set()
                if statement and not self._is_full():
                    self._running[-1] = statement, set(self._reads(statement, frame))
            while self._rebound:  # last, as each read of `f_locals` undoes a write to it
                frame.f_locals.__setitem__(*self._rebound.popitem())
            return step

        return step

    def _known(self, value: object) -> Assignment | None:
        return self.of(value) if id(value) in self._latest else None

    def _reads(self, statement: Statement, frame: FrameType) -> Iterator[Assignment]:
        self._statements += 1
        for place in statement.places:
            if not _is_target(place) or isinstance(statement.node, ast.AugAssign):
                if index := self._indices.get((frame, getattr(place, "id", ""))):
                    yield index
                for value in _floats(_look_up(place, frame)[0]):
                    yield self.of(value) or self._assign(value)

    def _finish(self, frame: FrameType) -> None:
        """Note what the statement that has just run has made or changed."""
        statement = self._running[-1][0]
        node = statement and statement.node
        for place in statement.places if statement else ():
            if not (_is_target(place) or isinstance(node, ast.Expr)):
                continue
            found, name, partly = _look_up(place, frame)
            if isinstance(place, ast.Name) and _is_target(place):
                self._note_index(frame, name, found)
            for value in _floats(found):
                known = self._known(value)
                if isinstance(node, ast.Expr):  # such as np.add.at(dW, ...) or grads.append(...)
                    changed = known and not np.array_equal(known.value, value, equal_nan=True)
                else:  # `dZ = dA` is a step of its own, if a wrong one
                    copies = isinstance(place, ast.Name) and len(statement.places) == 2  # type: ignore[union-attr]
                    copies = copies and isinstance(getattr(node, "value", None), ast.Name)
                    changed = partly or copies or isinstance(node, ast.AugAssign)
                if changed and self._known(base := getattr(value, "base", None)):
                    self._assign(base).names.append(name)
                if changed or not known:
                    known = self._assign(value, name if isinstance(place, ast.Name) else "")
                if name not in known.names and (value is found or not known.names):
                    known.names.append(name)

    def _note_index(self, frame: FrameType, name: str, value: object) -> None:
        self._indices.pop((frame, name), None)
        parts = value if type(value) is tuple else [value]
        if all(isinstance(each, int | np.integer | slice) for each in parts):
            statement, reads = self._running[-1]
            new = Assignment(np.zeros(0), statement, names=[name])
            made = self._indices[frame, name] = self._written.setdefault((name, statement), new)
            made.sources |= reads
            self.assignments += [new] * (made is new)

    def _assign(self, value: Any, variable: str = "") -> Assignment:
        """A value made by the running statement. A loop's writes into one array count as one."""
        statement, reads = self._running[-1]
        before, new = self._known(value), Assignment(np.array(value, float), statement)
        made = self._written.setdefault((id(value), statement), new) if statement else new
        if made is new:
            self.assignments.append(new)
            self._entries += new.value.size
        made.value, made.time = new.value, self._statements
        # A size, as in `/ m`, is no suspect of its own.
        reads = {x for x in reads if not x.is_index or x.names[0] in statement.indices}  # type: ignore[union-attr]
        made.sources |= reads | ({before} if before else set())
        self._latest[id(value)] = value, made
        if self._repair and made in self.assignments[self._repair[0] : self._repair[0] + 1]:
            if isinstance(value, np.ndarray):
                self._overwritten.append((value, value.copy()))
                value[...] = self._repair[1]
            elif variable:
                self._rebound[variable] = self._repair[1][()]
        return made


@functools.lru_cache(maxsize=16)
def _statements(source: str, filename: str) -> dict[int, Statement]:
    """The statement on each line of a file. There are none if its source cannot be read."""
    found: dict[int, Statement] = {}
    with contextlib.suppress(SyntaxError):
        lines = source.split("\n")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _SIMPLE):
                parts = [node.target, node.iter] if isinstance(node, ast.For) else [node]
                span = range(node.lineno, (parts[-1].end_lineno or node.lineno) + 1)
                text = " ".join(lines[number - 1].strip() for number in span)
                places = [x for each in parts for x in ast.walk(each) if isinstance(x, _PLACES)]
                inner = {getattr(each, "value", None) for each in places}
                outer: list[ast.expr] = [each for each in places if each not in inner]
                inside = (y for x in places if type(x) is ast.Subscript for y in ast.walk(x.slice))
                indices = {each.id for each in inside if isinstance(each, ast.Name)}
                statement = Statement(node, f"{filename}:{node.lineno}: {text}", outer, indices)
                found |= dict.fromkeys(span, statement)
    return found


def _is_target(place: ast.expr) -> bool:
    return isinstance(getattr(place, "ctx", None), ast.Store)


def _look_up(place: ast.expr, frame: FrameType) -> tuple[Any, str, bool]:
    """What a place holds, its name, and whether it is only a part of that, as `dW[0]` is."""
    if isinstance(place, ast.Name):
        return frame.f_locals.get(place.id, frame.f_globals.get(place.id)), place.id, False
    if not isinstance(place, ast.Attribute | ast.Subscript):
        return None, "", False
    holder, name, _ = _look_up(place.value, frame)
    if isinstance(place, ast.Attribute):
        if place.attr in ("shape", "size", "ndim", "dtype"):
            return None, "", False
        if trees.is_object(holder):
            return getattr(holder, "__dict__", {}).get(place.attr), place.attr, False
    elif type(holder) in (dict, list, tuple):
        with contextlib.suppress(Exception):  # the index may be a comprehension's variable
            key = eval(ast.unparse(place.slice), frame.f_globals, frame.f_locals)
            return holder[key], key if isinstance(key, str) else name, False
    return holder, name, isinstance(holder, np.ndarray)


def _floats(tree: Tree) -> list[Any]:
    """The floats and arrays of numbers in nested containers. Masks count as numbers."""
    leaves = trees.flatten(tree) if type(tree) in (dict, list, tuple) else [tree]
    numbers = (x for x in leaves if isinstance(x, float | np.ndarray | np.floating))
    return [x for x in numbers if np.asarray(x).dtype.kind in "fbiu"]
