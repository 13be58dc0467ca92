"""From verdicts on each gradient to the first wrong step: a line by hand, or an operation."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..graph.backward import ancestors, apply_rule
from ..graph.operation import Operation
from ..graph.tape import Vertex, shape_of
from ..notes import as_written, name_of, title_of, written_inputs
from ..ops.custom import Custom
from .causes import Named, causes, mismatch
from .lines import Lines, Source
from .problem import Claim, Problem
from .replay import Replay, altered
from .report import Report, listed
from .rounding import MATERIAL, cotangent
from .verdicts import MOST_USES, Finding, checkable_inputs, judge_rule

MOST_FACTORS = 200  # values to try as the missing factor, so that a long graph stays quick
MOST_LINES = 6  # to list as suspects
PROPAGATED = 10  # how much the rounding in a wrong gradient may grow in the steps after it


def blame_step(problem: Problem, findings: list[Finding]) -> Report:
    """Name the first wrong line of a backward pass, and account for the others."""
    graph = problem.graph
    first_use: dict[Vertex | None, Vertex] = {}
    for vertex in graph.vertices if graph else ():
        first_use.update(dict.fromkeys(written_inputs(vertex), vertex))

    def turn(finding: Finding) -> float:
        """An input's gradient is complete just after that of the first step to use it."""
        vertex = finding.claim.vertex
        if finding.claim.part:
            return first_use[vertex].age + 0.5 if vertex in first_use else 0
        return vertex.age if vertex else 0

    findings = sorted(findings, key=turn)
    missing = [x.claim.name for x in findings if x.verdict == "fail" and x.claim.returned is None]
    findings = [each for each in findings if each.claim.returned is not None]
    wrong = [each for each in findings if each.verdict == "fail"]
    if not wrong:
        reason = listed(missing, "is missing.", "are missing.")
        return Report("fail", reason, missing[0], tuple(_others(findings)))
    if len(wrong) == 2 and not missing and _are_swapped(*wrong):
        pair = [each.claim.name for each in wrong]
        return Report("fail", f"{listed(pair)} are swapped.", pair[0], tuple(_others(findings)))
    lines = None
    with contextlib.suppress(Exception):  # the verdicts stand without it
        lines = problem.subject.grad and Lines(problem, findings)
    inherited: dict[str, list[str]] = {}
    after: dict[Vertex | None, Finding] = {}  # the first wrong step that leads to each vertex
    own: list[Finding] = []
    for finding in wrong:
        origin = after.get(finding.claim.vertex)
        if origin and _inherits(graph, finding, wrong):
            inherited.setdefault(origin.claim.name, []).append(finding.claim.name)
        else:
            own.append(finding)
        if finding.claim.vertex and not finding.claim.part:
            for vertex in ancestors([finding.claim.vertex], written_inputs):
                after.setdefault(vertex, finding)
    scale = max(lines.scale if lines else 1, *(each.scale for each in findings))
    blamed: list[tuple[Finding, list[str]]] = []  # each with its sentence, and then its lines
    while own and len(blamed) < 4:
        source = lines.source(own[0]) if lines else Source()
        finding = source.local or own[0]
        # What follows from a returned intermediate was settled above, and by its values.
        reached = [] if finding in wrong and not finding.claim.part else source.reaches
        heirs = [each for each in own if each in reached or each is own[0]]
        own = [each for each in own if each not in heirs and each.claim.name != finding.claim.name]
        names = [each.claim.name for each in heirs]
        for each in heirs:
            names += inherited.pop(each.claim.name, [])
        if names := [name for name in names if name != finding.claim.name]:
            inherited[finding.claim.name] = names + inherited.get(finding.claim.name, [])
        shown = [f"  {line}" for line in source.lines[: 1 + MOST_LINES]]
        shown[1:1] = ["The mistake may also be in:"] if shown[1:] else []
        blamed.append((finding, [_describe(problem, finding, max(scale, finding.scale)), *shown]))
    (first, (reason, *details)), *others = blamed
    details += [
        listed(names, "inherits", "inherit") + f" the error from {origin}."
        for origin, names in inherited.items()
    ]
    for _, (text, *shown) in others:
        if text != reason:  # two wrong gradients may lead back to one variable
            details += [f"Also, {text}", *(line for line in shown[:1] if line not in details)]
    if own:
        details.append(listed([each.claim.name for each in own], "is", "are") + " wrong too.")
    if missing:
        details.append(listed(missing, "is missing.", "are missing."))
    inner = [each for each in findings if each.verdict == "pass" and not each.claim.part]
    before = [each for each in inner if turn(each) < turn(first)][-1:]
    reason += "".join(f" {each.claim.name} is right." for each in before)
    details += _others([each for each in findings if each not in before])
    return Report("fail", reason, first.claim.name, tuple(details))


def _are_swapped(one: Finding, other: Finding) -> bool:
    pairs = (one, other), (other, one)
    return all(x.truth and x.truth.matches(y.claim.value) for x, y in pairs)


def _others(findings: list[Finding]) -> Iterator[str]:
    if right := [each.claim.name for each in findings if each.verdict == "pass"]:
        yield listed(right, "is right.", "are right.")
    if undecided := [each.claim.name for each in findings if each.verdict == "inconclusive"]:
        yield f"{listed(undecided)} could not be decided."


def _inherits(graph: Replay | None, finding: Finding, wrong: list[Finding]) -> bool:
    """Whether a wrong gradient follows, by right steps, from the other wrong ones."""
    claim = finding.claim
    if not (graph and finding.truth and claim.vertex) or graph.custom:
        return True
    others = (each.claim for each in wrong if each is not finding and not each.claim.part)
    given = {each.vertex: each.value[()] for each in others if each.vertex}
    for vertex, g in given.items():
        if g.shape != shape_of(vertex.value) or not np.isfinite(g).all() or vertex.bypassed:
            return True  # there is no right step from such a gradient to compare with
    for scale in (1, *graph.counts):
        follows = graph.pull_back({vertex: g / scale for vertex, g in given.items()})
        expected = np.asarray(follows.get(claim.vertex, 0) * (1 if claim.part else scale))
        allowed = PROPAGATED * finding.truth.relative * np.max(abs(expected))
        if expected.shape == claim.value.shape and np.all(abs(claim.value - expected) <= allowed):
            return True
    return False


def _describe(problem: Problem, finding: Finding, scale: int) -> str:
    """How a claim is wrong. `scale` is m if the right intermediates are m times the true ones."""
    claim, truth, graph = finding.claim, finding.truth, problem.graph
    if not truth:
        return f"{claim.name} seems to be wrong: it leads to wrong gradients, and to no right one."
    counts = graph.counts if graph else _examples(problem)
    scales: list[float] = [1]
    if not claim.part:  # it may be meant as the course's dZ, m times the true one
        scales = [scale, 1] if scale > 1 else [1, *counts]
        ratio = truth.ratio(claim.value) or 0
        if scale == 1 and any(abs(abs(ratio) / m - 1) < MATERIAL for m in counts):
            scales = [round(-ratio)] if ratio < 0 else [1]
    terms = graph.contributions(claim.vertex) if graph and claim.vertex else []
    factors = list(_factors(problem, graph, claim)) if graph and graph.gradients else []
    if claim.divisor > 1:  # it is described as the user has it, divided by m
        claim = replace(claim, value=claim.value / claim.divisor)
        scales, counts = [1 / claim.divisor], [claim.divisor]
    for m in scales:
        branches = [(f"{name_of(use) or title_of(use)} ({use.site})", g * m) for use, g in terms]
        for cause in causes(claim.value, truth.times(m), counts, branches, factors):
            return f"{claim.name} {cause}"
    nearest = min(scales, key=lambda m: np.nansum(abs(claim.value - truth.values * m)))
    return f"{claim.name} {mismatch(claim.value, truth.times(nearest))}"


def _examples(problem: Problem) -> list[int]:
    """With no graph to show what is averaged over, any axis of the data may be the examples."""
    data = [each for at, each in enumerate(problem.args) if at not in problem.chosen]
    own = {size for leaf in problem.leaves for size in leaf.shape}
    return [size for each in data for size in shape_of(each) if size > 1 and size not in own]


def _factors(problem: Problem, graph: Replay, claim: Claim) -> Named:
    """What a product that gives this gradient might hold: a local derivative, or a named value."""
    shape = claim.at.shape
    for user in graph.users.get(claim.vertex, ()):
        step = as_written(user)
        entrywise = step.op.elementwise or isinstance(step.op, Custom)
        if entrywise and claim.vertex in step.inputs and shape_of(user.value) == shape:
            at = step.inputs.index(claim.vertex)
            if user in graph.gradients and step.op.has_derivative(at):
                slope = apply_rule(altered(step, {}), at, np.ones(shape)[()])
                yield f"the derivative of {title_of(user)} ({user.site})", slope
    for named in problem.steps[-MOST_FACTORS:]:
        if not named.invented and shape_of(named.value) in (shape, ()):
            yield named.name, named.value
            yield f"(1 - {named.name})", 1.0 - named.value


def blame_operation(graph: Replay) -> Report | None:
    """Check each operation alone, users' own first, and name the first wrong one."""
    reached = ancestors([graph.root], lambda each: each.inputs if each.active else ())
    uses: Counter[Operation] = Counter()
    for vertex in sorted(reached, key=lambda each: not isinstance(each.op, Custom)):
        uses[vertex.op] += 1
        if vertex.active and uses[vertex.op] <= (MOST_USES if isinstance(vertex.op, Custom) else 2):
            for text in _faults(vertex, graph.epsilon):
                return Report("fail", text, vertex.op.name)
    for vertex in graph.stops:
        text = f"stop_gradient ({vertex.site}) leaves out part of the slope of f."
        return Report("fail", text, "stop_gradient")
    return None


def _faults(vertex: Vertex, precision: float) -> Iterator[str]:
    """What is wrong with each derivative of one operation."""
    g = cotangent(shape_of(vertex.value))
    for at in checkable_inputs(vertex):
        source = vertex.inputs[at]
        which = f" by input {at}" if len(vertex.inputs) > 1 else ""
        which += f" ({name_of(source)})" if which and source and name_of(source) else ""
        name = f"the derivative of {vertex.op.name}{which}, used at {vertex.site},"
        try:
            finding = judge_rule(vertex, at, g, precision)
        except Exception as error:
            yield f"{name} raised {type(error).__name__}: {error}"
            continue
        if finding.truth:
            claimed, fits = finding.claim.value, g.shape in (finding.claim.at.shape, ())
            factors = [("g, the gradient of its result", g)] if fits else []
            found = causes(claimed, finding.truth, factors=factors)
            yield f"{name} {next(found, None) or mismatch(claimed, finding.truth)}"
