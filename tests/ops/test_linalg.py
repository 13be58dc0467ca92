"""Products and linear algebra at the hard points, eager and compiled."""

import numpy as np
import pytest
from numpy import linalg

import microgrid as mg

A = np.array([[2.0, 1.0, 3.0], [4.0, -1.0, 3.0], [1.0, 5.0, 6.0]])  # singular
TALL = np.random.default_rng(0).normal(size=(5, 3))
EYE = np.eye(3)


def null_space(a):
    rest = linalg.svd(a).U[:, 3:]
    return np.sum((rest @ rest.T)[0] * np.arange(5))


def lowest_plane(a):
    vectors = linalg.eigh(a).eigenvectors[:, :2]
    return np.sum(vectors @ vectors.T * A)


@pytest.mark.parametrize(
    ("f", "x", "wanted"),
    [
        (linalg.det, A, [[-21, -21, 21], [9, 9, -9], [6, 6, -6]]),
        (lambda a: mg.grad(linalg.det)(a)[0, 0], np.zeros((2, 2)), [[0, 0], [0, 1]]),
        (linalg.norm, np.array([3e200, 4e200]), [0.6, 0.8]),
        (linalg.norm, np.array([3e-200, 4e-200]), [0.6, 0.8]),
        (linalg.norm, np.zeros(2), [0, 0]),
        (lambda x: linalg.norm(x, 3), np.array([0, -1e200]), [0, -1]),
        (lambda a: linalg.norm(a, "nuc"), np.zeros((3, 2)), np.zeros((3, 2))),
        (lambda a: linalg.norm(a, 2), EYE, EYE / 3),
        (lambda a: np.sum(linalg.eigh(a)[0] ** 2), EYE, 2 * EYE),
        (lambda a: np.sum(linalg.svdvals(a) ** 2), np.ones((3, 2)), np.full((3, 2), 2)),
        (lambda a: linalg.eigvalsh(a)[-1], EYE, EYE / 3),
        (lambda a: linalg.eigvalsh(a)[0], np.diag([1e-20, 2e-20, 1]), np.diag([1, 0, 0])),
        (lambda a: np.sum(linalg.pinv(a) * A), EYE, -A),
        (lambda a: linalg.slogdet(a)[1][0], np.stack([EYE, 0 * EYE]), [EYE, 0 * EYE]),
    ],
)
def test_gradient_at_a_hard_point(f, x, wanted):
    np.testing.assert_allclose(mg.grad(f)(x), wanted, atol=1e-12)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (null_space, TALL),
        (lowest_plane, np.diag([1.0, 1, 3])),
        (lambda a: np.sum(linalg.pinv(a, rcond=0.7) * TALL.T), TALL),
        (lambda a: linalg.det(a[:3]) + linalg.slogdet(a[2:])[1], TALL),
        (lambda a: np.sum(linalg.solve(linalg.cholesky(a.T @ a), a[0])), TALL),
        (lambda a: linalg.norm(a) + np.sum(linalg.norm(a, 3, 0)), TALL),
        (lambda a: np.sum(np.convolve(a[0], a[:, 1], "same") ** 2), TALL),
        (lambda a: np.einsum("ii,ji,j", a[:3], a, a[:, 0]), TALL),
    ],
)
def test_gradient_is_true_and_compiles(f, x, monkeypatch):
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])
    assert mg.gradcheck(f, x)
    compiled = mg.compile(mg.grad(f))
    for point in (x, x, 2 * x):
        np.testing.assert_allclose(compiled(point), mg.grad(f)(point), atol=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.einsum("...j,...j", a, a[:, :1]),
        lambda a: np.einsum("bij,bjk->kbi", a[None], a.T[None]),
        lambda a: np.einsum(a, [..., 30], a, [2, 30], [2, ...]),
        lambda a: np.einsum("ij,kj,kl,->li", a, a, a, 2, optimize="optimal"),
        lambda a: np.einsum("ii->i", a[:3]),
        lambda a: np.einsum("ij,ik", a[:0], a[:0]),
        lambda a: np.correlate(a[0, :2], a[:, 0], "same"),
        lambda a: np.polyval([1, 2, 3], a),
        lambda a: linalg.norm(a[None], np.inf, (2, 1), keepdims=True),
        lambda a: linalg.norm(a[:0]),
        lambda a: linalg.norm(a[0, 0]),
    ],
)
def test_value_is_numpys(call):
    np.testing.assert_allclose(call(mg.variable(TALL)).value, call(TALL), strict=True)


@pytest.mark.parametrize("part", [np.tril, np.triu, lambda a: np.tril(a, 10), lambda a: a])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_large_triangular_systems_are_solved_as_numpy_solves_them(part, stack):
    random = np.random.default_rng(0)
    a = part(random.normal(size=(*stack, 101, 101)) + 12 * np.eye(101))
    b = random.normal(size=(101, 3))
    np.testing.assert_allclose(linalg.inv(mg.variable(a)).value, linalg.inv(a), atol=1e-14)
    value, slope = mg.value_and_grad(lambda b: np.sum(linalg.solve(mg.constant(a), b)))(b)
    np.testing.assert_allclose(value, np.sum(linalg.solve(a, b)))
    columns = linalg.inv(a).reshape(-1, 101).sum(0)
    np.testing.assert_allclose(slope, columns[:, None] * np.ones(3), atol=1e-13)
