"""The back end for CPUs: fused loops, compiled by LLVM. This file alone works without llvmlite.

kernel       sweeps as one function, shared among threads, and the lines that call it
layout       which buffers are variables, blocks or whole arrays, and which loops run in lanes
emitter      statements as LLVM's instructions, for sweeps and for the loop table
memory       a kernel's working memory
listing      a kernel as text, for `.source`
repeating    many steps of a descent in one call
native/      what kernels are written with, the threads and the disk cache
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

MOST_OPERATIONS = 400  # LLVM takes about 3 ms for each. `loops/` takes longer recordings
# BLAS is faster at a product whose two shortest sides make a matrix with more entries than this.
LARGEST_PRODUCT = 1 << 15
LINE = 64  # bytes in a line of the cache


class Cpu(Backend):
    """Takes any recording that can be built in a reasonable time."""

    def takes(self, vertices: list[Vertex]) -> bool:
        require_llvm()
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
        return require_llvm().CpuKernel(vertices, outputs, checks)


def padded(size: int) -> int:
    """A number of bytes, rounded up to whole lines of the cache."""
    return -(-size // LINE) * LINE


def require_llvm() -> ModuleType:
    """The module that builds kernels. Raises `Declined` if llvmlite is missing or does not work."""
    found = _import_kernel()
    if isinstance(found, str):
        raise Declined(found)
    return found


@functools.cache
def _import_kernel() -> ModuleType | str:
    """The module that needs llvmlite, or why it cannot be imported. A failure is slow to repeat."""
    try:
        importlib.import_module("llvmlite")
        return importlib.import_module(".kernel", __name__)
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed (microgrid's `fast` extra has it)"
    except Exception as error:  # its library may not load, or the system may forbid new code
        return f"llvmlite cannot be used ({type(error).__name__}: {error})"
