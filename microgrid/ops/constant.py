"""Functions with no gradient. They give plain results, and the compiler records them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.dispatch import implements
from ..graph.operation import Operation
from .records import ufunc

for _function in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.sign),
    *(np.floor, np.ceil, np.rint, np.trunc, np.floor_divide),
):
    ufunc(_function)

stop_gradient = Operation("stop_gradient", lambda x: x, (None,), elementwise=True)


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return a.shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return a.ndim


@implements(np.size)
def size(a: Any, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]
