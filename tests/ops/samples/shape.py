"""Functions that rearrange and join."""

import numpy as np
from hypothesis import strategies as st

from microgrid.testing import strategies

from . import ARRAY_SHAPES, SHAPES, SIDES, broadcastable, unary


def reshape(function, draw):
    shape = draw(SHAPES)
    new = draw(st.sampled_from([-1, shape[::-1], (1, -1), (-1, *shape[:1])]))
    order = draw(st.sampled_from("CF"))
    return lambda x: function(x, new, order=order), [shape]


def transpose(function, draw):
    shape = draw(SHAPES)
    axes = draw(st.none() | st.permutations(range(-len(shape), 0)))
    return lambda x: function(x, axes), [shape]


def swapaxes(function, draw):
    shape = draw(ARRAY_SHAPES)
    first, second = draw(strategies.axis(len(shape))), draw(strategies.axis(len(shape)))
    return lambda x: function(x, first, second), [shape]


def broadcast_to(function, draw):
    shapes = broadcastable(draw, 2)
    return lambda x: function(x, np.broadcast_shapes(*shapes)), shapes[:1]


def concatenate(function, draw):
    shape = draw(ARRAY_SHAPES)
    axis, other = draw(strategies.axis(len(shape))), list(shape)
    other[axis] = draw(SIDES)
    axis = draw(st.sampled_from([axis, None]))
    return lambda x, y: function([x, y, x], axis), [shape, tuple(other)]


def stack(function, draw):
    shape = draw(SHAPES)
    axis = draw(strategies.axis(len(shape) + 1))
    return lambda x, y: function([x, y, x], axis), [shape, shape]


TABLE = {
    unary: [np.ravel, np.squeeze, np.copy],
    reshape: [np.reshape],
    transpose: [np.transpose],
    swapaxes: [np.swapaxes],
    broadcast_to: [np.broadcast_to],
    concatenate: [np.concatenate],
    stack: [np.stack],
}
