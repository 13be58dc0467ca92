"""From verdicts on each gradient to the first wrong step: a line by hand, or an operation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.arrays import shape_of
from ..graph.backward import fit
from ..graph.vertex import Vertex, ancestors
from ..ops.constant import stop_gradient
from ..ops.custom import Custom
from ..origins.notes import as_written, is_bypassed, name_of, written_inputs
from ..show.outline import title
from .causes import Named, causes, mismatch
from .replay import Replay, altered, cancellation, forward
from .report import Report
from .subject import Claim, Subject
from .witness import Finding, judge, rounding

_MOST_SUSPECTS = 200  # values to try as a missing factor, and uses of one operation to check


def listed(names: Sequence[str], one: str = "", many: str = "") -> str:
    """`a, b and c`, with the verb that fits. Past a handful, the rest are counted."""
    shown = [*names[:6], f"{len(names) - 6:,} more"] if len(names) > 7 else list(names)
    text = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    return f"{text} {one if len(names) == 1 else many}".strip()


def blame_step(subject: Subject, findings: list[Finding]) -> Report:
    """Name the first wrong line of a backward pass, and account for the others."""
    graph = subject.graph
    first_use: dict[Any, Vertex] = {}
    for vertex in graph.vertices if graph else ():
        first_use.update(dict.fromkeys(written_inputs(vertex), vertex))

    def turn(finding: Finding) -> float:
        """An input's gradient is complete just after that of the first step to use it."""
        vertex = finding.claim.vertex
        if finding.claim.part:
            return first_use[vertex].age + 0.5 if vertex in first_use else 0
        return vertex.age if vertex else 0

    findings = sorted(findings, key=turn)
    wrong = [each for each in findings if each.verdict == "fail"]
    heirs: dict[str, list[str]] = {}
    after: dict[Vertex | None, Finding] = {}  # the first wrong step that leads to each vertex
    own: list[Finding] = []
    for finding in wrong:
        origin = after.get(finding.claim.vertex)
        if origin and _inherits(graph, finding, findings):
            heirs.setdefault(origin.claim.name, []).append(finding.claim.name)
        else:
            own.append(finding)
        if finding.claim.vertex and not finding.claim.part:
            for vertex in ancestors([finding.claim.vertex], written_inputs):
                after.setdefault(vertex, finding)
    scale = max(each.scale for each in findings)
    first, *others = (_describe(subject, each, scale) for each in own[:4])
    details = [
        listed(names, "inherits", "inherit") + f" the error from {origin}."
        for origin, names in heirs.items()
    ]
    details += [f"Also, {text}" for text in others]
    if own[4:]:
        details.append(listed([each.claim.name for each in own[4:]], "is", "are") + " wrong too.")
    right = [each for each in findings if each.verdict == "pass"]
    before = [each for each in right if not each.claim.part and turn(each) < turn(own[0])][-1:]
    first += "".join(f" {each.claim.name} is right." for each in before)
    if rest := [each.claim.name for each in right if each not in before]:
        details.append(listed(rest, "is right.", "are right."))
    if undecided := [each.claim.name for each in findings if each.verdict == "inconclusive"]:
        details.append(f"{listed(undecided)} could not be decided.")
    return Report("fail", first, own[0].claim.name, tuple(details))


def _inherits(graph: Replay | None, finding: Finding, findings: list[Finding]) -> bool:
    """Whether a wrong gradient follows, by right steps, from the ones claimed before it."""
    claim = finding.claim
    earlier = [each.claim for each in findings if not each.claim.part and each is not finding]
    if not graph or not finding.truth or graph.has_custom:
        return True
    wrong = [each.claim for each in findings if each.verdict == "fail" and each.claim in earlier]
    if any(
        each.value.shape != each.at.shape
        or not np.isfinite(each.value).all()
        or (each.vertex and is_bypassed(each.vertex))
        for each in wrong
    ):
        return True  # there is no right step from such a gradient to compare with
    for scale in (1, *graph.counts):
        given: Any = {each.vertex: each.value[()] / scale for each in wrong}
        follows = graph.pulled(given).get(claim.vertex, 0)  # type: ignore[arg-type]
        expected = follows * (1 if claim.part else scale)
        allowed = 10 * finding.truth.relative * np.max(abs(expected))
        if np.shape(expected) == claim.value.shape and np.all(
            abs(claim.value - expected) <= allowed
        ):
            return True
    return False


def _describe(subject: Subject, finding: Finding, scale: int) -> str:
    claim, truth, graph = finding.claim, finding.truth, subject.graph
    assert truth
    counts = graph.counts if graph else _examples(subject)
    scales = [1]
    if not claim.part:  # it may be meant as the course's dZ, m times the true one
        scales = [scale, 1] if scale > 1 else [1, *counts]
        ratio = abs(truth.ratio(claim.value) or 0)
        if scale == 1 and any(abs(ratio / m - 1) < 1e-4 for m in counts):
            scales = [round(ratio)] if truth.ratio(claim.value) < 0 else [1]  # type: ignore[operator]
    branches: list[tuple[str, Any]] = []
    factors: list[tuple[str, Any]] = []
    if graph and claim.vertex and "gradients" in vars(graph):
        branches = [(_use(user), share) for user, share in graph.shares(claim.vertex)]
        factors = list(_factors(subject, graph, claim))
    for each in scales:
        scaled = [(use, share * each) for use, share in branches]
        for cause in causes(claim.value, truth.times(each), counts, scaled, factors):
            return f"{claim.name} {cause}"
    gaps = {each: np.nansum(abs(claim.value - truth.values * each)) for each in scales}
    return f"{claim.name} {mismatch(claim.value, truth.times(min(gaps, key=gaps.__getitem__)))}"


def _examples(subject: Subject) -> list[int]:
    """With no graph to show what is averaged over, any axis of the data may be the examples."""
    data = [each for at, each in enumerate(subject.args) if at not in subject.chosen]
    own = {size for leaf in subject.leaves for size in leaf.shape}
    return [size for each in data for size in shape_of(each) if size > 1 and size not in own]


def _use(vertex: Vertex) -> str:
    return f"{name_of(vertex) or title(vertex)} ({vertex.site})"


def _factors(subject: Subject, graph: Replay, claim: Claim) -> Named:
    """What a product that gives this gradient might hold: a local derivative, or a named value."""
    shape = claim.at.shape
    for vertex in [each for each in graph.vertices if shape_of(each.value) == shape][
        :_MOST_SUSPECTS
    ]:
        step = as_written(vertex)
        if step.op.elementwise or isinstance(step.op, Custom):
            for at, source in enumerate(step.inputs):
                if (
                    source
                    and vertex in graph.gradients
                    and source.active
                    and step.op.has_derivative(at)
                ):
                    slope = step.op.derive(altered(step, {}), at, np.ones(shape)[()])
                    if source is claim.vertex and shape_of(slope) == shape:
                        yield f"the derivative of {title(vertex)} ({vertex.site})", slope
    for named in subject.outline.steps[-_MOST_SUSPECTS:]:
        if not named.invented and shape_of(named.value) in (shape, ()):
            yield named.name, named.value
            yield f"(1 - {named.name})", 1.0 - named.value


def blame_operation(graph: Replay, precision: float) -> Report | None:
    """Check each operation alone, from the result backward, and name the first wrong one."""
    reached = ancestors([graph.root], _active_inputs)
    tried: dict[Any, int] = {}
    for vertex in sorted(reached, key=lambda each: not isinstance(each.op, Custom)):
        tried[vertex.op] = tried.get(vertex.op, 0) + 1
        if tried[vertex.op] <= (_MOST_SUSPECTS if isinstance(vertex.op, Custom) else 2):
            for text in _faults(vertex, precision):
                return Report("fail", text, vertex.op.name)
    for vertex in graph.vertices:
        if vertex.op is stop_gradient and vertex.inputs[0] and vertex.inputs[0].active:
            text = f"stop_gradient ({vertex.site}) leaves out part of the slope of f."
            return Report("fail", text, "stop_gradient")
    return None


def _active_inputs(vertex: Vertex) -> list[Vertex]:
    return [each for each in vertex.inputs if each and each.active and vertex.active]


def _faults(vertex: Vertex, precision: float) -> Iterator[str]:
    """What is wrong with each derivative of one operation, at the operands that it was given."""
    step = altered(vertex, {})
    random, shape = np.random.default_rng(0), shape_of(vertex.value)
    g = (random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape))[()]
    for at, source in enumerate(vertex.inputs):
        if not (source and source.active and vertex.active):
            continue
        which = f" by input {at}" if len(vertex.inputs) > 1 else ""
        which += f" ({name_of(source)})" if which and name_of(source) else ""
        name = f"the derivative of {vertex.op.name}{which}, used at {vertex.site},"
        operand = np.array(step.operands[at], float)

        def moved(entries: Any, at: int = at, shape: Any = operand.shape) -> Vertex:
            near = altered(step, {})
            near.operands = (
                *step.operands[:at],
                entries.reshape(shape)[()],
                *step.operands[at + 1 :],
            )
            near.value = forward(near)
            return near

        def f(entries: np.ndarray) -> float:
            try:
                return float(np.sum(g * moved(entries).value))
            except (ArithmeticError, ValueError):
                return np.nan

        def share(near: Vertex, at: int = at, operand: Any = operand) -> Any:
            if not near.op.has_derivative(at):
                return np.zeros_like(operand)
            return np.asarray(fit(near.op.derive(near, at, g), operand))

        if not (vertex.op.has_derivative(at) or isinstance(vertex.op, Custom)):
            continue
        try:
            claim = Claim(name, share(moved(operand)), operand, source)
        except Exception as error:
            yield f"{name} raised {type(error).__name__}: {error}"
            continue
        slack = np.zeros(operand.shape)
        for seed in range(4) if vertex.op.has_derivative(at) else ():
            gap = cancellation(moved(operand), at, g, rounding(precision, seed))
            slack = np.maximum(slack, fit(abs(gap), operand))
        finding = judge(claim, f, precision, slack)
        if finding.truth:
            factors = [("g, the gradient of its result", g)] if shape in (operand.shape, ()) else []
            found = causes(claim.value, finding.truth, factors=factors)
            yield f"{name} {next(found, None) or mismatch(claim.value, finding.truth)}"
