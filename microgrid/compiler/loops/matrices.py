"""Small matrices, for which a call of LAPACK would cost far more than its arithmetic.

A `for` over `each` here writes a loop of machine code, and arithmetic writes its instructions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ...graph.operation import Operation
from ...ops.factorisations import cholesky
from ...ops.linalg import cofactors, det, inv, slogdet, solve
from ...ops.products import matmul
from ..cpu import suits_blas
from ..cpu.native.elementary import exp, log
from ..cpu.native.operands import Code, Integer, Operand, Pointer, float64
from ..cpu.native.products import Matrix, product
from ..cpu.native.vectors import absolute, maximum, minimum, sign, sqrt, where
from ..outcomes import Miss
from .table import Formula

OPERATIONS = (matmul, solve, inv, det, slogdet, cofactors, cholesky)
LARGEST_SIDE = 24  # of a matrix to factorise. LAPACK is as fast from about here
LARGEST_MINORS = 8  # the side of a matrix whose cofactors are each found as a determinant

Entry = Callable[[Operand, Operand], Operand]  # of a matrix, by its row and column


def can_build(formula: Formula) -> bool:
    """Whether its operands are small, and floats of its own dtype."""
    shapes, dtype = [part.spec.shape for part in formula.parts], formula.spec.dtype
    if dtype.char not in "fd" or any(
        p.spec.dtype != dtype or 0 in p.spec.shape for p in formula.parts
    ):
        return False
    if formula.op is matmul:
        return not suits_blas(*shapes)
    largest = LARGEST_MINORS if formula.op is cofactors else LARGEST_SIDE
    return max(shapes[0][-1], formula.spec.shape[-1] if formula.op is solve else 0) <= largest


@dataclass
class Entries:
    """A matrix that is read and written an entry at a time, in float64 as NumPy's are."""

    matrix: Matrix

    def __getitem__(self, at: tuple[Integer, Integer]) -> Operand:
        return self.entry(*at)

    def entry(self, row: Integer, column: Integer) -> Operand:
        return self.matrix.at(row, column).data[0].astype(float64)

    def __setitem__(self, at: tuple[Integer, Integer], value: Operand) -> None:
        self.matrix.at(*at).data[0] = value


def write(
    code: Code, op: Operation, arrays: list[tuple[Pointer, Formula]], status: Pointer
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
    axes[-1] += [one] * 2 * (op is cofactors)
    for stack in _grid(code, [size for size, _ in axes[0][:-2]]):
        found = []
        for (pointer, _), own in zip(arrays, axes, strict=True):
            for counter, (_, stride) in zip(stack[::-1], own[-3::-1], strict=False):
                pointer += counter * stride
            found.append(Matrix(pointer, *(1 if n == 1 else stride for n, stride in own[-2:])))
        (height, _), (width, _), (depth, _) = *axes[0][-2:], axes[1][-1]
        result, a, *b = map(Entries, found)
        algebra = _Algebra(code, status)
        if op is matmul:
            parts = [x for each in found for x in (each.data, each.down, each.across, 0)]
            product(code, *parts, height, width, depth, False)
        elif op is solve or op is inv:
            algebra.solve(result, a, b[0] if op is solve else None, depth, width)
        elif op is cholesky:
            algebra.cholesky(result, a, depth)
        elif op is cofactors:
            algebra.cofactors(result, a, depth)
        else:
            signs, size = algebra.slogdet(a.entry, depth)
            for at, value in enumerate([signs * exp(size)] if op is det else [signs, size]):
                result[at, 0] = value


def _grid(code: Code, sizes: list[int]) -> Iterator[list[Integer]]:
    """The counters of nested loops."""
    if not sizes:
        yield []
        return
    for counter in code.range(0, sizes[0]):
        yield from ([counter, *rest] for rest in _grid(code, sizes[1:]))


@dataclass
class _Algebra:
    """The textbook algorithms, on matrices whose side is `n`."""

    code: Code
    status: Pointer

    def each(self, start: Integer, stop: Integer) -> Iterator[Operand]:
        return map(self.code.integer, self.code.range(start, stop))

    def require(self, condition: Operand) -> None:
        """Unless it holds, give up. The plain call then raises NumPy's LinAlgError."""
        self.status[0] |= where(condition, 0, Miss.STALE.value)

    def triangle(self, entry: Entry, n: int, columns: int) -> Entries:
        """A matrix of these entries, made upper triangular by elimination with partial pivoting."""
        a, each = Entries(Matrix(self.code.stack(float64, n * columns), columns, 1)), self.each
        for i in each(0, n):
            for j in each(0, columns):
                a[i, j] = entry(i, j)
        for k in each(0, n - 1):
            for i in each(k + 1, n):
                with self.code.when(absolute(a[i, k]) > absolute(a[k, k])):
                    for j in each(k, columns):  # to negate one of the rows keeps the determinant
                        a[k, j], a[i, j] = a[i, j], -a[k, j]
            for i in each(k + 1, n):
                factor = where(a[k, k] == 0, 0, a[i, k] / a[k, k])
                for j in each(k + 1, columns):
                    a[i, j] -= factor * a[k, j]
        return a

    def solve(self, x: Entries, a: Entries, b: Entries | None, n: int, width: int) -> None:
        """With no `b`, the inverse."""

        def side_by_side(i: Operand, j: Operand) -> Operand:
            right = b[i, maximum(j - n, 0)] if b else (i == j - n).astype(float64)
            return where(j < n, a[i, minimum(j, n - 1)], right)

        u = self.triangle(side_by_side, n, n + width)
        for done in self.each(0, n):
            i = n - 1 - done
            self.require(u[i, i] != 0)
            for j in self.each(n, n + width):
                for k in self.each(i + 1, n):
                    u[i, j] -= u[i, k] * u[k, j]
                u[i, j] = x[i, j - n] = u[i, j] / u[i, i]

    def slogdet(self, entry: Entry, n: int) -> tuple[Operand, Operand]:
        u, zero = self.triangle(entry, n, n), self.code.constant(0, float64)
        pivots = [u[k, k] for k in range(n)]
        signs = math.prod(map(sign, pivots), start=zero + 1)
        return signs, sum((log(absolute(pivot)) for pivot in pivots), zero)

    def cofactors(self, result: Entries, a: Entries, n: int) -> None:
        for row in self.each(0, n):
            for column in self.each(0, n):
                signs, size = self.slogdet(partial(_minor, a, row, column), n - 1)
                result[row, column] = where((row + column) % 2 == 1, -signs, signs) * exp(size)

    def cholesky(self, factor: Entries, a: Entries, n: int) -> None:
        for j in self.each(0, n):
            for i in self.each(j, n):
                factor[j, i] = j.constant(0)
                factor[i, j] = a[i, j]
                for k in self.each(0, j):
                    factor[i, j] -= factor[i, k] * factor[j, k]
            self.require(factor[j, j] > 0)
            root = sqrt(factor[j, j])
            for i in self.each(j, n):
                factor[i, j] /= root


def _minor(a: Entries, row: Operand, column: Operand, i: Operand, j: Operand) -> Operand:
    """An entry of `a` without one row and one column."""
    return a[i + (i >= row), j + (j >= column)]
