"""Drawing and checking take a device's arrays."""

import numpy as np
import pytest

import microgrid as mg
from benchmarks.gpu import MODELS, problem
from microgrid.testing import assert_gradients


def logistic_problem():
    return [each.astype(np.float64) for each in problem(np, "logistic", 4, 30)]


def test_a_graph_is_drawn_and_explained_as_on_the_host(device):
    pytest.importorskip("pygraphviz")
    args = logistic_problem()
    ours, theirs = (mg.trace(MODELS["logistic"], *each) for each in (device(args), args))
    assert mg.draw(ours).source == mg.draw(theirs).source
    assert str(mg.explain(ours)) == str(mg.explain(theirs))


def test_a_graph_built_by_hand(device):
    w = mg.variable(device(np.arange(3.0)))
    for _ in range(2):
        np.dot(w * w, device(np.arange(3.0))).backward()
        w.value = w.value - 0.5 * w.grad
    device.check(w.value, np.array([0.0, 0, 2]))
    assert "[0., 0., 2.]" in repr(w)


def test_gradcheck_runs_a_hand_gradient_on_the_device(device, cupy):
    def by_hand(W, b, X, Y, slip=0):
        assert type(W) is cupy.ndarray
        return (1 / (1 + cupy.exp(-(W @ X + b))) - Y) @ X.T / (X.shape[1] - slip)

    f, args = MODELS["logistic"], device(logistic_problem())
    assert mg.gradcheck(f, *args)
    assert mg.gradcheck(f, *args, grad=by_hand)
    assert not mg.gradcheck(f, *args, grad=lambda *args: by_hand(*args, slip=1))
    assert mg.gradcheck(lambda *args: (f(*args), by_hand(*args)), *args)
    assert mg.gradcheck(lambda x: (x * x, x), args[0], backward=lambda g, x: 2 * g * x)
    assert_gradients(lambda x: np.sum(x * x), args[0], grad=lambda x: 2 * x)
    assert mg.gradcheck(lambda W: f(W, *args[1:]), args[0])
    assert mg.gradcheck(lambda x: np.sum(np.sin(x * args[0])), args[0])
    data = args[0]
    assert mg.gradcheck(lambda x: np.sum(np.sin(x * data)), 0.5)
    assert not mg.gradcheck(lambda x: np.sum(x * x * data), 0.5, grad=lambda x: x * np.sum(data))


def test_plain_operands_are_drawn_as_on_the_host(device):
    pytest.importorskip("pygraphviz")

    def picture(w, b, X):
        J = np.mean(np.tanh(mg.variable(w, "w") @ X + b) * np.arange(2.0))
        J.backward()
        return mg.draw(J).source, str(mg.explain(J))

    args = np.ones(3), np.array(0.5), np.arange(6.0).reshape(3, 2) / 9
    assert picture(*device(args)) == picture(*args)
