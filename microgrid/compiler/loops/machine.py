"""Machine code for instructions, written for LLVM directly. Numba would take ten times as long.

Each instruction is a function that does its row, and jumps to the function for the next. The
processor soon learns a loop's order of jumps, so they cost a cycle or two.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numba
from llvmlite import ir

from ...by_hand import BY_HAND
from ...graph.operation import DType
from ...graph.tape import Vertex
from ...ops.shape import cast
from ..cpu.arena import padded
from ..cpu.loop_nests import FOLDS
from ..cpu.native import elementary, internals, vectors
from ..cpu.native.operands import Operand, llvm_type
from ..cpu.native.products import INDEX, Integer, Writer, moved
from ..recording import INPUT
from ..statements import INT64, STARTS, Buffer, Index, Lowering, Ref, Statement, c_strides
from . import matrices
from .table import STATUS, Formula, Instruction

FEWEST_LANES = 4  # a shorter loop runs on scalars
BYTES = internals.cgutils.voidptr_t
_VOCABULARY = {name: getattr(m, name) for m in (vectors, elementary) for name in m.__all__}
_serial = itertools.count()  # two functions of one name would collide

Position = tuple[Integer, int]  # a loop's counter in the first lane, and its step to the next lane


class Code(NamedTuple):
    """`run(memory, table, row)` goes on until a row that has no code, and returns that row."""

    run: Callable[[int, int, int], int]
    scratch: int  # the bytes that it needs after the table's own memory
    library: object  # keeps it alive


def can_build(instruction: Instruction) -> bool:
    """Whether an instruction can have machine code."""
    target, formula = instruction[:2]
    if formula.op in matrices.OPERATIONS:
        return matrices.can_build(formula)
    plain = all(each.spec.dtype.char not in "egLQ" for each in (target, formula))
    return plain and formula.lowers and 0 not in target.spec.shape


def build(instructions: Sequence[Instruction | None], word: DType, size: int) -> Code:
    """Code for a table whose words are of this dtype, and whose memory has `size` bytes."""
    name, scratch = f"microgrid_table_{next(_serial)}", [0]
    words = llvm_type(numba.from_dtype(word)).as_pointer()
    kind = ir.FunctionType(INDEX, [BYTES, words, words])  # memory, the table, the row

    def write(module: ir.Module) -> None:
        jumps = ir.ArrayType(kind.as_pointer(), len(instructions))
        jumps = ir.GlobalVariable(module, jumps, f"{name}_jumps")
        jumps.linkage, jumps.global_constant = "internal", True

        def begin(kind: ir.FunctionType, suffix: object) -> ir.IRBuilder:
            function = ir.Function(module, kind, f"{name}{suffix}")
            function.linkage = "internal" if suffix else ""
            return ir.IRBuilder(function.append_basic_block())

        def jump(builder: ir.IRBuilder, row: ir.Value, tail: str) -> None:
            number = builder.zext(builder.load(row), INDEX)
            function = builder.load(builder.gep(jumps, [INDEX(0), number]))
            builder.ret(builder.call(function, [*builder.function.args[:2], row], tail=tail))

        builder = begin(ir.FunctionType(INDEX, [BYTES, words, INDEX]), "")
        jump(builder, builder.gep(builder.function.args[1], builder.function.args[2:]), "tail")
        builder = begin(kind, "_stop")
        functions = [builder.function] * len(instructions)
        first, row = (builder.ptrtoint(each, INDEX) for each in builder.function.args[1:])
        builder.ret(builder.udiv(builder.sub(row, first), INDEX(word.itemsize)))
        for number, instruction in enumerate(instructions):
            if instruction:
                builder = begin(kind, f"_{number}")
                functions[number] = builder.function
                body = _Body(builder, instruction, size)
                scratch.append(body.end - size)
                jump(builder, body.row, "musttail")
        jumps.initializer = jumps.value_type(functions)

    address, library = internals.guarded(internals.compile_ir, name, write)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    return Code(signature(address), max(scratch), library)


class _Body:
    """Writes the work of one instruction."""

    mask: Operand  # the lanes that are on, in the loop that is being written

    def __init__(self, builder: ir.IRBuilder, instruction: Instruction, end: int) -> None:
        self.builder, self.end = builder, end
        self.writer = Writer(builder, numba.float64, False)  # for its loops and masks
        self.memory, _, self.row = builder.function.args
        self.row = builder.gep(self.row, [INDEX(1)])
        self.pointers: dict[Buffer, Operand] = {}
        target, formula, adds, check = instruction
        result, status = self._next(target), self._pointer(INDEX(STATUS), INT64)
        if formula.op in matrices.OPERATIONS:
            operands = [(self._next(part), part) for part in formula.parts]
            matrices.write(self.writer, formula.op, [(result, target), *operands], status)
            return
        # Made into vertices again, a formula is lowered as any recording is.
        arrays: dict[Vertex, tuple[Operand, Formula]] = {}
        inner: list[Vertex] = []

        def vertex_of(part: Formula) -> Vertex:
            inputs = tuple(map(vertex_of, part.parts))
            vertex = Vertex(part.op, inputs, (), part.params, part.spec, BY_HAND)
            if part.op is INPUT:
                arrays[vertex] = self._next(part), part
            inner.extend([vertex] * bool(inputs))
            return vertex

        if formula.op.elementwise or not formula.parts:  # it may need to be broadcast or cast
            like = formula if check else target
            formula = Formula(cast, like.spec, (), (formula,))
        root = vertex_of(formula)
        lowering = Lowering(inner, [] if check else [root], {root: check} if check else {})
        arrays[root] = result, target
        self.pointers[lowering.status], lowering.status.strides = status, ()
        for vertex, buffer in (lowering.inputs | lowering.outputs).items():
            self.pointers[buffer], buffer.strides = arrays[vertex][0], arrays[vertex][1].strides
        for statement in lowering.statements:
            buffer = statement.target.buffer
            if statement.fold and buffer not in self.pointers:  # the float64 total of a float32 sum
                self.pointers[buffer] = self._pointer(INDEX(padded(self.end)), buffer.dtype)
                buffer.strides = c_strides(buffer.shape)
                self.end = padded(self.end) + buffer.size * buffer.dtype.itemsize
            if adds and buffer is lowering.outputs[root]:
                statement.fold = "sum"
            elif statement.fold and buffer is not lowering.status:
                self._write(_filling(buffer, STARTS[statement.fold]))
            if buffer in self.pointers:  # the rest are worked out where they are read
                self._write(statement)

    def _next(self, array: Formula) -> Operand:
        """A pointer to the array whose address is next in the row."""
        address = self.builder.zext(self.builder.load(self.row), INDEX)
        self.row = self.builder.gep(self.row, [INDEX(1)])
        return self._pointer(address, array.spec.dtype)

    def _pointer(self, address: ir.Value, dtype: DType) -> Operand:
        return vectors.pointer_at(self.builder, self.memory, address, numba.from_dtype(dtype))

    def _write(self, statement: Statement) -> None:
        """Its loops, of which the last long one runs in SIMD lanes."""
        writer, target = self.writer, statement.target
        lookups = [ref for each in (target, *statement.reads) for ref in each.with_lookups()[1:]]
        taken = {part.loop for ref in lookups for part in ref.axes}
        long = {loop for loop, size in enumerate(statement.loops) if size >= FEWEST_LANES}
        lanes = max(long - taken, default=None)
        with contextlib.ExitStack() as loops:
            at = [
                (0 if loop == lanes else loops.enter_context(writer.loop(0, size, 1)), 0)
                for loop, size in enumerate(statement.loops)
            ]
            if lanes is None:
                return self._put(statement, at, self._compute(statement, at))
            size, dtype = statement.loops[lanes], target.buffer.dtype
            itemsize = max(4, *(each.itemsize for each in (dtype, *statement.dtypes)))
            width = min(vectors.REGISTER_BYTES // itemsize, 1 << (size - 1).bit_length())
            # Where all the lanes go into one entry, they add up in a register.
            fold = statement.fold if all(part.loop != lanes for part in target.axes) else None
            nothing = self._constant(STARTS[fold or "sum"], dtype)
            totals = [nothing.spread(width)] if fold else []
            for start, count in writer.spans(size, width, width, totals):
                at[lanes], self.mask = (start, 1), writer.mask(count, width)
                value = self._compute(statement, at)
                if fold:
                    totals[0] = _join(fold, totals[0], vectors.where(self.mask, value, nothing))
                else:
                    self._put(statement, at, value)
            if fold:
                self._put(statement, at, vectors.across(totals[0], fold))

    def _put(self, statement: Statement, at: list[Position], value: Operand) -> None:
        target, integer = statement.target, self.writer.integer
        if statement.fold:
            value = _join(statement.fold, self._read(target, at), value)
        pointer, stride = self._place(target.buffer, self._index(target, at))
        if stride:
            vectors.store(pointer, integer(0), value, self.mask, integer(stride))
        else:
            vectors.write(pointer, value)

    def _compute(self, statement: Statement, at: list[Position]) -> Operand:
        operands = [
            self._read(ref, at).astype(numba.from_dtype(dtype))
            if ref.buffer.constant is None
            else self._constant(ref.buffer.constant, dtype)
            for ref, dtype in zip(statement.reads, statement.dtypes, strict=True)
        ]
        value = _apply(statement.formula, *operands)
        return value.astype(numba.from_dtype(statement.target.buffer.dtype))

    def _read(self, ref: Ref, at: list[Position]) -> Operand:
        index, integer = self._index(ref, at), self.writer.integer
        if ref.buffer not in self.pointers:
            return self._compute(ref.buffer.writers[0], index)
        pointer, stride = self._place(ref.buffer, index)
        if stride:
            return vectors.load(pointer, integer(0), self.mask, integer(stride))
        return vectors.read(pointer)

    def _index(self, ref: Ref, at: list[Position]) -> list[Position]:
        index = []
        for loop, start, step, lookup in ref.axes:
            first, lane = (0, 0) if loop is None else at[loop]
            first = self._read(lookup, at) if lookup else first
            index.append((first if (start, step) == (0, 1) else start + step * first, step * lane))
        return index

    def _place(self, buffer: Buffer, index: list[Position]) -> tuple[Operand, int]:
        """A pointer to the first lane's entry, and the stride from there to the next lane's."""
        pointer, stride = self.pointers[buffer], 0
        for (first, lane), step in zip(index, buffer.strides or (), strict=True):
            if step:
                pointer, stride = moved(pointer, first * step), stride + lane * step
        return pointer, stride

    def _constant(self, number: float, dtype: DType) -> Operand:
        return self.writer.integer(0).constant(number, numba.from_dtype(dtype))


def _apply(formula: str, *operands: Operand) -> Operand:
    """Write the instructions for one of the formulas in `statements.py`."""
    return eval(formula.format(*"abc"), _VOCABULARY, dict(zip("abc", operands, strict=False)))


def _join(fold: str, total: Operand, term: Operand) -> Operand:
    return _apply(FOLDS[fold], total, term)


def _filling(buffer: Buffer, number: float) -> Statement:
    everywhere = Ref(buffer, tuple(Index(axis) for axis in range(len(buffer.shape))))
    start = Ref(Buffer(None, (), buffer.dtype, constant=number), ())
    return Statement(buffer.shape, everywhere, "{0}", [start], [buffer.dtype])
