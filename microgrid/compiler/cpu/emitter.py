"""The emitter: statements that share their loops, written as LLVM's instructions.

Sweeps and the loop table both come here. For `total[j] += x[i, j] * w[j]` with lanes along `i`:

    for j:
        w_j = w[j]                        an entry is read as far out as it can be
        sums = 0                          the inner loops add up in a register
        for i, several at a time:
            sums += x[i, j] * w_j
        total[j] += across(sums)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from ...graph.operation import DType
from ..schedule import placed
from ..statements import STARTS, Buffer, Index, Ref, Statement
from .layout import BLOCKS_AHEAD, Lanes
from .native import elementary, vectors
from .native.operands import Code, Integer, Operand, Pointer, known
from .native.products import product

_VOCABULARY = {name: getattr(each, name) for each in (vectors, elementary) for name in each.__all__}


class Memory:
    """Where the buffers are. One that is nowhere is worked out where it is read."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.pointers: dict[Buffer, Pointer] = {}

    def pointer(self, buffer: Buffer) -> Pointer | None:
        """The address of the entry whose index is all zeros."""
        return self.pointers.get(buffer)

    def strides(self, buffer: Buffer) -> Sequence[Integer]:
        """The entries from one position to the next, on each axis."""
        return buffer.strides or ()

    def constant(self, buffer: Buffer, dtype: DType) -> Operand:
        """The number that a constant buffer holds."""
        return self.code.constant(buffer.constant, dtype)


class Nest:
    """Statements over loops of these `lengths`, of which loop 0 counts from `start`."""

    def __init__(
        self,
        memory: Memory,
        statements: list[Statement],
        lengths: Sequence[Integer],
        lanes: Lanes | None = None,
        start: Integer = 0,
    ) -> None:
        self.memory, self.code, self.statements = memory, memory.code, statements
        self.lengths, self.start = lengths, start
        self.loop, self.width = lanes.loop if lanes else None, lanes.width if lanes else 0
        self.loops = sorted(range(len(lengths)), key=lambda loop: loop == self.loop)
        self.counters: list[Integer] = [0 if loop else start for loop in range(len(lengths))]
        self.count: Integer = 0  # the lanes that are in use on this turn
        self.values: dict[Ref, Operand] = {}  # what is in registers
        self.folding: list[Statement] = []  # those that are adding up in a register
        self.totals: list[Operand] = []  # and what each has so far

    def write(self, depth: int = 0) -> None:
        """Write all that is inside the first `depth` loops."""
        if depth == len(self.loops):
            for statement in self.statements:
                self._run(statement)
            return
        for statement in self.statements:
            for ref in statement.inputs():
                if ref.buffer.constant is None and self._depth(placed(statement, ref)) == depth:
                    self._read(placed(statement, ref))
        folding = [
            each
            for each in self.statements
            if each.fold and self._depth(placed(each, each.target)) == depth
        ]
        self.folding += folding
        self.totals += map(self._nothing, folding)
        loop, outside = self.loops[depth], self.values
        for counter in self._turns(loop):
            self.counters[loop], self.values = counter + (0 if loop else self.start), dict(outside)
            self.write(depth + 1)
        self.values = outside
        for _ in folding:
            statement, total = self.folding.pop(), self.totals.pop()
            self._put(statement, vectors.across(total, str(statement.fold)))

    def write_product(self, accumulate: bool, prefetched: Collection[Buffer]) -> None:
        """Write the one statement, which multiplies two matrices or a matrix and a vector."""
        (statement,) = self.statements
        left, right = statement.reads
        *outer, inner = range(len(statement.loops))
        if len(outer) == 1:
            on_right = any(part.loop == 0 for part in right.axes)
            outer = [-1, 0] if on_right else [0, -1]
        numbers = {loop: number for number, loop in enumerate(statement.order)}
        i, j, k = roles = [numbers.get(loop) for loop in (*outer, inner)]  # None for a length of 1
        arguments = []
        for ref, loops in (statement.target, (i, j)), (left, (i, k)), (right, (k, j)):
            ref = placed(statement, ref)
            ahead = self.stride(ref, 0) * self.lengths[0] * BLOCKS_AHEAD
            arguments += [self.address(ref), *(self.stride(ref, loop) for loop in loops)]
            arguments.append(ahead if ref.buffer in prefetched else 0)
        sizes = [1 if loop is None else self.lengths[loop] for loop in roles]
        self.code.subroutine(product, *arguments, *sizes, accumulate)

    def address(self, ref: Ref) -> Pointer:
        """Where the entry is on this turn, for the first lane."""
        pointer = self.memory.pointer(ref.buffer)
        assert pointer is not None
        for part, stride in zip(ref.axes, self.memory.strides(ref.buffer), strict=True):
            if known(stride) != 0 and known(position := self._position(part)) != 0:
                pointer += position * stride
        return pointer

    def stride(self, ref: Ref, loop: int | None) -> Integer:
        """How far the entry moves on each turn of a loop."""
        pairs = zip(ref.axes, self.memory.strides(ref.buffer), strict=True)
        return sum(
            part.step * step for part, step in pairs if loop is not None and part.loop == loop
        )

    def _position(self, part: Index) -> Integer:
        if part.lookup:
            return part.start + part.step * self._read(part.lookup)
        return part.start + (0 if part.loop is None else part.step * self.counters[part.loop])

    def _depth(self, ref: Ref) -> int:
        """How many of the loops must have begun for the entry to be known."""
        return max((self.loops.index(loop) + 1 for loop in ref.loops()), default=0)

    def _turns(self, loop: int) -> Iterator[Integer]:
        """The counter of a loop. Along the lanes, the last turn may use only some of them."""
        length, width = self.lengths[loop], self.width
        if loop != self.loop:
            yield from self.code.range(0, length, 1, self.totals)
            return
        for counter, count in vectors.spans(self.code, length, width, width, self.totals):
            self.count = count
            yield counter

    def _nothing(self, statement: Statement) -> Operand:
        """What its fold starts from, in every lane."""
        start = STARTS[str(statement.fold)]
        return self.code.constant(start, statement.target.buffer.dtype, self.width)

    def _run(self, statement: Statement) -> None:
        value = self._compute(statement, [placed(statement, ref) for ref in statement.reads])
        if statement not in self.folding:
            return self._put(statement, value)
        if known(self.count) != self.width:
            mask = vectors.first_lanes(self.code, self.count, self.width)
            value = vectors.where(mask, value, self._nothing(statement))
        at = self.folding.index(statement)
        self.totals[at] = vectors.FOLDS[str(statement.fold)](self.totals[at], value)

    def _compute(self, statement: Statement, reads: list[Ref]) -> Operand:
        operands = [
            self._read(ref).astype(dtype)
            if ref.buffer.constant is None
            else self.memory.constant(ref.buffer, dtype)
            for ref, dtype in zip(reads, statement.dtypes, strict=True)
        ]
        return _function(statement.formula)(*operands).astype(statement.target.buffer.dtype)

    def _read(self, ref: Ref) -> Operand:
        buffer, value = ref.buffer, self.values.get(ref)
        if value is None and self.memory.pointer(buffer) is None:
            (writer,) = buffer.writers
            value = self._compute(writer, [each.at(list(ref.axes)) for each in writer.reads])
        elif value is None:
            value = self._load(ref, self.address(ref))
        if self.loops or len(buffer.owner.writers) <= 1:  # scalar code may write it again
            self.values[ref] = value
        return value

    def _load(self, ref: Ref, pointer: Pointer) -> Operand:
        stride = self.stride(ref, self.loop)
        if known(stride) == 0:
            return pointer[0]
        return vectors.load(pointer, self.width, self.count, stride)

    def _put(self, statement: Statement, value: Operand) -> None:
        target = placed(statement, statement.target)
        if not statement.fold and len(target.buffer.writers) == 1:
            self.values[target] = value
        if self.memory.pointer(target.buffer) is None:
            return
        pointer, stride = self.address(target), self.stride(target, self.loop)
        if statement.fold:
            value = vectors.FOLDS[statement.fold](self._load(target, pointer), value)
        if known(stride) == 0:
            pointer[0] = value
        else:
            vectors.store(pointer, value.spread(self.width), self.count, stride)


@functools.cache
def _function(formula: str) -> Callable[..., Operand]:
    """One of the formulas in `statements.py`, as a function of operands."""
    return eval(f"lambda a, b=None, c=None: {formula.format(*'abc')}", dict(_VOCABULARY))
