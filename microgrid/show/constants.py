"""The names of plain numbers, such as the `m` in `-1 / m * np.sum(losses)`.

A graph holds only the number, here -0.2. Its source says that this was `-1 / m`, and solving for
`m` gives 5. So a name is found after its function has returned.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

import sympy

from ..arrays.devices import is_number
from ..graph.operation import Operand
from ..graph.tape import Vertex
from ..notes import as_written, name_of
from .algebra import Expression, arranged, word
from .outline import Outline, claim
from .printer import Call, Name
from .sources import Source, sources_of
from .summaries import FLOAT_DIGITS

_OPERATORS = {"+": operator.add, "*": operator.mul, "-": operator.sub, "/": operator.truediv}
_ROOT = sympy.Function("root")  # a square root that SymPy leaves as it was written
SAME_NUMBER = 1e-15  # SymPy and Python may round a short expression differently, by this much


class Constants:
    """The plain numbers of an outline that have names. A name that held two values is left out.

    `at` has the expression for an operand, by its vertex and position, and `values` each name's.
    Without `numbers`, a size that has no name is given one.
    """

    def __init__(self, outline: Outline, numbers: bool = True) -> None:
        shown = [step for step in outline.steps if step.kind != "folded"]
        vertices = [each for step in shown for each in (*step.inner, step.vertex)]
        uses = [(as_written(each), *use) for each in vertices for use in _written_numbers(each)]
        # In `lambd / (2 * m)`, `lambd` can be solved for once `m` is known from elsewhere.
        equations = sorted(dict.fromkeys(use[2:] for use in uses), key=_unknowns)
        known: dict[Expression, Expression] = {}
        for expression, value in equations:
            known |= _solved(expression.xreplace(known), value)
        names = {each for s in outline.steps for each in (s.name, s.identifier, name_of(s.vertex))}
        self.taken = {d + name for name in {*names, "np", "mg"} if name for d in ("", "d")}
        for expression, value in equations:
            if expression.free_symbols <= set(known) and not _is(expression.xreplace(known), value):
                self.taken |= {each.name for each in expression.free_symbols}
        self.numbers, self.sizes, self.values = numbers, outline.sizes, dict[str, float]()
        found = {each: float(x) for each, x in known.items() if each.name not in self.taken}
        words = {each: self._word(each.name, x) for each, x in found.items() if not each.is_Dummy}
        # A name may stand for the length of a mean, if the code divides by it or it holds a size.
        self.counts: dict[float, Expression] = {}
        for vertex, position, expression, _ in uses:
            divides = not vertex.op.sign or (vertex.op.sign == "/" and position == 1)
            count = expression if divides else sympy.denom(expression)
            count = count.replace(_ROOT, lambda _: sympy.S.One)  # `sqrt(d_k)` is no mean's length
            self.counts |= {found[n]: words[n] for n in count.free_symbols & set(words)}
        words |= {each: self.count(round(x)) for each, x in found.items() if each not in words}
        self.at: dict[tuple[Vertex, int], Expression] = {
            (vertex, position): expression.xreplace(words).replace(_ROOT, _square_root)
            for vertex, position, expression, _ in uses
            if vertex.op.sign and expression.free_symbols <= set(words)
        }

    def count(self, size: int) -> Expression:
        """The name for a number of entries, such as the length of a mean, or else the number."""
        if size not in self.counts and size > 1 and (size in self.sizes or not self.numbers):
            spare = "N_total" if "N" in self.sizes.values() else "N"
            self.counts[size] = self._word(self.sizes.get(size, spare), size)
        return self.counts.get(size, sympy.Integer(size))

    def _word(self, name: str, value: float) -> Expression:
        name = name if self.values.get(name) == value else claim(name, self.taken, False)
        self.values[name] = int(value) if value == int(value) and abs(value) < 2**31 else value
        return word(Name(name), (), role="constant")


def _square_root(x: Expression) -> Expression:
    return word(Call("np.sqrt", [arranged(x)]), (), x, role="constant")


def _written_numbers(vertex: Vertex) -> Iterator[tuple[int, Expression, float]]:
    """The position, the expression and the value of each plain operand that was made of names."""
    step = as_written(vertex)
    if step.op.sign not in _OPERATORS and step.op.name != "getitem":
        return
    for position, source in enumerate(sources_of(vertex, len(step.operands))):
        x: Operand = None if step.inputs[position] else step.operands[position]
        match source:
            case ("arange" | "range", source) if not step.op.sign:  # `P[np.arange(m), y]`
                x = None if x is None else len(x)
        if is_number(x) and math.isfinite(x) and (found := _expression(source)) is not None:
            yield from [] if found.is_Number else [(position, found, float(x))]


def _unknowns(equation: tuple[Expression, float]) -> int:
    return len(equation[0].free_symbols)


def _expression(source: Source) -> Expression:
    """A source as SymPy's, if it is arithmetic on names and sizes. Or None."""
    match source:
        case str():
            return sympy.Symbol(source)
        case int() | float() if math.isfinite(source):
            return sympy.Rational(repr(source))
        case ("len", _) | ("[]", "shape", _):
            return sympy.Dummy()  # a size, which `count` names
        case ("sqrt", x) | ("**", x, 0.5 | -0.5) if (inside := _expression(x)) is not None:
            return _ROOT(inside) ** (-1 if source[-1] == -0.5 else 1)
        case (str(sign), *operands) if sign in _OPERATORS:
            sides = [*map(_expression, operands)]
            return None if None in sides else _OPERATORS[sign](*sides)
    return None


def _solved(expression: Expression, value: float) -> dict[Expression, Expression]:
    """The one name in `expression`, with the shortest number that makes it come to `value`."""
    if len(expression.free_symbols) != 1:
        return {}
    (name,), inside, root = expression.free_symbols, expression, sympy.Rational(value)
    # Undo a square root first: where `1/root(d)` is 0.5, `root(d)` is 2, and so `d` is 4.
    if roots := [each for each in expression.atoms(_ROOT) if each.free_symbols]:
        root = sympy.solve_linear(expression.xreplace({roots[0]: name}), root)[1] ** 2
        inside = roots[0].args[0]
    unknown, root = sympy.solve_linear(inside.replace(_ROOT, sympy.sqrt), root)
    for digits in range(1, FLOAT_DIGITS + 1) if unknown == name and root.is_real else ():
        short = {name: sympy.Float(float(f"{float(root):.{digits}g}"))}
        if _is(expression.xreplace(short), value):
            return short
    return {}


def _is(number: Expression, value: float) -> bool:
    number = number.replace(_ROOT, sympy.sqrt)
    return bool(number.is_real) and math.isclose(number, value, rel_tol=SAME_NUMBER)
