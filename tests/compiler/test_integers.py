"""An integer is an input unless Python needs its value, and it always means what an int means."""

import math
import tracemalloc
import types

import numpy as np
import pytest

import microgrid as mg

RANDOM = np.random.default_rng(0)
X, y, w = RANDOM.normal(size=(40, 3)), RANDOM.normal(size=40), RANDOM.normal(size=3)
ORDER = RANDOM.permutation(40)
DATA = {"X": X, "y": y}


def cost(w, X, y):
    return np.mean((X @ w - y) ** 2)


def rows(i):
    return slice(i % 5 * 8, i % 5 * 8 + 8)


class Model:
    def __init__(self):
        self.X, self.y = X.copy(), y.copy()

    def objective(self, w, i):
        return cost(w, self.X[rows(i)], self.y[rows(i)])


def one_program(f, calls):
    sources = set()
    for args in calls:
        f.recorded(*args)
        sources.add(id(f.compiled.source))
    assert len(sources) == 1


def test_a_minibatch_at_a_changing_offset_is_one_program(backend, twins):
    f = twins(mg.grad(lambda w, X, y, i: cost(w, X[rows(i)], y[rows(i)])))
    one_program(f, [(w + i, X, y, i) for i in range(12)])


@pytest.mark.parametrize("kind", [int, np.int64])
@pytest.mark.parametrize(
    "f",
    [
        lambda w, i: cost(w, X, y),
        lambda w, i: cost(w, X[rows(i)], y[rows(i)]),
        lambda w, i: cost(w, DATA["X"][rows(i), :], DATA["y"][rows(i)]),
        lambda w, i: cost(w, X[ORDER[rows(i)]], y[ORDER[rows(i)]]),
        lambda w, i: cost(w, X[i], y[-1 - i]),
        Model().objective,
        lambda w, i: np.sum(w**2) * 0.9**i / (1 + i) * np.sqrt(i + 1),
        lambda w, i: np.sum(i * w * w + i / (2 + w**2)),
        lambda w, i: w[i % 3] * np.sum(np.outer(w, w)[divmod(i, 3)[1]]),
        lambda w, i: np.sum(w * min(i, 100) if i >= 0 else w),
        lambda w, i: np.sum(w * (np.arange(3) == i % 3)),
    ],
)
def test_a_counter_is_an_input(numpy_only, twins, f, kind):
    one_program(twins(mg.value_and_grad(f)), [(w + i, kind(i)) for i in range(12)])


def written_through(w, i):
    table = np.outer(w, w)
    row = table[i % 3]
    row[0] = 7 * w[1]
    table[:, 1] = w
    return np.sum(table * row)


def advanced(w, i):
    j = i
    j += 1
    return np.sum(w) * i * j


@pytest.mark.parametrize(
    "f",
    [
        lambda w, i: sum(w[0] ** k for k in range(i)) * w[1],
        lambda w, i: np.sum(w**i),
        lambda w, i: np.sum(np.sum(X * w, axis=i % 2) ** 2),
        lambda w, i: np.var(X @ w, ddof=i),
        lambda w, i: np.sum(np.roll(w, i) * w),
        lambda w, i: np.sum(w[: i % 3 + 1]) + np.sum(X[: i + 1] @ w),
        lambda w, i: np.sum(X[i * 15 : i * 15 + 15] @ w),
        lambda w, i: np.sum(w) * np.sum(np.arange(i + 1)) * len([0] * i) * np.zeros(i).size,
        lambda w, i: np.sum(w) * {"W0": 1.0, "W1": 2.0}[f"W{i % 2}"] * len("%d" % (i * 5)),  # noqa: UP031
        lambda w, i: np.sum(w) * len(str(i * 5)) * len(repr((i * 5,))) * {0: 2.0}.get(i, 3.0),
        lambda w, i: np.sum(w) * (i * 6364136223846793005 * 2**70 % 11) * 2 ** (1 - i),
        lambda w, i: np.sum(w) * (-i // 2) * abs(1 - i) * (i << 62 >> 61) * (i & 1) * (-2) ** i,
        lambda w, i: np.sum(w) * math.cos(i) * (i + 1).bit_length() * isinstance(i, int),
        lambda w, i: np.sum(w) * ((i > 0) + (i > 1) + (not i)) * [1.0, 2.0, 3.0][i],
        lambda w, i: np.sum(w.astype(np.float32) * i * ~i * (i | 1)),
        written_through,
        advanced,
    ],
)
def test_where_python_needs_the_value(numpy_only, twins, f):
    f = twins(mg.value_and_grad(f))
    for i in (0, 1, 2, 1):
        f(w, i)


def test_integers_in_results(numpy_only, twins):
    f = twins(
        lambda x, i: (i, i + 1, i / 2, i > 1, np.add(i, 1), x * i, x.astype(np.int8) * i, -i, +i)
    )
    for i in (1, 2, 3):
        f.recorded(np.arange(3), i)
    with pytest.raises(OverflowError):
        f.compiled(np.arange(3), 300)
    assert mg.compile(lambda i: i + 1)(2**80) == 2**80 + 1


def test_errors_are_the_plain_functions(backend, twins):
    f = twins(lambda w, i: np.sum(w * w) * y[i] * (1 / (i - 1)))
    f.recorded(w, 2)
    with pytest.raises(IndexError):
        f.compiled(w, 40)
    with pytest.raises(ZeroDivisionError):
        f.compiled(w, 1)


def test_captured_data_that_is_sliced_is_never_stale(numpy_only, twins):
    model, data = Model(), y.copy()
    other = types.SimpleNamespace(total=lambda: np.sum(data))  # this reads it as a constant
    f = twins(mg.grad(lambda w, i: model.objective(w, i) * data[i] * other.total()))
    f.recorded(w, 0)
    model.X += 1
    f.recorded(w, 1)
    model.y = y + 1
    f.recorded(w, 2)
    data[-1] = 9
    f.recorded(w, 3)
    data = y * 2
    f.recorded(w, 4)


@pytest.mark.parametrize("passed", [False, True], ids=["captured", "passed"])
def test_a_write_to_a_slice_reaches_the_data(numpy_only, passed):
    counts = np.zeros(4)

    def count(i, given=None):
        part = (counts if given is None else given)[i : i + 2]
        part += 1

    f = mg.compile(count)
    for i in range(3):
        f(i, counts if passed else None)
    assert counts.tolist() == [1, 2, 2, 1]


def test_a_remainder_is_not_text(numpy_only, twins):
    def f(p, y):
        return sum(np.maximum(abs(y[t] - p[t % 3]), 0.1) for t in range(8))

    twins(mg.grad(f)).recorded(w, y)


def test_large_captured_data_is_read_in_place(numpy_only, twins):
    data = np.ones((200_000, 3))
    f = twins(mg.grad(lambda w: np.sum(data[:10] @ w)))
    tracemalloc.start()
    f.recorded(w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    source, data[0] = f.compiled.source, 5
    f.recorded(w)
    assert f.compiled.source is source
