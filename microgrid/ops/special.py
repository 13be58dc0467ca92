"""Functions of scipy.special, and the stable forms that neither it nor NumPy has a name for.

SciPy is imported only once the user has called one of its functions.
"""

from __future__ import annotations

import importlib
import math

import numpy as np

from ..arrays.dispatch import Primitive, implements
from ..errors import UnsupportedError
from ..graph.operation import Array, Operation, Rule
from ..ops.exponential import sigmoid, tanh, tanh_slope
from ..sites import here

ROOT_2, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _scipy(name: str) -> Rule:
    return getattr(importlib.import_module("scipy.special"), name)


def _special(name: str, *derivatives: Rule) -> Operation:
    op = Primitive(name, lambda *operands: _scipy(name)(*operands), derivatives, elementwise=True)
    return implements(name)(op)


# The normal distribution.

erf = _special("erf", lambda g, out, x: 2 * g / ROOT_PI * np.exp(-x * x))
erfc = _special("erfc", lambda g, out, x: -2 * g / ROOT_PI * np.exp(-x * x))
erfinv = _special("erfinv", lambda g, out, x: g * (ROOT_PI / 2) * np.exp(out * out))
erfcinv = _special("erfcinv", lambda g, out, x: g * (-ROOT_PI / 2) * np.exp(out * out))
ndtr = _special("ndtr", lambda g, out, x: g / (ROOT_2 * ROOT_PI) * np.exp(-x * x / 2))
ndtri = _special("ndtri", lambda g, out, x: g * (ROOT_2 * ROOT_PI) * np.exp(out * out / 2))


def _excess(x: Array, hazard: Array) -> Array:
    """`hazard - x`. The two cancel in the tail, where Laplace's continued fraction takes over."""
    far = np.where(x > 20, x, 20)
    fraction = 10 / far
    for n in range(9, 0, -1):
        fraction = n / (far + fraction)
    return np.where(x > 20, fraction, hazard - x)


erfcx = _special(
    "erfcx", lambda g, out, x: -ROOT_2 * g * out * _excess(ROOT_2 * x, ROOT_2 / ROOT_PI / out)
)
normal_hazard = Primitive(  # the density over the upper tail, even where both underflow
    "normal_hazard",
    lambda x: ROOT_2 / ROOT_PI / erfcx(x / ROOT_2),
    (lambda g, out, x: g * (out * _excess(x, out)),),
    elementwise=True,
    inline=True,
)
log_ndtr = _special("log_ndtr", lambda g, out, x: g * normal_hazard(-x))


# The gamma function.


def _polygamma(x: Array, order: int) -> Array:
    return np.asarray(_scipy("polygamma")(order, x), np.result_type(x, 1.0))[()]


polygamma: Operation = Primitive(
    "polygamma",
    _polygamma,
    (lambda g, out, x, order: g * polygamma(x, order=order + 1),),
    elementwise=True,
)
digamma = _special("psi", lambda g, out, x: g * polygamma(x, order=1))
gammaln = _special("gammaln", lambda g, out, x: g * digamma(x))
gamma = _special("gamma", lambda g, out, x: g * out * digamma(x))
gammasgn = _special("gammasgn")


def _reciprocal_gamma_slope(g: Array, out: Array, x: Array) -> Array:
    """`-out * digamma(x)`. At the poles of gamma that is 0 * inf, so reflect to the other side."""
    left = x < 0.5
    y = np.where(left, 1 - x, x)
    return g * (
        np.where(left, gamma(np.where(left, y, 1)) * np.cos(np.pi * x), 0) - out * digamma(y)
    )


rgamma = _special("rgamma", _reciprocal_gamma_slope)


def _digamma_drop(a: Array, b: Array) -> Array:
    """`digamma(a) - digamma(a + b)`, from their series where they are large and would cancel."""
    large = (a > 1e3) & (b > 0)
    x, y = np.where(large, a, 1e3), np.where(large, b, 1)
    u, v = 1 / x, 1 / (x + y)
    series = np.log1p(y * u) + y * u * v * (0.5 + (u + v) / 12 * (1 - (u * u + v * v) / 10))
    return np.where(large, -series, digamma(a) - digamma(a + b))


betaln = _special(
    "betaln",
    lambda g, out, a, b: g * _digamma_drop(a, b),
    lambda g, out, a, b: g * _digamma_drop(b, a),
)
beta = _special(
    "beta",
    lambda g, out, a, b: g * out * _digamma_drop(a, b),
    lambda g, out, a, b: g * out * _digamma_drop(b, a),
)
poch = _special(
    "poch",
    lambda g, out, a, m: -g * out * _digamma_drop(a, m),
    lambda g, out, a, m: g * out * digamma(a + m),
)


# Distribution functions and Bessel functions. Their slopes in a shape or an order are infinite
# series, which we lack.


def _in_last(name: str, parameters: int, slope: Rule) -> Operation:
    """A function that has a derivative, `slope(out, *operands)`, only in its last operand."""

    def refuse(*_: Array) -> Array:
        raise UnsupportedError(
            f"scipy.special.{name} has a derivative only in its last argument ({here()}). "
            "So the tails of stats.t, gamma, chi2 and beta have none in a shape parameter. To hold "
            "one fixed, pass it through mg.stop_gradient."
        )

    return _special(name, *[refuse] * parameters, lambda g, *rest: g * slope(*rest))


def _gamma_density(out: Array, a: Array, x: Array) -> Array:
    return np.exp(xlogy(a - 1, x) - x - gammaln(a))


def _beta_density(out: Array, a: Array, b: Array, x: Array) -> Array:
    return np.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


def log_t_density(x: Array, df: Array) -> Array:
    """Of Student's t, which with infinite `df` is the normal."""
    normal = np.isposinf(df)
    df = np.where(normal, 1, df)
    t = np.log(poch(df / 2, 0.5)) - np.log(df * np.pi) / 2 - (df + 1) / 2 * np.log1p(x * x / df)
    return np.where(normal, -x * x / 2 - math.log(ROOT_2 * ROOT_PI), t)


gammainc = _in_last("gammainc", 1, _gamma_density)
gammaincc = _in_last("gammaincc", 1, lambda *operands: -_gamma_density(*operands))
betainc = _in_last("betainc", 2, _beta_density)
betaincc = _in_last("betaincc", 2, lambda *operands: -_beta_density(*operands))
stdtr = _in_last("stdtr", 1, lambda out, df, x: np.exp(log_t_density(x, df)))

jv: Operation = _in_last("jv", 1, lambda out, v, x: (jv(v - 1.0, x) - jv(v + 1.0, x)) / 2)
yv: Operation = _in_last("yv", 1, lambda out, v, x: (yv(v - 1.0, x) - yv(v + 1.0, x)) / 2)
yn: Operation = _in_last("yn", 1, lambda out, n, x: (yn(n - 1, x) - yn(n + 1, x)) / 2)
iv: Operation = _in_last("iv", 1, lambda out, v, x: (iv(v - 1.0, x) + iv(v + 1.0, x)) / 2)
ive: Operation = _in_last(
    "ive", 1, lambda out, v, x: (ive(v - 1.0, x) + ive(v + 1.0, x)) / 2 - np.sign(x) * out
)
j0 = _special("j0", lambda g, out, x: -g * jv(1, x))
j1 = _special("j1", lambda g, out, x: g * (jv(0, x) - jv(2, x)) / 2)
y0 = _special("y0", lambda g, out, x: -g * yv(1, x))
y1 = _special("y1", lambda g, out, x: g * (yv(0, x) - yv(2, x)) / 2)
i0 = _special("i0", lambda g, out, x: g * iv(1, x))
i1 = _special("i1", lambda g, out, x: g * (iv(0, x) + iv(2, x)) / 2)


# Probabilities and entropies.


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, with `0 / 0 = 0`: the slope of `x log y` in `y`, for `0 log y` is always 0."""
    return x / np.where((x == 0) & (y == 0), 1, y)


logit = _special("logit", lambda g, out, x: g / (x * (1 - x)))
entr = _special("entr", lambda g, out, x: -g * (1 + np.log(x)))
xlogy = _special("xlogy", lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _ratio(x, y))
xlog1py = _special(
    "xlog1py", lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _ratio(x, 1 + y)
)
rel_entr = _special(
    "rel_entr",
    lambda g, out, x, y: g * (1 + np.log(x) - np.log(y)),
    lambda g, out, x, y: -g * _ratio(x, y),
)


# Stable forms with no name.

STRAIGHT = 40  # beyond this, log(cosh(x)) and log(softplus(-x)) are straight lines to all digits


def _entrywise(name: str, forward: Rule, derivative: Rule) -> Operation:
    return Primitive(name, forward, (derivative,), elementwise=True, inline=True)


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
