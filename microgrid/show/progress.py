"""Progress on standard error, for a long descent or compilation in a terminal or a notebook."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

QUIET_SECONDS = 1.0  # a run shows its progress once it has lasted this long
REFRESH_SECONDS = 0.2

Result = TypeVar("Result")


def _is_watched() -> bool:
    notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return notebook or getattr(sys.stderr, "isatty", bool)()


def with_status(work: Callable[[], Result], status: Callable[[], str]) -> Result:
    """`work()`. If that takes long, a line shows `status()` and the time, and is then erased."""
    if not _is_watched():
        return work()
    done = threading.Event()

    def show() -> None:
        if not done.wait(QUIET_SECONDS):
            from tqdm import tqdm

            with tqdm(desc=status(), bar_format="{desc} [{elapsed}]", leave=False) as line:
                line.start_t -= QUIET_SECONDS
                while not done.wait(REFRESH_SECONDS):
                    line.set_description_str(status())

    watcher = threading.Thread(target=show, daemon=True)
    try:
        watcher.start()
        return work()
    finally:
        done.set()
        if watcher.is_alive():
            watcher.join()


class Progress:
    """The bar of a descent."""

    def __init__(self, steps: int) -> None:
        self.due = -math.inf if _is_watched() else math.inf  # when `show` next has something to do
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
        self.due = time.perf_counter() + REFRESH_SECONDS

    def close(self, done: int, cost: float) -> None:
        if self._bar is not None:
            self.show(done, cost)
            self._bar.close()


def _label(cost: float) -> str:
    return f"cost={cost:.6g}"
