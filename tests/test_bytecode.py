"""Names where the instructions differ most between Pythons. Each Python must give the same."""

import microgrid as mg


def test_a_comprehension_does_not_lend_its_variable():
    x = mg.variable(2.0)
    pair = tuple([x * x, [letter for letter in "ab"]])  # noqa: C409, C416
    square, letters = x * x, [letter * 2 for letter in "ab"]
    assert pair[0].name is None
    assert square.name == "square" and letters == ["aa", "bb"]


def test_what_a_loop_runs_over_takes_no_name_from_the_loop():
    x = mg.variable([1.0, 2.0])
    for _ in x * x:
        row = _
    assert row.inputs[0].name is None
