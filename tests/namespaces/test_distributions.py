"""Every distribution of one variable against SciPy's own: values, slopes, edges and freezing."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.stats
from numpy import inf, nan
from numpy.testing import assert_allclose

import microgrid as mg
from microgrid.scipy import stats

POINTS = [-inf, -1e8, -40, -1, 0, 1e-17, 1e-9, 0.5, 1 - 1e-9, 1, 2, 3.5, 40, 1e8, inf, nan]
POSITIVE = [-1, 0, 0.5, 1, 2, 30, 1e5, nan]
CHANCES = [-1, 0, 1e-20, 0.3, 1, 2]
SHAPES = {
    "t": [[*POSITIVE, 1e12, inf]],
    "truncnorm": [[-inf, -41, -1, 0, 3, 39], [-39, 0.7, 3, 41, inf]],
    "binom": [[-1, 0, 2, 2.5, 40], CHANCES],
    "nbinom": [[-1, 0, 2, 2.5, 40], CHANCES],
    "bernoulli": [CHANCES],
}
METHODS = [
    (name, method)
    for name, family in vars(stats).items()
    if isinstance(family, stats.rv_continuous | stats.rv_discrete)
    for method in family._methods
]
every_method = pytest.mark.parametrize(("name", "method"), METHODS)


def both(name, method):
    return [getattr(getattr(module, name), method) for module in (stats, scipy.stats)]


@every_method
@pytest.mark.filterwarnings("ignore")
def test_tails_supports_and_bad_parameters(name, method):
    family, (ours, theirs) = getattr(scipy.stats, name), both(name, method)
    place = [[0, 1]] if isinstance(family, stats.rv_discrete) else [[0, 1], [1, 2.5, 0, -1]]
    shapes = SHAPES.get(name, [POSITIVE] * family.numargs)
    grid = np.array([*itertools.product(POINTS, *shapes, *place)]).T
    found, wanted = ours(*map(mg.variable, grid)).value, theirs(*grid)
    # Far out, SciPy may compute inf - inf or inf * 0, or take the log of an underflow.
    far = np.isinf(grid[0]) | ((name == "weibull_min") & (grid[0] > 1) & (grid[1] == 1e5))
    lost = (far & np.isnan(wanted)) | ((wanted == -inf) & (found < -700))
    # These two are differences of large logarithms, here and in SciPy.
    tolerance = (1e-6, 1e-14) if name in ("truncnorm", "nbinom") else (1e-9, 1e-300)
    assert_allclose(found[~lost], wanted[~lost], *tolerance)


def point_and_parameters(name):
    family = getattr(scipy.stats, name)
    if isinstance(family, stats.rv_discrete):
        return np.array([0.0, 1, 3]), np.array([4, 0.3][-family.numargs :])
    return np.array([0.4, 0.9, 1.3]), np.array([*[0.1, 1.7][2 - family.numargs :], 0.1, 1.4])


@every_method
def test_slopes_by_every_parameter(name, method):
    (ours, theirs), (x, parameters) = both(name, method), point_and_parameters(name)
    x = x / 2 if method == "ppf" else x[:2] if name == "bernoulli" else x
    is_tail = method.endswith(("cdf", "sf"))
    fixed = name == "binom" or (is_tail and name in ("t", "gamma", "chi2", "beta"))
    for at in range(
        getattr(stats, name).numargs - (name == "binom") if fixed else 0, len(parameters)
    ):

        def total(function, value, at=at):
            return np.sum(function(x, *parameters[:at], value, *parameters[at + 1 :]))

        value = parameters[at]
        slope = (total(theirs, value + 1e-6) - total(theirs, value - 1e-6)) / 2e-6
        assert_allclose(mg.grad(total, 1)(ours, value), slope, 1e-6, 1e-8)


@pytest.mark.parametrize("name", [name for name, method in METHODS if method == "logsf"])
def test_bins_whose_edges_are_infinite_or_on_the_support(name):
    shape, edges = point_and_parameters(name)[1][:-2], [-inf, -1, 0, 0.5, 1, inf]

    def cost(scale, family=getattr(stats, name)):  # noqa: B008
        terms = family.cdf(edges, *shape / 3, 0, scale) + 2 * family.sf(edges, *shape / 3, 0, scale)
        return np.sum(terms**2 + family.pdf(edges, *shape + 1, 0, scale))

    theirs = getattr(scipy.stats, name)
    with np.errstate(all="ignore"):
        edges = edges[:-1] if np.isnan(cost(1.3, theirs)) else edges
        slope = (cost(1.3 + 1e-6, theirs) - cost(1.3 - 1e-6, theirs)) / 2e-6
    edges = [*edges, inf]  # which adds a constant
    assert_allclose([mg.grad(cost)(1.3), mg.compile(mg.grad(cost))(1.3)], slope, 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("f", "point", "slope"),
    [
        (lambda a: stats.gamma.pdf(0.0, a), 2.6, 0),
        (lambda x: stats.gamma.pdf(x, 2), 0.0, 1),
        (lambda x: stats.gamma.pdf(x, 1), 0.0, -1),
        (lambda x: stats.chi2.pdf(x, 4), 0.0, 0.25),
        (lambda x: stats.weibull_min.pdf(x, 2), 0.0, 2),
        (lambda c: stats.weibull_min.pdf(0, c) + stats.weibull_min.sf(0, c), 1.5, 0),
        (lambda s: stats.lognorm.pdf(0, s) + stats.lognorm.cdf(0, s), 1.5, 0),
        (lambda x: stats.beta.pdf(x, 2, 2), 0.0, 6),
        (lambda x: stats.beta.pdf(x, 2, 2), 1.0, -6),
        (lambda a: np.sum(stats.gamma.pdf([-1, inf], a)), 2.5, 0),
        (lambda mu: stats.poisson.pmf(1, mu), 0.0, 1),
        (lambda p: np.sum(stats.binom.pmf([1, 2, 7], 4, p)), 0.0, 4),
        (lambda p: stats.bernoulli.pmf(0, p), 1.0, -1),
        (lambda p: stats.nbinom.pmf(1, 3, p), 1.0, -3),
        (lambda x: stats.dirichlet.pdf([x], [2, 2]), 0.0, 6),
        (lambda m: stats.truncnorm.logpdf(1, -m, inf - m, m), 0.0, 1 - (2 / np.pi) ** 0.5),
        (lambda s: stats.truncnorm.logpdf(1, -inf / s, inf / s, 0, s), 2.0, -3 / 8),
        (lambda x: stats.laplace.cdf(x), 0.0, 0.5),
        (lambda x: stats.norm.logcdf(x), -1e4, 1e4 + 1e-4),
        (lambda x: stats.logistic.logsf(x) + stats.laplace.logsf(x), 1e4, -2),
        (lambda x: np.log(stats.norm.pdf(x, 1, 2)), 1001.0, -250),
        (lambda x: np.log(stats.gamma.pdf(x, 2)), 1000.0, -0.999),
    ],
)
def test_true_slopes_at_zeros_and_far_out(f, point, slope):
    found = mg.grad(f)(point), mg.compile(mg.grad(f))(point)
    assert_allclose([*found, *mg.vmap(mg.grad(f))(np.array([point]))], slope, atol=1e-12)


def test_a_bad_parameter_has_no_gradient_to_follow():
    with pytest.warns(mg.NonFiniteWarning):
        assert np.isnan(mg.grad(lambda scale: stats.norm.logpdf(1, 0, scale))(-1.0))


@pytest.mark.parametrize("kwargs", [{}, {"a": 1, "x": 1}, {"a": 1, "rate": 1}])
def test_arguments_that_do_not_fit(kwargs):
    with pytest.raises(TypeError, match="takes x, a, loc, scale"):
        stats.gamma.logpdf(mg.variable(1), **kwargs)


def test_frozen_with_plain_numbers_it_is_scipys_own():
    ours, theirs = stats.norm(1, scale=2), scipy.stats.norm(1, scale=2)
    ours.random_state = theirs.random_state = 0
    assert type(ours) is type(theirs) and ours.rvs() == theirs.rvs()
    for each in ours, pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours):
        assert each.logpdf(x=0) == theirs.logpdf(0)
        assert mg.compile(mg.grad(each.logpdf))(5.0) == -1
    assert stats.multivariate_normal([0], allow_singular=True).entropy() == pytest.approx(1.4189385)
    assert_allclose(mg.grad(stats.dirichlet([2, 1]).logpdf)(np.array([0.25])), [4])


def test_frozen_with_nodes():
    assert mg.grad(lambda mu: stats.norm(mu, 2).logpdf(x=5))(1.0) == 1
    with pytest.raises(mg.UnsupportedError, match=r"stats\.norm\.mean .*test_distributions"):
        stats.norm(mg.variable(1)).mean()
    with pytest.raises(AttributeError):
        stats.multivariate_normal(mg.variable([1.0])).mean = 2


def test_a_frozen_distribution_sees_the_changes_that_scipys_sees():
    mean, cov = np.zeros(2), np.eye(2)
    priors = stats.multivariate_normal(mean, cov), stats.norm(mean)
    f = mg.compile(mg.value_and_grad(lambda x: sum(np.sum(each.logpdf(x)) for each in priors)))
    for _ in range(3):
        value, gradient = f(np.ones(2))
        assert_allclose(value, sum(np.sum(each.logpdf(np.ones(2))) for each in priors))
        assert_allclose(gradient, 2 * (mean - 1))
        mean += 2
        cov *= 3
        priors[0].cov[0, 0] = 7


def test_scipy_takes_ours_for_its_own():
    data = [1.0, 2, 4]
    fits = [m.fit(m.expon, data, {"scale": (0.1, 9)}).params.scale for m in (stats, scipy.stats)]
    assert_allclose(fits, 7 / 3, 1e-3)


def test_a_count_is_surely_below_infinity():
    value, slope = mg.value_and_grad(lambda mu: np.sum(stats.poisson.cdf([0, inf], mu)))(2.0)
    assert_allclose([value, slope], [1 + np.exp(-2), -np.exp(-2)])
