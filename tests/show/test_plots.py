"""The learning curve and the path down the cost surface, read back from the Axes."""

import pickle
import sys

import numpy as np
import pytest

import microgrid as mg
from microgrid.transforms import trees

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def bowl(params, centre):
    w, b = np.hstack([np.ravel(leaf) for leaf in trees.flatten(params)])
    return (w - centre[0]) ** 2 + 2 * b**2


def descend(start, steps=100, centre=(3,)):
    return mg.gradient_descent(bowl, start, centre, learning_rate=0.01, steps=steps)


def test_the_learning_curve_is_the_costs():
    for result in descend([0, 1]), mg.logistic.fit([[0, 1, 2]], [0, 1, 0], steps=5):
        ax = plt.subplots()[1]
        assert result.plot(ax) is ax
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.costs)
        assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_yscale()) == ("step", "cost", "linear")
    assert descend([0, 1], 1000).plot().get_yscale() == "log"


@pytest.mark.parametrize(
    ("start", "names"),
    [
        ({"w": np.zeros((1, 1)), "b": 1}, ("w", "b")),
        ((0, 1), ("params[0]", "params[1]")),
        ([0, 1], ("params[0]", "params[1]")),
        ({"$^$": 0, "more": {"b": 1}}, (r"\$^\$", "b")),
    ],
)
def test_the_path_is_every_step_over_true_contours(start, names):
    ax = descend(start).plot_path()
    steps = np.arange(101)
    np.testing.assert_allclose(ax.lines[0].get_data(), [3 - 3 * 0.98**steps, 0.96**steps])
    assert (ax.get_xlabel(), ax.get_ylabel()) == names
    (contours,) = ax.collections
    w, b = contours.get_paths()[-1].vertices.T
    np.testing.assert_allclose((w - 3) ** 2 + 2 * b**2, contours.levels[-1], rtol=0.01)
    ax.figure.canvas.draw()


def test_no_steps_are_one_point():
    assert descend([0, 1], 0).plot_path().lines[0].get_xydata().tolist() == [[0, 1]]


def test_a_cost_that_is_undefined_nearby_still_plots():
    result = mg.gradient_descent(
        lambda v: np.sum(v - np.log(v)), [4, 0.5], learning_rate=0.3, steps=30
    )
    ax = result.plot_path()
    assert ax.get_xlim()[0] < 0 < ax.collections[0].get_paths()[-1].vertices.min()


def test_what_cannot_be_plotted_says_why(monkeypatch):
    with pytest.raises(mg.InputError, match=r"exactly two.*there are 3"):
        mg.gradient_descent(np.sum, np.ones(3), learning_rate=1, steps=1).plot_path()
    with pytest.raises(mg.InputError, match="pickled"):
        pickle.loads(pickle.dumps(descend([0, 1]))).plot_path()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        descend([0, 1]).plot()


def test_data_changed_since_the_descent_is_not_plotted():
    centre = np.array([3.0])
    result = descend([0, 1], centre=centre)
    centre += 1
    with pytest.raises(mg.InputError, match="changed since"):
        result.plot_path()
