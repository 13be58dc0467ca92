"""Which variable a value is assigned to, read from bytecode.

Bytecode is there even with no source file, as in the REPL or under `python -c`. Where an
instruction is not understood, the value gets no name.
"""

from __future__ import annotations

import bisect
import dis
import functools
import itertools
from types import CodeType
from typing import Any, NamedTuple

_STORES = {"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"}
LOADS = {"LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"}
_USE_UP = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SPECIAL", "UNPACK", "GET_ITER", "JUMP_BACKWARD")
_PUSH_NOTHING = ("POP_", "STORE_", "JUMP", "NOP", "NOT_TAKEN", "KW_NAMES", "EXTENDED_ARG")

Path = tuple[int, ...]  # where a value sits inside nested tuples


class Step(NamedTuple):
    offset: int
    action: str
    argument: Any
    effect: int


def destination(code: CodeType, offset: int, path: Path) -> tuple[str | None, Path | None]:
    """What becomes of the value at `path` in the result of the instruction at `offset`.

    That is the name it is given, and its place in what the function returns. Either may be None.
    """
    steps, loops = steps_of(code)
    start = index_after(steps, offset)
    # `a, b = map(f, values)` makes every value at one instruction, so none can be told.
    if steps[start - 1].action.startswith("UNPACK"):
        return None, None
    name, returned, end = _follow(steps, start, path)
    # In a loop only the last value leaves the function, and we cannot tell which that is.
    if name is not None and not any(offset in loop for loop in loops):
        returned = _returned_later(steps, end, name)
    return name, returned


def action_at(code: CodeType, offset: int) -> str:
    """The name of the instruction at `offset`."""
    steps = steps_of(code)[0]
    return steps[index_after(steps, offset) - 1].action


def is_call(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` calls a function, rather than applying an operator."""
    return "CALL" in action_at(code, offset)


@functools.lru_cache(maxsize=256)
def has_except(code: CodeType) -> bool:
    """Whether the code has an `except` clause. A `with` or a `finally` does not count."""
    pairs = itertools.pairwise(step.action for step in steps_of(code)[0])
    return any("CHECK_EXC_MATCH" in pair or pair == ("PUSH_EXC_INFO", "POP_TOP") for pair in pairs)


def names_made_with(code: CodeType, *marks: str) -> set[str]:
    """The variables whose assignment has one of these names or instructions in it.

    With the mark "shape", `N, D = x.shape` gives both `N` and `D`.
    """
    names, is_marked, stored = set(), False, False
    for _, action, argument, _ in steps_of(code)[0]:
        ends = (stored and action not in _STORES) or action == "GET_ITER"
        is_marked = (is_marked and not ends) or action in marks or argument in marks
        if (stored := action in _STORES) and is_marked:
            names.add(argument)
    return names


@functools.lru_cache(maxsize=64)
def steps_of(code: CodeType) -> tuple[list[Step], list[range]]:
    """The instructions, in one form for all Python versions, and the offsets inside loops."""
    steps: list[Step] = []
    loops = []
    for instruction in dis.get_instructions(code):
        offset, action, argument = instruction.offset, instruction.opname, instruction.argval
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        action = action.replace("_BORROW", "").replace("_CHECK", "")
        action = action.replace("SMALL_INT", "CONST").replace("COMMON_CONSTANT", "CONST")
        if "JUMP_BACKWARD" in action:
            loops.append(range(argument, offset))
        if action.count("_FAST") == 2:  # two instructions in one
            for half, name in zip(action.split("_")[::2], argument, strict=True):
                steps.append(Step(offset, f"{half}_FAST", name, 1 if half == "LOAD" else -1))
        elif action == "CALL" and steps[-1].action == "PRECALL":  # one instruction in two
            steps[-1] = Step(steps[-1].offset, action, argument, steps[-1].effect + effect)
        else:
            steps.append(Step(offset, action, argument, effect))
    return steps, loops


def index_after(steps: list[Step], offset: int) -> int:
    """The index of the first instruction past `offset`."""
    return bisect.bisect_right(steps, offset, key=lambda step: step.offset)


def _follow(steps: list[Step], index: int, path: Path) -> tuple[str | None, Path | None, int]:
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
            index = index_after(steps, count - 1)
        elif action == "FOR_ITER":  # a comprehension, which from Python 3.12 is inline: skip it
            index, depth = index_after(steps, count - 1), depth + effect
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


def _entry(steps: list[Step], index: int, depth: int) -> str | None:
    """A name for a value that this instruction puts in a dict or list: `W1`, `h[0]` or `h[t]`."""
    _, action, count, _ = steps[index]
    if action == "BUILD_CONST_KEY_MAP" and 0 < depth <= count:
        text = steps[index - 1].argument[count - depth]
        return text if isinstance(text, str) else None
    if action == "BUILD_MAP" and depth < 2 * count and depth % 2 == 0:
        key, holder = pusher(steps, index, depth + 1), None
    elif action == "STORE_SUBSCR" and depth == 2:
        key, holder = pusher(steps, index, 0), pusher(steps, index, 1)
    else:
        return None
    if key and key.action == "LOAD_CONST" and isinstance(key.argument, str):
        return key.argument
    if not (key and holder and holder.action in {*LOADS, "LOAD_ATTR"}):
        return None
    simple = key.action in LOADS or (key.action == "LOAD_CONST" and type(key.argument) is int)
    return f"{holder.argument}[{key.argument}]" if simple else None


def pusher(steps: list[Step], index: int, depth: int) -> Step | None:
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


def _returned_later(steps: list[Step], start: int, name: str) -> Path | None:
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
