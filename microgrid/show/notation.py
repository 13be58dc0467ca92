"""Formulas and values as short text, for people to read."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..graph.arrays import shape_of
from ..graph.node import concrete
from ..graph.vertex import Vertex
from ..ops.indexing import whole
from ..origins.notes import as_written, call_of
from .outline import Outline, Step, operands, title

SUM, PRODUCT, SIGN, POWER, ATOM = range(5)  # how tightly a piece of text holds together
INFIX = {
    "add": (" + ", SUM),
    "sub": (" - ", SUM),
    "mul": ("·", PRODUCT),
    "div": ("/", PRODUCT),
    "matmul": (" @ ", PRODUCT),
    "power": ("**", POWER),
}
SYMBOLS = {"sigmoid": "σ", "absolute": "abs"}
UNSAID = {"ends"}  # settings that an operation works out for itself
LISTED = 6  # a longer list shows only its ends, and a larger array only a summary

Text = tuple[str, int]


def formula(step: Step, outline: Outline, numbers: bool = False) -> str:
    """The right-hand side of a step, as written. `numbers` puts values in place of scalars.

    A variable or a piece of data has none, and gives "".
    """
    if step.kind == "folded":
        return f"… {sum(each is step for each in outline.step_of.values()):,} steps …"
    if not as_written(step.vertex).inputs:
        return ""
    return _Writer(outline, numbers).operation(step.vertex)[0]


def summary(value: Any) -> str:
    """A scalar to four digits, a tiny array in full, or else the shape and the range."""
    array = np.asarray(concrete(value))
    if array.ndim == 0:
        return _number(array.item())
    if array.size == 0:
        return f"{array.shape} empty"
    if array.size <= LISTED and array.ndim <= 2:
        return _rows(array.tolist())
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        low, high = _number(finite.min().item(), 3), _number(finite.max().item(), 3)
        same = finite.size == array.size and finite.min() == finite.max()
        parts.append(f"all {low}" if same else f"{low} to {high}")
    for word, found in (("NaN", np.isnan(array)), ("inf", np.isinf(array))):
        if found.any():
            parts.append(f"{np.count_nonzero(found):,} {word}")
    return f"{array.shape} {', '.join(parts)}"


def _number(value: Any, digits: int = 4) -> str:
    if isinstance(value, bool) or (isinstance(value, int) and abs(value) < 10**9):
        return str(value)
    if 10**digits <= abs(value) < 10**6:
        return f"{value:.0f}"
    text = f"{value + 0.0:.{digits}g}"  # adding 0 turns -0 into 0
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("nan", "NaN")


def _constant(value: float) -> str:
    """A number in a formula: in full if it is short, and never rounded to a whole number."""
    texts = [_number(value, digits) for digits in range(4, 18)]
    exact = [text for text in texts[:5] if float(text) == value]
    return next(iter(exact or [text for text in texts if "." in text] or texts))


def typeset(code: str) -> str:
    """A formula's code as the boxes show it. Its names must be identifiers, with no * in them."""
    return re.sub(r"(?<!\*)\*(?!\*)", "·", squares(re.sub(r"\b(np|mg)\.", "", code)))


def squares(text: str) -> str:
    """`x**2` as `x²`."""
    return re.sub(r"\*\*2(?![\w.*])", "²", text)


def agree(found: Any, grad: Any) -> bool:
    """Whether a formula gives `grad`, which a backward pass from another node may have left."""
    return grad is not None and bool(np.allclose(found, grad, 1e-4, 1e-12, equal_nan=True))


def _rows(value: Any) -> str:
    return f"[{', '.join(map(_rows, value))}]" if isinstance(value, list) else _number(value)


def _bracket(text: Text, least: int) -> str:
    return text[0] if text[1] >= least else f"({text[0]})"


class _Writer:
    """Writes one formula. The outline keeps formulas short, so this never recurses far."""

    def __init__(self, outline: Outline, numbers: bool) -> None:
        self.outline, self.numbers = outline, numbers

    def operation(self, vertex: Vertex) -> Text:
        name = title(vertex)
        if (call := call_of(vertex)) is not None:
            args, settings = list(call.args), call.kwargs
        else:
            written = as_written(vertex)
            args = [operands(vertex)] if written.op.joins else operands(vertex)
            settings = _said(written)
        if name in INFIX and len(args) == 2 and not settings:
            return self.infix(name, *map(self.term, args))
        if name == "neg":
            text = self.term(args[0])
            if text[1] < PRODUCT or text[0].startswith("-"):
                return f"-({text[0]})", SIGN
            return f"-{text[0]}", min(text[1], SIGN)
        if name == "transpose" and not settings and args[1:] in ([], [None]):
            return f"{_bracket(self.term(args[0]), ATOM)}.T", ATOM
        if name == "getitem" and "key" in settings:
            index = self.index(settings["key"], args[1:])
            return f"{_bracket(self.term(args[0]), ATOM)}[{index}]", ATOM
        if name == "setitem" and "key" in settings:
            base, value = _bracket(self.term(args[0]), ATOM), self.term(args[1])[0]
            return f"{base} with [{self.index(settings['key'], args[2:])}] = {value}", SUM - 1
        parts = [self.listed(args)] if args else []
        parts += [f"{key}={self.term(value)[0]}" for key, value in settings.items()]
        return f"{SYMBOLS.get(name, name)}({', '.join(parts)})", ATOM

    def infix(self, name: str, left: Text, right: Text) -> Text:
        symbol, strength = INFIX[name]
        if self.numbers and left[1] == SIGN and strength == PRODUCT:
            left = left[0], SUM  # (-1)·3, so that the sign is seen to be the number's
        first = _bracket(left, ATOM if strength == POWER else strength)
        second = f"({right[0]})" if right[0].startswith("-") else _bracket(right, strength + 1)
        return f"{first}{symbol}{second}", strength

    def term(self, value: Any) -> Text:
        """An operand or a setting."""
        vertex = self.outline.vertex_of(value)
        if vertex is not None:
            named = vertex in self.outline.step_of
            if named and not (self.numbers and not shape_of(vertex.value)):
                return self.outline.names[vertex], ATOM
            if not named and as_written(vertex).inputs:
                return self.operation(vertex)
            value = vertex.value
        if isinstance(value, float) and vertex not in self.outline.step_of:
            text = _constant(value)
            return text, SIGN if text.startswith("-") else ATOM
        if isinstance(value, list):
            return f"[{self.listed(value)}]", ATOM
        if isinstance(value, tuple):
            return f"({self.listed(value)}{',' * (len(value) == 1)})", ATOM
        if isinstance(value, type | np.dtype):
            return getattr(value, "__name__", str(value)), ATOM
        if isinstance(value, int | float) or hasattr(value, "dtype"):
            text = summary(value)
            return text, SIGN if text.startswith("-") else ATOM
        return getattr(value, "__name__", repr(value)), ATOM

    def listed(self, values: Any) -> str:
        if len(values) > LISTED:
            return f"{self.listed(values[:2])}, …, {self.listed(values[-1:])}"
        return ", ".join(self.term(value)[0] for value in values)

    def index(self, key: tuple[Any, ...], arrays: list[Any]) -> str:
        parts = []
        for part in whole(key, tuple(arrays)):
            if isinstance(part, slice):
                ends = ["" if end is None else str(end) for end in (part.start, part.stop)]
                parts.append(":".join(ends + ([] if part.step is None else [str(part.step)])))
            else:
                parts.append("..." if part is Ellipsis else self.term(part)[0])
        return ", ".join(parts) or "()"


def _said(vertex: Vertex) -> dict[str, Any]:
    """An operation's settings, without those that a person would leave out."""
    settings = {
        key: value
        for key, value in vertex.settings.items()
        if key not in UNSAID and value is not None and value is not False
    }
    axes = tuple(range(len(shape_of(vertex.operands[0]))))
    if settings.get("axis") == axes:
        del settings["axis"]
    elif isinstance(settings.get("axis"), tuple) and len(settings["axis"]) == 1:
        settings["axis"] = settings["axis"][0]
    if vertex.op.name in ("stack", "concatenate") and settings.get("axis") == 0:
        del settings["axis"]
    if vertex.op.name == "transpose" and settings.get("axes") == axes[::-1]:
        del settings["axes"]
    return settings
