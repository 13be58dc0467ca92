"""Machine code for instructions.

Each instruction is a function that does its row, and jumps to the function for the next. The
processor soon learns a loop's order of jumps, so they cost a cycle or two.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from ...by_hand import BY_HAND
from ...graph.operation import DType
from ...graph.tape import Vertex
from ...ops.shape import cast
from ..cpu.emitter import Memory, Nest
from ..cpu.layout import Lanes
from ..cpu.native.jit import REGISTER_BYTES, Kernel, KernelCode
from ..cpu.native.operands import ADDRESS, WORD, Code, Operand, Pointer, int64, uint8
from ..recording import INPUT
from ..schedule import lengths, placed
from ..statements import STARTS, Buffer, Lowering, Ref, Statement, at_loops, c_strides
from . import matrices
from .merging import MOST_MERGES, Group
from .table import STATUS, Formula, Instruction

FEWEST_LANES = 4  # a shorter loop runs on scalars
# An instruction's function takes the memory, the scratch and its row, and returns the last row.
_SIGNATURE = ir.FunctionType(ADDRESS, [ADDRESS] * 3)


def can_build(instruction: Instruction) -> bool:
    """Whether an instruction can have machine code."""
    target, formula = instruction[:2]
    if formula.op in matrices.OPERATIONS:
        return matrices.can_build(formula)
    plain = all(each.spec.dtype.char not in "egLQ" for each in (target, formula))
    return plain and formula.lowers and 0 not in target.spec.shape


def build(groups: dict[int, Group], count: int, word: DType) -> tuple[Kernel, int]:
    """Code for a table of `count` instructions, and the bytes of scratch that it needs.

    `kernel(memory, scratch, words)` goes on until a row that has no code, and returns its place.
    """
    main, scratch, count = KernelCode(), 0, count + MOST_MERGES
    jumps = ir.GlobalVariable(main.module, ir.ArrayType(ADDRESS, count), "jumps")
    jumps.linkage, jumps.global_constant = "internal", True

    def begin(name: str) -> Code:
        function = ir.Function(main.module, _SIGNATURE, name)
        function.linkage = "internal"
        return Code(function)

    def jump(code: Code, arguments: Sequence[ir.Value], row: Pointer, tail: str = "") -> ir.Value:
        place = code.gep(jumps, [code.integer(row[0]).value], source_etype=ADDRESS)
        function = code.load(place, typ=_SIGNATURE.as_pointer())
        return code.call(function, [*arguments, row.value], tail=tail)

    stop = begin("stop")
    stop.ret(stop.function.args[2])
    functions = [stop.function] * count
    for number, group in groups.items():
        code = begin(f"instruction_{number}")
        body = _Body(code, group, word)
        code.ret(jump(code, code.function.args[:2], body.words + body.word, "musttail"))
        functions[number], scratch = code.function, max(scratch, body.scratch)
    jumps.initializer = jumps.value_type(functions)
    first = main.array(2, word)
    last = jump(main, [main.array(at, uint8).value for at in (0, 1)], first)
    distance = main.sub(main.ptrtoint(last, WORD), main.ptrtoint(first.value, WORD))
    return main.finish(Operand(main, main.udiv(distance, WORD(word.itemsize)), int64)), scratch


class _Body:
    """Writes the work of a group of instructions."""

    def __init__(self, code: Code, group: Group, word: DType) -> None:
        self.base, self.spare, self.words = (Pointer(code, x, word) for x in code.function.args)
        self.memory, self.forwarded = Memory(code), group.forwarded
        self.word = self.scratch = 0
        self.registers: dict[int, Pointer] = {}  # LLVM keeps a scalar on the stack in a register
        for instruction in group.instructions:
            self.word = target = self.word + 1
            result = self._next(instruction.target)
            self._compute(instruction, result)
            self._keep(target, result)

    def _compute(self, instruction: Instruction, result: Pointer) -> None:
        target, formula, adds, check = instruction
        pointers, status = self.memory.pointers, self.base.view(int64, STATUS)
        if formula.op in matrices.OPERATIONS:
            operands = [(self._operand(part), part) for part in formula.parts]
            matrices.write(result.code, formula.op, [(result, target), *operands], status)
            return
        # Made into vertices again, a formula is lowered as any recording is.
        arrays: dict[Vertex, tuple[Pointer, Formula]] = {}
        inner: list[Vertex] = []

        def vertex_of(part: Formula) -> Vertex:
            inputs = tuple(map(vertex_of, part.parts))
            vertex = Vertex(part.op, inputs, (), part.params, part.spec, BY_HAND)
            if part.op is INPUT:
                arrays[vertex] = self._operand(part), part
            inner.extend([vertex] * bool(inputs))
            return vertex

        if formula.op.elementwise or not formula.parts:  # it may need to be broadcast or cast
            like = formula if check else target
            formula = Formula(cast, like.spec, (), (formula,))
        root = vertex_of(formula)
        lowering = Lowering(inner, [] if check else [root], {root: check} if check else {})
        arrays[root] = result, target
        pointers[lowering.status], lowering.status.strides = status, ()
        for vertex, buffer in (lowering.inputs | lowering.outputs).items():
            pointers[buffer], buffer.strides = arrays[vertex][0], arrays[vertex][1].strides
        for statement in lowering.statements:
            buffer = statement.target.buffer
            if statement.fold and buffer not in pointers:  # the float64 total of a float32 sum
                pointers[buffer] = self.spare.view(buffer.dtype)
                buffer.strides = c_strides(buffer.shape)
                self.scratch = max(self.scratch, buffer.size * buffer.dtype.itemsize)
            if adds and buffer is lowering.outputs[root]:
                statement.fold = "sum"
            elif statement.fold and buffer is not lowering.status:
                self._write(_filling(buffer, STARTS[statement.fold]))
            if buffer in pointers:  # the rest are worked out where they are read
                self._write(statement)

    def _next(self, array: Formula) -> Pointer:
        """A pointer to the array whose address is next in the row."""
        self.word += 1
        return self.base.view(array.spec.dtype, self.words[self.word - 1])

    def _operand(self, array: Formula) -> Pointer:
        word, pointer = self.word, self._next(array)
        self._keep(word, pointer)
        return self.registers.get(self.forwarded.get(word, word), pointer)

    def _keep(self, word: int, scalar: Pointer) -> None:
        """Hold the scalar in a register, if a later row reads it."""
        if word in self.forwarded.values():
            self.registers[word] = scalar.code.stack(scalar.dtype, 1)
            self.registers[word][0] = scalar[0]

    def _write(self, statement: Statement) -> None:
        """Its loops, of which the last long one that looks nothing up runs in SIMD lanes."""
        statement.order = tuple(loop for loop, size in enumerate(statement.loops) if size > 1)
        sizes, lanes = lengths(statement), None
        refs = [placed(statement, ref) for ref in (statement.target, *statement.reads)]
        taken = {loop for ref in refs for each in ref.with_lookups()[1:] for loop in each.loops()}
        itemsize = max(4, *(each.itemsize for each in (refs[0].buffer.dtype, *statement.dtypes)))
        for loop, size in enumerate(sizes):
            if size >= FEWEST_LANES and loop not in taken:
                lanes = Lanes(loop, min(REGISTER_BYTES // itemsize, 1 << (size - 1).bit_length()))
        Nest(self.memory, [statement], sizes, lanes).write()


def _filling(buffer: Buffer, number: float) -> Statement:
    everywhere = Ref(buffer, tuple(at_loops(buffer.shape)))
    start = Ref(Buffer(None, (), buffer.dtype, constant=number), ())
    return Statement(buffer.shape, everywhere, "{0}", [start], [buffer.dtype])
