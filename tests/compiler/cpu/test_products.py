"""The block product against NumPy, over generated lengths, layouts and dtypes."""

import random

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from microgrid.compiler.cpu.native import jit, products, vectors
from microgrid.compiler.cpu.native.operands import int64

MARGIN = 64
GUARD = -7.0
BLOCKS = [1, 2, 3, 7, 8, 9, 16, 17, 31, 33, 64, 100, 129, 300, 2100]
DOUBLE, SINGLE, MIXED = ("f8", "f8"), ("f4", "f4"), ("f8", "f4")


def kernel(lengths, layouts, dtypes, accumulate):
    """A compiled call. A length of None is given at run time, as is any stride but 1."""
    code, arguments = jit.KernelCode(), []
    places, block = code.array(3, int64), code.array(4, int64)[0]
    for n, layout in enumerate(layouts):
        start, down, across = (places[3 * n + at] for at in range(3))
        arguments += [code.array(n, np.dtype(dtypes[n > 0])) + start]
        arguments += [1 if layout == "F" else down, 1 if layout == "C" else across, 0]
    products.product(code, *arguments, *(length or block for length in lengths), accumulate)
    return code.finish(0)


def embedded(values, layout, filler):
    """(memory, a view of it that holds `values`, the view's start and strides).

    The layouts are C and F order with gaps between the lines, and S, which has no unit stride.
    """
    height, width = values.shape
    down, across = {"C": (width + 3, 1), "F": (1, -height - 2), "S": (-2 * width - 1, 2)}[layout]
    reach = (height - 1) * down, (width - 1) * across
    start = MARGIN - sum(min(0, distance) for distance in reach)
    memory = np.full(2 * MARGIN + sum(map(abs, reach)) + 1, filler, values.dtype)
    strides = (down * memory.itemsize, across * memory.itemsize)
    view = np.lib.stride_tricks.as_strided(memory[start:], values.shape, strides)
    view[...] = values
    return memory, view, (start, down, across)


def multiplied(function, layouts, C, A, B, block):
    """C after the call. NaN surrounds A and B, and what surrounds C must not change."""
    memories, views, places = zip(
        *map(embedded, (C, A, B), layouts, (GUARD, np.nan, np.nan)), strict=True
    )
    function(*memories, np.array(places), np.array(block))
    result = views[0].copy()
    views[0][...] = GUARD
    assert (memories[0] == GUARD).all()
    return result


def check(lengths, layouts, dtypes, accumulate):
    function = kernel(lengths, layouts, dtypes, accumulate)
    generator = np.random.default_rng(0)
    for block in BLOCKS:
        height, width, depth = (length or block for length in lengths)
        if height * width * depth > 3_000_000:
            continue
        # Small whole numbers make every order of summation exact.
        C = generator.integers(-4, 5, (height, width)).astype(dtypes[0])
        A = generator.integers(-4, 5, (height, depth)).astype(dtypes[1])
        B = generator.integers(-4, 5, (depth, width)).astype(dtypes[1])
        if block % 2 == 0:
            A[-1, -1], B[0, 0] = np.inf, np.nan
        with np.errstate(invalid="ignore"):
            expected = np.einsum("ik,kj->ij", A, B) + C * accumulate
        before = C if accumulate else np.full_like(C, np.nan)
        result = multiplied(function, layouts, before, A, B, block)
        np.testing.assert_array_equal(result, expected, err_msg=f"block of {block}")


def generated(seed):
    choose = random.Random(seed).choice
    lengths = [choose([1, 1, 2, 3, 5, 10, 16, 23, 37, 150, None]) for _ in range(3)]
    lengths[seed % 3] = None
    layouts = "".join(choose("CCFFS") for _ in range(3))
    return tuple(lengths), layouts, choose([DOUBLE, SINGLE, MIXED]), choose([False, True])


@pytest.mark.parametrize(
    "case",
    [
        ((1, None, 30), "CCC", DOUBLE, False),  # thin rows, in chunks
        ((30, 1, None), "FCF", MIXED, True),  # dots
        ((None, 1, 2), "FCF", SINGLE, False),  # narrow vectors
        ((None, 37, 10), "CFF", SINGLE, False),  # rows of a transposed B
        ((None, 10, 900), "FCC", DOUBLE, False),  # dots with a transposed B, in chunks
        ((37, 10, None), "CFF", MIXED, True),  # rows of a strided C
        ((10, None, 300), "CCC", SINGLE, False),  # rows that prefetch
        ((5, None, 3), "SSS", DOUBLE, True),  # no unit stride
    ],
    ids=str,
)
def test_each_form(case):
    check(*case)


@pytest.mark.parametrize("seed", range(12))
def test_generated_products_on_each_register_width(seed, monkeypatch):
    size = [64, 32, 16][seed // 3 % 3]
    monkeypatch.setattr(vectors, "REGISTER_BYTES", size)
    check(*generated(seed))


@pytest.mark.parametrize("layouts", ["FCF", "FFF"])
def test_long_float32_sums_stay_accurate(layouts):
    depth = 200_000
    A, B = np.full((8, depth), 0.1, "f4"), np.ones((depth, 1), "f4")
    function = kernel((8, 1, None), layouts, MIXED, False)
    result = multiplied(function, layouts, np.zeros((8, 1)), A, B, depth)
    np.testing.assert_allclose(result, depth * float(A[0, 0]), rtol=2e-6)


def test_literal_strides_may_be_zero_or_negative():
    code = jit.KernelCode()
    c, a, b = (code.array(at, np.dtype(float)) for at in range(3))
    code.subroutine(products.product, c, 11, 1, 0, a + 4, 0, -1, 0, b, 11, 1, 0, 3, 11, 5, False)
    multiply = code.finish(0)
    C, A, B = np.full((3, 11), np.nan), np.arange(5.0), np.arange(55.0).reshape(5, 11)
    multiply(C, A, B)
    np.testing.assert_array_equal(C, np.tile(A[::-1] @ B, (3, 1)))
