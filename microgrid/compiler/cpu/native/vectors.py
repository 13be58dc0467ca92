"""SIMD vectors: loads and stores of their first lanes, lane-wise functions, and folds."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from .jit import REGISTER_BYTES
from .operands import (
    LANE,
    VOID,
    Code,
    Integer,
    Operand,
    Pointer,
    alike,
    assemble,
    branch,
    int32,
    int64,
    intrinsic,
    known,
    positions,
)

# The functions that a statement's formula may call, beside those of `elementary`.
__all__ = ["absolute", "ceil", "floor", "isfinite", "maximum", "minimum", "rint", "sign"]
__all__ += ["sqrt", "trunc", "where"]

sqrt, floor, ceil, rint, trunc, absolute = (
    functools.partial(intrinsic, name)
    for name in ("sqrt", "floor", "ceil", "rint", "trunc", "fabs")
)


def where(condition: Operand, x: Any, y: Any) -> Operand:
    if type(x) is int and type(y) is int:
        x = condition.constant(x, int64)
    x, y = alike(x, y, count=condition.count)
    return x.holding(x.code.select(condition.value, x.value, y.value))


def maximum(x: Any, y: Any) -> Operand:
    x, y = alike(x, y)
    return where(y != y, y, where(x < y, y, x))


def minimum(x: Any, y: Any) -> Operand:
    x, y = alike(x, y)
    return where(y != y, y, where(x > y, y, x))


def least(x: Integer, y: Integer) -> Integer:
    """The smaller of two lengths."""
    return min(x, y) if type(x) is type(y) is int else where(x < y, x, y)


def sign(x: Operand) -> Operand:
    return where(x > 0, 1, where(x < 0, -1, absolute(x)))


def isfinite(x: Operand) -> Operand:
    return absolute(x) < np.inf


FOLDS: dict[str, Any] = {"sum": operator.add, "or": operator.or_, "max": maximum, "min": minimum}


def across(x: Operand, fold: str) -> Operand:
    """Fold the lanes into a scalar by halves, so that a sum always rounds the same way."""
    while half := x.count // 2:
        x = FOLDS[fold](x.shuffle(x, range(half)), x.shuffle(x, range(half, 2 * half)))
    return x[0] if x.count else x


def spans(
    code: Code, length: Integer, size: int, unit: int, carried: list[Operand] | None = None
) -> Iterator[tuple[Integer, Integer]]:
    """(start, count) for whole pieces of `size`, and then for the rest.

    The body of a `for` over this is written once for each. The rest of a length that is not known
    goes in pieces of at most `unit`.
    """
    rest = length % size if size > 1 else 0
    whole = length - rest
    for start in code.range(0, whole, size, carried):
        yield start, size
    if known(rest):
        yield whole, rest
    elif known(rest) is None:
        for start in code.range(0, rest, unit, carried):
            count = 1 if unit == 1 else rest if unit == size else least(rest - start, unit)
            yield whole + start, count


def first_lanes(code: Code, count: Integer, width: int) -> Operand:
    """The mask of `width` lanes in which the first `count` are on."""
    return Operand(code, positions(*range(width)), int32, width) < count


def _can_mask(p: Pointer, stride: Integer) -> bool:
    """Whether the processor can move some lanes of a vector and leave the rest, as AVX can."""
    return known(stride) == 1 and REGISTER_BYTES >= 32 and p.dtype.itemsize >= 4


def load(p: Pointer, width: int, count: Integer, stride: Integer = 1) -> Operand:
    """A vector of `width` lanes: `p[lane * stride]` in the first `count`, and then zeros."""
    code, zeros = p.code, p.code.constant(0, p.dtype, width)
    if known(count) == width and known(stride) == 1:
        return p.read(width)
    if _can_mask(p, stride):
        rest = LANE(1), first_lanes(code, count, width).value, zeros.value
        name = f"llvm.masked.load.{zeros.suffix.replace('u', 'i')}.p0"
        return zeros.holding(code.extern(name, zeros.value.type, p.value, *rest))
    if known(count):
        return assemble([p[lane * stride] for lane in range(count)], width)

    def some() -> Operand:
        copy = code.stack(p.dtype, width)
        copy[0] = zeros
        for lane in code.range(0, count):
            copy[lane] = p[lane * stride]
        return copy.read(width)

    return branch(count >= width, lambda: load(p, width, width, stride), some)


def store(p: Pointer, vector: Operand, count: Integer, stride: Integer = 1) -> None:
    """Set `p[lane * stride]` for the first `count` lanes."""
    code, vector, width = p.code, vector.astype(p.dtype), vector.count
    if known(count) and known(stride) == 1:
        p[0] = vector if count == width else vector.shuffle(vector, range(count))
    elif known(count):
        for lane in range(count):
            p[lane * stride] = vector[lane]
    elif _can_mask(p, stride):
        rest = LANE(1), first_lanes(code, count, width).value
        name = f"llvm.masked.store.{vector.suffix.replace('u', 'i')}.p0"
        code.extern(name, VOID, vector.value, p.value, *rest)
    else:
        copy = code.stack(p.dtype, width)
        copy[0] = vector
        for lane in code.range(0, count):
            p[lane * stride] = copy[lane]


def prefetch(p: Pointer) -> None:
    """Start to bring `p[0]`, which need not exist, into the cache."""
    read, every_level, data = map(LANE, (0, 3, 1))
    p.code.extern("llvm.prefetch.p0", VOID, p.value, read, every_level, data)


def fill(p: Pointer, count: Integer, number: float) -> None:
    """Set `p[:count]` to a number."""
    code, width = p.code, REGISTER_BYTES // p.dtype.itemsize
    if number == 0:
        size, volatile = code.integer(count * p.dtype.itemsize).value, ir.IntType(1)(0)
        code.extern("llvm.memset.p0.i64", VOID, p.value, ir.IntType(8)(0), size, volatile)
        return
    for at, lanes in spans(code, count, width, 1):
        store(p + at, code.constant(number, p.dtype, width), lanes)


def merge(code: Code, p: Pointer, q: Pointer, count: Integer, fold: str) -> None:
    """Fold `q[:count]` into `p[:count]`."""
    for at, lanes in spans(code, count, REGISTER_BYTES // p.dtype.itemsize, 1):
        p[at] = FOLDS[fold]((p + at).read(lanes), (q + at).read(lanes))
