"""The matrix product that kernels call on each block, written out as vector instructions.

A tile of C stays in registers while its terms are summed. Its vectors run either along the rows of
C (`rows`) or along the sum (`dots`), and B is first copied to the stack if it does not lie that
way. The literal lengths and strides decide which form does less work, on C or on its transpose.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ....graph.operation import DType
from . import vectors
from .operands import Code, Integer, Operand, Pointer, intrinsic, known
from .vectors import least, prefetch, spans

PANEL_BYTES = 32 * 1024  # the part of B in use, which should stay in the first cache
CACHED = 64 * 1024  # an operand with more entries than this probably comes from memory
TERMS = 128  # the longest sum in one lane: short sums keep float32 accurate
STREAMS = 8  # rows of a matrix that memory delivers well side by side
IN_FLIGHT = 8  # independent sums that keep the multipliers busy
TYPICAL = 256  # stands for a run-time length when forms are compared


def expected(length: Integer) -> int:
    return known(length) or TYPICAL


def pieces(length: int, size: int) -> int:
    return -(-length // size)


def even(length: Integer, most: int) -> int:
    """The size that cuts `length` most evenly into pieces of at most `most`."""
    return pieces(length, pieces(length, most)) if known(length) else most


def counts(count: Integer, step: int) -> list[Integer]:
    """How many entries each vector of a span holds. A run-time span is one vector."""
    return [min(step, count - n) for n in range(0, count, step)] if known(count) else [count]


def exchange(first: Operand, second: Operand, bit: int) -> tuple[Operand, Operand]:
    """One round of a transposition: `first` gives up its lanes whose number has `bit`."""
    low = [n + first.count - bit if n & bit else n for n in range(first.count)]
    return first.shuffle(second, low), first.shuffle(second, [n + bit for n in low])


def pick(joined: list[Operand], start: int, count: int) -> Operand:
    """`count` lanes from `start`, counted through all the vectors."""
    first, lane = divmod(start, joined[0].count)
    if (lane, count) == (0, joined[0].count):
        return joined[first]
    last = (start + count - 1) // joined[0].count
    return joined[first].shuffle(joined[last], range(lane, lane + count))


def update(tile: list[Operand], row: int, left: Operand, right: list[Operand]) -> None:
    """Add `left` times each of `right` to one row of a tile."""
    for n, vector in enumerate(right, row * len(right)):
        tile[n] = intrinsic("fmuladd", left, vector, tile[n])


@dataclass(frozen=True, eq=False)
class Matrix:
    """Entry (row, column) is `data[row * down + column * across]`.

    Each load of a vector also prefetches the entry that is `ahead` of it, unless that is 0.
    """

    data: Pointer
    down: Integer
    across: Integer
    ahead: Integer = 0

    @property
    def T(self) -> Matrix:
        return Matrix(self.data, self.across, self.down, self.ahead)

    @property
    def contiguous(self) -> bool:
        """Whether each row is."""
        return known(self.across) == 1

    def sized(self, height: Integer, width: Integer) -> Matrix:
        """The same matrix. Along a length of one, any stride is as good as a unit stride."""
        down = 1 if known(height) == 1 else self.down
        return replace(self, down=down, across=1 if known(width) == 1 else self.across)

    def at(self, row: Integer, column: Integer) -> Matrix:
        """The part that starts at this entry."""
        data = self.data
        for index, stride in (row, self.down), (column, self.across):
            if known(index) != 0:
                data += index * stride
        return replace(self, data=data)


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

    def __init__(self, code: Code, dtype: DType, accumulate: bool) -> None:
        self.code, self.dtype, self.accumulate = code, dtype, accumulate
        self.panel = PANEL_BYTES // dtype.itemsize
        self.lanes = vectors.REGISTER_BYTES // dtype.itemsize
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
        # The rows of a block, whose width is not known, are too short to help a single row of A.
        thin = expected(p.height) <= 2 * tall and expected(p.width) > wide
        streaming = thin and p.B.contiguous and p.C.contiguous and (known(p.width) or tall > 1)
        if streaming:
            most = STREAMS * min(tall, 2)
        # The hardware looks far enough ahead only if little is done between its loads.
        if streaming and tall > 2 and expected(p.depth) * expected(p.width) > CACHED:
            p = replace(p, B=replace(p.B, ahead=most * p.B.down))
        for k, depth in self.chunks(p, most):
            for j, width in spans(self.code, p.width, wide, lanes):
                B, parts = p.B.at(k, j), counts(width, lanes)
                if not B.contiguous:
                    B = self.packed(B, depth, width, most, wide)
                for i, height in spans(self.code, p.height, tall, 1):
                    A, sums = p.A.at(i, k), self.zeros(height * len(parts))
                    for t, _, tile in self.terms(depth, 1, sums):
                        left, line = A.at(0, t), B.at(t, 0)
                        right = [self.load(line.at(0, v * lanes), n) for v, n in enumerate(parts)]
                        for row in range(height):
                            update(tile, row, left.at(row, 0).data[0].spread(lanes), right)
                    self.put_rows(p.C.at(i, j), sums, height, width)

    def dots(self, p: Problem) -> None:
        """Each entry of a tile of C has a vector of partial sums, added up at the end."""
        lanes = self.lanes
        wide = even(p.width, self.registers // 8 + 1)
        tall = even(p.height, STREAMS if STREAMS * wide <= self.registers // 2 else 4)
        most = TERMS * lanes
        if not p.B.T.contiguous:
            most = min(most, self.panel // p.width // lanes * lanes)
        if wide > 2 and expected(p.height) * expected(p.depth) > CACHED:
            p = replace(p, A=replace(p.A, ahead=tall * p.A.down))
        for k, depth in self.chunks(p, most):
            columns = p.B.at(k, 0).T
            if not columns.contiguous:
                columns = self.packed(columns, p.width, depth, p.width, most)
            for i, height in spans(self.code, p.height, tall, 1):
                A = p.A.at(i, k)
                for j, width in spans(self.code, p.width, wide, 1):
                    panel, sums = columns.at(j, 0), self.zeros(height * width)
                    for t, count, tile in self.terms(depth, lanes, sums):
                        left, line = A.at(0, t), panel.at(0, t)
                        right = [self.load(line.at(column, 0), count) for column in range(width)]
                        for row in range(height):
                            update(tile, row, self.load(left.at(row, 0), count), right)
                    self.put_totals(p.C.at(i, j), sums, height, width)

    # Loops. The body of a `for` over one of these generators is written once for each variant.

    def chunks(self, p: Problem, most: int) -> Iterator[tuple[Integer, Integer]]:
        """(start, count) for the parts of the sum, which are added to C one after another."""
        if 0 < (known(p.depth) or 0) <= most:
            yield 0, p.depth
            return
        if not self.accumulate:
            q = p if p.C.contiguous and known(p.width) != 1 else p.T
            for i in self.code.range(0, q.height):
                step = self.lanes if q.C.contiguous else 1
                for j, count in spans(self.code, q.width, step, step):
                    self.put(q.C.at(i, j), self.zeros(1)[0], count)
            self.accumulate = True
        for start in self.code.range(0, p.depth, most):
            whole = known(p.depth) and p.depth % most == 0
            yield start, most if whole else least(p.depth - start, most)

    def terms(self, depth: Integer, step: int, sums: list[Operand]) -> Iterator[Any]:
        """(start, count, sums to update) for each step of a sum. A few sums get several copies."""
        size = len(sums)
        copies = max(1, min(4, IN_FLIGHT // size, expected(depth) // step))
        tiles = sums * copies
        for start, count in spans(self.code, depth, step * copies, step, tiles):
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
            for row in self.code.range(0, height):
                for column in self.code.range(0, width):
                    copy.at(row, column).data[0] = M.at(row, column).data[0]
            return copy
        for column in self.code.range(0, width, lanes):
            # Past the last column, it is read again: the copy has room to spare.
            whole = known(width) and width % lanes == 0
            starts = [column + n if whole else least(column + n, width - 1) for n in range(lanes)]
            lines = [M.at(0, start) for start in starts]
            for row in self.code.range(0, height, lanes):
                whole = known(height) and height % lanes == 0
                count, corner = lanes if whole else least(height - row, lanes), copy.at(row, column)
                square = [self.load(line.at(row, 0), count) for line in lines]
                for bit in (1 << n for n in range(lanes.bit_length() - 1)):
                    for n in (n for n in range(lanes) if not n & bit):
                        square[n], square[n + bit] = exchange(square[n], square[n + bit], bit)
                for n, vector in enumerate(square[:tall]):
                    corner.at(n, 0).data[0] = vector
        return copy

    def put_rows(self, C: Matrix, sums: list[Operand], height: int, width: Integer) -> None:
        """Put a tile whose vectors lie along its rows, an entry at a time if C's do not."""
        parts = counts(width, self.lanes)
        spilled = None if C.contiguous else self.scratch(height, len(parts) * self.lanes)
        for n, vector in enumerate(sums):
            row, v = divmod(n, len(parts))
            if spilled:
                spilled.at(row, v * self.lanes).data[0] = vector
            else:
                self.put(C.at(row, v * self.lanes), vector, parts[v])
        if spilled:
            for column in self.code.range(0, width):
                target, source = C.at(0, column), spilled.at(0, column)
                for row in range(height):
                    self.put(target.at(row, 0), source.at(row, 0).data.read(1), 1)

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
        vector = (pick([vector], 0, count) if known(count) else vector).astype(C.data.dtype)
        if self.accumulate:
            vector += vectors.load(C.data, vector.count, count)
        vectors.store(C.data, vector, count)

    def zeros(self, count: int) -> list[Operand]:
        return [self.code.constant(0, self.dtype, self.lanes)] * count

    def scratch(self, height: int, width: int) -> Matrix:
        return Matrix(self.code.stack(self.dtype, height * width), width, 1)

    def load(self, M: Matrix, count: Integer) -> Operand:
        """`count` entries, followed by zeros."""
        if known(M.ahead) != 0:
            prefetch(M.data + M.ahead)
        return vectors.load(M.data, self.lanes, count)


def product(code: Code, *arguments: Any) -> None:
    """Write C = A B, or C += A B. C overlaps neither, and has their dtype or a wider one.

    The arguments are the four fields of a `Matrix` for each of C, A and B, then the height, width
    and depth, and whether to add. A stride of 1 is fast only if it is known.
    """
    C, A, B = (Matrix(*arguments[at : at + 4]) for at in (0, 4, 8))
    height, width, depth, accumulate = arguments[12:]
    C, A, B = C.sized(height, width), A.sized(height, depth), B.sized(depth, width)
    Writer(code, A.data.dtype, accumulate).write(Problem(C, A, B, height, width, depth))
