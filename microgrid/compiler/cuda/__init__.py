"""The back end for NVIDIA's GPUs: fused passes in CUDA C++, which CuPy compiles and launches.

    passes       which statements share a pass over the examples, and what each thread holds
    writing      the source of one pass
    prelude.cuh  the functions that such source calls
    kernel       passes as launches, their memory, and the lines that call them

CuPy is never imported here. It is the library of the arrays that the user passed.
"""

from __future__ import annotations

import math
from types import ModuleType

from ...arrays.devices import is_on_device, namespace
from ...graph.tape import Vertex
from ...ops.indexing import scatter
from ...ops.products import matmul
from ..kernels import Backend, Checks, Declined, Kernel
from ..recording import REDUCTIONS, is_range, is_work, sources
from ..statements import can_lower
from .kernel import CudaKernel
from .passes import LARGEST_PRIVATE, WIDEST

MOST_OPERATIONS = 1000  # each becomes an unrolled loop, and NVRTC's time grows faster than that


class Cupy(Backend):
    """Keeps a recording on a device from the CPU's back ends, where `Cuda` has declined it."""

    def takes(self, vertices: list[Vertex]) -> bool:
        return library_of(vertices) is not None


class Cuda(Backend):
    """Fuses the work on examples that are narrow enough for a few threads' registers."""

    def takes(self, vertices: list[Vertex]) -> bool:
        if (library := library_of(vertices)) is None:
            return False
        if sum(map(is_work, vertices)) > MOST_OPERATIONS:
            raise Declined("it is too large to be worth fusing")
        self._library = library  # there is only one, so threads cannot disagree
        return True

    def fuses(self, vertex: Vertex) -> bool:
        shape, inputs = vertex.value.shape, sources(vertex)
        if vertex.op is matmul:  # a wider one is left to cuBLAS
            shape = (*shape, inputs[0].value.shape[-1])
        elif vertex.op in REDUCTIONS:
            shape = inputs[0].value.shape
        elif vertex.op is scatter and len(inputs) > 1:
            # Unless each example has its own place, every thread needs a copy of the whole result.
            apart = len(inputs[0].value.shape) == 1 and any(map(is_range, inputs[1:]))
            if not apart and math.prod(shape) > LARGEST_PRIVATE:
                return False
        return can_lower(vertex) and math.prod(sorted(shape)[:-1]) <= WIDEST

    def build(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> Kernel:
        return CudaKernel(self._library, vertices, outputs, checks)


def library_of(vertices: list[Vertex]) -> ModuleType | None:
    """The library of the first input or constant that is an array on a device."""
    arrays = (each.value.numbers for each in vertices if not each.inputs)
    return next((namespace(array) for array in arrays if is_on_device(array)), None)
