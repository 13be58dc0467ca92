"""DOT to SVG, PNG or PDF, in this process, with the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import importlib
import threading
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

ARROW = 0.7  # an arrowhead's size, against Graphviz's own
LANE = 3.5  # points from the middle of a road to each of its arrows
TIP = 10  # points, the length of Graphviz's own arrowhead
HALF_INCH = 36  # points. Graphviz gives places in points, and sizes in inches
DOTS_PER_INCH = 192
MOST_INCHES = 32  # a larger PNG is scaled down, which bounds its memory
MARGIN = 8  # points around a picture
SLIDE = 960, 540  # points, which is 1280 by 720 pixels
LARGE_ENOUGH = 14 / 16  # 12-point type is 16 pixels, and 14 can be read from the back of a room
PER_ROW = 0, 4, 3, 2, 1  # the layouts to try, as results to a row. 0 is one row of them all
# Graphviz keeps an arrow the shorter and straighter, the more weight it has.
IN_ROW, ALIGNED, NEAR = "100", "12", "4"
MOST_WRAPPED = 50  # more boxes than this fit no slide, and each layout of them takes a while
Arrows: TypeAlias = dict[tuple[str, str], dict[str, str]]  # attributes, by tail and head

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
    with _engine:
        graph, *arrows = _roads(source, *_best_layout(source))
        with graph:
            graph.layout(prog="dot")
            _split(graph, *arrows)
            if format == "png":
                graph.graph_attr.update(dpi=DOTS_PER_INCH, size=MOST_INCHES)
            return graph.draw(format=format, prog="nop2")


def _best_layout(source: str) -> tuple[int, frozenset[str]]:
    """How many results go to a row for the largest type, and which boxes must start a row."""
    scales: dict[tuple[int, frozenset[str]], float] = {}
    layouts = [(per_row, frozenset[str]()) for per_row in PER_ROW]
    for per_row, starts in layouts:  # the list grows as we go
        with _roads(source, per_row, starts)[0] as graph:
            if not per_row and len(graph) > MOST_WRAPPED:
                return per_row, starts
            graph.graph_attr["splines"] = "none"  # only the boxes are placed, which is quick
            graph.layout(prog="dot")
            size = _point(graph.graph_attr["bb"]) + 2 * MARGIN * (1 + 1j)
            if blocked := _blocked(graph):
                layouts.append((per_row, starts | blocked))
                continue
        scales[per_row, starts] = min(SLIDE[0] / size.real, SLIDE[1] / size.imag)
        if scales[per_row, starts] >= LARGE_ENOUGH:
            break
    return max(scales, key=scales.__getitem__)


def _blocked(graph: Any) -> set[str]:
    """The boxes whose arrow along a row has another box in its way."""
    at = {box: _point(box.attr["pos"]) for box in graph}
    along = [edge for edge in graph.edges() if edge.attr["weight"] == IN_ROW]
    return {
        head.split("-")[-1]  # a label's box is named for both ends of its arrow
        for tail, head in along
        for box in at.values()
        if box.imag == at[tail].imag and at[tail].real < box.real < at[head].real
    }


def _wrap(graph: Any, per_row: int, starts: frozenset[str]) -> None:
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
            rows[box] = row if len(row) < per_row and box not in starts else []
            rows[box].append(box)
    for edge in graph.edges():
        tail, head = edge
        edge.attr["weight"] = IN_ROW if tail in rows[head] else "1" if tail in shared else NEAR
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
    graph.graph_attr.update(rankdir="TB", ranksep="0.35", nodesep="0.12")


def _roads(source: str, per_row: int, starts: frozenset[str]) -> tuple[Any, Arrows, Arrows]:
    """A graph in which each backward arrow and its forward twin are one road. Also the arrows
    that were taken out of it: those twins, and the backward ones along a row.

    Left to itself, Graphviz draws the two on top of each other, or sends them different ways.
    """
    graph, twins = library("pygraphviz").AGraph(string=source), {}
    for ends in [(tail, head) for tail, head, key in graph.edges(keys=True) if key == "backward"]:
        twins[ends] = dict(graph.get_edge(*ends, key="forward").attr)
        graph.delete_edge(*ends, key="forward")
        graph.get_edge(*ends, key="backward").attr.update(dir="both", arrowsize=1)
    if per_row:
        _wrap(graph, per_row, starts)
    # Graphviz can abort the process over a label on an arrow along a row. So while it lays out,
    # each such arrow is a box that holds its label.
    along = {}
    for ends in twins:
        if (edge := graph.get_edge(*ends, key="backward")).attr["weight"] == IN_ROW:
            along[ends] = dict(edge.attr) | {"label": f"<{edge.attr['label']}>"}
            graph.delete_edge(*ends, key="backward")
            graph.add_node(label := "-".join(ends), shape="plain", label=along[ends]["label"])
            graph.add_edges_from([(ends[0], label), (label, ends[1])], weight=IN_ROW)
            graph.add_subgraph([*ends, label], rank="same")
    return graph, twins, along


def _split(graph: Any, twins: Arrows, along: Arrows) -> None:
    """Put the arrows back, each in a lane of its road."""
    for ends, attributes in along.items():
        tail, label, head = (graph.get_node(each) for each in (ends[0], "-".join(ends), ends[1]))
        start = _point(tail.attr["pos"]) + float(tail.attr["width"]) * HALF_INCH
        end = _point(head.attr["pos"]) - float(head.attr["width"]) * HALF_INCH
        above = _point(label.attr["pos"]) + 1j * float(label.attr["height"]) * HALF_INCH
        pos = _text([start, end, *np.linspace(start + TIP, end - TIP, 4)])
        graph.delete_node(label)
        graph.add_edge(*ends, key="backward", **attributes | {"pos": pos, "lp": _text([above])})
    for ends, twin in twins.items():
        edge = graph.get_edge(*ends, key="backward")
        start, end, *curve = map(_point, edge.attr["pos"].split())
        road = [start, *curve, end]
        edge.attr.update(dir="back", arrowsize=ARROW, pos=_lane(road, "s"))
        graph.add_edge(*ends, key="forward", **twin, pos=_lane(road, "e"))


def _point(text: str) -> complex:
    return complex(*map(float, text.split(",")[-2:]))


def _text(points: list[complex]) -> str:
    return " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in points)


def _lane(road: list[complex], tip: str) -> str:
    """The `pos` of an arrow beside `road`, with its tip at the start ("s") or the end ("e")."""
    headings = np.exp(1j * np.angle(np.gradient(road)))
    start, *curve, end = np.array(road) + headings * 1j * (LANE if tip == "s" else -LANE)
    # Both stop a little short of the boxes, so that no tip is buried where the road is aslant.
    start, end = curve[0] + ARROW * (start - curve[0]), curve[-1] + ARROW * (end - curve[-1])
    points = [start, *curve[:-1], end] if tip == "s" else [end, start, *curve[1:]]
    return f"{tip},{_text(points)}"
