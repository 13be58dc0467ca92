"""Calls a kernel again and again without returning to Python."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from ....graph.operation import DType
from .jit import Kernel, KernelCode, addresses
from .operands import ADDRESS, VOID, float64, int64
from .vectors import isfinite


def repeat(
    kernel: Kernel,
    arrays: tuple[np.ndarray, ...],
    copies: Sequence[tuple[np.ndarray, np.ndarray]],
    cost: np.ndarray,
    ceiling: float,
    count: int,
) -> np.ndarray:
    """Call `kernel(*arrays)` up to `count` times, and return the `cost` left by each call.

    After each, the contiguous `(target, source)` pairs are copied in order. A target with two axes
    takes each step in its own row. A call that returns a status, or whose cost is not finite and
    below `ceiling`, ends the loop and does not count.
    """
    costs, table = np.empty(count), []
    for target, source in copies:
        stride = target.strides[0] if target.ndim == 2 else 0
        table.append((target.ctypes.data, source.ctypes.data, source.nbytes, stride))
    call = np.array([*addresses(kernel, arrays), count, len(copies)], np.int64)
    steps = _loop(cost.dtype)(
        call, np.array(table, np.int64), cost, costs, np.array(float(ceiling))
    )
    return costs[:steps]


@functools.cache
def _loop(dtype: DType) -> Kernel:
    """The loop for costs of this dtype. It returns the number of steps that count."""
    code = KernelCode()
    kinds = int64, int64, dtype, float64, float64
    call, table, cost, costs, ceiling = (code.array(*each) for each in enumerate(kinds))
    kernel, arrays, count, copies = (call[at] for at in range(4))
    for step in code.range(0, count):
        status = code.call_kernel(kernel, 0, 0, arrays)
        costs[step] = value = cost[0]
        with code.when(~((status == 0) & isfinite(value) & (value < ceiling[0]))):
            code.ret(step.value)
        for row in code.range(0, 4 * copies, 4):
            target, source, size, stride = (table[row + at] for at in range(4))
            ends = [code.inttoptr(each.value, ADDRESS) for each in (target + step * stride, source)]
            code.extern("llvm.memcpy.p0.p0.i64", VOID, *ends, size.value, ir.IntType(1)(0))
    return code.finish(count)
