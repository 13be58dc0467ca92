"""Gradient descent, with the cost, its gradient and the update compiled into one call."""

from __future__ import annotations

import array
import functools
import math
import numbers
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from . import trees
from .compiler import Compiled, compile
from .graph.errors import DivergenceError, InputError, NonFiniteWarning, UnsupportedError
from .graph.leaves import own
from .graph.names import here, warn
from .graph.operands import clean, is_chunked
from .graph.vertex import Handle, is_finite
from .transforms import Transformed, value_and_grad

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

    def __repr__(self) -> str:
        with np.printoptions(precision=6, legacy="1.25"):
            params = trees.transform(_brief, self.params, trees.is_table)
            cost = f", cost={self.costs[0]:.6g} -> {self.costs[-1]:.6g}" if len(self.costs) else ""
            return " ".join(f"Descent(steps={len(self.costs)}{cost}, params={params!r})".split())


def gradient_descent(
    f: Callable[..., Any], params: Any, *data: Any, learning_rate: float, steps: int
) -> Descent:
    """Minimise `f(params, *data)` by `steps` updates of `params -= learning_rate * gradient`.

    `params` may be nested dicts, lists and tuples. Lists of numbers and pandas objects reach `f`
    as arrays. Ctrl-C returns the steps done so far. A cost that blows up raises `DivergenceError`.
    """
    learning_rate, steps = _checked_rate(learning_rate), _checked_steps(steps)
    # Other callables may be unhashable, or equal to one that computes something else.
    known = isinstance(f, FunctionType | MethodType | functools.partial | Compiled)
    step = _compiled_step(f) if known else _compiled_step.__wrapped__(f)
    now = before = trees.transform(_parameter, params, trees.is_table)
    if not trees.flatten(now):
        raise InputError(f"params holds nothing to learn: it is {params!r} ({here()}).")
    data = trees.transform(_data, data, trees.is_table)

    costs = array.array("d")
    done, cost, ceiling = 0, math.nan, math.inf
    next_burst = 0
    try:
        while done < steps:
            started = time.perf_counter()
            cost, after = step(now, *data, learning_rate=learning_rate)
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
        return Descent(_as_given(params, now), np.array(costs[:done]))
    except NonFiniteWarning:  # the user has made warnings errors
        if not done:
            raise
        cost = math.nan

    finite = all(map(is_finite, trees.flatten(now)))
    if done < steps or not finite:
        error = DivergenceError(_diagnosis(costs, cost, finite, learning_rate))
        error.descent = Descent(_as_given(params, before), np.array(costs))
        raise error
    if done and cost - costs[0] > abs(costs[0]) + 1e-9:
        rise = f"it rose from {costs[0]:.6g} to {cost:.6g} by step {done - 1}"
        warn(
            RuntimeWarning(f"The cost is diverging: {rise}. {_LIKELY_CAUSE.format(learning_rate)}")
        )
    return Descent(_as_given(params, now), np.array(costs))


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


def _checked_rate(learning_rate: Any) -> float:
    if isinstance(learning_rate, np.ndarray):
        learning_rate = learning_rate[()]
    problem = "learning_rate must be a finite number, 0 or more, not {!r} ({})."
    if not isinstance(learning_rate, numbers.Real):
        raise UnsupportedError(problem.format(learning_rate, here()))
    if not 0 <= float(learning_rate) < math.inf:
        raise InputError(problem.format(learning_rate, here()))
    return float(learning_rate)


def _checked_steps(steps: Any) -> int:
    problem = "steps must be a whole number, 0 or more, not {!r} ({})."
    if not isinstance(steps, numbers.Real):
        raise UnsupportedError(problem.format(steps, here()))
    if float(steps) < 0 or not float(steps).is_integer():
        raise InputError(problem.format(steps, here()))
    return int(float(steps))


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
