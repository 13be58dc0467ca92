"""The steps that a person sees in a graph."""

import keyword

import numpy as np
import pytest

import microgrid as mg
from microgrid.show.constants import Constants
from microgrid.show.formulas import formula
from microgrid.show.outline import Outline

pytestmark = pytest.mark.filterwarnings("ignore::microgrid.NonFiniteWarning")


def names(steps):
    return [step.name for step in steps]


def origins(node):
    return {step.name: step.origin for step in Outline(node).steps if step.origin}


def assert_well_formed(outline):
    seen, constants = set(), Constants(outline)
    for step in outline.steps:
        assert seen.issuperset(step.sources)
        assert all(step in source.users for source in step.sources)
        assert bool(step.users) == (step.kind != "output")
        assert len(formula(step, outline, constants)) < 500
        seen.add(step)
    assert len(set(names(outline.steps))) == len(outline.steps)


def test_one_step_for_each_named_node_even_around_a_stable_form():
    w, x = mg.variable(2), mg.constant(3)
    z = w * x + 1
    a = 1 / (1 + np.exp(-z))
    L = -np.log(a)
    assert [step.grad for step in Outline(L).steps] == [None] * 5
    L.backward()
    outline = Outline(L)
    assert names(outline.steps) == list("wxzaL")
    assert [s.kind for s in outline.steps] == ["variable", "data", "result", "result", "output"]
    step = outline.step_of[z._vertex]
    assert (names(step.sources), names(step.users), len(step.inner)) == (["w", "x"], ["a"], 1)
    assert (step.value, step.grad) == (7, pytest.approx(a.value - 1))
    assert len(Outline(L, "ops").steps) == 10


def test_names_are_made_up_where_a_formula_needs_one():
    data = np.arange(3.0)
    shared = [mg.variable(1) * data]
    steps = Outline(np.mean(shared[0] * shared[0] + data)).steps
    assert names(steps) == ["v1", "data", "t1", "out"]
    assert [step.invented for step in steps] == [True, False, True, True]


def test_a_reused_name_is_numbered():
    h = mg.variable(1)
    h_2 = mg.variable(2)
    for _ in range(2):
        h = h * h_2
    assert names(Outline(h).steps) == ["h_1", "h_2", "h_2_1", "h_3"]


def test_no_name_is_another_or_its_gradient():
    given = ["dx", "x", "np", "mg", "lambda", "a b", "a_b", "<b>", "{}", "θ₁", "θ1", "2", "out"]
    steps = Outline(sum(mg.variable(1, name) for name in given)).steps
    assert names(steps) == ["dx_1", *given[1:], "out_1"]
    identifiers = [prefix + step.identifier for step in steps for prefix in ("", "d")]
    assert len({*identifiers, "np", "mg"}) == 2 * len(steps) + 2
    assert all(text.isidentifier() and not keyword.iskeyword(text) for text in identifiers)
    assert {"x", "a_b", "θ1", "out"} <= {s.name for s in steps if s.name == s.identifier}


def test_an_updated_variable_is_a_leaf():
    w = mg.variable(np.ones(2))
    w.value = [2, 3]
    J = np.sum(w * w)
    J.backward()
    first, _ = Outline(J).steps
    assert (first.kind, first.grad.tolist()) == ("variable", [4, 6])


def test_the_partial_sums_of_a_builtin_sum_are_not_steps():
    x = mg.variable(1)
    z = sum(x * k for k in range(3))
    assert names(Outline(z).steps) == ["x", "z"]


def test_where_a_value_went_wrong():
    x = mg.variable(-1)
    u = np.log(x) + 1
    J = u * 2
    assert origins(J) == {"u": "log gave NaN"}
    assert origins(x * mg.constant(np.inf, "c")) == {"c": "the input c holds inf"}


def test_a_nan_that_was_not_selected_is_marked_only_if_it_is_on_show():
    x = mg.variable([-1, 2])
    assert origins(np.where(x > 0, np.log(x), 0)) == {}
    logs = np.log(x)
    assert origins(np.where(x > 0, logs, 0)) == {"logs": "log gave NaN"}


def test_a_plain_array_that_holds_nan_is_marked_once():
    clean, spoilt = np.ones(2), np.array([1, np.nan])
    J = np.sum(np.concatenate([clean, spoilt, mg.variable([1, 2])]))
    (marked,) = (step for step in Outline(J).steps if step.origin)
    assert marked.origin == "the input spoilt holds NaN" and np.isnan(marked.value[1])


def test_where_a_gradient_went_wrong():
    x = mg.variable(np.zeros(2))
    u = x * 2
    r = np.sqrt(u)
    J = np.sum(r + u)
    assert origins(J) == {}
    J.backward()
    assert origins(J) == {"r": "the derivative of sqrt is inf"}


@pytest.mark.parametrize(
    ("left", "right", "text"),
    [
        ((1, 5), (5, 1), "(1, 5) with (5, 1) gives (5, 5)"),
        ((5,), (5, 1), "(5,) with (5, 1) gives (5, 5)"),
        ((3, 5), (3, 1), None),
        ((5,), (1, 5), None),
        ((), (5,), None),
    ],
)
def test_a_broadcast_that_grows_both_operands(left, right, text):
    J = np.sum(mg.variable(np.ones(left)) - np.ones(right))
    assert Outline(J).steps[-1].outer_broadcast == text


def chain(x):
    for _ in range(3000):
        x = x * 1.0001
    return x


def unnamed(x):
    terms = [x]
    for _ in range(3000):
        terms.append(np.tanh(terms[-1]) + x)
    return terms[-1]


def wide(x):
    return np.stack([mg.variable(k) for k in range(3000)]).sum() * x


def many_leaves(x):
    return sum(mg.variable(k) * x for k in range(3000))


@pytest.mark.parametrize("build", [chain, unnamed, wide, many_leaves])
@pytest.mark.parametrize(("detail", "most"), [("named", 120), ("ops", 20), ("named", 3)])
def test_a_large_graph_is_folded(build, detail, most):
    outline = Outline(build(mg.variable(1)), detail, most)
    assert len(outline.steps) <= most
    assert [step.kind for step in outline.steps].count("folded") == 1
    assert "folded" in outline.folded
    assert_well_formed(outline)


def test_folding_can_be_turned_off():
    outline = Outline(chain(mg.variable(1)), most=None)
    assert (len(outline.steps), outline.folded) == (3001, "")
    assert_well_formed(Outline(unnamed(mg.variable(1)), most=None))


def test_bad_arguments():
    with pytest.raises(mg.UnsupportedError, match="not float"):
        Outline(1.0)
    with pytest.raises(mg.InputError, match="'all'"):
        Outline(mg.variable(1), "all")
