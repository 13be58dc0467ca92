"""`mg.compile`: keeps programs for a function, and picks the one that fits each call."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import trees
from ..graph.errors import UnsupportedError
from ..graph.names import here

if TYPE_CHECKING:
    from .program import Program

MOST_PROGRAMS = 32
# Recording costs about as much as this many calls. A function whose recordings keep going stale
# must earn each new one, so that it runs little slower than if it had never been compiled.
CALLS_PER_RECORDING = 200


class Miss(enum.Enum):
    """Why a program gave no answer."""

    STALE = 1  # it was recorded for other arguments, state or branches
    NONFINITE = 2  # a gradient came out as NaN or inf


class Untraceable(BaseException):
    """The function must run as it is. Not an Exception, so that the user's code cannot catch it."""


def compile(f: Callable[..., Any]) -> Compiled:
    """The same function, faster: fused loops where Numba is installed, else generated NumPy.

    The answer is always that of `f`. Where that cannot be guaranteed of a recording, as with a
    random draw, `f` itself runs, and `.source` says why.
    """
    if not callable(f):
        raise UnsupportedError(f"mg.compile needs a function, not {type(f).__name__} ({here()}).")
    return f if isinstance(f, Compiled) else Compiled(f)


class Compiled:
    """A function under `mg.compile`."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self.f = f
        self._programs: list[Program] = []
        self._latest: Program | None = None
        self._reason = "It has not been called yet."
        self._credit = MOST_PROGRAMS * CALLS_PER_RECORDING

    @property
    def source(self) -> str:
        """The program of the last call, as readable Python."""
        return self._latest.source if self._latest else f"# Not compiled. {self._reason}\n"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._credit += 1
        program = self._latest
        result = Miss.STALE if program is None else program.run(args, kwargs)
        return self._search(args, kwargs, program, result) if type(result) is Miss else result

    def _search(self, args: Any, kwargs: Any, tried: Program | None, miss: Miss) -> Any:
        """Try the other programs, then a new one, then the function itself."""
        nonfinite = [tried] if tried and miss is Miss.NONFINITE else []
        for program in self._programs:
            result = Miss.STALE if program is tried else program.run(args, kwargs)
            if type(result) is not Miss:
                self._latest = program
                return result
            if result is Miss.NONFINITE:
                nonfinite.append(program)
        if not nonfinite and (new := self._record(args, kwargs, careful=False)):
            result = new.run(args, kwargs)
            if type(result) is not Miss:
                return self._keep(new, result)
            self._keep(new, None)
            nonfinite += [new] * (result is Miss.NONFINITE)
        self._latest = None
        self._reason = "NaN or inf turned up." if nonfinite else "Its recordings keep going stale."
        result = self.f(*args, **kwargs)  # with its own warnings and errors
        if nonfinite and not any(each.careful for each in nonfinite) and _is_finite(result):
            # The NaN was in entries that were not selected. Next time, mask those.
            return self._keep(self._record(args, kwargs, careful=True), result)
        return result

    def _record(self, args: Any, kwargs: Any, careful: bool) -> Program | None:
        from .program import build

        if self._credit < CALLS_PER_RECORDING:
            return None
        self._credit = min(self._credit, MOST_PROGRAMS * CALLS_PER_RECORDING) - CALLS_PER_RECORDING
        return build(self.f, args, kwargs, careful)

    def _keep(self, program: Program | None, result: Any) -> Any:
        if program is not None:
            self._programs = [program, *self._programs[: MOST_PROGRAMS - 1]]
            self._latest = program
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, and must be pickled by that.
        scope = getattr(self.f, "__globals__", {})
        name = getattr(self.f, "__qualname__", "")
        return name if scope.get(name) is self else (Compiled, (self.f,))

    def __repr__(self) -> str:
        return f"compile({getattr(self.f, '__qualname__', None) or self.f})"


def _is_finite(result: Any) -> bool:
    numbers = (leaf for leaf in trees.flatten(result) if isinstance(leaf, np.ndarray | np.floating))
    return all(np.isfinite(leaf).all() for leaf in numbers)
