"""Random programs give plain NumPy's value and derivatives, eagerly and compiled.

`--programs 3000` runs that many in place of a few dozen, and a failure prints its program.
"""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_programs import program

import microgrid as mg
from microgrid.transforms import trees

# Rounding, grown over a dozen steps, as a share of the largest entry or of 1.
ROUNDING = {"float64": 1e-10, "float32": 1e-3}
# A central difference is good to this at one of these steps. A long one may cross a kink.
DIFFERENCE_ERROR, DIFFERENCE_STEPS = 1e-6, (1e-4, 1e-5, 1e-6, 1e-7)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("programs")))


def drawn(seed):
    """A program, and two directions in which to move its `x` and `w`."""
    case, random = program(seed), np.random.default_rng([seed, 1])
    print(case)
    x, w, _ = case.args
    return case, *(
        tuple(random.uniform(-1, 1, each.shape).astype(each.dtype) for each in (x, w))
        for _ in range(2)
    )


def along(gradients, direction):
    return sum(np.sum(gradient * each) for gradient, each in zip(gradients, direction, strict=True))


def second_order(f):
    """The product of the Hessian and a direction."""

    def slope(x, w, data, direction):
        dx, dw = mg.grad(f, (0, 1))(x, w, data)
        return np.sum(dx * direction[0]) + np.sum(dw * direction[1])

    return mg.grad(slope, (0, 1))


def assert_close(found, expected):
    for ours, theirs in zip(trees.flatten(found), trees.flatten(expected), strict=True):
        scale = np.abs(theirs).max(initial=1, where=np.isfinite(theirs))
        assert_allclose(ours, theirs, 0, ROUNDING[theirs.dtype.name] * scale, strict=True)


def test_eager(seed):
    case, u, v = drawn(seed)
    before = [each.copy() for each in case.args]
    value, gradients = mg.value_and_grad(case.f, (0, 1))(*case.args)
    assert_close(value, case.f(*case.args))
    assert_close(along(gradients, u), value.dtype.type(case.slope(u)))

    curvature = along(second_order(case.f)(*case.args, u), v)
    differences = [
        (case.slope(u, [h * each for each in v]) - case.slope(u, [-h * each for each in v])) / 2 / h
        for h in np.array(DIFFERENCE_STEPS)
    ]
    error = max(DIFFERENCE_ERROR, ROUNDING[value.dtype.name])
    assert np.isclose(curvature, differences, error, error).any(), (curvature, differences)
    assert all(map(np.array_equal, case.args, before))


def outcome(f, args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return f(*args), [str(each.message) for each in caught]


@pytest.fixture(autouse=True)
def record_each_branch(free_builds):
    """The subject is what a recording computes, and not whether it would repay its time."""


def follows_memory_order(case, compiled):
    """Whether a write may reach a reshape in one memory order alone, which no recording knows."""
    writes = re.search(r"(\] |[-+*])= ", case.source.partition(".reshape(")[2])
    return writes and "it needs the plain numbers of an array" in compiled.source


def check_compiled(seed):
    case, u, _ = drawn(seed)
    x, w, data = case.args
    for eager, rest in (mg.value_and_grad(case.f, (0, 1)), ()), (second_order(case.f), (u,)):
        compiled = mg.compile(eager)
        for other in (x, -x):  # the program that was recorded for one must serve the other
            assert_close(compiled(other, w, data, *rest), eager(other, w, data, *rest))
            assert "Not compiled" not in compiled.source or follows_memory_order(case, compiled)
        if not rest:
            for odd in (0.0, np.nan, np.inf):
                spoilt = data.copy("K")
                spoilt.flat[seed % data.size] = odd
                ours, theirs = (outcome(each, (x, w, spoilt)) for each in (compiled, eager))
                assert_close(ours[0], theirs[0])
                assert ours[1] == theirs[1]


def test_generated_numpy(numpy_only, seed):
    check_compiled(seed)


def test_fused(seed):
    pytest.importorskip("llvmlite")
    check_compiled(seed)


def test_as_a_table(seed, monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr("microgrid.compiler.loops.FEW_OPERATIONS", 0)
    check_compiled(seed)
