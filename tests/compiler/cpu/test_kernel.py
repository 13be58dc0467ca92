"""Fused kernels give the eager answer, whatever the shapes, layout and number of threads."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from lesson import cross_entropy

import microgrid as mg
from microgrid.transforms import trees

pytest.importorskip("llvmlite")
from microgrid.compiler.cpu import layout
from microgrid.compiler.cpu.native import jit, threads


def logistic(params, X, Y):
    w, b = params
    A = 1 / (1 + np.exp(-(w.T @ X + b)))
    return cross_entropy(A, Y)


def network(params, X, Y):
    W1, b1, W2 = params
    E = np.exp(np.tanh(X @ W1 + b1) @ W2)
    return -np.mean(np.sum(Y * np.log(E / E.sum(axis=1, keepdims=True)), axis=1))


def standardised(w, X):
    centred = X - X.mean(axis=0)
    scores = centred / np.sqrt(np.mean(centred**2, axis=0)) @ w
    return mg.logsumexp(scores) + np.max(scores) + np.sum(w**2)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def factorisation(params, rows, columns, ratings):
    U, V, bias = params
    return np.mean((np.sum(U[rows] * V[columns], axis=1) + bias[rows] - ratings) ** 2)


def simulation(p):
    x, v = p[0], p[1]
    for _ in range(10):
        x, v = x + 0.1 * v, v - 0.1 * p[2] * np.tanh(x)
    return x * x


def rearranged(x, keep):
    y = np.concatenate([x[::-1], 2 * x[::2]]).reshape(3, -1).T.copy()
    y[1] = x[0, 0] * np.stack([x[1, 1], x[2, 0], x[0, 1]])
    return np.sum(np.where(keep[:, None], mg.relu(y), y**3) * y.min(axis=0))


def problem(f, m, dtype=np.float64, order="C"):
    random = np.random.default_rng(0)

    def normal(*shape):
        return np.asarray(random.normal(size=shape), dtype, order=order)

    def below(size):
        return random.integers(-size, size, m)

    return {
        logistic: lambda: ((normal(19, 1) / 4, 0.3), normal(19, m), normal(1, m) > 0),
        network: lambda: ((normal(5, 20), normal(20), normal(20, 3)), normal(m, 5), normal(m, 3)),
        standardised: lambda: (normal(7), normal(m, 7)),
        rosenbrock: lambda: (normal(m),),
        factorisation: lambda: (
            (normal(11, 9), normal(13, 9), normal(11)),
            *(below(11), below(13), normal(m)),
        ),
        simulation: lambda: (normal(3),),
        rearranged: lambda: (normal(m + m % 2, 2), normal(m + m % 2) > 0),
    }[f]()


def assert_fused_equals_eager(f, args, tolerance=1e-11):
    eager = mg.value_and_grad(f)
    step = mg.compile(eager)
    found = step(*args)
    assert step.source.startswith("# Fused") and "As NumPy" not in step.source
    for ours, true in zip(trees.flatten(found), trees.flatten(eager(*args)), strict=True):
        assert (ours.shape, ours.dtype) == (true.shape, true.dtype)
        np.testing.assert_allclose(ours, true, rtol=0, atol=tolerance * np.abs(true).max())
    return step


MODELS = [logistic, network, standardised, rosenbrock, factorisation, simulation, rearranged]


@pytest.mark.parametrize("f", MODELS)
def test_equals_eager_with_one_block_or_many(f):
    for m in (101, 3003):
        assert_fused_equals_eager(f, problem(f, m))


@pytest.mark.parametrize("f", [logistic, network, factorisation])
def test_equals_eager_in_float32_and_fortran_order(f):
    assert_fused_equals_eager(f, problem(f, 777, np.float32, "F"), tolerance=2e-5)


@pytest.mark.parametrize("f", [logistic, standardised, factorisation])
def test_threads_give_the_same_answer_every_time(f, monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 3)
    args = problem(f, 100_003)
    step = assert_fused_equals_eager(f, args)
    assert "in_parallel(kernel" in step.source
    results = {b"".join(leaf.tobytes() for leaf in trees.flatten(step(*args))) for _ in range(20)}
    assert len(results) == 1


def test_the_data_is_read_in_one_pass_with_no_temporaries():
    args = problem(logistic, 200_000)
    step = assert_fused_equals_eager(logistic, args)
    assert "1 over 200,000 entries" in step.source
    tracemalloc.start()
    mg.compile(mg.value_and_grad(logistic))(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < args[1].nbytes / 10


@pytest.mark.parametrize("f", [logistic, network, rosenbrock, factorisation])
def test_a_new_batch_size_needs_no_new_kernel(f, monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 1)
    monkeypatch.setattr(jit, "_loaded", {})
    for m in (128, 150, 1000, 5001):
        assert_fused_equals_eager(f, problem(f, m))
    assert len(jit._loaded) == 1


def test_long_float32_sums_are_as_accurate_as_numpy():
    x = np.random.default_rng(0).uniform(size=10**7).astype(np.float32)
    true = np.sum(x * x, dtype=np.float64)
    found = mg.compile(lambda x: np.sum(x * x))(x)
    assert abs(found - true) <= max(abs(np.sum(x * x) - true), np.spacing(found))


def test_an_index_out_of_range_raises_and_writes_nothing():
    params, rows, columns, ratings = problem(factorisation, 101)
    step = mg.compile(mg.value_and_grad(factorisation))
    before = step(params, rows, columns, ratings)[0]
    for bad in (11, -12, 10**12):
        with pytest.raises(IndexError, match="out of bounds"):
            step(params, np.where(np.arange(101) == 50, bad, rows), columns, ratings)
    assert step(params, rows, columns, ratings)[0] == before


def test_the_mean_of_large_integers_does_not_overflow():
    assert mg.compile(lambda counts: counts.mean())(np.full(3, 2**62)) == 2.0**62


def test_a_write_to_no_entries_changes_none():
    def f(x):
        y = 2 * x
        y[1:] = 0
        return np.sum(y * y)

    assert mg.compile(mg.grad(f))(np.array([3.0])) == [24.0]


def test_integer_labels_and_a_penalty_take_one_pass():
    def f(params, X, group, labels):
        W, effects = params
        Z = X @ W + effects[group]
        return np.sum(effects**2) - np.mean(np.log(mg.softmax(Z))[np.arange(len(X)), labels])

    random = np.random.default_rng(0)
    params = random.normal(size=(6, 3)), random.normal(size=(5, 3))
    data = random.normal(size=(999, 6)), random.integers(0, 5, 999), random.integers(-3, 3, 999)
    assert "1 over 999 entries" in assert_fused_equals_eager(f, (params, *data)).source


def test_a_diagonal_picked_by_two_ranges():
    def f(x):
        return np.sum(np.tanh((x * x.T)[np.arange(len(x)), np.arange(len(x))]))

    assert_fused_equals_eager(f, (np.random.default_rng(0).normal(size=(70, 70)),))


def test_a_function_that_names_an_empty_tuple_is_compiled():
    def f(x):
        shape = ()
        return np.sum(x * x).reshape(shape)

    assert_fused_equals_eager(f, (np.arange(70.0),))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("features, examples", [(5000, 70), (700, 333), (7, 400_001)])
def test_wide_and_narrow_data(features, examples, order):
    random = np.random.default_rng(0)
    X = np.asarray(random.normal(size=(features, examples)), order=order)
    w, Y = random.normal(size=features) / features**0.5, 1.0 * (X[0] > 0)
    step = mg.compile(mg.grad(lambda w, X, Y: np.sum(mg.softplus(w @ X) - Y * (w @ X))))
    np.testing.assert_allclose(step(w, X, Y), X @ (mg.sigmoid(w @ X) - Y), 1e-10, 1e-10)
    assert ("prefetched" in step.source) == (features == 7)


@pytest.mark.parametrize(("register", "block"), [(32, "32, prefetched"), (64, "32")])
def test_wide_columns_are_prefetched_if_a_load_is_less_than_a_line(monkeypatch, register, block):
    monkeypatch.setattr(layout, "REGISTER_BYTES", register)
    monkeypatch.setattr(threads, "available", lambda: 1)
    random = np.random.default_rng(0)
    data = random.normal(size=(784, 3000)), random.normal(size=(1, 3000)) > 0
    step = assert_fused_equals_eager(logistic, ((random.normal(size=(784, 1)) / 99, 0.3), *data))
    assert f"blocks(3000):  # of {block}\n" in step.source


@pytest.mark.parametrize("shape", [(100_003, 7), (3000, 300), (300, 3000)])
def test_working_memory_is_a_few_copies_of_the_data_at_most(monkeypatch, shape):
    monkeypatch.setattr(threads, "available", lambda: 1)
    X = np.random.default_rng(0).normal(size=shape)
    step = assert_fused_equals_eager(standardised, (X[0] / 99, X))
    tracemalloc.start()
    mg.compile(mg.value_and_grad(standardised))(X[0] / 99, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.nbytes, step.source


def test_a_large_hessian_is_cleared_filled_and_checked_a_block_at_a_time(monkeypatch):
    monkeypatch.setenv("MICROGRID_THREADS", "2")
    hessian = mg.hessian(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2) + np.sum(np.sqrt(x)))
    compiled, x = mg.compile(hessian), np.linspace(1, 2, 500)
    for point in x, x[::-1].copy():  # the second may be given the first's memory
        np.testing.assert_allclose(compiled(point), hessian(point), 1e-12, 1e-12)
    assert "250,000 entries" not in compiled.source
    x[-1] = 1e-250  # only the second derivative overflows
    with pytest.warns(mg.NonFiniteWarning):
        assert not np.isfinite(compiled(x)[-1, -1])


def test_checks_on_the_range_of_a_mixture_cost_no_second_pass():
    def mixture(params, x):
        logits, mu, sigma = params[0], params[1], np.exp(params[2])
        weights = np.exp(logits) / np.sum(np.exp(logits))
        density = np.exp(-0.5 * ((x[:, None] - mu) / sigma) ** 2) / (sigma * 2.5)
        return -np.mean(np.log(np.sum(weights * density, axis=1)))

    params = list(np.random.default_rng(0).normal(0, 0.3, (3, 5)))
    step = assert_fused_equals_eager(mixture, (params, np.linspace(0, 1, 999)))
    assert "passes: 1 over 999 entries" in step.source


def printed_by(code, folder):
    env = os.environ | {"MICROGRID_CACHE": str(folder)}
    return subprocess.check_output([sys.executable, "-c", code], env=env, text=True)


def test_only_llvmlite_is_imported_and_only_for_a_kernel(tmp_path):
    code = """import sys, microgrid as mg
f = mg.compile(mg.grad(lambda x: x * x * x))
print("llvmlite" in sys.modules, f(2.0), "llvmlite" in sys.modules, "numba" in sys.modules)"""
    assert printed_by(code, tmp_path).split() == ["False", "12.0", "True", "False"]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("sys.modules['llvmlite'] = None", "llvmlite is not installed"),
        ("sys.modules['platformdirs'] = None", "platformdirs is not installed"),
        ("import llvmlite.binding as b; b.llvm_version_info = (15, 0, 7)", "0.45 is needed"),
    ],
)
def test_an_llvmlite_that_does_not_work(tmp_path, damage, reason):
    code = f"""import sys; {damage}
import microgrid as mg
f = mg.compile(mg.grad(lambda x: x * x * x))
print(f(2.0), *f.source.replace('#', '').split())"""
    printed = printed_by(code, tmp_path)
    assert printed.startswith("12.0 ") and "NumPy" in printed and reason in printed


def test_the_source_shows_the_loops_with_the_users_names():
    step = assert_fused_equals_eager(logistic, problem(logistic, 101))
    compile(step.source, "source", "exec")
    for text in "def kernel(", "for i in block:", " * X[j, i]", " A = ":
        assert text in step.source
