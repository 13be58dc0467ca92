"""Reading, writing and filling entries."""

import operator

import numpy as np
from hypothesis import strategies as st

from microgrid.testing import strategies

from . import ARRAY_SHAPES, SHAPES


def getitem(function, draw):
    shape = draw(ARRAY_SHAPES)
    first, second = draw(strategies.indices(shape)), draw(strategies.indices(shape))
    return lambda x: function(x, first) + np.sum(function(x, second)), [shape]


def setitem(function, draw):
    shape = draw(ARRAY_SHAPES)
    index = draw(strategies.indices(shape))

    def call(x, value):
        y = x + np.sum(value)
        function(y, index, value)
        return y

    return call, [shape, draw(st.sampled_from([(), np.shape(np.zeros(shape)[index])]))]


def full_like(function, draw):
    return lambda x, fill: function(x * fill, fill), [draw(SHAPES), ()]


def filled(function, draw):
    def call(x):
        y = function(x)
        y[... if function is np.empty_like else 0] = x[-1]
        return y

    return call, [draw(ARRAY_SHAPES)]


TABLE = {
    getitem: [operator.getitem],
    setitem: [operator.setitem],
    full_like: [np.full_like],
    filled: [np.zeros_like, np.ones_like, np.empty_like],
}
