"""A Gaussian process's marginal likelihood, differentiated through `cholesky` and `solve`."""

import numpy as np
from scipy.optimize import minimize

import microgrid as mg


def cost(theta, x, y):
    """Minus the log marginal likelihood, by the logs of the kernel's three parameters."""
    variance, length, noise = np.exp(theta)
    K = variance * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * np.eye(len(x))
    L = np.linalg.cholesky(K)
    z = np.linalg.solve(L, y)
    return 0.5 * z @ z + np.sum(np.log(np.diag(L))) + 0.5 * len(x) * np.log(2 * np.pi)


random = np.random.default_rng(0)
x = random.uniform(0, 10, 60)
y = np.sin(x) + random.normal(0, 0.2, x.size)

found = minimize(mg.value_and_grad(cost), np.zeros(3), args=(x, y), jac=True)
print("variance, length and noise:", np.exp(found.x).round(3))
