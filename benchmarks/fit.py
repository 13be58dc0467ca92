"""`python -m benchmarks.fit`: `logistic.fit` against scikit-learn's solvers, with l2 = 1.

Each contender has its own process, and its best of a few fits counts. A solver whose cost ends
above microgrid's has not converged, and is marked.
"""

import json
import subprocess
import sys
import timeit
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import microgrid as mg

CONTENDERS = ["microgrid", "lbfgs", "newton-cg", "newton-cholesky"]
SAME_COST = 1e-7  # as a fraction of it


def problems() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The examples, in rows, and their labels."""
    random = np.random.default_rng(0)
    year = random.uniform(1950, 2000, 500)
    tall, wide = random.normal(size=(100_000, 20)), random.uniform(size=(209, 12_288))
    return {
        "breast cancer, unscaled": load_breast_cancer(return_X_y=True),
        "year and year²": (np.c_[year, year**2], abs(year - 1975) + random.normal(size=500) > 12),
        "20 × 100,000": (tall, tall[:, 0] + random.logistic(size=len(tall)) > 0),
        "12,288 × 209": (wide, wide[:, 0] > 0.6),
    }


def fit(who: str, rows: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, Any]:
    if who == "microgrid":
        model = mg.logistic.fit(rows.T, y, l2=1)
        return model.w[:, 0], model.b
    peer = LogisticRegression(solver=who, tol=1e-8, max_iter=1000).fit(rows, y)
    return peer.coef_[0], peer.intercept_[0]


def measure(who: str) -> Iterator[tuple[str, tuple[float, float]]]:
    """For each problem, the ms for a fit and the cost that it ends at."""
    warnings.simplefilter("ignore")
    for name, (rows, y) in problems().items():
        if who == "newton-cholesky" and rows.shape[1] > len(rows):
            continue  # its Hessian would take a gigabyte
        w, b = fit(who, rows, y)
        cost = mg.logistic.cost(w, b, rows.T, y) + w @ w / (2 * len(y))
        seconds = min(timeit.repeat(lambda: fit(who, rows, y), number=1, repeat=5))  # noqa: B023
        yield name, (1e3 * seconds, float(cost))


def main() -> None:
    command = [sys.executable, "-m", __spec__.name]
    columns = [json.loads(subprocess.check_output([*command, who])) for who in CONTENDERS]
    print(f"| One fit, in ms | {' | '.join(CONTENDERS)} |\n|---|{'--:|' * len(columns)}")
    for name, (_, least) in columns[0].items():
        cells = []
        for column in columns:
            ms, cost = column.get(name, (None, least))
            cells.append(f"{ms:,.1f}" + " (short)" * (cost > least * (1 + SAME_COST)) if ms else "")
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    print(json.dumps(dict(measure(sys.argv[1])))) if sys.argv[1:] else main()
