"""Sorting, summarising, joining and arranging: compiled, as views, and at the hard points."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.samples.arranging import CALLS, REDUCTIONS

import microgrid as mg
from microgrid.transforms import trees

EVERY = [(f, call) for functions, calls in CALLS.items() for f in functions for call in calls]
EVERY += [(f, lambda f, x: f(x, axis=0)) for f in REDUCTIONS]


@pytest.mark.parametrize(("function", "call"), EVERY, ids=[f.__name__ for f, _ in EVERY])
def test_a_recorded_program_equals_eager(function, call, monkeypatch):
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])

    def total(x):
        return sum(np.sum(np.sin(each)) for each in trees.flatten(call(function, x)))

    step = mg.compile(mg.value_and_grad(total))
    for x in np.random.default_rng(0).normal(size=(2, 3, 4)):
        value, gradient = step(x)
        assert_allclose(value, total(x), atol=1e-12)
        assert_allclose(gradient, mg.grad(total)(x), atol=1e-12)
    assert "def " in step.source


def test_products_are_right_to_second_order_at_zeros():
    x = np.array([0.0, 2.0, 0.0, 3.0])
    expected = np.zeros((4, 4))
    expected[0, 2] = expected[2, 0] = 6
    for f in (np.prod, lambda x: np.cumprod(x)[-1]):
        assert_array_equal(mg.grad(f)(x[1:]), [0, 6, 0])
        assert_array_equal(mg.hessian(f)(x), expected)


def test_a_product_that_underflows_keeps_its_gradient():
    assert_allclose(mg.grad(np.prod)(np.array([1e-200, 1e-200, 2])), [2e-200, 2e-200, 0])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_left_out_contributes_nothing(bad):
    x = np.array([2.0, 3.0, bad])
    assert_array_equal(mg.grad(lambda x: np.cumprod(x)[1])(x), [3, 2, 0])
    assert_array_equal(mg.grad(lambda x: np.cumsum(x * x)[1])(x), [4, 6, 0])
    assert_array_equal(mg.grad(lambda x: np.sort(x * x)[0])(x), [4, 0, 0])
    assert_allclose(mg.grad(lambda x: np.std(x, where=np.isfinite(x)))(x), [-0.5, 0.5, 0])


def test_spreads_keep_their_digits():
    x = np.array([0.0, 1.0, 1.0])
    assert_allclose(mg.grad(np.var)(x + 1e15), [-4 / 9, 2 / 9, 2 / 9], rtol=1e-14)
    for scale in (1e-200, 1e200):
        assert_allclose(mg.grad(np.std)(x * scale), mg.grad(np.std)(x))
    assert_array_equal(mg.grad(np.std)(np.full(3, 0.1)), 0)


def test_ties_share_equally():
    x = np.array([2.0, 5.0, 2.0, 1.0, 2.0])
    for f in (np.median, lambda x: np.sort(x)[1], lambda x: np.partition(x, 2)[2]):
        assert_allclose(mg.grad(f)(x), [1 / 3, 0, 1 / 3, 0, 1 / 3])


@pytest.mark.parametrize(
    "function",
    [np.flip, np.rot90, np.atleast_3d, np.diag, np.tril, np.sort, lambda x: np.split(x, 2)[0]],
)
def test_a_later_write_is_seen_just_where_numpy_sees_it(function):
    plain = np.arange(4.0).reshape(2, 2)
    node = mg.variable(plain).copy()
    ours, theirs = function(node), function(plain)
    node[0, 0] = plain[0, 0] = 9
    assert_array_equal(ours.value, theirs)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.max(x, where=x > 0, initial=0),
        lambda x: np.pad(x, 1, "reflect", reflect_type="odd"),
        lambda x: np.split(x, 2),
        lambda x: np.average(x, weights=[1, 2]),
    ],
)
def test_what_cannot_be_honoured_is_refused(call):
    with pytest.raises(mg.MicrogridError):
        call(mg.variable([1.0, 2.0, 3.0]))


@pytest.mark.parametrize("stack", [np.hstack, np.vstack])
def test_stacking_honours_a_dtype(stack):
    x = mg.variable([1.0, 2.0])
    assert stack([x, [3, 4]], dtype=np.float32).dtype == np.float32
    with pytest.raises(TypeError):
        stack([x, x], dtype=int)
