"""The backward pass: the chain rule, from the newest vertex to the oldest."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Any

import numpy as np

from .vertex import Vertex, ancestors, dtype_of, shape_of, written_inputs

Gradients = dict[Vertex, Any]


def pull_back(root: Vertex, seed: Any, keep_all: bool = False) -> Gradients:
    """The gradient of each variable under `root`, or with `keep_all` of each vertex."""
    gradients = {root: seed}
    owned: set[Vertex] = set()  # those whose gradient is an array that nothing else refers to
    waiting = [(root.age, root)]
    while waiting:
        vertex = heappop(waiting)[1]
        g = gradients[vertex] if keep_all or not vertex.inputs else gradients.pop(vertex)
        op = vertex.op
        rules: Any = op.derivatives
        for position, source in enumerate(vertex.inputs):
            if source is None or not source.active:
                continue
            total = gradients.get(source)
            if op.scalar is not None:  # the common case, without two more calls
                share = rules[position](g, vertex.value, *vertex.operands)
            elif not op.has_derivative(position):
                continue
            elif op.add_into and total is not None and _are_plain(total, g, *vertex.operands):
                if source not in owned:
                    owned.add(source)
                    total = gradients[source] = np.array(total)
                op.add_into(total, g, *vertex.operands[1:], **vertex.settings)
                continue
            else:
                share = op.derive(vertex, position, g)
            if type(share) is not float or type(source.value) is not float:
                share = fit(share, source.value)
            if total is None:
                gradients[source] = share
                heappush(waiting, (source.age, source))
            else:
                gradients[source] = total + share
    return gradients


def _are_plain(total: Any, *others: Any) -> bool:
    plain = np.ndarray | np.generic | float
    return type(total) is np.ndarray and all(isinstance(other, plain) for other in others)


def fit(gradient: Any, value: Any) -> Any:
    """Give a gradient the shape and dtype of its value. This is where broadcasting is undone."""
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
    for vertex in ancestors(unreached):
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
