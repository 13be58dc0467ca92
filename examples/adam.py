"""Adam (Kingma and Ba, 2015). `mg.flatten` makes any params one vector, so it is four lines."""

import numpy as np

import microgrid as mg


def cost(params, x, y):
    hidden = np.tanh(params["W1"] @ x + params["b1"])
    return np.mean((params["W2"] @ hidden + params["b2"] - y) ** 2)


x = np.linspace(-3, 3, 100)[None]
y = np.sin(2 * x)
normal = np.random.default_rng(0).normal
start = {"W1": normal(size=(16, 1)), "b1": normal(size=(16, 1)), "W2": np.zeros((1, 16)), "b2": 0}

theta, unflatten = mg.flatten(start)
gradient = mg.grad(lambda theta: cost(unflatten(theta), x, y))
mean = square = np.zeros_like(theta)
for t in range(1, 1001):
    g = gradient(theta)
    mean = 0.9 * mean + 0.1 * g
    square = 0.999 * square + 0.001 * g**2
    theta = theta - 0.02 * (mean / (1 - 0.9**t)) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)

params = unflatten(theta)
print(f"The cost fell from {cost(start, x, y):.3f} to {cost(params, x, y):.1e}")
assert cost(params, x, y) < 0.01
