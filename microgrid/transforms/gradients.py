"""`grad`, and the call of the user's function on a tape, which the other transforms share."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy import ndarray

from ..arrays.advice import annotate
from ..arrays.devices import is_on_device, namespace, settle, unchecked
from ..arrays.dispatch import running
from ..arrays.labelled import Labelled, is_labelled, node_under, with_labels
from ..arrays.node import Node, starting_gradient
from ..arrays.operands import NUMBERS, clean, floating, holds_chunks
from ..arrays.values import detach, is_array, is_finite, is_weak, level_of
from ..errors import InputError, UnsupportedError, refusals
from ..graph.backward import ancestors, differentiate
from ..graph.forms import ALWAYS_GENERAL, FLOAT64
from ..graph.operation import CONSTANT, VARIABLE, Array, Operand
from ..graph.tape import Result, Tracer, Vertex, dtype_of, node_at, quietly, shape_of, vertex_of
from ..notes import name_of
from ..reverse import TRANSITIONS, Reverse, outermost, recorder
from ..sites import here, locate
from ..ties.replay import Copies, across_ties
from . import trees
from .fallbacks import check_fallbacks
from .trees import Tree

Function = Callable[..., Any]
Argnums = int | Sequence[int]
_PLAIN = NUMBERS | {ndarray}  # arguments with nothing nested in them

# A layer that runs functions on its own kind of data, as on Dask's arrays, adds itself here. Each
# is called with `(function, args, kwargs)`, and gives NotImplemented to leave the call alone. They
# are not asked about plain arrays and numbers, unless something has set `interceptor`.
interceptor: ContextVar[Any] = ContextVar("interceptor", default=None)
runners: list[Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = []


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The gradient of `f`, a function with a scalar result, by the arguments at `argnums`.

    Those may be nested dicts, lists, tuples, dataclasses and plain objects, and the gradient is
    nested in the same way, with None for an object's integers. With `has_aux`, `f` returns
    `(value, aux)` and this returns `(gradient, aux)`.
    """
    return Transformed(_grad, f, checked_argnums(argnums), has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """Like `grad`, returning `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return Transformed(_value_and_grad, f, checked_argnums(argnums), has_aux)


def _grad(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    value, gradient = _value_and_grad(f, args, kwargs, argnums, has_aux)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Tree:
    with Run(args, argnums, []) as run:
        result, aux = split_aux(call_user(f, run.args, kwargs), has_aux)
        root = run.root(result)
        gradient = run.like_arguments(run.gradients(root, starting_gradient(root.value)))
        value = run.plain(root.value)
        return ((value, trees.transform(run.plain, aux)) if has_aux else value), gradient


def call_user(f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`f(*args, **kwargs)`. The outermost transform also looks into any refusal that `f` caught."""
    if refusals.get() is not None:
        return f(*args, **kwargs)
    made: list[Exception] = []
    refusals.set(made)
    result = f(*args, **kwargs)
    if made and not holds_chunks(result):  # Dask tries calls out, and has no numbers to compare
        check_fallbacks(f, args, kwargs, result, made)
    return result


def on_new_level(body: Callable[[Run], Result], args: Sequence[Any], argnums: Argnums) -> Result:
    """`body(run)`, for a run with variables at `argnums`, outside any `Transformed` function."""

    def call() -> Result:
        with Run(args, argnums, []) as run:
            return body(run)

    return quietly(call)


class Run:
    """The user's arguments with variables at `argnums`, and the level that those are on."""

    def __init__(
        self, args: Sequence[Any], argnums: Argnums, vertices: list[Vertex] | None = None
    ) -> None:
        self.level = Reverse(TRANSITIONS, vertices)
        if recorder.get():  # only generated code needs the names of what a transform computes
            self.level.locate = locate
        self.vertices = vertices  # all of the level's, oldest first
        self.variables: list[Vertex] = []
        self.args = list(args)
        chosen = []
        for position in positions(argnums, len(args)):
            given = args[position]
            chosen.append(given)
            if type(given) in _PLAIN or given is None:  # and None is refused
                self.args[position] = self._variable(given)
            else:
                self.args[position] = trees.transform(self._variable, given, objects=True)
        self.chosen, self.argnums = chosen, argnums

    def _variable(self, given: Any) -> Array:
        value: Operand
        if type(given) is ndarray and given.dtype is FLOAT64 and given.ndim:
            value = given.copy("K")
        else:
            value = given if type(given) is float else _as_variable(given)
        node = self.level.leaf(VARIABLE, value)
        self.variables.append(node._vertex)
        if type(given) not in _PLAIN and is_labelled(given):
            return Labelled(node, tuple(given.axes))
        return node

    def __enter__(self) -> Run:
        """Enter only under `quietly`, whose context is a copy. So none of this needs undoing."""
        running.set(self.level)
        outermost.set(outermost.get(self.level))
        unchecked.set([])
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # From here on, an operation on a node that the user has kept is computed on its value.
        level = self.level
        level.finished, level.depth, level.transitions = True, math.inf, ALWAYS_GENERAL
        vertices, level.vertices = level.vertices or [], None
        for vertex in vertices:  # so that such a node does not keep the graph alive
            vertex.inputs = vertex.operands = ()
        if isinstance(error, TypeError | ValueError):
            annotate(error)
        elif error is None and unchecked.get():
            settle()

    def root(self, result: Any) -> Vertex:
        """The vertex on this level for one array that the function returned."""
        if isinstance(result, Tracer) and (root := vertex_of(result)).level is self.level:
            return root
        if type(result) is not Labelled and isinstance(result, tuple | dict):
            raise UnsupportedError(
                f"The function returned a {type(result).__name__}, not one value ({here()}). "
                "Pass has_aux=True to return more beside it."
            )
        result = _unwrapped(clean(result, "The function's result"))
        if isinstance(result, Tracer) and level_of(result) is self.level:
            return vertex_of(result)
        if isinstance(result, Tracer) and level_of(result).depth > self.level.depth:
            raise UnsupportedError(f"The result is a node of another running mg.grad ({here()}).")
        return vertex_of(
            self.level.leaf(CONSTANT, floating(result, "The function's result"), here())
        )

    def newest_first(self, root: Vertex) -> list[Vertex]:
        """The vertices under `root`, and perhaps others."""
        return ancestors([root]) if self.vertices is None else self.vertices[::-1]

    def gradients(self, root: Vertex, seed: Operand) -> list[Operand]:
        """The gradient of each variable."""
        found = differentiate(self.level, root, seed, self.newest_first(root))
        return [found[v] if v in found else np.zeros_like(detach(v.value)) for v in self.variables]

    def like_arguments(self, values: Iterable[Operand]) -> Tree:
        """Results for the caller, one for each variable."""
        results = tuple(map(self.plain, values))
        if not _PLAIN.issuperset(map(type, self.chosen)):
            rest = iter(results)  # an argument at a time, as each has ties of its own
            results = tuple(trees.refill(x, rest, True, derivative=True) for x in self.chosen)
        return results[0] if type(self.argnums) is int else results

    def derivatives(self, root: Vertex, take: Callable[[Vertex, list[Vertex]], Array]) -> Array:
        """`take(root, variables)`, such as a Jacobian, with the same care as `gradients` takes."""

        def again(copies: Copies) -> list[Operand]:
            return [take(copies[root], [copies.get(each, each) for each in self.variables])]

        vertices, recording = self.newest_first(root), recorder.get()
        (found,) = across_ties(root, vertices, [take(root, self.variables)], again)
        if recording is not None:
            recording.note(root, {}, True)
            recording.require_finite(found)
        elif not (is_finite(found) and is_finite(root.value)):
            self.level.warn(root, filled(root.value, 1))
        return found

    def plain(self, value: Any) -> Any:
        """A result for the caller: an array of its own, or a node if they are differentiating."""
        if type(value) is float:
            return np.float64(value)
        if type(value) is ndarray and not value.dtype.hasobject:
            return value.copy() if value.ndim else value[()]
        if isinstance(value, Node):
            vertex, level = vertex_of(value), level_of(value)
            ended = level is self.level or level.finished or (level.by_hand and not vertex.active)
            return self.plain(vertex.value) if ended else node_at(vertex)
        if (node := node_under(value)) is not None:
            return with_labels(self.plain(node), tuple(value.axes))
        if type(value) is ndarray and any(isinstance(entry, Tracer) for entry in value.flat):
            return self.plain(floating(value, "A result"))
        return value.copy() if type(value) is ndarray or is_on_device(value) else value


def filled(value: Operand, number: int) -> Array:
    """An array of the shape and dtype of `value`, and on its device."""
    return namespace(value).full(shape_of(value), number, dtype_of(value))[()]


def _as_variable(given: Any) -> Operand:
    """An argument as floats that nothing else holds."""
    value = floating(given, "Differentiation")
    if is_weak(value):  # as a variable, a Python float is a float64
        name, value = name_of(vertex_of(value)), value.astype(np.float64)
        vertex_of(value).label = name
    value = floating(_unwrapped(value), "Differentiation")
    return value.copy("K") if is_array(value) else value


def _unwrapped(value: Array) -> Operand:
    """A node as a tracer of its own, or its value if its transform has ended."""
    while isinstance(value, Tracer) and level_of(value).finished:
        value = vertex_of(value).value
    return node_at(vertex_of(value)) if isinstance(value, Tracer) else value


class Transformed:
    """A function made from the user's. It can be pickled, and the compiler can see into it."""

    def __init__(self, run: Function, f: Function, *options: object) -> None:
        require_function(f)
        functools.update_wrapper(self, f, updated=())
        self.run, self.f, self.options = run, f, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not _PLAIN.issuperset(map(type, args)) or interceptor.get():
            for runner in runners:
                if (result := runner(self, args, kwargs)) is not NotImplemented:
                    return result
        return quietly(self.run, self.f, args, kwargs, *self.options)

    def __get__(self, instance: object, owner: object = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> tuple[Function, tuple[object, ...]]:
        """By the public name of its transform, as in `mg.grad(f, 0, False)`, if that has one."""
        public = getattr(sys.modules["microgrid"], self.run.__name__.strip("_"), None)
        return public or functools.partial(Transformed, self.run), (self.f, *self.options)

    def __repr__(self) -> str:
        return f"{self.run.__name__.strip('_')}({getattr(self.f, '__name__', self.f)})"


def require_function(f: object) -> None:
    """Raise unless `f` can be called."""
    if not callable(f):
        raise UnsupportedError(f"Expected a function, got {type(f).__name__} ({here()}).")


def checked_argnums(argnums: Any) -> int | tuple[int, ...]:
    """`argnums`, checked, in a form that cannot change."""
    many = isinstance(argnums, Sequence)
    if not all(isinstance(each, int | np.integer) for each in (argnums if many else [argnums])):
        raise UnsupportedError(f"argnums is an int or a tuple of ints, not {argnums!r} ({here()}).")
    return tuple(map(int, argnums)) if many else int(argnums)


def positions(argnums: Argnums, count: int) -> list[int]:
    """`argnums` as a list of positions among `count` arguments."""
    chosen = []
    for position in (argnums,) if isinstance(argnums, int) else argnums:
        if not -count <= position < count:
            raise InputError(
                f"argnums is {argnums}, and the function was given {count} positional argument(s) "
                f"({here()})."
            )
        if position % count in chosen:
            raise InputError(f"argnums names an argument twice: {argnums} ({here()}).")
        chosen.append(position % count)
    return chosen


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """The result to differentiate, and what came with it."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UnsupportedError(f"With has_aux, the function must return (value, aux) ({here()}).")
    return result[0], result[1]
