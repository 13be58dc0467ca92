"""Arrays on a GPU: telling them from NumPy's, moving others over, and asking about their numbers.

The host runs ahead of the device, and must wait for it to learn any answer. So while a transform
runs, what might be an error is only noted. All of that is asked at the end, in a single wait.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from types import ModuleType

import numpy as np

from ..graph.backward import apply_rule, conform, pull_back
from ..graph.operation import Array, Operand
from ..graph.tape import Vertex, shape_of

STAGE = 4096  # the terms of a long sum that are added up in its first stage
DEVICES: set[ModuleType] = set()  # the GPU libraries seen so far. It spares the CPU some checks

# While a transform runs: conditions that are yet to be read, each with its error if it is false.
unchecked: ContextVar[list[tuple[Array, Exception]] | None] = ContextVar("unchecked", default=None)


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


def pull_back_anywhere(vertex: Vertex, position: int, g: Operand) -> Operand:
    """`pull_back`. CuPy refuses an array that is on the host, such as a constant, so move those."""
    if not DEVICES:
        return pull_back(vertex, position, g)
    try:
        return _pull_back_in_stages(vertex, position, g)
    except TypeError:
        g, value, *operands = together(g, vertex.value, *vertex.operands, numbers=True)
        if not any(map(is_on_device, (g, value, *operands))):
            raise
    moved = copy.copy(vertex)
    moved.value, moved.operands = value, tuple(operands)
    return _pull_back_in_stages(moved, position, g)


def _pull_back_in_stages(vertex: Vertex, position: int, g: Operand) -> Operand:
    """The cotangent of a bias is a sum over all the examples, which a GPU must take in stages."""
    if not (vertex.op.elementwise and is_on_device(g)):
        return pull_back(vertex, position, g)
    term, value = apply_rule(vertex, position, g), vertex.operands[position]
    if is_on_device(term):
        sizes = (1,) * (term.ndim - len(shape_of(value))) + shape_of(value)
        term = partial_sums(term, [axis for axis, size in enumerate(sizes) if size == 1])
    return conform(term, vertex.inputs[position].value)  # type: ignore[union-attr]


def partial_sums(x: Array, axes: Sequence[int]) -> Array:
    """An array with the same sum over `axes`, where a long one has a float64 for each `STAGE`.

    CuPy may leave each result of a sum to one block of threads. So a long sum with few results
    would use a small part of the card, and these partial sums use all of it.
    """
    for axis in axes:
        if x.shape[axis] > 4 * STAGE and x.dtype.kind == "f":
            rows, whole = x.swapaxes(axis, -1), x.shape[axis] // STAGE * STAGE
            stages = rows[..., :whole].reshape(*rows.shape[:-1], whole // STAGE, STAGE)
            rest = rows[..., whole:].sum(-1, np.float64, keepdims=True)
            x = np.concatenate([stages.sum(-1, np.float64), rest], -1).swapaxes(axis, -1)
    return x


def require(condition: Array, error: Exception) -> None:
    """Raise `error` unless `condition` holds: now, or else before the running transform returns."""
    noted = unchecked.get()
    if noted is not None and is_on_device(condition):
        noted.append((condition, error))
    elif not condition:
        raise error


def settle(questions: Iterable[Array] = ()) -> bool:
    """Raise the first error that was noted and is real, and say whether all of `questions` hold."""
    waiting = unchecked.get() or []
    noted, waiting[:] = waiting[:], []
    asked = [*(condition for condition, _ in noted), *questions]
    answers = np.stack(list(map(namespace(asked[0]).asarray, asked))).tolist() if asked else []
    for holds, (_, error) in zip(answers, noted, strict=False):
        if not holds:
            raise error
    return all(answers)
