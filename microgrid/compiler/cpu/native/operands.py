"""LLVM's instructions, written as arithmetic and loops.

An `Operand` is a scalar or a SIMD vector in the function being written, and its operators append
instructions to that function's `Code`. So this runs once, and leaves a loop of machine code:

    for i in code.range(0, n):
        y[i] = 2 * x[i] + 1

A Python number stands for a value that is known as the code is written.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from ....graph.operation import DType

boolean, uint8, int32, int64, float32, float64 = map(np.dtype, ("?", "u1", "i4", "i8", "f4", "f8"))
LANE, WORD, ADDRESS, VOID = ir.IntType(32), ir.IntType(64), ir.PointerType(), ir.VoidType()

Integer: TypeAlias = Any  # an int if it is known as the code is written, or else an Operand


def known(number: Integer) -> int | None:
    """The number, if it is known as the code is written."""
    return number if isinstance(number, int) else None


def bits(dtype: DType) -> int:
    """The width of a value in a register, where a boolean is one bit."""
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


@functools.cache
def llvm_type(dtype: DType, count: int = 0) -> ir.Type:
    """The type of a vector of `count` lanes, or of a scalar if `count` is 0."""
    lane = {"d": ir.DoubleType(), "f": ir.FloatType()}.get(dtype.char) or ir.IntType(bits(dtype))
    return ir.VectorType(lane, count) if count else lane


@functools.lru_cache(maxsize=1024)
def _constant(data: bytes, dtype: DType, count: int) -> ir.Constant:
    """llvmlite is slow to spell a constant. The key is its bytes, as 0.0 equals -0.0."""
    lane = llvm_type(dtype)(np.frombuffer(data, dtype).item())
    return llvm_type(dtype, count)([lane] * count) if count else lane


@functools.cache
def positions(*lanes: int) -> ir.Constant:
    """The lane numbers that a shuffle picks."""
    return llvm_type(int32, len(lanes))(list(lanes))


def _arithmetic(floating: str, integer: str, neutral: int | None = None) -> tuple[Any, Any]:
    """An operator and its reflection, from the instructions for floats and for integers."""

    def apply(left: Any, right: Any) -> Operand:
        for operand, other in (left, right), (right, left):
            if type(other) is int and other == neutral and operand.dtype == int64:
                return operand  # addresses are full of `+ 0` and `* 1`
        x, y = alike(left, right)
        instruction = getattr(x.code, floating if x.dtype.kind == "f" else integer)
        return x.holding(instruction(x.value, y.value))

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Any:
    def apply(left: Any, right: Any) -> Operand:
        x, y = alike(left, right)
        if x.dtype.kind == "f":
            compare = x.code.fcmp_unordered if symbol == "!=" else x.code.fcmp_ordered
        else:
            compare = x.code.icmp_signed if x.dtype.kind == "i" else x.code.icmp_unsigned
        return x.holding(compare(symbol, x.value, y.value), boolean)

    return apply


@dataclass(eq=False, slots=True)
class Operand:
    """A value in the function that `code` is writing. A scalar has `count` 0."""

    code: Code
    value: ir.Value
    dtype: DType
    count: int = 0

    __add__, __radd__ = _arithmetic("fadd", "add", neutral=0)
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul", neutral=1)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __mod__, __rmod__ = _arithmetic("", "urem")
    __and__, __rand__ = _arithmetic("", "and_")
    __or__, __ror__ = _arithmetic("", "or_")
    __lshift__, __rlshift__ = _arithmetic("", "shl")
    __rshift__, __rrshift__ = _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ["<", "<=", ">", ">="])
    __eq__, __ne__ = map(_comparison, ["==", "!="])

    def __neg__(self) -> Operand:
        return self.holding(self.code.fneg(self.value)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Operand:
        return self.holding(self.code.not_(self.value))

    def __getitem__(self, lane: int) -> Operand:
        return Operand(self.code, self.code.extract_element(self.value, LANE(lane)), self.dtype)

    def holding(self, value: ir.Value, dtype: DType | None = None) -> Operand:
        """Another operand with as many lanes."""
        return Operand(self.code, value, dtype or self.dtype, self.count)

    def constant(self, number: float, dtype: DType | None = None) -> Operand:
        """`number` in each of as many lanes."""
        return self.code.constant(number, dtype or self.dtype, self.count)

    def shuffle(self, other: Operand, lanes: Sequence[int]) -> Operand:
        """These lanes, counted through this vector and then the other."""
        picked = self.code.shuffle_vector(self.value, other.value, positions(*lanes))
        return Operand(self.code, picked, self.dtype, len(lanes))

    def spread(self, count: int) -> Operand:
        """A scalar in each of `count` lanes. A vector stays as it is."""
        if self.count or not count:
            return self
        single = assemble([self])
        return single.shuffle(single, [0] * count)

    def astype(self, dtype: DType) -> Operand:
        """The same numbers, converted as NumPy would."""
        if dtype == self.dtype:
            return self
        if dtype == boolean:
            return self != 0
        wider, signed = bits(dtype) > bits(self.dtype), self.dtype.kind == "i"
        if self.dtype.kind == "f":
            name = "fptosi" if dtype.kind != "f" else "fpext" if wider else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        convert = getattr(self.code, name)
        return self.holding(convert(self.value, llvm_type(dtype, self.count)), dtype)

    def view(self, dtype: DType) -> Operand:
        """The same bits, read as another dtype."""
        return self.holding(self.code.bitcast(self.value, llvm_type(dtype, self.count)), dtype)

    @property
    def suffix(self) -> str:
        """This type, as the names of LLVM's intrinsics spell it."""
        return f"{f'v{self.count}' if self.count else ''}{self.dtype.kind}{bits(self.dtype)}"


@dataclass(eq=False, slots=True)
class Pointer:
    """The address of an entry. As in C, `p + i` is that of a later one, and `p[i]` its value."""

    code: Code
    value: ir.Value
    dtype: DType

    @property
    def stored(self) -> DType:
        """The dtype in memory, where a boolean is a byte."""
        return uint8 if self.dtype == boolean else self.dtype

    def __add__(self, entries: Integer) -> Pointer:
        if known(entries) == 0:
            return self
        steps = [self.code.integer(entries).value]
        moved = self.code.gep(self.value, steps, source_etype=llvm_type(self.stored))
        return Pointer(self.code, moved, self.dtype)

    def __getitem__(self, index: Integer) -> Operand:
        return (self + index).read()

    def __setitem__(self, index: Integer, value: Operand | float) -> None:
        if not isinstance(value, Operand):
            value = self.code.constant(value, self.dtype)
        stored = value.astype(self.dtype).astype(self.stored)
        self.code.store(stored.value, (self + index).value, align=1)

    def read(self, count: int = 0) -> Operand:
        """The entry, or the vector of `count` entries from here."""
        value = self.code.load(self.value, align=1, typ=llvm_type(self.stored, count))
        return Operand(self.code, value, self.stored, count).astype(self.dtype)

    def view(self, dtype: DType, offset: Integer = 0) -> Pointer:
        """The address of an entry of another dtype, `offset` bytes from here."""
        return replace(replace(self, dtype=uint8) + offset, dtype=dtype)


def alike(*values: Any, count: int = 0) -> list[Operand]:
    """Bring operands and Python numbers to one type: a vector's, or else the widest scalar's."""
    operands = [value for value in values if isinstance(value, Operand)]
    model = max(operands, key=lambda x: (x.count, x.dtype.kind == "f", bits(x.dtype)))
    code, dtype, count = model.code, model.dtype, count or model.count
    return [
        x.astype(dtype).spread(count) if isinstance(x, Operand) else code.constant(x, dtype, count)
        for x in values
    ]


def assemble(scalars: list[Operand], count: int = 0) -> Operand:
    """The vector whose lanes are these scalars, and then zeros up to `count`."""
    code = scalars[0].code
    vector = code.constant(0, scalars[0].dtype, count or len(scalars))
    for lane, scalar in enumerate(scalars):
        vector = vector.holding(code.insert_element(vector.value, scalar.value, LANE(lane)))
    return vector


def intrinsic(name: str, *values: Any) -> Operand:
    """Call an LLVM intrinsic whose arguments and result have one floating type."""
    x, *_ = operands = alike(*values)
    arguments = [operand.value for operand in operands]
    return x.holding(x.code.extern(f"llvm.{name}.{x.suffix}", x.value.type, *arguments))


def branch(condition: Operand, usual: Callable, otherwise: Callable) -> Any:
    """Run only one of two functions, and give its operand if they return one."""
    code, outcomes = condition.code, []
    with code.if_else(condition.value, likely=True) as blocks:
        for block, write in zip(blocks, (usual, otherwise), strict=True):
            with block:
                outcomes.append((write(), code.block))
    return None if outcomes[0][0] is None else code.join(*outcomes)


class Module(ir.Module):
    """The functions of one kernel. The bodies in `pending` are written only if it is not cached."""

    def __init__(self) -> None:
        super().__init__()
        self.pending: list[Callable[[], None]] = []


class Code(ir.IRBuilder):
    """Appends instructions to one function."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function.append_basic_block())
        first = function.append_basic_block()
        self.branch(first)  # so the entry block has room for what is worked out once
        self.position_at_end(first)

    @contextlib.contextmanager
    def once(self) -> Iterator[None]:
        """What is written meanwhile runs as the function starts, so all of it can use that."""
        block = self.block
        self.position_before(self.function.entry_basic_block.terminator)
        yield
        if block is not self.block:
            self.position_at_end(block)

    def constant(self, number: float, dtype: DType, count: int = 0) -> Operand:
        """A scalar, or a vector with `number` in each of `count` lanes."""
        data = np.array(number, dtype).tobytes()
        return Operand(self, _constant(data, dtype, count), dtype, count)

    def integer(self, number: Integer) -> Operand:
        """The number as an int64."""
        return Operand(self, WORD(number), int64) if type(number) is int else number.astype(int64)

    def stack(self, dtype: DType, size: int) -> Pointer:
        """Room for `size` entries, which lasts until the function returns."""
        with self.once():
            room = self.alloca(ir.IntType(8), size * dtype.itemsize)
        room.align, room.type = 64, ADDRESS
        return Pointer(self, room, dtype)

    def when(self, condition: Operand) -> contextlib.AbstractContextManager:
        """What is written meanwhile runs only if the condition holds."""
        return self.if_then(condition.value)

    def join(self, *ways: tuple[Operand, ir.Block]) -> Operand:
        """The operand of whichever block came before this one."""
        phi = self.phi(ways[0][0].value.type)
        for operand, block in ways:
            phi.add_incoming(operand.value, block)
        return ways[0][0].holding(phi)

    def range(
        self, start: Integer, stop: Integer, step: Integer = 1, carried: list[Operand] | None = None
    ) -> Iterator[Integer]:
        """A loop. Its body may update the list `carried`, which goes from turn to turn."""
        if type(start) is type(stop) is type(step) is int and stop <= start + step:
            yield from range(start, stop, step)
            return
        before, carried, start = self.block, carried or [], self.integer(start)
        body, after, initial = self.append_basic_block(), self.append_basic_block(), carried[:]
        self.cbranch((start < stop).value, body, after)
        self.position_at_end(body)
        index, *carried[:] = current = [self.join((x, before)) for x in (start, *initial)]
        yield index
        following = index.holding(self.add(index.value, self.integer(step).value, flags=["nsw"]))
        last = self.block
        for phi, later in zip(current, [following, *carried], strict=True):
            phi.value.add_incoming(later.value, last)
        self.cbranch((following < stop).value, body, after)
        self.position_at_end(after)
        carried[:] = [
            self.join((x, before), (y, last)) for x, y in zip(initial, carried, strict=True)
        ]

    def extern(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        """Call a function of LLVM, of the C library or of Python."""
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.call(
            self.module.globals.get(name) or ir.Function(self.module, kind, name), values
        )

    def subroutine(self, write: Callable[..., None], *arguments: Any) -> None:
        """Like `write(code, *arguments)`, but in a function that equal calls share.

        The first argument is a pointer to memory that no other argument reaches.
        """
        passed = {at: x for at, x in enumerate(arguments) if isinstance(x, Operand | Pointer)}
        kinds = [x.dtype.name if at in passed else x for at, x in enumerate(arguments)]
        name = f"{write.__name__}{kinds}"  # which stands for its body in the cache's key
        is_new = name not in self.module.globals
        function = self.extern(name, VOID, *(x.value for x in passed.values())).callee

        def define() -> None:
            code, own = Code(function), list(arguments)
            function.linkage = "internal"
            function.args[0].add_attribute("noalias")
            for (at, x), value in zip(passed.items(), function.args, strict=True):
                own[at] = replace(x, code=code, value=value)
            write(code, *own)
            code.ret_void()

        self.module.pending += [define] * is_new
