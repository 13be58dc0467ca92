"""`logistic.fit` with no learning rate finds the minimum in any units, or warns."""

import numpy as np
import pytest

import microgrid as mg

pytestmark = pytest.mark.filterwarnings("error")

random = np.random.default_rng(1)
X = random.normal(size=(3, 500))
Y = 1.0 * (2 * X[0] - X[1] + random.logistic(size=500) > 0)
YEAR = random.uniform(1950, 2000, 500)
FAR = 1.0 * (abs(YEAR - 1975) + random.normal(size=500) > 12)


def assert_is_the_minimum(model, X, Y, l2=0):
    """Each slope is 0, beside the terms that it is a sum of."""
    dz = model.predict_proba(X)[0] - Y
    terms = np.vstack([X, np.ones(len(Y))]) * dz
    slopes = terms.sum(axis=1) + l2 * np.append(model.w, 0)
    assert np.all(abs(slopes) <= 1e-7 * abs(terms).sum(axis=1))


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("degree", [2, 3])
def test_powers_of_a_year(degree, l2):
    powers = YEAR ** np.arange(1, degree + 1)[:, None]
    model = mg.logistic.fit(powers, FAR, l2=l2)
    assert_is_the_minimum(model, powers, FAR, l2)
    assert np.mean(model.predict(powers) == FAR) > 0.9


@pytest.mark.parametrize("size", [1e3, 1e6, 1e12])
def test_an_outlier_on_its_own_side_changes_nothing(size):
    model = mg.logistic.fit(np.c_[X, [size, 0, 0]], np.r_[Y, 1])
    np.testing.assert_allclose(model.w, mg.logistic.fit(X, Y).w, 1e-6)


def test_repeated_and_constant_features_change_no_prediction():
    more = np.vstack([X, X[0], X[0] + X[1], np.full(500, 0.1), np.zeros(500)])
    found = mg.logistic.fit(more, Y).predict_proba(more)
    np.testing.assert_allclose(found, mg.logistic.fit(X, Y).predict_proba(X), 1e-6)


def test_more_features_than_examples():
    wide = np.vstack([X, np.random.default_rng(2).normal(size=(600, 500))])
    assert_is_the_minimum(mg.logistic.fit(wide, Y, l2=10), wide, Y, 10)


@pytest.mark.parametrize(
    "X, Y",
    [
        (X, X[0] > 0),
        (np.array([YEAR, YEAR**2]), abs(YEAR - 1975) > 12),
        (np.array([[0, 0, 1, 1], [0, 1, 0, 1]]), np.array([0, 0, 0, 1])),
        (X, np.zeros(500)),
    ],
)
def test_separated_classes_get_a_warning_and_finite_weights_in_any_units(X, Y):
    with pytest.warns(UserWarning, match="A plane separates"):
        model, scaled = mg.logistic.fit(X, Y), mg.logistic.fit(1000 * X + 5, Y)
    assert np.mean(model.predict(X) == Y) > 0.98
    np.testing.assert_allclose(model.w, 1000 * scaled.w, 1e-5, 1e-9)


def test_separated_tumours_predict_others_well():
    rows, labels = pytest.importorskip("sklearn.datasets").load_breast_cancer(return_X_y=True)
    with pytest.warns(UserWarning, match="l2=1 "):
        model = mg.logistic.fit(rows[::2].T, labels[::2])
    assert np.mean(model.predict(rows[1::2].T) == labels[1::2]) > 0.95


@pytest.mark.parametrize(("m", "rare"), [(200, 6), (5000, 1), (5000, 4999)])
def test_a_rare_class_that_separates_is_found(m, rare):
    features, labels = np.linspace(0, 1, m)[None], np.arange(m) >= m - rare
    with pytest.warns(UserWarning, match="A plane separates"):
        right = mg.logistic.fit(features, labels).predict(features)[0] == labels
    assert right[labels].mean() > 0.99 and right[~labels].mean() > 0.99


FLAG = 1.0 * (Y == 1) * (np.arange(500) < 40)


@pytest.mark.parametrize("most", [0, 512])
@pytest.mark.parametrize(
    "more",
    [[FLAG], [1e-6 * (1 - FLAG)], [FLAG * YEAR], [FLAG + X[0]], [FLAG * (np.cumsum(FLAG) == 1)]],
    ids=["flag", "reversed", "amount", "in a sum", "one example"],
)
def test_a_flag_that_marks_one_class_warns_and_spoils_no_prediction(monkeypatch, more, most):
    monkeypatch.setattr(mg.newton, "MOST_FEATURES", most)
    features = np.vstack([X, *more])
    marked = (FLAG > 0) & ((np.count_nonzero(more) > 1) | (np.cumsum(FLAG) == 1))
    with pytest.warns(UserWarning, match="Some examples are separated"):
        found = mg.logistic.fit(features, Y).predict_proba(features)[0]
    rest = mg.logistic.fit(X[:, ~marked], Y[~marked]).predict_proba(X)[0]
    np.testing.assert_allclose(found, np.where(marked, 1, rest), atol=1e-5)


def test_it_warns_where_the_steps_run_out():
    with pytest.warns(RuntimeWarning, match="Allow more steps"):
        mg.logistic.fit(X, Y, steps=2)
