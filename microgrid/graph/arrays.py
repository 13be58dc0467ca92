"""What flows through a graph: the names of its types, and what counts as an array."""

from __future__ import annotations

import functools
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
DEVICES: set[ModuleType] = set()  # the GPU libraries seen so far. It spares the CPU some checks


def is_array(value: object) -> bool:
    """Whether `value` is a plain array. `isinstance` cannot tell, as a node passes for one."""
    return issubclass(type(value), np.ndarray) or _library(type(value)) is not np


def is_on_device(value: object) -> bool:
    """Whether `value` is a plain array in a GPU's memory, as CuPy's are."""
    return _library(type(value)) is not np


def is_number(value: object) -> bool:
    """Whether `value` is a plain scalar, Python's or NumPy's, and not a node that holds one."""
    return issubclass(type(value), (float, int, np.generic))


def namespace(value: Operand) -> ModuleType:
    """The library in which to make an array that will be combined with `value`."""
    while hasattr(value, "_vertex"):  # through gradients and batches, to the numbers
        value = getattr(value._vertex.value, "examples", value._vertex.value)
    return _library(type(value))


def _find_library(kind: type) -> ModuleType:
    """PyTorch's tensors have the first of these attributes, but NumPy cannot dispatch to them."""
    if hasattr(kind, "__cuda_array_interface__") and hasattr(kind, "__array_function__"):
        DEVICES.add(library := sys.modules[kind.__module__.partition(".")[0]])
        return library
    return np


_library: Callable[[type], ModuleType] = functools.lru_cache(_find_library)


def together(*values: Operand, numbers: bool = False) -> list[Operand]:
    """`values`, with the host's arrays moved to the device if any of the others is there.

    CuPy takes plain numbers as operands of arithmetic. For other uses, `numbers` moves those too.
    """
    for library in set(map(namespace, values)) - {np}:
        return [
            library.asarray(x) if type(x) in (np.ndarray, bool) or (numbers and is_number(x)) else x
            for x in values
        ]
    return list(values)


def shape_of(value: Operand) -> Shape:
    """The shape of an array, a node or a Python number."""
    return getattr(value, "shape", ())


def dtype_of(value: Operand) -> DType:
    """The dtype of an array, a node or a Python float."""
    return getattr(value, "dtype", FLOAT64)
