"""The backward pass: the chain rule, from the newest vertex to the oldest."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np

from .vertex import Vertex, ancestors, dtype_of, shape_of, written_inputs

Gradients = dict[Vertex, Any]
_PLAIN = np.ndarray, np.generic, float


def pull_back(root: Vertex, seed: Any, keep_all: bool = False) -> Gradients:
    """The gradient of each variable under `root`, or with `keep_all` of each vertex."""
    gradients = {root: seed}
    owned: set[Vertex] = set()  # those whose gradient is an array that nothing else refers to
    waiting: list[tuple[int, Vertex]] = []
    upcoming = root if root.inputs else None  # known to be the newest, so it skips the heap
    while upcoming is not None or waiting:
        vertex = heappop(waiting)[1] if upcoming is None else upcoming
        upcoming = None
        g = gradients[vertex] if keep_all else gradients.pop(vertex)
        op, operands = vertex.op, vertex.operands
        rules: Any = op.derivatives
        position = -1
        for source in vertex.inputs:
            position += 1  # enumerate would be a tenth of a scalar's whole cost
            if source is None or not source.active:
                continue
            total = gradients.get(source)
            if op.scalar is not None:  # the common case, in the forms that Python calls fastest
                if len(operands) == 2:
                    share = rules[position](g, vertex.value, operands[0], operands[1])
                else:
                    share = rules[0](g, vertex.value, operands[0])
            elif not op.has_derivative(position):
                continue
            elif op.add_into and type(total) is np.ndarray and _are_plain(g, *operands):
                if source not in owned:
                    owned.add(source)
                    total = gradients[source] = np.array(total)
                op.add_into(total, g, *operands[1:], **vertex.settings)
                continue
            else:
                share = op.derive(vertex, position, g)
            value, kind = source.value, type(share)
            if kind is not type(value) or not (
                kind is float
                or (
                    kind is np.ndarray and share.shape == value.shape and share.dtype is value.dtype
                )
            ):
                share = fit(share, value)
            if total is not None:
                gradients[source] = total + share
                continue
            gradients[source] = share
            if not source.inputs:
                continue
            if source.age == vertex.age + 1:
                upcoming = source
            else:
                heappush(waiting, (source.age, source))
    return gradients


def _are_plain(*values: Any) -> bool:
    return all(isinstance(value, _PLAIN) for value in values)


def fit(gradient: Any, value: Any) -> Any:
    """Give a gradient the shape and dtype of its value. This is where broadcasting is undone."""
    if type(gradient) is np.float64 and type(value) is float:
        return float(gradient)
    shape, dtype = shape_of(value), dtype_of(value)
    if shape_of(gradient) != shape:
        gradient = unbroadcast(gradient, shape)
    if dtype_of(gradient) != dtype:
        gradient = dtype.type(gradient) if type(gradient) is float else gradient.astype(dtype)
    return float(gradient) if type(gradient) is np.float64 else gradient


def unbroadcast(gradient: Any, shape: tuple[int, ...]) -> Any:
    """Sum over the axes along which an array of `shape` was repeated."""
    if not shape:
        return gradient.sum()
    extra = gradient.ndim - len(shape)
    if extra:
        gradient = gradient.sum(axis=tuple(range(extra)))
    axes = tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis])
    return gradient.sum(axis=axes, keepdims=True) if axes else gradient


def store(root: Vertex, gradients: Gradients) -> None:
    """Set `.grad`. Behind a `stop_gradient` it is 0, and not what an earlier pass left there."""
    unreached = [] if root.active else [root]
    for vertex, gradient in gradients.items() if root.active else ():
        vertex.grad = gradient
        for source in vertex.inputs:
            if source is not None and source not in gradients:
                unreached.append(source)
    for vertex in ancestors(unreached) if unreached else ():
        if vertex.active and vertex not in gradients:
            vertex.grad = np.zeros_like(vertex.value)


def fill_bypassed(root: Vertex, gradients: Gradients) -> None:
    """Work out the gradients of the vertices that stable forms go around, as they were written."""
    shares: Gradients = {root: gradients[root]}
    for vertex in ancestors([root], written_inputs):
        if vertex.bypassed and vertex in shares:
            gradients[vertex] = shares[vertex]
        step, g = vertex.written or vertex, gradients.get(vertex)
        for position, source in enumerate(step.inputs if g is not None else ()):
            if source and source.bypassed and source.active and step.op.has_derivative(position):
                # With y = 0 and a rounded to 0, the term y*log(a) gives 0, not 0/0.
                if type(g) is not float:
                    share = step.op.derive(step, position, g)
                    share = np.where(g == 0, 0, share) if step.op.elementwise else share
                else:
                    share = step.op.derive(step, position, np.float64(g)) if g else 0.0
                    share = share if g else np.zeros_like(source.value)[()]
                shares[source] = shares.get(source, 0) + fit(share, source.value)
