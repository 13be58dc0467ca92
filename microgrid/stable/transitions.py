"""The table of stable forms, as transitions of the forward pass.

Each vertex's form holds a short history, which says how far it has come along any row. Take
`a = 1 / (1 + np.exp(-z))`:

    -z            (neg)
    np.exp(_)     (exp, neg) and (exp)
    1 + _         (1 + x, exp, neg), (1 + x, exp) and (1 + x)
    1 / _         (1 / x, 1 + x, exp, neg), which is a whole row: compute sigmoid(z) instead

The next history follows from the operation and its operands' histories. So it is worked out once,
and after that a step costs one lookup, whether or not it has a stable form.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy import ndarray

from ..arrays.operands import floating
from ..graph.backward import ancestors
from ..graph.forms import NUMBER, OPAQUE, Form, Transition, Transitions, form_like, form_with
from ..graph.operation import (
    CONSTANT,
    NO_PARAMS,
    VARIABLE,
    Array,
    Operand,
    Operation,
    Rule,
    add,
    div,
    mul,
    sub,
)
from ..graph.tape import Inputs, Tape, Tracer, Vertex, node_at, quietly, shape_of, vertex_of
from ..ops.elementwise import positive, power, sinh, sqrt
from ..ops.exponential import exp, exp2, expm1, log, log2, log10, tanh
from ..ops.reducing import softmax
from ..ops.statistics import cumprod, prod
from .matching import (
    HALF,
    HALF_PLUS,
    MINUS_ONE,
    MOST_MOVES,
    MOVES,
    ONE_MINUS,
    ONE_OVER,
    ONE_PLUS,
    SQUARE,
    Chain,
    History,
    Link,
    base_of,
    history_of,
    operand_under,
    widened,
)
from .scaling import EXPONENTIALS, FOLLOWED
from .table import CHAINS, JOINS, LONG_PRODUCT, PROBABILITIES, RULES, WATCHED

ROUNDING = 4  # units in the last place that a form may be off by, for each unit of its exponent

DEEP_JOIN = 4  # joins of joins, as a loop makes. From this depth on they are left as they are

_ADDED = {1: ONE_PLUS, -1: MINUS_ONE, 0.5: HALF_PLUS}
# The link that an operation is, by the position and the value of its constant operand.
_WITH_A_NUMBER: dict[tuple[Operation, int, float | None], Link] = {
    **{(add, at, number): link for number, link in _ADDED.items() for at in (0, 1)},
    **{(sub, 0, 1): ONE_MINUS, (sub, 1, 1): MINUS_ONE, (mul, 0, 0.5): HALF, (mul, 1, 0.5): HALF},
    **{(div, 0, 1): ONE_OVER, (div, 1, 2): HALF},
    **{(power, 1, -1): ONE_OVER, (power, 1, 2): SQUARE, (power, 1, 0.5): sqrt},
}
_NOTABLE = {number: History(number) for _, _, number in _WITH_A_NUMBER if number}
_BASES = {log2: 2, log10: 10}
_WIDE_RANGING = EXPONENTIALS | {prod, cumprod, expm1, sinh}


class StableTransitions(Transitions):
    """Transitions that keep histories. If `quiet`, each step turns NumPy's warnings off itself."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.numbers = {number: _with(NUMBER, history) for number, history in _NOTABLE.items()}

    def form_of(self, data: Array) -> Form:
        form = form_like(OPAQUE, type(data), data.dtype, not data.ndim)
        # The 1 of a formula may be an array of ones.
        if issubclass(type(data), (ndarray, np.generic)) and data.size and not data.dtype.hasobject:
            first = data.item(0)
            if first in _NOTABLE and first == data.item(-1) and not np.count_nonzero(data != first):
                return _with(form, _NOTABLE[first])
        return form

    def work_out(self, op: Operation, forms: Sequence[Form]) -> Transition:
        compute, form, flows, _ = super().work_out(op, forms)
        if op is VARIABLE or op is CONSTANT:
            is_a_number = op is CONSTANT and form.scalar
            return None, _with(form, forms[0].history if is_a_number else None), (), None
        chains = _chains(op, forms)
        stabilise = _stabiliser(op, forms, chains)
        if self.quiet and not {form.type for form in forms} <= {float, int}:
            compute = compute and partial(quietly, compute)
        if self.quiet and stabilise and (stabilise.func is _rewrite or form.type is not float):
            stabilise = partial(quietly, stabilise)
        return compute, _with(form, _history(op, forms, chains)), flows, stabilise


def _with(form: Form, history: History | None) -> Form:
    return form_with(form.type, form.dtype, form.scalar, form.active, form.kinks, history)


def _link(op: Operation, forms: Sequence[Form]) -> tuple[Link | None, int, bool]:
    """The link that a step is, the position of its `x`, and whether it is that link exactly."""
    if len(forms) == 1:
        return log if op in _BASES else exp if op is exp2 else op, 0, op not in (exp2, *_BASES)
    if op is power and forms[0].type is int:
        return exp, 1, False
    histories = list(map(history_of, forms))
    if op is mul and histories[0].head is histories[1].head is tanh:
        return SQUARE, 0, False
    for at, history in enumerate(histories):
        if link := _WITH_A_NUMBER.get((op, at, history.number)):
            return link, 1 - at, forms[at].type is int
    return None, 0, False


def _chains(op: Operation, forms: Sequence[Form]) -> tuple[Chain, ...]:
    """The chains that a step ends, longest first."""
    if op in MOVES:
        inner = history_of(forms[0]).chains
        return tuple(Chain(c.links, (0, *c.path), False) for c in inner if len(c.path) < MOST_MOVES)
    link, at, exact = _link(op, forms)
    inner = history_of(forms[at]).chains
    if forms[at].active or forms[at].type:  # integers and booleans have no digits to lose
        inner = (*inner, Chain((), (), True))
    chains = (Chain((link, *c.links), (at, *c.path), exact and c.direct) for c in inner if link)
    return tuple(chain for chain in chains if chain.links in WATCHED)


def _history(op: Operation, forms: Sequence[Form], chains: tuple[Chain, ...]) -> History:
    """The history of a step's result."""
    before = list(map(history_of, forms))
    if op in MOVES:
        return before[0]._replace(chains=chains)
    head = exp if op is exp2 or (op is power and forms[0].type is int) else op
    follows = op in FOLLOWED and (op is not power or forms[1].type is int)
    exponential = head in _WIDE_RANGING or (follows and any(each.exponential for each in before))
    factors = min(sum(each.factors for each in before), LONG_PRODUCT) if op is mul else 1
    joins = min(max(each.joins for each in before) + 1, DEEP_JOIN) if op in JOINS else 0
    pieces = [each.head for each in before] if 0 < joins < DEEP_JOIN else [op]
    return History(
        None, head, chains, exponential, factors, joins, any(p in PROBABILITIES for p in pieces)
    )


def _stabiliser(op: Operation, forms: Sequence[Form], chains: Sequence[Chain]) -> partial | None:
    """What gives the stable form of a step, or None if the table has none for it."""
    chains = [chain for chain in chains if chain.links in CHAINS and op not in MOVES]
    if chains and chains[0].direct and type(row := CHAINS[chains[0].links]) is tuple:
        return partial(_substitute, chains[0].path[0], chains[0].path[1:], row[::-1])
    chains = [chain for chain in chains if softmax not in chain.links]  # it is not elementwise
    wanted, histories = log if op in _BASES else op, list(map(history_of, forms))
    rules = [rule for each, applies, rule in RULES if each is wanted and applies(*histories)]
    return partial(_rewrite, chains, rules) if chains or rules else None


def _substitute(
    first: int,
    path: tuple[int, ...],
    row: tuple[Operation, ...],
    tape: Tape,
    op: Operation,
    inputs: Any,
    operands: tuple[Operand, ...],
    frame: FrameType,
) -> Array:
    """Go down `path` to a direct chain's `u`, and apply the operations of its row to that."""
    source = inputs[first]
    for position in path:
        source.bypassed, params, source = True, source.params, source.inputs[position]
    for stable in row:
        transition = tape.transitions[stable, source.form]
        node = tape.apply(stable, (source,), (source.value,), params, transition, frame)
        source = node._vertex
        source.written = None  # the user did not write this step, even if it has a stable form
    source.written = op, inputs, operands
    return node


def _rewrite(
    chains: Sequence[Chain],
    rules: Sequence[Rule],
    tape: Tape,
    op: Operation,
    inputs: Inputs,
    operands: tuple[Operand, ...],
    frame: FrameType,
) -> Array:
    """The stable form of a step from any other chain, or else from a rule, or None."""
    step, result = Vertex(op, inputs, operands, NO_PARAMS, None, tape), None
    for chain in chains:
        if result is None and (u := operand_under(step, chain)) is not None:
            row = CHAINS[chain.links]
            result = row(u) if callable(row) else functools.reduce(_applied, row[::-1], u)
    whole = [node_at(each) if each else operands[at] for at, each in enumerate(inputs)]
    for rule in rules:
        if result is None:
            result = rule(*whole)
    if not isinstance(result, Tracer) or result._vertex.level is not tape:
        return None
    stable = _in_place_of(step, result / math.log(_BASES[op]) if op in _BASES else result)
    for inner in ancestors([stable], lambda each: each.inputs if each.age < step.age else ()):
        if inner.age < step.age:  # the user did not write this step, even if it has a stable form
            inner.written = None
    stable.written, stable.site = (op, inputs, operands), tape.locate(frame)
    return node_at(stable)


def _applied(u: Array, op: Operation) -> Array:
    return op(u)


def _in_place_of(step: Vertex, result: Array) -> Vertex:
    """A new vertex for `result`, with the shape and the dtype that `step` would have had."""
    arrays = [each for each in step.operands if hasattr(each, "dtype")]  # and not Python's numbers
    if arrays and len(step.operands) > 1:
        result = widened(result, np.broadcast_shapes(*map(shape_of, arrays)), arrays[0].dtype)
    stable = vertex_of(result)
    if stable.age > step.age:  # it was there before, and has a meaning of its own
        stable = vertex_of(positive(result))
    if stable.notes:
        stable.notes.call = stable.notes.step = None
    if step.op in _BASES or step.op in (power, sqrt) or _has_another_base(step):
        _keep_written_digits(step, stable)
    return stable


def _has_another_base(step: Vertex) -> bool:
    """Whether a power such as `2 ** z` is an input of `step`, or an input of one."""
    for source in filter(None, step.inputs):
        for each in source, *source.inputs:
            if each and each.op in (power, exp2) and base_of(each):
                return True
    return False


def _keep_written_digits(step: Vertex, stable: Vertex) -> None:
    """A form that goes through `log(2)` rounds where `2**3 - 1` does not. So keep the value as
    written wherever the two differ by no more than that rounding."""
    if any(isinstance(value, Tracer) for value in (stable.value, *step.operands)):
        return
    written, value = step.op.forward(*step.operands), np.asarray(stable.value)
    units = ROUNDING * (1 + np.abs(np.log(np.abs(value))))
    close = np.abs(written - value) <= units * np.finfo(value.dtype).eps * np.abs(value)
    stable.value = floating(np.where(close, written, value).astype(value.dtype), step.op.name)
