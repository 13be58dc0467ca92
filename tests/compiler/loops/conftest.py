import pytest

from microgrid.compiler import loops


@pytest.fixture(autouse=True)
def every_recording_as_a_table(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(loops, "FEW_OPERATIONS", 0)
