"""`assert_gradients` finds planted errors away from the example, and does not cry wolf."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from lesson import cross_entropy

import microgrid as mg
from microgrid.testing import assert_gradients, strategies

x = np.array([0.5, 1.25, 2.0])
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(3, 5)), np.array([[1.0, 0, 0, 1, 1]])


def squares(x):
    return np.sum(x**2)


def textbook(w, b, X, Y):
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    return cross_entropy(A, Y)


def textbook_gradients(w, b, X, Y):
    A = 1 / (1 + np.exp(-(w.T @ X + b)))
    dA = (-Y / A + (1 - Y) / (1 - A)) / X.shape[1]
    dZ = dA * A * (1 - A)
    return {"dA": dA, "dZ": dZ, "dw": X @ dZ.T, "db": np.sum(dZ)}


def failure(f, *args, **options):
    """The message, once its code has been run and has failed in the same way."""
    grad = options.get("grad")
    with pytest.raises(AssertionError, match="To reproduce") as caught:
        assert_gradients(f, *args, **options)
    report, code = str(caught.value).split("\n\nTo reproduce:\n\n")
    with pytest.raises(AssertionError) as again:
        exec(code, globals() | {"f": f, "grad": grad})
    assert str(again.value) == report
    return str(caught.value)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("f", "grad"),
    [
        (mg.logistic.cost, None),
        (mg.logistic.cost, mg.logistic.hand_gradients),
        (textbook, textbook_gradients),
    ],
)
def test_the_lesson_passes(f, grad, dtype):
    w = np.zeros((3, 1), dtype)
    assert_gradients(f, w, dtype(0), X.astype(dtype), Y.astype(dtype), grad=grad, argnums=(0, 1))


RIGHT = {
    "log": (lambda x: np.sum(np.log(x)), lambda x: 1 / x),
    "math": (lambda x: sum(map(math.log, x)), lambda x: 1 / x),
    "entropy": (lambda p: np.sum(np.log(p) + np.log(2.2 - p)), lambda p: 1 / p - 1 / (2.2 - p)),
    "softplus": (lambda z: np.sum(np.log(1 + np.exp(z))), lambda z: np.exp(z) / (1 + np.exp(z))),
    "sigmoid": (lambda z: np.sum(mg.sigmoid(z)), lambda z: np.exp(z) / (1 + np.exp(z)) ** 2),
    "saturating": (lambda z: np.sum(mg.softplus(-z)), lambda z: mg.sigmoid(z) - 1),
    "logaddexp": (lambda z: np.sum(np.logaddexp(0, -z)), lambda z: mg.sigmoid(z) - 1),
    "tanh": (lambda z: np.sum(np.tanh(z)), lambda z: 1 - np.tanh(z) ** 2),
    "relu": (lambda x: np.sum(mg.relu(x)), lambda x: 1.0 * (x > 0)),
    "norm": (lambda x: np.sqrt(squares(x)), lambda x: x / np.sqrt(squares(x))),
    "cholesky": (lambda x: np.trace(np.linalg.cholesky(np.diag(x))), lambda x: 0.5 / np.sqrt(x)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_narrow_domains_kinks_and_overflow_pass(name):
    f, grad = RIGHT[name]
    assert_gradients(f, x, grad=grad)


WRONG = {
    "everywhere": lambda x: x,
    "negative": lambda x: 2 * abs(x),
    "NaN when negative": lambda x: 2 * np.sqrt(x) ** 2,
    "large": lambda x: np.minimum(2 * x, 1000),
    "small": lambda x: np.where(abs(x) < 0.001, 0, 2 * x),
    "mixed signs": lambda x: 2 * abs(x) * np.sign(x[0]),
}


@pytest.mark.parametrize("example", [x, np.float32(x)], ids=["float64", "float32"])
@pytest.mark.parametrize("name", WRONG)
def test_errors_away_from_the_example_are_found(name, example):
    failure(squares, example, grad=WRONG[name])


def test_a_failure_is_shrunk():
    assert "np.array([0.5, 1.0, -2.0])" in failure(squares, x, grad=WRONG["negative"])
    assert len(failure(squares, np.linspace(1, 2, 2_000), grad=WRONG["negative"])) < 1500


def test_a_wrong_operation_is_named():
    cube = mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x * abs(x), name="cube")
    assert "the derivative of cube" in failure(lambda x: np.sum(cube(x) + x), x)


def test_lambdas_are_pasted_whole():
    with pytest.raises(
        AssertionError, match=r"lambda t: t \* t,(.|\n)*grad=lambda t: abs\(2 \* t\)"
    ):
        assert_gradients(lambda t: t * t, 3, grad=lambda t: abs(2 * t))


def test_structure_is_kept_and_arguments_are_not_changed():
    params, seen = {"w": np.float32([1, 2]), "rest": (0.5, [x.copy()])}, set()

    def f(params, scale, mode):
        return scale * squares(params["w"]) * params["rest"][0] + squares(params["rest"][1][0])

    def grad(params, scale, mode):
        seen.add((params["w"].dtype.name, params["w"].shape, scale, mode))
        result = mg.grad(f)(params, scale, mode)
        params["w"][:] = 7
        return result

    assert_gradients(f, params, 3, "mode", grad=grad)
    # The checker tries a float32 gradient in float64 too, to tell rounding from error.
    assert seen - {("float64", (2,), 3, "mode")} == {("float32", (2,), 3, "mode")}
    assert params["w"].tolist() == [1, 2]
    failure(f, params, 3, "mode", grad=lambda p, *rest: mg.grad(f)(p, 1, "mode"))


def test_strategies_stand_in_for_arguments():
    def f(x, n):
        return np.sum(x**n)

    positive = arrays(float, 3, elements=st.floats(0.5, 2))
    assert_gradients(squares, positive, grad=WRONG["negative"])
    assert_gradients(f, x, st.integers(1, 4), grad=lambda x, n: n * x ** (n - 1))
    assert "3,  # n" in failure(f, x, st.integers(2, 9), grad=lambda x, n: n * x)


def test_too_few_decided_points_fail():
    with pytest.raises(AssertionError, match="Too few points were decided: 0 of"):
        assert_gradients(lambda x: np.sum(np.log(-1 - x * x)), x)
    with pytest.raises(AssertionError, match="Too few"):
        assert_gradients(lambda x: squares(x) + RANDOM.normal(), x, grad=lambda x: 2 * x)


def test_mistakes_in_the_call_are_raised():
    with pytest.raises(mg.MicrogridError, match="each of dx, dy"):
        assert_gradients(lambda x, y: x * y, 1, 2, grad=lambda x, y: (y,), argnums=(0, 1))
    with pytest.raises(ZeroDivisionError):
        assert_gradients(lambda x: 1 / 0, x)


@settings(max_examples=2)
@given(strategies.logistic_problems())
def test_inside_another_property(problem):
    assert_gradients(mg.logistic.cost, *problem, grad=mg.logistic.hand_gradients, argnums=(0, 1))


def test_it_is_seeded():
    assert len({failure(squares, x, grad=WRONG["mixed signs"]) for _ in range(2)}) == 1


def test_a_script_leaves_no_files(tmp_path):
    code = "import microgrid as mg; mg.testing.assert_gradients(lambda x: x**3, 2.0)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


def test_starter_code_does_not_pass():
    with pytest.raises(AssertionError, match="ignores its argument"):
        assert_gradients(lambda W: (0.0, np.zeros_like(W)), np.ones(2), require=["dW"])


@pytest.mark.parametrize("stores", [False, True])
def test_a_layers_weights_are_varied(stores):
    class Scale:
        def __init__(self, forgets):
            self.gamma, self.forgets = np.ones(3), forgets

        def forward(self, x):
            self.x = x
            return self.gamma * x

        def backward(self, dout):
            dx, dgamma = dout * (1 if self.forgets else self.gamma), (dout * self.x).sum(0)
            vars(self).update({"dgamma": dgamma} if stores else {})
            return dx if stores else (dx, dgamma)

    x, right, wrong = np.arange(6.0).reshape(2, 3), Scale(False), Scale(True)
    assert_gradients(right.forward, x, backward=right.backward)
    with pytest.raises(AssertionError, match="the layer's weights are"):
        assert_gradients(wrong.forward, x, backward=wrong.backward)


@pytest.mark.parametrize("gain", [np.ones(3), 1.0])
def test_a_gain_that_starts_at_one_hides_no_mistake(gain):
    class Centre:
        def __init__(self, wrong):
            self.gain, self.wrong = gain, wrong

        def forward(self, x):
            self.centred = x - x.mean()
            return self.gain * self.centred

        def backward(self, dout):
            self.dgain = dout * self.centred if np.ndim(gain) else dout @ self.centred
            if self.wrong:  # right only for equal gains, and for a lone gain only at 1
                return (self.gain if np.ndim(gain) else 1) * (dout - dout.mean())
            return self.gain * dout - np.mean(self.gain * dout)

    right, wrong = Centre(False), Centre(True)
    assert_gradients(right.forward, x, backward=right.backward)
    with pytest.raises(AssertionError, match="the layer's weights are"):
        assert_gradients(wrong.forward, x, backward=wrong.backward)
