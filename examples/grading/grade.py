"""Grade a folder of submissions, with partial credit. In this folder, run `pytest grade.py`.

Each submission defines `propagate(parameters, X, Y)`, which returns the cost of a network with one
tanh layer, and its gradients. The submissions are run as Python, with your own permissions.
"""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import microgrid as mg

SUBMISSIONS = sorted(Path(__file__).with_name("submissions").glob("*.py"))
POINTS = {"dW2": 2, "db2": 2, "dW1": 3, "db1": 2}  # and one for holding up on other inputs

normal = np.random.default_rng(0).standard_normal
SHAPES = {"W1": (4, 3), "b1": (4, 1), "W2": (2, 4), "b2": (2, 1)}
PARAMETERS = {name: normal(shape) for name, shape in SHAPES.items()}
X, Y = normal((3, 5)), normal((2, 5))


@pytest.fixture(scope="module")
def marks(request):
    """Each student's points, printed at the end."""
    earned = Counter(dict.fromkeys((path.stem for path in SUBMISSIONS), 0))
    yield earned
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("", *(f"{name}: {points} of 10" for name, points in earned.items()), sep="\n")


@pytest.mark.parametrize("path", SUBMISSIONS, ids=lambda path: path.stem)
def test_submission(path, marks):
    propagate = runpy.run_path(str(path))["propagate"]
    # The checker compares gradients with the student's own cost, so that must be right first.
    P = PARAMETERS
    errors = P["W2"] @ np.tanh(P["W1"] @ X + P["b1"]) + P["b2"] - Y
    assert propagate(P, X, Y)[0] == pytest.approx(np.sum(errors**2) / 10)

    report = mg.gradcheck(propagate, P, X, Y, require=list(POINTS))
    marks[path.stem] += sum(POINTS[key] for key in POINTS if report.results[key] == "pass")
    # A failure shows the report, as feedback.
    mg.testing.assert_gradients(propagate, P, X, Y, require=list(POINTS))
    marks[path.stem] += 1
