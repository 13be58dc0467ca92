import numpy as np
import pytest
from lesson import cross_entropy

import microgrid as mg


def named(root):
    found, waiting = {}, [root]
    for node in waiting:
        found.setdefault(node.name, node)
        waiting.extend(node.inputs)
    found.pop(None, None)
    return found


def sigmoid(z):
    s = 1 / (1 + np.exp(-z))
    return s


def cost(w, b, X, Y):
    Z = w.T @ X + b
    A = sigmoid(Z)
    J = cross_entropy(A, Y)
    return J


@pytest.mark.parametrize("Y", [np.array([[1.0, 0.0]]), np.array([[1, 0]]), [[1.0, 0.0]]])
def test_the_graph_has_the_functions_names_and_gradients(Y):
    result = mg.trace(cost, np.ones((1, 1)), 0.5, np.array([[1.0, -2.0]]), Y, argnums=(0, 1))
    nodes = named(result)
    assert set(nodes) == set("wbXYZAJ")
    np.testing.assert_allclose(nodes["Z"].grad, (nodes["A"].value - Y) / 2)
    np.testing.assert_allclose(nodes["b"].grad, nodes["Z"].grad.sum())
    assert (nodes["X"].op.name, nodes["X"].grad) == ("constant", None)


def test_integer_arrays_still_index():
    nodes = named(mg.trace(lambda x, picks: x[picks].sum(), np.ones(3), np.array([0, 0, 2])))
    assert nodes["x"].grad.tolist() == [2, 0, 1]


def test_integer_arrays_still_index_plain_arrays():
    def f(x, labels):
        return np.sum(x * np.eye(3)[labels]) + sum(x[k] for k in labels)

    assert named(mg.trace(f, np.ones(3), np.array([0, 0, 2])))["x"].grad.tolist() == [4, 0, 2]


def test_nested_parameters_are_named_by_key_or_by_unpacking():
    def unpacking(params):
        w, b = params
        return w * b

    assert set(named(mg.trace(lambda p: p["W1"] * p["b1"], {"W1": 1, "b1": 2}))) == {"W1", "b1"}
    assert set(named(mg.trace(unpacking, (1.0, 2.0)))) == {"w", "b"}


def test_counts_and_text_arrive_untouched():
    def power(x, n, mode):
        y = x
        for _ in range(n if mode == "on" else 0):
            y = y * x
        return y

    result = mg.trace(power, 2.0, 2, "on")
    assert (result.name, result.value, named(result)["x"].grad) == ("y", 8, 12)


def test_an_array_has_no_gradients_until_it_is_given_a_seed():
    result = mg.trace(lambda x: 3 * x, np.ones(2))
    assert named(result)["x"].grad is None
    result.backward([1, 2])
    assert named(result)["x"].grad.tolist() == [3, 6]


def test_the_outermost_function_names_nested_parameters():
    def layer(weights, offset, inputs):
        out = sigmoid(weights * inputs + offset)
        return out

    def network(params, x):
        (W1, b1), last = params
        A1 = layer(W1, b1, x)
        A2 = layer(last["W2"], last["b2"], A1)
        return A2

    result = mg.trace(network, ((1.0, 2.0), {"W2": 3.0, "b2": 4.0}), 0.5)
    assert set(named(result)) == {"W1", "b1", "W2", "b2", "x", "A1", "A2"}


def test_computed_keys_give_names():
    def network(x):
        cache, h = {"A0": x}, [x, None, None]
        for t in (1, 2):
            cache[f"A{t}"] = np.tanh(cache[f"A{t - 1}"])
            h[t] = h[t - 1] * cache[f"A{t}"]
        return h[2] + 1

    assert set(named(mg.trace(network, 0.5))) == {"x", "A1", "A2", "h[1]", "h[2]"}


@pytest.mark.parametrize("dtype", [bool, np.uint8, int])
def test_labels_that_are_not_floats_have_no_stable_form(dtype):
    def f(w, Y):
        return np.sum(w * (1 - (1 - Y)) + np.exp(np.log(1 + Y)) - np.log(1 + (1 - Y)))

    args = np.arange(3.0), np.array([1, 0, 1], dtype)
    assert mg.trace(f, *args).value == pytest.approx(f(*args))


def test_a_layer_may_return_its_cache():
    out = mg.trace(lambda x, W: (x @ W, (x, W)), np.ones((2, 4)), np.ones((4, 3)))
    assert out.value.tolist() == [[4] * 3] * 2


def test_a_second_output_is_not_dropped():
    with pytest.raises(mg.UnsupportedError, match="returns 2"):
        mg.trace(lambda c: (np.tanh(c), 2 * c), np.ones(2))
