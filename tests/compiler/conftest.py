import numpy as np
import pytest

import microgrid as mg
from microgrid.compiler import backends
from microgrid.transforms import trees


@pytest.fixture
def numpy_only(monkeypatch):
    monkeypatch.setattr(backends, "BACKENDS", [])


@pytest.fixture(params=["numpy", "fused"])
def backend(request):
    if request.param == "numpy":
        request.getfixturevalue("numpy_only")
    else:
        pytest.importorskip("llvmlite")
    return request.param


class Twins:
    """A function and its compiled form. Calling this checks that the two agree."""

    def __init__(self, f):
        self.plain, self.compiled = f, mg.compile(f)

    def __call__(self, *args, **kwargs):
        result = self.compiled(*args, **kwargs)
        expected = self.plain(*args, **kwargs)
        assert trees.transform(type, result) == trees.transform(type, expected)
        for ours, theirs in zip(trees.flatten(result), trees.flatten(expected), strict=True):
            single = np.asarray(theirs).dtype == np.float32
            tolerance = 1e-4 if single else 1e-11
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, strict=True)
        return result

    def recorded(self, *args, **kwargs):
        """The same, and the answer must have come from a recording."""
        result = self(*args, **kwargs)
        source = self.compiled.source
        assert not source.startswith(("# Not compiled", "# The function runs")), source
        return result


@pytest.fixture(scope="session")
def twins():
    return Twins
