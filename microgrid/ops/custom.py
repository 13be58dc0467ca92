"""Operations that users define."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..arraylike.operands import floating
from ..arraylike.running import on_operands
from ..graph.arrays import Rule, shape_of
from ..graph.errors import InputError, UnsupportedError
from ..graph.node import carries_gradient, node_at
from ..graph.operation import Operation
from ..origins.sites import here


class Custom(Operation):
    """A user's operation. It keeps their functions as they wrote them, in `sources`."""

    __slots__ = ("sources",)
    sources: tuple[Rule, ...]

    def __reduce__(self) -> Any:
        forward, *given = self.sources
        rules = [rule and given.pop(0) for rule in self.derivatives]
        return functools.partial(operation, name=self.name), (forward, *rules)

    def apply(self, operands: Sequence[Any], settings: dict[str, Any], frame: FrameType) -> Any:
        if len(operands) != len(self.derivatives):
            raise UnsupportedError(
                f"{self.name} has {len(self.derivatives)} derivative(s), one for each input, "
                f"and was given {len(operands)} input(s) ({here()})."
            )
        return Operation.apply(self, operands, settings, frame)


def operation(
    forward: Callable[..., Any], *derivatives: Callable[..., Any] | None, name: str | None = None
) -> Operation:
    """A new operation, from its forward function and one `derivative(g, out, *inputs)` per input.

    `g` is the gradient of the result `out`. A derivative returns the input's gradient; broadcasting
    is undone for it. None stands for an input with no gradient, such as an index. Derivatives
    written in NumPy also give higher orders, and can be explained and compiled.
    """
    title = name or getattr(forward, "__name__", "operation").strip("<>")
    sources = tuple(each for each in (forward, *derivatives) if each is not None)
    if not derivatives or not all(map(callable, (forward, *sources))):
        raise UnsupportedError(
            f"mg.operation takes a function, and then a derivative(g, out, *inputs) for each of "
            f"its inputs ({here()})."
        )

    def run(*inputs: Any, **settings: Any) -> Any:
        result = on_operands(forward, *map(_private, inputs), **settings)
        result = floating(result, f"{title}'s result")
        if carries_gradient(result):
            raise UnsupportedError(
                f"{title} uses a node from outside, whose gradient would be dropped ({here()}). "
                "Pass it as an input."
            )
        return _private(result)

    rules = tuple(rule and _checked(rule, at, title) for at, rule in enumerate(derivatives))
    op = Custom(title, run, rules, promotes=False)
    op.sources = sources
    return op


def _private(value: Any) -> Any:
    """A copy, so that a function which writes in place or reuses a buffer does no harm."""
    if isinstance(value, Node):
        return node_at(value._vertex)
    return np.float64(value) if type(value) is float else np.copy(value)[()]


def _checked(derivative: Rule, position: int, name: str) -> Rule:
    def rule(g: Any, out: Any, *inputs: Any, **settings: Any) -> Any:
        share = on_operands(derivative, *map(_private, (g, out, *inputs)), **settings)
        share = _private(floating(share, f"The derivative of {name}"))
        wanted, given = shape_of(inputs[position]), shape_of(share)
        if given != wanted and not (given == shape_of(out) and _broadcasts(wanted, given)):
            raise InputError(
                f"The derivative of {name} by input {position} has shape {given}, and that input "
                f"has shape {wanted} ({here()})."
            )
        return share

    return rule


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(size in (1, other) for size, other in pairs)
