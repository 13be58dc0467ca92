"""What each kind of effect costs under `mg.compile`, on a network with 20,000 rows.

`python -m benchmarks.effects` prints the time of one value and gradient, compiled and not, and the
compiled time as a multiple of the pure function's. Each gradient is checked against the plain one.
"""

import functools
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

import microgrid as mg

from .measure import best_time

ROWS, FEATURES, HIDDEN, CLASSES = 20_000, 10, 16, 3
ROUNDS = 3  # the kinds take turns, so that a busy moment does not fall on one alone

log = logging.getLogger(__name__)
state = SimpleNamespace(random=np.random.default_rng(0))


def pure(p: Any, X: Any, Y: Any) -> Any:
    E = np.exp(np.tanh(X @ p["W1"] + p["b1"]) @ p["W2"] + p["b2"])
    return -np.sum(Y * np.log(E / np.sum(E, axis=1, keepdims=True))) / len(X)


def logs(p: Any, X: Any, Y: Any) -> Any:
    log.debug("%d rows", len(X))
    return pure(p, X, Y)


def logs_the_cost(p: Any, X: Any, Y: Any) -> Any:
    J = pure(p, X, Y)
    log.debug(f"cost {J:.4f}")
    return J


def branches_on_the_cost(p: Any, X: Any, Y: Any) -> Any:
    J = pure(p, X, Y)
    if not np.isfinite(J):
        print("diverged")
    return J


def keeps_nodes(p: Any, X: Any, Y: Any) -> Any:
    state.params, state.cost = p, pure(p, X, Y)
    return state.cost


def draws(p: Any, X: Any, Y: Any) -> Any:
    return pure(p, X, Y) * state.random.uniform(1, 2)


def tries(p: Any, X: Any, Y: Any) -> Any:
    try:
        return pure(p, X, Y)
    except ValueError:
        return pure(p, X.T, Y.T)


@functools.lru_cache
def decay(rows: int) -> float:
    return 1 / rows


def caches(p: Any, X: Any, Y: Any) -> Any:
    return pure(p, X, Y) + decay(len(X)) * np.sum(p["W2"] ** 2)


def uses_pandas(p: Any, frame: Any, Y: Any) -> Any:
    return pure(p, frame.astype(float).to_numpy(), Y)


def converts(p: Any, X: Any, Y: Any) -> Any:
    return pure(p, np.asarray(X), np.asarray(Y))


def looks_up(p: Any, X: Any, labels: Any) -> Any:
    return pure(p, X, np.eye(CLASSES)[labels])


def tests_identity(p: Any, X: Any, Y: Any, xp: Any = np) -> Any:
    return pure(p, X, Y) if xp is np else None


def cases() -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    """Each kind of function, with its arguments."""
    random = np.random.default_rng(0)
    shapes = {"W1": (FEATURES, HIDDEN), "b1": HIDDEN, "W2": (HIDDEN, CLASSES), "b2": CLASSES}
    p = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    X, labels = random.normal(size=(ROWS, FEATURES)), random.integers(CLASSES, size=ROWS)
    usual = p, X, np.eye(CLASSES)[labels]
    return {
        "pure": (pure, usual),
        "log.debug": (logs, usual),
        "log.debug of the cost": (logs_the_cost, usual),
        "if not np.isfinite(J): print": (branches_on_the_cost, usual),
        "self.params = p": (keeps_nodes, usual),
        "a random draw": (draws, usual),
        "try": (tries, usual),
        "an lru_cache helper": (caches, usual),
        "pandas' methods": (uses_pandas, (p, pd.DataFrame(X), usual[2])),
        "np.asarray(X)": (converts, usual),
        "np.eye(k)[labels]": (looks_up, (p, X, labels)),
        "xp is np": (tests_identity, usual),
    }


def main() -> None:
    """Print the table."""
    calls = {}
    for name, (f, args) in cases().items():
        plain = mg.value_and_grad(f)
        calls[name] = [functools.partial(each, *args) for each in (mg.compile(plain), plain)]
        for _ in range(3):  # a program may be built on each of the first two
            gradients = []
            for call in calls[name]:
                state.random = np.random.default_rng(_)
                gradients.append(call()[1]["W1"])
            np.testing.assert_allclose(*gradients, rtol=1e-9, atol=1e-14)
    rounds = [{name: best_time(calls[name][0]) for name in calls} for _ in range(ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in calls}
    print("| function | compiled, µs | times the pure one | uncompiled, µs |\n|---|--:|--:|--:|")
    for name, seconds in best.items():
        ratio, eager = seconds / best["pure"], best_time(calls[name][1])
        print(f"| {name} | {seconds * 1e6:,.0f} | {ratio:.2f} | {eager * 1e6:,.0f} |")


if __name__ == "__main__":
    main()
