"""The step-through page: a diagram, and what to light and say at each moment of its two passes.

`page.html` holds the style and the script, which only shows what is worked out here.
"""

from __future__ import annotations

import html
import json
import re
from collections.abc import Hashable
from importlib.resources import files
from string import Template
from typing import NamedTuple

import numpy as np

from ..arrays.values import is_finite
from ..errors import UnsupportedError
from ..graph.operation import Array, Operand
from ..graph.tape import quietly
from .derivation import Derivation, Line
from .dot import ALARM, ALARM_INK, BACKWARD, FORWARD
from .formulas import Number, formula
from .interpreter import Term
from .outline import Outline, Step
from .printer import Formula, Slot, Value, joined, write
from .script import Script
from .summaries import printable, summary, table
from .symbolic import Symbolic

# The chain rule is shown with numbers if they give the gradient to the four digits on show. The
# absolute part is for terms that cancel to 0.
RELATIVE, ABSOLUTE = 1e-4, 1e-12
FRAME_HEIGHT = 680  # pixels, in a notebook
Rows = list[tuple[str, str]]  # a label and an equation each
# A name, its shape, and its rows of entries. A scalar or a large array has a summary instead.
Matrix = tuple[str, tuple[int, ...], list[list[str]] | str]


class Page(str):
    """A whole HTML document. In a notebook it shows itself in a frame, apart from all else."""

    def __repr__(self) -> str:
        return f"<Page: {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        style = f"width: 100%; height: {FRAME_HEIGHT}px; border: 0"
        return (
            f'<iframe title="A graph, step by step" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{html.escape(self)}"></iframe>'
        )


class Moment(NamedTuple):
    """One press of Next. `box` and `edges` are ids in the SVG."""

    way: str
    heading: str
    box: str
    edges: list[str]
    rows: Rows
    matrices: list[Matrix]  # the operands and then the result, if any of them is a small array
    bypassed: bool  # whether a stable form goes around the step
    band: bool  # whether the box's warning band appears now
    slot: int | None  # where the box's number is among the script's results


def page(outline: Outline, svg: str, numbers: bool = True) -> Page:
    """The document that steps through `svg`, the picture of `outline`."""
    script, reason = None, "it was drawn with numbers=False"
    try:
        script = quietly(Script, outline) if numbers else None
    except UnsupportedError as error:
        reason = str(error)
    except Exception:  # a user's derivative rule may do anything
        reason = "the derivative of an operation in this graph needs plain numbers"
    note = outline.folded if script else f"{outline.folded} There are no fields, because {reason}."
    walk = {
        "moments": [moment._asdict() for moment in moments(outline, numbers, script)],
        "colours": {"forward": FORWARD, "backward": BACKWARD, "band": ALARM, "alarm": ALARM_INK},
        "result": [printable(outline.result.name), outline.steps.index(outline.result)],
        "inputs": [
            {"name": step.name, "value": repr(float(step.value)), "slot": script.slots.get(step)}
            for step in (script.inputs if script else ())
            if script
        ],
    }
    template = Template((files(__package__) / "page.html").read_text(encoding="utf-8"))
    document = template.substitute(
        title=html.escape(printable(f"{outline.result.name}, step by step")),
        note=html.escape(printable(note.strip())),
        svg=re.sub(r"<title>[^<]*</title>", "", svg),  # Graphviz's tooltips are its own ids
        walk=json.dumps(walk).replace("<", "\\u003c"),  # so that no name can end the script
        arithmetic=script.body if script else "return [];",
    )
    return Page(document)


def moments(outline: Outline, numbers: bool = True, script: Script | None = None) -> list[Moment]:
    """Every step forward, and then backward through those that have a gradient."""
    slots = script.slots if script else {}

    def number(key: Hashable, value: Array) -> Formula:
        return Slot(slots[key]) if key in slots else Value(value)

    index = {step: i for i, step in enumerate(outline.steps)}
    reached = [step for step in reversed(outline.steps) if step.grad is not None]
    # Formulas would skip the steps inside a fold, so a folded graph gives numbers alone.
    derivation = Derivation(outline, numbers=numbers) if reached and not outline.folded else None
    level = derivation.level if derivation else Symbolic(outline, numbers=numbers)
    lines = {line.step: line for line in derivation.lines} if derivation else {}
    scalars = [step for step in lines if step.sources and not step.grad.ndim]
    slopes = {step: level.local_cotangents(step, np.float64(1)) for step in scalars}
    named = level.constants.values | level.onehots | {step.name: step.value for step in index}
    named |= {f"d{step.name}": step.grad for step in reached}
    named = {f"{name}.T": np.transpose(value) for name, value in named.items()} | named
    named = {printable(name): value for name, value in named.items() if numbers}
    found = []
    for step, i in index.items():
        edges = [f"forward-{index[source]}-{i}" for source in step.sources]
        heading = f"Forward, step {i + 1} of {len(index)}"
        rows = _forward(step, outline, level, number if numbers else None)
        said = *_with_matrices(step.name, rows, named), step.vertex.bypassed
        early = not (step.origin and step.grad is not None and is_finite(step.value))
        slot = slots.get(step.vertex)
        found.append(Moment("forward", heading, f"step-{i}", edges, *said, early, slot))
    if outline.symbolic:  # its gradients come from arbitrary numbers, and are not for showing
        numbers, named = False, {}
    for count, step in enumerate(reached, start=1):
        i, users = index[step], [user for user in step.users if user.grad is not None]
        edges = [f"backward-{index[user]}-{i}" for user in users]
        heading = f"Backward, step {count} of {len(reached)}"
        rows = _backward(step, users, lines.get(step), slopes, number if numbers else None)
        said = *_with_matrices(f"d{step.name}", rows, named), step.vertex.bypassed
        late = not found[i].band
        found.append(Moment("backward", heading, f"step-{i}", edges, *said, late, slots.get(step)))
    return found


def _forward(step: Step, outline: Outline, level: Symbolic, number: Number | None) -> Rows:
    written = formula(step, outline, level.constants)
    label = "Formula" if written else "Data" if step.kind == "data" else "Variable"
    rows = [(label, _equation(step.name, written))]
    if not number:
        return rows + [("Shape", str(np.shape(step.value)))] * bool(np.shape(step.value))
    value = _text(number(step.vertex, step.value))
    if not written:
        return [(label, _equation(step.name, value))]
    filled = formula(step, outline, level.constants, number)
    if any(np.shape(source.value) for source in step.sources) or filled == written:
        return [*rows, ("Value", _equation(step.name, value))]
    return [*rows, ("With numbers", _equation(step.name, filled, value))]


def _backward(
    step: Step,
    users: list[Step],
    line: Line | None,
    slopes: dict[Step, dict[Step, Term]],
    number: Number | None,
) -> Rows:
    name, value = f"d{step.name}", _text(number(step, step.grad)) if number else ""
    if line is None or not users:
        return [("Gradient", _equation(name, value or (line.sides("picture")[-1] if line else "")))]
    chain, *simplified = line.sides("picture")
    sides, last = [chain], ("Gradient", _equation(name, value))
    # Between scalars, each term is the user's gradient times one number, the local derivative.
    if not step.grad.ndim and all(step in slopes.get(user, ()) for user in users):
        terms = (f"d{user.name}·∂{user.name}/∂{step.name}" for user in users)
        sides.insert(0, printable(" + ".join(terms)))
        pairs = {user: (float(user.grad), float(slopes[user][step].numbers)) for user in users}
        # A stable form can give the gradient where this product is inf·0. Where the numbers can
        # change, the page looks out for that.
        total = sum(g * slope for g, slope in pairs.values())
        holds = np.isclose(total, step.grad, RELATIVE, ABSOLUTE, True)
        if number and (holds or value != summary(step.grad)):
            factors = [[number(u, g), number((u, step), s)] for u, (g, s) in pairs.items()]
            filled = _text(joined("+", [joined("*", each) for each in factors]))
            last = "With numbers", _equation(name, filled, value)
    rows = [("Chain rule", _equation(name, *sides))]
    rows += [("Simplified", _equation(name, each)) for each in simplified]
    return [*rows, last] if number else rows


def _with_matrices(name: str, rows: Rows, named: dict[str, Operand]) -> tuple[Rows, list[Matrix]]:
    """The rows about `name`, with small matrices in place of the last, which gives its value.

    There is one for each name in the formulas, laid out as it is used: "dw = X @ dZ.T" gives `X`,
    `dZ.T` and `dw`.
    """
    name, formulas = printable(name), rows[:-1]
    names = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
    found = re.findall(rf"(?a)(?<![\w.])(?:{names})(?![\w(])", " ".join(t for _, t in formulas))
    operands = [each for each in found if each != name]
    used = {each: named[each] for each in [*operands, name] if each in named}
    if not any(map(table, used.values())):
        return rows, []
    matrices = [(each, np.shape(x), table(x) or summary(x)) for each, x in used.items()]
    return formulas or [(rows[0][0], name)], matrices


def _text(tree: Formula) -> str:
    return write(tree, "picture")


def _equation(name: str, *sides: str) -> str:
    return " = ".join(dict.fromkeys(filter(None, [printable(name), *sides])))
