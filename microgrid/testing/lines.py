"""From wrong gradients back to the line of the user's backward pass where the error began.

The suspects are the assignments that lead to the wrong gradients and to nothing that is right. An
assignment is confirmed by its value, whatever its name: if it equals a value of the forward pass, a
gradient, one use's share of a gradient or a local derivative. All this runs only once a returned
gradient has failed, so a local variable never fails a check.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..graph.operation import Operand
from ..graph.tape import Vertex, shape_of
from ..transforms.gradients import Function
from .problem import Claim, Problem
from .rounding import PRECISE, tolerance
from .verdicts import Finding
from .watching import Assignment, Record, fingerprint

MOST_LAST = 200  # of a vertex's uses, or of the vertices, for the searches that are quadratic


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
        made = {
            each.name: record.of(each.returned, each.name) for each in problem.claims(record.result)
        }
        self.made = {each: found for each in findings if (found := made.get(each.claim.name))}
        self.wrong = {x: each for each, x in self.made.items() if each.verdict == "fail"}
        right = {x for each, x in self.made.items() if each.verdict == "pass"}
        self.undecided = set(self.made.values()) - right - self.wrong.keys()
        self.scales: list[int] = [1, *(self.graph.counts if self.graph else ())]
        self.relative = max(PRECISE, tolerance(self.graph.epsilon if self.graph else 0))
        unjudged = [each for each in record.assignments if each not in self.wrong]
        self.confirmed = self._among(unjudged, [problem.result(problem.point), *self._truths()])
        inner = [x for x in self.graph.gradients if x.inputs] if self.graph else []
        named = [each for each in self.confirmed if _name(each)]
        self.confirmed -= self._among(named, self._lone_shares(inner)) - self._stages - right
        # If a right input's gradient divides by m itself, no intermediate may have done so.
        gradients = [g for each in inner for g in self._gradients(each)[:1] if np.any(g)]
        inputs = [x for each, x in self.made.items() if x in right and each.claim.part]
        used = {x for each in inputs for x in each.sources if _name(x)}
        used -= self._among(used, gradients, [1])
        self.scale = next((m for m in self.scales[1:] if self._among(used, gradients, [m])), 1)
        if self.scale > 1:
            self.confirmed -= self._among(named, gradients, [1]) - {*inputs}

        # A zero is right from any source, and one of several values uses only some of them.
        def vouches(made: Assignment) -> bool:
            several = made.statement and made.statement.makes_several
            several = several and not (self.graph and made in right)
            return made not in self.wrong and made.value.any() and not several

        clean = _reached(right | self.confirmed, vouches)
        self.cleared = right | {x for each in clean for x in each.sources if x is not each}

    def _truths(self) -> Iterator[Operand]:
        """All that a right backward pass may compute on its way."""
        graph = self.graph
        if graph is None:
            return
        for vertex in graph.vertices:
            yield from (vertex.value, *self._gradients(vertex))
            by_use: dict[Vertex, Operand] = defaultdict(float)
            for user, share in graph.shares(vertex):
                by_use[user] = by_use[user] + share
                if shape_of(user.value) == shape_of(share):
                    yield np.divide(share, graph.gradients[user])  # the local derivative
            if len(by_use) > 1:  # all but one use, as before the penalty is added to dW
                yield from (sum(by_use.values(), -x) for x in [*by_use.values()][:MOST_LAST])

    def _lone_shares(self, vertices: list[Vertex]) -> Iterator[Operand]:
        """Shares that seem to be taken for the whole gradient, which is a branch left out."""
        made = [each for each in self.record.assignments if each.statement]
        unconfirmed = [each for each in made if each not in self.confirmed]
        attempted = {vertex for each in unconfirmed for vertex in self._meanings(each)}
        for vertex in vertices[:MOST_LAST]:
            whole, *shares = self._gradients(vertex)
            if len(shares) < 2 or vertex in attempted or self._among(made, [whole]):
                continue
            if len(found := [each for each in shares if self._among(made, [each])]) == 1:
                yield found[0]

    def _gradients(self, vertex: Vertex) -> list[Operand]:
        """A vertex's gradient, and each use's share of it."""
        assert self.graph
        whole = [self.graph.gradients[vertex]] if vertex in self.graph.gradients else []
        return whole + [share for _, share in self.graph.shares(vertex)]

    def _among(
        self, made: Iterable[Assignment], truths: Iterable[Operand], scales: Sequence[float] = ()
    ) -> set[Assignment]:
        """Those that equal one of `truths`, or m times one as the course has it."""
        found: dict[int, list[float]] = defaultdict(list)
        for truth in truths:
            found[np.size(truth)].append(fingerprint(truth))
        tables = {size: np.outer(scales or self.scales, each) for size, each in found.items()}
        return {
            each
            for each in made
            if each.value.size in tables
            and np.any(abs(tables[each.value.size] - each.fingerprint) <= self.relative * each.norm)
        }

    def _meanings(self, made: Assignment) -> list[Vertex]:
        """The values of the forward pass that it is named after, and has the shape of."""
        named = (x for name in made.names if name[:1] == "d" for x in self.problem.called(name[1:]))
        return [each for each in named if shape_of(each.value) == made.value.shape]

    def _is_suspect(self, made: Assignment) -> bool:
        if made in self.wrong:  # a returned intermediate is blamed on its own account
            return bool(self.wrong[made].claim.part)
        if not made.statement or made in self.undecided:
            return False
        if not made.value.any() and not any(x.statement for x in made.sources - {made}):
            return False  # the zeros that a total starts from
        if made not in self.confirmed:
            # An error can cancel in a sum, as batchnorm's do in dmu, so a gradient stays a suspect.
            return bool(self.graph and _name(made)) or made not in self.cleared
        # `dZ = dA` is some true gradient, but not Z's. It may be the first stage of that, though.
        misnamed = self._own(made) and not self._among([made], self._own(made))
        return bool(misnamed) and made not in self._stages and made not in self.cleared

    def _own(self, made: Assignment) -> list[Operand]:
        return [g for each in self._meanings(made) for g in self._gradients(each)]

    def _awaits_a_factor(self, made: Assignment) -> bool:
        """Whether it is a stage that is right but for a factor, as before `dA /= keep_prob`."""
        stretched = (g * made.norm / np.linalg.norm(g) for g in self._own(made))
        return made in self._stages and bool(self._among([made], stretched, [1]))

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
            each: {x} | _reached(x.sources, is_suspect)
            for each, x in self.made.items()
            if x in self.wrong
        }
        shared = leads[finding]
        for lead in leads.values():
            shared = shared & lead or shared
        suspects = [x for x in self.record.assignments if x in shared and x.statement]
        known = [x for x in suspects if x in self.wrong or self._meanings(x)]
        known = [x for x in known if not self._awaits_a_factor(x)]
        gradients = [x for x in suspects if _name(x) and not self._awaits_a_factor(x)]
        # A local that names nothing is blamed only for more than one wrong value. With no graph
        # nothing is confirmed, so only the last line left can be singled out.
        if self.graph and known[:1] != [made]:
            unconfirmed = set(gradients) - self.confirmed
            known = [x for x in suspects if x in known or x in unconfirmed]
        elif not known and len({each.statement for each in gradients}) == 1:
            known = gradients
        first = last = (known or [made])[0]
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
        others = self.confirmed - {made}
        for vertex in sorted(self._meanings(made), key=lambda each: each.age):
            if not self._among(others, self._gradients(vertex)[:1]):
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


def _reached(starts: Iterable[Assignment], passes: Callable[[Assignment], bool]) -> set[Assignment]:
    """All that `starts` were computed from, by way of assignments that pass."""
    found, waiting = set(), list(starts)
    while waiting:
        if (each := waiting.pop()) not in found and passes(each):
            found.add(each)
            waiting += each.sources
    return found
