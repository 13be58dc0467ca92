"""Functions of each entry."""

import numpy as np
from hypothesis import strategies as st
from scipy import special

import microgrid as mg

from . import SHAPES, binary, broadcastable, on_positive, unary


def power(function, draw):
    whole = draw(st.sampled_from([None, -2, -1, 0, 1, 2, 3]))
    if whole is not None:
        return lambda x: function(x, whole), [draw(SHAPES)]
    return lambda x, y: function(abs(x), y), broadcastable(draw, 2)


def where(function, draw):
    return lambda c, x, y: function(c > 0, x, y), broadcastable(draw, 3)


def on_fractions(function, draw):
    return lambda x: function(0.5 + x / 4), [draw(SHAPES)]


def above_one(function, draw):
    return lambda x: function(x * x + 1), [draw(SHAPES)]


def on_two_positive(function, draw):
    return lambda x, y: function(x * x + 0.5, y * y + 0.5), broadcastable(draw, 2)


def division(function, draw):
    """With quotients between 2 and 3 in size, and so clear of jumps."""

    def call(x, y):
        result = function(25 * np.sign(x) + x, 10 * np.sign(y) + y / 4)
        return result[0] * result[1] if function is np.divmod else result

    return call, broadcastable(draw, 2)


def heaviside(function, draw):
    return lambda x, y: function(np.trunc(x), y) * x, broadcastable(draw, 2)


def clip(function, draw):
    low, high = draw(st.booleans()), draw(st.booleans())

    def call(x, a, b):
        return function(x, a if low else None, b if high else None)

    return call, broadcastable(draw, 3)


TABLE = {
    unary: [
        *(np.negative, np.positive, np.absolute, np.square, np.reciprocal, np.exp, np.expm1),
        *(np.tanh, special.expit, special.log_expit),
        *(np.cbrt, np.fabs, np.conjugate, np.exp2, np.nan_to_num),
        *(np.sin, np.cos, np.arctan, np.sinh, np.cosh, np.arcsinh, np.sinc),
        *(np.degrees, np.radians, np.rad2deg, np.deg2rad),
        *(special.erf, special.erfc, special.erfcx, special.ndtr, special.log_ndtr),
        *(mg.sigmoid, mg.softplus, mg.relu),
    ],
    on_positive: [
        *(np.sqrt, np.log, np.log1p, np.log2, np.log10),
        *(special.gamma, special.gammaln, special.digamma, special.entr),
    ],
    on_fractions: [
        *(np.tan, np.arcsin, np.arccos, np.arctanh),
        *(special.logit, special.erfinv, special.erfcinv, special.ndtri),
    ],
    above_one: [np.arccosh],
    on_two_positive: [
        *(special.beta, special.betaln, special.xlogy, special.xlog1py, special.rel_entr),
    ],
    division: [np.remainder, np.fmod, np.divmod],
    heaviside: [np.heaviside],
    clip: [np.clip],
    binary: [
        *(np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin),
        *(np.hypot, np.copysign, np.arctan2, np.logaddexp, np.logaddexp2),
    ],
    power: [np.power, np.float_power],
    where: [np.where],
}
