"""The core works alone, and depends on nothing else in the package."""

import ast
from pathlib import Path

import numpy as np
import pytest

from microgrid import graph
from microgrid.graph.backward import differentiate
from microgrid.graph.forms import Transitions
from microgrid.graph.operation import CONSTANT, VARIABLE
from microgrid.graph.tape import Tape


@pytest.fixture
def tape():
    return Tape(Transitions(), [])


def gradients(tape, result, seed, *variables):
    found = differentiate(tape, result._vertex, seed, tape.vertices[::-1])
    assert set(found) == {each._vertex for each in variables}
    return [found[each._vertex] for each in variables]


def test_scalars(tape):
    a, b, c = tape.leaf(VARIABLE, 5.0), tape.leaf(VARIABLE, 3.0), tape.leaf(CONSTANT, 2.0)
    J = 3 * (a + b * c) - (-a) / b + (1 - 6 / b)
    assert J._vertex.value == pytest.approx(32 + 5 / 3)
    assert gradients(tape, J, 1.0, a, b) == pytest.approx([3 + 1 / 3, 6 - 5 / 9 + 6 / 9])


def test_broadcasting_is_undone_and_data_is_copied(tape):
    w, b, X = tape.leaf(VARIABLE, np.ones((2, 1))), tape.leaf(VARIABLE, 1.0), np.eye(2, 3)
    z = w * X + b
    X[:] = 9
    dw, db = gradients(tape, z, np.arange(6.0).reshape(2, 3), w, b)
    assert (dw.tolist(), db) == ([[0], [4]], 15)


def test_floats_do_not_raise(tape):
    assert (1 / tape.leaf(VARIABLE, 0.0))._vertex.value == np.inf


def test_all_else_is_left_to_a_subclass(tape):
    x = tape.leaf(VARIABLE, np.ones(2))
    for unusual in [1, 2], np.ones(2, np.float32), Tape(Transitions()).leaf(VARIABLE, 1.0):
        with pytest.raises(TypeError, match="core alone"):
            x * unusual
    with pytest.raises(ArithmeticError, match="core alone"):
        gradients(tape, x * np.array([np.inf, 1]), np.ones(2), x)


def test_it_imports_nothing_from_above_even_for_types():
    for path in Path(graph.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert getattr(node, "level", 0) < 2 and "microgrid" not in ast.unparse(node)
