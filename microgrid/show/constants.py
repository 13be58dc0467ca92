"""The names of plain numbers, such as the `m` in `-1 / m * np.sum(losses)`.

A graph holds only the number, here -0.2. The bytecode at its site says that this was `-1 / m`, and
solving for `m` gives 5. So no frame is read, and a name is found after its function has returned.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from types import CodeType

import sympy

from ..arrays.devices import is_number
from ..bytecode import LOADS, index_after, pusher, steps_of
from ..graph.tape import Vertex, shape_of
from ..notes import as_written, name_of
from ..sites import resolved
from .algebra import Expression, word
from .outline import Outline
from .printer import Name
from .summaries import FLOAT_DIGITS

# The arguments of the instruction BINARY_OP. Each one's in-place form, such as +=, is 13 more.
_OPERATORS = {0: operator.add, 5: operator.mul, 10: operator.sub, 11: operator.truediv}
_OPERATORS |= {number + 13: function for number, function in _OPERATORS.items()}
SAME_NUMBER = 1e-15  # SymPy and Python may round a short expression differently, by this much


class Constants:
    """The plain numbers of an outline that have names. A name that held two values is left out.

    `at` has the expression for an operand, by its vertex and position, and `values` each name's.
    """

    def __init__(self, outline: Outline) -> None:
        shown = [step for step in outline.steps if step.kind != "folded"]
        vertices = [as_written(each) for step in shown for each in (*step.inner, step.vertex)]
        uses = [(vertex, *use) for vertex in vertices for use in _written_numbers(vertex)]
        # In `lambd / (2 * m)`, `lambd` can be solved for once `m` is known from elsewhere.
        equations = sorted(dict.fromkeys(use[2:] for use in uses), key=_unknowns)
        known: dict[Expression, Expression] = {}
        for expression, value in equations:
            known |= _solved(expression.xreplace(known), value)
        names = {each for s in outline.steps for each in (s.name, s.identifier, name_of(s.vertex))}
        taken = {sympy.Symbol(d + name) for name in {*names, "np", "mg"} if name for d in ("", "d")}
        for expression, value in equations:
            if expression.free_symbols <= set(known) and not _is(expression.xreplace(known), value):
                taken |= expression.free_symbols
        words = {each: word(Name(each.name), (), role="constant") for each in set(known) - taken}
        self.values = {each.name: float(known[each]) for each in known if each in words}
        self.at: dict[tuple[Vertex, int], Expression] = {}
        self.counts: dict[float, Expression] = {}  # names that may stand for the length of a mean
        for vertex, position, expression, _ in uses:
            if expression.free_symbols <= set(words):
                self.at[vertex, position] = expression.xreplace(words)
                divides = vertex.op.sign == "/" and position == 1
                count = expression if divides or not vertex.op.sign else sympy.denom(expression)
                self.counts |= {float(known[n]): words[n] for n in count.free_symbols}


def _written_numbers(vertex: Vertex) -> Iterator[tuple[int, Expression, float]]:
    """The position, the expression and the value of each plain operand that was made of names."""
    if (site := resolved(vertex.site)) is None:
        return
    index = index_after(steps := steps_of(site.code)[0], site.offset) - 1
    if vertex.op.name == "getitem" and len(vertex.operands) == 3:
        # The `m` of `P[np.arange(m), y]` is the only one in a cost that ends with `np.mean`.
        rows = _range_before(site.code, index)
        yield from [(1, rows, math.prod(shape_of(vertex.operands[1])))] if rows else ()
    elif vertex.op.sign in tuple("+-*/") and _is_arithmetic(steps[index]):
        for position, (source, x) in enumerate(zip(vertex.inputs, vertex.operands, strict=True)):
            if source is None and is_number(x) and math.isfinite(x):
                found = _expression(site.code, index, depth=1 - position)
                yield from [(position, found, float(x))] if found and found.free_symbols else ()


def _unknowns(equation: tuple[Expression, float]) -> int:
    return len(equation[0].free_symbols)


def _is_arithmetic(step: Sequence[object]) -> bool:
    return step[1] == "BINARY_OP" and step[2] in _OPERATORS


def _expression(code: CodeType, index: int, depth: int) -> Expression:
    """What lies `depth` down the stack at an instruction, if it is arithmetic on names. Or None."""
    steps = steps_of(code)[0]
    if (step := pusher(steps, index, depth)) is None:
        return None
    if step.action in (*LOADS, "LOAD_ATTR"):
        return sympy.Symbol(step.argument)
    if step.action == "LOAD_CONST" and type(step.argument) in (int, float):
        return sympy.Rational(repr(step.argument)) if math.isfinite(step.argument) else None
    if step.action == "UNARY_NEGATIVE" or _is_arithmetic(step):
        function = _OPERATORS.get(step.argument, operator.sub)
        right = _expression(code, steps.index(step), 0)
        left = _expression(code, steps.index(step), 1) if _is_arithmetic(step) else 0
        return None if left is None or right is None else function(left, right)
    return None


def _range_before(code: CodeType, index: int) -> Expression:
    """The `m` in `arange(m)` or `range(m)`, where that and one name make up an index. Or None."""
    before = steps_of(code)[0][max(index - 6, 0) : index]
    match [step for step in before if step.action != "PUSH_NULL"][-5:]:
        case [(_, _, "arange" | "range", _), (_, load, name, _), (_, "CALL", 1, _), _, _]:
            return sympy.Symbol(name) if load in LOADS else None
    return None


def _solved(expression: Expression, value: float) -> dict[Expression, Expression]:
    """The one name in `expression`, with the shortest number that makes it come to `value`."""
    difference = sympy.numer(sympy.together(expression - sympy.Rational(value)))
    if len(difference.free_symbols) != 1 or sympy.degree(difference) != 1:
        return {}
    (name,), (slope, offset) = difference.free_symbols, sympy.Poly(difference).all_coeffs()
    for digits in range(1, FLOAT_DIGITS + 1):
        root = float(f"{float(-offset / slope):.{digits}g}")
        if _is(expression.xreplace({name: sympy.Float(root)}), value):
            return {name: sympy.Float(root)}
    return {}


def _is(number: Expression, value: float) -> bool:
    return bool(number.is_finite) and math.isclose(number, value, rel_tol=SAME_NUMBER)
