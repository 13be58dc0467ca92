"""Elementwise algebra: SymPy simplifies it, and it is written out in the order a teacher uses.

All that is not a sum, a product or a whole power is a `Word`, which SymPy sees as a bare symbol.
So no name ever reaches SymPy, and its rules for scalars hold for arrays.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import sympy

Style = Literal["text", "brief", "code", "latex"]  # "brief" is for pictures
Expression = Any
COMPARISON, SUM, MATMUL, PRODUCT, POWER, ATOM = range(6)  # how tightly each binds
MOST_TERMS = 48  # an expression that multiplies out to more is not simplified
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Word(sympy.Dummy):
    """A name, an array or a function call."""

    spell: Callable[[Style], str]
    text: str
    shape: tuple[int, ...]
    binding: int
    mentions: frozenset[Word]
    is_gradient = False
    is_data = False
    made_by: tuple[Any, ...] = (None,)  # the operation and its operands


def word(
    spell: Callable[[Style], str], shape: tuple[int, ...], binding: int = ATOM, *inside: Expression
) -> Word:
    """A new word, made of the expressions `inside`."""
    new = Word("word")
    new.spell, new.text, new.shape, new.binding = spell, spell("text"), shape, binding
    new.mentions = frozenset({new}).union(*map(mentions, inside))
    return new


def mentions(expression: Expression) -> frozenset[Word]:
    """Every word in an expression, at any depth."""
    return frozenset().union(*(each.mentions for each in expression.free_symbols))


def shape_when_run(expression: Expression) -> tuple[int, ...]:
    """The shape that an expression has as code."""
    return np.broadcast_shapes(*(each.shape for each in expression.free_symbols))


def length(expression: Expression) -> int:
    """How many names, numbers and operators there are to read."""
    return len(re.findall(r"[\w.]+|\*\*|[-+*/@]", write(expression)))


def simplify(expression: Expression) -> Expression:
    """A much shorter form, if one is quick to find."""
    if expression.is_Atom or not 1 < _terms(expression) <= MOST_TERMS or length(expression) > 60:
        return expression
    words = [each for each in sympy.preorder_traversal(expression) if isinstance(each, Word)]
    if len(set(words)) == len(words) or len(set(words)) > 6:  # nothing can cancel, or not quickly
        return expression
    blanks = {each: sympy.Symbol(f"x{at}") for at, each in enumerate(dict.fromkeys(words))}
    back = {blank: each for each, blank in blanks.items()}
    forms = [form.xreplace(back) for form in _forms(expression.xreplace(blanks))]
    best = min(forms, key=length)
    # A small saving is not worth hiding which term came from where.
    return best if length(best) <= 0.7 * length(expression) else expression


@lru_cache(maxsize=1024)
def _forms(expression: Expression) -> tuple[Expression, ...]:
    cancelled = sympy.cancel(expression)
    return sympy.factor_terms(expression), cancelled, sympy.factor(cancelled)


def _terms(expression: Expression) -> int:
    """An estimate of the number of terms over a common denominator, multiplied out."""
    if expression.is_Pow:
        power = abs(int(expression.exp))
        return _terms(expression.base) ** power if power <= 6 else MOST_TERMS + 1
    counts = [_terms(each) for each in expression.args]
    total = sum(counts) if expression.is_Add else np.prod(counts, dtype=float)
    return int(min(total, MOST_TERMS + 1))


def write(expression: Expression, style: Style = "text", binding: int = COMPARISON) -> str:
    """An expression written out, in brackets if it binds less tightly than `binding`."""
    if isinstance(expression, Word):
        text = expression.text if style == "text" else expression.spell(style)
        own = expression.binding
    elif expression.is_Add:
        text, own = _sum(expression, style)
    else:
        number, factors = expression.as_coeff_mul()
        text, own = _product(number, factors, style)
    return text if own >= binding else _bracket(text, style)


def _bracket(text: str, style: Style) -> str:
    return rf"\left({text}\right)" if style == "latex" else f"({text})"


def _scale(expression: Expression) -> Any:
    """The number that SymPy has multiplied into every term, such as the 1/m of a mean."""
    if expression.is_Add:
        shared = {_scale(term) for term in expression.args}
        return shared.pop() if len(shared) == 1 else sympy.S.One
    if expression.is_Mul:
        return sympy.Mul(*map(_scale, expression.args))
    if expression.is_Pow:
        return _scale(expression.base) ** expression.exp
    return abs(expression) if expression.is_number else sympy.S.One


def _sum(expression: Expression, style: Style) -> tuple[str, int]:
    if (factor := _scale(expression)) != 1:
        return _product(factor, (expression / factor,), style)
    # Positive terms lead, as in `a - y`. Fractions go from short to long.
    fractions = all(any(power.exp < 0 for power in t.atoms(sympy.Pow)) for t in expression.args)
    terms = [(term.is_number, write(term, style, SUM)) for term in expression.args]
    terms.sort(key=lambda t: (len(t[1]) if fractions else t[1].startswith("-"), *t))
    first, *rest = (text for _, text in terms)
    return first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in rest), SUM


def _product(number: Any, factors: tuple[Expression, ...], style: Style) -> tuple[str, int]:
    powers = []
    for factor in factors:
        base, power = factor.as_base_exp()
        if base.is_Add and (scale := _scale(base)) != 1:
            base, number = base / scale, number * scale**power
        if base.is_Add and base.as_coeff_Add()[0] < 0 and _would_flip(base, number, power):
            base, number = -base, number * (-1) ** abs(power)
        powers.append((base, int(power)))
    # `x*dz`, but `da*a*(1 - a)`.
    place = -1 if any(base.is_Add for base, _ in powers) else 1
    powers.sort(key=lambda each: _rank(each[0], place))
    above = [(base, power) for base, power in powers if power > 0]
    below = [(base, -power) for base, power in powers if power < 0]
    latex, sign = style == "latex", "-" if number < 0 else ""

    def side(whole: int, parts: list[tuple[Expression, int]], bare: bool = False) -> list[str]:
        texts = [str(whole)] if whole != 1 or not parts else []
        for base, power in parts:
            alone = bare and len(parts) == 1 and whole == 1
            text = write(base, style, ATOM if power > 1 else SUM if alone else POWER)
            raised = f"{{{text}}}^{{{power}}}" if latex else f"{text}**{power}"
            if style == "brief":
                raised = text + str(power).translate(_SUPERSCRIPTS)
            texts.append(text if power == 1 else raised)
        return texts

    divides = bool(below) or number.q != 1
    times = r" \cdot " if latex else "·" if style == "brief" else "*"
    top = side(abs(number.p), above, latex and divides)
    if not divides:
        binding = PRODUCT if sign or len(top) > 1 else POWER if above else ATOM
        return sign + times.join(top), binding
    bottom = side(number.q, below, latex)
    if latex:
        return rf"{sign}\frac{{{times.join(top)}}}{{{times.join(bottom)}}}", PRODUCT
    under = bottom[0] if len(bottom) == 1 else _bracket(times.join(bottom), style)
    return f"{sign}{times.join(top)}/{under}", PRODUCT


def _would_flip(base: Expression, number: Any, power: int) -> bool:
    """Whether `a - 1` reads better as `-(1 - a)`."""
    return bool(number < 0 or power < 0 or base.as_coeff_Add()[0] == -1)


def _rank(base: Expression, place: int) -> tuple[int, str]:
    if not isinstance(base, Word):
        return 3, write(base)
    if base.text[:1].isdigit():
        return -2, base.text
    return place if base.is_gradient else 2 if base.made_by[0] else 0, base.text


_ESCAPES = {"\\": r"\backslash ", "^": r"\hat{\ }", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}
_ESCAPES |= {each: "\\" + each for each in "{}$&#_%"}


def latex_text(text: str) -> str:
    """Any text as LaTeX that shows it. Signs stand outside `\\text`, where renderers agree."""
    return "".join(
        _ESCAPES.get(part) or rf"\text{{{part}}}"
        for part in re.findall(r"[\\^~<>{}$&#_%]|[^\\^~<>{}$&#_%]+", " ".join(text.splitlines()))
    )


def latex_name(name: str) -> str:
    """`w1` and `dW2` with subscripts, and any other name as text."""
    found = re.fullmatch(r"(d?[A-Za-z])([0-9]*)", name)
    if found is None:
        return latex_text(name)
    return f"{found[1]}_{{{found[2]}}}" if found[2] else name
