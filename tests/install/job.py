"""The main job, as a user runs it. It writes its pictures to the working directory."""

from pathlib import Path

import numpy as np

import microgrid as mg


def cost(w, b, X, Y):
    Z = w.T @ X + b
    A = 1 / (1 + np.exp(-Z))
    J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return J


def backward(w, b, X, Y):
    dZ = 1 / (1 + np.exp(-(w.T @ X + b))) - Y
    return X @ dZ.T / X.shape[1]


X = np.random.default_rng(0).standard_normal((3, 200))
Y = (X[:1] > X[1:2]).astype(float)
arguments = np.full((3, 1), 0.1), 0.2, X, Y

np.testing.assert_allclose(mg.grad(cost)(*arguments), backward(*arguments))
step = mg.compile(mg.grad(cost))
np.testing.assert_allclose(step(*arguments), backward(*arguments))
Path("compiled.txt").write_text(step.source, encoding="utf-8")

assert np.mean(mg.logistic.fit(X, Y, l2=0.1).predict(X) == Y) > 0.95

J = mg.trace(cost, *arguments, argnums=(0, 1))
for suffix in ("svg", "png", "html"):
    mg.draw(J, f"cost.{suffix}")

L = mg.logistic.loss(mg.variable([0.5, -1.0]), mg.variable(0.1), [1.0, 2.0], 1.0)
L.backward()
assert mg.explain(L)["dz"] == "a - y"

assert mg.gradcheck(cost, *arguments, grad=backward).verdict == "pass"
assert mg.gradcheck(cost, *arguments, grad=lambda *given: 2 * backward(*given)).verdict == "fail"
mg.testing.assert_gradients(lambda x: np.sum(np.sin(x)), np.ones(2))
