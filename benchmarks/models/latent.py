"""Models with hidden structure: a matrix factorised from some entries, and a Gaussian mixture."""

import math

import numpy as np

from ..case import Model

ROOT_TWO_PI = math.sqrt(2 * math.pi)


def factorisation_inputs(rng, users, items, rank, m):
    U, V = (rng.standard_normal((count, rank)) / np.sqrt(rank) for count in (users, items))
    return (U, V), (rng.integers(0, users, m), rng.integers(0, items, m), rng.standard_normal(m))


def factorisation(U, V, i, j, ratings, xp=np):
    predicted = xp.sum(U[i] * V[j], axis=1)
    return xp.mean((predicted - ratings) ** 2)


def torch_factorisation(U, V, i, j, ratings, xp):
    predicted = (U.index_select(0, i) * V.index_select(0, j)).sum(1)
    return xp.nn.functional.mse_loss(predicted, ratings)


def mixture_inputs(rng, m, k):
    params = rng.normal(0, 0.5, k), np.linspace(-2, 2, k), rng.normal(0, 0.2, k)
    return params, (rng.normal(0.5, 2, m),)


def mixture(logits, mu, log_sigma, x, xp=np):
    weights = xp.exp(logits) / xp.sum(xp.exp(logits))
    sigma = xp.exp(log_sigma)
    density = xp.exp(-0.5 * ((x[:, None] - mu) / sigma) ** 2) / (sigma * ROOT_TWO_PI)
    return -xp.mean(xp.log(xp.sum(weights * density, axis=1)))


def mixture_in_logs(logits, mu, log_sigma, x, xp):
    z = (x - mu[:, None]) * xp.exp(-log_sigma)[:, None]  # components in rows, so x vectorises
    each = xp.logsumexp((logits - log_sigma)[:, None] - 0.5 * z * z, 0)
    return xp.logsumexp(logits, 0) - each.mean() + math.log(ROOT_TWO_PI)


FACTORISATION = Model(
    "factorisation", factorisation_inputs, factorisation, {"torch": [torch_factorisation]}
)
MIXTURE = Model(
    "mixture",
    mixture_inputs,
    mixture,
    {"jax": [mixture_in_logs, mixture], "peers": [mixture_in_logs]},
)
