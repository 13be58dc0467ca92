"""The compiler: record -> simplify -> fuse -> emit, with guards so that it is never stale.

    compiled      the function that users call, and its choice of program
    signature     what a program assumes of the arguments
    purity        what it assumes of everything else that the function can reach
    recording     runs the function on stand-ins, and simplifies as it goes
    disguises     lets those pass `isinstance` and `np.asarray`, and stand for lists and pandas
    program       the recording as Python: calls of kernels, and NumPy for the rest
    opaque        functions with no record, applied to data
    repeating     many steps of a descent in one call
    statements    array operations as loop statements
    schedule      statements fused into sweeps over the examples
    layout        which buffers are variables, blocks or whole arrays, and which loops run in lanes
    kernel        sweeps as source for Numba, shared among threads
    nests         the source of one loop nest
    memory        the source for a pointer, an entry's place or a constant
    arena         a kernel's working memory
    source        lines of code, with names that are safe and unique
    native/       what a kernel's source calls, the threads and the disk cache
    split         a recording as work on each example, and sums over the examples
    chunks        those stages as Dask tasks, for data in Dask arrays

Only `compiled` is imported with microgrid, and Numba only when a kernel is first built.
"""

from typing import Any

from ..arraylike.operands import holds_chunks
from ..transforms.function import runners
from .compiled import Compiled, compile


def _run_on_chunks(function: Any, args: Any, kwargs: Any) -> Any:
    if not holds_chunks((args, kwargs)):
        return NotImplemented
    from . import chunks

    return chunks.call(function, function, args, kwargs)


runners.append(_run_on_chunks)

__all__ = ["Compiled", "compile"]
