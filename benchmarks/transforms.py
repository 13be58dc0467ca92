"""Times per-example gradients of the lesson: `python -m benchmarks.transforms` prints a table.

Each contender has a process of its own, and its numbers are checked against derivatives written by
hand before they are timed. A tall Jacobian is in `python -m benchmarks.interfaces derivatives`.
"""

import json
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np

from . import measure
from .interfaces import Figures, examples, lesson, library

CONTENDERS = ["microgrid eager", "microgrid compiled", "JAX"]
SIZES = [(2, 100), (20, 10_000), (784, 1000), (12_288, 209)]  # features, examples


def per_example(who: str) -> Figures:
    """The µs for the gradient of each example's loss. The examples are the columns of `X`."""
    package, xp = library(who)
    each = package.vmap(package.grad(partial(lesson, xp)), in_axes=(None, 1, 1))
    for n_x, m in SIZES:
        (w, b), X, Y = args = examples(n_x, m)
        dZ = 1 / (1 + np.exp(-(w.T @ X + b))) - Y
        if who == "JAX":
            call = partial(finished, package, package.jit(each), package.device_put(args))
        else:
            call = partial(package.compile(each) if who.endswith("compiled") else each, *args)
        for found, wanted in zip(call(), [(X * dZ).T[..., None], dZ[0]], strict=True):
            np.testing.assert_allclose(found, wanted, 1e-9, 1e-9)
        yield f"{n_x:,} features, {m:,} examples", 1e6 * measure.best_time(call)


def finished(jax: Any, f: Any, args: Any) -> Any:
    """JAX returns before it has computed."""
    return jax.block_until_ready(f(*args))


def main() -> None:
    command = [sys.executable, "-m", __spec__.name]
    columns = [json.loads(subprocess.check_output([*command, who])) for who in CONTENDERS]
    print(f"| Per-example gradients, in µs | {' | '.join(CONTENDERS)} |")
    print(f"|---|{'--:|' * len(columns)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(f'{column[row]:,.1f}' for column in columns)} |")


if __name__ == "__main__":
    print(json.dumps(dict(per_example(sys.argv[1])))) if sys.argv[1:] else main()
