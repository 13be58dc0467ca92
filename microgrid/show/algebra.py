"""Elementwise algebra: SymPy simplifies it, and its terms are put in the order a teacher uses.

All that is not a sum, a product or a whole power is a `Word`, which SymPy sees as a bare symbol.
So no name ever reaches SymPy, and its rules for scalars hold for arrays.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import sympy

from ..graph.operation import Array, Shape
from .printer import ENTRYWISE, Formula, Infix, Negative, joined, write

Expression: TypeAlias = Any  # SymPy's, which has no static types

# SymPy's time grows quickly with size, so an expression past any of these is left as it is.
MOST_TERMS = 48  # once it is multiplied out
MOST_LENGTH = 60  # names, numbers and operators
MOST_WORDS = 6  # different ones
MOST_POWER = 6
# A simpler form must be this much shorter, as it hides which term came from where.
WORTHWHILE = 0.7
# The roles of a word, in the order that they take in a product: 0.5*lambd*x*dz*exp(u)*(z > 0).
ROLES = {"number": 0, "constant": 1, "name": 3, "data": 3, "gradient": 4, "call": 5, "mask": 7}


class Word(sympy.Dummy):
    """A name, an array or a function call."""

    formula: Formula
    text: str
    shape: Shape
    mentions: frozenset[Word]
    depth: int  # how many words are nested in it, one inside another
    role: str  # one of ROLES
    numbers: Array = None  # of data and of ties, whose sums are known to be 1 if they come to 1
    made_by: tuple[Any, ...] = (None,)  # the operation and its operands
    params: Any = None  # of that operation


def word(formula: Formula, shape: Shape, *inside: Expression, role: str = "call") -> Word:
    """A new word, made of the expressions `inside`."""
    new = Word("word")
    new.formula, new.text, new.shape, new.role = formula, write(formula), shape, role
    new.mentions = frozenset({new}).union(*map(mentions, inside))
    new.depth = 1 + max(map(depth, inside), default=0)
    return new


def made_by(x: Expression) -> tuple[Any, ...]:
    """The operation of a call, and then its operands. Any other expression gives `(None,)`."""
    return x.made_by if isinstance(x, Word) else (None,)


def mentions(expression: Expression) -> frozenset[Word]:
    """Every word in an expression, at any depth."""
    return frozenset().union(*(each.mentions for each in expression.free_symbols))


def depth(expression: Expression) -> int:
    """How deeply calls are nested in an expression."""
    return max((each.depth for each in expression.free_symbols), default=0)


def shape_when_run(expression: Expression) -> Shape:
    """The shape that an expression has as code."""
    return np.broadcast_shapes(*(each.shape for each in expression.free_symbols))


def length(expression: Expression) -> int:
    """How many names, numbers and operators there are to read."""
    return len(re.findall(r"[\w.]+|\*\*|[-+*/@]", write(arranged(expression))))


def simplify(expression: Expression) -> Expression:
    """A much shorter form, if one is quick to find."""
    words = [each for each in sympy.preorder_traversal(expression) if isinstance(each, Word)]
    if len(set(words)) == len(words) or len(set(words)) > MOST_WORDS:  # only repeats can cancel
        return expression
    if not 1 < _terms(expression) <= MOST_TERMS or (before := length(expression)) > MOST_LENGTH:
        return expression
    blanks = {each: sympy.Symbol(f"x{at}") for at, each in enumerate(dict.fromkeys(words))}
    back = {blank: each for each, blank in blanks.items()}
    forms = [form.xreplace(back) for form in dict.fromkeys(_forms(expression.xreplace(blanks)))]
    best = min(forms, key=length)
    return best if length(best) <= WORTHWHILE * before else expression


@lru_cache(maxsize=1024)
def _forms(expression: Expression) -> tuple[Expression, ...]:
    cancelled = sympy.cancel(expression)
    return sympy.factor_terms(expression), cancelled, sympy.factor(cancelled)


def _terms(expression: Expression) -> int:
    """An estimate of the number of terms over a common denominator, multiplied out."""
    if expression.is_Pow:
        power = abs(int(expression.exp))
        return _terms(expression.base) ** power if power <= MOST_POWER else MOST_TERMS + 1
    counts = [_terms(each) for each in expression.args]
    total = sum(counts) if expression.is_Add else np.prod(counts, dtype=float)
    return int(min(total, MOST_TERMS + 1))


def arranged(expression: Expression) -> Formula:
    """An expression as a formula for the printer."""
    if isinstance(expression, Word):
        return expression.formula
    return _sum(expression) if expression.is_Add else _product(*expression.as_coeff_mul())


def _scale(expression: Expression) -> Expression:
    """The number that SymPy has multiplied into every term, such as the 1/m of a mean."""
    if expression.is_Add:
        shared = {_scale(term) for term in expression.args}
        return shared.pop() if len(shared) == 1 else sympy.S.One
    if expression.is_Mul:
        return sympy.Mul(*map(_scale, expression.args))
    if expression.is_Pow:
        return _scale(expression.base) ** expression.exp
    return abs(expression) if expression.is_number else sympy.S.One


def _sum(expression: Expression) -> Formula:
    if (factor := _scale(expression)) != 1:
        return _product(factor, (expression / factor,))
    # A named count that divides every term is written once, as in (A - Y)/m.
    shared = set.intersection(*(set(sympy.Mul.make_args(term)) for term in expression.args))
    for each in shared:
        if each.is_Pow and each.exp < 0 and getattr(each.base, "role", "") == "constant":
            rest = sympy.Add(*(term / each for term in expression.args))
            return _product(sympy.S.One, (rest, each))
    fractions = all(any(power.exp < 0 for power in t.atoms(sympy.Pow)) for t in expression.args)

    formulas = {term: arranged(term) for term in expression.args}

    def place(term: Expression) -> tuple[int, bool, bool, str]:
        """Positive terms lead, as in `a - y`, then gradients, and numbers trail. Short fractions
        go first."""
        text, roles = write(formulas[term]), {each.role for each in mentions(term)}
        lead = len(text) if fractions else type(formulas[term]) is Negative
        return lead, "gradient" not in roles, roles <= {"number", "constant"}, text

    first, *rest = (formulas[term] for term in sorted(formulas, key=place))
    signs = ["-" if type(term) is Negative else "+" for term in rest]
    return Infix(signs, [first, *(t.operand if type(t) is Negative else t for t in rest)])


def _product(number: Expression, factors: tuple[Expression, ...]) -> Formula:
    powers = []
    for factor in factors:
        base, power = factor.as_base_exp()
        if base.is_Add and (scale := _scale(base)) != 1:
            base, number = base / scale, number * scale**power
        offset = base.as_coeff_Add()[0]
        if offset < 0 and (number < 0 or power < 0 or offset == -1):
            base, number = -base, number * (-1) ** abs(power)  # `a - 1` reads better as `-(1 - a)`
        powers.append((base, arranged(base), int(power)))
    gradient_first = any(base.is_Add for base, *_ in powers)  # `x*dz`, but `da*a*(1 - a)`
    powers.sort(key=lambda each: (_rank(each[0], gradient_first), write(each[1])))
    above: list[Formula] = [abs(number.p)] if abs(number.p) != 1 else []
    below: list[Formula] = [number.q] if number.q != 1 else []
    arrays = sum(bool(shape_when_run(base)) for base, _, power in powers if power > 0)
    for base, formula, power in powers:
        if above and power > 0 and getattr(base, "role", "") == "mask":
            formula, power = base.formula.arguments[0], 1  # after a factor, booleans need no cast
        raised = Infix(["**"], [formula, abs(power)]) if abs(power) > 1 else formula
        (above if power > 0 else below).append(raised)
    product = joined(ENTRYWISE if arrays == len(above) else "*", above or [1])
    product = Infix(["/"], [product, joined("*", below)]) if below else product
    return Negative(product) if number < 0 else product


def _rank(base: Expression, gradient_first: bool) -> tuple[int, bool]:
    """The order of factors: by their roles, with sums after calls, and scalars before arrays."""
    if not isinstance(base, Word):
        return ROLES["call"] + 1, False
    early = base.role == "gradient" and gradient_first
    return ROLES["name"] - 1 if early else ROLES[base.role], bool(base.shape)
