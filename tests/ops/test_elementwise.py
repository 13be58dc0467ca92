"""Elementwise and constant functions at extremes and kinks, eager and compiled."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import microgrid as mg


@pytest.fixture
def numpy_only(monkeypatch):
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])


def recorded(f, *args):
    compiled = mg.compile(f)
    result = compiled(*args)
    assert "Not compiled" not in compiled.source, compiled.source
    return result


SLOPES = {
    "arcsinh huge": (np.arcsinh, -1e200, 1, 1e-200),
    "arccosh huge": (np.arccosh, 1e308, 1, 1e-308),
    "arcsin near 1": (np.arcsin, 1 - 2.0**-40, 1, (2.0**-39 - 2.0**-80) ** -0.5),
    "arcsin near 0": (np.arcsin, 1e-20, 2, 1e-20),
    "arctan2 tiny": (lambda y: np.arctan2(y, 4e-170), 3e-170, 1, 1.6e169),
    "hypot huge": (lambda x: np.hypot(x, 4e300), 3e300, 1, 0.6),
    "hypot at 0": (lambda x: np.hypot(x, 0), 0.0, 1, 0.0),
    "log10 huge": (np.log10, 1e308, 1, 1e-308 / np.log(10)),
    "logaddexp huge tie": (lambda x: np.logaddexp(x, 1e18), 1e18, 1, 0.5),
    "logaddexp tie": (lambda x: np.logaddexp(x, 1), 1.0, 2, 0.25),
    "logaddexp impossible": (
        lambda x: np.logaddexp2(np.logaddexp2(x - np.inf, -np.inf), x), 1.0, 1, 1.0
    ),
    "sinc near 0": (np.sinc, 2e-9, 1, -2e-9 * np.pi**2 / 3),
    "sinc curvature": (np.sinc, 0.0, 2, -(np.pi**2) / 3),
    "sinc fourth": (np.sinc, 0.0, 4, np.pi**4 / 5),
    "sinc third": (np.sinc, 1.0, 3, np.pi**2 - 6),
    "log_ndtr tail": (special.log_ndtr, -1e200 ** 0.5, 1, 1e100),
    "log_ndtr tail curvature": (special.log_ndtr, -1e9, 2, -1.0),
    "log_ndtr upper tail": (special.log_ndtr, 30.0, 1, np.exp(-450) / np.sqrt(2 * np.pi)),
    "log_ndtr flat": (special.log_ndtr, 50.0, 2, 0.0),
    "erfcx huge": (special.erfcx, 1e9, 1, -1e-18 / np.sqrt(np.pi)),
    "gammaln third": (special.gammaln, 1.0, 3, -2 * special.zeta(3)),
    "betaln huge": (lambda a: special.betaln(a, 1), 1e14, 1, -1e-14),
    "betaln large": (lambda a: special.betaln(a, 2), 1001.0, 1, -1 / 1001 - 1 / 1002),
    "xlogy at 0": (lambda y: special.xlogy(0, y), 0.0, 1, 0.0),
    "xlog1py at -1": (lambda y: special.xlog1py(0, y), -1.0, 1, 0.0),
    "power through 0": (lambda x: (x + 2) ** x, 0.0, 2, np.log(2) ** 2 + 1),
    "remainder": (lambda y: 1 % y, 0.1, 1, -9.0),
    "clip hides inf": (lambda x: np.clip(1 / x, -5, 5), 0.0, 1, 0.0),
    "clip pieces join": (lambda x: np.clip(x, 0, 1) + np.clip(x, min=1), 1.0, 1, 1.0),
    "nan_to_num hides NaN": (lambda x: np.nan_to_num(np.sqrt(x)), -1.0, 1, 0.0),
}  # fmt: skip


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("f", "x", "order", "expected"), SLOPES.values(), ids=SLOPES)
def test_hard_slopes(f, x, order, expected, numpy_only):
    for _ in range(order):
        f = mg.grad(f)
    for result in (f(x), recorded(f, np.array(x))):
        np.testing.assert_allclose(result, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.argmax(x, 1, keepdims=True),
        lambda x: x.argsort(axis=0),
        lambda x: np.any(x, axis=-1, where=x > 1),
        lambda x: np.count_nonzero(x, axis=(0, 1)),
        lambda x: np.round(x, decimals=1),
        lambda x: np.isclose(2.0, x, atol=0.3),
        lambda x: np.allclose(x, x + 1e-9),
        lambda x: np.nonzero(x)[1],
        lambda x: np.searchsorted([0, 1, 2], x, side="right"),
    ],
)
def test_constant_functions_give_plain_results(f, numpy_only):
    x = np.array([[0.0, 2.26, -1.0], [0.51, 0.0, 0.3]])
    result = f(mg.variable(x))
    assert type(result) is type(f(x))
    np.testing.assert_array_equal(result, f(x), strict=True)
    np.testing.assert_array_equal(recorded(f, x), f(x), strict=True)


def test_nan_to_num_in_place_keeps_the_dtype():
    x = np.array([1, np.nan, np.inf, -np.inf], np.float32)
    node = mg.variable(x) * 1
    np.nan_to_num(node, copy=False, nan=np.float64(2), neginf=-3)
    np.testing.assert_array_equal(node.value, np.nan_to_num(x, nan=2, neginf=-3), strict=True)


def test_importing_microgrid_leaves_scipy_alone():
    check = "import microgrid, sys; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
def test_kernels_agree_with_the_libraries(dtype, tolerance):
    pytest.importorskip("llvmlite")
    unary = [np.cbrt, np.exp2, np.log2, np.log10, np.fabs, np.isinf, special.erf, special.erfc]
    unary += [special.erfcx, special.ndtr, special.log_ndtr, special.gammaln, special.psi]
    unary += [special.logit]
    binary = [np.remainder, np.floor_divide, np.fmod, np.copysign, np.logaddexp, np.fmax, np.fmin]
    binary += [special.xlogy, special.xlog1py]

    def every(x, y):
        # A result that is not finite would be left to the plain call.
        results = [f(x) for f in unary] + [f(x, y) for f in binary]
        return [np.nan_to_num(each, nan=7, posinf=8, neginf=9) for each in results]

    points = np.array([0, 1e-9, 0.1, 0.5001, 1, 2.7, 8, 14.9, 15.1, 22.3, 1e5, np.inf, np.nan])
    x, y = (each.ravel().astype(dtype) for each in np.meshgrid(*[[*points, *-points[1:-2]]] * 2))
    compiled = mg.compile(every)
    with np.errstate(all="ignore"):
        results, expected = compiled(x, y), every(x, y)
        # SciPy 1.14's float32 logit loses digits near 0.5.
        wide = every(x.astype(np.float64), y.astype(np.float64))
        expected[unary.index(special.logit)] = wide[unary.index(special.logit)].astype(dtype)
    assert "As NumPy" not in compiled.source
    assert "Not compiled" not in compiled.source
    for f, ours, theirs in zip(unary + binary, results, expected, strict=True):
        tiny = np.finfo(dtype).tiny
        np.testing.assert_allclose(ours, theirs, tolerance, tiny, err_msg=f.__name__, strict=True)


def poisson(w, X, y):
    z = X @ w
    return np.sum(y * z - np.exp(z) - special.gammaln(y + 1))


def probit(w, X, y):
    return np.sum(special.log_ndtr((2 * y - 1) * (X @ w)))


@pytest.mark.parametrize("likelihood", [poisson, probit])
def test_likelihoods_are_one_kernel(likelihood):
    pytest.importorskip("llvmlite")
    rng = np.random.default_rng(0)
    data = rng.normal(size=3), rng.normal(size=(50, 3)), rng.integers(0, 2, 50)
    step = mg.compile(mg.value_and_grad(likelihood))
    for ours, theirs in zip(step(*data), mg.value_and_grad(likelihood)(*data), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    assert "As NumPy" not in step.source
    assert step.source.count("status = kernel") == 1
