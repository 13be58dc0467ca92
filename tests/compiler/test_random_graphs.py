"""Random graphs give the same numbers eagerly, as generated NumPy and fused."""

import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.testing import strategies
from microgrid.transforms import trees

# With steps that leave their domain or cut the gradient, which a gradient check could not use.
STEPS = (*strategies.STEPS, "z = np.sqrt(x)", "z = np.log(x)", "z = x * mg.stop_gradient(y)")
shapes = st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 5, 19]))
problems = st.tuples(
    strategies.graphs(min_steps=2, shape=shapes, steps=STEPS),
    st.sampled_from("CF"),
    st.integers(0, 1000),
)


def outcome(f, args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return trees.flatten(f(*args)), [str(each.message) for each in caught]


def check(graph, order, seed):
    plain = mg.value_and_grad(graph.f, argnums=graph.argnums[1:] or 0)  # x1 is data, if it can be
    compiled, random = mg.compile(plain), np.random.default_rng(seed)
    for odd in (None, "signs", 0.0, np.nan, np.inf, -np.inf, None):
        args = [random.uniform(0.3, 1.5, each.shape or None) for each in graph.args]
        args = [np.array(each, order=order) if np.ndim(each) else each for each in args]
        X = args[0]
        if odd == "signs":
            X *= random.choice([-1, 1], X.shape)
        elif odd is not None:
            X.flat[random.integers(X.size)] = odd
        (ours, our_warnings), (theirs, their_warnings) = (
            outcome(compiled, args),
            outcome(plain, args),
        )
        assert our_warnings == their_warnings
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-7, atol=1e-9, strict=True)
        assert "Not compiled" not in compiled.source or "NaN or inf" in compiled.source


@settings(max_examples=120)
@given(problems)
def test_generated_numpy(numpy_only, problem):
    check(*problem)


@settings(max_examples=5, phases=[Phase.generate])
@given(problems)
def test_fused(problem):
    pytest.importorskip("numba")
    check(*problem)
