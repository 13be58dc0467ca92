"""A backward pass in which what was not selected contributes exactly 0.

The plain pass computes `0 * nan` for an entry that `where` or an index left out. This one carries a
mask with each gradient, of the entries that reach the result. It runs only after the plain pass has
given NaN or inf, so finite work never pays for it.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..graph.arrays import Array, Operand, dtype_of, shape_of, together
from ..graph.backward import Share, backward, fit, unbroadcast
from ..graph.node import carries_gradient, detach
from ..graph.vertex import Vertex, ancestors
from .kinks import kinks


@dataclass(slots=True)
class Masked:
    """A gradient, and which of its entries reach the result."""

    gradient: Operand
    live: Array

    def __add__(self, other: Masked) -> Masked:
        return Masked(self.gradient + other.gradient, self.live | other.live)


def masked_share(vertex: Vertex, position: int, given: Masked) -> Masked | None:
    """What the live entries of `vertex` give one input, and which of its entries they use."""
    op, source, live = vertex.op, vertex.inputs[position], given.live
    if source is None or not op.has_derivative(position):
        return None
    g = _as_numpy(given.gradient)
    step = _altered(vertex, lambda value: together(_as_numpy(value), g)[0])
    if op.selects:
        share, used = op.derive(step, position, g), _used(_altered(step, detach), position, live)
    elif op.elementwise:
        used = live
        scaled = op.name == "mul" or (op.name == "div" and position == 1)
        if scaled and not _may_vary(vertex, 1 - position):
            used = live & (detach(step.operands[1 - position]) != 0)  # a mask, multiplied in
        share = np.where(used, op.derive(step, position, g), 0)
        if (kink := kinks(vertex, {})) is not None:
            share = np.where(kink & np.isfinite(g), 0, share)
        used = _gathered(np.broadcast_to(used, shape_of(share)), source.value)
    else:  # it mixes entries, as a matrix product does
        step, uses = _without_unused(step, live)
        share, used = fit(op.derive(step, position, g), source.value), uses[position]
        share = np.where(used | np.isfinite(share), share, 0)
    return Masked(fit(share, source.value), used)


def masked_pass(
    root: Vertex, seed: Operand, share_of: Share = masked_share
) -> dict[Vertex, Masked]:
    """The gradient of each vertex under `root`, with its mask."""
    start = {root: Masked(seed, detach(seed) != 0)}
    return backward(ancestors([root]), start, share_of, keep=True)


def _as_numpy(value: Operand) -> Operand:
    """Python's floats raise where NumPy's give inf."""
    return np.float64(value) if type(value) is float else value


def _used(step: Vertex, position: int, live: Array) -> Array:
    """The entries of an operand that the `live` ones depend on: its rule spreads NaN to those."""
    spread = step.op.derive(step, position, np.where(live, np.nan, 0.0))
    return _gathered(np.isnan(spread), step.operands[position])


def _gathered(mask: Array, value: Operand) -> Array:
    """A mask over `value`, from one over its broadcast form."""
    return mask if mask.shape == shape_of(value) else unbroadcast(mask, shape_of(value)) != 0


def _without_unused(step: Vertex, live: Array) -> tuple[Vertex, dict[int, Array]]:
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
    source = vertex.inputs[position]
    return (source is not None and source.active) or carries_gradient(vertex.operands[position])


def _harmless(value: Operand, kept: Array | bool) -> Operand:
    """`value` with numbers for the NaN and inf that are not `kept`. A matrix stays invertible."""
    if _is_integral(value):
        return value
    shape, dtype = shape_of(value), dtype_of(value)
    square = len(shape) > 1 and shape[-1] == shape[-2]
    filler = 1 + np.eye(shape[-1], dtype=dtype) * math.pi if square else dtype.type(1)
    return np.where(*together(kept | np.isfinite(value), value, filler))


def _is_integral(value: Operand) -> bool:
    """Whether a value is an integer or boolean, or an array of them."""
    return value.dtype.kind != "f" if hasattr(value, "dtype") else type(value) is not float


def _altered(vertex: Vertex, change: Callable[[Operand], Operand]) -> Vertex:
    altered = copy.copy(vertex)
    altered.value = change(vertex.value)
    altered.operands = tuple(change(operand) for operand in vertex.operands)
    return altered
