"""Logistic regression on two Dask workers: data beyond their memory, a worker killed, and speed.

Run `python -m benchmarks.cluster`, on Linux. It takes about a minute. The cluster is a
`LocalCluster` of two processes with one thread each, the data is float64, and each answer is
checked against NumPy. tests/compiler/test_cluster.py repeats the first two parts.

1. The workers train on four times their memory, made on demand in chunks of 16 MB.
2. One gets `SIGKILL` halfway through a step, and the result must be that of an undisturbed run.
3. One cost and gradient on persisted data is timed against two forms written in `dask.array`. Each
   time is the best of 5 calls, at the better of 2 and 8 chunks. `map_blocks` comes closest, since
   it too runs one task for each chunk, and pays the same to schedule it.
"""

import logging
import os
import signal
import tempfile
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import microgrid as mg

WORKERS = 2
MEMORY_LIMIT = 400_000_000  # bytes for each worker
FEATURES, WIDTH = 32, 62_500  # of a chunk that is made on demand
CHUNK_BYTES = 8 * FEATURES * WIDTH
LEARNING_RATE = 4.0
TOLERANCE = 1e-10
TIMED_SHAPES = [(8, 8_000_000), (32, 2_000_000), (128, 500_000)]
TIMED_CHUNKS = [2, 8]


@contextmanager
def cluster(memory_limit: int | None = MEMORY_LIMIT) -> Iterator[Client]:
    """Worker processes with one thread each, which only this machine can reach."""
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"temporary-directory": folder}),
        # Dask's setting has every large temporary paged in anew, which slows NumPy's contenders.
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            processes=True,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            # With no dashboard, the scheduler still serves its health page, by default on 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def cost(params: Any, X: Any, Y: Any) -> Any:
    w, b = params
    A = 1 / (1 + np.exp(-(w.T @ X + b)))
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def features(index: int, shape: tuple[int, int] = (FEATURES, WIDTH)) -> np.ndarray:
    X = np.random.default_rng(index).random(shape)
    X -= 0.5
    return X


def labels(X: np.ndarray) -> np.ndarray:
    return (X[:1] + 0.5 * X[1:2] > 0.1).astype(float)


def examples(chunks: int, load: Any = features, shape: Any = (FEATURES, WIDTH)) -> tuple[Any, Any]:
    """`X` and `Y` as Dask arrays, whose chunks are made afresh whenever they are needed."""
    meta, widths = np.empty((0, 0)), (shape[1],) * chunks
    X = da.map_blocks(
        lambda block_id: load(block_id[1], shape), chunks=((shape[0],), widths), meta=meta
    )
    return X, X.map_blocks(labels, chunks=((1,), widths), meta=meta)


def sums(w: np.ndarray, b: float, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The loss, `db` and `dw`, summed over one chunk, by hand in NumPy with few temporaries."""
    z, y = w[:, 0] @ X, Y[0]
    z += b
    a = np.negative(z)
    np.exp(a, out=a)
    a += 1
    loss = z.sum() - y @ z
    loss += np.log(a, out=z).sum()
    dz = np.subtract(np.reciprocal(a, out=a), y, out=a)
    return np.concatenate([[loss, dz.sum()], X @ dz])


def train(X: Any, Y: Any, steps: int) -> np.ndarray:
    """The cost before each step, and then the final `b` and `w`."""
    zeros = np.zeros((FEATURES, 1)), 0.0
    descent = mg.gradient_descent(cost, zeros, X, Y, learning_rate=LEARNING_RATE, steps=steps)
    w, b = descent.params
    return np.concatenate([descent.costs, [b], w[:, 0]])


def train_by_hand(chunks: int, steps: int) -> np.ndarray:
    """What `train` should give, from a loop that uses neither microgrid nor Dask."""
    params, costs = np.zeros(1 + FEATURES), []
    for _ in range(steps):
        blocks = map(features, range(chunks))
        means = sum(sums(params[1:, None], params[0], X, labels(X)) for X in blocks)
        means /= chunks * WIDTH
        costs.append(means[0])
        params -= LEARNING_RATE * means[1:]
    return np.concatenate([costs, params])


def peak_memory() -> int:
    """The most bytes this process has held. `ru_maxrss` would count its parent's too."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def beyond_memory(client: Client, steps: int) -> dict[str, Any]:
    """Train on four times as many bytes as all the workers may hold."""
    chunks = 4 * WORKERS * MEMORY_LIMIT // CHUNK_BYTES
    X, Y = examples(chunks)
    before, started = client.run(os.getpid), timeit.default_timer()
    found = train(X, Y, steps)
    return {
        "seconds": timeit.default_timer() - started,
        "bytes": X.nbytes,
        "peaks": list(client.run(peak_memory).values()),
        "restarted": client.run(os.getpid) != before,
        "error": np.max(np.abs(found - train_by_hand(chunks, steps))),
    }


def fatal_features(log: Path, chunk: int, visit: int, index: int, shape: Any) -> np.ndarray:
    """`features`, but the worker that makes `chunk` for the `visit`-th time is killed."""
    if index == chunk:
        with log.open("a") as file:
            print(os.getpid(), file=file)
        if len(log.read_text().split()) == visit:
            os.kill(os.getpid(), signal.SIGKILL)
    return features(index, shape)


def worker_killed(client: Client, steps: int, chunks: int = 16) -> dict[str, Any]:
    """Train twice. The second time, a worker dies at the middle chunk of the middle step."""
    calm = train(*examples(chunks), steps)
    before, step = set(client.run(os.getpid).values()), steps // 2 + 1
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "visits")
        found = train(*examples(chunks, partial(fatal_features, log, chunks // 2, step)), steps)
        visitors = [int(pid) for pid in log.read_text().split()]
    return {
        "step": step,
        "visits": len(visitors),  # one for each step, and one that was cut short
        "victim": visitors[step - 1],
        "lost": before - set(client.run(os.getpid).values()),
        "change": np.max(np.abs(found - calm)),
        "error": np.max(np.abs(found - train_by_hand(chunks, steps))),
    }


def with_microgrid(step: Any, w: np.ndarray, b: float, X: Any, Y: Any) -> np.ndarray:
    J, (dw, db) = step((w, b), X, Y)
    return np.concatenate([[J, db], dw[:, 0]])


def with_arrays(w: np.ndarray, b: float, X: Any, Y: Any) -> np.ndarray:
    """The gradient as array expressions, computed together so that they share their work."""
    Z = da.dot(w[:, 0], X) + b
    E = 1 + da.exp(-Z)
    dZ = 1 / E - Y[0]
    J, db, dw = dask.compute(((1 - Y[0]) * Z + da.log(E)).sum(), dZ.sum(), da.dot(X, dZ))
    return np.concatenate([[J, db], dw]) / X.shape[1]


def with_blocks(w: np.ndarray, b: float, X: Any, Y: Any) -> np.ndarray:
    """The gradient as one NumPy task for each chunk, which is the least that Dask can schedule."""
    parts = da.map_blocks(
        lambda X, Y: sums(w, b, X, Y)[:, None],
        X,
        Y,
        chunks=(len(w) + 2, 1),
        meta=np.empty((0, 0)),
    )
    return parts.compute(optimize_graph=False).sum(axis=1) / X.shape[1]


def step_times(client: Client, n_x: int, m: int) -> list[float]:
    """The seconds for microgrid, array expressions and `map_blocks`, each at its best chunking."""
    step = mg.compile(mg.value_and_grad(cost))
    contenders = [partial(with_microgrid, step), with_arrays, with_blocks]
    best, random = [np.inf] * len(contenders), np.random.default_rng(0)
    for chunks in TIMED_CHUNKS:
        shape = n_x, m // chunks
        X, Y = client.persist(examples(chunks, shape=shape))
        wait([X, Y])
        w = random.standard_normal((n_x, 1))
        blocks = (features(index, shape) for index in range(chunks))
        expected = sum(sums(w, 0.1, block, labels(block)) for block in blocks) / X.shape[1]
        for at, contender in enumerate(contenders):
            np.testing.assert_allclose(contender(w, 0.1, X, Y), expected, rtol=0, atol=TOLERANCE)
            for _ in range(5):  # with new weights each time, so that Dask can reuse no result
                call = partial(contender, random.standard_normal((n_x, 1)), 0.1, X, Y)
                best[at] = min(best[at], timeit.timeit(call, number=1))
        del X, Y, call
    return best


def main() -> None:
    with cluster() as client:
        run = beyond_memory(client, steps := 3)
        assert run["error"] < TOLERANCE and not run["restarted"], run
        peaks = " and ".join(f"{peak / 1e6:.0f} MB" for peak in run["peaks"])
        print(
            f"Beyond memory: {steps} steps on {run['bytes'] / 1e9:.1f} GB took "
            f"{run['seconds']:.1f} s. The workers, limited to {MEMORY_LIMIT / 1e6:.0f} MB each, "
            f"peaked at {peaks}. The answer is within {run['error']:.0e} of NumPy's.\n"
        )
        run = worker_killed(client, steps := 6)
        assert run["error"] < TOLERANCE and run["lost"] == {run["victim"]}, run
        print(
            f"A worker killed in step {run['step']} of {steps}: the answer changed by "
            f"{run['change']:.0e}, and is within {run['error']:.0e} of NumPy's.\n"
        )
    print("| features × examples | microgrid | array expressions | `map_blocks` |")
    print("|---|---|---|---|")
    with cluster(memory_limit=None) as client:
        for n_x, m in TIMED_SHAPES:
            ours, *others = step_times(client, n_x, m)
            cells = " | ".join(f"{1e3 * each:.0f} ms ({each / ours:.1f}×)" for each in others)
            print(f"| {n_x} × {m:,} | {1e3 * ours:.0f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
