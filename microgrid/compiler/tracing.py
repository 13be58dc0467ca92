"""One call of a function on stand-ins, and the guards under which its recording holds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays.dispatch import within
from ..graph.tape import Tracer, quietly
from ..reverse import recorder
from ..transforms.gradients import Function
from ..transforms.trees import Tree
from .arguments import BY_VALUE, Arguments, is_input, is_plain_object
from .captures import Captures
from .conversions import CONVERSIONS, letting_data_through
from .outcomes import Miss, Untraceable
from .recording import Recording
from .source import Source


class Instance(NamedTuple):
    """An object in a result."""

    kind: type
    attributes: dict[str, Tree]


def new_source() -> Source:
    """The source for a `def program(args, kwargs)`, which may return a `Miss` by its name."""
    source = Source(("program", "args", "kwargs", "np", "status", "work", *Miss.__members__))
    source.scope.update(Miss.__members__, np=np)
    return source


def trace(f: Function, args: Tree, kwargs: Tree, recording: Recording, source: Source) -> Tree:
    """Record `f`, and write its guards into `source`. Returns its result, with vertices as leaves.

    Raises `Untraceable` if the recording cannot stand in for `f`.
    """
    arguments, captures = Arguments(source, recording.input), None
    try:
        args, kwargs = arguments.take(f, args, kwargs)
        captures = Captures({"f": f, **arguments.others}, arguments.classes, source)
        recording.may_make_text = captures.makes_text
        if not captures.names.isdisjoint(CONVERSIONS):
            f = letting_data_through(f, {})
        result = record(f, args, kwargs, recording)
        if arguments.changed():
            raise Untraceable("it changes its arguments")
    except Exception as error:  # if it is the function's own, the plain call raises it again
        raise Untraceable(f"recording it raised {type(error).__name__}: {error}") from error
    finally:
        recording.known.clear()  # it refers to the vertices, which refer to it
        if captures is not None and captures.undo_effects():
            raise Untraceable("it changes a list, dict or array that outlives the call")
    if captures.guards:
        with source.block("try:"):
            source.add(*(f"if {guard}: return UNFIT" for guard in captures.guards))
        source.add("except (LookupError, ValueError, AttributeError): return UNFIT")
    return result


def record(f: Function, args: Tree, kwargs: Tree, recording: Recording) -> Tree:
    """Call `f` on arguments that hold stand-ins. Returns its result, with vertices as leaves."""

    def call() -> Tree:
        recorder.set(recording)  # in a copy of the context, so there is nothing to undo
        return _result(recording, within(recording, f, *args, **kwargs))

    return quietly(call)


def _result(recording: Recording, tree: Tree) -> Tree:
    kind = type(tree)
    if isinstance(tree, Tracer) or is_input(tree):
        vertex = recording.vertex(tree)
        recording.require_finite(vertex)  # or the plain call may have a warning to give
        return vertex
    if kind in BY_VALUE or issubclass(kind, np.integer | np.bool_):
        return tree
    if issubclass(kind, dict) and not any(isinstance(key, Tracer) for key in tree):
        result = tree.copy()
        for key, entry in tree.items():
            result[key] = _result(recording, entry)
        return result
    if issubclass(kind, list | tuple) and not getattr(tree, "__dict__", None):
        return getattr(kind, "_make", kind)([_result(recording, entry) for entry in tree])
    if is_plain_object(tree):
        return Instance(kind, _result(recording, vars(tree)))
    raise Untraceable(f"it returns a {tree.__class__.__name__}")
