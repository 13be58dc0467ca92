"""The course's lesson: a graph, its backward pass, and dz = a - y."""

import xml.etree.ElementTree as ET

import mpmath
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.testing import strategies

moderate = st.floats(-2, 2)
labels = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)


def find(node, name):
    waiting = [node]
    while (node := waiting.pop()).name != name:
        waiting.extend(node.inputs)
    return node


def one_example(w1, w2, b, x1, x2, y):
    w1, w2, b = mg.variable(w1), mg.variable(w2), mg.variable(b)
    L = mg.logistic.loss([w1, w2], b, [x1, x2], y)
    L.backward()
    return L


def test_three_times_a_plus_bc():
    a, b, c = mg.variable(5), mg.variable(3), mg.variable(2)
    u = b * c
    v = a + u
    J = 3 * v
    J.backward()
    assert J.value == 33
    assert (v.grad, a.grad, u.grad, b.grad, c.grad) == (3, 3, 3, 6, 9)
    assert [node.name for node in (a, b, c, u, v, J)] == list("abcuvJ")


def test_the_loss_is_built_from_the_lessons_nodes():
    waiting, used = [one_example(1, 2, 3, 4, 5, 1)], set()
    while waiting:
        node = waiting.pop()
        used.add(node.op.name)
        waiting.extend(node.inputs)
    assert used == {"variable", "constant", "mul", "add", "sigmoid", "log", "sub", "neg"}


@given(moderate, moderate, moderate, moderate, moderate, labels)
def test_the_hand_derived_gradients(w1, w2, b, x1, x2, y):
    L = one_example(w1, w2, b, x1, x2, y)
    a, dz = find(L, "a").value, find(L, "z").grad
    assert dz == pytest.approx(a - y, rel=0, abs=1e-14)
    assert find(L, "w1").grad == x1 * dz
    assert find(L, "w2").grad == x2 * dz
    assert find(L, "b").grad == dz


@given(st.floats(-15, 15), labels)
def test_da(z, y):
    node = find(one_example(0, 0, z, 0, 0, y), "a")
    a = node.value
    size = y / a + (1 - y) / (1 - a)
    assert node.grad == pytest.approx(-y / a + (1 - y) / (1 - a), abs=1e-8 * size)


@given(st.floats(allow_nan=False, allow_infinity=False), labels)
@example(800.0, 0.0)
@example(800.0, 1.0)
@example(-800.0, 0.0)
@example(-800.0, 0.3)
@example(40.0, 1.0)
def test_dz_and_the_loss_for_every_finite_z(z, y):
    L = one_example(0, 0, z, 0, 0, y)
    assert find(L, "z").grad == pytest.approx(find(L, "a").value - y, rel=0, abs=1e-14)
    with mpmath.workdps(60):
        exact = mpmath.mpf(y)
        true = exact * mpmath.log1p(mpmath.exp(-z)) + (1 - exact) * mpmath.log1p(mpmath.exp(z))
    assert L.value == pytest.approx(float(true), rel=1e-14, abs=1e-300)


@given(strategies.logistic_problems(soft_labels=True))
def test_m_examples(problem):
    w, b, X, Y = problem
    m = X.shape[1]
    J = mg.trace(mg.logistic.cost, w, b, X, Y, argnums=(0, 1))
    hand = mg.logistic.hand_gradients(w, b, X, Y)
    dw, db = find(J, "w").grad, find(J, "b").grad
    np.testing.assert_allclose(find(J, "Z").grad * m, hand["dZ"], atol=1e-14)
    np.testing.assert_allclose(dw, hand["dw"], atol=1e-14)
    np.testing.assert_allclose(db, hand["db"], atol=1e-14)


@pytest.mark.parametrize("grad", [None, mg.logistic.hand_gradients])
@settings(max_examples=25)
@given(strategies.logistic_problems(soft_labels=True))
def test_the_gradients_are_the_costs_slopes(grad, problem):
    report = mg.gradcheck(mg.logistic.cost, *problem, grad=grad, argnums=(0, 1))
    assert report, str(report)


def test_the_picture(tmp_path):
    mg.draw(one_example(0.5, -1, 0.25, 2, 1, 1), tmp_path / "lesson.svg")
    text = "".join(ET.parse(tmp_path / "lesson.svg").getroot().itertext())
    for expected in ("z = w1·x1 + w2·x2 + b", "a = σ(z)", "0.5622", "dz = a - y = -0.4378"):
        assert expected in text
