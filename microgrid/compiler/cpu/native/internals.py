"""All that is used of Numba beyond its documented interface, and why.

- `njit` obeys NUMBA_DISABLE_JIT, and Python cannot run a kernel. So we make the dispatcher.
- Numba's cache needs a source file, and loads the whole compiler to read an entry. So we store the
  result of compiling ourselves.
- Worker threads and the repeat loop call a kernel without the GIL. So we ask for its address.
- Operators on our vector type emit their instructions directly. So we use the typing templates.
- The width of a vector follows the CPU. So we ask for its features.

If a release of Numba changes these, importing this file fails or `guarded` raises `Declined`.
Either way the program runs as NumPy, and `.source` says why.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from typing import TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, serialize
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock as lock
from numba.core.datamodel import default_manager
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

from ...kernels import Declined

__all__ = ["AbstractTemplate", "CompileResult", "cgutils", "default_manager", "infer_global"]
__all__ += ["get_host_cpu_features"]
Result = TypeVar("Result")

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation could never compile.
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def guarded(function: Callable[..., Result], *args: object) -> Result:
    """`function(*args)`, under Numba's lock. A changed interface raises `Declined`."""
    try:
        # Numba's wrapper takes this lock in Python code, where Ctrl-C could leave it held.
        with lock._lock:
            return function(*args)
    except (AttributeError, TypeError, ImportError) as error:
        raise Declined(f"Numba {numba.__version__} cannot build kernels ({error})") from error


def compile_kernel(function: Callable[..., int], name: str) -> CompileResult:
    """Machine code for `function(thread, ticket, *arrays)`."""
    function.__qualname__ = name  # Symbols of one name from two processes would collide.
    arrays = [numba.types.Object(np.ndarray)] * (function.__code__.co_argcount - 2)
    signature = numba.int64(numba.int64, numba.int64, *arrays)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    dispatcher = CPUDispatcher(function, targetoptions={"nopython": True, **options})
    dispatcher.compile(signature)
    return dispatcher.overloads[signature.args]


def address(result: CompileResult, suffix: str) -> int:
    """Where the function named like the kernel plus `suffix` starts, or 0 if there is none."""
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name + suffix)


def dumps(result: CompileResult) -> bytes | None:
    """Machine code as bytes, or None if it holds addresses in this process."""
    return None if result.library.has_dynamic_globals else serialize.dumps(result._reduce())


def loads(payload: bytes) -> CompileResult:
    """The reverse of `dumps`."""
    return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))


def target() -> tuple[str, ...]:
    """The kind of CPU that code is compiled for."""
    return cpu_target.target_context.codegen().magic_tuple()


def compile_ir(name: str, write: Callable[[ir.Module], None]) -> tuple[int, object]:
    """The address of the function `name` that `write` defines, and what keeps its code alive."""
    library = cpu_target.target_context.codegen().create_library(name)
    module = library.create_ir_module(name)
    write(module)
    library.add_ir_module(module)
    library.finalize()
    return library.get_pointer_to_function(name), library
