"""An image classifier: unroll each image into a column of X, and train logistic regression.

    python 07_images.py           # is this handwritten digit an 8?
    python 07_images.py mine.npz  # your own images, such as the course's cats

The digits are scikit-learn's copy of 1,797 images of 8 × 8 pixels, from the UCI set "Optical
Recognition of Handwritten Digits" (Alpaydin and Kaynak, 1998).
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import microgrid as mg

NEEDED = """The file needs four arrays of numbers, saved with
    np.savez("mine.npz", train_x=..., train_y=..., test_x=..., test_y=...)
train_x and test_x: images of one size, (m, height, width) if grey or (m, height, width, 3)
train_y and test_y: m labels, each 0 or 1"""


def read(file, part):
    """The images and labels of one part, "train" or "test", as floats."""
    for key in (f"{part}_x", f"{part}_y"):
        if key not in file:
            raise ValueError(f"it has no {key}, only {list(file)}")
        if file[key].dtype.kind not in "biuf" or not np.isfinite(file[key]).all():
            raise ValueError(f"{key} holds something other than finite numbers")
    x, y = file[f"{part}_x"].astype(float), file[f"{part}_y"].astype(float)
    if x.ndim < 3 or x.shape[3:] not in [(), (1,), (3,), (4,)] or x.size == 0:
        raise ValueError(f"{part}_x has shape {x.shape}")
    if y.shape not in [(len(x),), (1, len(x)), (len(x), 1)]:
        raise ValueError(f"{part}_x has {len(x)} images, and {part}_y has shape {y.shape}")
    if not np.isin(y, [0, 1]).all():
        raise ValueError(f"{part}_y holds labels other than 0 and 1")
    return x.reshape(*x.shape[:3], -1), y.ravel()


def load(path):
    try:
        with np.lib.npyio.NpzFile(path, allow_pickle=False) as file:  # a pickle can run code
            (train_x, train_y), (test_x, test_y) = read(file, "train"), read(file, "test")
        if train_x.shape[1:] != test_x.shape[1:]:
            raise ValueError(f"train_x is {train_x.shape} and test_x is {test_x.shape}")
    except Exception as problem:  # a damaged zip file can fail in many ways
        sys.exit(f"Cannot use {path}: {problem}\n{NEEDED}")
    return train_x, train_y, test_x, test_y


if len(sys.argv) > 1:
    train_x, train_y, test_x, test_y = load(sys.argv[1])
else:
    print("Is this handwritten digit an 8 (y = 1), or another digit (y = 0)?")
    digits = load_digits()
    x, y = digits.images[..., np.newaxis], digits.target == 8
    train_x, train_y, test_x, test_y = x[:1200], y[:1200], x[1200:], y[1200:]

# 1. Unroll: one image is one column. Dividing by the brightest pixel is the course's / 255.
brightest = np.abs(train_x).max() or 1
X = train_x.reshape(len(train_x), -1).T / brightest
X_test = test_x.reshape(len(test_x), -1).T / brightest
print(f"{len(train_x)} images of shape {train_x.shape[1:]} make X of shape (n_x, m) = {X.shape}")

# 2. Train. The course's rate is 0.005 for 64 × 64 × 3 pixels; fewer pixels allow a longer step.
model = mg.logistic.fit(X, train_y, learning_rate=0.005 * (64 * 64 * 3 / len(X)), steps=2000)
if np.diff(model.costs[-100:]).max() > 1e-9:
    print("The cost still bounces at that learning rate, so fit will find the minimum")
    model = mg.logistic.fit(X, train_y, l2=1)
print(f"The cost fell from {model.costs[0]:.6f} to {model.costs[-1]:.6f}")

# 3. Test, on images that training never saw. The score to beat is that of ignoring the image.
wrong = np.flatnonzero(model.predict(X_test) != test_y)
usual = int(np.mean(test_y) > 0.5)
print(f"Train accuracy: {np.mean(model.predict(X) == train_y):.2%}")
print(f"Test accuracy: {1 - len(wrong) / len(test_y):.2%}")
print(f"Always answering {usual} would score {np.mean(test_y == usual):.2%} on the test images")

# 4. There is one weight for each pixel, so w rolls back up into an image.
figure = plt.figure(figsize=(11, 4.2), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[2, 3])
weights = model.w.reshape(train_x.shape[1:]).sum(axis=2)  # a pixel's colours, added up
ax, limit = left.subplots(), np.abs(weights).max()
left.colorbar(ax.imshow(weights, cmap="RdBu_r", vmin=-limit, vmax=limit))
left.suptitle("w: a bright pixel votes 1 on red, and 0 on blue")
ax.axis("off")

right.suptitle(f"{min(len(wrong), 8)} of the {len(wrong)} mistakes on {len(test_y)} test images")
A = model.predict_proba(X_test)
shown = (test_x - test_x.min()) / (np.ptp(test_x) or 1)
for ax in right.subplots(2, 4).flat:
    ax.axis("off")
for ax, i in zip(right.axes, wrong, strict=False):
    ax.imshow(shown[i], cmap="gray", vmin=0, vmax=1)
    ax.set_title(f"y = {test_y[i]:.0f}, a = {A[0, i]:.2f}", fontsize=10)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/07_images.png")
print("Drew out/07_images.png")
