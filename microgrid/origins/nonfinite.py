"""When NaN or inf turns up: leave out what was not selected, and say where the rest began."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..graph.arrays import Array, Operand, together
from ..graph.backward import Gradients, backward
from ..graph.errors import NonFiniteWarning
from ..graph.node import detach, is_finite
from ..graph.vertex import Vertex, ancestors
from .masked import Masked, masked_pass, masked_share
from .notes import name_of, title_of
from .sites import Site, here, resolved, warn


def differentiate(
    root: Vertex, seed: Operand, keep: bool = False, vertices: Iterable[Vertex] | None = None
) -> tuple[Gradients, bool]:
    """The gradients under `root`, masked if need be, and whether the variables' are finite.

    `vertices` saves the search for the ancestors of `root`, where a tape already lists them.
    """
    try:
        found = backward(
            ancestors([root]) if vertices is None else vertices, {root: seed}, keep=keep
        )
        if _variables_are_finite(found):
            return found, True
    except ArithmeticError:  # Python's floats raise where NumPy's give inf
        pass
    found = {vertex: each.gradient for vertex, each in masked_pass(root, seed).items()}
    return found, _variables_are_finite(found)


def _variables_are_finite(gradients: Gradients) -> bool:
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

    def watched_share(vertex: Vertex, position: int, g: Masked) -> Masked | None:
        share, source = masked_share(vertex, position, g), vertex.inputs[position]
        if source and share and (what := _trouble(share.gradient)):
            own = vertex, f"The derivative of {title_of(vertex)} is {what}"
            began.setdefault(source, began.get(vertex, own))
        return share

    found = masked_pass(root, seed, watched_share)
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
