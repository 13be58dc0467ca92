"""The back end for long recordings, such as those of Python loops. This file needs no llvmlite.

A loop's recording is the same few formulas, on other numbers at each step. So each distinct formula
is built once, and a table lists which to run next and where its operands are. The time to build
follows the length of the user's code, and not the number of steps.

table      the recording as rows of instructions, with a place in memory for each value
merging    rows that often follow each other, made into one instruction
kernel     runs a table, and hands to NumPy the instructions that have no machine code
machine    the machine code of an instruction, from the statements that every back end uses
matrices   products, inverses and factorisations of small matrices
"""

from __future__ import annotations

import itertools
import math

from ...graph.tape import Vertex
from ..cpu import Cpu, require_llvm
from ..kernels import Backend, Checks, Kernel
from ..recording import is_work

# The CPU's back end builds each operation apart, in about 3 ms, and repays that with threads and
# longer fusions. So it keeps what is quick to build, and somewhat more if the arrays are large.
FEW_OPERATIONS, MOST_OPERATIONS = 100, 400
LARGE = 1 << 14  # entries
KERNEL = 20  # operations. What it cannot fuse parts two kernels, and each takes as long as these


class Loops(Backend):
    """Takes a recording that has too many operations to build one by one."""

    def takes(self, vertices: list[Vertex]) -> bool:
        work = list(itertools.islice(filter(is_work, vertices), MOST_OPERATIONS + 1))
        if len(work) <= MOST_OPERATIONS:
            effort = sum(map(_effort, work))
            if effort <= FEW_OPERATIONS or any(math.prod(v.value.shape) > LARGE for v in vertices):
                return False
        require_llvm()
        return True

    def fuses(self, vertex: Vertex) -> bool:
        return True

    def build(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> Kernel:
        from .kernel import LoopKernel

        return LoopKernel(vertices, outputs, checks)


def _effort(vertex: Vertex) -> int:
    """How long the CPU's back end takes over it, in operations. Each axis needs a loop."""
    return max(1, len(vertex.value.shape) - 1) if Cpu().fuses(vertex) else KERNEL
