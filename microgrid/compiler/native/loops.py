"""Calls a kernel again and again without returning to Python.

The loop is written for LLVM directly, which takes milliseconds where Numba would take a second.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from . import cache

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

    After each, the contiguous `(target, source)` pairs are copied in order. A call that returns a
    status, or whose cost is not finite and below `ceiling`, ends the loop and does not count.
    """
    costs = np.empty(count)
    words = [*map(id, arrays)]
    for target, source in copies:
        words += target.ctypes.data, source.ctypes.data, source.nbytes
    table = np.array(words, np.uint64)
    loop, _ = _loop(len(arrays), cost.dtype == np.float32)
    places = cache.address(kernel, ""), table.ctypes.data, cost.ctypes.data, costs.ctypes.data
    return costs[: loop(*places, len(copies), count, ceiling)]


@functools.cache
@global_compiler_lock
def _loop(arity: int, single: bool) -> tuple[Callable[..., int], Any]:
    """The loop for kernels of so many arrays, and the library that keeps its code alive."""
    name = f"microgrid_repeat_{arity}_{single}"
    library = cpu_target.target_context.codegen().create_library(name)
    module = library.create_ir_module(name)
    # Numba passes first where to put the result and where to put an exception.
    kernel = ir.FunctionType(ir.IntType(32), [ADDRESS, ADDRESS, WORD, WORD, *[ADDRESS] * arity])
    pointees = kernel, WORD, ir.FloatType() if single else DOUBLE, DOUBLE
    parameters = [*(each.as_pointer() for each in pointees), WORD, WORD, DOUBLE]
    _write_loop(ir.Function(module, ir.FunctionType(WORD, parameters), name), arity)
    library.add_ir_module(module)
    library.finalize()
    integer = ctypes.c_int64
    kind = ctypes.CFUNCTYPE(integer, *[ctypes.c_void_p] * 4, integer, integer, ctypes.c_double)
    return kind(library.get_pointer_to_function(name)), library


def _write_loop(function: Any, arity: int) -> None:
    kernel, table, cost, costs, copies, count, ceiling = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def word(index: Any) -> Any:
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
            row = builder.add(builder.mul(copy.index, WORD(3)), WORD(arity))
            target, source, size = (word(builder.add(row, WORD(at))) for at in range(3))
            ends = [builder.inttoptr(each, ADDRESS) for each in (target, source)]
            cgutils.raw_memcpy(builder, *ends, size, 1)
    builder.ret(count)
