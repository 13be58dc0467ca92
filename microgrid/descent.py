"""Gradient descent, with the cost, its gradient and the update compiled into one call."""

from __future__ import annotations

import array
import functools
import math
import numbers
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import objective
from .arrays.devices import namespace
from .arrays.labelled import is_labelled
from .arrays.operands import holds_chunks
from .arrays.values import concrete, is_array, is_finite
from .arrays.writes import own
from .compiler import Compiled, compile
from .errors import DivergenceError, InputError, NonFiniteWarning, UnsupportedError
from .graph.operation import Array, Operand
from .graph.tape import quietly, shape_of
from .objective import SAME_COST
from .show import plots
from .sites import here, warn
from .transforms import trees
from .transforms.gradients import (
    Function,
    Transformed,
    on_new_level,
    require_function,
    value_and_grad,
)
from .transforms.hosting import device_of, moved_to
from .transforms.linear import flatten
from .transforms.tracing import parameters
from .transforms.trees import Path, Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLOW_UP = 1e10  # a cost this many times the first (or 1, if that is more) has diverged
LEAST_RISE = 1e-9  # a cost that starts at 0 may rise this much by rounding alone
NOISY_COSTS = 32  # with batches, this many costs at each end of a run are compared
FEWEST_NOISY_COSTS = 8  # in a shorter run, noise could pass for a rise
MOST_INSPECTED = 10**6  # entries of data. An eager step copies them, and a compiled one does not
QUIET_SECONDS = 1  # a run shows its progress once it has lasted this long

# A burst is a run of steps in compiled code, with no return to Python between them.
BURST_SECONDS = 0.03  # one lasts about this long, and then Ctrl-C is heard
SHORTEST_BURST = 16  # steps. Fewer do not repay setting one up
BURST_PAUSE = 128  # steps before another try, after a burst that did not repay it

_CLOCK_TICK = time.get_clock_info("perf_counter").resolution
_LIKELY_CAUSE = (
    "The likely cause is the learning rate or the features' scale: "
    "try a learning rate below {learning_rate:g}, or standardise the features."
)


@dataclass(frozen=True, eq=False)
class Descent:
    """Where descent ended: `params`, nested as they were given, and the cost before each step."""

    params: Tree
    costs: np.ndarray
    _trail: _Trail | None = field(default=None, kw_only=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the learning curve, on `ax` or in a new figure, and return the Axes."""
        return plots.learning_curve(self.costs, ax)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """For params that are two numbers: plot the path over contours of the cost on all the data.

        It runs from a circle to a star. Returns the Axes, which is `ax` or that of a new figure.
        """
        if self._trail is None and (count := flatten(self.params)[0].size) != 2:
            raise InputError(
                f"plot_path needs exactly two numbers in params, and there are {count} ({here()}). "
                "For the learning curve, call .plot()."
            )
        if (trail := self._trail) is None:
            raise InputError(
                f"plot_path needs the cost function and its data, which a pickled or copied result "
                f"leaves behind ({here()}). Call it on what gradient_descent returned."
            )
        return trail.plot(self.costs, ax)

    def __reduce__(self) -> tuple[type, tuple[Tree, np.ndarray]]:
        return Descent, (self.params, self.costs)

    def __repr__(self) -> str:
        brief = trees.transform(_brief, self.params, trees.is_table)
        params = quietly(np.printoptions(precision=6, legacy="1.25")(repr), brief)
        cost = f", cost={self.costs[0]:.6g} -> {self.costs[-1]:.6g}" if len(self.costs) else ""
        return " ".join(f"Descent(steps={len(self.costs)}{cost}, params={params})".split())


def gradient_descent(
    f: Function,
    params: Tree,
    *data: Tree,
    learning_rate: float,
    steps: int,
    learn: Collection[object] | None = None,
    batch_size: int | None = None,
    axis: int | None = None,
    seed: int | np.random.Generator | None = None,
) -> Descent:
    """Minimise `f(params, *data)` by `steps` updates of `params -= learning_rate * gradient`.

    `params` may be nested dicts, lists, tuples, dataclasses and plain objects. `learn` names the
    attributes or keys to learn, and all else is kept. Lists of numbers reach `f` as arrays, and
    pandas objects keep their labels. Ctrl-C returns the steps done so far. A cost that blows up
    raises `DivergenceError`.

    With `batch_size`, each step sees that many examples, taken along `axis` (by default the last)
    of every array in `data`, and its cost is theirs. They are shuffled each epoch by `seed`, which
    is 0 if not given.
    """
    learning_rate = checked_number(learning_rate, "learning_rate")
    steps = int(checked_number(steps, "steps", whole=True))
    run = _Run(f, params, data, learn, learning_rate)
    if batch_size is not None:
        size = int(checked_number(batch_size, "batch_size", least=1, whole=True))
        run.batches = objective.minibatches(run.data, size, axis, seed)
    try:
        with _progress_bar(steps) as bar:
            while run.done < steps and run.advance(steps - run.done):
                bar.set_postfix_str(f"cost={run.cost:.6g}", refresh=False)
                bar.update(run.done - bar.n)
    except KeyboardInterrupt:
        warn(UserWarning(f"Interrupted after {run.done} of {steps} steps. The result holds those."))
    else:
        run.check_for_divergence(steps)
    return run.result(run.now)


def _step(f: Function, args: Sequence[Tree], kwargs: dict[str, Any]) -> tuple[Array, Tree]:
    """The cost at `args[0]`, and those params after one update."""
    if "start" in kwargs:
        f = functools.partial(_on_leaves, f, kwargs["start"], kwargs["paths"])
    cost, gradient = value_and_grad(f)(*args)
    slopes, learning_rate = iter(trees.flatten(gradient)), kwargs["learning_rate"]
    params = quietly(trees.transform, lambda param: param - learning_rate * next(slopes), args[0])
    return cost.reshape(()) if cost.shape else cost, params


@functools.lru_cache(maxsize=8)
def _compiled_step(f: Function) -> Compiled:
    return compile(Transformed(_step, f))


def _on_leaves(f: Function, start: Tree, paths: Sequence[Path], *args: Tree) -> Operand:
    return f(objective.filled(start, paths, args[0]), *args[1:])


class _Run:
    """A descent in progress. `now` is what is learned, in the form that `self.f` takes."""

    def __init__(
        self, f: Function, params: Tree, data: Tree, learn: Any, learning_rate: float
    ) -> None:
        require_function(f)
        self.given, self.rate = params, {"learning_rate": learning_rate}
        self.start, self.data = objective.with_arrays(f, params, data)
        self.paths = objective.learned(self.start, learn)
        self.doubts = objective.ambiguous(self.start, learn, self.paths)
        if not self.paths:
            raise InputError(
                f"params holds nothing to learn: it is {params!r} ({here()}). "
                "To learn an object's integers, name them in learn=."
            )
        leaves = [_parameter(trees.branch(self.start, path)) for path in self.paths]
        if library := device_of((leaves, self.data)):  # a step returns its params on the GPU
            leaves = moved_to(library, leaves)
        self.f, self.now, self.options = f, leaves, dict[str, Tree](self.rate)
        wrapped = (trees.is_object(x) or is_labelled(x) for x in trees.flatten(self.start))
        if learn is None and not any(wrapped):
            self.now = trees.refill(self.start, leaves)
        else:  # a step takes and returns plain arrays, and the rest is put back around them
            self.f = functools.partial(_on_leaves, f, self.start, tuple(self.paths))
            self.options |= {"start": self.start, "paths": self.paths}
        # A function's program serves the next run too, with `start` as an argument. But a program
        # takes its arguments apart, and other callables may equal one that computes something else.
        known = isinstance(f, FunctionType | MethodType | functools.partial | Compiled)
        if known and not objective.is_entangled(self.start):
            self.step = _compiled_step(f)
        else:
            self.step, self.options = compile(Transformed(_step, self.f)), self.rate
        self.name = parameters(f, (params, *data))[0]
        self.batches: Iterator[Tree] | None = None
        self.before, self.done, self.next_burst = self.now, 0, 2
        self.cost, self.ceiling, self.costs = math.nan, math.inf, array.array("d")
        self.points = array.array("d") if sum(leaf.size for leaf in leaves) == 2 else None

    def advance(self, most: int) -> bool:
        """Take a step, and then perhaps a burst, of `most` steps in all. False after a blow-up."""
        started = time.perf_counter()
        data = next(self.batches) if self.batches else self.data
        try:
            cost, after = self._take_step(data)
        except NonFiniteWarning:  # the user has made warnings errors
            if not self.done:
                raise
            cost = math.nan
        self.cost = float(cost)
        if not -math.inf < self.cost < self.ceiling:
            return False
        if not self.done:
            self.ceiling = BLOW_UP * max(abs(self.cost), 1)
        self.costs.append(self.cost)
        if self.points is not None:
            self.points.extend(_entries(self.now))
        # At once, so that Ctrl-C cannot split them.
        self.before, self.now, self.done = self.now, after, self.done + 1
        if not self.batches and self.done >= self.next_burst:  # a burst sees the same data always
            seconds = max(time.perf_counter() - started, _CLOCK_TICK)
            self._burst(int(min(most - 1, BURST_SECONDS / seconds)))
        return True

    def _take_step(self, data: Tree) -> tuple[Array, Tree]:
        """The first is eager, so that its graph can be inspected, unless the data is too large."""
        if self.done or (not self.doubts and _is_large(data)):
            return self.step(self.now, *data, **self.options)
        inspected = functools.partial(objective.inspected, self.f, self.paths, self.doubts)
        return Transformed(_step, inspected)(self.now, *data, **self.rate)

    def _burst(self, count: int) -> None:
        """Up to `count` steps. It stops short of one that is out of the ordinary."""
        if count < SHORTEST_BURST:
            return
        args, traced = (self.now, *self.data), self.points is not None
        burst = self.step.repeat(args, self.options, self.ceiling, count, traced)
        if not burst or len(burst.costs) < SHORTEST_BURST:
            self.next_burst = self.done + BURST_PAUSE
        if burst:
            self.costs.frombytes(burst.costs.tobytes())
            if self.points is not None:
                self.points.frombytes(np.hstack(burst.path, dtype=float).tobytes())
            self.before, self.now, self.done = burst.before, burst.after, len(self.costs)
            self.cost = self.costs[-1]

    def check_for_divergence(self, steps: int) -> None:
        """Raise if the run stopped short or ended in NaN, and warn if its cost rose."""
        costs, done, cause = self.costs, self.done, _LIKELY_CAUSE.format(**self.rate)
        finite = all(map(is_finite, trees.flatten(self.now)))
        if done < steps or not finite:
            error = DivergenceError(_diagnosis(costs, self.cost, finite, cause))
            error.descent = self.result(self.before)
            raise error
        # A batch's cost is noisy, so the worst of the first few meets the mean of the last few.
        few, margin = (min(done // 2, NOISY_COSTS), 1) if self.batches else (1, SAME_COST)
        if done >= (FEWEST_NOISY_COSTS if self.batches else 1):
            first, last = max(costs[:few]), sum(costs[-few:]) / few
            if last - first > abs(first) * margin + LEAST_RISE:
                rise = f"it rose from {costs[0]:.6g} to {last:.6g} by step {done - 1}"
                warn(RuntimeWarning(f"The cost is diverging: {rise}. {cause}"))

    def result(self, end: Tree) -> Descent:
        """The steps done so far, with `end` nested as the params were given, lists and all."""
        leaves, trail = trees.flatten(end), None
        parts = iter(trees.flatten(objective.filled(self.start, self.paths, leaves)))
        params = trees.transform(
            lambda old: next(parts).tolist() if type(old) is list else next(parts),
            self.given,
            trees.is_table,
        )
        if self.points is not None:
            last = array.array("d", _entries(end))  # after a blow-up, it is there already
            points = self.points if self.points[-2:] == last else self.points + last
            names = [
                trees.title((self.name, *path, *(index if leaf.size > 1 else ())))
                for path, leaf in zip(self.paths, leaves, strict=True)
                for index in np.ndindex(leaf.shape)
            ]
            trail = _Trail(self.f, flatten(end)[1], self.data, not self.batches, names, points)
        return Descent(params, np.array(self.costs[: self.done]), _trail=trail)


class _Trail(NamedTuple):
    """Where a descent of two numbers went, and what its contours need. Only this keeps the data."""

    f: Function
    unflatten: Function
    data: tuple[Tree, ...]
    whole: bool  # whether each step saw all the data
    names: list[str]
    points: Sequence[float]  # two numbers for each

    def plot(self, costs: np.ndarray, ax: Axes | None) -> Axes:
        value, library = compile(Transformed(_value, self.f)), device_of(self.data) or np

        def cost(point: Sequence[float]) -> float:
            try:
                return value(self.unflatten(library.array(point)), *self.data).item()
            except (ArithmeticError, ValueError):  # the cost is not defined there
                return math.nan

        path = np.reshape(self.points, (-1, 2))
        if self.whole and len(costs):
            first = cost(path[0])  # it is taken twice, to rule out a cost that is random
            if not np.isclose(first, costs[0], SAME_COST) and first == cost(path[0]):
                raise InputError(f"The cost or its data has changed since the descent ({here()}).")
        return plots.path_on_contours(path, cost, self.names, ax)


def _value(f: Function, args: Sequence[Tree], kwargs: dict[str, Any]) -> Operand:
    """The cost as a step sees it, in its stable form, with no gradient and no warnings."""
    return on_new_level(lambda run: run.plain(run.root(f(*run.args)).value), args, 0)


def _is_large(data: Tree) -> bool:
    size = sum(math.prod(shape_of(leaf)) for leaf in trees.flatten(data))
    return size > MOST_INSPECTED or holds_chunks(data)


def _entries(params: Tree) -> list[float]:
    return [entry for leaf in trees.flatten(params) for entry in np.asarray(concrete(leaf)).flat]


def _progress_bar(steps: int) -> Any:
    """A bar on standard error, for a long run in a terminal or a notebook."""
    from tqdm import tqdm

    # By default, tqdm starts a thread, and takes a lock that fixes multiprocessing's start method.
    class Bar(tqdm):
        monitor_interval, _lock = 0, threading.RLock()

    hidden = False if "ipykernel" in type(sys.stderr).__module__ else None
    return Bar(total=steps, unit="step", delay=QUIET_SECONDS, miniters=1, disable=hidden)


def _diagnosis(costs: Sequence[float], cost: float, finite: bool, cause: str) -> str:
    if len(costs) <= (not finite):
        return (
            f"The {'gradient' if costs else 'cost'} is not finite at step 0, before any update "
            f"({here()}). Look for NaN or inf in the data, or start from other params."
        )
    found = f"it went from {costs[0]:.6g} to {cost:.6g}" if finite else "the params are not finite"
    return f"The cost diverged at step {len(costs)}: {found} ({here()}). {cause}"


def checked_number(value: Operand, name: str, least: int = 0, whole: bool = False) -> float:
    """`value` as a finite float of at least `least`. `name` is the argument's, for errors."""
    number = value[()] if is_array(value) else value
    real = isinstance(number, numbers.Real)
    if real and least <= float(number) < math.inf and not (whole and float(number) % 1):
        return float(number)
    wanted = f"a {'whole' if whole else 'finite'} number, {least} or more"
    kind = InputError if real else UnsupportedError
    raise kind(f"{name} must be {wanted}, not {value!r} ({here()}).")


def _parameter(given: Any) -> Array:
    """A copy in the form that a step returns, so that one program serves every step."""
    value = own(given, "gradient_descent")
    return namespace(value).asarray(value, order="C")[()]


def _brief(value: Any) -> object:
    if np.size(value) <= 6:
        return value
    return f"{np.asarray(concrete(value)).dtype}{list(np.shape(value))}"
