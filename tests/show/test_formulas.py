"""Formulas read as they were written, and values are short."""

import random

import numpy as np
import pytest

import microgrid as mg
from microgrid.show.constants import Constants
from microgrid.show.formulas import formula
from microgrid.show.outline import Outline
from microgrid.show.printer import Value
from microgrid.show.summaries import summary

VALUES = {"a": 0.5, "b": -1.0, "c": 3.0, "X": np.ones((2, 2)), "v": np.ones(2)}


def run(source):
    nodes = {name: mg.variable(value, name) for name, value in VALUES.items()}
    return eval(
        source.replace("·", "*").replace("²", "**2"), {**vars(np), **nodes, "σ": mg.sigmoid}
    )


def written(source, numbers=False):
    outline = Outline(run(source))
    return formula(
        outline.steps[-1], outline, Constants(outline), (lambda _, x: Value(x)) if numbers else None
    )


@pytest.mark.parametrize(
    "source",
    [
        *("a·b + b·c + a", "a - (b - c)", "a/(b·c)", "(-a)²", "-a²", "a**(-2)", "-(-a)"),
        *("-(b·log(a) + (1 - b)·log(1 - a))", "1/(1 + exp(-X))", "σ(a)"),
        *("X.T @ v + b", "(X @ X).T", "-mean(X·X)", "sum(X, axis=0)", "sum(X)", "dot(X, v)"),
        *("v[1:]", "X[::2, 0]", "X[..., None]", "stack([a, b])", "mean(X, axis=1)"),
        *("maximum(X, 0)", "zeros_like(X)"),
    ],
)
def test_a_formula_reads_as_written(source):
    assert written(source) == source


def test_numbers_stand_in_for_scalars():
    assert written("2·a + b·c + 0.1", numbers=True) == "2·0.5 + (-1)·3 + 0.1"
    assert written("X·a - b**2 - b", numbers=True) == "X·0.5 - (-1)² - (-1)"


def test_a_long_list_shows_its_ends():
    assert written("stack([a, b] * 200 + [c])") == "stack([a, b, …, c])"


@pytest.mark.parametrize("numbers", [False, True])
def test_brackets_keep_the_meaning(numbers):
    choose = random.Random(0).choice

    def expression(depth):
        if not depth:
            return choose("abc")
        form = choose(["({} + {})", "({} - {})", "({}*{})", "({}/{})", "(-{})", "({}**2)"])
        return form.format(expression(depth - 1), expression(choose(range(depth))))

    for source in (expression(3) for _ in range(200)):
        if np.isfinite(value := run(source).value):
            text = written(source, numbers).replace("·", "*").replace("²", "**2")
            scalars = {name: np.float64(VALUES[name]) for name in "abc"}
            assert eval(text, scalars) == pytest.approx(value), source


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.123456, "0.1235"),
        (-0.0, "0"),
        (12345.6, "12346"),
        (1.5e-9, "1.5e-9"),
        (np.float32("nan"), "NaN"),
        (np.array([[1.0, 2.5]]), "[[1, 2.5]]"),
        (np.arange(12.0).reshape(3, 4), "(3, 4) in [0, 11]"),
        (np.zeros(9), "(9,) all 0"),
        (np.array([np.nan] * 5 + [np.inf, 1, 2]), "(8,) in [1, 2], 5 NaN, 1 inf"),
        (np.zeros((0, 2)), "(0, 2) empty"),
    ],
)
def test_summary(value, text):
    assert summary(value) == text
