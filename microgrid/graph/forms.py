"""Forms: what is known of a value apart from its numbers, and so how to compute the next one.

Each step of the forward pass has questions to answer. Are the operands floats or arrays? Do their
dtypes agree? Does the result depend on a variable? The answers follow from the operation and the
forms of its operands, so they are worked out once and kept in a table:

    transitions[mul, an active float, a Python number] = (operator.mul, an active float, None)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .operation import CONSTANT, VARIABLE, Array, DType, Operation, Rule

FLOAT64 = np.dtype(np.float64)
MOST_TRANSITIONS = 50_000  # that are remembered. A large program uses a few hundred


@dataclass(frozen=True, slots=True, eq=False)
class Form:
    """Make one with `form_with`. Equal forms are then one object, which is quick to look up."""

    # The value's type, if it is a float or an array of floats. A Python number of either kind has
    # `int` and no dtype, since it adopts the dtype that it meets. Anything else has None.
    type: type | None
    dtype: DType | None
    scalar: bool  # whether it has no axes
    active: bool  # whether it depends on a variable
    kinked: bool  # whether it depends on one through a kink, or through a step with no derivative
    history: Any  # what a subclass of `Transitions` remembers of the formula so far


form_with: Callable[..., Form] = functools.cache(Form)
NUMBER = form_with(int, None, True, False, False, None)
OPAQUE = form_with(None, None, False, False, False, None)

# The function that computes a step, or None if the step must take the general path. Then the form
# of the result. Then None, or a function that may give a stable form to use in the step's place.
Transition: TypeAlias = tuple[Rule | None, Form, Callable[..., Any] | None]


def _form_like(like: Form, kind: type, dtype: DType, scalar: bool) -> Form:
    """The form of a value of this type and dtype, which in all else is `like` another."""
    if not issubclass(kind, float | np.generic | np.ndarray) or dtype.kind != "f":
        return form_with(None, None, scalar, like.active, like.kinked, like.history)
    if scalar:  # a float64 is kept as a Python float, which is several times as fast
        kind = float if dtype == FLOAT64 else dtype.type
    return form_with(kind, dtype, scalar, like.active, like.kinked, like.history)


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
            return None, form_with(kind, dtype, data.scalar, op is VARIABLE, False, None), None

        flows = [op.has_derivative(at) for at, form in enumerate(forms) if form.active]
        kinked = any(form.kinked for form in forms) or not all(flows) or (op.kinked and any(flows))
        result = form_with(None, None, False, any(flows), kinked, None)  # of a type yet to be seen

        types = {form.type for form in forms}
        dtypes = {form.dtype for form in forms if form.dtype is not None}
        if None in types or len(dtypes) != 1 or not op.derivatives:
            return None, result, None
        if op.scalar is None:  # then it expects NumPy's values, which have a shape and a dtype
            return None if float in types else op.forward, result, None
        if types <= {float, int}:
            return op.scalar, form_like(result, float, FLOAT64, True), None
        return (
            op.forward,
            form_like(result, np.ndarray, dtypes.pop(), np.ndarray not in types),
            None,
        )


class _AlwaysGeneral(Transitions):
    def work_out(self, op: Operation, forms: Sequence[Form]) -> Transition:
        return None, OPAQUE, None


ALWAYS_GENERAL = _AlwaysGeneral()  # for a level that has no common path
