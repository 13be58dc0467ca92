"""Functions that take a function and return its derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from . import trees
from .graph.errors import InputError, MicrogridError, UnsupportedError
from .graph.leaves import VARIABLE
from .graph.names import here
from .graph.node import Node, node_at, starting_gradient
from .graph.nonfinite import differentiate, report
from .graph.operands import changed_loan, floating, give_back, holds_chunks
from .graph.vertex import NO_SETTINGS, Handle, Level, Vertex, clock, detach, is_finite

Argnums = int | Sequence[int]
# The compiler's level, while it records a function in this thread.
recorder: ContextVar[Any] = ContextVar("recorder", default=None)
# The outermost transform that is running in this thread.
_outermost: ContextVar[Run] = ContextVar("outermost")


class Transformed:
    """A function made from the user's. It can be pickled, and the compiler can see into it."""

    def __init__(self, run: Callable[..., Any], f: Callable[..., Any], *options: Any) -> None:
        if not callable(f):
            raise UnsupportedError(f"Expected a function, got {type(f).__name__} ({here()}).")
        functools.update_wrapper(self, f, updated=())
        self.run, self.f, self.options = run, f, options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if holds_chunks((args, kwargs)):
            from .compiler import chunks

            return chunks.call(self, self, args, kwargs)
        return self.run(self.f, args, kwargs, *self.options)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"{self.run.__name__.strip('_')}({getattr(self.f, '__name__', self.f)})"


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Transformed:
    """The gradient of `f`, a function with a scalar result, by the arguments at `argnums`.

    Those may be nested dicts, lists and tuples, and the gradient is nested in the same way. With
    `has_aux`, `f` returns `(value, aux)` and this returns `(gradient, aux)`.
    """
    return Transformed(_grad, f, fixed(argnums), has_aux)


def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Transformed:
    """Like `grad`, returning `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    return Transformed(_value_and_grad, f, fixed(argnums), has_aux)


def fixed(argnums: Any) -> int | tuple[int, ...]:
    """`argnums`, checked, in a form that cannot change."""
    many = isinstance(argnums, Sequence)
    if not all(isinstance(each, int | np.integer) for each in (argnums if many else [argnums])):
        raise UnsupportedError(f"argnums is an int or a tuple of ints, not {argnums!r} ({here()}).")
    return tuple(map(int, argnums)) if many else int(argnums)


def _grad(f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Any:
    value, gradient = _value_and_grad(f, args, kwargs, argnums, has_aux)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(f: Any, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool) -> Any:
    with Run(args, argnums) as run:
        result, aux = split_aux(f(*run.args, **kwargs), has_aux)
        root = run.root(result)
        gradients = run.gradients(root, starting_gradient(root.value))
    value = run.plain(root.value)
    gradient = trees.refill(run.chosen, map(run.plain, gradients))
    return ((value, trees.transform(run.plain, aux)) if has_aux else value), gradient


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """The result to differentiate, and what came with it."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UnsupportedError(f"With has_aux, the function must return (value, aux) ({here()}).")
    return result[0], result[1]


def positions(argnums: Argnums, count: int) -> list[int]:
    """`argnums` as a list of positions among `count` arguments."""
    if type(argnums) is int and 0 <= argnums < count:
        return [argnums]
    chosen = [argnums] if isinstance(argnums, int) else list(argnums)
    if chosen and not -count <= min(chosen) <= max(chosen) < count:
        raise InputError(
            f"argnums is {argnums}, and the function was given {count} positional argument(s) "
            f"({here()})."
        )
    chosen = [position % count for position in chosen]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"argnums names an argument twice: {argnums} ({here()}).")
    return chosen


class Run:
    """One call of the user's function on a level of its own, with variables at `argnums`."""

    def __init__(self, args: Sequence[Any], argnums: Argnums) -> None:
        self.level = Level(-next(clock))
        self.variables: list[Vertex] = []
        self.args = list(args)
        self.warned = False
        chosen = positions(argnums, len(args))
        for position in chosen:
            if args[position] is None:
                floating(None, "Differentiation")
            self.args[position] = trees.transform(self._variable, args[position])
        nesting = tuple([args[position] for position in chosen])
        self.chosen = nesting[0] if isinstance(argnums, int) else nesting
        self._quiet = np.errstate(all="ignore")

    def _variable(self, value: Any) -> Node:
        value = floating(value, "Differentiation")
        if isinstance(value, Handle):
            value = node_at(value._vertex)
            if getattr(value._vertex.value, "weak", False):
                name = value.name  # as a variable, a Python float is a float64
                value = value.astype(np.float64)
                value._vertex.label = name
        elif type(value) is np.ndarray:
            value = value.copy(order="K")
        vertex = Vertex(VARIABLE, (), (), NO_SETTINGS, value, self.level, True, None)
        self.variables.append(vertex)
        return node_at(vertex)

    def __enter__(self) -> Run:
        self.level.loans = []
        self._token = _outermost.set(_outermost.get(self))
        self._quiet.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._quiet.__exit__(kind, error, traceback)
        _outermost.reset(self._token)
        self.level.finished = True
        loans = self.level.loans
        give_back(self.level)
        locked = isinstance(error, ValueError) and not isinstance(error, MicrogridError)
        if loans and locked and "read-only" in str(error):
            raise changed_loan(loans[-1][-1]) from error

    def root(self, result: Any) -> Vertex:
        """The vertex on this level for one array that the function returned."""
        if not isinstance(result, Node):
            if isinstance(result, tuple | dict):
                raise UnsupportedError(
                    f"The function returned a {type(result).__name__}, not one value ({here()}). "
                    "Pass has_aux=True to return more beside it."
                )
            result = floating(result, "The function's result")
        while isinstance(result, Handle) and result._vertex.level.finished:
            result = result._vertex.value
        if isinstance(result, Handle) and result._vertex.level is self.level:
            return result._vertex
        if isinstance(result, Handle) and result._vertex.level.depth > self.level.depth:
            raise UnsupportedError(f"The result is a node of another running mg.grad ({here()}).")
        result = floating(result, "The function's result")
        return Vertex(VARIABLE, (), (), NO_SETTINGS, result, self.level, False, here())

    def gradients(self, root: Vertex, seed: Any, warn: bool = True) -> list[Any]:
        """The gradient of each variable."""
        recording = recorder.get()
        found, finite = differentiate(root, seed, keep_all=recording is not None)
        if recording is not None:  # it leaves the warning to a plain call
            recording.note(root, found, warn)
        elif warn and not (finite and is_finite(root.value)):
            self._warn(root, seed)
        return [
            found[vertex] if vertex in found else np.zeros_like(detach(vertex.value))
            for vertex in self.variables
        ]

    def review(self, root: Vertex, seed: Any, derivatives: Any) -> None:
        """Warn, as `gradients` does, about derivatives of `root` that were found another way."""
        recording = recorder.get()
        if recording is not None:
            recording.note(root, {}, True)
            recording.require_finite(recording.vertex(detach(derivatives)))
        elif not (is_finite(derivatives) and is_finite(root.value)):
            self._warn(root, seed)

    def _warn(self, root: Vertex, seed: Any) -> None:
        """Nested transforms give one warning, from the first to meet the trouble."""
        outermost = _outermost.get(self)
        if not outermost.warned:
            outermost.warned = True
            report(root, seed)

    @staticmethod
    def plain(value: Any) -> Any:
        """A result for the caller: an array of its own, or a node if they are differentiating."""
        while isinstance(value, Node):
            vertex = value._vertex
            if not vertex.level.finished and (vertex.active or vertex.level.depth != 0):
                return node_at(vertex)
            value = vertex.value
        if type(value) is float:
            return np.float64(value)
        if type(value) is not np.ndarray:
            return value
        if value.dtype == object and any(isinstance(entry, Handle) for entry in value.flat):
            return Run.plain(floating(value, "A result"))
        return value.copy() if value.ndim else value[()]
