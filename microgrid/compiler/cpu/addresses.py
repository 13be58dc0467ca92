"""Code for where things are: the pointer to a buffer, the place of an entry, a constant."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from ...graph.operation import DType, Operand
from ...graph.tape import quietly
from ..schedule import is_near, place
from ..source import Source
from ..statements import Buffer, Ref, Statement
from .arena import Arena, padded, type_name
from .layout import Layout

COUNTERS = ["i", "j", "k", *(f"k{loop}" for loop in range(3, 64))]
_LITERALS = (0, 1, -1, 2, -2, 0.5)


class Memory:
    """Names the buffers of one kernel, as its statements come to need them."""

    def __init__(self, source: Source, layout: Layout, examples: int, threads: int) -> None:
        self.source, self.layout = source, layout
        self.arena = Arena(source)
        self.parameters: dict[Buffer, str] = {}
        self.slots: dict[Buffer, int] = {}
        self.pointers: dict[Buffer, str] = {}
        self._examples, self._threads = examples, threads

    def take(self, buffer: Buffer, scalar: bool) -> None:
        """Make way for an input or an output: a slot for a scalar, a parameter for an array."""
        if scalar:
            self.slots[buffer] = self.arena.slot(buffer.dtype)
        else:
            self.parameters[buffer] = self.source.name(f"{buffer.name or 't'}_array")

    def pointer(self, buffer: Buffer) -> str:
        """The variable that points at a buffer."""
        buffer = buffer.owner
        if buffer not in self.pointers:
            kind, itemsize = type_name(buffer.dtype), buffer.dtype.itemsize
            if buffer in self.parameters:
                where = f"{self.parameters[buffer]}, {kind}"
            elif buffer in self.layout.blocked:  # each thread has its own
                size = padded(self.layout.entries[buffer] * itemsize)
                where = f"work, {kind}, {self.arena.room(size * self._threads)} + thread * {size}"
            elif buffer.size == 1:
                where = f"work, {kind}, {self.slots.get(buffer) or self.arena.slot(buffer.dtype)}"
            else:
                where = f"work, {kind}, {self.arena.room(buffer.size * itemsize)}"
            name = self.pointers[buffer] = self.source.name(buffer.name)
            self.arena.lines.append(f"{name} = pointer({where})")
        return self.pointers[buffer]

    def constant(self, value: Operand, dtype: DType, key: Hashable = None) -> str:
        """A scalar of `dtype`. Only the commonest are written out, since `1/m` is a constant."""
        value = quietly(np.asarray(value).astype, dtype)[()]
        if value not in _LITERALS or (dtype.kind == "f" and value == 0 and np.signbit(value)):
            return self.arena.number((key or repr(value), dtype), "constant", value, dtype)
        return f"float32({value.item()})" if dtype == np.float32 else repr(value.item())

    def size(self, key: Hashable, wish: str, value: int, shape: tuple[int, ...]) -> str:
        """A length or a stride that comes of `shape`, which may have the examples in it."""
        varies = any(is_near(size, self._examples) for size in shape)
        return self.arena.number(key, wish, value) if varies and abs(value) > 1 else str(value)

    def stride(self, statement: Statement, ref: Ref, loop: int | None) -> str:
        """How far the entry moves on each turn of a loop."""
        parts = enumerate(place(statement, ref)) if loop is not None else ()
        moving = [(axis, part) for axis, part in parts if part.loop == loop]
        return _sum([_times(str(part.step), self._stride(ref.buffer, at)) for at, part in moving])

    def offset(
        self, statement: Statement, ref: Ref, look_up: Callable[[Ref], str] | None = None
    ) -> str:
        """The place of the entry. Without `look_up`, that on the block's first turn."""
        terms = []
        for axis, part in enumerate(place(statement, ref)):
            in_block = self.layout.blocked.get(ref.buffer) == axis
            if part.lookup and look_up:
                counter = look_up(part.lookup)
            elif part.loop is None:
                counter = "0"
            elif look_up:
                counter = "i - start" if in_block else COUNTERS[part.loop]
            else:
                counter = "0" if in_block or part.loop else "start"
            position = _sum([_times(str(part.step), counter), str(part.start)])
            if position != "0":
                terms.append(_times(position, self._stride(ref.buffer, axis)))
        return _sum(terms)

    def _stride(self, buffer: Buffer, axis: int) -> str:
        stride = (buffer.strides or ())[axis]
        shape = () if buffer in self.layout.blocked else buffer.shape
        return self.size((buffer, axis), f"{buffer.name or 't'}_stride", stride, shape)


def _sum(terms: list[str]) -> str:
    return " + ".join(term for term in terms if term != "0") or "0"


def _times(*factors: str) -> str:
    if "0" in factors:
        return "0"
    rest = [factor for factor in factors if factor != "1"]
    if len(rest) < 2:
        return rest[0] if rest else "1"
    return " * ".join(f"({factor})" if " " in factor else factor for factor in rest)
