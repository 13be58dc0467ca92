"""One property over every function that works on nodes: NumPy's value, and the true slope."""

import operator

import numpy as np
import pytest
import scipy.special
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from ops.samples import discover

import microgrid as mg
from microgrid.arrays.dispatch import FUNCTIONS
from microgrid.graph.backward import ancestors
from microgrid.graph.tape import vertex_of
from microgrid.ops.axes import line_up
from microgrid.transforms import trees

SAMPLES = discover()


def name_of(function):
    return getattr(function, "__name__", None) or function.name


def test_every_registered_function_has_a_sample():
    writes = {operator.setitem, np.add.at}  # they give no result: see test_mutation.py
    sampled = {key for function, _ in SAMPLES for key in (function, name_of(function))}
    assert FUNCTIONS.keys() - sampled - writes == set()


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


@pytest.mark.parametrize(("function", "sample"), SAMPLES, ids=[name_of(f) for f, _ in SAMPLES])
@settings(max_examples=10, phases=[Phase.generate, Phase.shrink])  # the explain phase is slow
@given(data=st.data(), dtype=st.sampled_from([np.float64, np.float32]), seed=st.integers(0, 99))
def test_value_gradient_and_curvature(function, sample, data, dtype, seed):
    call, shapes = sample(function, data.draw)
    rng = np.random.default_rng(seed)
    values = apart(rng, shapes, dtype)
    before, every = [np.copy(value) for value in values], tuple(range(len(values)))
    tolerance = dict.fromkeys(["rtol", "atol"], 1e-6 if dtype is np.float64 else 2e-3)

    nodes = [mg.variable(value) for value in values]
    results, expected = trees.flatten(call(*nodes)), trees.flatten(call(*values))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.value, wanted, **tolerance, strict=True)

    for vertex in ancestors(vertex_of(result) for result in results):
        if vertex.inputs and (axes := line_up(vertex.op, vertex.operands, vertex.params)):
            assert axes.shape == np.shape(vertex.value)
            assert [*map(len, axes.operands)] == [*map(np.ndim, vertex.operands)]

    def weighted(arrays, weights):
        pairs = zip(trees.flatten(arrays), weights, strict=True)
        return sum(np.sum(weight * array) for array, weight in pairs)

    weights = [rng.normal(size=result.shape) for result in results]
    directions = [rng.normal(size=value.shape) for value in values]

    def total(*xs):
        return weighted(call(*xs), weights)

    # Squared, so that a linear function's rules are also run on nodes.
    def slope(*xs):
        return weighted(mg.grad(lambda *ys: total(*ys) ** 2, every)(*xs), directions)

    for f in (total, slope) if dtype is np.float64 else (total,):
        report = mg.gradcheck(f, *values, argnums=every)
        assert report, str(report)

    weighted(results, weights).backward()
    for node, value, gradient in zip(nodes, values, mg.grad(total, every)(*values), strict=True):
        assert (gradient.shape, gradient.dtype) == (value.shape, value.dtype)
        assert not np.shares_memory(gradient, value)
        if node.grad is not None or np.any(gradient):
            np.testing.assert_allclose(node.grad, gradient, **tolerance, strict=True)
    for value, old in zip(values, before, strict=True):
        np.testing.assert_array_equal(value, old)


@pytest.mark.parametrize(("function", "sample"), SAMPLES, ids=[name_of(f) for f, _ in SAMPLES])
@settings(max_examples=2, phases=[Phase.generate], deadline=None)
@given(data=st.data())
def test_mapped_compiled_and_explained(function, sample, data):
    call, shapes = sample(function, data.draw)
    first = apart(np.random.default_rng(0), shapes, np.float64)
    examples = [first, [value * 1.01 for value in first]]

    def total(*xs):
        return sum(np.sum(np.sin(1.0 * each)) for each in trees.flatten(call(*xs)))

    gradient = mg.grad(total, tuple(range(len(first))))
    result = total(*(mg.variable(value, f"x{at}") for at, value in enumerate(first)))
    if isinstance(result, mg.Node):  # a function with no gradient may give plain numbers
        assert "x0" in str(mg.explain(result)) or not np.any(gradient(*first)[0])
    with pytest.MonkeyPatch.context() as patch:
        if function not in (np.logaddexp, np.take):  # a fused kernel takes a second to build
            patch.setattr("microgrid.compiler.backends.BACKENDS", [])
        compiled = mg.compile(gradient)
        mapped = mg.vmap(gradient)(*map(np.stack, zip(*examples, strict=True)))
        for at, example in enumerate(examples):
            for wanted, one, many in zip(
                gradient(*example), compiled(*example), mapped, strict=True
            ):
                np.testing.assert_allclose([one, many[at]], [wanted] * 2, rtol=1e-6, atol=1e-6)
