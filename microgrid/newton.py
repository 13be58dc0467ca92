"""The minimum of the logistic cost, by Newton's method, whatever the features' units.

Newton's step is the gradient divided by the Hessian. The Hessian is dear, so it is measured only
every few steps, and L-BFGS corrects it in between from how the gradient changes. With many
features only its diagonal is measured, and L-BFGS does the rest.

The data is read a block at a time, and all sums are in float64. `params` is `w` and then `b`.
If the data is on a GPU then so are the sums, and the small algebra between them is on the host.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .arrays.devices import is_on_device, together
from .arrays.operands import is_chunked
from .arrays.values import concrete
from .compiler import compile
from .graph.operation import Array, Operand
from .transforms.gradients import Function

MOST_FEATURES = 512  # for a whole Hessian, which takes time as the square of this
FEATURES_PER_PASS = 16  # a Hessian costs about one gradient for each this many features
MEMORY = 30  # steps that L-BFGS remembers
HALVINGS = 60  # a step cut in half this often is lost in rounding
BLOCK_ENTRIES = 2**16  # a temporary of this size stays in the processor's cache
DEVICE_BLOCK_ENTRIES = 2**26  # on a GPU, one must take far longer than the launch that makes it

LEAST_GAIN = 1e-13  # a step that promises less than this fraction of the cost is near its rounding
LEAST_MOVE = 1e-3  # well below 1/36, the least that a step moves the score of an outlier
SURE = 36.0  # past this score the sigmoid rounds to 0 or 1, and the example has no curvature
SUM_ROUNDING = 1e-13  # the relative error of a long sum in float64

_compiled = functools.cache(compile)


def over(function: Function, X: Array, *rest: Array) -> Array:
    """`function(X, *rest)`, a chunk at a time where any of them is a Dask array."""
    return (_compiled(function) if any(map(is_chunked, (X, *rest))) else function)(X, *rest)


def _mean(X: Array, Y: Array, function: Function, params: Array, *rest: Array) -> list[Array]:
    """The means over the examples of what `function` sums over a block."""
    n_x, m = X.shape
    # A Dask array has its own chunks. The slopes of float64 data need no copy of a block.
    copies = function is not _slopes or X.dtype != np.float64
    entries = DEVICE_BLOCK_ENTRIES if is_on_device(X) else BLOCK_ENTRIES
    width = m if is_chunked(X) else max(16 if copies else 1024, entries // (n_x + 1))
    _, *small = together(X, params[:-1], params[-1], *rest)
    totals = None
    for at in range(0, m, width):
        block = (X, Y) if width >= m else (X[:, at : at + width], Y[:, at : at + width])
        sums = over(function, *block, *small)
        totals = list(map(np.add, totals, sums)) if totals else sums
    return [concrete(total) / m for total in totals or ()]


def _unit(size: Array) -> Array:
    """For each feature, a factor with which its square neither overflows nor vanishes."""
    return np.where(size > 0, size, 1) ** -0.5


def variances(X: Array, Y: Array, size: Array) -> Array:
    """Each feature's variance, or the largest float where that is larger."""
    zeros, unit = np.zeros(len(X) + 1), _unit(size)  # so that all examples weigh the same
    moment, weight = _mean(X, Y, _moments, zeros)
    (squares,) = _mean(X, Y, _squares, zeros, moment / weight, unit)
    return np.nan_to_num(squares / weight / unit**2)


def newton_steps(
    X: Array, Y: Array, decay: Operand, size: Array
) -> Iterator[tuple[float, Array, bool]]:
    """For each step from zeros: the cost before it, the params after it, and if those are the best.

    The cost has the penalty `sum(decay * w**2) / 2`. `size` is each feature's largest magnitude.
    """
    n_x = len(X)
    rounding = max(2 * float(np.finfo(np.result_type(X.dtype, 1.0)).eps), SUM_ROUNDING)
    unit = _unit(size)
    whole, period = n_x <= MOST_FEATURES, 1 + min(n_x, MOST_FEATURES) // FEATURES_PER_PASS
    mean = functools.partial(_mean, X, Y)

    def evaluate(params: Array) -> tuple[float, Array]:
        (cost, dw, db), w = mean(_slopes, params), params[:-1]
        return float(cost + (decay * w) @ w / 2), np.append(dw + decay * w, db)

    def inverse_hessian(params: Array, gradient: Array) -> Callable[[Array], Array]:
        # About their mean, weighted by curvature, the features are independent of the bias.
        moment, weight = mean(_moments, params)
        centre = moment / weight
        (hessian,) = mean(_products if whole else _squares, params, centre, unit)
        variance = np.diag(hessian) if whole else hessian
        penalty, offset = decay * unit**2, weight * (centre * unit) ** 2
        # The scale makes the diagonal 1. A feature that varies only by rounding is left out.
        scale = np.where(variance > rounding**2 * offset, (variance + penalty) ** -0.5, 0)
        if whole:
            values, vectors = np.linalg.eigh((hessian + np.diag(penalty)) * scale * scale[:, None])
            basis = vectors.T * (scale * unit)
            # Where features repeat one another, both curvature and slope are only rounding.
            noise = rounding * (abs(vectors.T) @ (1 + scale * offset**0.5))
            slope = basis @ (gradient[:-1] - centre * gradient[-1])
            real = (values > noise**2 + SUM_ROUNDING) | (abs(slope) > noise)
            basis *= (real / np.maximum(values, SUM_ROUNDING) ** 0.5)[:, None]

        def divide(gradient: Array) -> Array:
            dw = gradient[:-1] - centre * gradient[-1]
            w = basis @ dw @ basis if whole else dw * (scale * unit) * (scale * unit)
            return np.append(w, gradient[-1] / weight - centre @ w)

        return divide

    params = np.zeros_like(size, shape=n_x + 1)
    cost, gradient = evaluate(params)
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)
    age, flat = period, False
    while True:
        if fresh := flat or age == period:
            divide, age = inverse_hessian(params, gradient), 0
            if whole:
                history.clear()
        step = -_corrected(divide, history, gradient)
        flat = -gradient @ step <= LEAST_GAIN * cost
        # An outlier's curvature holds its weight back until its score is sure. The cost is flat
        # all that while, so the weights must have stopped as well.
        moves = abs(step[:-1]) * size > LEAST_MOVE * (1 + abs(params[:-1]) * size)
        if fresh and flat and not moves.any():
            yield cost, params + step, True
            return
        for _ in range(HALVINGS):
            after, slope = evaluate(params + step)
            # The cost is convex, so if it is still falling it has fallen, whatever rounding says.
            if after <= cost or slope @ step <= 0:
                break
            step = step / 2
        else:
            return
        if (curve := step @ (slope - gradient)) > 0:
            history.append((step, slope - gradient, curve))
        yield cost, params + step, False
        params, cost, gradient, age = params + step, after, slope, age + 1


def _corrected(divide: Function, history: Sequence[tuple[Array, ...]], gradient: Array) -> Array:
    """`divide(gradient)`, corrected to agree with past steps: the two loops of L-BFGS."""
    shares = []
    for step, change, curve in reversed(history):
        shares.append(step @ gradient / curve)
        gradient = gradient - shares[-1] * change
    result = divide(gradient)
    if history:
        _, change, curve = history[-1]
        result *= curve / (change @ divide(change))
    for step, change, curve in history:
        result += (shares.pop() - change @ result / curve) * step
    return result


# Sums over a block of examples.


def _doubt(z: Array) -> Array:
    """The probability of the less likely label."""
    odds = np.exp(-np.minimum(abs(z), SURE)) * (abs(z) < SURE)
    return odds / (1 + odds)


def _slopes(X: Array, Y: Array, w: Array, b: Array) -> tuple[Array, ...]:
    X = X if X.dtype == w.dtype else X.astype(w.dtype)
    z = w @ X + b
    doubt, wrong = _doubt(z), np.where(z > 0, 1.0, 0.0) - Y[0]
    dz = wrong - np.where(z > 0, doubt, -doubt)  # a - y, with all its digits
    return np.sum(z * wrong - np.log1p(-doubt)), X @ dz, np.sum(dz)


def _curves(X: Array, w: Array, b: Array) -> Array:
    doubt = _doubt(w @ X + b)
    return doubt * (1 - doubt)


def _moments(X: Array, Y: Array, w: Array, b: Array) -> tuple[Array, ...]:
    curves = _curves(X, w, b)
    return X @ curves, np.sum(curves)


def _deviations(X: Array, w: Array, b: Array, centre: Array, unit: Array) -> Array:
    return (X - centre[:, None]) * unit[:, None] * np.sqrt(_curves(X, w, b))


def _products(X: Array, Y: Array, *rest: Array) -> tuple[Array]:
    deviations = _deviations(X, *rest)
    return (deviations @ deviations.T,)


def _squares(X: Array, Y: Array, *rest: Array) -> tuple[Array]:
    return (np.sum(_deviations(X, *rest) ** 2, axis=1),)
