"""A leaf's pickle or deep copy keeps its name and its value."""

import copy
import pickle

import numpy as np
import pytest

import microgrid as mg


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
def test_saved_parameters_can_be_trained_on_their_own(duplicate):
    params = {"w": mg.variable(np.float32([1, 2])), "b": mg.variable(3)}
    np.sum(params["w"] * params["b"]).backward()
    saved = duplicate(params)
    params["w"].value -= 1
    w, b = saved["w"], saved["b"]
    assert (w.name, w.dtype, w.value.tolist()) == ("w", "f4", [1, 2])
    w.value[0] = 5
    b.value += 1
    np.sum(w * b).backward()
    assert (w.grad.tolist(), b.grad, params["b"].grad, params["b"].value) == ([4, 4], 7, 3, 3)


def test_a_constant_stays_a_constant():
    y = round_trip(mg.constant([1, 0], "y"))
    np.sum(y * mg.variable(2)).backward()
    assert (y.name, y.value.tolist(), y.grad) == ("y", [1, 0], None)


def test_an_unnamed_leaf_stays_unnamed():
    loaded = round_trip([mg.variable(1)])
    assert loaded[0].name is None


def test_a_computed_node_is_refused():
    with pytest.raises(mg.UnsupportedError, match=r"pickle node\.value"):
        round_trip(mg.variable(1) + 1)


def test_pickling_inside_a_transform_is_refused():
    with pytest.raises(mg.UnsupportedError, match="drop its gradient"):
        mg.grad(round_trip)(1.0)
