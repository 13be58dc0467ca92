"""What it takes for writes to mean what they mean in NumPy.

A write such as `y[i] = v` computes a new array, and points the node `y` at its vertex. In three
cases a node cannot simply point at a vertex, and points at an alias that looks one up:

    View     `row = y[0]` sees later writes to `y`, and a write to `row` changes `y`
    Writes   a loop of `y[i] = v` lists its writes, where a copy for each would take quadratic time
    Lent     `w.value[0] = 1` updates the variable `w`
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError, UnsupportedError
from ..graph.forms import OPAQUE
from ..graph.operation import CONSTANT, VARIABLE, Array, Operand, Operation, Shape
from ..graph.tape import Tracer, Vertex, dtype_of, node_at, shape_of, vertex_of
from ..notes import Versions, as_written, notes_of
from ..sites import here
from .operands import as_array, bits_of, floating, same_bits
from .references import is_only_in
from .values import carries_gradient, concrete, detach, interpreter_of, is_weak, level_of

Move = Callable[[Array], Array]  # a reshape, a transpose, a broadcast or a slice
Assign = Callable[[Array, Any, Array], Array]  # what an array holds after `array[index] = value`

DEFER_ABOVE = 256  # entries. A smaller array is copied faster than a write is listed
RUN = 8  # small writes in a row, after which the next are listed


class Alias(Vertex):
    """Stands for the vertex that `current` gives. Its own value serves only for shape and dtype.

    Its form is opaque, so an operation on it takes the general path, which looks the vertex up.
    """

    op, form = Operation("alias", lambda: None), OPAQUE

    def __init__(self, vertex: Vertex) -> None:
        self.latest, self.level, self.value = vertex, vertex.level, vertex.value

    def replaced_by(self, vertex: Vertex) -> Vertex:
        """What the node should point at, once all of it has been overwritten with `vertex`."""
        return vertex


def overwrite(node: Tracer, vertex: Vertex) -> None:
    """Have `node` hold the value of `vertex` from now on."""
    old = node._vertex
    node._vertex = old.replaced_by(vertex) if isinstance(old, Alias) else vertex


def _node_for(alias: Alias) -> Array:
    node = alias.level.tracers[0]()  # an array, even with no axes, as `y[..., 0]` may have
    node._vertex = alias
    return node


# Views.


def view(base: Array, move: Move) -> Array:
    """`move(base)`, tied to `base`."""
    result = move(base)
    if not isinstance(result, Tracer) or not base.shape or not shape_of(result):
        return result  # a scalar shares no memory
    return _node_for(View(base, move, result._vertex.current()))


def sliced(base: Array, key: Any, move: Move) -> Array:
    """`view` for a move that is `base[key]`, where `key` has no arrays."""
    if not isinstance(base, Tracer) or not shape_of(base):
        return move(base)
    pending = pending_writes(base)
    result = pending.entries(key) if pending else move(base)
    if not isinstance(result, Tracer) or not (shape_of(result) or ... in key):
        return result
    if isinstance(base._vertex, View) and shape_of(result):
        return _node_for(View(base, move, result._vertex))
    return _node_for(Slice(base, key, move, result._vertex))


class View(Alias):
    """`moves` of the node `base`. They are made again whenever `base` has a new version."""

    def __init__(self, base: Array, move: Move, vertex: Vertex) -> None:
        Alias.__init__(self, vertex)
        # The moves are a linked list, so that a view of a view is made in constant time.
        self.moves: tuple[Any, Move] = None, move
        self.base = base
        if isinstance(outer := base._vertex, View) and outer._can_be_skipped():
            self.base, self.moves = outer.base, (outer.moves, move)
        self.version: Any = self.base._vertex.current()

    def current(self) -> Vertex:
        if self.base._vertex.current() is not self.version and self._shares_memory():
            self.version = vertex_of(self.base)
            self.latest = vertex_of(self._replay(node_at(self.version)))
        return self.latest

    def replaced_by(self, vertex: Vertex) -> Vertex:
        shared, base = self._shares_memory(), self.base
        if shared:
            places = self._replay(np.arange(base.size).reshape(base.shape))
            if not places.flags.writeable:
                raise InputError(f"A broadcast cannot be written to ({here()}). Copy it first.")
            base[np.unravel_index(places, base.shape)] = node_at(vertex)
        else:
            base._vertex = vertex
        self.version, self.latest = vertex_of(base), vertex
        return self

    def _replay(self, value: Array) -> Array:
        moves, link = [], self.moves
        while link is not None:
            link, move = link
            moves.append(move)
        for move in reversed(moves):
            value = move(value)
        return value

    def _shares_memory(self) -> bool:
        """Whether NumPy would have made a view. Its reshape copies when the layout forces it to."""
        seen = node_at(self.version)
        # The compiler has no numbers, and needs none if the layout makes no difference.
        recorded = isinstance(detach(seen), Tracer)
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
        self.base, self.moves = node_at(self.latest), (None, lambda value: value)
        self.version = self.latest

    def _can_be_skipped(self) -> bool:
        """Whether a view of this view can follow `base` directly, so that chains stay short.

        It cannot if this may yet turn out to be a copy, which only a reshape can be.
        """
        vertex, move = self.current(), self.moves[1]
        if vertex.op.name != "reshape":
            return True
        source: Vertex = vertex.inputs[0]  # type: ignore[assignment]
        before = detach(vertex.operands[0] if vertex.operands else node_at(source))
        recorded = isinstance(before, Tracer)
        arrays = _layouts(shape_of(before)) if recorded else [as_array(before, "A view")]
        if all(np.may_share_memory(move(array), array) for array in arrays):
            return True
        if not recorded:
            self._stand_alone()
        return not recorded


class Slice(View):
    """`base[key]`. To read or write it leaves the earlier writes to `base` pending."""

    def __init__(self, base: Array, key: Any, move: Move, vertex: Vertex) -> None:
        Alias.__init__(self, vertex)
        self.base, self.moves, self.key, self.version = base, (None, move), key, _version(base)

    def current(self) -> Vertex:
        if (version := _version(self.base)) != self.version:
            self.version, self.latest = version, vertex_of(self.base[self.key])
        return self.latest

    def replaced_by(self, vertex: Vertex) -> Vertex:
        self.base[self.key] = node_at(vertex)
        self.version, self.latest = _version(self.base), vertex
        return self


def _version(node: Tracer) -> object:
    """Something that differs after any write to `node`."""
    pending = pending_writes(node)
    return (pending, len(pending.pieces)) if pending else node._vertex.current()


def _layouts(shape: Shape) -> list[np.ndarray]:
    """Arrays in C order, in Fortran order, and with gaps between their rows and their entries."""
    padded = np.empty([size + 1 for size in shape[:4]] + [*shape[4:], 2], bool)[..., 0]
    return [np.empty(shape, bool), np.empty(shape, bool, "F"), padded[tuple(map(slice, shape))]]


# Pending writes.


class Writes(Alias):
    """The pieces that were written over `base`, and where each entry now comes from."""

    def __init__(self, vertex: Vertex, assign: Assign) -> None:
        Alias.__init__(self, vertex)
        self.base, self.assign, self.done = node_at(vertex), assign, False
        self.pieces: list[Array] = []
        self.piece = np.full(self.base.shape, -1)  # -1 where nothing was written
        self.offset = np.zeros(self.base.shape, int)  # within that piece

    def write(self, index: Any, value: Operand) -> None:
        """List `array[index] = value`."""
        if not isinstance(value, Tracer):
            value = level_of(self.base).constant(np.array(value, self.base.dtype)[()])
        piece = node_at(vertex_of(value))
        if piece.dtype != self.base.dtype or is_weak(piece):
            piece = piece.astype(self.base.dtype)
        self.offset[index] = np.arange(piece.size).reshape(piece.shape) if piece.shape else 0
        self.piece[index] = len(self.pieces)
        self.pieces.append(piece)

    def entries(self, index: Any) -> Array:
        """`array[index]`, as a copy."""
        piece, offset = self.piece[index], self.offset[index]
        if not piece.shape and piece >= 0 and not self.pieces[piece].shape:
            return node_at(vertex_of(self.pieces[piece]))
        written = piece >= 0
        if written.size and written.all():
            return node_at(vertex_of(self._gather(piece, offset)))
        result = node_at(vertex_of(self.base[index]))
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

    def current(self) -> Vertex:
        """The whole array is needed, so all the writes become one assignment."""
        if not self.done and (written := np.nonzero(self.piece >= 0))[0].size:
            values = self._gather(self.piece[written], self.offset[written])
            self.latest = vertex_of(self.assign(self.base, written, values))
            if interpreter_of(self.latest).by_hand:
                self.latest.label = self.base.name
        self.done = True
        return self.latest


def pending_writes(node: Tracer) -> Writes | None:
    """The writes to `node` that have only been listed so far, if there are any."""
    alias = node._vertex
    return alias if type(alias) is Writes and not alias.done else None


def defer_write(node: Array, index: Any, value: Operand, assign: Assign) -> bool:
    """List `node[index] = value` if this is one of a run of writes, and say whether it was."""
    value = node_at(vertex_of(value)) if isinstance(value, Tracer) else value  # it may view `node`
    writes = pending_writes(node)
    if writes is None:
        if type(node._vertex) not in (Vertex, Writes) or not _is_being_filled(node):
            return False
        writes = Writes(vertex_of(node), assign)
    try:
        writes.write(index, value)
    except (IndexError, TypeError, ValueError):
        return False  # the ordinary write explains it
    node._vertex = writes
    return True


def _is_being_filled(node: Array) -> bool:
    """Whether it is new, or its last few changes were small writes. A stencil makes large ones."""
    vertex: Any = vertex_of(node)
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


# The leaves of a graph that is built by hand.


class Lent(Alias):
    """An array leaf whose `.value` has been read. A write into any such copy updates the leaf."""

    def __init__(self, vertex: Vertex) -> None:
        Alias.__init__(self, vertex)
        self.loans: list[list[Array]] = []  # each copy, and what it held when last looked at

    def lend(self) -> Array:
        """A copy of the value, which is watched for as long as the user holds it."""
        value = self.current().value
        copy = value.copy()
        self.loans.append([copy, value])
        return copy

    def current(self) -> Vertex:
        held = []
        for loan in self.loans:
            if not is_only_in(loan):  # asked first, as the update below must not be missed
                held.append(loan)
            if not same_bits(*loan):
                written = bits_of(loan[0]) != bits_of(loan[1])
                self.latest = updated(self.latest, np.where(written, loan[0], self.latest.value))
                loan[1] = loan[0].copy()
        self.loans = held
        return self.latest


def own(value: object, user: str) -> Operand:
    """A private copy of `value`, as floats. `user` is who needs it, for errors."""
    value = floating(value, user)
    if carries_gradient(value):
        raise UnsupportedError(
            f"{user} was given a node, and would drop its gradient ({here()}). "
            "Pass node.value if that is what you mean."
        )
    return value if type(value) is float else floating(detach(value).copy("K"), user)


def is_settable(vertex: Vertex) -> bool:
    """Whether this is a leaf of a graph built by hand, or a copy of one."""
    while vertex.op.name == "copy":
        vertex = vertex.inputs[0] or vertex
    return interpreter_of(vertex).by_hand and not vertex.inputs


def updated(old: Vertex, value: object) -> Vertex:
    """The vertex that a leaf points at after `leaf.value = value`.

    Graphs built before keep the old one. The two share a `.grad`, which is therefore right after a
    backward pass through either.
    """
    if not is_settable(old):
        raise InputError(
            f"Only the value of an mg.variable or mg.constant can be set ({here()}). "
            f"This node comes from {as_written(old).op.name}."
        )
    numbers = own(value, "The new value")
    if shape_of(numbers) != shape_of(old.value):
        raise InputError(
            f"The new value has shape {shape_of(numbers)}, and the node has shape "
            f"{shape_of(old.value)} ({here()})."
        )
    if dtype_of(numbers) != dtype_of(old.value):
        numbers = floating(as_array(numbers, "").astype(dtype_of(old.value)), "The new value")
    tape: Any = old.level
    new = vertex_of(tape.leaf(VARIABLE if old.active else CONSTANT, numbers, old.site))
    new.label = old.label
    versions = notes_of(new).versions = notes_of(old).versions or Versions(old.grad)
    versions.latest, versions.spent = new.age, True
    if not old.inputs:  # a leaf's copy is its own leaf from now on
        notes_of(old).versions, old.grad = versions, None
    return new
