"""The operation record, and what happens when one is applied to nodes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from .errors import InputError, MicrogridError, OutOfRangeError, UnsupportedError
from .names import here, locate
from .node import Node, node_at
from .operands import NUMBERS, clean, describe, floating, keep
from .vertex import FLOAT64, NO_SETTINGS, Handle, Level, Vertex, detach

Rule = Callable[..., Any]
_FLOAT32 = np.dtype(np.float32)


@dataclass(slots=True, eq=False, repr=False)
class Operation:
    """A forward function and one derivative per operand, all in plain NumPy.

    `derivative(g, out, *operands, **settings)` turns the result's gradient `g` into the
    operand's, and may leave it broadcast. None marks an operand with no gradient, such as an
    index. An operation with no derivatives at all, such as `<`, gives a plain result.
    """

    name: str
    forward: Rule
    derivatives: tuple[Rule | None, ...] = ()
    scalar: Rule | None = None  # `forward` for Python floats, which may raise
    moderate: Rule | None = None  # `forward` where no exponential of the last operand overflows
    elementwise: bool = False
    selects: bool = False  # its derivatives route `g`, and multiply it by no operand
    inline: bool = False  # `forward` is a formula that the compiler can follow
    joins: bool = False  # any number of operands, and one `derivative(g, position, **settings)`
    promotes: bool = True  # operands are first brought to one dtype
    add_into: Rule | None = None  # `total += derivative(g, ...)`, without a full-size temporary
    rewrite: Rule | None = None  # gives a stable form of the result, or None
    triggers: frozenset[Operation] = frozenset()  # `rewrite` is tried on results of these only

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    def __reduce__(self) -> Any:
        from .pickling import reduce_operation

        return reduce_operation(self)

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        """Apply it to nodes, giving a node, or to plain arrays, giving an array."""
        return self.apply(operands, settings, sys._getframe(1))

    def apply(self, operands: Sequence[Any], settings: dict[str, Any], frame: FrameType) -> Any:
        """As a call made from `frame`."""
        if self.scalar is not None and len(operands) == 1:
            result = self._on_scalar(operands[0], frame)
            if result is not None:
                return result
        if len(operands) == len(self.derivatives) and None not in self.derivatives:
            result = self._on_arrays(operands, settings, frame)
            if result is not None:
                return result
        level = None
        cleaned = []
        for operand in operands:
            if not isinstance(operand, Handle) and type(operand) not in NUMBERS:
                operand = clean(operand, self.name)
            if isinstance(operand, Handle):
                found = operand._vertex.level
                if level is None or found.depth > level.depth:
                    level = found
            cleaned.append(operand)
        if level is None or level.records:
            if self.inline:
                cleaned = [floating(operand, self.name) for operand in cleaned]
            if level is None:
                return self.compute(cleaned, settings)
            return level.record(self, cleaned, settings)
        if not self.derivatives:
            plain = [detach(each) if isinstance(each, Handle) else each for each in cleaned]
            return self.apply(plain, settings, frame)
        return self._extend(level, cleaned, settings, frame)

    def _on_scalar(self, operand: Any, frame: FrameType) -> Any:
        """The short cut for a function of one float, or None where NumPy must step in."""
        source = operand._vertex if type(operand) is Node else None
        x = operand if source is None else source.value
        if type(x) is not float:
            return None
        try:
            value = self.scalar(x)  # type: ignore[misc]
        except (ArithmeticError, ValueError):
            return None
        if source is None:
            return value
        site = locate(frame)
        step = Vertex(self, (source,), (x,), NO_SETTINGS, value, source.level, source.active, site)
        return node_at((source.op in self.triggers and self.stabilise(step, (operand,))) or step)

    def _on_arrays(
        self, operands: Sequence[Any], settings: dict[str, Any], frame: FrameType
    ) -> Any:
        """The short cut for floats of one dtype on one level, or None where there is more to do."""
        inputs: list[Vertex | None] = []
        values = []
        level = dtype = None
        active = triggered = exposed = False
        for value in operands:
            source, kind = None, type(value)
            if kind is np.ndarray:
                exposed = True
            elif kind is int or kind is float:
                inputs.append(None)
                values.append(value)
                continue
            elif isinstance(value, Handle):
                source = value._vertex
                if source.level is not level and level is not None:
                    return None
                level, value = source.level, source.value
                if type(value) is float:
                    value = np.float64(value)
                elif type(value) is not np.ndarray:
                    return None
                active = active or source.active
                triggered = triggered or source.op in self.triggers
            elif kind is not np.float64:
                return None
            if value.dtype is not dtype:
                if dtype is not None:
                    return None
                dtype = value.dtype
            inputs.append(source)
            values.append(value)
        if dtype is not FLOAT64 and dtype is not _FLOAT32:
            return None
        if level is None:
            return self.compute(values, settings) if type(values[0]) is np.ndarray else None
        if level.records:
            return None
        for position, value in enumerate(values) if exposed else ():
            if inputs[position] is None and type(value) is np.ndarray:
                values[position] = keep(value, level)
        site = locate(frame)
        step = Vertex(self, tuple(inputs), tuple(values), settings, None, level, active, site)
        finish = Operation._finish if level.loans is not None else _finish_quietly
        return finish(self, step, operands if triggered else None)

    def _finish(
        self, step: Vertex, triggered: Sequence[Any] | None, nested: FrameType | None = None
    ) -> Node:
        """The node for `step`: its stable form, or else itself with its value.

        `triggered` is the operands, if a rewrite may apply. `nested` is the caller's frame, if any
        of the step's values is a node of an outer level.
        """
        if triggered and (stable := self.stabilise(step, triggered)):
            return node_at(stable)
        if nested:
            value = self.apply(step.operands, step.settings, nested)
        else:
            value = self.compute(step.operands, step.settings)
        if type(value) is np.ndarray and not value.ndim:
            value = value[()]
        elif nested and value._vertex.site is None:
            value._vertex.site = step.site
        step.value = float(value) if type(value) is np.float64 else value
        return node_at(step)

    def compute(self, values: Sequence[Any], settings: dict[str, Any]) -> Any:
        """Run `forward` on plain values, with errors that name the shapes and the user's line."""
        if self.moderate is not None and _is_moderate(values[-1]):
            return self.moderate(*values, **settings)
        try:
            return self.forward(*values, **settings) if settings else self.forward(*values)
        except (MicrogridError, np.linalg.LinAlgError):
            raise
        except (ValueError, IndexError, TypeError) as error:
            kind: type[Exception] = InputError
            if not isinstance(error, ValueError):
                kind = UnsupportedError
            if isinstance(error, IndexError):
                kind = OutOfRangeError
            raise kind(f"{self.name} failed on {describe(values)} ({here()}): {error}") from error

    def has_derivative(self, position: int) -> bool:
        """Whether a gradient flows to the operand at `position`."""
        rules = self.derivatives
        return self.joins or (position < len(rules) and rules[position] is not None)

    def derive(self, vertex: Vertex, position: int, g: Any) -> Any:
        """What `g`, the gradient of `vertex`, contributes to its operand at `position`."""
        rules: Any = self.derivatives
        if self.joins:
            return rules[0](g, position, **vertex.settings)
        return rules[position](g, vertex.value, *vertex.operands, **vertex.settings)

    def _extend(
        self, level: Level, operands: list[Any], settings: dict[str, Any], frame: FrameType
    ) -> Node:
        """The new node on `level`."""
        inputs: list[Vertex | None] = []
        values = []
        active = nested = mixed = triggered = False
        dtype = None
        for position, value in enumerate(operands):
            source = None
            if isinstance(value, Handle):
                source = value._vertex
                if source.level is level:
                    value = source.value
                    active = active or (source.active and self.has_derivative(position))
                    triggered = triggered or source.op in self.triggers
                    if type(value) is float:
                        value = np.float64(value)
                else:
                    value, source = node_at(source), None
                nested = nested or isinstance(value, Handle)
            elif type(value) is np.ndarray:
                value = keep(value, level)
            own = getattr(value, "dtype", dtype)
            mixed = mixed or (own is not dtype and dtype is not None)
            dtype = own
            inputs.append(source)
            values.append(value)
        if mixed and self.promotes:
            self._promote(values)
        step = Vertex(
            self, tuple(inputs), tuple(values), settings, None, level, active, locate(frame)
        )
        finish = Operation._finish if level.loans is not None else _finish_quietly
        return finish(self, step, operands if triggered else None, frame if nested else None)

    def stabilise(self, step: Vertex, operands: Sequence[Any]) -> Vertex | None:
        """A stable form of `step`, which remembers it, if a rule gives one."""
        result = self.rewrite(*operands) if self.rewrite else None
        if not isinstance(result, Handle) or result._vertex.level is not step.level:
            return None
        stable: Vertex = result._vertex
        stable.written, stable.site, stable.call = step, step.site, None
        step.value = stable.value
        return stable

    def _promote(self, values: list[Any]) -> None:
        """Cast as NumPy would, but beforehand, so that no rule meets integers or booleans."""
        positions = [
            position
            for position, value in enumerate(values)
            if self.has_derivative(position) and hasattr(value, "dtype")
        ]
        strong = [values[at].dtype for at in positions if not _is_weak(values[at])]
        dtype = np.result_type(*strong, 1.0)
        for position in positions:
            if values[position].dtype != dtype:
                values[position] = values[position].astype(dtype)


# For graphs built by hand. A transform has switched NumPy's warnings off already.
_finish_quietly = np.errstate(all="ignore")(Operation._finish)


def _is_moderate(x: Any) -> bool:
    """Whether this is an array worth checking, in which even float32 has room for `exp(2 * x)`."""
    large = type(x) is np.ndarray and x.size > 1000 and x.dtype.char in "fd"
    return large and x.min() > -30 and x.max() < 30


def _is_weak(value: Any) -> bool:
    """Whether this is the compiler's stand-in for a Python float, which adopts any float dtype."""
    return isinstance(value, Handle) and getattr(value._vertex.value, "weak", False)
