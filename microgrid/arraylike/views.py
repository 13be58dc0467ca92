"""Views: `row = y[0]` sees later writes to `y`, and a write to `row` changes `y`, as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.arrays import Array, Shape, shape_of
from ..graph.errors import InputError
from ..graph.node import Handle, concrete, detach, node_at
from ..graph.vertex import Vertex
from ..origins.sites import here
from .node import ArrayNode, Node
from .operands import as_array
from .pending_writes import Pending

Move = Callable[[Array], Array]


def view(base: Array, move: Move) -> Array:
    """`move(base)`, tied to `base`. A move is a reshape, a transpose, a broadcast or a slice."""
    result = move(base)
    tied = isinstance(result, Node) and base.shape and result.shape  # a scalar shares no memory
    return View(base, move, result._vertex) if tied else result


class View(ArrayNode):
    """A node that follows another: it is made again when that one changes."""

    __slots__ = ("_base", "_current", "_moves", "_seen")
    _base: Node
    _seen: Any
    _moves: tuple[Any, Move]  # a linked list, so that a view of a view is made in constant time

    def __init__(self, base: Node, move: Move, vertex: Vertex) -> None:
        if type(base) is not ArrayNode and isinstance(base, View) and base._can_be_skipped():
            self._base, self._moves = base._base, (base._moves, move)
        else:
            self._base, self._moves = base, (None, move)
        self._current = vertex
        self._seen = self._base._vertex

    @property
    def _vertex(self) -> Vertex:
        if self._base._vertex is not self._seen and self._shares_memory():
            self._seen = self._base._vertex
            self._current = self._replay(node_at(self._seen))._vertex
        return self._current

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        shared = self._shares_memory()
        base = self._base
        if shared:
            places = self._replay(np.arange(base.size).reshape(base.shape))
            if not places.flags.writeable:
                raise InputError(f"A broadcast cannot be written to ({here()}). Copy it first.")
            base[np.unravel_index(places, base.shape)] = node_at(vertex)
        else:
            base._vertex = vertex
        self._seen, self._current = base._vertex, vertex

    def _replay(self, value: Array) -> Array:
        moves, link = [], self._moves
        while link is not None:
            link, move = link
            moves.append(move)
        for move in reversed(moves):
            value = move(value)
        return value

    def _shares_memory(self) -> bool:
        """Whether NumPy would have made a view. Its reshape copies when the layout forces it to."""
        seen = node_at(self._seen)
        # The compiler has no numbers, and needs none if the layout makes no difference.
        recorded = isinstance(detach(seen), Handle)
        if recorded and all(map(self._is_view_of, _layouts(seen.shape))):
            return True
        if self._is_view_of(as_array(concrete(seen) if recorded else detach(seen), "A view")):
            return True
        self._stand_alone()
        return False

    def _is_view_of(self, array: np.ndarray) -> bool:
        return np.may_share_memory(self._replay(array), array)

    def _stand_alone(self) -> None:
        """NumPy made a copy, so from here on this is an array of its own."""
        self._base, self._moves = node_at(self._current), (None, lambda value: value)
        self._seen = self._current

    def _can_be_skipped(self) -> bool:
        """Whether a view of this view can follow `_base` directly, so that chains stay short.

        It cannot if this may yet turn out to be a copy, which only a reshape can be.
        """
        vertex, move = self._vertex, self._moves[1]
        if vertex.op.name != "reshape":
            return True
        source: Vertex = vertex.inputs[0]  # type: ignore[assignment]
        before = detach(vertex.operands[0] if vertex.operands else node_at(source))
        recorded = isinstance(before, Handle)
        arrays = _layouts(shape_of(before)) if recorded else [as_array(before, "A view")]
        if all(np.may_share_memory(move(array), array) for array in arrays):
            return True
        if not recorded:
            self._stand_alone()
        return not recorded


class Slice(View):
    """`base[key]` for a key with no arrays. Reads and writes leave earlier writes pending."""

    __slots__ = ("_key",)
    _is_view = True  # even with no axes, as in `y[..., 0]`

    def __init__(self, base: Node, key: Any, move: Move, vertex: Vertex) -> None:
        self._base, self._moves, self._key = base, (None, move), key
        self._current, self._seen = vertex, _version(base)

    @property
    def _vertex(self) -> Vertex:
        base = self._base
        version = _version(base) if type(base) is Pending else base._vertex
        if version is not self._seen and version != self._seen:
            self._seen, self._current = version, self._base[self._key]._vertex
        return self._current

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        self._base[self._key] = node_at(vertex)
        self._seen, self._current = _version(self._base), vertex


def sliced(base: Array, key: Any, move: Move) -> Array:
    """`view` for a move that is `base[key]`."""
    if not isinstance(base, Node) or not base.shape:
        return move(base)
    result = base.writes.read(key) if type(base) is Pending else move(base)
    if not isinstance(result, Node):  # `base` has outlived its transform
        return result
    if type(base) is not ArrayNode and isinstance(base, View) and result.shape:
        return View(base, move, result._vertex)
    tied = result.shape or ... in key
    return Slice(base, key, move, result._vertex) if tied else result


def _version(node: Node) -> Any:
    """Something that differs after any write to `node`."""
    return (node.writes, len(node.writes.pieces)) if type(node) is Pending else node._vertex


def _layouts(shape: Shape) -> list[np.ndarray]:
    """Arrays in C order, in Fortran order, and with gaps between their rows and their entries."""
    padded = np.empty([size + 1 for size in shape[:4]] + [*shape[4:], 2], bool)[..., 0]
    return [np.empty(shape, bool), np.empty(shape, bool, "F"), padded[tuple(map(slice, shape))]]
