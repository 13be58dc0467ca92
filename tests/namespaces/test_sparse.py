"""A constant sparse matrix on either side of `@`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import microgrid as mg
import microgrid.numpy as mnp

DENSE = np.array([[1, 0, 2], [0, 0, -3], [0, 4, 0], [0, 0, 0]])
W = np.array([0.5, -1.0, 0.25])
FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def cost(w, X):
    return np.sum(np.sin(X @ w) @ X) + np.sum(np.cos(X @ np.outer(w, w)))


@pytest.mark.parametrize("kind", [f"{f}_{k}" for f in FORMATS for k in ("array", "matrix")])
def test_it_equals_the_dense_product_at_every_order(kind):
    X = getattr(sparse, kind)(DENSE)
    for derivative in (mg.grad(cost), mg.hessian(cost), mg.jacobian(mg.hessian(cost))):
        assert_allclose(derivative(W, X), derivative(W, DENSE), atol=1e-12)
    each = mg.vmap(mg.grad(cost), (0, None))
    assert_allclose(each(np.stack([W, -W]), X), each(np.stack([W, -W]), DENSE))
    assert_allclose(mg.compile(mg.grad(cost))(W, X), mg.grad(cost)(W, DENSE))


def test_a_sparse_vector():
    v = sparse.coo_array(DENSE[0])
    assert_allclose(
        mg.grad(lambda w: v @ w + w @ v + np.sum(v @ np.outer(w, [1, 1])))(W), 4 * DENSE[0]
    )


def test_it_is_never_made_dense():
    n = 200_000  # dense, it would take 320 GB
    X, w = 2 * sparse.eye_array(n, format="csr"), np.ones(n)
    compiled = mg.compile(mg.grad(lambda w: np.sum((X @ w) ** 2)))
    assert_allclose([compiled(w), mg.hvp(lambda w: np.sum(X.dot(w) ** 2))(w, w)], 8)
    assert "Not compiled" not in compiled.source


def test_a_later_write_to_the_matrix_is_safe():
    X = sparse.csr_array(DENSE * 1.0)
    w = mg.variable(W)
    total, compiled = np.sum(X @ w), mg.compile(mg.grad(lambda w, X: np.sum(X @ w)))
    compiled(W, X)
    X.data *= 2
    total.backward()
    assert_allclose([2 * w.grad, compiled(W, X)], [2 * DENSE.sum(0)] * 2)


def test_times_an_array_that_is_being_filled():
    def f(x):
        out = mnp.zeros(300)
        out[0], out[1], out[2] = x, x, x
        return np.sum(sparse.eye_array(300) @ out)

    assert mg.grad(f)(1.0) == 3
    assert mg.grad(lambda x: x * np.sum(sparse.csr_matrix(DENSE) * mnp.ones(3)))(1.0) == 4


@pytest.mark.parametrize(
    "use", [np.dot, lambda X, w: X * w, lambda X, w: X + w, lambda X, w: w * X]
)
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_other_uses_say_to_write_a_product(use, kind):
    with pytest.raises(mg.UnsupportedError, match="X @ w"):
        use(kind(DENSE), mg.variable(W))


def test_shapes_that_do_not_fit():
    with pytest.raises(mg.InputError, match=r"\(3,\) and \(4, 3\) \(test_sparse.py"):
        mg.variable(W) @ sparse.csr_array(DENSE)
