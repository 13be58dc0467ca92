"""Checking gradients: at one point, or over many. Hypothesis is imported on first use.

checking            `gradcheck`, which runs the steps below
conventions         a pair, a layer or a method, as a cost and a gradient function
problem             the function at one point, and the gradients claimed for it
arguments           copies of the arguments, and which of them a gradient is for
stored, closures    what a layer keeps on itself, and what a function holds beside its arguments
verdicts            whether each claim is right
blame, causes       which wrong claim comes first, and what mistake would explain it
watching, lines     record the user's backward pass, and find the line where it went wrong

finite_differences  compares a gradient vector with measured slopes
extrapolation       measures one slope, with an error bar
replay, rounding    run the graph again, with a value moved or with imitated rounding

asserting           `assert_gradients`, with `points` to try and `reproducing` for code
strategies          for users' own Hypothesis tests
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .asserting import assert_gradients

__all__ = ["assert_gradients", "strategies"]

if TYPE_CHECKING:
    from . import strategies
else:

    def __getattr__(name: str) -> Any:
        if name == "strategies":
            return importlib.import_module(".strategies", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
