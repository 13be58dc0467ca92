"""Logistic regression by Newton's method, with standard errors from the Hessian.

The data are 32 students' grades, from Spector and Mazzeo, "Probit Analysis and Economic Education"
(Journal of Economic Education, 1980), as statsmodels distributes them: `pip install statsmodels`.
"""

import numpy as np
from statsmodels.datasets import spector

import microgrid as mg

data = spector.load_pandas()
X, y = data.exog.assign(constant=1)[["constant", "GPA", "TUCE", "PSI"]], data.endog


def cost(w, X, y):
    a = 1 / (1 + np.exp(-(X @ w)))
    return -np.sum(y * np.log(a) + (1 - y) * np.log(1 - a))


arrays = X.to_numpy(), y.to_numpy()
w = np.zeros(4)
for _ in range(8):
    w -= np.linalg.solve(mg.hessian(cost)(w, *arrays), mg.grad(cost)(w, *arrays))
errors = np.sqrt(np.diag(np.linalg.inv(mg.hessian(cost)(w, *arrays))))

for name, coefficient, error in zip(X.columns, w, errors, strict=True):
    print(f"{name:9}{coefficient:11.6f} ± {error:.6f}")
