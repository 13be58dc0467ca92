"""Likelihoods and activations far out in their tails, against mpmath."""

import tracemalloc
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
import scipy.special

import microgrid as mg

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("generated_numpy")]


def precise(function):
    return np.frompyfunc(function, 1, 1)


NAMES = "exp", "log", "log1p", "expm1", "tanh", "sqrt"
FLOATS = SimpleNamespace(**{name: getattr(np, name) for name in (*NAMES, "arctanh")})
vars(FLOATS).update(
    {name: getattr(scipy.special, name) for name in ("erf", "ndtr", "entr", "logit", "xlogy")}
)
PRECISE = SimpleNamespace(
    **{name: precise(getattr(mpmath, name)) for name in (*NAMES, "erf")},
    arctanh=precise(mpmath.atanh),
    ndtr=precise(mpmath.ncdf),
    entr=precise(lambda p: -p * mpmath.log(p)),
    logit=precise(lambda p: mpmath.log(p / (1 - p))),
    xlogy=lambda y, p: y * precise(mpmath.log)(p),
)
Y, WEIGHTS, DATA = np.array([1.0, 0.0]), np.array([0.25, 0.75]), np.array([[0.5], [45.0]])


def sigmoid(m, z):
    return 1 / (1 + m.exp(-z))


def softmax(m, z):
    return m.exp(z) / np.sum(m.exp(z))


def density(m, mu):
    return m.exp(-((DATA - mu) ** 2) / 2) / 2.5


def product_in_a_loop(m, z):
    likelihood = 1.0
    for step in range(300):
        likelihood = likelihood * sigmoid(m, z[step % 2] - 5)
    return m.log(likelihood)


def responsibilities(m, mu):
    joint = WEIGHTS * density(m, mu)
    return joint / np.sum(joint, axis=1, keepdims=True) * np.array([1, 3])


CASES = {
    "Bernoulli, as a sum": (
        lambda m, z: m.log(Y * sigmoid(m, z) + (1 - Y) * (1 - sigmoid(m, z))),
        [-900, 800],
    ),
    "Bernoulli, as powers": (
        lambda m, z: m.log(sigmoid(m, z) ** Y * (1 - sigmoid(m, z)) ** (1 - Y)),
        [-900, 800],
    ),
    "log odds": (lambda m, z: m.log(sigmoid(m, z) / (1 - sigmoid(m, z))), [-800, 800]),
    "np.prod": (lambda m, z: m.log(np.prod(sigmoid(m, z))), [-500, -600]),
    "a product in a loop": (product_in_a_loop, [0, 1]),
    "mixture": (lambda m, mu: m.log(np.sum(WEIGHTS * density(m, mu), axis=1)), [0, 1]),
    "mixture, by @": (lambda m, mu: m.log(density(m, mu) @ WEIGHTS), [0, 1]),
    "mixture, by +": (
        lambda m, mu: m.log(0.3 * density(m, mu[0]) + 0.7 * density(m, mu[1])),
        [0, 1],
    ),
    "mixture, with a weight of 0": (
        lambda m, mu: m.log(np.sum(Y * density(m, mu), axis=1)),
        [0, 44],
    ),
    "mixture, with learnt weights": (
        lambda m, z: m.log(np.sum(softmax(m, z) * density(m, z), axis=1)),
        [0, 1],
    ),
    "responsibilities": (responsibilities, [0, 0.05]),
    "KL": (lambda m, z: WEIGHTS * m.log(WEIGHTS / softmax(m, z)), [0, 800]),
    "reverse KL": (lambda m, z: softmax(m, z) * m.log(softmax(m, z) / WEIGHTS) + z, [0, 800]),
    "entropy": (lambda m, z: m.entr(softmax(m, z)) + z, [0, -900]),
    "xlogy": (lambda m, z: m.xlogy(WEIGHTS, softmax(m, z)), [0, -900]),
    "focal": (lambda m, z: (1 - sigmoid(m, z)) ** 0.5 * m.log(sigmoid(m, z)), [0.5, 800]),
    "focal, of a softmax": (
        lambda m, z: (1 - softmax(m, z)) ** 0.25 * m.log(softmax(m, z)),
        [0, 800],
    ),
    "root of a sigmoid": (lambda m, z: m.sqrt(sigmoid(m, z)), [1, -900]),
    "tanh from one exp": (lambda m, z: (m.exp(2 * z) - 1) / (m.exp(2 * z) + 1), [1e-9, 400]),
    "tanh from exp(-2z)": (lambda m, z: (1 - m.exp(-2 * z)) / (1 + m.exp(-2 * z)), [0.5, -400]),
    "tanh from two": (lambda m, z: (m.exp(z) - m.exp(-z)) / (m.exp(z) + m.exp(-z)), [30, 800]),
    "log sech squared": (lambda m, u: m.log(1 - m.tanh(u) ** 2), [18.5, -400]),
    "log sech squared, by log1p": (lambda m, u: m.log1p(-(m.tanh(u) ** 2)), [18.5, 1e-9]),
    "arctanh of tanh": (lambda m, u: m.arctanh(m.tanh(u)) ** 2, [18.5, -30]),
    "logit of a sigmoid": (lambda m, u: m.logit(sigmoid(m, u)) ** 2, [40, -800]),
    "inverse softplus": (lambda m, u: m.log(m.exp(m.log(1 + m.exp(u))) - 1), [800, -50]),
    "log softplus": (lambda m, u: m.log(m.log1p(m.exp(u))), [-800, 3]),
    "between normal cdfs": (lambda m, z: m.log(m.ndtr(z + 1) - m.ndtr(z)), [8, -45]),
    "between sigmoids": (lambda m, z: m.log(sigmoid(m, z + 1) - sigmoid(m, z)), [50, 900]),
    "probit from erf": (lambda m, z: m.log(0.5 * (1 + m.erf(z / 2**0.5))), [-8, -45]),
    "probit as a sum": (lambda m, z: m.log(0.5 + 0.5 * m.erf(z / 2**0.5)), [-9, -45]),
    "Mills' ratio": (lambda m, z: m.exp(-z * z / 2) / 2.5 / m.ndtr(-z), [40, 1]),
    "arctanh by logs": (lambda m, u: m.log((1 + m.tanh(u)) / (1 - m.tanh(u))), [400, -1]),
    "upper tail from erf": (lambda m, z: m.log(1 - (1 + m.erf(z / 2**0.5)) / 2), [9, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_value_and_gradient_are_the_true_ones(name):
    formula, point = CASES[name]
    with mpmath.workdps(1000):
        x, step = np.array([mpmath.mpf(each) for each in point]), mpmath.mpf(10) ** -200
        value = float(np.sum(formula(PRECISE, x)))
        ends = ([np.sum(formula(PRECISE, x + h * row)) for row in np.eye(2)] for h in (step, -step))
        slopes = (np.subtract(*ends) / (2 * step)).astype(float)

    def f(z):
        return np.sum(formula(FLOATS, z))

    point, compiled = np.array(point, float), mg.compile(mg.value_and_grad(f))
    for run in mg.value_and_grad(f), compiled, compiled:
        found = run(point)
        np.testing.assert_allclose(found[0], value, 1e-10)
        np.testing.assert_allclose(found[1], slopes, 1e-9, 1e-12 * abs(slopes).max())
    z = mg.variable(point)
    f(z).backward()
    np.testing.assert_allclose(z.grad, slopes, 1e-9, 1e-12 * abs(slopes).max())


def test_a_masked_class_adds_nothing_to_an_entropy():
    def entropy(z):
        p = softmax(np, z + np.array([0, 0, -np.inf]))
        return -np.sum(p * np.log(p))

    value, gradient = mg.value_and_grad(entropy)(np.array([0.0, 1.0, 2.0]))
    np.testing.assert_allclose(
        [value, *gradient], [0.5822031088882, 0.1966119332415, -0.1966119332415, 0]
    )


@pytest.mark.parametrize(
    ("f", "x", "exact"),
    [
        (lambda x: 2**x - 1, 3.0, 7),
        (lambda x: 1 - 10**x, 15.0, 1 - 10**15),
        (lambda x: np.exp2(x) - 1, 1000.0, 2.0**1000),
        (lambda x: np.log10(1 + x), 999.0, 3),
        (lambda x: np.log2(2**x), 29.0, 29),
        (lambda x: 1 / (1 + 3**x), 1.0, 0.25),
        (lambda x: (1 + np.exp(x)) ** 3.0, 0.0, 8),
    ],
)
def test_what_plain_floats_get_exactly_stays_exact(f, x, exact):
    assert f(mg.variable(x)).value == exact
    assert f(mg.variable([x, x])).value.tolist() == [exact, exact]


@pytest.mark.parametrize("scale", [0, 2000])
@pytest.mark.parametrize("weight", [None, 0.5])
def test_a_loop_over_entries_takes_linear_memory(scale, weight):
    def cross_entropy(Z):
        P = np.exp(Z) / np.sum(np.exp(Z), axis=1, keepdims=True)
        P = P if weight is None else weight * P
        return -sum(np.log(P[i, i % 10]) for i in range(len(Z)))

    def peak(m):
        tracemalloc.start()
        mg.grad(cross_entropy)(scale * np.eye(10)[np.arange(m) % 3])
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(400) < 6 * peak(100)
