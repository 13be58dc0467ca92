"""The verdict on each claimed gradient, from finite differences and an allowance for rounding."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ops.indexing import getitem
from ..origins.notes import is_bypassed
from ..transforms.gradients import grad
from .causes import Truth
from .differences import HANDFUL, ROUNDED, examine, measure
from .subject import Claim, Subject

ROUNDINGS = 16  # how many units in the last place each step of a right gradient may be off by
MOST_MEASURED = 64  # entries of a large wrong gradient, to tell how it is wrong
UNSEEN = "It is far from microgrid's own gradient, in an entry too small for differences to see."


@dataclass(eq=False)
class Finding:
    """The verdict on one claim. `scale` is m if it is yet to be divided by m, or 0 if it may be."""

    claim: Claim
    verdict: str
    reason: str = ""
    truth: Truth | None = None
    scale: int = 1


def rounding(epsilon: float, seed: int) -> Callable[[Any], Any]:
    """Makes errors that are a generous imitation of a value's rounding."""
    uniform = np.random.default_rng(seed).uniform
    return lambda value: np.nan_to_num(
        value * uniform(-1, 1, np.shape(value)) * ROUNDINGS * epsilon, posinf=0, neginf=0
    )


def spread(runs: list[Any], centre: Any) -> np.ndarray:
    """How far any of `runs` strays from `centre`, entry by entry."""
    gaps = [abs(run - centre) for run in runs if np.shape(run) == np.shape(centre)]
    return np.asarray(np.nan_to_num([np.zeros(np.shape(centre)), *gaps], posinf=0).max(axis=0))


def judge(
    claim: Claim,
    f: Callable[[np.ndarray], float],
    precision: float,
    slack: Any,
    reference: Any = None,
) -> Finding:
    """Compare a claim with the slopes of `f`. A `reference` that they confirm fills their gaps."""
    point, shape = claim.at.ravel(), claim.at.shape
    slack = np.broadcast_to(slack, shape).ravel()
    slopes, errors = np.full((2, point.size), np.nan)
    verdict, reason = "fail", ""
    if claim.value.shape == shape:
        evidence = examine(f, point, claim.value.ravel(), precision, slack)
        verdict, reason = evidence.verdict, evidence.reason
        slopes, errors = evidence.slopes.copy(), evidence.errors.copy()
    if verdict != "fail":
        return Finding(claim, verdict, reason)
    gaps = np.flatnonzero(np.isnan(slopes))
    if gaps.size and np.isfinite(claim.value).all():
        gaps = np.random.default_rng(0).permutation(gaps)[:MOST_MEASURED]
        slopes[gaps], errors[gaps] = measure(f, point, gaps)
    relative = max(1e-7, 4 * ROUNDINGS * precision)
    allowed = 4 * np.nan_to_num(errors) + slack
    truth = Truth(slopes.reshape(shape), allowed.reshape(shape), relative)
    if reference is not None and np.isfinite(reference).all() and truth.matches(reference):
        truth = Truth(np.asarray(reference), slack.reshape(shape), relative)
    return Finding(claim, "fail", truth=truth)


class Witness:
    """Judges the claims that `claimed(point)` makes, computed with a relative `precision`."""

    def __init__(
        self,
        subject: Subject,
        claimed: Callable[[np.ndarray], list[Claim]],
        claims: list[Claim],
        precision: float,
        epsilon: float,
    ) -> None:
        self.subject, self.graph, self.claimed, self.claims = (
            subject,
            subject.graph,
            claimed,
            claims,
        )
        self.precision, self.epsilon = precision, epsilon

    def findings(self) -> list[Finding]:
        """The inputs' findings, and then the intermediates', from the result backward."""
        inputs = [claim for claim in self.claims if claim.part]
        inner = [claim for claim in self.claims if not claim.part]
        if self._all_pass(inputs):
            found = [Finding(claim, "pass") for claim in inputs]
        else:
            found = [self._input(claim) for claim in inputs]
        found = [self._second_opinion(each) if each.verdict == "pass" else each for each in found]
        counts = self.graph.counts if self.graph and inner else []
        for claim in sorted(inner, key=lambda claim: claim.vertex.age):  # type: ignore[union-attr]
            found.append(self._intermediate(claim, counts))
            if found[-1].verdict == "pass" and claim.at.size > 1 and found[-1].scale:
                # The first step settles whether the division by m is left for later.
                counts = [found[-1].scale] if found[-1].scale > 1 else []
        return found

    def _all_pass(self, inputs: list[Claim]) -> bool:
        """The short cut for right gradients: all the inputs at once, with no allowance."""
        if len(inputs) != len(self.subject.leaves) or any(
            claim.value.shape != claim.at.shape for claim in inputs
        ):
            return False
        joined = np.empty_like(self.subject.point)
        for claim in inputs:
            joined[claim.part] = claim.value.ravel()
        if not np.isfinite(joined).all():
            return False
        evidence = examine(self.subject.nearby, self.subject.point, joined, self.precision, 0.0)
        return evidence.verdict == "pass"

    def _second_opinion(self, finding: Finding) -> Finding:
        """A slope too small for differences to see does not pass if microgrid's own is far off."""
        claim, reference = finding.claim, self._reference(finding.claim)
        if reference is None:
            return finding
        gap = abs(claim.value - reference)
        far = (claim.value != 0) & (gap > 0.6 * np.maximum(abs(claim.value), abs(reference)))
        if far.any():
            suspects = np.flatnonzero(far & (gap > 8 * self.slack(claim)))[:HANDFUL]
            slopes, errors = measure(self._function_of(claim), claim.at.ravel(), suspects)
            if np.any(abs(slopes - reference.flat[suspects]) <= 4 * errors):
                return Finding(claim, "inconclusive", UNSEEN)
        return finding

    def _function_of(self, claim: Claim) -> Callable[[np.ndarray], float]:
        def f(entries: np.ndarray) -> float:
            point = self.subject.point.copy()
            point[claim.part] = entries
            return self.subject.nearby(point)

        return f

    def _input(self, claim: Claim) -> Finding:
        f, slack, reference = self._function_of(claim), self.slack(claim), self._reference(claim)
        finding = judge(claim, f, self.precision, slack, reference)
        if (
            finding.reason != ROUNDED
            or reference is None
            or np.any(abs(claim.value - reference) > slack)
        ):
            return finding
        # Rounding could explain the gap, as in a saturated `a - y`, or could be hiding a mistake.
        if self._is_steady(claim, reference):
            return judge(claim, f, self.precision, 0, reference)
        exact = judge(Claim(claim.name, reference, claim.at, claim.vertex), f, self.precision, 0)
        return Finding(claim, "pass") if exact.verdict == "pass" else finding

    def _is_steady(self, claim: Claim, reference: np.ndarray) -> bool:
        """Whether the claim is off by the same factors a little way off. Rounding never is."""
        subject = self.subject
        point = subject.point * np.random.default_rng(0).uniform(0.999, 1.001, subject.point.size)
        own = subject.claims(grad(subject.f, subject.argnums)(*subject.arguments(point)))
        there = [
            next(each.value for each in claims if each.part == claim.part)
            for claims in (self.claimed(point), own)
        ]
        ratio = claim.value / reference
        steady = abs(there[0] / there[1] - ratio) < 1e-6 * abs(ratio)
        return bool(np.any(steady & (abs(ratio - 1) > 1e-4)))

    def _intermediate(self, claim: Claim, counts: list[int]) -> Finding:
        assert self.graph and claim.vertex
        reference = self._reference(claim)
        if claim.vertex.op is getitem and claim.vertex.inputs[0] in self.subject.variables:
            f = self.graph.function_of(claim.vertex)  # part of an input, which m does not excuse
            return judge(claim, f, self.precision, self.slack(claim), reference)
        scales = [1, *counts]
        # Two derivations that agree need no third, unless one rests on a user's own rule.
        if reference is not None and not self.graph.has_custom:
            if is_bypassed(claim.vertex) and claim.value.shape == claim.at.shape:
                # Where `a` has rounded to 0 or 1, the textbook's da is 0/0 or 1/0.
                edge = np.minimum(abs(1 - claim.at) / self.epsilon, abs(claim.at) / self.epsilon**5)
                lost = (edge < 1) & ~np.isfinite(claim.value) | ~np.isfinite(reference)
                reference = np.where(lost, np.nan, reference)
            for allowed in (lambda: 0, lambda: self.slack(claim)):
                truth = Truth(np.asarray(reference), allowed(), 4 * ROUNDINGS * self.precision)
                if fitting := [each for each in scales if truth.times(each).matches(claim.value)]:
                    return Finding(claim, "pass", scale=fitting[0] if len(fitting) == 1 else 0)
        f = self.graph.function_of(claim.vertex)
        finding = judge(claim, f, self.precision, self.slack(claim), reference)
        if (
            finding.verdict == "inconclusive"
            and is_bypassed(claim.vertex)
            and not self.graph.has_custom
        ):
            return Finding(claim, "fail", truth=truth)  # stable forms are smooth: it is no kink
        for scale in counts if finding.truth else ():
            divided = Claim(claim.name, claim.value / scale, claim.at, claim.vertex)
            if judge(divided, f, self.precision, self.slack(claim)).verdict == "pass":
                return Finding(claim, "pass", scale=scale)
        return finding

    def _reference(self, claim: Claim) -> Any:
        """microgrid's own gradient, if it has one."""
        try:
            found = self.graph.gradients if self.graph else None
        except Exception:  # a user's rule is broken, which differences can do without
            return None
        return found and np.asarray(found.get(claim.vertex, np.zeros_like(claim.at)))  # type: ignore[arg-type]

    def slack(self, claim: Claim) -> np.ndarray:
        """How far rounding alone could move each entry of a right gradient."""
        slack = np.zeros(claim.at.shape)
        if claim.value.shape == slack.shape:
            slack = spread([run.get(claim.name) for run in self._jiggled], claim.value)
        if self._reference(claim) is None:
            return slack
        clean, *noisy = (run.get(claim.vertex, 0 * slack) for run in self._replayed)
        slack = np.maximum(slack, spread(noisy, clean))
        if claim.vertex and is_bypassed(claim.vertex):  # 1 - a keeps few digits of an `a` near 1
            lost = (
                ROUNDINGS * self.epsilon * abs(claim.at * self._reference(claim) / (1 - claim.at))
            )
            slack = slack + np.nan_to_num(lost, posinf=0)
        return slack

    @functools.cached_property
    def _replayed(self) -> list[Any]:
        assert self.graph
        noises = [rounding(self.epsilon, seed) for seed in range(4)]
        return [self.graph.pulled({}), *(self.graph.pulled({}, noise) for noise in noises)]

    @functools.cached_property
    def _jiggled(self) -> list[dict[str, Any]]:
        """The claims at points that differ from this one by rounding. None, if they are random."""
        point = self.subject.point
        points = [point, *(point + rounding(self.epsilon, seed)(point) for seed in range(4))]
        try:
            again, *runs = ({each.name: each.value for each in self.claimed(at)} for at in points)
        except (ArithmeticError, ValueError):  # the point is on the edge of the domain
            return []
        steady = all(np.array_equal(again[c.name], c.value, equal_nan=True) for c in self.claims)
        return runs if steady else []
