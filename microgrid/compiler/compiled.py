"""`mg.compile`: keeps programs for a function, and picks the one that fits each call."""

from __future__ import annotations

import functools
import os
import threading
from collections import defaultdict
from types import FunctionType

import numpy as np

from ..arrays.devices import is_number
from ..arrays.values import concrete, is_array
from ..errors import NonFiniteWarning, UnsupportedError
from ..reverse import recorder
from ..sites import here, warn
from ..transforms import trees
from ..transforms.gradients import Function, runners
from ..transforms.trees import Tree
from . import program as programs
from .captures import Wrapper
from .effects import Effects
from .outcomes import Miss
from .policy import Policy, State
from .program import Program
from .recording import Care

Misses = dict[Program, Miss]

MOST_PROGRAMS = 32  # for one function
MOST_PATHS = 4  # programs for the same arguments. Each may run to its end before it misses
RETRY_CALLS = 1000  # after which what could not be recorded is tried again
# Microseconds of plain calls with NaN or inf, after which a program gives such results itself.
LONG_EXPLANATION = 500
SEARCH = 12  # microseconds that it takes to find that no program fits

_WAITING = "its shapes, settings or branches keep changing, and to record each would cost more"


def compile(f: Function) -> Compiled:
    """The same function, faster: fused loops where llvmlite is installed, else generated NumPy.

    The answer is always that of `f`. Where a recording cannot stand in for it, as with a random
    draw, `f` runs on each call and only its derivatives are fused. `.source` says which, and why.
    """
    if not callable(f):
        raise UnsupportedError(f"mg.compile needs a function, not {type(f).__name__} ({here()}).")
    return f if isinstance(f, Compiled) else Compiled(f)


class Compiled(Wrapper):
    """A function under `mg.compile`."""

    def __init__(self, f: Function, policy: Policy | None = None) -> None:
        functools.update_wrapper(self, f, updated=())
        self.f: Function = f
        self._policy = policy or Policy()
        self._effects = Effects(f, self._policy, Compiled)
        self._programs: list[Program] = []  # replaced and never changed, as threads share it
        self._latest: Program | None = None  # the one that served the last call, if any did
        self._reason = "it has not been called yet"  # why none did
        self._obstacle = ""  # why the latest recording failed, if it did
        # One thread records while the others wait. A forked child must not wait for its parent's.
        self._locks: dict[int, threading.RLock] = defaultdict(threading.RLock)

    @property
    def source(self) -> str:
        """The program of the last call, as readable Python."""
        return latest.source if (latest := self._latest) else self._effects.source(self._reason)

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        program = self._latest
        if program is None or program.on_trial:
            return self._search(args, kwargs, {})
        result = program.run(args, kwargs)
        if type(result) is Miss:
            return self._search(args, kwargs, {program: result})
        self._policy.balance += program.saving
        program.calls += 1
        return result

    def attempt(self, *args: Tree) -> Tree:
        """The result of the last call's program, or a `Miss`. It neither records nor warns."""
        program = self._latest
        if program is None or program.on_trial:
            return Miss.UNFIT
        self._policy.balance += program.saving
        return program.run(args, {})

    def repeat(self, args: Tree, kwargs: Tree, ceiling: float, count: int, path: bool) -> Tree:
        """For a step of descent, `(params, ...) -> (cost, params)`: up to `count` steps at once.

        Returns a `Burst`, or None if it takes no step. It stops short of a cost that is not below
        `ceiling`.
        """
        program = self._latest
        if program is None or program.repeater is None:
            return None
        burst = program.repeater(program.run, args, kwargs, ceiling, count, path)
        self._policy.balance += program.saving * len(burst.costs) if burst else 0
        return burst

    def _search(self, args: Tree, kwargs: Tree, misses: Misses) -> Tree:
        """Try the other programs, then a new one, then the function itself."""
        if recorder.get():  # it is part of a larger function, which is being recorded
            return self.f(*args, **kwargs)
        self._latest = None
        self._effects.forget()
        for runner in runners:  # no program takes their kinds of data
            if (result := runner(self, args, kwargs)) is not NotImplemented:
                self._reason = "it ran on Dask's chunks, where each stage is compiled by itself"
                return result
        policy, new = self._policy, None
        state = policy.state(args)
        if state is State.RESTING:
            policy.ran_plainly()
            self._reason = self._obstacle or _WAITING
            return self.f(*args, **kwargs)
        result = self._try(self._programs, args, kwargs, misses)
        wanted = type(result) is Miss and state is State.RECORDING and _call_for_recording(misses)
        if wanted and policy.records(self._unused()):
            with self._locks[os.getpid()]:
                result = self._try(self._programs, args, kwargs, misses)  # another thread's
                if type(result) is Miss and _call_for_recording(misses):
                    new = self._record(args, kwargs, Care.NONE)
                    result = self._try([new], args, kwargs, misses)
                    stale = [each for each in misses if misses[each] is Miss.STALE]
                    if new not in misses or misses[new] is Miss.NONFINITE:
                        self._keep(new, stale[MOST_PATHS - 1 :])
        policy.balance -= sum(each.waste(miss) for each, miss in misses.items())
        if type(result) is not Miss:
            return result
        policy.balance -= SEARCH
        for program, miss in misses.items():
            if miss is Miss.NONFINITE:
                return self._not_finite(program, args, kwargs)
        self._reason = "the call raised an error"
        result = self._effects.call(args, kwargs, retry=bool(new and new.obstacle))
        obstacles = (each.obstacle for each in misses if misses[each] is Miss.UNTRACEABLE)
        self._reason = next(obstacles, _WAITING)
        if new and new.obstacle:  # it is kept only now, when the obstacle was not the user's error
            self._keep(new, [])
        return result

    def _try(self, these: list[Program], args: Tree, kwargs: Tree, misses: Misses) -> Tree:
        """The result of the first of `these` to give one. Notes why the others did not."""
        for program in [each for each in these if each not in misses]:
            result = program.run(args, kwargs)
            if type(result) is not Miss:
                self._latest = program
                self._policy.balance += program.saving
                program.calls += 1
                if program.on_trial and program.calls > 1:
                    self._promote(program, args, kwargs)
                return result
            misses[program] = result
            if result is Miss.UNTRACEABLE:
                program.calls += 1
                if program.calls < RETRY_CALLS:
                    break
                self._programs = [each for each in self._programs if each is not program]
        return Miss.UNFIT

    def _promote(self, program: Program, args: Tree, kwargs: Tree) -> None:
        """Fuse a program that has been running as NumPy, if the policy now allows."""
        free = not self._policy.has_kernel
        if free or self._policy.fuses(program.cost, self._unused()):
            with self._locks[os.getpid()]:
                if program in self._programs:
                    fused = self._record(args, kwargs, program.care, free)
                    fused.calls = program.calls
                    self._keep(fused, [program])

    def _not_finite(self, program: Program, args: Tree, kwargs: Tree) -> Tree:
        """The result of a call in which `program` met NaN or inf."""
        self._latest, self._reason = None, "NaN or inf turned up"
        tolerant = None if "raise" in np.geterr().values() else program.tolerant
        if tolerant and type(found := tolerant.run(args, kwargs)) is not Miss:
            self._latest, (result, flag) = program, found
            if flag != 0:
                advice = "To find where NaN or inf began this time, call the function uncompiled"
                warn(NonFiniteWarning(f"The result is not finite ({here()}). {advice}."))
            return result
        result = self.f(*args, **kwargs)  # with its own warnings and errors
        program.explained += program.cost.plain
        with self._locks[os.getpid()]:
            if program.care is Care.NONE and all(np.isfinite(x).all() for x in _numbers(result)):
                # The NaN was in entries that were not selected. From now on, mask those.
                free = program.fused and not program.calls  # it replaces a kernel of no use
                self._keep(self._record(args, kwargs, Care.MASKING, free), [program])
            elif program.explained > LONG_EXPLANATION:
                program.explained = -np.inf  # there is only one try
                free = program.cost.plain > LONG_EXPLANATION  # as each explanation is far longer
                tolerant = self._record(args, kwargs, Care.TOLERANT, free)
                found = tolerant.run(args, kwargs)
                if type(found) is not Miss and _agree(found[0], result):
                    program.tolerant = tolerant
        return result

    def _record(self, args: Tree, kwargs: Tree, care: Care, free: bool = False) -> Program:
        """A new program, which is fused if that is `free` or the policy can pay for it."""
        policy, unused = self._policy, self._unused()
        program = programs.build(
            self.f, args, kwargs, care, lambda x: policy.fuses(x, unused) or free
        )
        policy.recorded(program.cost, program.fused, unused, free)
        self._obstacle = program.obstacle
        return program

    def _unused(self) -> int:
        return sum(each.calls <= 1 for each in self._programs)

    def _keep(self, program: Program, dropped: list[Program]) -> None:
        kept = [each for each in self._programs if each not in dropped]
        self._programs = [program, *kept[: MOST_PROGRAMS - 1]]
        self._latest = None if program.obstacle else program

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


def _call_for_recording(misses: Misses) -> bool:
    """Whether a new program might serve a call that these have missed."""
    return all(miss is Miss.UNFIT or miss is Miss.STALE for miss in misses.values())


def _numbers(result: Tree) -> list[np.ndarray]:
    leaves = trees.flatten(result, objects=True)
    return [np.asarray(concrete(x), float) for x in leaves if is_array(x) or is_number(x)]


def _agree(one: Tree, other: Tree) -> bool:
    """Whether two results have NaN and inf in the same places, and are close elsewhere."""
    pairs = zip(_numbers(one), _numbers(other), strict=True)
    return all(np.allclose(x, y, rtol=1e-3, equal_nan=True) for x, y in pairs)
