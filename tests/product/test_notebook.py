"""The tour runs in a real kernel, and shows its pictures, its LaTeX and its reports."""

import xml.etree.ElementTree as ET
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.read(TOUR, as_version=4)
    client = NotebookClient(notebook, timeout=120)
    # With no folders to search, "python3" is this interpreter, whatever kernels are installed.
    client.km = client.create_kernel_manager()
    client.km.kernel_spec_manager.kernel_dirs = []
    client.execute(cwd=str(tmp_path_factory.mktemp("tour")), cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown(outputs, kind):
    return [output.data[kind] for output in outputs if kind in output.get("data", {})]


def test_it_is_stored_valid_and_without_outputs():
    notebook = nbformat.read(TOUR, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_the_pictures(outputs):
    forward, backward, loss = (
        "".join(ET.fromstring(svg).itertext()) for svg in shown(outputs, "image/svg+xml")
    )
    assert "33" in forward and "db" not in forward
    assert "33" in backward and "db" in backward
    assert "dz = a - y = -0.4378" in loss


def test_the_latex(outputs):
    graph, loss = shown(outputs, "text/latex")
    assert r"\begin{aligned}" in graph and r"\begin{aligned}" in loss
    assert "a - y" in loss and "-0.4378" in loss


def test_the_bug_is_found_and_then_fixed(outputs):
    wrong, right = (text for text in shown(outputs, "text/plain") if "Gradient check" in text)
    assert "failed: dw" in wrong and "1/m" in wrong
    assert "passed" in right


def test_nothing_warns(outputs):
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
