import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg

random = np.random.default_rng(0)
A, STACK = random.normal(size=(6, 6)), random.normal(size=(4, 3, 3))
both = pytest.mark.parametrize("wrap", [lambda f: f, mg.compile], ids=["eager", "compiled"])


def by_rows(f, x):
    shape = np.shape(f(x))
    rows = [mg.grad(lambda x, at=at: f(x)[at])(x) for at in np.ndindex(shape)]
    return np.reshape(rows, shape + x.shape)


def written(x):
    y = np.sin(x)
    y[[0, 0, 3]] = x[1:4] ** 2
    y[4:] = x[0] * x[1]
    return y


FUNCTIONS = {
    "matrices": lambda x: np.tanh(A @ x) @ A * (x @ x),
    "stacks": lambda x: STACK @ x.reshape(3, 2) + (x.reshape(2, 3) @ STACK).swapaxes(1, 2) ** 2,
    "vectors": lambda x: (x[:3] @ STACK) * (STACK @ x[3:]),
    "indices": lambda x: np.exp(x.reshape(2, 3)[..., [0, 0, 2]]) * x[None, ::2],
    "mask": lambda x: np.concatenate([x[x > 0] ** 3, np.ones(2), x * x]),
    "kinks": lambda x: np.maximum(x, x[0]) * abs(x) + x.max() * mg.relu(x),
    "softmax": lambda x: mg.softmax(A * x, axis=0).mean(axis=1) + mg.logsumexp(x),
    "scalars": lambda x: np.stack([x[0] * x[1], x[2] / x[3], 2.0, x[4], x[5] ** 2]),
    "algebra": lambda x: np.linalg.solve(A + np.diag(x), np.cumsum(x)),
    "factors": lambda x: np.linalg.cholesky(A @ A.T + np.outer(x, x)) * np.linalg.det(A * x),
    "spectra": lambda x: np.linalg.eigvalsh(A + np.diag(x)) * np.linalg.svd(A * x)[1],
    "statistics": lambda x: np.cumprod(x) * np.sort(x) / np.std(x) + np.linalg.norm(x),
    "einsum": lambda x: np.einsum("ij,j,i->ji", A, x, x),
    "written": written,
}


@pytest.mark.parametrize("copies", [1, 3, 400])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows_and_columns_agree_with_gradients(name, copies):
    f, x = FUNCTIONS[name], np.array([0.3, -1.2, 0.3, 2.0, -0.5, 0.9])
    found = mg.jacobian(lambda x: f(x)[..., None] * np.ones(copies))(x)
    assert_allclose(found[..., -1, :], by_rows(f, x), atol=1e-11)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_hessians(name):
    def f(x):
        return np.sum(FUNCTIONS[name](x) ** 2)

    x, v = random.normal(size=(2, 6))
    wanted = by_rows(mg.grad(f), x)
    assert_allclose(mg.hessian(f)(x), wanted, rtol=1e-9, atol=1e-9)
    assert_allclose(mg.hvp(f)(x, v), wanted @ v, rtol=1e-9, atol=1e-9)


@both
def test_nesting_and_aux(wrap):
    def f(p, scale):
        return {"y": p["w"] * scale, "z": (p["b"] ** 2,)}, "note"

    p = {"w": np.arange(5, dtype=np.float32), "b": 3.0}
    found, aux = wrap(mg.jacobian(f, (0, 1), has_aux=True))(p, 2.0)
    assert aux == "note"
    assert_array_equal(found["y"][0]["w"], 2 * np.eye(5, dtype=np.float32), strict=True)
    assert_array_equal(found["y"][1], np.arange(5.0), strict=True)
    assert found["z"][0][0]["b"] == 6
    assert mg.hessian(lambda a, b: a * a * b, (0, 1))(2, 3) == ((6, 4), (4, 0))


def test_shapes():
    assert mg.jacobian(lambda x: x * x)(3) == 6
    assert mg.jacobian(lambda x: x[:0])(np.ones(3)).shape == (0, 3)
    assert mg.hessian(np.sum)(np.ones(0)).shape == (0, 0)
    assert mg.hessian(lambda x: x**3)(np.ones((2, 3))).shape == (2, 3) * 3
    assert_array_equal(mg.hessian(np.sum)(np.ones(7)), np.zeros((7, 7)))
    assert_array_equal(mg.jacobian(lambda t: t * np.arange(9))(2.0), np.arange(9))
    assert mg.hessian(lambda x: np.sum(x**3))(np.ones(7, np.float32)).dtype == np.float32
    assert pickle.loads(pickle.dumps(mg.hessian(np.exp)))(0.0) == 1


def test_hvp_pairs_leaves_by_key_and_checks_shapes():
    product = mg.hvp(lambda p, k: k * p["a"] ** 2 * np.sum(p["b"]))
    found = product({"a": 1.0, "b": np.ones(2)}, {"b": [1, 0], "a": 0}, 3)
    assert found["a"] == 6 and not found["b"].any()
    with pytest.raises(mg.InputError, match="shape"):
        mg.hvp(np.sum)(np.ones(3), np.ones(2))


@both
def test_closures_are_not_confused(wrap):
    def f(x):
        return np.sum(x * mg.jacobian(lambda y: x * y * y)(x))  # the sum of 2 x**3

    x = np.arange(6.0)
    assert_allclose(wrap(mg.hessian(f))(x), np.diag(12 * x))
    assert_allclose(mg.grad(lambda x: np.sum(mg.hessian(f)(x)))(x), 12)


@both
@pytest.mark.parametrize("size", [3, 7])
def test_nan_stays_in_its_row_and_warns_once(wrap, size):
    x = np.r_[-1.0, np.full(size - 1, 4.0)]
    wanted = np.diag(np.r_[np.nan, np.full(size - 1, 0.25)])
    with pytest.warns(mg.NonFiniteWarning, match="sqrt") as caught:
        assert_array_equal(wrap(mg.jacobian(np.sqrt))(x), wanted)
    with pytest.warns(mg.NonFiniteWarning, match="sqrt") as again:
        assert_array_equal(wrap(mg.hessian(lambda x: np.sum(np.sqrt(x))))(x), wanted / -8)
    assert len(caught) == len(again) == 1


@both
def test_what_is_not_selected_gives_zero(wrap):
    t = np.arange(8.0)
    rows = wrap(mg.jacobian(lambda x: np.where(x > 1, np.sqrt(x - 1), 0)))
    columns = wrap(mg.jacobian(lambda b: np.sqrt(b * t)))
    for _ in range(3):
        assert_allclose(rows(t), np.diag(np.r_[0, 0, 0.5 / np.sqrt(t[2:] - 1)]))
        assert_allclose(columns(4.0), np.sqrt(t) / 4)


def test_many_rows_that_are_not_finite():
    t = np.repeat([-2.0, 3.0], 500)
    with pytest.warns(mg.NonFiniteWarning, match="sqrt"):
        found = mg.jacobian(lambda b: np.sqrt(t + b[0]) + b[1])(np.ones(3))
    assert_array_equal(found, [[np.nan, 1, 0]] * 500 + [[0.25, 1, 0]] * 500)


def test_zero_times_infinity_is_not_zero():
    t = np.arange(8.0)
    with pytest.warns(mg.NonFiniteWarning):
        found = mg.jacobian(lambda b: np.sqrt(b + t) * np.sqrt(t + b))(0.0)
    assert_allclose(found, [np.nan] + [1] * 7)


@pytest.mark.parametrize(
    "derivative",
    [
        lambda g, out, x: 2 * g,
        lambda g, out, x: 2 * np.asarray(g),
        lambda g, out, x: 2 * mg.stop_gradient(g),
        lambda g, out, x: 2 * np.minimum(g, 1),
    ],
)
def test_custom_derivatives(derivative):
    double = mg.operation(lambda x: 2 * x, derivative)
    assert_allclose(mg.jacobian(lambda b: double(A[:, :2] @ b))(np.ones(2)), 2 * A[:, :2])


def test_a_tall_jacobian_takes_few_passes():
    passes = []
    same = mg.operation(lambda x: x, lambda g, out, x: passes.append(1) or g)
    X = random.normal(size=(10_000, 5))
    assert_allclose(mg.jacobian(lambda b: same(X @ b))(np.ones(5)), X)
    assert len(passes) <= 5


def test_a_compiled_hessian_is_not_unrolled():
    hessian = mg.compile(mg.hessian(lambda x: np.sum((x[1:] * x[:-1]) ** 2)))
    x = random.normal(size=300)
    assert_allclose(hessian(x), hessian.f(x), atol=1e-12)
    assert "Not compiled" not in hessian.source and len(hessian.source.splitlines()) < 600


@pytest.mark.parametrize("wrap", [lambda f: f, mg.compile], ids=["eager", "compiled"])
def test_a_long_curve_with_parameters_that_reach_part_of_it_or_none(wrap):
    def curve(b, t):
        return np.concatenate([b[0] * np.exp(-b[1] * t) - b[2] + b[0], b[2:4].sum() * t])

    b, t = np.arange(1.0, 6), np.linspace(0, 1, 2000)
    decay, zero = np.exp(-2 * t), 0 * t
    top, bottom = [decay + 1, -t * decay, zero - 1, zero, zero], [zero, zero, t, t, zero]
    np.testing.assert_allclose(wrap(mg.jacobian(curve))(b, t), np.hstack([top, bottom]).T, 1e-12)


@pytest.mark.parametrize("f", [np.log, np.sqrt])
def test_a_rate_of_change_at_a_pole_is_infinite(f):
    with pytest.warns(mg.NonFiniteWarning):
        assert mg.jvp(f, (0.0,), (1.0,))[1] == np.inf
