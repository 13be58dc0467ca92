"""From wrong gradients back to the line of the user's backward pass where the error began.

The suspects are the assignments that lead to the wrong gradients and to nothing that is right. An
assignment is confirmed by its value, whatever its name: if it equals a value of the forward pass, a
gradient, one use's share of a gradient or a local derivative. All this runs only once a returned
gradient has failed, so a local variable never fails a check.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..graph.arrays import Array, Operand, shape_of
from ..graph.vertex import Vertex
from ..transforms.function import Function
from .problem import Claim, Problem
from .rounding import PRECISE, cotangent, tolerance
from .verdicts import Finding
from .watching import Assignment, Record


@dataclass
class Source:
    """Where an error began."""

    line: str | None = None
    local: Claim | None = None  # the variable to blame, unless it is the returned gradient itself
    reaches: list[Finding] = field(default_factory=list)  # the wrong gradients that it leads to
    others: list[str] = field(default_factory=list)  # lines that could not be cleared


class Lines:
    """One run of `grad`, set beside the findings on what it returned."""

    def __init__(self, problem: Problem, grad: Function, findings: list[Finding]) -> None:
        if problem.graph and any(map(_is_tied, problem.graph.vertices)):
            problem = problem.moved  # at a ReLU's 0, right gradients differ from ours
        self.problem, self.graph = problem, problem.graph
        self.record = record = Record(grad, problem.arguments(problem.point))
        made = {each.name: record.of(each.returned) for each in problem.claims(record.result)}
        self.made = {each: found for each in findings if (found := made.get(each.claim.name))}
        self.wrong = {x: each for each, x in self.made.items() if each.verdict == "fail"}
        right = {x for each, x in self.made.items() if each.verdict == "pass"}
        self.scales = [1, *(self.graph.counts if self.graph else ())]
        self.relative = max(PRECISE, tolerance(self.graph.epsilon if self.graph else 0))
        truths: dict[int, list[float]] = defaultdict(list)
        for truth in (problem.result(problem.point), *self._truths()):
            truths[np.size(truth)].append(_fingerprint(truth))
        tables = defaultdict(list, {size: np.array(each) for size, each in truths.items()})
        unjudged = (each for each in record.assignments if each not in self.wrong)
        self.confirmed = {x for x in unjudged if self._matches(x.value, tables[x.value.size])}
        # If a right input's gradient divides by m itself, no intermediate may have done so.
        inputs = (x for each, x in self.made.items() if x in right and each.claim.part)
        if any(self._is_own(x, self.scales[1:]) for each in inputs for x in each.sources - {each}):
            self.confirmed -= {x for x in self.confirmed if self._is_own(x, [1])}
        # A zero is right from any source, so it says nothing of its sources.
        sources = [x for each in right | self.confirmed if each.value.any() for x in each.sources]
        self.cleared = _reached(sources, lambda each: each not in self.wrong) | right

    def _truths(self) -> Iterator[Operand]:
        graph = self.graph
        for vertex in graph.vertices if graph else ():
            yield vertex.value
            yield from self._gradients(vertex)
            for user, share in graph.shares(vertex):  # type: ignore[union-attr]
                if shape_of(user.value) == shape_of(share):
                    yield np.divide(share, graph.gradients[user])  # type: ignore[union-attr]

    def _gradients(self, vertex: Vertex) -> list[Operand]:
        """A vertex's gradient, and each use's share of it."""
        assert self.graph
        whole = [self.graph.gradients[vertex]] if vertex in self.graph.gradients else []
        return whole + [share for _, share in self.graph.shares(vertex)]

    def _matches(self, value: Array, fingerprints: Array, scales: list[int] | None = None) -> bool:
        """Whether a value is one of these, or m times one as the course has it."""
        multiples = np.multiply.outer(self.scales if scales is None else scales, fingerprints)
        allowed = self.relative * np.linalg.norm(value.ravel())
        return bool(np.any(abs(multiples - _fingerprint(value)) <= allowed))

    def _is_own(self, made: Assignment, scales: list[int]) -> bool:
        """Whether it is the gradient of an intermediate that it is named after, at such a scale."""
        own = [g for each in self._meanings(made) if each.inputs for g in self._gradients(each)]
        return made.value.any() and self._matches(made.value, [*map(_fingerprint, own)], scales)

    def _meanings(self, made: Assignment) -> list[Vertex]:
        """The values of the forward pass that it is named after, and has the shape of."""
        named = (x for name in made.names if name[:1] == "d" for x in self.problem.called(name[1:]))
        return [each for each in named if shape_of(each.value) == made.value.shape]

    def _is_suspect(self, made: Assignment) -> bool:
        if made in self.wrong:
            return True
        if not made.statement:
            return False
        if not made.value.any() and not any(x.statement for x in made.sources - {made}):
            return False  # the zeros that a total starts from
        if made not in self.confirmed:
            # An error can cancel in a sum, as batchnorm's do in dmu, so a gradient stays a suspect.
            whole = self.graph and _name(made) and made not in self._stages
            return bool(whole) or made not in self.cleared
        # `dZ = dA` is some true gradient, but not Z's. It may be the first stage of that, though.
        own = [_fingerprint(g) for each in self._meanings(made) for g in self._gradients(each)]
        misnamed = bool(own) and not self._matches(made.value, own)
        return misnamed and made not in self._stages and made not in self.cleared

    def _awaits_a_factor(self, made: Assignment) -> bool:
        """Whether it is a stage that is right but for a factor, as before `dA /= keep_prob`."""
        own = [g for each in self._meanings(made) for g in self._gradients(each)]
        units = [_fingerprint(g / np.linalg.norm(g)) for g in own]
        unit = made.value / np.linalg.norm(made.value)
        return made in self._stages and self._matches(unit, units, [1])

    @functools.cached_property
    def _stages(self) -> set[Assignment]:
        """The assignments that a later one to the same name builds on."""
        pairs = ((x, source) for x in self.record.assignments for source in x.sources - {x})
        return {source for x, source in pairs if x.names[:1] == source.names[:1]}

    def source(self, finding: Finding) -> Source:
        """Where the error in a wrong gradient began, taking it for one mistake if it can be."""
        made = self.made.get(finding)
        if not (made and made.statement):
            return Source()
        is_suspect = functools.cache(self._is_suspect)
        leads = {
            each: _reached([x], is_suspect) for each, x in self.made.items() if x in self.wrong
        }
        shared = leads[finding]
        for each in leads.values():
            shared = shared & each or shared
        suspects = [x for x in self.record.assignments if x in shared and x.statement]
        known = [x for x in suspects if x in self.wrong or self._meanings(x)]
        known = [x for x in known if not self._awaits_a_factor(x)]
        gradients = [x for x in suspects if _name(x) and x not in self.cleared]
        # With no graph nothing is confirmed, so only the last line left can be singled out.
        alone = self.graph or len({each.statement for each in gradients}) == 1
        first = last = (known or (gradients if alone else []) or [made])[0]
        at = suspects.index(first) if first in suspects else len(suspects)
        stages = [first]  # it is described as it stands after the later ones to its name
        for each in suspects[at:]:
            if last in each.sources and each.names[:1] == last.names[:1]:
                stages.append(last := each)
        others = *stages, *suspects[:at], *[made][: first in self.cleared]
        line, *lines = dict.fromkeys(x.statement.line for x in others if x.statement)
        local = self.wrong[last].claim if last in self.wrong else self._claim(last)
        # A term of a total goes by the returned gradient's name.
        same = last is made or (local.vertex and local.vertex is finding.claim.vertex)
        reaches = [each for each, found in leads.items() if first in found]
        return Source(line, None if same else local, reaches, lines)

    def _claim(self, made: Assignment) -> Claim:
        """A local variable as the gradient of the last value of its name that no other has."""
        others = [x.value for x in self.confirmed - {made} if x.value.shape == made.value.shape]
        for vertex in sorted(self._meanings(made), key=lambda each: each.age):
            for gradient in self._gradients(vertex)[:1]:
                if not any(self._matches(each, [_fingerprint(gradient)]) for each in others):
                    return self.problem.claim(_name(made), made.value, vertex)
        return Claim(_name(made), made.value, made.value, None)


def _name(made: Assignment) -> str:
    """Its name as a gradient, if it has one."""
    return next((each for each in made.names if each.startswith("d")), "")


def _is_tied(vertex: Vertex) -> bool:
    if vertex.op.name not in ("maximum", "relu"):
        return False
    first, second, *_ = *vertex.operands, 0
    return bool(np.any(first == second))


def _fingerprint(value: Operand) -> float:
    """One number that stands for an array, so that a long loop's values are quick to search."""
    return float(np.ravel(value) @ cotangent((np.size(value),)))


def _reached(starts: Iterable[Assignment], passes: Callable[[Assignment], bool]) -> set[Assignment]:
    """All that `starts` were computed from, by way of assignments that pass."""
    found, waiting = set(), list(starts)
    while waiting:
        if (each := waiting.pop()) not in found and passes(each):
            found.add(each)
            waiting += each.sources
    return found
