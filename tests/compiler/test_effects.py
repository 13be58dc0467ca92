"""A function with effects runs once on each call, and a program still does its array work."""

import concurrent.futures
import copy
import dataclasses
import functools
import gc
import json
import logging
import types
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from lesson import cross_entropy

import microgrid as mg
from microgrid.transforms import trees

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(2000, 3)), RANDOM.normal(size=3)
LABELS = RANDOM.integers(2, size=len(X))
Y = LABELS.astype(float)
log = logging.getLogger(__name__)


def cost(w, X, y):
    a = 1 / (1 + np.exp(-(X @ w)))
    return cross_entropy(a, y)


def with_effect(f):
    """`f`, counting its calls in a way that fails the proof."""

    def counted(*args):
        counted.calls += 1
        return f(*args)

    counted.calls = 0
    return counted


def is_served(compiled):
    return compiled.source.startswith("# The function runs on each call")


def prose(compiled):
    return " ".join(compiled.source.replace("#", "").split())


def assert_same(found, expected):
    assert trees.transform(type, found, objects=True) == trees.transform(
        type, expected, objects=True
    )
    for ours, theirs in zip(trees.flatten(found, True), trees.flatten(expected, True), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-10, 1e-13, strict=True)


def check(f, *data, transform=mg.value_and_grad, points=(W, W / 2, -W, 2 * W)):
    """Compiled equals eager, and each call runs `f` once. Returns the compiled function."""
    counted = with_effect(f)
    compiled = mg.compile(transform(counted))
    for calls, w in enumerate(points, 1):
        assert_same(compiled(w, *data), transform(f)(w, *data))
        assert counted.calls == calls
    return compiled


def test_the_array_work_is_fused(backend, caplog):
    def f(w, X, y):
        J = cost(w, X, y)
        log.warning(f"{J:.6f}")
        return J

    step = mg.compile(mg.value_and_grad(f))
    costs = [step(w, X, Y)[0] for w in (W, W / 2, W * 500)]  # the last needs the stable form
    assert caplog.messages == [f"{J:.6f}" for J in costs] and np.isfinite(costs).all()
    assert_same(step(W, X, Y), mg.value_and_grad(cost)(W, X, Y))
    assert step.source.startswith("# The function runs on each call, as it uses log.")
    assert ("def kernel" in step.source) == (backend == "fused")


@functools.lru_cache
def decay(rows):
    return 1 / rows


def written_in_place(w, X, y):
    out = np.zeros_like(X @ copy.deepcopy(w))
    out[1:] += (X @ w)[:-1]
    for row in range(3):
        out[row] = w[row]
    return np.sum(out**2)


def masked(w, X, y):
    z = X @ w
    kept = z > 0
    kept &= y > 0
    return np.sum(np.where(kept, z, 0.1 * z) ** 2) + np.mean(z * kept.astype(float))


@pytest.mark.parametrize(
    ("f", "y"),
    [
        (lambda w, X, y: cost(w, X, y) + decay(len(X)) * np.sum(w**2), Y),
        (lambda w, X, y: cost(w, np.asarray(X), np.eye(2)[y][:, 1]), LABELS),
        (lambda w, X, y: cost(w, X, y.clip(0, 1).to_numpy()), pd.Series(LABELS)),
        (lambda w, X, y: (y - X @ w).var(), pd.Series(Y)),
        (lambda w, X, y: cost(w, X, np.array(y)), Y.tolist()),
        (lambda w, X, y: np.sum(mg.softmax(X * w)[np.arange(len(X)), y]), LABELS),
        (lambda w, X, y: np.sum((X @ w)[y > 0] ** 2), Y),
        (lambda w, X, y: cost(w, X, y) * (2 if np.mean(X @ w) > 0 else 3), Y),
        (lambda w, X, y: cost(w, X, y) + np.linalg.slogdet(np.eye(3) + np.outer(w, w))[1], Y),
        (lambda w, X, y: cost(w, X, y) * np.max(np.tanh(X @ w).value), Y),
        (lambda w, X, y: np.sum(np.tanh(X * w).reshape(-1, 6).T[0]), Y),
        (lambda w, X, y: np.sum(np.take_along_axis(X * w, np.argsort(X * w), 1)[:, 0] ** 2), Y),
        (written_in_place, Y),
        (masked, Y),
    ],
)
def test_everyday_code(numpy_only, f, y):
    compiled = check(f, X, y)
    assert is_served(compiled), compiled.source


@dataclasses.dataclass
class Line:
    w: np.ndarray
    b: float
    name: str = "line"


@pytest.mark.parametrize("transform", [mg.grad, mg.value_and_grad, mg.jacobian, mg.hessian])
def test_transforms_nesting_and_aux(numpy_only, transform):
    def f(p, X):
        z = X @ p["line"].w + p["line"].b
        return np.sum(np.tanh(z)) * p["scale"], {"z": z, "right": np.mean(z > 0), "up": z > 0}

    points = [{"line": Line(W * each, each), "scale": 2.0} for each in (1.0, 0.5, -0.3)]
    transform = functools.partial(transform, has_aux=True)
    assert is_served(check(f, X, transform=transform, points=points))


def test_gradient_descent(numpy_only):
    f = with_effect(cost)
    found, expected = (
        mg.gradient_descent(each, W, X, Y, learning_rate=0.5, steps=40) for each in (f, cost)
    )
    assert_same((found.params, found.costs), (expected.params, expected.costs))
    assert f.calls == 40


def test_a_step_that_calls_grad(numpy_only):
    @mg.compile
    def step(w):
        log.debug("step")
        return w - mg.grad(cost)(w, X, Y)

    assert_same(step(step(W)), (w := W - mg.grad(cost)(W, X, Y)) - mg.grad(cost)(w, X, Y))
    assert is_served(step)


def test_random_draws(numpy_only):
    def f(w, random):
        return cost(w * random.uniform(), X * (random.random(X.shape) < 0.8), Y)

    compiled, ours, theirs = mg.compile(mg.grad(f)), *map(np.random.default_rng, (1, 1))
    for _ in range(12):
        assert_same(compiled(W, ours), mg.grad(f)(W, theirs))
    assert is_served(compiled)


@pytest.mark.parametrize("rows", [500, 20_000])
def test_a_buffer_that_is_refilled(numpy_only, rows):
    data = RANDOM.normal(size=(3, rows, 3))

    def f(w):
        buffer, total = np.empty((rows, 3)), 0
        for part in data:
            buffer[:] = part
            total = total + np.sum(np.tanh(buffer @ w))
        buffer[:] = np.nan
        return total

    compiled = check(f)
    assert_same(compiled(W)[1], mg.grad(lambda w: np.sum(np.tanh(data @ w)))(W))
    assert is_served(compiled)


def test_nodes_that_are_kept_act_as_their_values(numpy_only):
    model = types.SimpleNamespace(mean=0.0)

    def f(w, X):
        model.w, model.z = w, X @ w
        model.mean = 0.5 * model.mean + np.mean(model.z)
        return np.sum(np.tanh(model.z))

    compiled, mean = mg.compile(mg.value_and_grad(f)), 0.0
    for w in (W, W / 2, -W, W):
        data = X.copy()
        compiled(w, data)
        data[:], mean = 0, 0.5 * mean + np.mean(X @ w)
        assert_same([np.asarray(model.w), model.z + 0, float(model.mean)], [w, X @ w, float(mean)])
    assert is_served(compiled) and repr(model.w) == repr(W)


def test_no_graph_outlives_the_call(numpy_only):
    seen = []
    compiled = mg.compile(mg.grad(with_effect(lambda w, X: seen.append(w * 2) or cost(w, X, Y))))
    for _ in range(3):
        data = np.frombuffer(np.tile(X, (10, 1)).tobytes()).reshape(10, -1, 3)  # so not copied
        compiled(W, data)
        reference = weakref.ref(data)
        del data
        gc.collect()
        assert reference() is None


def test_what_python_reads_is_plain(numpy_only):
    seen = []

    def f(w):
        z = X @ w
        J = np.sum(z**2)
        seen.append(
            [json.dumps([J.value]), type(z.value), type(J > 0), str(z > 0), (z > 0).tobytes()]
        )
        return J

    compiled = mg.compile(mg.grad(f))
    mg.grad(f)(W), compiled(W), compiled(W)
    assert seen[0][1:] == seen[1][1:] == seen[2][1:]
    assert_same(json.loads(seen[2][0]), json.loads(seen[0][0]))


def test_errors_arise_where_they_can_be_caught(numpy_only):
    def f(w, at):
        total = cost(w, X, Y)
        try:
            total = total + np.sum(np.linalg.cholesky(np.diag(w)))
        except np.linalg.LinAlgError:
            total = 2 * total
        try:
            return total + np.sum(w[at])
        except IndexError:
            return total

    compiled, up = mg.compile(mg.value_and_grad(f)), abs(W)
    for w, at in [(up, 0), (up, 1), (-up, 1), (up, 3), (-up, 3), (up, 2)]:
        assert_same(compiled(w, np.array([at])), mg.value_and_grad(f)(w, np.array([at])))


def test_errstate_is_obeyed(numpy_only):
    def f(w):
        try:
            with np.errstate(over="raise"):
                return np.sum(np.exp(X @ w))
        except FloatingPointError:
            return np.sum(w)

    assert "sets np.errstate" in prose(check(f, points=(W, W, 1e4 * W)))


def test_errors_name_the_users_line(numpy_only):
    counted = with_effect(lambda w, X: np.sum(X @ w) + float(w[0] if len(X) < 9 else 0))
    compiled = mg.compile(mg.grad(counted))
    compiled(W, X)
    with pytest.raises(mg.InputError, match=r"matmul.*test_effects.py"):
        compiled(W, X.T)
    with pytest.raises(mg.UnsupportedError, match=r"drop the gradient.*\(test_effects.py"):
        compiled(W, X[:5])
    assert counted.calls == 3
    with pytest.raises(mg.InputError, match=r"need a scalar result.*test_effects.py"):
        mg.compile(mg.grad(with_effect(lambda w: X @ w)))(W)


def test_a_setting_of_numpys_outlives_the_call(numpy_only):
    with np.errstate():
        mg.compile(lambda: np.seterr(under="raise"))()
        assert np.geterr()["under"] == "raise"


def test_a_call_that_goes_otherwise_after_its_cost_is_read(numpy_only, free_builds):
    def f(w):
        J = cost(w, X, Y)
        penalty = 2.0 if J > 0.9 else 3.0 if J > 0.8 else None
        return J if penalty is None else J + penalty * np.sum(w**2)

    assert is_served(check(f, points=[W * scale for scale in (2, 2, 2, 1, 1, 0.1, 2, 0.1, 1)]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("through", [lambda y: y.reshape(-1), lambda y: y[::2, 0].ravel()])
def test_a_reshape_is_a_view_where_numpys_is(numpy_only, order, through):
    def f(w, X):
        y = np.tanh(X * w)
        flat = through(y)
        rest = flat[1:]
        flat[-1] = 7 * w[0]
        y[:] = 0.5
        return np.sum(rest)

    data = X.copy(order)
    assert_same(check(f, data)(W, data)[0], f(W, data))


def test_aux_with_writes_pending(numpy_only):
    def f(w):
        out = np.zeros_like(X @ w)
        head = out[:5]
        for row in range(3):
            out[row] = w[row]
        return cost(w, X, Y), (out, head)

    assert is_served(check(f, transform=functools.partial(mg.grad, has_aux=True)))


def test_one_warning_at_the_line_where_nan_began(backend):
    def f(w):
        z = np.log(X**2 @ w)
        J = np.mean(z)
        log.debug("%s", J.value)
        return J

    counted = with_effect(f)
    compiled, up = mg.compile(mg.value_and_grad(counted)), abs(W)
    for w in (up, up, -up, -up, up):
        messages = []
        for each in (compiled, mg.value_and_grad(f)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                each(w)
            messages.append([(str(one.message), one.filename) for one in caught])
        assert messages[0] == messages[1] and len(messages[0]) == int(w[0] < 0)
    assert counted.calls == 5 and is_served(compiled)


def test_kinks_and_what_was_not_selected(numpy_only):
    def f(w):
        z = X @ w
        return np.sum(np.where(z >= 0, abs(z), z)) + np.sum(np.where(z > 0, np.sqrt(z), 0))

    check(f, points=(W, W, 0 * W, -W, 0 * W))


def test_a_users_operation_runs_once(numpy_only):
    forward = with_effect(np.sin)
    sine = mg.operation(forward, lambda g, out, x: g * np.cos(x), name="sine")
    compiled = check(lambda w: np.sum(sine(X @ w)))
    assert forward.calls == 8 and "uses the operation sine" in prose(compiled)


def test_other_transforms_inside_and_outside(numpy_only):
    check(lambda w: np.sum(mg.grad(cost)(w, X, Y) ** 2))
    check(lambda w: np.sum(mg.vmap(lambda x: np.tanh(x @ w))(X)))
    compiled = mg.compile(mg.grad(with_effect(cost)))
    assert_same(mg.jacobian(compiled)(W, X, Y), mg.hessian(cost)(W, X, Y))

    def outer(scale, wrap):
        return np.sum(wrap(mg.grad(with_effect(lambda w: cost(w * scale, X, Y))))(W))

    assert_same(mg.grad(outer)(2.0, mg.compile), mg.grad(outer)(2.0, lambda f: f))


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda w: w[0] * w[1], "too small"),
        (lambda w: np.prod(1 + X @ w / 1000), "needs most of the numbers"),
    ],
)
def test_source_says_why_no_program_is_used(numpy_only, f, reason):
    source = prose(check(f))
    assert source.startswith("Not compiled, because the function counted assigns to `calls`.")
    assert reason in source


def test_a_small_call_does_not_hold_back_a_large_one(numpy_only):
    compiled = check(cost, X[:5], Y[:5])
    compiled(W, X, Y)
    assert is_served(compiled)


def test_steps_that_keep_changing(numpy_only):
    compiled = mg.compile(mg.grad(f := with_effect(lambda w: cost(w, X[f.calls :], Y[f.calls :]))))
    for rows in range(1, 60):
        assert_same(compiled(W), mg.grad(cost)(W, X[rows:], Y[rows:]))
    assert "keep changing" in prose(compiled)


def test_threads(numpy_only):
    compiled = mg.compile(mg.grad(with_effect(cost)))

    def work(seed):
        args = W + seed, X[seed % 2 :], Y[seed % 2 :]
        expected = mg.grad(cost)(*args)
        for _ in range(30):
            assert_same(compiled(*args), expected)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
