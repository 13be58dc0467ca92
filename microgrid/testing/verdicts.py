"""The verdict on each claimed gradient.

Finite differences decide wherever they can see the slope. An entry that they cannot see is judged
by microgrid's own gradient, the reference. If there is none to trust, it is inconclusive.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..graph.backward import Cotangents, apply_rule, conform
from ..graph.operation import Array, Operand
from ..graph.tape import Vertex, shape_of
from ..notes import title_of
from ..ops.custom import Custom
from ..ops.indexing import getitem
from ..transforms import trees
from .causes import TrueGradient
from .finite_differences import Differences, ScalarFunction, agrees, examine, restricted
from .guards import taken_over, without_offsets
from .problem import Claim, Problem
from .replay import altered, cancellation, forward
from .report import GUARDED, KINK, KINKS, ROUGH, ROUNDED, STAIRCASE, UNSEEN, Verdict
from .rounding import (
    DOUBLE,
    MARGIN,
    MATERIAL,
    PRECISE,
    ULPS,
    cotangent,
    epsilon_of,
    noises,
    spread,
    tolerance,
)

__tracebackhide__ = True  # pytest then shows the user's frames alone
MOST_MEASURED = 64  # entries of a large wrong gradient, to tell how it is wrong
UNDERFLOWS = 5  # this power of its epsilon is about the least normal float32
MOST_USES = 200  # of users' operations, to check one by one
_ONE_TRIANGLE = "cholesky", "eigh", "eigvalsh"


@dataclass(eq=False)
class Finding:
    """The verdict on one claim."""

    claim: Claim
    verdict: Verdict
    reason: str = ""  # why it is inconclusive
    truth: TrueGradient | None = None  # if it fails
    scale: int = 1  # m if it is yet to be divided by m, or 0 if it is right either way
    at_kinks: bool = False  # whether it fails only in entries where f has a kink
    symmetric: bool = False  # whether it is right only among symmetric matrices
    unguarded: bool = False  # whether it is right only without the offset in `log(p + 1e-8)`


def judge(
    claim: Claim, f: ScalarFunction, precision: float, slack: Operand, **effort: bool
) -> Finding:
    """Compare a claim with the slopes of `f`, as `examine` does. If it fails, find the true one."""
    shape, claimed, reference = claim.at.shape, claim.value.ravel(), claim.reference
    differences, slack = Differences(f, claim.at.ravel()), np.broadcast_to(slack, shape)
    if claim.value.shape == shape:
        evidence = examine(differences, claimed, precision, slack.ravel(), **effort)
        if evidence.verdict != "fail":
            return Finding(claim, *evidence)
    if np.isfinite(claimed).all():
        most = 0 if effort.get("quick") else MOST_MEASURED
        unmeasured = np.flatnonzero(np.isnan(differences.slopes))
        for index in np.random.default_rng(0).permutation(unmeasured)[:most]:
            differences.entry(index)
    allowed = MARGIN * np.nan_to_num(differences.errors).reshape(shape) + slack
    truth = TrueGradient(differences.slopes.reshape(shape), allowed, tolerance(precision))
    if reference is not None and np.isfinite(reference).all() and truth.matches(reference):
        truth = replace(truth, values=reference, allowed=slack)  # it has every entry, and exactly
    wrong: Array = truth.differs(claim.value).ravel() if claim.value.shape == shape else []
    at_kinks = bool(np.any(wrong) and differences.kinks[wrong].all())
    return Finding(claim, "fail", truth=truth, at_kinks=at_kinks and np.isfinite(claimed).all())


def judge_rule(vertex: Vertex, at: int, g: Operand, precision: float) -> Finding:
    """Check one derivative of one operation alone, at the operands that it was given."""
    step = altered(vertex, {})
    step.value, operand = forward(step), np.array(step.operands[at], float)

    def f(entries: Array) -> float:
        operands = list(step.operands)
        operands[at] = entries.reshape(operand.shape)[()]
        return float(np.sum(g * step.op.forward(*operands, **step.params)))

    claimed = slack = np.zeros_like(operand)
    if step.op.has_derivative(at):
        claimed = np.asarray(conform(apply_rule(step, at, g), operand))
        gaps = [
            conform(abs(cancellation(step, at, g, noise)), operand) for noise in noises(precision)
        ]
        slack = np.max(gaps, axis=0)
    return judge(Claim(vertex.op.name, claimed, operand, vertex.inputs[at]), f, precision, slack)


def checkable_inputs(vertex: Vertex) -> list[int]:
    """The positions of the inputs by which a step should have a derivative."""
    active = [at for at, source in enumerate(vertex.inputs) if source and source.active]
    return [at for at in active if vertex.op.has_derivative(at) or isinstance(vertex.op, Custom)]


def _undone(finding: Finding, reason: str) -> Finding:
    """Make a failure inconclusive, unless it is one that no slope could excuse."""
    claim = finding.claim
    comparable = claim.value.shape == claim.at.shape and np.isfinite(claim.value).all()
    is_excused = finding.verdict == "fail" and comparable and claim.returned is not None
    return Finding(claim, "inconclusive", reason) if is_excused else finding


def _largest(values: Array) -> float:
    return float(np.max(abs(values), where=np.isfinite(values), initial=0))


def _is_symmetric(matrix: Array) -> bool:
    return bool(np.all(abs(matrix - matrix.T) <= PRECISE * np.max(abs(matrix), initial=0)))


class Checker:
    """Judges what a problem's `grad` returns.

    `precision` is the machine epsilon of the user's dtypes. `epsilon` is that of the claims, which
    are taken in float64 if that gives the same values with less rounding.

    A `quick` checker is for the many points of `assert_gradients`. It takes no differences of a
    hand-written gradient that equals the reference, and few of any other.
    """

    def __init__(self, problem: Problem, quick: bool = False) -> None:
        self.problem, self.graph, self.quick, self.wide = problem, problem.graph, quick, False
        self.claims = problem.claims_at(problem.point, wide=False)
        inside = self.graph.epsilon if self.graph else DOUBLE
        arrays = [each for each in trees.flatten(problem.args, True) if hasattr(each, "__array__")]
        given = epsilon_of([*arrays, *(each.value for each in self.claims)])
        self.precision = self.epsilon = max(inside, given)
        if self.precision > inside == DOUBLE:
            self._widen()

    def _widen(self) -> None:
        """Move to float64, unless `grad` refuses it or computes something else there."""
        try:
            claims = self.problem.claims_at(self.problem.point, wide=True)
        except (TypeError, ValueError):  # compiled code may take one dtype only
            return
        relative = tolerance(self.precision)
        # With no graph to replay, any entry may be what is left of terms as large as the largest.
        terms = 0 if self.graph else max(_largest(each.value) for each in claims)
        for narrow, wide in zip(self.claims, claims, strict=True):
            same = TrueGradient(wide.value, self.slack(narrow) + relative * terms, relative)
            usable = epsilon_of([wide.value]) == DOUBLE and np.isfinite(wide.value).all()
            if not (usable and same.matches(narrow.value)):
                return
        self.claims, self.wide, self.epsilon = claims, True, DOUBLE
        for stale in ("_replayed", "_perturbed"):
            vars(self).pop(stale, None)

    def findings(self) -> list[Finding]:
        """The inputs' findings, and then the intermediates', from the result backward."""
        inputs = [claim for claim in self.claims if claim.part]
        inner = {claim: claim.vertex for claim in self.claims if claim.vertex and not claim.part}
        passed = self._all_pass(inputs)
        found = [Finding(claim, "pass") if passed else self._input(claim) for claim in inputs]
        found = list(map(self._by_reference, found))
        counts = self.graph.counts if self.graph and inner else []
        for claim, vertex in sorted(inner.items(), key=lambda pair: pair[1].age):
            found.append(self._intermediate(claim, vertex, counts))
            if found[-1].verdict == "pass" and claim.at.size > 1 and found[-1].scale:
                # The first step settles whether the division by m is left for later.
                counts = [found[-1].scale] if found[-1].scale > 1 else []
        if any(each.reason == STAIRCASE for each in found):  # others' steps may not reach a riser
            return [_undone(each, STAIRCASE) for each in found]
        return [self._excused(each) if each.verdict == "fail" else each for each in found]

    def _excused(self, finding: Finding) -> Finding:
        """Undo a failure that comes of where the slopes were measured, and of no mistake."""
        claim, truth = finding.claim, finding.truth
        assert truth
        if self.graph and claim.vertex in self._without_offsets:
            plain = np.asarray(self._without_offsets[claim.vertex])
            textbook = TrueGradient(plain, self.slack(claim), tolerance(self.epsilon))
            for m in (1,) if claim.part else (1, *self.graph.counts):
                if textbook.times(m).matches(claim.value):
                    verdict: Verdict = "inconclusive" if taken_over(self.graph) else "pass"
                    return Finding(claim, verdict, GUARDED, scale=m, unguarded=True)
        is_square = claim.at.ndim == 2 and claim.value.shape == claim.at.shape == claim.at.T.shape
        if is_square and claim.at.size > 1:
            # These read one triangle, so the slopes in the other are 0. The textbook's gradient
            # is for changes that keep the matrix symmetric.
            if self.graph:
                halved = any(title_of(each) in _ONE_TRIANGLE for each in self.graph.vertices)
            else:
                seen = abs(truth.values) > truth.allowed
                halved = not (np.triu(seen, 1).any() and np.tril(seen, -1).any())
            if halved and all(map(_is_symmetric, (claim.at, claim.value))):
                f, shape = self.problem.function_of(claim), claim.at.shape

                def mirrored(entries: Array) -> float:
                    return f((entries + entries.reshape(shape).T.ravel()) / 2)

                ours = claim.reference
                again = replace(claim, reference=None if ours is None else (ours + ours.T) / 2)
                found = judge(again, mirrored, self.precision, self.slack(claim), **self._effort)
                return replace(found, claim=claim, symmetric=True)
        # Where several kinks meet, as behind a layer of dead ReLUs, each may be taken from another
        # side, and the sum need not lie between the one-sided slopes.
        if finding.at_kinks and self.problem.point.size > 1 and claim.name in self._right_nearby:
            return Finding(claim, "inconclusive", KINKS)
        is_slight = self._is_lost_in_rounding(claim, truth) or self._equals_reference(claim)
        if is_slight and not self._is_steady(claim).any():
            return Finding(claim, "inconclusive", ROUNDED)
        return finding

    @functools.cached_property
    def _without_offsets(self) -> Cotangents:
        return without_offsets(self.graph) if self.graph and self._trusted else {}

    def _equals_reference(self, claim: Claim) -> bool:
        """Whether a hand-written gradient equals the reference. Then rounding misled the slopes."""
        if not (self.problem.subject.grad and self._trusted) or claim.reference is None:
            return False
        reference = TrueGradient(claim.reference, self.slack(claim), tolerance(self.epsilon))
        return bool(np.isfinite(claim.reference).all()) and reference.matches(claim.value)

    def _is_lost_in_rounding(self, claim: Claim, truth: TrueGradient) -> bool:
        """Whether each error is within the rounding of the largest terms of the backward pass.

        Behind a saturated gate, `1 - gate` is 0 where it should be 1e-20, and so is the gradient.
        """
        if claim.value.shape != claim.at.shape:
            return False
        if self.graph:  # gradients have different units, so each is weighed by its value's size
            largest = max(_largest(each.value) * _largest(each.at) for each in self.claims)
            largest /= _largest(claim.at) or 1
        else:  # the terms are unknown: a cotangent of 1, times any of the inputs
            largest = max(_largest(each.value) for each in self.claims)
            largest = max(largest, 1) * max(_largest(self.problem.point), 1)
        wrong = truth.differs(claim.value)
        wrong = wrong if wrong.any() else ~np.isnan(truth.values)  # it failed only narrowly
        small = abs(claim.value - truth.values) < MARGIN * ULPS * self.epsilon * largest
        return bool(wrong.any() and small[wrong].all())

    def _is_steady(self, claim: Claim) -> Array:
        """The entries that are off by the same factor nearby, as rounding errors never are."""
        if claim.reference is None:
            return np.False_
        ratio, ratio_nearby = claim.value / claim.reference, np.divide(*self._nearby(claim))
        return (abs(ratio_nearby - ratio) < PRECISE * abs(ratio)) & (abs(ratio - 1) > MATERIAL)

    @functools.cached_property
    def _right_nearby(self) -> list[str]:
        """The gradients in which no fault is found a little way off, clear of the kinks."""
        with contextlib.suppress(Exception):  # that point may be outside the domain
            checker = Checker(self.problem.moved, self.quick)
            checker._right_nearby = [each.name for each in self.claims]  # it looks no further
            return [each.claim.name for each in checker.findings() if each.verdict != "fail"]
        return []

    def _joined(self, inputs: list[Claim]) -> tuple[Differences, Array] | None:
        """The claims of all the inputs as one vector, and differences over the same entries."""
        problem = self.problem
        if not inputs or any(claim.value.shape != claim.at.shape for claim in inputs):
            return None
        joined, claimed = np.empty_like(problem.point), np.zeros(problem.point.size, bool)
        for claim in inputs:
            joined[claim.part], claimed[claim.part] = claim.value.ravel(), True
        f = restricted(problem.result, problem.point, claimed)
        return Differences(f, problem.point[claimed]), joined[claimed]

    def agrees(self) -> bool:
        """Whether a few plain calls bear out all that is claimed, with no need of a graph."""
        joined = not self.problem.unknown and self._joined(self.claims)
        return bool(joined and agrees(*joined))

    def _all_pass(self, inputs: list[Claim]) -> bool:
        """The short cut for right gradients: all the inputs at once, with no slack."""
        if not (joined := self._joined(inputs)):
            return False
        if self.quick and self.problem.subject.grad and self._trusted:
            pairs = [(claim.value, claim.reference) for claim in inputs]
            if all(np.isfinite(pair).all() for pair in pairs):
                return True  # `_by_reference` compares each entry next
        return examine(joined[0], joined[1], self.precision, 0, **self._effort).verdict == "pass"

    @property
    def _effort(self) -> dict[str, bool]:
        return {"thorough": not (self._trusted or self.quick), "quick": self.quick}

    def _judge(self, claim: Claim, slack: Operand) -> Finding:
        return judge(claim, self.problem.function_of(claim), self.precision, slack, **self._effort)

    def _input(self, claim: Claim) -> Finding:
        slack, reference = self.slack(claim), claim.reference
        finding = self._judge(claim, slack)
        comparable = finding.reason == ROUNDED and reference is not None
        if not comparable or np.any(abs(claim.value - reference) > slack):
            return finding
        # Rounding could explain the gap, as in a saturated `a - y`, or could be hiding a mistake.
        if self._is_steady(claim).any():
            return self._judge(claim, 0)
        confirmed = self._judge(replace(claim, value=reference), 0).verdict == "pass"
        return Finding(claim, "pass") if confirmed else finding

    def _intermediate(self, claim: Claim, vertex: Vertex, counts: list[int]) -> Finding:
        if vertex.op is getitem and vertex.inputs[0] in self.problem.variables:
            counts = []  # it is part of an input, whose gradient must be divided by m already
        reference, truth = claim.reference, None
        # Two independent derivations that agree need no differences.
        if reference is not None and self.graph and not self.graph.custom:
            if vertex.bypassed and claim.value.shape == claim.at.shape:
                # Where `a` has rounded to 1 or is about to underflow, the textbook's da is 0/0.
                is_tiny = abs(claim.at) < self.epsilon**UNDERFLOWS
                edge = is_tiny | (abs(1 - claim.at) < self.epsilon)
                lost = edge & ~np.isfinite(claim.value) | ~np.isfinite(reference)
                reference = np.where(lost, np.nan, reference)
            for allowed in (lambda: 0, lambda: self.slack(claim)):  # the second is costly
                truth = TrueGradient(reference, allowed(), MARGIN * ULPS * self.precision)
                if fitting := [m for m in (1, *counts) if truth.times(m).matches(claim.value)]:
                    return Finding(claim, "pass", scale=fitting[0] if len(fitting) == 1 else 0)
        finding = self._judge(claim, slack := self.slack(claim))
        if truth and finding.verdict == "inconclusive" and vertex.bypassed:
            return Finding(claim, "fail", truth=truth)  # stable forms are smooth: it is no kink
        for m in counts if finding.truth else ():
            scaled = self._judge(replace(claim, value=claim.value / m), slack)
            if scaled.verdict == "pass":
                return self._by_reference(Finding(claim, "pass", scale=m))
            if scaled.reason == KINK:
                return Finding(claim, "inconclusive", KINK)
            finding.at_kinks |= scaled.at_kinks
        return self._by_reference(finding, counts)

    def _by_reference(self, finding: Finding, counts: Sequence[int] = ()) -> Finding:
        """Judge by the reference those entries in which differences found no fault."""
        claim, reference = finding.claim, finding.claim.reference
        undisputed = finding.verdict == "pass" or finding.reason in (ROUGH, ROUNDED)
        if reference is None or not (undisputed and self._trusted):
            return finding
        m = min((finding.scale, *counts), key=lambda m: np.sum(abs(claim.value / m - reference)))
        gap = abs(claim.value / m - reference)
        # A formula that squares a term gives 0 from the square root of the least float down.
        underflow = np.finfo(claim.value.dtype).tiny ** np.where(claim.value == 0, 0.5, 1)
        allowed = max(MATERIAL, tolerance(self.epsilon)) * abs(reference) + underflow
        if np.any(gap > allowed):  # only then is the slack worth measuring
            allowed = allowed + 2 * MARGIN * self.slack(claim)
        if not np.any(wrong := gap > allowed):
            return finding
        # Two right gradients can differ at a kink, but then they agree a little way off.
        theirs, ours = self._nearby(claim)
        lasting = abs(theirs / m - ours) > np.maximum(gap / 2, MATERIAL * abs(ours))
        # `grad` may also cancel terms that our formula does not have, up to the largest entry.
        cancelled = gap < ULPS * self.epsilon * np.max(abs(reference))
        lasting &= ~cancelled | self._is_steady(claim)
        differences = Differences(self.problem.function_of(claim), claim.at.ravel())
        for index in np.flatnonzero(wrong & lasting)[:MOST_MEASURED]:
            slope = differences.entry(index)
            leeway = MARGIN * slope.error + allowed.flat[index]
            if not slope.kink and slope.admits(reference.flat[index], leeway):
                truth = TrueGradient(reference, self.slack(claim), tolerance(self.precision))
                return Finding(claim, "fail", truth=truth)
        return Finding(claim, "inconclusive", finding.reason or UNSEEN)

    @functools.cached_property
    def _trusted(self) -> bool:
        """Whether the reference is the slope: no `stop_gradient`, and users' rules pass."""
        graph = self.graph
        if not (graph and graph.gradients) or graph.stops or len(graph.custom) > MOST_USES:
            return False
        return all(
            judge_rule(vertex, at, cotangent(shape_of(vertex.value)), graph.epsilon).verdict
            == "pass"
            for vertex in graph.custom
            if vertex in graph.gradients
            for at in checkable_inputs(vertex)
        )

    def _nearby(self, claim: Claim) -> tuple[Array, Array]:
        """The claim and the reference a little way off, or NaN where they cannot be had."""
        problem = self.problem
        with contextlib.suppress(Exception):  # that point may be outside the domain
            claims = problem.moved.claims(
                problem.grad(*problem.arguments(problem.nearby, self.wide))
            )
            other = next(each for each in claims if each.name == claim.name)
            if other.value.shape == other.reference.shape == claim.at.shape:
                # A value that has not moved, as the 0 of a ReLU, may be at the same kink there.
                return np.where(other.at == claim.at, np.nan, other.value), other.reference
        return np.array(np.nan), np.array(np.nan)

    def slack(self, claim: Claim) -> Operand:
        """How far rounding alone could move each entry of a right gradient.

        That is measured twice: on `grad` with its inputs perturbed, and on microgrid's backward
        pass with every step perturbed.
        """
        if claim.value.shape != claim.at.shape:
            return 0.0
        slack = spread([run.get(claim.name, claim.value) for run in self._perturbed], claim.value)
        if claim.reference is None or claim.vertex is None:
            return slack
        exact, *noisy = (run.get(claim.vertex, 0 * slack) for run in self._replayed)
        slack = np.maximum(slack, spread(noisy, exact))
        if claim.vertex.bypassed:  # 1 - a keeps few digits of an `a` near 1
            lost = ULPS * self.epsilon * abs(claim.at * claim.reference / (1 - claim.at))
            slack = slack + np.nan_to_num(lost, posinf=0)
        return slack

    @functools.cached_property
    def _replayed(self) -> list[Cotangents]:
        assert self.graph
        noisy = (self.graph.pull_back({}, noise) for noise in noises(self.epsilon))
        return [self.graph.pull_back({}), *noisy]

    @functools.cached_property
    def _perturbed(self) -> list[dict[str, Array]]:
        """The claims at points that differ from this one by rounding. Empty if they are random."""
        point = self.problem.point
        points = [point, *(point + noise(point) for noise in noises(self.epsilon))]
        try:
            found = [self.problem.claims_at(each, self.wide) for each in points]
        except (ArithmeticError, ValueError):  # the point is on the edge of the domain
            return []
        again, *runs = ({each.name: each.value for each in claims} for claims in found)
        steady = all(np.array_equal(again[c.name], c.value, equal_nan=True) for c in self.claims)
        return runs if steady else []
