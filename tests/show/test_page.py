"""What the step-through page says at each moment. tests/browser/ checks how it behaves."""

import json
import math
import re

import numpy as np
import pytest

import microgrid as mg
from microgrid.show.outline import Outline
from microgrid.show.page import moments, page


def lesson(bias=0):
    w, b = mg.variable(0.5), mg.variable(bias)
    x, y = mg.constant(2), mg.constant(1)
    z = w * x + b
    a = mg.sigmoid(z)
    L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
    return L


def said(node):
    """The rows of each moment, by the name that they are about."""
    node.backward()
    return {each.rows[0][1].split(" = ")[0]: dict(each.rows) for each in moments(Outline(node))}


def test_the_lesson_goes_forward_and_then_backward():
    rows = said(lesson())
    assert list(rows) == ["w", "b", "x", "y", "z", "a", "L", "dL", "da", "dz", "db", "dw"]
    assert rows["z"] == {"Formula": "z = w·x + b", "With numbers": "z = 0.5·2 + 0 = 1"}
    assert rows["dz"] == {
        "Chain rule": "dz = da·∂a/∂z = da·a·(1 - a)",
        "Simplified": "dz = a - y",
        "With numbers": "dz = (-1.368)·0.1966 = -0.2689",
    }


def test_before_backward_it_goes_forward_only():
    assert [each.way for each in moments(Outline(lesson()))] == ["forward"] * 7


def test_a_node_used_twice_adds_its_shares():
    x = mg.variable(3)
    u = x * x
    J = u * x
    assert said(J)["dx"]["With numbers"] == "dx = 3·6 + 1·9 = 27"


def test_a_product_that_a_stable_form_went_around_is_left_out():
    assert said(lesson(bias=-800))["dz"]["Gradient"] == "dz = -1"


def test_the_page_shows_the_gradients_of_its_own_node_or_none():
    x = mg.variable(2)
    J = 3 * x * x
    (J * x).backward()
    assert {each.way for each in moments(Outline(J))} == {"forward"}
    J.backward()
    (J * x).backward()
    assert dict(moments(Outline(J))[-1].rows)["With numbers"] == "dx = 1·12 = 12"


def test_arrays_give_formulas_and_summaries():
    w, X = mg.variable(np.ones((1, 2))), mg.constant(np.arange(20.0).reshape(2, 10))
    Z = w @ X
    J = np.sum(Z * Z)
    rows = said(J)
    assert rows["Z"] == {"Formula": "Z = w @ X", "Value": "Z = (1, 10) in [10, 28]"}
    assert rows["dw"]["Chain rule"] == "dw = dZ @ X.T"


@pytest.mark.parametrize("name", ["</script>", "<!--", "<b>", "$svg", 'a"b', "\\N", "a*b", "θ₁"])
def test_a_name_stays_text(name):
    J = mg.variable(3, name=name) * mg.variable(2)
    J.backward()
    document = page(Outline(J.named(name + "!")), "<svg></svg>")
    assert (document.count("</script>"), document.count("<svg")) == (2, 1)
    assert "<!--" not in document and "<b>" not in document
    walk = json.loads(re.search(r'id="walk">(.*?)</script>', document)[1])
    assert (
        walk["moments"][0]["rows"][0][1].startswith(f"{name} = ")
        and walk["inputs"][0]["name"] == name
    )
    assert walk["moments"][3 + 1]["rows"][0][1].endswith(f"= {name}")


def has_fields(node):
    return '"inputs": []' not in mg.draw(node).page


def test_numbers_are_fixed_where_they_could_not_follow_an_input():
    x, y, z = mg.variable(2), mg.variable(3), mg.variable(4)
    assert not has_fields(x * x if x > 0 else -x)
    assert not has_fields(np.where(y == 3, y, 0))
    assert not has_fields(mg.operation(math.erf, lambda g, out, x: g)(z))
    assert not has_fields(np.sum(z * np.ones(2)))
    J = mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x**2)(z)
    assert J > 0 and has_fields(J)


@pytest.mark.parametrize("test", [lambda y: y == 1, bool, float, int, round, np.isfinite])
def test_there_are_no_fields_where_python_branched_on_an_input(test):
    a, y = mg.variable(0.8), mg.constant(1.0, "y")
    assert has_fields(-y * np.log(a))
    assert not has_fields(-y * np.log(a if test(y) else 1 - a))
