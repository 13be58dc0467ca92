"""Products of vectors, matrices and tensors."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from . import SHAPES, SIDES


def matmul(function, draw):
    shapes = arrays.mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=2, max_side=3
    )
    return function, draw(shapes).input_shapes


def dot(function, draw):
    left, right = draw(SHAPES), list(draw(SHAPES))
    if left and right:
        right[-min(2, len(right))] = left[-1]
    return function, [left, tuple(right)]


def tensordot(function, draw):
    left = draw(SHAPES)
    over = draw(st.permutations(range(len(left))))[: draw(st.integers(0, len(left)))]
    right = (draw(SIDES), *(left[axis] for axis in over))
    return lambda x, y: function(x, y, (over, list(range(-len(over), 0)))), [left, right]


TABLE = {
    matmul: [np.matmul],
    dot: [np.dot],
    tensordot: [np.tensordot],
}
