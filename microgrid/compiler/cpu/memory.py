"""The working memory of a kernel of sweeps, and the place of each buffer in it.

Numbers that change with the batch size are kept here and not written into the code, so that one
compiled kernel serves every size. Scalars come first, in slots of 8 bytes, and arrays follow.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from ...graph.operation import DType, Shape
from ...graph.tape import quietly
from ..schedule import is_near
from ..statements import INT64, Buffer
from . import LINE, padded
from .emitter import Memory
from .layout import Layout
from .native.jit import KernelCode
from .native.operands import Integer, Operand, Pointer
from .native.threads import CONTROL_BYTES


@dataclass
class Arena:
    """The plan of the memory. `allocate` makes one for each call that is running."""

    slots: list[tuple[DType, float]] = field(default_factory=list)  # each with its first value
    array_bytes: int = 0

    def allocate(self) -> SimpleNamespace:
        """New memory with the numbers in place, as an array of each dtype: `work.float64`..."""
        scalar_bytes = padded(CONTROL_BYTES + 8 * len(self.slots))
        memory = np.empty(scalar_bytes + self.array_bytes + LINE, np.uint8)
        memory = memory[-memory.ctypes.data % LINE :][: len(memory) - LINE]
        memory[:CONTROL_BYTES] = 0
        views = {dtype.name: memory.view(dtype) for dtype, _ in self.slots}
        for at, (dtype, value) in enumerate(self.slots):
            views[dtype.name][(CONTROL_BYTES + 8 * at) // dtype.itemsize] = value
        views["int64"][CONTROL_BYTES // 8] = scalar_bytes  # the first slot says where arrays start
        return SimpleNamespace(**views)


class SweepMemory(Memory):
    """Gives each buffer a place when a statement first needs it. The arena is array 0."""

    code: KernelCode

    def __init__(self, arrays: list[Buffer], layout: Layout, examples: int, threads: int) -> None:
        super().__init__(KernelCode())
        self.layout, self._examples, self._threads = layout, examples, threads
        self.arena = Arena()
        self.start: Integer = 0  # the first example of the block that is being written
        self._numbers: dict[Hashable, Operand] = {}
        with self.code.once():
            self.control = self.code.array(0, INT64)
            self._arrays = self.control.view(INT64, self.number("arrays", 0))
            for number, buffer in enumerate(arrays, 1):
                self.pointers[buffer] = self.code.array(number, buffer.dtype)

    def slot(self, dtype: DType, value: float = 0) -> int:
        """Room for a scalar. Returns its place in bytes."""
        self.arena.slots.append((dtype, value))
        return CONTROL_BYTES + 8 * (len(self.arena.slots) - 1)

    def scalar(self, buffer: Buffer) -> int:
        """Put a buffer of one entry in a slot. Returns its index in the array of its dtype."""
        place = self.slot(buffer.dtype)
        with self.code.once():
            self.pointers[buffer] = self.control.view(buffer.dtype, place)
        return place // buffer.dtype.itemsize

    def number(self, key: Hashable, value: float, dtype: DType = INT64) -> Operand:
        """A number that is read when the kernel starts, the same for the same key."""
        if key not in self._numbers:
            with self.code.once():
                self._numbers[key] = self.control.view(dtype, self.slot(dtype, value))[0]
        return self._numbers[key]

    def size(self, key: Hashable, value: int, shape: Shape) -> Integer:
        """A length or a stride that comes of `shape`, which may have the examples in it."""
        varies = any(is_near(size, self._examples) for size in shape)
        return self.number(key, value) if varies and abs(value) > 1 else value

    def room(self, dtype: DType, size: int) -> Pointer:
        """Room for an array of `size` bytes."""
        place = self.number(object(), self.arena.array_bytes)
        self.arena.array_bytes += padded(size)
        with self.code.once():
            return self._arrays.view(dtype, place)

    def first(self, buffer: Buffer) -> Pointer:
        """The start of a buffer's memory."""
        dtype = buffer.dtype
        if buffer not in self.pointers and buffer in self.layout.blocked:  # each thread has its own
            size = padded(self.layout.entries[buffer] * dtype.itemsize)
            room = self.room(dtype, size * self._threads)
            with self.code.once():
                self.pointers[buffer] = room.view(dtype, self.code.thread * size)
        elif buffer not in self.pointers and buffer.size == 1:
            self.scalar(buffer)
        elif buffer not in self.pointers:
            self.pointers[buffer] = self.room(dtype, buffer.size * dtype.itemsize)
        return self.pointers[buffer]

    def pointer(self, buffer: Buffer) -> Pointer | None:
        if buffer in self.layout.locals:
            return None
        if buffer in self.layout.blocked:  # its memory begins with the block's first example
            stride = self.strides(buffer)[self.layout.blocked[buffer]]
            return self.first(buffer) + self.start * -stride
        return self.first(buffer.owner)

    def strides(self, buffer: Buffer) -> list[Integer]:
        shape = () if buffer in self.layout.blocked else buffer.shape
        return [
            self.size((buffer, at), step, shape) for at, step in enumerate(buffer.strides or ())
        ]

    def constant(self, buffer: Buffer, dtype: DType) -> Operand:
        """Constants are not in the code either, since `1 / m` is one."""
        value = quietly(np.asarray(buffer.constant).astype, dtype).item()
        return self.number((buffer, dtype), value, dtype)
