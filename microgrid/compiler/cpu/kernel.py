"""A kernel: sweeps as one function, which several threads may run at once.

Thread 0 runs all of it. The others skip to each large sweep and take parts of it. Each part adds
into totals of its own, which are joined in a fixed order, so results repeat exactly.
"""

from __future__ import annotations

import contextlib
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from ...graph.tape import Vertex
from ...transforms.gradients import Function
from ...transforms.trees import Tree
from ..kernels import RETURN_MISS, Checks, Kernel
from ..schedule import Sweep, fills, is_product, is_shared, lengths, schedule
from ..source import Source
from ..statements import STARTS, Buffer, Lowering, Statement
from . import padded
from .emitter import Nest
from .layout import GRAIN, Layout, is_slow, references
from .listing import Listing
from .memory import SweepMemory
from .native import threads, vectors
from .native.operands import Integer, Pointer
from .repeating import Place, Repeater

THREADS_ABOVE = 30_000  # estimated nanoseconds. Less work is done before a worker has woken
KEEP_ARENAS_BELOW = 32 << 20  # bytes. A larger one is freed after each call


class CpuKernel(Kernel):
    """The fused form of `vertices`. It returns the `Miss` values of the checks that failed."""

    inputs: dict[Vertex, Buffer]
    outputs: dict[Vertex, Buffer]

    def __init__(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> None:
        lowering = Lowering(vertices, outputs, checks)
        self.inputs, self.outputs = lowering.inputs, lowering.outputs
        sweeps = schedule(lowering.statements)
        layout = Layout(sweeps)
        examples = max((sweep.length for sweep in sweeps if sweep.over_examples), default=0)
        large = any(sweep.divisible and _cost(sweep) > THREADS_ABOVE for sweep in sweeps)
        self._threads = threads.available() if large else 1
        ends = [*self.inputs.items(), *self.outputs.items()]
        memory = SweepMemory([b for v, b in ends if v.value.shape], layout, examples, self._threads)
        # Where each scalar input or output is, in the arena's array of its dtype.
        self._slots = {buffer: memory.scalar(buffer) for v, buffer in ends if not v.value.shape}
        writer = _SweepWriter(memory, sweeps, self._threads)
        status = memory.first(lowering.status)[0] if lowering.status.writers else 0
        self._function, self._arena = memory.code.finish(status), memory.arena
        self._listing = Listing(sweeps, layout, self.inputs.values(), writer.remarks).text
        self.summary = _summary(len(vertices), sweeps, self._threads)

    def write_call(self, source: Source, names: Mapping[Vertex, str]) -> str:
        add, bind, arena = source.add, source.bind, self._arena
        # Each running call has an arena of its own, and leaves it here for the next.
        most = None if arena.array_bytes < KEEP_ARENAS_BELOW else 0
        unused: deque[SimpleNamespace] = deque(maxlen=most)
        spare = bind(unused, "spare")
        add(f"try: work = {spare}.pop()")
        add(f"except IndexError: work = {bind(arena.allocate, 'arena')}()")
        arrays, scalars = [], []
        for vertex, buffer in self.inputs.items():
            if not buffer.shape:
                add(f"work.{buffer.dtype.name}[{self._slots[buffer]}] = {names[vertex]}")
            elif buffer.packed:
                arrays.append(f"np.ascontiguousarray({names[vertex]}, {bind(buffer.dtype)})")
            else:
                arrays.append(names[vertex])
        for vertex, buffer in self.outputs.items():
            if vertex.value.shape:
                dtype = bind(buffer.dtype, buffer.dtype.name)
                add(f"{names[vertex]} = {bind(np.empty, 'empty')}({vertex.value.shape}, {dtype})")
                arrays.append(names[vertex])
            else:
                array, slot = f"work.{buffer.dtype.name}", self._slots[buffer]
                value = f"{array}.item({slot})" if vertex.value.weak else f"{array}[{slot}]"
                scalars.append(f"{names[vertex]} = {value}")
        self._name = source.name("kernel")
        source.scope[self._name] = self._function
        call = f"{self._name}("
        if self._threads > 1:
            call = f"{bind(threads.in_parallel, 'in_parallel')}({self._name}, {self._threads}, "
        add(f"status = {call}{', '.join(['work.int64', *arrays])})", *scalars)
        add(f"{spare}.append(work)")
        add(RETURN_MISS)
        return f"def {self._name}{self._listing}"

    def repeater(self, params: list[Vertex], result: Tree) -> Function | None:
        ends = self.inputs | self.outputs
        arrays = [vertex for vertex in ends if vertex.value.shape]
        places = {
            vertex: Place(1 + arrays.index(vertex), 0, buffer.size, buffer.dtype)
            if vertex.value.shape
            else Place(0, self._slots[buffer], 1, buffer.dtype)
            for vertex, buffer in ends.items()
        }
        return Repeater.of(self._name, places, params, result) if self._threads == 1 else None


class _SweepWriter:
    """Writes the loops over parts and blocks, around the nests that the emitter writes."""

    def __init__(self, memory: SweepMemory, sweeps: list[Sweep], count: int) -> None:
        self.memory, self.code, self.layout = memory, memory.code, memory.layout
        self.remarks: dict[Sweep, str] = {}
        self._started: set[Buffer] = set()
        self._leader = contextlib.ExitStack()  # while it is open, only thread 0 runs the code
        with self._leader:
            self._leader.enter_context(self.code.when(self.code.thread == 0))
            for number, sweep in enumerate(sweeps):
                self._started.update(_filled_by_rows(sweep, self.layout))
                self._start_totals([each for each in sweep.statements if not self._restarts(each)])
                if not sweep.length:
                    Nest(memory, sweep.statements, ()).write()
                    continue
                large = sweep.divisible and (sweep.over_examples or _cost(sweep) > THREADS_ABOVE)
                self._write_sweep(sweep, number, count if large else 1)

    def _write_sweep(self, sweep: Sweep, number: int, count: int) -> None:
        """All of a sweep, for `count` threads."""
        code, memory, control = self.code, self.memory, self.memory.control
        shared = {x.target.buffer: str(x.fold) for x in sweep.statements if is_shared(x)}
        sizes = _split(sweep, count, self.layout.capacity[sweep], list(shared))
        ahead = bool(self.layout.prefetched[sweep])
        self.remarks[sweep] = f"of {min(sizes[2], sweep.length):,}" + ", prefetched" * ahead
        length, parts, span, block = (memory.number(object(), n) for n in (sweep.length, *sizes))
        if count == 1:
            return self._write_blocks(sweep, 0, length, block)
        whole = {buffer: memory.first(buffer) for buffer in shared}
        totals = {buffer: self._totals(buffer, sizes[0]) for buffer in shared}
        threads.begin(code, control, number)
        self._leader.close()
        for part in threads.claimed(code, control, number, parts):
            memory.pointers |= {buffer: totals[buffer](part) for buffer in shared}
            with code.when(part > 0):
                for buffer, fold in shared.items():
                    vectors.fill(memory.first(buffer), self._count(buffer), STARTS[fold])
            self._write_blocks(sweep, part * span, vectors.least((part + 1) * span, length), block)
        memory.pointers |= whole
        self._leader.enter_context(code.when(code.thread == 0))
        threads.wait(code, control, parts)
        for part in code.range(1, parts):
            for buffer, fold in shared.items():
                own = totals[buffer](part)
                code.subroutine(vectors.merge, whole[buffer], own, self._count(buffer), fold)

    def _totals(self, buffer: Buffer, parts: int) -> Callable[[Integer], Pointer]:
        """Where each part adds up. The first uses the buffer itself, and the rest get new room."""
        size, first = padded(buffer.size * buffer.dtype.itemsize), self.memory.first(buffer)
        step = self.memory.size((buffer, "bytes"), size, buffer.shape)
        room = self.memory.room(buffer.dtype, size * (parts - 1))

        def place(part: Integer) -> Pointer:
            own = room.view(buffer.dtype, (part - 1) * step)
            return replace(own, value=self.code.select((part == 0).value, first.value, own.value))

        return place

    def _write_blocks(self, sweep: Sweep, first: Integer, end: Integer, block: Integer) -> None:
        memory, layout = self.memory, self.layout
        for start in self.code.range(first, end, block):
            memory.start, count = start, vectors.least(end - start, block)
            for buffer, writer in _filled_by_rows(sweep, layout).items():
                row = memory.strides(buffer)[0]
                rows = memory.first(buffer) + start * row
                vectors.fill(rows, count * row, STARTS[str(writer.fold)])
            for statements in sweep.nests:
                leading = statements[0]
                sizes = [count, *(memory.size((leading, n), n, (n,)) for n in lengths(leading)[1:])]
                nest = Nest(memory, statements, sizes, layout.lanes[leading], start)
                if is_product(leading):
                    nest.write_product(not self._restarts(leading), layout.prefetched[sweep])
                    continue
                self._start_totals([each for each in statements if self._restarts(each)])
                nest.write()

    def _restarts(self, statement: Statement) -> bool:
        """Whether its target starts afresh with each block, and not once before the sweep."""
        buffer = statement.target.buffer
        alone = is_product(statement) and not is_shared(statement) and len(buffer.writers) == 1
        return alone or buffer in self.layout.blocked

    def _start_totals(self, statements: list[Statement]) -> None:
        for statement in statements:
            buffer = statement.target.buffer
            if (fold := buffer.writers[0].fold) and buffer not in self._started:
                self._started.add(buffer)
                vectors.fill(self.memory.first(buffer), self._count(buffer), STARTS[fold])

    def _count(self, buffer: Buffer) -> Integer:
        if buffer in self.layout.blocked:
            return self.layout.entries[buffer]
        return self.memory.size((buffer, "size"), buffer.size, buffer.shape)


def _filled_by_rows(sweep: Sweep, layout: Layout) -> dict[Buffer, Statement]:
    """The arrays of totals whose rows can be cleared a block at a time, each with a writer."""
    inside = {each for each in sweep.statements if each.fold and not is_product(each)}
    return {
        buffer: each
        for each in sweep.statements
        if len((buffer := each.target.buffer).shape) > 1
        and buffer not in layout.blocked
        and all(writer in inside and fills(writer, 0) for writer in buffer.writers)
    }


def _cost(sweep: Sweep) -> float:
    """Roughly how many nanoseconds it takes on one core."""
    cost = 0.0
    for each in sweep.statements:
        looks_up = len(each.inputs()) > len(each.reads)
        weight = 0.5 if is_slow(each) or looks_up else 0.025 if is_product(each) else 0.04
        cost += weight * math.prod(each.loops) * each.dtypes[-1].itemsize / 8
    buffers = {ref.buffer for each in sweep.statements for ref in references(each)}
    return cost + sum(0.015 * each.size * each.dtype.itemsize for each in buffers if each.external)


def _split(sweep: Sweep, count: int, capacity: int, shared: list[Buffer]) -> tuple[int, int, int]:
    """How many parts a sweep has, the examples in each, and the examples in a block."""
    cost, length = _cost(sweep), sweep.length
    # More parts than threads let those that start late do less, but each must be set up and joined.
    affordable = cost / (2000 + 5 * sum(buffer.size for buffer in shared))
    each = min(8, length // (count * capacity), int(affordable / count))
    parts = count * max(each, 1) if count > 1 and cost > THREADS_ABOVE and affordable > 0.5 else 1
    span = _divided(length, parts, GRAIN // 4)
    return math.ceil(length / span), span, _divided(span, math.ceil(span / capacity), GRAIN)


def _divided(length: int, pieces: int, grain: int) -> int:
    return math.ceil(length / pieces / grain) * grain


def _summary(operations: int, sweeps: list[Sweep], count: int) -> str:
    lengths = [sweep.length for sweep in sweeps if sweep.length]
    passes = [
        f"{lengths.count(length)} over {length:,} entries"
        for length in sorted(set(lengths), reverse=True)
    ]
    loops = f"passes: {', '.join(passes)}" if passes else "scalar code"
    return f"Fused {operations} operations ({loops}){f', on {count} threads' * (count > 1)}."
