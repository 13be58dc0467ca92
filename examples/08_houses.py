"""From one ReLU neuron to a small network, on a regression like the course's house prices.

No houses come with scikit-learn, so this uses its diabetes data (Efron, Hastie, Johnstone and
Tibshirani, 2004): ten measurements of 442 patients, and how far the disease had gone a year later.
Body mass index plays the house's size, and that score plays its price.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import microgrid as mg

rows, score = load_diabetes(return_X_y=True, scaled=False)
X = ((rows - rows[:320].mean(axis=0)) / rows[:320].std(axis=0)).T  # (n_x, m), standardised
Y = score.reshape(1, -1) / 100
X, Y, X_test, Y_test = X[:, :320], Y[:, :320], X[:, 320:], Y[:, 320:]
figure, (first, second, third) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")


def descend(cost, params, *data):
    """The course's loop. mg.gradient_descent compiles its step, once for each cost."""
    result = mg.gradient_descent(cost, params, *data, learning_rate=0.05, steps=300)
    return result.params, result.costs


# 1. One neuron: a straight line, cut off at zero, since neither a price nor this score is negative.
def neuron_cost(params, x, Y):
    w, b = params
    return np.mean((mg.relu(w * x + b) - Y) ** 2)


(w, b), _ = descend(neuron_cost, [0.0, 1.0], X[2:3], Y)
error = np.mean((mg.relu(w * X_test[2:3] + b) - Y_test) ** 2)
print(f"1. Test error (mean squared) of guessing the mean: {np.mean((Y.mean() - Y_test) ** 2):.3f}")
print(f"   of one neuron that sees only body mass index:   {error:.3f}")
x = np.linspace(-4, 4, 200)
first.plot(X[2], Y[0], ".", color="silver")
first.plot(x, mg.relu(w * x + b))
first.set(title="One ReLU neuron", xlabel="body mass index, standardised", ylabel="score / 100")


# 2. A network: a layer of such neurons, each seeing all ten features, and a sum of what they say.
def cost(params, X, Y, activation):
    W1, b1, W2, b2 = params
    A1 = activation(W1 @ X + b1)
    return np.mean((W2 @ A1 + b2 - Y) ** 2)


def start(neurons):
    """Random weights: neurons that start alike would stay alike."""
    random = np.random.default_rng(0)
    W1 = random.normal(size=(neurons, len(X))) / np.sqrt(len(X))
    W2 = random.normal(size=(1, neurons)) / neurons
    return [W1, np.zeros((neurons, 1)), W2, Y.mean()]


# The sigmoid's slope is at most 1/4, and ReLU's is 1 wherever the neuron is on.
print("2. Eight neurons, from the same weights at the same learning rate:")
for name, activation in {"ReLU": mg.relu, "sigmoid": mg.sigmoid}.items():
    params, costs = descend(cost, start(8), X, Y, activation)
    steps = np.flatnonzero(costs < 0.32)[0]
    test = cost(params, X_test, Y_test, activation)
    print(
        f"   {name:8} takes {steps:3} steps to a cost of 0.32, and ends with test error {test:.3f}"
    )
    second.plot(costs, label=name)
second.set(title="ReLU against sigmoid", xlabel="step", ylabel="cost J on the training set")
second.legend()

# 3. More data helps every network here. More neurons bring no steady gain: as in the course's
# picture, large networks pull ahead only with plenty of data, and 320 examples are few.
sizes = [20, 80, 320]
print(f"3. Test error with m = {sizes} training examples. Data helps more than neurons do:")
for neurons in [1, 8, 32]:
    trained = [descend(cost, start(neurons), X[:, :m], Y[:, :m], mg.relu)[0] for m in sizes]
    errors = [cost(params, X_test, Y_test, mg.relu) for params in trained]
    print(f"   {neurons:2} in the layer:", *(f"{each:.3f}" for each in errors))
    third.semilogx(sizes, errors, "o-", label=f"{neurons} in the layer")
    assert errors[-1] < min(errors[0], error)
third.set(title="More data, more neurons", xlabel="training examples m", ylabel="test error")
third.set_xticks(sizes, map(str, sizes))
third.minorticks_off()
third.legend()

Path("out").mkdir(exist_ok=True)
figure.savefig("out/08_houses.png")
print("Drew out/08_houses.png")
