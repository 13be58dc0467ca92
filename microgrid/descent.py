"""Gradient descent, with the cost, its gradient and the update compiled into one call."""

from __future__ import annotations

import array
import functools
import itertools
import math
import numbers
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .arrays.devices import namespace
from .arrays.labelled import is_labelled, with_labels
from .arrays.operands import clean
from .arrays.values import concrete, is_array, is_finite
from .arrays.writes import own
from .compiler import Compiled, compile
from .errors import DivergenceError, InputError, NonFiniteWarning, UnsupportedError
from .graph.operation import Array, Operand
from .graph.tape import quietly
from .minibatches import minibatches
from .show import plots
from .show.progress import Progress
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
from .transforms.tracing import parameters
from .transforms.trees import Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLOW_UP = 1e10  # a cost this many times the first (or 1, if that is more) has diverged
LEAST_RISE = 1e-9  # a cost that starts at 0 may rise this much by rounding alone
SAME_COST = 1e-4  # two evaluations of one cost agree to this fraction, even in float32
NOISY_COSTS = 32  # with batches, this many costs at each end of a run are compared
FEWEST_NOISY_COSTS = 8  # in a shorter run, noise could pass for a rise

# A burst is a run of steps in compiled code, with no return to Python between them.
BURST_SECONDS = 0.03  # one lasts about this long, and then Ctrl-C is heard
SHORTEST_BURST = 16  # steps. Fewer do not repay setting one up
BURST_PAUSE = 128  # steps before another try, after a burst that did not repay it

_CLOCK_TICK = time.get_clock_info("perf_counter").resolution
_LIKELY_CAUSE = (
    "The likely cause is the learning rate or the features' scale: "
    "try a learning rate below {:g}, or standardise the features."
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
        if (count := _count(self.params)) != 2:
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
    batch_size: int | None = None,
    axis: int = -1,
    seed: int | np.random.Generator | None = None,
) -> Descent:
    """Minimise `f(params, *data)` by `steps` updates of `params -= learning_rate * gradient`.

    `params` may be nested dicts, lists, tuples, dataclasses and plain objects. Lists of numbers
    reach `f` as arrays, and pandas objects keep their labels. Ctrl-C returns the steps done so far.
    A cost that blows up raises `DivergenceError`.

    With `batch_size`, each step sees that many examples, taken along `axis` of every array in
    `data`, and its cost is theirs. They are shuffled each epoch by `seed`, which is 0 if not given.
    """
    learning_rate = checked_number(learning_rate, "learning_rate")
    steps = int(checked_number(steps, "steps", whole=True))
    require_function(f)
    # `start` gives the nesting, with one array for each list of numbers.
    start = trees.transform(
        lambda x: x if _is_wrapped(x) else _parameter(x), params, trees.is_table
    )
    data = trees.transform(_data, data, trees.is_table)
    leaves = [_parameter(leaf) for leaf in trees.flatten(start, objects=True)]
    if library := device_of((leaves, data)):  # a step returns its params on the GPU
        leaves = moved_to(library, leaves)
    if not leaves:
        raise InputError(f"params holds nothing to learn: it is {params!r} ({here()}).")
    # A compiled step takes and returns arrays in dicts, lists and tuples. Objects and labels are
    # taken off here, once, and put back within the function.
    wrapped = any(map(_is_wrapped, trees.flatten(start)))
    now = leaves if wrapped else trees.refill(start, leaves)
    fixed = {"learning_rate": learning_rate} | ({"start": start} if wrapped else {})
    # Other callables may be unhashable, or equal to one that computes something else.
    known = isinstance(f, FunctionType | MethodType | functools.partial | Compiled)
    step = (_compiled_step if known else _compiled_step.__wrapped__)(f)

    batches = None
    if batch_size is not None:
        size = int(checked_number(batch_size, "batch_size", least=1, whole=True))
        batches = minibatches(data, size, axis, seed)
    feed = batches or itertools.repeat(data)
    path = array.array("d") if _count(leaves) == 2 else None

    def result(end: Tree) -> Descent:
        trail = None
        if path is not None:
            last = array.array("d", _entries(end))  # after a blow-up, it is on the path already
            trail = _Trail(f, start, data, not batches, path if path[-2:] == last else path + last)
        filled = _filled(start, trees.flatten(end))
        return Descent(_as_given(params, filled), np.array(costs[:done]), _trail=trail)

    costs = array.array("d")
    before, done, cost, ceiling = now, 0, math.nan, math.inf
    next_burst = steps if batches else 0  # a burst sees the same data at every step
    progress = Progress(steps)
    try:
        while done < steps:
            started = time.perf_counter()
            if done and started >= progress.due:
                progress.show(done, cost)
                started = time.perf_counter()
            cost, after = step(now, *next(feed), **fixed)
            cost = float(cost)
            if not -math.inf < cost < ceiling:
                break
            if not done:
                ceiling = BLOW_UP * max(abs(cost), 1)
            costs.append(cost)
            if path is not None:
                path.extend(_entries(now))
            before, now, done = now, after, done + 1  # at once, so that Ctrl-C cannot split them
            if done < next_burst:
                continue
            seconds = max(time.perf_counter() - started, _CLOCK_TICK)
            count = int(min(steps - done, BURST_SECONDS / seconds))
            if count >= SHORTEST_BURST:
                # It stops short of a step that is out of the ordinary, which the loop then takes.
                burst = step.repeat((now, *data), fixed, ceiling, count, path is not None)
                if burst:
                    costs.frombytes(burst[0].tobytes())
                    if path is not None:
                        path.frombytes(np.hstack(burst[3], dtype=float).tobytes())
                    before, now, done, cost = burst[1], burst[2], len(costs), costs[-1]
                if not burst or len(burst[0]) < SHORTEST_BURST:
                    next_burst = done + BURST_PAUSE
    except KeyboardInterrupt:
        warn(UserWarning(f"Interrupted after {done} of {steps} steps. The result holds those."))
        return result(now)
    except NonFiniteWarning:  # the user has made warnings errors
        if not done:
            raise
        cost = math.nan
    finally:
        progress.close(done, cost)

    finite = all(map(is_finite, trees.flatten(now)))
    if done < steps or not finite:
        error = DivergenceError(_diagnosis(costs, cost, finite, learning_rate))
        error.descent = result(before)
        raise error
    # A batch's cost is noisy, so there the worst of the first few meets the mean of the last few.
    few = min(done // 2, NOISY_COSTS) if batches else 1
    if done >= (FEWEST_NOISY_COSTS if batches else 1):
        first, last = max(costs[:few]), sum(costs[-few:]) / few
        if last - first > abs(first) * (1 if batches else SAME_COST) + LEAST_RISE:
            rise = f"it rose from {costs[0]:.6g} to {last:.6g} by step {done - 1}"
            cause = _LIKELY_CAUSE.format(learning_rate)
            warn(RuntimeWarning(f"The cost is diverging: {rise}. {cause}"))
    return result(now)


class _Trail(NamedTuple):
    """Where a descent of two numbers went, and what its contours need. Only this keeps the data."""

    f: Function
    start: Tree
    data: tuple[Tree, ...]
    whole: bool  # whether each step saw all the data
    points: Sequence[float]  # two numbers for each

    def plot(self, costs: np.ndarray, ax: Axes | None) -> Axes:
        (whole,) = parameters(self.f, (self.start, *self.data))[:1]
        leaves = [(path, _parameter(leaf)) for path, leaf in trees.leaves(self.start, (), True)]
        names = [
            trees.title((whole, *path, *(index if leaf.size > 1 else ())))
            for path, leaf in leaves
            for index in np.ndindex(leaf.shape)
        ]
        value = compile(Transformed(_value, functools.partial(_on_leaves, self.f, self.start)))

        def cost(point: Sequence[float]) -> float:
            rest = iter(point)
            at = [np.fromiter(rest, x.dtype, x.size).reshape(x.shape)[()] for _, x in leaves]
            try:
                library = device_of((self.start, self.data))
                return value(moved_to(library, at) if library else at, *self.data).item()
            except (ArithmeticError, ValueError):  # the cost is not defined there
                return math.nan

        path = np.reshape(self.points, (-1, 2))
        if self.whole and len(costs):
            first = cost(path[0])  # it is taken twice, to rule out a cost that is random
            if not np.isclose(first, costs[0], SAME_COST) and first == cost(path[0]):
                raise InputError(f"The cost or its data has changed since the descent ({here()}).")
        return plots.path_on_contours(path, cost, names, ax)


def _value(f: Function, args: Sequence[Tree], kwargs: dict[str, Any]) -> Operand:
    """The cost as a step sees it, in its stable form, with no gradient and no warnings."""
    return on_new_level(lambda run: run.plain(run.root(f(*run.args)).value), args, 0)


def _entries(params: Tree) -> list[float]:
    return [entry for leaf in trees.flatten(params) for entry in np.asarray(concrete(leaf)).flat]


def _count(params: Tree) -> int:
    return sum(map(np.size, trees.flatten(params, objects=True)))


@functools.lru_cache(maxsize=8)
def _compiled_step(f: Function) -> Compiled:
    return compile(Transformed(_step, f))


def _step(f: Function, args: Sequence[Tree], kwargs: dict[str, Any]) -> tuple[Array, Tree]:
    """The cost at `args[0]`, and those params after one update."""
    f = functools.partial(_on_leaves, f, kwargs["start"]) if "start" in kwargs else f
    cost, gradient = value_and_grad(f)(*args)
    slopes, learning_rate = iter(trees.flatten(gradient)), kwargs["learning_rate"]
    params = quietly(trees.transform, lambda param: param - learning_rate * next(slopes), args[0])
    return cost.reshape(()) if cost.shape else cost, params


def _diagnosis(costs: Sequence[float], cost: float, finite: bool, learning_rate: float) -> str:
    if len(costs) <= (not finite):
        return (
            f"The {'gradient' if costs else 'cost'} is not finite at step 0, before any update "
            f"({here()}). Look for NaN or inf in the data, or start from other params."
        )
    found = f"it went from {costs[0]:.6g} to {cost:.6g}" if finite else "the params are not finite"
    return f"The cost diverged at step {len(costs)}: {found} ({here()}). " + _LIKELY_CAUSE.format(
        learning_rate
    )


def checked_number(value: Operand, name: str, least: int = 0, whole: bool = False) -> float:
    """`value` as a finite float of at least `least`. `name` is the argument's, for errors."""
    number = value[()] if is_array(value) else value
    real = isinstance(number, numbers.Real)
    if real and least <= float(number) < math.inf and not (whole and float(number) % 1):
        return float(number)
    wanted = f"a {'whole' if whole else 'finite'} number, {least} or more"
    kind = InputError if real else UnsupportedError
    raise kind(f"{name} must be {wanted}, not {value!r} ({here()}).")


def _parameter(value: object) -> Array:
    """A copy in the form that a step returns, so that one program serves every step."""
    value = own(value, "gradient_descent")
    return namespace(value).asarray(value, order="C")[()]


def _is_wrapped(value: object) -> bool:
    """Whether this holds parameters, and also attributes or labels that `f` may need."""
    return trees.is_object(value) or is_labelled(value)


def _data(value: object) -> object:
    """An array for a list, or for what has no arithmetic of its own that NumPy would use."""
    only_converts = hasattr(value, "__array__") and not hasattr(value, "__array_ufunc__")
    convert = type(value) is list or (only_converts and not isinstance(value, np.generic))
    return clean(value, "gradient_descent") if convert else value


def _filled(start: Tree, leaves: Sequence[Array]) -> Tree:
    """`start`, with its objects and labels, and `leaves` for its numbers."""
    rest = iter(leaves)
    return trees.transform(
        lambda old: with_labels(next(rest), tuple(old.axes) if is_labelled(old) else ()),
        start,
        objects=True,
    )


def _on_leaves(f: Function, start: Tree, params: Sequence[Array], *data: Tree) -> Operand:
    return f(_filled(start, params), *data)


def _as_given(given: Tree, params: Tree) -> Tree:
    """`params`, with lists again where the user had lists."""
    leaves = iter(trees.flatten(params))
    return trees.transform(
        lambda leaf: next(leaves).tolist() if type(leaf) is list else next(leaves),
        given,
        trees.is_table,
    )


def _brief(value: Any) -> object:
    return (
        value
        if np.size(value) <= 6
        else f"{np.asarray(concrete(value)).dtype}{list(np.shape(value))}"
    )
