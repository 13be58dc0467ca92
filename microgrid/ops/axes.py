"""How the axes of an operation's operands and its result line up."""

from collections.abc import Callable

AxesRule = Callable[..., object]
