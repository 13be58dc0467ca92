"""When a compiled function records again, builds a kernel, or leaves the call to the function."""

import io
import logging
import sys
import warnings

import numpy as np
import pytest
import tqdm

import microgrid as mg
from microgrid.compiler import compiled, program, recording

X = np.random.default_rng(0).normal(size=(700, 3))
w = np.array([0.5, -1.5, 2.0])


def cost(w, X):
    return np.mean(np.tanh(X @ w) ** 2)


@pytest.fixture
def built(monkeypatch):
    programs, build = [], program.build
    monkeypatch.setattr(program, "build", lambda *a: programs.append(build(*a)) or programs[-1])
    return programs


def test_shapes_that_keep_changing_are_seldom_recorded(numpy_only, twins, built):
    f = twins(mg.grad(cost))
    for rows in range(100, 700):
        f(w, X[:rows])
    assert len(built) < 8 and "keep changing" in f.compiled.source
    for _ in range(5000):
        f.compiled(w, X[:50])
    f.recorded(w, X[:50])


def test_a_few_shapes_in_turn_all_get_programs(numpy_only, twins, built):
    f = twins(mg.grad(cost))
    for call in range(3000):
        f.compiled(w, X[: 100 + call % 10])
    for rows in range(100, 110):
        f.recorded(w, X[:rows])
    assert len(built) == 10


def test_a_second_kernel_is_built_once_it_is_earned(backend, twins, built):
    f = twins(mg.grad(cost))
    f.recorded(w, X), f.recorded(w, X[:600])
    for _ in range(10_000):
        f.compiled(w, X[:600])
    f.recorded(w, X[:600])
    expected = [True, False, True] if backend == "fused" else [False, False]
    assert [each.fused for each in built] == expected


def test_much_larger_arguments_are_recorded_at_once(numpy_only, twins):
    f = twins(mg.grad(cost))
    for rows in range(10, 40):
        f(w, X[:rows])
    assert "keep changing" in f.compiled.source
    f.recorded(w, X)


def test_paths_that_keep_changing_end_in_plain_calls(numpy_only, twins, built):
    def count_down(x):
        while x > 1:
            x = x - 1
        return x * x

    f = twins(mg.grad(count_down))
    for x in range(40):
        f(x + 0.5)
    assert len(built) < 8 and "keep changing" in f.compiled.source


def test_an_obstacle_that_passes(numpy_only, twins, monkeypatch):
    monkeypatch.setattr(compiled, "RETRY_CALLS", 3)
    report = print
    f = twins(lambda x: (report(end=""), np.sum(x))[1])
    f(w)
    assert f.compiled.source.startswith("# Not compiled, because it uses the function `report`,")
    report = dict
    f(w), f(w), f(w)
    f.recorded(w)


def growth(p):
    x = total = 1.0
    for _ in range(150):
        x = x * p[0]
        total = total + np.where(p[1] > 0, np.sqrt(p[1]), 0) * x
    return total


def test_only_the_first_of_many_long_overflows_runs_the_function(backend, built):
    plain = mg.value_and_grad(growth)
    step, messages = mg.compile(plain), []
    for p in ([1.0, 1.0], [1e3, 1.0], [-1e4, 2.0], [1.0, -1.0], [np.nan, 1.0], [0.9, 1.0]):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found, expected = step(np.array(p)), plain(np.array(p))
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected))
        assert [each.category for each in caught] == [mg.NonFiniteWarning] * 2 * (
            p[0] not in (1, 0.9)
        )
        messages += [str(each.message) for each in caught[:1]]
    assert "mul gave inf" in messages[0] and all("uncompiled" in m for m in messages[1:])
    assert len(built) == 2


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_recording_shows_progress_in_a_terminal(numpy_only, monkeypatch, terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    bar = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: bar(**options | {"delay": 0}))
    monkeypatch.setattr(recording, "PROGRESS_EVERY", 100)
    monkeypatch.setattr(sys, "stderr", Stream())
    mg.compile(growth)(np.ones(2))
    assert ("Compiling growth" in sys.stderr.getvalue()) == terminal


def test_large_work_is_still_fused_where_recordings_keep_going_stale(backend):
    data, scale = np.tile(X, (100, 1)), 0.0
    plain = mg.grad(lambda w, X: cost(w, X) * scale)
    step, taped = mg.compile(plain), 0
    for scale in np.linspace(1, 2, 100):  # noqa: B007
        found = step(w, data)
        taped += step.source.startswith("# The function runs on each call")
    np.testing.assert_allclose(found, plain(w, data))
    assert taped > 60


def test_a_library_is_refused_by_its_own_name(numpy_only):
    f = mg.compile(lambda x: (logging.getLogger(), x)[1])
    f(w)
    assert f.source.startswith("# Not compiled, because it uses the function `logging.getLogger`")
