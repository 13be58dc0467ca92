import math

import numpy as np
import pytest

import microgrid as mg

cube = mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x**2, name="cube")


def test_it_works_on_nodes_on_arrays_and_to_higher_orders():
    x = mg.variable(2)
    y = cube(x)
    y.backward()
    assert (y.value, x.grad, y.name, y.op.name) == (8, 12, "y", "cube")
    assert cube(np.array([2.0])).tolist() == [8]
    assert mg.grad(mg.grad(cube))(2.0) == 12


def test_forward_may_be_outside_numpy():
    sine = mg.operation(math.sin, lambda g, out, x: g * math.cos(x))
    assert sine.name == "sin"
    assert mg.grad(sine)(1.0) == math.cos(1)
    with pytest.raises(mg.UnsupportedError, match="drop"):
        mg.grad(mg.grad(sine))(1.0)


def test_broadcasting_is_undone():
    times = mg.operation(np.multiply, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x)
    dx, dy = mg.grad(lambda x, y: times(x, y).sum(), (0, 1))(np.ones((2, 3)), 2.0)
    assert dx.tolist() == [[2] * 3] * 2 and dy == 6


def test_an_input_may_have_no_gradient():
    pick = mg.operation(lambda x, i: x[i], lambda g, out, x, i: g * (np.arange(3) == i), None)
    assert mg.grad(pick)(np.ones(3), 1).tolist() == [0, 1, 0]


def test_functions_that_write_in_place_do_no_harm():
    def forward(x):
        x *= 2
        return x

    def derivative(g, out, x):
        g *= 2
        return g

    double = mg.operation(forward, derivative)
    x = mg.variable([1.0, 2.0])
    np.sum(x * x + double(x)).backward()
    assert (x.value.tolist(), x.grad.tolist()) == ([1, 2], [4, 6])


def test_a_node_captured_by_forward_is_not_dropped():
    def f(w):
        return mg.operation(lambda x: x * w, lambda g, out, x: g * w)(w)

    with pytest.raises(mg.UnsupportedError, match="as an input"):
        mg.grad(f)(3.0)


def test_mistakes_are_named():
    with pytest.raises(mg.UnsupportedError, match="derivative"):
        mg.operation(np.sin)
    with pytest.raises(mg.UnsupportedError, match=r"cube has 1 .* given 2"):
        cube(1.0, 2.0)
    short = mg.operation(np.sin, lambda g, out, x: g[:2])
    with pytest.raises(mg.InputError, match=r"sin .*\(2,\).*\(3,\)"):
        short(mg.variable(np.ones(3))).sum().backward()
    with pytest.raises(mg.UnsupportedError, match=r"derivative of sin.*None"):
        mg.grad(mg.operation(np.sin, lambda g, out, x: None))(1.0)
