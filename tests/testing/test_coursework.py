"""Backward passes as students write them: taken as they are, and blamed by the line."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from benchmarks.checkers.coursework import Exercise, assorted, layers, loops, networks, objects
from microgrid.testing import assert_gradients

normal = np.random.default_rng(0).standard_normal
X, W = normal((3, 5)), normal((2, 3))
MODULES = networks, layers, loops, objects, assorted
CASES = {case.__name__: module for module in MODULES for case in module.CASES}


def exercise(name, slip=""):
    path = Path(CASES[name].__file__)
    lines = enumerate(path.read_text().split("\n"), 1)
    found = (at for at, line in lines if slip in line.partition("# slip: ")[2].split(" | "))
    return Exercise(path, name, next(found), slip)


@pytest.mark.parametrize("name", CASES)
def test_right_code_passes(name):
    report = exercise(name).check(0)
    assert report or (name == "deep_with_zero_biases" and "kink" in report.reason), report


@pytest.mark.parametrize(
    ("name", "slip", "blame"),
    [
        ("logistic", "dZ = Y - A", "dZ"),
        ("logistic", "dw = np.dot(X, dZ.T)", "dw"),
        ("deep", "dZ = dA", "dZ"),
        ("deep", "dAL = -(Y / AL + (1 - Y) / (1 - AL))", "dAL"),
        ("deep", "dA_prev = -np.dot(W.T, dZ)", "dA_prev"),
        ("deep", "dA_prev = np.dot(W.T, dZ) / m", "dA_prev"),
        ("deep_with_dA", "dA_prev = -np.dot(W.T, dZ)", "dA2"),
        ("deep_with_zero_biases", "dW = np.dot(dZ, A_prev.T)", "dW3"),
        ("dropout_and_decay", "dA1 = dA1 * keep", "dA1"),
        ("dropout_and_decay", "dZ1 = dA1 * 1", "dZ1"),
        ("lists_of_weights", "nabla_w[-k] = delta @ -before.T", "dweights[2]"),
        ("batchnorm", "dvar = -0.5 * total / std**2", "dvar"),
        ("layernorm", "dcentred = dxhat / std", "dcentred"),
        ("hinge", "dW += reg * W", "dW"),
        ("model", "da = dh * (a < 0)", "da"),
        ("convolution", "db[..., c] = g", "db"),
        ("rnn", "dtanh = (1 - a_next) * da_next", "dtanh"),
        ("lstm_cell", "dc = da_next * ot * (1 - squashed**2)", "dc"),
        ("stored_linear", "self.dLdW = -7 * dLdZ.T @ self.A", "dW"),
        ("averaging", "slope = 1 + self.A**2", "slope"),
        ("word_vectors", "error = p + (np.arange(len(U)) == outside)", "error"),
        ("lstm", "cell = cell * i", "cell"),
        ("autoencoder", "delta3 = (a3 - X) * sigmoid_prime(a3)", "delta3"),
    ],
)
def test_the_spoiled_line_is_named(name, slip, blame):
    spoiled = exercise(name, slip)
    report = spoiled.check(0)
    assert (report.blame, spoiled.lines_named(report)[0]) == (blame, True), report


@pytest.mark.parametrize("name", ["lstm", "loss_with_no_dout", "embedding", "averaging"])
def test_right_code_passes_at_every_point(name):
    assert exercise(name).holds_everywhere(1) == "pass"


def test_kinks_that_meet_behind_dead_units_are_no_failure():
    random = np.random.default_rng(5)
    f, (_, data, labels), options = networks.deep(
        lambda *shape: random.normal(size=shape),
        lambda n, *shape: random.integers(n, size=shape),
        0,
    )
    weights = networks.weights(lambda *shape: random.normal(size=shape), [4, 2, 2, 2, 1], bias=0)
    report = mg.gradcheck(f, weights, data, labels, **options)
    assert report.verdict == "inconclusive" and "Several kinks" in str(report)


def test_no_finding_is_repeated():
    report = exercise("lstm_cell", "dft = dc * c_prev").check(0)
    assert report.verdict == "fail" and f"Also, {report.reason}" not in report.details


def test_saturated_gates_pass():
    f, (x, *rest), options = exercise("lstm").call(0)
    assert mg.gradcheck(f, 40 * x, *rest, **options)


@pytest.mark.parametrize("z", [26.0, 28.4, 33.0])
def test_a_cost_that_has_lost_digits_and_is_made_a_float_passes(z):
    data, labels = np.array([[1.0, 0.1, -0.2]]), np.array([[0, 1, 0]])
    assert mg.gradcheck(networks.propagate, np.array([[z]]), 0.3, data, labels)


def test_a_wrong_index_is_blamed_or_listed():
    def forward(x, w):
        return np.stack([x[2 * j : 2 * j + 2] @ w for j in range(3)]), (x, w)

    def backward(dout, cache):
        (x, w), dx, dw = cache, np.zeros(6), np.zeros(2)
        for j in range(3):
            start = j
            dx[start : start + 2] += w * dout[j]
            dw += x[start : start + 2] * dout[j]
        return dx, dw

    assert "start = j" in mg.gradcheck(forward, normal(6), normal(2), backward=backward).details[0]


def test_advice_is_about_what_a_value_is_used_for_and_not_its_name():
    def forward(z, c):
        gate = mg.sigmoid(2 * z)
        return gate * c, (gate, c)

    def backward(dout, cache):
        gate, c = cache
        dgate = dout * c * gate
        return 2 * dgate, dout * gate

    report = mg.gradcheck(forward, X, X + 1, backward=backward)
    assert report.reason == "dgate lacks a factor: multiply it by (1 - gate)."


def test_a_repair_leaves_the_users_data_alone():
    data = normal((2, 3))
    before = data.copy()

    def grad(W):
        row = data[1]
        return np.outer(np.ones(2), row * 3)

    assert not mg.gradcheck(lambda W: np.sum(W @ (3 * data[0])), W, grad=grad)
    assert (data == before).all()


def test_labels_and_scores_are_resized_together():
    def loss(scores, y):
        P, rows = mg.softmax(scores, axis=1), np.arange(len(y))
        dscores = P.copy()
        dscores[rows, y] -= 1
        return -np.mean(np.log(P[rows, y])), dscores / len(y)

    def zipped(w, X, y):
        errors = [x @ w - target for x, target in zip(X, y, strict=False)]
        return np.sum(np.square(errors)), 2 * np.dot(errors, X)

    assert_gradients(loss, normal((6, 4)), np.array([0, 1, 2, 3, 1, 2]))
    assert_gradients(zipped, normal(3), normal((5, 3)), normal(5))


def cost(W):
    Z = W @ X
    A = np.tanh(Z)
    return np.sum(A**2)


def reusing(W, factor=1):
    A = np.tanh(W @ X)
    dZ = A**3
    dZ = 2 * (A - dZ)
    dA = 7.0
    dtotal = 0 * W
    for column in range(5):
        dtotal = dtotal + np.outer(dZ[:, column], X[:, column])
    dW = factor * dtotal * dA / 7
    return {"dW": dW}


def test_locals_that_mean_something_else_neither_fail_nor_take_the_blame():
    assert mg.gradcheck(cost, W, grad=reusing)
    report = mg.gradcheck(cost, W, grad=lambda W: reusing(W, 3))
    assert report.blame == "dW" and "dW = factor" in report.details[0]


def test_a_gradient_passed_on_unchanged_leaves_the_blame_where_it_began():
    def f(x):
        h = np.sin(x)
        z = h + 1
        return np.sum(z**2)

    def grad(x):
        dz = np.sin(x) + 1
        dh = dz
        return {"dz": dz, "dh": dh, "dx": dh * np.cos(x)}

    report = mg.gradcheck(f, X, grad=grad)
    assert report.blame == "dz" and "dz = np.sin" in report.details[0]


def test_another_tracer_is_kept_and_sees_the_backward_pass():
    seen, before = set(), sys.gettrace()

    def tracer(frame, event, _):
        seen.add(frame.f_code.co_name)

    sys.settrace(tracer)
    try:
        report = mg.gradcheck(cost, W, grad=lambda W: reusing(W, 3))
        after = sys.gettrace()
    finally:
        sys.settrace(before)
    assert after is tracer and "reusing" in seen and "dW = factor" in str(report)


def test_state_is_untouched_as_an_argument_or_in_a_closure():
    state, args = {"axis": 0}, (normal((4, 3)), normal(3), normal(3))
    assert mg.gradcheck(layers.norm_forward, *args, state, backward=layers.norm_backward)
    assert mg.gradcheck(
        lambda *args: layers.norm_forward(*args, state), *args, backward=layers.norm_backward
    ).results == {"dx": "pass", "dgamma": "pass", "dbeta": "pass"}
    assert state == {"axis": 0}


def test_a_model_is_untouched_and_an_ignored_argument_is_said():
    net, y = layers.TwoLayers(lambda *shape: normal(shape)), np.array([0, 2, 1])
    data, W1 = normal((3, 4)), net.params["W1"]

    def assigning(W):
        net.params["W1"] = W
        loss, grads = net.loss(data, y)
        return loss, grads["W1"]

    assert mg.gradcheck(assigning, W1) and net.params["W1"] is W1
    report = mg.gradcheck(lambda W: net.loss(data, y), W1)
    assert not report and "ignores its argument W" in report.reason
    results = mg.gradcheck(net.loss, data, y).results
    assert len(results) == 4 and results["W1"] == results["dW1"] == "pass"


def test_two_numbers_may_come_in_either_order():
    assert mg.gradcheck(lambda w: (w**3, 3 * w**2), 0.7)
    assert mg.gradcheck(lambda w: (3 * w**2, w**3), 0.7)
    assert not mg.gradcheck(lambda w: (w**3, w**2), 0.7)


@pytest.mark.parametrize(
    "factor", [np.linalg.cholesky, lambda K: np.diag(np.linalg.eigh(K)[0] ** 0.5)]
)
def test_a_symmetric_gradient_is_recognised(factor):
    def f(K):
        return 2 * np.sum(np.log(np.diag(factor(K))))

    K = np.array([[2.0, 0.5], [0.5, 1.0]])
    assert_gradients(f, K, grad=np.linalg.inv)
    assert mg.gradcheck(f, K, grad=lambda K: np.linalg.inv(K) * [[1, 2], [2, 1]]).blame == "dK"


def test_other_sizes_expose_a_wrong_m():
    def f(w, X):
        return np.mean((w @ X) ** 2)

    w, square = normal(3), normal((3, 3))
    assert_gradients(f, w, square, grad=lambda w, X: 2 * X @ (w @ X) / X.shape[1])
    for m in len, lambda X: 3:
        with pytest.raises(AssertionError, match=r"\(3, 3\) became"):
            assert_gradients(f, w, square, grad=lambda w, X, m=m: 2 * X @ (w @ X) / m(X))


def test_other_sizes_keep_a_cells_two_states_alike():
    def forward(x, state, W):
        both = np.concatenate([state, x])
        return W @ both, (both, W)

    def backward(dnew, cache):
        both, W = cache
        dboth = W.T @ dnew
        return dboth[len(dnew) :], dboth[: len(dnew)], np.outer(dnew, both)

    assert_gradients(forward, normal(4), normal(3), normal((3, 7)), backward=backward)


def test_a_layers_dict_owes_a_gradient_for_each_array():
    args = normal((4, 3)), normal((3, 2)), normal(2)
    report = mg.gradcheck(layers.affine_forward, *args, backward=lambda g, c: {"dx": g @ c[1].T})
    assert report.results == {"dx": "pass", "dw": "missing", "db": "missing"}


def test_two_methods_of_one_model():
    net = networks.Network([3, 4, 2], lambda *shape: normal(shape))
    assert "dweights[1]" in mg.gradcheck(net.cost, X[:, :1], W[:, :1], grad=net.backprop).results


def test_other_sizes_keep_labels_one_hot():
    def f(Z, Y, axis):
        A = np.exp(Z) / np.exp(Z).sum(axis=0)
        return -np.sum(Y * np.log(A)) / Y.shape[1], (A - Y) / Y.shape[axis]

    args = normal((3, 3)), np.eye(3)[:, [0, 2, 2]]
    assert_gradients(f, *args, 1)
    with pytest.raises(AssertionError, match="became"):
        assert_gradients(f, *args, 0)


@settings(max_examples=2, deadline=None)
@given(st.floats(1, 2))
def test_strategies_work_inside_given(k):
    assert_gradients(lambda x: k * x * x, st.floats(1, 2), grad=lambda x: 2 * k * x)


def test_the_grading_example_gives_partial_credit_without_our_frames():
    folder = Path(__file__).parents[2] / "examples" / "grading"
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "grade.py"]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    for mark in "finished: 10 of 10", "half_done: 4 of 10", "one_slip: 4 of 10":
        assert mark in output
    assert "one_slip.py:14: dZ1 =" in output and "asserting.py" not in output
