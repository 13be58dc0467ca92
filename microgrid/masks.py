"""The careful pass, which runs only once the plain one has given NaN or inf.

The plain pass computes `0 * nan` for an entry that `where` or an index left out. This one carries a
mask with each cotangent, of the entries that reach the result, so that what was not selected
contributes exactly 0. If NaN or inf remains, it finds the step at which that began.
"""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays.devices import is_number, pull_back_anywhere, together
from .arrays.values import carries_gradient, detach, is_finite
from .errors import NonFiniteWarning
from .graph.backward import (
    Cotangents,
    PullBack,
    ancestors,
    apply_rule,
    backward,
    conform,
    unbroadcast,
)
from .graph.operation import Array, Operand, add, div, mul, neg, sub
from .graph.tape import Vertex, dtype_of, shape_of
from .notes import name_of, title_of
from .ops.elementwise import choose, maximum, minimum, positive, power, relu, sqrt
from .ops.indexing import concatenate, getitem, scatter, setitem, stack
from .ops.products import matmul
from .ops.reducing import reduce_max, reduce_sum
from .ops.shape import broadcast, cast, copied, reshape, transpose
from .ops.statistics import cumsum, var
from .sites import Site, here, resolved, warn


@dataclass(slots=True)
class Masked:
    """A gradient, and which of its entries reach the result."""

    gradient: Operand
    live: Array

    def __add__(self, other: Masked) -> Masked:
        return Masked(self.gradient + other.gradient, self.live | other.live)


def masked_pull_back(vertex: Vertex, position: int, given: Masked) -> Masked:
    """What the live entries of `vertex` give one input, and which of its entries they use."""
    op, value, live = vertex.op, vertex.inputs[position].value, given.live  # type: ignore[union-attr]
    g = _as_numpy(given.gradient)
    step = _altered(vertex, lambda value: together(_as_numpy(value), g)[0])
    if op.selects:
        term, used = apply_rule(step, position, g), _used(_altered(step, detach), position, live)
    elif op.elementwise:
        used = live
        scaled = op is mul or (op is div and position == 1)
        if scaled and not _may_vary(vertex, 1 - position):
            used = live & (detach(step.operands[1 - position]) != 0)  # a mask, multiplied in
        term = np.where(used, apply_rule(step, position, g), 0)
        if (kink := _bounded_roots(vertex)) is not None:
            term = np.where(kink & np.isfinite(g), 0, term)
        used = _gathered(np.broadcast_to(used, shape_of(term)), value)
    else:  # it mixes entries, as a matrix product does
        step, uses = _without_unused(step, live)
        term, used = conform(apply_rule(step, position, g), value), uses[position]
        term = np.where(used | np.isfinite(term), term, 0)
    return Masked(conform(term, value), used)


def masked_pass(
    root: Vertex, seed: Operand, through: PullBack = masked_pull_back
) -> dict[Vertex, Masked]:
    """The gradient of each vertex under `root`, with its mask."""
    start = {root: Masked(seed, detach(seed) != 0)}
    return backward(ancestors([root]), start, through, keep=True)


def _as_numpy(value: Operand) -> Operand:
    """Python's floats raise where NumPy's give inf."""
    return np.float64(value) if type(value) is float else value


def _used(step: Vertex, position: int, live: Array) -> Array:
    """The entries of an operand that the `live` ones depend on: its rule spreads NaN to those."""
    spread = apply_rule(step, position, np.where(live, np.nan, 0.0))
    # A rule may also give NaN by itself, as that of `var` does with no degrees of freedom.
    return _gathered(np.isnan(spread) & np.any(live), step.operands[position])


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


# Where a NaN or inf began.


def careful_backward(
    root: Vertex, seed: Operand, vertices: list[Vertex], keep: bool = False, failed: bool = False
) -> tuple[Cotangents, bool]:
    """The cotangents under `root`, masked if need be, and whether the variables' are finite.

    With `failed`, the plain pass is known to give NaN or inf.
    """
    with contextlib.suppress(ArithmeticError):  # Python's floats raise where NumPy's give inf
        if not failed:
            found = backward(vertices, {root: seed}, pull_back_anywhere, keep)
            if _variables_are_finite(found):
                return found, True
    found = {vertex: each.gradient for vertex, each in masked_pass(root, seed).items()}
    return found, _variables_are_finite(found)


def _variables_are_finite(gradients: Cotangents) -> bool:
    return all(map(is_finite, [gradients[vertex] for vertex in gradients if not vertex.inputs]))


def report(root: Vertex, seed: Operand) -> None:
    """Warn of a result that is not finite."""
    found = origin(root, seed)
    if found is not None:
        vertex, sentence = found
        warn(NonFiniteWarning(f"{sentence} ({_site(vertex, root)}), so the result is not finite."))


def origin(root: Vertex, seed: Operand) -> tuple[Vertex, str] | None:
    """The vertex where the NaN or inf in `root` or in its gradients began, and a sentence on it."""
    began: dict[Vertex, tuple[Vertex, str]] = {}

    def watched(vertex: Vertex, position: int, g: Masked) -> Masked:
        term, source = masked_pull_back(vertex, position, g), vertex.inputs[position]
        if source and (what := _trouble(term.gradient)):
            own = vertex, f"The derivative of {title_of(vertex)} is {what}"
            began.setdefault(source, began.get(vertex, own))
        return term

    found = masked_pass(root, seed, watched)
    if _trouble(root.value, found[root].live):
        return _origin_of_value(root, found)
    for vertex in ancestors([root]):
        if not vertex.inputs and vertex in found and (what := _trouble(found[vertex].gradient)):
            return began.get(vertex, (vertex, f"The sum of a variable's gradients is {what}"))
    return None


def _origin_of_value(root: Vertex, found: dict[Vertex, Masked]) -> tuple[Vertex, str]:
    """Follow the NaN or inf in `root` back through the entries that were selected."""

    def trouble(vertex: Vertex) -> str:
        return _trouble(vertex.value, found[vertex].live if vertex in found else True)

    vertex = root
    while sources := [each for each in vertex.inputs if each and trouble(each)]:
        vertex = sources[0]
    if not vertex.inputs:
        return vertex, f"The input {name_of(vertex) or ''}".strip() + f" holds {trouble(vertex)}"
    for source, operand in zip(vertex.inputs, vertex.operands, strict=True):
        if source is None and _trouble(operand):
            return vertex, f"{title_of(vertex)} was given data that holds {_trouble(operand)}"
    return vertex, f"{title_of(vertex)} gave {trouble(vertex)}"


def _trouble(value: Operand, live: Array = True) -> str:
    """Whether the `live` entries hold "NaN", "inf" or neither."""
    value = np.where(*together(live, detach(value), 0))
    return (
        ""
        if is_finite(value)
        else "inf"
        if is_finite(np.where(np.isnan(value), value, 0))
        else "NaN"
    )


def _site(vertex: Vertex, root: Vertex) -> Site:
    """Where the user made `vertex`. For a step inside `np.mean`, that is where its result was."""
    later = (
        [each for each in ancestors([root]) if each.age <= vertex.age]
        if vertex.inputs
        else [vertex]
    )
    return next(filter(None, (resolved(each.site) for each in reversed(later))), None) or here()


# A norm that is written out, as in `sqrt(sum(x**2))`. A root is infinitely steep at 0. But where
# what is under it leaves 0 slowly enough, the two make a kink like that of `abs`, of slope 0.

_TERMWISE = {add, sub, neg, positive, maximum, minimum, relu, cast, copied}
_ROUTING = {reduce_sum, cumsum, reduce_max, choose, reshape, transpose, broadcast}
_ROUTING |= {getitem, setitem, scatter, concatenate, stack}
_FOLLOWED = _TERMWISE | _ROUTING | {mul, matmul, div, power, var}


def _bounded_roots(vertex: Vertex) -> Array:
    """Where `vertex` is a root of 0 with a bounded slope. None if it is not a root."""
    exponent, under = 0.5 if vertex.op is sqrt else _exponent(vertex), vertex.inputs[0]
    if under is None or not 0 < exponent < 1 or under.op not in _FOLLOWED:
        return None
    degree = round(1 / exponent, 9)
    steep: dict[Vertex, Array] = {}  # 1 where a vertex may change faster than `step ** degree`

    def followed(each: Vertex) -> list[Vertex]:
        return [x for x in each.inputs if x and x.active] if each.op in _FOLLOWED else []

    for each in reversed(ancestors([under], followed)):
        mask = together(np.where(_steepness(each, steep, degree) != 0, 1.0, 0.0), vertex.value)[0]
        steep[each] = np.broadcast_to(mask, shape_of(each.value))
    return (detach(under.value) == 0) & (steep[under] == 0)


def _exponent(vertex: Vertex) -> float:
    """The fixed number that a power raises to, or 0."""
    if vertex.op is not power or ((source := vertex.inputs[1]) and source.active):
        return 0
    exponent = vertex.operands[1]
    return float(exponent) if is_number(exponent) else 0


def _steepness(vertex: Vertex, known: dict[Vertex, Array], degree: float) -> Array:
    """The rules of differentiation, on whether each term is 0."""
    op = vertex.op
    if op not in _FOLLOWED:
        return 1.0
    if op is var:  # a mean of squares
        return detach(vertex.value) != 0 if degree <= 2 else 1.0
    *values, _ = together(*map(detach, vertex.operands), vertex.value)
    slopes = [
        known[source] if source and source.active else np.zeros(shape_of(value))
        for source, value in zip(vertex.inputs, values, strict=True)
    ]
    slopes = together(*slopes, vertex.value)[:-1]
    if op in _TERMWISE:
        return sum(slopes)
    if op in _ROUTING:
        routed = [slopes[at] if op.has_derivative(at) else each for at, each in enumerate(values)]
        return op(*routed, **vertex.params)
    sizes = [np.where(value != 0, 1.0, 0.0) for value in values]
    if op is power:
        return slopes[0] * sizes[0] if _exponent(vertex) >= degree else sum(slopes)
    if degree > 2:  # two factors of 0 are no longer enough
        sizes = [size + slope for size, slope in zip(sizes, slopes, strict=True)]
    if op is div:
        return slopes[0] + sizes[0] * slopes[1]
    terms = ([*sizes[:at], slope, *sizes[at + 1 :]] for at, slope in enumerate(slopes))
    return sum(op(*factors, **vertex.params) for factors in terms)
