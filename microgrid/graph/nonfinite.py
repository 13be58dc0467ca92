"""When NaN or inf turns up: leave out what was not selected, then say where the rest began.

The plain backward pass computes `0 * nan` for an entry that `where` or an index left out. The
careful pass also carries a mask of the entries that reach the result. It runs only after the plain
pass has failed, so finite work never pays for it.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .backward import Gradients, fit, pull_back, unbroadcast
from .errors import NonFiniteWarning
from .names import warn
from .roots import Paces, kinks
from .vertex import Handle, Vertex, ancestors, concrete, detach, dtype_of, is_finite, shape_of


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
    return all(map(is_finite, [gradients[vertex] for vertex in gradients if not vertex.inputs]))


def _careful_pass(root: Vertex, seed: Any) -> tuple[Gradients, Gradients]:
    """Each vertex's gradient, and the mask of its entries that reach `root`."""
    gradients, masks = {root: seed}, {root: detach(seed) != 0}
    paces: Paces = {}
    for vertex in ancestors([root]):
        if vertex in gradients:
            for source, share, mask in _shares(vertex, gradients[vertex], masks[vertex], paces):
                gradients[source] = gradients[source] + share if source in gradients else share
                masks[source] = masks[source] | mask if source in masks else mask
    return gradients, masks


def _shares(vertex: Vertex, g: Any, live: Any, paces: Paces) -> Iterator[tuple[Vertex, Any, Any]]:
    """For each input: what the `live` entries of `vertex` give it, and which entries they use."""
    op = vertex.op
    if not vertex.inputs:
        return
    step = _altered(vertex, lambda value: np.float64(value) if type(value) is float else value)
    g = np.float64(g) if type(g) is float else g
    plain = _altered(step, detach)
    mixes = not (op.selects or op.elementwise)
    if mixes:
        step, uses = _without_unused(step, live)
    for position, source in enumerate(vertex.inputs):
        if source is None or not source.active or not op.has_derivative(position):
            continue
        share = op.derive(step, position, g)
        if mixes:
            used, share = uses[position], fit(share, source.value)
            share = np.where(used | np.isfinite(share), share, 0)
        elif op.selects:
            used = _used(plain, position, live)
        else:
            used = live
            scaled = op.name == "mul" or (op.name == "div" and position == 1)
            if scaled and not _may_vary(vertex, 1 - position):
                used = live & (plain.operands[1 - position] != 0)  # a mask, multiplied in
            share = np.where(used, share, 0)
            if (kink := kinks(vertex, paces)) is not None:
                share = np.where(kink & np.isfinite(g), 0, share)
            used = _gathered(np.broadcast_to(used, shape_of(share)), source.value)
        yield source, fit(share, source.value), used


def _used(step: Vertex, position: int, live: Any) -> Any:
    """The entries of an operand that the `live` ones depend on: its rule spreads NaN to those."""
    spread = step.op.derive(step, position, np.where(live, np.nan, 0.0))
    return _gathered(np.isnan(spread), step.operands[position])


def _gathered(mask: Any, value: Any) -> Any:
    """A mask over `value`, from one over its broadcast form."""
    return mask if mask.shape == shape_of(value) else unbroadcast(mask, shape_of(value)) != 0


def _without_unused(step: Vertex, live: Any) -> tuple[Vertex, dict[int, Any]]:
    """`step` with no NaN or inf but what the `live` entries use, and which entries those use."""
    finite = _altered(step, lambda value: _harmless(detach(value), False))
    uses = {
        position: _used(finite, position, live)
        for position, operand in enumerate(step.operands)
        if step.op.has_derivative(position) and not _is_integral(operand)
    }
    cleaned = copy.copy(step)
    cleaned.value = _harmless(step.value, live)
    cleaned.operands = tuple(
        _harmless(operand, uses.get(position, True))
        for position, operand in enumerate(step.operands)
    )
    return cleaned, uses


def _may_vary(vertex: Vertex, position: int) -> bool:
    source, value = vertex.inputs[position], vertex.operands[position]
    outer = isinstance(value, Handle) and not value._vertex.level.records
    return outer or (source is not None and source.active)


def _harmless(value: Any, kept: Any) -> Any:
    """`value` with numbers for the NaN and inf that are not `kept`. A matrix stays invertible."""
    if _is_integral(value):
        return value
    shape, dtype = shape_of(value), dtype_of(value)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    filler = 1 + np.eye(shape[-1], dtype=dtype) * math.pi if square else dtype.type(1)
    return np.where(kept | np.isfinite(value), value, filler)


def _is_integral(value: Any) -> bool:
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
    paces: Paces = {}
    for vertex in ancestors([root]):
        if vertex not in gradients:
            continue
        what = trouble(gradients[vertex])
        if what and not vertex.inputs:
            return began.get(vertex, (vertex, f"The sum of a variable's gradients is {what}"))
        for source, share, _ in _shares(vertex, gradients[vertex], masks[vertex], paces):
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
