import pytest


@pytest.fixture(autouse=True)
def generated_numpy(monkeypatch):
    """A fused kernel takes a second to build, and these tests are of what gets recorded."""
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])
