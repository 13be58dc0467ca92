"""Training and prediction with `mg.logistic.fit`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from lesson import cross_entropy
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import microgrid as mg
from microgrid.logistic import Model, fit

RNG = np.random.default_rng(0)
X = RNG.integers(-3, 4, (3, 40)).astype(float)
Y = (X[:1] - X[1:2] + RNG.normal(0, 2, (1, 40)) > 0).astype(float)
MODEL = Model(np.array([[1.0], [-2.0]]), 0.5, np.array([0.7, 0.6]))


def course_descent(X, Y, learning_rate, steps):
    w, b, costs = np.zeros((len(X), 1)), 0.0, []
    for _ in range(steps):
        A = 1 / (1 + np.exp(-(w.T @ X + b)))
        costs.append(cross_entropy(A, Y))
        w = w - learning_rate * X @ (A - Y).T / X.shape[1]
        b = b - learning_rate * np.mean(A - Y)
    return w, b, costs


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        pytest.param(X, Y, id="clean"),
        pytest.param(X, Y[0], id="flat labels"),
        pytest.param(X, 0.1 + 0.8 * Y, id="soft labels"),
        pytest.param(X.tolist(), Y[0].tolist(), id="lists"),
        pytest.param(X.astype(int), Y.astype(bool), id="integers and booleans"),
        pytest.param(np.asfortranarray(X), Y, id="Fortran order"),
        pytest.param(X[:, ::-2], Y[:, ::-2], id="strided"),
        pytest.param(pd.DataFrame(X.T).T, pd.Series(Y[0]), id="pandas"),
        pytest.param(X[:1, :1], Y[:, :1], id="one number"),
    ],
)
def test_explicit_settings_give_the_courses_descent(features, labels):
    clean = np.array(features, float), np.array(labels, float).reshape(1, -1)
    w, b, costs = course_descent(*clean, 0.3, 25)
    model = fit(features, labels, learning_rate=0.3, steps=25)
    np.testing.assert_allclose(model.w, w, rtol=1e-11, strict=True)
    np.testing.assert_allclose(model.costs, costs, rtol=1e-12)
    assert type(model.b) is float
    assert model.b == pytest.approx(b, rel=1e-11)
    np.testing.assert_array_equal(features, clean[0])


def test_float32_stays_float32():
    model = fit(X.astype(np.float32), Y, learning_rate=0.3, steps=25)
    assert model.w.dtype == np.float32
    np.testing.assert_allclose(model.w, course_descent(X, Y, 0.3, 25)[0], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_defaults_match_scikit_learn_on_unscaled_data(dtype):
    rows, labels = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(solver="newton-cholesky")
    theirs = peer.fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2])
    model = fit(rows[::2].T.astype(dtype), labels[::2], l2=1)
    assert model.w.dtype == dtype
    assert np.mean(model.predict(rows[1::2].T) == labels[1::2]) >= theirs - 0.01


def test_the_defaults_find_the_minimum_whatever_the_units():
    best = LogisticRegression(C=1e12, tol=1e-12).fit(X.T, Y[0]).predict_proba(X.T)[:, 1]
    features = X * [[1e200], [1e-200], [3]] + [[0], [5e-200], [1e5]]
    rounding = 0.3 + np.spacing(0.3) * Y
    features = np.vstack([features, np.full_like(Y, 0.1), rounding])
    model = fit(features, Y)
    np.testing.assert_allclose(model.predict_proba(features)[0], best, atol=1e-6)
    assert not model.w[3:].any()
    assert model.costs[-1] == pytest.approx(mg.logistic.cost(model.w, model.b, features, Y))


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e6, 1e100])
@pytest.mark.parametrize("offset", [0, 50])
def test_the_default_learning_rate_lowers_the_cost_at_any_scale(scale, offset):
    costs = fit((X + offset) * scale, 0.8 * Y, steps=30).costs  # unbalanced, so b has work to do
    assert np.all(np.diff(costs) <= 1e-15)
    assert costs[-1] < costs[0]


@pytest.mark.filterwarnings("ignore:fit found no minimum")
def test_a_clean_X_is_not_copied():
    features = np.random.default_rng(1).standard_normal((400, 8000))
    labels = features[0] > 0
    fit(features, labels, steps=2)  # the compiler's own memory is not the subject
    tracemalloc.start()
    try:
        fit(features, labels, steps=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < features.nbytes / 2


@pytest.mark.parametrize(
    ("features", "labels", "kind", "cause"),
    [
        (X.T, Y, ValueError, "examples are in rows"),
        (X.T, Y.T, ValueError, "examples are in rows"),
        (X[0], Y, ValueError, r"X must be \(n_x, m\)"),
        (X, Y[:, 1:], ValueError, r"Y must be \(40,\) or \(1, 40\)"),
        (X, Y.T, ValueError, r"Y must be \(40,\) or \(1, 40\)"),
        (X, 2 * Y - 1, ValueError, r"\[0, 1\].* from -1.0 to 1.0"),
        (X, Y + 1, ValueError, r"\[0, 1\].* from 1.0 to 2.0"),
        (changed(X, (2, 7), np.nan), Y, ValueError, r"X holds NaN at \[2, 7\]"),
        (changed(X, (1, 0), -np.inf), Y, ValueError, r"X holds -inf at \[1, 0\]"),
        (X, changed(Y, (0, 5), np.nan), ValueError, r"Y holds NaN at \[0, 5\]"),
        (X * 1e307, Y, ValueError, "overflow"),
        (X[:, :0], Y[:, :0], ValueError, "no examples"),
        ([], [], ValueError, "no examples"),
        (X, ["cat"] * 40, TypeError, "text"),
        (pd.DataFrame(X), pd.Series(Y[0])[::-1], ValueError, "another order"),
        (X, None, TypeError, "None"),
        (X * 1j, Y, TypeError, "complex"),
    ],
)
def test_fit_names_the_cause_and_the_line(features, labels, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        fit(features, labels)
    assert isinstance(caught.value, mg.MicrogridError)
    assert "test_logistic.py:" in str(caught.value)


def test_prediction():
    features = [[0, 1, 900, -900], [0, 1, 0, 0]]
    expected = [[0.6224593312018546, 0.3775406687981454, 1, 0]]
    np.testing.assert_allclose(MODEL.predict_proba(features), expected, rtol=1e-15)
    assert MODEL.predict(features).tolist() == [[1, 0, 1, 0]]
    assert MODEL.predict(np.zeros((2, 0))).shape == (1, 0)


@pytest.mark.parametrize("method", [MODEL.predict, MODEL.predict_proba])
@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (np.ones((5, 2)), "examples are in rows"),
        (np.ones(2), "For one example"),
        (np.ones((3, 5)), r"must be \(2, m\).*\(3, 5\)"),
        (1.0, r"must be \(2, m\)"),
        ([[1, 2], [np.nan, 4]], r"NaN at \[1, 0\]"),
        ([["a"], ["b"]], "text"),
    ],
)
def test_prediction_names_the_cause(method, features, cause):
    with pytest.raises(mg.MicrogridError, match=cause):
        method(features)


def test_repr():
    assert repr(MODEL) == "logistic.Model(n_x=2, steps=2, cost=0.6)"


def test_plain_data_gets_the_names_of_the_lesson():
    L = mg.logistic.loss([mg.variable(each) for each in (1, 2)], mg.variable(0), [3, -1], 1)
    L.backward()
    derivation = mg.explain(L)
    assert (derivation["dz"], derivation["dw2"], derivation["db"]) == ("a - y", "x2*dz", "dz")


def test_l2_with_a_learning_rate_is_the_descent_by_hand():
    w, b = np.zeros((3, 1)), 0.0
    for _ in range(50):
        dZ = 1 / (1 + np.exp(-(w.T @ X + b))) - Y
        w, b = w - 0.1 * (X @ dZ.T + 7 * w) / 40, b - 0.1 * dZ.mean()
    model = fit(X, Y, learning_rate=0.1, steps=50, l2=7)
    np.testing.assert_allclose([*model.w.flat, model.b], [*w.flat, b], rtol=1e-10)


@pytest.mark.parametrize("most", [0, 512])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_l2_is_in_the_units_given(monkeypatch, most, dtype):
    monkeypatch.setattr(mg.newton, "MOST_FEATURES", most)
    features = np.vstack([X * [[100], [1], [0.001]] + 5, np.ones(40), X[1]]).astype(dtype)
    peer = LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12)
    peer.fit(features.T.astype(float), Y[0])
    model = fit(features, Y, l2=3)
    assert model.w.dtype == dtype
    np.testing.assert_allclose(model.w.T, peer.coef_, rtol=1e-3, atol=1e-6)
    assert model.b == pytest.approx(peer.intercept_[0], rel=1e-3)


@pytest.mark.parametrize("l2", [0.01, 1, 100])
def test_l2_nears_the_minimum_on_breast_cancer_as_it_comes(l2):
    rows, labels = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-10).fit(rows, labels)
    model = fit(rows.T, labels, l2=l2)
    z = peer.decision_function(rows)
    least = np.mean(np.logaddexp(0, z) - labels * z) + l2 / (2 * len(z)) * np.sum(peer.coef_**2)
    assert model.costs[-1] == pytest.approx(least, rel=0.01)
    assert np.diff(model.costs).max() < 1e-12
    assert np.mean(model.predict(rows.T) == labels) == pytest.approx(
        peer.score(rows, labels), abs=0.01
    )


def test_l2_on_dask_data():
    chunked = pytest.importorskip("dask.array").from_array(X, chunks=(3, 20))
    np.testing.assert_allclose(fit(chunked, Y, l2=2).w, fit(X, Y, l2=2).w)


@pytest.mark.parametrize("l2", [-1, np.nan, "1", None])
def test_a_bad_l2_is_named(l2):
    with pytest.raises(mg.MicrogridError, match="l2 must"):
        fit(X, Y, l2=l2)


def test_features_in_another_order_are_refused():
    table = pd.DataFrame(X, list("abc"))
    model = fit(table, Y[0], l2=1)
    np.testing.assert_array_equal(model.predict(table), model.predict(X))
    with pytest.raises(mg.InputError, match="another order"):
        model.predict(table[::-1])


def test_a_list_of_series_must_have_the_order_of_the_labels():
    features, labels = [pd.Series(row) for row in X], pd.Series(Y[0])
    np.testing.assert_allclose(fit(features, labels).w, fit(X, Y).w)
    with pytest.raises(mg.InputError, match="another order"):
        fit(features, labels[::-1])
