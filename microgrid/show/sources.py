"""How the user wrote a plain operand, such as the `h_0` in `h_0 @ W`, read back from bytecode.

A graph holds only the operand's numbers. Its source is a name, a number, or a tuple of a sign or a
function and then its operands: `1 / np.sqrt(d)` is `("/", 1, ("sqrt", "d"))`. Any other constant
or slice is `...`, and what is not understood is None.
"""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any, TypeAlias

from ..bytecode import LOADS, index_after, names_made_with, pusher, steps_of
from ..graph.tape import Vertex
from ..notes import as_written, call_of, title_of
from ..sites import resolved

Source: TypeAlias = Any  # as described above
DEEPEST = 8  # levels of an expression that are read
# The arguments of the instruction BINARY_OP. Each one's in-place form, such as +=, is 13 more.
_SIGNS = {0: "+", 4: "@", 5: "*", 8: "**", 10: "-", 11: "/"}
_SIGNS |= {number + 13: sign for number, sign in _SIGNS.items()} | {26: "[]"}


def sources_of(vertex: Vertex, count: int) -> list[Source]:
    """The source of each of a vertex's `count` operands, or Nones if they cannot be paired up."""
    site, step, title = resolved(vertex.site), as_written(vertex), title_of(vertex)
    found: list[Source] = []
    match site and _source(site.code, index_after(steps_of(site.code)[0], site.offset) - 1):
        case ("[]", array, (",", *key)) | ("[]", array, *key) if title == "getitem":
            found = [array, *(each for each in key if each is not ... and type(each) is not int)]
        case (function, (",", *found), *_) if function == title:  # np.stack([a, b])
            pass
        case (function, *operands) if function in (title, step.op.sign):
            found = operands if call_of(vertex) or not step.params else []
    return found if len(found) == count else [None] * count


def may_be_mask(source: Source, user: Vertex) -> bool:
    """Whether an operand of `user` may be a comparison's result, and not data that equals one."""
    if isinstance(source, str) and (site := resolved(user.site)):
        return source in names_made_with(site.code, "COMPARE_OP")
    return not isinstance(source, tuple) or None in source or "astype" in source


@functools.lru_cache(maxsize=1024)
def _source(code: CodeType, index: int, levels: int = DEEPEST) -> Source:
    """The source of what an instruction leaves on the stack."""
    steps = steps_of(code)[0]
    _, action, argument, _ = steps[index]

    def top(count: int) -> list[Source]:
        made = (pusher(steps, index, depth) if levels else None for depth in range(count)[::-1])
        return [step and _source(code, steps.index(step), levels - 1) for step in made]

    if action in (*LOADS, "LOAD_ATTR", "LOAD_METHOD"):
        return argument
    match action:
        case "LOAD_CONST" | "BUILD_SLICE":
            return argument if action == "LOAD_CONST" and type(argument) in (int, float) else ...
        case "PUSH_NULL":  # from Python 3.13, this lies between a function and its arguments
            return _source(code, index - 1, levels)
        case "UNARY_NEGATIVE":
            return "-", 0, *top(1)
        case "BINARY_OP" | "BINARY_SUBSCR":
            return "[]" if argument is None else _SIGNS.get(argument), *top(2)
        case "BUILD_TUPLE" | "BUILD_LIST":
            return ",", *top(argument)
        case "CALL" | "CALL_KW":  # the names of the keywords lie on top
            return tuple(top(argument + 1 + (action == "CALL_KW"))[: argument + 1])
    return None
