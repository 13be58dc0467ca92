"""One formula, in each style."""

import random

import numpy as np
import pytest

from microgrid.show.printer import Alias, Call, Indexed, Infix, Name, Negative, Transposed, write

a, b, W = Name("a"), Name("b"), Name("W1")


@pytest.mark.parametrize(
    ("formula", "code", "picture", "latex"),
    [
        (Infix("*", [a, Infix(["**"], [b, 2])]), "a*b**2", "a·b²", r"a \cdot {b}^{2}"),
        (Infix("/", [Infix("-", [a, b]), 4]), "(a - b)/4", "(a - b)/4", r"\frac{a - b}{4}"),
        (Infix("@", [Transposed(W), a]), "W1.T @ a", "W1.T @ a", r"{W_{1}}^\top \, a"),
        (Call("mg.sigmoid", [a]), "mg.sigmoid(a)", "σ(a)", r"\sigma\left(a\right)"),
        (Indexed(a, [slice(1, None), 0]), "a[1:, 0]", "a[1:, 0]", "a[1:, 0]"),
        (Alias(Name("p*q"), Name("p_q")), "p_q", "p*q", r"\text{p*q}"),
    ],
)
def test_styles(formula, code, picture, latex):
    assert [write(formula, each) for each in ("code", "picture", "latex")] == [code, picture, latex]


def test_code_means_what_the_tree_means():
    choose = random.Random(0).choice
    scope = dict(zip("abc", np.random.default_rng(0).uniform(0.5, 1.5, (3, 2, 2)), strict=True))

    def tree(depth):
        """A formula, and its code with every bracket."""
        if not depth:
            name = choose("abc")
            return Name(name), name
        (x, left), (y, right) = tree(depth - 1), tree(choose(range(depth)))
        sign = choose(["+", "-", "*", "/", "@", "**"])
        both = Infix([sign], [x, y]), f"({left}) {sign} ({right})"
        return choose([both, both, (Negative(x), f"-({left})"), (Transposed(x), f"({left}).T")])

    with np.errstate(all="ignore"):
        for formula, code in (tree(4) for _ in range(500)):
            np.testing.assert_allclose(eval(write(formula, "code"), scope), eval(code, scope))
