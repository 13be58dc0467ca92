"""A picture of a graph: values forward in blue, gradients backward in red."""

from __future__ import annotations

import functools
import html
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..arraylike.node import Node
from ..graph.errors import InputError
from ..graph.vertex import ancestors
from ..origins.notes import written_inputs
from .notation import agree, formula, squares, summary, typeset
from .outline import Outline, Step
from .rendering import ARROW, render

FORWARD, BACKWARD = "#1558c0", "#c5221f"
INK, FAINT, ALARM = "#1f2328", "#57606a", "#ffd866"
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "12", "fontcolor": INK}
SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")
BOX_LETTERS, RULE_LETTERS, ARROW_LETTERS, NOTE_LETTERS, MOST_LINES = 48, 36, 36, 110, 4
MOST_NODES, MOST_BOXES, MOST_TANGLE, FOLDED_BOXES = 10_000, 120, 600, 12
MOST_RULES = 40  # in a graph of more boxes, gradients are only numbers: algebra takes time

# Each kind has its own outline, so that none depends on colour.
LOOKS = {
    "variable": {"style": "filled,rounded", "fillcolor": "#fff6dd", "penwidth": "2.2"},
    "data": {"style": "filled", "fillcolor": "#eceef1", "color": FAINT},
    "result": {"style": "filled,rounded", "fillcolor": "white"},
    "output": {"style": "filled,rounded", "fillcolor": "white", "peripheries": "2"},
    "folded": {"style": "filled,rounded,dashed", "fillcolor": "white"},
}
RETURNING = {"color": BACKWARD, "style": "dashed", "dir": "back", "arrowtail": "vee"}
TIGHT = 'cellspacing="0" cellpadding="1"'
KEY = {
    "variable": f'<td border="2" color="{INK}" style="rounded" bgcolor="#fff6dd"> variable </td>',
    "data": f'<td border="1" color="{FAINT}" bgcolor="#eceef1"> data </td>',
    "result": f'<td border="1" color="{INK}" style="rounded"> result </td>',
}


@dataclass(frozen=True)
class Diagram:
    """A drawn graph. `source` is its DOT and `svg` its picture, which a notebook shows."""

    source: str

    @functools.cached_property
    def svg(self) -> str:
        """The picture, as an `<svg>` element."""
        document = render(self.source, "svg").decode()
        return document[document.index("<svg") :]

    def __repr__(self) -> str:
        return "<Diagram: see .svg and .source, or give mg.draw a path to save it>"

    def _repr_svg_(self) -> str:
        return self.svg


def draw(node: Node, path: str | os.PathLike[str] | None = None, detail: str = "named") -> Diagram:
    """Draw the graph under `node`, with its gradients if `backward` has run.

    `path` ends in .svg, .png, .pdf, .dot, or .html for a page that steps through the graph.
    `detail="named"` gives a box to each named node, and `detail="ops"` to each operation.
    """
    file = None if path is None else _destination(path)
    outline = _outline(node, detail)
    diagram = Diagram(_dot(outline))
    if file is not None:
        file.write_bytes(_contents(diagram, outline, file.suffix.lower()[1:]))
    return diagram


def _destination(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"draw cannot write {str(file)!r}. End it in {', '.join(SUFFIXES)}.")
    if not file.parent.is_dir():
        raise InputError(f"draw cannot write {str(file)!r}: no folder {str(file.parent)!r} exists.")
    return file


def _outline(node: Node, detail: str) -> Outline:
    """The whole graph if it can be read and laid out quickly, or else just its two ends."""
    huge = isinstance(node, Node) and len(ancestors([node._vertex], written_inputs)) > MOST_NODES
    if not huge:
        outline = Outline(node, detail, MOST_BOXES)
        if not outline.notes and _tangle(outline) <= MOST_TANGLE:
            return outline
    return Outline(node, detail, FOLDED_BOXES)


def _tangle(outline: Outline) -> int:
    """How many columns the arrows cross in all, which is what the layout's time grows with."""
    early: dict[Step, int] = {}
    for step in outline.steps:
        early[step] = 1 + max((early.get(source, 0) for source in step.sources), default=0)
    column = {
        step: min((early[user] - 1 for user in step.users), default=early[step]) for step in early
    }
    return sum(abs(column[step] - column[source]) for step in column for source in step.sources)


def _contents(diagram: Diagram, outline: Outline, format: str) -> bytes:
    if format == "html":
        from .page import page

        return page(outline, diagram.svg, outline.steps[-1].name).encode()
    if format == "svg":
        return diagram.svg.encode()
    return diagram.source.encode() if format == "dot" else render(diagram.source, format)


def _dot(outline: Outline) -> str:
    import graphviz

    from .derivation import local_derivative

    backward = any(step.grad is not None for step in outline.steps)
    rules = _rules(outline) if backward else {}
    dot = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "bgcolor": "white", "pad": "0.2", **FONT},
        node_attr={"shape": "box", "color": INK, "margin": "0.12,0.05", **FONT},
        edge_attr={"arrowsize": str(ARROW), **FONT},
    )
    dot.attr(nodesep="0.22", ranksep="0.5", nslimit="4", label=_caption(outline, backward))
    index = {step: i for i, step in enumerate(outline.steps)}
    for step, i in index.items():
        # Many sources are stacked in the formula's order. Two may swap, to save a crossing.
        look = LOOKS[step.kind] | ({"ordering": "in"} if len(step.sources) > 2 else {})
        dot.node(str(i), _box(step, outline, rules.get(step)), id=f"step-{i}", **look)
        for source in _stacked(step.sources):
            j = index[source]
            # The chain of results runs straight, and the leaves join it from the sides.
            edge = functools.partial(
                dot.edge, str(j), str(i), weight="20" if source.sources else "1"
            )
            edge(key="forward", id=f"forward-{j}-{i}", color=FORWARD)
            if source.grad is not None and step.grad is not None:
                hidden = "folded" in (step.kind, source.kind)
                text = "…" if hidden else local_derivative(outline, step, source)
                rows = _rows(text, BACKWARD, ARROW_LETTERS)
                edge(_table(rows, margin=5), key="backward", id=f"backward-{i}-{j}", **RETURNING)
    return dot.source


def _stacked(sources: list[Step]) -> list[Step]:
    """Shared sources move to the nearer end, since their arrows have to go round the others."""
    side = {each: -1 if 2 * at < len(sources) else 1 for at, each in enumerate(sources)}
    return sorted(sources, key=lambda each: side[each] if len(each.users) > 1 else 0)


def _box(step: Step, outline: Outline, rule: str | None) -> str:
    written = formula(step, outline)
    if all(source.name.isidentifier() for source in step.sources):
        written = squares(written)
    rows = _rows(f"{step.name} = {written}" if written else step.name, INK)
    rows += _rows(_numbers(step.value), FORWARD)
    if step.grad is not None:
        name, value = f"d{step.name}", _numbers(step.grad)
        if rule in (None, value):
            rows += _rows(f"{name} = {value}", BACKWARD)
        elif len(line := f"{name} = {rule} = {value}") <= RULE_LETTERS * 0.8:
            rows += _rows(line, BACKWARD)
        else:
            rows += _rows(f"{name} = {rule}", BACKWARD) + _rows(
                value if np.ndim(step.grad) else f"= {value}", BACKWARD
            )
    if step.origin:
        rows += _rows(f"Began here: {step.origin}", INK, ground=ALARM)
    if step.outer_broadcast:
        rows += _rows(f"Outer broadcast: {step.outer_broadcast}", INK, ground=ALARM)
    return _table(rows)


def _rules(outline: Outline) -> dict[Step, str]:
    """The gradients' formulas that are short enough for a box, and use the boxes' own names."""
    from .derivation import Derivation

    steps = outline.steps
    plain = all(step.name == step.identifier for step in steps)
    if outline.notes or len(steps) > MOST_RULES or not plain:
        return {}
    return {
        line.step: rule
        for line in Derivation(outline).lines
        if len(rule := typeset(line.formula)) <= RULE_LETTERS and agree(line.value, line.step.grad)
    }


def _numbers(value: Any) -> str:
    """A summary in which even a tiny array has its shape."""
    text = summary(value)
    return f"{value.shape} {summary(value.squeeze())}" if text.startswith("[") else text


def _caption(outline: Outline, backward: bool) -> str:
    """A key to the boxes and arrows, and then what was folded."""
    kinds = {step.kind for step in outline.steps}
    key = [cell for kind, cell in KEY.items() if kind in kinds]
    key.append(f'<td><font color="{FORWARD}"> → value</font></td>')
    if backward:
        key.append(f'<td><font color="{BACKWARD}"> ⇠ local derivative</font></td>')
    table = f'<table border="0" cellspacing="6" cellpadding="3"><tr>{"".join(key)}</tr></table>'
    notes = "".join(_rows(note, FAINT, NOTE_LETTERS) for note in outline.notes)
    return _table(f'<tr><td height="6"></td></tr><tr><td>{table}</td></tr>{notes}')


def _table(rows: str, margin: int = 0) -> str:
    return f'<<table border="{margin}" color="transparent" cellborder="0" {TIGHT}>{rows}</table>>'


def _rows(text: str, colour: str, width: int = BOX_LETTERS, ground: str | None = None) -> str:
    """Any text as rows of a table: the one way by which a user's text enters the DOT."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: 2 * width * MOST_LINES])
    lines = textwrap.wrap(
        text, width, max_lines=MOST_LINES, placeholder=" …", break_on_hyphens=False
    )
    cell = f'<td bgcolor="{ground}">' if ground else "<td>"
    # Graphviz expands \N and its like even in an HTML label.
    escaped = [html.escape(line).replace("\\", "\\\\") for line in lines or [" "]]
    return "".join(f'<tr>{cell}<font color="{colour}">{line}</font></td></tr>' for line in escaped)
