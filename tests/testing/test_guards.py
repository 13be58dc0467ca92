"""A guard such as `log(p + 1e-8)` fails no textbook gradient, and hides no mistake."""

import numpy as np
import pytest

import microgrid as mg
from microgrid.testing import assert_gradients

Z, Y = np.array([0.4, 0.9, 0.6, 0.2]), np.array([0.0, 1, 0, 0])


def softmax(z):
    return np.exp(z - z.max()) / np.sum(np.exp(z - z.max()))


def clipped(p, y, factor):
    p = np.clip(p, 1e-15, 1 - 1e-15)
    return -np.sum(y * np.log(p) + (1 - y) * np.log(1 - p)), factor * ((1 - y) / (1 - p) - y / p)


def offset(z, y, factor, tiny=1e-8):
    return -np.sum(y * np.log(softmax(z) + tiny)), factor * (softmax(z) * y.sum() - y)


def spread(z, y, factor):
    return np.std(z), factor * (z - z.mean()) / (z.size * np.std(z))


def bounded(z, y, factor):
    a = 1 / (1 + np.exp(-np.clip(z, -30, 30)))
    return np.sum(a * y), factor * y * a * (1 - a)


def masked(z, y, factor):
    p = softmax(np.where(y > 0, -1e4, z))
    return p @ y + p[0], factor * p * (y + (np.arange(len(z)) == 0) - p @ y - p[0])


@pytest.mark.parametrize("loss", [clipped, offset, spread, bounded, masked])
def test_a_point_where_a_guard_takes_over_fails_no_textbook_gradient(loss):
    assert_gradients(loss, Z, Y, 1)
    with pytest.raises(AssertionError, match="failed"):
        assert_gradients(loss, Z, Y, 2)


def test_a_gradient_may_ignore_an_offset_while_that_is_slight():
    report = mg.gradcheck(offset, Z, Y, 1, 1e-6)
    assert report and "ignores the tiny offset" in report.notes[0]
    assert mg.gradcheck(offset, Z, Y, 1.0001, 1e-6).verdict == "fail"
    assert "takes over" in mg.gradcheck(offset, -20 * Z, Y, 1, 1e-6).reason


def test_a_slight_offset_hides_no_fixed_size():
    def f(p):
        return -np.mean(np.log(p + 1e-7)), -1 / (p + 1e-7) / 4

    with pytest.raises(AssertionError, match="other sizes"):
        assert_gradients(f, Z)


def test_a_guard_that_always_acts_hides_no_mistake():
    def f(x):  # the distance from a point to itself is always guarded. The slope of abs is wrong
        gaps = x[:, None] - x
        distances = np.sqrt(np.maximum(gaps**2, 1e-12))
        return np.sum(distances) + np.sum(abs(x)), 2 * np.sum(gaps / distances, 1) + 1

    with pytest.raises(AssertionError, match="failed"):
        assert_gradients(f, Z)


def test_other_weights_may_reach_a_guard():
    class Classifier:
        def __init__(self):
            self.W = np.zeros((4, 4))

        def forward(self, x, y):
            self.x = x
            cost, self.dz = offset(self.W @ x, y, 1, 1e-12)
            return cost

        def backward(self):
            self.dW = np.outer(self.dz, self.x)

    model = Classifier()
    for y in np.eye(4):
        assert_gradients(model.forward, 100 * Z, y, backward=model.backward)
