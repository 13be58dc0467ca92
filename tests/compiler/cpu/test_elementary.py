"""Elementary functions: their error against mpmath, and their special values against NumPy."""

import functools

import mpmath
import numpy as np
import pytest
from scipy import special

pytest.importorskip("llvmlite")

from microgrid.compiler.cpu.native import elementary, jit, vectors
from microgrid.compiler.cpu.native.operands import int64

ULPS = dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"], 3)
ULPS |= dict.fromkeys(["tan", "sinh", "cosh", "arctan", "arcsin", "arccos"], 5)
BINARY = ["power", "arctan2", "hypot", "copysign", "fmod", "remainder", "floor_divide", "logaddexp"]
DTYPES = ["float64", "float32"]


@functools.cache
def compiled(name, dtype):
    """A function of arrays that gives the results for vectors and for scalars, as two rows."""
    code, function = jit.KernelCode(), getattr(elementary, name)
    p, q = (code.array(at, np.dtype(dtype)) for at in (0, 1))
    size = code.array(2, int64)[0]
    rows = [p, p + size] if name in BINARY else [p]
    for i in code.range(0, size, 8):
        count = vectors.least(size - i, 8)
        vectors.store(q + i, function(*(vectors.load(row + i, 8, count) for row in rows)), count)
    for i in code.range(0, size):
        q[size + i] = function(*(row[i] for row in rows))
    kernel = code.finish(0)

    def run(*inputs):
        outputs = np.empty((2, inputs[0].size), dtype)
        kernel(np.array(inputs), outputs, np.array(inputs[0].size))
        return outputs

    return run


def samples(dtype):
    """Every magnitude, the ordinary range, and the places where a reduction changes or cancels."""
    random, form = np.random.default_rng(0), np.finfo(dtype)
    lowest, highest = np.log(float(form.smallest_subnormal)), np.log(float(form.max))
    sizes = [
        np.sort(np.exp(random.uniform(lowest, highest, 300))),
        random.uniform(0, 1, 400),
        random.uniform(1, 20, 200),
        random.uniform(highest - 2, -lowest + 2, 100),
        highest - random.uniform(0, 1, 20),
        1 + random.normal(size=50) * 1e-5,
        np.arange(1, 40) * np.log(2) / 2,
        np.arange(1, 60) * np.pi / 2,
        random.integers(1, 600_000, 50) * np.pi / 2,
    ]
    x = np.concatenate(sizes).astype(dtype)
    return np.concatenate([x, -x])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ULPS)
def test_formulas_are_within_a_few_ulp(name, dtype):
    x = samples(dtype)
    with np.errstate(all="ignore"):
        x = x[np.isfinite(getattr(np, name)(x))]
    with mpmath.workprec(100):
        for point, *results in zip(x.tolist(), *compiled(name, dtype)(x).tolist(), strict=True):
            exact = getattr(mpmath, name.replace("arc", "a"))(
                max(point, -1e4) if "exp" in name else point
            )
            ulp = float(np.spacing(np.dtype(dtype).type(abs(exact))))
            assert all(abs(result - exact) <= ULPS[name] * ulp for result in results), point


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_are_within_a_few_ulp(dtype):
    random = np.random.default_rng(0)
    x = np.exp(random.uniform(-1, 1, 1600) * np.repeat([0.01, 1, 5, 9], 400)).astype(dtype)
    y = random.uniform(-8, 8, 1600).astype(dtype)
    with mpmath.workprec(100):
        exact = [float(mpmath.power(*pair)) for pair in zip(x.tolist(), y.tolist(), strict=True)]
    for result in compiled("power", dtype)(x, y):
        np.testing.assert_allclose(result, exact, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", elementary.__all__)
def test_special_values_are_numpys(name, dtype):
    form = np.finfo(dtype)
    sizes = [0, form.smallest_subnormal, form.smallest_normal, 0.3, 1, 2, 89, 710, 800]
    x = np.array([*sizes, form.max, np.inf, np.nan], dtype)
    x = np.stack([x, -x], axis=1).ravel()
    if name == "gammaln":  # SciPy overflows on subnormals and gives -inf at -inf, unlike C
        x = x[(abs(x) != form.smallest_subnormal) & (x != -np.inf)]
    inputs = [grid.ravel() for grid in np.meshgrid(x, x)] if name in BINARY else [x]
    with np.errstate(all="ignore"):
        expected = getattr(np if hasattr(np, name) else special, name)(*inputs)
    tolerance = form.eps * (4 if hasattr(np, name) and name != "logaddexp" else 16)
    numbers = ~np.isnan(expected)
    for result in compiled(name, dtype)(*inputs):
        np.testing.assert_allclose(result, expected, rtol=tolerance)
        np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))
