"""The cost of logistic regression, with examples in the columns of `X`."""

import numpy as np

from ..case import Model


def inputs(rng, n_x, m):
    w = rng.standard_normal((n_x, 1)) / np.sqrt(n_x)
    return (w, 0.1), (rng.standard_normal((n_x, m)), rng.integers(0, 2, (1, m)).astype(float))


def reference(w, b, X, Y):
    # einsum, so that no BLAS threads are left spinning while a contender is timed.
    z, y = np.einsum("i,ij->j", w[:, 0], X) + b, Y[0]
    J = np.mean(y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z))
    dz = (1 + np.tanh(z / 2)) / 2 - y
    return J, (np.einsum("ij,j->i", X, dz) / len(y), np.mean(dz))


def textbook(w, b, X, Y):
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return J


def jax_softplus(w, b, X, y):
    import jax

    z = w @ X + b
    return (jax.nn.softplus(z) - y * z).mean()


def jax_one_exp(w, b, X, y):
    import jax.numpy as jnp

    z = w @ X + b
    return (jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z))) - y * z).mean()


def torch_with_logits(w, b, X, y):
    import torch

    return torch.nn.functional.binary_cross_entropy_with_logits(torch.addmv(b, X.T, w), y)


def torch_softplus(w, b, X, y):
    import torch

    z = w @ X + b
    return (torch.nn.functional.softplus(z, threshold=40).sum() - y @ z) / len(y)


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


MODEL = Model(
    "logistic",
    sizes=[(2, 100), (30, 569), (12288, 209), (784, 10_000), (20, 1_000_000)],
    inputs=inputs,
    reference=reference,
    forms={
        "textbook": [textbook],
        "jax": [jax_softplus, jax_one_exp],
        "torch": [torch_with_logits, torch_softplus],
        "by hand": [by_hand],
    },
    peer_layout=np.squeeze,
)
