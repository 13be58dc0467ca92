"""The one expression printer. It alone knows about precedence, brackets and styles.

A formula is a tree of the records below. Its leaves are names and plain Python values: numbers,
arrays, slices, and lists and tuples of formulas. It can be written in four styles.

    code      Python that runs                        np.sum(dz*x**2)
    text      the same, with long arrays left out     np.sum(dz*x**2)
    picture   what a box or the page shows            sum(dz·x²)
    latex     for a notebook                          \\sum dz \\cdot {x}^{2}
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..arrays.devices import is_number
from ..arrays.values import is_array
from ..graph.operation import NO_PARAMS, Array, Params
from .latex import SIGNS, latex_call, latex_indices, latex_name, latex_number, latex_text
from .summaries import MOST_LISTED, constant, printable, summary

Style: TypeAlias = Literal["code", "text", "picture", "latex"]
Formula: TypeAlias = object  # one of the records below, or a plain value
Spelling: TypeAlias = tuple[str, int]  # a formula's text, and how tightly that binds

# How tightly a piece of text binds, loosest first. Python gives @ and * one precedence. Here they
# differ, so that a formula with both has brackets that show the order.
LOOSEST, SUM, MATMUL, PRODUCT, NEGATIVE, POWER, ATOM = range(7)
ENTRYWISE = "⊙"  # the sign for * between arrays. Only LaTeX tells the two apart
# For each sign: how tightly it binds, and how tightly its operands must to go without brackets.
# Any other sign, such as < or &, binds loosest and brackets all but a power.
_PRECEDENCE = {
    **dict.fromkeys("+-", (SUM, MATMUL)),
    **dict.fromkeys("*/" + ENTRYWISE, (PRODUCT, NEGATIVE)),
    "@": (MATMUL, NEGATIVE),
    "**": (POWER, ATOM),
}
_SIGNS = {"latex": SIGNS, "picture": {"*": "·", ENTRYWISE: "·"}}
_PICTURE_FUNCTIONS = {"sigmoid": "σ", "absolute": "abs"}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
LONGEST_LITERAL = 60  # characters. A longer array is shown by its shape, and is whole in code


class Name(NamedTuple):
    """A name, which may be any text of the user's."""

    text: str


class Gradient(NamedTuple):
    """The derivative of `result` by `name`: `dW`, or in LaTeX ∂J/∂W."""

    result: str
    name: str


class Value(NamedTuple):
    """Numbers put in place of a name. A negative one has brackets in a product, as in (-1)·3."""

    numbers: Array


class Slot(NamedTuple):
    """A number that the page fills in. It is written between two NULs, which no name can give."""

    place: int


class Negative(NamedTuple):
    """`-operand`."""

    operand: Formula


class Transposed(NamedTuple):
    """`operand.T`, or for a stack of matrices `operand.mT`."""

    operand: Formula
    attribute: str = "T"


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
    keywords: Params = NO_PARAMS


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


def _spell(formula: Formula, style: Style) -> Spelling:
    match formula:
        case Name(name):
            return latex_name(name) if style == "latex" else printable(name), ATOM
        case Gradient(result, name) if style == "latex":
            return rf"\frac{{\partial {latex_name(result)}}}{{\partial {latex_name(name)}}}", POWER
        case Gradient(_, name):
            return printable(f"d{name}"), ATOM
        case Slot(place):
            return f"\0{place}\0", ATOM
        case Value(numbers):
            text = summary(numbers)
            return text, SUM if text.startswith("-") else ATOM
        case Alias(shown, code):
            return _spell(code if style == "code" else shown, style)
        case Negative(operand):
            text, binding = _spell(operand, style)
            if binding < (MATMUL if style == "latex" else PRODUCT) or text.startswith("-"):
                return "-" + _bracket(text, style), NEGATIVE
            return "-" + text, min(binding, NEGATIVE)
        case Transposed(operand, attribute):
            base = write(operand, style, ATOM)
            return rf"{{{base}}}^\top" if style == "latex" else f"{base}.{attribute}", ATOM
        case Infix(signs, operands):
            return _infix(signs, operands, style)
        case Indexed(operand, key):
            return f"{write(operand, style, ATOM)}[{', '.join(_each(key, style)) or '()'}]", ATOM
        case Call(function, arguments, keywords):
            return _call(function, arguments, keywords, style)
        case list():
            return f"[{', '.join(_each(formula, style))}]", ATOM
        case tuple():
            return f"({', '.join(_each(formula, style))}{',' * (len(formula) == 1)})", ATOM
        case slice(start=start, stop=stop, step=step):
            ends = ["" if end is None else str(end) for end in (start, stop, step)]
            return ":".join(ends[: 2 if step is None else 3]), ATOM
    text = _literal(formula, style)
    binding = NEGATIVE if text.startswith("-") else ATOM
    if style == "latex" and is_number(formula) and text[-1].isdigit():
        return latex_number(text), PRODUCT if "e" in text else binding
    return _plain(text, style), binding


def _call(name: str, arguments: Sequence[Formula], keywords: Params, style: Style) -> Spelling:
    if style in ("picture", "latex"):
        name = re.sub(r"^(np|mg|scipy)\.(\w+\.)?", "", name)
        keywords = {key: each for key, each in keywords.items() if key != "keepdims"}
        # These only give code its shape or its dtype, and a reader sees the shape beside it.
        if name in ("full", "broadcast_to", "float64", "asarray"):
            return _spell(arguments[name == "full"], style)
    if style == "latex" and name in ("dot", "outer"):
        left, right = arguments[:2]
        return _infix(["@"], [left, right if name == "dot" else Transposed(right)], style)
    below = ""
    if style == "latex" and set(keywords) == {"axis"}:
        below, keywords = latex_indices(keywords["axis"]), {}
    if style == "latex" and name == "sum" and len(arguments) == 1 and not keywords:
        return rf"\sum{below} {write(arguments[0], style, MATMUL)}", MATMUL
    parts = _each(arguments, style)
    parts += [_plain(f"{key}=", style) + write(each, style) for key, each in keywords.items()]
    if style == "latex":
        return latex_call(name, below, ", ".join(parts)), ATOM
    name = _PICTURE_FUNCTIONS.get(name, name) if style == "picture" else name
    return f"{name}({', '.join(parts)})", ATOM


def _each(formulas: Sequence[Formula], style: Style) -> list[str]:
    if style == "picture" and len(formulas) > MOST_LISTED:
        formulas = [*formulas[:2], Name("…"), formulas[-1]]
    return [write(each, style) for each in formulas]


def _infix(signs: Sequence[str], operands: Sequence[Formula], style: Style) -> Spelling:
    own, least = _PRECEDENCE.get(signs[0], (LOOSEST, POWER))
    first, last = operands[0], operands[-1]
    if style == "latex" and signs[0] == "/":
        return _fraction(first, last)
    if style == "latex" and own == POWER:
        return f"{{{write(first, style, least)}}}^{{{write(last, style)}}}", own
    if style == "picture" and own == POWER and write(last, style).isdecimal():
        return write(first, style, least) + write(last, style).translate(_SUPERSCRIPTS), own
    text, binding = _spell(first, style)
    # Sums and products run from left to right, so (a - b) - c needs no brackets.
    if binding < least and not (binding == own and own in (SUM, MATMUL, PRODUCT)):
        text = _bracket(text, style)
    shown = _SIGNS.get(style, {ENTRYWISE: "*"})
    space = "" if own >= PRODUCT and style != "latex" else " "
    for sign, operand in zip(signs, operands[1:], strict=True):
        right = write(operand, style, least)
        right = _bracket(right, style) if right.startswith("-") else right
        text += space + shown.get(sign, sign) + space + right
    return text, own


def _fraction(numerator: Formula, denominator: Formula) -> Spelling:
    """A quotient in LaTeX. No fraction or Σ sits on a fraction: 2·dx/N is (2/N) ∂L/∂x."""
    (above, binding), below = _spell(numerator, "latex"), write(denominator, "latex")
    if r"\frac" in below:
        return f"{write(numerator, 'latex', PRODUCT)} / {write(denominator, 'latex', ATOM)}", MATMUL
    if r"\frac" not in above and r"\sum" not in above:
        return rf"\frac{{{above}}}{{{below}}}", PRODUCT
    sign, number, rest = re.split(r"^(-?)(?:(\d+) \\cdot )?", write(numerator, "latex", MATMUL))[1:]
    return (
        rf"{sign}\frac{{{number or 1}}}{{{below}}} {rest}",
        MATMUL if binding == MATMUL else PRODUCT,
    )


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
