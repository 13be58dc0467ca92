"""SciPy's optimisers on microgrid's derivatives.

The models have the forms of NIST's Statistical Reference Datasets for nonlinear regression. The
data are made here, from the parameters that a fit must find again.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import microgrid as mg

both = pytest.mark.parametrize("wrap", [lambda f: f, mg.compile], ids=["eager", "compiled"])

# The model, its parameters, and the range of x.
MODELS = {
    "power": (lambda b, x: b[0] * x ** b[1], [0.77, 3.86], (0, 2)),
    "root": (lambda b, x: b[0] * (x / b[1]) ** b[2] + b[1], [2, 3, 0.5], (0, 9)),
    "saturation": (lambda b, x: b[0] * (1 - np.exp(-b[1] * x)), [239, 5.5e-4], (0, 800)),
    "steep": (lambda b, x: b[0] * np.exp(b[1] / (x + b[2])), [5.6e-3, 6181, 345], (50, 125)),
    "growth": (
        lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
        [700, 5.3, 0.76, 1.28],
        (1, 15),
    ),
    "rational": (
        lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
        [0.19, 0.19, 0.12, 0.14],
        (0, 4),
    ),
    "arctan": (
        lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
        [0.2, -6.2e-6, 1204, -181],
        (-4900, -460),
    ),
    "cycle": (lambda b, x: b[0] + b[1] * np.cos(2 * np.pi * x / b[2]), [10, 3, 44], (1, 100)),
    "peak": (
        lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
        [1.55, 4.1, 20],
        (0, 200),
    ),
}


@both
@pytest.mark.parametrize("name", MODELS)
def test_least_squares(name, wrap):
    model, truth, ends = MODELS[name]
    x, start = np.linspace(*ends, 60), 1.05 * np.array(truth)

    def residuals(b, x, y):
        return model(b, x) - y

    jacobian, data = wrap(mg.jacobian(residuals)), (x, model(truth, x))
    by_complex_step = [model(start + 1e-30j * step, x).imag * 1e30 for step in np.eye(len(truth))]
    assert_allclose(jacobian(start, *data).T, by_complex_step, rtol=1e-9, atol=1e-14)
    fit = optimize.least_squares(residuals, start, jacobian, method="lm", args=data)
    assert_allclose(fit.x, truth, rtol=1e-6)


@both
def test_a_logistic_curve_far_into_its_tails(wrap):
    def model(b, x):
        return b[0] / (1 + np.exp(b[1] - b[2] * x))

    x = np.array([-2000, -900, -800, 1, 800, 2000])
    found = wrap(mg.jacobian(model))(np.array([4.0, 1, 1]), x)
    assert_allclose(found, [[0, 0, 0]] * 3 + [[0.5, -1, 1]] + [[1, 0, 0]] * 2)


@both
@pytest.mark.parametrize("method", ["Newton-CG", "trust-krylov", "trust-constr"])
@pytest.mark.parametrize("keyword", ["hess", "hessp"])
def test_minimize(method, keyword, wrap):
    def cost(x, k):
        return np.sum(k * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    curvature = {keyword: wrap(mg.hessian(cost) if keyword == "hess" else mg.hvp(cost))}
    step = wrap(mg.value_and_grad(cost))
    found = optimize.minimize(step, np.zeros(6), (10,), method, jac=True, tol=1e-8, **curvature)
    assert_allclose(found.x, 1, atol=1e-5)
