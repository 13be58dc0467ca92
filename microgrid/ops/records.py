"""Short ways to write the most common kinds of record, and how a record is pickled."""

from __future__ import annotations

import copyreg
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arraylike.dispatch import FUNCTIONS, implements
from ..graph.arrays import Array, Rule
from ..graph.errors import UnsupportedError
from ..graph.operation import Operation
from ..origins.sites import here

MODERATE = 30  # below this, even float32 has room for exp(2 * x)
CHECK_ABOVE = 1000  # entries. On fewer, finding the range costs more than it saves


def ufunc(
    function: np.ufunc, *derivatives: Rule | None, name: str = "", **fields: Any
) -> Operation:
    """The record of one of NumPy's elementwise functions."""
    op = Operation(name or function.__name__, function, derivatives, elementwise=True, **fields)
    return implements(function)(op)


def or_if_moderate(formula: Rule, quicker: Rule) -> Rule:
    """A forward function: `formula`, or `quicker` where no exponential of its operand overflows."""

    def forward(*operands: Array, **settings: object) -> Array:
        x = operands[-1]
        worth_checking = type(x) is np.ndarray and x.size > CHECK_ABOVE and x.dtype.char in "fd"
        if worth_checking and x.min() > -MODERATE and x.max() < MODERATE:
            return quicker(*operands, **settings)
        return formula(*operands, **settings)

    return forward


def _by_name(op: Operation) -> tuple[Callable[..., Operation], tuple[object]]:
    """A record is pickled as the name under which NumPy, or a module of ours, knows it."""
    for function, implementation in FUNCTIONS.items():
        if implementation is op:
            return _registered, (function,)
    for module in [name for name in sys.modules if name.startswith("microgrid.")]:
        for name, value in vars(sys.modules[module]).items():
            if value is op:
                return pkgutil.resolve_name, (f"{module}:{name}",)
    raise UnsupportedError(f"The operation {op.name} cannot be pickled ({here()}).")


def _registered(function: object) -> Operation:
    return FUNCTIONS[function]


copyreg.pickle(Operation, _by_name)
