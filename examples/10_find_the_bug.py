"""Find the bug: three hand-written backward passes have one each. Look before you run this."""

import numpy as np
from sklearn.datasets import load_breast_cancer

import microgrid as mg


def cost(w, b, X, Y):
    Z = w.T @ X + b
    A = mg.sigmoid(Z)
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return J


def first_try(w, b, X, Y):
    m, A = X.shape[1], mg.sigmoid(w.T @ X + b)
    dZ = Y - A
    return {"dZ": dZ, "dw": X @ dZ.T / m, "db": np.sum(dZ) / m}


def second_try(w, b, X, Y):
    m, A = X.shape[1], mg.sigmoid(w.T @ X + b)
    dZ = A - Y
    return {"dZ": dZ, "dw": X @ dZ.T, "db": np.sum(dZ) / m}


def third_try(w, b, X, Y):
    m, A = X.shape[1], mg.sigmoid(w.T @ X + b)
    dA = -Y / A + (1 - Y) / (1 - A)
    dZ = dA * A
    return {"dA": dA, "dZ": dZ, "dw": X @ dZ.T / m, "db": np.sum(dZ) / m}


def fixed(w, b, X, Y):
    m, A = X.shape[1], mg.sigmoid(w.T @ X + b)
    dA = -Y / A + (1 - Y) / (1 - A)
    dZ = dA * A * (1 - A)  # which is A - Y
    return {"dA": dA, "dZ": dZ, "dw": X @ dZ.T / m, "db": np.sum(dZ) / m}


# Three features of each tumour, standardised, with one example in each column.
rows, labels = load_breast_cancer(return_X_y=True)
X, Y = rows[:, :3].T, labels.reshape(1, -1)
X = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
w, b = np.array([[0.5], [-1.0], [0.25]]), 0.1  # not zeros: A = 1 - A there, which can hide a bug

# gradcheck nudges each value, as in 01_slopes.py, and compares the slopes with your derivatives.
# Return dA and dZ as well as dw and db, and it can name the first step that went wrong.
blamed = []
for backward in (first_try, second_try, third_try, fixed):
    report = mg.gradcheck(cost, w, b, X, Y, grad=backward, argnums=(0, 1))
    print(f"{backward.__name__}\n{report}\n")
    blamed.append(report.blame)
assert blamed == ["dZ", "dw", "dZ", None]
assert report.verdict == "pass"
