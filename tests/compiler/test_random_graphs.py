"""Random graphs give the same numbers eagerly, as generated NumPy and fused."""

import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid import trees


def written(x, y):
    z = x * 1.5
    z[0] += y[-1]
    z[z > 2] = 0.5
    return z


# Each takes two matrices of one shape, and gives a third.
STEPS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y[:1],
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / (2 + y * y),
    "neg": lambda x, y: -x,
    "abs": lambda x, y: abs(x),
    "power": lambda x, y: x**2 - y**3 / 8,
    "sqrt": lambda x, y: np.sqrt(x),
    "log": lambda x, y: np.log(x),
    "exp": lambda x, y: np.exp(-x * x),
    "tanh": lambda x, y: np.tanh(x),
    "sigmoid": lambda x, y: 1 / (1 + np.exp(-x)),
    "softplus": lambda x, y: np.log(1 + np.exp(x)),
    "relu": lambda x, y: mg.relu(x),
    "maximum": lambda x, y: np.maximum(x, y[:, :1] + 0.0123),
    "where": lambda x, y: np.where(y > 0.123, x, 1),
    "softmax": lambda x, y: mg.softmax(x, axis=0),
    "logsumexp": lambda x, y: x - mg.logsumexp(y, axis=1, keepdims=True),
    "mean": lambda x, y: x * np.mean(y, axis=0),
    "sum": lambda x, y: x + np.sum(y) / 8,
    "max": lambda x, y: x + np.max(y, axis=1)[:, None],
    "matmul": lambda x, y: (x @ y.T) @ x / 8,
    "vector": lambda x, y: x * (y @ x[0])[:, None] / 4,
    "reshape": lambda x, y: x.T.reshape(x.shape),
    "reverse": lambda x, y: x[::-1, ::-1],
    "gather": lambda x, y: x[:, np.arange(x.shape[1]) // 2],
    "join": lambda x, y: np.concatenate([x[:, 1:], y[:, :1]], axis=1),
    "write": written,
    "stop": lambda x, y: x * mg.stop_gradient(y),
}
steps = st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 3), st.integers(0, 3))
problems = st.tuples(
    st.lists(steps, min_size=2, max_size=7),
    st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 5, 19])),
    st.sampled_from("CF"),
    st.integers(0, 1000),
)


def outcome(f, args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return trees.flatten(f(*args)), [str(each.message) for each in caught]


def check(program, shape, order, seed):
    def cost(w, b, X):
        values = [X + 0 * w, w * X + b, w + b]
        for name, first, second in program:
            x, y = (values[-1 - min(back, len(values) - 1)] for back in (first, second))
            values.append(STEPS[name](x, y))
        return np.mean(values[-1] * values[-2])

    plain = mg.value_and_grad(cost, argnums=(0, 1))
    compiled, random = mg.compile(plain), np.random.default_rng(seed)
    for odd in (None, "signs", 0.0, np.nan, np.inf, -np.inf, None):
        w, X = (np.array(random.uniform(0.3, 1.5, shape), order=order) for _ in range(2))
        if odd == "signs":
            X *= random.choice([-1, 1], shape)
        elif odd is not None:
            X.flat[random.integers(X.size)] = odd
        args = w, random.uniform(0.1, 0.5), X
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
