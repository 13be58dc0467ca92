"""A large array that is filled a little at a time behaves as NumPy's does, in linear memory."""

import tracemalloc

import numpy as np
import pytest

import microgrid as mg

SHAPE = 20, 15


def random_index(rng):
    i, j = int(rng.integers(-15, 15)), int(rng.integers(0, 12))
    picks = rng.integers(0, 15, 4)
    kinds = [i, (i, j), np.s_[:, j], np.s_[j : j + 3, ::-2], np.s_[..., None, i], np.s_[3:3]]
    kinds += [picks, (picks, picks[::-1]), (i, picks), np.arange(20) % 7 == j % 7]
    return kinds[rng.integers(len(kinds))]


@pytest.mark.parametrize("seed", range(25))
def test_random_reads_and_writes_match_numpy(seed):
    plan = np.random.default_rng(seed)
    steps = [(int(plan.integers(7)), random_index(plan), random_index(plan)) for _ in range(30)]
    x, direction, weights = plan.normal(size=(3, *SHAPE))

    def f(x):
        y, total = x * 1, 0
        held = y[1]
        for kind, index, other in steps:
            if kind == 0:
                y[index] = np.sin(x[index])
            elif kind == 1:
                y[index] += 0.1 * np.sum(np.tanh(y[other]))
            elif kind == 2:
                y[index] = 2
            elif kind == 3:
                held = y[index]
            elif kind == 4:
                y[3][1:4] = y[4, 2] * x[0, :3]
            elif kind == 5:
                y[index] = np.sum(held) / 50
            total = total + np.sum(np.cos(y[other]))
        return total + np.sum(y * weights) + np.sum(held)

    value, gradient = mg.value_and_grad(f)(x)
    np.testing.assert_allclose(value, f(x))
    slope = f(x + 1e-30j * direction).imag / 1e-30
    np.testing.assert_allclose(np.sum(gradient * direction), slope)


def recurrence(x):
    out = np.zeros_like(x)
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i] ** 2
    return np.sum(out)


def accumulation(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out[i] += x[i] ** 2
    return np.sum(out)


@pytest.mark.parametrize("row", [(), (2,)])
@pytest.mark.parametrize("f", [recurrence, accumulation])
def test_memory_grows_with_the_entries_written(f, row):
    def peak(count):
        tracemalloc.start()
        mg.grad(f)(np.ones((count, *row)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(300)
    assert peak(1200) < 5.5 * peak(300)


def test_pending_writes_keep_the_dtype_and_have_second_derivatives():
    x = np.ones(300, np.float32)
    value, gradient = mg.value_and_grad(accumulation)(x)
    assert (value, value.dtype, gradient.dtype) == (300, np.float32, np.float32)
    np.testing.assert_array_equal(mg.grad(lambda x: np.sum(mg.grad(accumulation)(x)))(x), 2)


def test_pending_writes_compile(monkeypatch):
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])
    step = mg.compile(mg.value_and_grad(recurrence))
    for x in np.random.default_rng(0).normal(size=(2, 140, 2)):
        value, gradient = step(x)
        np.testing.assert_allclose(value, recurrence(x))
        np.testing.assert_allclose(gradient, mg.grad(recurrence)(x))
    assert "Not compiled" not in step.source


def test_what_pending_writes_overwrote_contributes_nothing():
    def f(x):
        y = np.log(x)
        for i in range(5):
            y[i] = np.sqrt(x[i : i + 2])[1] if i == 4 else 0
        return np.sum(y)

    x = np.r_[-np.ones(5), np.ones(295)]
    np.testing.assert_array_equal(mg.grad(f)(x), np.r_[np.zeros(5), 1.5, np.ones(294)])


def test_a_bad_write_among_pending_ones_loses_nothing():
    y = np.zeros_like(mg.variable(np.ones(300)))
    y[0], y[1], y[2] = 1, 2, 3
    with pytest.raises(mg.OutOfRangeError):
        y[300] = 1
    with pytest.raises(mg.InputError):
        y[:2] = np.ones(3)
    assert y.sum().value == 6
