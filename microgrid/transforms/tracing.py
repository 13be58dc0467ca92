"""Running a function on nodes to get a graph with the function's own names in it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CellType, FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays.devices import namespace
from ..arrays.dispatch import within
from ..arrays.labelled import is_labelled, with_labels
from ..arrays.node import Node
from ..arrays.operands import clean, refuse_chunks
from ..arrays.writes import Alias
from ..by_hand import BY_HAND, constant, variable
from ..bytecode import action_at, names_made_with
from ..errors import UnsupportedError
from ..graph.tape import Tracer, Vertex, node_at, vertex_of
from ..notes import name_of
from ..sites import here, is_library, resolved
from . import trees
from .gradients import Argnums, Function, call_user, checked_argnums, positions, require_function
from .trees import Tree

# The result of each traced function, with the names that the function gave to sizes: {7: "N"}.
TRACED: WeakKeyDictionary[Vertex, dict[int, str]] = WeakKeyDictionary()


def trace(f: Callable[..., Any], *args: Any, argnums: Argnums = 0) -> Node:
    """Run `f` on nodes, run the backward pass, and return the result's node, to draw or explain.

    The arguments at `argnums` become variables. Other arrays and floats become named constants.
    If `f` returns an array `O`, no `.grad` is set, and the derivation starts from a symbol `dO`.
    It may return a cache beside `O`, as a tuple or a dict.
    """
    result = build(f, args, argnums, to_show=True)[0]
    if result.size == 1:
        result.backward()
    return result


def build(
    f: Callable[..., Any], args: Sequence[Any], argnums: Argnums, to_show: bool = False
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
                vertex = vertex_of(
                    leaf if isinstance(leaf, Node) else make(leaf, trees.title(path))
                )
                variables.get(position, []).append(vertex)
                watched.append(_Watched(vertex, frames, sys._getframe()))
                leaf = with_labels(
                    node_at(watched[-1]), tuple(leaf.axes) if is_labelled(leaf) else ()
                )
            nodes.append(leaf)
        given.append(trees.refill(argument, nodes, objects))
    try:
        result = within(BY_HAND, call_user, f, given, {})
        result = _output(result) if to_show and type(result) is tuple else result
        result = clean(result, "The function's result")
        root = vertex_of(result if isinstance(result, Node) else constant(result))
        _name_after_locals(sorted(frames, key=frames.__getitem__))
        if to_show:
            TRACED[root] = _sizes(frames)
    finally:
        for each in watched:
            each.top = None
        frames.clear()
    return node_at(root), [vertex for position in chosen for vertex in variables[position]]


def _output(result: tuple[Tree, ...]) -> Tree:
    """The `out` of a layer's `out, cache`. A second output would have a gradient of its own."""
    if not result or any(isinstance(each, Node) for each in result[1:]):
        raise UnsupportedError(
            f"trace follows one result, and this function returns {len(result)} ({here()}). "
            "Pick one, as in lambda *args: f(*args)[0], or join them with np.concatenate."
        )
    return result[0]


def parameters(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    """The name of the parameter that takes each argument."""
    try:
        declared = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):  # compiled functions may have no signature
        declared = []
    names = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
    spare = [f"x{position}" if len(args) > 1 else "x" for position in range(len(args))]
    return (names + spare[len(names) :])[: len(args)]


def private_copy(f: FunctionType, convert: Function, copies: dict[int, Any]) -> FunctionType:
    """`f` with globals and cells of its own, which hold `convert` of what the user's hold.

    `copies` has those made so far, by the original's id, so that `f` may refer to itself.
    """
    if id(f) not in copies:
        scope, cells = dict(f.__globals__), tuple(CellType() for _ in f.__closure__ or ())
        copies[id(f)] = copy = FunctionType(f.__code__, scope, None, f.__defaults__, cells)
        copy.__kwdefaults__ = f.__kwdefaults__
        for cell, original in zip(cells, f.__closure__ or (), strict=True):
            cell.cell_contents = convert(original.cell_contents)
        for name in () if is_library(f.__code__) else scope.keys() & {"np", *f.__code__.co_names}:
            scope[name] = convert(scope[name])
    return copies[id(f)]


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
    return BY_HAND.constant(array.copy()).named(name)


class _Watched(Alias):
    """An argument that notes which of the user's frames use it. A frame keeps its locals."""

    def __init__(self, vertex: Vertex, frames: dict[FrameType, int], top: FrameType) -> None:
        super().__init__(vertex)
        self.frames = frames
        self.top: FrameType | None = top

    def current(self) -> Vertex:
        stack = []
        frame = sys._getframe(1) if self.top is not None and len(self.frames) < 1000 else None
        while frame is not None and frame is not self.top:
            stack.append(frame)
            frame = frame.f_back
        for depth, outer in enumerate(reversed(stack) if frame is not None else ()):
            if not is_library(outer.f_code):
                self.frames[outer] = depth
        return self.latest


def _sizes(frames: Iterable[FrameType]) -> dict[int, str]:
    """The name of each size, unless two names have its value."""
    names: dict[int, set[str]] = {}
    for frame in frames:
        for name in names_made_with(frame.f_code, "shape", "size", "len"):
            if type(size := frame.f_locals.get(name)) is int:
                names.setdefault(size, set()).add(name)
    return {size: held.pop() for size, held in names.items() if len(held) == 1}


def _name_after_locals(frames: list[FrameType]) -> None:
    """Give what call sites cannot: `w, b = params`, and the last value out of a loop."""
    holders: dict[int, tuple[str, Any]] = {}
    for frame in frames:
        held: dict[Vertex, list[str]] = {}
        for name, value in frame.f_locals.items():
            if isinstance(value, Tracer) and name.isidentifier() and name != "_":
                held.setdefault(vertex_of(value), []).append(name)
            elif type(value) in (dict, list):
                holders.setdefault(id(value), (name, value))
        for vertex, names in held.items():
            site = resolved(vertex.site)
            if site and action_at(site.code, site.offset).endswith("_ITER"):
                continue  # after `for x in xs`, the last row is `xs[2]`, as the first is `xs[0]`
            if vertex.label is None:
                # A parameter of an inner function names only what has no name yet.
                inner = frame is not frames[0] and name_of(vertex) is not None
                vertex.label = name_of(vertex) if inner or name_of(vertex) in names else names[0]
            elif not vertex.inputs and str(vertex.label).endswith("]"):
                vertex.label = names[0]
    for name, value in holders.values():
        _name_entries(name, value)


def _name_entries(holder: str, entries: Any) -> None:
    """Name what was stored under a computed key, as in `cache[f"Z{layer}"]` or `h[t]`."""
    for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
        if isinstance(value, Tracer) and (vertex := vertex_of(value)).label is None:
            name = name_of(vertex)
            if name.startswith(f"{holder}[") if name else isinstance(key, str):
                vertex.label = trees.title((holder, key))
