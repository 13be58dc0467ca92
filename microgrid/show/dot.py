"""An outline in Graphviz's DOT language: values forward in blue, gradients backward in red."""

from __future__ import annotations

import functools
import html
import textwrap

from ..graph.arrays import Operand
from .derivation import Derivation, local_derivatives
from .formulas import formula
from .outline import Outline, Step
from .rendering import ARROW, library
from .summaries import summary
from .symbolic import Symbolic

FORWARD, BACKWARD = "#1558c0", "#c5221f"
INK, FAINT, ALARM = "#1f2328", "#57606a", "#ffd866"
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "12", "fontcolor": INK}
BOX_LETTERS, ARROW_LETTERS, NOTE_LETTERS = 48, 36, 110  # text wraps at these widths
MOST_LINES = 4  # and is cut after this many lines
RULE_LETTERS = 36  # a gradient's formula is left out of its box if it is longer
ONE_LINE_LETTERS = 28  # its number goes on a second line if the two together are longer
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


def dot_source(outline: Outline) -> str:
    """A box for each step, and an arrow each way between it and its sources."""
    backward = outline.steps[-1].grad is not None
    rules, level = _rules(outline) if backward else {}, Symbolic(outline)
    dot = library("graphviz").Digraph(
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
        labels = {} if step.grad is None else local_derivatives(level, step)
        for source in _stacked(step.sources):
            j = index[source]
            # The chain of results runs straight, and the leaves join it from the sides.
            edge = functools.partial(
                dot.edge, str(j), str(i), weight="20" if source.sources else "1"
            )
            edge(key="forward", id=f"forward-{j}-{i}", color=FORWARD)
            if source.grad is not None and step.grad is not None:
                rows = _rows(labels[source], BACKWARD, ARROW_LETTERS)
                edge(_table(rows, margin=5), key="backward", id=f"backward-{i}-{j}", **RETURNING)
    return dot.source


def _stacked(sources: list[Step]) -> list[Step]:
    """Shared sources move to the nearer end, since their arrows have to go round the others."""
    side = {each: -1 if 2 * at < len(sources) else 1 for at, each in enumerate(sources)}
    return sorted(sources, key=lambda each: side[each] if len(each.users) > 1 else 0)


def _box(step: Step, outline: Outline, rule: str | None) -> str:
    written = formula(step, outline)
    rows = _rows(f"{step.name} = {written}" if written else step.name, INK)
    rows += _rows(_numbers(step.value), FORWARD)
    if step.grad is not None:
        name, value = f"d{step.name}", _numbers(step.grad)
        if rule in (None, value):
            rows += _rows(f"{name} = {value}", BACKWARD)
        elif len(line := f"{name} = {rule} = {value}") <= ONE_LINE_LETTERS:
            rows += _rows(line, BACKWARD)
        else:
            rows += _rows(f"{name} = {rule}", BACKWARD)
            rows += _rows(value if step.grad.ndim else f"= {value}", BACKWARD)
    if step.origin:
        rows += _rows(f"Began here: {step.origin}", INK, ground=ALARM)
    if step.outer_broadcast:
        rows += _rows(f"Outer broadcast: {step.outer_broadcast}", INK, ground=ALARM)
    return _table(rows)


def _rules(outline: Outline) -> dict[Step, str]:
    """The gradients' formulas that are short enough for a box."""
    if outline.notes or len(outline.steps) > MOST_RULES:
        return {}
    rules = {line.step: line.sides("picture")[-1] for line in Derivation(outline).lines}
    return {step: rule for step, rule in rules.items() if len(rule) <= RULE_LETTERS}


def _numbers(value: Operand) -> str:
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
