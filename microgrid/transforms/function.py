"""What a transform returns: a function made from the user's, and the checks of its options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ..graph.errors import InputError, UnsupportedError
from ..origins.sites import here, is_library

Function = Callable[..., Any]
Argnums = int | Sequence[int]

# A layer that runs functions on its own kind of data, as on Dask's arrays, adds itself here. Each
# is called with `(function, args, kwargs)`, and gives NotImplemented to leave the call alone.
runners: list[Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = []


class Transformed:
    """A function made from the user's. It can be pickled, and the compiler can see into it."""

    def __init__(self, run: Function, f: Function, *options: object) -> None:
        require_function(f)
        functools.update_wrapper(self, f, updated=())
        self.run, self.f, self.options = run, f, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for runner in runners:
            if (result := runner(self, args, kwargs)) is not NotImplemented:
                return result
        return self.run(self.f, args, kwargs, *self.options)

    def __get__(self, instance: object, owner: object = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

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
