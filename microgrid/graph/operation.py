"""An operation: a forward function, and one derivative for each operand."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from sys import _getframe
from typing import Any, TypeAlias

import numpy as np

# One line of NumPy runs on arrays, on scalars and on tracers, through NumPy's dispatch. NumPy's
# stubs cannot express that, so these two names inform the reader and not the type checker.
Array: TypeAlias = Any  # has a shape and a dtype: an array, a NumPy scalar, or a tracer
Operand: TypeAlias = Any  # an `Array`, or a Python number

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Params: TypeAlias = dict[str, Any]  # an operation's arguments that are not arrays, as `axis` is
Rule: TypeAlias = Callable[..., Array]

NO_PARAMS: Params = {}


class Kinks(IntEnum):
    """The kinks behind a value, such as that of `abs` at 0. At a tie, two of them may clash."""

    NONE = 0
    PAST = 1  # none can meet the next, as a step such as `@` has since mixed the entries
    ONE = 2  # the next may meet this one, as in `relu(2 * relu(z))`
    SEVERAL = 3  # they may have met, and so the careful pass must look


@dataclass(slots=True, eq=False, repr=False)
class Operation:
    """A forward function and one derivative for each operand, all in plain NumPy.

    A derivative is a vector-Jacobian product. `derivative(g, out, *operands, **params)` turns `g`,
    the cotangent of the result `out`, into that operand's, and may leave it broadcast. None marks
    an operand with no derivative, such as an index. An operation with no derivatives at all, such
    as `<`, gives a plain result.
    """

    name: str
    forward: Rule
    derivatives: tuple[Rule | None, ...] = ()
    scalar: Rule | None = None  # `forward` for Python floats. It may raise, and then NumPy steps in
    sparse: Rule | None = None  # the first derivative as a `SparseSum`, where it is mostly zeros
    joins: bool = False  # any number of operands, and one `derivative(g, position, **params)`
    kinks: Kinks = Kinks.NONE  # its own, at which its slope is a matter of convention

    # The rest describe it to the layers that draw, batch and compile a graph.
    sign: str = ""  # how Python writes it, if it is an operator such as `+`
    elementwise: bool = False  # each entry of the result comes from that entry of each operand
    selects: bool = False  # its derivatives route `g`, and multiply it by no operand
    inline: bool = False  # `forward` is a formula in other operations, and works on tracers too
    promotes: bool = True  # its operands are first brought to one dtype
    axes: Callable[..., Any] | None = None  # how the axes of its operands and its result line up

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __call__(self, *operands: Operand, **params: object) -> Array:
        """Apply it to tracers, giving a tracer, or to plain data, giving plain data."""
        for operand in operands:
            if hasattr(operand, "_vertex"):
                return operand._apply(self, operands, params, _getframe(1))
        return self.compute(operands, params)

    def compute(self, operands: Sequence[Operand], params: Params) -> Array:
        """Its result on plain data."""
        return self.forward(*operands, **params)

    def has_derivative(self, position: int) -> bool:
        """Whether a cotangent flows to the operand at `position`."""
        rules = self.derivatives
        return self.joins or (position < len(rules) and rules[position] is not None)


# The two kinds of leaf that a graph begins with.
VARIABLE = Operation("variable", lambda value: value)
CONSTANT = Operation("constant", lambda value: value)


def _operator(name: str, sign: str, forward: Rule, scalar: Rule, *derivatives: Rule) -> Operation:
    return Operation(name, forward, derivatives, scalar, sign=sign, elementwise=True)


add = _operator("add", "+", np.add, operator.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
sub = _operator(
    "sub", "-", np.subtract, operator.sub, lambda g, out, x, y: g, lambda g, out, x, y: -g
)
mul = _operator(
    "mul", "*", np.multiply, operator.mul, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x
)
div = _operator(
    "div",
    "/",
    np.divide,
    operator.truediv,
    lambda g, out, x, y: g / y,
    lambda g, out, x, y: -g * (out / y),  # not x / y**2, which overflows sooner
)
neg = _operator("neg", "-", np.negative, operator.neg, lambda g, out, x: -g)
