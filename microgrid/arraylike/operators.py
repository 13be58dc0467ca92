"""Running an operator or a ufunc on nodes.

Most of an eager gradient's time goes here, and not into arithmetic. So the commonest calls, on
floats or on arrays of one dtype, take the level's short cut. All others go by `call_ufunc`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import _getframe
from types import FrameType

import numpy as np
from numpy import ndarray

from ..graph.arrays import FLOAT64, NO_SETTINGS, Array, Operand, is_on_device
from ..graph.backward import SparseSum
from ..graph.node import Handle
from ..graph.operation import NUMBERS, Operation
from .calls import call
from .dispatch import FUNCTIONS, SIMPLE, title
from .labelled import apply_labelled, is_labelled
from .operands import is_sparse, other_arithmetic, refuse_chunks
from .snapshots import snapshot

_PLAIN = NUMBERS | {ndarray}


def call_unary(ufunc: np.ufunc, node: Array, frame: FrameType) -> Array:
    """`ufunc(node)`, called from `frame`."""
    op, own = SIMPLE.get(ufunc), node._vertex
    x, level, result = own.value, own.level, None
    if op is not None and not level.finished:
        if type(x) is float:
            result = level.apply_directly(op, op.scalar, (own,), (x,), frame)
        elif type(x) is ndarray and level.tape is not None:
            result = level.apply_directly(op, op.forward, (own,), (x,), frame)
    return call_ufunc(ufunc, (node,), frame) if result is None else result


@functools.cache
def binary(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Array]:
    """The method for `ufunc(node, other)`, or if `reflected` for `ufunc(other, node)`."""

    def operator(node: Array, other: Operand, frame: FrameType | None = None) -> Array:
        op, own, frame = SIMPLE.get(ufunc), node._vertex, frame or _getframe(1)
        x, level, compute = own.value, own.level, None
        if (
            type(other) not in _PLAIN
            and isinstance(other, Handle)
            and (theirs := other._vertex).level is level
        ):
            y = theirs.value
        else:
            theirs, y = None, other
        if op is None or level.finished:
            pass
        elif type(x) is float:
            compute = op.scalar if type(y) is float or type(y) is int else None
        elif type(x) is ndarray and level.tape is not None:  # so NumPy's warnings are off already
            if type(y) is ndarray and y.dtype is x.dtype:
                compute, y = op.forward, y if theirs else snapshot(y)
            elif (type(y) is int or type(y) is float) and x.dtype is FLOAT64:
                compute = op.forward
        if compute is not None:
            if reflected:
                result = level.apply_directly(op, compute, (theirs, own), (y, x), frame)
            else:
                result = level.apply_directly(op, compute, (own, theirs), (x, y), frame)
            if result is not None:
                return result
        if type(other) is SparseSum:
            return NotImplemented  # it collects the terms of a gradient itself
        return call_ufunc(ufunc, (other, node) if reflected else (node, other), frame)

    return operator


def call_ufunc(ufunc: np.ufunc, operands: tuple[Operand, ...], frame: FrameType) -> Array:
    """Run our version of a ufunc on any operands, called from `frame`."""
    for operand in operands:
        if type(operand) in _PLAIN or isinstance(operand, Handle) or is_on_device(operand):
            continue
        if ufunc is np.matmul and is_sparse(operand):
            return FUNCTIONS["sparse_matmul"](*operands, frame)
        if is_labelled(operand):
            return apply_labelled(ufunc, operands, NO_SETTINGS)
        if _overrides_ufuncs(operand):
            refuse_chunks(operand, title(ufunc))
            raise other_arithmetic(operand, title(ufunc))
    op = FUNCTIONS.get(ufunc)
    if type(op) is Operation:
        return op.apply(operands, NO_SETTINGS, frame)
    return call(ufunc, operands, NO_SETTINGS, frame)


def _overrides_ufuncs(value: object) -> bool:
    """Whether it is like xarray's arrays, which line up by name, or like those that have units."""
    own = getattr(type(value), "__array_ufunc__", ndarray.__array_ufunc__)
    return own is not ndarray.__array_ufunc__ and not hasattr(value, "__pandas_priority__")
