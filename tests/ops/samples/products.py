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
    return lambda x, y: function(x, y, axes=(over, list(range(-len(over), 0)))), [left, right]


def any_two(function, draw):
    return function, [draw(SHAPES), draw(SHAPES)]


def same_last_axis(function, draw):
    return function, [(draw(SIDES), 3), (3,) if draw(st.booleans()) else (1, 3)]


def vectors(function, draw):
    return function, [(3,), (3,)]


def chain(function, draw):
    a, b, c = draw(SIDES), draw(SIDES), draw(SIDES)
    return lambda *xs: function(xs), [(a,), (a, b), (b, c), (c, 2)]


def sliding(function, draw):
    mode, lengths = draw(st.sampled_from(["full", "same", "valid"])), st.integers(1, 6)
    return lambda a, v: function(a, v, mode), [(draw(lengths),), (draw(lengths),)]


def polynomial(function, draw):
    return function, [(draw(SIDES),), draw(SHAPES)]


def einsum(function, draw):
    sizes = {letter: draw(SIDES) for letter in "ijk"}
    inputs = draw(st.lists(st.text("ijk", max_size=3), min_size=1, max_size=3))
    letters = draw(st.permutations(sorted(set("".join(inputs)))))
    output = "->" + "".join(letters[: draw(st.integers(0, 3))]) if draw(st.booleans()) else ""
    shapes = [tuple(sizes[letter] for letter in each) for each in inputs]
    return lambda *xs: function(",".join(inputs) + output, *xs), shapes


TABLE = {
    matmul: [np.matmul, np.linalg.matmul],
    dot: [np.dot],
    tensordot: [np.tensordot, np.linalg.tensordot],
    any_two: [np.outer, np.kron],
    same_last_axis: [np.inner, np.vecdot, np.linalg.vecdot, np.cross, np.linalg.cross],
    vectors: [np.vdot, np.linalg.outer],
    chain: [np.linalg.multi_dot],
    sliding: [np.convolve, np.correlate],
    polynomial: [np.polyval],
    einsum: [np.einsum],
}
