"""Time microgrid without compiling against the other eager libraries, and print a Markdown table.

Each contender runs the same formula, on its own arrays and in its own process. Its numbers are
checked against a central difference of the formula on plain NumPy before it is timed.
"""

import gc
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .__main__ import microseconds, row
from .case import Arrays, Function
from .contenders import OURS, Call, torch_eager
from .measure import best_time


def logistic(xp: Any, w: Any, b: Any, X: Any, Y: Any) -> Any:
    A = 1 / (1 + xp.exp(-(w.T @ X + b)))
    return -xp.mean(Y * xp.log(A) + (1 - Y) * xp.log(1 - A))


def network(xp: Any, W1: Any, b1: Any, W2: Any, b2: Any, X: Any, Y: Any) -> Any:
    E = xp.exp(xp.tanh(X @ W1 + b1) @ W2 + b2)
    return -xp.sum(Y * xp.log(E / xp.sum(E, axis=1, keepdims=True))) / len(X)


def relu_network(xp: Any, W1: Any, W2: Any, W3: Any, X: Any, Y: Any, zero: Any) -> Any:
    H = xp.maximum(xp.maximum(X @ W1, zero) @ W2, zero)
    return xp.mean((H @ W3 - Y) ** 2)


def lasso(xp: Any, w: Any, X: Any, y: Any) -> Any:
    return xp.mean((X @ w - y) ** 2) + 0.1 * xp.sum(xp.abs(w))


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def pendulum(xp: Any, angle: Any, drag: Any) -> Any:
    speed = 0.0
    for _ in range(100):
        speed = speed - 0.01 * (9.8 * xp.sin(angle) + drag * speed)
        angle = angle + 0.01 * speed
    return angle**2


def lesson(xp: Any, a: Any, b: Any, c: Any) -> Any:
    u = b * c
    v = a + u
    return 3 * v


def sum_of_products(xp: Any, a: Any, b: Any, c: Any) -> Any:
    """100,000 operations, in a graph shallow enough for a recursive backward pass."""
    total = c
    for _ in range(200):
        part = a
        for _ in range(249):
            part = part * b + c
        total = total + part * a
    return total


def examples(features: int, count: int) -> tuple[Arrays, Arrays]:
    normal = np.random.default_rng(0).normal
    X, Y = normal(size=(features, count)), 1.0 * (normal(size=(1, count)) > 0)
    return [normal(size=(features, 1)) / features, 0.1], [X, Y]


def digits() -> tuple[Arrays, Arrays]:
    rng = np.random.default_rng(0)
    params = [rng.normal(size=shape) / 8 for shape in ((64, 32), (32,), (32, 10), (10,))]
    return params, [rng.normal(size=(1797, 64)), np.eye(10)[rng.integers(10, size=1797)]]


def blank_rows() -> tuple[Arrays, Arrays]:
    """Every tenth example is all zeros, so each layer's ReLU is exactly at its kink there."""
    normal = np.random.default_rng(0).normal
    X = normal(size=(500, 32)) * (np.arange(500) % 10 > 0)[:, None]
    params = [normal(size=shape) / 6 for shape in ((32, 32), (32, 32), (32, 1))]
    return params, [X, normal(size=(500, 1)), np.zeros(1)]


def sparse_weights() -> tuple[Arrays, Arrays]:
    """Half of the weights are exactly 0."""
    normal = np.random.default_rng(0).normal
    return [normal(size=50) * (np.arange(50) % 2)], [normal(size=(200, 50)), normal(size=200)]


CASES: dict[str, tuple[Function, Callable[[], tuple[Arrays, Arrays]]]] = {
    "logistic 2x100": (logistic, partial(examples, 2, 100)),
    "logistic 30x569": (logistic, partial(examples, 30, 569)),
    "logistic 20x100,000": (logistic, partial(examples, 20, 100_000)),
    "network 64-32-10, 1,797 rows": (network, digits),
    "ReLU network with exact zeros": (relu_network, blank_rows),
    "L1 penalty with exact zeros": (lasso, sparse_weights),
    "Rosenbrock 1,000": (rosenbrock, lambda: ([np.linspace(-1, 1, 1000)], [])),
    "pendulum, 100 steps": (pendulum, lambda: ([1.0, 0.1], [])),
    "nodes: the lesson's graph": (lesson, lambda: ([5.0, 3.0, 2.0], [])),
    "nodes: 100,000": (sum_of_products, lambda: ([0.3, 0.9, 0.2], [])),
}


def with_microgrid(f: Function, params: Arrays, data: Arrays) -> Call:
    import microgrid as mg

    return partial(mg.value_and_grad(partial(f, np), range(len(params))), *params, *data)


def with_autograd(f: Function, params: Arrays, data: Arrays) -> Call:
    import autograd.numpy

    step = autograd.value_and_grad(lambda params: f(autograd.numpy, *params, *data))
    if len(params) > 1:
        return partial(step, tuple(params))
    return partial(autograd.value_and_grad(partial(f, autograd.numpy)), *params, *data)


def with_pytorch(f: Function, params: Arrays, data: Arrays) -> Call:
    import torch

    return torch_eager(partial(f, torch), list(map(np.asarray, params)), data)


def with_mygrad(f: Function, params: Arrays, data: Arrays) -> Call:
    import mygrad

    mygrad.turn_memory_guarding_off()
    tensors = [mygrad.tensor(each, constant=True) for each in data]
    return by_hand(mygrad.tensor, "data", partial(f, mygrad), params, tensors)


def with_nodes(f: Function, params: Arrays, data: Arrays) -> Call:
    import microgrid as mg

    return by_hand(mg.variable, "value", partial(f, np), params, data)


def with_micrograd(f: Function, params: Arrays, data: Arrays) -> Call:
    from micrograd.engine import Value

    return by_hand(Value, "data", partial(f, None), params, data)


def by_hand(leaf: Function, value: str, f: Function, params: Arrays, data: Arrays) -> Call:
    """Make the leaves, build the graph, call `backward`, and read the value and the gradients."""

    def call() -> Any:
        gc.enable()  # timeit switches it off, and a graph with cycles would never be freed
        leaves = list(map(leaf, params))
        result = f(*leaves, *data)
        result.backward()
        return getattr(result, value), [each.grad for each in leaves]

    return call


# How each contender differentiates a function, and how it builds a graph of scalar nodes.
CONTENDERS: dict[str, tuple[Function | None, Function | None]] = {
    OURS: (with_microgrid, with_nodes),
    "autograd": (with_autograd, None),
    "pytorch": (with_pytorch, None),
    "mygrad": (with_mygrad, None),
    "micrograd": (None, with_micrograd),
}


def check(result: Any, f: Function, params: Arrays, data: Arrays) -> None:
    """Raise unless the value, and the slope along a random direction, are right."""
    rng = np.random.default_rng(1)
    direction = [rng.normal(size=np.shape(each))[()] for each in params]

    def at(step: float) -> Any:
        return f(np, *(x + step * d for x, d in zip(params, direction, strict=True)), *data)

    gradients = result[1] if isinstance(result[1], tuple | list) else [result[1]]
    slope = sum(np.vdot(np.asarray(g), d) for g, d in zip(gradients, direction, strict=True))
    np.testing.assert_allclose(float(result[0]), at(0), rtol=1e-12)
    # Unlike a complex step, a central difference gives the mean of the two sides of a kink.
    rounding = 1e-8 * abs(at(0))  # of the values, over the step
    np.testing.assert_allclose(slope, (at(1e-7) - at(-1e-7)) / 2e-7, 1e-6, rounding)


def measure(contender: str) -> dict[str, float]:
    """The seconds for one call, on each case that the contender can run."""
    times = {}
    for case, (f, inputs) in CASES.items():
        prepare = CONTENDERS[contender][case.startswith("nodes")]
        if prepare is not None:
            params, data = inputs()
            call = prepare(f, params, data)
            check(call(), f, params, data)
            times[case] = best_time(call)
    return times


def main() -> None:
    command = [sys.executable, "-m", "benchmarks.eager"]
    times = {name: json.loads(subprocess.check_output([*command, name])) for name in CONTENDERS}
    print(row("case", *(f"{name} (µs)" for name in times), f"fastest peer / {OURS}"))
    print(row("---", *["--:"] * (len(times) + 1)))
    for case in CASES:
        found = {name: each[case] for name, each in times.items() if case in each}
        cells = [microseconds(found[name]) if name in found else "" for name in times]
        ours = found.pop(OURS)
        print(row(case, *cells, f"{min(found.values()) / ours:.2f}x"))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        main()
