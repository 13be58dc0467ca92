"""How a wrong gradient differs from the true one, in the terms of the usual mistakes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..graph.backward import unbroadcast
from ..graph.operation import Operand
from .rounding import MATERIAL

Named = Iterable[tuple[str, Operand]]
ROUND = 1e-5  # a ratio this near to a whole number is that number, measured in float32


@dataclass
class TrueGradient:
    """A true gradient, NaN where it was not measured, and how far a right one may stray from it."""

    values: np.ndarray
    allowed: Operand  # the absolute tolerance
    relative: float  # and the relative one

    def times(self, factor: float) -> TrueGradient:
        """The same, for a gradient that is `factor` times as large."""
        return TrueGradient(self.values * factor, self.allowed * abs(factor), self.relative)

    def differs(self, claimed: Operand) -> np.ndarray:
        """The mask of the measured entries that `claimed` gets wrong."""
        near = abs(claimed - self.values) <= self.allowed + self.relative * abs(self.values)
        return np.asarray(~near & ~np.isnan(self.values))

    def matches(self, claimed: Operand) -> bool:
        """Whether `claimed` has the right shape and entries."""
        return np.shape(claimed) == self.values.shape and not self.differs(claimed).any()

    def matches_total(self, total: Operand) -> bool:
        """Whether the entries add up to `total`."""
        allowed = np.sum(self.allowed + self.relative * abs(self.values))
        return bool(np.all(abs(total - self.values.sum()) <= allowed))

    def ratio(self, claimed: np.ndarray) -> float | None:
        """The constant by which `claimed` is too large, if there is one."""
        size = np.nan_to_num(abs(self.values))
        if claimed.shape != size.shape or not size.any():
            return None
        ratio = float(claimed.flat[size.argmax()] / self.values.flat[size.argmax()])
        return ratio if ratio and self.matches(claimed / ratio) else None


def causes(
    claimed: np.ndarray,
    truth: TrueGradient,
    counts: Sequence[int] = (),
    branches: Sequence[tuple[str, Operand]] = (),
    factors: Named = (),
) -> Iterator[str]:
    """Each mistake that would give `claimed`, likeliest first, as words to follow its name.

    `counts` are numbers of examples, `branches` what each use adds to the gradient,
    and `factors` the values that might have been left out of a product.
    """
    if claimed.shape != truth.values.shape:
        shapes = f"has shape {claimed.shape}, and must have shape {truth.values.shape}"
        yield shapes + next(_misshapen(claimed, truth, counts), ".")
        return
    if not np.isfinite(claimed).all():
        what = "NaN" if np.isnan(claimed).any() else "inf"
        where = _place(np.argwhere(~np.isfinite(claimed))[0])
        yield f"holds {what}{where}. Look for 0/0, log(0) or an overflow."
        return
    if not claimed.any():
        yield "is zero, and the true gradient is not. Was it ever filled in?"
    ratio = truth.ratio(claimed)
    lost = [
        f"lacks what comes back through {use}. A value that is used {len(branches)} times gets "
        "the sum of the gradients from each use."
        for use, term in (branches if len(branches) > 1 else ())
        if truth.matches(claimed + term)
    ]
    # Any one number is some multiple of another, so there a factor must be a round one to count.
    several = np.count_nonzero(abs(truth.values) > truth.allowed) > 1
    if ratio and (several or _whole(ratio) or _whole(1 / ratio)):
        yield _scaled(ratio, counts) + (f" Perhaps it {lost[0]}" if lost else "")
    if truth.matches(claimed.T):
        yield "is transposed."
    yield from lost
    for name, factor in factors:
        if truth.matches(claimed * factor):
            yield f"lacks a factor: multiply it by {name}."
        elif replace(truth, values=truth.values * factor).matches(claimed):
            yield f"has a factor too many: {name}."
    if several and np.ptp(claimed) == 0 and truth.matches_total(claimed):
        yield "is the sum of all the true entries: it is summed over too many axes."
    if np.count_nonzero(truth.differs(claimed)) > 1 and not np.isnan(truth.values).any():
        ranks = truth.values.argsort(None).argsort().reshape(claimed.shape)
        if truth.matches(np.sort(claimed, None)[ranks]):
            yield "has the right entries in the wrong places: is a reshape or a transpose wrong?"
    yield from _in_part(claimed, truth)


def mismatch(claimed: np.ndarray, truth: TrueGradient) -> str:
    """What to say when no usual mistake fits."""
    wrong = truth.differs(claimed)
    if not wrong.any():
        return "disagrees with finite differences."
    ratio = truth.ratio(claimed)
    if claimed.size == 1:
        return _entry(claimed, truth) + (f" It {_scaled(ratio, ())}" if ratio else "")
    measured = np.count_nonzero(~np.isnan(truth.values))
    among = f"its {measured:,} entries" if measured == claimed.size else f"{measured:,} measured"
    return f"is wrong in {wrong.sum():,} of {among}. It {_entry(claimed, truth)}"


def _entry(claimed: np.ndarray, truth: TrueGradient) -> str:
    gaps = np.where(truth.differs(claimed), abs(claimed - truth.values), -1)
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    given, true = float(claimed[worst]), float(truth.values[worst])
    digits = next((n for n in range(4, 17) if f"{given:.{n - 1}g}" != f"{true:.{n - 1}g}"), 17)
    return f"is {given:.{digits}g}{_place(worst)}, and should be {true:.{digits}g}."


def _place(index: Sequence[object]) -> str:
    return f" at [{', '.join(map(str, index))}]" if len(index) else ""


def _whole(number: float) -> int:
    """The small whole number that this is, or 0."""
    tolerance = ROUND * abs(number)  # past 0.1, too many numbers would count as whole
    return round(number) if tolerance < 0.1 and abs(number - round(number)) < tolerance else 0


def _scaled(ratio: float, counts: Sequence[int]) -> str:
    size = max(abs(ratio), 1 / abs(ratio))
    way = "large" if abs(ratio) > 1 else "small"
    if _whole(ratio) == -1:
        return "has the wrong sign."
    text = "has the wrong sign and is" if ratio < 0 else "is"
    for count in counts:
        if abs(size / count - 1) < MATERIAL:
            question = "is 1/m missing" if way == "large" else "is it divided by m twice"
            hint = f"{count} is the number of examples: {question}?"
            return f"{text} {count} times too {way}, and {hint}"
    if size < 1.1:  # a small error reads better as a percentage
        return f"{text} {abs(abs(ratio) - 1) * 100:.2g}% too {way}."
    return f"{text} {size:.4g} times too {way}."


def _misshapen(claimed: np.ndarray, truth: TrueGradient, counts: Sequence[int]) -> Iterator[str]:
    shape = truth.values.shape
    if claimed.size == truth.values.size:
        if truth.matches(claimed.T):
            yield ": it is transposed."
        if truth.matches(claimed.reshape(shape)):
            yield ". Its entries are right: reshape it, or sum with keepdims=True."
    pairs = zip(shape[::-1], claimed.shape[::-1], strict=False)
    spread = claimed.ndim >= len(shape) and all(size in (1, other) for size, other in pairs)
    for each in (claimed, *(claimed / count for count in counts)):
        if spread and truth.matches(unbroadcast(each, shape)):
            yield ": it is not summed over the axis that was broadcast."
        if truth.matches_total(each.sum()):
            yield f": it is summed over {'the wrong axis' if each.size > 1 else 'too many axes'}."
    if claimed.shape == shape[::-1]:
        yield ". Is it transposed?"


def _in_part(claimed: np.ndarray, truth: TrueGradient) -> Iterator[str]:
    wrong = np.argwhere(truth.differs(claimed))
    complete = not np.isnan(truth.values).any()
    if len(wrong) == 1 < claimed.size:
        yield f"has one wrong entry{'' if complete else ' or more'}. It {_entry(claimed, truth)}"
    elif complete and 1 < len(wrong) < claimed.size:
        spans = list(zip(wrong.min(0), wrong.max(0) + 1, claimed.shape, strict=True))
        if np.prod([stop - start for start, stop, _ in spans]) == len(wrong):
            index = [
                ":" if stop - start == size else start if stop - start == 1 else f"{start}:{stop}"
                for start, stop, size in spans
            ]
            yield f"is wrong only{_place(index)}. It {_entry(claimed, truth)}"
