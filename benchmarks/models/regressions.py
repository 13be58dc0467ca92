"""Robust and Poisson regression with examples in rows, and a damped wave fitted to points."""

import numpy as np

from ..case import Model


def robust_inputs(rng, m, n):
    X, w = rng.standard_normal((m, n)), rng.standard_normal(n) / np.sqrt(n)
    return (w / 2, 0.1), (X, X @ w + rng.standard_t(4, m))


def robust(w, b, X, y, xp=np):
    """The negative log-likelihood of Student's t with 4 degrees of freedom, less its constant."""
    r = y - (X @ w + b)
    return 2.5 * xp.mean(xp.log(1 + r**2 / 4))


def robust_by_hand(w, b, X, y):
    r = X @ w
    r += b
    r -= y
    spread = r * r
    spread += 4
    r /= spread
    spread /= 4
    J = 2.5 * np.log(spread, out=spread).sum() / len(y)
    return J, (r @ X * (5 / len(y)), r.sum() * (5 / len(y)))


def poisson_inputs(rng, m, n):
    X, w = rng.standard_normal((m, n)), rng.standard_normal(n) / np.sqrt(4 * n)
    return (w / 2, 0.1), (X, rng.poisson(np.exp(X @ w + 1)).astype(float))


def poisson(w, b, X, y, xp=np):
    rate = xp.exp(X @ w + b)
    return xp.mean(rate - y * xp.log(rate))


def poisson_in_logs(w, b, X, y, xp):
    z = X @ w + b
    return xp.mean(xp.exp(z) - y * z)


def poisson_by_hand(w, b, X, y):
    z = X @ w
    z += b
    dz = np.exp(z)
    J = (dz.sum() - y @ z) / len(y)
    dz -= y
    return J, (dz @ X / len(y), dz.sum() / len(y))


def wave_inputs(rng, m):
    t = np.linspace(0, 10, m)
    y = 2 * np.exp(-0.3 * t) * np.sin(3 * t + 0.5) + rng.normal(0, 0.1, m)
    return (np.array([1.5, 0.2, 2.8, 0.3, 0.1]),), (t, y)


def wave(p, t, y, xp=np):
    fitted = p[0] * xp.exp(-p[1] * t) * xp.sin(p[2] * t + p[3]) + p[4]
    return xp.mean((fitted - y) ** 2)


ROBUST = Model("robust", robust_inputs, robust, by_hand=robust_by_hand)
POISSON = Model("poisson", poisson_inputs, poisson, {"peers": [poisson_in_logs]}, poisson_by_hand)
WAVE = Model("curve fit", wave_inputs, wave)
