"""Compiled functions in worker processes, on new batch sizes, and on large graphs."""

import gc
import multiprocessing
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import microgrid as mg
from microgrid.compiler import backends

pytest.importorskip("llvmlite")


def squares(w, X):
    return np.sum((X @ w) ** 2)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def problem(rows):
    random = np.random.default_rng(rows)
    return random.normal(size=3), random.normal(size=(rows, 3))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers_give_the_parents_answer(method, monkeypatch):
    monkeypatch.setenv("MICROGRID_THREADS", "2")
    step = mg.compile(mg.grad(mg.logistic.cost))
    w, X = problem(100_000)
    problems = [(w + shift, 0.5, X.T, 1.0 * (X[:, 0] > 0)) for shift in range(3)]
    expected = [step(*each) for each in problems]  # the parent's threads now exist
    assert "Fused" in step.source
    with multiprocessing.get_context(method).Pool(2) as pool:
        found = pool.starmap_async(step, problems).get(timeout=120)
    np.testing.assert_array_equal(found, expected)


def test_new_batch_sizes_need_no_new_kernel(monkeypatch, free_builds):
    from microgrid.compiler.cpu.native import cache

    step = mg.compile(mg.grad(squares))
    step(*problem(200))
    monkeypatch.setattr(cache, "read", lambda name: pytest.fail("a new kernel was needed"))
    for w, X in map(problem, (64, 201, 777, 1000, 1500, 2048)):
        np.testing.assert_allclose(step(w, X), 2 * X.T @ (X @ w), 1e-11)
        assert "Fused" in step.source


def test_a_large_hessian_holds_no_identity(backend, twins, monkeypatch):
    x, hessian = np.linspace(-1, 1, 400), twins(mg.hessian(rosenbrock))
    hessian.recorded(x)
    hessian.recorded(x + 1)
    monkeypatch.setattr(backends, "BACKENDS", [])  # a kernel would keep its working memory too
    again = mg.compile(hessian.plain)
    tracemalloc.start()
    size = again(x).nbytes
    gc.collect()
    kept = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    )
    tracemalloc.stop()
    assert sum(each.size for each in kept.traces) < size / 10


def test_showing_and_checking_load_on_first_use():
    code = """if True:
        import sys, microgrid as mg
        assert not {"microgrid.show.diagram", "microgrid.testing"} & set(sys.modules)
        assert set(mg.__all__) <= set(dir(mg)) and not hasattr(mg, "nothing")
        assert all(getattr(mg, name) for name in mg.__all__)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
