"""A picture of a graph: values forward in blue, gradients backward in red."""

from __future__ import annotations

import html
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..graph.errors import InputError
from ..graph.node import Node
from ..graph.vertex import ancestors, shape_of, written_inputs

BLUE, RED = "#1558c0", "#c5221f"
LARGEST = 300


@dataclass(frozen=True)
class Diagram:
    """A drawn graph. `source` is its DOT."""

    source: str

    def _repr_svg_(self) -> str:
        import pygraphviz

        return pygraphviz.AGraph(string=self.source).draw(format="svg", prog="dot").decode()


def draw(node: Node, path: str | os.PathLike[str] | None = None) -> Diagram:
    """Draw the graph under `node`, and write it to `path` as SVG."""
    import graphviz

    vertices = ancestors([node._vertex], written_inputs)[::-1]
    if len(vertices) > LARGEST:
        raise InputError(f"The graph has {len(vertices)} nodes; draw takes {LARGEST} at most.")
    ids = {vertex: f"n{number}" for number, vertex in enumerate(vertices)}
    dot = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr={"shape": "box"})
    for vertex in vertices:
        name = html.escape(vertex.name or (vertex.written or vertex).op.name)
        label = f'{name}<br/><font color="{BLUE}">{_short(vertex.value)}</font>'
        if vertex.grad is not None:
            label += f'<br/><font color="{RED}">{_short(vertex.grad)}</font>'
        dot.node(ids[vertex], f"<{label}>")
        for source in filter(None, written_inputs(vertex)):
            dot.edge(ids[source], ids[vertex], color=BLUE)
            if source.grad is not None:
                dot.edge(ids[source], ids[vertex], color=RED, dir="back", style="dashed")
    diagram = Diagram(dot.source)
    if path is not None:
        Path(path).write_text(diagram._repr_svg_(), encoding="utf-8")
    return diagram


def _short(value: Any) -> str:
    return str(shape_of(value) or f"{value:.4g}")
