"""A small recurrent network, which reads a digit a row at a time. Its graph is a Python loop.

The digits are scikit-learn's copy of 1,797 images of 8 × 8 pixels, from the UCI set "Optical
Recognition of Handwritten Digits" (Alpaydin and Kaynak, 1998).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import microgrid as mg

digits = load_digits()
X = digits.images.transpose(1, 2, 0) / 16  # (8 rows, 8 pixels, m): X[t] is (n_x, m), as ever
Y = np.eye(10)[:, digits.target]  # (10, m): each column has a 1 in the row of its digit
X, Y, X_test, Y_test = X[..., :1200], Y[:, :1200], X[..., 1200:], Y[:, 1200:]
n_a = 32


def predict(params, X):
    a = np.zeros((n_a, X.shape[-1]))  # the memory: all that is kept of the rows read so far
    for x in X:  # each weight is used at every row, so its gradient is a sum over the rows
        a = np.tanh(params["Waa"] @ a + params["Wax"] @ x + params["ba"])
    # Softmax is the sigmoid for ten classes: each column sums to 1.
    return mg.softmax(params["Wya"] @ a + params["by"], axis=0)


def cost(params, X, Y):
    A = predict(params, X)
    return -np.mean(np.sum(Y * np.log(A), axis=0))


random = np.random.default_rng(0)
params = {
    "Waa": random.normal(size=(n_a, n_a)) / np.sqrt(n_a),
    "Wax": random.normal(size=(n_a, 8)) / np.sqrt(8),
    "ba": np.zeros((n_a, 1)),
    "Wya": random.normal(size=(10, n_a)) / np.sqrt(n_a),
    "by": np.zeros((10, 1)),
}

# 1. Check the gradient against nudges of the parameters. A few examples are enough.
report = mg.gradcheck(cost, params, X[..., :3], Y[:, :3])
print(report)
assert report

# 2. Train. Each step sees a batch of 50 examples, so it is cheap, and its cost is noisy.
step = mg.compile(mg.value_and_grad(cost))
learning_rate, costs = 0.1, []
for _ in range(800):
    batch = random.choice(Y.shape[1], 50, replace=False)
    J, gradients = step(params, X[..., batch], Y[:, batch])
    params = {name: params[name] - learning_rate * gradients[name] for name in params}
    costs.append(J)

guesses, labels = predict(params, X_test).argmax(axis=0), Y_test.argmax(axis=0)
accuracy = np.mean(guesses == labels)
print(f"Test accuracy on {len(labels)} images of ten digits: {accuracy:.1%}")
assert accuracy > 0.85

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(costs)
left.set(title="Learning curve", xlabel="step", ylabel="cost J on a batch")
counts = Y_test @ np.eye(10)[guesses]
right.imshow(counts, cmap="Blues", vmax=2 * counts.max())
for label, guess in np.argwhere(counts):
    right.text(guess, label, f"{counts[label, guess]:.0f}", ha="center", va="center")
right.set(title="Test images", xlabel="guess", ylabel="digit", xticks=range(10), yticks=range(10))
Path("out").mkdir(exist_ok=True)
figure.savefig("out/09_recurrence.png")
print("Drew out/09_recurrence.png")
