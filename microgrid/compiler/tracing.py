"""One call of a function on proxies, and the guards under which its recording holds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays.dispatch import within
from ..graph.tape import Tracer, quietly
from ..reverse import recorder
from ..transforms import trees
from ..transforms.gradients import Function
from ..transforms.trees import Tree
from .arguments import BY_VALUE, Arguments, is_input, is_plain_object
from .captures import Captures
from .conversions import CONVERSIONS, letting_data_through
from .outcomes import Miss, Untraceable
from .recording import Care, Recording
from .source import Source

MOST_COMPARED = 1 << 20  # bytes. Larger captured arrays are inputs, which need no comparing


class TooGeneral(Untraceable):
    """A recording has failed, perhaps only because integers or captured arrays were inputs."""


class Instance(NamedTuple):
    """An object in a result."""

    kind: type
    attributes: dict[str, Tree]


def new_source() -> Source:
    """The source for a `def program(args, kwargs)`, which may return a `Miss` by its name."""
    source = Source(("program", "args", "kwargs", "np", "status", "work", *Miss.__members__))
    source.scope.update(Miss.__members__, np=np)
    return source


def trace(
    f: Function, args: Tree, kwargs: Tree, recording: Recording, source: Source, general: bool
) -> Tree:
    """Record `f`, and write its guards into `source`. Returns its result, with vertices as leaves.

    If `general`, integers are inputs, and so are the captured arrays that those may index. Raises
    `Untraceable` if the recording cannot stand in for `f`, or `TooGeneral` if a less general may.
    """
    arguments, captures, widened = Arguments(source, recording, general), None, False
    try:
        args, kwargs = arguments.take(f, args, kwargs)
        captures = Captures({"f": f, **arguments.others}, arguments.classes, source)
        if arguments.held and any(map(callable, arguments.others.values())):
            stored = Captures(arguments.others, {}, Source())
            bases = (id(array.base) for array in stored.arrays.values())
            if not arguments.held.keys().isdisjoint([*stored.seen, *bases]):
                raise Untraceable("its arguments hold a function that refers back to them")
        constants = captures.arrays.values()
        large = sum(each.nbytes for each in constants) > MOST_COMPARED
        widened = general and (arguments.has_integers or large)
        if widened and constants:
            f = letting_data_through(f, {}, arguments.capture)
            # An array that the copy can still reach as itself is still a constant.
            roots = {"f": f, **arguments.others}
            still = Captures(roots, arguments.classes, Source(), arguments.captured).arrays
            constants = {at: each for at, each in captures.arrays.items() if at in still}.values()
        elif not captures.names.isdisjoint(CONVERSIONS):
            f = letting_data_through(f, {}, None)
        for array in constants:
            captures.freeze(array)
        result = record(f, args, kwargs, recording)
        arguments.refuse_overlaps()
        if arguments.changed():
            raise Untraceable("it changes its arguments")
    except (Exception, Untraceable) as error:  # if it is the function's, the plain call raises it
        known = isinstance(error, Untraceable)
        reason = str(error) if known else f"recording it raised {type(error).__name__}: {error}"
        raise (TooGeneral if widened else Untraceable)(reason) from error
    finally:
        recording.close()
        arguments.close()
        if captures is not None and captures.undo_effects():
            raise Untraceable("it changes a list, dict or array that outlives the call")
    if captures.guards:
        with source.block("try:"):
            source.add(*(f"if {guard}: return UNFIT" for guard in captures.guards))
        source.add("except (LookupError, ValueError, AttributeError): return UNFIT")
    return result


def record(f: Function, args: Tree, kwargs: Tree, recording: Recording) -> Tree:
    """Call `f` on arguments that hold proxies. Returns its result, with vertices as leaves."""

    def call() -> Tree:
        recorder.set(recording)  # in a copy of the context, so there is nothing to undo
        result = within(recording, f, *args, **kwargs)
        tolerant = recording.care is Care.TOLERANT
        return _result(recording, (result, recording.flag) if tolerant else result)

    return quietly(call)


def _result(recording: Recording, tree: Tree) -> Tree:
    kind = type(tree)
    if isinstance(tree, Tracer) or is_input(tree):
        vertex = recording.vertex(tree)
        if recording.care is not Care.TOLERANT:
            recording.check_finite(vertex)  # or the plain call may have a warning to give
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
        if any(len(paths) > 1 for paths, _ in trees.tied_leaves(tree)):
            raise Untraceable("it returns an object that holds an array twice")
        return Instance(kind, _result(recording, vars(tree)))
    raise Untraceable(f"it returns a {tree.__class__.__name__}, which a program cannot make")
