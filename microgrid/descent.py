"""Gradient descent, with the cost, its gradient and the update compiled into one call."""

from __future__ import annotations

import array
import functools
import itertools
import math
import numbers
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from .arraylike.leaves import own
from .arraylike.operands import clean, is_chunked
from .compiler import Compiled, compile
from .graph.errors import DivergenceError, InputError, NonFiniteWarning, UnsupportedError
from .graph.node import Handle, is_finite
from .minibatches import minibatches
from .origins.sites import here, warn
from .show.progress import Progress
from .transforms import trees
from .transforms.function import Transformed
from .transforms.gradients import value_and_grad
from .transforms.tracing import parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLOW_UP = 1e10  # a cost this many times the first (or 1, if that is more) has diverged
BURST_SECONDS = 0.03  # steps run without Python for about this long, and then Ctrl-C is heard
SHORTEST_BURST = 16  # steps. Fewer do not repay setting one up
_LIKELY_CAUSE = (
    "The likely cause is the learning rate or the features' scale: "
    "try a learning rate below {:g}, or standardise the features."
)


@dataclass(frozen=True, eq=False)
class Descent:
    """Where descent ended: `params`, nested as they were given, and the cost before each step."""

    params: Any
    costs: np.ndarray
    _trail: _Trail | None = field(default=None, kw_only=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the learning curve, on `ax` or in a new figure, and return the Axes."""
        from .show import plots

        return plots.learning_curve(self.costs, ax)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """For params that are two numbers: plot the path over contours of the cost on all the data.

        It runs from a circle to a star. Returns the Axes, which is `ax` or that of a new figure.
        """
        from .show import plots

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
        return plots.path_on_contours(trail.path(self), trail.cost, trail.names(), ax)

    def __reduce__(self) -> Any:
        return Descent, (self.params, self.costs)

    def __repr__(self) -> str:
        with np.printoptions(precision=6, legacy="1.25"):
            params = trees.transform(_brief, self.params, trees.is_table)
            cost = f", cost={self.costs[0]:.6g} -> {self.costs[-1]:.6g}" if len(self.costs) else ""
            return " ".join(f"Descent(steps={len(self.costs)}{cost}, params={params!r})".split())


def gradient_descent(
    f: Callable[..., Any],
    params: Any,
    *data: Any,
    learning_rate: float,
    steps: int,
    batch_size: int | None = None,
    axis: int = -1,
    seed: int | np.random.Generator | None = None,
) -> Descent:
    """Minimise `f(params, *data)` by `steps` updates of `params -= learning_rate * gradient`.

    `params` may be nested dicts, lists and tuples. Lists of numbers and pandas objects reach `f`
    as arrays. Ctrl-C returns the steps done so far. A cost that blows up raises `DivergenceError`.

    With `batch_size`, each step sees that many examples, taken along `axis` of every array in
    `data`, and its cost is theirs. They are shuffled each epoch by `seed`, which is 0 if not given.
    """
    learning_rate = checked_amount(learning_rate, "learning_rate")
    steps = _checked_count(steps, "steps", 0)
    # Other callables may be unhashable, or equal to one that computes something else.
    known = isinstance(f, FunctionType | MethodType | functools.partial | Compiled)
    step = _compiled_step(f) if known else _compiled_step.__wrapped__(f)
    now = before = trees.transform(_parameter, params, trees.is_table)
    if not trees.flatten(now):
        raise InputError(f"params holds nothing to learn: it is {params!r} ({here()}).")
    data = trees.transform(_data, data, trees.is_table)

    batches = None
    if batch_size is not None:
        batches = minibatches(data, _checked_count(batch_size, "batch_size", 1), axis, seed)
    feed = batches or itertools.repeat(data)
    trail = _Trail(f, step, now, data, learning_rate, not batches) if _count(now) == 2 else None

    costs = array.array("d")
    done, cost, ceiling = 0, math.nan, math.inf
    next_burst = steps if batches else 0  # a burst sees the same data at every step
    progress = Progress(steps)
    try:
        while done < steps:
            if trail:
                trail.mark(done, now)
            started = time.perf_counter()
            if done and started >= progress.due:
                progress.show(done, cost)
                started = time.perf_counter()
            cost, after = step(now, *next(feed), learning_rate=learning_rate)
            cost = float(cost)
            if not -math.inf < cost < ceiling:
                break
            if not done:
                ceiling = BLOW_UP * max(abs(cost), 1)
            costs.append(cost)
            before, now, done = now, after, done + 1  # at once, so that Ctrl-C cannot split them
            if done < next_burst:
                continue
            count = min(steps - done, int(BURST_SECONDS / (time.perf_counter() - started + 1e-7)))
            if count >= SHORTEST_BURST:
                # It stops short of a step that is out of the ordinary, which the loop then takes.
                burst = step._repeat((now, *data), {"learning_rate": learning_rate}, ceiling, count)
                if burst:
                    costs.frombytes(burst[0].tobytes())
                    before, now, done, cost = burst[1], burst[2], len(costs), costs[-1]
                if not burst or len(burst[0]) < SHORTEST_BURST:
                    next_burst = done + 8 * SHORTEST_BURST
    except KeyboardInterrupt:
        warn(UserWarning(f"Interrupted after {done} of {steps} steps. The result holds those."))
        return Descent(_as_given(params, now), np.array(costs[:done]), _trail=trail)
    except NonFiniteWarning:  # the user has made warnings errors
        if not done:
            raise
        cost = math.nan
    finally:
        progress.close(done, cost)

    finite = all(map(is_finite, trees.flatten(now)))
    if done < steps or not finite:
        error = DivergenceError(_diagnosis(costs, cost, finite, learning_rate))
        error.descent = Descent(_as_given(params, before), np.array(costs), _trail=trail)
        raise error
    # A batch's cost is noisy, so there the worst of the first few meets the mean of the last few.
    few = min(done // 2, 32) if batches else 1
    if done >= (8 if batches else 1):
        first, last = max(costs[:few]), sum(costs[-few:]) / few
        if last - first > abs(first) + 1e-9:
            rise = f"it rose from {costs[0]:.6g} to {last:.6g} by step {done - 1}"
            cause = _LIKELY_CAUSE.format(learning_rate)
            warn(RuntimeWarning(f"The cost is diverging: {rise}. {cause}"))
    return Descent(_as_given(params, now), np.array(costs), _trail=trail)


@dataclass(eq=False)
class _Trail:
    """Where a descent of two numbers went, and the cost around it. Only this keeps the data."""

    f: Callable[..., Any]
    step: Compiled
    start: Any
    data: Any
    learning_rate: float
    whole: bool  # whether each step saw all the data
    marks: array.array[float] = field(default_factory=lambda: array.array("d"))

    def mark(self, done: int, params: Any) -> None:
        self.marks.extend([done, *_entries(params)])

    def names(self) -> list[str]:
        (whole,) = parameters(self.f, (self.start, *self.data))[:1]
        return [
            trees.title((whole, *path, *(index if leaf.size > 1 else ())))
            for path, leaf in trees.leaves(self.start)
            for index in np.ndindex(leaf.shape)
        ]

    def cost(self, point: Any) -> float:
        """The cost on all the data, or NaN where it has none."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return float(self.step(self._params(point), *self.data, learning_rate=0.0)[0])
            except (ArithmeticError, ValueError):
                return math.nan

    def path(self, descent: Descent) -> np.ndarray:
        """The points from first to last. Bursts leave no marks, so their steps are taken again."""
        end = len(descent.costs)
        marks = {int(at): point for at, *point in np.reshape(self.marks, (-1, 3)) if at < end}
        # Two tries that agree rule out a cost that is random.
        if (
            self.whole
            and end
            and not np.isclose(first := self.cost(marks[0]), descent.costs[0], 1e-4)
            and first == self.cost(marks[0])
        ):
            raise InputError(f"The cost or its data has changed since the descent ({here()}).")
        points, last = [], _entries(descent.params)
        for at, until in itertools.pairwise([*marks, end]):
            points.append(marks[at])
            while at + (stride := 1 + at // 500) < until:  # late in a long run, not every step
                with warnings.catch_warnings(action="ignore"):
                    params = gradient_descent(
                        self.f,
                        self._params(points[-1]),
                        *self.data,
                        learning_rate=self.learning_rate,
                        steps=stride,
                    ).params
                points.append(_entries(params))
                at += stride
        return np.array(points if points[-1:] == [last] else [*points, last], float)

    def _params(self, point: Any) -> Any:
        rest = iter(point)
        return trees.transform(
            lambda leaf: np.fromiter(rest, leaf.dtype, leaf.size).reshape(leaf.shape)[()],
            self.start,
        )


def _entries(params: Any) -> list[float]:
    return [entry for leaf in trees.flatten(params) for entry in np.asarray(leaf).flat]


def _count(params: Any) -> int:
    return sum(map(np.size, trees.flatten(params)))


@functools.lru_cache(maxsize=8)
def _compiled_step(f: Callable[..., Any]) -> Compiled:
    return compile(Transformed(_step, f))


def _step(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The cost at `args[0]`, and those params after one update."""
    cost, gradient = value_and_grad(f)(*args)
    slopes, learning_rate = iter(trees.flatten(gradient)), kwargs["learning_rate"]
    with np.errstate(all="ignore"):
        params = trees.transform(lambda param: param - learning_rate * next(slopes), args[0])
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


def checked_amount(value: Any, name: str) -> float:
    """`value` as a finite float that is not negative. `name` is the argument's, for errors."""
    if isinstance(value, np.ndarray):
        value = value[()]
    problem = "{} must be a finite number, 0 or more, not {!r} ({})."
    if not isinstance(value, numbers.Real):
        raise UnsupportedError(problem.format(name, value, here()))
    if not 0 <= float(value) < math.inf:
        raise InputError(problem.format(name, value, here()))
    return float(value)


def _checked_count(value: Any, name: str, least: int) -> int:
    problem = "{} must be a whole number, {} or more, not {!r} ({})."
    if not isinstance(value, numbers.Real):
        raise UnsupportedError(problem.format(name, least, value, here()))
    if float(value) < least or not float(value).is_integer():
        raise InputError(problem.format(name, least, value, here()))
    return int(float(value))


def _parameter(value: Any) -> Any:
    """A copy in the form that a step returns, so that one program serves every step."""
    return np.asarray(own(value, "gradient_descent"), order="C")[()]


def _data(value: Any) -> Any:
    """An array for what stands for one, which the compiler could not otherwise follow."""
    ready = isinstance(value, np.ndarray | np.generic | Handle) or is_chunked(value)
    array_like = type(value) is list or hasattr(value, "__array__")
    return clean(value, "gradient_descent") if array_like and not ready else value


def _as_given(given: Any, params: Any) -> Any:
    """`params`, with lists again where the user had lists."""
    leaves = iter(trees.flatten(params))
    return trees.transform(
        lambda leaf: next(leaves).tolist() if type(leaf) is list else next(leaves),
        given,
        trees.is_table,
    )


def _brief(value: Any) -> Any:
    return value if np.size(value) <= 6 else f"{np.asarray(value).dtype}{list(np.shape(value))}"
