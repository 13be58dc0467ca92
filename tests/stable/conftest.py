import pytest


@pytest.fixture(autouse=True)
def generated_numpy(monkeypatch):
    """Building a kernel for each formula would take minutes."""
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])
