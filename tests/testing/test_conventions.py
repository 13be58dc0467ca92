"""Gradients are found wherever a course keeps them, and what is not found is said."""

from types import SimpleNamespace

import numpy as np
import pytest

import microgrid as mg
from microgrid.testing import assert_gradients

normal = np.random.default_rng(0).standard_normal
x = normal((5, 3))


class Linear:
    """`store(layer, dW)` puts the gradient somewhere. The attributes are those given."""

    def __init__(self, store, weight=lambda self: self.W, **attributes):
        vars(self).update(attributes or {"W": normal((3, 2))}, store=store, weight=weight)

    def forward(self, x):
        self.x = x
        return x @ self.weight(self) + getattr(self, "b", 0)

    def backward(self, dout):
        self.store(self, self.x.T @ dout)
        return dout @ self.weight(self).T


def check(layer, x=x, **options):
    return mg.gradcheck(layer.forward, x, backward=layer.backward, **options)


def storing(name, factor=1, **attributes):
    return Linear(lambda self, g: setattr(self, name, factor * g), **attributes)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (-7, "fail")])
def test_stored_gradients_are_checked(factor, verdict):
    W = normal((3, 2))
    layers = [storing(name, factor) for name in ("dW", "dLdW", "grad_W", "W_grad", "grad_w")]
    layers += [
        storing("dw", factor, weight=lambda self: self.weights, weights=W),
        Linear(lambda self, g: self.grads.update(W=factor * g), W=W, grads={}),
        Linear(
            lambda self, g: self.grads.update(dW=factor * g),
            lambda self: self.params["W"],
            params={"W": W},
            grads={},
        ),
        Linear(
            lambda self, g: np.copyto(self.grads[0], factor * g),
            lambda self: self.params[0],
            params=[W],
            grads=[0 * W],
        ),
        Linear(
            lambda self, g: setattr(self.W, "grad", factor * g),
            lambda self: self.W.data,
            W=SimpleNamespace(data=W, grad=None),
        ),
    ]
    for layer in layers:
        assert list(check(layer).results.values()) == ["pass", verdict]


def test_a_layer_that_has_run_is_checked_afresh_and_left_alone():
    layer = Linear(lambda self, g: self.dW.__iadd__(g), W=normal((3, 2)), dW=np.zeros((3, 2)))
    layer.backward(layer.forward(x))
    before = layer.dW.copy()
    assert check(layer).reason == "dx and dW are right."
    assert (layer.dW == before).all()


def test_a_layer_is_found_behind_lambdas():
    layer = storing("dW", -7)
    report = mg.gradcheck(lambda x: layer.forward(x), x, backward=lambda g: layer.backward(g))
    assert report.results == {"dx": "pass", "dW": "fail"}


def test_a_gradient_left_as_none_is_missing_and_one_with_no_place_is_unchecked():
    W, b = normal((3, 2)), normal(2)
    assert check(storing("dW", W=W, b=b, db=None)).results["db"] == "missing"
    report = check(storing("dW", W=W, b=b))
    assert report and "b is unchecked" in str(report).splitlines()[0]
    assert "W is unchecked" in check(storing("elsewhere")).reason
    assert check(storing("dW", W=W, b=b), require=["dW", "db"]).blame == "db"


def test_a_cost_that_stores_its_gradients():
    class Model:
        def __init__(self, factor):
            self.w, self.factor = normal(3), factor

        def loss(self, X):
            self.dw = self.factor * X.T @ X @ self.w
            return np.sum((X @ self.w) ** 2)

    assert mg.gradcheck(Model(2).loss, x).results == {"dw": "pass"}
    assert mg.gradcheck(Model(1).loss, x).results == {"dw": "fail"}


def test_a_layer_that_averages():
    assert check(storing("dW", 1 / 5), averaged=True) and not check(storing("dW", 1 / 5))
    assert "is 1/m missing" in check(storing("dW"), averaged=True).reason

    def backward(dZ, cache):  # the examples are columns
        A, W = cache
        return W.T @ dZ, dZ @ A.T / A.shape[1]

    args = lambda A, W: (W @ A, (A, W)), x.T, normal((2, 3))
    assert_gradients(*args, backward=backward, averaged=True)
    with pytest.raises(mg.InputError, match="backward="):
        mg.gradcheck(np.sum, x, averaged=True)


def test_a_cost_alone_is_not_taken_for_a_gradient_by_hand():
    assert "microgrid's own" in mg.gradcheck(lambda w: np.sum(w * w), x).reason
    report = mg.gradcheck(lambda w: np.sum(w * w), x, require=["dw"])
    assert (report.verdict, report.results) == ("fail", {"dw": "missing"})
    assert mg.gradcheck(lambda w: (np.sum(w * w), 2 * w), x, require=["dw"])
    with pytest.raises(AssertionError, match=r"db is missing(.|\n)*require=\['dw', 'db'\]"):
        assert_gradients(lambda w, b: (w * w + b, 2 * w), 1.0, 2.0, require=["dw", "db"])


def test_indices_have_no_gradient():
    def score(k, v, U):
        return U[k] @ v, U[k], np.outer(np.arange(len(U)) == k, v)

    assert mg.gradcheck(score, 1, normal(3), x).results == {"dv": "pass", "dU": "pass"}
    with pytest.raises(mg.InputError, match="does not take k as floats"):
        mg.gradcheck(score, 1, normal(3), x, argnums=0)


def test_backward_may_name_the_arguments_that_it_needs():
    assert mg.gradcheck(lambda x: x**3, x, backward=lambda x, dout: 3 * x**2 * dout)
    assert mg.gradcheck(lambda p, y: np.sum(p * y), x, x + 1, backward=lambda p, y: y)


def test_weights_of_integers_are_checked():
    assert check(storing("dW", 5, W=np.arange(6).reshape(3, 2))).results["dW"] == "fail"


def test_a_whole_model_owes_no_gradient_for_its_data():
    class Model:
        def __init__(self):
            self.layers = [storing("dW", 3), storing("dW", W=normal((2, 2)))]

        def loss(self, X):
            self.out = self.layers[1].forward(self.layers[0].forward(X))
            return np.sum(self.out**2)

        def backward(self):
            self.layers[0].backward(self.layers[1].backward(2 * self.out))

    model = Model()
    report = mg.gradcheck(model.loss, x, backward=model.backward)
    assert report.results == {"dlayers[0].W": "fail", "dlayers[1].W": "pass"}


def test_a_layer_with_no_attributes_is_left_without():
    class Tanh:
        def forward(self, x):
            self.a = np.tanh(x)
            return self.a

        def backward(self, dout):
            return dout * (1 - self.a**2)

    assert check(layer := Tanh()) and not vars(layer)


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (1, "fail")])
def test_a_loss_may_ignore_a_dout_that_has_a_default(factor, verdict):
    class Squares:
        def forward(self, x):
            self.x = x
            return np.sum(x**2)

        def backward(self, dout=1):
            return factor * self.x

    assert check(Squares()).results == {"dx": verdict}


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (-7, "fail")])
class TestMoreShapes:
    def test_a_bias_that_starts_as_an_integer(self, factor, verdict):
        class Neuron(Linear):
            def backward(self, dout):
                self.db = factor * dout.sum()
                return dout @ self.W.T

        assert check(Neuron(None, W=normal((3, 2)), b=0, axis=0)).results["db"] == verdict

    def test_a_model_with_a_lone_bias(self, factor, verdict):
        class Line:
            def __init__(self, b):
                self.w, self.b = normal(3), b

            def loss(self, x):
                return np.sum((x @ self.w + self.b) ** 2) / 2

            def in_order(self, x):
                return x.T @ (x @ self.w + self.b), factor * np.sum(x @ self.w + self.b)

            def by_name(self, x):
                return dict(zip(["dw", "db"], self.in_order(x), strict=True))

        for model in Line(0), Line(0.3):
            for grad in model.in_order, model.by_name:
                assert mg.gradcheck(model.loss, x, grad=grad).results["db"] == verdict

    def test_a_lone_gradient_that_was_added_to_before(self, factor, verdict):
        class Neuron(Linear):
            def backward(self, dout):
                self.db += factor * dout.sum()
                return dout @ self.W.T

        assert check(Neuron(None, W=normal((3, 2)), b=0.5, db=4.0)).results["db"] == verdict

    def test_a_layer_with_no_weights_that_stores_its_gradient(self, factor, verdict):
        class Square:
            def forward(self, inputs):
                self.inputs = inputs
                return inputs**2

            def backward(self, dvalues):
                self.dinputs = factor * 2 * self.inputs * dvalues

        assert check(Square()).results == {"dinputs": verdict}

    def test_a_setting_that_has_a_default(self, factor, verdict):
        def forward(x, leak=0.01):
            return np.where(x > 0, x, leak * x), x

        def backward(dout, cache, leak=0.01):
            return factor * dout * np.where(cache > 0, 1, leak)

        assert mg.gradcheck(forward, x, 0.2, backward=backward).verdict == verdict

    def test_a_step_size_and_a_nested_pair(self, factor, verdict):
        class Dense(Linear):
            def backward(self, dout, alpha):
                return dout @ self.W.T, (factor * self.x.T @ dout, dout.sum(0))

        assert check(Dense(None, W=normal((3, 2)), b=normal(2))).results["dW"] == verdict

    def test_douts_by_other_names(self, factor, verdict):
        class Cell:
            def forward(self, x):
                return np.sin(x), x**2

            def by_derivatives(self, dLdh, dLdc):
                return dLdh * np.cos(x) + factor * dLdc * 2 * x

            def with_a_default(self, dhnext, dcnext=0):
                return self.by_derivatives(dhnext, dcnext)

        cell = Cell()
        for backward in cell.by_derivatives, cell.with_a_default:
            assert mg.gradcheck(cell.forward, x, backward=backward).verdict == verdict

    def test_a_cell_with_two_outputs_that_keeps_its_cache(self, factor, verdict):
        class Cell:
            def forward(self, x):
                self.c = x**2
                return np.tanh(self.c), self.c

            def backward(self, dh, dc):
                return 2 * x * (factor * dc + dh / np.cosh(self.c) ** 2)

        assert check(Cell()).verdict == verdict

    def test_a_cache_whose_name_starts_with_d(self, factor, verdict):
        class Masking:
            def forward(self, x):
                return x * (x > 0), 1.0 * (x > 0)

            def backward(self, dout, dropout_mask):
                return factor * dout * dropout_mask

        assert check(Masking()).verdict == verdict

    @pytest.mark.parametrize("arrange", [lambda dx, dW: (dW, dx), lambda dx, dW: (dx, [dW])])
    def test_other_orders_and_a_learning_rate(self, factor, verdict, arrange):
        class Dense(Linear):
            def backward(self, dout, learning_rate):
                dW = factor * self.x.T @ dout
                self.W = self.W - learning_rate * dW
                return arrange(dout @ self.W.T, dW)

        assert check(Dense(None)).results == {"dx": "pass", "dW": verdict}

    def test_a_setting_after_the_cache(self, factor, verdict):
        def backward(dA, cache, activation):
            return factor * dA * {"exp": np.exp}[activation](cache)

        report = mg.gradcheck(lambda Z, activation: (np.exp(Z), Z), x, "exp", backward=backward)
        assert report.verdict == verdict

    def test_a_loss_that_takes_its_arguments_again(self, factor, verdict):
        class Renaming:
            def forward(self, pred, target):
                return np.sum((pred - target) ** 2)

            def backward(self, y_pred, y):
                return factor * 2 * (y_pred - y)

        class Model:
            def __init__(self):
                self.w = np.ones(3)

            def forward(self, X, y):
                return np.sum((X @ self.w - y) ** 2)

            def backward(self, X, y):
                self.dw = factor * 2 * X.T @ (X @ self.w - y)

        for each, y in (Renaming(), 2 * x), (Model(), x[:, 0]):
            assert mg.gradcheck(each.forward, x, y, backward=each.backward).verdict == verdict

    def test_averaged_with_two_inputs_in_columns(self, factor, verdict):
        def backward(dout, cache):
            x, _, W = cache
            return W.T @ dout, dout, factor * dout @ x.T / x.shape[1]

        args, forward = (x.T, normal((2, 5)), normal((2, 3))), lambda x, h, W: W @ x + h
        assert mg.gradcheck(forward, *args, backward=backward, averaged=True).verdict == verdict

    def test_a_key_may_be_spelt_as_an_attribute_is(self, factor, verdict):
        report = mg.gradcheck(lambda w: (np.sum(w**2), {"grad_w": factor * 2 * w}), x)
        assert report.results == {"dw": verdict}
        assert check(storing("dLdW", factor), require=["dLdW"]).verdict == verdict


@pytest.mark.parametrize(("count", "verdict"), [(2, "pass"), (1, "fail")])
def test_require_owes_every_weight_of_that_name(count, verdict):
    class Net:
        def __init__(self):
            self.W = [normal((3, 4)), normal((4, 2))]

        def forward(self, x):
            return x @ self.W[0] @ self.W[1]

        def backward(self, dout):
            self.dW = [x.T @ dout @ self.W[1].T, (x @ self.W[0]).T @ dout][:count]
            return dout @ self.W[1].T @ self.W[0].T

    assert check(Net(), require=["dW"]).verdict == verdict
