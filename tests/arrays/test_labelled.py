"""With pandas, a node does what is on a short list exactly as pandas does, and refuses the rest."""

import copy
import operator

import numpy as np
import pandas as pd
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import microgrid as mg
import microgrid.numpy as mnp
from microgrid.arrays.labelled import BY_POSITION, SKIPPING
from microgrid.scipy import stats

pytestmark = [
    pytest.mark.usefixtures("generated_numpy"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the data has NaN
]
W = np.array([0.5, 1.5, 2.5])


@st.composite
def tables(draw):
    """Three columns, with labels in any order, of mixed dtypes, and perhaps with a gap."""
    index = draw(st.sampled_from([range(4), [3, 1, 0, 2], list("pqrs"), [7, 7, 1, 2]]))
    values = np.random.default_rng(draw(st.integers(0, 99))).uniform(0.5, 2, (4, 3))
    table = pd.DataFrame(values, index, draw(st.sampled_from([list("cab"), [2, 0, 1]])))
    if draw(st.booleans()):
        table.iloc[1, 0] = np.nan
    if draw(st.booleans()):
        table[table.columns[2]] = [3, 1, 4, 2]
    return table


def like(x):
    """Plain data with the labels of `x`."""
    values = np.linspace(0.7, 1.9, x.size).reshape(x.shape)
    return (pd.Series if x.ndim == 1 else pd.DataFrame)(values, *x.axes)


def updated(x):
    x = other = x * 1
    x += like(x)
    return other


STARTS = [
    lambda w, t: w * t,
    lambda w, t: t.iloc[:, 0] / w[0] + w[1],
    lambda w, t: np.logaddexp(t.iloc[0], w),
    lambda w, t: t - w * t.iloc[0],
    lambda w, t: w @ t.fillna(1).T,
    lambda w, t: np.outer(w, w) @ t.fillna(1).T,
]
PRODUCTS = [
    lambda w, t: t.fillna(1) @ w,
    lambda w, t: t.fillna(1).dot(w * t.iloc[0]),
    lambda w, t: t.fillna(1) @ w + t.iloc[:, 0],
]
OPERATORS = operator.add, operator.sub, operator.mul, operator.truediv
ENTRYWISE = [
    *(lambda x, f=f: f(x, like(x)) for f in (*OPERATORS, np.hypot, np.maximum)),
    *(lambda x, f=f: f(like(x), 1 + x**2) for f in OPERATORS),
    *(operator.neg, abs, np.tanh, scipy.special.expit, mg.sigmoid, mg.softplus, mg.relu, updated),
    lambda x: like(x).to_numpy() * x.abs(),
    lambda x: x * (x > 1.1) + x * x,
    lambda x: x + 0 * mg.stop_gradient(x),
    lambda x: x.iloc[::-1],
    lambda x: x.iloc[[0, -1, 0]],
    lambda x: x.loc[[x.index[-1]]],
    lambda x: x[np.arange(len(x)) != 1].T,
    copy.deepcopy,
]
STEPS = [
    *ENTRYWISE,
    lambda x: np.clip(x, 0.9, 2.1),
    lambda x: x if x.ndim == 1 else x[x.columns[-1]],
    lambda x: x if x.ndim == 1 else x - x.mean(),
    lambda x: x if x.ndim == 1 else x.sum(axis="columns"),
    lambda x: x if x.ndim == 1 else x.max(axis=1),
]
ENDS = [
    *SKIPPING,
    *map(operator.methodcaller, ["sum", "mean", "var", "std", "max", "min"]),
    lambda x: x.var(ddof=0),
    lambda x: x.sum(axis=None),
    lambda x: np.mean(x, axis=0),
    lambda x: x.iloc[[0]].mean(skipna=False),
    lambda x: x.to_numpy()[0],
    lambda x: x.iloc[0],
]


def agrees(f, compiled=True):
    """The plain call's value and the true slope, of a sum whose weights depend on the labels."""

    def total(w):
        result = f(w)
        if hasattr(type(result), "to_numpy"):
            weights = [[1 + ord(str(label)[0]) % 7 for label in axis] for axis in result.axes]
            result = result.to_numpy() * np.prod(np.meshgrid(*weights, indexing="ij"), 0)
        return np.nansum(result)

    slope = [(total(W + h) - total(W - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    eager = mg.value_and_grad(total)
    for run in [eager, *[mg.compile(eager)] * 2 * compiled]:
        value, gradient = run(W)
        assert_allclose(value, total(W), 1e-9, 1e-9)
        if not np.isnan(np.asarray(f(W))).any():  # as is the variance of a single row
            assert_allclose(gradient, slope, 1e-5, 1e-5 + 1e-8 * abs(value))


def programs(starts, steps):
    def chain(table, start, steps, end):
        def f(w):
            x = start(w, table)
            for step in steps:
                x = step(x)
            return end(x)

        return f

    choose = st.sampled_from
    return st.builds(
        chain, tables(), choose(starts), st.lists(choose(steps), max_size=3), choose(ENDS)
    )


@settings(max_examples=120)
@given(programs(STARTS, STEPS) | programs(PRODUCTS, ENTRYWISE), st.integers(0, 3))
def test_any_program_of_listed_steps_means_what_it_means_in_pandas(f, turn):
    agrees(f, compiled=turn == 3)


T = pd.DataFrame({"y": [6.0, 2, 5, 1], "x": [3.0, 1, 2, 4], "z": [1.0, 0, 2, 2]}, [9, 7, 8, 1]) / 4
S = T.iloc[0]
JOINS = np.stack, np.concatenate, np.column_stack, np.hstack, np.vstack
ARGUMENTS = {
    np.where: lambda x: (x > 1, x, S[::-1]),
    np.einsum: lambda x: ("i,i", x, S[::-1]),
    **dict.fromkeys([np.dot, np.outer, np.isclose, np.allclose], lambda x: (x, S[::-1])),
    **dict.fromkeys(JOINS, lambda x: ([x, S[::-1]],)),
}


@pytest.mark.parametrize("function", sorted(BY_POSITION, key=str), ids=lambda f: f.__name__)
def test_functions_that_numpy_applies_by_position(function):
    arguments = ARGUMENTS.get(function, lambda x: (x,))
    assert not hasattr(function(*arguments(S)), "axes")
    agrees(lambda w: np.var(function(*arguments(w * S))) + np.sum(function(*arguments(w * S))))


@pytest.mark.parametrize(
    "f",
    [
        lambda w: np.mean((T @ w - T.y[::-1]) ** 2),
        lambda w: -np.mean(T.z * np.log(1 / (1 + np.exp(-(T @ w + w[0]))))),
        lambda w: (T @ w) @ (T @ w) + T.y @ (T @ w) + S @ w + (w * S).dot(S),
        lambda w: (T.T @ (T @ w)).var(),
        lambda w: (w * T) @ S + (w * T).x,
        lambda w: np.tanh(T @ np.outer(w, w[:2])).var().sum(),
        lambda w: np.mean((T @ w[:, None]) ** 2),
        lambda w: (T @ np.outer(w, w) + w).mean(axis=1),
        lambda w: ((T > 0.5) @ w)[T @ w > 2].sum() + (T @ w)[7],
        lambda w: stats.norm.logpdf(T.y, T @ w, w[0]).var() + mnp.array(T @ w).var(),
        lambda w: (w * S)[w * S > 0.7].var() + (w * S).x + (w * T).loc[8, "y"] + sum(w * S),
        lambda w: (w * S > 1).astype(float).var() * w[0],
    ],
)
def test_products_and_picks(f):
    agrees(f)


def renamed(w):
    table = w * T
    table.columns = list("abc")


@pytest.mark.parametrize(
    "f",
    [
        lambda w: w[0] * T.x.sort_values() - T.y,
        lambda w: np.subtract(T.y, w[0] * T.x[:2]),
        lambda w: w * T + T[["x", "y", "z"]],
        lambda w: (w[0] * T.x) @ T.y[::-1],
        lambda w: T @ (w * S)[::-1],
        lambda w: (w * S).loc[lambda v: v > 1],
        lambda w: (w * T).iloc[:, lambda v: [0]],
        lambda w: (w * T)[T > 1],
        lambda w: (w * S).median(),
        lambda w: (w * S).sum(min_count=9),
        lambda w: (w * S).name,
        lambda w: np.cumsum(w * S),
        lambda w: np.flip(w * S),
        lambda w: np.clip(w * S, 2, 1),
        lambda w: np.clip(w * S, np.nan, 1),
        lambda w: np.asarray(w * S),
        lambda w: operator.setitem(w * T, "x", 0),
        lambda w: operator.setitem((w * T).loc, 7, 0),
        renamed,
        lambda w: w * S.astype("Float64"),
        lambda w: w * S.astype("Float64").values,
        lambda w: w * S + S.astype("Float64").values,
        lambda w: w * pd.Index([1.0, 2, 3]),
        lambda w: T.astype("Float64") @ w,
        lambda w: mg.operation(np.sin, lambda g, out, x: g * np.cos(x))(w * S),
        lambda w: pd.Series(w),
        lambda w: pd.Series(w * S),
        lambda w: (T @ w).median(),
        lambda w: (T @ w).cumsum(),
        lambda w: (T @ w).sort_values(),
        lambda w: (T @ w).groupby(T.z).mean(),
        lambda w: (T @ w).apply(lambda x: x * x),
        lambda w: (T @ w).values.var(),
        lambda w: (T @ w)[:2] + T.y,
        lambda w: (T @ w[:, None]).to_numpy(),
        lambda w: np.linalg.norm(T @ w),
    ],
)
def test_all_else_is_refused(f):
    with pytest.raises(mg.UnsupportedError, match=r"test_labelled\.py.*\.to_numpy\("):
        mg.grad(f)(W)


def test_a_series_as_the_argument_has_its_labels():
    p = pd.Series({"b": 2.0, "a": 3.0})
    gradient, aux = mg.grad(lambda p: (p["a"] * p.b + p.var(), 2 * p), has_aux=True)(p)
    assert gradient.tolist() == [2, 3] and aux.equals(2 * p)


def test_labelled_nodes_can_be_printed():
    w = mg.variable(W)
    assert repr(w * T) == repr(W * T)
    assert [*map(float, repr(T @ w).split()[1:8:2])] == list(T @ W)


def test_a_product_that_is_returned_beside_the_cost_is_a_plain_series():
    frame = pd.DataFrame([[1.0, 2], [3, 4]], ["a", "b"])
    _, product = mg.grad(lambda w: ((frame @ w).sum(), frame @ w), has_aux=True)(np.ones(2))
    pd.testing.assert_series_equal(product, frame @ np.ones(2))


def test_an_array_that_is_updated_by_a_series_becomes_one():
    def f(w):
        array = residual = T.to_numpy() @ w
        residual -= T.y
        return residual.std() + array.std()

    agrees(f)


@pytest.mark.parametrize("start", [lambda w: T.y.copy(), lambda w: T @ w])
def test_pandas_own_objects_are_not_updated_in_place(start):
    def f(w):
        total = start(w)
        total += w[0]
        return total.sum()

    with pytest.raises(mg.UnsupportedError, match=r"s = s \+ x"):
        mg.grad(f)(W)


@pytest.mark.parametrize("labels", [[1, 0, 2], list("abc")])
@pytest.mark.parametrize("threshold", [2, 3])  # the second is a tie
def test_a_labelled_mask_selects_from_a_series(labels, threshold):
    series = pd.Series([1.0, 2.0, 4.0], labels)
    slope = mg.grad(lambda w: series[w * series >= threshold].sum() * w[0])
    for run in slope, *[mg.compile(slope)] * 3:
        assert run(W).tolist() == [6, 0, 0]


def test_a_direction_must_have_the_labels_of_its_point():
    point, along = pd.Series({"a": 1.0, "b": 3.0}), pd.Series({"a": 0.0, "b": 1.0})
    for product, wanted in (
        (lambda v: mg.jvp(lambda p: p["a"] * p["b"] ** 2, (point,), (v,))[1], 6),
        (lambda v: mg.hvp(lambda p: p["a"] * p["b"] ** 2)(point, v), [6, 2]),
        (lambda v: mg.vjp(lambda p: p**2, point)[1](v)[0], [0, 6]),
    ):
        assert_allclose(product(along), wanted)
        with pytest.raises(mg.UnsupportedError, match="another order"):
            product(along[::-1])


def test_a_labelled_node_has_a_value_and_pandas_cannot_hold_nodes():
    assert (mg.variable(W) * S).value.equals(W * S)
    with pytest.raises(TypeError, match="to_numpy"):
        mg.grad(lambda w: S.map(lambda v: v * w).mean())(1.0)


def test_pandas_takes_a_mask_that_met_a_tie_or_was_compiled():
    def f(w):
        table = T.copy()
        table["large"] = w[0] * T.x >= 0.25
        rows = table[w[0] * T.x.to_numpy() >= 0.25]
        return (rows.y * rows.large).sum() * w[1]

    for run in mg.grad(f), *[mg.compile(mg.grad(f))] * 3:
        assert run(W).tolist() == [0, 3, 0]


@pytest.mark.parametrize("scores", [lambda table, w: table @ w, lambda table, w: table[0] * w[0]])
def test_a_tie_in_labelled_data_spoils_no_smooth_function(scores):
    def softplus(w):
        z = scores(pd.DataFrame([[1.0], [-3.0]]), w)
        return (z * (z > 0) + np.log1p(np.exp(-abs(z)))).sum()

    assert_allclose(mg.grad(softplus)(np.zeros(1)), [-1], 1e-6)


@pytest.mark.parametrize(
    "call",
    [lambda s, z: s.to_frame().sub(z, axis=0), pd.Series.add, lambda s, z: pd.concat([s, z])],
)
def test_a_method_of_pandas_refuses_labelled_nodes_even_if_that_is_caught(call):
    def f(w):
        try:
            return np.sum(call(s := pd.Series([1.0, 2.0]), s * w).to_numpy())
        except Exception:
            return 1e10

    with pytest.raises(mg.UnsupportedError, match="to_numpy"):
        mg.grad(f)(1.0)
