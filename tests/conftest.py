import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# The tests neither read nor fill the user's own kernel cache. Parallel workers inherit this one.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["MICROGRID_CACHE"] = _cache.name
    # Each worker has a core. BLAS's threads would spin on the others' cores, waiting for work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    gc.freeze()  # so that each collection of garbage need not look through every module and test


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=40, help="how many random programs to test")


@pytest.fixture
def generated_numpy(monkeypatch):
    """Compile to NumPy alone, where to build a kernel for each case would take minutes."""
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])


@pytest.fixture
def free_builds(monkeypatch):
    """Fuse each new recording at once, where a compiled function would first have to earn it."""
    from microgrid.compiler.policy import Policy

    monkeypatch.setattr(Policy, "balance", property(lambda _: 1e12, lambda *_: None), False)
