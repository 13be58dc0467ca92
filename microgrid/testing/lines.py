"""From wrong gradients back to the line of the user's backward pass where the error began.

Lines are judged by their values, whatever their names. Say that `dW1` has failed in

    delta2 = (o - t) * o * (1 - o)
    back = W2.T @ delta2
    slope = 1 - h
    delta1 = back * slope * sigmoid(h)
    dW1 = np.outer(delta1, x)

1. *Record* one run: each value that is assigned, and the values that it was computed from.
2. *Confirm* the values that the true backward pass has too. Here those are `delta2` and `back`.
3. The *suspects* are the others that lead to a wrong gradient: `slope` and `delta1`.
4. *Repair* each suspect in turn: run again with a true value of its shape in its place. None helps
   in place of `slope`, which is only a step on the way. The gradient of `W1 @ x`, in place of
   `delta1`, makes `dW1` right. So `delta1` is blamed, and we know what it should have been.
5. *Go back* from there, to any earlier value whose repair gives `delta1` that true value.

If no repair helps, the last line that leads to the most wrong gradients is blamed. All this runs
only once a returned gradient has failed, so a local variable never fails a check.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..graph.operation import Array, div, neg
from ..graph.tape import Vertex
from ..notes import as_written
from ..ops.exponential import sigmoid
from .causes import TrueGradient
from .problem import Claim, Problem
from .replay import Replay
from .rounding import PRECISE, tolerance
from .verdicts import Finding
from .watching import Assignment, Record, fingerprint

MOST_USES = 200  # of one vertex, whose partial sums are looked for
MOST_RUNS, MOST_RECORDED = 200, 30_000  # runs spent on repairs, and assignments in all of them
FEW, MANY = 3, 16  # true values to try for each suspect: by each ranking, and in all


@dataclass(eq=False)
class TrueValue:
    """Something that a right backward pass may compute."""

    value: Array
    vertex: Vertex
    is_gradient: bool = False  # of the vertex, whole or in part. If not, it is a value or a slope
    scale: int = 1  # m if it is m times that, as the course has it


Repair = tuple[Assignment, TrueValue]


@dataclass
class Source:
    """Where an error began."""

    lines: list[str] = field(default_factory=list)  # the one blamed, then those not cleared
    local: Finding | None = None  # the variable to blame, unless it is the returned gradient itself
    reaches: list[Finding] = field(default_factory=list)  # the wrong gradients that it leads to


class Lines:
    """One run of `grad`, set beside the findings on what it returned."""

    def __init__(self, problem: Problem, findings: list[Finding]) -> None:
        self.problem, graph = problem, problem.graph
        self.record = record = Record(problem.grad, problem.arguments(problem.point))
        self.claims = {each.name: each for each in problem.claims(record.result)}
        returned = {name: record.of(each.returned, name) for name, each in self.claims.items()}
        self.made = {each: x for each in findings if (x := returned.get(each.claim.name))}
        self.wrong = {x: each for each, x in self.made.items() if each.verdict == "fail"}
        self.relative = max(PRECISE, tolerance(graph.epsilon if graph else 0))
        self.runs_left = min(MOST_RUNS, FEW + MOST_RECORDED // (len(record.assignments) + 1))

        right = [x for each, x in self.made.items() if each.verdict == "pass" and each.claim.part]
        self.truths, self.scale = list(_true_values(graph)) if graph else [], 1
        self._settle_scale(right)
        self.gradients = [x for x in self.truths if x.is_gradient and x.value.any()]
        # What the run lacks, for repairs. Of equal values, the one of the newest vertex is kept.
        is_present = self._test_for(record.assignments)
        distinct = {f"{fingerprint(x.value):.9g}": x for x in reversed(self.truths)}
        self.absent = [x for x in distinct.values() if x.value.any() and not is_present(x)][::-1]
        undecided = [x for each, x in self.made.items() if each.verdict == "inconclusive"]
        self._confirm([*right, *undecided])

    def _confirm(self, right: list[Assignment]) -> None:
        """Sort the assignments by what their values show."""
        assignments = [x for x in self.record.assignments if x not in self.wrong]
        gradients = {*filter(self._test_for(self.gradients), assignments)}
        # What is computed from a gradient must be one, and is no value of the forward pass.
        self.backward = set(gradients)
        for each in assignments:
            self.backward.update([each] if each.sources & self.backward else [])
        values = {*filter(self._test_for(self.truths), assignments)} - self.backward
        self.confirmed = {*right, *gradients, *values}
        # A helper such as `sigmoid` that is right in one call was only given a wrong argument.
        self.helpers = {x.statement for x in values if x.statement and x.statement.returns}
        # A right value clears its sources, unless it is zero, which wrong sources can give too, or
        # is one entry of a tuple or a dict, which uses only some of its statement's sources.
        self.vouching = {x for x in self.confirmed if x.value.any()}
        single = _reached(self.vouching, lambda x: not (x.statement and x.statement.makes_several))
        self.cleared = self.confirmed | {x for each in single for x in each.sources}

    def _test_for(self, values: Iterable[TrueValue | Assignment]) -> Callable[..., bool]:
        """A quick test of whether something equals one of `values`."""
        known: dict[int, list[float]] = defaultdict(list)
        for each in values:
            known[each.value.size].append(fingerprint(each.value))
        tables = {size: np.array(each) for size, each in known.items() if size}

        def is_among(each: TrueValue | Assignment) -> bool:
            if each.value.size not in tables:
                return False
            gaps = abs(tables[each.value.size] - fingerprint(each.value))
            return bool(np.any(gaps <= self.relative * np.linalg.norm(each.value)))

        return is_among

    def _settle_scale(self, right: list[Assignment]) -> None:
        """If a right input's gradient divides by m itself, no intermediate may have done so."""
        inner = [x for x in self.truths if x.is_gradient and x.vertex.inputs and x.value.any()]
        used = {x for each in right for x in each.sources}
        for m in dict.fromkeys(each.scale for each in inner):
            if any(map(self._test_for(each for each in inner if each.scale == m), used)):
                self.scale = m
                break
        if self.scale > 1:
            early = {x for x in inner if x.scale == 1}
            self.truths = [x for x in self.truths if x not in early]

    def source(self, finding: Finding) -> Source:
        """Where the error in a wrong gradient began, taking it for one mistake if it can be."""
        made = self.made.get(finding)
        if not (made and made.statement):
            return Source()
        leads = {each: self._suspects(x) for x, each in [*self.wrong.items(), (made, finding)]}
        suspects = leads[finding]
        repair = self._first_repairable(suspects[:-1] if finding.claim.part else suspects)
        first, truth = repair or (made, self._goal(finding))
        while truth and (earlier := self._earlier_repair(first, truth)):
            first, truth = earlier
        uncleared = [x for x in suspects if x not in self.cleared and (x.is_index or x.value.any())]
        if first is made and finding.claim.part:  # no repair has helped
            steps = [x for x in uncleared[::-1] if not x.statement.is_header]  # type: ignore[union-attr]
            first = max([made, *steps], key=lambda x: sum(x in each for each in leads.values()))
            terms = [x for x in steps if x in first.sources and not x.is_index]
            if first.statement.only_adds and terms:  # type: ignore[union-attr]
                first = next((x for x in terms if x.statement is not first.statement), first)
            truth = None
        blamed = self._before_scaling(first, truth)
        indices, before = _reached(blamed.sources, lambda x: x.is_index), self._suspects(first)
        shown = [blamed, *(x for x in self.record.assignments if x in indices)]
        shown += [x for x in before[::-1] if x in uncleared]
        lines = list(dict.fromkeys(x.statement.line for x in shown if x.statement))
        reaches = [x for x, found in leads.items() if any(first in {y, *y.sources} for y in found)]
        return Source(lines, self._finding(first, truth, finding), reaches)

    def _suspects(self, last: Assignment) -> list[Assignment]:
        """`last`, and the unconfirmed values that lead to it, oldest first."""
        found = _reached(last.sources, lambda x: x not in self.confirmed) - {last}
        found = {x for x in found if x.statement and x.statement not in self.helpers}
        earlier = (x for x in self.record.assignments if x in found)
        return [*sorted(earlier, key=lambda each: each.time), last]

    def _goal(self, finding: Finding) -> TrueValue | None:
        """What an input's gradient should have been."""
        claim = self.claims[finding.claim.name]
        known = claim.part and claim.reference is not None and claim.value.shape == claim.at.shape
        return TrueValue(claim.reference / claim.divisor, claim.vertex, True) if known else None  # type: ignore[arg-type]

    def _first_repairable(self, suspects: list[Assignment]) -> Repair | None:
        """The earliest suspect in whose place a true value puts something right, and that value."""
        for suspect in _of_few_rounds(suspects):
            # The likeliest are those most alike, and those due next after the gradients it uses.
            is_used, alike = self._test_for(suspect.sources), self._replacements(suspect)
            used = (x for x in self.gradients if is_used(x))
            age = next((each.vertex.age for each in used), 0)
            due = sorted((x for x in alike if x.vertex.age > age), key=lambda x: x.vertex.age)
            for truth in [*dict.fromkeys([*alike[:FEW], *due[:FEW], *alike])][:MANY]:
                if self._helps(suspect, truth):
                    return suspect, self._whole_if_better(suspect, truth)
        return None

    def _whole_if_better(self, suspect: Assignment, part: TrueValue) -> TrueValue:
        """One term of a gradient may put a few entries right, where all of it would put more."""
        alike = (x for x in self.gradients if (x.vertex, x.scale) == (part.vertex, part.scale))
        if (whole := next(alike, part)) is part:
            return part
        runs = {each: self._rerun(suspect, each) for each in (part, whole)}
        return max(runs, key=lambda x: len(self._right_entries(run)) if (run := runs[x]) else 0)

    def _earlier_repair(self, last: Assignment, goal: TrueValue) -> Repair | None:
        """A value before `last` whose repair makes `last` equal to `goal`."""
        suspects, assignments = self._suspects(last), self.record.assignments
        used = {x for each in suspects for x in each.sources}
        candidates = [x for x in assignments if x in {*suspects[:-1]} | (used & self.confirmed)]
        at, reached = assignments.index(last), self._test_for([goal])
        near = self.problem.graph.distances(goal.vertex)  # type: ignore[union-attr]
        for suspect in _of_few_rounds(candidates)[::-1]:
            alike = self._replacements(suspect, goal.vertex)
            nearest = sorted(alike, key=lambda x: near.get(x.vertex, np.inf))
            for truth in dict.fromkeys([*alike[:FEW], *nearest[:MANY]]):
                if suspect in self.confirmed and _is_multiple(truth, goal):
                    continue  # a copy of the goal would repair any line that hands it on
                if (record := self._rerun(suspect, truth)) and reached(record.assignments[at]):
                    return suspect, truth
        return None

    def _replacements(self, suspect: Assignment, goal: Vertex | None = None) -> list[TrueValue]:
        """The true values to try in place of a suspect, the most alike first."""
        fitting = [x for x in self.absent if x.value.shape == suspect.value.shape]
        if suspect in self.confirmed:
            # A true value may yet be the wrong one: handed on, as in `dZ = dA`, or one term of a
            # sum, or in the place of another term of the `goal` vertex's gradient.
            is_same = self._test_for([suspect])
            part_of = {x.vertex for x in self.gradients if is_same(x)}
            handed_on = part_of and any(map(is_same, suspect.sources - {suspect}))
            # Or the step after it is missing, as when a ReLU's mask is forgotten.
            steps = (x for x in part_of if x.op.elementwise and (x.op.selects or not x.flows[1:]))
            skipped = {x for each in steps for x in each.inputs}
            fitting = [x for x in fitting if handed_on or x.vertex in {*part_of, *skipped, goal}]
            fitting = [x for x in fitting if x.is_gradient and not _is_multiple(x, suspect)]
        elif suspect in self.backward:
            fitting = [x for x in fitting if x.is_gradient]
        return sorted(fitting, key=lambda x: -abs(_cosine(x.value, suspect.value)))

    def _rerun(self, suspect: Assignment, truth: TrueValue) -> Record | None:
        """A run with `truth` in place of `suspect`, if it is affordable and takes the same path."""
        self.runs_left -= 1
        with contextlib.suppress(Exception):  # the user's code need not accept the value
            if self.runs_left >= 0:
                repair = self.record.assignments.index(suspect), truth.value
                record = Record(
                    self.problem.grad, self.problem.arguments(self.problem.point), repair
                )
                return record if len(record.assignments) == len(self.record.assignments) else None
        return None

    def _helps(self, suspect: Assignment, truth: TrueValue) -> bool:
        """Whether another value or a returned entry comes right, with `truth` for `suspect`."""
        if not (record := self._rerun(suspect, truth)):
            return False
        pairs = list(zip(self.record.assignments, record.assignments, strict=True))
        users = [new for old, new in pairs if suspect in old.sources and old in self.vouching]
        if not all(map(self._test_for(self.vouching), users)):
            return False  # it spoils what was right
        is_copy = self._test_for([truth])
        is_new = self._test_for(x for x in self.absent if x.is_gradient)
        if any(is_new(each) and not is_copy(each) for each in record.assignments):
            return True
        return bool(self._right_entries(record) - self._right_entries(self.record))

    def _right_entries(self, record: Record) -> set[tuple[str, int]]:
        """The entries of the returned gradients that are right, and are not 0."""
        return {
            (x.name, int(at))
            for x in self.problem.claims(record.result)
            if x.part and np.shape(x.reference) == x.value.shape and x.reference is not None
            for at in np.flatnonzero(abs(x.value - x.reference) < self.relative * abs(x.reference))
        }

    def _before_scaling(self, first: Assignment, truth: TrueValue | None) -> Assignment:
        """A line that only scales, as `dA /= keep_prob` does, can be wrong only by a factor."""
        if truth and not _is_multiple(first, truth):
            earlier = (x for x in first.sources if x.statement and x not in self.confirmed)
            return next((x for x in earlier if _is_multiple(first, x)), first)
        return first

    def _finding(self, first: Assignment, truth: TrueValue | None, own: Finding) -> Finding | None:
        """The variable to blame. A term of a total goes by the returned gradient's name."""
        returned = self.wrong.get(first)
        if returned and not (truth and _differs(returned, truth)):
            return returned
        vertex = truth.vertex if truth and truth.is_gradient else None
        if not first.names or first.is_index or (vertex and vertex is own.claim.vertex):
            return None
        name = returned.claim.name if returned else first.names[0]
        claim = Claim(name, first.value, first.value, vertex)
        is_mask = first.value.any() and np.isin(first.value, (0, 1)).all()
        if not truth or (is_mask and np.any(abs(truth.value - 0.5) > 0.5)):  # no mask should be 2
            return Finding(claim, "fail")
        values = truth.value / truth.scale
        true = TrueGradient(values, self.relative * np.max(abs(values)), self.relative)
        return Finding(claim, "fail", truth=true, scale=truth.scale)


def _true_values(graph: Replay) -> Iterator[TrueValue]:
    """The forward values, local derivatives and gradients, whole or in part, newest first."""
    scales = 1, *graph.counts
    for vertex in graph.vertices:
        yield TrueValue(np.asarray(vertex.value, float), vertex)
        if vertex not in graph.gradients or _is_minus_z(graph, vertex):
            continue
        whole, terms = graph.gradients[vertex], graph.contributions(vertex)
        by_use: dict[Vertex, Array] = defaultdict(float)
        for user, term in terms:
            by_use[user] = by_use[user] + term
        parts = [term for _, term in terms]
        if 1 < len(parts) <= MOST_USES:  # a total as it grows, and all but one use, as of a penalty
            others = [whole - x for x in by_use.values() if not np.allclose(x, whole, PRECISE, 0)]
            parts += [*itertools.accumulate(parts), *others]
        for g, m in itertools.product([whole, *parts], scales):
            yield TrueValue(np.asarray(g * m, float), vertex, True, m)
        for user, term in terms:
            if np.shape(user.value) in (np.shape(term), ()):
                slope = np.nan_to_num(np.divide(term, graph.gradients[user]))
                yield TrueValue(np.asarray(slope), user)


def _is_minus_z(graph: Replay, vertex: Vertex) -> bool:
    """Whether it is a negation such as a sigmoid's `-z`, whose gradient a wrong sign would match.

    From `exp(-W @ x)`, the stable form makes `z` itself by a negation, and that does not count.
    """
    if as_written(vertex).op is not neg:
        return False
    users = (x for x in graph.users.get(vertex, ()) if vertex in x.inputs)
    return not any(x.op is sigmoid and as_written(x).op is div for x in users)


def _of_few_rounds(assignments: list[Assignment]) -> list[Assignment]:
    """Those worth repairing. Of a loop's rounds, the first two and the last are enough."""
    rounds = defaultdict(list)
    for each in assignments:
        if each.statement and each.value.any():
            rounds[each.statement, *each.names[:1]].append(each)
    kept = {x for each in rounds.values() for x in (*each[:2], each[-1])}
    return [each for each in assignments if each in kept]


def _differs(returned: Finding, truth: TrueValue) -> bool:
    """Whether the users of a returned `dgate` take it for another gradient than its name says."""
    return bool(returned.truth and not returned.truth.matches(truth.value / truth.scale))


def _cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.nan_to_num(np.vdot(first, second) / lengths))


def _is_multiple(first: Assignment | TrueValue, second: Assignment | TrueValue) -> bool:
    comparable = first.value.shape == second.value.shape and first.value.size > 1
    return comparable and abs(_cosine(first.value, second.value)) > 1 - PRECISE**2


def _reached(starts: Iterable[Assignment], passes: Callable[[Assignment], bool]) -> set[Assignment]:
    """All that `starts` were computed from, by way of assignments that pass."""
    found, waiting = set(), list(starts)
    while waiting:
        if (each := waiting.pop()) not in found and passes(each):
            found.add(each)
            waiting += each.sources
    return found
