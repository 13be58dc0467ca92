"""Vector loads, stores, arithmetic and folds, against NumPy."""

import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

numba = pytest.importorskip("numba")

from microgrid.compiler.cpu.native import vectors  # noqa: E402

ARRAY = numba.types.Object(np.ndarray)
DTYPES = ["float64", "float32", "int64", "boolean", "int32", "int16", "int8", "uint8", "uint32"]
FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, np.inf, -np.inf, np.nan]


def kernel(lines, source, target):
    """Compile lines that read the pointer p and write the pointer q, given integers n and k."""
    lines = [f"p, q = pointer(a, {source}), pointer(b, {target})", *lines]
    names = {name: getattr(vectors, name) for name in vectors.__all__}
    exec("def kernel(a, b, n, k):\n    " + "\n    ".join(lines), names)
    signature = (ARRAY, ARRAY, numba.int64, numba.int64)
    compiled = numba.njit(signature, error_model="numpy", _nrt=False)(names["kernel"])
    return compiled.overloads[signature].entry_point


def array(values, dtype):
    return np.array(values).astype(bool if dtype == "boolean" else dtype)


def check(expressions, dtype, x, y):
    """Each expression in x and y gives what it gives in NumPy."""
    lines = ["for i in range(0, n, 16):", "    mask = lanes(16, n - i)"]
    lines += ["    x, y = load(p, i, mask), load(p, n + i, mask)"]
    lines += [f"    store(q, {row} * n + i, {text}, mask)" for row, text in enumerate(expressions)]
    results = np.empty((len(expressions), x.size))
    kernel(lines, dtype, "float64")(np.array([x, y]), results, x.size, 0)
    names = {**vars(np), "x": x, "y": y, "boolean": bool, "cast": np.astype}
    for text, result in zip(expressions, results, strict=True):
        with np.errstate(all="ignore"):
            assert_array_equal(result, eval(text, names), err_msg=text)


COMMON = [f"x {symbol} y" for symbol in ["+", "*", "/", "<", "<=", ">", ">=", "==", "!="]]
COMMON += ["maximum(x, y)", "minimum(x, y)", "absolute(x)", "isfinite(x)", "where(x, x, y)"]
COMMON += ["where(x < y, 1, 0)", "cast(x, boolean)", "cast(x, float32)", "~(x < y) & (x != y)"]
NUMERIC = ["x - y", "-x", "2 - x", "x / 3", "1 < x", "maximum(0, x)", "sign(x)", "sqrt(x)"]
ROUNDING = ["floor(x)", "ceil(x)", "rint(x)", "trunc(x)"]


@pytest.mark.parametrize(
    ("dtype", "values", "expressions"),
    [
        ("float64", FLOATS, [*NUMERIC, *ROUNDING, "reciprocal(x)", "x * y - 0.01"]),
        ("float32", FLOATS, [*NUMERIC, *ROUNDING, "x * 0.1", "where(x > 0, x, 0.1)"]),
        ("int64", [0, 1, -1, 7, -(2**40)], [*NUMERIC, *ROUNDING, "x & y", "x | 4"]),
        ("boolean", [False, True], ["x & y", "x | y", "~x", "True & x"]),
    ],
)
def test_arithmetic_is_numpys(dtype, values, expressions):
    x, y = array(list(itertools.product(values, values)), dtype).T
    check(COMMON + expressions, dtype, x, y)


@pytest.mark.parametrize("dtype", DTYPES)
def test_loads_and_stores_touch_only_their_lanes(dtype):
    lines = [
        "mask = lanes(8, n)",
        "store(q, 0, load(p, 3, mask), mask)",
        "store(q, 8, load(p, 30, mask, k), mask)",
        "store(q, 50, load(p, 0, mask), mask, k)",
        "store(q, 80, p[1], mask)",
        "q[90] = p[4]",
        "prefetch(p, 1000)",
    ]
    run, source = kernel(lines, dtype, dtype), array(np.arange(60) % 7 * 37, dtype)
    for remaining, stride in itertools.product([1, 3, 8, 2**32], [1, 3, -2]):
        result, expected = array([1] * 100, dtype), array([1] * 100, dtype)
        run(source, result, remaining, stride)
        lane = np.arange(min(remaining, 8))
        expected[lane], expected[8 + lane] = source[3 + lane], source[30 + lane * stride]
        expected[50 + lane * stride], expected[80 + lane] = source[lane], source[1]
        expected[90] = source[4]
        assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32"])
def test_casts_keep_the_sign(dtype):
    x = array([0, 1, -1, 100, -100], dtype)
    check(["cast(x, int64)", "cast(x, float32)", "cast(x, int16)", "cast(x, int8)"], dtype, x, x)


def test_pointer_offset_is_in_bytes_and_needs_no_alignment():
    source = np.frombuffer(b"abc" + np.arange(8.0).tobytes(), np.uint8)
    lines = ["store(q, 0, load(pointer(a, float64, n), 0, lanes(8)), lanes(8))"]
    kernel(lines, "uint8", "float64")(source, result := np.empty(8), 3, 0)
    assert_array_equal(result, np.arange(8.0))


def test_scalars_give_scalars_and_float32_stays_float32():
    lines = [
        "q[0] = maximum(p[0], 0) * p[0]",
        "q[1] = sqrt(p[0])",
        "q[2] = where(p[0] > 1, 1, reciprocal(p[0]))",
        "q[3] = minimum(n, 4) + cast(-2.7, int64)",
    ]
    x = np.float32(0.1)
    kernel(lines, "float32", "float64")(np.array([x]), result := np.empty(4), 9, 0)
    assert_array_equal(result, [x * x, np.sqrt(x), 1 / x, 2])


@pytest.mark.parametrize(
    ("fold", "dtype", "ufunc"),
    [
        ("sum", "float32", np.add),
        ("sum", "int64", np.add),
        ("max", "float64", np.maximum),
        ("min", "float64", np.minimum),
        ("or", "boolean", np.logical_or),
    ],
)
def test_across_fill_and_merge(fold, dtype, ufunc):
    lines = [
        "fill(q, n, k)",
        f"merge(q, p, n, '{fold}')",
        "total = spread(p[0], 16)",
        "for i in range(n):",
        "    total = load(p, i, lanes(16))",
        f"q[99] = across(total, '{fold}')",
    ]
    run, source = kernel(lines, dtype, dtype), np.random.default_rng(0).normal(size=100) * 9
    source[20:50] = 0
    source[70] = np.nan if "float" in dtype else 0
    source = array(source.round(), dtype)
    for size, value in itertools.product([0, 1, 8, 21, 64, 77], [0, 1]):
        result, expected = array([5] * 100, dtype), array([5] * 100, dtype)
        run(source, result, size, value)
        expected[:size] = ufunc(array(value, dtype), source[:size])
        expected[99] = ufunc.reduce(source[size - 1 : size + 15] if size else source[[0] * 16])
        assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("spread(1.0, 4) + spread(1.0, 8)", "cannot meet"),
        ("spread(1.0, 4) + spread(1, 4)", "to one dtype"),
        ("lanes(n)", "must be a constant"),
        ("across(spread(1.0, 6), 'sum')", "power of two"),
    ],
)
def test_mistakes_are_typing_errors(line, message):
    with pytest.raises(numba.TypingError, match=message):
        kernel([line], "float64", "float64")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_without_masks_or_fused_multiply_add():
    files = [__file__, Path(__file__).with_name("test_elementary.py")]
    chosen = "three_ulp or (lanes and float64) or (across and (sum or boolean))"
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, *files]
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
