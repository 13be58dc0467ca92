"""Calls a kernel again and again without returning to Python.

The loop is written for LLVM directly, which takes milliseconds where Numba would take a second.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from . import cache, internals
from .internals import cgutils

WORD, DOUBLE, ADDRESS = ir.IntType(64), ir.DoubleType(), cgutils.voidptr_t


def repeat(
    kernel: cache.Kernel,
    arrays: Sequence[np.ndarray],
    copies: Sequence[tuple[np.ndarray, np.ndarray]],
    cost: np.ndarray,
    ceiling: float,
    count: int,
) -> np.ndarray:
    """Call `kernel(0, 0, *arrays)` up to `count` times, and return the `cost` left by each call.

    After each, the contiguous `(target, source)` pairs are copied in order. A target with two axes
    takes each step in its own row. A call that returns a status, or whose cost is not finite and
    below `ceiling`, ends the loop and does not count.
    """
    costs = np.empty(count)
    words = [*map(id, arrays)]
    for target, source in copies:
        stride = target.strides[0] if target.ndim == 2 else 0
        words += target.ctypes.data, source.ctypes.data, source.nbytes, stride
    table = np.array(words, np.uint64)
    loop, _ = _loop(len(arrays), cost.dtype == np.float32)
    places = cache.address(kernel, ""), table.ctypes.data, cost.ctypes.data, costs.ctypes.data
    return costs[: loop(*places, len(copies), count, ceiling)]


@functools.cache
def _loop(arity: int, single: bool) -> tuple[Callable[..., int], object]:
    """The loop for kernels of so many arrays, and the library that keeps its code alive."""
    name = f"microgrid_repeat_{arity}_{single}"
    # Numba passes first where to put the result and where to put an exception.
    kernel = ir.FunctionType(ir.IntType(32), [ADDRESS, ADDRESS, WORD, WORD, *[ADDRESS] * arity])
    pointees = kernel, WORD, ir.FloatType() if single else DOUBLE, DOUBLE
    parameters = [*(each.as_pointer() for each in pointees), WORD, WORD, DOUBLE]

    def write(module: ir.Module) -> None:
        _write_loop(ir.Function(module, ir.FunctionType(WORD, parameters), name), arity)

    address, library = internals.guarded(internals.compile_ir, name, write)
    integer = ctypes.c_int64
    kind = ctypes.CFUNCTYPE(integer, *[ctypes.c_void_p] * 4, integer, integer, ctypes.c_double)
    return kind(address), library


def _write_loop(function: ir.Function, arity: int) -> None:
    kernel, table, cost, costs, copies, count, ceiling = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def word(index: ir.Value) -> ir.Value:
        return builder.load(builder.gep(table, [index]))

    status, exception = builder.alloca(WORD), builder.alloca(ADDRESS)
    results = [builder.bitcast(each, ADDRESS) for each in (status, exception)]
    arrays = [builder.inttoptr(word(WORD(at)), ADDRESS) for at in range(arity)]
    with cgutils.for_range(builder, count) as step:
        raised = builder.call(kernel, [*results, WORD(0), WORD(0), *arrays])
        with builder.if_then(cgutils.is_not_null(builder, raised)):
            builder.ret(step.index)
        value = builder.fpext(builder.load(cost), DOUBLE)
        wild = builder.or_(
            builder.fcmp_unordered(">=", value, ceiling),
            builder.fcmp_ordered("==", value, DOUBLE(-np.inf)),
        )
        with builder.if_then(builder.or_(wild, cgutils.is_not_null(builder, builder.load(status)))):
            builder.ret(step.index)
        builder.store(value, builder.gep(costs, [step.index]))
        with cgutils.for_range(builder, copies) as copy:
            row = builder.add(builder.mul(copy.index, WORD(4)), WORD(arity))
            target, source, size, stride = (word(builder.add(row, WORD(at))) for at in range(4))
            target = builder.add(target, builder.mul(step.index, stride))
            ends = [builder.inttoptr(each, ADDRESS) for each in (target, source)]
            cgutils.raw_memcpy(builder, *ends, size, 1)
    builder.ret(count)
