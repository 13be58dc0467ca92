"""Measures the slope of a function of one number, with an error bar, from its values alone.

Take `exp` at 0, whose slope is 1.

1. *Descend*: take the central difference `(f(h) - f(-h)) / 2h` at ever shorter steps.

       h         0.1           0.0213        0.00453
       slope     1.0016675     1.0000755     1.0000034

2. *Extrapolate* each three in a row to `h = 0`. The error goes as h², so Richardson's method gives
   0.99999996 from the first two, and 0.99999999992 from the last two. The gap between those is
   what no smooth curve fits. With the rounding of `f`, it is the error bar.
3. *Choose* among the estimates. Long steps suffer from truncation and short ones from rounding, so
   the best lies between. An estimate that may have missed a feature of `f` is not believed.

`f(h) + f(-h)` gives the bend, which is the right slope less the left. It shrinks with the step for
`exp`, but stays 2 for `abs`. That is how a kink is told.

Rounding can also mislead. At `z = 33`, `log(1 - sigmoid(z))` is a staircase with treads 0.05 wide,
so short steps measure a slope of exactly 0 in place of -1. `is_staircase` looks for the risers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from .rounding import AGREEMENT, MARGIN, MATERIAL

RATIO = 4.7  # between steps. It is not round, so that they round and alias independently
CLOSE_RATIO = 1.83  # the same, where only a narrow range of steps is of any use
STEPS = 24  # at that ratio, enough to span the digits of a float64
ENOUGH = 5e-5  # the relative error to settle for: a tenth of the least mistake to be found
# Grades of a relative error. Noise seldom fits a smooth curve to one digit, and hardly ever to two.
ONE_DIGIT, TWO_DIGITS = 0.1, 0.01
NEGLIGIBLE = 1e-10  # a linear term this small beside the change in f is rounding in the others
FAR = 1e3  # a ratio that no error of estimation explains
HALVINGS = 30  # of an interval, to close in on a jump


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
        """Whether the function did not change, with no sign that coarse rounding is the cause."""
        return not self.change and self.error * self.step <= 2 * MARGIN * self.rounding

    @property
    def stationary(self) -> bool:
        """Whether the slope explains next to none of the function's movement."""
        return (abs(self.value) + self.error) * self.step < NEGLIGIBLE * self.change

    def within(self, fraction: float) -> bool:
        """Whether the relative error is below `fraction`."""
        return self.error < fraction * abs(self.value)

    def admits(self, value: float, allowance: float = 0.0) -> bool:
        """Whether `value` lies within the error bar, widened by `allowance`."""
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
        self, step: float, count: int = STEPS, patience: int = 0, ratio: float = RATIO
    ) -> list[Slope]:
        """Estimate at ever smaller steps, until `patience` steps after the error stops falling."""
        found: list[Slope] = []
        samples: list[tuple[float, float, float]] = []
        bend, least = math.nan, math.inf
        for _ in range(count):
            exact = (abs(self.origin) + step) - abs(self.origin)
            if exact <= MARGIN * math.ulp(self.origin):
                break
            up, down = self.rise(exact), self.rise(-exact)
            if not math.isfinite(up - down):
                samples.clear()
                step /= ratio**2
                continue
            if up < 0 < down or down < 0 < up:
                self.quantum = min(self.quantum, abs(up), abs(down))
            samples.append((exact, up, down))
            step /= ratio
            if len(samples) < 3:
                continue
            slope, bend = self._extrapolate(samples[-3:], bend)
            if not math.isfinite(slope.error):
                continue
            found.append(slope)
            size = max(abs(slope.value), self.size)
            stalled = least < min(slope.error, ENOUGH * size)
            if stalled or slope.error < AGREEMENT * size or slope.misfit <= MARGIN * slope.rounding:
                patience -= 1
                if patience < 0 or not slope.change:
                    break
            least = min(least, slope.error)
        return found

    def _extrapolate(
        self, samples: list[tuple[float, float, float]], earlier_bend: float
    ) -> tuple[Slope, float]:
        """Give the slope at step zero, and the bend: the right slope less the left."""
        (wide, up0, down0), (middle, up1, down1), (step, up2, down2) = samples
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
        error = MARGIN * (misfit + rounding) / step
        drift = abs(bend - earlier_bend) + (abs(fine - coarse) + rounding) / step
        # The bend of a smooth function shrinks with the step. At a kink it stays the same.
        kink = drift < TWO_DIGITS * abs(bend)
        if kink:
            error = abs(bend) / 2 + MARGIN * drift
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
        if not (best.kink or best.within(ENOUGH)) and best.within(3 * ONE_DIGIT):
            found += self.refine(best, reach)
            best = self.choose(found, claim)
        return best

    def refine(self, best: Slope, reach: float) -> list[Slope]:
        """Try closely spaced steps, to find the narrow range between truncation and rounding."""
        return self.descend(
            min(best.step * RATIO**2.5, reach), count=8, patience=1, ratio=CLOSE_RATIO
        )

    def is_staircase(self, slope: Slope, claim: float, reach: float) -> bool:
        """Whether repeated jumps make up the gap between a measured `slope` and `claim`."""
        count = round(math.log(RATIO * reach / slope.step, CLOSE_RATIO))
        ends = [side * slope.step * CLOSE_RATIO**k for side in (1, -1) for k in range(count)]
        jumps = sum(self._jumps(end, end * CLOSE_RATIO, slope.value, claim) for end in ends)
        # The last riser is infinite: there the sigmoid rounds to 1.
        return jumps > 1 or (jumps == 1 and not math.isfinite(self.rise(reach) + self.rise(-reach)))

    def _jumps(self, near: float, far: float, slope: float, claim: float) -> bool:
        """Whether one jump between two steps is a good part of what `claim` adds to `slope`."""
        claimed = (claim - slope) * far

        def gained(step: float) -> float:
            return (self.rise(step) - slope * step) / claimed

        at_near, at_far = gained(near), gained(far)
        for _ in range(HALVINGS):
            if not ONE_DIGIT < (whole := at_far - at_near) < math.inf:
                return False
            at_middle = gained(middle := (near + far) / 2)
            if at_middle - at_near > at_far - at_middle:
                far, at_far = middle, at_middle
            else:
                near, at_near = middle, at_middle
        return at_far - at_near > (1 - ONE_DIGIT) * whole  # a steep slope would have halved

    def choose(self, found: list[Slope], claim: float) -> Slope:
        """The best estimate. Its error is widened where a conflicting one supports `claim`."""
        if not (slopes := self._with_noise(found, claim)):
            return Slope()
        best = min(slopes, key=lambda slope: slope.error)
        for slope in reversed(slopes):  # where sound estimates conflict, the shorter step is right
            sound = slope.kink or slope.within(ONE_DIGIT) or not slope.change
            better = slope.error < best.error or not best.admits(slope.value, slope.error)
            if slope.step < best.step and sound and better:
                best = slope
        for slope in slopes:
            rival = slope.within(TWO_DIGITS) and slope.admits(claim)
            if rival and not best.admits(slope.value, slope.error):
                return replace(best, error=abs(slope.value - best.value) + slope.error)
        return replace(best, error=math.inf) if self._is_doubtful(best, slopes, claim) else best

    def _with_noise(self, found: list[Slope], claim: float) -> list[Slope]:
        """The estimates, shortest step first, each with an error no less than the noise in f."""
        # A function that is constant over short steps may only be coarsely rounded.
        precise = any(slope.within(3 * TWO_DIGITS) for slope in found)
        fine_grained = precise or self.quantum < MATERIAL * self.height
        staircase = self.quantum < math.inf and (claim != 0 or fine_grained)
        noise, slopes = 0.0, []
        for slope in sorted(found, key=lambda slope: slope.step):
            # The noise that was measured at shorter steps is present at longer ones too.
            floor = MARGIN * (self.quantum if staircase and slope.still else noise) / slope.step
            slopes.append(replace(slope, error=floor) if floor > slope.error else slope)
            if not slope.kink:
                noise = max(noise, slope.misfit)
        return slopes

    def _is_doubtful(self, best: Slope, slopes: list[Slope], claim: float) -> bool:
        """Whether `best` may have measured something other than the slope at the point."""
        supporting = [slope for slope in slopes if slope.step < best.step and slope.admits(claim)]
        # Where f is constant up to a nearby kink, long steps measure the slope beyond that. It is
        # no coarse rounding if f also changed by much less than the supposed quantum.
        past_kink = best.kink or any(
            0 < MARGIN * x.change < self.quantum < math.inf for x in slopes
        )
        if past_kink and claim == 0 and not best.admits(0) and any(x.still for x in supporting):
            return True
        roughness = max(slope.misfit for slope in [best, *slopes[:3]] if slope.step <= best.step)
        chaotic = roughness > max(ONE_DIGIT / 2 * best.change, FAR * best.rounding)
        # A poor fit may span a feature of f that rounding hid from the shorter steps.
        poor_fit = best.misfit > max(best.change / FAR, 3 * best.rounding)
        disputed = bool(supporting) and not (best.admits(claim) or best.within(TWO_DIGITS))
        return not best.kink and (chaotic or (poor_fit and disputed))
