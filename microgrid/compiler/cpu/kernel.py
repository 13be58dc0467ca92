"""A kernel: sweeps as one function for Numba, which several threads may run at once.

Thread 0 runs all of it. The others skip to each large sweep and take parts of it. Each part adds
into totals of its own, which are joined in a fixed order, so results repeat exactly.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np

from ...graph.tape import Vertex
from ...transforms.gradients import Function
from ...transforms.trees import Tree
from ..kernels import Checks, Kernel
from ..outcomes import Miss
from ..schedule import Sweep, fills, is_product, is_shared, schedule
from ..source import Source
from ..statements import STARTS, Buffer, Lowering, Statement
from .addresses import COUNTERS, Memory
from .arena import padded, type_name
from .layout import GRAIN, Layout, is_slow, references
from .loop_nests import Nest, write_product
from .native import cache, elementary, products, threads, vectors
from .repeating import Place, Repeater

THREADS_ABOVE = 30_000  # estimated nanoseconds. Less work is done before a worker has woken
KEEP_ARENAS_BELOW = 32 << 20  # bytes. A larger one is freed after each call
_RESERVED = [
    *("kernel", "thread", "ticket", "work", "control", "part", "start", "stop", "end", *COUNTERS),
    *(name for module in (elementary, products, threads, vectors) for name in module.__all__),
]


class CpuKernel(Kernel):
    """The fused form of `vertices`. It returns the `Miss` values of the checks that failed."""

    inputs: dict[Vertex, Buffer]
    outputs: dict[Vertex, Buffer]

    def __init__(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> None:
        lowering = Lowering(vertices, outputs, checks)
        self.inputs, self.outputs = lowering.inputs, lowering.outputs
        sweeps = schedule(lowering.statements)
        self._layout = Layout(sweeps)
        examples = max((sweep.length for sweep in sweeps if sweep.over_examples), default=0)
        large = any(sweep.divisible and _cost(sweep) > THREADS_ABOVE for sweep in sweeps)
        self._threads = threads.available() if large else 1
        self._body = body = Source(_RESERVED)
        self._memory = memory = Memory(body, self._layout, examples, self._threads)
        for vertex, buffer in (*self.inputs.items(), *self.outputs.items()):
            memory.take(buffer, scalar=not vertex.value.shape)
        self._started: set[Buffer] = set()
        self._write(sweeps)
        status = lowering.status
        body.add(f"return {memory.pointer(status)}[0]" if status.writers else "return 0")
        lines = ["control = pointer(work, int64)", *memory.arena.lines, *body.lines]
        parameters = ", ".join(["thread", "ticket", "work", *memory.parameters.values()])
        self._code = "\n    ".join([f"({parameters}):", *lines]) + "\n"
        self._function = cache.load("def kernel" + re.sub(r"  # .*", "", self._code))
        self.summary = _summary(len(vertices), sweeps, self._threads)

    def write_call(self, source: Source, names: Mapping[Vertex, str]) -> str:
        add, bind, arena = source.add, source.bind, self._memory.arena
        # Each running call has an arena of its own, and leaves it here for the next.
        unused: deque[SimpleNamespace] = deque(maxlen=None if arena.size < KEEP_ARENAS_BELOW else 0)
        spare = bind(unused, "spare")
        add(f"try: work = {spare}.pop()")
        add(f"except IndexError: work = {bind(arena.allocate, 'arena')}()")
        arrays, scalars = [], []
        for vertex, buffer in self.inputs.items():
            if not buffer.shape:
                add(f"work.{buffer.dtype.name}[{self._slot(buffer)}] = {names[vertex]}")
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
                value = f"work.{buffer.dtype.name}[{self._slot(buffer)}]"
                scalars.append(
                    f"{names[vertex]} = {f'float({value})' if vertex.value.weak else value}"
                )
        self._name = source.name("kernel")
        source.scope[self._name] = self._function
        if self._threads > 1:
            call = f"{bind(threads.in_parallel, 'in_parallel')}({self._name}, {self._threads}"
        else:
            call = f"{self._name}(0, 0"
        add(f"status = {', '.join([call, 'work.int64', *arrays])})", *scalars)
        add(f"{spare}.append(work)")
        add(f"if status: return STALE if status & {Miss.STALE.value} else NONFINITE")
        return f"def {self._name}{self._code}"

    def repeater(self, params: list[Vertex], result: Tree) -> Function | None:
        ends = self.inputs | self.outputs
        arrays = [vertex for vertex in ends if vertex.value.shape]
        places = {
            vertex: Place(1 + arrays.index(vertex), 0, buffer.size, buffer.dtype)
            if vertex.value.shape
            else Place(0, self._slot(buffer), 1, buffer.dtype)
            for vertex, buffer in ends.items()
        }
        return Repeater.of(self._name, places, params, result) if self._threads == 1 else None

    def _slot(self, buffer: Buffer) -> int:
        """Where a scalar input or output is, in the arena's array of its dtype."""
        return self._memory.slots[buffer] // buffer.dtype.itemsize

    def _write(self, sweeps: list[Sweep]) -> None:
        body = self._body
        with contextlib.ExitStack() as leader:
            leader.enter_context(body.block("if thread == 0:"))
            for number, sweep in enumerate(sweeps):
                by_rows = _filled_by_rows(sweep, self._layout)
                self._started.update(by_rows)
                self._start_totals([each for each in sweep.statements if not self._restarts(each)])
                if not sweep.length:
                    Nest(self._memory, sweep.statements).write()
                    continue
                wish = "m" if sweep.over_examples else "n"
                length = self._memory.arena.number((sweep, "length"), wish, sweep.length)
                if not (sweep.divisible and (sweep.over_examples or _cost(sweep) > THREADS_ABOVE)):
                    self._write_blocks(sweep, "0", length, str(self._layout.capacity[sweep]))
                    continue
                body.add(f"begin(control, ticket, {number})")
                leader.close()
                parts, merges = self._write_parts(sweep, number, length)
                leader.enter_context(body.block("if thread == 0:"))
                body.add(f"wait(control, {parts})")
                with body.block(f"for part in range(1, {parts}):"):
                    body.add(*merges)

    def _write_parts(self, sweep: Sweep, number: int, length: str) -> tuple[str, list[str]]:
        """The loop in which threads take parts. Returns their number, and how to join them."""
        body, memory, arena = self._body, self._memory, self._memory.arena
        shared = {
            each.target.buffer: str(each.fold) for each in sweep.statements if is_shared(each)
        }
        sizes = _split(sweep, self._threads, self._layout.capacity[sweep], list(shared))
        parts, span, block = (
            arena.number((sweep, wish), wish, size)
            for wish, size in zip(("parts", "span", "block"), sizes, strict=True)
        )
        claim = f"part = claim(control, ticket, {number}, {parts})"
        whole = {buffer: memory.pointer(buffer) for buffer in shared}
        merges, fresh = [], []
        body.add(claim)
        with body.block("while part >= 0:"):
            for buffer, fold in shared.items():
                size = padded(buffer.size * buffer.dtype.itemsize)
                step = memory.size((buffer, "bytes"), "bytes", size, buffer.shape)
                place = f"{arena.room(size * (sizes[0] - 1))} + (part - 1) * {step}"
                own = f"pointer(work, {type_name(buffer.dtype)}, {place})"
                name = memory.pointers[buffer] = body.name(f"{whole[buffer]}_part")
                body.add(f"{name} = {whole[buffer]}")
                fresh += [f"{name} = {own}", self._fill(buffer, fold)]
                merges.append(f'merge({whole[buffer]}, {own}, {self._count(buffer)}, "{fold}")')
            with body.block("if part:"):
                body.add(*fresh)
            body.add(f"end = min((part + 1) * {span}, {length})")
            self._write_blocks(sweep, f"part * {span}", "end", block)
            body.add("finish(control)", claim)
        memory.pointers.update(whole)
        return parts, merges

    def _write_blocks(self, sweep: Sweep, first: str, end: str, block: str) -> None:
        with self._body.block(f"for start in range({first}, {end}, {block}):"):
            self._body.add(f"stop = min(start + {block}, {end})")
            for buffer, writer in _filled_by_rows(sweep, self._layout).items():
                row = self._memory.stride(writer, writer.target, 0)
                nothing = self._memory.constant(STARTS[str(writer.fold)], buffer.dtype)
                rows = f"(stop - start) * {row}, {nothing}, start * {row}"
                self._body.add(f"fill({self._memory.pointer(buffer)}, {rows})")
            for nest in sweep.nests:
                if is_product(nest[0]):
                    write_product(self._memory, nest[0], accumulate=not self._restarts(nest[0]))
                else:
                    self._start_totals([each for each in nest if self._restarts(each)])
                    Nest(self._memory, nest, self._layout.fetched.get(nest[0], [])).write()

    def _restarts(self, statement: Statement) -> bool:
        """Whether its target starts afresh with each block, and not once before the sweep."""
        buffer = statement.target.buffer
        alone = is_product(statement) and not is_shared(statement) and len(buffer.writers) == 1
        return alone or buffer in self._layout.blocked

    def _start_totals(self, statements: list[Statement]) -> None:
        for statement in statements:
            buffer = statement.target.buffer
            if buffer.writers[0].fold and buffer not in self._started:
                self._started.add(buffer)
                self._body.add(self._fill(buffer, buffer.writers[0].fold))

    def _fill(self, buffer: Buffer, fold: str) -> str:
        pointer = self._memory.pointer(buffer)
        nothing = self._memory.constant(STARTS[fold], buffer.dtype)
        count = self._count(buffer)
        return (
            f"{pointer}[0] = {nothing}" if count == "1" else f"fill({pointer}, {count}, {nothing})"
        )

    def _count(self, buffer: Buffer) -> str:
        if buffer in self._layout.blocked:
            return str(self._layout.entries[buffer])
        return self._memory.size((buffer, "size"), "size", buffer.size, buffer.shape)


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
