"""SciPy's optimisers, with exact first and second derivatives of plain NumPy functions."""

import numpy as np
from scipy.optimize import least_squares, minimize

import microgrid as mg


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


for method, curvature in {
    "BFGS": {},
    "trust-exact": {"hess": mg.hessian(rosenbrock)},
    "trust-ncg": {"hessp": mg.hvp(rosenbrock)},
}.items():
    step = mg.value_and_grad(rosenbrock)
    found = minimize(step, np.zeros(10), jac=True, method=method, **curvature)
    print(f"{method:12} reaches {found.fun:.1e} in {found.nit} steps")
    assert np.allclose(found.x, 1, atol=1e-3)


def residuals(b, t, y):
    return b[0] * np.exp(-b[1] * t) * np.cos(b[2] * t) - y


t = np.linspace(0, 4, 10_000)
y = residuals([2.0, 0.5, 3.0], t, 0) + np.random.default_rng(0).normal(0, 0.1, t.size)
fit = least_squares(residuals, [1.0, 1.0, 2.5], jac=mg.jacobian(residuals), args=(t, y))
print("amplitude, decay and frequency:", fit.x.round(3))
assert np.allclose(fit.x, [2, 0.5, 3], atol=0.02)
