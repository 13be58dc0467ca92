"""Whether anything else refers to an array. This is the only file that reads reference counts.

NumPy offers no other way to know. Counts differ between Pythons, so each is measured here on a
case whose answer is known. Where they leave any doubt, the answer is the safe one: it is shared.
"""

from __future__ import annotations

import dis
import inspect
import sys
from types import FrameType
from typing import Any

import numpy as np


def count_in(holder: Any) -> int:
    """The references to `holder[0]`."""
    return sys.getrefcount(holder[0])


def is_only_in(holder: list[np.ndarray]) -> bool:
    """Whether the list alone refers to its one entry. A view would refer to it too."""
    return count_in(holder) <= _ONLY_IN_A_LIST


class _Probe:
    """Counts the references to `plain` during `plain += x`."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> int:
        return count_in(kwargs["out"])

    def measure(self) -> Any:
        plain: Any = np.zeros(1)
        plain += self
        return plain


_ONLY_IN_A_LIST = count_in([np.zeros(1)])
_SOLE_OWNER = _Probe().measure()


def may_rebind(references: int, array: np.ndarray, frame: FrameType) -> bool:
    """Whether `frame` is at `array += node`, on an array that no other name or view can see.

    A plain array cannot hold a node. If nothing else sees it, its name can take a new node instead.
    """
    in_place = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"
    if not in_place or array.base is not None:
        return False
    if sys.version_info >= (3, 14):  # a local is borrowed, and so goes uncounted, as in the probe
        code = frame.f_code
        store = next(each for each in dis.get_instructions(code) if each.offset > frame.f_lasti)
        if not store.opname.startswith(("STORE_FAST", "EXTENDED_ARG")):
            references -= 1
        elif store.opname == "EXTENDED_ARG" or (
            store.argrepr.split(",")[0] in inspect.getargs(code).args
        ):
            return False  # a parameter may itself be borrowed from the caller's name
    return references <= _SOLE_OWNER
