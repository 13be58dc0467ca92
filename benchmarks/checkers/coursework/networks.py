"""Whole networks: a pair of cost and gradients, layers with caches, and a class with lists."""

import itertools

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def propagate(w, b, X, Y):
    m = X.shape[1]
    Z = np.dot(w.T, X) + b
    A = sigmoid(Z)
    cost = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m
    dZ = A - Y  # slip: dZ = Y - A
    dw = np.dot(X, dZ.T) / m  # slip: dw = np.dot(X, dZ.T)
    db = np.sum(dZ) / m  # slip: db = np.sum(A) / m
    return {"dw": dw, "db": db}, float(np.squeeze(cost))


def logistic(normal, labels):
    args = normal(3, 1), 0.3, normal(3, 5), labels(2, 1, 5)
    return lambda *args: propagate(*args), args, {}


def layer_forward(A_prev, W, b, activation):
    Z = W.dot(A_prev) + b
    A = np.maximum(0, Z) if activation == "relu" else sigmoid(Z)
    assert A.shape == (W.shape[0], A_prev.shape[1])
    return A, ((A_prev, W), Z)


def model_forward(X, parameters):
    caches, A, L = [], X, len(parameters) // 2
    for k in range(1, L):
        A_prev = A
        A, cache = layer_forward(A_prev, parameters[f"W{k}"], parameters[f"b{k}"], "relu")
        caches.append(cache)
    AL, cache = layer_forward(A, parameters[f"W{L}"], parameters[f"b{L}"], "sigmoid")
    return AL, [*caches, cache]


def cross_entropy(AL, Y):
    return np.squeeze(-(np.dot(Y, np.log(AL).T) + np.dot(1 - Y, np.log(1 - AL).T)) / Y.shape[1])


def through_relu(dA, Z):
    dZ = np.array(dA, copy=True)
    dZ[Z <= 0] = 0  # slip: dZ[Z <= -0.7] = 0
    return dZ


def through_sigmoid(dA, Z):
    s = sigmoid(Z)
    dZ = dA * s * (1 - s)  # slip: dZ = dA * s | dZ = dA
    return dZ


def layer_backward(dA, cache, activation):
    (A_prev, W), Z = cache
    dZ = through_relu(dA, Z) if activation == "relu" else through_sigmoid(dA, Z)
    m = A_prev.shape[1]
    dW = np.dot(dZ, A_prev.T) / m  # slip: dW = np.dot(dZ, A_prev.T)
    db = np.sum(dZ, axis=1, keepdims=True) / m  # slip: db = np.sum(dZ, keepdims=True) / m
    dA_prev = np.dot(W.T, dZ)  # slip: dA_prev = -np.dot(W.T, dZ) | dA_prev = np.dot(W.T, dZ) / m
    return dA_prev, dW, db


def model_backward(AL, Y, caches, offset):
    grads, L = {}, len(caches)
    dAL = -(Y / AL - (1 - Y) / (1 - AL))  # slip: dAL = -(Y / AL + (1 - Y) / (1 - AL))
    dA = dAL
    for k in range(L, 0, -1):
        found = layer_backward(dA, caches[k - 1], "sigmoid" if k == L else "relu")
        dA, grads["dW" + str(k)], grads["db" + str(k)] = found
        if offset is not None:
            grads["dA" + str(k - 1 + offset)] = dA
    return grads


def weights(normal, sizes, bias):
    parameters = {}
    for k in range(1, len(sizes)):
        parameters[f"W{k}"] = normal(sizes[k], sizes[k - 1]) / np.sqrt(sizes[k - 1])
        parameters[f"b{k}"] = bias * normal(sizes[k], 1)
    return parameters


def deep(normal, labels, offset=None, bias=0.3):
    def cost(parameters, X, Y):
        return cross_entropy(model_forward(X, parameters)[0], Y)

    def grad(parameters, X, Y):
        AL, caches = model_forward(X, parameters)
        return model_backward(AL, Y, caches, offset)

    return (
        cost,
        (weights(normal, [4, 5, 3, 1], bias), normal(4, 6), labels(2, 1, 6)),
        {"grad": grad},
    )


def deep_with_dA(normal, labels):
    return deep(normal, labels, offset=0)


def deep_with_dA_numbered_by_its_user(normal, labels):
    return deep(normal, labels, offset=1)


def deep_with_zero_biases(normal, labels):
    return deep(normal, labels, offset=0, bias=0)


def thinned(X, Y, P, keep, decay):
    m = X.shape[1]
    Z1 = P["W1"] @ X + P["b1"]
    A1 = np.tanh(Z1)
    D1 = np.random.RandomState(1).rand(*A1.shape) < keep
    A1 = A1 * D1
    A1 /= keep
    Z2 = P["W2"] @ A1 + P["b2"]
    A2 = sigmoid(Z2)
    cost = cross_entropy(A2, Y) + decay / (2 * m) * (np.sum(P["W1"] ** 2) + np.sum(P["W2"] ** 2))
    dZ2 = A2 - Y  # slip: dZ2 = (A2 - Y) * A2
    dW2 = dZ2 @ A1.T / m + decay / m * P["W2"]  # slip: dW2 = dZ2 @ A1.T / m + decay * P["W2"]
    db2 = np.mean(dZ2, axis=1, keepdims=True)
    dA1 = P["W2"].T @ dZ2
    dA1 = dA1 * D1  # slip: dA1 = dA1 * ~D1
    dA1 = dA1 / keep  # slip: dA1 = dA1 * keep
    dZ1 = dA1 * (1 - np.tanh(Z1) ** 2)  # slip: dZ1 = dA1 * (1 - A1**2) | dZ1 = dA1 * 1
    dW1 = dZ1 @ X.T / m + decay / m * P["W1"]  # slip: dW1 = dZ1 @ X.T / m
    db1 = np.mean(dZ1, axis=1, keepdims=True)  # slip: db1 = np.sum(dZ1, axis=1, keepdims=True)
    return cost, {"dZ2": dZ2, "dW2": dW2, "db2": db2, "dA1": dA1, "dW1": dW1, "db1": db1}


def dropout_and_decay(normal, labels):
    return thinned, (normal(3, 5), labels(2, 1, 5), weights(normal, [3, 4, 1], 0.3), 0.7, 0.4), {}


class Network:
    def __init__(self, sizes, normal):
        self.sizes = sizes
        self.biases = [normal(n, 1) for n in sizes[1:]]
        self.weights = [normal(n, k) for k, n in itertools.pairwise(sizes)]

    def cost(self, x, y):
        for b, w in zip(self.biases, self.weights, strict=True):
            x = sigmoid(np.dot(w, x) + b)
        return 0.5 * np.linalg.norm(x - y) ** 2

    def backprop(self, x, y):
        nabla_b = [np.zeros(b.shape) for b in self.biases]
        nabla_w = [np.zeros(w.shape) for w in self.weights]
        outputs, slopes = [x], []
        for b, w in zip(self.biases, self.weights, strict=True):
            outputs.append(sigmoid(np.dot(w, outputs[-1]) + b))
            slopes.append(outputs[-1] * (1 - outputs[-1]))
        delta = (outputs[-1] - y) * slopes[-1]  # slip: delta = (outputs[-1] + y + 1) * slopes[-1]
        for k in range(1, len(self.sizes)):
            if k > 1:
                back = self.weights[1 - k].T
                delta = back @ delta * slopes[-k]  # slip: delta = back @ delta * outputs[-k]
            nabla_b[-k] = delta
            before = outputs[-k - 1]
            nabla_w[-k] = delta @ before.T  # slip: nabla_w[-k] = delta @ -before.T
        return nabla_b, nabla_w


def lists_of_weights(normal, labels):
    args = Network([3, 4, 4, 2], normal), normal(3, 1), labels(2, 2, 1)
    return Network.cost, args, {"grad": Network.backprop}


CASES = [
    logistic,
    deep,
    deep_with_dA,
    deep_with_dA_numbered_by_its_user,
    deep_with_zero_biases,
    dropout_and_decay,
    lists_of_weights,
]
