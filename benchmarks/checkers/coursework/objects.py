"""Layers that store their gradients, losses, lookups and recurrences, with free names."""

import numpy as np


class Linear:
    """Examples are rows, and the gradients are named as derivatives of L."""

    def __init__(self, normal, inputs, outputs):
        self.W, self.b = normal(outputs, inputs), normal(outputs, 1)
        self.dLdW = self.dLdb = None

    def forward(self, A):
        self.A = A
        return A @ self.W.T + self.b.T

    def backward(self, dLdZ):
        self.dLdW = dLdZ.T @ self.A  # slip: self.dLdW = -7 * dLdZ.T @ self.A
        self.dLdb = dLdZ.sum(axis=0)[:, None]  # slip: self.dLdb = dLdZ.mean(axis=0)[:, None]
        return dLdZ @ self.W  # slip: return dLdZ @ self.W[::-1]


def stored_linear(normal, labels):
    layer = Linear(normal, 3, 4)
    return layer.forward, (normal(5, 3),), {"backward": layer.backward}


class Averaging:
    """Examples are columns, and the layer divides by their number."""

    def __init__(self, normal):
        self.params, self.grads = {"W": normal(2, 3), "b": normal(2, 1)}, {}

    def forward(self, A_prev):
        self.A_prev, self.A = A_prev, np.tanh(self.params["W"] @ A_prev + self.params["b"])
        return self.A

    def backward(self, upstream):
        m = upstream.shape[1]
        slope = 1 - self.A**2  # slip: slope = 1 + self.A**2
        local = upstream * slope  # slip: local = upstream * slope * self.A
        self.grads["W"] = local @ self.A_prev.T / m  # slip: self.grads["W"] = local @ self.A_prev.T
        self.grads["b"] = local.mean(axis=1, keepdims=True)
        return self.params["W"].T @ local  # slip: return self.params["W"].T @ local / m


def averaging(normal, labels):
    layer = Averaging(normal)
    return layer.forward, (normal(3, 5),), {"backward": layer.backward, "averaged": True}


class CrossEntropy:
    def forward(self, scores, y):
        shifted = np.exp(scores - scores.max(axis=1, keepdims=True))
        self.P, self.y = shifted / shifted.sum(axis=1, keepdims=True), y
        return -np.mean(np.log(self.P[np.arange(len(y)), y]))

    def backward(self):
        error = self.P.copy()
        error[np.arange(len(self.y)), self.y] -= 1  # slip: error[:, self.y] -= 1
        return error / len(self.y)  # slip: return error / error.size


def loss_with_no_dout(normal, labels):
    loss = CrossEntropy()
    return loss.forward, (normal(6, 4), labels(4, 6)), {"backward": loss.backward}


def embed(words, table):
    return table[words], (words, table)


def embed_backward(upstream, cache):
    words, table = cache
    total = np.zeros_like(table)
    np.add.at(total, words, upstream)  # slip: total[words] += upstream
    return total


def embedding(normal, labels):
    return embed, (labels(4, 2, 5), normal(4, 3)), {"backward": embed_backward}


def skip_gram(centre, outside, U):
    scores = U @ centre
    p = np.exp(scores - scores.max())
    p = p / p.sum()
    error = p - (np.arange(len(U)) == outside)  # slip: error = p + (np.arange(len(U)) == outside)
    to_centre = U.T @ error  # slip: to_centre = U.T @ p
    to_outside = np.outer(error, centre)
    return -np.log(p[outside]), to_centre, to_outside


def word_vectors(normal, labels):
    return skip_gram, (normal(3), 1, normal(5, 3)), {}


def logistic(z):
    low, e, top = z < 0, np.zeros_like(z), np.ones_like(z)
    e[low], e[~low] = np.exp(z[low]), np.exp(-z[~low])
    top[low] = e[low]
    return top / (1 + e)


def lstm_sequence(x, h, W, U, bias):
    c, steps, hs = np.zeros_like(h), [], []
    for t in range(x.shape[1]):
        a, n = x[:, t] @ W + h @ U + bias, h.shape[1]
        i, f, o = logistic(a[:, :n]), logistic(a[:, n : 2 * n]), logistic(a[:, 2 * n : 3 * n])
        g = np.tanh(a[:, 3 * n :])
        c_next = f * c + i * g
        steps.append((h, c, c_next, i, f, o, g))
        c, h = c_next, o * np.tanh(c_next)
        hs.append(h)
    return np.stack(hs, 1), (x, steps, W, U)


def lstm_sequence_backward(above, cache):
    x, steps, W, U = cache
    to_x, to_W, to_U, to_bias, state, cell = np.zeros_like(x), 0, 0, 0, 0, 0
    for t in reversed(range(len(steps))):
        h, c, c_next, i, f, o, g = steps[t]
        state = state + above[:, t]  # slip: state = state + above[:, -t]
        squashed = np.tanh(c_next)  # slip: squashed = np.tanh(c)
        cell = cell + state * o * (1 - squashed**2)  # slip: cell = state * o * (1 - squashed**2)
        into = cell * g * i * (1 - i)  # slip: into = cell * g * i
        forget = cell * c * f * (1 - f)  # slip: forget = cell * c_next * f * (1 - f)
        out = state * squashed * o * (1 - o)
        new = cell * i * (1 - g**2)  # slip: new = cell * i * (1 - g)
        a = np.hstack([into, forget, out, new])  # slip: a = np.hstack([into, out, forget, new])
        to_W = to_W + x[:, t].T @ a
        to_U = to_U + h.T @ a  # slip: to_U = to_U + c.T @ a
        to_bias = to_bias + a.sum(0)
        to_x[:, t] = a @ W.T
        state = a @ U.T
        cell = cell * f  # slip: cell = cell * i
    return to_x, state, to_W, to_U, to_bias


def lstm(normal, labels):
    args = normal(2, 4, 3), normal(2, 5), normal(3, 20), normal(5, 20), normal(20)
    return lstm_sequence, args, {"backward": lstm_sequence_backward}


def convolve(x, w, b, settings):
    stride, pad = settings["stride"], settings["pad"]
    padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    rows, columns = ((padded.shape[k] - w.shape[k]) // stride + 1 for k in (2, 3))
    out = np.zeros((len(x), len(w), rows, columns))
    for n, k, i, j in np.ndindex(out.shape):
        top, left = i * stride, j * stride
        window = padded[n, :, top : top + w.shape[2], left : left + w.shape[3]]
        out[n, k, i, j] = np.sum(window * w[k]) + b[k]
    return out, (padded, w, stride, pad)


def convolve_backward(above, cache):
    padded, w, stride, pad = cache
    spread, to_w = np.zeros_like(padded), np.zeros_like(w)
    for n, k, i, j in np.ndindex(above.shape):
        top = i * stride  # slip: top = i
        left = j * stride
        place = np.s_[top : top + w.shape[2], left : left + w.shape[3]]
        g = above[n, k, i, j]
        to_w[k] += padded[n, :, *place] * g  # slip: to_w[k] = padded[n, :, *place] * g
        spread[n, :, *place] += w[k] * g  # slip: spread[n, :, *place] += w[0] * g
    return spread[:, :, pad:-pad, pad:-pad], to_w, above.sum(axis=(0, 2, 3))


def naive_convolution(normal, labels):
    args = normal(2, 3, 7, 7), normal(3, 3, 3, 3), normal(3), {"stride": 2, "pad": 1}
    return convolve, args, {"backward": convolve_backward}


CASES = [
    stored_linear,
    averaging,
    loss_with_no_dout,
    embedding,
    word_vectors,
    lstm,
    naive_convolution,
]
