"""One property over every function that works on nodes: NumPy's value, and the true slope."""

import operator

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import microgrid as mg
from microgrid.graph.dispatch import FUNCTIONS

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
ARRAY_SHAPES = arrays.array_shapes(min_dims=1, max_dims=3, max_side=3)
SIDES = st.integers(1, 3)

# A sample takes a function and `draw`. It returns a call, and the shapes of that call's arguments.


def unary(function, draw):
    return function, [draw(SHAPES)]


def on_positive(function, draw):
    return lambda x: function(x * x + 0.5), [draw(SHAPES)]


def broadcastable(draw, count):
    shapes = arrays.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3)
    return draw(shapes).input_shapes


def binary(function, draw):
    return function, broadcastable(draw, 2)


def power(function, draw):
    whole = draw(st.sampled_from([None, -2, -1, 0, 1, 2, 3]))
    if whole is not None:
        return lambda x: function(x, whole), [draw(SHAPES)]
    return lambda x, y: function(abs(x), y), broadcastable(draw, 2)


def flat(function, draw):
    """A function with no gradient, as a factor."""
    return lambda *xs: xs[0] * function(*xs), broadcastable(draw, function.nin)


def logical(function, draw):
    return lambda *xs: xs[0] * function(*(x > 0 for x in xs)), broadcastable(draw, function.nin)


def measure(function, draw):
    return lambda x: x * float(np.sum(function(x))), [draw(SHAPES)]


def axis_of(draw, ndim):
    return draw(st.integers(-ndim, ndim - 1))


def reduction(function, draw):
    shape = draw(ARRAY_SHAPES)
    one = st.integers(-len(shape), len(shape) - 1)
    axis = draw(st.none() | one | arrays.valid_tuple_axes(len(shape), min_size=1))
    options = {} if function is mg.softmax else {"keepdims": draw(st.booleans())}
    return lambda x: function(x, axis=axis, **options), [shape]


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
    first, second = axis_of(draw, len(shape)), axis_of(draw, len(shape))
    return lambda x: function(x, first, second), [shape]


def broadcast_to(function, draw):
    shapes = broadcastable(draw, 2)
    return lambda x: function(x, np.broadcast_shapes(*shapes)), shapes[:1]


def astype(function, draw):
    dtype = draw(st.sampled_from([np.float64, np.int64, np.bool_]))
    return lambda x: x * function(x, dtype), [draw(ARRAY_SHAPES)]


def full_like(function, draw):
    return lambda x, fill: function(x * fill, fill), [draw(SHAPES), ()]


def filled(function, draw):
    def call(x):
        y = function(x)
        y[... if function is np.empty_like else 0] = x[-1]
        return y

    return call, [draw(ARRAY_SHAPES)]


def index_into(draw, shape):
    rows = arrays.arrays(int, SIDES, elements=st.integers(-shape[0], shape[0] - 1))
    return draw(
        arrays.basic_indices(shape, allow_newaxis=True)
        | arrays.integer_array_indices(shape, result_shape=ARRAY_SHAPES)
        | arrays.arrays(bool, shape)
        | rows.map(lambda picked: (picked.tolist(), ...))
    )


def getitem(function, draw):
    shape = draw(ARRAY_SHAPES)
    first, second = index_into(draw, shape), index_into(draw, shape)
    return lambda x: function(x, first) + np.sum(function(x, second)), [shape]


def setitem(function, draw):
    shape = draw(ARRAY_SHAPES)
    index = index_into(draw, shape)

    def call(x, value):
        y = x + np.sum(value)
        function(y, index, value)
        return y

    return call, [shape, draw(st.sampled_from([(), np.shape(np.zeros(shape)[index])]))]


def concatenate(function, draw):
    shape = draw(ARRAY_SHAPES)
    axis, other = axis_of(draw, len(shape)), list(shape)
    other[axis] = draw(SIDES)
    axis = draw(st.sampled_from([axis, None]))
    return lambda x, y: function([x, y, x], axis), [shape, tuple(other)]


def stack(function, draw):
    shape = draw(SHAPES)
    axis = axis_of(draw, len(shape) + 1)
    return lambda x, y: function([x, y, x], axis), [shape, shape]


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


def where(function, draw):
    return lambda c, x, y: function(c > 0, x, y), broadcastable(draw, 3)


TABLE = {
    unary: [
        *(np.negative, np.positive, np.absolute, np.square, np.reciprocal, np.exp, np.expm1),
        *(np.tanh, np.ravel, np.squeeze, np.copy, scipy.special.expit, scipy.special.log_expit),
        *(mg.sigmoid, mg.softplus, mg.relu),
    ],
    on_positive: [np.sqrt, np.log, np.log1p],
    binary: [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.fmax, np.fmin],
    power: [np.power],
    flat: [
        *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        *(np.isnan, np.isinf, np.isfinite, np.signbit, np.sign),
        *(np.floor, np.ceil, np.rint, np.trunc, np.floor_divide),
    ],
    logical: [
        *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
        *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    ],
    measure: [np.shape, np.ndim, np.size],
    reduction: [np.sum, np.mean, np.max, np.amax, np.min, np.amin, mg.softmax, mg.logsumexp],
    reshape: [np.reshape],
    transpose: [np.transpose],
    swapaxes: [np.swapaxes],
    broadcast_to: [np.broadcast_to],
    astype: [np.astype],
    full_like: [np.full_like],
    filled: [np.zeros_like, np.ones_like, np.empty_like],
    getitem: [operator.getitem],
    setitem: [operator.setitem],
    concatenate: [np.concatenate],
    stack: [np.stack],
    matmul: [np.matmul],
    dot: [np.dot],
    tensordot: [np.tensordot],
    where: [np.where],
}
SAMPLES = {function: sample for sample, functions in TABLE.items() for function in functions}


def name_of(function):
    return getattr(function, "__name__", None) or function.name


def test_every_registered_function_has_a_sample():
    hooks = {"update", "constant"}  # how a node reaches the leaves' module, not NumPy's functions
    sampled = {*SAMPLES, *map(name_of, SAMPLES)}
    assert FUNCTIONS.keys() - sampled - hooks == set()


@given(arrays.arrays(float, (2, 3), elements=st.floats(-900, 900)), st.sampled_from([0, -1, None]))
def test_our_own_functions_equal_scipys(z, axis):
    for ours, theirs in [
        (mg.sigmoid(z), scipy.special.expit(z)),
        (mg.softplus(z), np.logaddexp(0, z)),
        (mg.relu(z), np.clip(z, 0, None)),
        (mg.softmax(z, axis), scipy.special.softmax(z, axis)),
        (mg.logsumexp(z, axis), scipy.special.logsumexp(z, axis)),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14, strict=True)


def apart(rng, shapes, dtype):
    """Arrays whose entries keep clear of 0, of each other and so of kinks."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    count = sum(sizes)
    entries = 0.3 + 1.5 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / count
    pieces = np.split(entries * rng.choice([-1, 1], count), np.cumsum(sizes)[:-1])
    return [x.reshape(shape).astype(dtype)[()] for x, shape in zip(pieces, shapes, strict=True)]


def slope(f, values, position, direction, step=1e-6):
    def at(distance):
        moved = [np.float64(value) for value in values]
        moved[position] = moved[position] + distance * direction
        return f(*moved)

    return (at(step) - at(-step)) / (2 * step)


@pytest.mark.parametrize("function", SAMPLES, ids=name_of)
@settings(max_examples=16)
@given(data=st.data(), dtype=st.sampled_from([np.float64, np.float32]), seed=st.integers(0, 99))
def test_value_gradient_and_curvature(function, data, dtype, seed):
    call, shapes = SAMPLES[function](function, data.draw)
    rng = np.random.default_rng(seed)
    values = apart(rng, shapes, dtype)
    before = [np.copy(value) for value in values]
    tolerance = (
        {"rtol": 1e-6, "atol": 1e-6} if dtype is np.float64 else {"rtol": 2e-3, "atol": 2e-3}
    )

    nodes = [mg.variable(value) for value in values]
    result, expected = call(*nodes), call(*values)
    np.testing.assert_allclose(result.value, expected, **tolerance, strict=True)

    weights = rng.normal(size=result.shape)
    result.backward(weights)

    def total(*xs):
        return np.sum(weights * call(*xs))

    for position, (node, value) in enumerate(zip(nodes, values, strict=True)):
        first = mg.grad(total, position)
        gradient = first(*values)
        assert (gradient.shape, gradient.dtype) == (value.shape, value.dtype)
        assert not np.shares_memory(gradient, value)
        if node.grad is not None or np.any(gradient):
            np.testing.assert_allclose(node.grad, gradient, **tolerance, strict=True)
        direction = rng.normal(size=value.shape)
        measured = slope(total, values, position, direction)
        np.testing.assert_allclose(np.sum(gradient * direction), measured, **tolerance)

    # Squared, so that a linear function's rules are also run on nodes.
    def along(*xs):
        return np.sum(direction * mg.grad(lambda *ys: total(*ys) ** 2, position)(*xs))

    if dtype is np.float64:
        across = rng.normal(size=values[0].shape)
        curvature = np.sum(mg.grad(along)(*values) * across)
        np.testing.assert_allclose(curvature, slope(along, values, 0, across), 1e-5, 1e-5)
    for value, old in zip(values, before, strict=True):
        np.testing.assert_array_equal(value, old)
