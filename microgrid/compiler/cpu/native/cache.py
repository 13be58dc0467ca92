"""Compiles a kernel's source with Numba, and keeps the machine code on disk.

A file in the cache is a checksum and then a pickle. Loading one runs code, so the directory is
used only if nobody else can write to it. Whatever is wrong with it costs only a compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs

from . import internals
from .internals import CompileResult

Kernel = Callable[..., int]

MOST_BYTES = 64 * 2**20
VOCABULARY = ("vectors", "elementary", "products", "threads")

_by_source: dict[str, CompileResult] = {}
_by_kernel: dict[Kernel, CompileResult] = {}


def load(source: str) -> Kernel:
    """Compile `def kernel(thread, ticket, *arrays)`, which returns an integer.

    The arrays are passed as they are, unchecked. The kernel runs without the GIL.
    """
    return internals.guarded(_load, source, lambda: _define(source))


def load_function(function: Callable[..., int]) -> Kernel:
    """Like `load`, for a kernel written out in this package."""
    return internals.guarded(_load, function.__name__, lambda: function)


def address(kernel: Kernel, suffix: str) -> int:
    """Where the function named like `kernel` plus `suffix` starts, or 0 if there is none."""
    return internals.guarded(internals.address, _by_kernel[kernel], suffix)


def _load(identity: str, define: Callable[[], Kernel]) -> Kernel:
    if identity not in _by_source:
        name = "kernel_" + hashlib.sha256(_toolchain() + identity.encode()).hexdigest()
        result = _read(name)
        if result is None:
            result = internals.compile_kernel(define(), name)
            _write(name, result)
        _by_kernel[result.entry_point] = _by_source[identity] = result
    return _by_source[identity].entry_point


def _define(source: str) -> Kernel:
    names: dict[str, Any] = {"__name__": __name__}
    for module_name in VOCABULARY:
        module = importlib.import_module(f"{__package__}.{module_name}")
        names |= {name: getattr(module, name) for name in module.__all__}
    exec(compile(source, "<kernel>", "exec"), names)
    return names["kernel"]


@functools.cache
def _toolchain() -> bytes:
    """Everything but its source that a kernel's machine code depends on."""
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    target = internals.target(), os.environ.get("NUMBA_OPT")
    files = sorted(Path(__file__).parent.glob("*.py"))
    return repr((versions, target)).encode() + b"".join(file.read_bytes() for file in files)


def _directory() -> Path:
    chosen = os.environ.get("MICROGRID_CACHE") or platformdirs.user_cache_dir("microgrid")
    directory = Path(chosen).expanduser()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _require_private(directory.stat())
    return directory


def _require_private(status: os.stat_result) -> None:
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError("another user can write to the kernel cache")


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _read(name: str) -> CompileResult | None:
    try:
        path = _directory() / name
        with path.open("rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum, payload = file.read(32), file.read()
    except OSError:
        return None
    if checksum != _checksum(name, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by last use.
    return internals.loads(payload)


def _write(name: str, result: CompileResult) -> None:
    payload = internals.dumps(result)
    if payload is None:
        return
    with contextlib.suppress(OSError):
        directory = _directory()
        descriptor, temporary = tempfile.mkstemp(prefix=name + ".", dir=directory)
        with open(descriptor, "wb") as file:
            file.write(_checksum(name, payload) + payload)
        os.replace(temporary, directory / name)
        _evict(directory)


def _evict(directory: Path) -> None:
    """Delete the kernels used longest ago, and none of the user's own files."""
    files = [(path.stat(), path) for path in directory.glob("kernel_" + "[0-9a-f]" * 64 + "*")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
