"""Measures the slope of a function of one number, with an error bar, from its values alone.

Central differences are taken down a ladder of steps. Each three neighbouring rungs give an
extrapolated slope, and what a smooth curve cannot explain of their values gives its error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

RATIO = 4.7  # between steps; not a round number, so that rungs round and alias independently
RUNGS = 24  # enough to span the digits of a float64
SAFETY = 4.0  # an error bar is this many times the error estimated
GOAL = 1e-7  # the relative error at which there is no need to look further
ENOUGH = 5e-5  # the relative error to settle for when smaller steps stop helping


@dataclass
class Slope:
    """A measurement. At a kink, `value` ± `error` spans the two one-sided slopes."""

    value: float = math.nan
    error: float = math.inf
    step: float = 0.0
    turn: float = 0.0  # how much the slope changes over one step
    kink: bool = False
    still: bool = False  # the shortest step left the function unchanged
    misfit: float = 0.0  # the part of the function's values that no smooth curve explains
    rounding: float = 0.0  # the part that rounding would explain
    change: float = 0.0  # the furthest the function moved

    @property
    def flat(self) -> bool:
        """Whether the function stood still, with no sign that coarse rounding held it there."""
        return not self.change and self.error * self.step <= 2 * SAFETY * self.rounding

    @property
    def stationary(self) -> bool:
        """Whether the slope explains next to none of the function's movement."""
        return (abs(self.value) + self.error) * self.step < 1e-10 * self.change

    def within(self, fraction: float) -> bool:
        return self.error < fraction * abs(self.value)

    def admits(self, value: float, allowance: float = 0.0) -> bool:
        return not abs(value - self.value) > self.error + allowance


@dataclass
class Line:
    """A function along a line through the point being checked."""

    rise: Callable[[float], float]  # f(t) - f(0), or NaN outside the domain
    rounding: Callable[[float, float], float]  # f's rounding error, given its change and slope
    height: float  # |f(0)|
    origin: float = 0.0  # the number that steps are added to
    size: float = 0.0  # the slope that errors are relative to, if more than the one measured
    quantum: float = math.inf  # the least change seen where f rose one way and fell the other

    def descend(
        self, step: float, rungs: int = RUNGS, patience: int = 0, ratio: float = RATIO
    ) -> list[Slope]:
        """Estimate at ever smaller steps, until `patience` rungs after that stops helping."""
        found: list[Slope] = []
        ladder: list[tuple[float, float, float]] = []
        bend, least = math.nan, math.inf
        for _ in range(rungs):
            exact = (abs(self.origin) + step) - abs(self.origin)
            if exact <= 4 * math.ulp(self.origin):
                break
            up, down = self.rise(exact), self.rise(-exact)
            if not math.isfinite(up - down):
                ladder.clear()
                step /= ratio**2
                continue
            if up < 0 < down or down < 0 < up:
                self.quantum = min(self.quantum, abs(up), abs(down))
            ladder.append((exact, up, down))
            step /= ratio
            if len(ladder) < 3:
                continue
            slope, bend = self._extrapolate(ladder[-3:], bend)
            if not math.isfinite(slope.error):
                continue
            found.append(slope)
            size = max(abs(slope.value), self.size)
            stalled = least < min(slope.error, ENOUGH * size)
            if stalled or slope.error < GOAL * size or slope.misfit <= 4 * slope.rounding:
                patience -= 1
                if patience < 0 or not slope.change:
                    break
            least = min(least, slope.error)
        return found

    def _extrapolate(
        self, rungs: list[tuple[float, float, float]], earlier_bend: float
    ) -> tuple[Slope, float]:
        """Give the slope at step zero, and the bend: the right slope less the left."""
        (wide, up0, down0), (middle, up1, down1), (step, up2, down2) = rungs
        far, near = wide / step, middle / step
        # The central difference is a series in step², and the bend in odd powers of the step.
        odd0, odd1, odd2 = (up0 - down0) / far / 2, (up1 - down1) / near / 2, (up2 - down2) / 2
        coarse = odd1 + (odd1 - odd0) / ((far / near) ** 2 - 1)
        fine = odd2 + (odd2 - odd1) / (near**2 - 1)
        value = (fine + (fine - coarse) / (far**2 - 1)) / step
        even0, even1, even2 = (up0 + down0) / far**2, (up1 + down1) / near**2, up2 + down2
        weight = (near**2 - 1) / (far**2 - near**2)
        unit = 1 - 1 / near + weight * (1 / far - 1 / near)
        bend = (even2 - even1 + weight * (even0 - even1)) / unit / step
        rounding = self.rounding(max(abs(up2), abs(down2)), value)
        misfit = abs(fine - coarse) + abs(bend) * step
        error = SAFETY * (misfit + rounding) / step
        drift = abs(bend - earlier_bend) + (abs(fine - coarse) + rounding) / step
        kink = drift < 0.01 * abs(bend)
        if kink:
            error = abs(bend) / 2 + SAFETY * drift
        change = max(abs(up0), abs(down0), abs(up1), abs(down1), abs(up2), abs(down2))
        turn = max(abs(even1) - misfit - rounding, 0) / step
        still = up2 == down2 == 0
        return Slope(value, error, step, turn, kink, still, misfit, rounding, change), bend

    def measure(self, step: float, reach: float, claim: float, patience: int = 0) -> Slope:
        """Find the slope, from `step` down and then, if rounding hides it, from about `reach`."""
        found = self.descend(step, patience=patience)
        best = self.choose(found, claim)
        if patience or not (best.kink or best.within(ENOUGH)):
            found += self.descend(reach, patience=patience)
            best = self.choose(found, claim)
        if not (best.kink or best.within(ENOUGH)) and best.within(0.3):
            found += self.refine(best, reach)
            best = self.choose(found, claim)
        for _ in range(3):
            if best.kink or best.within(ENOUGH) or not best.within(1) or best.step < reach / 1e3:
                break
            # Steps this long can stride over a feature, so they may confirm but not refute.
            reach *= RATIO**2.5
            found += self.descend(reach, rungs=5)
            wider = self.choose(found, claim)
            if not wider.admits(claim, ENOUGH * abs(claim)):
                break
            best = wider
        return best

    def refine(self, best: Slope, reach: float) -> list[Slope]:
        """Try close rungs, which find the narrow gap between truncation and heavy rounding."""
        return self.descend(min(best.step * 53, reach), rungs=8, patience=1, ratio=1.83)

    def choose(self, found: list[Slope], claim: float) -> Slope:
        """Pick the estimate to believe. The claim only settles which rival readings matter."""
        # A function that stands still over short steps may just be coarsely rounded.
        fine_grained = self.quantum < 1e-4 * self.height or any(s.within(0.03) for s in found)
        stairs = self.quantum < math.inf and (claim != 0 or fine_grained)
        noise, slopes = 0.0, []
        for slope in sorted(found, key=lambda slope: slope.step):
            # Whatever roughness shorter steps met is there in the longer ones too.
            floor = SAFETY * (self.quantum if stairs and slope.still else noise) / slope.step
            slopes.append(replace(slope, error=floor) if floor > slope.error else slope)
            if not slope.kink:
                noise = max(noise, slope.misfit)
        if not slopes:
            return Slope()
        best = min(slopes, key=lambda slope: slope.error)
        for slope in reversed(slopes):
            sound = slope.kink or slope.within(0.1) or not slope.change
            better = slope.error < best.error or not best.admits(slope.value, slope.error)
            if slope.step < best.step and sound and better:
                best = slope
        for slope in slopes:
            rival = slope.within(1e-2) and slope.admits(claim)
            if rival and not best.admits(slope.value, slope.error):
                return replace(best, error=abs(slope.value - best.value) + slope.error)
        roughness = max(slope.misfit for slope in [best, *slopes[:3]] if slope.step <= best.step)
        chaotic = roughness > max(0.05 * best.change, 1e3 * best.rounding)
        # A ragged reading may have stridden over a feature that shorter steps were too weak to see.
        ragged = not best.within(0.01) and best.misfit > max(1e-3 * best.change, 3 * best.rounding)
        shorter = [slope for slope in slopes if slope.step < best.step and slope.admits(claim)]
        if best.kink:
            unsure = claim == 0 and not best.admits(0) and any(slope.still for slope in shorter)
        else:
            unsure = chaotic or (ragged and bool(shorter) and not best.admits(claim))
        return replace(best, error=math.inf) if unsure else best
