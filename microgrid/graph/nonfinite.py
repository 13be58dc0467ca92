"""When NaN or inf turns up: leave out what was not selected, then say where the rest began.

The plain backward pass computes `0 * nan` for an entry that `where` or an index left out. The
careful pass also carries a mask of the entries that reach the result. It runs only after the plain
pass has failed, so finite work never pays for it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from .backward import Gradients, fit, pull_back, unbroadcast
from .errors import NonFiniteWarning
from .names import warn
from .vertex import Handle, Vertex, ancestors, concrete, detach, is_finite, shape_of


def differentiate(root: Vertex, seed: Any, keep_all: bool = False) -> tuple[Gradients, bool]:
    """`pull_back`, with care where needed, and whether the variables' gradients are finite."""
    try:
        gradients = pull_back(root, seed, keep_all)
        if _variables_are_finite(gradients):
            return gradients, True
    except ArithmeticError:  # Python floats raise where NumPy gives inf
        pass
    gradients = _careful_pass(root, seed)[0]
    return gradients, _variables_are_finite(gradients)


def _variables_are_finite(gradients: Gradients) -> bool:
    return all(is_finite(g) for vertex, g in gradients.items() if not vertex.inputs)


def _careful_pass(root: Vertex, seed: Any) -> tuple[Gradients, Gradients]:
    """Each vertex's gradient, and the mask of its entries that reach `root`."""
    gradients, masks = {root: seed}, {root: detach(seed) != 0}
    for vertex in ancestors([root]):
        if vertex in gradients:
            for source, share, mask in _shares(vertex, gradients[vertex], masks[vertex]):
                gradients[source] = gradients[source] + share if source in gradients else share
                masks[source] = masks[source] | mask if source in masks else mask
    return gradients, masks


def _shares(vertex: Vertex, g: Any, live: Any) -> Iterator[tuple[Vertex, Any, Any]]:
    """For each input: what the `live` entries of `vertex` give it, and which entries they use."""
    op = vertex.op
    step = _altered(vertex, lambda value: np.float64(value) if type(value) is float else value)
    g = np.float64(g) if type(g) is float else g
    plain = _altered(step, detach)
    ones = None if op.selects or op.elementwise else _altered(plain, _harmless)
    # A rule spreads NaN to just the entries that depend on it, which shows what those are.
    probe = np.where(live, np.nan, 0.0)
    for position, source in enumerate(vertex.inputs):
        if source is None or not source.active or not op.has_derivative(position):
            continue
        share = op.derive(step, position, g)
        if op.selects:
            used = np.isnan(op.derive(plain, position, probe))
        elif op.elementwise:
            used = live
            if op.name == "mul" and not _may_vary(vertex, 1 - position):
                used = live & (plain.operands[1 - position] != 0)  # a mask, multiplied in
            share = np.where(used, share, 0)
        elif op.name == "matmul" and ones is not None:
            used = np.isnan(op.derive(ones, position, probe))
            flagged = _altered(plain, lambda value: 1.0 * ~np.isfinite(value))
            spoilt = op.derive(flagged, position, 1.0 * live) != 0
            finite = _altered(step, lambda value: np.where(np.isfinite(value), value, 0))
            share = np.where(spoilt, share, op.derive(finite, position, g))
        else:
            used = np.isnan(op.derive(ones or plain, position, probe))
            share = np.where(used | np.isfinite(share), share, 0)
        used = np.broadcast_to(used, shape_of(share))
        if used.shape != shape_of(source.value):
            used = unbroadcast(used, shape_of(source.value)) != 0
        yield source, fit(share, source.value), used


def _may_vary(vertex: Vertex, position: int) -> bool:
    source, value = vertex.inputs[position], vertex.operands[position]
    outer = isinstance(value, Handle) and not value._vertex.level.records
    return outer or (source is not None and source.active)


def _harmless(value: Any) -> Any:
    """Stands in for a value whose NaN or inf would spoil a probe."""
    return value if is_integral(value) else np.where(np.isfinite(value), value, 1.0)


def is_integral(value: Any) -> bool:
    """Whether a value is an integer or boolean, or an array of them."""
    return value.dtype.kind != "f" if hasattr(value, "dtype") else not isinstance(value, float)


def _altered(vertex: Vertex, change: Any) -> Vertex:
    altered = copy.copy(vertex)
    altered.value = change(vertex.value)
    altered.operands = tuple(change(operand) for operand in vertex.operands)
    return altered


def origin(root: Vertex, seed: Any) -> tuple[Vertex, str] | None:
    """The vertex where the NaN or inf in `root` or in its gradients began, and a sentence on it."""
    gradients, masks = _careful_pass(root, seed)

    def trouble(value: Any, vertex: Vertex | None = None) -> str:
        numbers = np.asarray(concrete(value))
        if vertex in masks:
            numbers = numbers[concrete(masks[vertex])]
        return "NaN" if np.isnan(numbers).any() else "inf" if np.isinf(numbers).any() else ""

    if trouble(root.value, root):
        vertex = root
        while sources := [each for each in vertex.inputs if each and trouble(each.value, each)]:
            vertex = sources[0]
        what = trouble(vertex.value, vertex)
        if not vertex.inputs:
            return vertex, f"The input {vertex.name or ''}".strip() + f" holds {what}"
        plain = zip(vertex.inputs, vertex.operands, strict=True)
        for source, operand in plain:
            if source is None and trouble(operand):
                return vertex, f"{_title(vertex)} was given data that holds {trouble(operand)}"
        return vertex, f"{_title(vertex)} gave {what}"
    began: dict[Vertex, tuple[Vertex, str]] = {}
    for vertex in ancestors([root]):
        if vertex not in gradients:
            continue
        what = trouble(gradients[vertex])
        if what and not vertex.inputs:
            return began.get(vertex, (vertex, f"The sum of a variable's gradients is {what}"))
        for source, share, _ in _shares(vertex, gradients[vertex], masks[vertex]):
            if trouble(share):
                here = vertex, f"The derivative of {_title(vertex)} is {trouble(share)}"
                began.setdefault(source, began.get(vertex, here))
    return None


def _title(vertex: Vertex) -> str:
    return (vertex.call or (vertex.written or vertex).op).name


def report(root: Vertex, seed: Any) -> None:
    """Warn of a result that is not finite. The compiler leaves that to an eager run."""
    if isinstance(detach(root.value), Handle):
        return
    found = origin(root, seed)
    if found is not None:
        vertex, sentence = found
        warn(NonFiniteWarning(f"{sentence} ({vertex.site}), so the result is not finite."))
