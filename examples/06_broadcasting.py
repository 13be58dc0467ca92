"""Broadcasting: NumPy stretches a row or a column to fit. That saves loops, and can hide a bug."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import microgrid as mg

# 1. The course's table: calories from each nutrient in 100 g of each food.
foods, nutrients = ["apples", "beef", "eggs", "potatoes"], ["carbohydrate", "protein", "fat"]
calories = np.array([[56.0, 0.0, 4.4, 68.0], [1.2, 104.0, 52.0, 8.0], [1.8, 135.0, 99.0, 0.9]])

total = calories.sum(axis=0, keepdims=True)  # down each column, to give (1, 4)
share = 100 * calories / total  # (3, 4) / (1, 4): the one row serves all three
print(f"{'1. % of calories':16}" + "".join(f"{food:>10}" for food in foods))
for nutrient, row in zip(nutrients, share, strict=True):
    print(f"   {nutrient:13}" + "".join(f"{percent:10.1f}" for percent in row))
assert np.allclose(share.sum(axis=0), 100)

# 2. What is stretched going forward is summed going backward. That is why db is a sum over dZ.
portions = mg.variable(np.ones((1, 4)))  # of 100 g each
meal = np.sum(calories * portions)
meal.backward()
print(f"\n2. Calories that one more portion adds: {portions.grad}, the sum of each column")
assert np.allclose(portions.grad, total)

# 3. An array of shape (m,) is neither a row nor a column. Beside a column it is stretched as a
# row, so (m,) - (m, 1) is (m, m): every prediction minus every label, and NumPy says nothing.
X = share / 100  # (n_x, m)
Y = np.array([1.0, 0.0, 0.0, 1.0])  # is the food a plant? The shape is (m,)
w, b = np.array([[0.5], [-0.5], [-1.0]]), 0.0


def cost(w, b, X, Y):
    Z = w.T @ X + b
    A = mg.sigmoid(Z)
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def buggy(w, b, X, Y):
    A = mg.sigmoid(X.T @ w + b)  # a column, (m, 1)
    dZ = A - Y  # the bug: this is (m, m)
    return {"dZ": dZ, "db": np.sum(dZ) / X.shape[1]}


def fixed(w, b, X, Y):
    A = mg.sigmoid(w.T @ X + b)  # a row, (1, m)
    dZ = A - Y.reshape(1, -1)  # say which shape you mean, and then assert it
    assert dZ.shape == (1, X.shape[1])
    return {"dZ": dZ, "db": np.sum(dZ) / X.shape[1]}


caught = mg.gradcheck(cost, w, b, X, Y, grad=buggy, argnums=1)
passed = mg.gradcheck(cost, w, b, X, Y, grad=fixed, argnums=1)
print(f"\n3. With the (m,) bug:\n{caught}\n\nWith rows throughout:\n{passed}")
assert (caught.verdict, caught.blame, passed.verdict) == ("fail", "dZ", "pass")

figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
for nutrient, row, end in zip(nutrients, share, share.cumsum(axis=0), strict=True):
    ax.barh(foods, row, left=end - row, label=nutrient)
ax.set(xlabel="% of the food's calories", xlim=(0, 100))
figure.legend(loc="outside upper center", ncols=3)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/06_broadcasting.png")
print("\nDrew out/06_broadcasting.png")
