"""These tests run on a card where CuPy finds one, and on `stand_in` elsewhere."""

import shutil
import sys

import numpy as np
import pytest
import stand_in
from numpy.testing import assert_allclose

from microgrid.transforms import trees

# Rounding, grown over a few dozen steps, as a share of the largest entry or of 1.
ROUNDING = {"float64": 1e-10, "float32": 1e-4}


@pytest.fixture(scope="session")
def cupy():
    try:
        import cupy

        cupy.zeros(1)
    except Exception:  # there is no CuPy, no driver or no card
        return stand_in
    return cupy


class Device:
    """Moves arguments to the device, and compares results from it with the host's."""

    def __init__(self, cupy):
        self.cupy = cupy

    def __call__(self, tree):
        def move(leaf):
            return self.cupy.asarray(leaf) if isinstance(leaf, np.ndarray | np.floating) else leaf

        return trees.transform(move, tree)

    def check(self, found, expected, slack=1):
        for ours, theirs in zip(trees.flatten(found), trees.flatten(expected), strict=True):
            assert type(ours) is self.cupy.ndarray
            scale = np.abs(theirs).max(initial=1, where=np.isfinite(theirs))
            allowed = slack * ROUNDING.get(theirs.dtype.name, 0) * scale
            assert_allclose(ours.get(), theirs, 0, allowed, strict=True)

    def agrees(self, f, *args, slack=1):
        self.check(f(*self(args)), f(*args), slack)


@pytest.fixture(scope="session")
def device(cupy):
    return Device(cupy)


@pytest.fixture
def can_build(cupy):
    if cupy is stand_in and not (sys.platform == "linux" and shutil.which("c++")):
        pytest.skip("with no card, kernels need Linux and a C++ compiler")
