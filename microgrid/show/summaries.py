"""Numbers and arrays as short text, for people to read."""

from __future__ import annotations

import numpy as np

from ..graph.operation import Array, Operand

DIGITS = 4  # significant digits of a value
CONSTANT_DIGITS = 8  # a constant that is exact in this many digits is shown whole
FLOAT_DIGITS = 17  # this many tell any two floats apart
MOST_LISTED = 6  # a larger array shows only its range, and a longer list only its ends
MOST_TABULATED = 8  # rows, and columns, of an array that is shown as a matrix


def summary(value: Operand) -> str:
    """A scalar to four digits, a tiny array in full, or else the shape and the range."""
    array = np.asarray(value)
    if 0 < array.size <= MOST_LISTED and array.ndim <= 2:
        return f"[{', '.join(map(summary, array))}]" if array.ndim else _number(array.item())
    return f"{array.shape} {extent(array)}"


def table(value: Operand) -> list[list[str]] | None:
    """The rows of a small matrix, a vector being one row. None for a scalar or a larger array."""
    array = np.asarray(value)
    is_small = array.ndim in (1, 2) and array.size and max(array.shape) <= MOST_TABULATED
    return [[summary(entry) for entry in row] for row in np.atleast_2d(array)] if is_small else None


def extent(array: Array) -> str:
    """The range of an array's entries, and how many are NaN or inf."""
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        low, high = (_number(end.item() + 0, DIGITS - 1) for end in (finite.min(), finite.max()))
        same = finite.size == array.size and finite.min() == finite.max()
        parts.append(f"all {low}" if same else f"in [{low}, {high}]")
    for word, found in (("NaN", np.isnan(array)), ("inf", np.isinf(array))):
        if found.any():
            parts.append(f"{np.count_nonzero(found):,} {word}")
    return ", ".join(parts) or "empty"


def constant(value: float) -> str:
    """A number in a formula: in full if it is short, and never rounded to a whole number."""
    texts = [_number(value, digits) for digits in range(DIGITS, FLOAT_DIGITS + 1)]
    exact = [text for text in texts[: CONSTANT_DIGITS - DIGITS + 1] if float(text) == value]
    return (exact or [text for text in texts if "." in text] or texts)[0]


def printable(text: str) -> str:
    """Any text, with an escape such as `\\n` for each character that cannot be printed."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _number(value: float, digits: int = DIGITS) -> str:
    """Integers under a billion, and floats under a million, are written with no exponent."""
    if isinstance(value, int) and abs(value) < 10**9:
        return str(value)
    if 10**digits <= abs(value) < 10**6:
        return f"{value:.0f}"
    text = f"{value + 0.0:.{digits}g}"  # adding 0 turns -0 into 0
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("nan", "NaN")
