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

pytest.importorskip("llvmlite")

from microgrid.compiler.cpu.native import jit, vectors
from microgrid.compiler.cpu.native.operands import known
from microgrid.compiler.cpu.native.vectors import load, store

DTYPES = ["float64", "float32", "int64", "bool", "int32", "int16", "int8", "uint8", "uint32"]
FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, np.inf, -np.inf, np.nan]


def kernel(source, target):
    """Compiles `write(code, p, q, n, k)`, which reads p and writes q, given integers n and k."""

    def compiled(write):
        code = jit.KernelCode()
        p, q, numbers = (
            code.array(at, np.dtype(each)) for at, each in enumerate([source, target, "i8"])
        )
        write(code, p, q, numbers[0], numbers[1])
        function = code.finish(0)
        return lambda a, b, n=0, k=0: function(a, b, np.array([n, k]))

    return compiled


def array(values, dtype):
    return np.array(values).astype(dtype)


def check(expressions, dtype, x, y):
    """Each expression in x and y gives what it gives in NumPy, on vectors and on scalars."""
    dtypes = {name: np.dtype(name) for name in DTYPES}

    @kernel(dtype, "float64")
    def run(code, p, q, n, k):
        for i, count in vectors.spans(code, n, 16, 1):
            x, y = (load(at, 16, 16) if known(count) == 16 else at[0] for at in (p + i, p + n + i))
            for row, text in enumerate(expressions):
                q[row * n + i] = eval(text, vars(vectors) | dtypes, {"x": x, "y": y})

    x, y = np.tile(x, 5), np.tile(y, 5)
    run(np.array([x, y]), results := np.empty((len(expressions), x.size)), x.size)
    for text, result in zip(expressions, results, strict=True):
        with np.errstate(all="ignore"):
            assert_array_equal(result, eval(text, vars(np) | {"x": x, "y": y}), err_msg=text)


COMMON = [f"x {symbol} y" for symbol in ["<", "<=", ">", ">=", "==", "!="]]
COMMON += ["maximum(x, y)", "minimum(x, y)", "where(x != 0, x, y)", "where(x < y, 1, 0)"]
COMMON += ["x.astype(bool)", "x.astype(float32)", "~(x < y) & (x != y)"]
NUMERIC = ["x + y", "x * y", "x - y", "-x", "2 - x", "1 < x", "maximum(0, x)", "1 * x + 0"]
FLOATING = ["x / y", "x / 3", "absolute(x)", "isfinite(x)", "sign(x)", "sqrt(x)", "1 / x"]
FLOATING += ["floor(x)", "ceil(x)", "rint(x)", "trunc(x)", "x * 0.1", "where(x > 0, x, 0.1)"]


@pytest.mark.parametrize(
    ("dtype", "values", "expressions"),
    [
        ("float64", FLOATS, [*NUMERIC, *FLOATING, "x * y - 0.01"]),
        ("float32", FLOATS, [*NUMERIC, *FLOATING]),
        ("int64", [0, 1, -1, 7, -(2**40)], [*NUMERIC, "x & y", "x | 4"]),
        ("bool", [False, True], ["x & y", "x | y", "~x", "True & x"]),
    ],
)
def test_arithmetic_is_numpys(dtype, values, expressions):
    x, y = array(list(itertools.product(values, values)), dtype).T
    check(COMMON + expressions, dtype, x, y)


@pytest.mark.parametrize("fixed", [None, 3, 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_loads_and_stores_touch_only_their_lanes(dtype, fixed):
    @kernel(dtype, dtype)
    def run(code, p, q, n, k):
        count = fixed or n
        store(q, load(p + 3, 8, count), count)
        store(q + 8, load(p + 30, 8, count, k), count)
        store(q + 50, load(p, 8, count), count, k)
        q[80] = load(p + 1, 8, count)
        q[90] = p[4]
        vectors.prefetch(p + 1000)

    source = array(np.arange(60) % 7 * 37, dtype)
    for count, stride in itertools.product([fixed] if fixed else [1, 3, 8], [1, 3, -2]):
        result, expected = array([1] * 100, dtype), array([1] * 100, dtype)
        run(source, result, count, stride)
        lane = np.arange(count)
        expected[lane], expected[8 + lane] = source[3 + lane], source[30 + lane * stride]
        expected[50 + lane * stride], expected[80:88] = source[lane], 0
        expected[80 + lane], expected[90] = source[1 + lane], source[4]
        assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32"])
def test_casts_keep_the_sign(dtype):
    x = array([0, 1, -1, 100, -100], dtype)
    check([f"x.astype({name})" for name in ("int64", "float32", "int16", "int8")], dtype, x, x)


def test_a_view_is_offset_in_bytes_and_needs_no_alignment():
    @kernel("uint8", "float64")
    def run(code, p, q, n, k):
        q[0] = p.view(q.dtype, n).read(8)

    run(np.frombuffer(b"abc" + np.arange(8.0).tobytes(), np.uint8), result := np.empty(8), 3)
    assert_array_equal(result, np.arange(8.0))


@pytest.mark.parametrize(
    ("fold", "dtype", "ufunc"),
    [
        ("sum", "float32", np.add),
        ("sum", "int64", np.add),
        ("max", "float64", np.maximum),
        ("min", "float64", np.minimum),
        ("or", "bool", np.logical_or),
    ],
)
@pytest.mark.parametrize("start", [0, 1])
def test_across_fill_and_merge(fold, dtype, ufunc, start):
    @kernel(dtype, dtype)
    def run(code, p, q, n, k):
        vectors.fill(q, n, start)
        code.subroutine(vectors.merge, q, p, n, fold)
        last = [p[0].spread(16)]
        for i in code.range(0, n, 1, last):
            last[0] = (p + i).read(16)
        q[99] = vectors.across(last[0], fold)

    source = np.random.default_rng(0).normal(size=100) * 9
    source[20:50] = 0
    source[70] = np.nan if "float" in dtype else 0
    source = array(source.round(), dtype)
    for size in [0, 1, 8, 21, 64, 77]:
        result, expected = array([5] * 100, dtype), array([5] * 100, dtype)
        run(source, result, size)
        expected[:size] = ufunc(array(start, dtype), source[:size])
        expected[99] = ufunc.reduce(source[size - 1 : size + 15] if size else source[[0] * 16])
        assert_array_equal(result, expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="switches off features of x86")
def test_a_processor_without_masks_or_fused_multiply_add():
    files = [__file__, Path(__file__).with_name("test_elementary.py")]
    chosen = "(few_ulp and (exp or powers)) or (lanes and float64) or (across and (sum or bool))"
    command = [sys.executable, "-m", "pytest", "-q", "-k", chosen, *files]
    environment = {**os.environ, "MICROGRID_VECTOR_BITS": "128"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
