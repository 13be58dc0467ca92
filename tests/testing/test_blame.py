"""Mistakes are planted in a backward pass, and the report must name the step and the cause."""

import numpy as np
import pytest

import microgrid as mg

random = np.random.default_rng(0)
SHAPES = {"W1": (3, 3), "b1": (3, 1), "W2": (1, 3), "b2": (1, 1)}
PARAMS = {name: random.normal(size=shape) for name, shape in SHAPES.items()}
X, Y = random.normal(size=(3, 5)), np.array([[0, 1, 1, 0, 1]])


def network(params, X, Y):
    Z1 = params["W1"] @ X + params["b1"]
    A1 = np.tanh(Z1)
    Z2 = params["W2"] @ A1 + params["b2"]
    A2 = mg.sigmoid(Z2)
    return -np.mean(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))


def check(late=True, **mistakes):
    """The report on the course's backward pass, with `mistakes[name](right, steps)` planted."""

    def grad(params, X, Y):
        A1 = np.tanh(params["W1"] @ X + params["b1"])
        A2 = mg.sigmoid(params["W2"] @ A1 + params["b2"])
        first, m = (1, 5) if late else (5, 1)
        steps = {}

        def step(name, value):
            steps[name] = mistakes[name](value, steps) if name in mistakes else value
            return steps[name]

        step("dA2", (-Y / A2 + (1 - Y) / (1 - A2)) / first)
        dZ2 = step("dZ2", steps["dA2"] * A2 * (1 - A2))
        step("dW2", dZ2 @ A1.T / m)
        step("db2", dZ2.sum(1, keepdims=True) / m)
        dZ1 = step("dZ1", step("dA1", params["W2"].T @ dZ2) * (1 - A1**2))
        step("dW1", dZ1 @ X.T / m)
        step("db1", dZ1.sum(1, keepdims=True) / m)
        return steps

    return mg.gradcheck(network, PARAMS, X, Y, grad=grad)


def test_dividing_by_m_late_passes_with_a_note():
    assert check(late=False).notes == ()
    report = check()
    assert report
    assert "m = 5" in report.notes[0]


def test_a_missing_mean_is_named():
    assert check(dW2=lambda right, _: 5 * right).reason == (
        "dW2 is 5 times too large, and 5 is the number of examples: is 1/m missing? dZ2 is right."
    )


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize(
    ("name", "mistake", "words"),
    [
        ("dA2", lambda right, _: -right, "has the wrong sign."),
        ("dZ2", lambda right, _: -right, "has the wrong sign."),
        ("dZ2", lambda right, _: 2 * right, "is 2 times too large"),
        ("dZ2", lambda _, steps: steps["dA2"], "derivative of sigmoid"),
        ("dZ1", lambda _, steps: steps["dA1"], "derivative of tanh"),
        ("dZ1", lambda right, _: right * np.nan, "NaN"),
        ("dA1", lambda right, _: right * [1, 1, 1, 1, 0], "only at [:, 4]"),
        ("dW1", lambda right, _: right.T, "is transposed"),
        ("dW2", lambda right, _: right.T, "is transposed"),
        ("dW1", lambda right, _: 0 * right, "is zero"),
        ("dW1", lambda right, _: right + np.diag([0, 1, 0]), "one wrong entry"),
        ("db1", lambda right, _: right.ravel(), "keepdims"),
        ("db1", lambda _, steps: steps["dZ1"], "not summed"),
        ("db1", lambda _, steps: steps["dZ1"].sum(0, keepdims=True), "wrong axis"),
    ],
)
def test_the_step_and_the_cause_are_named(late, name, mistake, words):
    report = check(late, **{name: mistake})
    assert (report.verdict, report.blame) == ("fail", name), report
    assert words in report.reason
    assert "Also" not in str(report)


def test_an_inherited_error_is_told_from_a_second_mistake():
    text = str(check(dZ1=lambda right, _: -right, dW1=lambda right, _: right.T))
    assert "db1 inherits the error from dZ1" in text
    assert "Also, dW1" in text


def test_a_factor_of_m_is_a_mistake_where_nothing_is_averaged():
    def f(x):
        z = 2 * x
        return np.sum(z**2)

    assert mg.gradcheck(f, X[0], grad=lambda x: {"dz": 20 * x, "dx": 8 * x}).blame == "dz"


def test_a_missing_branch_is_named():
    report = mg.gradcheck(lambda x: np.sum(x**3 + np.exp(x)), X, grad=lambda x: 3 * x**2)
    assert "through exp" in report.reason


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda g, out, a, b: -g * a, "wrong sign"),
        (lambda g, out, a, b: a, "multiply it by g"),
        (lambda g, out, a, b: (g * a).T, "shape"),
    ],
)
def test_a_wrong_operation_is_found_among_right_ones(rule, words):
    cube = mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x**2, name="cube")
    times = mg.operation(np.multiply, lambda g, out, a, b: g * b, rule, name="times")
    report = mg.gradcheck(lambda x: np.mean(cube(times(np.tanh(x), cube(x)))), X)
    assert report.blame == "times"
    assert "by input 1" in report.reason
    assert words in report.reason


def test_an_input_used_early_and_late_is_not_blamed_for_a_step_between():
    def f(x):
        h = np.maximum(x, 0)
        k = h * x
        return np.sum(k)

    def grad(x):
        return {"dk": np.ones_like(x), "dh": -x, "dx": np.maximum(x, 0) - x * (x > 0)}

    report = mg.gradcheck(f, X, grad=grad)
    assert report.blame == "dh"
    assert "dx inherits" in str(report)


def test_a_rule_that_compares_with_its_result_hides_no_mistake():
    ramp = mg.operation(lambda x: np.maximum(x, 0), lambda g, out, x: g * (out == x))
    for rectify in (ramp, mg.relu, lambda x: np.maximum(x, 0)):
        report = mg.gradcheck(lambda x, r=rectify: np.sum(r(x)), X, grad=np.zeros_like)
        assert "dx is zero" in report.reason


@pytest.mark.parametrize("z", [12.0, 14.0, 16.0])
def test_a_saturated_rule_is_allowed_the_rounding_of_its_result(z):
    squash = mg.operation(np.tanh, lambda g, out, x: g * (1 - out**2))
    assert mg.gradcheck(lambda x: 1e9 * np.sum(1 - squash(x)), np.array([z])).verdict != "fail"
    assert mg.gradcheck(lambda x: np.sum(np.log(squash(x))), np.float32([z / 2])).verdict != "fail"


def test_gradients_in_the_wrong_order_are_called_swapped():
    def f(Q, K):
        return np.sum(Q @ K.T), (np.ones((3, 3)) @ Q, np.ones((3, 3)) @ K)

    assert mg.gradcheck(f, X, X**2).reason == "dQ and dK are swapped."


def test_a_forgotten_mask_is_blamed_on_the_line_that_lacks_it():
    def f(W1, X, W2):
        H = np.maximum(W1 @ X, 0)
        dH = W2.T @ (W2 @ H)
        dW1 = dH @ X.T
        dX = W1.T @ dH
        return np.sum((W2 @ H) ** 2) / 2, {"dW1": dW1, "dX": dX}

    report = mg.gradcheck(f, PARAMS["W1"], X, PARAMS["W2"], argnums=(0, 1))
    assert report.reason.startswith("dH lacks a factor: multiply it by the derivative of maximum")


def test_a_sigmoid_of_a_negated_product_has_a_true_gradient_too():
    def f(U, V, X):
        A, B = 1 / (1 + np.exp(-U @ X)), 1 / (1 + np.exp(-V @ X))
        dA = B * A * (1 - A)
        dB = A * B
        return np.sum(A * B), {"dU": dA @ X.T, "dV": dB @ X.T, "dX": U.T @ dA + V.T @ dB}

    report = mg.gradcheck(f, PARAMS["W1"], PARAMS["W1"].T, X)
    assert "dB = A * B" in report.details[0]


def test_a_repair_that_is_right_in_one_slice_does_not_hide_the_line():
    def f(Z, C):
        gate, news = mg.sigmoid(Z[:1]), np.tanh(Z[1:])
        state = gate * C + news
        dstate = 1 - np.tanh(state) ** 2
        dZ = np.vstack([dstate * C * gate * (1 - gate), dstate * (1 - news**2)])
        return np.sum(np.tanh(state) + state**2), {"dj_dZ": dZ, "dj_dC": dstate * gate}

    report = mg.gradcheck(f, X[:2], X[2:])
    assert report.blame == "dstate" and report.results == {"dZ": "fail", "dC": "fail"}
