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

from .compiled import Compiled, compile

__all__ = ["Compiled", "compile"]
