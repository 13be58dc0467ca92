"""One pass as CUDA C++.

All threads of a block run every line that has a barrier in it. So a lane that is past the last
example works on that example again, and is kept from writing by `live`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ...graph.operation import DType, Operand
from ..source import Source
from ..statements import STARTS, Buffer, Index, Ref, Statement, c_strides
from .passes import LARGEST_PRIVATE, Pass, Private, strides, swept_loop

TYPES = {"?": "bool", "f": "float", "d": "double", "b": "signed char", "B": "unsigned char"}
TYPES |= {"h": "short", "H": "unsigned short", "i": "int", "I": "unsigned"}
TYPES |= {"l": "int64", "q": "int64"}


class PassWriter:
    """Adds a pass to `source`. `pointer` names a buffer's memory, and `kept` must end up there."""

    def __init__(
        self, source: Source, plan: Pass, pointer: Callable[[Buffer], str], kept: Collection[Buffer]
    ) -> None:
        self.source, self.plan, self.pointer, self.kept = source, plan, pointer, kept
        self.names = {buffer: identifier(source, buffer.name) for buffer in plan.private}
        self.row_bits = (plan.rows - 1) * plan.row_bit

    def write(self) -> None:
        """Each block takes a tile of examples in turn, and then hands in its totals."""
        plan, add, private = self.plan, self.source.add, self.plan.private
        totals = [
            each
            for each in plan.statements
            if each.target.buffer in private and private[each.target.buffer].is_total
        ]
        bit, step = plan.row_bit, plan.blocks * plan.lanes
        with self._braces(
            f"/* A pass over {plan.length:,}, of which a block takes {plan.lanes} at once */"
        ):
            add(f"const int row = threadIdx.x / {bit} % {plan.rows};")
            add(f"const int lane = threadIdx.x % {bit} + threadIdx.x / {bit * plan.rows} * {bit};")
            for statement in totals:
                self._declare(statement)
            first = f"int64 tile = blockIdx.x * {plan.lanes}LL"
            add("#pragma unroll 1")
            with self._braces(f"for ({first}; tile < {plan.length}; tile += {step})"):
                add(f"const bool live = tile + lane < {plan.length};")
                add(f"const int64 i = live ? tile + lane : {plan.length - 1};")
                for statement in plan.statements:
                    self._compute(statement)
            for statement in totals:
                self._hand_in(statement, private[statement.target.buffer])

    def _declare(self, statement: Statement) -> None:
        buffer, fold = statement.target.buffer, statement.fold
        name, size = self.names[buffer], math.prod(self.plan.private[buffer].shape)
        dtype = statement.dtypes[0] if fold else buffer.dtype
        start = f" fill({name}, {literal(STARTS[fold], dtype)});" if fold else ""
        self.source.add(f"{TYPES[dtype.char]} {name}[{size}];{start}")

    def _compute(self, statement: Statement) -> None:
        add, buffer, fold = self.source.add, statement.target.buffer, statement.fold
        own, split = self.plan.private.get(buffer), self.plan.split_loop(statement)
        pairs = zip(statement.reads, statement.dtypes, strict=True)
        operands = [self._read(statement, ref, dtype) for ref, dtype in pairs]
        value = statement.formula.replace("~", "!").format(*operands)
        if fold == "or":
            line = f"report(work, {value});"
        else:
            target = self._entry(statement, statement.target)
            line = f"{target} = {f'{fold}_of()({target}, {value})' if fold else value};"
        if own is None:  # where the rows all do the same, one of them writes
            line = f"if (live{' && row == 0' * (split is None)}) {line}"
        elif own.is_total:
            line = f"if (live) {line}"
        else:
            self._declare(statement)
        with self._loops({loop: statement.loops[loop] for loop in statement.order[1:]}, split):
            add(line)
        if own is None or own.is_total:
            return
        if split is not None and own.split is None:  # each row has part of the answer
            with self._entries(buffer, own) as (entry, _):
                add(f"{entry} = across<{self.row_bits}>({entry}, {fold}_of());")
        if buffer.owner in self.kept:
            with self._entries(buffer, own) as (entry, axes):
                place = f"{self.pointer(buffer.owner)}[{_offset(axes, strides(buffer))}]"
                add(f"if (live{' && row == 0' * (own.split is None)}) {place} = {entry};")

    def _hand_in(self, statement: Statement, own: Private) -> None:
        """Join a total across the block, and write it where it is wanted."""
        buffer = statement.target.buffer
        rows_differ = own.split is None and self.plan.split_loop(statement) is not None
        bits = self.plan.threads - 1 - (0 if rows_differ else self.row_bits)
        wide = "double" if buffer.dtype.kind == "f" else "int64"
        with self._entries(buffer, own, guarded=False) as (entry, axes):
            join = f"across<{bits}>(({wide}){entry}, {statement.fold}_of())"
            self.source.add(f"const {wide} total = {join};")
            writes = (
                "row == 0" if own.split is None else f"j{own.split} < {buffer.shape[own.split]}"
            )
            if buffer in self.plan.partials:
                buffer, axes = self.plan.partials[buffer], [*axes, "blockIdx.x"]
            place = f"{self.pointer(buffer)}[{_offset(axes, strides(buffer))}]"
            self.source.add(f"if (lane == 0 && {writes}) {place} = total;")

    @contextlib.contextmanager
    def _entries(
        self, buffer: Buffer, own: Private, guarded: bool = True
    ) -> Iterator[tuple[str, list[str]]]:
        """Loops over a thread's entries. Gives the entry, and its place on each axis."""
        long = {at: size for at, size in enumerate(buffer.shape) if size > 1 and at != own.swept}
        axes = [f"j{at}" if at in long else "0" for at in range(len(buffer.shape))]
        entry = self._private_entry(buffer, axes)
        with self._loops(long, own.split, guarded):
            yield entry, ["i" if at == own.swept else each for at, each in enumerate(axes)]

    @contextlib.contextmanager
    def _loops(
        self, sizes: dict[int, int], split: int | None, guarded: bool = True
    ) -> Iterator[None]:
        """Loop `n` counts `jn`. If the rows share it out, `turn` counts a thread's own places."""
        rows = self.plan.rows
        turns = {at: math.ceil(size / rows) if at == split else size for at, size in sizes.items()}
        # An array stays in registers only if every index into it is known at compile time.
        unroll = "#pragma unroll" + " 4" * (math.prod(turns.values()) > LARGEST_PRIVATE)
        with contextlib.ExitStack() as stack:
            for loop, count in turns.items():
                counter = "turn" if loop == split else f"j{loop}"
                self.source.add(unroll)
                header = f"for (int {counter} = 0; {counter} < {count}; {counter}++)"
                stack.enter_context(self._braces(header))
                if loop == split:
                    self.source.add(f"const int j{loop} = turn * {rows} + row;")
                    if guarded and sizes[loop] % rows:
                        stack.enter_context(self._braces(f"if (j{loop} < {sizes[loop]})"))
            if not (turns or guarded):  # for the names that are declared in it
                stack.enter_context(self._braces(""))
            yield

    @contextlib.contextmanager
    def _braces(self, header: str) -> Iterator[None]:
        with self.source.block(f"{header} {{".lstrip()):
            yield
        self.source.add("}")

    def _read(self, statement: Statement, ref: Ref, dtype: DType) -> str:
        if ref.buffer.constant is not None:
            return literal(ref.buffer.constant, dtype)
        entry = self._entry(statement, ref)
        return entry if dtype == ref.buffer.dtype else f"({TYPES[dtype.char]}){entry}"

    def _entry(self, statement: Statement, ref: Ref) -> str:
        axes = [self._position(statement, part) for part in ref.axes]
        if ref.buffer in self.plan.private:
            return self._private_entry(ref.buffer, axes)
        return f"{self.pointer(ref.buffer.owner)}[{_offset(axes, strides(ref.buffer))}]"

    def _private_entry(self, buffer: Buffer, axes: Sequence[str]) -> str:
        own = self.plan.private[buffer]
        axes = [{own.swept: "0", own.split: "turn"}.get(at, each) for at, each in enumerate(axes)]
        return f"{self.names[buffer]}[{_offset(axes, c_strides(own.shape), '')}]"

    def _position(self, statement: Statement, part: Index) -> str:
        if part.lookup:
            counter = self._entry(statement, part.lookup)
        elif part.loop is None:
            return str(part.start)
        else:
            counter = "i" if part.loop == swept_loop(statement) else f"j{part.loop}"
        plain = (part.start, part.step) == (0, 1)
        return counter if plain else f"({part.start} + {part.step}LL * {counter})"


def _offset(axes: Sequence[str], steps: Sequence[int], suffix: str = "LL") -> str:
    """The suffix makes each product 64 bits wide, as an array may have over 2**31 entries."""
    terms = [
        place if step == 1 else f"{place} * {step}{suffix}"
        for place, step in zip(axes, steps, strict=True)
        if place != "0"
    ]
    return " + ".join(terms) or "0"


def identifier(source: Source, hint: str | None) -> str:
    """A new name. No word of C++, and none of ours, ends in an underscore."""
    return f"{source.name(hint)}_"


def literal(value: Operand, dtype: DType) -> str:
    """A number in C++. The digits of a float32 are those of the double that equals it."""
    number = np.asarray(value).astype(dtype).item()
    text = repr(number).lower().replace("inf", "infinity()").replace("nan", "not_a_number()")
    return f"({TYPES[dtype.char]})({text})"
