"""DOT to SVG, PNG or PDF, in this process, with the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import contextlib
import importlib
import threading
from types import ModuleType
from typing import Any

import numpy as np

ARROW = 0.7  # an arrowhead's size, against Graphviz's own
LANE = 3.5  # points from the middle of a road to each of its arrows
DOTS_PER_INCH = 192
MOST_INCHES = 32  # a larger PNG is scaled down, which bounds its memory
MARGIN = 8  # points around a picture
SLIDE = 960, 540  # points, which is 1280 by 720 pixels
LARGE_ENOUGH = 14 / 16  # 12-point type is 16 pixels, and 14 can be read from the back of a room
PER_ROW = 0, 4, 3, 2, 1  # the layouts to try, as results to a row. 0 is one row of them all
# Graphviz keeps an arrow the shorter and straighter, the more weight it has.
IN_ROW, ALIGNED, NEAR = 100, 12, 4
ARCHED = 0.8  # an arrow that arches over its row is as bad as type this much smaller
MOST_WRAPPED = 50  # more boxes than this fit no slide, and each layout of them takes a while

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
    """Lay out `source` to fit a slide, and return it in one of Graphviz's output formats."""
    with _engine, contextlib.ExitStack() as graphs:
        scales = {}
        for per_row in PER_ROW:
            graph = graphs.enter_context(library("pygraphviz").AGraph(string=source))
            if per_row:
                _wrap(graph, per_row)
            _lay_out(graph)
            size = _point(graph.graph_attr["bb"]) + 2 * MARGIN * (1 + 1j)
            scale = min(SLIDE[0] / size.real, SLIDE[1] / size.imag)
            scales[per_row] = scale * (ARCHED if any(map(_arches, graph.edges())) else 1), graph
            if scales[per_row][0] >= LARGE_ENOUGH or len(graph) > MOST_WRAPPED:
                break
        graph = max(scales.values(), key=lambda each: each[0])[1]
        if format == "png":
            graph.graph_attr.update(dpi=DOTS_PER_INCH, size=MOST_INCHES)
        return graph.draw(format=format, prog="nop2")


def _wrap(graph: Any, per_row: int) -> None:
    """Run down the page in rows of up to `per_row` results, each row with its inputs above it."""
    shared = {box for box in graph if len(set(graph.successors(box))) > 1}
    depths: dict[str, int] = {}
    rows: dict[str, list[str]] = {}
    for box in sorted(graph, key=int):  # oldest first
        *others, main = sorted(set(graph.predecessors(box)), key=lambda s: (depths[s], s)) or [None]
        depths[box] = 0 if main is None else depths[main] + 1
        # A row is a chain that little else enters and nothing leaves, so its arrows are short.
        row = rows.get(main, []) if len(others) < 2 and main not in shared else []
        if main is not None:
            rows[box] = row if len(row) < per_row else []
            rows[box].append(box)
    for edge in graph.edges():
        tail, head = edge
        edge.attr["weight"] = IN_ROW if tail in rows[head] else 1 if tail in shared else NEAR
        if tail not in rows[head] and head != rows[head][-1]:
            edge.attr["headport"] = "n"  # clear of the label on the row's next arrow
    for box, row in rows.items():
        box.attr["ordering"] = ""  # type: ignore[attr-defined]
        if box == row[0]:
            graph.add_subgraph(row, rank="same")
            # Rows start below one another, and do not go down like stairs.
            for source in dict.fromkeys(graph.predecessors(box)):
                if len(rows.get(source, ())) > 1:
                    graph.add_edge(rows[source][0], box, key="align", style="invis", weight=ALIGNED)
    graph.graph_attr.update(rankdir="TB", ranksep="0.35")


def _arches(edge: Any) -> bool:
    """Whether an arrow along a row has to go over a box that Graphviz has put in its way."""
    if edge.attr["weight"] != str(IN_ROW):
        return False
    return bool(np.ptp([_point(each).imag for each in edge.attr["pos"].split()]) > 4 * LANE)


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
