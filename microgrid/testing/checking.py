"""`gradcheck`: whether a gradient is right at one point, and if not, which step is wrong."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..arrays.dispatch import within
from ..errors import MicrogridError
from ..graph.tape import Result
from ..show.outline import outer_broadcast
from ..transforms.gradients import Argnums, Function, Run, on_new_level
from ..transforms.hosting import check_from_host, device_for
from ..transforms.trees import Tree
from .blame import blame_operation, blame_step
from .conventions import Subject
from .problem import Problem
from .report import NOT_FINITE, Report, Results, listed
from .stored import unmarked
from .verdicts import Checker, Finding

__all__ = ["Report", "gradcheck"]

DIVERGES = (
    "f gives another value on microgrid's nodes than on plain arrays. Is it random, or does it "
    "test type(x)? The plain call was checked, without intermediates."
)
COST_LAST = "f returns two numbers. They agree with the second as the cost, and so were read."
IGNORED = (
    "Each call gets a copy, so f must read the weights from there, and not from a model that it "
    "holds: write lambda model: model.loss(X, y)."
)
NONE_BY_HAND = "No hand-written gradient was found."
SYMMETRIC = (
    "is checked for changes that keep the matrix symmetric, since f reads only one triangle of it."
)
__tracebackhide__ = True  # pytest then shows the user's frames alone


def gradcheck(
    f: Function,
    *args: Tree,
    grad: Function | None = None,
    backward: Function | None = None,
    argnums: Argnums | None = None,
    require: Sequence[str] = (),
    averaged: bool = False,
) -> Report:
    """Check the gradient of `f` at `args` against finite differences. Print the result to see why.

    A gradient written by hand comes in one of three ways:

    - `f` returns it beside the cost, in either order.
    - `grad(*args)` returns it.
    - `f` is a layer that returns `out, cache`, and `backward(dout, cache)` returns it.

    It is one array, a tuple in the order of the arguments, or a dict with keys such as `"dw"`, and
    `"dZ"` for an intermediate that `f` calls `Z`. The arguments at `argnums`, by default the first,
    must have one. With none, microgrid's own gradient is checked, and each `mg.operation` in `f`.
    Gradients that a method stores on its object, as `self.dW` or `self.grads["W"]`, are found too.

    `require` names hand-written gradients that are owed, such as `["dw", "db"]`: one that is absent
    fails the check. `averaged=True` says that a layer divides its weights' gradients, and not its
    input's, by the number of examples.
    """
    options: dict = {"grad": grad, "backward": backward, "argnums": argnums, "averaged": averaged}

    def check() -> Report:
        subject = Subject(f, args, **options)
        report = check_subject(subject, require)
        if subject.ambiguous and not report:
            with contextlib.suppress(MicrogridError):
                if other := check_subject(Subject(f, args, **options, cost_last=True), require):
                    return replace(other, notes=(COST_LAST, *other.notes))
        return report

    if device_for(f, args):
        return check_from_host(gradcheck, f, args, **options, require=require)
    return silently(check)


def silently(function: Callable[[], Result]) -> Result:
    """`function()`, with no warning of NaN or inf from NumPy or microgrid. The report covers them.

    Nested transforms give one warning between them, so this runs as a transform that has given its
    own. Unlike a warnings filter, that affects no other thread and needs no undoing.
    """

    def body(run: Run) -> Result:
        run.level.warned = True
        return within(None, function)  # and yet new arrays are plain

    return on_new_level(body, [0.0], 0)


def check_subject(subject: Subject, require: Sequence[str]) -> Report:
    problem = Problem(subject).follow()
    report = _judge(problem)
    if report and not subject.grad:
        report = replace(report, reason=f"microgrid's own {report.reason} {NONE_BY_HAND}")
    if subject.grad and not problem.claimed:  # it stopped before looking at any gradient
        return report
    report = _demand(problem, report, [require] if isinstance(require, str) else require)
    return _name_unchecked(problem, report) if subject.grad else report


def _demand(problem: Problem, report: Report, require: Sequence[str]) -> Report:
    """Fail a report that lacks a hand-written gradient that is required, as `"dW"` or as `"W"`."""
    results = report.results if problem.subject.grad else {}
    given = {name for name, verdict in results.items() if verdict != "missing"}
    given |= {name.partition("[")[0] for name in given}  # dweights[0] is part of dweights

    def is_given(name: str) -> bool:
        """`"dW"` stands for each weight of that name: those of all layers, or all of a list."""
        stems = name, unmarked(name)
        weights = [path for path in problem.subject.weights if {*stems} & {*path[1:]}]
        if not (weights and results):
            return not given.isdisjoint([name, *(f"d{stem}" for stem in stems)])
        return problem.given.issuperset(weights)

    absent = [f"d{unmarked(name)}" for name in require if not is_given(name)]
    # One that is returned, but names nothing that can be followed, is neither right nor missing.
    found = {name: "inconclusive" if name in problem.unknown else "missing" for name in absent}
    missing = [name for name in found if found[name] == "missing"]
    if missing and report.verdict != "fail":
        details = (report.reason, *report.details) if results else (NONE_BY_HAND,)
        reason = listed(missing, "is missing.", "are missing.")
        report = Report("fail", reason, missing[0], details, report.notes)
    elif absent and report:
        report = replace(report, verdict="inconclusive", reason=f"{listed(absent)} names nothing.")
    return replace(report, results=Results(results | found)) if absent else report


def _name_unchecked(problem: Problem, report: Report) -> Report:
    """Say which weights no gradient was found for. Lone numbers are likely to be settings."""
    keys = problem.subject.keys()
    left = [path for path in problem.subject.weights if path not in problem.claimed]
    names = {path: keys.names[path] if path[2:] else str(path[1]) for path in left}
    if arrays := [names[path] for path in left if np.ndim(keys.leaves[path])]:
        unchecked = listed(arrays, "is unchecked", "are unchecked")
        report = replace(report, reason=f"{report.reason} {unchecked}: no gradient was found.")
    if numbers := [name for name in names.values() if name not in arrays]:
        note = f"no gradient was given for {listed(numbers)}, taken for settings."
        report = replace(report, notes=(*report.notes, note))
    return report


def _judge(problem: Problem) -> Report:
    grad = problem.subject.grad
    value = problem.result(problem.point)
    if not np.isfinite(value):
        origins = (f"In {step.name}, {step.origin}." for step in problem.steps if step.origin)
        return _undecided(problem, f"{NOT_FINITE}. It is {value}.", *origins)
    if grad and problem.ignores_arguments():
        names = listed([problem.names[at] for at in problem.chosen])
        return _undecided(problem, f"f ignores its argument {names}. {IGNORED}")
    if grad is None and problem.obstacle and not (problem.graph or problem.diverges):
        problem.obstacle.add_note("To check a function that microgrid cannot follow, pass grad=.")
        raise problem.obstacle
    graph = problem.graph if grad is None else None  # whose operations are under test
    try:
        findings = Checker(problem).findings()
    except MicrogridError:
        if graph and (report := blame_operation(graph)) is not None:
            return report
        raise
    notes = *_notes(problem, findings), *_broadcasts(problem)
    if not (wrong := [each.claim.name for each in findings if each.verdict == "fail"]):
        report = _without_fault(findings)
    elif graph and (report := blame_operation(graph)) is not None:
        report = replace(report, details=(f"That makes {listed(wrong)} wrong.",))
    else:
        report = blame_step(problem, findings)
    results = {x.claim.name: "missing" if x.claim.returned is None else x.verdict for x in findings}
    return replace(report, notes=notes, results=Results(results))


def _undecided(problem: Problem, reason: str, *details: str) -> Report:
    names = (f"d{problem.keys.names[path]}" for path in problem.keys.owed([]))
    results = Results.fromkeys(names, "inconclusive")
    return Report("inconclusive", reason, None, details, results=results)


def _notes(problem: Problem, findings: list[Finding]) -> Iterator[str]:
    if late := [each for each in findings if each.scale > 1]:
        yield (
            f"{listed([each.claim.name for each in late], 'is', 'are')} m = {late[0].scale} times "
            "the true gradient. That is the course's way, which divides by m later."
        )
    if names := [each.claim.name for each in findings if each.unguarded]:
        yield f"{listed(names, 'ignores', 'ignore')} the tiny offset in a log, as textbooks do."
    for each in findings:
        if each.verdict == "pass" and not np.isfinite(each.claim.value).all():
            yield (
                f"{each.claim.name} holds NaN or inf where its value has rounded to 0 or 1. Those "
                "entries are not checked."
            )
        if each.symmetric:
            yield f"{each.claim.name} {SYMMETRIC}"
        if each.verdict == "pass" and each.claim.returned is None:
            yield f"{each.claim.name} is missing, and its true value is zero."
    if problem.diverges:
        yield DIVERGES
    known = [f"d{name}" for name in (*problem.keys.paths, *problem.named)]
    for key in problem.unknown[:3]:
        guesses = difflib.get_close_matches(key, known, n=1, cutoff=0.5)
        advice = "".join(f" Is it {x}?" for x in guesses if key != f"{x}0")  # dA0 is for data
        if not (problem.graph or problem.diverges):
            advice += f" Intermediates are unknown, as f cannot be followed: {problem.obstacle}"
        yield f"{key!r} names nothing that is differentiated, and is not checked.{advice}"
    if problem.unknown[3:]:
        yield f"nor {'are' if problem.unknown[4:] else 'is'} {listed(problem.unknown[3:])}."


def _without_fault(findings: list[Finding]) -> Report:
    given = [each for each in findings if each.claim.returned is not None]
    right = [each.claim.name for each in given if each.verdict == "pass"]
    agreed = [listed(right, "is right.", "are right.")] if right else []
    undecided: dict[str, list[str]] = {}
    for each in findings:
        if each.verdict == "inconclusive":
            undecided.setdefault(each.reason.rstrip("."), []).append(each.claim.name)
    if not (undecided or right):
        return Report("inconclusive", "no gradient was returned that could be checked.")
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
