"""Finite differences on right gradients, planted errors and undecidable functions."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from microgrid.graph.tape import quietly
from microgrid.testing.finite_differences import Differences, examine

SINGLE = np.finfo(np.float32).eps


def sigmoid(z):
    return np.exp(-np.logaddexp(0, -z))


def judged(f, point, claimed, precision=2.0**-52, slack=0.0, thorough=False):
    """The evidence, with the entries measured to be wrong and the number of calls."""
    point, claimed = np.array(point, float, ndmin=1), np.array(claimed, float, ndmin=1)
    calls = []
    differences = quietly(Differences, lambda x: calls.append(1) or f(x), point)
    evidence = quietly(examine, differences, claimed, float(precision), slack, thorough)
    gaps = quietly(lambda: abs(differences.slopes - claimed) - 1e-4 * abs(differences.slopes))
    wrong = np.flatnonzero((gaps > differences.errors) | ~np.isfinite(claimed)).tolist()
    return SimpleNamespace(**evidence._asdict(), wrong=wrong, calls=len(calls))


def check(f, point, claimed, **options):
    """Examine the sum of an elementwise function."""
    return judged(lambda x: np.sum(f(x)), point, claimed, **options)


def smooth_cases():
    for x in (1e-150, 1e-9, 1.0, -1e9, 1e9, 1e100):
        yield f"square at {x}", np.square, x, 2 * x
    for k in (1e3, 1e6, 1e8):
        for x in (0.0, 0.3, 1.0, -2.7):
            yield f"sin({k} x) at {x}", lambda x, k=k: np.sin(k * x), x, k * np.cos(k * x)
    for x in (1e-200, 1e-12, 1e-5, 1.0, 1e12):
        yield f"log at {x}", np.log, x, 1 / x
    for gap in (1e-3, 1e-5, 1e-8):
        x = 1 - gap
        yield f"raises {gap} away", lambda x: math.log(1 - x[0]), x, -1 / (1 - x)
    for x in (0.0, 1e-300, -1e-30, 1e-12, 500.0, -500.0):
        yield f"exp at {x}", np.exp, x, np.exp(x)
    for z in (-800.0, -46.0, 30.0, 46.0, 600.0):
        yield f"logistic loss at {z}", lambda z: np.logaddexp(0, -z), z, -sigmoid(-z)
    for c in (1e3, 1e6, 1e9):
        yield f"{c} + sin", lambda x, c=c: c + np.sin(x), 0.7, np.cos(0.7)
    for k in (1e-200, 1e-8, 1e8, 1e200):
        yield f"{k} tanh", lambda x, k=k: k * np.tanh(x), 0.4, k / np.cosh(0.4) ** 2
    for gap in (1e-3, 1e-6, 1e-9):
        yield f"kink {gap} away", lambda x, gap=gap: np.abs(x - 1 + gap), 1.0, 1.0
        yield f"jump {gap} away", lambda x, gap=gap: x + (x > 1 + gap), 1.0, 1.0
    scales = np.array([1e-9, 1e-3, 1.0, 1e9])
    yield "mixed scales", lambda x: np.sin(x / scales), scales, np.cos(1) / scales


SMOOTH = [pytest.param(*case, id=name) for name, *case in smooth_cases()]


@pytest.mark.parametrize(("f", "point", "gradient"), SMOOTH)
def test_right_gradients_pass(f, point, gradient):
    assert check(f, point, gradient).verdict == "pass"


@pytest.mark.parametrize("factor", [1.0005, 0.9995, -1, 0, 2, np.nan, np.inf])
@pytest.mark.parametrize(("f", "point", "gradient"), SMOOTH)
def test_wrong_gradients_fail(f, point, gradient, factor):
    evidence = check(f, point, gradient * factor)
    assert (evidence.verdict, evidence.wrong) == ("fail", list(range(np.size(point))))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("inside", ["float64", "rounded inputs", "float32"])
def test_float32(seed, inside):
    x = np.random.default_rng(seed).normal(size=5).astype(np.float32)
    f = {
        "float64": np.tanh,
        "rounded inputs": lambda x: np.tanh(x.astype(np.float32).astype(float)),
        "float32": lambda x: np.tanh(x.astype(np.float32)),
    }[inside]
    gradient = 1 - np.tanh(x) ** 2
    assert check(f, x, gradient, precision=SINGLE).verdict == "pass"
    assert check(f, x, gradient * 1.0005, precision=SINGLE).verdict == "fail"


@pytest.mark.parametrize(
    ("f", "point"),
    [
        (lambda x: 0.0, [1.0, 0.0]),
        (lambda x: 0.1, np.ones(3000)),
        (np.square, [0.0, 0.0]),
        (np.square, np.zeros(3000)),
        (lambda x: x**3, 0.0),
        (lambda x: x**4, 0.0),
        (lambda x: (x - 3) ** 2 + 1, 3.0),
        (np.cos, 0.0),
        (np.sign, 0.2),
        (lambda x: np.maximum(x, 0), [-1.0, -1e-7]),
        (lambda x: 100.1 + np.maximum(x, 0), -1e-5),
        (lambda x: np.exp(x) / np.exp(x).sum(), [0.3, -1.2, 2.0]),
    ],
)
def test_zero_gradients(f, point):
    assert check(f, point, np.zeros_like(point)).verdict == "pass"
    assert check(f, point, np.ones_like(point)).verdict == "fail"


@pytest.mark.parametrize("z", [[-800.0, 46.0], [46.0, 50.0], [0.0, 46.0, 800.0]])
def test_saturated_entries_beside_others(z):
    assert check(lambda z: np.logaddexp(0, -z), z, -sigmoid(-np.array(z))).verdict == "pass"


def test_a_slope_lost_in_the_value_is_inconclusive():
    lost = check(lambda z: 800 + np.logaddexp(0, -z), 46.0, -sigmoid(-46.0), thorough=True)
    assert lost.verdict == "inconclusive"
    for claim in (1.0, -1.0):
        assert check(lambda x: 1e20 + x, 0.5, claim).verdict == "inconclusive"


@pytest.mark.parametrize("offset", [0.0, 3.3])
@pytest.mark.parametrize("corner", [0.0, 2.0])
def test_a_kink_admits_what_lies_between_its_slopes(corner, offset):
    def relu(x):
        return np.maximum(x - corner, 0) + offset

    for claim in (0.0, 0.5, 1.0):
        evidence = check(relu, corner, claim)
        assert evidence.verdict == "inconclusive" and "kink" in evidence.reason
    for claim in (-0.01, 1.01):
        assert check(relu, corner, claim).verdict == "fail"


@pytest.mark.parametrize("claim", [1.0, 1.0005])
@pytest.mark.parametrize(
    ("f", "word"),
    [
        (lambda x: x + np.random.default_rng().normal() * 1e-9, "random"),
        (lambda x: x + 0.01 * np.sin(1e18 * x), "noisy"),
        (lambda x: x + (x > 0.3), "jumps"),
        (lambda x: x + np.sqrt(x - 0.3), "both sides"),
        (lambda x: x * np.nan, "nan"),
        (lambda x: x / 0, "inf"),
    ],
)
def test_undecidable_functions_say_why(f, word, claim):
    evidence = check(f, 0.3, claim)
    assert evidence.verdict == "inconclusive" and word in evidence.reason


def test_a_staircase_is_flat_but_may_be_a_rounded_line():
    assert check(np.floor, 2.5, 0.0).verdict == "pass"
    assert check(np.floor, 2.5, 1.0).verdict == "inconclusive"


@pytest.mark.parametrize(("dtype", "x"), [(np.float64, np.pi), (np.float32, np.float32(np.pi))])
def test_a_rounded_minimum_passes(dtype, x):
    assert check(np.cos, x, -np.sin(x), precision=np.finfo(dtype).eps).verdict == "pass"


@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_a_steep_neighbour_does_not_excuse_a_small_float32_entry(scale):
    x = np.array([1 / scale, scale])
    assert check(np.log, x, 1 / x, precision=SINGLE).verdict == "pass"
    assert check(np.log, x, [1, 1.0005] / x, precision=SINGLE).verdict == "fail"


def test_slack_allows_for_cancellation():
    assert check(np.sin, 1.0, np.cos(1) + 1e-5).verdict == "fail"
    assert check(np.sin, 1.0, np.cos(1) + 1e-5, slack=2e-5).verdict == "pass"
    assert check(np.sin, 1.0, np.cos(1) + 0.1, slack=0.2).verdict == "inconclusive"


@pytest.mark.parametrize("factor", [1.0005, -1, 0, np.nan])
@pytest.mark.parametrize("spread", [0, 6])
@pytest.mark.parametrize("entry", [None, 0.0, 1e-300])
def test_one_wrong_entry_among_ten_thousand_is_named(factor, spread, entry):
    random = np.random.default_rng(1)
    scales = 10 ** random.uniform(-spread, spread, 10_000)
    x, index = random.normal(size=10_000) * scales, 7351
    if entry is not None:
        x[index], scales[index] = entry, 1
    gradient = np.cos(x / scales) / scales
    assert check(lambda x: np.sin(x / scales), x, gradient).verdict == "pass"
    gradient[index] *= factor
    evidence = check(lambda x: np.sin(x / scales), x, gradient)
    assert (evidence.verdict, evidence.wrong) == ("fail", [index])


@pytest.mark.parametrize("inside", [np.float64, np.float32])
def test_large_float32_gradients(inside):
    x = np.random.default_rng(2).normal(size=10_000).astype(np.float32)

    def verdict(gradient):
        return check(lambda x: np.sin(x.astype(inside)), x, gradient, precision=SINGLE).verdict

    assert verdict(np.cos(x)) == "pass"
    # A float32 sum of 10,000 terms is too coarse to pin so small an error on one entry.
    assert verdict(np.cos(x) * 1.0005) == ("fail" if inside is np.float64 else "inconclusive")
    assert verdict(np.where(np.arange(x.size) == 99, -1, 1) * np.cos(x)) == "fail"


def test_a_million_parameters_of_a_relu_network_take_under_a_hundred_calls():
    random = np.random.default_rng(0)
    X, v = random.normal(size=(1000, 16)), random.normal(size=(1, 1000)) / 30
    W = random.normal(size=(1000, 1000)) / 30

    def cost(flat):
        return np.mean((v @ np.maximum(flat.reshape(W.shape) @ X, 0)) ** 2)

    dZ = v.T @ (v @ np.maximum(W @ X, 0)) / 8 * (W @ X > 0)
    evidence = judged(cost, W.ravel(), (dZ @ X.T).ravel())
    assert evidence.verdict == "pass" and evidence.calls < 100


def test_many_exact_kinks_do_not_fail():
    signs = np.random.default_rng(0).choice([-1, 1], 3000)
    evidence = check(lambda x: signs * np.maximum(x, 0), np.zeros(3000), np.zeros(3000))
    assert evidence.verdict == "inconclusive" and "kink" in evidence.reason


def test_easy_entries_are_cheap_and_the_point_is_left_alone():
    x = np.random.default_rng(0).normal(size=20)
    before, calls = x.copy(), []

    def f(x):
        calls.append(1)
        return np.sin(x, out=x)

    evidence = check(f, x, np.cos(x))
    assert evidence.verdict == "pass" and evidence.calls == len(calls) <= 10 * x.size
    assert (x == before).all()


def test_the_error_bar_brackets_the_slope():
    x = np.array([0.0, 1.0, -2.0])
    differences = Differences(lambda x: np.exp(x).sum(), x)
    for index in range(3):
        slope = differences.entry(index)
        assert abs(slope.value - np.exp(x[index])) <= slope.error < 1e-6
