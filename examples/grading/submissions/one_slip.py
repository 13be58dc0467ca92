import numpy as np


def propagate(parameters, X, Y):
    m = X.shape[1]
    Z1 = parameters["W1"] @ X + parameters["b1"]
    A1 = np.tanh(Z1)
    Z2 = parameters["W2"] @ A1 + parameters["b2"]
    cost = np.sum((Z2 - Y) ** 2) / (2 * m)

    dZ2 = (Z2 - Y) / m
    grads = {"dW2": dZ2 @ A1.T, "db2": dZ2.sum(axis=1, keepdims=True)}
    dA1 = parameters["W2"].T @ dZ2
    dZ1 = dA1 * (1 - A1)
    grads["dW1"] = dZ1 @ X.T
    grads["db1"] = dZ1.sum(axis=1, keepdims=True)
    return cost, grads
