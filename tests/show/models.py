"""A first course's models, written as students write them. Each gives its traced result."""

import numpy as np

import microgrid as mg

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(3, 5)), np.array([[1.0, 0, 0, 1, 1]])
ROWS, LABELS = RANDOM.normal(size=(5, 3)), np.array([0, 2, 1, 3, 2])


def normal(*shape):
    return RANDOM.normal(size=shape)


def linear():
    def cost(w, b, X, y):
        m = len(y)
        y_hat = X @ w + b
        J = np.sum((y_hat - y) ** 2) / (2 * m)
        return J

    return mg.trace(cost, normal(3), 0.1, ROWS, normal(5), argnums=(0, 1))


def ridge():
    def cost(theta, X, y, lam):
        n = X.shape[0]
        r = X @ theta - y
        J = 1 / (2 * n) * (r @ r) + lam / 2 * np.sum(theta**2)
        return J

    return mg.trace(cost, normal(3), ROWS, normal(5), 0.3)


def logistic():
    def cost(w, b, X, Y):
        m = X.shape[1]
        Z = np.dot(w.T, X) + b
        A = 1 / (1 + np.exp(-Z))
        J = -1 / m * np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))
        return J

    return mg.trace(cost, normal(3, 1), 0.1, X, Y, argnums=(0, 1))


def softmax():
    def cost(W, b, X, y):
        m = X.shape[0]
        Z = X @ W + b
        shifted = Z - Z.max(axis=1, keepdims=True)
        E = np.exp(shifted)
        P = E / E.sum(axis=1, keepdims=True)
        J = -np.mean(np.log(P[np.arange(m), y]))
        return J

    return mg.trace(cost, 3 * normal(3, 4), normal(4), ROWS, LABELS, argnums=(0, 1))


def softmax_in_place():
    def cost(W, X, y, reg):
        N = len(X)
        scores = X.dot(W)
        exps = np.exp(scores - np.max(scores, axis=1, keepdims=True))
        probs = exps / np.sum(exps, axis=1, keepdims=True)
        logprobs = -np.log(probs[range(N), y])
        loss = np.sum(logprobs) / N + 0.5 * reg * np.sum(W * W)
        return loss

    return mg.trace(cost, 3 * normal(3, 4), ROWS, LABELS, 0.003)


def log_softmax():
    def cost(W, X, y):
        m = len(y)
        Z = X @ W
        S = Z - Z.max(axis=1, keepdims=True)
        logp = S - np.log(np.exp(S).sum(axis=1, keepdims=True))
        J = -logp[np.arange(m), y].sum() / m
        return J

    return mg.trace(cost, 3 * normal(3, 4), ROWS, LABELS)


def one_hot():
    def cost(W, X, Y):
        m = X.shape[1]
        Z = W @ X
        E = np.exp(Z - np.max(Z, axis=0, keepdims=True))
        P = E / np.sum(E, axis=0, keepdims=True)
        J = -np.sum(Y * np.log(P)) / m
        return J

    return mg.trace(cost, 3 * normal(4, 3), X, np.eye(4)[:, LABELS])


def poisson():
    def cost(beta, X, k):
        eta = X @ beta
        rate = np.exp(eta)
        nll = np.sum(rate - k * np.log(rate))
        return nll

    return mg.trace(cost, normal(3), ROWS, LABELS)


def three_layers():
    def cost(W1, b1, W2, b2, W3, b3, X, Y, lambd):
        m = X.shape[1]
        Z1 = W1 @ X + b1
        A1 = np.maximum(0, Z1)
        Z2 = W2 @ A1 + b2
        A2 = np.maximum(Z2, 0)
        Z3 = W3 @ A2 + b3
        A3 = 1 / (1 + np.exp(-Z3))
        cross_entropy = -np.sum(Y * np.log(A3) + (1 - Y) * np.log(1 - A3)) / m
        L2 = lambd / (2 * m) * (np.sum(W1**2) + np.sum(W2**2) + np.sum(W3**2))
        J = cross_entropy + L2
        return J

    layers = normal(4, 3), normal(4, 1), normal(3, 4), normal(3, 1), normal(1, 3), normal(1, 1)
    return mg.trace(cost, *layers, X, Y, 0.7, argnums=tuple(range(6)))


def dropout():
    def cost(W1, W2, X, Y, D1, keep_prob=0.8):
        m = X.shape[1]
        Z1 = W1 @ X
        H1 = mg.relu(Z1)
        A1 = H1 * D1 / keep_prob
        Z2 = W2 @ A1
        A2 = mg.sigmoid(Z2)
        J = -np.sum(Y * np.log(A2) + (1 - Y) * np.log(1 - A2)) / m
        return J

    return mg.trace(cost, normal(4, 3), normal(1, 4), X, Y, normal(4, 5) < 0.8, argnums=(0, 1))


def batchnorm():
    def cost(x, gamma, beta, dout):
        N, eps = len(x), 1e-5
        mu = np.sum(x, axis=0) / N
        var = np.mean((x - mu) ** 2, axis=0)
        x_hat = (x - mu) / np.sqrt(var + eps)
        out = gamma * x_hat + beta
        J = np.sum(out**3)
        return J

    return mg.trace(cost, ROWS, normal(3), normal(3), normal(5, 3), argnums=(0, 1, 2))


def attention():
    def layer(Q, K, V):
        d_k = Q.shape[1]
        S = Q @ K.T / np.sqrt(d_k)
        A = mg.softmax(S, axis=1)
        out = A @ V
        return out

    return mg.trace(layer, normal(5, 3), normal(5, 3), normal(5, 2), argnums=(0, 1, 2))


def masked_attention():
    def layer(X, W_Q, W_K, W_V):
        Q, K, V = X @ W_Q, X @ W_K, X @ W_V
        _, T, d = Q.shape
        mask = np.triu(np.full((T, T), -1e9), 1)
        S = Q @ np.swapaxes(K, -1, -2) / d**0.5 + mask
        A = mg.softmax(S, axis=-1)
        return A @ V

    return mg.trace(layer, normal(2, 5, 4), *normal(3, 4, 3), argnums=(0, 1, 2, 3))


def layernorm():
    def layer(x, gamma, beta, eps=1e-5):
        mu = np.mean(x, axis=-1, keepdims=True)
        var = np.var(x, axis=-1, keepdims=True)
        x_hat = (x - mu) / np.sqrt(var + eps)
        y = gamma * x_hat + beta
        return y

    return mg.trace(layer, normal(3, 7), normal(7), normal(7), argnums=(0, 1, 2))


def rnn():
    def layer(W, U, b, xs):
        h = np.zeros(4)
        for x in xs:
            h = np.tanh(W @ h + U @ x + b)
        return h

    return mg.trace(layer, normal(4, 4), normal(4, 3), normal(4), normal(3, 3), argnums=(0, 1, 2))


LAYERS = [attention, masked_attention, layernorm, rnn]
MODELS = [linear, ridge, logistic, softmax, softmax_in_place, log_softmax, one_hot, poisson]
MODELS += [three_layers, dropout, batchnorm]
