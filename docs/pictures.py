"""Make every picture in the docs: python docs/pictures.py [folder [suffix]]."""

import sys
from pathlib import Path

import numpy as np

import microgrid as mg


def first_graph():
    a, b, c = mg.variable(5), mg.variable(3), mg.variable(2)
    u = b * c
    v = a + u
    J = 3 * v
    return J.named("J")


def lesson():
    w1, w2, b = mg.variable(0.5), mg.variable(-1), mg.variable(0.25)
    x1, x2, y = mg.constant(2), mg.constant(1), mg.constant(1)
    z = w1 * x1 + w2 * x2 + b
    a = mg.sigmoid(z)
    L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
    return L.named("L")


def examples():
    rng = np.random.default_rng(0)
    X, Y = mg.constant(rng.standard_normal((3, 200))), mg.constant(rng.integers(0, 2, (1, 200)))
    return X, Y


def cost():
    X, Y = examples()
    w, b = mg.variable([[0.5], [-1], [0.25]]), mg.variable(0.1)
    m = X.shape[1]
    Z = w.T @ X + b
    A = mg.sigmoid(Z)
    J = -np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A)) / m
    return J.named("J")


def three_layers():
    X, Y = examples()
    m, lambd, normal = 200, 0.7, np.random.default_rng(1).standard_normal
    W1, b1 = mg.variable(normal((7, 3))), mg.variable(normal((7, 1)))
    W2, b2 = mg.variable(normal((5, 7)) / 3), mg.variable(normal((5, 1)))
    W3, b3 = mg.variable(normal((1, 5)) / 2), mg.variable(0)
    Z1 = W1 @ X + b1
    A1 = mg.relu(Z1)
    Z2 = W2 @ A1 + b2
    A2 = mg.relu(Z2)
    Z3 = W3 @ A2 + b3
    A3 = mg.sigmoid(Z3)
    loss = -np.sum(Y * np.log(A3) + (1 - Y) * np.log(1 - A3)) / m
    L2 = lambd / (2 * m) * (np.sum(W1**2) + np.sum(W2**2) + np.sum(W3**2))
    J = loss + L2
    return J.named("J")


def used_twice():
    x = mg.variable(3)
    u = x**2
    v = 2 * x
    f = u * v
    return f.named("f")


def recurrent():
    w, u, h = mg.variable(0.8), mg.variable(0.5), mg.constant(0.1, "h0")
    for t, reading in enumerate([1, -0.5, 2, 0.5, -1], start=1):
        x = mg.constant(reading, f"x{t}")
        h = np.tanh(w * h + u * x).named(f"h{t}")
    L = (h - 1) ** 2
    return L.named("L")


def attention():
    def layer(Q, K, V):
        d_k = Q.shape[1]
        S = Q @ K.T / np.sqrt(d_k)
        A = mg.softmax(S, axis=1)
        out = A @ V
        return out

    return mg.trace(layer, *np.random.default_rng(0).standard_normal((3, 5, 4)), argnums=(0, 1, 2))


def mistakes():
    A, Y = mg.variable([[0.2, 0.9, 0.6]]), mg.constant([[0], [1], [1]])
    error = A - Y
    logs = np.log(error)
    J = np.mean(logs)
    return J.named("J")


def main(folder=Path(__file__).parent / "pictures", suffix="svg"):
    for build in (first_graph, lesson, cost, three_layers, used_twice, recurrent):
        result = build()
        result.backward()
        mg.draw(result, Path(folder, f"{build.__name__}.{suffix}"))
        if build is lesson:
            mg.draw(result, Path(folder, f"lesson_ops.{suffix}"), detail="ops")
            mg.draw(result, Path(folder, "lesson.html"))
    mg.draw(attention(), Path(folder, f"attention.{suffix}"), numbers=False)
    with np.errstate(invalid="ignore"):
        mg.draw(mistakes(), Path(folder, f"mistakes.{suffix}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
