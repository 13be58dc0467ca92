"""Whether anything else refers to an array. This is the only file that reads reference counts.

NumPy offers no other way to know. Counts differ between Pythons, so each is measured here on a
case whose answer is known. Where they leave any doubt, the answer is the safe one: it is shared.

Two things make a count differ from the number of holders:

- Up to Python 3.12, a debugger or a call of `locals()` leaves a snapshot of a function's variables
  in its frame. That is counted, though it is no holder.
- From Python 3.14, a local variable may be borrowed, for the interpreter's stack or as the argument
  of a call. A borrowed reference is not counted.
"""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..graph.tape import Tracer


def count_in(holder: Sequence[object]) -> int:
    """The references to `holder[0]`."""
    return sys.getrefcount(holder[0])


def is_only_in(holder: list[np.ndarray]) -> bool:
    """Whether the list alone refers to its one entry. A view would refer to it too."""
    return count_in(holder) <= _ONLY_IN_A_LIST


class _Probe:
    """`plain += _Probe()` gives the references to `plain` at that moment."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, out: tuple) -> int:
        return count_in(out)


_probed: list = [np.zeros(1)]
_ONLY_IN_A_LIST = count_in(_probed)
_probed[0] += _Probe()  # an entry of a list is never borrowed, and is in no snapshot
_SOLE_OWNER: int = _probed[0]


def may_rebind(references: int, array: np.ndarray, frame: FrameType) -> bool:
    """Whether `frame` is at `array += node`, on an array that no other name or view can see.

    A plain array cannot hold a node. If nothing else sees it, its name can take a new node instead.
    """
    update = _updates(frame.f_code).get(frame.f_lasti)
    if update is None or array.base is not None:
        return False
    if sys.version_info < (3, 13) and references > _SOLE_OWNER:
        references -= _in_snapshots(array, update.name, frame)
    if sys.version_info >= (3, 14) and update.store.startswith("STORE_FAST"):
        # The variable may itself be borrowed, and then a variable of some caller is the owner.
        lenders = (value for each in _outward(frame.f_back) for value in [*each.f_locals.values()])
        if any(value is array for value in lenders):
            return False
    if references + update.borrowed > _SOLE_OWNER:
        return False
    is_variable = update.store not in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
    return is_variable or any(_replaces(each, update, array) for each in _reachable(frame))


class _Update(NamedTuple):
    """A statement such as `total += x`."""

    borrowed: bool  # whether the stack has borrowed `total`
    store: str  # the instruction that stores the result
    name: str  # the variable or attribute that it is stored in


@functools.lru_cache(maxsize=256)
def _updates(code: CodeType) -> dict[int, _Update]:
    """The updates in place, by the offsets of their operators."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    updates = {}
    stack: list[bool] = []  # for each entry of the interpreter's stack, whether it is borrowed
    after_jump: dict[int, list[bool]] = {}
    reached = -1
    for index, step in enumerate(steps):
        # A jump may land on a prefix of this instruction, which was left out above.
        for offset in range(reached + 1, step.offset + 1):
            stack = after_jump.get(offset, stack)
        reached = step.offset
        if step.opname == "BINARY_OP" and step.argrepr.endswith("="):
            borrowed = len(stack) < 2 or stack[-2]
            store = next(each for each in steps[index:] if "STORE" in each.opname)
            updates[step.offset] = _Update(borrowed, store.opname, store.argrepr.split(",")[0])
        if step.opcode in dis.hasjrel:
            after_jump[step.argval] = _after(step, stack, jump=True)
        stack = _after(step, stack, jump=False)
    return updates


def _after(step: dis.Instruction, stack: list[bool], jump: bool) -> list[bool]:
    """The stack once `step` has run."""
    effect, borrowed = dis.stack_effect(step.opcode, step.arg, jump=jump), "BORROW" in step.opname
    if effect > 0:
        return stack + [borrowed] * effect
    stack = stack[: effect or None]
    return [*stack[:-1], borrowed] if "LOAD" in step.opname else stack  # a store and a load in one


def _in_snapshots(array: np.ndarray, name: str, frame: FrameType) -> int:
    """How many of the references to `array` were in snapshots of the variable `name`'s frames."""
    before, entries = sys.getrefcount(array), 0
    for each in _outward(frame):
        if each is frame or name in each.f_code.co_cellvars + each.f_code.co_freevars:
            snapshot = each.f_locals  # which this brings up to date
            is_function = each.f_code.co_flags & inspect.CO_OPTIMIZED
            if is_function and id(snapshot) not in map(id, snapshot.values()):  # nor kept by it
                entries += snapshot.get(name) is array
    return entries - (sys.getrefcount(array) - before)


def _replaces(owner: Any, update: _Update, array: np.ndarray) -> bool:
    """Whether `owner` holds the array in the very place that the update will store to.

    `self.total += x` can also read a class's array or a property's, and leave that as it was.
    """
    kind = type(owner)
    if update.store != "STORE_ATTR":
        entries = dict.values(owner) if issubclass(kind, dict) else owner
        return issubclass(kind, dict | list) and id(array) in map(id, entries)
    if inspect.ismemberdescriptor(getattr(kind, update.name, None)):  # a slot
        return getattr(owner, update.name, None) is array
    has_dict = kind.__dictoffset__ and not issubclass(kind, type)
    return bool(has_dict) and vars(owner).get(update.name) is array


def _reachable(frame: FrameType) -> Iterator[object]:
    """What the frame's variables hold, nearest first, but not through code or a custom mapping."""
    found = [*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)]
    seen: set[int] = set()
    while found:
        yield from found
        onward = [each for each in found if id(each) not in seen and _is_container(type(each))]
        seen.update(map(id, onward))
        found = [x for x in gc.get_referents(*onward) if type(x) not in (float, int, str)]


def _is_container(kind: type) -> bool:
    if issubclass(kind, dict | list | tuple):
        return True
    return not issubclass(kind, type | FunctionType | ModuleType | FrameType | Mapping | Tracer)


def _outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
