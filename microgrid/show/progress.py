"""The progress bar of a long descent."""

from __future__ import annotations

import math
import sys
import time
from typing import Any

QUIET_SECONDS = 1.0  # a run shows its progress once it has lasted this long


class Progress:
    """A bar on standard error, for a long run in a terminal or a notebook."""

    def __init__(self, steps: int) -> None:
        notebook = type(sys.stderr).__module__.startswith("ipykernel")
        watched = notebook or getattr(sys.stderr, "isatty", bool)()
        self.due = -math.inf if watched else math.inf  # when `show` next has something to do
        self._steps = steps
        self._bar: Any = None

    def show(self, done: int, cost: float) -> None:
        if self.due == -math.inf:  # the wait starts here, so that compiling does not count
            self.due = time.perf_counter() + QUIET_SECONDS
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(total=self._steps, initial=done, unit="step", postfix=_label(cost))
        self._bar.n = done
        self._bar.set_postfix_str(_label(cost))
        self.due = time.perf_counter() + 0.1

    def close(self, done: int, cost: float) -> None:
        if self._bar is not None:
            self.show(done, cost)
            self._bar.close()


def _label(cost: float) -> str:
    return f"cost={cost:.6g}"
