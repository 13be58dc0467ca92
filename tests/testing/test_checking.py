"""Right gradients pass, wrong ones fail, and what cannot be decided says so."""

import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from lesson import cross_entropy

import microgrid as mg
from microgrid.logistic import cost, hand_gradients

pytestmark = pytest.mark.filterwarnings("error")
x = np.array([0.3, -1.2, 2.0])


def problem(dtype=np.float64, scale=1.0, seed=0):
    random = np.random.default_rng(seed)
    w, X = scale * random.normal(size=(3, 1)), random.normal(size=(3, 5))
    return w.astype(dtype), dtype(0.2), X.astype(dtype), (w.T @ X > 0).astype(dtype)


def textbook(w, b, X, Y):
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    return cross_entropy(A, Y)


def by_hand(w, b, X, Y):
    A = 1 / (1 + np.exp(-(w.T @ X + b)))
    dA, dZ = -Y / A + (1 - Y) / (1 - A), A - Y
    return {"dA": dA, "dZ": dZ, "dw": X @ dZ.T / 5, "db": dZ.mean()}


def squares(x):
    return np.sum(x**2)


@pytest.mark.parametrize(
    ("f", "grad", "point"),
    [
        (squares, lambda x: 2 * x, x.astype(np.float32)),
        (squares, lambda x: 2 * x, 1e9),
        (squares, lambda x: 2 * x, [1, 2, 3]),
        (squares, lambda x: 2 * x, pd.Series(x)),
        (squares, lambda x: 2 * x, np.zeros(3)),
        (np.log, lambda x: 1 / x, 1e-5),
        (lambda x: np.sum(np.log(x)), lambda x: 1 / x, np.array([1e-8, 1, 1e8])),
        (lambda x: np.tanh(x), lambda x: 1 - np.tanh(x) ** 2, 9.0),
    ],
)
def test_right_gradients_pass(f, grad, point):
    for report in (mg.gradcheck(f, point, grad=grad), mg.gradcheck(f, point)):
        assert report, report
        assert report.blame is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 10, 30, 100, 300])
@pytest.mark.parametrize("seed", range(4))
def test_the_lesson_passes_however_saturated(dtype, scale, seed):
    args = problem(dtype, scale, seed)
    for f, grad in ((cost, hand_gradients), (textbook, by_hand), (textbook, None)):
        report = mg.gradcheck(f, *args, grad=grad, argnums=(0, 1))
        assert report, report


@pytest.mark.parametrize("factor", [-1, 2, 1.01])
def test_saturation_does_not_excuse_a_mistake(factor):
    def grad(z):
        return factor * mg.sigmoid(z)

    assert mg.gradcheck(lambda z: -np.log(1 - mg.sigmoid(z)), -40.0, grad=grad).verdict == "fail"


def test_a_tiny_function_and_a_tiny_error_fail():
    assert mg.gradcheck(lambda x: 1e-8 * squares(x), x, grad=lambda x: -2e-8 * x).blame == "dx"
    for dtype in (np.float32, np.float64):
        assert "0.05% too large" in str(
            mg.gradcheck(squares, x.astype(dtype), grad=lambda x: 2.001 * x)
        )


def test_one_wrong_entry_among_many_is_found():
    point = np.random.default_rng(0).normal(size=10_000)
    report = mg.gradcheck(squares, point, grad=lambda x: 2 * x + (np.arange(10_000) == 1234))
    assert "[1234]" in report.reason


def test_a_million_parameters_take_under_a_hundred_calls():
    calls = []

    def f(x):
        calls.append(1)
        return x @ x

    assert mg.gradcheck(f, np.random.default_rng(0).normal(size=10**6), grad=lambda x: 2 * x)
    assert len(calls) < 100


def test_functions_that_cannot_be_followed_are_checked_by_differences():
    assert mg.gradcheck(lambda t: math.log(t), 1e-5, grad=lambda t: 1 / t)
    assert mg.gradcheck(lambda t: math.sin(1e6 * t), 0.3, grad=lambda t: 1e6 * math.cos(1e6 * t))
    assert mg.gradcheck(math.sin, 1.0, grad=math.sin).verdict == "fail"
    with pytest.raises(mg.UnsupportedError, match="grad="):
        mg.gradcheck(math.sin, 1.0)


def test_what_cannot_be_decided_says_why():
    random = np.random.default_rng(0)
    report = mg.gradcheck(lambda x: np.sum(x * random.normal(size=3)), x)
    assert (report.verdict, bool(report), report.outside_domain) == ("inconclusive", False, False)
    assert "random" in report.reason
    assert "kink" in mg.gradcheck(mg.relu, 0.0).reason
    assert mg.gradcheck(np.log, -1.0).outside_domain


def test_a_random_gradient_is_not_taken_for_rounding():
    random = np.random.default_rng(0)
    assert mg.gradcheck(squares, x, grad=lambda x: random.normal(size=3)).verdict == "fail"


def test_an_outer_broadcast_passes_and_is_pointed_at():
    def f(row, column):
        return np.sum((row - column) ** 2)

    report = mg.gradcheck(f, x[None], x[:, None] + 1)
    assert report
    assert f"test_checking.py:{f.__code__.co_firstlineno + 1}" in report.notes[0]


def test_nested_parameters_take_either_form_of_gradient():
    def f(params):
        return np.sum(params["W1"] ** 2) * params["b1"]

    params = {"W1": x, "b1": 2}
    dW1, db1 = 4 * x, x @ x
    for form in (
        {"b1": db1, "W1": dW1},
        {"dW1": dW1, "db1": db1},
        {"dparams": {"W1": dW1, "b1": db1}},
    ):
        assert mg.gradcheck(f, params, grad=lambda _, form=form: form)
    assert mg.gradcheck(f, params, grad=lambda _: {"W1": dW1, "b1": 0}).blame == "db1"


def test_arguments_are_never_changed():
    def f(x, data):
        data *= 2
        x *= data
        return np.sum(x)

    def grad(x, data):
        x[:] = 2 * data
        data[:] = 0
        return x

    point, data = x.copy(), np.ones(3)
    assert mg.gradcheck(f, point, data, grad=grad)
    assert (point == x).all()
    assert (data == 1).all()


def test_a_key_that_names_nothing_gets_a_note_and_a_suggestion():
    report = mg.gradcheck(squares, x, grad=lambda x: {"dx": 2 * x, "dxx": 1})
    assert report.results == {"dx": "pass"}
    assert report and "'dxx' names nothing" in report.notes[0] and "Is it dx?" in report.notes[0]


@pytest.mark.parametrize("rest", [{}, {"db": None}])
def test_a_missing_gradient_fails_unless_the_true_one_is_zero(rest):
    for k, verdict in (1, "fail"), (0, "pass"):
        report = mg.gradcheck(
            lambda w, b, k=k: w * w + k * b, 2, 3, grad=lambda w, b: {"dw": 2 * w} | rest,
            argnums=(0, 1),
        )  # fmt: skip
        assert (report.verdict, report.results) == (verdict, {"dw": "pass", "db": "missing"})


def test_the_result_must_be_a_scalar():
    with pytest.raises(mg.InputError, match=r"scalar.*\(3,\)"):
        mg.gradcheck(np.sin, x)


def test_importing_microgrid_leaves_hypothesis_alone():
    code = "import sys, microgrid as mg; mg.testing; print('hypothesis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("params", [(1.0, 2.0), [1.0, 2.0]])
def test_unpacked_parameters_go_by_their_own_names(params):
    def f(params):
        w, b = params
        return w * w * b

    assert mg.gradcheck(f, params, grad=lambda _: {"dw": 4, "db": 1})
    assert mg.gradcheck(f, params, grad=lambda _: {"dw": 4, "db": 2}).blame == "db"


def test_a_table_of_data_works_as_an_array_or_by_its_labels():
    table = pd.DataFrame({"age": x, "height": 2 * x})
    assert mg.gradcheck(lambda w, data: np.sum((w @ data) ** 2), x, table)
    assert mg.gradcheck(lambda w, data: np.sum(w * data["age"]), x, table)


def unfollowable(f):
    return lambda x: f(np.array([math.fsum([entry]) for entry in x]))


UNSEEN = [
    (squares, np.array([1e-6, 1, 1e6]), lambda x: 2 * x),
    (squares, np.r_[1e-7, np.linspace(1e5, 1e6, 200)], lambda x: 2 * x),
    (lambda x: 1 + 1e-18 * np.sum(x), np.array([0.5, 2, 3]), lambda x: np.full(3, 1e-18)),
]


def spoilt(right, factor):
    return lambda x: right(x) * np.r_[factor, np.ones(len(x) - 1)]


@pytest.mark.parametrize(("f", "x", "right"), UNSEEN)
def test_a_slope_too_small_to_see_is_judged_by_our_own_gradient(f, x, right):
    assert mg.gradcheck(f, x, grad=right)
    for factor in (-1, 0, 2, 1.001):
        assert mg.gradcheck(f, x, grad=spoilt(right, factor)).blame == "dx"


@pytest.mark.parametrize(("f", "x", "right"), UNSEEN)
def test_a_slope_too_small_to_see_is_otherwise_inconclusive(f, x, right):
    for factor in (1, -1, 2):
        report = mg.gradcheck(unfollowable(f), x, grad=spoilt(right, factor))
        assert report.verdict == "inconclusive", report


@pytest.mark.parametrize("size", [3, 300, 3000])
def test_zero_slopes_pass_where_f_cannot_be_followed(size):
    point = np.resize([1.5, -2, 0.7], size)
    f = unfollowable(lambda x: squares(np.maximum(x, 0)))
    assert mg.gradcheck(f, point, grad=lambda x: 2 * np.maximum(x, 0))
    assert mg.gradcheck(unfollowable(squares), np.maximum(point, 0), grad=lambda x: 2 * x)


def test_a_users_rule_does_not_vouch_for_itself_where_it_is_unseen():
    square = mg.operation(np.square, lambda g, out, x: g * np.where(x < 1e-3, 3 * x, 2 * x))
    assert not mg.gradcheck(lambda x: np.sum(square(x)), np.array([1e-6, 1, 1e6]))


def test_subnormal_rounding_is_no_failure():
    def f(x):
        h = x * 1e20
        return np.sum(h * 1e-23) * 1e-20

    def grad(x):
        dh = np.full(3, 1e-23, np.float32) * np.float32(1e-20)  # about 7 bits are left
        return {"dh": dh, "dx": np.full(3, 1e-23, np.float32)}

    assert mg.gradcheck(f, x.astype(np.float32), grad=grad)


def test_float32_cancellation_is_no_failure_where_f_cannot_be_followed():
    z = np.float32([0.5, 12, -1])
    f = unfollowable(lambda z: np.sum(np.logaddexp(0, -z)))
    assert mg.gradcheck(f, z, grad=lambda z: 1 / (1 + np.exp(-z)) - 1)


def test_names_are_kept_where_the_data_must_stay_plain():
    def f(w, X):
        return squares(w * X) if type(X) is np.ndarray else np.sum(w)

    assert mg.gradcheck(f, x, x, grad=lambda w, X: {"dw": 2 * w * X**2}).reason == "dw is right."


def test_cancellation_in_an_unseen_entry_is_no_failure():
    point = np.array([0.5, -50])
    assert mg.gradcheck(lambda z: np.sum(np.exp(z)), point, grad=lambda z: np.expm1(z) + 1)
    assert mg.gradcheck(lambda z: np.sum(np.exp(z)), point, grad=np.expm1).verdict == "fail"


def test_a_dead_unit_beside_its_kink_is_no_failure():
    def f(x):
        return 1e4 * np.maximum(0.032 * x * x + 5.1e-5 * x - 2.66e-6, 0) * x - 0.29

    assert mg.gradcheck(f, -0.00994, grad=lambda x: 0.0).verdict != "fail"
    assert mg.gradcheck(f, -0.00994, grad=lambda x: 1.0).verdict == "fail"


def test_an_intermediate_that_stays_at_a_kink_is_no_failure():
    def f(x):
        h = np.maximum(x, 0)
        return np.sum(np.tanh(1e9 * np.maximum(h, 0)))

    report = mg.gradcheck(f, -abs(x), grad=lambda x: {"dh": 0 * x, "dx": 0 * x})
    assert report.results == {"dx": "pass", "dh": "inconclusive"}
    assert mg.gradcheck(f, -abs(x), grad=lambda x: {"dh": 0 * x, "dx": x}).blame == "dx"


def test_an_unseen_kink_is_no_failure():
    def f(x):
        return 1e-20 * np.maximum(x[0], 0) + x[1]

    for side in (np.greater, np.greater_equal):
        report = mg.gradcheck(f, [0.0, 1.0], grad=lambda x, s=side: [1e-20 * s(x[0], 0), 1])
        assert report.verdict != "fail", report
    assert mg.gradcheck(f, [0.0, 1.0], grad=lambda x: [0, 1.01]).verdict == "fail"


@pytest.mark.parametrize("point", [x, np.ones(3), np.zeros(3)])  # the last two hide the branch
def test_the_plain_call_is_judged_where_nodes_take_another_branch(point):
    def f(x):
        z = x * x if type(x) is np.ndarray else x
        return np.sum(z)

    report = mg.gradcheck(f, point, grad=lambda x: {"dx": 2 * x, "dz": np.ones(3)})
    assert report
    assert "plain call" in report.notes[0]
    assert mg.gradcheck(f, point, grad=np.ones_like).verdict == "fail"
    assert mg.gradcheck(f, point).verdict == "fail"


def test_a_small_term_that_nodes_skip_is_noticed():
    def f(x):
        decay = 1e-5 * squares(x) if type(x) is np.ndarray else 0
        return np.sum(np.log(1 + np.exp(x))) + decay

    assert mg.gradcheck(f, x, grad=lambda x: mg.sigmoid(x) + 2e-5 * x)
    assert mg.gradcheck(f, x, grad=mg.sigmoid).verdict == "fail"


def test_pandas_keeps_its_meaning():
    data = pd.Series([1.0, 2.0, 3.0])  # its variance divides by 2, and an array's by 3
    for k, verdict in ((2, "pass"), (4 / 3, "fail")):
        given = mg.gradcheck(lambda w, s: (w * s).var(), 1.0, data, grad=lambda w, s, k=k: k * w)
        varied = mg.gradcheck(lambda s: s.var(), data, grad=lambda s, k=k: k / 2 * (s - s.mean()))
        assert given.verdict == varied.verdict == verdict


def test_a_key_for_an_argument_outside_argnums_is_checked_too():
    def f(w, b):
        return w * w + 3 * b

    assert mg.gradcheck(f, 2.0, 1.0, grad=lambda w, b: {"dw": 2 * w, "db": 3})
    assert mg.gradcheck(f, 2.0, 1.0, grad=lambda w, b: {"dw": 2 * w, "db": 4}).blame == "db"


def unfollowed_logistic(factor):
    def f(w, b, X, Y):
        A = unfollowable(lambda Z: 1 / (1 + np.exp(-Z)))(w @ X + b)
        dZ = factor * (A - Y) / len(Y)
        return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A)), X @ dZ, np.sum(dZ)

    return f


@pytest.mark.parametrize("z", [31.0, 33.3, 35.8, 36.7])
def test_a_cost_that_rounding_makes_a_staircase_is_no_failure(z):
    X, Y = np.array([[1.0, 0.1, -0.05], [1e-3, 1, 2]]), np.array([0, 1, 0])
    report = mg.gradcheck(unfollowed_logistic(1), np.array([z, 0.2]), 0.0, X, Y)
    assert report.verdict == "inconclusive" and "staircase" in str(report)
    assert mg.gradcheck(unfollowed_logistic(-1), np.array([z, 0.2]), 0.0, X, Y).verdict == "fail"


def test_a_gradient_that_equals_our_own_is_no_failure():
    def focal_loss(b, Z, v, Y):
        H = np.tanh(Z + b)
        A = 1 / (1 + np.exp(20 - v @ H))
        P = Y * A + (1 - Y) * (1 - A)  # no stable form keeps the digits of 1 - P
        dA = (2 * (1 - P) * np.log(P) - (1 - P) ** 2 / P) * (2 * Y - 1)
        dZ = np.outer(v, dA * A * (1 - A)) * (1 - H**2)
        return -np.sum((1 - P) ** 2 * np.log(P)), dZ.sum(axis=1, keepdims=True)

    Z, v = np.array([[0, 1, 0.5, -1], [0.8, 1.2, 1, 0.6]]), np.array([0.3, 0.6])
    assert mg.gradcheck(focal_loss, np.array([[-15], [0.36]]), Z, v, np.zeros(4)).verdict != "fail"
    assert mg.gradcheck(focal_loss, np.array([[-1], [0.36]]), Z, v, np.ones(4))


def test_a_steep_function_is_no_staircase():
    f = unfollowable(lambda x: np.sum((1e6 * x) ** 5))
    assert mg.gradcheck(f, np.array([1e-6]), grad=lambda x: 10e30 * x**4).verdict == "fail"


def test_a_slope_that_rounds_away_is_no_failure_in_a_matrix_of_one_entry():
    f = unfollowable(lambda z: -np.log(1 - mg.sigmoid(z) + 1e-15))
    report = mg.gradcheck(lambda z: f(z[0]), np.array([[-64.0]]), grad=mg.sigmoid)
    assert (report.verdict, report.notes) == ("inconclusive", ())


def test_dropout_is_seen_to_be_random_at_zeros_too():
    masks = iter(np.random.default_rng(0).random((10_000, 3)) < 0.5)
    report = mg.gradcheck(lambda x: x @ next(masks), 0 * x, grad=lambda x: 1.0 * next(masks))
    assert report.verdict == "inconclusive" and "random" in report.reason
