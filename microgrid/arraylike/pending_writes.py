"""Filling a large array a little at a time, without copying it for each write.

A write makes a new array, so a loop of `out[i] = ...` would take quadratic time and memory. So a
run of writes is only listed, and small reads are answered from the list. When the whole array is
needed, they all become one assignment.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.arrays import Array, DType, Operand, Shape, shape_of
from ..graph.node import Handle, is_weak, node_at
from ..graph.vertex import Vertex
from ..origins.ground import GROUND
from ..origins.notes import notes_of
from .node import ArrayNode, Node

Assign = Callable[[Array, Any, Array], Array]  # what an array holds after `array[index] = value`
DEFER_ABOVE = 256  # entries. A smaller array is copied faster than a write is listed
RUN = 8  # small writes in a row, after which the next are listed
_slot: Any = vars(Handle)["_vertex"]
_set_class = vars(object)["__class__"].__set__  # a node's own `__class__` is that of its value


class Writes:
    """The pieces that were written over `base`, and where each entry now comes from."""

    def __init__(self, base: Node, assign: Assign) -> None:
        self.base, self.assign = base, assign
        self.pieces: list[Array] = []
        self.piece = np.full(base.shape, -1)  # -1 where nothing was written
        self.offset = np.zeros(base.shape, int)  # within that piece

    def write(self, index: Any, value: Operand) -> None:
        """List `array[index] = value`."""
        if not isinstance(value, Handle):
            value = self.base._vertex.level.constant(np.array(value, self.base.dtype)[()])
        piece = node_at(value._vertex)
        if piece.dtype != self.base.dtype or is_weak(piece):
            piece = piece.astype(self.base.dtype)
        self.offset[index] = np.arange(piece.size).reshape(piece.shape) if piece.shape else 0
        self.piece[index] = len(self.pieces)
        self.pieces.append(piece)

    def read(self, index: Any) -> Node:
        """`array[index]`, as a copy."""
        piece, offset = self.piece[index], self.offset[index]
        if not piece.shape and piece >= 0 and not self.pieces[piece].shape:
            return node_at(self.pieces[piece]._vertex)
        written = piece >= 0
        if written.size and written.all():
            return node_at(self._gather(piece, offset)._vertex)
        result = node_at(self.base[index]._vertex)
        if not written.any():
            return result
        values = self._gather(piece[written], offset[written])
        return self.assign(result, np.nonzero(written), values)

    def _gather(self, piece: Array, offset: Array) -> Array:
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
        return self.assign(self.base, written, values)


class Pending(ArrayNode):
    """What a node is while it has writes pending, which it keeps where its vertex was."""

    __slots__ = ()

    @property
    def writes(self) -> Writes:
        """The writes so far."""
        return _slot.__get__(self)

    @property
    def _vertex(self) -> Vertex:
        writes = self.writes
        vertex = self._vertex = writes.finish()._vertex
        if vertex.level is GROUND:
            notes_of(vertex).label = writes.base.name
        return vertex

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        _slot.__set__(self, vertex)
        _set_class(self, ArrayNode)

    def _value_type(self) -> type:
        return self.writes.base._value_type()

    @property
    def shape(self) -> Shape:
        """The shape of the value."""
        return self.writes.base.shape

    @property
    def dtype(self) -> DType:
        """The dtype of the value."""
        return self.writes.base.dtype


def defer_write(node: Node, index: Any, value: Operand, assign: Assign) -> bool:
    """List `node[index] = value` if this is one of a run of writes, and say whether it was."""
    value = node_at(value._vertex) if isinstance(value, Handle) else value  # it may view `node`
    if type(node) is Pending:
        writes = node.writes
    elif type(node) is ArrayNode and _is_being_filled(node):
        writes = Writes(node_at(node._vertex), assign)
    else:
        return False
    try:
        writes.write(index, value)
    except (IndexError, TypeError, ValueError):
        return False  # the ordinary write explains it
    _slot.__set__(node, writes)
    _set_class(node, Pending)
    return True


def _is_being_filled(node: Node) -> bool:
    """Whether it is new, or its last few changes were small writes. A stencil makes large ones."""
    vertex: Any = node._vertex
    if node.size <= DEFER_ABOVE or node.dtype.kind != "f":
        return False
    for _ in range(RUN):
        if vertex is None or vertex.op.name != "setitem":
            # Every node of a batch is a "constant", as is a new array from microgrid.numpy.
            return vertex is not None and vertex.op.name == "constant"
        piece = vertex.operands[1] if vertex.operands else vertex.inputs[1].value
        if math.prod(shape_of(piece)) * RUN > node.size:
            return False
        vertex = vertex.inputs[0]
    return True
