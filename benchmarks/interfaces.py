"""Times what is not a plain gradient: `python -m benchmarks.interfaces` prints Markdown tables.

Each contender has a process of its own for each table, and its numbers are checked against
derivatives written by hand before they are timed. Name tables to run only those.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from . import measure

Figures = Iterator[tuple[str, float]]
STEPS, RATE = 2000, 0.1
measure.BATCHES, measure.BATCH_SECONDS = 5, 0.01  # there are many cells, and a minute for all


def lesson(xp: Any, params: Any, X: Any, Y: Any) -> Any:
    """The textbook cost, in the array library `xp`."""
    A = 1 / (1 + xp.exp(-(params[0].T @ X + params[1])))
    return -xp.mean(Y * xp.log(A) + (1 - Y) * xp.log(1 - A))


def lesson_by_hand(params: Any, X: Any, Y: Any) -> tuple[Any, Any]:
    """`dw` and `db`."""
    dZ = (1 / (1 + np.exp(-(params[0].T @ X + params[1]))) - Y) / Y.size
    return X @ dZ.T, dZ.sum()


def examples(n_x: int, m: int) -> tuple[Any, Any, Any]:
    """Params, features and labels."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_x, m))
    return (np.full((n_x, 1), 0.01), 0.0), X, 1.0 * (X[:1] + random.normal(size=(1, m)) > 0)


def rosenbrock(xp: Any, x: Any) -> Any:
    """Rosenbrock's valley."""
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def decays(xp: Any, b: Any, t: Any) -> Any:
    """A curve of five parameters."""
    return b[0] * xp.exp(-b[1] * t) + b[2] * xp.exp(-b[3] * t) + b[4]


def library(who: str) -> tuple[Any, Any]:
    """A contender's package, and its NumPy."""
    name = who.split()[0].lower()
    package = importlib.import_module(name)
    if name == "jax":
        package.config.update("jax_platforms", "cpu")
        package.config.update("jax_enable_x64", True)
    return package, np if name == "microgrid" else importlib.import_module(f"{name}.numpy")


def checked_time(call: Callable[[], Any], expected: Any) -> float:
    """The seconds for a call that gives `expected`."""
    np.testing.assert_allclose(call(), expected, 1e-9, 1e-9)
    return measure.best_time(call)


def once(call: Callable[[], Any]) -> float:
    """The seconds for a call that cannot be repeated."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def descent(who: str) -> Figures:
    """2,000 steps of gradient descent on the lesson, in ms"""
    package, xp = library(who)
    f = partial(lesson, xp)

    def ours(params: Any, X: Any, Y: Any) -> Any:
        return package.gradient_descent(f, params, X, Y, learning_rate=RATE, steps=STEPS).params[0]

    def stable(params: Any, X: Any, Y: Any) -> Any:
        z = params[0][:, 0] @ X + params[1]
        return xp.mean(xp.logaddexp(0, z) - Y[0] * z)

    def scan(form: Any, params: Any, X: Any, Y: Any) -> Any:
        def step(params: Any, _: Any) -> Any:
            cost, (dw, db) = package.value_and_grad(form)(params, X, Y)
            return (params[0] - RATE * dw, params[1] - RATE * db), cost

        return package.lax.scan(step, params, length=STEPS)

    def finished(program: Any, *args: Any) -> Any:
        return program(*args)[0][0].block_until_ready()

    for n_x, m in (2, 100), (20, 1000):
        args = (w, b), X, Y = examples(n_x, m)
        for _ in range(STEPS):
            dw, db = lesson_by_hand((w, b), X, Y)
            w, b = w - RATE * dw, b - RATE * db
        calls = [partial(ours, *args)]
        if who == "JAX":
            programs = [package.jit(partial(scan, form)) for form in (f, stable)]
            calls = [partial(finished, each, *package.device_put(args)) for each in programs]
        yield f"{n_x} × {m:,}", 1e3 * min(checked_time(call, w) for call in calls)


def derivatives(who: str) -> Figures:
    """Higher derivatives, in µs"""
    from scipy.optimize import rosen_hess, rosen_hess_prod

    package, xp = library(who)
    valley, curve = partial(rosenbrock, xp), partial(decays, xp)

    def timed(f: Any, expected: Any, *args: Any) -> float:
        if who == "JAX":
            f, args = package.jit(f), package.device_put(args)
            return 1e6 * checked_time(lambda: f(*args).block_until_ready(), expected)
        f = package.compile(f) if who.endswith("compiled") else f
        return 1e6 * checked_time(partial(f, *args), expected)

    def forward_over_reverse(x: Any, v: Any) -> Any:
        return package.jvp(package.grad(valley), (x,), (v,))[1]

    def forward_columns(b: Any, t: Any) -> Any:
        push = package.make_jvp(curve)(b, t)
        return np.stack([push(seed)[1] for seed in np.eye(len(b))], axis=1)

    if who == "JAX":
        jacobian, hvp = package.jacfwd(curve), forward_over_reverse
    elif who == "autograd":
        jacobian, hvp = forward_columns, package.hessian_vector_product(valley)
    else:
        jacobian, hvp = package.jacobian(curve), package.hvp(valley)
    random = np.random.default_rng(0)
    b, t, x, v = (random.random(size) for size in (5, 10_000, 1000, 1000))
    slow, fast = np.exp(-b[1] * t), np.exp(-b[3] * t)
    columns = np.stack([slow, -b[0] * t * slow, fast, -b[2] * t * fast, t**0], axis=1)
    yield "`jacobian`, 10,000 × 5", timed(jacobian, columns, b, t)
    for n in 100, 1000:
        yield f"`hessian`, {n:,}", timed(package.hessian(valley), rosen_hess(x[:n]), x[:n])
    yield "`hvp`, 1,000", timed(hvp, rosen_hess_prod(x, v), x, v)


def showing(who: str) -> Figures:
    """The first call on the lesson, imports aside, in ms"""
    mg, _ = library(who)
    (w, b), X, Y = examples(2, 100)
    J = mg.logistic.cost(mg.variable(w, "w"), mg.variable(b, "b"), X, Y)
    J.backward()
    importlib.import_module("pygraphviz")  # imports are not counted
    gradcheck, draw, explain = mg.gradcheck, mg.draw, mg.explain
    yield "`gradcheck`", 1e3 * once(lambda: gradcheck(partial(lesson, np), (w, b), X, Y))
    yield "`draw`, as SVG", 1e3 * once(lambda: draw(J)._repr_svg_())
    yield "`explain`", 1e3 * once(lambda: str(explain(J)))


def first_call(who: str) -> Figures:
    """The first compiled call on the lesson, in s"""
    package, xp = library(who)
    args, found = examples(2, 100), []
    step = (package.jit if who == "JAX" else package.compile)(
        package.value_and_grad(partial(lesson, xp))
    )
    seconds = once(lambda: found.append(np.asarray(step(*args)[1][0])))
    np.testing.assert_allclose(found[0], lesson_by_hand(*args)[0], 1e-9)
    yield "with the compiler's own start", seconds


def importing(who: str) -> Figures:
    """`import`, with bytecode cached, in ms"""
    code = f"from time import perf_counter as now; t = now(); import {who}; print(now() - t)"
    command = [sys.executable, "-c", code]
    yield "best of 8", 1e3 * min(float(subprocess.check_output(command)) for _ in range(8))


def growth(who: str) -> Figures:
    """Growth with the data and with the graph"""
    mg, _ = library(who)
    scale = 10 if "ten" in who else 1
    args = _, X, Y = examples(20, 200_000 * scale)
    step = mg.compile(mg.value_and_grad(partial(lesson, np)))
    step(*examples(20, 150_000))  # so that the compiler's own memory is not counted
    tracemalloc.start()
    step(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    seconds = checked_time(lambda: step(*args)[1][0], lesson_by_hand(*args)[0])
    yield "a call on 20 × 200,000, in ms", 1e3 * seconds
    yield "its peak memory beyond the data, in % of the data", 100 * peak / (X.nbytes + Y.nbytes)

    def pendulum(angle: Any, speed: Any = 0.0) -> Any:
        for _ in range(10 * scale):
            angle, speed = angle + 0.01 * speed, speed - 0.01 * np.sin(angle)
        return angle

    step = mg.compile(mg.grad(pendulum))
    yield "compiling a simulation of 10 steps, in s", once(lambda: step(1.0))
    np.testing.assert_allclose(step(1.0), pendulum(1 + 1e-20j).imag * 1e20, 1e-9)


TABLES = {
    descent: ["microgrid", "JAX"],
    derivatives: ["microgrid eager", "autograd", "microgrid compiled", "JAX"],
    showing: ["microgrid"],
    first_call: ["microgrid cold", "microgrid from the disk cache", "JAX"],
    importing: ["microgrid", "numpy"],
    growth: ["microgrid", "microgrid at ten times the size"],
}


def column(table: Callable[[str], Figures], who: str, cache: str) -> dict[str, float]:
    """One contender's figures, from a new process."""
    environment = os.environ | {"MICROGRID_CACHE": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", __spec__.name, "--column", table.__name__, who]
    return json.loads(subprocess.check_output(command, env=environment))


def main(names: list[str]) -> None:
    """Print the tables with these names, or all of them."""
    for table, contenders in TABLES.items():
        if names and table.__name__ not in names:
            continue
        with tempfile.TemporaryDirectory() as cache:
            columns = [column(table, who, cache) for who in contenders]
        print(f"| {table.__doc__} | {' | '.join(contenders)} |\n|---|{'--:|' * len(columns)}")
        for row in columns[0]:
            cells = (f"{c[row]:,.0f}" if c[row] >= 100 else f"{c[row]:.3g}" for c in columns)
            print(f"| {row} | {' | '.join(cells)} |")
        print(flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--column"]:
        print(json.dumps(dict(globals()[sys.argv[2]](sys.argv[3]))))
    else:
        main(sys.argv[1:])
