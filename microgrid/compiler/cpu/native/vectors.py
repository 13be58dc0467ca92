"""The SIMD vocabulary of native kernels: masked loads and stores, lane-wise functions and folds.

Kernels call the names in `__all__`, and each call becomes a few LLVM instructions in place. A mask
always comes from `lanes`, so the lanes that are on are the first ones, and there is at least one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.errors import TypingError
from numba.extending import lower_builtin
from numba.types import boolean, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32

from .internals import cgutils, get_host_cpu_features
from .operands import (
    Operand,
    Vector,
    alike,
    assemble,
    branch,
    call,
    inline,
    intrinsic,
    is_float,
    llvm_type,
    positions,
    width,
)

__all__ = [
    "REGISTER_BYTES", "Vector", "absolute", "across", "boolean", "cast", "ceil", "fill", "float32",
    "float64", "floor", "int8", "int16", "int32", "int64", "isfinite", "lanes", "load", "maximum",
    "merge", "minimum", "pointer", "prefetch", "reciprocal", "rint", "sign", "spread", "sqrt",
    "store", "trunc", "uint8", "uint16", "uint32", "where",
]  # fmt: skip

_chosen = getattr(config, "CPU_FEATURES", None)
_features = (get_host_cpu_features() if _chosen is None else _chosen).split(",")
REGISTER_BYTES = 64 if "+avx512f" in _features else 32 if "+avx2" in _features else 16


def _stored(dtype: types.Type) -> types.Type:
    """A boolean is a bit in a register and a byte in memory."""
    return uint8 if dtype == boolean else dtype


@inline
def pointer(array: Operand, dtype: types.Type, offset: Operand | None = None) -> Operand:
    """The address `offset` bytes into the data of an ndarray, given as a raw Python object."""
    builder = array.builder
    field = cgutils.pointer_add(
        builder, array.value, object.__basicsize__, cgutils.voidptr_t.as_pointer()
    )
    place = cgutils.intp_t(0) if offset is None else offset.astype(int64).value
    return pointer_at(builder, builder.load(field), place, dtype)


def pointer_at(
    builder: ir.IRBuilder, data: ir.Value, place: ir.Value, dtype: types.Type
) -> Operand:
    """The address `place` bytes after `data`."""
    data = builder.bitcast(builder.gep(data, [place]), llvm_type(_stored(dtype)).as_pointer())
    return Operand(builder, data, types.CPointer(dtype))


def read(p: Operand) -> Operand:
    """The scalar p[0]."""
    return p.holding(p.builder.load(p.value), _stored(p.dtype.dtype)).astype(p.dtype.dtype)


def write(p: Operand, value: Operand) -> None:
    """Set p[0] to a scalar."""
    p.builder.store(value.astype(p.dtype.dtype).astype(_stored(p.dtype.dtype)).value, p.value)


def _address(p: Operand, index: Operand) -> ir.Value:
    return p.builder.gep(p.value, [index.astype(int64).value])


# Numba's own p[i] and p[i] = x confuse a boolean's byte with its bit, and fail to compile.
@lower_builtin(operator.getitem, types.CPointer(boolean), types.Integer)
def _get_boolean(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
    return cgutils.as_bool_bit(builder, builder.load(builder.gep(values[0], [values[1]])))


@lower_builtin(operator.setitem, types.CPointer(boolean), types.Integer, types.Any)
def _set_boolean(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
    builder.store(builder.zext(values[2], cgutils.int8_t), builder.gep(values[0], [values[1]]))


def _mask(builder: ir.IRBuilder, count: int, remaining: Operand | None = None) -> Operand:
    if remaining is None:
        return Operand(builder, cgutils.true_bit, boolean).spread(count)
    lane = Operand(builder, positions(range(count)), int32, count)
    return lane < minimum(remaining.astype(int64), count)


@inline
def lanes(count: Operand, remaining: Operand | None = None) -> Operand:
    """A mask of `count` lanes, of which the first `remaining` (by default all) are on."""
    return _mask(count.builder, operator.index(count), remaining)


def _whole_or_masked(mask: Operand, whole: Callable, masked: Callable) -> Any:
    """Only AVX-512 moves masked lanes as fast as whole vectors."""
    return masked() if REGISTER_BYTES == 64 else branch(mask[mask.count - 1], whole, masked)


def _strided(p: Operand, index: Operand, mask: Operand, stride: Operand) -> list[ir.Value]:
    """Each lane's address. A lane that is off gets the first lane's, so that nothing branches."""
    first, stride = p.holding(_address(p, index)), stride.astype(int64)
    return [_address(first, where(mask[lane], stride * lane, 0)) for lane in range(mask.count)]


@inline
def load(p: Operand, index: Operand, mask: Operand, stride: Operand | None = None) -> Operand:
    """The vector of p[index + lane * stride], reading only the lanes that are on."""
    builder, dtype = p.builder, p.dtype.dtype
    zeros = mask.constant(0, _stored(dtype))
    if stride is not None and stride.literal != 1:
        scalars = [builder.load(address, align=1) for address in _strided(p, index, mask, stride)]
        return assemble([Operand(builder, x, zeros.dtype) for x in scalars]).astype(dtype)
    address = builder.bitcast(_address(p, index), zeros.value.type.as_pointer())
    name, arguments = f"llvm.masked.load.{zeros.suffix}.p0", (cgutils.int32_t(1), mask.value)
    return _whole_or_masked(
        mask,
        lambda: zeros.holding(builder.load(address, align=1)),
        lambda: zeros.holding(
            call(builder, name, zeros.value.type, address, *arguments, zeros.value)
        ),
    ).astype(dtype)


@inline
def store(
    p: Operand, index: Operand, value: Operand, mask: Operand, stride: Operand | None = None
) -> None:
    """Set p[index + lane * stride] for the lanes that are on."""
    builder, dtype = p.builder, p.dtype.dtype
    value = value.astype(dtype).astype(_stored(dtype)).spread(mask.count)
    if stride is not None and stride.literal != 1:
        # The first lane goes last, over whatever the lanes that are off wrote in its place.
        for lane, address in reversed(list(enumerate(_strided(p, index, mask, stride)))):
            builder.store(value[lane].value, address, align=1)
        return
    address = builder.bitcast(_address(p, index), value.value.type.as_pointer())

    def whole() -> None:
        builder.store(value.value, address, align=1)

    def masked() -> None:
        name = f"llvm.masked.store.{value.suffix}.p0"
        call(builder, name, ir.VoidType(), value.value, address, cgutils.int32_t(1), mask.value)

    _whole_or_masked(mask, whole, masked)


@inline
def prefetch(p: Operand, index: Operand) -> None:
    """Start to bring p[index], which need not exist, to the second cache. The first was slower."""
    address = p.builder.bitcast(_address(p, index), cgutils.voidptr_t)
    read, second, data = map(cgutils.int32_t, (0, 2, 1))
    call(p.builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second, data)


@inline
def spread(scalar: Operand, count: Operand) -> Operand:
    return scalar.spread(operator.index(count))


@inline
def cast(x: Operand, dtype: types.Type) -> Operand:
    return x.astype(dtype)


@inline
def where(condition: Operand, x: Any, y: Any) -> Operand:
    if type(x) is int and type(y) is int:
        x = condition.constant(x, int64)
    x, y = alike(x, y, count=condition.count)
    return x.holding(x.builder.select(condition.astype(boolean).value, x.value, y.value))


@inline
def maximum(x: Any, y: Any) -> Operand:
    x, y = alike(x, y)
    return where(y != y, y, where(x < y, y, x))


@inline
def minimum(x: Any, y: Any) -> Operand:
    x, y = alike(x, y)
    return where(y != y, y, where(x > y, y, x))


@inline
def absolute(x: Operand) -> Operand:
    if x.dtype == boolean:
        return x
    return intrinsic("fabs", x) if is_float(x.dtype) else where(x < 0, -x, x)


@inline
def sign(x: Operand) -> Operand:
    return where(x > 0, 1, where(x < 0, -1, absolute(x)))


@inline
def isfinite(x: Operand) -> Operand:
    return absolute(x.floating()) < np.inf


@inline
def reciprocal(x: Operand) -> Operand:
    return 1 / x


@inline
def sqrt(x: Operand) -> Operand:
    return intrinsic("sqrt", x)


def _rounding(name: str) -> Callable[[Operand], Operand]:
    return inline(lambda x: intrinsic(name, x) if is_float(x.dtype) else x)


floor, ceil, rint, trunc = map(_rounding, ["floor", "ceil", "rint", "trunc"])

_FOLDS: dict[str, Callable] = {
    "sum": operator.add,
    "max": maximum,
    "min": minimum,
    "or": operator.or_,
}


@inline
def across(x: Operand, fold: str) -> Operand:
    """Fold the lanes into a scalar by halves, so that a sum always rounds the same way."""
    if x.count.bit_count() != 1:
        raise TypingError(f"across needs a power of two of lanes, not {x.type}.")
    while half := x.count // 2:
        halves = [positions(range(start, start + half)) for start in (0, half)]
        halves = [x.builder.shuffle_vector(x.value, x.value, picked) for picked in halves]
        x = _FOLDS[fold](*(Operand(x.builder, value, x.dtype, half) for value in halves))
    return x[0]


def _sweep(p: Operand, count: Operand, emit: Callable[[Operand, Operand], None]) -> None:
    """Call emit(index, mask) for each register's worth of p[:count]."""
    builder, count = p.builder, count.astype(int64)
    step = REGISTER_BYTES * 8 // width(_stored(p.dtype.dtype))
    end = maximum(count, 0) & -step
    start, stride = count.constant(0).value, count.constant(step).value
    with cgutils.for_range_slice(builder, start, end.value, stride) as (index, _):
        emit(count.holding(index), _mask(builder, step))
    with builder.if_then((end < count).value):
        emit(end, _mask(builder, step, count - end))


@inline
def fill(p: Operand, count: Operand, value: Operand, start: Operand | None = None) -> None:
    """Set `count` entries of `p` to `value`, from the first or from `start`."""
    _sweep(p, count, lambda at, mask: store(p, at if start is None else start + at, value, mask))


@inline
def merge(p: Operand, q: Operand, count: Operand, fold: str) -> None:
    """Fold q[:count] into p[:count]."""

    def emit(index: Operand, mask: Operand) -> None:
        store(p, index, _FOLDS[fold](load(p, index, mask), load(q, index, mask)), mask)

    _sweep(p, count, emit)
