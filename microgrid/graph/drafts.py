"""Filling a large array a little at a time, without copying it for each write.

A write makes a new array, so a loop of `out[i] = ...` would take quadratic time and memory. A draft
only notes each write, and answers small reads from its notes. When the whole array is needed, they
all become one assignment.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .dispatch import FUNCTIONS
from .leaves import constant_on
from .node import Node, node_at
from .vertex import Handle, Vertex

DRAFT_ABOVE = 256  # entries. A smaller array is copied faster than a write is noted
_slot: Any = vars(Handle)["_vertex"]


class Notes:
    """The pieces that were written over `base`, and where each entry now comes from."""

    def __init__(self, base: Node) -> None:
        self.base = base
        self.pieces: list[Any] = []
        self.piece = np.full(base.shape, -1)  # -1 where nothing was written
        self.offset = np.zeros(base.shape, int)  # within that piece

    def write(self, index: Any, value: Any) -> None:
        """Note `array[index] = value`."""
        if not isinstance(value, Handle):
            value = constant_on(self.base._vertex.level, np.array(value, self.base.dtype)[()])
        piece = node_at(value._vertex)
        if piece.dtype != self.base.dtype or getattr(piece._vertex.value, "weak", False):
            piece = piece.astype(self.base.dtype)
        self.offset[index] = np.arange(piece.size).reshape(piece.shape) if piece.shape else 0
        self.piece[index] = len(self.pieces)
        self.pieces.append(piece)

    def read(self, index: Any) -> Node:
        """`array[index]`, as a copy."""
        piece, offset = self.piece[index], self.offset[index]
        if not piece.shape and piece >= 0 and not self.pieces[piece].shape:
            return self.pieces[piece]._twin()
        written = piece >= 0
        if written.size and written.all():
            return self._gather(piece, offset)._twin()
        result = self.base[index]._twin()
        if not written.any():
            return result
        values = self._gather(piece[written], offset[written])
        return FUNCTIONS["assign"](result, np.nonzero(written), values)

    def _gather(self, piece: Any, offset: Any) -> Any:
        numbers, which = np.unique(piece, return_inverse=True)
        pieces = [self.pieces[number] for number in numbers]
        starts = np.cumsum([0] + [each.size for each in pieces])
        places = starts[which.reshape(piece.shape)] + offset
        if len(pieces) == 1:
            joined = pieces[0]
        elif len({each.shape for each in pieces}) == 1:
            joined = np.stack(pieces)
        else:
            joined = np.concatenate(pieces, axis=None)
        if places.size == joined.size and (places.ravel() == np.arange(places.size)).all():
            return joined if joined.shape == places.shape else joined.reshape(places.shape)
        return joined.ravel()[places if places.shape else int(places)]

    def finish(self) -> Node:
        """The whole array, in the layout of `base`."""
        written = np.nonzero(self.piece >= 0)
        if not written[0].size:
            return self.base
        values = self._gather(self.piece[written], self.offset[written])
        return FUNCTIONS["assign"](self.base, written, values)


class Draft(Node):
    """What a node is while it has notes, which it keeps where its vertex was."""

    __slots__ = ()

    @property
    def notes(self) -> Notes:
        """The writes so far."""
        return _slot.__get__(self)

    @property
    def _vertex(self) -> Vertex:
        notes = self.notes
        vertex = self._vertex = notes.finish()._vertex
        if vertex.level.depth == 0:
            vertex.label = notes.base.name
        return vertex

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        _slot.__set__(self, vertex)
        self.__class__ = Node  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        return self.notes.base.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the value."""
        return self.notes.base.dtype


def note_write(node: Any, index: Any, value: Any) -> bool:
    """Note `node[index] = value` if this is one of a run of writes, and say whether it was."""
    value = node_at(value._vertex) if isinstance(value, Handle) else value  # it may view `node`
    if type(node) is Draft:
        notes = node.notes
    elif type(node) is Node and _is_being_filled(node):
        notes = Notes(node._twin())
    else:
        return False
    try:
        notes.write(index, value)
    except (IndexError, TypeError, ValueError):
        return False  # the ordinary write explains it
    _slot.__set__(node, notes)
    node.__class__ = Draft
    return True


def _is_being_filled(node: Node) -> bool:
    return node.size > DRAFT_ABOVE and node.dtype.kind == "f" and node._vertex.op.name == "setitem"
