"""`gradcheck`: whether a gradient is right at one point, and if not, which step is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..arraylike.running import within
from ..graph.errors import MicrogridError, UnsupportedError
from ..origins.sites import here
from ..show.outline import outer_broadcast
from ..transforms import gradients
from ..transforms.function import Argnums, Function
from ..transforms.run import Result, Run, on_new_level
from ..transforms.trees import Tree
from .blame import blame_operation, blame_step
from .problem import AlsoClaimed, Problem
from .report import NOT_FINITE, Report, listed
from .verdicts import Checker, Finding

__all__ = ["Report", "gradcheck"]

DIVERGES = (
    "f gives another value on microgrid's nodes than on plain arrays. Is it random, or does it "
    "test type(x)? The plain call was checked, without intermediates."
)


def gradcheck(
    f: Function, *args: Tree, grad: Function | None = None, argnums: Argnums = 0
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
    try:
        return silently(lambda: _check(Problem(f, args, argnums).follow(), grad))
    except AlsoClaimed as claimed:
        return gradcheck(f, *args, grad=grad, argnums=claimed.args)


def silently(function: Callable[[], Result]) -> Result:
    """`function()`, with no warning of NaN or inf from NumPy or microgrid. The report covers them.

    Nested transforms give one warning between them, so this runs as a transform that has given its
    own. Unlike a warnings filter, that affects no other thread and needs no undoing.
    """

    def body(run: Run) -> Result:
        run.warned = True
        return within(None, function)  # and yet new arrays are plain

    return on_new_level(body, [0.0], 0)


def _check(problem: Problem, grad: Function | None) -> Report:
    value = problem.result(problem.point)
    if not np.isfinite(value):
        origins = (f"In {step.name}, {step.origin}." for step in problem.steps if step.origin)
        return Report("inconclusive", f"{NOT_FINITE}. It is {value}.", None, tuple(origins))
    if grad is None and problem.obstacle and not (problem.graph or problem.diverges):
        problem.obstacle.add_note("To check a function that microgrid cannot follow, pass grad=.")
        raise problem.obstacle
    graph = problem.graph if grad is None else None  # whose operations are under test
    try:
        findings = Checker(problem, grad or gradients.grad(problem.f, problem.argnums)).findings()
    except MicrogridError:
        if graph and (report := blame_operation(graph)) is not None:
            return report
        raise
    if not (wrong := [each.claim.name for each in findings if each.verdict == "fail"]):
        report = _without_fault(findings)
    elif graph and (report := blame_operation(graph)) is not None:
        report = replace(report, details=(f"That makes {listed(wrong)} wrong.",))
    else:
        report = blame_step(problem, findings)
    return replace(report, notes=(*_notes(problem, findings), *_broadcasts(problem)))


def _notes(problem: Problem, findings: list[Finding]) -> Iterator[str]:
    if late := [each for each in findings if each.scale > 1]:
        yield (
            f"{listed([each.claim.name for each in late], 'is', 'are')} m = {late[0].scale} times "
            "the true gradient. That is the course's way, which divides by m later."
        )
    for each in findings:
        if each.verdict == "pass" and not np.isfinite(each.claim.value).all():
            yield (
                f"{each.claim.name} holds NaN or inf where its value has rounded to 0 or 1. Those "
                "entries are not checked."
            )
    if problem.diverges:
        yield DIVERGES


def _without_fault(findings: list[Finding]) -> Report:
    right = [each.claim.name for each in findings if each.verdict == "pass"]
    agreed = [listed(right, "is right.", "are right.")] if right else []
    undecided: dict[str, list[str]] = {}
    for each in findings:
        if each.verdict == "inconclusive":
            undecided.setdefault(each.reason.rstrip("."), []).append(each.claim.name)
    if not undecided:
        return Report("pass", agreed[0])
    first, *others = (
        f"{listed(names)} cannot be decided. {reason}." for reason, names in undecided.items()
    )
    return Report("inconclusive", first, None, (*others[:3], *agreed))


def _broadcasts(problem: Problem) -> list[str]:
    """Notes on where a row meets a column. Both passes share that mistake, so it passes."""
    found: dict[str, str] = {}
    for step in problem.steps:
        for vertex in (*step.inner, step.vertex) if step.outer_broadcast else ():
            if shapes := outer_broadcast(vertex):
                found.setdefault(str(vertex.site), shapes)
    return [
        f"at {site}, broadcasting {shapes}. If that is not meant, f itself is wrong: "
        "transpose or reshape one of them."
        for site, shapes in list(found.items())[:2]
    ]
