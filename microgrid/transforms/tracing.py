"""Running a function on nodes to get a graph with the function's own names in it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from ..arraylike.labelled import is_labelled, with_labels
from ..arraylike.node import ArrayNode, Node, constant, variable
from ..arraylike.operands import clean, refuse_chunks
from ..arraylike.running import within
from ..graph.arrays import namespace
from ..graph.node import Handle, node_at
from ..graph.vertex import Vertex
from ..origins.ground import GROUND
from ..origins.notes import label_of, name_of, notes_of
from ..origins.sites import is_library
from . import trees
from .function import Argnums, checked_argnums, positions, require_function
from .trees import Tree


def trace(f: Callable[..., Any], *args: Any, argnums: Argnums = 0) -> Node:
    """Run `f` on nodes, run the backward pass, and return the result's node, to draw or explain.

    The arguments at `argnums` become variables. Other arrays and floats become named constants.
    """
    result = build(f, args, argnums)[0]
    result.backward()
    return result


def build(
    f: Callable[..., Any], args: Sequence[Any], argnums: Argnums
) -> tuple[Node, list[Vertex]]:
    """The forward half of `trace`: the result's node, and the variables."""
    require_function(f)
    chosen = positions(checked_argnums(argnums), len(args))
    refuse_chunks(args, "Building a graph")
    frames: dict[FrameType, int] = {}
    variables: dict[int, list[Vertex]] = {position: [] for position in chosen}
    given: list[Tree] = []
    watched: list[_Watched] = []
    for position, (name, argument) in enumerate(zip(parameters(f, args), args, strict=True)):
        if position not in chosen and is_data_table(argument):
            argument = np.asarray(argument)
        nodes, objects = [], position in chosen
        for path, leaf in trees.leaves(argument, (name,), objects):
            if position in chosen or _is_data(leaf):
                make = variable if position in chosen else _data
                vertex = (leaf if isinstance(leaf, Node) else make(leaf, trees.title(path)))._vertex
                variables.get(position, []).append(vertex)
                kind = _WatchedArray if np.ndim(vertex.value) else _Watched
                watched.append(kind(vertex, frames, sys._getframe()))
                leaf = with_labels(watched[-1], tuple(leaf.axes) if is_labelled(leaf) else ())
            nodes.append(leaf)
        given.append(trees.refill(argument, nodes, objects))
    try:
        result = clean(within(GROUND, f, *given), "The function's result")
        root = (result if isinstance(result, Node) else constant(result))._vertex
        _name_after_locals(sorted(frames, key=frames.__getitem__))
    finally:
        for each in watched:
            each.top = None
        frames.clear()
    return node_at(root), [vertex for position in chosen for vertex in variables[position]]


def parameters(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """The name of the parameter that takes each argument."""
    try:
        declared = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):  # compiled functions may have no signature
        declared = []
    names = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
    spare = [f"x{position}" if len(args) > 1 else "x" for position in range(len(args))]
    return (names + spare[len(names) :])[: len(args)]


def is_data_table(value: Any) -> bool:
    """A flat list of integers stays a list: it may hold layer sizes or indices."""
    return trees.is_table(value) and any(isinstance(entry, float | list) for entry in value)


def _is_data(value: Any) -> bool:
    return isinstance(value, float | np.floating | Node) or (
        hasattr(value, "__array__")
        and np.ndim(value) > 0
        and not (is_labelled(value) and np.ndim(value) > 1)  # each column has a dtype of its own
        and namespace(value).asarray(value).dtype.kind in "fiub"
    )


def _data(value: Any, name: str) -> Node:
    """A named constant. Integers and booleans stay as they are, since they may be an index."""
    array = clean(value, name)
    if np.result_type(array).kind == "f":
        return constant(array, name)
    return GROUND.constant(array.copy()).named(name)


class _Watched(Node):
    """An argument that notes which of the user's frames use it. A frame keeps its locals."""

    __slots__ = ("_current", "frames", "top")

    def __init__(self, vertex: Vertex, frames: dict[FrameType, int], top: FrameType) -> None:
        self._current, self.frames = vertex, frames
        self.top: FrameType | None = top

    @property
    def _vertex(self) -> Vertex:
        stack = []
        frame = sys._getframe(1) if self.top is not None and len(self.frames) < 1000 else None
        while frame is not None and frame is not self.top:
            stack.append(frame)
            frame = frame.f_back
        for depth, outer in enumerate(reversed(stack) if frame is not None else ()):
            if not is_library(outer.f_code):
                self.frames[outer] = depth
        return self._current

    @_vertex.setter
    def _vertex(self, vertex: Vertex) -> None:
        self._current = vertex


class _WatchedArray(_Watched, ArrayNode):
    __slots__ = ()


def _name_after_locals(frames: list[FrameType]) -> None:
    """Give what call sites cannot: `w, b = params`, and the last value out of a loop."""
    holders: dict[int, tuple[str, Any]] = {}
    for frame in frames:
        held: dict[Vertex, list[str]] = {}
        for name, value in frame.f_locals.items():
            if isinstance(value, Handle) and name.isidentifier() and name != "_":
                held.setdefault(value._vertex, []).append(name)
            elif type(value) in (dict, list):
                holders.setdefault(id(value), (name, value))
        for vertex, names in held.items():
            if label_of(vertex) is None:
                # A parameter of an inner function names only what has no name yet.
                inner = frame is not frames[0] and name_of(vertex) is not None
                notes_of(vertex).label = (
                    name_of(vertex) if inner or name_of(vertex) in names else names[0]
                )
            elif not vertex.inputs and str(label_of(vertex)).endswith("]"):
                notes_of(vertex).label = names[0]
    for name, value in holders.values():
        _name_entries(name, value)


def _name_entries(holder: str, entries: Any) -> None:
    """Name what was stored under a computed key, as in `cache[f"Z{layer}"]` or `h[t]`."""
    for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
        if isinstance(value, Handle) and label_of(vertex := value._vertex) is None:
            name = name_of(vertex)
            if name.startswith(f"{holder}[") if name else isinstance(key, str):
                notes_of(vertex).label = trees.title((holder, key))
