"""Logistic regression, as the course builds it. Examples are the columns of `X`, `(n_x, m)`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .arrays.devices import is_on_device, namespace, together
from .arrays.labelled import is_labelled
from .arrays.node import Node
from .arrays.operands import floating, is_chunked
from .arrays.values import concrete, level_of
from .by_hand import BY_HAND, constant
from .descent import Descent, checked_number, gradient_descent
from .errors import InputError
from .graph.operation import Array, DType, Operand
from .graph.tape import quietly, shape_of
from .newton import Problem, over
from .ops.exponential import log, log_sigmoid, sigmoid
from .ops.products import matmul
from .reverse import Reverse
from .sites import here, warn
from .transforms.gradients import Function

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Weights = tuple[Array, Operand]  # w and b

NO_COST = 1e-12  # only a plane that separates the classes brings the cost this near to 0
# For such data, `fit` takes the first of these values of l2 that leaves each class's cost low.
PENALTIES, LOW_COST = [10.0**-power for power in range(30)], 0.1
SEPARATED = (
    "A plane separates the classes, so it kept the weights finite with l2={:g} on the standardised "
    "features. Pass l2 to choose for yourself."
)
PARTLY_SEPARATED = (
    "Some examples are separated from the other class, as when a flag marks only one class, so "
    "some weights are large and arbitrary. Pass l2 to keep them small."
)


def loss(w: Array, b: Operand, x: Array, y: Operand) -> Array:
    """The loss on one example, from mul, add, sigmoid and log nodes, with `z`, `a` and `L` named.

    `w` and `x` are sequences of one length: lists of scalar nodes, say, or arrays.
    """
    if not np.iterable(w) and not np.iterable(x):
        w, x = [w], [x]
    w, x = (list(each) if np.iterable(each) else [] for each in (w, x))
    if not 0 < len(w) == len(x):
        raise InputError(f"loss needs one weight in w for each feature in x ({here()}).")
    products = [
        _leaf(weight, f"w{at}") * _leaf(feature, f"x{at}", beside=weight)
        for at, (weight, feature) in enumerate(zip(w, x, strict=True), 1)
    ]
    z = _named(sum(products[1:], products[0]) + _leaf(b, "b", beside=w[0]), "z")
    return _named(-_log_likelihood(z, _leaf(y, "y", beside=z), "a"), "L")


def cost(w: Array, b: Operand, X: Array, Y: Array) -> Array:
    """The mean loss over m examples, with `Z`, `A` and `J` named. `w` is `(n_x, 1)`."""
    w, b, X, Y = _problem(w, b, X, Y)
    Z = _named(w.T @ _leaf(X, "X", beside=w) + _leaf(b, "b", beside=w), "Z")
    return _named(-np.mean(_log_likelihood(Z, _leaf(Y, "Y", beside=Z), "A")), "J")


def hand_gradients(w: Array, b: Operand, X: Array, Y: Array) -> dict[str, Array]:
    """The backward pass of `cost` by hand. As in the course, `dZ` is not yet divided by m."""
    shapes = np.shape(w), np.shape(b)
    w, b, X, Y = _problem(w, b, X, Y)
    m = X.shape[1]
    A = sigmoid(w.T @ X + b)
    dZ = A - Y
    dw = X @ dZ.T / m
    db = np.sum(dZ) / m
    return {"dZ": dZ, "dw": dw.reshape(shapes[0]), "db": db.reshape(shapes[1])}


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier: `w` is `(n_x, 1)`, and `costs` holds the cost before each step."""

    w: np.ndarray
    b: float
    costs: np.ndarray
    features: tuple[Hashable, ...] | None = None  # their labels, if it was trained on a DataFrame

    def predict_proba(self, X: Array) -> np.ndarray:
        """The probability of label 1 for each column of `X`, as `(1, m)`."""
        return self._on_scores(sigmoid, X)

    def predict(self, X: Array) -> np.ndarray:
        """The likelier label, 0 or 1, for each column of `X`, as `(1, m)`."""
        return self._on_scores(lambda Z: (Z > 0).astype(int), X)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the learning curve, on `ax` or in a new figure, and return the Axes."""
        return Descent((self.w, self.b), self.costs).plot(ax)

    def _on_scores(self, function: Function, X: Array) -> Array:
        """`function` of the scores. For a Dask array, that is another, not yet computed."""
        features = _features(X)
        X, n_x = X if is_chunked(X) else _array(X), len(self.w)
        if X.ndim != 2 or len(X) != n_x:
            advice = ""
            if X.shape == (n_x,):
                advice = " For one example, pass X.reshape(-1, 1)."
            elif X.shape[1:] == (n_x,):
                advice = " The examples are in rows: pass X.T."
            raise InputError(
                f"X must be ({n_x}, m), with one column for each example, and has shape "
                f"{X.shape} ({here()}).{advice}"
            )
        if features and self.features and features != self.features:
            raise InputError(
                f"X has other features than the model was trained on, or has them in another order "
                f"({here()}). Pass X.loc[list(model.features)], or X.to_numpy() to go by position."
            )
        if is_chunked(X):
            on_chunk = functools.partial(self._on_scores, function)
            kind = on_chunk(np.empty((n_x, 0), X.dtype))
            return X.rechunk({0: -1}).map_blocks(on_chunk, chunks=(1, X.chunks[1]), meta=kind)
        if X.size:
            _finite_range(X, "X")
        return function(matmul(self.w.T, X) + self.b)

    def __repr__(self) -> str:
        last = f", cost={self.costs[-1]:.6g}" if len(self.costs) else ""
        return f"logistic.Model(n_x={len(self.w)}, steps={len(self.costs)}{last})"


def fit(
    X: Array, Y: Array, learning_rate: float | None = None, steps: int = 1000, l2: float = 0.0
) -> Model:
    """Train from zeros. `Y` is `(m,)` or `(1, m)`, with labels in [0, 1].

    With a `learning_rate`, this is `steps` steps of the course's plain descent. Without one, it is
    Newton's method, to which the features' units do not matter. That stops at the minimum, or
    warns that it found none within `steps`. Either way, `w` and `b` are for `X` as it was given,
    and `l2` adds `l2 / (2 * m) * sum(w**2)` to the cost.
    """
    l2, steps = checked_number(l2, "l2"), int(checked_number(steps, "steps", whole=True))
    features, (X, Y, dtype) = _features(X), _training_set(X, Y)
    (least, most), ((low,), (high,)) = _finite_range(X, "X"), _finite_range(Y, "Y")
    if low < 0 or high > 1:
        raise InputError(
            f"Labels must be in [0, 1], and Y runs from {low} to {high} ({here()}). "
            "To tell one class from the rest, pass Y == that class."
        )
    decay, library = l2 / X.shape[1], namespace(X)
    if learning_rate is not None:
        zeros = library.zeros((len(X), 1), dtype), library.zeros((), dtype)[()]
        descent = gradient_descent(
            _penalised, zeros, X, Y, decay or None, learning_rate=learning_rate, steps=steps
        )
        return Model(descent.params[0], float(descent.params[1]), descent.costs, features)
    size = np.maximum(abs(least), abs(most)).astype(np.float64)
    if (size > np.finfo(np.float64).max / X.shape[1]).any():
        raise InputError(f"Sums of X overflow float64 ({here()}). Scale X down.")
    params, costs = quietly(_optimum, Problem(X, Y, size), decay, steps)
    w = library.array(params[:-1, None], dtype)
    return Model(w, float(params[-1]), np.array(costs), features)


def _features(X: Array) -> tuple[Hashable, ...] | None:
    return tuple(X.index) if is_labelled(X) else None


def _penalised(params: Weights, X: Array, Y: Array, decay: float | None) -> Array:
    w, b = params
    J = cost(w, b, X, Y)
    return J if decay is None else J + decay / 2 * np.sum(w * w)


def _optimum(problem: Problem, decay: float, steps: int) -> tuple[np.ndarray, list[float]]:
    """The params with the least cost, or the best that were found and a warning, and the costs."""
    params, costs = problem.zeros, list[float]()

    def minimise(decay: Operand) -> bool:
        """Search from zeros. True if that ends at a minimum."""
        nonlocal params
        costs.clear()
        for cost, params, best in itertools.islice(problem.steps(decay, problem.zeros), steps):  # noqa: B007
            costs.append(cost)
            if best or cost < NO_COST:
                return cost >= NO_COST
        return False

    advice: Warning = RuntimeWarning("Allow more steps, or pass a larger l2.")
    try:
        found = minimise(decay)
        if costs and costs[-1] < NO_COST and decay:
            advice = RuntimeWarning("It falls to 0, as when all the labels are the same.")
        elif costs and costs[-1] < NO_COST:
            # The weights would grow for ever, and predict worse as they do.
            standard = problem.variances() / problem.X.shape[1]
            for l2 in PENALTIES:
                minimise(l2 * standard)
                if max(problem.class_costs(params)) < LOW_COST:
                    break
            advice = UserWarning(SEPARATED.format(l2))
        elif found and not decay and problem.levels_off(params, steps):
            advice = UserWarning(PARTLY_SEPARATED)
        elif found:
            return params, costs
    except KeyboardInterrupt:
        advice = RuntimeWarning("It was interrupted.")
    warn(type(advice)(f"fit found no minimum of the cost. {advice}"))
    return params, costs


def _training_set(X: Array, Y: Array) -> tuple[Array, Array, DType]:
    """`X` and `Y` as `(n_x, m)` and `(1, m)`, with Dask's left in chunks, and the dtype for `w`."""
    if not (is_chunked(X) or is_chunked(Y)):
        X, Y = together(*map(_array, _examples(X, Y)))
        return X, Y, X.dtype
    X, Y = (each if is_chunked(each) else _array(each) for each in (X, Y))
    if np.isnan(X.size + Y.size):
        raise InputError(f"The chunks are of unknown size ({here()}). Call compute_chunk_sizes().")
    dtype = X.dtype if X.dtype.kind == "f" else np.dtype(np.float64)
    _examples(*(np.broadcast_to(dtype.type(0), each.shape) for each in (X, Y)))
    return X, Y.reshape(1, -1), dtype


def _extremes(values: Array) -> tuple[Array, ...]:
    # NaN and inf carry through min and max, which need no temporary as large as the data.
    values = _number(values)
    ends = np.stack([values.min(axis=1), values.max(axis=1)])
    return np.where(np.isfinite(ends), ends, 0), np.isfinite(ends)


def _finite_range(values: Array, name: str) -> np.ndarray:
    """The least of each row, and the greatest. Raises if there is NaN or inf."""
    ends, finite = map(concrete, over(_extremes, values))
    for row in np.flatnonzero(~finite.all(axis=0)):
        column = int(np.argmin(np.asarray(concrete(np.isfinite(values[row])))))
        found = str(float(values[row, column])).replace("nan", "NaN")
        raise InputError(
            f"{name} holds {found} at [{row}, {column}] ({here()}). "
            "Fill it in, or drop that example."
        )
    return ends


def _log_likelihood(z: Operand, y: Operand, name: str) -> Array:
    a = _named(sigmoid(z), name)
    if _is_drawn(a):
        return y * log(a) + (1 - y) * log(1 - a)
    return y * log_sigmoid(z) + (1 - y) * log_sigmoid(-z)  # what nodes work out for themselves


def _is_drawn(value: Operand) -> bool:
    """Whether this is a node of a graph, and not plain numbers or the compiler's proxy."""
    return isinstance(value, Node) and isinstance(level_of(value), Reverse)


def _leaf(value: Operand, name: str, beside: Operand = None) -> Array:
    """`value`, with the lesson's name if it has none. Beside a drawn node, data becomes one too."""
    value = _number(value)
    if isinstance(value, Node):
        return value.named(name) if level_of(value) is BY_HAND and value.name is None else value
    if isinstance(beside, Node) and level_of(beside) is BY_HAND:
        return constant(beside.dtype.type(value) if type(value) is float else value, name)
    return value


def _array(value: Operand) -> Array:
    value = _number(value)
    return value if is_on_device(value) else np.asarray(value)


def _number(value: Operand) -> Array:
    return floating(value, "Logistic regression")


def _named(value: Operand, name: str) -> Array:
    return value.named(name) if isinstance(value, Node) else value


def _problem(w: Array, b: Operand, X: Array, Y: Array) -> tuple[Array, Array, Array, Array]:
    X, Y = _examples(X, Y)
    w, b = _number(w), _number(b)
    if shape_of(w) not in ((len(X), 1), (len(X),)) or np.size(b) != 1:
        raise InputError(
            f"With X of shape {X.shape}, w must be ({len(X)}, 1) and b a number. They have shapes "
            f"{shape_of(w)} and {shape_of(b)} ({here()})."
        )
    return w if w.ndim == 2 else w.reshape(-1, 1), b, X, Y


def _examples(X: Array, Y: Array) -> tuple[Array, Array]:
    """`X` as `(n_x, m)` and `Y` as `(1, m)`, both floats of one dtype."""
    features = X if type(X) in (list, tuple) else [X]
    labels = [each.axes[-1] for each in (*features, Y) if is_labelled(each)]
    X, Y = _number(X), _number(Y)
    shapes = f"X has shape {shape_of(X)} and Y has shape {shape_of(Y)} ({here()})"
    if np.size(Y) == 0 or shape_of(X)[1:] == (0,):
        raise InputError(f"There are no examples: {shapes}.")
    if len(shape_of(X)) != 2:
        raise InputError(f"X must be (n_x, m), with one column for each example. {shapes}.")
    m = X.shape[1]
    if shape_of(Y) not in ((m,), (1, m)):
        if np.size(Y) == len(X) != m:
            raise InputError(f"The examples are in rows, and must be columns: pass X.T. {shapes}.")
        raise InputError(f"Y must be ({m},) or (1, {m}), one label for each column. {shapes}.")
    if not all(each.equals(labels[0]) for each in labels):
        raise InputError(
            f"The labels of Y are not those of X's columns, or are in another order ({here()}). "
            "Pass Y.loc[X.columns] to line them up, or Y.to_numpy() to pair them by position."
        )
    Y = Y if Y.ndim == 2 else Y.reshape(1, m)
    return X, Y if Y.dtype == X.dtype or _is_drawn(Y) else Y.astype(X.dtype)
