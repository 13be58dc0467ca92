"""Sums of many float32 terms are right to float32's rounding."""

import numpy as np
import pytest

import microgrid as mg

TERMS = np.full((1_000_000, 2), 0.1, np.float32)


eager_and_compiled = pytest.mark.parametrize("way", [lambda f: f, mg.compile])


@eager_and_compiled
@pytest.mark.parametrize("decay", [None, 0.0])
def test_the_gradient_of_a_lookup(way, decay):
    def f(table, rows, terms):
        cost = np.sum(table[rows] * terms)
        return (
            cost if decay is None else cost + decay * np.sum(table**2) + table[rows[:9]].sum() * 0
        )

    found = way(mg.grad(f))(np.ones((3, 2), np.float32), np.zeros(len(TERMS), int), TERMS)
    np.testing.assert_allclose(found, np.float32([[1e5, 1e5], [0, 0], [0, 0]]), 2e-7, strict=True)


def test_a_sum_along_a_leading_axis():
    found = mg.variable(TERMS).sum(axis=0).value
    np.testing.assert_allclose(found, np.float32([1e5, 1e5]), 2e-7, strict=True)


@pytest.mark.parametrize("transform", [lambda f: f, mg.compile])
def test_a_long_sum_in_float16(transform):
    gradient = transform(mg.grad(lambda b: np.sum(np.zeros((2500, 3), np.float16) + b)))
    assert gradient(np.zeros(3, np.float16)).tolist() == [2500] * 3
