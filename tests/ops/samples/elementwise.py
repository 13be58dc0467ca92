"""Functions of each entry."""

import numpy as np
import scipy.special
from hypothesis import strategies as st

import microgrid as mg

from . import SHAPES, binary, broadcastable, on_positive, unary


def power(function, draw):
    whole = draw(st.sampled_from([None, -2, -1, 0, 1, 2, 3]))
    if whole is not None:
        return lambda x: function(x, whole), [draw(SHAPES)]
    return lambda x, y: function(abs(x), y), broadcastable(draw, 2)


def where(function, draw):
    return lambda c, x, y: function(c > 0, x, y), broadcastable(draw, 3)


TABLE = {
    unary: [
        *(np.negative, np.positive, np.absolute, np.square, np.reciprocal, np.exp, np.expm1),
        *(np.tanh, scipy.special.expit, scipy.special.log_expit),
        *(mg.sigmoid, mg.softplus, mg.relu),
    ],
    on_positive: [np.sqrt, np.log, np.log1p],
    binary: [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin],
    power: [np.power],
    where: [np.where],
}
