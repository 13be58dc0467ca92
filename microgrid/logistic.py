"""Logistic regression, as the course builds it. Examples are the columns of `X`, `(n_x, m)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .graph.errors import InputError
from .graph.names import here
from .graph.node import Node
from .graph.operands import floating
from .graph.vertex import shape_of
from .ops.exponential import log, log_sigmoid, sigmoid


def loss(w: Any, b: Any, x: Any, y: Any) -> Any:
    """The loss on one example, from mul, add, sigmoid and log nodes, with `z`, `a` and `L` named.

    `w` and `x` are sequences of one length: lists of scalar nodes, say, or arrays.
    """
    if not np.iterable(w) and not np.iterable(x):
        w, x = [w], [x]
    if not (np.iterable(w) and np.iterable(x) and 0 < len(w) == len(x)):
        raise InputError(f"loss needs one weight in w for each feature in x ({here()}).")
    products = [_number(weight) * _number(feature) for weight, feature in zip(w, x, strict=True)]
    z = _named(sum(products[1:], products[0]) + _number(b), "z")
    return _named(-_log_likelihood(z, _number(y), "a"), "L")


def cost(w: Any, b: Any, X: Any, Y: Any) -> Any:
    """The mean loss over m examples, with `Z`, `A` and `J` named. `w` is `(n_x, 1)`."""
    w, b, X, Y = _problem(w, b, X, Y)
    Z = _named(w.T @ X + b, "Z")
    return _named(-np.mean(_log_likelihood(Z, Y, "A")), "J")


def hand_gradients(w: Any, b: Any, X: Any, Y: Any) -> dict[str, Any]:
    """The backward pass of `cost` by hand. As in the course, `dZ` is not yet divided by m."""
    shapes = np.shape(w), np.shape(b)
    w, b, X, Y = _problem(w, b, X, Y)
    m = X.shape[1]
    A = sigmoid(w.T @ X + b)
    dZ = A - Y
    dw = X @ dZ.T / m
    db = np.sum(dZ) / m
    return {"dZ": dZ, "dw": dw.reshape(shapes[0]), "db": db.reshape(shapes[1])}


def _log_likelihood(z: Any, y: Any, name: str) -> Any:
    a = _named(sigmoid(z), name)
    if isinstance(a, Node) and not a._vertex.level.records:
        return y * log(a) + (1 - y) * log(1 - a)
    return y * log_sigmoid(z) + (1 - y) * log_sigmoid(-z)  # what nodes work out for themselves


def _number(value: Any) -> Any:
    return floating(value, "Logistic regression")


def _named(value: Any, name: str) -> Any:
    return value.named(name) if isinstance(value, Node) else value


def _problem(w: Any, b: Any, X: Any, Y: Any) -> tuple[Any, Any, Any, Any]:
    X, Y = _examples(X, Y)
    w, b = _number(w), _number(b)
    if shape_of(w) not in ((len(X), 1), (len(X),)) or np.size(b) != 1:
        raise InputError(
            f"With X of shape {X.shape}, w must be ({len(X)}, 1) and b a number. They have shapes "
            f"{shape_of(w)} and {shape_of(b)} ({here()})."
        )
    return w if w.ndim == 2 else w.reshape(-1, 1), b, X, Y


def _examples(X: Any, Y: Any) -> tuple[Any, Any]:
    """`X` as `(n_x, m)` and `Y` as `(1, m)`, both floats of one dtype."""
    X, Y = _number(X), _number(Y)
    shapes = f"X has shape {shape_of(X)} and Y has shape {shape_of(Y)} ({here()})"
    if len(shape_of(X)) != 2:
        raise InputError(f"X must be (n_x, m), with one column for each example. {shapes}.")
    m = X.shape[1]
    if m == 0 or np.size(Y) == 0:
        raise InputError(f"There are no examples: {shapes}.")
    if shape_of(Y) not in ((m,), (1, m)):
        if np.size(Y) == len(X) != m:
            raise InputError(f"The examples are in rows, and must be columns: pass X.T. {shapes}.")
        raise InputError(f"Y must be ({m},) or (1, {m}), one label for each column. {shapes}.")
    Y = Y if Y.ndim == 2 else Y.reshape(1, m)
    return X, Y if Y.dtype == X.dtype or isinstance(Y, Node) else Y.astype(X.dtype)
