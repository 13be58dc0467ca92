"""An autoencoder, attention, recurrent cells, a stack of layers, pooling and one neuron."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def sigmoid_prime(z):
    return sigmoid(z) * (1 - sigmoid(z))  # slip: return sigmoid(z) * (1 + sigmoid(z))


def autoencoder_cost(P, X, weight):
    z2 = X @ P["W1"] + P["b1"]
    a2 = sigmoid(z2)
    z3 = a2 @ P["W2"] + P["b2"]
    a3, m = sigmoid(z3), len(X)
    rho = a2.mean(axis=0)
    J = np.sum((a3 - X) ** 2) / (2 * m) + weight * np.sum((rho - 0.1) ** 2)
    delta3 = (a3 - X) * sigmoid_prime(z3)  # slip: delta3 = (a3 - X) * sigmoid_prime(a3)
    sparse = 2 * weight * (rho - 0.1)  # slip: sparse = weight * (rho - 0.1)
    back = delta3 @ P["W2"].T + sparse  # slip: back = delta3 @ P["W1"] + sparse
    delta2 = back * sigmoid_prime(z2)  # slip: delta2 = back * a2
    grads = {"W2": a2.T @ delta3 / m, "b2": delta3.mean(axis=0)}
    grads["W1"] = X.T @ delta2 / m  # slip: grads["W1"] = X.T @ back / m
    grads["b1"] = delta2.mean(axis=0)  # slip: grads["b1"] = delta2.sum(axis=0)
    return J, grads


def autoencoder(normal, labels):
    P = {"W1": normal(4, 3), "b1": normal(3), "W2": normal(3, 4), "b2": normal(4)}
    return autoencoder_cost, (P, normal(6, 4), 0.5), {}


def attend(Q, K, V):
    scores = Q @ K.T / np.sqrt(Q.shape[1])
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    P = e / e.sum(axis=1, keepdims=True)
    return P @ V, (Q, K, V, P)


def attend_backward(g, cache):
    Q, K, V, P = cache
    gV = P.T @ g  # slip: gV = P @ g
    gP = g @ V.T  # slip: gP = V @ g.T
    inner = np.sum(gP * P, axis=1, keepdims=True)  # slip: inner = np.sum(gP, axis=1, keepdims=True)
    gS = P * (gP - inner)  # slip: gS = P * (gP + inner) | gS = P * (1 - P) * gP
    raw = gS / np.sqrt(Q.shape[1])  # slip: raw = gS / Q.shape[1]
    gQ = raw @ K
    gK = raw.T @ Q  # slip: gK = raw @ Q
    return gQ, gK, gV


def attention(normal, labels):
    return attend, (normal(4, 3), normal(4, 3), normal(4, 2)), {"backward": attend_backward}


def characters(P, inputs, targets):
    hs, ps, loss = {-1: np.zeros(len(P["Whh"]))}, {}, 0
    for t, (given, wanted) in enumerate(zip(inputs, targets, strict=True)):
        hs[t] = np.tanh(P["Wxh"][:, given] + P["Whh"] @ hs[t - 1])
        y = P["Why"] @ hs[t]
        ps[t] = np.exp(y) / np.sum(np.exp(y))
        loss = loss - np.log(ps[t][wanted])
    G, later = {name: np.zeros(P[name].shape) for name in P}, 0
    for t in reversed(range(len(inputs))):
        miss = np.copy(ps[t])
        miss[targets[t]] -= 1  # slip: miss[inputs[t]] -= 1
        G["Why"] += np.outer(miss, hs[t])  # slip: G["Why"] += np.outer(miss, hs[t - 1])
        total = P["Why"].T @ miss + later  # slip: total = P["Why"].T @ miss
        raw = (1 - hs[t] * hs[t]) * total  # slip: raw = (1 - hs[t]) * total
        G["Wxh"][:, inputs[t]] += raw
        G["Whh"] += np.outer(raw, hs[t - 1])  # slip: G["Whh"] += np.outer(hs[t - 1], raw)
        later = P["Whh"].T @ raw  # slip: later = P["Whh"] @ raw | later = P["Whh"].T @ total
    return loss, G


def character_model(normal, labels):
    P = {"Wxh": normal(3, 4), "Whh": normal(3, 3) / 2, "Why": normal(4, 3)}
    return characters, (P, labels(4, 5), labels(4, 5)), {}


class GRU:
    def __init__(self, normal):
        self.Wr, self.Wz, self.Wn = normal(5, 3), normal(5, 3), normal(5, 3)
        self.grad_Wr, self.grad_Wz, self.grad_Wn = (np.zeros((5, 3)) for _ in range(3))

    def forward(self, x, h):
        both = np.hstack([x, h])
        r, z = sigmoid(both @ self.Wr), sigmoid(both @ self.Wz)
        gated = np.hstack([x, r * h])
        n = np.tanh(gated @ self.Wn)
        self.cache = both, gated, h, r, z, n
        return (1 - z) * n + z * h

    def backward(self, delta):
        both, gated, h, r, z, n = self.cache
        k = both.shape[1] - h.shape[1]
        en = delta * (1 - z) * (1 - n**2)  # slip: en = delta * z * (1 - n**2)
        ez = delta * (h - n) * z * (1 - z)  # slip: ez = delta * (n - h) * z * (1 - z)
        through = en @ self.Wn.T  # slip: through = en @ self.Wz.T
        er = through[:, k:] * h * r * (1 - r)  # slip: er = through[:, k:] * r * (1 - r)
        self.grad_Wn += gated.T @ en  # slip: self.grad_Wn += both.T @ en
        self.grad_Wz += both.T @ ez
        self.grad_Wr += both.T @ er
        joint = ez @ self.Wz.T + er @ self.Wr.T  # slip: joint = ez @ self.Wz.T
        old = delta * z + through[:, k:] * r  # slip: old = delta * z + through[:, k:]
        return joint[:, :k] + through[:, :k], joint[:, k:] + old


def gru(normal, labels):
    cell = GRU(normal)
    return cell.forward, (normal(4, 2), normal(4, 3)), {"backward": cell.backward}


class Dense:
    def __init__(self, normal, inputs, outputs):
        self.weights, self.biases = normal(inputs, outputs), normal(outputs)

    def forward(self, inputs):
        self.inputs, self.z = inputs, inputs @ self.weights + self.biases
        return np.where(self.z > 0, self.z, 0.1 * self.z)

    def backward(self, values):
        leak = np.where(self.z > 0, 1, 0.1)  # slip: leak = np.where(self.z > 0, 1, 0.01)
        passed = values * leak  # slip: passed = values * 1
        self.dweights = self.inputs.T @ passed  # slip: self.dweights = self.inputs.T @ values
        self.dbiases = passed.sum(axis=0)  # slip: self.dbiases = passed[0]
        self.dinputs = passed @ self.weights.T  # slip: self.dinputs = values @ self.weights.T


class Stack:
    def __init__(self, normal):
        self.layers = [Dense(normal, 3, 4), Dense(normal, 4, 2)]

    def forward(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x

    def backward(self, g):
        for layer in reversed(self.layers):
            layer.backward(g)
            g = layer.dinputs
        return g


def stack_of_layers(normal, labels):
    model = Stack(normal)
    return model.forward, (normal(5, 3),), {"backward": model.backward}


def average_pool(x, size):
    out = np.zeros((len(x), x.shape[1] // size))
    for j in range(out.shape[1]):
        out[:, j] = x[:, j * size : (j + 1) * size].mean(axis=1)
    return out, (x, size)


def average_pool_backward(g, cache):
    x, size = cache
    spread = np.zeros(x.shape)
    for j in range(g.shape[1]):
        start = j * size  # slip: start = j
        each = g[:, j : j + 1] / size  # slip: each = g[:, j : j + 1] / size**2
        spread[:, start : start + size] += each  # slip: spread[:, start : start + 1] += each
    return spread


def average_pooling(normal, labels):
    return average_pool, (normal(4, 9), 3), {"backward": average_pool_backward}


def neuron(w, b, x, y):
    z = w * x + b
    a = 1 / (1 + np.exp(-z))
    L = (a - y) ** 2
    outer = 2 * (a - y)  # slip: outer = a - y
    inner = a * (1 - a)  # slip: inner = a * (1 + a)
    chain = outer * inner  # slip: chain = outer + inner
    by_w = chain * x  # slip: by_w = chain * w
    return L, {"dw": by_w, "db": chain}


def one_neuron(normal, labels):
    return neuron, tuple(map(float, normal(4))), {}


CASES = [autoencoder, attention, character_model, gru, stack_of_layers, average_pooling, one_neuron]
