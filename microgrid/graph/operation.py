"""The operation record: a forward function, and a derivative for each operand."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from .arrays import FLOAT64, Array, Operand, Rule, Settings, is_on_device, together
from .hooks import hooks
from .node import Handle

if TYPE_CHECKING:
    from ..ops.axes import AxesRule
    from .vertex import Vertex

# Operands of these types, and arrays of these dtypes, need no cleaning.
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
REAL_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQefdg"))


@dataclass(slots=True, eq=False, repr=False)
class Operation:
    """A forward function and one derivative for each operand, all in plain NumPy.

    `derivative(g, out, *operands, **settings)` turns `g`, the gradient of the result `out`, into
    that operand's. It may leave it broadcast. None marks an operand with no gradient, such as an
    index. An operation with no derivatives at all, such as `<`, gives a plain result.
    """

    name: str
    forward: Rule
    derivatives: tuple[Rule | None, ...] = ()
    scalar: Rule | None = None  # `forward` for Python floats. It may raise, and then NumPy steps in
    sparse: Rule | None = None  # the first derivative as a `SparseSum`, where it is mostly zeros
    sign: str = ""  # how Python writes it, if it is an operator such as `+`
    axes: AxesRule | None = None  # how the axes of its operands and its result line up
    elementwise: bool = False  # each entry of the result comes from that entry of each operand
    selects: bool = False  # its derivatives route `g`, and multiply it by no operand
    inline: bool = False  # `forward` is a formula in other operations, and works on nodes too
    joins: bool = False  # any number of operands, and one `derivative(g, position, **settings)`
    promotes: bool = True  # its operands are first brought to one dtype

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __call__(self, *operands: Operand, **settings: object) -> Array:
        """Apply it to nodes, giving a node, or to plain arrays, giving an array."""
        return self.apply(operands, settings, sys._getframe(1))

    def apply(self, operands: Sequence[Operand], settings: Settings, frame: FrameType) -> Array:
        """Hand a call from `frame` to the innermost level that has a node among the operands."""
        level, on_device = None, False
        for operand in operands:
            kind = type(operand)
            if kind in NUMBERS or (kind is ndarray and operand.dtype in REAL_DTYPES):
                continue
            if not isinstance(operand, Handle):
                if is_on_device(operand) and operand.dtype in REAL_DTYPES:
                    on_device = True
                    continue
                cleaned = [hooks.clean(each, self.name) for each in operands]
                return self.apply(cleaned, settings, frame)
            found = operand._vertex.level
            if level is None or found.depth > level.depth:
                level = found
        if level is not None:
            return level.apply(self, operands, settings, frame)
        if self.scalar is not None and len(operands) == 1 and type(operands[0]) is float:
            with contextlib.suppress(ArithmeticError, ValueError):
                return self.scalar(operands[0])
        if self.inline and getattr(operands[0], "dtype", None) is not FLOAT64:  # it is for floats
            operands = [hooks.floating(operand, self.name) for operand in operands]
        if on_device:
            return hooks.on_device(self, operands, settings)
        return self.compute(operands, settings)

    def compute(self, operands: Sequence[Operand], settings: Settings) -> Array:
        """Run `forward` on plain values."""
        try:
            return self.forward(*operands, **settings) if settings else self.forward(*operands)
        except (ValueError, IndexError, TypeError) as error:
            raise hooks.explain(error, self, operands)  # noqa: B904

    def has_derivative(self, position: int) -> bool:
        """Whether a gradient flows to the operand at `position`."""
        rules = self.derivatives
        return self.joins or (position < len(rules) and rules[position] is not None)

    def derive(self, vertex: Vertex, position: int, g: Operand) -> Operand:
        """What `g`, the gradient of `vertex`, gives its operand at `position`, still broadcast."""
        if self.joins:
            return self.derivatives[0](g, position, **vertex.settings)  # type: ignore[misc]
        rule: Rule = self.derivatives[position]  # type: ignore[assignment]
        try:
            return rule(g, vertex.value, *vertex.operands, **vertex.settings)
        except TypeError:  # CuPy refuses an array that is on the host, such as a constant
            moved = together(g, vertex.value, *vertex.operands, numbers=True)
            if not any(map(is_on_device, moved)):
                raise
        return rule(*moved, **vertex.settings)


# The two kinds of vertex that a graph begins with.
VARIABLE = Operation("variable", lambda value: value)
CONSTANT = Operation("constant", lambda value: value)
