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


def test_large_arrays_give_formulas_and_summaries():
    w, X = mg.variable(np.ones((1, 9))), mg.constant(np.arange(90.0).reshape(9, 10))
    Z = w @ X
    J = np.sum(Z * Z)
    rows = said(J)
    assert rows["Z"] == {"Formula": "Z = w @ X", "Value": "Z = (1, 10) in [360, 441]"}
    assert rows["dw"]["Chain rule"] == "dw = dZ @ X.T"


def matrices(node, **options):
    """The matrices of each moment that has any, in order, by the name of its result."""
    node.backward()
    found = (each.matrices for each in moments(Outline(node), **options))
    return {each[-1][0]: [(name, entries) for name, _, entries in each] for each in found if each}


def squares(X, name="X"):
    w, X = mg.variable(np.arange(1.0, len(X) + 1)[:, None]), mg.constant(X, name)
    m = X.shape[1]
    Z = w.T @ X
    J = np.sum(Z**2) / m
    return J


def test_a_step_shows_its_operands_as_they_are_used_and_then_its_result():
    X = [["1", "0", "-1"], ["2", "1", "0.5"]]
    shown = matrices(squares(np.array(X, float)))
    assert shown["X"] == [("X", X)]
    assert shown["Z"] == [("w.T", [["1", "2"]]), ("X", X), ("Z", [["5", "2", "0"]])]
    assert shown["J"] == [("Z", [["5", "2", "0"]]), ("m", "3"), ("J", "9.667")]
    assert shown["dw"] == [
        ("X", X),
        ("dZ.T", [["3.333"], ["1.333"], ["0"]]),
        ("dw", [["3.333"], ["8"]]),
    ]


def test_a_layer_with_a_symbolic_seed_has_no_numbers_going_backward():
    def layer(W, X):
        Z = W @ X
        return Z

    found = moments(Outline(mg.trace(layer, np.ones((2, 3)), np.ones((3, 4)))))
    assert [name for name, *_ in found[2].matrices] == ["W", "X", "Z"]
    assert [(each.rows, each.matrices) for each in found[3:]] == [
        ([("Gradient", "dZ")], []),
        ([("Chain rule", "dW = dZ @ X.T")], []),
    ]


def test_matrices_go_up_to_eight_by_eight_and_need_numbers():
    assert matrices(squares(np.ones((8, 8))))["X"] == [("X", [["1"] * 8] * 8)]
    assert dict(matrices(squares(np.ones((8, 9))))["dw"])["X"] == "(8, 9) all 1"
    assert not matrices(squares(np.ones((2, 3))), numbers=False) and not matrices(lesson())


@pytest.mark.parametrize("name", ["a+b", "(", "sum", "T", "w1", "θ₁", "new\nline"])
def test_an_operand_is_found_under_any_name(name):
    shown = matrices(squares(np.ones((2, 3)), name))
    assert [each for each, _ in shown["Z"]] == ["w.T", name.replace("\n", "\\n"), "Z"]
    assert [each for each, _ in shown["J"]] == ["Z", "m", "J"]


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


def why_no_fields(node, **options):
    """The reason that the page gives, or None if it has fields."""
    document = mg.draw(node, **options).page
    reason = re.search("There are no fields, because (.*?).</p>", document)
    assert bool(reason) == ('"inputs": []' in document)
    return reason and reason[1]


def test_a_page_with_no_fields_says_why():
    y, z = mg.variable(3), mg.variable(4)
    erf = mg.operation(math.erf, lambda g, out, x: g)
    kinked = mg.operation(lambda x: 2 * x, lambda g, out, x: g if x > 0 else -g)(z)
    kinked.backward()
    assert "np.where" in why_no_fields(np.where(np.True_, y, z))
    assert why_no_fields(erf(z)) == "the page cannot compute erf"
    assert "branches on a value" in why_no_fields(kinked)
    assert why_no_fields(np.sum(z * np.ones(2))) == "this graph holds arrays"
    assert "numbers=False" in why_no_fields(2 * z, numbers=False)
    assert not why_no_fields(mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x**2)(z))


TESTS = [lambda y: y == 1, lambda y: y.value == 1, bool, float, int, round, np.isfinite]
TESTS += [lambda y: abs(y) < 2, lambda y: (y - 1).value == 0, lambda y: np.isclose(y, 1)]
TESTS += [lambda y: y.item(), lambda y: y.tolist()]


@pytest.mark.parametrize("test", TESTS)
def test_there_are_no_fields_where_python_branched_on_an_input(test):
    a, y = mg.variable(0.8), mg.constant(1.0, "<y>")
    assert not why_no_fields(-y * np.log(a))
    L = -y * np.log(a if test(y) else 1 - a)
    assert "&lt;y&gt; before it made L" in why_no_fields(L)


def test_a_look_at_the_finished_graph_keeps_the_fields():
    w = mg.variable(2)
    z = 3 * w
    L = z * z
    L.backward()
    assert L > 0 and (w.value, z.value, L.value, w.grad) == (2, 6, 36, 36)
    assert not why_no_fields(L)
