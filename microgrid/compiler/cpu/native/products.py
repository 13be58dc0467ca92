"""The matrix product that kernels call on each block, written out as vector instructions.

A tile of C stays in registers while its terms are summed. Its vectors run either along the rows of
C (`rows`) or along the sum (`dots`), and B is first copied to the stack if it does not lie that
way. The literal lengths and strides decide which form does less work, on C or on its transpose.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import operands, vectors
from .internals import cgutils
from .operands import Operand, llvm_type, positions

__all__ = ["product"]

PANEL_BYTES = 32 * 1024  # the part of B in use, which should stay in the first cache
CACHED = 64 * 1024  # an operand with more entries than this probably comes from memory
TERMS = 128  # the longest sum in one lane: short sums keep float32 accurate
STREAMS = 8  # rows of a matrix that memory delivers well side by side
IN_FLIGHT = 8  # independent sums that keep the multipliers busy
TYPICAL = 256  # stands for a run-time length when forms are compared
INDEX = ir.IntType(64)

Integer = Any  # an int if it is known at compile time, or else an Operand


def known(number: Integer) -> int | None:
    return number if isinstance(number, int) else None


def expected(length: Integer) -> int:
    return known(length) or TYPICAL


def least(number: Integer, bound: Integer) -> Integer:
    both = isinstance(number, int) and isinstance(bound, int)
    return min(number, bound) if both else vectors.minimum(number, bound)


def pieces(length: int, size: int) -> int:
    return -(-length // size)


def even(length: Integer, most: int) -> int:
    """The size that cuts `length` most evenly into pieces of at most `most`."""
    return pieces(length, pieces(length, most)) if known(length) else most


def counts(count: Integer, step: int) -> list[Integer]:
    """How many entries each vector of a span holds. A run-time span is one vector."""
    return [min(step, count - n) for n in range(0, count, step)] if known(count) else [count]


def shuffle(first: Operand, second: Operand, lanes: list[int]) -> Operand:
    picked = first.builder.shuffle_vector(first.value, second.value, positions(lanes))
    return replace(first, value=picked, count=len(lanes))


def exchange(first: Operand, second: Operand, bit: int) -> tuple[Operand, Operand]:
    """One round of a transposition: `first` gives up its lanes whose number has `bit`."""
    low = [n + first.count - bit if n & bit else n for n in range(first.count)]
    return shuffle(first, second, low), shuffle(first, second, [n + bit for n in low])


def pick(joined: list[Operand], start: int, count: int) -> Operand:
    """`count` lanes from `start`, counted through all the vectors."""
    first, lane = divmod(start, joined[0].count)
    if (lane, count) == (0, joined[0].count):
        return joined[first]
    last = (start + count - 1) // joined[0].count
    return shuffle(joined[first], joined[last], list(range(lane, lane + count)))


def update(tile: list[Operand], row: int, left: Operand, right: list[Operand]) -> None:
    """Add `left` times each of `right` to one row of a tile."""
    for n, vector in enumerate(right, row * len(right)):
        tile[n] = operands.intrinsic("fmuladd", left, vector, tile[n])


def moved(pointer: Operand, offset: Integer) -> Operand:
    offset = INDEX(offset) if isinstance(offset, int) else offset.value
    return pointer.holding(pointer.builder.gep(pointer.value, [offset]))


@dataclass(frozen=True, eq=False)
class Matrix:
    """Entry (row, column) is `data[row * down + column * across]`."""

    data: Operand
    down: Integer
    across: Integer

    @property
    def T(self) -> Matrix:
        return Matrix(self.data, self.across, self.down)

    @property
    def contiguous(self) -> bool:
        """Whether each row is."""
        return known(self.across) == 1

    def at(self, row: Integer, column: Integer) -> Matrix:
        """The part that starts at this entry."""
        data = self.data
        for index, stride in (row, self.down), (column, self.across):
            if known(index) != 0:
                data = moved(data, index if known(stride) == 1 else index * stride)
        return Matrix(data, self.down, self.across)


@dataclass(frozen=True, eq=False)
class Problem:
    """C (+)= A B, where C is `height` by `width` and each sum has `depth` terms."""

    C: Matrix
    A: Matrix
    B: Matrix
    height: Integer
    width: Integer
    depth: Integer

    @property
    def T(self) -> Problem:
        return Problem(self.C.T, self.B.T, self.A.T, self.width, self.height, self.depth)


class Writer:
    """Writes the instructions of one product."""

    def __init__(self, builder: ir.IRBuilder, dtype: types.Float, accumulate: bool) -> None:
        self.builder, self.dtype, self.accumulate = builder, dtype, accumulate
        self.panel = PANEL_BYTES * 8 // dtype.bitwidth
        self.lanes = vectors.REGISTER_BYTES * 8 // dtype.bitwidth
        self.registers = 32 if vectors.REGISTER_BYTES == 64 else 16

    def write(self, problem: Problem) -> None:
        """Write whichever form takes the fewest vector instructions."""
        plans = []
        for p in (problem, problem.T):
            height, width, depth = map(expected, (p.height, p.width, p.depth))
            along_rows, along_sum = pieces(width, self.lanes), pieces(depth, self.lanes)
            transposing = along_rows * along_sum * self.lanes * (self.lanes.bit_length() + 2)
            packing = transposing if p.B.contiguous or p.B.T.contiguous else 2 * width * depth
            storing = 2 * along_rows if p.C.contiguous else 2 * width * pieces(depth, TERMS)
            work = height * (along_rows * depth + storing) + (0 if p.B.contiguous else packing)
            plans.append(((work, -width), self.rows, p, width))
            narrow = known(p.width) and width * TERMS <= self.panel
            if p.A.contiguous and (p.B.T.contiguous or narrow):
                work = height * width * (along_sum + 3) + (0 if p.B.T.contiguous else packing)
                plans.append(((work, width), self.dots, p, depth))
        _, form, p, length = min(plans, key=lambda plan: plan[0])
        while self.lanes >= 2 * max(2, length):
            self.lanes //= 2
        form(p)

    def rows(self, p: Problem) -> None:
        """Each row of a tile of C sums rows of B, each times one entry of A."""
        lanes = self.lanes
        abreast = even(pieces(expected(p.width), lanes), self.registers // 8)
        tall, wide = even(p.height, min(12, (self.registers - 2) // abreast - 1)), abreast * lanes
        most = min(TERMS, self.panel // wide)
        # If B is used little, reading it sets the pace: take a few of its rows from end to end.
        thin = expected(p.height) <= 2 * tall and expected(p.width) > wide
        if streaming := thin and p.B.contiguous and p.C.contiguous:
            most = STREAMS * min(tall, 2)
        # The hardware looks far enough ahead only if little is done between its loads.
        prefetching = streaming and tall > 2 and expected(p.depth) * expected(p.width) > CACHED
        for k, depth in self.chunks(p, most):
            for j, width in self.spans(p.width, wide, lanes):
                B, parts = p.B.at(k, j), counts(width, lanes)
                if not B.contiguous:
                    B = self.packed(B, depth, width, most, wide)
                for i, height in self.spans(p.height, tall, 1):
                    A, sums = p.A.at(i, k), self.zeros(height * len(parts))
                    for t, _, tile in self.terms(depth, 1, sums):
                        left, line = A.at(0, t), B.at(t, 0)
                        right = [self.load(line.at(0, v * lanes), n) for v, n in enumerate(parts)]
                        for v in range(len(parts) if prefetching else 0):
                            self.prefetch(line.at(most, v * lanes))
                        for row in range(height):
                            entry = self.load(left.at(row, 0), 1, 1)
                            update(tile, row, shuffle(entry, entry, [0] * lanes), right)
                    self.put_rows(p.C.at(i, j), sums, height, width)

    def dots(self, p: Problem) -> None:
        """Each entry of a tile of C has a vector of partial sums, added up at the end."""
        lanes = self.lanes
        wide = even(p.width, self.registers // 8 + 1)
        tall = even(p.height, STREAMS if STREAMS * wide <= self.registers // 2 else 4)
        most = TERMS * lanes
        if not p.B.T.contiguous:
            most = min(most, self.panel // p.width // lanes * lanes)
        prefetching = wide > 2 and expected(p.height) * expected(p.depth) > CACHED
        for k, depth in self.chunks(p, most):
            columns = p.B.at(k, 0).T
            if not columns.contiguous:
                columns = self.packed(columns, p.width, depth, p.width, most)
            for i, height in self.spans(p.height, tall, 1):
                A = p.A.at(i, k)
                for j, width in self.spans(p.width, wide, 1):
                    panel, sums = columns.at(j, 0), self.zeros(height * width)
                    for t, count, tile in self.terms(depth, lanes, sums):
                        left, line = A.at(0, t), panel.at(0, t)
                        right = [self.load(line.at(column, 0), count) for column in range(width)]
                        for row in range(height):
                            update(tile, row, self.load(left.at(row, 0), count), right)
                            if prefetching:
                                self.prefetch(left.at(row + tall, 0))
                    self.put_totals(p.C.at(i, j), sums, height, width)

    # Loops. The body of a `for` over one of these generators is written once for each variant.

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: int, carried: Any = None) -> Iterator[Any]:
        """`for index in range(start, stop, step)`, whose body updates the list `carried`."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield start
            return
        builder, before, carried = self.builder, self.builder.block, carried or []
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        initial = [self.integer(start), *carried]
        index, *current = merged = [x.holding(builder.phi(x.value.type)) for x in initial]
        builder.cbranch((index < stop).value, body, after)
        builder.position_at_end(body)
        carried[:] = current
        yield index
        for phi, first, later in zip(merged, initial, [index + step, *carried], strict=True):
            phi.value.add_incoming(first.value, before)
            phi.value.add_incoming(later.value, builder.block)
        # To unroll these loops again would cost compile time and gain nothing.
        as_written = builder.module.add_metadata(["llvm.loop.disable_nonforced"])
        identity = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
        identity.operands = (identity, as_written)
        builder.branch(head).set_metadata("llvm.loop", identity)
        builder.position_at_end(after)
        carried[:] = current

    def spans(self, length: Integer, size: int, unit: int, carried: Any = None) -> Iterator[Any]:
        """(start, count) for whole pieces of `size`, then for the rest.

        The rest of a run-time length goes in pieces of at most `unit`.
        """
        if isinstance(length, int):
            rest = length % size
        else:
            rest = length.holding(self.builder.urem(length.value, INDEX(size)))
        whole = length - rest
        if known(whole) != 0:
            with self.loop(0, whole, size, carried) as start:
                yield start, size
        if known(rest):
            yield whole, rest
        elif known(rest) is None and size > 1:
            with self.loop(whole, length, unit, carried) as start:
                yield start, 1 if unit == 1 else least(length - start, unit)

    def chunks(self, p: Problem, most: int) -> Iterator[tuple[Integer, Integer]]:
        """(start, count) for the parts of the sum, which are added to C one after another."""
        if 0 < (known(p.depth) or 0) <= most:
            yield 0, p.depth
            return
        if not self.accumulate:
            q = p if p.C.contiguous and known(p.width) != 1 else p.T
            with self.loop(0, q.height, 1) as i:
                step = self.lanes if q.C.contiguous else 1
                for j, count in self.spans(q.width, step, step):
                    self.put(q.C.at(i, j), self.zeros(1)[0], count)
            self.accumulate = True
        with self.loop(0, p.depth, most) as start:
            whole = known(p.depth) and p.depth % most == 0
            yield start, most if whole else least(p.depth - start, most)

    def terms(self, depth: Integer, step: int, sums: list[Operand]) -> Iterator[Any]:
        """(start, count, sums to update) for each step of a sum. A few sums get several copies."""
        size = len(sums)
        copies = max(1, min(4, IN_FLIGHT // size, expected(depth) // step))
        tiles = sums * copies
        for start, count in self.spans(depth, step * copies, step, tiles):
            for copy, part in enumerate(counts(count, step)):
                tile = tiles[copy * size : (copy + 1) * size]
                yield start + copy * step, part, tile
                tiles[copy * size : (copy + 1) * size] = tile
        sums[:] = [sum(tiles[n + size :: size], tiles[n]) for n in range(size)]

    # Moving tiles.

    def packed(self, M: Matrix, height: Integer, width: Integer, tall: int, wide: int) -> Matrix:
        """A copy of M with contiguous rows. It is at most `tall` by `wide`."""
        lanes = self.lanes
        copy = self.scratch(tall if tall < lanes else pieces(tall, lanes) * lanes, wide)
        if not M.T.contiguous:
            with self.loop(0, height, 1) as row, self.loop(0, width, 1) as column:
                self.store(copy.at(row, column), self.load(M.at(row, column), 1, 1))
            return copy
        with self.loop(0, width, lanes) as column:
            # Past the last column, it is read again: the copy has room to spare.
            whole = known(width) and width % lanes == 0
            starts = [column + n if whole else least(column + n, width - 1) for n in range(lanes)]
            lines = [M.at(0, start) for start in starts]
            with self.loop(0, height, lanes) as row:
                whole = known(height) and height % lanes == 0
                count, corner = lanes if whole else least(height - row, lanes), copy.at(row, column)
                square = [self.load(line.at(row, 0), count) for line in lines]
                for bit in (1 << n for n in range(lanes.bit_length() - 1)):
                    for n in (n for n in range(lanes) if not n & bit):
                        square[n], square[n + bit] = exchange(square[n], square[n + bit], bit)
                for n, vector in enumerate(square[:tall]):
                    self.store(corner.at(n, 0), vector)
        return copy

    def put_rows(self, C: Matrix, sums: list[Operand], height: int, width: Integer) -> None:
        """Put a tile whose vectors lie along its rows, an entry at a time if C's do not."""
        parts = counts(width, self.lanes)
        spilled = None if C.contiguous else self.scratch(height, len(parts) * self.lanes)
        for n, vector in enumerate(sums):
            row, v = divmod(n, len(parts))
            if spilled:
                self.store(spilled.at(row, v * self.lanes), vector)
            else:
                self.put(C.at(row, v * self.lanes), vector, parts[v])
        if spilled:
            with self.loop(0, width, 1) as column:
                target, source = C.at(0, column), spilled.at(0, column)
                for row in range(height):
                    self.put(target.at(row, 0), self.load(source.at(row, 0), 1, 1), 1)

    def put_totals(self, C: Matrix, sums: list[Operand], height: int, width: int) -> None:
        """Put the total of each vector of a tile, transposing the vectors as they add up."""
        if not C.contiguous or width == 1:
            sums = [vector for column in range(width) for vector in sums[column::width]]
            C, height, width = C.T, width, height
        for bit in (1 << n for n in range(self.lanes.bit_length() - 1)):
            pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
            sums = [low + high for low, high in (exchange(*pair, bit) for pair in pairs)]
        step = self.lanes if C.contiguous else 1
        for row in range(height):
            for n, count in enumerate(counts(width, step)):
                self.put(C.at(row, n * step), pick(sums, row * width + n * step, count), count)

    def put(self, C: Matrix, vector: Operand, count: Integer) -> None:
        """Store the first lanes of `vector` in C, or add them to it."""
        vector = (pick([vector], 0, count) if known(count) else vector).astype(C.data.dtype.dtype)
        if self.accumulate:
            vector += self.load(C, count, vector.count)
        if known(count):
            self.store(C, vector)
        else:
            vectors.store(C.data, self.integer(0), vector, self.mask(count, vector.count))

    # Single instructions.

    def integer(self, number: Integer) -> Operand:
        if isinstance(number, int):
            return Operand(self.builder, INDEX(number), types.int64, literal=number)
        return number

    def zeros(self, count: int) -> list[Operand]:
        zero = llvm_type(self.dtype, self.lanes)(None)
        return [Operand(self.builder, zero, self.dtype, self.lanes)] * count

    def scratch(self, height: int, width: int) -> Matrix:
        data = cgutils.alloca_once(self.builder, llvm_type(self.dtype), height * width)
        data.align = vectors.REGISTER_BYTES
        return Matrix(Operand(self.builder, data, types.CPointer(self.dtype)), width, 1)

    def mask(self, count: Integer, lanes: int) -> Operand:
        return vectors.lanes(self.integer(lanes), self.integer(count))

    def load(self, M: Matrix, count: Integer, lanes: int = 0) -> Operand:
        """`count` entries, followed by zeros."""
        lanes, dtype = lanes or self.lanes, M.data.dtype.dtype
        if known(count) != lanes:
            return vectors.load(M.data, self.integer(0), self.mask(count, lanes))
        address = self.builder.bitcast(M.data.value, llvm_type(dtype, lanes).as_pointer())
        return Operand(self.builder, self.builder.load(address, align=1), dtype, lanes)

    def store(self, M: Matrix, vector: Operand) -> None:
        address = self.builder.bitcast(M.data.value, vector.value.type.as_pointer())
        self.builder.store(vector.value, address, align=1)

    def prefetch(self, M: Matrix) -> None:
        vectors.prefetch(M.data, self.integer(0))


def define(function: ir.Function, kinds: tuple[Any, ...]) -> None:
    """Write the body of `function`, which takes the arguments of `product`."""
    builder = ir.IRBuilder(function.append_basic_block())
    values: list[Any] = [
        kind.literal_value if isinstance(kind, types.Literal) else Operand(builder, value, kind)
        for kind, value in zip(kinds, function.args, strict=True)
    ]
    height, width, depth, accumulate = values[12:]
    matrices = []
    for n, shape in enumerate([(height, width), (height, depth), (depth, width)]):
        data, start, *strides = values[4 * n : 4 * n + 4]
        # Along a length of one, any stride is as good as a unit stride.
        strides = [1 if known(n) == 1 else s for n, s in zip(shape, strides, strict=True)]
        matrices.append(Matrix(moved(data, start), *strides))
    C, A, B = matrices
    Writer(builder, kinds[4].dtype, accumulate).write(Problem(C, A, B, height, width, depth))
    builder.ret_void()


@intrinsic(prefer_literal=True)
def product(  # type: ignore[no-untyped-def]
    typing, C, c_at, c_i, c_j, A, a_at, a_i, a_k, B, b_at, b_k, b_j, height, width, depth, add
):
    """Set, or add to, C[c_at + i*c_i + j*c_j] for i < height and j < width.

    The value is the sum over k < depth of A[a_at + i*a_i + k*a_k] * B[b_at + k*b_k + j*b_j].
    A and B point to one floating dtype, and C to that or a wider one. C overlaps neither. A stride
    of 1 is fast only as a literal, and `add` must be a literal.
    """
    given = (C, c_at, c_i, c_j, A, a_at, a_i, a_k, B, b_at, b_k, b_j, height, width, depth, add)
    if not isinstance(add, types.BooleanLiteral) or A != B:
        return None
    kinds = tuple(
        kind if isinstance(kind, types.CPointer | types.Literal) else types.int64 for kind in given
    )

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        # A function of its own has all the registers, and equal products share it.
        name = "product_" + hashlib.sha256(str(kinds).encode()).hexdigest()[:16]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            function.args[0].add_attribute("noalias")
            define(function, kinds)
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.void(*kinds), generate
