"""The cost and its gradient on m examples, four ways: the same numbers, at different speeds."""

import math
import timeit

import numpy as np
from sklearn.datasets import load_digits

import microgrid as mg


def with_loops(w, b, X, Y):
    """One loop over the examples, and inside it, loops over the features."""
    n_x, m = X.shape
    J, dw, db = 0.0, np.zeros((n_x, 1)), 0.0
    for i in range(m):
        z = b
        for j in range(n_x):
            z += w[j, 0] * X[j, i]
        a, y = 1 / (1 + math.exp(-z)), Y[0, i]
        J += -(y * math.log(a) + (1 - y) * math.log(1 - a))
        dz = a - y
        for j in range(n_x):
            dw[j, 0] += X[j, i] * dz
        db += dz
    return J / m, (dw / m, db / m)


def vectorised(w, b, X, Y):
    """The same steps on all the examples at once, with no for-loop."""
    m = X.shape[1]
    A = 1 / (1 + np.exp(-(w.T @ X + b)))
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    dZ = A - Y
    return J, (X @ dZ.T / m, np.sum(dZ) / m)


def cost(w, b, X, Y):
    """Only the forward pass. microgrid works out the backward pass from its graph."""
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return J


graph = mg.value_and_grad(cost, argnums=(0, 1))  # the derivatives by w and by b
compiled = mg.compile(graph)

# Is this handwritten digit a 3? X is (n_x, m), with one image in each column, and Y is (1, m).
pixels, digits = load_digits(return_X_y=True)
X, Y = pixels.T / 16, (digits == 3).astype(float).reshape(1, -1)
w, b = 0.1 * np.random.default_rng(0).standard_normal((len(X), 1)), 0.0
print(f"m = {X.shape[1]} examples, each with n_x = {len(X)} features\n")

expected_J, (expected_dw, expected_db) = with_loops(w, b, X, Y)
ways = {"for-loops": with_loops, "vectorised": vectorised, "graph": graph, "compiled": compiled}
print(f"{'':10} {'J':>12} {'dw[20]':>12} {'db':>12} {'time':>12}")
for name, way in ways.items():
    J, (dw, db) = way(w, b, X, Y)  # not timed: the first compiled call does the compiling
    seconds = min(timeit.repeat(lambda way=way: way(w, b, X, Y), number=1, repeat=10))
    print(f"{name:10} {J:12.9f} {dw[20, 0]:12.9f} {db:12.9f} {1000 * seconds:9.3f} ms")
    np.testing.assert_allclose(dw, expected_dw, rtol=0, atol=1e-12)
    np.testing.assert_allclose([J, db], [expected_J, expected_db], rtol=0, atol=1e-12)
print(f"\nAll four agree to within 1e-12 on J, db and all {len(w)} entries of dw.")
