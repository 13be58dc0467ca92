"""Python loops, compiled, give what they give eagerly."""

import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import microgrid as mg
from benchmarks.models import sequences
from microgrid.compiler.loops import kernel, merging

random = np.random.default_rng(0)
P, SERIES = random.uniform(0.1, 0.4, 6), random.normal(size=(24, 3))
TOKENS = random.integers(-6, 6, 24)


def counts(step):
    """The rows of its table, and its distinct formulas."""
    text = " ".join(step.source.replace("#", "").replace(",", "").split())
    return tuple(map(int, re.search(r"table of (\d+) rows with (\d+)", text).groups()))


SMALL = {
    "garch": (30,),
    "hmm": (12,),
    "kalman": (6,),
    "rk4": (20,),
    "lstm": (4, 3, 5),
    "stencil": (11,),
    "language": (9, 6, 7),
    "bodies": (5,),
    "control": (30,),
}


@pytest.mark.parametrize("name", SMALL)
def test_the_benchmarks_run_wholly_as_machine_code(twins, name):
    params, data = getattr(sequences, f"{name}_inputs")(random, *SMALL[name])
    params, data = (list(map(np.array, each)) for each in (params, data))
    step = twins(mg.value_and_grad(getattr(sequences, name), tuple(range(len(params)))))
    step.recorded(*params, *data)
    step.recorded(*(0.9 * each for each in params), *data)
    assert "as a loop" in step.compiled.source and "NumPy" not in step.compiled.source
    assert step.compiled.source.startswith("# Fused")


def filling(p, xs, tokens):
    s = np.zeros_like(xs) * p[0]
    for t in range(1, len(xs)):
        s[t] = p[:3] * s[t - 1] + p[3] * xs[t - 1]
    return np.sum((s - xs) ** 2)


def updating_in_place(p, xs, tokens):
    u = xs * p[:3]
    for _ in range(7):
        before = u[0] * 1
        u[1:-1] += p[4] * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0], u[-1, ::-1] = 0, before
    return np.sum(u * u)


def writing_at_indices(p, xs, tokens):
    u = p * 1
    for t in range(0, 24, 4):
        u[tokens[t : t + 4]] = np.sin(u[:4] + xs[t, 0])  # some entries are written twice
    return u @ u


def collecting(p, xs, tokens):
    states = [p[:3]]
    for x in xs[::-1]:
        states.append(np.tanh(states[-1] * p[3:] + x))
    return np.sum(np.stack(states, 1).T.reshape(-1) ** 3) + np.max(np.concatenate(states))


def looking_up(p, xs, tokens):
    table, total = np.outer(p, p), p * 0
    for token in tokens:
        total = np.cos(total + table[token]) + table[:, token] * p[token]
    return np.sum(total)


def changing_constants(p, xs, tokens):
    return sum(p[0] ** t * np.sin(0.1 * t * p[1]) + (t % 3) * x[t % 3] for t, x in enumerate(xs))


def growing(p, xs, tokens):
    return sum(np.tanh(xs[:t] @ p[:3]).sum() for t in range(8))


def selecting(p, xs, tokens):
    s = p[:3]
    for x in xs:
        s = np.where(x > 0, np.maximum(s, x), abs(s) * p[3]) + (x > s) * p[4] + s.min() * p[5]
    return s.sum()


def with_work_for_numpy(p, xs, tokens):
    s = p[:3]
    for x in xs:
        s = 0.3 * np.cumsum(np.sort(s + x)) * p[3:]
    return s.sum()


def nested(p, xs, tokens):
    total = 0.0
    for row in xs[:6]:
        for j, x in enumerate(row):
            total = np.logaddexp(total * p[j], x)
    return total


LOOPS = [filling, updating_in_place, writing_at_indices, collecting, looking_up]
LOOPS += [changing_constants, growing, selecting, with_work_for_numpy, nested]


@pytest.mark.parametrize("f", LOOPS)
def test_a_loop_on_other_numbers_than_it_was_recorded_for(twins, f):
    step = twins(mg.value_and_grad(f))
    step.recorded(P, SERIES, TOKENS)
    first = step.compiled.source
    step.recorded(P[::-1].copy(), -SERIES, np.roll(TOKENS, 5))
    assert "as a loop" in first and step.compiled.source is first


@pytest.mark.parametrize("f", [updating_in_place, looking_up, selecting])
def test_float32_in_fortran_order(twins, f):
    xs = np.asfortranarray(SERIES, np.float32)
    twins(mg.value_and_grad(f)).recorded(P.astype(np.float32), xs, TOKENS.astype(np.int32))


@pytest.mark.parametrize("f", [filling, looking_up, nested])
def test_the_hessian_of_a_loop(twins, f):
    hessian = twins(mg.hessian(f))
    hessian.recorded(P, SERIES[:6], TOKENS[:6])
    assert "as a loop" in hessian.compiled.source


def test_a_sampler_that_takes_gradients_in_its_loop(twins):
    def energy(q, X):
        return np.sum(np.logaddexp(0, X @ q)) + 0.5 * q @ q

    def leapfrog(q, momentum, X, h):
        for _ in range(10):
            momentum = momentum - h * mg.grad(energy)(q, X)
            q = q + h * momentum
        return q, momentum, 2 * h

    sampler = twins(leapfrog)
    for h in (0.1, 0.05):
        sampler.recorded(P[:3], P[3:], SERIES, h)
    assert "NumPy" not in sampler.compiled.source


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 5), (2, 1, 3, 3), (30, 30)])
def test_small_matrices(twins, shape):
    def algebra(a, b):
        square = a @ np.swapaxes(a, -1, -2) + np.eye(shape[-1])
        found = np.linalg.inv(a), np.linalg.solve(a, b), np.linalg.cholesky(square)
        slope = mg.grad(lambda a: np.sum(np.linalg.det(a)))(a)
        return *found, *np.linalg.slogdet(a), slope, b[:, 0] @ a, a @ b[:, 1]

    f = twins(algebra)
    for _ in range(4):  # a permutation makes it pivot
        a = random.permutation(np.eye(shape[-1])) + random.normal(size=shape) / 4 / shape[-1]
        f.recorded(a, random.normal(size=(shape[-1], 2)))
    assert ("NumPy" in f.compiled.source) == (shape[-1] == 30)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_a_singular_matrix_raises_as_in_numpy(function):
    f = mg.compile(lambda a: function(a + 1)[0, 0])
    f(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        f(np.full((2, 2), 3.0))


def test_a_singular_matrix_has_a_determinant_and_its_gradient(twins):
    step = twins(mg.value_and_grad(np.linalg.det))
    value, slope = step.recorded(np.array([[1.0, 2], [2, 4]]))
    assert_allclose([value, *slope.flat], [0, 4, -2, -2, 1], atol=1e-14)


@pytest.mark.parametrize("f", [looking_up, writing_at_indices])
@pytest.mark.parametrize("wrong", [6, -7, 2**40])
def test_an_index_out_of_range_raises(f, wrong):
    step = mg.compile(mg.grad(f))
    expected = step(P, SERIES, TOKENS)
    with pytest.raises(IndexError):
        step(P, SERIES, np.where(np.arange(24) == 17, wrong, TOKENS))
    np.testing.assert_array_equal(step(P, SERIES, TOKENS), expected)


def test_a_nan_in_one_step_gives_the_warning():
    step, xs = mg.compile(mg.grad(filling)), SERIES.copy()
    step(P, xs, TOKENS)
    xs[9, 1] = np.nan
    with pytest.warns(mg.NonFiniteWarning):
        step(P, xs, TOKENS)


def test_a_branch_in_a_loop_is_never_stale(twins, free_builds):
    def f(p, xs):
        s = p[0]
        for x in xs[:, 0]:
            s = s * p[1] + x if x > 0 else s * p[2]
        return s

    step = twins(mg.value_and_grad(f))
    for xs in (SERIES, 2 * SERIES, -SERIES):
        step.recorded(P, xs)


def test_more_steps_add_rows_and_no_formulas():
    found = []
    for steps in (150, 300):
        step = mg.compile(mg.grad(sequences.garch))
        step(np.array([0.01, -2, 0.1, 0.8]), random.normal(size=steps))
        found.append(counts(step))
    assert found[1][0] == pytest.approx(2 * found[0][0], rel=0.02)
    assert found[1][1] <= found[0][1] + 4  # the last formulas of a sum depend on where it is cut


def test_the_memory_of_past_steps_is_used_again():
    def relax(u):
        for _ in range(200):
            u = 0.5 * (u + np.roll(u, 1))
        return u

    u, step = random.normal(size=50_000), mg.compile(relax)
    step(u[:100])
    tracemalloc.start()
    assert_allclose(step(u), relax(u))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * u.nbytes


def test_numpy_runs_the_formulas_that_there_is_no_time_to_build(twins, monkeypatch):
    monkeypatch.setattr(kernel, "MOST_INSTRUCTIONS", 2)
    for f in LOOPS:
        twins(mg.value_and_grad(f)).recorded(P, SERIES, TOKENS)


def test_threads_share_a_program():
    step = mg.compile(mg.grad(collecting))
    points = [P * scale for scale in np.linspace(0.5, 1.5, 200)]
    expected = [step(p, SERIES, TOKENS) for p in points]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda p: step(p, SERIES, TOKENS), points))
    np.testing.assert_array_equal(found, expected)


def recurrence(p, xs):
    a, b, out = p[0], p[1], p[:5] * 0.5
    for t, x in enumerate(xs):
        i, j, k = (divmod(n, 5)[1] for n in (t, t * t, t // 3))
        a, b = np.sin(b) + 0.5 * np.clip(a, -0.4, x), a * p[k]
        out[i] = out[j] * b + a  # which reads what was just written only on some turns
        out[k] += out[i] * 0.25
        out[1:3] = np.tanh(out[2:4]) * a
    return np.sum(out * out) + a


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("repeats", [2, 20])
def test_merged_rows_give_the_same_numbers(twins, monkeypatch, dtype, repeats):
    groups, build = [], kernel.machine.build
    monkeypatch.setattr(merging, "FEWEST_REPEATS", repeats)
    monkeypatch.setattr(
        kernel.machine, "build", lambda *x: groups.extend(x[0].values()) or build(*x)
    )
    step = twins(mg.value_and_grad(recurrence))
    for scale in 1, 2:
        step.recorded(P.astype(dtype) * scale, SERIES.ravel().astype(dtype))
    assert any(group.forwarded for group in groups)
