"""Dask arrays give the results of arrays in memory, and are never gathered."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from lesson import cross_entropy

import microgrid as mg
from microgrid import logistic
from microgrid.transforms import trees

da = pytest.importorskip("dask.array")

M = 60
random = np.random.default_rng(0)
X = random.normal(size=(4, M))
Y = (random.random((1, M)) < 0.5).astype(float)
LABELS = random.integers(0, 3, M)
W = random.normal(size=(4, 1))
UNEVEN = (4, (25, 0, 1, 34))


def textbook(w, X, Y):
    A = 1 / (1 + np.exp(-(w.T @ X)))
    return cross_entropy(A, Y) + 0.1 * np.sum(w**2)


def standardised(w, X, Y):
    return textbook(w, (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True), Y)


def softmax_over_examples(w, X, Y):
    return np.sum(mg.softmax(w.T @ X, axis=1) * Y)


def sliced_and_joined(w, X, Y):
    return textbook(w, np.vstack([X[1:], np.ones((1, X.shape[1]))]), Y[0])


def looked_up(w, X, Y):
    return np.mean((w[Y[0].astype(int), 0] - X[0]) ** 2)


def picked(w, X, Y):
    P = mg.softmax((w * X).T, axis=1)
    return -np.mean(np.log(P[np.arange(len(P)), Y[0].astype(int)]))


def branching(w, X, Y):
    Z = w.T @ X
    return np.mean(Z**2) if np.max(Z) > 1 else np.mean(Z * Y)


def solved(w, X, Y):
    return np.sum(np.linalg.solve(X @ X.T, w) ** 2)


def assert_same(found, expected, tolerance=1e-10):
    for a, b in zip(trees.flatten(found), trees.flatten(expected), strict=True):
        assert np.asarray(a).dtype == np.asarray(b).dtype
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    "f",
    [standardised, softmax_over_examples, sliced_and_joined, looked_up, picked, branching, solved],
)
def test_models(f):
    both = mg.value_and_grad(f)
    for w in (W, W / 100):
        assert_same(both(w, da.from_array(X, UNEVEN), da.from_array(Y, 17)), both(w, X, Y))


@pytest.mark.parametrize(
    ("x_chunks", "y_chunks"), [(UNEVEN, 17), ((3, 20), -1), (UNEVEN, None), (None, 20), (-1, 1)]
)
def test_chunkings(x_chunks, y_chunks):
    data = [a if c is None else da.from_array(a, c) for a, c in ((X, x_chunks), (Y, y_chunks))]
    both = mg.value_and_grad(textbook)
    for w in (W, W * 500):  # the second saturates
        assert_same(both(w, *data), both(w, X, Y))
    assert_same(mg.compile(both)(W, *data), both(W, X, Y))


def test_more_features_than_examples():
    w, x, y = X[:1].T, X.T, Y[:, :4]
    found = mg.grad(textbook)(w, da.from_array(x, (30, 2)), y)
    assert_same(found, mg.grad(textbook)(w, x, y))


def test_the_diagonal_of_an_array_in_memory():
    def f(w, X, K):
        return np.sum(w.T @ X * K[np.arange(M), np.arange(M)])

    K = X.T @ X
    assert_same(mg.grad(f)(W, da.from_array(X, UNEVEN), K), mg.grad(f)(W, X, K))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_dtypes_and_aux(dtype):
    def f(w, X, Y):
        return textbook(w, X, Y), {"right": np.mean(np.argmax(w * X, axis=0) == Y)}

    w, x, y = W.astype(np.float32), (3 * X).astype(dtype), Y.astype(dtype)
    both = mg.value_and_grad(f, has_aux=True)
    assert_same(both(w, da.from_array(x, (4, 30)), da.from_array(y, 30)), both(w, x, y), 1e-5)


def test_a_changed_closure_is_seen():
    scale = [1.0]
    slope = mg.grad(lambda w, X: scale[0] * np.sum(w.T @ X))
    first = slope(W, da.from_array(X, UNEVEN))
    scale[0] = 2.0
    assert_same(slope(W, da.from_array(X, UNEVEN)), 2 * first)


def converted(w, X, Y):
    return textbook(w, np.asarray(X), np.array(Y, float))


def verbose(w, X, Y, loud=False, xp=np):
    if loud is True or xp is not np:
        print("{} examples".format(Y.size))  # noqa: UP032
    return textbook(w, X, Y)


@pytest.mark.parametrize(
    ("f", "labels"),
    [
        (converted, Y),
        (lambda w, X, Y: converted(w, X, Y), da.from_array(Y, 17)),
        (verbose, da.from_array(Y, 17)),
        (lambda w, X, y: textbook(w, X, y.astype(float).to_numpy()), pd.Series(LABELS % 2)),
        (lambda w, X, y: textbook(w, X, Y) * np.mean(y), [0.5, 2.0] * 1500),
        (lambda w, X, y: textbook(w, X, np.eye(3)[y].T), LABELS),
    ],
)
def test_everyday_code(f, labels):
    both = mg.value_and_grad(f)
    plain = labels.compute() if isinstance(labels, da.Array) else labels
    for w in (W, W / 100):
        assert_same(both(w, da.from_array(X, (4, 30)), labels), both(w, X, plain))


def test_effects_happen_once_a_call():
    seen = []

    def f(w, b, X):
        J = np.mean((w.T @ X + b - Y) ** 2)
        seen.append(f"{J:.6f}")
        return J

    both, data = mg.value_and_grad(f, (0, 1)), da.from_array(X, (4, 30))
    for b in (0.1, 0.2):
        assert_same(both(W, b, data), both(W, b, X))
    with pytest.warns(mg.NonFiniteWarning):
        both(W, np.nan, data)
    assert seen[:4:2] == seen[1::2] and seen[4:] == ["nan"]


def test_nan():
    def masked(w, X, Y):
        return np.sum(np.where(np.isnan(Y), 0, (w.T @ X - Y) ** 2))

    y = np.where(X[:1] > 1, np.nan, Y)
    data = da.from_array(X, (4, 30)), da.from_array(y, 30)
    assert_same(mg.grad(masked)(W, *data), mg.grad(masked)(W, X, y))
    with pytest.warns(mg.NonFiniteWarning, match="lesson.py") as caught:
        assert np.isnan(mg.value_and_grad(textbook)(W, *data)[0])
    assert len(caught) == 1


@pytest.mark.parametrize("rate", [None, 0.1])
def test_fit_and_predict(rate):
    data = da.from_array(X, UNEVEN)
    found = logistic.fit(data, da.from_array(Y[0] > 0, 17), rate, steps=5)
    expected = logistic.fit(X, Y, rate, steps=5)
    assert_same((found.w, found.b, found.costs), (expected.w, expected.b, expected.costs))
    assert_same(found.predict(data).compute(), expected.predict(X))
    assert_same(found.predict_proba(data).compute(), expected.predict_proba(X))


def test_fit_checks():
    data = da.from_array(X, UNEVEN)
    for x, y, message in [
        (da.where(data > 1, np.nan, data), Y, "X holds NaN"),
        (data, da.from_array(2 * Y, 17), "Labels must be"),
        (data.T, Y, "pass X.T"),
        (data[:, data[0] > 0], Y, "unknown size"),
    ]:
        with pytest.raises(mg.InputError, match=message):
            logistic.fit(x, y)


@pytest.fixture
def watched():
    """The data, and the size of each chunk that has been computed."""
    sizes = []

    def note(block):
        sizes.append(block.size)
        return block

    return da.from_array(X, (4, 20)).map_blocks(note, meta=X[:0, :0]), sizes


def test_a_step_reads_each_chunk_once(watched):
    data, sizes = watched
    found = mg.gradient_descent(textbook, W, data, Y, learning_rate=0.1, steps=3)
    assert sizes == [80] * 9
    assert_same(
        found.params, mg.gradient_descent(textbook, W, X, Y, learning_rate=0.1, steps=3).params
    )


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("sort", lambda w, X: np.sum(np.sort(w.T @ X) * Y)),
        ("cumsum", lambda w, X: np.sum(np.cumsum(w.T @ X, axis=1))),
        ("getitem", lambda w, X: np.sum((w.T @ X)[:, 1:])),
        ("getitem", lambda w, X: np.sum(X[0][X[0] > 0] * w[0])),
        ("matmul", lambda w, X: np.sum(X.T @ (w * X))),
        ("histogram", lambda w, X: np.sum(w) * np.histogram(X)[0][0]),
        ("plain array", lambda w, X: np.sum(w * np.eye(2)[(X[0] > 0).astype(int), 0])),
    ],
)
def test_refusals(watched, name, f):
    with pytest.raises(mg.UnsupportedError, match=name) as caught:
        mg.grad(f)(W, watched[0])
    assert "test_chunks.py:" in str(caught.value)
    assert not watched[1]


@pytest.mark.parametrize(
    "use",
    [
        mg.constant,
        mg.sigmoid,
        lambda X: mg.constant([X, X]),
        lambda X: mg.variable(W).T @ X,
        lambda X: mg.grad(textbook, 1)(W, X, Y),
        lambda X: mg.compile(lambda w, X: w.T @ X)(W, X),
        lambda X: mg.grad(lambda w: np.sum(w * X))(W),
        lambda X: mg.grad(lambda w: np.sum(X * w))(W),
        lambda X: mg.grad(lambda w: np.sum(X.T @ w))(W),
        lambda X: mg.grad(lambda w: np.sum(np.dot(X.T, w)))(W),
        lambda X: mg.grad(lambda w, other: np.sum(w * X * other))(W, X),
        lambda X: mg.grad(lambda w: np.sum(w[(X[0] > 0).astype(int)]))(W),
        lambda X: mg.trace(textbook, W, X, Y),
        lambda X: mg.gradcheck(textbook, W, X, Y),
        lambda X: logistic.cost(W, 0.0, X, Y),
    ],
)
def test_nothing_gathers(watched, use):
    with pytest.raises(mg.UnsupportedError, match="Dask"):
        use(watched[0])
    assert not watched[1]


def test_dask_is_not_imported():
    code = "import sys, microgrid as mg; mg.grad(abs)(1.0); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda X, Y: mg.compile(mg.grad(textbook))(np.ones((40, 1)), X, Y),
        lambda X, Y: (
            mg.gradient_descent(textbook, np.ones((40, 1)), X, Y, learning_rate=1, steps=2).params
        ),
        lambda X, Y: logistic.fit(X, Y, steps=2).w,
    ],
)
@pytest.mark.filterwarnings("ignore:fit found no minimum")
def test_a_memmap_is_not_copied(tmp_path, use):
    pytest.importorskip("llvmlite")
    x = np.random.default_rng(1).normal(size=(40, 50_000))
    y = (x[:1] > 0).astype(float)
    x.tofile(tmp_path / "X")
    mapped = np.memmap(tmp_path / "X", x.dtype, "r", shape=x.shape)
    assert_same(use(mapped, y), use(x, y))
    tracemalloc.start()
    use(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("dask.config.set({'array.query-planning': True})", "query-planning is on"),
        ("import dask.array; sys.modules['dask.task_spec'] = None", "too old"),
    ],
)
def test_a_dask_that_cannot_be_used(setting, advice):
    code = f"""import sys, dask; {setting}
import dask.array as da, microgrid as mg
mg.grad(lambda w, X: (w * X).sum())(1.0, da.ones(8, chunks=4))"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "UnsupportedError" in error and advice in error, error
