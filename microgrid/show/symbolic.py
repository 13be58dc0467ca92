"""Running the operations' own derivative rules on stand-ins, to get formulas in place of numbers.

A stand-in holds a formula and the numbers it comes to. The formula may have a smaller shape that
broadcasts to theirs. What cannot be written as a formula is written as its numbers.
"""

from __future__ import annotations

import contextlib
import copy
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from types import FrameType

import numpy as np
import sympy

from ..arraylike.operands import floating
from ..graph.arrays import NO_SETTINGS, Array, DType, Operand, Rule, Settings, Shape, is_number
from ..graph.backward import backward, fit
from ..graph.level import Level
from ..graph.node import Handle, concrete, node_at
from ..graph.operation import CONSTANT, Operation
from ..graph.vertex import Vertex, ancestors
from ..ops.arithmetic import add, div, mul, neg, positive, power, sub
from ..ops.constant import stop_gradient
from ..ops.exponential import sigmoid, tanh_slope
from ..ops.indexing import getitem
from ..ops.products import matmul
from ..ops.reducing import reduce_sum
from ..ops.selecting import choose
from ..ops.shape import broadcast, cast, reshape, transpose
from ..ops.shape import copy as copied
from ..origins.notes import as_written, is_bypassed, written_inputs
from ..origins.quiet import quietly
from .algebra import Expression, Word, arranged, depth, shape_when_run, simplify, word
from .formulas import public_call, syntax
from .outline import Outline, Step
from .printer import Alias, Call, Formula, Name

LONGEST = 1500  # characters, roughly. A longer part of a formula gives way to its numbers
DEEPEST = 40  # and so does one with more calls nested in it, as the printer recurses into each
TOKEN = 3  # characters, roughly, in a name or an operator
LARGEST_WHOLE = 1e9  # a larger number, or the reciprocal of one, reads better with an exponent
LARGEST_POWER = 100  # a larger exponent stays out of the algebra, which would multiply it out
ONE_HOT = 1e-14  # labels that sum to 1 do so to within a few roundings
# A guard has no effect if it changes the result by no more than eps to this power, relative to its
# largest entry. That is 4e-10 in float64: above accumulated rounding, and below what is shown.
NO_EFFECT = 0.6
# The operations that SymPy does for itself.
_ALGEBRA: dict[Operation, Rule] = {
    add: operator.add,
    sub: operator.sub,
    mul: operator.mul,
    div: operator.truediv,
    neg: operator.neg,
    **dict.fromkeys((positive, copied, broadcast, stop_gradient), operator.pos),
    tanh_slope: lambda out, x: 1 - out**2,
}


@dataclass(frozen=True)
class Term:
    """A formula, and its numbers."""

    expression: Expression
    numbers: Array
    size: int = 1  # roughly, the formula's length in characters

    @property
    def shape(self) -> Shape:
        """The shape of the numbers."""
        return np.shape(self.numbers)

    @property
    def dtype(self) -> DType:
        """The dtype of the numbers."""
        return np.asarray(self.numbers).dtype


class Symbolic(Level):
    """The formulas of one outline. Unless `invented`, they use only the names the user gave."""

    def __init__(self, outline: Outline, invented: bool = True) -> None:
        super().__init__(depth=-1)
        self.steps = [
            step
            for step in outline.steps
            if step.kind != "folded"
            and (invented or not step.invented or step.kind in ("variable", "output"))
        ]
        self.words: dict[Hashable, Word] = {}  # so that equal calls are one word
        self.named: dict[Expression, Word] = {}  # calls that the user has a name for
        self.following: set[Operation] = set()  # those whose `forward` is running on stand-ins
        self.values: dict[Vertex, Term] = {}
        self.stretches: dict[Vertex, dict[Vertex, Vertex]] = {}
        self.gradients: dict[Vertex, Word] = {}
        for vertex, name in outline.names.items() if invented else ():
            self.values[vertex] = _name(name, None, vertex.value)  # these include folded ones
        for step in self.steps:
            vertex, identifier = step.vertex, None if step.invented else step.identifier
            self.values[vertex] = _name(step.name, identifier, vertex.value)
            self.values[vertex].expression.is_data = not vertex.active
            if step.grad is not None:
                gradient = _name(f"d{step.name}", identifier and f"d{identifier}", step.grad)
                self.gradients[vertex] = gradient.expression
                gradient.expression.is_gradient = True
        self.ends = set(self.values)  # a formula stops at a vertex that has a name
        last = outline.steps[-1]
        self.nameless = last.vertex if last.invented and not invented else None

    def pull_back(self, step: Step, gradient: Term) -> dict[Vertex, Term]:
        """What `gradient`, that of `step`, gives to each step it was computed from."""
        # The backward walk runs over twins of the step's vertices, which hold stand-ins.
        twins: dict[Vertex | None, Vertex] = {}
        for vertex, form in reversed(quietly(self._stretch, step).items()):
            twin = twins[vertex] = copy.copy(form)
            twin.inputs = tuple(twins.get(source, source) for source in form.inputs)
            twin.operands, twin.value = self._operands(form), self._node(self.values[vertex])
            twin.level, twin.active = self, vertex.active
        start = {twins[step.vertex]: self._node(gradient)}
        shares = quietly(backward, reversed(twins.values()), start, self._share)
        return {vertex: self._term(share) for vertex, share in shares.items()}

    def local_shares(self, step: Step) -> dict[Step, Term]:
        """What `step` gives each source: a formula in its `d` name, and numbers for `d` = 1."""
        ones = np.ones_like(step.value)[()]
        shares = self.pull_back(step, Term(self.gradients[step.vertex], ones))
        return {each: shares[each.vertex] for each in step.sources if each.vertex in shares}

    def _share(self, twin: Vertex, position: int, g: Array) -> Array:
        if not twin.op.has_derivative(position):
            return None
        try:
            share = twin.op.derive(twin, position, g)
        except Exception:  # a user's rule may do anything that works on arrays
            plain = copy.copy(twin)
            plain.value, plain.operands = concrete(twin.value), tuple(map(concrete, twin.operands))
            share = twin.op.derive(plain, position, concrete(g))
        return fit(self._node(self._term(share)), concrete(twin.operands[position]))

    def _stretch(self, step: Step) -> dict[Vertex, Vertex]:
        """A step's vertices, newest first, with the form each is read in. They get formulas too."""
        if step.vertex not in self.stretches:
            found = ancestors([step.vertex], lambda each: set(written_inputs(each)) - self.ends)
            forms = {vertex: as_written(vertex) for vertex in found}
            read = {source for form in forms.values() for source in form.inputs}
            if not any(map(is_bypassed, self.ends.intersection(read))):
                # No stable form goes around a name, so 1/(1 + exp(-z)) can be read as a sigmoid.
                found = ancestors([step.vertex], lambda each: set(each.inputs) - self.ends)
                forms = {vertex: vertex for vertex in found}
            self.stretches[step.vertex] = forms
            for vertex, form in reversed(forms.items()):
                numbers = _numbers(vertex.value)
                terms = [self._term(each) for each in self._operands(form)]
                term = self._apply(form.op, terms, form.settings, numbers)
                if vertex is not step.vertex or vertex is self.nameless:
                    self.values[vertex] = term
                elif isinstance(term.expression, Word) and term.expression.made_by[0] is form.op:
                    self.named.setdefault(term.expression, self.values[vertex].expression)
        return self.stretches[step.vertex]

    def _operands(self, form: Vertex) -> tuple[Operand, ...]:
        """A stand-in for each operand but a plain number, which a rule may branch on."""
        return tuple(
            self._node(self.values[source]) if source else x if is_number(x) else self.constant(x)
            for source, x in zip(form.inputs, form.operands, strict=True)
        )

    def _node(self, term: Term) -> Array:
        return node_at(Vertex(CONSTANT, (), (), NO_SETTINGS, term, self, False, None))

    def _term(self, value: Operand) -> Term:
        if isinstance(value, Handle) and value._vertex.level is self:
            return value._vertex.value
        return self.literal(concrete(value))

    def reveal(self, vertex: Vertex) -> Array:
        return vertex.value.numbers

    def literal(self, value: Operand) -> Term:
        """Numbers with no name. Whole numbers and their reciprocals take part in the algebra."""
        array = np.asarray(value)
        if array.size and array.dtype.kind != "b" and (array == array.flat[0]).all():
            number = float(array.flat[0])
            if number.is_integer() and abs(number) < LARGEST_WHOLE:
                return Term(sympy.Integer(int(number)), value)
            if 1 / LARGEST_WHOLE < abs(number) < 1 and 1 / round(1 / number) == number:
                return Term(sympy.Rational(1, round(1 / number)), value)
            size = self._word(abs(number), abs(number), ())
            return Term(-size if number < 0 else size, value)
        key = array.shape, array.dtype, array.tobytes()
        found = self._word(key, array, array.shape)
        found.is_data = True
        return Term(found, value)

    def _word(self, key: Hashable, formula: Formula, shape: Shape, *inside: Expression) -> Word:
        """The one word for `key`, so that SymPy can cancel its repeats."""
        if key not in self.words:
            self.words[key] = word(formula, shape, *inside)
        return self.words[key]

    def whole(self, term: Term) -> Expression:
        """A term's formula, with the full shape of its numbers."""
        x = term.expression
        if shape_when_run(x) == term.shape:
            return x
        call = Call("np.broadcast_to", [arranged(x), term.shape])
        if x.is_number:
            call = Call("np.full", [term.shape, arranged(x)])
        return self._word((x, term.shape), call, term.shape, x)

    def constant(self, value: Operand) -> Array:
        return self._node(self.literal(value))

    def apply(
        self, op: Operation, operands: Sequence[Operand], settings: Settings, frame: FrameType
    ) -> Array:
        if op.inline:
            operands = [floating(operand, op.name) for operand in operands]
        terms = [self._term(each) for each in operands]
        numbers = _numbers(op.forward(*(term.numbers for term in terms), **settings))
        # Rules write 1 - sigmoid(z) as sigmoid(-z), which keeps more digits.
        opposite = self.words.get((sigmoid, "{}", -terms[0].expression)) if op is sigmoid else None
        if opposite is not None:
            return self._node(Term(1 - self.named.get(opposite, opposite), numbers, terms[0].size))
        term = self._apply(op, terms, settings, numbers)
        expression = self.named.get(term.expression, term.expression)
        return self._node(Term(expression, numbers, term.size))

    def _apply(self, op: Operation, terms: list[Term], settings: Settings, numbers: Array) -> Term:
        """The term for a result: by algebra, or else as a call, or else as its `numbers`."""
        size = TOKEN + sum(term.size for term in terms)
        found = None
        if terms and size <= LONGEST and max(depth(term.expression) for term in terms) < DEEPEST:
            found = self._algebra(op, terms, settings, numbers)
            found = self._call(op, terms, settings, numbers) if found is None else found
        if found is None or found.has(sympy.zoo, sympy.nan):
            return self.literal(numbers)
        return Term(found, numbers, len(found.text) if isinstance(found, Word) else size)

    def _algebra(
        self, op: Operation, terms: list[Term], settings: Settings, numbers: Array
    ) -> Expression:
        """The result, where an identity gives it without a new call."""
        x, y = terms[0].expression, terms[-1].expression
        dtype = np.asarray(numbers).dtype
        floats = dtype.kind == "f"
        if (op in _ALGEBRA and dtype.kind in "fi") or (op is cast and floats):
            return _ALGEBRA.get(op, operator.pos)(*map(self._real, terms))
        if op is power and y.is_Integer and abs(y) < LARGEST_POWER and not x.is_number:
            return self._real(terms[0]) ** y
        if op is choose and _is_refinement(terms, numbers):
            return y
        # Some rules test for NaN. Where there is none, the test and what it guards drop out.
        never = self.literal(np.False_).expression
        if op.name == "not_equal" and x == y and not np.any(numbers):
            return never
        if op.name == "bitwise_or" and y == never:
            return x
        if op.name == "bitwise_and" and never in (x, y):
            return never
        if op in (reshape, transpose, getitem) and not shape_when_run(x) and floats:
            return x  # all its entries are equal
        if op is reduce_sum:
            # A number comes out of a sum, as the 1/m of a mean does.
            factor, rest = simplify(x).as_coeff_Mul()
            if not settings["axis"]:
                return x
            if x.is_number:
                return x * (np.size(terms[0].numbers) // max(np.size(numbers), 1))
            if factor != 1:
                inner = Term(rest, terms[0].numbers / float(factor))
                total = self._apply(op, [inner], settings, numbers / float(factor))
                return factor * total.expression
            if getattr(x, "is_data", False) and np.allclose(numbers, 1, rtol=ONE_HOT, atol=0):
                return sympy.Integer(1)  # one-hot labels
        if op is transpose and settings["axes"] == (1, 0) and isinstance(x, Word):
            # (A.T).T is A, and (A @ B).T is B.T @ A.T.
            maker, *operands = x.made_by if x.shape == terms[0].shape else (None,)
            if maker is transpose:
                return operands[0].expression
            if maker is matmul and all(len(each.shape) == 2 for each in operands):
                left, right = (self._apply(op, [t], settings, t.numbers.T) for t in operands)
                return self._apply(matmul, [right, left], {}, numbers).expression
        return None

    def _real(self, term: Term) -> Expression:
        """A formula that is safe to subtract, as booleans and unsigned integers are not."""
        x = term.expression
        if term.dtype.kind not in "bu" or x.is_number:
            return x
        call, shape = Call("np.float64", [arranged(x)]), shape_when_run(x)
        if set(shape) == {1}:  # in older NumPy, np.float64 turns an array of one entry to a scalar
            call = Call("np.asarray", [arranged(x), Name("float")])
        return self._word((float, x), call, shape, x)

    def _call(
        self, op: Operation, terms: list[Term], settings: Settings, numbers: Array
    ) -> Expression:
        """The result as a call, or else as what `forward` does, or else None."""
        operands = [term.expression if op.elementwise else self.whole(term) for term in terms]
        key = op, repr(settings), *operands
        if key in self.words:
            return self.words[key]
        values = [term.numbers for term in terms]
        # A simpler operand will do, unless the array that gave it its shape has cancelled.
        shown = [
            arranged(new if shape_when_run(new) == shape_when_run(old) else old)
            for new, old in zip(map(simplify, operands), operands, strict=True)
        ]
        formula = syntax(op, shown, settings, np.ndim(values[0]))
        if formula := formula or public_call(op, shown, settings, values, numbers):
            shape = np.shape(numbers)
            if op.elementwise:
                shape = np.broadcast_shapes(*map(shape_when_run, operands))
            found = self._word(key, formula, shape, *operands)
            found.made_by = op, *terms
            return found
        if op in self.following:
            return None
        self.following.add(op)
        followed = None
        with contextlib.suppress(Exception):  # `forward` need not work on stand-ins
            term = self._term(op.forward(*map(self._node, terms), **settings))
            followed = term.expression if np.array_equal(term.numbers, numbers, True) else None
        self.following.remove(op)
        return followed


def _numbers(value: Operand) -> Array:
    return np.float64(value) if type(value) is float else value


def _name(name: str, identifier: str | None, value: Operand) -> Term:
    """A named value. With no `identifier`, its code is its numbers."""
    formula = Alias(Name(name), Name(identifier) if identifier else value)
    return Term(word(formula, np.shape(value)), _numbers(value))


def _is_refinement(terms: list[Term], numbers: Array) -> bool:
    """Whether a `where` only guards against ties, zeros or rounding, to no effect here."""
    condition, special, usual = (term.expression for term in terms)
    if usual.is_number or (dtype := np.asarray(numbers).dtype).kind != "f":
        return False
    # A guard tests for equality, or puts a sum of the usual value's terms in its place.
    maker = getattr(condition, "made_by", [None])[0]
    guards = maker is not None and maker.name == "equal" and special != 0
    guards = guards or any(
        each.made_by[0] is reduce_sum and usual.free_symbols <= each.mentions
        for each in special.free_symbols
    )
    tolerance = np.finfo(dtype).eps ** NO_EFFECT * np.max(np.abs(numbers), initial=0)
    return guards and bool(np.all(np.abs(numbers - terms[2].numbers) <= tolerance))
