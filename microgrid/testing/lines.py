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

If no repair helps, the last line that all the wrong gradients share is blamed. All this runs only
once a returned gradient has failed, so a local variable never fails a check.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..graph.operation import Array, neg
from ..graph.tape import Vertex
from ..notes import as_written
from ..transforms.gradients import Function
from .causes import TrueGradient
from .problem import Claim, Problem
from .replay import Replay
from .rounding import PRECISE, tolerance
from .verdicts import Finding
from .watching import Assignment, Record, fingerprint

MOST_USES = 200  # of one vertex, whose partial sums are looked for
MOST_RUNS, MOST_RERECORDED = 200, 20_000  # runs spent on repairs, and assignments in all of them
ROUNDS = (0, 3), (3, 12), (12, 48)  # of true values to try for each suspect, the most alike first


@dataclass(eq=False)
class TrueValue:
    """Something that a right backward pass may compute."""

    value: Array
    of: Vertex | None = None  # the vertex whose gradient this is, or is a part of
    scale: int = 1  # m if it is m times that, as the course has it


Repair = tuple[Assignment, TrueValue]


@dataclass
class Source:
    """Where an error began."""

    line: str | None = None
    local: Finding | None = None  # the variable to blame, unless it is the returned gradient itself
    reaches: list[Finding] = field(default_factory=list)  # the wrong gradients that it leads to
    others: list[str] = field(default_factory=list)  # lines that could not be cleared


class Lines:
    """One run of `grad`, set beside the findings on what it returned."""

    def __init__(self, problem: Problem, grad: Function, findings: list[Finding]) -> None:
        if problem.graph and any(map(_is_tied, problem.graph.vertices)):
            problem = problem.moved  # at a ReLU's 0, right gradients differ from ours
        self.problem, self.grad, graph = problem, grad, problem.graph
        self.record = record = Record(grad, problem.arguments(problem.point))
        returned = {x.name: record.of(x.returned, x.name) for x in problem.claims(record.result)}
        self.made = {each: x for each in findings if (x := returned.get(each.claim.name))}
        self.wrong = {x: each for each, x in self.made.items() if each.verdict == "fail"}
        self.relative = max(PRECISE, tolerance(graph.epsilon if graph else 0))
        self.runs_left = min(MOST_RUNS, MOST_RERECORDED // (len(record.assignments) + 1) + 3)

        right = [x for each, x in self.made.items() if each.verdict == "pass" and each.claim.part]
        self.truths, self.scale = list(_true_values(graph)) if graph else [], 1
        self._settle_scale(right)
        self.is_true = self._test_for(self.truths)
        is_present = self._test_for(record.assignments)
        distinct = {f"{fingerprint(x.value):.9g}": x for x in reversed(self.truths)}
        self.absent = [
            x for x in reversed(distinct.values()) if x.value.any() and not is_present(x)
        ]
        self.right_entries = self._right_entries(record)
        self.confirmed = {*right, *filter(self.is_true, record.assignments)} - self.wrong.keys()
        # A zero is right from any source, and one of several values uses only some of them.
        vouching = {x for x in self.confirmed if x.value.any()}
        self.trusted = {each.statement for each in vouching}
        single = _reached(vouching, lambda x: not (x.statement and x.statement.makes_several))
        self.cleared = self.confirmed | {x for each in single for x in each.sources}

    def _test_for(self, values: Iterable[TrueValue | Assignment]) -> Callable[..., bool]:
        """A quick test of whether something equals one of `values`."""
        known: dict[int, list[float]] = defaultdict(list)
        for each in values:
            known[each.value.size].append(fingerprint(each.value))
        tables = {size: np.array(each) for size, each in known.items() if size}

        def is_among(each: TrueValue | Assignment) -> bool:
            gaps = abs(tables.get(each.value.size, np.nan) - fingerprint(each.value))
            return bool(np.any(gaps <= self.relative * np.linalg.norm(each.value)))

        return is_among

    def _settle_scale(self, right: list[Assignment]) -> None:
        """If a right input's gradient divides by m itself, no intermediate may have done so."""
        inner = [each for each in self.truths if each.of and each.of.inputs and each.value.any()]
        used = {x for each in right for x in each.sources}
        for m in dict.fromkeys(each.scale for each in inner):
            if any(map(self._test_for(each for each in inner if each.scale == m), used)):
                self.scale = m
                break
        if self.scale > 1:
            self.truths = [x for x in self.truths if x.scale > 1 or not (x.of and x.of.inputs)]

    def source(self, finding: Finding) -> Source:
        """Where the error in a wrong gradient began, taking it for one mistake if it can be."""
        made = self.made.get(finding)
        if not (made and made.statement):
            return Source()
        leads = {each: self._suspects(x) for x, each in [*self.wrong.items(), (made, finding)]}
        suspects = [x for x in self.record.assignments if x in leads[finding] and x.statement]
        uncleared = [x for x in suspects if x not in self.cleared and (x.is_index or x.value.any())]
        first, truth = self._first_repairable(suspects, made) or (made, None)
        if unfinished := self._unfinished_source(first):
            first, truth = unfinished
        elif not truth:
            overlapping = [x for x in leads.values() if not x.isdisjoint(uncleared[:-1])]
            shared = [x for x in uncleared if all(x in each for each in overlapping)]
            first = ([x for x in shared if not x.statement.is_header] or [made])[-1]  # type: ignore[union-attr]
        reaches = [x for x, found in leads.items() if any(first in {y, *y.sources} for y in found)]
        blamed = self._before_scaling(first, truth)
        indices = _reached(blamed.sources, lambda x: x.is_index)
        before = _reached(first.sources, suspects.__contains__)
        others = (
            [x for x in suspects if x in indices],
            [first],
            [x for x in uncleared if x in before],
        )
        texts = (x.statement.line for x in itertools.chain([blamed], *others) if x.statement)
        line, *lines = dict.fromkeys(texts)
        return Source(line, self._finding(first, truth, finding), reaches, lines)

    def _suspects(self, made: Assignment) -> set[Assignment]:
        return {made} | _reached(made.sources, lambda x: x not in self.confirmed)

    def _first_repairable(self, suspects: list[Assignment], made: Assignment) -> Repair | None:
        """The earliest suspect in whose place a true value puts something right, and that value."""
        rounds, misled = defaultdict(list), set()
        for each in suspects:
            if each.value.any() and (each is not made or not self.wrong[each].claim.part):
                rounds[each.statement, *each.names[:1]].append(each)
            # A helper such as `sigmoid` that is right elsewhere was only given the wrong argument.
            if each.statement in self.trusted or each.sources & misled:
                misled.add(each)
        tried = {x for each in rounds.values() for x in (*each[:2], each[-1])}  # of a loop's rounds
        waiting = {x: self._replacements(x, x in misled) for x in suspects if x in tried}
        found = None
        for start, stop in ROUNDS:
            for suspect, truths in waiting.items():
                if found and suspect is found[0]:
                    break  # only an earlier one could take the blame from it
                gain = functools.cache(functools.partial(self._gain, suspect))
                if truth := next(filter(gain, truths[start:stop]), None):
                    alike = [x for x in truths if _is_multiple(x, truth)]  # m times as large, say
                    found = suspect, max([truth, *alike], key=gain)
                    break
        return found

    def _unfinished_source(self, first: Assignment) -> Repair | None:
        """A value that is true, but is not what `first` needs, and the true value that it needs.

        It may be handed on unchanged, as in `dZ = dA`, or be one term of a sum.
        """
        at = self.record.assignments.index(first)
        for source in self.record.assignments[:at]:
            own_stage = source.names[:1] == first.names[:1] or _is_multiple(source, first)
            if source in first.sources and source in self.confirmed and not own_stage:
                is_source = self._test_for([source])
                parts_of = {each.of for each in self.truths if each.of and is_source(each)}
                handed_on = any(map(is_source, source.sources - {source}))
                truths = [
                    x for x in self._replacements(source, True) if handed_on or x.of in parts_of
                ]
                for truth in truths[: ROUNDS[1][1]] if parts_of and source.statement else ():
                    record = None if _is_multiple(source, truth) else self._rerun(source, truth)
                    if record and self._test_for(self.absent)(record.assignments[at]):
                        return source, truth
        return None

    def _replacements(self, suspect: Assignment, gradients_only: bool) -> list[TrueValue]:
        """The true values to try in place of a suspect, the most alike first."""
        fitting = [x for x in self.absent if x.value.shape == suspect.value.shape]
        if np.isin(suspect.value, (0, 1)).all():  # a mask
            fitting = [x for x in fitting if np.isin(x.value, (0, 1)).all()]
        fitting = [x for x in fitting if x.of or not gradients_only]
        return sorted(fitting, key=lambda x: -abs(_cosine(x.value, suspect.value)))

    def _rerun(self, suspect: Assignment, truth: TrueValue) -> Record | None:
        """A run with `truth` in place of `suspect`, if it can be afforded and takes the same path."""
        self.runs_left -= 1
        with contextlib.suppress(Exception):  # the user's code need not accept the value
            if self.runs_left >= 0:
                repair = self.record.assignments.index(suspect), truth.value
                record = Record(self.grad, self.problem.arguments(self.problem.point), repair)
                return record if len(record.assignments) == len(self.record.assignments) else None
        return None

    def _gain(self, suspect: Assignment, truth: TrueValue) -> int:
        """How many more values and returned entries are right, with `truth` for `suspect`."""
        if not (record := self._rerun(suspect, truth)):
            return 0
        is_copy, is_new = self._test_for([truth]), self._test_for(x for x in self.absent if x.of)
        values = sum(is_new(each) and not is_copy(each) for each in record.assignments)
        return values + len(self._right_entries(record) - self.right_entries)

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
        if (
            not first.names
            or first.is_index
            or (own.claim.part and truth and truth.of is own.claim.vertex)
        ):
            return None
        name = returned.claim.name if returned else first.names[0]
        claim = Claim(name, first.value, first.value, truth.of if truth else None)
        if not truth:
            return Finding(claim, "fail")
        values = truth.value / truth.scale
        true = TrueGradient(values, self.relative * np.max(abs(values)), self.relative)
        return Finding(claim, "fail", truth=true, scale=truth.scale)


def _true_values(graph: Replay) -> Iterator[TrueValue]:
    """The forward values, local derivatives and gradients, whole or in part, newest first."""
    scales = 1, *graph.counts
    for vertex in graph.vertices:
        yield TrueValue(np.asarray(vertex.value, float))
        if vertex not in graph.gradients or as_written(vertex).op is neg:
            continue  # a wrong sign would pass for the gradient of the `-z` in a sigmoid
        whole, shares = graph.gradients[vertex], graph.shares(vertex)
        parts = [share for _, share in shares]
        if 1 < len(parts) <= MOST_USES:  # a total as it grows, and all but one use, as of a penalty
            parts += [*itertools.accumulate(parts), *(whole - each for each in parts)]
        for g, m in itertools.product([whole, *parts], scales):
            yield TrueValue(np.asarray(g * m, float), vertex, m)
        for user, share in shares:
            if np.shape(user.value) in (np.shape(share), ()):
                yield TrueValue(np.asarray(np.nan_to_num(np.divide(share, graph.gradients[user]))))


def _differs(returned: Finding, truth: TrueValue) -> bool:
    """Whether the users of a returned `dgate` take it for another gradient than its name says."""
    return bool(returned.truth and not returned.truth.matches(truth.value / truth.scale))


def _cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.nan_to_num(np.vdot(first, second) / lengths))


def _is_multiple(first: Assignment | TrueValue, second: Assignment | TrueValue) -> bool:
    comparable = first.value.shape == second.value.shape and first.value.size > 1
    return comparable and abs(_cosine(first.value, second.value)) > 1 - PRECISE**2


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
