"""A smooth function has its true derivatives at a tie, and a true kink keeps its rule."""

import weakref

import numpy as np
import pytest

import microgrid as mg

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("generated_numpy")]
X, Y = np.array([[1.0, 2.0], [1.0, -1.0], [1.0, 0.5]]), np.array([1.0, 0.0, 1.0])
TARGET = np.array([[2.0, 1.0], [1.0, 3.0]])


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def two_branches(z):
    e = np.exp(-np.abs(z))
    return np.where(z >= 0, 1 / (1 + e), e / (1 + e))


def by_python(x):
    e = np.exp(-abs(x[0]))
    return (e / (1 + e) if x[0] < 0 else 1 / (1 + e)) * (1 + x[1])


def by_masks(z):
    e, negative = np.exp(-2 * np.abs(z)), z <= 0
    return (1 - 2 * negative) * (1 - e) / (1 + e)


def by_clearing(z):
    above, below = z.copy(), z.copy()
    above[z < 0], below[z > 0] = 0, 0
    return np.exp(above + below)


def larger_first(x):
    a, b = x
    return np.where(a > b, a, b) + np.log1p(np.exp(-abs(a - b)))


def symmetric(v):
    return v[0] * np.eye(2) + v[1] * np.array([[0.0, 1.0], [1.0, 0.0]])


def of_matrix(function, M):
    w, V = np.linalg.eigh(M)
    return (V * function(w)) @ V.T


def of_pair(function, v):
    """The same for `symmetric(v)`, whose eigenvectors are known."""
    up, down = function(v[0] + v[1]), function(v[0] - v[1])
    return symmetric([(up + down) / 2, (up - down) / 2])


def stable_loss(w):
    z = X @ w
    return np.maximum(z, 0) - Y * z + np.log1p(np.exp(-np.abs(z)))


def matern(r):
    return (1 + r + r**2 / 3) * np.exp(-r)


# Each is spelled with kinks, then spelled smoothly, and then has a point at which it is tied.
SMOOTH = {
    "two branches": (lambda w: two_branches(X @ w), lambda w: sigmoid(X @ w), [0, 0]),
    "large features": (
        lambda w: two_branches(100 * X @ w) / 100,
        lambda w: sigmoid(100 * X @ w) / 100,
        [0, 0],
    ),
    "a branch in Python": (by_python, lambda x: sigmoid(x[0]) * (1 + x[1]), [0, 0]),
    "masks": (by_masks, np.tanh, [0, 1]),
    "masks as integers": (
        lambda z: np.exp((z > 0).astype(int) * z + (z < 0).astype(int) * z),
        np.exp,
        [0, 1],
    ),
    "entries cleared by masks": (by_clearing, np.exp, [0, 1]),
    "a mask of another shape": (
        lambda z: (z * (z > 0))[:, None] + np.log1p(np.exp(-abs(z.reshape(2, 1)))),
        lambda z: mg.softplus(z)[:, None],
        [0, 1],
    ),
    "two values compared": (larger_first, lambda x: np.logaddexp(*x), [1, 1]),
    "signbit": (
        lambda z: np.where(np.signbit(z), np.exp(-abs(z)), 1) / (1 + np.exp(-abs(z))),
        sigmoid,
        [0, -0.0],
    ),
    "a product written twice": (
        lambda w: np.where(X @ w >= 0, 1, np.exp(-abs(X @ w))) / (1 + np.exp(-abs(X @ w))),
        lambda w: sigmoid(X @ w),
        [0, 0],
    ),
    "features in the millions": (
        lambda w: stable_loss(1e6 * w) / 1e12,
        lambda w: (mg.softplus(1e6 * X @ w) - Y * (1e6 * X @ w)) / 1e12,
        [0, 0],
    ),
    "sign": (lambda z: np.sign(z) * np.tanh(np.abs(z)), np.tanh, [0, 1]),
    "relu on both sides": (lambda z: np.exp(mg.relu(z) - mg.relu(-z)), np.exp, [0, 1]),
    "relu on both sides of a product": (
        lambda z: mg.relu(z) @ TARGET - mg.relu(-z) @ TARGET,
        lambda z: z @ TARGET,
        [0, 1],
    ),
    "relu on both sides, stacked": (
        lambda z: np.exp([1.0, -1.0] @ np.stack([mg.relu(z), mg.relu(-z)])),
        np.exp,
        [0, 1],
    ),
    "a kink inside a kink": (lambda z: z + np.maximum(-np.maximum(z, 0), 0), np.positive, [0, 1]),
    "a kink beside its operand": (lambda z: np.minimum(mg.relu(z)[:], z), np.positive, [0, -1]),
    "softplus by relu": (lambda z: mg.relu(z) + np.log1p(np.exp(-abs(z))), mg.softplus, [0, 0]),
    "the stable loss": (stable_loss, lambda w: mg.softplus(X @ w) - Y * (X @ w), [0, 0]),
    "abs squared": (lambda w: abs(X @ w - 3) ** 2, lambda w: (X @ w - 3) ** 2, [1, 1]),
    "cosh of abs": (lambda z: np.cosh(np.fabs(z)), np.cosh, [0, 1]),
    "Huber": (
        lambda r: (q := np.minimum(abs(r), 1)) ** 2 / 2 + abs(r) - q,
        lambda r: r**2 / 2,
        [0, 0.5],
    ),
    "max and min": (lambda x: np.max(x) ** 3 + np.min(x) ** 3, lambda x: x**3, [2, 2]),
    "sort": (lambda x: np.sort(x) ** 3, lambda x: x**3, [2, 2]),
    "a norm": (
        lambda x: np.exp(-(np.linalg.norm(x - 1) ** 2)),
        lambda x: np.exp(-(x - 1) @ (x - 1)),
        [1, 1],
    ),
    "a written norm": (lambda x: matern(np.sqrt(x @ x)), lambda x: 1 - x @ x / 6, [0, 0]),
    "hypot": (lambda x: np.cos(np.hypot(*x)), lambda x: 1 - x @ x / 2, [0, 0]),
    "std": (lambda x: np.std(x) ** 2, np.var, [3, 3]),
    "eigenvalues": (
        lambda v: np.log(np.linalg.eigvalsh(symmetric(v))),
        lambda v: np.log(v[0] ** 2 - v[1] ** 2),
        [2, 0],
    ),
    "singular values": (
        lambda v: np.linalg.svdvals(symmetric(v)) ** 4,
        lambda v: (v[0] + v[1]) ** 4 + (v[0] - v[1]) ** 4,
        [1, 0],
    ),
    "a matrix root": (
        lambda v: of_matrix(np.sqrt, symmetric(v))[0, 1],
        lambda v: of_pair(np.sqrt, v)[0, 1],
        [4, 0],
    ),
    "a matrix log": (
        lambda v: of_matrix(np.log, symmetric(v)) * TARGET,
        lambda v: of_pair(np.log, v) * TARGET,
        [1, 0],
    ),
    "a matrix exp": (
        lambda v: (of_matrix(np.exp, symmetric(v)) - TARGET) ** 2,
        lambda v: (of_pair(np.exp, v) - TARGET) ** 2,
        [0, 0],
    ),
}


def total(function):
    return lambda x: np.sum(function(x))


def by_hand(f):
    def gradient(x):
        x = mg.variable(x)
        f(x).backward()
        return x.grad

    return gradient


def by_products(f):
    return lambda x: np.array([mg.hvp(f)(x, v) for v in np.eye(2)])


def compiled(transform):
    def run(f):
        function = mg.compile(transform(f))
        function(np.array([0.3, 0.1]))  # recorded away from the tie
        return function

    return run


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("way", [mg.grad, by_hand, mg.jacobian, compiled(mg.grad)])
def test_first_derivatives(name, way):
    kinked, smooth, point = SMOOTH[name]
    x = np.array(point, float)
    np.testing.assert_allclose(way(total(kinked))(x), mg.grad(total(smooth))(x), 1e-6, 1e-6)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("way", [mg.hessian, by_products, compiled(mg.hessian)])
def test_second_derivatives(name, way):
    kinked, smooth, point = SMOOTH[name]
    x = np.array(point, float)
    np.testing.assert_allclose(way(total(kinked))(x), mg.hessian(total(smooth))(x), 1e-6, 1e-6)


def test_a_hessian_through_a_whole_matrix_function():
    def f(M):
        return np.sum(of_matrix(lambda w: w**3, (M + M.T) / 2) * np.arange(9).reshape(3, 3))

    def cubed(M):
        return np.sum(np.linalg.matrix_power((M + M.T) / 2, 3) * np.arange(9).reshape(3, 3))

    np.testing.assert_allclose(mg.hessian(f)(np.eye(3)), mg.hessian(cubed)(np.eye(3)), 1e-5, 1e-5)


def test_a_rate_of_change_at_equal_eigenvalues():
    def f(v):
        return np.sum(of_matrix(np.exp, np.eye(3) + A * v + (A * v).T) * A)

    A, zero = np.array([[2, 0.3, 0.1], [0.3, 1.5, -0.2], [0.1, -0.2, 1]]), np.zeros(3)
    for tangent in np.random.default_rng(0).normal(size=(60, 3)):
        rate = np.e * np.sum((A * tangent + (A * tangent).T) * A)
        assert mg.jvp(f, (zero,), (tangent,))[1] == pytest.approx(rate, abs=1e-4)


def test_a_rate_of_change_of_an_arbitrary_eigenvector_is_nan():
    with pytest.warns(mg.NonFiniteWarning):
        rate = mg.jvp(lambda a: np.linalg.eigh(a)[1][1, 0], (np.eye(2),), (TARGET,))[1]
    assert np.isnan(rate)


def test_a_tied_mask_selects_the_terms_of_a_plain_sum():
    found = mg.value_and_grad(lambda z: np.sum(z) + np.sum(Y, where=z > 0))(np.array([1.0, 1, 0]))
    assert found[0] == 3 and found[1].tolist() == [1, 1, 1]


def test_float32_and_batches():
    z = np.float32([0, 1])
    slopes = mg.grad(total(two_branches))(z)
    assert slopes.dtype == np.float32 and np.allclose(slopes, sigmoid(z) * sigmoid(-z))
    assert np.allclose(mg.hessian(lambda z: np.sum(abs(z) ** 2))(z), 2 * np.eye(2))
    assert np.allclose(mg.vmap(mg.grad(two_branches))(z), slopes)
    assert np.allclose(mg.jacobian(two_branches)(z), np.diag(slopes))
    assert np.allclose(mg.jvp(two_branches, (z,), (np.ones_like(z),))[1], slopes)


@pytest.mark.parametrize(
    ("f", "slope", "curvature"),
    [
        (abs, 0, 0),
        (mg.relu, 0, 0),
        (lambda x: mg.relu(x) ** 2, 0, 0),
        (lambda x: mg.relu(x) + 2 * mg.relu(-x), 0, 0),
        (lambda x: np.maximum(x, 0) + x**2, 0.5, 2),
        (lambda x: np.clip(x, 0, 1), 0.5, 0),
        (lambda x: abs(x) ** 2.5, 0, 0),
    ],
)
def test_a_true_kink_keeps_its_rule(f, slope, curvature):
    assert (mg.grad(f)(0.0), mg.grad(mg.grad(f))(0.0)) == (slope, curvature)


def test_a_curvature_that_depends_on_the_direction_keeps_its_rule():
    assert not mg.hessian(lambda x: np.sum(abs(x)) ** 2)(np.zeros(3)).any()


def test_a_penalty_does_not_hide_the_smooth_part():
    def cost(w):
        sparsity = np.mean(w > 0)  # only reported, so it takes no side
        return np.sum(two_branches(X @ w)) + np.sum(abs(w)), sparsity

    np.testing.assert_allclose(mg.grad(cost, has_aux=True)(np.zeros(2))[0], X.sum(0) / 4)


def test_the_function_runs_once():
    calls = []
    mg.hessian(lambda x: calls.append(1) or np.sum(abs(x) ** 2))(np.zeros(2))
    assert len(calls) == 1


def test_what_cannot_be_decided_is_nan_with_a_warning():
    with pytest.warns(mg.NonFiniteWarning, match="eigh"):
        found = mg.grad(lambda M: np.linalg.eigh(M)[1][0, 0] + np.linalg.eigh(M)[1][1, 0])(
            np.eye(2)
        )
    assert np.isnan(found).any()


@pytest.mark.parametrize("shape", [(2, 2), (3, 2)])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_a_function_of_singular_values_with_their_vectors(shape, scale):
    weights = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)

    def cubed(A):
        U, s, Vh = np.linalg.svd(A, full_matrices=False)
        return np.sum((U * (s**3 - s)) @ Vh * weights)

    A = scale * np.eye(*shape)
    wanted = mg.grad(lambda A: np.sum((A @ A.T @ A - A) * weights))(A)
    np.testing.assert_allclose(mg.grad(cubed)(A), wanted, 1e-6, 1e-6)


def test_eigenvalues_that_are_nearly_equal():
    def f(M):
        return np.sum(of_matrix(np.exp, (M + M.T) / 2) * TARGET)

    np.testing.assert_allclose(mg.grad(f)(symmetric([1, 1e-13])), np.e * TARGET, 1e-6)


def test_a_comparison_at_a_tie_keeps_no_graph():
    z = 2 * mg.variable(np.zeros(3))
    vertex = weakref.ref(z._vertex)
    assert np.all(z >= 0)
    del z
    assert vertex() is None


def elu_by_masks(z):
    return z * (z > 0) + (np.exp(z) - 1) * (z < 0)


def by_jvp(f):
    return lambda x: np.array([mg.jvp(f, (x,), (v,))[1] for v in np.eye(len(x))])


def with_effects(f):
    return mg.compile(mg.grad(lambda x: (np.random.default_rng(), f(x))[1]))


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (elu_by_masks, [1, 1]),
        (lambda x: elu_by_masks(x[0]) + elu_by_masks(3 * x[1]), [1, 3]),
        (lambda z: z * (z > 0).astype(float) + np.sin(z) * ~(z >= 0), [1, 1]),
        (lambda z: np.where(z > 0, z, np.where(z < 0, np.tanh(z), 0)), [1, 1]),
        (lambda z: z * (z > 0), [0, 0]),
        (lambda z: z * (z > 0) + 2 * z * (z < 0), [0, 0]),
        (lambda w: np.where(X @ w > 0, X @ w, 0) + np.log1p(np.exp(-abs(X @ w))), [1.5, 0.75]),
        (lambda w: 1 / (1 + np.exp(-abs(w @ X[0]))) if w @ X[0] >= 0 else 0, [0.25, 0.5]),
    ],
)
@pytest.mark.parametrize(
    "way",
    [
        *(mg.grad, by_hand, mg.jacobian, by_jvp, compiled(mg.grad), with_effects),
        lambda f: lambda x: mg.vjp(f, x)[1](1.0)[0],
    ],
)
def test_every_transform_has_one_rule_for_masks_and_branches(f, slope, way):
    np.testing.assert_allclose(way(total(f))(np.zeros(2)), slope, 1e-6, 1e-6)


def test_a_mask_at_a_tie_passes_for_a_plain_array():
    z, plain = mg.variable([0.0, 1.0, -1.0]), np.arange(3)
    mask, wanted = z > 0, np.array([False, True, False])
    assert isinstance(mask, np.ndarray) and repr(mask) == repr(wanted)
    assert type(np.mean(mask == wanted)) is np.float64 and (2 * mask).dtype == int
    assert (plain[mask].tolist(), z[mask].value.tolist(), mask.tolist()) == ([1], [1], [0, 1, 0])
    mask[0] = True
    mask &= z >= 0
    assert np.asarray(mask).tolist() == [True, True, False]


def test_a_tie_does_not_depend_on_other_graphs():
    def slope(others):
        x = mg.variable(0.0)
        assert all(2 * each >= 0 for each in [x, *(mg.variable(0.0) for _ in range(others))])
        abs(2 * x).backward()
        return x.grad

    assert slope(0) == slope(10) == 2
