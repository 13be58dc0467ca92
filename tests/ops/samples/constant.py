"""Functions with no gradient."""

import numpy as np
from hypothesis import strategies as st
from scipy import special

from . import ARRAY_SHAPES, SHAPES, broadcastable


def flat(function, draw):
    """A function with no gradient, as a factor."""
    return lambda *xs: xs[0] * function(*xs), broadcastable(draw, function.nin)


def logical(function, draw):
    return lambda *xs: xs[0] * function(*(x > 0 for x in xs)), broadcastable(draw, function.nin)


def _scaled(x, result):
    return x * np.sum(result[0] if type(result) is tuple and result else result).astype(x.dtype)


def measure(function, draw):
    return lambda x: _scaled(x, function(x)), [draw(SHAPES)]


def search(function, draw):
    return lambda x: _scaled(x, function(x)), [draw(ARRAY_SHAPES)]


def lookup(function, draw):
    table = np.array([-2.0, 0.0, 2.0])
    arrange = {np.searchsorted: lambda x: (table, x), np.argpartition: lambda x: (x, 0)}
    arguments = arrange.get(function, lambda x: (x, table))
    return lambda x: _scaled(x, function(*arguments(x))), [(3,)]


def astype(function, draw):
    dtype = draw(st.sampled_from([np.float64, np.int64, np.bool_]))
    return lambda x: x * function(x, dtype), [draw(ARRAY_SHAPES)]


TABLE = {
    flat: [
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        *(np.isnan, np.isinf, np.isfinite, np.signbit, np.sign),
        *(np.floor, np.ceil, np.rint, np.trunc, np.floor_divide, special.gammasgn),
    ],
    logical: [
        *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
        *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    ],
    measure: [
        *(np.shape, np.ndim, np.size, np.any, np.all, np.count_nonzero, np.round, np.around),
        *(np.isposinf, np.isneginf, np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj),
        *(np.imag, np.angle),
    ],
    search: [
        *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort),
        *(np.nonzero, np.argwhere, np.flatnonzero),
    ],
    lookup: [
        *(np.searchsorted, np.digitize, np.isin, np.argpartition),
        *(np.array_equal, np.isclose, np.allclose),
    ],
    astype: [np.astype],
}
