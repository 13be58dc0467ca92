"""Forms: what is known of a value apart from its numbers, and so how to compute the next one.

Each step of the forward pass has questions to answer. Are the operands floats or arrays? Do their
dtypes agree? Does the result depend on a variable? The answers follow from the operation and the
forms of its operands, so they are worked out once and kept in a table:

    transitions[mul, an active float, a Python number] = (operator.mul, an active float, (0,), None)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .operation import CONSTANT, VARIABLE, Array, DType, Kinks, Operation, Rule

FLOAT64 = np.dtype(np.float64)
MOST_TRANSITIONS = 50_000  # that are remembered. A large program uses a few hundred


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """Make one with `form_with`. Equal forms are then one object, which is quick to look up."""

    # The value's type, if it is a float or an array of floats. A Python number of either kind has
    # `int` and no dtype, since it adopts the dtype that it meets. A tracer of an outer level has
    # only a dtype, and anything else has neither.
    type: type | None
    dtype: DType | None
    scalar: bool  # whether it has no axes
    active: bool  # whether it depends on a variable
    kinks: Kinks
    history: Any  # what a subclass of `Transitions` remembers of the formula so far


form_with: Callable[..., Form] = functools.cache(Form)
NUMBER = form_with(int, None, True, False, Kinks.NONE, None)
OPAQUE = form_with(None, None, False, False, Kinks.NONE, None)

Flows: TypeAlias = tuple[int, ...]  # the positions of the operands that a cotangent flows back to

# Four things are known of a step: the function that computes it, or None if it must take the
# general path; the form of its result; its flows; and None, or a function that may give a stable
# form to use in its place.
Transition: TypeAlias = tuple[Rule | None, Form, Flows, Callable[..., Any] | None]


def flows_of(op: Operation, forms: Sequence[Form]) -> Flows:
    """The positions of the operands that depend on a variable, and have a derivative."""
    return tuple(at for at, form in enumerate(forms) if form.active and op.has_derivative(at))


def _kinks_after(op: Operation, forms: Sequence[Form], flows: Flows) -> Kinks:
    """The kinks behind a result. A step that cuts a gradient off may jump, as `sign` does."""
    before, *others = [form.kinks for form in forms if form.kinks] or [Kinks.NONE]
    if others or (before and op.joins) or sum(form.active for form in forms) > len(flows):
        return Kinks.SEVERAL
    if op.kinks and flows:
        apart = not before or (before is Kinks.PAST and len(flows) == 1)
        return op.kinks if apart else Kinks.SEVERAL
    return Kinks.PAST if before is Kinks.ONE and not op.elementwise else before


def _form_like(like: Form, kind: type, dtype: DType, scalar: bool) -> Form:
    """The form of a value of this type and dtype, which in all else is `like` another."""
    if not issubclass(kind, float | np.generic | np.ndarray) or dtype.kind != "f":
        known = dtype if hasattr(kind, "_vertex") and dtype.kind == "f" else None
        return form_with(None, known, scalar, like.active, like.kinks, like.history)
    if scalar:  # a float64 is kept as a Python float, which is several times as fast
        kind = float if dtype == FLOAT64 else dtype.type
    return form_with(kind, dtype, scalar, like.active, like.kinks, like.history)


form_like: Callable[[Form, type, DType, bool], Form] = functools.cache(_form_like)


class Transitions(dict[tuple[Any, ...], Transition]):
    """The table, by `(operation, *the operands' forms)`. It fills as it is used."""

    def __init__(self) -> None:
        self.numbers: dict[float, Form] = {}  # Python numbers that have a form of their own

    def __missing__(self, key: tuple[Any, ...]) -> Transition:
        if len(self) > MOST_TRANSITIONS:
            self.clear()
        transition = self[key] = self.work_out(key[0], key[1:])
        return transition

    def form_of(self, data: Array) -> Form:
        """The form of an array or a NumPy scalar that has no vertex."""
        return form_like(OPAQUE, type(data), data.dtype, not data.shape)

    def work_out(self, op: Operation, forms: Sequence[Form]) -> Transition:
        """The transition for `op` of operands with these forms."""
        if op is VARIABLE or op is CONSTANT:
            (data,) = forms
            kind, dtype = (float, FLOAT64) if data.type is int else (data.type, data.dtype)
            form = form_with(kind, dtype, data.scalar, op is VARIABLE, Kinks.NONE, None)
            return None, form, (), None

        flows = flows_of(op, forms)
        result = form_with(None, None, False, bool(flows), _kinks_after(op, forms, flows), None)

        types = {form.type for form in forms}
        dtypes = {form.dtype for form in forms if form.dtype is not None}
        if len(dtypes) != 1 or not op.derivatives:
            return None, result, flows, None
        if None in types:  # it keeps the dtype if the unusual operands are all tracers
            nested = float not in types and all(form.type or form.dtype for form in forms)
            return None, replace(result, dtype=dtypes.pop() if nested else None), flows, None
        if op.scalar is None:  # then it expects NumPy's values, and its result is yet to be seen
            return None if float in types else op.forward, result, flows, None
        if types <= {float, int}:
            return op.scalar, form_like(result, float, FLOAT64, True), flows, None
        scalar = np.ndarray not in types
        return op.forward, form_like(result, np.ndarray, dtypes.pop(), scalar), flows, None


class _AlwaysGeneral(Transitions):
    def work_out(self, op: Operation, forms: Sequence[Form]) -> Transition:
        return None, OPAQUE, (), None


ALWAYS_GENERAL = _AlwaysGeneral()  # for a level that has no common path
