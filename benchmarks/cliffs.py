"""Programs on which a compiler could lose: 1,000 compiled calls against 1,000 eager ones.

`python -m benchmarks.cliffs` prints the processor time of each, and their ratio, which should never
be over 1.2. The longest compiled call, which holds the first build, is left out.
The cache starts empty. Compiled and eager calls take turns, so that a busy moment falls on both,
and their results must agree.
"""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import microgrid as mg

CALLS = 1000

random = np.random.default_rng(0)
X, y, w = random.normal(size=(6400, 20)), random.normal(size=6400), random.normal(size=20) / 5
SIZES = random.integers(20, 2000, CALLS).tolist()
state, counter, buffer = SimpleNamespace(random=random), SimpleNamespace(step=0), X[:64].copy()


def cost(w: Any, X: Any, y: Any) -> Any:
    return np.mean((np.tanh(X @ w) - y) ** 2) + 0.01 * np.sum(w**2)


def minibatch(w: Any, i: int) -> Any:
    start = i % 100 * 64
    return cost(w, X[start : start + 64], y[start : start + 64])


def dropout(w: Any, X: Any, y: Any) -> Any:
    return cost(w, X * (state.random.random(X.shape) < 0.9), y)


def random_rows(w: Any) -> Any:
    kept = state.random.random(500) < 0.5
    return cost(w, X[:500][kept], y[:500][kept])


def counts(w: Any) -> Any:
    counter.step += 1
    return cost(w, X[:500], y[:500]) / counter.step


def reads_a_counter(w: Any, X: Any, y: Any) -> Any:
    return cost(w, X, y) / (1 + counter.step)


def halves(w: Any, scale: float) -> Any:
    w = w * scale
    while np.sum(w**2) > 1:
        w = w / 2
    return cost(w, X[:100], y[:100])


def smooth(w: Any, series: Any) -> Any:
    level = 0.0
    for value in series:
        level = np.tanh(w[0] * level + value)
    return level


def layers(w: Any, depth: int) -> Any:
    for _ in range(depth):
        w = np.tanh(w) * 1.1
    return np.sum(w)


def refill(i: int) -> tuple[Any, ...]:
    buffer[:] = X[i : i + 64]
    return (w,)


def set_counter(i: int) -> tuple[Any, ...]:
    counter.step = i
    return w, X[:100], y[:100]


# Each function, and its arguments in call number i.
PROGRAMS: dict[str, tuple[Callable[..., Any], Callable[[int], tuple[Any, ...]]]] = {
    "an unused counter": (lambda w, i: cost(w, X[:64], y[:64]), lambda i: (w, i)),
    "a decay by the counter": (lambda w, i: np.sum(w**2) * 0.99**i / (1 + i), lambda i: (w, i)),
    "a minibatch by the counter": (minibatch, lambda i: (w, i)),
    "a parameter by the counter": (lambda w, i: np.sum(w * w[i % 20]), lambda i: (w, i)),
    "a depth that changes": (layers, lambda i: (w, 1 + SIZES[i] % 40)),
    "a counter that it advances": (counts, lambda i: (w,)),
    "a counter that it reads": (reads_a_counter, set_counter),
    "a buffer that is refilled": (lambda w: cost(w, buffer, y[:64]), refill),
    "dropout, 20 rows": (dropout, lambda i: (w, X[:20], y[:20])),
    "dropout, 300 rows": (dropout, lambda i: (w, X[:300], y[:300])),
    "dropout, 3,000 rows": (dropout, lambda i: (w, X[:3000], y[:3000])),
    "a random scalar": (lambda w: np.sum(w**2) * state.random.random(), lambda i: (w,)),
    "rows drawn at random": (random_rows, lambda i: (w,)),
    "a new size each call": (cost, lambda i: (w, X[: SIZES[i]], y[: SIZES[i]])),
    "ten sizes in turn": (cost, lambda i: (w, X[: SIZES[i % 10]], y[: SIZES[i % 10]])),
    "dropout, a new size each call": (dropout, lambda i: (w, X[: SIZES[i]], y[: SIZES[i]])),
    "a series that grows": (smooth, lambda i: (w, y[: 20 + i // 10])),
    "a mask that changes": (lambda w, y: np.sum(y[y > w[0]] * w[1]), lambda i: (w, y[i : i + 500])),
    "a loop on a value": (halves, lambda i: (w, 1.01 ** SIZES[i])),
    "an overflow in every tenth call": (
        lambda w: np.sum(np.exp(X[:500] @ w)),
        lambda i: (w * (1e4 if i % 10 == 9 else 1),),
    ),
}


def measure(f: Callable[..., Any], arguments: Callable[[int], tuple[Any, ...]]) -> list[float]:
    """The seconds of the compiled calls but the longest, and of the eager calls."""
    functions = mg.compile(mg.value_and_grad(f)), mg.value_and_grad(f)
    seconds = np.zeros((2, CALLS))
    for first in range(0, CALLS, 50):
        results = []
        for side, function in enumerate(functions):
            state.random, counter.step = np.random.default_rng(first), first
            for i in range(first, first + 50):
                args, start = arguments(i), time.process_time()
                results.append(function(*args)[1])
                seconds[side, i] = time.process_time() - start
        np.testing.assert_allclose(results[:50], results[50:], rtol=1e-8, atol=1e-12)
    return [seconds[0].sum() - seconds[0].max(), seconds[1].sum()]


def main() -> None:
    """Print the table, of all programs or of those whose names hold a word that is given."""
    warnings.simplefilter("ignore", mg.NonFiniteWarning)
    print("| program | compiled, ms | eager, ms | ratio |\n|---|--:|--:|--:|")
    for name, program in PROGRAMS.items():
        if all(word in name for word in sys.argv[1:]):
            ours, eager = measure(*program)
            print(f"| {name} | {ours * 1e3:,.0f} | {eager * 1e3:,.0f} | {ours / eager:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["MICROGRID_CACHE"]:
        main()
