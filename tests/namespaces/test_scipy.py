"""microgrid.scipy gives SciPy's values. Its derivatives are in the test of every operation."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg
from microgrid.scipy import linalg, special, stats

POINTS = [
    -np.inf,
    -1e8,
    -40,
    -1,
    0,
    1e-300,
    1e-9,
    0.5,
    1 - 1e-9,
    1,
    2,
    3.5,
    40,
    1e8,
    np.inf,
    np.nan,
]
SHAPES = [-1, 0, 0.5, 1, 2, 30, 1e5, np.nan]
FAMILIES = {
    "norm": [],
    "t": [[*SHAPES, 1e12, np.inf]],
    "gamma": [SHAPES],
    "chi2": [SHAPES],
    "beta": [SHAPES, SHAPES],
    "poisson": [SHAPES],
    "binom": [[-1, 0, 2, 2.5, 40], [-1, 0, 1e-20, 0.3, 1, 2]],
    "bernoulli": [[-1, 0, 1e-20, 0.3, 1, 2]],
}
METHODS = [
    (name, method) for name in FAMILIES for method in vars(getattr(stats, name)) if method[0] != "_"
]


def on_nodes(function, *args, **kwargs):
    return function(*map(mg.variable, args), **kwargs).value


@pytest.mark.parametrize(("name", "method"), METHODS)
def test_tails_supports_and_bad_parameters(name, method):
    discrete = isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)
    place = [[0, 1]] if discrete else [[0, 1], [1, 2.5, 0, -1]]
    grid = np.array([*itertools.product(POINTS, *FAMILIES[name], *place)]).T
    with np.errstate(all="ignore"):
        wanted = getattr(getattr(scipy.stats, name), method)(*grid)
    assert_allclose(on_nodes(getattr(getattr(stats, name), method), *grid), wanted, 1e-9, 1e-300)


def test_the_normals_far_tail_has_a_slope():
    assert_allclose(mg.grad(stats.norm.logcdf)(-1e4), 1e4 + 1e-4)
    assert_allclose(mg.grad(lambda x: np.log(stats.norm.pdf(x, 1, 2)))(1001.0), -250)


def test_points_outside_the_support_give_no_gradient():
    def mass(a, x):
        return np.sum(stats.gamma.pdf(x, a))

    for gradient in (mg.grad(mass), mg.compile(mg.grad(mass))):
        assert_allclose(gradient(2.5, np.array([-1.0, 3.0])), mg.grad(mass)(2.5, 3.0))


def test_a_bad_parameter_has_no_gradient_to_follow():
    with pytest.warns(mg.NonFiniteWarning):
        assert np.isnan(mg.grad(lambda scale: stats.norm.logpdf(1, 0, scale))(-1.0))


@pytest.mark.parametrize("kwargs", [{}, {"a": 1, "x": 1}, {"a": 1, "rate": 1}])
def test_arguments_that_do_not_fit(kwargs):
    with pytest.raises(TypeError, match="takes x, a, loc, scale"):
        on_nodes(stats.gamma.logpdf, 1, **kwargs)


def test_frozen_distributions():
    prior = stats.norm(1, scale=2)
    slope = mg.compile(mg.grad(prior.logpdf))
    assert slope(5.0) == mg.grad(lambda mu: -stats.norm(mu, 2).logpdf(x=5))(1.0) == -1
    assert (prior.mean(), prior.ppf(0.5), prior.rvs(3).shape) == (1, 1, (3,))
    assert pickle.loads(pickle.dumps(prior)).logpdf(0) == scipy.stats.norm(1, 2).logpdf(0)
    assert_allclose(
        mg.grad(stats.multivariate_normal([0, 1], 2, seed=0).logpdf)(np.ones(2)), [-0.5, 0]
    )


COV = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        *((np.ones(shape), [0, 2], COV) for shape in [(), (2,), (1, 2), (3, 2), (3, 4, 2)]),
        *(([1, 2], [0, 2], cov) for cov in (3, [1, 2], np.tril(COV))),
        *((x, 1, 2) for x in (3, [3], [3, 4], [[3], [4]])),
        ([1e4, 1], [0, 0], COV),
    ],
)
@pytest.mark.parametrize("singular", [False, True])
def test_multivariate_normal(x, mean, cov, singular):
    found = on_nodes(stats.multivariate_normal.logpdf, x, mean, cov, allow_singular=singular)
    assert_allclose(found, scipy.stats.multivariate_normal.logpdf(x, mean, cov), strict=True)


def test_a_singular_covariance():
    args = [[1, 1], [1, 2]], [0, 0], np.ones((2, 2))
    wanted = scipy.stats.multivariate_normal.logpdf(*args, allow_singular=True)
    assert_allclose(on_nodes(stats.multivariate_normal.logpdf, *args, allow_singular=True), wanted)
    with pytest.raises(np.linalg.LinAlgError):
        on_nodes(stats.multivariate_normal.logpdf, *args)


@pytest.mark.parametrize(
    ("x", "alpha"),
    [
        ([0.5, 0.6], [1, 2]),
        ([-1, 2], [1, 2]),
        ([0.5], [0, 2]),
        ([1], [1, 1, 1]),
        ([0, 1], [0.5, 1]),
    ],
)
def test_a_dirichlet_refuses_what_scipys_does(x, alpha):
    with pytest.raises(ValueError):
        scipy.stats.dirichlet.logpdf(x, alpha)
    with pytest.raises(mg.InputError):
        on_nodes(stats.dirichlet.logpdf, x, alpha)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(([1000, 999], [1, 2]), ([0, -50], [1, 1]), ([1000, 0], [0, 3]), ([1, 1, -5], [1, -1, 2])),
        *(([1, 2], [1, -1]), ([1, 2], [0, 0]), ([-np.inf] * 2, [1, 1]), ([np.inf, 0], [1, 1])),
        *((2, 3), ([[1, 2], [3, 4]], 0.5), ([1, np.nan], [1, 0])),
    ],
)
def test_weighted_logsumexp(a, b):
    found = special.logsumexp(mg.variable(a), b=mg.variable(b), return_sign=True)
    wanted = scipy.special.logsumexp(a, b=b, return_sign=True)
    assert_allclose([found[0].value, found[1]], wanted, 1e-13)


def test_a_weight_of_zero_has_a_slope():
    assert_allclose(
        mg.grad(lambda b: special.logsumexp([0, 1], b=b))(np.array([1.0, 0])), [1, np.e]
    )


def test_special_slopes_at_awkward_points():
    assert_allclose(mg.vmap(mg.grad(special.rgamma))(np.array([0.0, -1, -2])), [1, -1, 2])
    assert mg.grad(special.j1)(0.0) == mg.grad(special.i1)(0.0) == 0.5
    assert_allclose(
        on_nodes(lambda x: special.polygamma([0, 2], x), 3), scipy.special.polygamma([0, 2], 3)
    )
    with pytest.raises(mg.UnsupportedError, match="only in its last argument"):
        mg.grad(special.gammainc)(2.0, 1.0)


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_slope_of_expm_keeps_its_digits(size):
    a, g = np.random.default_rng(0).normal(size=(2, 3, 3))
    (found,) = mg.vjp(linalg.expm, a)[1](size * g)
    assert_allclose(found / size, scipy.linalg.expm_frechet(a.T, g)[1], 1e-12)


def test_a_complex_root_is_refused():
    with pytest.raises(mg.UnsupportedError, match="complex"):
        on_nodes(linalg.sqrtm, -np.eye(2))


def test_a_gaussian_process_compiles():
    def cost(noise, K, y):
        factor = linalg.cho_factor(K + noise * np.eye(2))
        fit = y @ linalg.cho_solve(factor, y) + special.logsumexp(y * noise, b=2)
        return (
            fit - stats.gamma.logpdf(noise, 2) + stats.multivariate_normal(y, K).logpdf(y * noise)
        )

    compiled, y = mg.compile(mg.grad(cost)), np.array([1.0, 2.0])
    for noise in (0.5, 0.7):
        assert_allclose(compiled(noise, COV, y), mg.grad(cost)(noise, COV, y))
    assert "Not compiled" not in compiled.source


def test_all_else_is_scipy():
    import microgrid.scipy.stats.norm as norm

    from microgrid.scipy import optimize

    assert (special.erf, stats.expon, linalg.lu) == (
        scipy.special.erf,
        scipy.stats.expon,
        scipy.linalg.lu,
    )
    assert optimize is scipy.optimize
    assert norm.fit([0, 2]) == (1, 1)
    assert special.logsumexp([1j, 0]) == scipy.special.logsumexp([1j, 0])
    assert_array_equal(linalg.solve(COV, [1, 2], assume_a="diagonal"), [0.5, 2])
    for each in (norm, norm.pdf, special.softmax, linalg.expm):
        assert pickle.loads(pickle.dumps(each)) is each
