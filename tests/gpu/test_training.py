"""Training on a device ends where it does on the host."""

import pickle

import numpy as np
import pytest

import microgrid as mg
from benchmarks.gpu import MODELS, problem

pytestmark = pytest.mark.usefixtures("can_build")


@pytest.fixture
def data():
    return [each.astype(np.float64) for each in problem(np, "logistic", 2, 60)[2:]]


def cost(params, X, Y):
    return MODELS["logistic"](params["W"], params["b"], X, Y)


@pytest.mark.parametrize("batch_size", [None, 16])
def test_gradient_descent_moves_its_params_to_the_data(device, data, batch_size):
    params = {"W": np.zeros((1, 2)), "b": 0.0}
    options = {"learning_rate": 0.5, "steps": 4, "batch_size": batch_size}
    ours = mg.gradient_descent(cost, params, *device(data), **options)
    theirs = mg.gradient_descent(cost, params, *data, **options)
    device.check(ours.params, theirs.params)
    np.testing.assert_allclose(ours.costs, theirs.costs)
    assert "steps=4" in repr(ours)


def test_descent_of_two_numbers_and_with_data_that_is_captured(device, data):
    def descend(X):
        def f(w):
            return np.mean((X.T @ w - 1) ** 2)

        return mg.gradient_descent(f, X[:, 0], learning_rate=0.1, steps=3).params

    device.agrees(descend, data[0])


@pytest.mark.parametrize("options", [{"l2": 1.0}, {"learning_rate": 0.5, "steps": 3}])
def test_logistic_fit(device, data, options):
    X, Y = data
    ours = mg.logistic.fit(device(X), Y.ravel(), **options)
    theirs = mg.logistic.fit(X, Y, **options)
    device.check(pickle.loads(pickle.dumps(ours)).w, theirs.w, slack=1000)
    device.check(ours.predict(device(X)), theirs.predict(X))
    device.check(theirs.predict_proba(device(X)), theirs.predict_proba(X))
    X[1, 2] = np.nan
    with pytest.raises(mg.InputError, match=r"NaN at \[1, 2\]"):
        mg.logistic.fit(*device(data))
