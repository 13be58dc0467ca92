"""The step-through page: a diagram, and what to light and say at each moment of its two passes.

`page.html` holds the style and the script, which only shows what is worked out here.
"""

from __future__ import annotations

import html
import json
import re
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import numpy as np

from .derivation import Derivation
from .diagram import BACKWARD, FORWARD
from .notation import agree, formula, summary, typeset
from .outline import Outline, Step
from .symbolic import Symbolic, Term

Rows = list[tuple[str, str]]  # a label and an equation each


class Moment(NamedTuple):
    """One press of Next. `box` and `edges` are ids in the SVG."""

    way: str
    heading: str
    box: str
    edges: list[str]
    rows: Rows


def page(outline: Outline, svg: str, title: str) -> str:
    """A whole HTML document that steps through `svg`, the picture of `outline`."""
    walk = {
        "moments": [moment._asdict() for moment in moments(outline)],
        "colours": {"forward": FORWARD, "backward": BACKWARD},
    }
    template = Template((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=html.escape(f"{title}, step by step"),
        notes="".join(f"<p>{html.escape(note)}</p>" for note in outline.notes),
        svg=re.sub(r"<title>[^<]*</title>", "", svg),  # Graphviz's tooltips are its own ids
        walk=json.dumps(walk).replace("<", "\\u003c"),  # so that no name can end the script
    )


def moments(outline: Outline) -> list[Moment]:
    """Every step forward, and then backward through those that have a gradient."""
    steps = outline.steps
    index = {step: i for i, step in enumerate(steps)}
    found = []
    for step, i in index.items():
        edges = [f"forward-{index[source]}-{i}" for source in step.sources]
        heading = f"Forward, step {i + 1} of {len(steps)}"
        found.append(Moment("forward", heading, f"step-{i}", edges, _forward(step, outline)))
    reached = [step for step in reversed(steps) if step.grad is not None]
    if not reached:
        return found
    # Formulas would skip the steps inside a fold, so a folded graph gives numbers alone.
    folded = any(step.kind == "folded" for step in steps)
    formulas, slopes = ({}, {}) if folded else (_formulas(outline), _slopes(outline))
    for count, step in enumerate(reached, start=1):
        i, users = index[step], [user for user in step.users if user.grad is not None]
        edges = [f"backward-{index[user]}-{i}" for user in users]
        heading = f"Backward, step {count} of {len(reached)}"
        rows = _backward(step, users, formulas.get(step), slopes)
        found.append(Moment("backward", heading, f"step-{i}", edges, rows))
    return found


def _forward(step: Step, outline: Outline) -> Rows:
    value, written = summary(step.value), formula(step, outline)
    if not written:
        return [("Data" if step.kind == "data" else "Variable", _equation(step.name, value))]
    filled = formula(step, outline, numbers=True)
    if filled == written:
        last = "Value", _equation(step.name, value)
    else:
        last = "With numbers", _equation(step.name, filled, value)
    return [("Formula", _equation(step.name, written)), last]


def _backward(
    step: Step, users: list[Step], formulas: list[str] | None, slopes: dict[tuple[Step, Step], Any]
) -> Rows:
    name, value = f"d{step.name}", summary(step.grad)
    if formulas is None or not users:
        return [("Gradient", _equation(name, value))]
    chain, simplified = formulas
    sides, numbers = [chain], []
    if all((user, step) in slopes for user in users):
        sides.insert(0, " + ".join(f"d{user.name}·∂{user.name}/∂{step.name}" for user in users))
        pairs = [(float(user.grad), float(slopes[user, step])) for user in users]
        # A stable form can give the gradient where this product is inf·0.
        if agree(sum(g * slope for g, slope in pairs), step.grad):
            numbers = [" + ".join(f"{_factor(g)}·{_factor(slope)}" for g, slope in pairs)]
    rows = [("Chain rule", _equation(name, *sides))]
    if numbers:
        rows.append(("With numbers", _equation(name, *numbers, value)))
    if simplified != chain:
        rows.append(("Simplified", _equation(name, simplified)))
    return rows if numbers else [*rows, ("Gradient", _equation(name, value))]


def _slopes(outline: Outline) -> dict[tuple[Step, Step], Any]:
    """The local derivative, as a number, of each scalar step by each of its scalar sources."""
    level, slopes = Symbolic(outline), {}
    for step in outline.steps:
        if step.grad is not None and step.sources and not np.ndim(step.value):
            shares = level.pull_back(step, Term(level.gradients[step.vertex], np.float64(1)))
            for source in step.sources:
                if source.vertex in shares and not np.ndim(source.value):
                    slopes[step, source] = shares[source.vertex].numbers
    return slopes


def _formulas(outline: Outline) -> dict[Step, list[str]]:
    """Each gradient's chain-rule step and its simplified form, in the notation of the boxes."""
    plain = all(step.name == step.identifier for step in outline.steps)  # no name holds a *

    def written(code: str) -> str:
        return typeset(code) if plain else code

    return {
        line.step: [written(line.chain), written(line.formula)]
        for line in Derivation(outline).lines
        if agree(line.value, line.step.grad)
    }


def _factor(number: float) -> str:
    return f"({summary(number)})" if number < 0 else summary(number)


def _equation(*sides: str) -> str:
    return " = ".join(dict.fromkeys(sides))
