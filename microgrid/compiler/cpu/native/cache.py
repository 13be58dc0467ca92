"""Keeps the machine code of kernels on disk.

A file in the cache is a checksum and then an object file. Its code will be run, so the directory is
used only if nobody else can write to it. Whatever is wrong with it costs only a compilation.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

MOST_BYTES = 64 * 2**20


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


def read(name: str) -> bytes | None:
    """What was written under this name, if it is still there and whole."""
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
    return payload


def write(name: str, payload: bytes) -> None:
    """Keep machine code under this name, if the directory allows."""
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
