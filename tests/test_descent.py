"""`gradient_descent`, against descents that have a closed form or are written out by hand."""

import gc
import io
import pickle
import sys
import warnings
import weakref
from collections import namedtuple
from dataclasses import dataclass, make_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import microgrid as mg
from microgrid import DivergenceError, descent, gradient_descent
from microgrid.compiler import program

X = np.array([[1.0, 2, 0], [0, 1, 3]])
Y = np.array([1.0, 0, 2])
Line = namedtuple("Line", "w b")


def bowl(x):
    return np.sum((x - 3) ** 2)


def squared_error(params, X, Y):
    return np.mean((params["w"].T @ X + params["b"] - Y) ** 2)


def test_each_cost_is_the_one_before_its_step():
    result = gradient_descent(bowl, 0, learning_rate=0.25, steps=4)  # each step halves the distance
    np.testing.assert_array_equal(result.costs, np.array([9, 9 / 4, 9 / 16, 9 / 64]), strict=True)
    assert result.params == 3 - 3 / 16
    assert repr(result) == "Descent(steps=4, cost=9 -> 0.140625, params=2.8125)"


def test_repr_gives_large_params_by_shape():
    result = gradient_descent(bowl, np.zeros((50, 2)), learning_rate=0.1, steps=0)
    assert repr(result) == "Descent(steps=0, params='float64[50, 2]')"


@pytest.mark.parametrize(
    ("w", "features", "labels"),
    [
        pytest.param(np.ones(2), X, Y, id="clean"),
        pytest.param(np.ones(2, int), X.astype(int), Y.astype(int), id="integers"),
        pytest.param([1, 1], X.tolist(), [1, 0, 2], id="lists"),
        pytest.param([[1], [1]], X, Y, id="nested lists"),
        pytest.param(np.ones(2), pd.DataFrame(X), pd.Series(Y), id="pandas"),
        pytest.param(np.ones(4)[::2], np.asfortranarray(X), Y, id="other memory orders"),
    ],
)
def test_ordinary_forms_give_the_descent_by_hand(w, features, labels):
    hand_w, hand_b = np.ones(2), 0.0
    for _ in range(10):
        error = hand_w @ X + hand_b - Y
        hand_w, hand_b = hand_w - 0.05 * 2 * X @ error / 3, hand_b - 0.05 * 2 * error.mean()
    start = {"w": w, "b": 0}
    result = gradient_descent(squared_error, start, features, labels, learning_rate=0.05, steps=10)
    np.testing.assert_allclose(np.ravel(result.params["w"]), hand_w, rtol=1e-12)
    assert result.params["b"] == pytest.approx(hand_b, rel=1e-12)
    assert np.shape(result.params["w"]) == np.shape(w)
    assert np.all(np.asarray(w) == 1) and start["w"] is w and start["b"] == 0


def test_nesting_and_dtypes_are_kept():
    def f(params):
        return bowl(params[0].w) + bowl(params[0].b) + bowl(params[1]["rest"][1])

    start = [Line(np.ones(2, np.float32), np.float32(1)), {"rest": [1, 1], "none": None}]
    line, other = gradient_descent(f, start, learning_rate=np.float64(0.25), steps=1).params
    np.testing.assert_array_equal(line.w, np.full(2, 2, np.float32), strict=True)
    assert type(line.b) is np.float32
    assert other == {"rest": [1, 2], "none": None}


@dataclass(frozen=True)
class Frozen:
    w: np.ndarray
    b: float
    power: int = 2

    def cost(self, X, Y):
        return np.mean((self.w @ X + self.b - Y) ** self.power)


class Plain:
    def __init__(self, w, b):
        self.w, self.b, self.power, self.title = w, b, 2, "line"

    cost = Frozen.cost


@pytest.mark.parametrize("kind", [Frozen, Plain])
def test_objects_descend_as_dicts_do_in_one_program(kind):
    options = {"learning_rate": 0.05, "steps": 50}
    expected = gradient_descent(squared_error, {"w": np.ones(2), "b": 0}, X, Y, **options).params
    calls, start = [], kind(np.ones(2), 0.0)
    cost = kind.cost.__code__
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code is cost))
    try:
        found = gradient_descent(
            lambda p, X, Y: p[0].cost(X, Y), [start], X, Y, learn=("w", "b"), **options
        )
    finally:
        sys.setprofile(None)
    (line,) = found.params
    assert type(line) is kind and line.power == 2 and start.w.tolist() == [1, 1]
    np.testing.assert_allclose([*line.w, line.b], [*expected["w"], expected["b"]], rtol=1e-12)
    assert 0 < sum(calls) < 5


def test_an_object_that_is_given_twice_is_learned_once():
    tied = Plain(np.zeros(1), 0.0)
    result = gradient_descent(
        lambda p: p[0].b + p[1].b, [tied, tied], learning_rate=1, steps=1, learn="b"
    )
    assert result.params[0] is result.params[1] and result.params[0].b == -2 and tied.b == 0


def test_an_object_keeps_its_ties_and_its_methods():
    @dataclass
    class Net:
        w: np.ndarray
        b: float = 0

        def __post_init__(self):
            self.params, self.layers = [self.w], [self.linear]

        def linear(self, h):
            return self.w @ h + self.b

    def cost(net):
        return np.sum(net.layers[0](X)) + np.sum(net.params[0] ** 2) + net.b**2

    for learn, b in [(None, -1.5), (["params"], 0)]:
        net = gradient_descent(
            cost, Net(np.ones(2)), learning_rate=0.25, steps=60, learn=learn
        ).params
        np.testing.assert_allclose([*net.w, net.b], [-1.5, -2, b])
        assert net.params[0] is net.w and net.layers[0].__self__ is net


def ridge(model):
    return np.sum((model.w + model.b - 3) ** 2) + model.reg * np.sum(model.w**2)


@pytest.mark.parametrize(
    ("w", "b", "reg", "unclear"),
    [
        (np.zeros(1), 0, 0.5, "b, reg"),
        (np.zeros(1), 0.0, 1, "b"),
        (np.zeros(1), np.zeros(1), 0.5, "reg"),
        (1.0, 0, 1, "b"),
    ],
)
def test_it_asks_which_lone_numbers_to_learn(w, b, reg, unclear):
    model = SimpleNamespace(w=w, b=b, reg=reg, rate=0.25, trained=False)
    with pytest.raises(mg.InputError, match=rf"learn {unclear} \(test_descent.*learn=\('w',"):
        gradient_descent(ridge, model, learning_rate=0.2, steps=1)
    found = gradient_descent(ridge, model, learning_rate=0.2, steps=300, learn=("w", "b")).params
    np.testing.assert_allclose(np.hstack([found.w, found.b]), [0, 3], atol=1e-9)
    assert found.reg is reg


def test_lone_numbers_that_are_not_in_doubt_need_no_names():
    model = SimpleNamespace(w=np.zeros(1), b=1, reg=1, rate=0.25, trained=False)
    found = gradient_descent(ridge, model, learning_rate=0.25, steps=2).params
    assert vars(found) == vars(model) | {"w": 1}
    found = gradient_descent(
        ridge, SimpleNamespace(w=0.0, b=0.0, reg=1), learning_rate=0.25, steps=1
    )
    assert (found.params.w, found.params.b) == (1.5, 1.5)


def test_learn_names_keys_and_whole_branches():
    def f(params):
        return bowl(params["head"].w) + bowl(params["body"]) * params["head"].power

    start = {"head": Plain(np.ones(1), 0.0), "body": [1, 1], "title": "net"}
    found = gradient_descent(f, start, learning_rate=0.25, steps=1, learn=["head"]).params
    assert (found["head"].w, found["head"].power) == (2, 2)
    assert repr([found["body"], found["title"]]) == "[[1, 1], 'net']"
    with pytest.raises(mg.InputError, match="learn names 'tail'"):
        gradient_descent(f, start, learning_rate=0.25, steps=1, learn=["head", "tail"])


@pytest.mark.parametrize(
    "f",
    [
        lambda w, points: sum((w[0] - point) ** 2 for point in [0.0] + points),  # noqa: RUF005
        lambda w, points: w[0] * np.mean(points + points),
        lambda w, points: w[0] * np.mean(2 * points),
        lambda w, points: np.dot([1.0] + w, [*points, 1.0]),  # noqa: RUF005
    ],
)
def test_a_list_is_not_given_another_meaning(f):
    with pytest.raises(mg.InputError, match="join and repeat lists"):
        gradient_descent(f, [0.0, 0.0], [1.0, 2.0], learning_rate=0.1, steps=1)


@pytest.mark.parametrize("options", [{}, {"batch_size": 2, "axis": 0}])
def test_a_column_against_flat_labels_warns_once_with_the_line(options):
    def f(w, X, y):
        return np.mean((X @ w - y) ** 2)

    options = {"learning_rate": 0.01, "steps": 5} | options
    line = f.__code__.co_firstlineno + 1
    for _ in range(2):  # the second run has its program already
        with pytest.warns(
            UserWarning, match=rf"(\(\d), 1\) and \1,\).*test_descent.py:{line}"
        ) as caught:
            gradient_descent(f, np.zeros((2, 1)), X.T, Y, **options)
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        gradient_descent(f, np.zeros((2, 1)), X.T, Y[:, None], **options)
        gradient_descent(lambda x: np.sum((x[:, None] - x) ** 2), Y, learning_rate=0.01, steps=2)


def test_an_object_of_two_numbers_has_a_path():
    pytest.importorskip("matplotlib").use("agg")
    result = gradient_descent(
        Plain.cost, Plain(np.ones(1), 0.0), X[:1], Y, learning_rate=0.1, steps=9, learn=("w", "b")
    )
    ax = result.plot_path()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("w", "b")
    assert ax.lines[0].get_xydata()[-1].tolist() == [*result.params.w, result.params.b]


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}])
def test_pandas_data_is_not_paired_by_position(options):
    def f(w, x, y):
        return np.mean((y - w * x) ** 2)

    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=20)}).eval("y = 2 * x")
    ordered, options = table.sort_values("x"), {"learning_rate": 0.2, "steps": 200} | options
    assert gradient_descent(f, 0, ordered.x, ordered.y, **options).params == pytest.approx(2)
    with pytest.raises(mg.UnsupportedError, match="to_numpy"):
        gradient_descent(f, 0, ordered.x, table.y, **options)


def test_pandas_data_keeps_its_columns_and_its_variance():
    table = pd.DataFrame({"x": X[0], "y": Y})
    result = gradient_descent(
        lambda w, t: (t.y - w * t.x).var(), 1, table, learning_rate=0.1, steps=2
    )
    assert result.costs[0] == pytest.approx((table.y - table.x).var())


def test_pandas_params_keep_their_labels():
    start = pd.Series({"b": 0, "a": 1})
    found = gradient_descent(lambda p: bowl(p["a"]) + p["b"], start, learning_rate=0.25, steps=1)
    assert found.params.to_dict() == {"b": -0.25, "a": 2}


def test_a_cost_with_one_entry_counts_as_a_number():
    result = gradient_descent(lambda w: w.T @ w, np.ones((2, 1)), learning_rate=0.25, steps=2)
    assert result.costs.tolist() == [2, 0.5]


def test_no_steps_give_a_copy():
    start = np.ones(2)
    result = gradient_descent(bowl, start, learning_rate=1, steps=0)
    assert result.params.tolist() == [1, 1] and not np.shares_memory(result.params, start)
    assert result.costs.shape == (0,)


def test_one_recording_serves_every_step_and_learning_rate(monkeypatch):
    built, build = [], program.build
    monkeypatch.setattr(program, "build", lambda *args: built.append(build(*args)) or built[-1])

    def f(params, X, Y):
        return squared_error(params, X, Y)

    for rate in (0.01, 0.02):
        gradient_descent(f, {"w": [0, 0], "b": 0}, X + rate, Y, learning_rate=rate, steps=5)
    assert len(built) == 1
    assert "Not compiled" not in built[0].source


def test_a_second_call_sees_changed_state():
    @dataclass
    class Bowl:  # not hashable
        centre: float

        def __call__(self, x):
            return (x - self.centre) ** 2

    model = Bowl(0.0)
    for model.centre in (1.0, 5.0):
        for f in (model, model.__call__):
            assert gradient_descent(f, 0, learning_rate=0.5, steps=1).params == model.centre


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        *(({"learning_rate": bad}, ValueError, "learning_rate") for bad in (-1, np.nan, np.inf)),
        *(({"learning_rate": bad}, TypeError, "learning_rate") for bad in ("0.1", None, [1], 1j)),
        *(({"steps": bad}, ValueError, "steps") for bad in (-1, 2.5, np.inf, np.nan)),
        *(({"steps": bad}, TypeError, "steps") for bad in ("10", None)),
        ({"params": None}, ValueError, "nothing to learn"),
        ({"params": "w"}, TypeError, "text"),
        ({"params": mg.variable(1)}, TypeError, r"node\.value"),
        ({"f": 3}, TypeError, "function"),
        ({"f": lambda x: x * np.ones(3)}, ValueError, r"scalar.*\(3,\)"),
    ],
)
def test_bad_input_is_named(change, kind, cause):
    with pytest.raises(kind, match=cause) as caught:
        gradient_descent(**{"f": bowl, "params": 0, "learning_rate": 0.1, "steps": 1e1} | change)
    assert isinstance(caught.value, mg.MicrogridError)
    assert "test_descent.py:" in str(caught.value)


def test_a_blow_up_stops_and_keeps_what_was_done():
    with pytest.raises(DivergenceError, match=r"step 6\b.*learning rate.*scale") as caught:
        gradient_descent(bowl, 4, learning_rate=5, steps=10**9)  # the distance grows by -9 a step
    np.testing.assert_array_equal(caught.value.descent.costs, 81.0 ** np.arange(6))
    assert caught.value.descent.params == 3 + (-9) ** 5


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_a_step_into_nan_is_divergence(action):
    with warnings.catch_warnings(action=action), pytest.raises(DivergenceError, match="step 1:"):
        gradient_descent(lambda x: x - np.log(x), 2, learning_rate=10, steps=5)


def test_a_cost_that_rose_is_not_passed_off_as_a_minimum():
    with pytest.warns(RuntimeWarning, match="from 1 to 256 by step 4.*learning rate"):
        assert gradient_descent(bowl, 4, learning_rate=1.5, steps=5).params == 3 - 32


@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize(("f", "part"), [(np.log, "cost"), (np.sqrt, "gradient")])
def test_a_bad_start_is_not_blamed_on_the_learning_rate(f, part, steps):
    with (
        pytest.warns(mg.NonFiniteWarning),
        pytest.raises(DivergenceError, match=f"{part} is not finite at step 0"),
    ):
        gradient_descent(f, 0, learning_rate=0.1, steps=steps)


def test_ctrl_c_returns_the_steps_done():
    def f(x):
        if x > 2.5:
            raise KeyboardInterrupt
        return bowl(x)

    with pytest.warns(UserWarning, match="after 3 of 100 steps"):
        result = gradient_descent(f, 0, learning_rate=0.25, steps=100)
    assert result.costs.tolist() == [9, 9 / 4, 9 / 16]
    assert result.params == 3 - 3 / 8


@pytest.fixture
def bursts(monkeypatch, free_builds):
    """The length of each burst. They are 40 steps at most, however fast the machine is."""
    pytest.importorskip("llvmlite")
    from microgrid.compiler.cpu.native import loops

    lengths, repeat = [], loops.repeat

    def counted(*args):
        costs = repeat(*args[:-1], min(args[-1], 40))
        lengths.append(len(costs))
        return costs

    monkeypatch.setattr(loops, "repeat", counted)
    monkeypatch.setattr(descent, "BURST_SECONDS", 1e6)
    return lengths


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_bursts_give_the_descent_by_hand(bursts, dtype):
    w, b, costs = np.zeros((2, 1)), 0.0, []
    given = {"w": w.astype(dtype), "b": dtype(b)}
    data = X.astype(dtype), Y.astype(dtype)
    result = gradient_descent(squared_error, given, *data, learning_rate=0.002, steps=100)
    for _ in range(100):
        error = w.T @ X + b - Y
        costs.append(np.mean(error**2))
        w, b = w - 0.004 * X @ error.T / 3, b - 0.004 * error.mean()
    assert bursts == [40, 40, 16]
    tolerance = 1000 * np.finfo(dtype).eps
    np.testing.assert_allclose(result.costs, costs, tolerance)
    np.testing.assert_allclose(result.params["w"], w.astype(dtype), tolerance, strict=True)
    np.testing.assert_allclose(result.params["b"], dtype(b), tolerance, strict=True)
    assert not given["w"].any()


def test_a_burst_stops_at_another_branch(bursts):
    result = gradient_descent(lambda x: 2 * x if x > 0 else x + 1, 51, learning_rate=1, steps=60)
    assert bursts == [24, 33]
    assert result.costs.tolist() == [*range(102, 0, -4), *range(0, -34, -1)]
    assert result.params == -35


def test_a_burst_stops_at_a_blow_up(bursts):
    with pytest.raises(DivergenceError, match=r"step 17\b") as caught:
        gradient_descent(bowl, [4], learning_rate=1.5, steps=1000)
    assert bursts == [15]
    assert caught.value.descent.params == [3 + 2**16]


@pytest.mark.parametrize("start", [(0, 0), (np.float32(0), np.zeros(1))])
def test_the_path_has_the_steps_within_bursts(bursts, start):
    pytest.importorskip("matplotlib").use("agg")
    result = gradient_descent(lambda p: p[0] + 2 * np.sum(p[1]), start, learning_rate=1, steps=100)
    points = result.plot_path().lines[0].get_xydata()
    assert bursts and points.tolist() == [[-step, -2 * step] for step in range(101)]


def batches_seen(steps=5, **options):
    """The examples in each batch, read off a cost with one bit for each of ten."""

    def f(x, bits):
        return 0 * x + np.sum(bits)

    bits = 16.0 ** np.arange(10)
    costs = gradient_descent(f, 0, bits, learning_rate=0, steps=steps, **options).costs
    return [f"{int(cost):010x}" for cost in costs]


def test_each_epoch_sees_every_example_once_in_a_new_order():
    seen = batches_seen(10, batch_size=2)
    assert [sum(map(int, epoch)) for epoch in (seen[:5], seen[5:])] == [1111111111] * 2
    assert seen[:5] != seen[5:]
    uneven = batches_seen(10, batch_size=3)
    assert sum(map(int, uneven)) == 3333333333
    assert {sum(map(int, batch)) for batch in uneven} == {3}
    assert batches_seen(2, batch_size=99) == ["1111111111"] * 2


def test_the_seed_decides_the_batches():
    assert batches_seen(batch_size=3) == batches_seen(batch_size=3)
    assert batches_seen(batch_size=3, seed=1) == batches_seen(batch_size=3, seed=1)
    assert batches_seen(batch_size=3, seed=1) != batches_seen(batch_size=3, seed=2)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.ndarray.tolist])
@pytest.mark.parametrize("axis", [0, -1])
def test_minibatches_give_the_descent_by_hand_from_one_program(monkeypatch, form, axis):
    built, build = [], program.build
    monkeypatch.setattr(program, "build", lambda *args: built.append(build(*args)) or built[-1])

    def f(w, data, weight):
        return weight * np.mean((w @ (data["X"] if axis else data["X"].T) - data["Y"]) ** 2)

    random, w = np.random.default_rng(7), np.zeros(2)
    for chosen in np.concatenate([random.permutation(3) for _ in range(40)]).reshape(-1, 2):
        w = w - 0.01 * X[:, chosen] @ (w @ X[:, chosen] - Y[chosen]) / 2
    data = {"X": form(X if axis else X.T.copy()), "Y": Y}
    options = {"learning_rate": 0.01, "steps": 60, "batch_size": 2, "axis": axis, "seed": 7}
    np.testing.assert_allclose(gradient_descent(f, np.zeros(2), data, 0.5, **options).params, w)
    assert len(built) == 1 and "Not compiled" not in built[0].source


@pytest.mark.parametrize(
    ("data", "change", "cause"),
    [
        ((X.T, Y), {}, r"same number.*\(3, 2\), \(3,\).*axis=0"),
        ((X, Y), {"axis": 1}, "same number"),
        ((np.ones((50, 4)),), {}, r"which axis.*\(50, 4\).*axis=0"),
        ((np.ones((50, 4)),), {"batch_size": 8}, "which axis"),
        ((np.ones((3, 3)), Y), {}, "which axis"),
        ((X, Y), {"axis": 2}, "along axis 2"),
        ((1.0, 2.0), {}, "cuts the arrays"),
        ((X, Y), {"axis": "rows"}, "axis must"),
        ((X, Y), {"batch_size": 0}, "batch_size must"),
        ((X, Y), {"batch_size": 0.5}, "batch_size must"),
        ((X, Y), {"seed": -1}, "seed must"),
    ],
)
def test_bad_batches_are_named(data, change, cause):
    options = {"learning_rate": 0.1, "steps": 1, "batch_size": 2} | change
    with pytest.raises(mg.MicrogridError, match=cause):
        gradient_descent(squared_error, {"w": np.ones(2), "b": 0}, *data, **options)


def test_batches_of_dask_data_are_refused():
    chunked = pytest.importorskip("dask.array").from_array(X)
    with pytest.raises(mg.UnsupportedError, match="Dask"):
        gradient_descent(squared_error, 0, chunked, Y, learning_rate=1, steps=1, batch_size=2)


def test_minibatches_diverge_but_their_noise_is_not_divergence():
    def f(x, targets):
        return np.mean((x - targets) ** 2)

    targets = np.random.default_rng(0).normal(size=100)
    for seed in range(20):
        gradient_descent(f, 0, targets, learning_rate=0.01, steps=50, batch_size=1, seed=seed)
    with pytest.warns(RuntimeWarning, match="diverging"):
        gradient_descent(f, 5, targets, learning_rate=1.1, steps=30, batch_size=10)
    with pytest.raises(DivergenceError):
        gradient_descent(f, 5, targets, learning_rate=5, steps=30, batch_size=10)


@pytest.mark.parametrize(("terminal", "wait"), [(True, 0), (True, 1e6), (False, 0)])
def test_only_a_long_run_in_a_terminal_shows_progress(monkeypatch, terminal, wait):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    monkeypatch.setattr("microgrid.descent.QUIET_SECONDS", wait)
    gradient_descent(bowl, 0, learning_rate=0.25, steps=4)
    shown = sys.stderr.getvalue()
    assert ("4/4" in shown and "cost=0.140625" in shown) if terminal and not wait else not shown


def test_the_result_pickles_without_the_function():
    result = gradient_descent(lambda v: v @ v, np.ones(2), learning_rate=0.25, steps=2)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.params.tolist() == [0.25, 0.25] and copy.costs.tolist() == [2, 0.5]


def test_the_result_lets_go_of_data_that_it_cannot_plot():
    data = X.copy()
    alive = weakref.ref(data)
    start = {"w": np.ones(2), "b": 0}
    result = gradient_descent(squared_error, start, data, Y, learning_rate=0.01, steps=2)
    del data
    gc.collect()
    assert alive() is None and len(result.costs) == 2


def test_one_cost_serves_params_with_other_labels():
    def cost(w):
        return (w["a"] - 1) ** 2

    for labels in (["a", "b"], ["b", "a"], ["a", "b"]):
        result = gradient_descent(cost, pd.Series(0.0, labels), learning_rate=0.5, steps=3)
        assert result.params.to_dict() == {"a": 1, "b": 0}


@pytest.mark.parametrize(
    ("start", "options", "unclear"),
    [
        (SimpleNamespace(w=np.array([0, 0]), b=np.zeros(1)), {}, "w"),
        (SimpleNamespace(w=pd.Series([0.5, 0.5]), b=np.zeros(1)), {}, "w"),
        (SimpleNamespace(w=[0.0, 0.0], b=0.1), {}, "b"),
        (SimpleNamespace(w=np.zeros(2), b=0), {"learn": "head"}, "b"),
    ],
)
def test_what_may_be_a_parameter_is_not_passed_over_in_silence(start, options, unclear):
    def f(params):
        return bowl(params["head"].w[0]) + bowl(params["head"].w[1]) + bowl(params["head"].b)

    with pytest.raises(mg.InputError, match=f"whether to learn {unclear} "):
        gradient_descent(f, {"head": start}, learning_rate=0.5, steps=1, **options)
    end = gradient_descent(f, {"head": start}, learning_rate=0.5, steps=1, learn=("w", "b"))
    assert f(end.params) == pytest.approx(0)


def test_a_random_cost_does_not_give_a_list_another_meaning():
    random = np.random.default_rng(0)

    def f(w, points, before):
        return sum((w - x + 1e-4 * random.normal()) ** 2 for x in before + points)

    with pytest.raises(mg.InputError, match="join and repeat"):
        gradient_descent(lambda *args: f(*args, [5]), 0, [1, 2], learning_rate=0.1, steps=1)
    noisy = gradient_descent(
        lambda w, x: np.mean((w - np.array(x) + random.normal()) ** 2),
        0,
        [1, 2],
        learning_rate=0.01,
        steps=400,
    )
    assert noisy.params == pytest.approx(1.5, abs=0.3)


def test_an_iterator_may_feed_each_step_but_not_be_read_twice():
    stream = (target for target in (5.0, 4.0))
    end = gradient_descent(lambda w, s: (w - next(s)) ** 2, 0, stream, learning_rate=0.5, steps=2)
    assert end.params == 4
    with pytest.raises(mg.InputError, match="used up a zip"):
        f, pairs = lambda w, pairs: sum((w * x - y) ** 2 for x, y in pairs), zip(Y, Y, strict=True)
        gradient_descent(f, 0, pairs, learning_rate=0.1, steps=2)


@pytest.mark.parametrize(
    "examples", [list(np.ones((9, 4))), tuple(np.ones((4, 9))), [(1.0, 2.0)] * 9]
)
def test_a_list_of_examples_is_not_cut_into_features(examples):
    with pytest.raises(mg.InputError, match="list of examples"):
        gradient_descent(lambda w, _: w, 0, examples, learning_rate=1, steps=1, batch_size=2)


def test_batches_of_any_sparse_matrix():
    def run(rows):
        options = {"learning_rate": 0.1, "steps": 5, "batch_size": 2, "axis": 0}
        return gradient_descent(lambda w, X, y: bowl(X @ w - y), np.zeros(2), rows, Y, **options)

    np.testing.assert_allclose(run(sparse.coo_matrix(X.T)).params, run(X.T).params)


@pytest.mark.parametrize("column", [tuple(range(6)), range(6), list("abcdef")])
def test_a_column_that_batches_would_not_cut_is_refused(column):
    with pytest.raises(mg.InputError, match="an entry for each example"):
        gradient_descent(
            lambda w, *_: w**2, 1.0, column, np.ones(6), learning_rate=0.1, steps=2, batch_size=2
        )


@pytest.mark.parametrize(
    "kind", ["Optional[float]", "Union[int, float]", int | float, tuple[float, ...]]
)
def test_any_field_that_is_declared_as_floats_is_learned(kind):
    start = make_dataclass("Point", [("b", kind), ("sizes", tuple[int, float])])
    start = start((0,) if kind == tuple[float, ...] else 0, (2, 0.5))
    found = gradient_descent(
        lambda p: (np.stack([p.b]).sum() - 1) ** 2, start, learning_rate=0.5, steps=1
    )
    assert np.sum(found.params.b) == 1 and type(found.params.sizes[0]) is int


@pytest.mark.parametrize(("w", "learn"), [([1, 0.5], None), ({"a": 1, "b": 0.5}, ["w"])])
def test_an_integer_among_learned_floats_is_not_silently_kept(w, learn):
    with pytest.raises(mg.InputError, match="cannot tell whether to learn"):
        gradient_descent(lambda p: 0.0, SimpleNamespace(w=w), learning_rate=1, steps=1, learn=learn)
