"""Right, or loud: errors name the operation, the shapes or type, and the user's line."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.special
from matplotlib.figure import Figure

import microgrid as mg

MISTAKES = [
    (lambda x: x + np.ones(4), ValueError, r"add.*\(2, 3\) and \(4,\)"),
    (lambda x: x @ x, ValueError, r"matmul.*\(2, 3\) and \(2, 3\)"),
    (lambda x: np.dot(x, x), ValueError, r"\(2, 3\) and \(2, 3\)"),
    (lambda x: x.reshape(4), ValueError, r"reshape.*\(2, 3\)"),
    (lambda x: x.sum(axis=2), ValueError, r"sum.*\(2, 3\)"),
    (lambda x: x.transpose(0, 0), ValueError, "transpose"),
    (lambda x: np.stack([x, x[0]]), ValueError, r"stack.*\(2, 3\) and \(3,\)"),
    (lambda x: x[5], IndexError, r"\(2, 3\)"),
    (lambda x: x[0.5], IndexError, "integers"),
    (lambda x: x[0.5:], TypeError, "integer"),
    (lambda x: x.reshape(1.5, 4), TypeError, "integer"),
    (lambda x: x.backward(), ValueError, r"scalar.*\(2, 3\).*seed"),
    (lambda x: x.backward(np.ones(3)), ValueError, r"\(3,\).*\(2, 3\)"),
    (lambda x: x + "one", TypeError, "add.*text"),
    (lambda x: x[0, 0] * None, TypeError, "mul.*None"),
    (lambda x: x[0, 0] * 1j, TypeError, "mul.*complex"),
    (lambda x: x + [1, None, 2], TypeError, "add.*None"),  # noqa: RUF005
    (lambda x: mg.variable("1"), TypeError, "variable.*text"),
    (lambda x: mg.variable(None), TypeError, "variable.*None"),
    (lambda x: mg.constant([1j]), TypeError, "constant.*complex"),
    (lambda x: mg.variable([[1], [1, 2]]), ValueError, "one length"),
    (lambda x: mg.variable(x), TypeError, r"node\.value"),
    (lambda x: mg.sigmoid("z"), TypeError, "sigmoid.*text"),
    (lambda x: mg.add(x), TypeError, "add"),
    (lambda x: x * np.ma.ones(3), TypeError, "MaskedArray"),
    (lambda x: math.exp(x[0, 0]), TypeError, r"np\.exp"),
    (lambda x: float(x[0, 0]), TypeError, r"node\.value"),
    (lambda x: x[0, 0].item(), TypeError, r"item.*node\.value"),
    (lambda x: x.tolist(), TypeError, r"tolist.*node\.value"),
    (lambda x: x.squeeze(0), ValueError, r"squeeze.*\(2, 3\)"),
    (lambda x: pd.DataFrame(x), TypeError, r"would drop the gradient.*to_numpy"),
    (lambda x: pd.DataFrame(np.eye(3)) @ x, ValueError, r"matmul.*\(3, 3\) and \(2, 3\)"),
    (lambda x: x ^ 2, TypeError, r"w \*\* 2"),
    (lambda x: x[0, 0] ^ 2, TypeError, r"w \*\* 2"),
    (lambda x: Figure().subplots().plot([x.sum(), x.max()]), TypeError, r"node\.value for node"),
    (lambda x: Figure().subplots().plot(x[0]), TypeError, r"Plot the numbers"),
    (lambda x: Figure().subplots().scatter([0], [x.sum()]), TypeError, r"Plot the numbers"),
    (lambda x: scipy.special.logsumexp(x), TypeError, "from microgrid.scipy import special"),
    (lambda x: scipy.special.softmax(x), TypeError, "from microgrid.scipy import special"),
    (lambda x: np.exp(x, casting="no"), TypeError, "casting"),
    (lambda x: np.add(x, x, dtype=int), TypeError, "dtype"),
    (lambda x: np.add.reduce(x, initial=1.0), TypeError, "initial"),
    (lambda x: mg.trace(3, 1.0), TypeError, "function"),
    (lambda x: mg.trace(np.exp, 1.0, argnums="x"), TypeError, "argnums"),
    (lambda x: np.histogram(x), TypeError, r"np\.histogram.*mg\.operation"),
    (lambda x: np.add.reduceat(x, [0]), TypeError, r"np\.add\.reduceat"),
    (lambda x: np.exp(x, where=True), TypeError, "where"),
    (lambda x: np.maximum.reduce([x, x]), TypeError, r"np\.stack"),
    (lambda x: np.asarray(x), TypeError, r"np\.stack"),
    (lambda x: np.array([x, x]), TypeError, r"np\.stack"),
    (lambda x: np.ones(2).dot(x), TypeError, "@"),
]


@pytest.mark.parametrize(("mistake", "kind", "words"), MISTAKES)
def test_a_mistake_is_named_with_its_line(mistake, kind, words):
    with pytest.raises(kind, match=words) as caught:
        mistake(mg.variable(np.ones((2, 3))))
    assert isinstance(caught.value, mg.MicrogridError)
    assert f"test_errors.py:{mistake.__code__.co_firstlineno})" in str(caught.value)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: np.sum(np.array([a, b]) ** 2),
        lambda a, b: np.sum(np.asarray(a) * a + b * b),
        lambda a, b: np.ones(2).dot([a * a, b * b]),
        lambda a, b: np.array([a, b]) @ np.stack([a, b]),
        lambda a, b: np.sum([a * a, b * b]),
        lambda a, b: sum([a * a, b * b]),
    ],
)
def test_scalar_nodes_keep_their_gradient_through_arrays(f):
    assert mg.grad(f, (0, 1))(2.0, 3.0) == (4, 6)


def test_writing_to_data_says_what_to_write():
    w = mg.variable(1.0)
    with pytest.raises(AttributeError, match=r"node\.value"):
        w.data = 2.0
    with pytest.raises(AttributeError, match=r"node\.value"):
        w.data -= 0.1


def test_scalar_nodes_do_not_become_floats():
    with pytest.raises((TypeError, ValueError)):
        np.array([mg.variable(1), 2], dtype=float)


@pytest.mark.parametrize(
    "data", [[1, 0], (1.0, 0.0), [True, False], np.uint8([1, 0]), pd.Series([1, 0])]
)
def test_ordinary_forms_of_data_agree(data):
    x = mg.variable(data)
    np.sum(data * x - x * data * 3 + (x - data)).backward()
    assert (x.dtype, x.grad.tolist()) == (np.float64, [-1, 1])


def test_a_result_that_is_not_finite_names_its_cause():
    def f(x):
        return np.sum(np.log(x) + 1)

    line = f.__code__.co_firstlineno + 1
    with pytest.warns(mg.NonFiniteWarning, match=rf"log gave NaN.*:{line}") as caught:
        mg.grad(f)(np.array([1.0, -1.0]))
    assert len(caught) == 1
    with pytest.warns(mg.NonFiniteWarning, match="derivative of sqrt"):
        assert mg.grad(np.sqrt)(0.0) == np.inf
    assert mg.grad(lambda x: np.log(x)[0])(np.array([2.0, 0.0])).tolist() == [0.5, 0]


@pytest.mark.parametrize("function", [np.exp, np.expm1, np.tanh, np.log, np.log1p, np.sqrt])
def test_functions_of_an_array_of_scalar_nodes(function):
    gradient = mg.grad(lambda a, b: np.sum(function(np.array([a, b]))), (0, 1))(0.5, 2.0)
    np.testing.assert_allclose(gradient, function(np.array([0.5, 2]) + 1e-30j).imag / 1e-30)


def test_ways_out_that_lose_no_gradient():
    assert (mg.constant([[2]]).item(), mg.constant([1, 2]).tolist()) == (2, [1, 2])
    assert (round(mg.variable(1.26), 1), round(mg.variable(1.6))) == (1.3, 2)


def test_trace_takes_a_table_of_integers_as_data():
    assert mg.trace(lambda w, X: np.sum(X.T @ w), np.ones(2), [[1, 2], [3, 4]]).value == 10
