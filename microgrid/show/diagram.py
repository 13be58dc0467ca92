"""`mg.draw`: choose how much of a graph to show, and save its picture."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from ..arraylike.node import Node
from ..graph.errors import InputError
from ..graph.vertex import ancestors
from ..origins.notes import written_inputs
from .dot import dot_source
from .outline import Outline, Step
from .page import page
from .rendering import library, render

SUFFIXES = (".svg", ".png", ".pdf", ".dot", ".html")
# A graph past any of these is too much to read or to lay out, and is folded to FOLDED_BOXES.
MOST_NODES, MOST_BOXES, MOST_TANGLE = 10_000, 120, 600
FOLDED_BOXES = 12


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
    """Draw the graph under `node`, with its gradients if `node.backward()` has run.

    `path` ends in .svg, .png, .pdf, .dot, or .html for a page that steps through the graph.
    `detail="named"` gives a box to each named node, and `detail="ops"` to each operation.
    """
    file = None if path is None else _destination(path)
    if file is None or file.suffix.lower() != ".dot":
        library("pygraphviz")  # fail here, and not later when a notebook asks for the picture
    outline = _outline(node, detail)
    diagram = Diagram(dot_source(outline))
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
        return page(outline, diagram.svg, outline.steps[-1].name).encode()
    if format == "svg":
        return diagram.svg.encode()
    return diagram.source.encode() if format == "dot" else render(diagram.source, format)
