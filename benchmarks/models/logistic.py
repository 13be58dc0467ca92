"""The cost of logistic regression, with examples in the columns of `X`."""

import numpy as np

from ..case import Model


def inputs(rng, n_x, m):
    w = rng.standard_normal((n_x, 1)) / np.sqrt(n_x)
    return (w, 0.1), (rng.standard_normal((n_x, m)), rng.integers(0, 2, (1, m)).astype(float))


def textbook(w, b, X, Y, xp=np):
    Z = w.T @ X + b
    A = 1 / (1 + xp.exp(-Z))
    J = -xp.mean(Y * xp.log(A) + (1 - Y) * xp.log(1 - A))
    return J


def softplus(w, b, X, y, xp):
    z = w @ X + b
    return (xp.softplus(z) - y * z).mean()


def one_exp(w, b, X, y, xp):
    z = w @ X + b
    return (xp.relu(z) + xp.log1p(xp.exp(-xp.abs(z))) - y * z).mean()


def torch_with_logits(w, b, X, y, xp):
    return xp.nn.functional.binary_cross_entropy_with_logits(xp.addmv(b, X.T, w), y)


def torch_softplus(w, b, X, y, xp):
    z = w @ X + b
    return (xp.softplus(z).sum() - y @ z) / len(y)


def by_hand(w, b, X, y):
    m = len(y)
    z = w @ X
    z += b
    small = np.exp(-np.abs(z))
    J = (np.maximum(z, 0).sum() + np.log1p(small).sum() - y @ z) / m
    dz = np.maximum(small, z >= 0)
    small += 1
    dz /= small
    dz -= y
    return J, (X @ dz / m, dz.sum() / m)


LOGISTIC = Model(
    "logistic",
    inputs,
    textbook,
    {
        "jax": [softplus, one_exp],
        "torch": [torch_with_logits, torch_softplus],
        "peers": [softplus],
    },
    by_hand,
    peer_layout=np.squeeze,
)
