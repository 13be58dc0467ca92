"""What is known of a vertex beyond its arithmetic: its name, and how the user wrote it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import ref

from ..graph.arrays import Operand, Settings
from ..graph.vertex import Vertex, clock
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
    """A vertex was compared with `other`. Where they are equal, it counted as on `side` of that."""

    side: Operand  # 1 for above, as with >=, or -1 for below
    other: Operand  # an older vertex, or plain numbers
    age: int
    part: Settings | None  # the index, where a slice of the vertex was compared, as in `x[0] > 0`


class Notes:
    """A vertex has these only once one of them is set."""

    label: str | None = None  # a name that was given to it
    written: Vertex | None = None  # the user's step, where this is its stable form
    bypassed = False  # whether a stable form goes around it
    forms: dict[str, ref[Vertex]] | None = None  # such as its logarithm, once worked out
    comparisons: deque[Comparison] | None = None  # the latest that the user made of it
    tested: int | None = None  # the age at which Python first got a plain answer from it
    call: Call | None = None  # the call that it is the result of
    seed: Operand = None  # what `backward` last started from, if it was called on this vertex
    first: Vertex | None = None  # for an updated variable: the vertex that holds its `.grad`
    outdated = False  # for a variable: whether it has been given a new value since


def notes_of(vertex: Vertex) -> Notes:
    """The notes of a vertex, to write in."""
    if vertex.notes is None:
        vertex.notes = Notes()
    return vertex.notes


def note_tested(vertex: Vertex) -> None:
    """Note that what Python does next may depend on this value, in a way that no graph shows."""
    notes = notes_of(vertex)
    notes.tested = notes.tested or next(clock)


def label_of(vertex: Vertex) -> str | None:
    """The name that it was given, if any."""
    return vertex.notes.label if vertex.notes else None


def name_of(vertex: Vertex) -> str | None:
    """The name that it was given, or else that of the variable it was assigned to."""
    label, site = label_of(vertex), resolved(vertex.site)
    return site.name if label is None and site else label


def as_written(vertex: Vertex) -> Vertex:
    """The step that the user wrote. That is the vertex itself, unless it is a stable form."""
    return (vertex.notes and vertex.notes.written) or vertex


def written_inputs(vertex: Vertex) -> tuple[Vertex | None, ...]:
    """Its inputs as the user wrote them, rather than those of its stable form."""
    return as_written(vertex).inputs


def is_bypassed(vertex: Vertex) -> bool:
    """Whether a stable form goes around it, so that the backward pass misses some of its uses."""
    return vertex.notes is not None and vertex.notes.bypassed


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
