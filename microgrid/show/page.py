"""The step-through page: a diagram, and what to light and say at each moment of its two passes.

`page.html` holds the style and the script, which only shows what is worked out here.
"""

from __future__ import annotations

import html
import json
import re
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from .derivation import Derivation, Line
from .dot import BACKWARD, FORWARD
from .formulas import formula
from .outline import Outline, Step
from .printer import Value, joined, write
from .summaries import summary
from .symbolic import Symbolic, Term

# The chain rule is shown with numbers if they give the gradient to the four digits on show. The
# absolute part is for terms that cancel to 0.
RELATIVE, ABSOLUTE = 1e-4, 1e-12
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
    lines = {} if outline.notes else {line.step: line for line in Derivation(outline).lines}
    level = Symbolic(outline)
    shares = {step: level.local_shares(step) for step in lines if step.sources}
    for count, step in enumerate(reached, start=1):
        i, users = index[step], [user for user in step.users if user.grad is not None]
        edges = [f"backward-{index[user]}-{i}" for user in users]
        heading = f"Backward, step {count} of {len(reached)}"
        rows = _backward(step, users, lines.get(step), shares)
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
    step: Step, users: list[Step], line: Line | None, shares: dict[Step, dict[Step, Term]]
) -> Rows:
    name, value = f"d{step.name}", summary(step.grad)
    if line is None or not users:
        return [("Gradient", _equation(name, value))]
    chain, *simplified = line.sides("picture")
    sides, numbers = [chain], None
    # Between scalars, a share is the user's gradient times one number, the local derivative.
    if not step.grad.ndim and all(not user.grad.ndim and step in shares[user] for user in users):
        sides.insert(0, " + ".join(f"d{user.name}·∂{user.name}/∂{step.name}" for user in users))
        pairs = [(float(user.grad), float(shares[user][step].numbers)) for user in users]
        # A stable form can give the gradient where this product is inf·0.
        if np.isclose(sum(g * slope for g, slope in pairs), step.grad, RELATIVE, ABSOLUTE, True):
            products = [joined("*", [Value(g), Value(slope)]) for g, slope in pairs]
            numbers = write(joined("+", products), "picture")
    rows = [("Chain rule", _equation(name, *sides))]
    if numbers:
        rows.append(("With numbers", _equation(name, numbers, value)))
    rows += [("Simplified", _equation(name, each)) for each in simplified]
    return rows if numbers else [*rows, ("Gradient", _equation(name, value))]


def _equation(*sides: str) -> str:
    return " = ".join(dict.fromkeys(sides))
