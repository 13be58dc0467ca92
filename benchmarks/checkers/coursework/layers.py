"""Layers with a cache, losses with their gradients, and a model that is made of them."""

import numpy as np


def affine_forward(x, w, b):
    out = x.reshape(len(x), -1).dot(w) + b
    return out, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    dx = dout.dot(w.T).reshape(x.shape)  # slip: dx = dout.dot(w[::-1].T).reshape(x.shape)
    dw = x.reshape(len(x), -1).T.dot(dout)  # slip: dw = x.reshape(len(x), -1).T.dot(dout) / len(x)
    db = dout.sum(axis=0)  # slip: db = dout.mean(axis=0)
    return dx, dw, db


def affine(normal, labels):
    return affine_forward, (normal(4, 2, 3), normal(6, 5), normal(5)), {"backward": affine_backward}


def norm_forward(x, gamma, beta, settings):
    axis = settings["axis"]
    mu = x.mean(axis, keepdims=True)
    centred = x - mu
    var = np.mean(centred**2, axis, keepdims=True)
    std = np.sqrt(var + settings.get("eps", 1e-5))
    xhat = centred / std
    running = settings.get("mean", np.zeros(mu.shape))
    settings["mean"] = 0.9 * running + 0.1 * mu
    return gamma * xhat + beta, (centred, std, xhat, gamma, axis)


def norm_backward(dout, cache):
    centred, std, xhat, gamma, axis = cache
    n = dout.shape[axis]
    dbeta = dout.sum(axis=0)
    dgamma = np.sum(dout * xhat, axis=0)  # slip: dgamma = np.sum(dout * centred, axis=0)
    dxhat = dout * gamma  # slip: dxhat = dout / gamma
    total = np.sum(dxhat * centred, axis, keepdims=True)
    dvar = -0.5 * total / std**3  # slip: dvar = -0.5 * total / std**2
    dcentred = dxhat / std + 2 * centred * dvar / n  # slip: dcentred = dxhat / std
    dmu = -dcentred.sum(axis, keepdims=True)  # slip: dmu = dcentred.sum(axis, keepdims=True)
    dx = dcentred + dmu / n  # slip: dx = dcentred + dmu
    return dx, dgamma, dbeta


def batchnorm(normal, labels, axis=0):
    args = normal(5, 4), normal(4), normal(4), {"axis": axis, "eps": 1e-5}
    return norm_forward, args, {"backward": norm_backward}


def layernorm(normal, labels):
    return batchnorm(normal, labels, axis=1)


def dropout_forward(x, settings):
    mask = (np.random.RandomState(settings["seed"]).rand(*x.shape) < settings["p"]) / settings["p"]
    return x * mask, (settings, mask)


def dropout_backward(dout, cache):
    dx = dout * cache[1]  # slip: dx = dout * (cache[1] > 0)
    return dx


def dropout(normal, labels):
    return dropout_forward, (normal(4, 5), {"p": 0.6, "seed": 3}), {"backward": dropout_backward}


def hinge_by_loops(W, X, y, reg):
    loss, dW = 0.0, np.zeros(W.shape)
    for i in range(len(X)):
        scores = X[i].dot(W)
        for j in range(W.shape[1]):
            margin = scores[j] - scores[y[i]] + 1
            if j != y[i] and margin > 0:
                loss += margin
                dW[:, j] += X[i]  # slip: dW[:, j] = X[i]
                dW[:, y[i]] -= X[i]  # slip: dW[:, y[i]] += X[i]
    loss = loss / len(X) + reg * np.sum(W * W)
    dW /= len(X)  # slip: dW /= W.shape[1]
    dW += 2 * reg * W  # slip: dW += reg * W
    return loss, dW


def hinge(normal, labels):
    return hinge_by_loops, (normal(4, 3), normal(6, 4), labels(3, 6), 0.1), {}


def softmax_by_loops(W, X, y, reg):
    loss, dW = 0.0, np.zeros_like(W)
    for i in range(len(X)):
        scores = X[i] @ W
        scores -= scores.max()
        p = np.exp(scores) / np.exp(scores).sum()
        loss -= np.log(p[y[i]])
        for j in range(W.shape[1]):
            dW[:, j] += (p[j] - (j == y[i])) * X[i]  # slip: dW[:, j] += p[j] * X[i]
    return loss / len(X) + reg * np.sum(W * W), dW / len(X) + 2 * reg * W


def softmax(normal, labels):
    return softmax_by_loops, (normal(4, 3), normal(6, 4), labels(3, 6), 0.1), {}


def softmax_loss(scores, y):
    N = len(scores)
    probs = np.exp(scores - scores.max(axis=1, keepdims=True))
    probs /= probs.sum(axis=1, keepdims=True)
    loss = -np.sum(np.log(probs[np.arange(N), y])) / N
    dscores = probs.copy()
    dscores[np.arange(N), y] -= 1  # slip: dscores[np.arange(N), y] += 1
    dscores /= N  # slip: dscores /= 2 * N
    return loss, dscores


class TwoLayers:
    def __init__(self, normal):
        self.reg = 0.05
        self.params = {"W1": normal(4, 5), "b1": normal(5), "W2": normal(5, 3), "b2": normal(3)}

    def loss(self, X, y):
        W1, b1, W2, b2 = self.params.values()
        a, first = affine_forward(X, W1, b1)
        h = np.maximum(0, a)
        scores, second = affine_forward(h, W2, b2)
        loss, dscores = softmax_loss(scores, y)
        loss += 0.5 * self.reg * (np.sum(W1 * W1) + np.sum(W2 * W2))
        grads = {}
        dh, grads["W2"], grads["b2"] = affine_backward(dscores, second)
        da = dh * (a > 0)  # slip: da = dh * (a < 0) | da = dh * 1
        _, grads["W1"], grads["b1"] = affine_backward(da, first)
        grads["W1"] += self.reg * W1  # slip: grads["W1"] += 2 * self.reg * W1
        grads["W2"] += self.reg * W2
        return loss, grads


def model(normal, labels):
    X, y = normal(6, 4), labels(3, 6)
    return lambda net: net.loss(X, y), (TwoLayers(normal),), {}


def method(normal, labels):
    return TwoLayers(normal).loss, (normal(6, 4), labels(3, 6)), {}


CASES = [affine, batchnorm, layernorm, dropout, hinge, softmax, model, method]
