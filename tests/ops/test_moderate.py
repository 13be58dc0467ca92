"""The short forms that large arrays of moderate numbers take keep all of their digits."""

import numpy as np
import pytest

import microgrid as mg
from microgrid.ops.exponential import log_sigmoid, sigmoid, softplus, tanh_slope
from microgrid.ops.reducing import log_softmax, softmax


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("reach", [1, 29.9, 600])
@pytest.mark.parametrize("op", [sigmoid, softplus, log_sigmoid, tanh_slope, softmax, log_softmax])
def test_a_short_form_equals_the_full_one(op, reach, dtype):
    x = np.random.default_rng(0).uniform(-reach, reach, (500, 4)).astype(dtype)
    operands = (np.tanh(x), x) if op is tanh_slope else (x,)
    settings = {} if op.elementwise else {"axis": (1,)}
    found, wanted = op(*operands, **settings), op.forward(*operands, **settings)
    np.testing.assert_allclose(found, wanted, rtol=64 * np.finfo(dtype).eps, strict=True)


def test_the_slopes_of_softplus_and_log_sigmoid_keep_their_tails():
    z = np.array([-700, -40, -1, 0, 1, 40, 700.0])
    for op, wanted in (softplus, mg.sigmoid(z)), (log_sigmoid, mg.sigmoid(-z)):
        np.testing.assert_allclose(mg.grad(lambda z, op=op: op(z).sum())(z), wanted, rtol=1e-14)


@pytest.mark.parametrize("start", [[2.0], [0.0], [0.0, 0.0], [1e-300, 1e-20, 1e300]])
def test_a_long_product_has_the_slopes_of_a_short_one(start):
    found = mg.grad(np.prod)(np.array([*start, *[1.0] * 2000]))
    wanted = mg.grad(np.prod)(np.array([*start, 1.0]))
    np.testing.assert_allclose(found[: len(wanted)], wanted, rtol=1e-14)
