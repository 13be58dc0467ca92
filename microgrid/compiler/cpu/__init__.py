"""The back end for CPUs: fused loops, compiled by Numba. This file alone works without Numba.

kernel       sweeps as one function, shared among threads, and the lines that call it
layout       which buffers are variables, blocks or whole arrays, and which loops run in lanes
loop_nests   the source of one loop nest
addresses    the source for a pointer, an entry's place or a constant
arena        a kernel's working memory
repeating    many steps of a descent in one call
native/      what a kernel's source calls, the threads and the disk cache
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

from ...graph.tape import Vertex
from ...ops.products import matmul
from ..kernels import Backend, Checks, Declined, Kernel
from ..recording import is_work, sources
from ..statements import can_lower

MOST_OPERATIONS = 400  # Numba takes about 25 ms for each. `loops/` takes longer recordings
# BLAS is faster at a product whose two shortest sides make a matrix with more entries than this.
LARGEST_PRODUCT = 1 << 15


class Cpu(Backend):
    """Takes any recording that Numba can build in a reasonable time."""

    def takes(self, vertices: list[Vertex]) -> bool:
        require_numba()
        if sum(map(is_work, vertices)) > MOST_OPERATIONS:
            raise Declined("it is too large to be worth fusing")
        return True

    def fuses(self, vertex: Vertex) -> bool:
        if vertex.op is matmul:
            inner = sources(vertex)[0].value.shape[-1]
            shortest, middle, _ = sorted([*vertex.value.shape, inner, 1, 1])[-3:]
            return can_lower(vertex) and shortest * middle <= LARGEST_PRODUCT
        return can_lower(vertex)

    def build(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> Kernel:
        return require_numba().CpuKernel(vertices, outputs, checks)


def require_numba() -> ModuleType:
    """The module that builds kernels. Raises `Declined` if Numba is missing or does not work."""
    found = _import_kernel()
    if isinstance(found, str):
        raise Declined(found)
    return found


@functools.cache
def _import_kernel() -> ModuleType | str:
    """The module that needs Numba, or why it cannot be imported. A failure is slow to repeat."""
    try:
        importlib.import_module("numba")
        return importlib.import_module(".kernel", __name__)
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed (microgrid's `fast` extra has it)"
    except Exception as error:  # a Numba that does not fit this NumPy fails in many ways
        return f"Numba cannot be imported ({type(error).__name__}: {error})"
