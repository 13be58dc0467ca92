"""The backward pass: what it sets, and that it has no depth limit and no global state."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import microgrid as mg
from microgrid.graph.tape import Vertex


def test_backward_overwrites_and_skips_constants():
    x, c = mg.variable(3), mg.constant(2)
    u = c * x
    J = u * u + u
    assert x.grad is None
    for _ in range(2):
        J.backward()
        assert (J.grad, u.grad, x.grad, c.grad) == (1, 13, 26, None)


def test_a_gradient_that_is_cut_off_is_not_left_over_from_before():
    x, y = mg.variable(3), mg.variable(2)
    (x * y).backward()
    (mg.stop_gradient(x) * y).backward()
    assert (x.grad, y.grad) == (0, 3)


def test_a_seed_weights_the_entries():
    x = mg.variable(np.float32([1, 2]))
    (x * x).backward([1, 10])
    assert (x.grad.tolist(), x.grad.dtype) == ([2, 40], np.float32)


def test_shared_nodes_are_visited_once():
    y = x = mg.variable(1)
    for _ in range(200):
        y = y + y
    y.backward()
    assert x.grad == 2.0**200


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_a_chain_of_a_million_nodes(no_collector):
    y = x = mg.variable(0)
    for _ in range(1_000_000):
        y = y + x
    y.backward()
    assert x.grad == 1_000_001
    del y  # freeing it must not recurse either


def test_a_long_chain_of_views():
    y = x = mg.variable(np.ones((2, 2)))
    for _ in range(3000):
        y = y.T
    y.sum().backward()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


def model(w):
    z = w * 2
    z[0] += w[1]
    row = z[:2]
    row *= 3
    a = 1 / (1 + np.exp(-z))
    return np.mean(np.log(1 - a)) + np.log(mg.softmax(z))[0]


def by_hand(x):
    w = mg.variable(x)
    model(w).backward()
    w.value -= w.grad
    model(w).backward()
    return w.grad


def vertices():
    return sum(type(each) is Vertex for each in gc.get_objects())


def test_graphs_are_freed_without_the_cycle_collector(no_collector):
    curvature = mg.grad(lambda w: mg.grad(model)(w).sum())
    before = vertices()
    for run in (by_hand, mg.grad(model), curvature, lambda x: mg.trace(model, x)):
        run(np.ones(3))
        assert vertices() == before
    node = mg.variable(1) + 1
    watcher = weakref.ref(node)
    del node
    assert watcher() is None


def test_threads_do_not_disturb_each_other():
    X = np.ones(200_000)  # large enough for the threads to share one copy

    def work(k):
        x = np.arange(3.0) / (k + 1)
        curvature = mg.grad(mg.grad(lambda w: np.sum(w**3 * X)))(float(k))
        return [*by_hand(x), *mg.grad(model)(x), curvature]

    expected = [work(k) for k in range(24)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(24))) == expected
    finally:
        sys.setswitchinterval(interval)
    assert X.flags.writeable


def test_pytorchs_keyword_works_or_says_what_to_write():
    w = mg.variable(2.0, requires_grad=True)
    (w * w).backward()
    assert w.grad == 4
    with pytest.raises(mg.UnsupportedError, match=r"mg\.constant"):
        mg.variable(2.0, requires_grad=False)


@pytest.mark.parametrize("x", [np.ones(2, np.float32), np.float32(2)])
@pytest.mark.parametrize("factor", [np.exp(-1), 0.3, np.float32(0.3), np.int64(3), np.float64(1)])
def test_a_numpy_scalar_widens_a_float32_as_it_does_in_numpy(x, factor):
    for f in lambda x: np.sum(factor * x), lambda x: np.sum(x / factor):
        value, slope = mg.value_and_grad(f)(x)
        assert (value, value.dtype, slope.dtype) == (f(x), f(x).dtype, x.dtype)
        assert f(mg.variable(x)).dtype == f(x).dtype
