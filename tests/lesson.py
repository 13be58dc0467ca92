"""The lesson's cost, as the course writes it, for the tests that need a typical function."""

import numpy as np


def cross_entropy(A, Y):
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def cost(w, b, X, Y):
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    J = cross_entropy(A, Y)
    return J
