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


def written_in_place(function, draw):
    def call(x, value):
        y = x * x
        function(y, value)
        return y

    return call, [(3, 3), draw(st.sampled_from([(), (3,)]))]


def indices_from(function, draw):
    return lambda x: x[function(x)], [(3, 3)]


TABLE = {
    written_in_place: [np.copyto, np.fill_diagonal],
    indices_from: [np.diag_indices_from, np.tril_indices_from, np.triu_indices_from],
    getitem: [operator.getitem],
    setitem: [operator.setitem],
    full_like: [np.full_like],
    filled: [np.zeros_like, np.ones_like, np.empty_like],
}
