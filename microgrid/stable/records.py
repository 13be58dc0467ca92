"""Records for the stable forms that NumPy has no name for."""

from __future__ import annotations

import numpy as np

from ..graph.arrays import Array, Rule
from ..graph.operation import Operation
from ..ops.exponential import sigmoid, tanh, tanh_slope
from ..ops.special import erf, erfc

STRAIGHT = 40  # beyond this, log(cosh(x)) and log(softplus(-x)) are straight lines to all digits


def _entrywise(name: str, forward: Rule, derivative: Rule) -> Operation:
    return Operation(name, forward, (derivative,), elementwise=True, inline=True)


def _log_cosh(x: Array) -> Array:
    size = np.abs(x)
    near = np.minimum(size, STRAIGHT)
    return np.log1p(np.expm1(near) ** 2 / (2 * np.exp(near))) + (size - near)


log_cosh = _entrywise("log_cosh", _log_cosh, lambda g, out, x: g * tanh(x))
sech_squared = _entrywise(
    "sech_squared", lambda x: tanh_slope(x, x), lambda g, out, x: -2 * g * out * tanh(x)
)
one_plus_tanh = _entrywise(
    "one_plus_tanh", lambda x: 2 * sigmoid(2 * x), lambda g, out, x: 2 * g * out * sigmoid(-2 * x)
)
one_plus_erf = _entrywise("one_plus_erf", lambda x: erfc(-x), erf.derivatives[0])  # type: ignore[arg-type]


# The identity. No rule looks through it, so what is behind it is not rewritten again.
unmatched = _entrywise("unmatched", lambda x: x, lambda g, out, x: g)
