"""Operations that users define, and the two functions of ours that NumPy lacks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from sys import _getframe
from typing import Any

import numpy as np

from ..arrays.dispatch import FUNCTIONS, Implementation, Primitive, call, dispatch, within
from ..arrays.node import Node
from ..arrays.operands import floating
from ..arrays.values import carries_gradient, level_of
from ..errors import InputError, UnsupportedError
from ..graph.operation import Array, Operand, Operation, Rule
from ..graph.tape import Result, Tracer, node_at, quietly, shape_of, vertex_of
from ..sites import here
from . import reducing
from .reducing import axes_of


class Custom(Primitive):
    """A user's operation. It keeps their functions as they wrote them, in `sources`."""

    __slots__ = ("sources",)
    sources: tuple[Rule, ...]

    def __reduce__(self) -> Any:
        forward, *given = self.sources
        rules = [rule and given.pop(0) for rule in self.derivatives]
        return functools.partial(operation, name=self.name), (forward, *rules)

    def __call__(self, *operands: Operand, **params: object) -> Array:
        if len(operands) != len(self.derivatives):
            raise UnsupportedError(
                f"{self.name} has {len(self.derivatives)} derivative(s), one for each input, "
                f"and was given {len(operands)} input(s) ({here()})."
            )
        return dispatch(self, operands, params, _getframe(1))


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

    def run(*inputs: Any, **params: Any) -> Any:
        result = _on_operands(forward, *map(_private, inputs), **params)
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


def _on_operands(function: Callable[..., Result], /, *operands: Any, **params: Any) -> Result:
    """Call a user's forward function or derivative. Its arrays are plain if its operands are."""
    levels = [level_of(each) for each in operands if isinstance(each, Tracer)]
    level = max(levels, key=lambda each: each.depth, default=None)
    return within(level, function, *operands, **params)


def _private(value: Any) -> Any:
    """A copy, so that a function which writes in place or reuses a buffer does no harm."""
    if isinstance(value, Node):
        return node_at(vertex_of(value))
    return np.float64(value) if type(value) is float else np.copy(value)[()]


def _checked(derivative: Rule, position: int, name: str) -> Rule:
    def rule(g: Any, out: Any, *inputs: Any, **params: Any) -> Any:
        share = _on_operands(derivative, *map(_private, (g, out, *inputs)), **params)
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


def _public(function: Implementation) -> Implementation:
    """Make a function of one array and params behave as NumPy's do. Integers become floats."""

    @functools.wraps(function)
    def entry(x: Array, *args: Any, **kwargs: Any) -> Array:
        x = floating(x, function.__name__)
        return quietly(call, entry, (x, *args), kwargs, sys._getframe(1))

    FUNCTIONS[entry] = function
    return entry  # type: ignore[return-value]


@_public
def softmax(x: Array, axis: Any = -1) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    return reducing.softmax(x, axis=axes_of(x, axis))


@_public
def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    return reducing.logsumexp(x, axis=axes_of(x, axis), keepdims=bool(keepdims))
