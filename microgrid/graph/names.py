"""Where in the user's code a node was made, and which variable it was assigned to.

Both are read from bytecode, so they work with no source file (the REPL, `python -c`).
Each call site is read once.
"""

from __future__ import annotations

import bisect
import dis
import functools
import os
import sys
import warnings
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "pandas", ""),
    os.path.join(os.path.dirname(os.path.dirname(np.__file__)), "scipy", ""),
    "<microgrid ",  # the compiler's programs
)
_STORES = {"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"}
_LOADS = {"LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"}
_USE_UP = ("LOAD_ATTR", "LOAD_METHOD", "UNPACK", "FOR_ITER", "JUMP_BACKWARD")
_PUSH_NOTHING = ("POP_", "STORE_", "JUMP", "NOP", "NOT_TAKEN", "KW_NAMES", "EXTENDED_ARG")

_new = tuple.__new__  # makes a Site in a third of the time

Path = tuple[int, ...]  # where a value sits inside nested tuples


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
        steps = _read(self.code)[0]
        return "CALL" in steps[_after(steps, self.offset) - 1].action

    def __reduce__(self) -> Any:
        return _site_at, (self.code.co_filename, self.line, self.name)  # code cannot be pickled

    def __str__(self) -> str:
        return f"{os.path.basename(self.code.co_filename)}:{self.line}"


def _site_at(file: str, line: int, name: str | None) -> Site:
    return Site(compile("", file, "exec").replace(co_firstlineno=line), -1, name)


class _Step(NamedTuple):
    offset: int
    action: str
    argument: Any
    effect: int


# Keyed by the instruction's address, as hashing a code object is slow. A code object holds its
# bytecode, so no two share an address, and the Site inside keeps it from being reused.
_fates: dict[int | tuple[int, Path], tuple[Site, Path | None, bool]] = {}


def locate(frame: FrameType) -> Site:
    """The site of the value that `frame` is computing now.

    The outermost variable that receives it gives the name. What a library computes on its way
    gets the user's line and no name.
    """
    site, returned, library = _fates.get(id(frame.f_code) + frame.f_lasti) or _fate(frame, ())
    if library:
        frame = user_frame(frame)
        return _new(Site, (frame.f_code, frame.f_lasti, None))
    if returned is None:
        return site
    name = site.name
    while returned is not None and frame.f_back is not None:
        frame = frame.f_back
        outer, returned, _ = _fate(frame, returned)
        name = outer.name or name
    return site if name is site.name else _new(Site, (site.code, site.offset, name))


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


def _fate(frame: FrameType, path: Path) -> tuple[Site, Path | None, bool]:
    """The site, where its value sits in what the function returns, and if it is a library's."""
    code, offset = frame.f_code, frame.f_lasti
    key = (id(code) + offset, path) if path else id(code) + offset
    fate = _fates.get(key)
    if fate is None:
        name, returned = None, None
        if not is_library(code):
            steps, loops = _read(code)
            start = _after(steps, offset)
            # `a, b = map(f, values)` makes every value at one instruction, so none can be told.
            if not steps[start - 1].action.startswith("UNPACK"):
                name, returned, end = _follow(steps, start, path)
            # In a loop only the last value leaves the function, and we cannot tell which that is.
            if name is not None and not any(offset in loop for loop in loops):
                returned = _returned_later(steps, end, name)
        if len(_fates) > 50_000:
            _fates.clear()
        fate = _fates[key] = Site(code, offset, name), returned, is_library(code)
    return fate


@functools.lru_cache(maxsize=64)
def _read(code: CodeType) -> tuple[list[_Step], list[range]]:
    """The instructions, in one form for all Python versions, and the offsets inside loops."""
    steps: list[_Step] = []
    loops = []
    for instruction in dis.get_instructions(code):
        offset, action, argument = instruction.offset, instruction.opname, instruction.argval
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        action = action.replace("_BORROW", "").replace("_CHECK", "").replace("SMALL_INT", "CONST")
        if "JUMP_BACKWARD" in action:
            loops.append(range(argument, offset))
        if action.count("_FAST") == 2:  # two instructions in one
            for half, name in zip(action.split("_")[::2], argument, strict=True):
                steps.append(_Step(offset, f"{half}_FAST", name, 1 if half == "LOAD" else -1))
        elif action == "CALL" and steps[-1].action == "PRECALL":  # one instruction in two
            steps[-1] = _Step(steps[-1].offset, action, argument, steps[-1].effect + effect)
        else:
            steps.append(_Step(offset, action, argument, effect))
    return steps, loops


def _after(steps: list[_Step], offset: int) -> int:
    """The index of the first instruction past `offset`."""
    return bisect.bisect_right(steps, offset, key=lambda step: step.offset)


def _follow(steps: list[_Step], index: int, path: Path) -> tuple[str | None, Path | None, int]:
    """Follow the value on top of the stack until it is stored, returned or used up."""
    depth = 0
    while index < len(steps):
        _, action, argument, effect = steps[index]
        count = argument if isinstance(argument, int) else 0
        index += 1
        if (action in _STORES and depth == 0) or (action == "STORE_ATTR" and depth == 1):
            usable = not path and argument != "_" and argument.isidentifier()
            return argument if usable else None, None, index
        if not path and (entry := _entry(steps, index - 1, depth)):
            return entry, None, index
        if action == "RETURN_VALUE":
            return None, path if depth == 0 else None, index
        if action == "JUMP_FORWARD":
            index = _after(steps, count - 1)
        elif action == "SWAP":
            depth = {0: count - 1, count - 1: 0}.get(depth, depth)
        elif action == "COPY" and depth == count - 1:
            depth = 0
        elif action in ("BUILD_TUPLE", "BUILD_LIST") and depth < count:
            depth, path = 0, (count - 1 - depth, *path)
        elif action == "UNPACK_SEQUENCE" and depth == 0 and path:
            depth, path = path[0], path[1:]
        elif action == "UNPACK_EX" and depth == 0 and path and path[0] < count % 256:
            depth, path = path[0], path[1:]  # one of those before the star
        elif depth == 0 and action.startswith(_USE_UP):
            break
        else:
            depth += effect
            if depth < (0 if action.startswith(_PUSH_NOTHING) else 1):
                break
    return None, None, index


def _entry(steps: list[_Step], index: int, depth: int) -> str | None:
    """A name for a value that this instruction puts in a dict or list: `W1`, `h[0]` or `h[t]`."""
    _, action, count, _ = steps[index]
    if action == "BUILD_CONST_KEY_MAP" and 0 < depth <= count:
        text = steps[index - 1].argument[count - depth]
        return text if isinstance(text, str) else None
    if action == "BUILD_MAP" and depth < 2 * count and depth % 2 == 0:
        key, holder = _pusher(steps, index, depth + 1), None
    elif action == "STORE_SUBSCR" and depth == 2:
        key, holder = _pusher(steps, index, 0), _pusher(steps, index, 1)
    else:
        return None
    if key and key.action == "LOAD_CONST" and isinstance(key.argument, str):
        return key.argument
    if not (key and holder and holder.action in {*_LOADS, "LOAD_ATTR"}):
        return None
    simple = key.action in _LOADS or (key.action == "LOAD_CONST" and type(key.argument) is int)
    return f"{holder.argument}[{key.argument}]" if simple else None


def _pusher(steps: list[_Step], index: int, depth: int) -> _Step | None:
    """The instruction that made what lies `depth` down the stack as `steps[index]` begins."""
    for step in reversed(steps[max(index - 500, 0) : index]):
        if step.action == "SWAP":
            depth = {0: step.argument - 1, step.argument - 1: 0}.get(depth, depth)
        elif step.action == "COPY" and depth == 0:
            depth = step.argument - 1
        elif "JUMP" in step.action or depth < 0:
            break
        elif depth == 0 and not step.action.startswith(_PUSH_NOTHING):
            return step
        else:
            depth -= step.effect
    return None


def _returned_later(steps: list[_Step], start: int, name: str) -> Path | None:
    """Where the variable `name` sits in what is returned, unless it is assigned again first."""
    for index in range(start, min(start + 2000, len(steps))):
        step = steps[index]
        if step.argument == name and step.action in _STORES:
            break
        if step.argument == name and step.action in ("LOAD_FAST", "LOAD_DEREF"):
            returned = _follow(steps, index + 1, ())[1]
            if returned is not None:
                return returned
    return None
