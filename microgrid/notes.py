"""What is known of a vertex beyond its arithmetic: its name, and how the user wrote it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

from .graph.forms import OPAQUE, flows_of
from .graph.operation import NO_PARAMS, Operand, Operation, Params
from .graph.tape import Vertex, clock
from .sites import resolved


class Call(NamedTuple):
    """A function that is composed of several operations, as the user called it."""

    function: Callable[..., Any]
    args: tuple[Any, ...]  # with a vertex for each node
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The function's name."""
        return self.function.__name__


class Comparison(NamedTuple):
    """The user compared a value with `other`. Where the two were equal, it counted as on `side`.

    The value is the vertex that holds this note, or else what `steps` make of that vertex.
    """

    side: Operand  # 1 for above, as with >=, or -1 for below
    other: Operand  # an older vertex, or plain numbers
    age: int  # that of the mask, if the comparison left one in the graph
    steps: tuple[tuple[Operation, tuple[Operand, ...], Params], ...] = ()  # None marks the value


@dataclass(slots=True)
class Versions:
    """What the vertices of one variable share. It has a vertex for each value that it was given."""

    grad: Operand
    latest: int = 0  # the age of the newest vertex
    spent: bool = False  # whether the variable has been updated since `grad` was found


class Notes:
    """A vertex has these only once one of them is set."""

    step: Vertex | None = None  # its `written` step, as a vertex
    derived: dict[str, ref[Vertex]] | None = None  # such as its logarithm, once worked out
    comparisons: deque[Comparison] | None = None  # the latest that the user made of it
    call: Call | None = None  # the call that it is the result of
    versions: Versions | None = None  # of a variable that has been updated
    is_duplicate = False  # whether it is a leaf's copy, from `copy.deepcopy`


def notes_of(vertex: Vertex) -> Notes:
    """The notes of a vertex, to write in."""
    if vertex.notes is None:
        vertex.notes = Notes()
    return vertex.notes


def note_read(vertex: Vertex) -> None:
    """Note that what Python does next may depend on this value, in a way that no graph shows.

    So it may on all that the value was made from, unless a backward pass has closed that graph.
    """
    age, waiting = next(clock), [vertex] if getattr(vertex.level, "by_hand", False) else []
    for each in waiting:
        if each.read is None:
            each.read = age
            waiting += filter(None, written_inputs(each)) if vertex.grad is None else ()


def name_of(vertex: Vertex) -> str | None:
    """The name that it was given, or else that of the variable it was assigned to."""
    label, site = vertex.label, resolved(vertex.site)
    return site.name if label is None and site else label


def as_written(vertex: Vertex) -> Vertex:
    """The step that the user wrote. That is the vertex itself, unless it is a stable form."""
    if vertex.written is None:
        return vertex
    notes = notes_of(vertex)
    if notes.step is None:
        op, inputs, _ = vertex.written
        flows = flows_of(op, [each.form if each else OPAQUE for each in inputs])
        notes.step = Vertex(
            *vertex.written, NO_PARAMS, vertex.value, vertex.level, vertex.form, vertex.site, flows
        )
        notes.step.age = vertex.age
    return notes.step


def written_inputs(vertex: Vertex) -> tuple[Vertex | None, ...]:
    """Its inputs as the user wrote them, rather than those of its stable form."""
    return vertex.written[1] if vertex.written else vertex.inputs


def call_of(vertex: Vertex) -> Call | None:
    """The call of a composed function that it is the result of, if any."""
    return vertex.notes.call if vertex.notes else None


def title_of(vertex: Vertex) -> str:
    """The name of the operation or function that the user wrote."""
    return (call_of(vertex) or as_written(vertex).op).name


def vertices_in(value: object) -> Iterator[Vertex]:
    """The vertices among the arguments of a `Call`."""
    if isinstance(value, Vertex):
        yield value
    elif isinstance(value, dict | list | tuple):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from vertices_in(entry)
