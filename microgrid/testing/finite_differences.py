"""Compares a claimed gradient with finite differences, knowing nothing of how it was computed.

Take `f(x) = sum(x**2)` at `[1, 2, 3]`, with the claim `[2, 4, 7]`.

1. *Measure* each entry's slope, with an error bar: 2, 4 and 6, each to about 1e-12.
2. *Fail* if a gap is beyond that bar and the rounding of a right gradient. The gap of 1 is.
3. Otherwise, *pass* if the bars are narrow enough to have shown a mistake of 0.05%.
4. Otherwise it is inconclusive, with the reason: a kink, noise, or a slope too small to see.

With a million entries, step 1 would take too long. So `claim @ d` is compared with the slope along
a few random directions `d`. A direction that disagrees is halved until a handful of entries are
left, and those go through the steps above. Only an entry can fail a check.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..graph.operation import Array, Operand
from .extrapolation import ENOUGH, FAR, TWO_DIGITS, Line, Slope
from .report import EDGE, KINK, RANDOM, ROUGH, ROUNDED, STAIRCASE, UNSEEN, UNTRACED, Verdict
from .rounding import ACCUMULATED, AGREEMENT, DOUBLE, MARGIN, PRECISE, SINGLE, ULPS, cotangent

ScalarFunction = Callable[[Array], float]  # of a flat float64 vector

RESOLUTION = 4e-4  # a pass needs an error bar this small, so that a mistake of 0.05% shows
FEW = 128  # up to this many entries are measured one by one
AFFORDABLE = 2000  # and up to this many, when directions cannot decide
HANDFUL = 8  # bisection stops at this many entries
# Steps, relative to the point. None is a round number, so that none lands on a kink or a period.
FIRST_STEP, LONGEST_STEP, OTHER_STEPS = 0.0061, 0.71, 1.37  # the last multiplies the first two
# Along a direction: by f's epsilon, about its cube root or more, and then the longest to try.
FIRST_STRIDE, LONGEST_STRIDE = {DOUBLE: 1.3e-5, SINGLE: 0.021}, 0.47
EQUALISING = 1e-2, 1e6  # limits on rescaling an entry by its slope, to stay where f is linear
AS_ZERO = 1e-30  # an input this small says nothing of the scale of the others


class Evidence(NamedTuple):
    """What the differences show."""

    verdict: Verdict
    reason: str = ""  # why it is inconclusive


class Differences:
    """Measures the slopes of `f` at `point`. `slopes` and `errors` are NaN until measured."""

    def __init__(self, f: ScalarFunction, point: Array) -> None:
        self.f, self.point = f, point
        self.epsilon = SINGLE  # until f returns a value that a float32 cannot hold
        self.value = 0.0
        self.value = self.rise(point.copy())
        self.slopes, self.errors = np.full((2, point.size), np.nan)
        self.kinks = np.zeros(point.size, bool)

    def rise(self, moved: Array) -> float:
        """`f(moved) - f(point)`."""
        try:
            value = float(self.f(moved))
        except Exception:  # f worked at the point, so this step has left its domain
            return math.nan
        if self.epsilon == SINGLE and math.isfinite(value) and float(np.float32(value)) != value:
            self.epsilon = DOUBLE
        return value - self.value

    def is_random(self, calls: int) -> bool:
        """Whether that many calls differ. They are off the point, as dropout leaves zeros alone."""
        moved = self.point + FIRST_STEP * cotangent(self.point.shape) * (self.point == 0)
        return np.unique([self.rise(moved.copy()) for _ in range(calls)]).size > 1

    def rounding(self, size: float) -> float:
        """The rounding error in `f`, where it has terms of `size` beside its value."""
        return self.epsilon * (abs(self.value) + size) / 2 + math.ulp(0.0)

    def line(self, index: int) -> Line:
        """`f` as a function of a step in one entry."""
        origin = float(self.point[index])

        def rise(step: float) -> float:
            moved = self.point.copy()
            moved[index] += step
            return self.rise(moved)

        def rounding(change: float, slope: float) -> float:
            return self.rounding(change + abs(slope * origin))

        return Line(rise, rounding, abs(self.value), origin)

    def entry(self, index: int, claim: float = math.nan, patience: int = 0) -> Slope:
        """Measure one partial derivative. With `patience`, use more steps and different ones."""
        line, stretch = self.line(index), OTHER_STEPS if patience else 1.0
        step, reach = FIRST_STEP * (abs(line.origin) or 1), LONGEST_STEP * max(abs(line.origin), 1)
        slope = line.measure(step * stretch, reach * stretch, float(claim), patience)
        self.slopes[index], self.errors[index] = slope.value, slope.error
        self.kinks[index] = slope.kink
        return slope

    def along(self, direction: Array, claimed: Array) -> Slope:
        """Measure a directional derivative."""
        terms = _length(claimed * self.point * (direction != 0))
        line = Line(
            lambda step: self.rise(self.point + step * direction),
            lambda change, _: self.rounding(change + terms),
            abs(self.value),
            size=_length(claimed * direction),
        )
        claim = float(claimed @ direction)
        stride = FIRST_STRIDE[self.epsilon if line.size else SINGLE]  # a slope of 0 needs long ones
        found = line.descend(stride, count=9)
        best = line.choose(found, claim)
        # Where f is level, longer steps would only find what lies beyond, such as a ReLU waking.
        if not (best.error < ENOUGH * line.size or best.kink or (best.flat and not line.size)):
            found += line.descend(LONGEST_STRIDE, count=5)
            best = line.choose(found, claim)
            if ENOUGH * line.size < best.error < line.size:
                best = line.choose(found + line.refine(best, LONGEST_STRIDE), claim)
        return best


def examine(
    differences: Differences,
    claimed: Array,
    precision: float = DOUBLE,
    slack: Operand = 0.0,
    thorough: bool = True,
    quick: bool = False,
) -> Evidence:
    """Judge whether the vector `claimed` is the gradient. Call it with NumPy's warnings off.

    `precision` is the machine epsilon that `claimed` was computed with, and `slack` an absolute
    allowance for cancellation in it: one number, or one for each entry. If `thorough`, a pass
    needs every entry to be seen, and a failure that `f` is no staircase. Otherwise small entries
    need only be right relative to the largest. If `quick`, only a handful of entries are ever
    measured one by one.
    """
    if not math.isfinite(differences.value):
        return Evidence("inconclusive", f"The function is {differences.value} at this point.")
    if differences.is_random(calls=3):
        return Evidence("inconclusive", RANDOM)
    if not np.isfinite(claimed).all():
        slopes = map(differences.entry, np.flatnonzero(~np.isfinite(claimed))[:HANDFUL])
        if np.isnan(claimed).any() or any(slope.error < math.inf for slope in slopes):
            return Evidence("fail")
        return Evidence("inconclusive", "The gradient is infinite, and the slope may be too.")
    if not claimed.size:
        return Evidence("pass")
    comparison = _Comparison(differences, claimed, precision, slack, thorough, quick)
    few = claimed.size <= (HANDFUL if quick else FEW)
    evidence = comparison.entries(np.arange(claimed.size)) if few else comparison.directions()
    if evidence.verdict != "pass" and differences.is_random(calls=32):
        return Evidence("inconclusive", RANDOM)
    return evidence


def agrees(differences: Differences, claimed: Array) -> bool:
    """A cheap screen: whether the slope along one random direction is precisely as claimed."""
    point = differences.point
    direction = cotangent(point.shape) * np.maximum(abs(point), _median(abs(point)))
    slope, terms = differences.along(direction, claimed), _length(claimed * direction)
    return bool(abs(slope.value - claimed @ direction) + slope.error < PRECISE * terms)


@dataclass
class _Comparison:
    """A finite claimed gradient, with its tolerances."""

    differences: Differences
    claimed: Array
    precision: float
    slack: Array
    thorough: bool
    quick: bool

    def __post_init__(self) -> None:
        claimed, precision = self.claimed, self.precision
        self.slack = np.nan_to_num(np.broadcast_to(self.slack, claimed.shape))
        self.relative = max(ACCUMULATED * ULPS * precision, AGREEMENT) * abs(claimed)
        # An entry that is much smaller than the others has usually lost digits to cancellation.
        cancelled = ULPS * precision * abs(claimed).max(initial=0)
        self.allowance = self.relative + np.minimum(cancelled, 2 * self.relative)

    def _measured(self, indices: Array) -> list[Slope]:
        """The slopes. One that disagrees is measured again, until two such repeats concur."""
        slopes, confirmed = [], 0
        for index, claim in zip(indices, self.claimed[indices], strict=True):
            slope = self.differences.entry(index, claim)
            allowance = self.allowance[index] + self.slack[index]
            if not (slope.admits(claim, allowance) or (confirmed > 1 and slope.within(PRECISE))):
                first, slope = slope, self.differences.entry(index, claim, patience=3)
                confirmed += slope.within(PRECISE) and first.admits(slope.value, slope.error)
            slopes.append(slope)
        return slopes

    def entries(self, indices: Array) -> Evidence:
        """Judge the chosen entries as if they were the whole gradient."""
        differences, claims = self.differences, self.claimed[indices]
        slopes = self._measured(indices)
        values, errors, steps, turns, kinks, flat, stationary = (
            np.array([getattr(slope, name) for slope in slopes])
            for name in ("value", "error", "step", "turn", "kink", "flat", "stationary")
        )
        gaps, sizes = abs(claims - values), abs(differences.point[indices])
        height = abs(differences.value)

        # First, whether any entry is wrong beyond all that rounding could explain.
        reach = np.maximum(sizes, 1)
        # Rounding an input moves the gradient by the curvature times as much.
        shift = np.where(kinks, 0, np.nan_to_num(MARGIN * self.precision * sizes / steps * turns))
        zero = abs(values) <= errors + shift
        # A slope below this changes f by less than its rounding, so a right gradient may be 0.
        lost = ULPS / 2 * self.precision * min(height, 1) / reach
        cancellation = self.slack[indices] + shift + lost * (zero | (claims == 0))
        # The rounding in the claim is an estimate: to fail takes a margin beyond it.
        excess = gaps - errors - self.allowance[indices]
        if np.any(wrong := excess > MARGIN * cancellation):
            worst = np.argsort(-np.where(wrong, excess * reach, 0))[: min(wrong.sum(), HANDFUL)]
            for at in worst if self.thorough else ():
                if differences.line(indices[at]).is_staircase(slopes[at], claims[at], reach[at]):
                    return Evidence("inconclusive", STAIRCASE)
            return Evidence("fail")
        if np.isnan(values).any():
            return Evidence("inconclusive", EDGE)

        # Next, whether a mistake would have shown.
        # No entry may be off by more than a small part of the largest, whatever the cause.
        largest = np.max(abs(values) - errors, initial=0)
        undecided = ~(gaps + errors <= RESOLUTION * largest) | (excess > cancellation)
        if np.any(kinks & undecided):
            return Evidence("inconclusive", KINK)
        # A gradient of zero cannot meet that test. It is right where f is level, or at an extremum.
        level = (errors * reach <= FAR * differences.rounding(0)) | (flat & (claims == 0))
        if differences.epsilon == SINGLE:  # too coarse to confirm any claim but one of nearly zero
            level &= abs(claims) <= FAR * DOUBLE * height
        turning = stationary | (errors <= ULPS * shift) | (errors <= AGREEMENT * turns)
        nothing = abs(claims) <= cancellation + errors * turning
        if not (zero & nothing & (level | turning))[undecided].all():
            rough = np.any((errors > gaps)[undecided])
            return Evidence("inconclusive", ROUGH if rough else ROUNDED)

        # Last, whether the small entries were seen too.
        # An entry is seen if it is measured relative to itself, or is zero on both accounts.
        constant = level & (turns == 0) & (abs(claims) <= self.slack[indices])
        seen = (errors <= RESOLUTION * abs(values)) | (zero & (constant | (turning & nothing)))
        if self.thorough and not seen.all():
            return Evidence("inconclusive", UNSEEN)
        return Evidence("pass")

    def directions(self) -> Evidence:
        """Judge a large gradient by its products with a few random directions."""
        differences, claimed = self.differences, self.claimed
        random, scalings = np.random.default_rng(0), self._scalings()
        decided, untraced, unseen = [], False, np.ones(claimed.size, bool)
        for scaling, leeway in zip(scalings, (1, MARGIN, math.inf), strict=True):
            direction = scaling * random.uniform(0.5, 1, claimed.size)
            # Going uphill adds up errors that share a sign. Random signs expose the others.
            uphill = scaling is scalings[0]
            direction *= np.copysign(1, claimed) if uphill else random.choice([-1, 1], claimed.size)
            slope, excess = self._disagreement(direction)
            doubt = abs(slope.value - claimed @ direction) + slope.error
            fine = RESOLUTION * max(_length(claimed * direction), abs(slope.value))
            if excess > 1:
                if self.entries(self._bisect(direction)).verdict == "fail":
                    return Evidence("fail")
                untraced |= not doubt <= fine
            level = slope.flat or slope.stationary or doubt <= FAR * differences.rounding(0)
            level = level and not claimed.any()
            # The uphill direction must be resolved. The others may be coarser if they agree.
            decided.append(doubt <= fine or level or (excess <= 1 and doubt <= leeway * fine))
            # A direction sees the entries whose own term in it is well above its error.
            unseen &= ~(level | (doubt < TWO_DIGITS * abs(claimed * direction)))
        if all(decided) and not (self.thorough and unseen.any()):
            return Evidence("pass")
        # Small entries may show once the larger ones are held still, and zeros once all others are.
        groups = [unseen & (claimed == 0), unseen & (claimed != 0)]
        if all(decided) and not any(group.all() for group in groups):
            return min(map(self._alone, groups))  # the verdicts sort from worst to best
        if claimed.size <= AFFORDABLE and not self.quick:
            return self.entries(np.arange(claimed.size))
        steepest, smallest = np.argsort(-abs(claimed)), np.argsort(abs(differences.point))
        evidence = self.entries(np.union1d(steepest[:HANDFUL], smallest[:HANDFUL]))
        if evidence.verdict != "pass":
            return evidence
        return Evidence("inconclusive", KINK if slope.kink else UNTRACED if untraced else ROUGH)

    def _scalings(self) -> list[Array]:
        """How far to move each entry, in each of three directions.

        The first hides small inputs and the second small slopes, so the third evens them out.
        """
        size = abs(self.differences.point)
        typical = _median(size[size > AS_ZERO])
        floored = np.maximum(size, typical)
        effect = abs(self.claimed) * floored
        evened = floored / np.clip(effect / _median(effect), *EQUALISING)
        return [np.where(size > 0, size, typical), floored, evened]

    def _alone(self, group: Array) -> Evidence:
        """Judge the entries in a mask as if they were the whole gradient."""
        whole = self.differences
        part = Differences(restricted(whole.f, whole.point, group), whole.point[group])
        evidence = examine(part, self.claimed[group], self.precision, self.slack[group])
        whole.slopes[group], whole.errors[group] = part.slopes, part.errors
        whole.kinks[group] = part.kinks
        return evidence

    def _disagreement(self, direction: Array) -> tuple[Slope, float]:
        """Measure along a direction, and say by how many tolerances the claim misses."""
        slope = self.differences.along(direction, self.claimed)
        # Typical errors in place of the worst, since a disagreement here only starts a search.
        allowance = _length((self.relative / ACCUMULATED + self.slack / MARGIN) * direction)
        excess = np.abs(slope.value - self.claimed @ direction) / (slope.error + allowance)
        return slope, float(np.nan_to_num(excess))

    def _bisect(self, direction: Array) -> Array:
        """Halve a direction that disagrees, down to a handful of entries."""
        suspects = np.arange(direction.size)

        def excess(half: Array) -> float:
            part = np.zeros_like(direction)
            part[half] = direction[half]
            return self._disagreement(part)[1]

        while suspects.size > HANDFUL:
            first, second = np.array_split(suspects, 2)
            found = excess(first)
            suspects = first if found > FAR or found > excess(second) else second
        return suspects


def restricted(f: ScalarFunction, point: Array, part: Array | slice) -> ScalarFunction:
    """`f` as a function of some of its entries, with the others held at `point`."""

    def of_part(entries: Array) -> float:
        moved = point.copy()
        moved[part] = entries
        return f(moved)

    return of_part


def _length(vector: Array) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    largest = float(abs(vector).max(initial=0))
    return largest and largest * float(np.linalg.norm(vector / largest))


def _median(sizes: Array) -> float:
    return float(np.median(sizes[sizes > 0])) if np.any(sizes > 0) else 1.0
