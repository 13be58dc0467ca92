"""The vertex: one step of a computation.

A vertex never changes its value and refers only to older vertices. So a graph has no cycles, and
is freed as soon as it is dropped.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING

from .arrays import Operand, Settings

if TYPE_CHECKING:
    from ..origins.notes import Notes
    from ..origins.sites import Site
    from .level import Level
    from .operation import Operation

# Counts down, so that sorting by age puts the newest vertex first.
clock = itertools.count(-1, -1)
by_age = attrgetter("age")


class Vertex:
    """`value = op.forward(*operands, **settings)`, and the vertices that the operands came from."""

    __slots__ = (
        *("op", "inputs", "operands", "settings", "value", "level", "active", "age"),
        *("site", "grad", "notes", "__weakref__"),
    )

    def __init__(
        self,
        op: Operation,
        inputs: tuple[Vertex | None, ...],
        operands: tuple[Operand, ...],
        settings: Settings,
        value: Operand,
        level: Level,
        active: bool,
        site: Site | None,
    ) -> None:
        self.op = op
        self.inputs = inputs  # the vertex behind each operand, or None behind plain data
        self.operands = operands
        self.settings = settings
        self.value = value  # a float64 scalar is kept as a Python float, which is faster
        self.level = level
        self.active = active  # whether it depends on a variable
        self.age = next(clock)
        # The core does not read the rest, which is kept here for the layers above.
        self.site = site  # the place in the user's code
        self.grad: Operand = None  # from the last `node.backward()`
        self.notes: Notes | None = None  # a given name, and the like


def ancestors(
    roots: Iterable[Vertex],
    inputs: Callable[[Vertex], Iterable[Vertex | None]] = attrgetter("inputs"),
) -> list[Vertex]:
    """The roots and all that they were computed from, newest first."""
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for vertex in found:  # the list grows as we go, so there is no recursion
        for source in inputs(vertex):
            if source not in seen:
                seen.add(source)
                found.append(source)  # type: ignore[arg-type]
    found.sort(key=by_age)
    return found
