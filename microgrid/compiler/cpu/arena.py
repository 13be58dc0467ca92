"""A kernel's working memory, and the lines at its top that name what is in it.

Numbers that change with the batch size are kept here and not written into the source, so that one
compiled kernel serves every size. Scalars come first, in slots of 8 bytes, and arrays follow.
"""

from __future__ import annotations

from collections.abc import Hashable
from types import SimpleNamespace

import numpy as np

from ...graph.operation import DType, Operand
from ..source import Source
from ..statements import INT64
from .native.threads import CONTROL_BYTES

LINE = 64  # bytes in a line of the cache


def type_name(dtype: DType) -> str:
    """What a kernel calls a dtype."""
    return "boolean" if dtype.kind == "b" else dtype.name


def padded(size: int) -> int:
    """A number of bytes, rounded up to whole lines of the cache."""
    return -(-size // LINE) * LINE


class Arena:
    """The plan of the memory. `allocate` makes one for each call that is running."""

    def __init__(self, source: Source) -> None:
        self.lines: list[str] = []
        self._source = source
        self._dtypes = {INT64}
        self._slots: list[tuple[DType, Operand, bool]] = []  # (dtype, value, is an offset)
        self._names: dict[Hashable, str] = {}
        self._array_bytes = 0

    @property
    def size(self) -> int:
        """Its bytes."""
        return self._scalar_bytes + self._array_bytes

    @property
    def _scalar_bytes(self) -> int:
        return padded(CONTROL_BYTES + 8 * len(self._slots))

    def slot(self, dtype: DType, value: Operand = 0, offset: bool = False) -> int:
        """Room for a scalar. Returns its place in bytes."""
        self._dtypes.add(dtype)
        self._slots.append((dtype, value, offset))
        return CONTROL_BYTES + 8 * (len(self._slots) - 1)

    def number(self, key: Hashable, wish: str, value: Operand, dtype: DType = INT64) -> str:
        """The name of a number that is read when the kernel runs, the same for the same key."""
        if key not in self._names:
            name = self._names[key] = self._source.name(wish)
            place = self.slot(dtype, value)
            self.lines.append(f"{name} = pointer(work, {type_name(dtype)}, {place})[0]  # {value}")
        return self._names[key]

    def room(self, size: int) -> str:
        """Room for an array of `size` bytes. Returns code for its place."""
        place = self.slot(INT64, self._array_bytes, offset=True)
        self._array_bytes += padded(size)
        return f"control[{place // 8}]"

    def allocate(self) -> SimpleNamespace:
        """New memory with the numbers in place, as an array of each dtype: `work.float64`..."""
        memory = np.empty(self.size + LINE, np.uint8)
        memory = memory[-memory.ctypes.data % LINE :][: self.size]
        memory[:CONTROL_BYTES] = 0
        views = {dtype.name: memory.view(dtype) for dtype in self._dtypes}
        for at, (dtype, value, offset) in enumerate(self._slots):
            place = (CONTROL_BYTES + 8 * at) // dtype.itemsize
            views[dtype.name][place] = value + self._scalar_bytes if offset else value
        return SimpleNamespace(**views)
