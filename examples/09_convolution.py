"""A small convolutional network: write the forward pass in NumPy, and the backward pass is free.

The digits are scikit-learn's copy of 1,797 images of 8 × 8 pixels, from the UCI set "Optical
Recognition of Handwritten Digits" (Alpaydin and Kaynak, 1998).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

import microgrid as mg

digits = load_digits()
X = digits.images.transpose(1, 2, 0) / 16  # (8, 8, m): the examples are still the last axis
Y = np.eye(10)[:, digits.target]  # (10, m): each column has a 1 in the row of its digit
X, Y, X_test, Y_test = X[..., :1200], Y[:, :1200], X[..., 1200:], Y[:, 1200:]


def convolve(params, X):
    """Each filter is one ReLU neuron that sees 3 × 3 pixels, used at all 6 × 6 places."""
    patches = sliding_window_view(X, (3, 3), axis=(0, 1))  # (6, 6, m, 3, 3)
    return mg.relu(np.einsum("fij,rcmij->frcm", params["filters"], patches) + params["b1"])


def scores(params, X):
    A1 = convolve(params, X)  # (8 filters, 6, 6, m)
    pooled = A1.reshape(8, 3, 2, 3, 2, -1).max(axis=(2, 4))  # the largest of each 2 × 2 square
    return params["W2"] @ pooled.reshape(8 * 3 * 3, -1) + params["b2"]


def cost(params, X, Y):
    A = mg.softmax(scores(params, X), axis=0)  # the sigmoid for ten classes: each column sums to 1
    return -np.mean(np.sum(Y * np.log(A), axis=0))


random = np.random.default_rng(0)
params = {
    "filters": random.normal(size=(8, 3, 3)) / 3,
    "b1": np.full((8, 1, 1, 1), 0.1),  # not 0, where blank patches would sit on ReLU's kink
    "W2": random.normal(size=(10, 72)) / 10,
    "b2": np.zeros((10, 1)),
}

# 1. Check the gradient against nudges of the parameters. A few examples are enough.
report = mg.gradcheck(cost, params, X[..., :3], Y[:, :3])
print(report)
assert report

# 2. Train. Each step sees a batch of 50 examples, so it is cheap, and its cost is noisy.
step = mg.compile(mg.value_and_grad(cost))
learning_rate, costs = 0.3, []
for _ in range(600):
    batch = random.choice(Y.shape[1], 50, replace=False)
    J, gradients = step(params, X[..., batch], Y[:, batch])
    params = {name: params[name] - learning_rate * gradients[name] for name in params}
    costs.append(J)

accuracy = np.mean(scores(params, X_test).argmax(axis=0) == Y_test.argmax(axis=0))
print(f"Test accuracy on {Y_test.shape[1]} images of ten digits: {accuracy:.1%}")
assert accuracy > 0.88

figure = plt.figure(figsize=(12, 3.5), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[1, 2])
ax = left.subplots()
ax.plot(costs)
ax.set(title="Learning curve", xlabel="step", ylabel="cost J on a batch")
right.suptitle(
    f"The filters (red is positive), and where each fires on a handwritten {digits.target[0]}"
)
filters, fired = params["filters"], convolve(params, X[..., :1])
limit = np.abs(filters).max()
for f, (above, below) in enumerate(right.subplots(2, 8, subplot_kw={"xticks": [], "yticks": []}).T):
    above.imshow(filters[f], cmap="RdBu_r", vmin=-limit, vmax=limit)
    below.imshow(fired[f, ..., 0], cmap="gray")
Path("out").mkdir(exist_ok=True)
figure.savefig("out/09_convolution.png")
print("Drew out/09_convolution.png")
