"""What a graph is made of: vertices, the handles that point at them, and the level they live on.

A vertex never changes its value and refers only to older vertices, so graphs hold no cycles.
Each call of a transform opens a level. A vertex's value is a plain array, or a node of an outer
level: that is all there is to higher derivatives, and to compiling, which is the outermost level.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .names import Site

if TYPE_CHECKING:
    from .operation import Operation

# Counts down, so that a heap or a sort gives the newest vertex first.
clock = itertools.count(-1, -1)
NO_SETTINGS: dict[str, Any] = {}


class Level:
    """One differentiation in progress. Operands from outer levels are constants to it."""

    __slots__ = ("depth", "finished", "loans")
    records = False  # true of the compiler's level, which differentiates nothing

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.finished = False
        self.loans: list[Any] | None = None  # a list while a transform runs the user's function

    def record(self, op: Operation, operands: Sequence[Any], settings: dict[str, Any]) -> Any:
        """On the compiler's level: note an operation for later."""
        raise NotImplementedError

    def record_call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """On the compiler's level: note a call that has no record, or give None."""

    def note_hash(self) -> None:
        """Learn that one of its nodes is being used as a key."""

    def __reduce__(self) -> str:
        return "GROUND"  # no other level's vertices are pickled

    def reveal(self, vertex: Vertex) -> Any:
        """The value of a vertex, for Python to branch on."""
        return vertex.value

    def is_finite(self, vertex: Vertex) -> bool:
        """Whether a vertex holds no NaN and no inf."""
        return is_finite(vertex.value)


GROUND = Level(0)  # the level of graphs built by hand


class Call(NamedTuple):
    """A function that is composed of several operations, as the user called it."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The function's name."""
        return self.function.__name__


class Vertex:
    """One step of a computation: `value = op.forward(*operands, **settings)`."""

    __slots__ = (
        *("op", "inputs", "operands", "settings", "value", "level", "active", "site", "age"),
        *("grad", "label", "written", "bypassed", "call"),
    )

    def __init__(
        self,
        op: Operation,
        inputs: tuple[Vertex | None, ...],
        operands: tuple[Any, ...],
        settings: dict[str, Any],
        value: Any,
        level: Level,
        active: bool,
        site: Site | None,
    ) -> None:
        self.op = op
        self.inputs = inputs  # the vertex behind each operand, None for a plain one
        self.operands = operands
        self.settings = settings
        self.value = value  # a float64 scalar is kept as a Python float, which is faster
        self.level = level
        self.active = active  # whether it depends on a variable
        self.site = site
        self.age = next(clock)
        self.grad: Any = None
        self.label: str | None = None
        self.written: Vertex | None = None  # the user's step, where this is its stable form
        self.bypassed = False  # whether a stable form goes around it
        self.call: Call | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for slot, value in state[1].items():
            setattr(self, slot, value)
        self.age = next(clock)  # by this process's clock, and after its inputs

    @property
    def name(self) -> str | None:
        """The name it was given, or else that of the variable it was assigned to."""
        if self.label is None and self.site is not None:
            return self.site.name
        return self.label


class Handle:
    """Points at a vertex. Assignment and `+=` point it at a new one."""

    __slots__ = ("_vertex",)
    _vertex: Vertex


def ancestors(
    roots: Iterable[Vertex],
    inputs: Callable[[Vertex], Iterable[Vertex | None]] = attrgetter("inputs"),
) -> list[Vertex]:
    """The roots and all that they were computed from, newest first."""
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for vertex in found:
        for source in inputs(vertex):
            if source is not None and source not in seen:
                seen.add(source)
                found.append(source)
    found.sort(key=attrgetter("age"))
    return found


def written_inputs(vertex: Vertex) -> tuple[Vertex | None, ...]:
    """A vertex's inputs as the user wrote them, rather than those of its stable form."""
    return (vertex.written or vertex).inputs


def detach(value: Any) -> Any:
    """A value without any level's gradient: an array, or the compiler's stand-in for one."""
    while isinstance(value, Handle) and not value._vertex.level.records:
        value = value._vertex.value
    return np.float64(value) if type(value) is float else value


def concrete(value: Any) -> Any:
    """A value as numbers. The compiler learns that the program now depends on them."""
    while isinstance(value, Handle):
        value = value._vertex.level.reveal(value._vertex)
    return value


def carries_gradient(value: Any) -> bool:
    """Whether leaving the graph here would drop a gradient."""
    while isinstance(value, Handle):
        if value._vertex.active and not value._vertex.level.finished:
            return True
        value = value._vertex.value
    return False


def is_finite(value: Any) -> bool:
    """Whether a value holds no NaN and no inf."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Handle):
        return value._vertex.level.is_finite(value._vertex)
    finite = np.isfinite(value)
    return np.count_nonzero(finite) == finite.size


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array, a node or a Python number."""
    return getattr(value, "shape", ())


FLOAT64 = np.dtype(np.float64)


def dtype_of(value: Any) -> np.dtype[Any]:
    """The dtype of an array, a node or a Python float."""
    return getattr(value, "dtype", FLOAT64)
