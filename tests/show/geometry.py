"""Where the boxes and arrows of a picture lie, read from its SVG."""

import re
import xml.etree.ElementTree as ET

import numpy as np

ALONG = np.linspace(0, 1, 60)[:, None]


def points(shape):
    """Points close together along a polygon, or along a path of cubic curves."""
    text = shape.get("d") or shape.get("points")
    corners = np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", text), float)
    if not shape.get("d"):
        return corners
    weights = np.hstack([k * ALONG**i * (1 - ALONG) ** (3 - i) for i, k in enumerate((1, 3, 3, 1))])
    return np.vstack([weights @ corners[at : at + 4] for at in range(0, len(corners) - 1, 3)])


def parts(svg, kind):
    """The points of each "node" or "edge", by its title, which for an edge is "tail->head"."""
    for group in ET.fromstring(svg).iterfind(f".//{{*}}g[@class='{kind}']"):
        shapes = [*group.iterfind("{*}path"), *group.iterfind("{*}polygon")]
        drawn = [each for each in shapes if each.get("stroke") not in ("none", "transparent")]
        yield group.find("{*}title").text, np.vstack([*map(points, drawn)])


def touches(svg, gap=0.5):
    """Each arrow that comes within `gap` points of a box that is not its own, with that box."""
    boxes = {name: (at.min(0) - gap, at.max(0) + gap) for name, at in parts(svg, "node")}
    return [
        (arrow, name)
        for arrow, at in parts(svg, "edge")
        for name, (low, high) in boxes.items()
        if name not in arrow.split("->") and np.all((low < at) & (at < high), axis=1).any()
    ]
