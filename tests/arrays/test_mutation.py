"""A write gives the gradient of what was computed, or a clear error."""

import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import microgrid as mg


def item(x):
    y = x * x
    z = y * x
    y[0] = x[1, 1]
    return y + z


def aliased(x):
    y = x * 2
    other = y
    y += x * x
    return other


def through_a_row(x):
    y = x * x
    row = y[0]
    row *= x[1]
    return y


def seen_by_a_view(x):
    y = x * x
    column = y.T[1]
    y[0] = 3 * x[1]
    return column * y[:, 0]


def through_a_reshape(x):
    y = x * x
    y.reshape(-1)[::2] += x[0]
    return y


def reshape_that_copies(x):
    y = x * x
    flat = y.T.reshape(-1)
    flat[0] = 0
    y[1] = 1
    return flat * y.ravel()


def copy_is_in_c_order(x):
    y = x.T.copy()
    y.reshape(-1)[1] = 0
    return y


def overlapping(x):
    y = (x * x).ravel()
    y[1:] += y[:-1]
    return y


def swapped_entries(x):
    y = (x * x).ravel()
    y[0], y[1] = y[1], y[0]
    return y


def scalar_rebinds(x):
    total = x[0, 0]
    first = total
    total += x[0, 1]
    return total * first


def masked(x):
    y = x * x
    y[y > 1] *= 3
    return y


def with_out(x):
    y = x * x
    np.exp(x[0], out=y[1])
    return y


def plain_accumulator(x):
    total = np.zeros(3)
    for row in x:
        total += row * row
    return total


def plain_floor(x):
    steps = np.full(3, 7.0)
    steps //= x[0]
    return steps * x


def refilled_buffer(x):
    buffer, total = np.zeros(3), 0
    for k in range(3):
        buffer[:] = k
        total = total + x * buffer
    return total


def refilled_index(x):
    index = np.array([0, 0])
    y = x[index]
    index[:] = 1
    return y * x[index]


def copies(x):
    y, z = copy.copy(x), copy.deepcopy({"x": x})["x"]
    y[0] = 1
    z *= x
    return x * y * z


PROGRAMS = [
    *(item, aliased, through_a_row, seen_by_a_view, through_a_reshape, reshape_that_copies),
    *(overlapping, swapped_entries, scalar_rebinds, masked, with_out, plain_accumulator),
    *(plain_floor, refilled_buffer, refilled_index, copies, copy_is_in_c_order),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("program", PROGRAMS)
def test_writes_mean_what_they_do_in_numpy(program, order):
    def f(x):
        y = program(x)
        return np.sum(y * np.arange(1, y.size + 1).reshape(y.shape))

    x = np.array([[0.6, -1.2, 2.1], [1.5, 0.3, -0.8]], order=order)
    steps = [np.array(step, order=order) for step in 1e-6 * np.eye(6).reshape(6, 2, 3)]
    slopes = np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)
    value, gradient = mg.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x))
    np.testing.assert_allclose(gradient, slopes, atol=1e-6)
    node = mg.variable(x)
    f(node).backward()
    np.testing.assert_allclose(node.grad, slopes, atol=1e-6)


def test_plain_plus_node_is_refused_where_another_name_would_miss_it():
    x = mg.variable([1.0, 2.0])
    total = np.zeros(2)
    other = total
    with pytest.raises(mg.UnsupportedError, match=r"total = total \+ x"):
        total += x
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        other[:] += x
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        np.add(x, 1, out=np.zeros(2))
    with pytest.raises((TypeError, ValueError)):
        other[0] = x[0]
    assert other.tolist() == [0, 0]


def test_plain_plus_node_is_refused_where_the_caller_would_miss_it():
    def add_to(total):
        total += mg.variable([1.0, 2.0])

    held = np.zeros(2)
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        add_to(held)


def test_plain_plus_node_works_on_an_item():
    x, totals = mg.variable([1.0, 2.0]), {"a": np.zeros(2)}
    totals["a"] += x
    totals["a"].sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_plain_plus_node_checks_dtype_and_shape():
    x = mg.variable([1.0, 2.0])
    counts, short = np.zeros(2, int), np.zeros(1)
    with pytest.raises(mg.UnsupportedError, match="int64"):
        counts += x
    with pytest.raises(mg.InputError, match=r"\(2,\).*\(1,\)"):
        short += x


def test_a_broadcast_cannot_be_written_to():
    wide = np.broadcast_to(mg.variable([1.0, 2.0]), (2, 2))
    with pytest.raises(mg.InputError, match="Copy it first"):
        wide[0] = 1


@pytest.mark.parametrize("start", [2.0, [2.0, 2.0]])
def test_an_update_leaves_older_graphs_alone(start):
    w = mg.variable(start)
    old = np.sum(w * w)
    w.value -= 1
    new = np.sum(w * w)
    old.backward()
    assert np.all(w.grad == 4) and np.all(w.value == 1)
    new.backward()
    assert np.all(w.grad == 2)
    assert (w.name, w.op.name, w.inputs) == ("w", "variable", ())


def test_a_write_into_value_is_an_update():
    w = mg.variable([2.0, 2.0])
    old = np.sum(w * w)
    w.value[0] = 5
    np.sum(w * w).backward()
    assert w.grad.tolist() == [10, 4]
    held = w.value
    assert w.sum().value == 7
    held[1] = 1
    assert w.sum().value == 6
    old.backward()
    assert w.grad.tolist() == [4, 4]


def test_bad_updates_lose_nothing():
    w = mg.variable(np.float32([1, 2]))
    with pytest.raises(mg.InputError, match=r"\(3,\).*\(2,\)"):
        w.value = np.ones(3)
    with pytest.raises(mg.InputError, match="mul"):
        (w * 2).value = np.ones(2)
    with pytest.raises(mg.UnsupportedError, match="drop"):
        w.value = w - 1
    w.value = w.value + np.ones(2)
    assert (w.value.tolist(), w.dtype) == ([2, 3], np.float32)


def test_a_graph_shares_no_array_with_its_user():
    data, seed = np.ones(2), np.ones(2)
    a, b = mg.variable(data), mg.constant(data)
    y = np.exp(a * b)
    data[:] = y.value[:] = 9
    y.backward(seed)
    seed[:] = 9
    np.testing.assert_allclose([a.grad, y.value], np.e)
    assert y.grad.tolist() == [1, 1]


LARGE = 200_000  # entries: over the size at which the uses of an array share one copy


@pytest.mark.parametrize("through", ["itself", "an older view", "another thread"])
def test_a_large_array_may_be_refilled_between_uses(through):
    X = np.ones(LARGE)
    target = X if through == "itself" else X[:]

    def f(w):
        total = np.sum(w * X)
        if through == "another thread":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(target.__setitem__, 7, 3).result()
        else:
            target[7] = 3
        return total + np.sum(w * X)

    assert mg.grad(f)(1.0) == 2 * LARGE + 2
    assert X.flags.writeable


def test_a_large_array_may_change_after_an_inner_grad_returns():
    X = np.ones(LARGE)

    def f(w):
        slope = mg.grad(lambda v: np.sum((v * X) ** 2))(w)
        X[1] = 1000
        return slope

    assert mg.grad(f)(1.0) == 2 * LARGE


def test_a_read_only_view_of_a_buffer_that_changes_is_copied():
    buffer = np.ones(LARGE)
    view = np.broadcast_to(buffer, (2, LARGE))

    def f(w):
        total = np.sum(w * view)
        buffer[:] = 5
        return total

    assert mg.grad(f)(1.0) == 2 * LARGE


def test_a_loop_holds_one_copy_of_a_large_array():
    X = np.ones((500, 500))
    tracemalloc.start()
    mg.grad(lambda w: sum(np.sum(X.T @ w) for _ in range(50)))(np.ones(500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_a_graph_built_by_hand_copies_large_arrays():
    X, w = np.ones(LARGE), mg.variable(1)
    total = np.sum(w * X)
    X[:] = 2
    total.backward()
    assert w.grad == LARGE


@pytest.mark.parametrize("part", [np.s_[::2], np.s_[1:]])
def test_ravel_is_a_view_only_where_numpy_makes_one(part):
    def f(x):
        a = x * 2
        a[part].ravel()[0] = 0
        return np.sum(a * a)

    x = np.arange(1.0, 6.0)
    assert mg.value_and_grad(f)(x)[0] == f(x)


def test_a_write_by_ufunc_at_is_never_lost():
    counts, plain = mg.constant(np.zeros(3)), np.zeros(3)
    np.add.at(counts, [0, 0], 1.0)
    assert counts.value.tolist() == [2, 0, 0]
    with pytest.raises(mg.UnsupportedError, match=r"np\.multiply\.at"):
        np.multiply.at(counts, [0], 2.0)
    with pytest.raises(mg.UnsupportedError, match=r"np\.add\.at"):
        np.add.at(plain, [0], mg.variable(1.0))


@pytest.mark.parametrize("through", [lambda y: y.T.reshape(-1), lambda y: y[::2, 0].ravel()])
def test_a_view_of_a_copy_follows_the_copy(through):
    def f(x):
        y = x * 1.5
        copy = through(y)
        view = copy[1:]
        copy[-1] = 7 * x[0, 0]
        y[:] = 0
        return np.sum(view)

    x = np.arange(15.0).reshape(5, 3) + 1
    value, gradient = mg.value_and_grad(f)(x)
    assert (value, gradient[0, 0]) == (f(x), 7)


def test_every_copy_of_a_value_is_watched_and_none_is_changed():
    w = mg.variable(np.ones(3))
    first, second, row = w.value, w.value, w[:2]
    first[0], second[1] = 9, 5
    assert (np.sum(w * 1).value, row.value.tolist()) == (15, [9, 5])
    w.value -= 1
    first[2] = 100  # it is a copy of an earlier value now
    assert (w.value.tolist(), second.tolist()) == ([8, 4, 0], [1, 5, 1])


def test_a_step_in_place_updates_an_array_and_is_refused_for_a_scalar():
    w, b = mg.variable(np.ones(2)), mg.variable(0.0)
    total = b
    total += 1  # with no gradient yet, this is no step of descent
    np.sum((w + b - 3) ** 2).backward()
    w -= 0.1 * w.grad
    assert (w.op.name, w.value.tolist(), total.value) == ("variable", [1.4, 1.4], 1)
    with pytest.raises(mg.UnsupportedError, match=r"b\.value -= step"):
        b -= 0.1 * b.grad
    total = b
    total += np.sum(w)
    assert (b.value, total.value) == (0, 2.8)


@pytest.mark.parametrize("start", [1.0, [1.0]])
def test_a_spent_gradient_lasts_until_the_next_pass(start):
    w, b, other = mg.variable(1.0), mg.variable(start), mg.variable(1.0)
    np.sum(5 * w * b * other).backward()
    b.value -= 0.1 * b.grad
    assert b.grad == 5
    (w * w).backward()
    assert (b.grad, other.grad) == (0, 5)
    np.sum(3 * b).backward()
    assert b.grad == 3
