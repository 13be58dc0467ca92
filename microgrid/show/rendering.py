"""DOT to SVG, PNG or PDF, in this process, with the Graphviz that pygraphviz bundles."""

from __future__ import annotations

import contextlib
import importlib
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

ARROW = 0.7  # an arrowhead's size, against Graphviz's own
LANE = 3.5  # points from the middle of a road to each of its arrows
CLEARANCE = 4.5  # points that a road keeps from every box, so that both its lanes pass it
GRAZE = 1.5  # points. An arrow this near a box seems to touch it
RING = 4  # points from a box to its second border
TIP = 10 * ARROW  # points, the length of an arrowhead
HALF_INCH = 36  # points. Graphviz gives places in points, and sizes in inches
DOTS_PER_INCH = 192
MOST_INCHES = 32  # a larger PNG is scaled down, which bounds its memory
MARGIN = 8  # points around a picture
SLIDE = 960, 540  # points, which is 1280 by 720 pixels
LARGE_ENOUGH = 14 / 16  # 12-point type is 16 pixels, and 14 can be read from the back of a room
# The layouts to try: how many results go to a row, and how many ranks there are from one row to the
# next. With 2, a row's inputs have a rank of their own. The first is one row of all the results.
LAYOUTS = (0, 1), (4, 1), (2, 1), (3, 1), (4, 2), (3, 2), (2, 2), (1, 1)
# Ranks start this many inches apart, and move further apart while an arrow touches a box.
RANK_GAP, WIDER, MOST_TRIES = 0.4, 1.5, 6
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


def margin(extra: float = 0) -> str:
    """The room between a box's text and its outline, with `extra` points all round."""
    return f"{0.1 + extra / 72},{0.04 + extra / 72}"


def render(source: str, format: str) -> bytes:
    """Lay out `source`, and return it in one of Graphviz's output formats.

    Of the layouts in which no arrow touches another's box, it takes the first whose type is large
    enough on a slide, or else the one with the largest type.
    """
    with _engine, contextlib.ExitStack() as graphs:
        is_clear, largest = False, 0.0
        for layout in LAYOUTS:
            gap, starts = RANK_GAP, set[str]()
            for _ in range(MOST_TRIES):
                graph = graphs.enter_context(library("pygraphviz").AGraph(string=source))
                arrows = _lay_out(graph, *layout, gap, starts)
                size = _point(graph.graph_attr["bb"]) + 2 * MARGIN * (1 + 1j)
                scale = min(SLIDE[0] / size.real, SLIDE[1] / size.imag)
                if is_clear and largest >= scale:  # making more room would do no better
                    break
                _split(graph, *arrows)
                touching = list(_touching(graph))
                if (not touching, scale) > (is_clear, largest):
                    is_clear, largest, best = not touching, scale, graph
                if not touching:
                    break
                # Where a box is in the way along a row, the row ends. Otherwise all move apart.
                blocked = {edge[1] for edge in touching if edge.attr["weight"] == IN_ROW}
                gap, starts = gap if blocked else gap * WIDER, starts | blocked
            steps = sum(box.isdecimal() for box in graph)  # the others are copies of leaves
            if (is_clear and largest >= LARGE_ENOUGH) or steps > MOST_WRAPPED:
                break
        if format == "png":
            best.graph_attr.update(dpi=DOTS_PER_INCH, size=MOST_INCHES)
        return best.draw(format=format, prog="nop2")


def _touching(graph: Any) -> Iterator[Any]:
    """The arrows that touch a box that is not their own."""
    boxes = graph.nodes()
    centres = np.array([_point(box.attr["pos"]) for box in boxes])
    sides = np.array([(box.attr["width"], box.attr["height"]) for box in boxes], float)
    rings = np.array([box.attr["peripheries"] == "2" for box in boxes])
    across, down = sides.T * HALF_INCH + GRAZE + RING * rings
    t = np.linspace(0, 1, 40)[:, None]
    for edge in (each for each in graph.edges() if each.attr["style"] != "invis"):
        tip, *curve = map(_point, edge.attr["pos"].split())
        a, b, c, d = (np.array(curve[at:][: len(curve) - 1 : 3]) for at in range(4))
        points = (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d
        head = np.add.outer([curve[0], curve[-1]], LANE * 1j ** np.arange(4))  # at either end
        apart = np.append(points, [tip, *head.flat])[:, None] - centres
        inside = ((abs(apart.real) < across) & (abs(apart.imag) < down)).any(axis=0)
        if any(boxes[at] not in edge for at in np.flatnonzero(inside)):
            yield edge


def _wrap(graph: Any, per_row: int, ranks: int, starts: set[str]) -> None:
    """Run down the page in rows of up to `per_row` results, each row with its inputs above it."""
    shared = {box for box in graph if len(set(graph.successors(box))) > 1}
    depths: dict[str, int] = {}
    rows: dict[str, list[str]] = {}
    for box in sorted(graph, key=lambda box: int(box.partition("+")[0])):  # oldest first
        *others, main = sorted(set(graph.predecessors(box)), key=lambda s: (depths[s], s)) or [None]
        depths[box] = 0 if main is None else depths[main] + 1
        # A row is a chain that little else enters and nothing leaves, so its arrows are short.
        entering = sum(each in rows or each in shared for each in others)
        row = rows.get(main, []) if entering < 2 and main not in shared else []
        if main is not None:
            rows[box] = row if len(row) < per_row and box not in starts else []
            rows[box].append(box)
    for edge in graph.edges():
        tail, head = edge
        edge.attr["weight"] = IN_ROW if tail in rows[head] else "1" if tail in shared else NEAR
        edge.attr["minlen"] = ranks if tail in rows and tail not in rows[head] else 1
    for box, row in rows.items():
        box.attr["ordering"] = ""  # type: ignore[attr-defined]
        if box == row[0]:
            _same_rank(graph, row)
            # Rows start below one another, and do not go down like stairs.
            for source in dict.fromkeys(graph.predecessors(box)):
                if len(rows.get(source, ())) > 1:
                    graph.add_edge(rows[source][0], box, key="align", style="invis", weight=ALIGNED)
    graph.graph_attr.update(rankdir="TB")


def _same_rank(graph: Any, boxes: list[str]) -> None:
    """Given the boxes itself, `add_subgraph` would go through every edge of the graph."""
    graph.add_subgraph(rank="same").add_nodes_from(boxes)


def _lay_out(
    graph: Any, per_row: int, ranks: int, gap: float, starts: set[str]
) -> tuple[Arrows, Arrows]:
    """Put all in its place. Each backward arrow and its forward twin go as one road.

    Left to itself, Graphviz draws the two on top of each other, or sends them different ways.
    Returns the arrows that `_split` must put back: the twins, and those along a row.
    """
    twins = {}
    for box in graph:  # it is larger while it is laid out, so that the roads keep clear of it
        box.attr["margin"] = margin(CLEARANCE)
    for ends in [(tail, head) for tail, head, key in graph.edges(keys=True) if key == "backward"]:
        twins[ends] = dict(graph.get_edge(*ends, key="forward").attr)
        graph.delete_edge(*ends, key="forward")
        graph.get_edge(*ends, key="backward").attr["dir"] = "both"
    if per_row:
        _wrap(graph, per_row, ranks, starts)
    # Graphviz can abort the process over a label on an arrow along a row. So while it lays out,
    # each such arrow is a box that holds its label.
    along = {}
    for ends in twins:
        if (edge := graph.get_edge(*ends, key="backward")).attr["weight"] == IN_ROW:
            text = f"<{edge.attr['label']}>" if edge.attr["label"] else ""
            along[ends] = dict(edge.attr) | {"label": text}
            graph.delete_edge(*ends, key="backward")
            graph.add_node(label := "-".join(ends), shape="plain", label=text or " " * 5)
            graph.add_edges_from([(ends[0], label), (label, ends[1])], weight=IN_ROW)
            _same_rank(graph, [*ends, label])
    graph.graph_attr.update(ranksep=gap, nodesep=gap / 4)
    graph.layout(prog="dot")
    return twins, along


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
    for box, side in ((box, side) for box in graph for side in ("width", "height")):
        box.attr.update({side: float(box.attr[side]) - CLEARANCE / HALF_INCH}, margin=margin())
    for ends, twin in twins.items():
        edge = graph.get_edge(*ends, key="backward")
        start, end, *curve = map(_point, edge.attr["pos"].split())
        road = [start, *curve, end]
        edge.attr.update(dir="back", pos=_lane(road, "s"))
        graph.add_edge(*ends, key="forward", **twin, pos=_lane(road, "e"))


def _point(text: str) -> complex:
    return complex(*map(float, text.split(",")[-2:]))


def _text(points: list[complex]) -> str:
    return " ".join(f"{point.real:.2f},{point.imag:.2f}" for point in points)


def _lane(road: list[complex], tip: str) -> str:
    """The `pos` of an arrow beside `road`, with its tip at the start ("s") or the end ("e")."""
    headings = np.exp(1j * np.angle(np.gradient(road)))
    start, *curve, end = np.array(road) + headings * 1j * (LANE if tip == "s" else -LANE)
    points = [start, *curve[:-1], end] if tip == "s" else [end, start, *curve[1:]]
    return f"{tip},{_text(points)}"
