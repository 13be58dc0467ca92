"""Ordinary NumPy, unchanged: the value is NumPy's and the gradient that of finite differences."""

import collections
import copy
import math

import numpy as np
import pandas as pd
import pytest
import scipy.special

import microgrid as mg

X = np.array([[0.6, 1.2, -2.1], [1.5, -0.3, 0.8], [0.2, 0.9, 1.7], [-1.1, 0.4, 0.5]])
LABELS = np.array([0, 2, 1, 2])
SERIES = pd.Series([1.0, 2.0, 3.0])
Line = collections.namedtuple("Line", "slope offset")


def unpacking(x):
    a, b, *rest = x
    return a * b + rest[0] * len(x)


def branching(x):
    total = x[0]
    while total < 10:
        total += x[1] ** 2 if x[2] > 0 else 1
    return total


def filling(x):
    out = np.zeros_like(x)
    for i, entry in enumerate(x):
        out[i] = entry * out[i - 1] + entry
    out[1:] += x[:-1]
    return out


def euler(x):
    y = np.zeros_like(x, shape=(140, 2))
    y[0] = x[:2]
    for i in range(4):
        angle, speed = y[i]
        y[i + 1] = y[i] + 0.1 * np.array([speed, -x[2] * np.sin(angle)])
    return y


def formatting(x):
    loss = np.sum(x**2)
    return loss * len(f"{loss:.3f}")


def in_place_methods(x):
    y, z = x * x, x.copy()
    y.sort()
    z[:2].fill(x[2])
    return y * z


def ridge(x):
    A = x[:, None] * x
    A.flat[::4] += x[0]
    return A.mT.real.conj() * sum(A.flat) * A.flat[1]


def scatter_add(x):
    totals = np.zeros_like(x)
    np.add.at(totals, LABELS, X @ x)
    np.subtract.at(totals, [0, 0], x[1])
    return totals


def safe_division(x):
    divisor = np.array([2.0, 0.0, 4.0]) * x[0]
    return np.divide(x, divisor, out=np.ones_like(x), where=divisor != 0)


def softmax_regression(x):
    scores = X * x
    scores -= scores.max(axis=1, keepdims=True)
    p = np.exp(scores)
    p /= p.sum(axis=1, keepdims=True)
    return -np.log(p[range(4), LABELS]).mean()


def rotation(x):
    c, s = np.cos(x[0]), np.sin(x[0])
    return np.array([[c, -s], [s, c]]) @ x[1:]


def regularised(x):
    A = np.eye(3)
    A += x[:, None] * x
    return A


def diagonals(x):
    A = x[:, None] * x
    np.fill_diagonal(A, x[:2])
    A[np.diag_indices_from(A)] += x
    A[np.triu_indices_from(A, 1)] = 0
    np.copyto(A[2], x**3, where=x > 0.6)
    return A


def views_with_no_axes(x):
    y = x * x
    first, last = y[..., 0], y[1:][..., 1]
    first *= 3
    last += x[0]
    y[0] += 1
    return y * first


IDIOMS = {
    **{f.__name__: f for f in (unpacking, branching, filling, euler, formatting, ridge)},
    **{f.__name__: f for f in (in_place_methods, scatter_add, safe_division, rotation)},
    **{f.__name__: f for f in (softmax_regression, regularised, diagonals, views_with_no_axes)},
    "built-ins": lambda x: sum(abs(x)) + max(x) * min(x[0], 0.1) + sorted(x)[1] + math.prod(x),
    "rows": lambda x: sum(row @ row for row in X * x),
    "reversed": lambda x: sum(k * entry for k, entry in enumerate(reversed(x))),
    "array of scalars": lambda x: np.array([x[0] * x[1], x[2], 1]),
    "function of such an array": lambda x: np.sin(np.array([x[0], x[1]])),
    "sum of a list": lambda x: np.sum([x[0], x[1] * x[2]]) + np.mean([x[0], x[1]]),
    "lists": lambda x: [1, 2, 3] * x + x / (1, 2, 4) + [1, 0, 2] @ x,
    "pandas": lambda x: np.sum(SERIES * x + x * SERIES) + SERIES.to_numpy() @ x,
    "deepcopy": lambda x: copy.deepcopy({"x": x})["x"] * x,
    "divmod": lambda x: divmod(x, 0.4)[1] * divmod(3, x)[0] + np.divmod(x, 0.4)[1],
    "floor": lambda x: x[math.floor(x[1])] * math.ceil(x[2]) * (5 not in x),
    "reduce": lambda x: np.add.reduce(X * x) * np.maximum.reduce(X * x, axis=None),
    "spread of a list": lambda x: np.std([x[0], x[1], 1.0]) + np.var(list(x), ddof=1),
    "reduce by folding": lambda x: np.logaddexp.reduce(X * x, 1) + np.subtract.reduce(x),
    "accumulate": lambda x: np.add.accumulate(x) * np.maximum.accumulate(X * x),
    "outer": lambda x: np.subtract.outer(x, x) * np.multiply.outer([1, 2, 3], x),
    "dtype": lambda x: np.multiply(x, [1, 2, 3], dtype=float),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_runs_unchanged(name, compiled):
    idiom = IDIOMS[name]

    def f(x):
        y = idiom(x)
        return np.sum(y * np.arange(1, np.size(y) + 1).reshape(np.shape(y)))

    step = mg.compile(mg.value_and_grad(f)) if compiled else mg.value_and_grad(f)
    for x in np.array([[0.7, 1.3, 0.45], [-0.9, 0.55, 1.1]]):
        value, gradient = step(x)
        slopes = [(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
        np.testing.assert_allclose(value, f(x))
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.compile])
def test_named_tuples_keywords_and_aux(wrap):
    def f(line, x, *, scale):
        y = line.slope * x + line.offset
        return scale * np.sum(y), {"y": y}

    gradient, aux = wrap(mg.grad(f, has_aux=True))(Line(2.0, 1.0), np.arange(3), scale=2.0)
    assert (type(gradient), gradient, aux["y"].tolist()) == (Line, (6, 6), [1, 3, 5])


ON_DATA = {
    "percentile": lambda X, labels: X / np.percentile(X, 80, axis=0),
    "unique": lambda X, labels: X * np.unique(labels, return_counts=True)[1].max(),
    "bincount": lambda X, labels: X / np.bincount(labels)[labels, None],
    "histogram": lambda X, labels: X * np.histogram(X, 3)[0],
    "bessel": lambda X, labels: scipy.special.j0(X),
    "reduceat": lambda X, labels: np.add.reduceat(X, [0, 2]),
}


@pytest.mark.parametrize("name", ON_DATA)
def test_any_numpy_function_of_the_data_compiles(name):
    prepare = ON_DATA[name]
    step = mg.compile(mg.grad(lambda w, X, labels: np.sum(prepare(X, labels) * w)))
    for data in (X, LABELS), (X**2, LABELS[::-1].copy()), (X + 1, np.array([1, 1, 1, 0])):
        np.testing.assert_allclose(step(np.ones(3), *data), prepare(*data).sum(axis=0))
        assert "Not compiled" not in step.source
