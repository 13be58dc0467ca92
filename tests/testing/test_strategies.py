"""The strategies give what they promise, and shrink to something small."""

import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.testing import strategies
from microgrid.transforms import trees

Layer = namedtuple("Layer", "W b")
EXAMPLE = {
    "layer": Layer(np.ones((2, 3), np.float32), 0.5),
    "rest": [np.float32(2), np.array(1.0), np.arange(3, dtype=np.uint8), np.ones(2, bool), 3],
    "table": [[1.0, 2.0]],
    "empty": np.ones((0, 2)),
    "mode": "same",
}


def form(tree):
    return trees.transform(lambda x: (type(x), np.shape(x), np.asarray(x).dtype), tree)


@given(strategies.like(EXAMPLE) | strategies.like(EXAMPLE, near=True))
def test_like_keeps_structure_shapes_and_dtypes(value):
    assert form(value) == form(EXAMPLE)


def test_like_shrinks_to_the_example_and_reaches_far_from_it():
    example = np.linspace(1, 2, 100_000)
    np.testing.assert_array_equal(find(strategies.like(example), lambda x: True), example)
    for wanted in (lambda x: x.max() < 0, lambda x: x.max() > 100, lambda x: not x.all()):
        assert wanted(find(strategies.like(example), wanted))


@given(strategies.like(np.array([1e-9, 1e9]), near=True))
def test_near_is_near_for_each_entry(x):
    np.testing.assert_allclose(x, [1e-9, 1e9], rtol=0.05)


@pytest.mark.parametrize("saturated", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=25)
@given(st.data(), st.booleans(), st.sampled_from([None, 1, 5000]))
def test_logistic_problems(saturated, dtype, data, soft, m):
    w, b, X, Y = data.draw(
        strategies.logistic_problems(m=m, dtype=dtype, soft_labels=soft, saturated=saturated)
    )
    assert (w.shape, Y.shape) == ((len(X), 1), (1, m or X.shape[1]))
    assert np.all((Y >= 0) & (Y <= 1) if soft else (Y == 0) | (Y == 1))
    largest = abs(w.T @ X + b).max()
    assert largest >= 40 if saturated else largest <= 10
    J = mg.logistic.cost(w, b, X, Y)
    assert np.isfinite(J) and J.dtype == dtype


@settings(max_examples=40)
@given(strategies.graphs(dtype=st.sampled_from([np.float64, np.float32])))
def test_graphs_have_checkable_gradients(graph):
    report = mg.gradcheck(graph.f, *graph.args, argnums=graph.argnums)
    assert report.verdict != "fail", str(report)
    scope = {"np": np, "mg": mg}
    exec(graph.source, scope)
    assert scope["f"](*graph.args) == graph.f(*graph.args) < np.inf
    assert graph.f(*graph.args).dtype == graph.args[0].dtype


def test_graphs_shrink_to_the_step_that_matters():
    graph = find(strategies.graphs(), lambda graph: "softmax" in graph.source)
    assert "def f(x1):\n    h1 = mg.softmax(x1, axis=0)\n    J = " in repr(graph)
    assert "dh1" in str(mg.explain(mg.trace(graph.f, *graph.args)))


@given(st.data(), st.sampled_from([(2,), (2, 3), (1, 2, 3)]))
def test_axes_and_indices_are_valid(data, shape):
    x = np.ones(shape)
    assert x.sum(data.draw(strategies.axes(x.ndim))).sum() == x.size
    assert np.all(x[data.draw(strategies.indices(shape))] == 1)


def test_hypothesis_is_imported_on_first_use():
    code = (
        "import sys, microgrid as mg; mg.testing.assert_gradients\n"
        "assert 'hypothesis' not in sys.modules; mg.testing.strategies.graphs()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
