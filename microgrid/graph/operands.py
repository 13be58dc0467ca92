"""Plain data on its way into a graph: checked, and kept safe from later changes."""

from __future__ import annotations

import contextlib
import numbers
import sys
import threading
from typing import Any

import numpy as np

from .errors import InputError, UnsupportedError
from .names import here
from .vertex import Handle, Level, shape_of

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})
BORROW_ABOVE = 1 << 20  # bytes. Copying a larger array costs more than most uses of it

# By the id of the array that owns the memory: how many loans are open, and the arrays they locked.
# Nested transforms and threads may borrow one array, and the last to finish unlocks it.
_locks: dict[int, tuple[int, list[np.ndarray]]] = {}
_locking = threading.Lock()


def clean(value: Any, user: str) -> Any:
    """`value` as a real number, a real array or a node. `user` is who needs it, for errors."""
    if type(value) in NUMBERS or isinstance(value, Handle):
        return value
    if type(value) is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
        return value
    if isinstance(value, list | tuple) and holds_nodes(value):
        return np.stack([clean(entry, user) for entry in value])
    if type(value).__name__ in ("MaskedArray", "matrix"):
        raise UnsupportedError(
            f"{user} cannot take a {type(value).__name__} ({here()}): its arithmetic is not an "
            "array's. Convert it with np.asarray, and select entries with np.where."
        )
    refuse_chunks(value, user)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{user} needs rows of one length ({here()}): {error}") from None
    if array.dtype.kind == "O":
        entries = list(array.flat)
        if any(isinstance(entry, Handle) for entry in entries):
            return np.reshape(clean(entries, user), array.shape)
        for entry in entries:
            if not isinstance(entry, numbers.Real | np.bool_):
                raise _not_real("None" if entry is None else type(entry).__name__, user)
        return array.astype(np.float64)
    if array.dtype.kind not in "fiub":
        kinds = {"U": "text (str)", "S": "text (bytes)", "c": "complex values"}
        raise _not_real(kinds.get(array.dtype.kind, str(array.dtype)), user)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def floating(value: Any, user: str) -> Any:
    """Like `clean`, with integers and booleans as float64, and a float64 scalar as a float."""
    if type(value) is float:
        return value
    value = clean(value, user)
    if not hasattr(value, "dtype") or (type(value) is np.float64):
        return float(value)
    if value.dtype.kind != "f":
        value = value.astype(np.float64)
    if type(value) is np.ndarray and value.ndim == 0:
        value = value[()]
    return float(value) if type(value) is np.float64 else value


def holds_nodes(value: Any) -> bool:
    """Whether `value` is a node, or nested lists with a node in them."""
    if isinstance(value, list | tuple):
        return any(type(entry) not in NUMBERS and holds_nodes(entry) for entry in value)
    return isinstance(value, Handle)


def is_chunked(value: Any) -> bool:
    """Whether `value` is a Dask array. Dask is not imported to find out."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def holds_chunks(value: Any) -> bool:
    """Whether `value` is a Dask array, or nested dicts, lists and tuples with one in them."""
    if "dask.array" not in sys.modules:
        return False
    pending, seen = [value], set()
    for each in pending:
        plain = type(each) is np.ndarray or type(each) in NUMBERS
        if plain or isinstance(each, Handle) or id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, list | tuple):
            pending += each
        elif is_chunked(each):
            return True
    return False


def refuse_chunks(value: Any, user: str) -> None:
    """Raise where NumPy would load the whole of a Dask array into memory."""
    if hasattr(type(value), "__dask_graph__") or holds_chunks(value):
        raise UnsupportedError(
            f"{user} would gather a whole Dask array ({here()}). Pass it as an argument of a "
            "function under mg.grad, mg.compile or mg.gradient_descent, or pass array.compute()."
        )


def _not_real(what: str, user: str) -> UnsupportedError:
    return UnsupportedError(f"{user} needs real numbers, and was given {what} ({here()}).")


def keep(array: np.ndarray, level: Level) -> np.ndarray:
    """An array that will still hold these numbers in the backward pass.

    That is a copy, as the user may refill a buffer. A large array is borrowed instead, where a
    transform can give it back: it is locked, and sampled because an older view escapes the lock.
    """
    if array.nbytes <= BORROW_ABOVE or level.loans is None:
        return array.copy(order="K")
    owner = array.base if isinstance(array.base, np.ndarray) else array
    with _locking:
        count, locked = _locks.get(id(owner), (0, []))
        for each in (owner, array):
            if each.flags.writeable:
                each.flags.writeable = False
                locked.append(each)
        _locks[id(owner)] = count + 1, locked
    level.loans.append((array, owner, _sample(array), here()))
    return array


def give_back(level: Level) -> None:
    """Unlock what `keep` borrowed, and make sure that it did not change."""
    loans, level.loans = level.loans or [], None
    for _, owner, _, _ in loans:
        with _locking:
            count, locked = _locks.pop(id(owner))
            if count > 1:
                _locks[id(owner)] = count - 1, locked
                continue
            with contextlib.suppress(ValueError):  # the user has locked the owner of a view
                for each in locked:
                    each.flags.writeable = True
    for array, _, sample, site in loans:
        if _sample(array) != sample:
            raise changed_loan(site)


def changed_loan(site: object) -> InputError:
    """The error for a write to a borrowed array."""
    return InputError(
        f"An array of over 1 MB was written to after it was used ({site}), and the gradient "
        "needs its old numbers. Use a copy of it there: array.copy()."
    )


def _sample(array: np.ndarray) -> bytes:
    return array.flat[:: array.size // 251 | 1].tobytes() + array.flat[-1].tobytes()


def describe(operands: Any) -> str:
    """The operands' shapes, for errors."""
    shapes = [str(shape_of(operand)) for operand in operands[:6]]
    return f"shape {shapes[0]}" if len(shapes) == 1 else "shapes " + " and ".join(shapes)
