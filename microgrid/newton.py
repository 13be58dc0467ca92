"""The minimum of the logistic cost, by Newton's method, whatever the features' units.

Newton's step is the gradient divided by the Hessian. The gradient is the lesson's `X @ dz`, with
`dz` from `value_and_grad`. The Hessian is dear, so it is measured only every few steps, and L-BFGS
corrects it in between from how the gradient changes. With many features only its diagonal is
measured, and L-BFGS does the rest.

The data is read a block at a time, and all sums are in float64. `params` is `w` and then `b`.
If the data is on a GPU then so are the sums, and the small algebra between them is on the host.
"""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from .arrays.devices import is_on_device, together
from .arrays.operands import is_chunked
from .arrays.values import concrete
from .compiler import compile
from .graph.operation import Array, Operand
from .ops.exponential import sigmoid, softplus
from .transforms.gradients import Function, value_and_grad

MOST_FEATURES = 512  # for a whole Hessian, which takes time as the square of this
FEATURES_PER_PASS = 16  # a Hessian costs about one gradient for each this many features
MEMORY = 30  # steps that L-BFGS remembers
HALVINGS = 60  # a step cut in half this often is lost in rounding
BLOCK_ENTRIES = 2**16  # a temporary of this size stays in the processor's cache
DEVICE_BLOCK_ENTRIES = 2**26  # on a GPU, one must take far longer than the launch that makes it

LEAST_GAIN = 1e-13  # a step that promises less than this fraction of the cost is near its rounding
SURE = 36.0  # past this score the sigmoid rounds to 0 or 1, and the example has no curvature
LEAST_MOVE = 1e-3  # as a fraction of a score. A step moves an outlier's by at least 1 / SURE
SUM_ROUNDING = 1e-13  # the relative error of a long sum in float64

_compiled = functools.cache(compile)


def over(function: Function, X: Array, *rest: Array) -> Array:
    """`function(X, *rest)`, a chunk at a time where any of them is a Dask array."""
    return (_compiled(function) if any(map(is_chunked, (X, *rest))) else function)(X, *rest)


class Problem:
    """The logistic cost of `X` and `Y`. `size` is each feature's largest magnitude."""

    def __init__(self, X: Array, Y: Array, size: Array) -> None:
        self.X, self.Y, self.zeros = X, Y, np.zeros(len(X) + 1)
        self.unit = np.where(size > 0, size, 1) ** -0.5  # so that no square overflows or vanishes
        self.whole = len(X) <= MOST_FEATURES
        self.rounding = max(2 * float(np.finfo(np.result_type(X.dtype, 1.0)).eps), SUM_ROUNDING)

    def steps(self, decay: Operand, params: Array) -> Iterator[tuple[float, Array, bool]]:
        """For each step: the cost before it, the params after it, and whether those are the best.

        The cost has the penalty `sum(decay * w**2) / 2`.
        """

        def evaluate(params: Array) -> tuple[float, Array]:
            (cost, dw, db), w = self._mean(_slopes, params), params[:-1]
            return float(cost + (decay * w) @ w / 2), np.append(dw + decay * w, db)

        cost, gradient = evaluate(params)
        history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)
        age = period = 1 + min(len(self.X), MOST_FEATURES) // FEATURES_PER_PASS
        flat = False
        while True:
            if fresh := flat or age == period:
                divide, age = self._inverse_hessian(decay, params, gradient), 0
                if self.whole:
                    history.clear()
            step = -_corrected(divide, history, gradient)
            flat = -gradient @ step <= LEAST_GAIN * cost
            # An outlier's curvature holds its weight back until its score is sure. The cost is flat
            # all that while, so the scores must have stopped as well.
            if fresh and flat and not self._scores_differ(params, params + step):
                yield cost, params + step, True
                return
            for _ in range(HALVINGS):
                after, slope = evaluate(params + step)
                # The cost is convex, so if it still falls it has fallen, whatever rounding says.
                if after <= cost or slope @ step <= 0:
                    break
                step = step / 2
            else:
                return
            if (curve := step @ (slope - gradient)) > 0:
                history.append((step, slope - gradient, curve))
            yield cost, params + step, False
            params, cost, gradient, age = params + step, after, slope, age + 1

    def levels_off(self, params: Array, steps: int) -> bool:
        """Whether the cost has no minimum, though Newton's method came to rest at `params`.

        A convex cost has one minimum, so a search from a little further out comes back to the same
        scores. It does not if some examples are separated, as their scores can grow at no cost.
        """
        if not self._mean(_nearly_sure, params)[0]:
            return False
        again = deque(itertools.islice(self.steps(0, 1.25 * params), steps), maxlen=1)
        return not again or self._scores_differ(params, again[0][1])

    def variances(self) -> Array:
        """Each feature's variance, or the largest float where that is larger."""
        moment, weight = self._mean(_moments, self.zeros)  # at zeros, all examples weigh the same
        (squares,) = self._mean(_squares, self.zeros, moment / weight, self.unit)
        return np.nan_to_num(squares / weight / self.unit**2)

    def class_costs(self, params: Array) -> list[float]:
        """The mean loss on each class that has examples."""
        ones, zeros, share = self._mean(_class_losses, params)
        return [loss / count for loss, count in ((ones, share), (zeros, 1 - share)) if count]

    def _scores_differ(self, params: Array, other: Array) -> bool:
        return bool(self._mean(_moved, params, other[:-1], other[-1])[0])

    def _inverse_hessian(self, decay: Operand, params: Array, gradient: Array) -> Function:
        """A function that divides a gradient by the Hessian at `params`."""
        unit, whole, rounding = self.unit, self.whole, self.rounding
        # About their mean, weighted by curvature, the features are independent of the bias.
        moment, weight = self._mean(_moments, params)
        centre = moment / weight
        (hessian,) = self._mean(_products if whole else _squares, params, centre, unit)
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

    def _mean(self, function: Function, params: Array, *rest: Array) -> list[Array]:
        """The means over the examples of what `function(X, y, z, *rest)` sums over a block."""
        X, Y, (n_x, m) = self.X, self.Y, self.X.shape
        # A Dask array has its own chunks. Only squares, and another dtype, need a copy of a block.
        copies = function in (_products, _squares) or X.dtype != np.float64
        entries = DEVICE_BLOCK_ENTRIES if is_on_device(X) else BLOCK_ENTRIES
        width = m if is_chunked(X) else max(16 if copies else 8192, entries // (n_x + 1))
        _, *small = together(X, params[:-1], params[-1], *rest)
        totals = None
        for at in range(0, m, width):
            block = (X, Y) if width >= m else (X[:, at : at + width], Y[:, at : at + width])
            sums = over(_on_block, *block, function, *small)
            totals = list(map(np.add, totals, sums)) if totals else sums
        return [concrete(total) / m for total in totals or ()]


def _corrected(divide: Function, history: Sequence[tuple[Array, ...]], gradient: Array) -> Array:
    """`divide(gradient)`, corrected to agree with past steps: the two loops of L-BFGS."""
    alphas = []
    for step, change, curve in reversed(history):
        alphas.append(step @ gradient / curve)
        gradient = gradient - alphas[-1] * change
    result = divide(gradient)
    if history:
        _, change, curve = history[-1]
        result *= curve / (change @ divide(change))
    for step, change, curve in history:
        result += (alphas.pop() - change @ result / curve) * step
    return result


# Sums over a block of examples, with features `X`, labels `y` and scores `z`.


def _on_block(X: Array, Y: Array, function: Function, w: Array, b: Array, *rest: Array) -> Array:
    X, y = (each if each.dtype == w.dtype else each.astype(w.dtype) for each in (X, Y[0]))
    return function(X, y, w @ X + b, *rest)


def _slopes(X: Array, y: Array, z: Array) -> tuple[Array, ...]:
    likelier, unsure = np.where(z > 0, 1.0, 0.0), abs(z) < SURE

    def loss(z: Array) -> Array:
        # That of the likelier label, plus |z| if it is wrong. So `a - y` keeps all its digits.
        return softplus((1 - 2 * likelier) * z) @ (1.0 * unsure) + (likelier - y) @ z

    total, dz = value_and_grad(loss)(z)
    return total, X @ dz, np.sum(dz)


def _curvatures(z: Array) -> Array:
    doubt = sigmoid(-abs(z)) * (abs(z) < SURE)
    return doubt * (1 - doubt)


def _moments(X: Array, y: Array, z: Array) -> tuple[Array, ...]:
    curvatures = _curvatures(z)
    return X @ curvatures, np.sum(curvatures)


def _deviations(X: Array, z: Array, centre: Array, unit: Array) -> Array:
    return (X - centre[:, None]) * unit[:, None] * np.sqrt(_curvatures(z))


def _products(X: Array, y: Array, *rest: Array) -> tuple[Array]:
    deviations = _deviations(X, *rest)
    return (deviations @ deviations.T,)


def _squares(X: Array, y: Array, *rest: Array) -> tuple[Array]:
    return (np.sum(_deviations(X, *rest) ** 2, axis=1),)


def _class_losses(X: Array, y: Array, z: Array) -> tuple[Array, ...]:
    return y @ softplus(-z), (1 - y) @ softplus(z), np.sum(y)


def _moved(X: Array, y: Array, z: Array, w: Array, b: Array) -> tuple[Array]:
    return (np.sum(1.0 * (abs(w @ X + b - z) > LEAST_MOVE * (1 + abs(z)))),)


def _nearly_sure(X: Array, y: Array, z: Array) -> tuple[Array]:
    return (np.sum(1.0 * (abs(z) > SURE / 3)),)
