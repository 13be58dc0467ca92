"""Where in the user's code a vertex was made, and which variable it was assigned to."""

from __future__ import annotations

import os
import sys
import warnings
from types import CodeType, FrameType
from typing import NamedTuple

import numpy as np

from . import bytecode
from .bytecode import Path

_LIBRARIES = (
    os.path.dirname(__file__) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "pandas", ""),
    os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "scipy", ""),
    "<microgrid ",  # the compiler's programs
)
_MOST_SITES = 50_000  # that are remembered, so that code made in a loop is not kept for ever


class Site(NamedTuple):
    """An instruction in the user's code, and the name its result was given."""

    code: CodeType
    offset: int
    name: str | None = None

    @property
    def line(self) -> int:
        """The line number."""
        lines = (line for start, end, line in self.code.co_lines() if start <= self.offset < end)
        return next(lines, None) or self.code.co_firstlineno

    @property
    def is_call(self) -> bool:
        """Whether the instruction calls a function, rather than applying an operator."""
        return bytecode.is_call(self.code, self.offset)

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


# Each instruction is read once. It has a site, unless it is a library's, and its value may have a
# place in what its function returns. The key is the instruction's address, as hashing a code
# object is slow. No two code objects share one, and the entry keeps its own from being reused.
_known: dict[int | tuple[int, Path], tuple[Site | None, Path | None, CodeType]] = {}
_final: dict[int, Site] = {}  # those of the sites that need no look at the function's callers


def _read(
    code: CodeType, offset: int, path: Path = ()
) -> tuple[Site | None, Path | None, CodeType]:
    key = (id(code) + offset, path) if path else id(code) + offset
    entry = _known.get(key)
    if entry is None:
        entry = None, None, code
        if not is_library(code):
            name, returned = bytecode.destination(code, offset, path)
            entry = Site(code, offset, name), returned, code
        if len(_known) > _MOST_SITES:
            _final.clear()
            _known.clear()
        _known[key] = entry
        if entry[0] and entry[1] is None and type(key) is int:
            _final[key] = entry[0]
    return entry


def resolved(site: Site | tuple[CodeType, int] | None) -> Site | None:
    """A site in full. Under a transform, a vertex has only a code object and an offset.

    None where that is in a library.
    """
    return _read(*site)[0] if type(site) is tuple else site  # type: ignore[return-value]


def locate(frame: FrameType) -> Site:
    """The site of the value that `frame` is computing now, with the name for a picture."""
    return _final.get(id(frame.f_code) + frame.f_lasti) or _locate_among_callers(frame)


def _locate_among_callers(frame: FrameType) -> Site:
    """The outermost variable that receives a value gives its name.

    What a library computes on its way gets the user's line and no name.
    """
    site, returned, _ = _read(frame.f_code, frame.f_lasti)
    if site is None:
        frame = user_frame(frame)
        return Site(frame.f_code, frame.f_lasti)
    name, caller = site.name, frame.f_back
    while returned is not None and caller is not None:
        outer, returned, _ = _read(caller.f_code, caller.f_lasti, returned)
        name, caller = (outer and outer.name) or name, caller.f_back
    return site if name is site.name else Site(site.code, site.offset, name)


def is_library(code: CodeType) -> bool:
    """Whether `code` is microgrid's, NumPy's, SciPy's or pandas', rather than the user's."""
    return code.co_filename.startswith(_LIBRARIES)


def user_frame(frame: FrameType) -> FrameType:
    """The innermost frame of the user's, from `frame` outward."""
    while frame.f_code.co_filename.startswith(_LIBRARIES) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def here() -> Site:
    """The user's current line, for messages."""
    frame = user_frame(sys._getframe(1))
    return Site(frame.f_code, frame.f_lasti)


def warn(warning: Warning) -> None:
    """Warn at the user's current line."""
    frame, level = sys._getframe(), 1
    while is_library(frame.f_code) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
