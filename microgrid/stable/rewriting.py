"""Looking a step up in the table as the graph is built, and putting its stable form there."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from operator import attrgetter

import numpy as np

from ..arraylike.operands import floating
from ..graph.arrays import Array, Rule
from ..graph.node import Handle
from ..graph.operation import Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import add, positive, power, sqrt
from ..ops.exponential import exp2, log, log2, log10
from ..origins.ground import GROUND
from ..origins.notes import notes_of
from ..origins.quiet import quietly
from .chains import spellings
from .matching import MOST_MOVES, MOVES, base_of, operand_of, widened
from .table import CHAINS, RULES

_is_active = attrgetter("active")
_POWERS = power, exp2
_BASES = {log2: 2, log10: 10}
ROUNDING = 4  # units in the last place that a form may be off by, for each unit of its exponent


def _index() -> dict[Operation, dict[tuple[int, Operation], list[Rule]]]:
    """By operation, and by an input's position and operation: the rules to try if no chain fits."""
    index: dict[Operation, dict[tuple[int, Operation], list[Rule]]] = defaultdict(dict)
    for outer, inner, *_ in CHAINS.forms:
        for (op, position), (each, _) in itertools.product(spellings(outer), spellings(inner)):
            index[op][position, each] = []
    for op, place, inners, rule in RULES:
        for key in itertools.product((0, 1) if place is None else (place,), inners):
            index[op].setdefault(key, []).append(rule)
    return dict(index) | dict.fromkeys(_BASES, index[log])


_INDEX = _index()
_ORDER = {rule: at for at, (*_, rule) in enumerate(RULES)}
TRIGGERS = {op: MOVES.union(inner for _, inner in rules) for op, rules in _INDEX.items()}


def stabilise(step: Vertex) -> Vertex | None:
    """A stable form of `step`, which has not been computed yet, or None if the table has none."""
    if step.op is add and None not in step.inputs and all(map(_is_active, step.inputs)):
        return None  # the commonest step that gets here, and every form of a sum has a number in it
    index, rules = _INDEX[step.op], None
    for position, source in enumerate(step.inputs):
        moves = 0
        while source is not None and source.op in MOVES and moves < MOST_MOVES:
            source, moves = source.inputs[0], moves + 1
        if source is not None and (found := index.get((position, source.op))) is not None:
            rules = found if rules is None else sorted({*rules, *found}, key=_ORDER.__getitem__)
    if rules is None:
        return None
    # A transform has switched NumPy's warnings off already.
    return quietly(_rewrite, step, rules) if step.level is GROUND else _rewrite(step, rules)


def _rewrite(step: Vertex, rules: list[Rule]) -> Vertex | None:
    result = CHAINS.stable_form(step, log if step.op in _BASES else None)
    for rule in rules if result is None else ():
        result = rule(*[operand_of(step, at) for at in range(len(step.inputs))])
        if result is not None:
            break
    if not isinstance(result, Handle) or result._vertex.level is not step.level:
        return None
    return _in_place_of(step, result / math.log(_BASES[step.op]) if step.op in _BASES else result)  # type: ignore[operator]


def _in_place_of(step: Vertex, result: Array) -> Vertex:
    """Make `result` stand for `step`: its shape and dtype, its site, and a note of what it was."""
    first, last = step.operands[0], step.operands[-1]
    if first is not last and hasattr(first, "dtype") and hasattr(last, "dtype"):
        result = widened(result, np.broadcast_shapes(first.shape, last.shape), first.dtype)
    stable = result._vertex
    if stable.age > step.age:  # it was there before, and has a meaning of its own
        stable = positive(result)._vertex
    notes = notes_of(stable)
    notes.written, notes.call, stable.site = step, None, step.site
    if step.op in _BASES or step.op in (power, sqrt) or _has_another_base(step):
        _keep_written_digits(step, stable)
    step.value = stable.value
    return stable


def _has_another_base(step: Vertex) -> bool:
    """Whether a power such as `2 ** z` is an input of `step`, or an input of one."""
    for source in filter(None, step.inputs):
        for each in source, *source.inputs:
            if each and each.op in _POWERS and base_of(each):
                return True
    return False


def _keep_written_digits(step: Vertex, stable: Vertex) -> None:
    """A form that goes through `log(2)` rounds where `2**3 - 1` does not. So keep the value as
    written wherever the two differ by no more than that rounding."""
    if any(isinstance(value, Handle) for value in (stable.value, *step.operands)):
        return
    written, value = step.op.forward(*step.operands), np.asarray(stable.value)
    units = ROUNDING * (1 + np.abs(np.log(np.abs(value))))
    close = np.abs(written - value) <= units * np.finfo(value.dtype).eps * np.abs(value)
    stable.value = floating(np.where(close, written, value).astype(value.dtype), step.op.name)
