"""`gradcheck`: whether a gradient is right at one point, and if not, which step is wrong."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph.arrays import dtype_of
from ..graph.errors import MicrogridError, UnsupportedError
from ..origins.sites import here
from ..show.outline import outer_broadcast
from ..transforms import gradients, trees
from ..transforms.function import Argnums
from .blame import blame_operation, blame_step, listed
from .report import NOT_FINITE, Report
from .subject import AlsoClaimed, Claim, Subject
from .witness import Finding, Witness

__all__ = ["Report", "gradcheck"]

DOUBLE = float(np.finfo(np.float64).eps)


def gradcheck(
    f: Callable[..., Any],
    *args: Any,
    grad: Callable[..., Any] | None = None,
    argnums: Argnums = 0,
) -> Report:
    """Check the gradient of `f` at `args` against finite differences. Print the result to see why.

    `grad(*args)` is a gradient written by hand. It returns what `mg.grad(f, argnums)` would, or a
    dict with keys such as `"dw"` and `"db"`, and `"dZ"` for an intermediate that `f` calls `Z`.
    Without it, microgrid's own gradient is checked, and with it each `mg.operation` in `f`.
    """
    if grad is not None and not callable(grad):
        raise UnsupportedError(
            f"grad is a function of the same arguments as f, not {type(grad).__name__} ({here()}). "
            "For a gradient already worked out, pass grad=lambda *args: gradient."
        )
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        subject = Subject(f, args, argnums)
        value = subject.result(subject.point)
        if not np.isfinite(value):
            steps = subject.outline.steps if subject.graph else []
            origins = (f"In {step.name}, {step.origin}." for step in steps if step.origin)
            return Report("inconclusive", f"{NOT_FINITE}. It is {value}.", None, tuple(origins))
        try:
            report = _check(subject, grad)
        except AlsoClaimed as claimed:
            return gradcheck(f, *args, grad=grad, argnums=(*subject.chosen, *claimed.args))
        return dataclasses.replace(report, notes=(*report.notes, *_broadcasts(subject)))


def _check(subject: Subject, grad: Callable[..., Any] | None) -> Report:
    graph = subject.graph
    if grad is None and subject.obstacle and graph is None:
        subject.obstacle.add_note("To check a function that microgrid cannot follow, pass grad=.")
        raise subject.obstacle
    try:
        witness = _witness(subject, grad or gradients.grad(subject.f, subject.argnums))
    except MicrogridError:
        if grad is None and graph and (report := blame_operation(graph, DOUBLE)) is not None:
            return report
        raise
    findings = witness.findings()
    late = [each for each in findings if each.scale > 1]
    notes = tuple(
        f"{listed([each.claim.name for each in late], 'is', 'are')} m = {first.scale} times the "
        "true gradient. That is the course's way, which divides by m later."
        for first in late[:1]
    )
    notes += tuple(
        f"{each.claim.name} holds NaN or inf where its value has rounded to 0 or 1. Those entries "
        "are not checked."
        for each in findings
        if each.verdict == "pass" and not np.isfinite(each.claim.value).all()
    )
    if wrong := [each.claim.name for each in findings if each.verdict == "fail"]:
        report = blame_operation(graph, witness.precision) if graph and grad is None else None
        if report is not None:
            return dataclasses.replace(report, details=(f"That makes {listed(wrong)} wrong.",))
        return dataclasses.replace(blame_step(subject, findings), notes=notes)
    return _without_fault(findings, notes)


def _without_fault(findings: list[Finding], notes: tuple[str, ...]) -> Report:
    right = [each.claim.name for each in findings if each.verdict == "pass"]
    agreed = [listed(right, "is right.", "are right.")] if right else []
    undecided: dict[str, list[str]] = {}
    for each in findings:
        if each.verdict == "inconclusive":
            undecided.setdefault(each.reason.rstrip("."), []).append(each.claim.name)
    if not undecided:
        return Report("pass", agreed[0], notes=notes)
    first, *others = (
        f"{listed(names)} cannot be decided. {reason}." for reason, names in undecided.items()
    )
    return Report("inconclusive", first, None, (*others[:3], *agreed), notes)


def _witness(subject: Subject, grad: Callable[..., Any]) -> Witness:
    """Get the claims, in float64 if that is the same formula with less rounding to excuse."""

    def claimed(point: np.ndarray, wide: bool = False) -> list[Claim]:
        return subject.claims(grad(*subject.arguments(point, wide)))

    claims = claimed(subject.point)
    inside = [each.value for each in subject.graph.vertices if each.active] if subject.graph else []
    given = [each for each in trees.flatten(subject.args) if isinstance(each, np.ndarray)]
    precision = _epsilon([*subject.leaves, *given, *inside, *(each.value for each in claims)])
    narrow = Witness(subject, claimed, claims, precision, precision)
    if precision == DOUBLE or _epsilon(inside) > DOUBLE:
        return narrow
    try:
        wide = claimed(subject.point, wide=True)
    except (TypeError, ValueError):  # compiled code may take one dtype only
        return narrow
    same = _epsilon([each.value for each in wide]) == DOUBLE and all(
        ours.value.shape == theirs.value.shape
        and np.all(abs(ours.value - theirs.value) <= _allowed(narrow, ours))
        for ours, theirs in zip(claims, wide, strict=True)
    )
    if not same:
        return narrow
    return Witness(subject, lambda point: claimed(point, wide=True), wide, precision, DOUBLE)


def _allowed(witness: Witness, claim: Claim) -> Any:
    slack = witness.slack(claim) if claim.value.shape == claim.at.shape else 0
    return slack + 64 * witness.precision * abs(claim.value)


def _epsilon(values: list[Any]) -> float:
    """The relative rounding error of the narrowest float among `values`."""
    dtypes = {dtype_of(value) for value in values}
    return max([DOUBLE, *(float(np.finfo(each).eps) for each in dtypes if each.kind == "f")])


def _broadcasts(subject: Subject) -> list[str]:
    """A row with a column is wrong in both passes alike, so no gradient can show it."""
    found: dict[str, str] = {}
    for step in subject.outline.steps if subject.graph else []:
        for vertex in (*step.inner, step.vertex) if step.outer_broadcast else ():
            if shapes := outer_broadcast(vertex):
                found.setdefault(str(vertex.site), shapes)
    return [
        f"at {site}, broadcasting {shapes}. If that is not meant, f itself is wrong: "
        "transpose or reshape one of them."
        for site, shapes in list(found.items())[:2]
    ]
