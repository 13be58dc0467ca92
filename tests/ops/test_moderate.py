"""The short forms that large arrays of moderate numbers take keep all of their digits."""

import numpy as np
import pytest
from scipy import special

import microgrid as mg
from microgrid.ops.exponential import log_sigmoid, sigmoid, softplus, tanh_slope
from microgrid.ops.reducing import log_softmax, softmax

TRUE = {  # SciPy and NumPy take no short cut, and are given float64
    sigmoid: special.expit,
    softplus: lambda x: np.logaddexp(0, x),
    log_sigmoid: special.log_expit,
    tanh_slope: lambda x: np.cosh(x) ** -2.0,
    softmax: lambda x: special.softmax(x, 1),
    log_softmax: lambda x: -special.logsumexp(x[:, None, :] - x[:, :, None], 2),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reach", [1, 29.9, 40])
@pytest.mark.parametrize("rows", [5, 500])
@pytest.mark.parametrize("op", TRUE)
def test_the_short_and_the_full_form_have_the_true_value(op, rows, reach, dtype):
    x = np.random.default_rng(0).uniform(-reach, reach, (rows, 4)).astype(dtype)
    operands = (np.tanh(x), x) if op is tanh_slope else (x,)
    found = op(*operands, **({} if op.elementwise else {"axis": (1,)}))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, TRUE[op](x.astype(float)), rtol=128 * np.finfo(dtype).eps)


def test_the_slopes_of_softplus_and_log_sigmoid_keep_their_tails():
    z = np.array([-700, -40, -1, 0, 1, 40, 700.0])
    for op, wanted in (softplus, mg.sigmoid(z)), (log_sigmoid, mg.sigmoid(-z)):
        np.testing.assert_allclose(mg.grad(lambda z, op=op: op(z).sum())(z), wanted, rtol=1e-14)


@pytest.mark.parametrize("start", [[2.0], [0.0], [0.0, 0.0], [1e-300, 1e-20, 1e300]])
def test_a_long_product_has_the_slopes_of_a_short_one(start):
    found = mg.grad(np.prod)(np.array([*start, *[1.0] * 2000]))
    wanted = mg.grad(np.prod)(np.array([*start, 1.0]))
    np.testing.assert_allclose(found[: len(wanted)], wanted, rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kink", [mg.relu, lambda z: np.maximum(z, np.zeros(1, z.dtype))])
def test_what_a_relu_leaves_out_is_exactly_zero(kink, dtype):
    z, weights = np.array([[-1, 2, -3, 4], [np.inf, -2, np.nan, 5]], dtype)
    slope = mg.vjp(kink, z)[1](weights)[0]
    np.testing.assert_array_equal(slope, np.array([0, -2, 0, 5], dtype), strict=True)


@pytest.mark.parametrize("keepdims", [False, True])
def test_a_sum_of_many_short_rows(keepdims):
    x = np.random.default_rng(0).normal(size=(40, 30, 3))
    found = np.sum(mg.variable(x), -1, keepdims=keepdims).value
    np.testing.assert_allclose(found, x.sum(-1, keepdims=keepdims), atol=1e-14, strict=True)
