"""Sample calls of every function that works on nodes, in one module for each subject.

Each module here is found by itself, and has a `TABLE` of `{sample: [functions]}`. A sample takes a
function and Hypothesis's `draw`. It returns a call, and the shapes of that call's arguments. The
entries will be distinct, of either sign, and between 0.3 and 1.8 in size: a function with a
narrower domain maps them into it, as `on_positive` does. A call may return a list or tuple.
"""

import importlib
import pkgutil

from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import microgrid as mg
from microgrid.testing import strategies

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
ARRAY_SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, max_side=3)
SIDES = st.integers(1, 3)


def broadcastable(draw, count):
    shapes = arrays.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3)
    return draw(shapes).input_shapes


def unary(function, draw):
    return function, [draw(SHAPES)]


def on_positive(function, draw):
    return lambda x: function(x * x + 0.5), [draw(SHAPES)]


def binary(function, draw):
    return function, broadcastable(draw, 2)


def reduction(function, draw):
    shape = draw(ARRAY_SHAPES)
    axis = draw(strategies.axes(len(shape)))
    options = {} if function is mg.softmax else {"keepdims": draw(st.booleans())}
    return lambda x: function(x, axis=axis, **options), [shape]


def discover():
    """Each function with its sample. A function may have several."""
    return [
        (function, sample)
        for module in pkgutil.iter_modules(__path__)
        for sample, functions in importlib.import_module(f"{__name__}.{module.name}").TABLE.items()
        for function in functions
    ]
