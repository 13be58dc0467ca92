"""`mg.draw`: choose how much of a graph to show, and save its picture."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..graph.backward import ancestors
from ..notes import written_inputs
from .dot import dot_source
from .outline import Nodes, Outline, Step, roots_of
from .page import Page, page
from .rendering import library, render

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")
# A graph past any of these is too much to read or to lay out, and is folded to FOLDED_BOXES.
MOST_NODES, MOST_BOXES, MOST_TANGLE = 10_000, 120, 600
FOLDED_BOXES = 12


@dataclass(frozen=True)
class Diagram:
    """A drawn graph. `source` is its DOT and `svg` its picture, which a notebook shows."""

    source: str
    _outline: Outline = field(compare=False)
    _numbers: bool = field(compare=False)

    @functools.cached_property
    def svg(self) -> str:
        """The picture, as an `<svg>` element."""
        document = render(self.source, "svg").decode()
        return document[document.index("<svg") :]

    @functools.cached_property
    def page(self) -> Page:
        """The page that steps through the graph. It is HTML text, and a notebook shows it."""
        return page(self._outline, self.svg, self._numbers)

    def __repr__(self) -> str:
        return "<Diagram: see .svg, .page and .source, or give mg.draw a path to save it>"

    def _repr_svg_(self) -> str:
        return self.svg


def draw(
    node: Nodes,
    path: str | os.PathLike[str] | None = None,
    detail: str = "named",
    *,
    numbers: bool = True,
) -> Diagram:
    """Draw the graph under `node`, with its gradients if `node.backward()` has run.

    `node` may be a list of results. The gradients are then those of the last that has any.
    `path` ends in .svg, .png, .pdf, .dot, or .html for a page that steps through the graph.
    `detail="named"` gives a box to each named node, and `detail="ops"` to each operation.
    `numbers=False` gives formulas and shapes only.
    """
    file = None if path is None else _destination(path)
    format = file.suffix.lower()[1:] if file else "svg"
    if format != "dot":
        library("pygraphviz")  # fail here, and not later when a notebook asks for the picture
    outline = _outline(node, detail)
    diagram = Diagram(dot_source(outline, numbers), outline, numbers)
    if file is not None:
        text = {"html": "page", "svg": "svg", "dot": "source"}.get(format)
        file.write_bytes(
            getattr(diagram, text).encode() if text else render(diagram.source, format)
        )
    return diagram


def _destination(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"draw cannot write {str(file)!r}. End it in {', '.join(SUFFIXES)}.")
    if not file.parent.is_dir():
        raise InputError(f"draw cannot write {str(file)!r}: no folder {str(file.parent)!r} exists.")
    return file


def _outline(node: Nodes, detail: str) -> Outline:
    """The whole graph if it can be read and laid out quickly, or else just its two ends."""
    if len(ancestors(roots_of(node), written_inputs)) <= MOST_NODES:
        outline = Outline(node, detail, MOST_BOXES)
        if not outline.folded and _tangle(outline) <= MOST_TANGLE:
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
