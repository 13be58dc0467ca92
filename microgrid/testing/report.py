"""What a gradient check found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive"]
NOT_FINITE = "f is not finite at this point, so it has no slope here"
# Why a check may be inconclusive.
RANDOM = "The function is random: it gives different values at the same point."
KINK = "The function has a kink here, and the gradient lies between its one-sided slopes."
KINKS = "Several kinks meet here, so there is no slope. A little way off, no fault is found."
EDGE = "The function is not finite on both sides of this point, so it has no slope to measure."
ROUGH = "The function jumps here, or is too noisy or too coarsely rounded to expose a 0.05% error."
STAIRCASE = "Rounding makes f a staircase here, as in log(1 - a) where a is almost 1."
ROUNDED = "The gradient's own rounding error may be too large to tell from a mistake."
GUARDED = "A guard such as np.clip or + 1e-8 takes over, and the textbook's gradient ignores it."
UNSEEN = "Some of its entries change f too little for finite differences to see."
UNTRACED = "The gradient disagrees along a direction, but in no entry tried; kinks can do that."
_HEADINGS = {"pass": "passed", "fail": "failed", "inconclusive": "is inconclusive"}


class Results(dict[str, str]):
    """Each gradient's verdict, by its name. `results["W1"]` finds `"dW1"` too."""

    def __missing__(self, key: str) -> str:
        if f"d{key}" not in self:
            raise KeyError(key)
        return self[f"d{key}"]


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `mg.gradcheck`. It is true only on a pass, and printing it says why."""

    verdict: Verdict
    reason: str  # the finding, in a sentence or two
    blame: str | None = None  # the first wrong step, such as "dZ", or an operation's name
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what is worth a look, whatever the verdict
    # Each gradient that was returned or owed: "pass", "fail", "inconclusive" or "missing".
    results: dict[str, str] = field(default_factory=Results, hash=False)

    @property
    def outside_domain(self) -> bool:
        """Whether there was nothing to check, because `f` gave NaN or inf."""
        return self.reason.startswith(NOT_FINITE)

    def __reduce__(self) -> tuple[type, tuple[object, ...], dict[str, object]]:
        state = vars(self) | {"results": dict(self.results)}
        return Report, (self.verdict, self.reason), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle holds `results` as a plain dict, and one of 0.1.0 has none."""
        vars(self).update(state, results=Results(state.get("results", {})))

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        lines = [f"Gradient check {_HEADINGS[self.verdict]}: {self.reason}", *self.details]
        return "\n  ".join([*lines, *(f"Note: {note}" for note in self.notes)])


Report.__module__ = "microgrid"  # what a pickle names


def listed(names: Sequence[str], one: str = "", many: str = "") -> str:
    """`a, b and c`, with the verb that fits. Past a handful, the rest are counted."""
    shown = [*names[:6], f"{len(names) - 6:,} more"] if len(names) > 7 else list(names)
    text = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    return f"{text} {one if len(names) == 1 else many}".strip()
