"""From a graph to a trained model: draw the loss, check dz = a - y, and classify tumours."""

import time
from pathlib import Path

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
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

# 3. Five folds, so that each tumour is held out once. One split is too small to compare on.
# scikit-learn keeps examples in rows, and the course keeps them in columns: hence each .T
rows, labels = load_breast_cancer(return_X_y=True)
ours, theirs, seconds = 0, 0, []
for train, test in StratifiedKFold(5).split(rows, labels):
    X = StandardScaler().fit(rows[train]).transform(rows).T
    start = time.perf_counter()
    model = mg.logistic.fit(X[:, train], labels[train], learning_rate=0.5, l2=1)
    seconds.append(time.perf_counter() - start)
    ours += np.sum(model.predict(X[:, test]) == labels[test])
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows[train], labels[train])
    theirs += np.sum(peer.predict(rows[test]) == labels[test])
ours, theirs = ours / len(labels), theirs / len(labels)
print(
    f"3. Breast cancer, {len(labels)} examples: the cost fell from {model.costs[0]:.4f} to "
    f"{model.costs[-1]:.4f} in {len(model.costs)} steps\n"
    f"   A fit took {1000 * min(seconds):.0f} ms (the first, with set-up, {seconds[0]:.1f} s)\n"
    f"   Held-out accuracy over 5 folds: microgrid {ours:.1%}, scikit-learn {theirs:.1%}"
)
assert ours >= theirs - 0.01
print("Next: examples/README.md lists the course's ideas as short scripts, in reading order.")
