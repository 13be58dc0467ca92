"""What flows through a graph: the names of its types, and what counts as an array."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

# The same code runs on NumPy's arrays and scalars and on nodes, through NumPy's dispatch. No
# static type covers those, so these two names inform the reader and not the type checker.
Array: TypeAlias = Any  # has a shape and a dtype: an array, a NumPy scalar, or a node
Operand: TypeAlias = Any  # an `Array`, or a Python number

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Settings: TypeAlias = dict[str, Any]  # an operation's arguments that are not arrays, as `axis` is
Rule: TypeAlias = Callable[..., Array]

NO_SETTINGS: Settings = {}
FLOAT64 = np.dtype(np.float64)


def is_array(value: object) -> bool:
    """Whether `value` is a plain array. `isinstance` cannot tell, as a node passes for one."""
    return issubclass(type(value), np.ndarray)


def is_number(value: object) -> bool:
    """Whether `value` is a plain scalar, Python's or NumPy's, and not a node that holds one."""
    return issubclass(type(value), (float, int, np.generic))


def namespace(value: Operand) -> ModuleType:
    """The library in which to make an array that will be combined with `value`."""
    library = type(value).__module__.partition(".")[0]
    return sys.modules[library] if hasattr(type(value), "__cuda_array_interface__") else np


def shape_of(value: Operand) -> Shape:
    """The shape of an array, a node or a Python number."""
    return getattr(value, "shape", ())


def dtype_of(value: Operand) -> DType:
    """The dtype of an array, a node or a Python float."""
    return getattr(value, "dtype", FLOAT64)
