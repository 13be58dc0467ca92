"""Softmax regression and a two-layer network, with examples in rows and one-hot labels."""

from itertools import pairwise

import numpy as np

from ..case import Model


def layer(rng, fan_in, fan_out):
    return rng.standard_normal((fan_in, fan_out)) / np.sqrt(fan_in), rng.normal(0, 0.1, fan_out)


def inputs(rng, m, *widths):
    params = [each for pair in pairwise(widths) for each in layer(rng, *pair)]
    labels = rng.integers(0, widths[-1], m)
    return params, (rng.standard_normal((m, widths[0])), np.eye(widths[-1])[labels])


def softmax(W, b, X, Y, xp=np):
    E = xp.exp(X @ W + b)
    P = E / xp.sum(E, axis=1, keepdims=True)
    return -xp.mean(xp.sum(Y * xp.log(P), axis=1))


def network(W1, b1, W2, b2, X, Y, xp=np):
    Z = xp.tanh(X @ W1 + b1) @ W2 + b2
    E = xp.exp(Z - xp.max(Z, axis=1, keepdims=True))
    P = E / xp.sum(E, axis=1, keepdims=True)
    return -xp.mean(xp.sum(Y * xp.log(P), axis=1))


def softmax_in_logs(W, b, X, Y, xp):
    Z = X @ W + b
    return (xp.logsumexp(Z, 1).sum() - (Y * Z).sum()) / Y.shape[0]


def network_in_logs(W1, b1, W2, b2, X, Y, xp):
    return softmax_in_logs(W2, b2, xp.tanh(X @ W1 + b1), Y, xp)


def torch_softmax(W, b, X, Y, xp):
    return xp.nn.functional.cross_entropy(xp.addmm(b, X, W), Y)


def torch_network(W1, b1, W2, b2, X, Y, xp):
    return torch_softmax(W2, b2, xp.tanh(xp.addmm(b1, X, W1)), Y, xp)


def cross_entropy(W, b, X, Y):
    """The cost, and its gradient for `X @ W + b`."""
    Z = np.add(W.T @ X.T, b[:, None], order="C")  # classes in rows, which NumPy reduces faster
    Z -= Z.max(axis=0)
    dZ = np.exp(Z)
    total = dZ.sum(axis=0)
    J = (np.log(total).sum() - np.einsum("ij,ji", Y, Z)) / len(Y)
    dZ /= total
    dZ -= Y.T
    dZ /= len(Y)
    return J, dZ.T


def softmax_by_hand(W, b, X, Y):
    J, dZ = cross_entropy(W, b, X, Y)
    return J, (X.T @ dZ, dZ.sum(axis=0))


def network_by_hand(W1, b1, W2, b2, X, Y):
    H = X @ W1
    H += b1
    np.tanh(H, out=H)
    J, dZ = cross_entropy(W2, b2, H, Y)
    dW2, dH = H.T @ dZ, dZ @ W2.T
    H *= H
    dH *= np.subtract(1, H, out=H)
    return J, (X.T @ dH, dH.sum(axis=0), dW2, dZ.sum(axis=0))


SOFTMAX = Model(
    "softmax",
    inputs,
    softmax,
    {
        "jax": [softmax_in_logs, softmax],
        "torch": [softmax_in_logs, torch_softmax],
        "peers": [softmax_in_logs],
    },
    softmax_by_hand,
)
NETWORK = Model(
    "network",
    inputs,
    network,
    {
        "jax": [network_in_logs, network],
        "torch": [network_in_logs, torch_network],
        "peers": [network_in_logs],
    },
    network_by_hand,
)
