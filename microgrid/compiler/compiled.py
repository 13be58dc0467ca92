"""`mg.compile`: keeps programs for a function, and picks the one that fits each call."""

from __future__ import annotations

import functools
import os
import threading
from collections import defaultdict, deque
from types import FunctionType
from typing import TYPE_CHECKING

from ..arrays.devices import is_number
from ..arrays.values import is_array, is_finite
from ..errors import UnsupportedError
from ..graph.tape import dtype_of
from ..reverse import recorder
from ..sites import here
from ..transforms import trees
from ..transforms.gradients import Function, runners
from ..transforms.trees import Tree
from .captures import Wrapper
from .effects import Effects
from .outcomes import Miss

if TYPE_CHECKING:
    from .program import Program

    Misses = dict[Program, Miss]

MOST_PROGRAMS = 32  # for one function. A call that misses tries them all
# For arrays of one shape: how many programs are fused at once, and how many may run in vain.
MOST_VARIANTS = 4
# Recording costs about as much as this many calls. A function whose recordings keep going stale
# must earn each new one, so that it runs little slower than if it had never been compiled.
CALLS_PER_RECORDING = 200


def compile(f: Function) -> Compiled:
    """The same function, faster: fused loops where Numba is installed, else generated NumPy.

    The answer is always that of `f`. Where a recording cannot stand in for it, as with a random
    draw, `f` runs on each call and only its derivatives are fused. `.source` says which, and why.
    """
    if not callable(f):
        raise UnsupportedError(f"mg.compile needs a function, not {type(f).__name__} ({here()}).")
    return f if isinstance(f, Compiled) else Compiled(f)


class Compiled(Wrapper):
    """A function under `mg.compile`."""

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self.f: Function = f
        self._effects = Effects(f, Compiled)
        self._programs: list[Program] = []  # replaced and never changed, as threads share it
        self._latest: Program | None = None
        self._reason = "it has not been called yet"
        self._credit = MOST_PROGRAMS * CALLS_PER_RECORDING
        self._recorded: deque[object] = deque(maxlen=8 * MOST_PROGRAMS)  # the arrays' shapes
        # One thread records while the others wait. A forked child must not wait for its parent's.
        self._locks: dict[int, threading.RLock] = defaultdict(threading.RLock)

    @property
    def source(self) -> str:
        """The program of the last call, as readable Python."""
        latest = self._latest
        if latest and not latest.plain:
            return latest.source
        return self._effects.source(latest.plain if latest else self._reason)

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        self._credit += 1
        program = self._latest
        result = Miss.UNFIT if program is None else program.run(args, kwargs)
        return self._search(args, kwargs, program, result) if type(result) is Miss else result

    def attempt(self, *args: Tree) -> Tree:
        """The result of the last call's program, or a `Miss`. It neither records nor warns."""
        program = self._latest
        return Miss.UNFIT if program is None or program.plain else program.run(args, {})

    def repeat(self, args: Tree, kwargs: Tree, ceiling: float, count: int, path: bool) -> Tree:
        """For a step of descent, `(params, ...) -> (cost, params)`: up to `count` steps at once.

        Returns the cost before each, the params before and after the last, and with `path` a table
        for each parameter, whose rows are its entries before each step. It stops short of a cost
        that is not below `ceiling`, and returns None if it takes no step.
        """
        program = self._latest
        if program is None or program.repeater is None:
            return None
        return program.repeater(program.run, args, kwargs, ceiling, count, path)

    def _search(self, args: Tree, kwargs: Tree, tried: Program | None, miss: Miss) -> Tree:
        """Try the other programs, then a new one, then the function itself."""
        if recorder.get():  # it is part of a larger function, which is being recorded
            return self.f(*args, **kwargs)
        for runner in runners:  # no program takes their kinds of data
            if (result := runner(self, args, kwargs)) is not NotImplemented:
                self._latest, self._reason = None, "it runs on Dask's chunks, in stages that are"
                return result
        self._effects.forget()
        misses = {tried: miss} if tried else {}
        others = [program for program in self._programs if program is not tried]
        result = self._try(others, args, kwargs, misses)
        if type(result) is not Miss:
            return result
        new = None
        with self._locks[os.getpid()]:
            # Another thread may have just made the program.
            again = [each for each in self._programs if misses.get(each, Miss.UNFIT) is Miss.UNFIT]
            result = self._try([each for each in again if not each.plain], args, kwargs, misses)
            if type(result) is Miss and Miss.NONFINITE not in misses.values():
                new = self._renew(args, kwargs, misses)
            if new and not new.plain:
                result = self._try([new], args, kwargs, misses)
                if misses.get(new) not in (Miss.UNFIT, Miss.STALE):
                    self._keep(new)
        if type(result) is not Miss:
            return result
        nonfinite = [program for program in misses if misses[program] is Miss.NONFINITE]
        self._latest, self._reason = None, "the call raised an error"
        # With its own warnings and errors.
        result = (self.f if nonfinite else self._effects)(*args, **kwargs)
        unfit = next((each.plain for each in misses if each.plain), "no recording fitted the call")
        self._reason = "NaN or inf turned up" if nonfinite else unfit
        if new and new.plain:
            self._keep(new)
        elif nonfinite and not any(each.careful for each in nonfinite) and _is_finite(result):
            # The NaN was in entries that were not selected. Next time, mask those.
            with self._locks[os.getpid()]:
                self._keep(self._record(args, kwargs, careful=True))
        return result

    def _try(self, programs: list[Program], args: Tree, kwargs: Tree, misses: Misses) -> Tree:
        """The result of the first of `programs` to give one. Notes why the others did not."""
        for program in programs:
            result = program.run(args, kwargs)
            if type(result) is not Miss:
                self._latest = program
                return result
            misses[program] = result
        return Miss.UNFIT

    def _renew(self, args: Tree, kwargs: Tree, misses: Misses) -> Program | None:
        """A program for a call that all the others missed."""
        expired = [program for program in misses if misses[program] is Miss.EXPIRED]
        stale = [program for program in misses if misses[program] is Miss.STALE]
        crowded = len(stale) >= MOST_VARIANTS
        dropped = expired + stale if crowded else expired
        self._programs = [program for program in self._programs if program not in dropped]
        if crowded:
            return self._record(args, kwargs, obstacle="its path keeps changing with the numbers")
        if expired and expired[0].on_trial:
            return self._record(args, kwargs, careful=expired[0].careful, proven=True)
        return self._record(args, kwargs)

    def _record(
        self,
        args: Tree,
        kwargs: Tree,
        careful: bool = False,
        proven: bool = False,
        obstacle: str | None = None,
    ) -> Program | None:
        from .program import build

        def worth_fusing(shapes: object) -> bool:
            self._recorded.append(shapes)
            return proven or list(self._recorded).count(shapes) <= MOST_VARIANTS

        if self._credit < CALLS_PER_RECORDING:
            return None
        self._credit = min(self._credit, MOST_PROGRAMS * CALLS_PER_RECORDING) - CALLS_PER_RECORDING
        return build(self._effects, args, kwargs, careful, worth_fusing, obstacle)

    def _keep(self, program: Program | None) -> None:
        if program is not None:
            self._programs = [program, *self._programs[: MOST_PROGRAMS - 1]]
            self._latest = program

    def __get__(self, instance: object, owner: object = None) -> Function:
        return self if instance is None else functools.partial(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        # As a decorator it has taken the function's name, and must be pickled by that.
        scope = getattr(self.f, "__globals__", {})
        name = getattr(self.f, "__qualname__", "")
        return name if scope.get(name) is self else (Compiled, (self.f,))

    def __repr__(self) -> str:
        plain = isinstance(self.f, FunctionType)  # a transform has borrowed its function's name
        return f"compile({self.f.__qualname__ if plain else self.f})"


def _is_finite(result: Tree) -> bool:
    numbers = (leaf for leaf in trees.flatten(result, True) if is_array(leaf) or is_number(leaf))
    return all(
        is_finite(leaf) for leaf in numbers if dtype_of(leaf).kind == "f" and type(leaf) is not int
    )
