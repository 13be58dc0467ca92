"""An outline in Graphviz's DOT language: values forward in blue, gradients backward in red."""

from __future__ import annotations

import functools
import html
import re
import textwrap

import numpy as np

from ..graph.operation import Operand
from .derivation import Derivation, Line, local_derivatives
from .formulas import formula
from .outline import Outline, Step
from .rendering import ARROW, MARGIN, library, margin
from .summaries import constant, extent, printable, summary
from .symbolic import Symbolic

FORWARD, BACKWARD = "#1558c0", "#c5221f"
INK, FAINT = "#1f2328", "#57606a"
ALARM, ALARM_INK = "#ffd866", "#3d2b00"  # a warning band and its text
FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "12", "fontcolor": INK}
BOX_LETTERS, ARROW_LETTERS, NOTE_LETTERS = 36, 22, 110  # text wraps at these widths
MOST_LINES = 6  # and is cut after this many lines
RULE_LETTERS = 100  # a longer formula is left out of its box, and its terms go on the arrows
FACTOR_LETTERS = 5  # a local derivative this short stays on its arrow in any case
ONE_LINE_LETTERS = 32  # a gradient's number goes on a second line if the two together are longer
LIST_LETTERS = 24  # a longer list of entries gives way to their range
TANGLED = 3  # the arrows from two leaves to this many users cannot be kept apart
MOST_RULES = 40  # in a graph of more boxes, gradients are only numbers: algebra takes time

# Each kind has its own outline, so that none depends on colour.
LOOKS = {
    "variable": {"style": "filled,rounded", "fillcolor": "#fff6dd", "penwidth": "2.2"},
    "data": {"style": "filled", "fillcolor": "#eceef1", "color": FAINT},
    "result": {"style": "filled,rounded", "fillcolor": "white"},
    "output": {"style": "filled,rounded", "fillcolor": "white", "peripheries": "2"},
    "folded": {"style": "filled,rounded,dashed", "fillcolor": "white"},
}
COPY = {"penwidth": "1", "width": "0", "height": "0"}
RETURNING = {"color": BACKWARD, "style": "dashed", "dir": "back", "arrowtail": "vee"}
TIGHT = 'cellspacing="0" cellpadding="0"'
KEY = {
    "variable": f'<td border="2" color="{INK}" style="rounded" bgcolor="#fff6dd"> variable </td>',
    "data": f'<td border="1" color="{FAINT}" bgcolor="#eceef1"> data </td>',
    "result": f'<td border="1" color="{INK}" style="rounded"> result </td>',
}


def dot_source(outline: Outline, numbers: bool = True) -> str:
    """A box for each step, and an arrow each way between it and its sources."""
    backward, rules = outline.result.grad is not None, {}
    if backward and not outline.folded and len(outline.steps) <= MOST_RULES:
        derivation = Derivation(outline, numbers=numbers)
        rules = {line.step: _rule(line, numbers) for line in derivation.lines}
    level = derivation.level if rules else Symbolic(outline, numbers=numbers)
    dot = library("graphviz").Digraph(
        graph_attr={"rankdir": "LR", "bgcolor": "white", "pad": str(MARGIN / 72), **FONT},
        node_attr={"shape": "box", "color": INK, "margin": margin(), **FONT},
        edge_attr={"arrowsize": str(ARROW), **FONT},
    )
    dot.attr(nslimit="4", label=_caption(outline, level.constants.values if numbers else {}))
    index = {step: i for i, step in enumerate(outline.steps)}
    for step, i in index.items():
        # Many sources are stacked in the formula's order. Two may swap, to save a crossing.
        look = LOOKS[step.kind] | ({"ordering": "in"} if len(step.sources) > 2 else {})
        box = _box(step, level, rules.get(step, ""), numbers)
        dot.node(str(i), box, id=f"step-{i}", **look)
        labels = {} if step.grad is None else local_derivatives(level, step)
        for source in step.sources:
            tail = j = str(index[source])
            if _is_repeated(source, step):
                tail, name = f"{j}+{i}", _table(_rows(source.name, INK))
                dot.node(tail, name, id=f"copy-{j}-{i}", **LOOKS[source.kind] | COPY)
            # The chain of results runs straight, and the leaves join it from the sides.
            edge = functools.partial(dot.edge, tail, str(i), weight="20" if source.sources else "1")
            edge(key="forward", id=f"forward-{j}-{i}", color=FORWARD)
            if source.grad is not None and step.grad is not None:
                rows = _rows(labels[source], BACKWARD, ARROW_LETTERS)
                said = _is_said(labels[source], rules.get(source, ""), step, source)
                label = None if said else _table(rows, border=7)
                edge(label, key="backward", id=f"backward-{i}-{j}", **RETURNING)
    return dot.source


def _rule(line: Line, numbers: bool) -> str:
    """The formula for a gradient's box, or "" if it is only a number or is too long."""
    rule = line.sides("picture")[-1]
    is_number = line.is_given or (numbers and rule == _entries(line.value))
    return "" if is_number or len(rule) > RULE_LETTERS else rule


def _is_said(label: str, rule: str, user: Step, source: Step) -> bool:
    """Whether the `rule` in a box already says what an arrow into it would.

    Between scalars, a name or a short factor stays: `x` on the arrow, and `dw = x·dz` in the box.
    """
    is_short = len(label) <= FACTOR_LETTERS or any(label == each.name for each in user.sources)
    if is_short and not (np.shape(user.value) or np.shape(source.value)):
        return label == rule
    return label in rule or f"d{user.name}" in re.split(r"[ ·(),/]|\.m?T", rule)


def _is_repeated(source: Step, user: Step) -> bool:
    """Whether a small copy of a leaf stands beside this user, to spare an arrow from the leaf.

    A loop's weights have one at each step but the first, or their arrows would all cross.
    """
    leaves = (each for each in user.sources if not each.sources and each is not source)
    shared = max((len({*source.users} & {*each.users}) for each in leaves), default=0)
    tangled = shared >= TANGLED or len(source.users) > TANGLED
    return tangled and not source.sources and user is not source.users[0]


def _box(step: Step, level: Symbolic, rule: str, numbers: bool) -> str:
    """A step's formula and its value, and then its gradient's."""
    written, shape = formula(step, level.outline, level.constants), np.shape(step.value)
    rows = _rows(f"{step.name} = {written}" if written else step.name, INK)
    if numbers or shape:
        rows += _rows(f"{shape or ''} {_entries(step.value) * numbers}".strip(), FORWARD)
    if step.grad is not None:
        # A gradient has its value's shape, which need not be said again.
        value = _entries(step.grad) if numbers and not level.outline.symbolic else ""
        head = f"d{step.name} = {rule}" if rule else f"d{step.name}"
        tail = f"= {value}" if value and not value.startswith(("in ", "all ")) else value
        together = (len(head + tail) < ONE_LINE_LETTERS and not shape) or not (rule and tail)
        for line in [f"{head} {tail}"] if together else [head, tail]:
            rows += _rows(line, BACKWARD)
    if step.origin:
        rows += _rows(f"Began here: {step.origin}", ALARM_INK, band=ALARM)
    if step.outer_broadcast:
        rows += _rows(f"Outer broadcast: {step.outer_broadcast}", ALARM_INK, band=ALARM)
    return _table(rows)


def _entries(value: Operand) -> str:
    """A number, a few entries, or else their range."""
    listed = summary(np.squeeze(value))
    return listed if len(listed) <= LIST_LETTERS and listed[0] != "(" else extent(value)


def _caption(outline: Outline, constants: dict[str, float]) -> str:
    """A key to the boxes and arrows, and then the named numbers and what was folded."""
    kinds = [step.kind for step in outline.steps]
    key = [cell for kind, cell in KEY.items() if kind in kinds]
    key.append(f'<td><font color="{FORWARD}"> → value</font></td>')
    notes = [", ".join(f"{name} = {constant(x)}" for name, x in constants.items()), outline.folded]
    if outline.result.grad is not None:
        key.append(f'<td><font color="{BACKWARD}"> ⇠ gradient</font></td>')
        name = outline.result.name
        if outline.loss != name:
            notes.append(f"d{name} is ∂{outline.loss}/∂{name}, and is given.")
        elif kinds.count("output") > 1:
            notes.append(f"The gradients are those of {name}.")
    table = f'<table border="0" cellspacing="4" cellpadding="2"><tr>{"".join(key)}</tr></table>'
    said = "".join(_rows(note, FAINT, NOTE_LETTERS) for note in notes if note)
    return _table(f"<tr><td>{table}</td></tr>{said}")


def _table(rows: str, border: int = 0) -> str:
    return f'<<table border="{border}" color="transparent" cellborder="0" {TIGHT}>{rows}</table>>'


def _rows(text: str, colour: str, width: int = BOX_LETTERS, band: str | None = None) -> str:
    """Any text as rows of a table: the one way by which a user's text enters the DOT."""
    text = printable(text[: 2 * width * MOST_LINES])
    # A line does not break inside short brackets, such as (1 - Y).
    text = re.sub(r"[(\[][^()\[\]]{,18}[)\]]", lambda found: found[0].replace(" ", "\0"), text)
    text = re.sub(" ([-+]) ", " \\1\0", text).replace(" @ ", "\0@\0")  # nor within a term
    is_long = any(len(word) > 2 * BOX_LETTERS for word in text.split())
    breaks = {"break_on_hyphens": False, "break_long_words": is_long}
    lines = textwrap.wrap(text, width, max_lines=MOST_LINES, placeholder=" …", **breaks)  # type: ignore[arg-type]
    cell = f'<td bgcolor="{band}">' if band else "<td>"
    # Graphviz expands \N and its like even in an HTML label.
    escaped = [
        html.escape(line).replace("\0", " ").replace("\\", "\\\\") for line in lines or [" "]
    ]
    return "".join(f'<tr>{cell}<font color="{colour}">{line}</font></td></tr>' for line in escaped)
