"""`python -m benchmarks.fit`: one call of `logistic.fit` against scikit-learn's, with l2 = 1.

All run in one process. The gap is the distance from our weights, as a fraction of their norm.
"""

import time

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import microgrid as mg

if __name__ == "__main__":
    random = np.random.default_rng(0)
    year = random.uniform(1950, 2000, 500)
    tall, wide = random.normal(size=(100_000, 20)), random.uniform(size=(209, 12_288))
    for name, (rows, y) in {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "year, year**2": (np.c_[year, year**2], abs(year - 1975) > 12),
        "tall": (tall, tall[:, 0] + random.logistic(size=len(tall)) > 0),
        "wide": (wide, wide[:, 0] > 0.6),
    }.items():
        start = time.perf_counter()
        w = mg.logistic.fit(rows.T, y, l2=1).w[:, 0]
        print(f"{name}: microgrid {1000 * (time.perf_counter() - start):.1f} ms")
        for solver in ["lbfgs", "newton-cg"] + ["newton-cholesky"] * (rows is not wide):
            start = time.perf_counter()
            peer = LogisticRegression(solver=solver, tol=1e-8, max_iter=1000).fit(rows, y)
            seconds, gap = time.perf_counter() - start, np.linalg.norm(peer.coef_ - w)
            print(f"  {solver} {1000 * seconds:.1f} ms, gap {gap / np.linalg.norm(w):.0e}")
