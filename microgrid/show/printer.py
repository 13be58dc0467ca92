"""The one expression printer. It alone knows about precedence, brackets and styles.

A formula is a tree of the records below. Its leaves are names and plain Python values: numbers,
arrays, slices, and lists and tuples of formulas. It can be written in four styles.

    code      Python that runs                        np.sum(dz*x**2)
    text      the same, with long arrays left out     np.sum(dz*x**2)
    picture   what a box or the page shows            sum(dz·x²)
    latex     for a notebook                          \\text{sum}\\left(dz \\cdot {x}^{2}\\right)
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..graph.arrays import NO_SETTINGS, Array, Settings, is_array, is_number
from .summaries import MOST_LISTED, constant, summary

Style: TypeAlias = Literal["code", "text", "picture", "latex"]
Formula: TypeAlias = object  # one of the records below, or a plain value

# How tightly a piece of text binds, loosest first. Python gives @ and * one precedence. Here they
# differ, so that a formula with both has brackets that show the order.
LOOSEST, SUM, MATMUL, PRODUCT, NEGATIVE, POWER, ATOM = range(7)
# For each sign: how tightly it binds, and how tightly its operands must to go without brackets.
# Any other sign, such as < or &, binds loosest and brackets all but a power.
_PRECEDENCE = {
    **dict.fromkeys("+-", (SUM, MATMUL)),
    **dict.fromkeys("*/", (PRODUCT, NEGATIVE)),
    "@": (MATMUL, NEGATIVE),
    "**": (POWER, ATOM),
}
_PICTURE_SIGNS = {"*": "·"}
_PICTURE_FUNCTIONS = {"sigmoid": "σ", "absolute": "abs"}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LATEX_SIGNS = {"*": r"\cdot", "@": r"\,", "&": r"\land", "|": r"\lor", "^": r"\oplus", "==": "="}
_LATEX_SIGNS |= {"<": r"\lt", "<=": r"\le", ">": r"\gt", ">=": r"\ge", "!=": r"\ne"}
_LATEX_ESCAPES = {"\\": r"\backslash ", "^": r"\hat{\ }", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}
_LATEX_ESCAPES |= {each: "\\" + each for each in "{}$&#_%"}
LONGEST_LITERAL = 60  # characters. A longer array is shown by its shape, and is whole in code


class Name(NamedTuple):
    """A name, which may be any text of the user's."""

    text: str


class Value(NamedTuple):
    """Numbers put in place of a name. A negative one has brackets in a product, as in (-1)·3."""

    numbers: Array


class Negative(NamedTuple):
    """`-operand`."""

    operand: Formula


class Transposed(NamedTuple):
    """`operand.T`."""

    operand: Formula


class Infix(NamedTuple):
    """Operands with a sign between each two, as in `a - b + c`. The signs share one precedence."""

    signs: Sequence[str]
    operands: Sequence[Formula]


class Indexed(NamedTuple):
    """`operand[key]`."""

    operand: Formula
    key: Sequence[Formula]


class Call(NamedTuple):
    """A call. `function` is code, such as "np.sum". Pictures and LaTeX leave out the module."""

    function: str
    arguments: Sequence[Formula]
    keywords: Settings = NO_SETTINGS


class Alias(NamedTuple):
    """A formula that is shown one way, and runs another."""

    shown: Formula
    code: Formula


def joined(sign: str, operands: Sequence[Formula]) -> Formula:
    """One or more operands, with the same sign between each two."""
    return Infix([sign] * (len(operands) - 1), operands) if len(operands) > 1 else operands[0]


def write(formula: Formula, style: Style = "text", least: int = LOOSEST) -> str:
    """A formula written out, in brackets if it binds less tightly than `least`."""
    text, binding = _spell(formula, style)
    return text if binding >= least else _bracket(text, style)


def _bracket(text: str, style: Style) -> str:
    return rf"\left({text}\right)" if style == "latex" else f"({text})"


def _spell(formula: Formula, style: Style) -> tuple[str, int]:
    """A formula's text, and how tightly that binds."""
    match formula:
        case Name(name):
            return latex_name(name) if style == "latex" else name, ATOM
        case Value(numbers):
            text = summary(numbers)
            return text, SUM if text.startswith("-") else ATOM
        case Alias(shown, code):
            return _spell(code if style == "code" else shown, style)
        case Negative(operand):
            text, binding = _spell(operand, style)
            if binding < PRODUCT or text.startswith("-"):
                return "-" + _bracket(text, style), NEGATIVE
            return "-" + text, min(binding, NEGATIVE)
        case Transposed(operand):
            base = write(operand, style, ATOM)
            return rf"{{{base}}}^\top" if style == "latex" else f"{base}.T", ATOM
        case Infix(signs, operands):
            return _infix(signs, operands, style)
        case Indexed(operand, key):
            return f"{write(operand, style, ATOM)}[{', '.join(_each(key, style)) or '()'}]", ATOM
        case Call(function, arguments, keywords):
            parts = _each(arguments, style)
            parts += [_plain(f"{k}=", style) + write(v, style) for k, v in keywords.items()]
            if style in ("picture", "latex"):
                function = re.sub(r"^(np|mg|scipy)\.(\w+\.)?", "", function)
            if style == "picture":
                function = _PICTURE_FUNCTIONS.get(function, function)
            return _plain(function, style) + _bracket(", ".join(parts), style), ATOM
        case list():
            return f"[{', '.join(_each(formula, style))}]", ATOM
        case tuple():
            return f"({', '.join(_each(formula, style))}{',' * (len(formula) == 1)})", ATOM
        case slice(start=start, stop=stop, step=step):
            ends = ["" if end is None else str(end) for end in (start, stop, step)]
            return ":".join(ends[: 2 if step is None else 3]), ATOM
    text = _literal(formula, style)
    binding = NEGATIVE if text.startswith("-") else ATOM
    return text if type(formula) is int else _plain(text, style), binding


def _each(formulas: Sequence[Formula], style: Style) -> list[str]:
    if style == "picture" and len(formulas) > MOST_LISTED:
        formulas = [*formulas[:2], Name("…"), formulas[-1]]
    return [write(each, style) for each in formulas]


def _infix(signs: Sequence[str], operands: Sequence[Formula], style: Style) -> tuple[str, int]:
    own, least = _PRECEDENCE.get(signs[0], (LOOSEST, POWER))
    first, last = operands[0], operands[-1]
    if style == "latex" and signs[0] == "/":
        return rf"\frac{{{write(first, style)}}}{{{write(last, style)}}}", own
    if style == "latex" and own == POWER:
        return f"{{{write(first, style, least)}}}^{{{write(last, style)}}}", own
    if style == "picture" and own == POWER and write(last, style).isdecimal():
        return write(first, style, least) + write(last, style).translate(_SUPERSCRIPTS), own
    text, binding = _spell(first, style)
    # Sums and products run from left to right, so (a - b) - c needs no brackets.
    if binding < least and not (binding == own and own in (SUM, MATMUL, PRODUCT)):
        text = _bracket(text, style)
    shown = {"latex": _LATEX_SIGNS, "picture": _PICTURE_SIGNS}.get(style, {})
    space = "" if own >= PRODUCT and style != "latex" else " "
    for sign, operand in zip(signs, operands[1:], strict=True):
        right = write(operand, style, least)
        right = _bracket(right, style) if right.startswith("-") else right
        text += space + shown.get(sign, sign) + space + right
    return text, own


def _literal(value: Array, style: Style) -> str:
    """A number, an array or a setting."""
    if value is Ellipsis:
        return "..."
    if isinstance(value, type | np.dtype):  # NumPy takes a dtype's name in its place
        name = getattr(value, "__name__", str(value))
        return name if style == "picture" else repr(name)
    if not (is_array(value) or is_number(value)):
        return getattr(value, "__name__", repr(value))
    if style == "picture":
        return constant(value) if isinstance(value, float) else summary(value)
    array = np.asarray(value)
    if not array.size:
        return f"np.zeros({array.shape}, {array.dtype.name!r})"
    shape = f"<{'×'.join(map(str, array.shape))} array>"
    if style != "code" and array.size > LONGEST_LITERAL:
        return shape
    text = repr(array.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    text = f"np.array({text})" if array.ndim else text
    return text if style == "code" or len(text) <= LONGEST_LITERAL else shape


def _plain(text: str, style: Style) -> str:
    return latex_text(text) if style == "latex" else text


def latex_text(text: str) -> str:
    """Any text as LaTeX that shows it. Signs stand outside `\\text`, where renderers agree."""
    parts = re.findall(r"[\\^~<>{}$&#_%]|[^\\^~<>{}$&#_%]+", " ".join(text.splitlines()))
    return "".join(_LATEX_ESCAPES.get(part) or rf"\text{{{part}}}" for part in parts)


def latex_name(name: str) -> str:
    """`w1` and `dW2` with subscripts, and any other name as text."""
    found = re.fullmatch(r"(d?[A-Za-z])([0-9]*)", name)
    if found is None:
        return latex_text(name)
    return f"{found[1]}_{{{found[2]}}}" if found[2] else name
