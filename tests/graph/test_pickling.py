"""Pickles and deep copies keep names, values and gradients."""

import copy
import pickle

import numpy as np
import pytest

import microgrid as mg


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def cube_slope(g, out, x):
    return 3 * g * x**2


def cube(x):
    return x**3


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
def test_saved_parameters_can_be_trained_on_their_own(duplicate):
    params = {"w": mg.variable(np.float32([1, 2])), "b": mg.variable(3)}
    np.sum(params["w"] * params["b"]).backward()
    saved = duplicate(params)
    params["w"].value -= 1
    w, b = saved["w"], saved["b"]
    assert (w.name, w.dtype, w.value.tolist(), w.grad.tolist()) == ("w", "f4", [1, 2], [3, 3])
    w.value[0] = 5
    b.value += 1
    np.sum(w * b).backward()
    assert (w.grad.tolist(), b.grad, params["b"].grad, params["b"].value) == ([4, 4], 7, 3, 3)


def test_a_result_is_pickled_with_its_variables():
    w = mg.variable([0.5, -1.0])
    a = 1 / (1 + np.exp(-w))
    loss = np.mean(np.log(a)) + mg.operation(cube, cube_slope)(w)[0]
    other = np.sum(a)
    new_loss, new_other, new_w = round_trip((loss, other, w))
    (loss + other).backward()
    (new_loss + new_other).backward()
    np.testing.assert_array_equal(new_w.grad, w.grad)
    assert (new_loss.name, new_loss.value) == ("loss", loss.value)


def test_a_deep_graph_is_pickled_without_recursion():
    x = total = mg.variable(1)
    for _ in range(5000):
        total = total + x
    total, x = round_trip((total, x))
    total.backward()
    assert x.grad == 5001


def test_pickling_inside_a_transform_is_refused():
    with pytest.raises(mg.UnsupportedError, match="drop its gradient"):
        mg.grad(round_trip)(1.0)
