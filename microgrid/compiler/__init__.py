"""The compiler: an optional layer that records a function once, and writes a program for it.

docs/compiler.md follows one example through these files.

    compiled        the function that users call, and its choice among programs
    policy          when to record again, and when to fuse
    effects         a function that is not proved pure runs, and a replay of its steps is compiled
      tape            the level that notes those steps, and computes what Python asks for
    outcomes        why a program gives no answer, and why a function gets no program
    tracing         one call on proxies, and the guards under which it holds
      arguments       guards on the arguments
      integers        proxies for integers, and slices by them
      captures        the proof of purity, and guards on all else that the function can reach
      conversions     `np.asarray` of a proxy, and captured arrays as inputs
      recording       the level that notes operations, and simplifies as it goes
      unknown_calls   NumPy functions with no record, applied to data
    program         the recording as Python: calls of kernels, and NumPy for the rest
    source          lines of code, with names that are safe and unique
    kernels         what a back end is
    backends        the list of them
      statements      array operations as loop statements, for any back end
      schedule        statements fused into sweeps over the examples, for any back end
    cpu/            the back end for CPUs
    loops/          the back end for long recordings, such as those of Python loops
    cuda/           the back end for CuPy, in CUDA C++
    cluster/        programs on Dask's chunks

llvmlite is imported only when a kernel is first wanted, and Dask only by the user.
"""

from ..transforms.gradients import runners
from .cluster import run_on_chunks
from .compiled import Compiled, compile
from .effects import run_with_effects

runners += [run_on_chunks, run_with_effects]

__all__ = ["Compiled", "compile"]
