"""Exercises that measure the checker. Look only at their totals: do not tune on their misses."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def sampled_cost(v, U, target, noise):
    hit, misses = sigmoid(U[target] @ v), sigmoid(-(U[noise] @ v))
    cost = -np.log(hit) - np.sum(np.log(misses))
    pull = hit - 1  # slip: pull = 1 - hit
    push = 1 - misses  # slip: push = misses + 0
    dv = pull * U[target] + push @ U[noise]  # slip: dv = push @ U[noise]
    dU = np.zeros_like(U)
    dU[target] += pull * v  # slip: dU[target] += pull * U[target]
    np.add.at(dU, noise, np.outer(push, v))  # slip: dU[noise] += np.outer(push, v)
    return cost, dv, dU


def negative_sampling(normal, labels):
    return sampled_cost, (normal(3), normal(5, 3), 1, np.array([0, 3, 3])), {}


def ratings_cost(items, users, Y, rated, decay):
    error = (items @ users.T - Y) * rated
    J = (np.sum(error**2) + decay * (np.sum(items**2) + np.sum(users**2))) / 2
    d_items = error @ users  # slip: d_items = error.T @ users
    d_users = error.T @ items  # slip: d_users = 2 * error.T @ items
    d_items += decay * items  # slip: d_items += decay * users
    d_users += decay * users  # slip: d_users += decay / 2 * users
    return J, d_items, d_users


def factorisation(normal, labels):
    return ratings_cost, (normal(4, 3), normal(4, 3), normal(4, 4), labels(2, 4, 4), 1.5), {}


def latent_cost(P, x, noise):
    mu, logvar = x @ P["Wm"], x @ P["Wv"] / 4
    std = np.exp(logvar / 2)
    z = mu + std * noise
    out = sigmoid(z @ P["Wd"])
    J = np.sum((out - x) ** 2) + np.sum(mu**2 + std**2 - logvar - 1) / 2
    g_out = 2 * (out - x)  # slip: g_out = out - x
    g_logit = g_out * out * (1 - out)  # slip: g_logit = g_out * (1 - out)
    g_z = g_logit @ P["Wd"].T  # slip: g_z = g_out @ P["Wd"].T
    g_mu = g_z + mu  # slip: g_mu = g_z - mu
    prior = (std**2 - 1) / 2  # slip: prior = (std - 1) / 2
    g_logvar = g_z * noise * std / 2 + prior  # slip: g_logvar = g_z * noise * std + prior
    G = {"Wd": z.T @ g_logit, "Wm": x.T @ g_mu}
    G["Wv"] = x.T @ g_logvar / 4  # slip: G["Wv"] = x.T @ g_logvar
    return J, G


def variational(normal, labels):
    P = {"Wm": normal(4, 2), "Wv": normal(4, 2), "Wd": normal(2, 4)}
    return latent_cost, (P, normal(5, 4), normal(5, 2)), {}


class Residual:
    """A block that scales its input by the root mean square, and adds the input back."""

    def __init__(self, normal):
        self.gain, self.W1, self.W2 = normal(4), normal(4, 6), normal(6, 4)

    def forward(self, x):
        self.rms = np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-6)
        self.unit = x / self.rms
        self.scaled = self.unit * self.gain
        self.z = self.scaled @ self.W1
        self.h = self.z * sigmoid(self.z)
        return x + self.h @ self.W2

    def backward(self, dy):
        self.dW2 = self.h.T @ dy  # slip: self.dW2 = self.z.T @ dy
        s = sigmoid(self.z)  # slip: s = sigmoid(self.h)
        slope = s + self.z * s * (1 - s)  # slip: slope = s * (1 - s)
        dz = dy @ self.W2.T * slope  # slip: dz = dy @ self.W1 * slope
        self.dW1 = self.scaled.T @ dz  # slip: self.dW1 = self.unit.T @ dz
        dscaled = dz @ self.W1.T
        self.dgain = np.sum(dscaled * self.unit, 0)  # slip: self.dgain = np.sum(dscaled, 0)
        du = dscaled * self.gain  # slip: du = dscaled / self.gain
        along = np.mean(du * self.unit, 1)  # slip: along = np.sum(du * self.unit, 1)
        dx = (du - self.unit * along[:, None]) / self.rms  # slip: dx = du / self.rms
        return dy + dx  # slip: return dx - dy


def residual_block(normal, labels):
    block = Residual(normal)
    return block.forward, (normal(3, 4),), {"backward": block.backward}


def filtered(x, kernel, stride):
    count = (x.shape[1] - len(kernel)) // stride + 1
    parts = [x[:, t * stride : t * stride + len(kernel)] @ kernel for t in range(count)]
    out = np.tanh(np.stack(parts, axis=1))
    return out, (x, kernel, stride, out)


def filtered_backward(dout, cache):
    x, kernel, stride, out = cache
    dpre = dout * (1 - out**2)  # slip: dpre = dout * (1 - np.tanh(out) ** 2)
    dx, dkernel = np.zeros_like(x), np.zeros_like(kernel)
    for t in range(out.shape[1]):
        first = t * stride  # slip: first = t
        last = first + len(kernel)
        dkernel += dpre[:, t] @ x[:, first:last]  # slip: dkernel += dout[:, t] @ x[:, first:last]
        term = np.outer(dpre[:, t], kernel)  # slip: term = np.outer(dpre[:, t], kernel[::-1])
        dx[:, first:last] += term  # slip: dx[:, first:last] = term
    return dx, dkernel


def strided_filter(normal, labels):
    return filtered, (normal(2, 7), normal(3) / 2, 2), {"backward": filtered_backward}


def leaky_cost(W, U, v, xs, target):
    states, news = [np.zeros(len(U))], []
    for x in xs:
        news.append(np.tanh(W @ x + U @ states[-1]))
        states.append(0.7 * states[-1] + 0.3 * news[-1])
    miss = v @ states[-1] - target
    dW, dU = np.zeros_like(W), np.zeros_like(U)
    dv = miss * states[-1]  # slip: dv = miss * news[-1]
    carry = miss * v  # slip: carry = 2 * miss * v
    for t in reversed(range(len(xs))):
        inner = 0.3 * carry * (1 - news[t] ** 2)  # slip: inner = carry * (1 - news[t] ** 2)
        dW += np.outer(inner, xs[t])  # slip: dW += np.outer(inner, xs[t - 1])
        dU += np.outer(inner, states[t])  # slip: dU += np.outer(inner, states[t + 1])
        carry = 0.7 * carry + U.T @ inner  # slip: carry = U.T @ inner
    return miss**2 / 2, dW, dU, dv


def leaky_recurrence(normal, labels):
    return leaky_cost, (normal(3, 2), normal(3, 3) / 2, normal(3), normal(4, 2), 0.5), {}


CASES = [
    negative_sampling,
    factorisation,
    variational,
    residual_block,
    strided_filter,
    leaky_recurrence,
]
