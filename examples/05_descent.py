"""Gradient descent on the bowl J(w, b), and why the cost is the logistic one."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import microgrid as mg

# One feature, so that J(w, b) can be drawn: a tumour's radius. y = 1 means malignant.
rows, benign = load_breast_cancer(return_X_y=True)
radius = rows[:, 0].reshape(1, -1)
X, Y = (radius - radius.mean()) / radius.std(), 1.0 - benign.reshape(1, -1)
m = X.shape[1]
Path("out").mkdir(exist_ok=True)


def cost(params, X, Y):
    A = mg.sigmoid(params["w"] * X + params["b"])
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def squared_error(params, X, Y):
    A = mg.sigmoid(params["w"] * X + params["b"])
    return np.mean((A - Y) ** 2) / 2


# 1. Repeat w := w - α dw and b := b - α db. The learning rate α sets the size of a step.
# Too small, and descent crawls. Too large, and it overshoots the bottom and never settles.
start = {"w": -2.0, "b": 3.0}
figure, (paths, curves) = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
print(f"1. Sixty steps down from J = {cost(start, X, Y):.4f}")
for path, curve, (rate, verdict) in zip(
    paths, curves, [(0.1, "too small"), (4, "about right"), (40, "too large")], strict=True
):
    descent = mg.gradient_descent(cost, start, X, Y, learning_rate=rate, steps=60)
    print(f"   rate {rate:<4} last cost {descent.costs[-1]:.4f}: {verdict}")
    descent.plot_path(path).set_title(f"α = {rate}: {verdict}")
    descent.plot(curve).set_ylim(bottom=0)
figure.suptitle("Contours of J(w, b), with each path from ○ to ★, and below it the learning curve")
figure.savefig("out/05_descent.png")
print("   Drew out/05_descent.png")

# 2. A convex cost is a bowl: it curves up everywhere, so its second derivative is never negative.
# Squared error through a sigmoid goes flat where it is most wrong, and descent stalls there.
figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
weights, least = np.linspace(-8, 8, 65), {}
print("\n2. Along w, with b = 0")
for panel, name, f in zip(
    panels, ["logistic cost", "squared error"], [cost, squared_error], strict=True
):

    def J(w, f=f):
        return f({"w": w, "b": 0.0}, X, Y)

    least[name] = min(mg.grad(mg.grad(J))(w) for w in weights)
    shape = "convex" if least[name] >= 0 else "not convex"
    print(f"   {name}: least second derivative {least[name]:+.4f}, so {shape};", end=" ")
    print(f"at w = -8, dw = {mg.grad(J)(-8.0):.4f}")
    panel.plot(weights, [J(w) for w in weights])
    panel.plot([-6, 2], [J(-6), J(2)], "o--", label="if convex, J is below this segment")
    panel.set(title=f"{name}: {shape}", xlabel="w", ylabel="J")
    panel.legend(loc="upper right")
    panel.margins(y=0.2)
assert least["squared error"] < 0 < least["logistic cost"]
figure.savefig("out/05_convexity.png")
print("   Drew out/05_convexity.png")

# 3. The model says p(y | x) = a^y (1 - a)^(1 - y). The likelihood of all the labels is the
# product of those, and J = -log(likelihood) / m. So the least cost is the maximum likelihood.
print(f"\n3. The likelihood of all {m} labels rises as the cost falls")
for steps in (0, 3, 30):
    params = mg.gradient_descent(cost, {"w": 0, "b": 0}, X, Y, learning_rate=4, steps=steps).params
    A = mg.sigmoid(params["w"] * X + params["b"])
    likelihood = np.prod(A**Y * (1 - A) ** (1 - Y))
    print(f"   after {steps:2} steps: likelihood {likelihood:8.1e},", end=" ")
    print(f"-log(likelihood)/m = {-np.log(likelihood) / m:.6f}, J = {cost(params, X, Y):.6f}")
    assert np.isclose(-np.log(likelihood) / m, cost(params, X, Y))
