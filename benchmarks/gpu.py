"""Cost and gradient on a GPU: microgrid against JAX, PyTorch and hand-written CuPy.

    python -m benchmarks.gpu [--only NAME] [--shrink N]

It needs CuPy and a card, and leaves out a peer that is not installed. Each contender has a process
of its own, and makes the same float32 data on the card. Its time is the median of 30 calls that
each wait for the result, and its gradient is checked against one worked out in float64.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

CALLS, WARM_UP = 30, 3
CLASSES = 10
WRONG_ABOVE = 1e-2  # of the gradient's largest entry. JAX multiplies matrices with only 11 bits
PATIENCE = 600  # seconds for one contender to run all the cases
CASES = [
    ("logistic", 30, 569),
    ("logistic", 20, 50_000_000),
    ("logistic", 784, 1_000_000),
    ("logistic", 12_288, 50_000),
    ("softmax", 20, 10_000_000),
    ("softmax", 784, 1_000_000),
    ("poisson", 20, 50_000_000),
    ("robust", 20, 50_000_000),
]


# The models as a user of microgrid writes them. `X` has shape (n_x, m).


def logistic(W, b, X, Y):
    A = 1 / (1 + np.exp(-(W @ X + b)))
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def softmax(W, b, X, Y):
    E = np.exp(W @ X + b)
    return -np.sum(Y * np.log(E / np.sum(E, axis=0))) / X.shape[1]


def poisson(W, b, X, Y):
    Z = W @ X + b
    return np.mean(np.exp(Z) - Y * Z)


def robust(W, b, X, Y):
    size = np.abs(W @ X + b - Y)
    return np.mean(np.where(size < 1, size**2 / 2, size - 0.5))


MODELS = {each.__name__: each for each in (logistic, softmax, poisson, robust)}


def problem(xp, name, n_x, m):
    """`W`, `b`, `X` and `Y`, as arrays of `xp`."""
    random, rows = xp.random.default_rng(0), CLASSES if name == "softmax" else 1
    W = random.standard_normal((rows, n_x), dtype=np.float32) / n_x**0.5
    X = random.standard_normal((n_x, m), dtype=np.float32)
    Y = (3 * random.random((1, m), dtype=np.float32)).astype(np.int32)
    if name == "softmax":
        Y = xp.arange(rows)[:, None] == Y
    elif name == "logistic":
        Y = Y > 0
    return W, xp.full((rows, 1), 0.1, np.float32), X, Y.astype(np.float32)


# The peers get each loss in its stable form, as a function of Z.


def losses(xp, softplus, log_softmax):
    def huber(Z, Y):
        size = abs(Z - Y)
        return xp.where(size < 1, size**2 / 2, size - 0.5)

    return {
        "logistic": lambda Z, Y: softplus(Z) - Y * Z,
        "softmax": lambda Z, Y: -Y * log_softmax(Z),
        "poisson": lambda Z, Y: xp.exp(Z) - Y * Z,
        "robust": huber,
    }


def by_hand(xp, name, W, b, X, Y):
    Z, m = W @ X + b, X.shape[1]
    if name == "logistic":
        loss, dZ = xp.logaddexp(0, Z) - Y * Z, 1 / (1 + xp.exp(-Z)) - Y
    elif name == "softmax":
        Z -= Z.max(axis=0)
        E = xp.exp(Z)
        total = E.sum(axis=0)
        loss, dZ = Y * (xp.log(total) - Z), E / total - Y
    elif name == "poisson":
        E = xp.exp(Z)
        loss, dZ = E - Y * Z, E - Y
    else:
        error = Z - Y
        dZ = xp.clip(error, -1, 1)
        loss = dZ * (error - dZ / 2)
    return loss.sum() / m, (dZ @ X.T / m, dZ.sum(axis=1, keepdims=True) / m)


# Each contender takes CuPy's arrays, and gives a call that waits and returns dW.


def waiting(cupy, step, args):
    def call():
        _, (dW, _) = step(*args)
        cupy.cuda.get_current_stream().synchronize()
        return dW

    return call


def microgrid_compiled(cupy, name, args):
    import microgrid as mg

    return waiting(cupy, mg.compile(mg.value_and_grad(MODELS[name], (0, 1))), args)


def microgrid_eager(cupy, name, args):
    import microgrid as mg

    return waiting(cupy, mg.value_and_grad(MODELS[name], (0, 1)), args)


def cupy_by_hand(cupy, name, args):
    return waiting(cupy, by_hand, (cupy, name, *args))


def jax_jit(cupy, name, args):
    import jax

    loss = losses(jax.numpy, jax.nn.softplus, lambda Z: jax.nn.log_softmax(Z, 0))[name]
    step = jax.jit(
        jax.value_and_grad(lambda W, b, X, Y: loss(W @ X + b, Y).sum() / X.shape[1], (0, 1))
    )
    args = [jax.numpy.from_dlpack(each) for each in args]
    return lambda: jax.block_until_ready(step(*args))[1][0]


def torch_eager(cupy, name, args, prepare=lambda cost: cost):
    import torch

    loss = losses(torch, torch.nn.functional.softplus, lambda Z: torch.log_softmax(Z, 0))[name]
    cost = prepare(lambda W, b, X, Y: loss(W @ X + b, Y).sum() / X.shape[1])
    W, b, X, Y = map(torch.from_dlpack, args)
    params = W.requires_grad_(), b.requires_grad_()

    def call():
        dW, _ = torch.autograd.grad(cost(*params, X, Y), params)
        torch.cuda.synchronize()
        return dW

    return call


def torch_compiled(cupy, name, args):
    import torch

    torch.compiler.reset()
    return torch_eager(cupy, name, args, lambda cost: torch.compile(cost, dynamic=False))


def copy_of_x(cupy, name, args):
    X, copy = args[2], cupy.empty_like(args[2])

    def call():
        cupy.copyto(copy, X)
        cupy.cuda.get_current_stream().synchronize()

    return call


# By title: the package that it needs, and the contender.
OURS = {"mg.compile": ("cupy", microgrid_compiled), "microgrid eager": ("cupy", microgrid_eager)}
PEERS = {
    "CuPy by hand": ("cupy", cupy_by_hand),
    "jax.jit": ("jax", jax_jit),
    "PyTorch": ("torch", torch_eager),
    "torch.compile": ("torch", torch_compiled),
}
ONE_READ = "one read of X"  # half of the time of a copy
CONTENDERS = {**OURS, **PEERS, ONE_READ: ("cupy", copy_of_x)}


def measure(cupy, title, name, n_x, m):
    """Microseconds for a call, and the error in its gradient."""
    args = problem(cupy, name, n_x, m)
    _, (expected, _) = by_hand(cupy, name, *(each.astype(np.float64) for each in args))
    expected = cupy.asnumpy(expected)  # which also waits for the data
    cupy.get_default_memory_pool().free_all_blocks()
    call, seconds = CONTENDERS[title][1](cupy, name, args), []
    for _ in range(WARM_UP + CALLS):
        start = time.perf_counter()
        dW = call()
        seconds.append(time.perf_counter() - start)
    microseconds = 1e6 * statistics.median(seconds[WARM_UP:])
    if title == ONE_READ:
        return microseconds / 2, 0.0
    return microseconds, float(abs(np.array(dW.tolist()) - expected).max() / abs(expected).max())


def serve(title, cases):
    """In a contender's own process: print a line for each case that it can run."""
    import cupy

    for number, case in enumerate(cases):
        try:
            print(f"result {json.dumps([number, *measure(cupy, title, *case)])}", flush=True)
        except Exception as error:
            print(f"{title} failed on {case}: {type(error).__name__}: {error}", file=sys.stderr)


def results_of(title):
    """A contender's time and error, by the number of the case."""
    if importlib.util.find_spec(CONTENDERS[title][0]) is None:
        return {}
    print(f"Timing {title}...", file=sys.stderr)
    command = [sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--serve", title]
    settings = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # CuPy holds the data
    try:
        output = subprocess.run(command, env=settings, stdout=subprocess.PIPE, timeout=PATIENCE)
    except subprocess.TimeoutExpired as late:
        output = late
    lines = (output.stdout or b"").decode().splitlines()
    rows = [json.loads(line.removeprefix("result")) for line in lines if line.startswith("result")]
    return {number: (microseconds, error) for number, microseconds, error in rows}


def table(cases, results):
    """Markdown. A wrong answer's time is marked, and counts in no ratio."""
    titles = ["model", "n_x × m", *CONTENDERS, "fastest peer / ours", "ours / one read", "target"]
    lines = [titles, ["---", "---", *["--:"] * (len(titles) - 2)]]
    for number, (name, n_x, m) in enumerate(cases):
        found = {title: each[number] for title, each in results.items() if number in each}
        right = {title: taken for title, (taken, error) in found.items() if error <= WRONG_ABOVE}
        cells = [
            f"{found[title][0]:,.0f}{' (wrong)' * (title not in right)}" if title in found else ""
            for title in CONTENDERS
        ]
        ours = right.get("mg.compile", np.nan)
        lead = min((right[title] for title in PEERS if title in right), default=np.nan) / ours
        reads = ours / right.get(ONE_READ, np.nan)
        verdict = "met" if lead >= 2 or reads <= 1.2 else "missed"
        lines.append([name, f"{n_x:,} × {m:,}", *cells, f"{lead:.2f}", f"{reads:.2f}", verdict])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=MODELS, help="one model")
    parser.add_argument("--shrink", type=int, default=1, help="divide the examples by this")
    parser.add_argument("--serve", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = [
        (name, n_x, max(m // options.shrink, 2))
        for name, n_x, m in CASES
        if options.only in (None, name)
    ]
    if options.serve:
        return serve(options.serve, cases)
    try:
        import cupy

        card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except Exception as error:
        sys.exit(f"This needs CuPy and an NVIDIA card ({type(error).__name__}: {error}).")
    results = {title: results_of(title) for title in CONTENDERS}
    print(f"{card}, CuPy {cupy.__version__}, float32, in µs.")
    print("The target is twice the fastest peer, or within 1.2 times one read.\n")
    print(table(cases, results))


if __name__ == "__main__":
    main()
