"""Sums of many float32 terms are right to float32's rounding."""

import numpy as np

import microgrid as mg

TERMS = np.full((1_000_000, 2), 0.1, np.float32)


def test_the_gradient_of_a_lookup():
    rows = np.zeros(len(TERMS), int)
    found = mg.grad(lambda table: np.sum(table[rows] * TERMS))(np.ones((3, 2), np.float32))
    np.testing.assert_allclose(found, np.float32([[1e5, 1e5], [0, 0], [0, 0]]), 2e-7, strict=True)


def test_a_sum_along_a_leading_axis():
    found = mg.variable(TERMS).sum(axis=0).value
    np.testing.assert_allclose(found, np.float32([1e5, 1e5]), 2e-7, strict=True)
