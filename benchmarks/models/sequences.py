"""Loops over time, and a Gaussian process.

Each loop is written once, around a `scan`. For microgrid that is a plain `for`, and for JAX it is
`lax.scan`, with whichever unrolling is fastest.
"""

from functools import partial

import numpy as np

from ..case import Case, Model


def for_loop(step, state, *series):
    for row in zip(*series, strict=True):
        state = step(state, *row)
    return state


def lax_scan(unroll, step, state, *series):
    from jax import lax

    return lax.scan(lambda state, row: (step(state, *row), None), state, series, unroll=unroll)[0]


def loop_model(cost, inputs, unrollings=(1, 4)):
    forms = [partial(cost, scan=partial(lax_scan, unroll)) for unroll in unrollings]
    return Model(cost.__name__, inputs, cost, {"jax": forms, "reference": forms[:1]})


def garch(p, returns, xp=np, scan=for_loop):
    """GARCH(1, 1): a recursion on one number."""
    omega, a, b = xp.exp(p[1]), p[2], p[3]

    def step(state, e):
        variance, cost = state
        return omega + a * e**2 + b * variance, cost + 0.5 * (xp.log(variance) + e**2 / variance)

    return scan(step, (xp.var(returns), 0.0), returns - p[0])[1]


def garch_inputs(rng, steps):
    return [[0.01, -2.0, 0.1, 0.8]], [rng.normal(size=steps)]


def hmm(p, ys, xp=np, scan=for_loop):
    """The scaled forward algorithm, with four states and Gaussian emissions."""
    A = xp.exp(p[:16].reshape(4, 4))
    A, scale = A / xp.sum(A, axis=1, keepdims=True), xp.exp(p[20:])

    def step(state, emission):
        alpha = (state[0] @ A) * emission
        total = xp.sum(alpha)
        return alpha / total, state[1] - xp.log(total)

    emissions = xp.exp(-0.5 * ((ys[:, None] - p[16:20]) / scale) ** 2) / scale
    return scan(step, (xp.ones(4) / 4, 0.0), emissions)[1]


def hmm_inputs(rng, steps):
    return [0.5 * rng.normal(size=24)], [rng.normal(size=steps)]


def kalman(p, ys, xp=np, scan=for_loop):
    """A Kalman filter's likelihood, with four states of which two are seen."""
    F, H = xp.eye(4) + 0.1 * p[:16].reshape(4, 4), xp.eye(4)[:2]
    Q, R = xp.diag(xp.exp(p[16:20])), xp.diag(xp.exp(p[20:]))

    def step(state, y):
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        v, S = y - H @ x, H @ P @ H.T + R
        precision = xp.linalg.inv(S)
        K = P @ H.T @ precision
        cost = 0.5 * (xp.linalg.slogdet(S)[1] + v @ precision @ v)
        return x + K @ v, P - K @ H @ P, state[2] + cost

    return scan(step, (xp.zeros(4), xp.eye(4), 0.0), ys)[2]


def kalman_inputs(rng, steps):
    return [0.1 * rng.normal(size=22)], [rng.normal(size=(steps, 2)).cumsum(0)]


def rk4(p, seen, xp=np, scan=for_loop):
    """Predators and prey by Runge-Kutta, with ten steps between observations."""
    h = 0.01

    def f(u):
        return xp.stack([p[0] * u[0] - p[1] * u[0] * u[1], p[2] * u[0] * u[1] - p[3] * u[1]])

    def step(u, _):
        k1 = f(u)
        k2 = f(u + h / 2 * k1)
        k3 = f(u + h / 2 * k2)
        return u + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(u + h * k3))

    def observe(state, y):
        u = scan(step, state[0], np.arange(10))
        return u, state[1] + xp.sum((u - y) ** 2)

    return scan(observe, (p[4:], 0.0), seen)[1]


def rk4_inputs(rng, steps):
    return [[1.5, 1.0, 1.0, 3.0, 1.0, 1.0]], [1 + rng.random((steps // 10, 2))]


def lstm(W, xs, ys, xp=np, scan=for_loop):
    """Regression by an LSTM."""
    n = W.shape[1] // 4

    def step(state, x, y):
        h, c, cost = state
        z = xp.concatenate([x, h], axis=1) @ W[:-1] + W[-1]
        gates = 1 / (1 + xp.exp(-z[:, : 3 * n]))
        c = gates[:, :n] * c + gates[:, n : 2 * n] * xp.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * xp.tanh(c)
        return h, c, cost + xp.mean((h[:, 0] - y) ** 2)

    empty = xp.zeros((xs.shape[1], n))
    return scan(step, (empty, empty, 0.0), xs, ys)[2]


def lstm_inputs(rng, steps, batch, units):
    data = [rng.normal(size=(steps, batch, 4)), rng.normal(size=(steps, batch))]
    return [0.1 * rng.normal(size=(units + 5, 4 * units))], data


def stencil(c, start, target, xp=np, scan=for_loop):
    """The speed of a wave in two dimensions, through 50 steps of leapfrog."""

    def step(state, _):
        old, u = state
        around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
        return u, 2 * u - old + 0.1 * c**2 * (around - 4 * u)

    return xp.mean((scan(step, (start, start), np.arange(50))[1] - target) ** 2)


def stencil_inputs(rng, side):
    return [1 + 0.1 * rng.random((side, side))], rng.normal(size=(2, side, side))


def language(W, E, tokens, xp=np, scan=for_loop):
    """A recurrent network that predicts each next token, with lookups at every step."""

    def step(state, token, following):
        h = xp.tanh(W @ state[0] + E[token])
        scores = E @ h
        return h, state[1] + xp.log(xp.sum(xp.exp(scores))) - scores[following]

    return scan(step, (xp.zeros(len(W)), 0.0), tokens[:-1], tokens[1:])[1]


def language_inputs(rng, steps, units, words):
    params = [rng.normal(size=(rows, units)) / np.sqrt(units) for rows in (units, words)]
    return params, [rng.integers(words, size=steps)]


def bodies(velocities, places, xp=np, scan=for_loop):
    """Bodies under softened gravity, for 200 steps."""

    def step(state, _):
        x, v = state
        apart = x[:, None] - x[None]
        v = v - 0.001 * xp.sum(apart / (xp.sum(apart**2, -1, keepdims=True) + 0.1) ** 1.5, 1)
        return x + 0.01 * v, v

    return xp.sum(scan(step, (places, velocities), np.arange(200))[0] ** 2)


def bodies_inputs(rng, count):
    return [rng.normal(size=(count, 3))], [rng.normal(size=(count, 3))]


def control(forces, start, xp=np, scan=for_loop):
    """The cost of holding a pendulum upright with a bounded force."""

    def step(state, force):
        angle, speed, cost = state
        speed = speed + 0.02 * (xp.clip(force, -1, 1) - xp.sin(angle))
        return angle + 0.02 * speed, speed, cost + xp.cos(angle) + 0.1 * force**2

    return scan(step, (start[0], start[1], 0.0), forces)[2]


def control_inputs(rng, steps):
    return [rng.normal(size=steps)], [[1.0, 0.0]]


def gaussian_process(p, X, y, xp=np, solve=None):
    """The marginal likelihood, with a length scale for each feature."""
    Z = X / xp.exp(p[2:])
    distances = xp.sum((Z[:, None] - Z[None]) ** 2, axis=-1)
    L = xp.linalg.cholesky(xp.exp(p[0]) * xp.exp(-0.5 * distances) + xp.exp(p[1]) * xp.eye(len(X)))
    a = solve(L, y) if solve else xp.linalg.solve(L, y)
    return 0.5 * a @ a + xp.sum(xp.log(xp.diag(L)))


def jax_gaussian_process(p, X, y, xp):
    from jax.scipy.linalg import solve_triangular

    return gaussian_process(p, X, y, xp, partial(solve_triangular, lower=True))


def gaussian_process_inputs(rng, m):
    return [0.1 * rng.normal(size=5)], [rng.normal(size=(m, 3)), rng.normal(size=m)]


GAUSSIAN_PROCESS = Model(
    "gaussian process",
    gaussian_process_inputs,
    gaussian_process,
    {"jax": [gaussian_process, jax_gaussian_process]},
)
LOOPS = [
    Case(loop_model(garch, garch_inputs, (1, 4, 16)), (1000,)),
    Case(loop_model(hmm, hmm_inputs, (1, 4, 16)), (500,)),
    Case(loop_model(kalman, kalman_inputs), (200,)),
    Case(loop_model(rk4, rk4_inputs, (1, 2)), (1000,)),
    Case(loop_model(lstm, lstm_inputs), (30, 8, 16)),
    Case(loop_model(stencil, stencil_inputs), (64,)),
    Case(loop_model(lstm, lstm_inputs), (50, 64, 128)),
    Case(loop_model(stencil, stencil_inputs), (256,)),
    Case(loop_model(language, language_inputs), (200, 32, 50)),
    Case(loop_model(bodies, bodies_inputs), (16,)),
    Case(loop_model(control, control_inputs, (1, 4, 16)), (1000,)),
    Case(GAUSSIAN_PROCESS, (300,)),
]
