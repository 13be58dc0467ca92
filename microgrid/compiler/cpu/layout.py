"""Where each buffer lives, how it is laid out, and which loop of each nest runs in SIMD lanes.

A buffer that one nest makes and uses is a local variable. One that stays within a sweep holds only
the block at hand. The rest are whole arrays.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from ..schedule import SWEPT, WIDEST, Sweep, is_product, lengths, place, placed
from ..statements import Buffer, Ref, Statement, c_strides
from . import LINE
from .native import elementary
from .native.jit import REGISTER_BYTES

BLOCK_BYTES, PREFETCHED_BLOCK_BYTES = 128 << 10, 8 << 10
LARGEST_BLOCK_BYTES = 256 << 10  # with a matrix and a vector, which gain little from long blocks
PREFETCH_ABOVE = 16 << 20  # bytes of data. Less probably stays in the cache from call to call
BLOCKS_AHEAD = 2  # that prefetching runs. Such blocks are short, and memory takes longer than one
NARROW = 512  # bytes in an example. With wider ones, little time goes on anything but reading them
RUN = 512  # bytes of each row in a prefetched block, where examples are columns
GRAIN = 32  # a block is a multiple of this many examples, and so of any number of lanes
WIDE = 16  # rows with this many entries are worth running lanes along


class Lanes(NamedTuple):
    """The loop of a nest that runs `width` turns at a time. 0 is the swept loop."""

    loop: int
    width: int


def references(statement: Statement) -> list[Ref]:
    """All that it reads or writes."""
    return [statement.target, *statement.inputs()]


def loops_of(statement: Statement, ref: Ref) -> set[int]:
    """The loops on which the entry depends, numbered in the statement's order."""
    return placed(statement, ref).loops()


def stride_along(statement: Statement, ref: Ref, loop: int) -> int:
    """How far the entry moves on each turn of a loop. 1 if the buffer is yet to be laid out."""
    if ref.buffer.strides is None:
        return 1
    pairs = zip(place(statement, ref), ref.buffer.strides, strict=True)
    return sum(part.step * stride for part, stride in pairs if part.loop == loop)


class Layout:
    """Lays out the buffers of `sweeps`, by setting their strides."""

    def __init__(self, sweeps: list[Sweep]) -> None:
        self.locals: set[Buffer] = set()
        self.blocked: dict[Buffer, int] = {}  # with the axis that is held a block at a time
        self.entries: dict[Buffer, int] = {}  # the room that each of those takes
        self.capacity: dict[Sweep, int] = {}  # the most examples in a block
        self.lanes: dict[Statement, Lanes | None] = {}  # by the first statement of the nest
        self.prefetched = {sweep: _worth_prefetching(sweep) for sweep in sweeps}
        self._classify(sweeps)
        for sweep in sweeps:
            self.capacity[sweep] = self._capacity(sweep)
            for nest in sweep.nests:
                lanes = self.lanes[nest[0]] = self._choose_lanes(nest)
                for statement in nest:
                    if statement.target.buffer in self.blocked:
                        self._lay_out(statement, lanes.loop if lanes else 0, self.capacity[sweep])

    def _classify(self, sweeps: list[Sweep]) -> None:
        users: dict[Buffer, set[tuple[Sweep, Statement]]] = defaultdict(set)
        for sweep in sweeps:
            for nest in sweep.nests:
                for ref in (ref for statement in nest for ref in references(statement)):
                    users[ref.buffer].add((sweep, nest[0]))
        reshaped = {buffer.parent for buffer in users}
        for buffer, places in users.items():
            if len(buffer.writers) == 1 and not buffer.external and buffer not in reshaped:
                writer = buffer.writers[0]
                index = place(writer, writer.target)
                if len(places) == 1 and not writer.fold and (writer.order or buffer.size == 1):
                    self.locals.add(buffer)
                    continue
                if len({sweep for sweep, _ in places}) == 1 and SWEPT in index:
                    self.blocked[buffer] = index.index(SWEPT)
                    continue
            buffer.strides = buffer.strides or c_strides(buffer.shape)

    def _capacity(self, sweep: Sweep) -> int:
        """As many examples as stay in cache, but enough that memory is read in long runs.

        Where examples are columns, a block is a short run from each row. Prefetched blocks are
        small, so that the wait for memory is spread evenly over the arithmetic.
        """
        widths, itemsize = {}, 0  # of the data that is read in runs
        for statement in sweep.statements:
            for ref in references(statement):
                loops = loops_of(statement, ref)
                if 0 in loops and ref.buffer not in self.locals:
                    inner = math.prod(lengths(statement)[loop] for loop in loops - {0})
                    widths[ref.buffer] = inner * ref.buffer.dtype.itemsize
                    if ref.buffer.strides and inner > 1 and stride_along(statement, ref, 0) == 1:
                        itemsize = max(ref.buffer.dtype.itemsize, itemsize)
        grain_bytes = max(sum(widths.values()), 1) * GRAIN
        least = (4 if itemsize else 2) * GRAIN
        fitting = BLOCK_BYTES // grain_bytes * GRAIN
        if self.prefetched[sweep]:
            least = RUN // itemsize if itemsize else GRAIN
            fitting = PREFETCHED_BLOCK_BYTES // grain_bytes * GRAIN
        if all(len(each.order) < 3 for each in sweep.statements):
            least = min(least, max(LARGEST_BLOCK_BYTES // grain_bytes, 1) * GRAIN)
        return min(max(fitting, least), 32 * GRAIN)

    def _choose_lanes(self, nest: list[Statement]) -> Lanes | None:
        sizes = lengths(nest[0])
        if not sizes:
            return None
        if is_product(nest[0]):
            return Lanes(self._product_lanes(nest[0]), 0)
        dtypes = [dtype for statement in nest for dtype in statement.dtypes if dtype.kind == "f"]
        register = REGISTER_BYTES // min((dtype.itemsize for dtype in dtypes), default=8)
        # The length of the swept loop is left out, so that a new batch size gives the same code.
        choices = [Lanes(0, 2 * register)]
        for loop, size in enumerate(sizes[1:], 1):
            width = 2 * register if size % (2 * register) == 0 else register
            choices.append(Lanes(loop, min(width, 1 << (size - 1).bit_length())))
        costs = {lanes: self._cost(nest, lanes, register) for lanes in choices}
        best = min(costs, key=costs.__getitem__)
        return best if costs[best] < math.inf else None

    def _cost(self, nest: list[Statement], lanes: Lanes, register: int) -> float:
        """Roughly the instructions for each entry."""
        loop, width = lanes
        registers = math.ceil(width / register)
        cost = float(registers * sum(20 if is_slow(statement) else 1 for statement in nest))
        size = lengths(nest[0])[loop] if loop else 8 * GRAIN
        turns = math.ceil(size / width)
        for statement in nest:
            if statement.fold and loop not in loops_of(statement, statement.target):
                cost += 10 / turns
            for ref in references(statement):
                if any(loop in loops_of(statement, each) for each in ref.with_lookups()[1:]):
                    return math.inf
                stride = stride_along(statement, ref, loop)
                cost += 0 if stride == 0 else registers if stride == 1 else 2 * width
        return cost * turns / size

    def _product_lanes(self, statement: Statement) -> int:
        """The loop along which to lay out a product's result.

        That is across an example if the data lies that way and the result is wide enough.
        """
        across = loops_of(statement, statement.target) - {0}
        in_rows = any(stride_along(statement, ref, 0) not in (0, 1) for ref in statement.reads)
        return next((loop for loop in across if in_rows and lengths(statement)[loop] >= WIDE), 0)

    def _lay_out(self, writer: Statement, fastest: int, capacity: int) -> None:
        buffer = writer.target.buffer
        index, swept = place(writer, writer.target), self.blocked[buffer]
        axes = sorted(range(len(index)), key=lambda at: (index[at].loop == fastest, at != swept))
        # The padding keeps rows from all falling in the same few sets of the cache.
        shape = tuple(capacity + GRAIN // 2 if at == swept else buffer.shape[at] for at in axes)
        strides = dict(zip(axes, c_strides(shape), strict=True))
        buffer.strides = tuple(strides[at] for at in range(len(index)))
        self.entries[buffer] = math.prod(shape)


def _worth_prefetching(sweep: Sweep) -> set[Buffer]:
    """The large matrices of data that a sweep multiplies by vectors, where hardware falls behind.

    It does so on narrow examples, as memory is idle during the rest of the work on each block. And
    where examples are columns, it follows many rows only if each load takes a whole cache line.
    """
    found = set()
    for each in sweep.statements:
        for ref in each.reads if is_product(each) and len(each.order) == 2 else ():
            size = ref.buffer.size * ref.buffer.dtype.itemsize
            in_columns = REGISTER_BYTES < LINE and stride_along(each, ref, 0) == 1
            if PREFETCH_ABOVE < size <= (WIDEST if in_columns else NARROW) * sweep.length:
                found.add(ref.buffer)
    return {buffer for buffer in found if buffer.external and not buffer.writers}


def is_slow(statement: Statement) -> bool:
    """Whether it calls a function such as `exp`, which takes tens of instructions."""
    return statement.formula.partition("(")[0] in elementary.__all__
