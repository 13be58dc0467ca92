"""A refusal that the user's function catches gives the right result, or comes back."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import microgrid as mg

X = np.array([2.0, 0.5])


def first_row(f):
    return lambda x: f(np.stack([x, x]))[0]


GRADIENTS = {
    "grad": mg.grad,
    "compiled": lambda f: mg.compile(mg.grad(f)),
    "jacobian": mg.jacobian,
    "vjp": lambda f: lambda x: mg.vjp(f, x)[1](1.0)[0],
    "jvp": lambda f: lambda x: [mg.jvp(f, (x,), (v,))[1] for v in np.eye(2)],
    "vmap": lambda f: first_row(mg.vmap(mg.grad(f))),
    "nested": lambda f: lambda x: mg.jacobian(lambda y: mg.value_and_grad(f)(y)[0])(x),
    "closure": lambda f: mg.grad(lambda x: mg.grad(lambda t: t * f(x))(1.0)),
}


def with_fallback(first, second):
    def cost(p):
        try:
            term = first(p)
        except Exception:
            term = second(p)
        return term + np.sum(p**2)

    return cost


def into_a_buffer(p):
    buffer = np.zeros(2)
    buffer[0] = p[0]
    return buffer.sum()


@pytest.mark.parametrize("gradient", GRADIENTS)
@pytest.mark.parametrize("constant", [1e10, 0.0])  # lgamma(2) is 0
@pytest.mark.parametrize(
    "refused", [lambda p: math.lgamma(p[0]), lambda p: abs(np.fft.fft(p)[0]), into_a_buffer]
)
def test_a_fallback_with_another_meaning_raises(gradient, constant, refused):
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        GRADIENTS[gradient](with_fallback(refused, lambda p: constant))(X)


@pytest.mark.parametrize("gradient", GRADIENTS)
def test_a_fallback_with_the_same_meaning_works(gradient):
    cost = with_fallback(lambda p: math.exp(p[0]), lambda p: np.exp(p[0]))
    assert_allclose(GRADIENTS[gradient](cost)(X), 2 * X + [math.exp(2), 0])


def test_a_method_that_nodes_lack_and_a_trace():
    with pytest.raises(AttributeError, match="caught this error"):
        mg.grad(with_fallback(lambda p: p.view()[0], lambda p: 0.0))(X)
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.trace(with_fallback(lambda p: math.exp(p[0]), lambda p: 0.0), X)
    same = with_fallback(lambda p: math.exp(p[0]), lambda p: np.exp(p[0]))
    assert_allclose(mg.trace(same, X).value, same(X))


def test_under_vmap_alone():
    rows = np.stack([X, 2 * X])
    same = with_fallback(lambda p: math.exp(p[0]), lambda p: np.exp(p[0]))
    assert_allclose(mg.vmap(same)(rows), [same(row) for row in rows])
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.vmap(with_fallback(lambda p: math.exp(p[0]), lambda p: 0.0))(rows)


def test_nested_and_labelled_arguments_and_a_refusal_that_changes_nothing():
    def cost(params, note):
        total = (params["w"] ** 2).sum() * params["b"]
        try:
            note = f"{note}: {math.log(total)}"
        except TypeError:
            note = "no log"
        return total, note

    params = {"w": pd.Series(X, ["a", "b"]), "b": np.float32(3)}
    found, _ = mg.grad(cost, has_aux=True)(params, note="log")
    assert_allclose(found["w"], 6 * X)


def test_a_function_that_catches_nothing_is_called_once():
    calls = []
    mg.grad(lambda p: calls.append(repr(p)) or np.mean([p[0], p[1]]) + np.sum(np.array([*p])))(X)
    assert len(calls) == 1


@pytest.mark.parametrize("function", [np.linalg.det, np.linalg.inv, np.linalg.cholesky])
@pytest.mark.parametrize("gradient", [mg.grad, GRADIENTS["compiled"], mg.jacobian])
def test_a_caught_error_of_numpys_own_about_an_array_of_nodes(gradient, function):
    def on_matrix(p):
        return np.sum(function(np.array([[p[0], p[1]], [p[1], p[0]]])))

    with pytest.raises(mg.UnsupportedError, match=r"(?s)array of objects.*caught this error"):
        gradient(with_fallback(on_matrix, lambda p: 1e10))(X)


def test_an_array_of_nodes_that_works_is_no_reason_for_another_call():
    calls = []

    def product(p):
        calls.append(None)
        return np.prod(np.array([p[0], p[1]]))

    assert_allclose(mg.grad(with_fallback(product, None))(X), 2 * X + X[::-1])
    assert len(calls) == 1


def test_every_example_of_a_batch_is_compared():
    root = with_fallback(lambda v: np.sqrt(v) if v > 0 else 0.0, lambda v: 0.0)
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.vmap(root)(np.array([-1.0, 4.0]))
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.vmap(mg.vmap(root))(np.array([[-1.0, -2.0], [-3.0, 4.0]]))


def test_a_small_term_is_not_lost_in_float32():
    cost = with_fallback(lambda p: math.lgamma(p[0]), lambda p: 0.0)
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.grad(cost)(np.float32([5, 1000]))


def test_a_random_function_cannot_be_compared():
    random = np.random.default_rng(0)
    cost = with_fallback(lambda p: math.exp(p[0]), lambda p: np.exp(p[0]))
    with pytest.raises(mg.UnsupportedError, match="is random"):
        mg.grad(lambda p: cost(p) * random.normal())(X)


def test_a_with_block_catches_nothing():
    calls = []

    def f(p):
        calls.append(None)
        with np.errstate(all="ignore"):
            return np.array([p[0], p[1]])[0]

    assert (mg.grad(f)(X).tolist(), len(calls)) == ([1, 0], 1)


def test_a_bare_except_counts_and_a_stable_form_uses_its_nodes():
    def cost(p, finish):
        try:
            return finish(np.array([1 / (1 + np.exp(-p[0]))]))
        except:  # noqa: E722
            return 1e10

    assert mg.grad(cost)([-800.0], lambda a: np.log(a)[0]) == [1]
    with pytest.raises(mg.UnsupportedError, match="caught this error"):
        mg.grad(cost)([1.0], lambda a: np.linalg.det(a[None]))


def test_a_harmless_fallback_beside_float32_data():
    scale = with_fallback(lambda p: math.exp(p[0]), lambda p: np.exp(p[0]))
    data = np.float32([0.1, 0.2, 0.7])
    slope = mg.grad(lambda p: np.sum(data * scale(p).astype(np.float32)))(np.float32([0.5]))
    assert_allclose(slope, math.exp(0.5) + 1, 1e-6)
