"""DOT to SVG, PNG or PDF, in this process, with the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import importlib
import threading
from types import ModuleType
from typing import Any

import numpy as np

ARROW = 0.7  # an arrowhead's size, against Graphviz's own
LANE = 3.5  # points from the middle of a road to each of its arrows
DOTS_PER_INCH = 192
MOST_INCHES = 32  # a larger PNG is scaled down, which bounds its memory

_engine = threading.Lock()  # Graphviz keeps its state in globals


def library(name: str) -> ModuleType:
    """graphviz or pygraphviz, which only pictures need, and which some platforms lack."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"mg.draw needs {name}: pip install {name}. Where pygraphviz has no wheel, it needs a "
            "C compiler and Graphviz's headers. Without it, mg.draw(node, 'graph.dot') writes "
            "the source for any Graphviz viewer, and mg.explain(node) gives the formulas."
        ) from error


def render(source: str, format: str) -> bytes:
    """Lay out `source`, and return it in one of Graphviz's output formats."""
    with _engine:
        graph = library("pygraphviz").AGraph(string=source)
        try:
            _lay_out(graph)
            if format == "png":
                graph.graph_attr.update(dpi=DOTS_PER_INCH, size=MOST_INCHES)
            return graph.draw(format=format, prog="nop2")
        finally:
            graph.close()


def _lay_out(graph: Any) -> None:
    """Route each backward arrow and its forward twin as one road, and give each a lane of it.

    Left to itself, Graphviz draws the two on top of each other, or sends them different ways.
    """
    backward = [(tail, head) for tail, head, key in graph.edges(keys=True) if key == "backward"]
    twins = {}
    for ends in backward:
        twins[ends] = dict(graph.get_edge(*ends, key="forward").attr)
        graph.delete_edge(*ends, key="forward")
        graph.get_edge(*ends, key="backward").attr.update(dir="both", arrowsize=1)
    graph.layout(prog="dot")
    for ends, twin in twins.items():
        edge = graph.get_edge(*ends, key="backward")
        start, end, *curve = map(_point, edge.attr["pos"].split())
        road = [start, *curve, end]
        edge.attr.update(dir="back", arrowsize=ARROW, pos=_lane(road, "s"))
        graph.add_edge(*ends, key="forward", **twin, pos=_lane(road, "e"))


def _point(text: str) -> complex:
    return complex(*map(float, text.split(",")[-2:]))


def _lane(road: list[complex], tip: str) -> str:
    """The `pos` of an arrow beside `road`, with its tip at the start ("s") or the end ("e")."""
    headings = np.exp(1j * np.angle(np.gradient(road)))
    start, *curve, end = np.array(road) + headings * 1j * (LANE if tip == "s" else -LANE)
    # Both stop a little short of the boxes, so that no tip is buried where the road is aslant.
    start, end = curve[0] + ARROW * (start - curve[0]), curve[-1] + ARROW * (end - curve[-1])
    points = [start, *curve[:-1], end] if tip == "s" else [end, start, *curve[1:]]
    return f"{tip}," + " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in points)
