"""The names that NumPy took from the array API standard, and its products with vectors."""

import numpy as np
from hypothesis import strategies as st

from . import ARRAY_SHAPES, SHAPES, SIDES


def cumulative(function, draw):
    shape = draw(ARRAY_SHAPES)
    axis, initial = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.booleans())
    return lambda x: function(x, axis=axis, include_initial=initial), [shape]


def on_diagonals(function, draw):
    offset = draw(st.integers(0, 1))
    return lambda x: function(x, offset=offset), [(2, draw(SIDES), 3)]


def with_vector(function, draw):
    n = draw(SIDES)
    return function, [(2, 3, n), (n,)] if function.__name__ == "matvec" else [(2, n), (n, 3)]


def promoting(function, draw):
    return lambda x: x.astype(function(x, np.float32, 1.0)), [draw(SHAPES)]


TABLE = {
    cumulative: [np.cumulative_sum, np.cumulative_prod],
    on_diagonals: [np.linalg.trace, np.linalg.diagonal],
    with_vector: [getattr(np, name) for name in ("matvec", "vecmat") if hasattr(np, name)],
    promoting: [np.result_type],
}
