"""From a graph to a trained model: draw the loss, check dz = a - y, and classify tumours."""

import time
from pathlib import Path

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import microgrid as mg

# 1. The loss on one example, with values forward in blue and gradients backward in red.
w1, w2, b = mg.variable(0.5), mg.variable(-1), mg.variable(0.25)
x1, x2, y = mg.constant(2), mg.constant(1), mg.constant(1)
L = mg.logistic.loss([w1, w2], b, [x1, x2], y)
L.backward()
picture = Path("out/lesson.svg")
picture.parent.mkdir(exist_ok=True)
mg.draw(L, picture)
print(f"1. Drew the lesson's graph: {picture}")

# 2. Hypothesis hunts for a z and a y that break dz = a - y. Nothing is clipped or filtered out.
errors = []


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(0, 1))
@example(800.0, 0.0)
@example(-800.0, 1.0)
def check_dz(score, y):
    z = mg.variable(score)
    a = mg.sigmoid(z)
    L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
    L.backward()
    errors.append(abs(z.grad - (a.value - y)))
    assert errors[-1] <= 1e-14


check_dz()
print(f"2. dz = a - y held in all {len(errors)} cases; the largest error was {max(errors):.1e}")

# 3. scikit-learn keeps examples in rows, and the course keeps them in columns: hence each .T
rows, labels = load_breast_cancer(return_X_y=True)
train, test, y_train, y_test = train_test_split(rows, labels, stratify=labels, random_state=0)
scaler = StandardScaler().fit(train)
train, test = scaler.transform(train), scaler.transform(test)

start = time.perf_counter()
model = mg.logistic.fit(train.T, y_train)
seconds = time.perf_counter() - start
ours = np.mean(model.predict(test.T) == y_test)
theirs = LogisticRegression().fit(train, y_train).score(test, y_test)
print(
    f"3. Breast cancer, {len(train)} examples: the cost fell from {model.costs[0]:.4f} to "
    f"{model.costs[-1]:.4f} in {len(model.costs)} steps ({seconds:.2f} s, compiling included)"
)
print(f"   Accuracy on {len(test)} held out: microgrid {ours:.1%}, scikit-learn {theirs:.1%}")
assert ours >= theirs - 0.02
