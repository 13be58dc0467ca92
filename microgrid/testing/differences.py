"""Judges a claimed gradient by finite differences, knowing nothing of how it was computed.

Few entries are measured one by one. Many are measured together along random directions, and a
direction that disagrees is halved until the entry is found. Only an entry can fail a check.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .slopes import ENOUGH, Line, Slope

Function = Callable[[np.ndarray], float]
Verdict = Literal["pass", "fail", "inconclusive"]

DOUBLE, SINGLE = 2.0**-52, 2.0**-23
RESOLUTION = 4e-4  # a pass needs tolerances this fine, so that an error of 0.05% cannot hide
FEW = 128  # up to this many entries are measured one by one
AFFORDABLE = 2000  # and up to this many, when directions cannot decide
HANDFUL = 8  # a search ends with this many suspects


@dataclass(frozen=True)
class Evidence:
    """What the differences show. `slopes` and `errors` are NaN where nothing was measured."""

    verdict: Verdict
    reason: str
    slopes: np.ndarray
    errors: np.ndarray
    wrong: list[int]
    calls: int


class Witness:
    """Calls a function around a point, and keeps the slopes it has measured."""

    def __init__(self, f: Function, point: ArrayLike) -> None:
        self.f, self.point = f, np.asarray(point, dtype=float)
        self.calls = 1
        self.epsilon = SINGLE  # until f returns a value that a float32 cannot hold
        self.value = self._note(float(f(self.point.copy())))
        self.measured: dict[int, Slope] = {}

    def _note(self, value: float) -> float:
        if self.epsilon == SINGLE and math.isfinite(value) and float(np.float32(value)) != value:
            self.epsilon = DOUBLE
        return value

    def rise(self, moved: np.ndarray) -> float:
        self.calls += 1
        try:
            return self._note(float(self.f(moved))) - self.value
        except Exception:  # f worked at the point, so this step has left its domain
            return math.nan

    def rounding(self, size: float) -> float:
        return self.epsilon * (abs(self.value) + size) / 2 + math.ulp(0.0)

    def entry(self, index: int, claim: float = math.nan, patience: int = 0) -> Slope:
        origin = float(self.point[index])

        def rise(step: float) -> float:
            moved = self.point.copy()
            moved[index] += step
            return self.rise(moved)

        def rounding(change: float, slope: float) -> float:
            return self.rounding(change + abs(slope * origin))

        line = Line(rise, rounding, abs(self.value), origin)
        stretch = 1.37 if patience else 1.0  # a second look uses other steps
        step, reach = 0.0061 * (abs(origin) or 1), 0.71 * max(abs(origin), 1)
        slope = line.measure(step * stretch, reach * stretch, float(claim), patience)
        self.measured[int(index)] = slope
        return slope

    def along(self, direction: np.ndarray, claimed: np.ndarray) -> Slope:
        spread = _length(claimed * self.point * (direction != 0))
        line = Line(
            lambda step: self.rise(self.point + step * direction),
            lambda change, _: self.rounding(change + spread),
            abs(self.value),
            size=_length(claimed * direction),
        )
        claim = float(claimed @ direction)
        found = line.descend(1.3e-5 if self.epsilon == DOUBLE else 0.021, rungs=9)
        best = line.choose(found, claim)
        if not best.error < ENOUGH * line.size and not best.kink:
            found += line.descend(0.47, rungs=5)
            best = line.choose(found, claim)
            if ENOUGH * line.size < best.error < line.size:
                best = line.choose(found + line.refine(best, 0.47), claim)
        return best

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        slopes, errors = np.full((2, self.point.size), np.nan)
        for index, slope in self.measured.items():
            if not math.isnan(slope.value):
                slopes[index], errors[index] = slope.value, slope.error
        return slopes, errors

    def say(self, verdict: Verdict, reason: str, wrong: Iterable[int] = ()) -> Evidence:
        return Evidence(verdict, reason, *self.table(), sorted(map(int, wrong)), self.calls)


def measure(f: Function, point: ArrayLike, indices: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of `f` in the chosen entries and their errors, in the order given."""
    chosen = [int(index) for index in indices]
    with np.errstate(all="ignore"):
        witness = Witness(f, point)
        for index in chosen:
            witness.entry(index)
    slopes, errors = witness.table()
    return slopes[chosen], errors[chosen]


def examine(
    f: Function,
    point: ArrayLike,
    claimed: ArrayLike,
    precision: ArrayLike | None = None,
    slack: ArrayLike | None = None,
) -> Evidence:
    """Judge whether `claimed` is the gradient of `f` at `point`, both flat vectors.

    `precision` is the machine epsilon that `claimed` was computed with (float64's by default), and
    `slack` an absolute allowance for cancellation in it. Each is one number or one per entry.
    """
    point, claimed = np.asarray(point, dtype=float), np.asarray(claimed, dtype=float)
    if point.ndim != 1 or claimed.shape != point.shape:
        raise ValueError(
            f"The point and gradient must be vectors of one length, not {point.shape} and "
            f"{claimed.shape}."
        )
    with np.errstate(all="ignore"):
        witness = Witness(f, point)
        if not math.isfinite(witness.value):
            return witness.say("inconclusive", f"The function is {witness.value} at this point.")
        if any(witness.rise(point.copy()) != 0 for _ in range(2)):
            return witness.say("inconclusive", RANDOM)
        if not point.size:
            return witness.say("pass", "There is nothing to differentiate.")
        if not np.isfinite(claimed).all():
            return _not_finite(witness, claimed)
        trial = Trial(witness, claimed, DOUBLE if precision is None else precision, slack)
        evidence = trial.entries(np.arange(point.size)) if point.size <= FEW else trial.directions()
        if evidence.verdict != "pass" and any(witness.rise(point.copy()) != 0 for _ in range(8)):
            return witness.say("inconclusive", RANDOM)
        return evidence


RANDOM = "The function is random: it gives different values at the same point."
AGREES = "The gradient agrees with finite differences."
FLAT = "The gradient and the function's slope are both zero, as nearly as rounding can show."
KINK = "The function has a kink here, and the gradient lies between its one-sided slopes."
EDGE = "The function is not finite on both sides of this point, so it has no slope to measure."
ROUGH = "The function jumps here, or is too noisy or too coarsely rounded to expose a 0.05% error."
ROUNDED = "The gradient's own rounding error may be too large to tell from a mistake."
UNTRACED = "The gradient disagrees along a direction, but in no entry tried; kinks can do that."


def _not_finite(witness: Witness, claimed: np.ndarray) -> Evidence:
    suspects = np.flatnonzero(~np.isfinite(claimed))
    slopes = [witness.entry(index) for index in suspects[:HANDFUL]]
    if not np.isnan(claimed).any() and all(slope.error == math.inf for slope in slopes):
        return witness.say("inconclusive", "The gradient is infinite, and the slope may be too.")
    reason = f"The gradient is {claimed[suspects[0]]} where the function is finite."
    return witness.say("fail", reason, suspects)


def _length(vector: np.ndarray) -> float:
    """The Euclidean norm, safe from overflow and underflow."""
    largest = float(np.abs(vector).max(initial=0))
    return largest and largest * float(np.linalg.norm(vector / largest))


class Trial:
    """Weighs a witness's slopes against a finite claimed gradient."""

    def __init__(
        self, witness: Witness, claimed: np.ndarray, precision: ArrayLike, slack: ArrayLike | None
    ) -> None:
        self.witness, self.claimed = witness, claimed
        self.precision = np.broadcast_to(np.asarray(precision, dtype=float), claimed.shape)
        self.reach = np.maximum(np.abs(witness.point), 1)
        size = np.abs(claimed)
        # An entry may be what is left of terms as large as its neighbours, in its own units.
        units = np.abs(witness.point)
        units = np.where(units > 1e-30, units, 1)
        terms = (size * units).max() / units
        # A guess is generous before it fails an entry (`slack`), and mean before it passes one.
        self.slack = 16 * self.precision * np.minimum(size.max(), 30 * terms)
        self.credit = np.minimum(self.slack, 4 * self.precision * terms)
        self.relative = np.maximum(800 * self.precision, 1e-7) * size
        # Entries dwarfed by their neighbours tend to have lost a few more digits.
        self.allowance = self.relative + np.minimum(self.slack, 2 * self.relative)
        self.credit = np.maximum(self.credit - 2 * self.relative, 0)  # not to count those twice
        self.guessed = slack is None
        if slack is not None:
            self.slack = np.nan_to_num(np.broadcast_to(np.asarray(slack, dtype=float), size.shape))
            self.credit = self.slack
        # A gradient below this is lost beside the function's own value.
        self.dust = 8 * self.precision * min(abs(witness.value), 1) / self.reach

    def entries(self, indices: np.ndarray) -> Evidence:
        """Judge the chosen entries as if they were the whole gradient."""
        witness, claims = self.witness, self.claimed[indices]
        slopes, confirmed = [], 0
        for index, claim in zip(indices, claims, strict=True):
            slope = witness.entry(index, claim)
            allowance = self.allowance[index] + self.slack[index]
            # A second look guards against a false alarm; one or two are enough if they concur.
            if not (slope.admits(claim, allowance) or (confirmed > 1 and slope.within(1e-6))):
                first, slope = slope, witness.entry(index, claim, patience=3)
                confirmed += slope.within(1e-6) and first.admits(slope.value, slope.error)
            slopes.append(slope)
        values, errors, steps, turns, kinks, flat, stationary = (
            np.array([getattr(slope, name) for slope in slopes])
            for name in ("value", "error", "step", "turn", "kink", "flat", "stationary")
        )
        gaps, dust = np.abs(claims - values), self.dust[indices]
        # Rounding an input moves the gradient by the curvature times as much.
        nudge = 4 * self.precision[indices] * np.abs(witness.point[indices])
        shift = np.where(kinks, 0, np.nan_to_num(nudge / steps * turns))
        zero = np.abs(values) <= errors + shift
        cancellation = self.slack[indices] + shift + dust * (zero | (claims == 0))
        excess = gaps - errors - self.allowance[indices]
        wrong = excess > 4 * cancellation + dust * self.guessed
        if wrong.any():
            worst = np.argmax(np.where(wrong, gaps, -1))
            reason = (
                f"The gradient is {claims[worst]:.7g} where the slope is "
                f"{values[worst]:.7g} ± {errors[worst]:.1g}."
            )
            return witness.say("fail", reason, indices[wrong])
        if np.isnan(values).any():
            return witness.say("inconclusive", EDGE)
        # The most that each entry can be off by, however its rounding is accounted for.
        doubt = gaps + errors
        largest = np.max(np.abs(values) - errors, initial=0)
        undecided = ~(doubt <= RESOLUTION * largest)
        undecided |= excess > cancellation - (self.slack - self.credit)[indices]
        if not undecided.any():
            return witness.say("pass", AGREES)
        if (kinks & undecided).any():
            return witness.say("inconclusive", KINK)
        level = (errors * self.reach[indices] <= 1e3 * witness.rounding(0)) | (flat & (claims == 0))
        if witness.epsilon == SINGLE:  # too coarse to vouch for a gradient that claims to be more
            level &= np.abs(claims) <= 1e3 * DOUBLE * abs(witness.value)
        turning = stationary | (errors <= 16 * shift) | (errors <= 1e-7 * turns)
        nothing = np.abs(claims) <= cancellation + errors * turning
        if (zero & nothing & (level | turning))[undecided].all():
            return witness.say("pass", FLAT)
        return witness.say("inconclusive", ROUGH if (errors > gaps)[undecided].any() else ROUNDED)

    def directions(self) -> Evidence:
        """Judge a large gradient by its products with a few random directions."""
        witness, claimed = self.witness, self.claimed
        random = np.random.default_rng(0)
        size, steepness = np.abs(witness.point), np.abs(claimed)
        typical = _typical(size[size > 1e-30])
        floored = np.maximum(size, typical)
        # Each scaling hides some entries: small inputs, or small slopes. No entry hides from all.
        scalings = [
            np.where(size > 0, size, typical),
            floored,
            floored / np.clip(steepness * floored / _typical(steepness * floored), 1e-2, 1e6),
        ]
        decided, untraced = [], False
        for scaling, leeway in zip(scalings, (1, 4, math.inf), strict=True):
            direction = scaling * random.uniform(0.5, 1, size.size)
            # Going uphill adds up errors that share a sign; random signs expose the others.
            uphill = scaling is scalings[0]
            direction *= np.copysign(1, claimed) if uphill else random.choice([-1, 1], size.size)
            slope, excess = self._disagreement(direction)
            doubt = abs(slope.value - claimed @ direction) + slope.error
            fine = RESOLUTION * max(_length(claimed * direction), abs(slope.value))
            if excess > 1:
                evidence = self.entries(self._search(direction))
                if evidence.verdict == "fail":
                    return evidence
                untraced |= not doubt <= fine
            level = not claimed.any() and (slope.stationary or doubt <= 1e3 * witness.rounding(0))
            # The uphill direction vouches for the whole. The others may be coarser if they agree.
            decided.append(doubt <= fine or level or (excess <= 1 and doubt <= leeway * fine))
        if all(decided):
            return witness.say("pass", AGREES if claimed.any() else FLAT)
        if size.size <= AFFORDABLE:
            return self.entries(np.arange(size.size))
        sample = [*np.argsort(steepness)[-HANDFUL:], *np.argsort(size)[:HANDFUL]]
        evidence = self.entries(np.unique(sample))
        if evidence.verdict != "pass":
            return evidence
        return witness.say("inconclusive", KINK if slope.kink else UNTRACED if untraced else ROUGH)

    def _disagreement(self, direction: np.ndarray) -> tuple[Slope, float]:
        """Measure along a direction, and say by how many tolerances the claim misses."""
        slope = self.witness.along(direction, self.claimed)
        allowance = _length((self.relative / 50 + self.slack / 4) * direction)
        excess = np.abs(slope.value - self.claimed @ direction) / (slope.error + allowance)
        return slope, float(np.nan_to_num(excess))

    def _search(self, direction: np.ndarray) -> np.ndarray:
        """Halve a direction that disagrees, down to a handful of entries."""
        suspects = np.arange(direction.size)

        def excess(half: np.ndarray) -> float:
            part = np.zeros_like(direction)
            part[half] = direction[half]
            return self._disagreement(part)[1]

        while suspects.size > HANDFUL:
            first, second = np.array_split(suspects, 2)
            found = excess(first)
            suspects = first if found > 100 or found > excess(second) else second
        return suspects


def _typical(sizes: np.ndarray) -> float:
    sizes = sizes[sizes > 0]
    return float(np.median(sizes)) if sizes.size else 1.0
