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
import math
from types import ModuleType

from ...graph.operation import Shape
from ...graph.tape import Vertex
from ...ops.products import matmul
from ..kernels import Backend, Checks, Declined, Kernel
from ..recording import sources
from ..statements import can_lower

# BLAS is faster at a product whose two shortest sides make a matrix with more entries than this.
LARGEST_PRODUCT = 1 << 15
LINE = 64  # bytes in a line of the cache


class Cpu(Backend):
    """Takes what `loops/` has left: any recording that is quick enough to build."""

    def takes(self, vertices: list[Vertex]) -> bool:
        require_llvm()
        return True

    def fuses(self, vertex: Vertex) -> bool:
        shapes = (each.value.shape for each in sources(vertex))
        return can_lower(vertex) and not (vertex.op is matmul and suits_blas(*shapes))

    def build(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> Kernel:
        return require_llvm().CpuKernel(vertices, outputs, checks)


def suits_blas(left: Shape, right: Shape) -> bool:
    """Whether BLAS multiplies arrays of these shapes faster than a kernel does."""
    height, depth, width = *(1, *left)[-2:], (*right[-2:], 1)[1]
    return math.prod(sorted([height, depth, width])[:2]) > LARGEST_PRODUCT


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
