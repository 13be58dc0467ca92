"""Checking gradients: at one point, or over many. Hypothesis is imported on first use."""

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
