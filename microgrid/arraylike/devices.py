"""Questions about numbers that are on a GPU.

The host runs ahead of the device, and must wait for it to learn any answer. So while a transform
runs, what might be an error is only noted. All of that is asked at the end, in a single wait.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..graph.arrays import Array, is_on_device, namespace
from ..graph.level import Level
from .running import running


def require(condition: Array, error: Exception) -> None:
    """Raise `error` unless `condition` holds: now, or else before the running transform returns."""
    level = running.get()
    if is_on_device(condition) and getattr(level, "tape", None) is not None:
        level.unchecked += ((condition, error),)  # type: ignore[union-attr]
    elif not condition:
        raise error


def settle(level: Level, questions: Iterable[Array] = ()) -> bool:
    """Raise the first error that was noted on `level`, and say whether all of `questions` hold."""
    noted, level.unchecked = level.unchecked, ()
    asked = [*(condition for condition, _ in noted), *questions]
    answers = np.stack(list(map(namespace(asked[0]).asarray, asked))).tolist() if asked else []
    for holds, (_, error) in zip(answers, noted, strict=False):
        if not holds:
            raise error
    return all(answers)
