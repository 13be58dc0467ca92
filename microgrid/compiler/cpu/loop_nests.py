"""One loop nest as source: loads, formulas and stores on SIMD vectors, or a matrix product."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Hashable, Sequence

from ...graph.operation import DType
from ..schedule import lengths, place
from ..statements import STARTS, Buffer, Ref, Statement
from .addresses import COUNTERS, Memory
from .arena import LINE, type_name
from .layout import loops_of, stride_along

# How each fold joins two values.
FOLDS = {"sum": "{} + {}", "or": "{} | {}", "max": "maximum({}, {})", "min": "minimum({}, {})"}


def write_product(memory: Memory, statement: Statement, accumulate: bool) -> None:
    """The call of `product` on the block from `start` to `stop`."""
    left, right = statement.reads
    *outer, inner = range(len(statement.loops))
    if len(outer) == 1:  # a matrix and a vector
        on_right = any(part.loop == 0 for part in right.axes)
        outer = [-1, 0] if on_right else [0, -1]
    numbers = {loop: number for number, loop in enumerate(statement.order)}
    roles = [numbers.get(loop) for loop in (*outer, inner)]  # None for a length of 1
    i, j, k = roles
    operands = [
        ", ".join(
            [memory.pointer(ref.buffer), memory.offset(statement, ref)]
            + [memory.stride(statement, ref, loop) for loop in loops]
        )
        for ref, loops in ((statement.target, (i, j)), (left, (i, k)), (right, (k, j)))
    ]
    sizes = ["1" if loop is None else _length(memory, statement, loop) for loop in roles]
    memory.source.add(f"product({',  '.join(operands)},  {', '.join(sizes)}, {accumulate})")


def _length(memory: Memory, statement: Statement, loop: int) -> str:
    if loop == 0:
        return "stop - start"
    length = lengths(statement)[loop]
    return memory.size((statement, loop), "length", length, (length,))


class Nest:
    """Writes statements that share their loops. Each line goes as far out as it can."""

    def __init__(
        self,
        memory: Memory,
        statements: list[Statement],
        fetched: Sequence[tuple[Statement, Ref]] = (),
    ) -> None:
        self.memory, self.statements, self.fetched = memory, statements, fetched
        lanes = memory.layout.lanes[statements[0]]
        self.loop, self.width = lanes.loop if lanes else None, lanes.width if lanes else 1
        count = len(statements[0].order)
        self.loops = sorted(range(count), key=lambda loop: loop == self.loop)
        # At each depth: the lines before the next loop in, and those after it.
        self.before: list[list[str]] = [[] for _ in range(count + 1)]
        self.after: list[list[str]] = [[] for _ in range(count + 1)]
        self.values: dict[Hashable, str] = {}
        self.uses: Counter[Buffer] = Counter()
        for statement in statements:
            self.uses.update(ref.buffer for ref in statement.inputs())
            for at, ref in enumerate(statement.reads):
                self.uses[ref.buffer] += statement.formula.count(f"{{{at}}}") - 1
        self.mask = "" if self.loop is None else memory.source.name("mask")

    def write(self) -> None:
        """Add the nest to the source."""
        source = self.memory.source
        headers = [self._header(loop) for loop in self.loops]
        for product, ref in self.fetched:
            self._fetch_next_block(product, ref)
        for statement in self.statements:
            self._compute(statement)
        with contextlib.ExitStack() as loops:
            for depth, header in enumerate(headers):
                source.add(*self.before[depth])
                loops.callback(source.add, *self.after[depth])
                loops.enter_context(source.block(header))
            source.add(*self.before[-1])

    def _header(self, loop: int) -> str:
        counter = COUNTERS[loop]
        stop = _length(self.memory, self.statements[0], loop) if loop else "stop"
        start = "0" if loop else "start"
        if loop != self.loop:
            return f"for {counter} in range({start}, {stop}):"
        whole = stop.isdigit() and int(stop) % self.width == 0
        remaining = "" if whole else f", {stop} - {counter}"
        self.before[-1].append(f"{self.mask} = lanes({self.width}{remaining})")
        return f"for {counter} in range({start}, {stop}, {self.width}):"

    def _fetch_next_block(self, product: Statement, ref: Ref) -> None:
        """Ask for the examples that are a block ahead of these, so that memory is never idle."""
        memory, line = self.memory, LINE // ref.buffer.dtype.itemsize
        steps = [max(line // max(abs(stride_along(product, ref, at)), 1), 1) for at in (0, 1)]
        down, across = (memory.stride(product, ref, at) for at in (0, 1))
        first = f"{memory.offset(product, ref)} + (i + stop - 2 * start + j) * {down}"
        self.before[-1] += [
            f"for k in range(0, {_length(memory, product, 1)}, {steps[1]}):",
            f"    for j in range(0, {self.width}, {steps[0]}):",
            f"        prefetch({memory.pointer(ref.buffer)}, {first} + k * {across})",
        ]

    def _compute(self, statement: Statement) -> None:
        operands = [
            self._read(statement, ref, dtype)
            for ref, dtype in zip(statement.reads, statement.dtypes, strict=True)
        ]
        if not _is_atom(statement.formula.format(*"xyz")):
            operands = [each if _is_atom(each) else f"({each})" for each in operands]
        value = statement.formula.format(*operands)
        target, buffer = statement.target, statement.target.buffer
        if statement.fold:
            self._accumulate(statement, value if _is_atom(value) else f"({value})", statement.fold)
            return
        local = buffer in self.memory.layout.locals
        brief = local and buffer.name is None and self.uses[buffer] == 1 and len(value) < 50
        if self.uses[buffer] and not brief:
            value = self._assign(len(self.loops), self._wish(buffer), value)
        if len(buffer.writers) == 1:
            self.values[self._key(statement, target)] = value
        if not local:
            self.before[-1].append(self._store(statement, value))

    def _accumulate(self, statement: Statement, value: str, fold: str) -> None:
        target, dtype = statement.target, statement.target.buffer.dtype
        join, start = FOLDS[fold], STARTS[fold]
        depth = self._depth(statement, target)
        lines = self.before[-1]
        if depth < len(self.loops):  # the inner loops add up in a register
            nothing = self.memory.constant(start, dtype)
            first = nothing if self.loop is None else f"spread({nothing}, {self.width})"
            total = self._assign(depth, f"{target.buffer.name or fold}_total", first)
            value = value if self.loop is None else f"where({self.mask}, {value}, {nothing})"
            lines.append(f"{total} = {join.format(total, value)}")
            value = total if self.loop is None else f'across({total}, "{fold}")'
            lines = self.after[depth]
        line = self._store(statement, join.format(self._load(statement, target), value))
        lines.append(line)

    def _read(self, statement: Statement, ref: Ref, dtype: DType) -> str:
        buffer = ref.buffer
        if buffer.constant is not None:
            return self.memory.constant(buffer.constant, dtype, buffer)
        key = self._key(statement, ref)
        value = self.values.get(key)
        if value is None:
            load = self._load(statement, ref)
            value = self._assign(self._depth(statement, ref), self._wish(buffer), load)
            if len(buffer.owner.writers) <= 1:  # so it will not change
                self.values[key] = value
        return value if dtype == buffer.dtype else f"cast({value}, {type_name(dtype)})"

    def _key(self, statement: Statement, ref: Ref) -> Hashable:
        return ref.buffer, place(statement, ref)

    def _wish(self, buffer: Buffer) -> str | None:
        if buffer.name is None or buffer in self.memory.layout.locals:
            return buffer.name
        self.memory.pointer(buffer)  # which takes the plain name
        return f"{buffer.name}_i"

    def _depth(self, statement: Statement, ref: Ref) -> int:
        """How many of the loops must have begun for the entry to be known."""
        return max((self.loops.index(loop) + 1 for loop in loops_of(statement, ref)), default=0)

    def _assign(self, depth: int, wish: str | None, value: str) -> str:
        name = self.memory.source.name(wish)
        self.before[depth].append(f"{name} = {value}")
        return name

    def _address(self, statement: Statement, ref: Ref) -> tuple[str, str, str | None]:
        """The pointer, the offset, and for a vector the rest of the arguments of a load."""
        memory = self.memory
        offset = memory.offset(
            statement, ref, lambda at: self._read(statement, at, at.buffer.dtype)
        )
        rest = None
        if self.loop in loops_of(statement, ref):
            stride = memory.stride(statement, ref, self.loop)
            rest = self.mask if stride == "1" else f"{self.mask}, {stride}"
        return memory.pointer(ref.buffer), offset, rest

    def _load(self, statement: Statement, ref: Ref) -> str:
        pointer, offset, rest = self._address(statement, ref)
        return f"load({pointer}, {offset}, {rest})" if rest else f"{pointer}[{offset}]"

    def _store(self, statement: Statement, value: str) -> str:
        pointer, offset, rest = self._address(statement, statement.target)
        if rest:
            return f"store({pointer}, {offset}, {value}, {rest})"
        return f"{pointer}[{offset}] = {value}"


def _is_atom(code: str) -> bool:
    """Whether an expression needs no brackets to be an operand."""
    count = 1
    while count:
        code, count = re.subn(r"\([^()]*\)", "", code)
    return re.fullmatch(r"[\w.]*", code) is not None
