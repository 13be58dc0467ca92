"""Small matrices, for which a call of LAPACK would cost far more than its arithmetic.

A `for` over `each` here writes a loop of machine code, and arithmetic writes its instructions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from numba import float64

from ...graph.operation import Operation
from ...ops.factorisations import cholesky
from ...ops.linalg import det, inv, slogdet, solve
from ...ops.products import matmul
from ..cpu import LARGEST_PRODUCT
from ..cpu.native import vectors
from ..cpu.native.elementary import exp, log
from ..cpu.native.operands import Operand
from ..cpu.native.products import Integer, Matrix, Problem, Writer, moved
from ..cpu.native.vectors import absolute, sign, sqrt, where
from ..outcomes import Miss
from .table import Formula

OPERATIONS = (matmul, solve, inv, det, slogdet, cholesky)
LARGEST_SIDE = 24  # of a matrix to factorise. LAPACK is as fast from about here


def can_build(formula: Formula) -> bool:
    """Whether its operands are small, and floats of its own dtype."""
    shapes, dtype = [part.spec.shape for part in formula.parts], formula.spec.dtype
    if dtype.char not in "fd" or any(
        p.spec.dtype != dtype or 0 in p.spec.shape for p in formula.parts
    ):
        return False
    if formula.op is matmul:
        shortest, middle, _ = sorted([*(1, *shapes[0])[-2:], (*shapes[1][-2:], 1)[1]])
        return shortest * middle <= LARGEST_PRODUCT
    return all(max(shape[-2:]) <= LARGEST_SIDE for shape in shapes)


@dataclass
class Entries:
    """A matrix that is read and written an entry at a time, in float64 as NumPy's are."""

    matrix: Matrix

    def __getitem__(self, at: tuple[Integer, Integer]) -> Operand:
        return vectors.read(self.matrix.at(*at).data).astype(float64)

    def __setitem__(self, at: tuple[Integer, Integer], value: Operand) -> None:
        vectors.write(self.matrix.at(*at).data, value)


def write(
    writer: Writer, op: Operation, arrays: list[tuple[Operand, Formula]], status: Operand
) -> None:
    """Write `op` on each matrix of a stack. `arrays` has the result, and then the operands."""
    axes = [list(zip(array.spec.shape, array.strides, strict=True)) for _, array in arrays]
    one = (1, 1)  # an axis of length 1, which makes a matrix of a vector or a number
    if op is matmul:
        for side, at in ((2, 0), (1, 1)):
            if len(axes[side]) == 1:
                axes[side].insert(1 - at, one)
                axes[0].insert(len(axes[0]) - at, one)
    axes[0] += [one] * {det: 2, slogdet: 1}.get(op, 0)
    with contextlib.ExitStack() as loops:
        stack = [loops.enter_context(writer.loop(0, size, 1)) for size, _ in axes[0][:-2]]
        found = []
        for (pointer, _), own in zip(arrays, axes, strict=True):
            for counter, (_, stride) in zip(stack[::-1], own[-3::-1], strict=False):
                pointer = moved(pointer, counter * stride)
            found.append(Matrix(pointer, *(1 if n == 1 else stride for n, stride in own[-2:])))
        (height, _), (width, _), (depth, _) = *axes[0][-2:], axes[1][-1]
        if op is matmul:
            product = Writer(writer.builder, found[0].data.dtype.dtype, False)
            product.write(Problem(found[0], found[1], found[2], height, width, depth))
            return

        def each(start: Integer, stop: Integer) -> Iterator[Integer]:
            with writer.loop(start, stop, 1) as counter:
                yield counter

        def require(condition: Operand) -> None:  # or the plain call raises LinAlgError
            vectors.write(status, vectors.read(status) | where(condition, 0, Miss.STALE.value))

        result, a, *b = map(Entries, found)
        if op is cholesky:
            _cholesky(each, result, a, depth, require)
            return
        columns = depth + width * (op is solve or op is inv)
        work = Entries(writer.scratch(depth, columns))  # a and b, side by side
        for i in each(0, depth):
            for j in each(0, depth):
                work[i, j] = a[i, j]
            for j in each(0, columns - depth):
                work[i, depth + j] = b[0][i, j] if b else writer.integer(i) == j
        _eliminate(each, writer, work, depth, columns)
        if op is solve or op is inv:
            for done in each(0, depth):
                i = depth - 1 - done
                require(work[i, i] != 0)
                for j in each(depth, columns):
                    for k in each(i + 1, depth):
                        work[i, j] -= work[i, k] * work[k, j]
                    work[i, j] = result[i, j - depth] = work[i, j] / work[i, i]
            return
        signs, size = sign(work[0, 0]), log(absolute(work[0, 0]))
        for k in range(1, depth):
            signs, size = signs * sign(work[k, k]), size + log(absolute(work[k, k]))
        result[0, 0] = signs * exp(size) if op is det else signs
        if op is slogdet:
            result[1, 0] = size


Each = Callable[[Integer, Integer], Iterator[Integer]]


def _eliminate(each: Each, writer: Writer, a: Entries, rows: int, columns: int) -> None:
    """Gaussian elimination with partial pivoting, which leaves an upper triangle."""
    for k in each(0, rows - 1):
        for i in each(k + 1, rows):
            with writer.builder.if_then((absolute(a[i, k]) > absolute(a[k, k])).value):
                for j in each(k, columns):  # to negate one of the two keeps the determinant
                    a[k, j], a[i, j] = a[i, j], -a[k, j]
        for i in each(k + 1, rows):
            factor = where(a[k, k] == 0, 0, a[i, k] / a[k, k])
            for j in each(k + 1, columns):
                a[i, j] -= factor * a[k, j]


def _cholesky(
    each: Each, factor: Entries, a: Entries, size: int, require: Callable[[Operand], None]
) -> None:
    for j in each(0, size):
        for i in each(j, size):
            factor[j, i] = a[i, j].constant(0)
            factor[i, j] = a[i, j]
            for k in each(0, j):
                factor[i, j] -= factor[i, k] * factor[j, k]
        require(factor[j, j] > 0)
        root = sqrt(factor[j, j])
        for i in each(j, size):
            factor[i, j] /= root
