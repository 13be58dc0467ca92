"""Tracers that hold formulas, so that the derivative rules give the textbook's derivatives.

What cannot be written as a formula is written as its numbers.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import FrameType

import numpy as np
import sympy

from ..arrays.values import concrete
from ..graph.backward import apply_rule, conform
from ..graph.operation import Array, Operand, Operation, Params, Shape, div, mul, neg, sub
from ..graph.tape import Vertex
from ..notes import call_of, written_inputs
from ..ops.elementwise import positive
from ..ops.exponential import log_sigmoid, sigmoid, softplus, tanh
from ..ops.indexing import getitem
from ..ops.reducing import log_softmax, logsumexp, reduce_max, softmax
from ..ops.shape import reshape, transpose
from ..ops.special import ROOT_2, ROOT_PI
from . import algebra
from .algebra import Expression, Word, arranged, length, made_by, shape_when_run, simplify, word
from .constants import Constants
from .formulas import public_call, syntax
from .identities import by_identity, is_negligible
from .interpreter import Term, TermLevel, as_numbers
from .outline import Outline, Step
from .printer import Alias, Call, Formula, Gradient, Infix, Name

LONGEST = 1500  # characters, roughly. A longer part of a formula gives way to its numbers
DEEPEST = 40  # and so does one with more calls nested in it, as the printer recurses into each
TOKEN = 3  # characters, roughly, in a name or an operator
LARGEST_WHOLE = 1e9  # a larger number, or the reciprocal of one, reads better with an exponent
# A stable form that is made of these alone is a function that textbooks have a name for.
TEXTBOOK = {sigmoid, log_sigmoid, softplus, tanh, softmax, log_softmax, logsumexp}
TEXTBOOK |= {positive, neg, mul, getitem, reshape, transpose}
# Numbers in the derivative rules, as a textbook writes them.
_PI = Alias(Name("pi"), Name("np.pi"))
_BY_NAME: dict[float, Formula] = {math.log(base): Call("np.log", [base]) for base in (2, 10)}
_BY_NAME[ROOT_PI] = Call("np.sqrt", [_PI])
_BY_NAME[ROOT_2 * ROOT_PI] = Call("np.sqrt", [Infix(["*"], [2, _PI])])


class Symbolic(TermLevel):
    """The formulas of one outline. Unless `invented`, they use only the names the user gave.

    Without `numbers`, plain arrays and sizes are names too.
    """

    def __init__(self, outline: Outline, invented: bool = True, numbers: bool = True) -> None:
        super().__init__(outline, set())
        kinds = {"variable", "output"} if numbers else {"variable", "output", "data"}
        self.outline, self.constants = outline, Constants(outline, numbers)
        self.steps = [
            step
            for step in outline.steps
            if step.kind != "folded" and (invented or not step.invented or step.kind in kinds)
        ]
        self.words: dict[Hashable, Word] = {}  # so that equal calls are one word
        self.onehots: dict[str, Array] = {}
        self.definitions: dict[Expression, Expression] = {}  # of the names
        self.named: dict[Expression, Word] = {}  # calls that have a name
        self.deriving: Operation | None = None  # the operation whose rule is running
        self.gradients: dict[Vertex, Word] = {}
        for vertex, name in outline.names.items() if invented else ():
            self.values[vertex] = _name(Name(name), "", vertex.value)  # with the folded ones
        for step in self.steps:
            vertex, code = step.vertex, step.identifier
            code = "" if step.invented and numbers and not outline.symbolic else code
            role = "name" if vertex.active else "data"
            self.values[vertex] = _name(Name(step.name), code, vertex.value, role)
            if step.grad is not None:
                shown, code = Gradient(outline.loss, step.name), code and f"d{code}"
                self.gradients[vertex] = _name(shown, code, step.grad, "gradient").expression
            if step.kind == "data" and not vertex.site:  # a stable form may hold a copy of it
                self.words[_key(step.value)] = self.values[vertex].expression
        self.ends = set(self.values)
        self._define(spelt_out=lambda step: step.invented and not invented)

    def direct(self) -> Symbolic:
        """The same formulas, but for a gradient that goes straight through `log(sigmoid(z))`.

        It does not stop at a step that a stable form goes around, such as `a`, so what cancels on
        the way through `a` never appears.
        """
        other = copy.copy(self)
        other.values = {vertex: self.values[vertex] for vertex in self.ends}
        other.ends, other.named = {each for each in self.ends if not each.bypassed}, {}
        other.definitions = {}
        other._define(spelt_out=lambda step: step.invented)
        return other

    def _define(self, spelt_out: Callable[[Step], bool]) -> None:
        """Work out what each step's name stands for. Some steps are then known by that instead."""
        for step in self.steps:
            if not written_inputs(step.vertex):
                continue
            form = self.evaluate_all(step.vertex)[step.vertex]
            name, term = self.values[step.vertex].expression, self.evaluate(step.vertex, form)
            if spelt_out(step):
                self.values[step.vertex] = term
            elif _same_shape(term.expression, name):
                self.definitions[name] = term.expression
                if made_by(term.expression)[0] is form.op or call_of(step.vertex):
                    self.named.setdefault(term.expression, name)

    def accepts(self, inside: Vertex) -> bool:
        return inside.op in TEXTBOOK

    def reveal(self, vertex: Vertex) -> Array:
        return vertex.value.numbers

    def operands(self, form: Vertex) -> tuple[Operand, ...]:
        operands = list(super().operands(form))
        for position, x in enumerate(form.operands):
            named = self.constants.at.get((form, position))
            if form.op is div and position and type(x) is int and call_of(form):
                named = self.constants.count(x)  # a mean divides by its count
            plain = None if form.inputs[position] else self.outline.vertex_of(x)
            if plain and plain.inputs and plain not in self.values:
                self.evaluate_all(plain)  # a mask
            if named is not None or plain in self.values:
                term = self.values[plain] if plain else Term(named, as_numbers(x))
                operands[position] = self.node(term)
        return tuple(operands)

    def pull_back(self, step: Step, gradient: Term) -> dict[Vertex, Term]:
        cotangents = super().pull_back(step, gradient)
        for source, term in cotangents.items():
            x = self._shortened(term)
            has_seed = any(each.role == "gradient" for each in algebra.mentions(x))
            if self.outline.symbolic and x != 0 and not has_seed:
                # A rule gave only numbers, and they hold only for an arbitrary seed.
                call = Call(f"{step.name}_backward", [arranged(gradient.expression)])
                x = word(Alias(call, term.numbers), term.shape, gradient.expression)
            cotangents[source] = replace(term, expression=x)
        return cotangents

    def _shortened(self, term: Term) -> Expression:
        """Where `mu = t*exp(eta)`, the slope `t*exp(eta)` is `mu`."""
        x, words = term.expression, term.expression.free_symbols
        for name, product in self.definitions.items():
            if product.is_Mul and len(product.args) <= len(words) and set(product.args) <= words:
                other = x.subs(product, name)
                x = other if length(other) < length(x) and _same_shape(other, x) else x
        return x

    def local_cotangents(self, step: Step, numbers: Array) -> dict[Step, Term]:
        """What `step` gives each source: a formula in its `d` name, which has these numbers."""
        cotangents = self.pull_back(step, Term(self.gradients[step.vertex], numbers))
        return {each: cotangents[each.vertex] for each in step.sources if each.vertex in cotangents}

    def vjp(self, twin: Vertex, position: int, g: Array) -> Array:
        self.deriving = twin.op
        try:
            cotangent = apply_rule(twin, position, g)
        except Exception:  # a user's rule may do anything that works on arrays
            plain = copy.copy(twin)
            plain.value, plain.operands = concrete(twin.value), tuple(map(concrete, twin.operands))
            cotangent = apply_rule(plain, position, concrete(g))
        self.deriving = None
        cotangent = conform(self.node(self.term(cotangent)), concrete(twin.operands[position]))
        # A softmax is the same whatever is taken off its inputs, so their `max` gets nothing.
        source = twin.inputs[position]
        while source and source.op in (reshape, getitem, transpose):
            source = source.inputs[0]
        shift = twin.op is sub and source and source.op is reduce_max
        if shift and is_negligible(concrete(cotangent), concrete(g)):
            return self.constant(np.zeros_like(concrete(cotangent)))
        return cotangent

    def literal(self, value: Operand) -> Term:
        """Numbers with no name. Whole numbers and their reciprocals take part in the algebra."""
        array = np.asarray(value)
        if array.size and array.dtype.kind != "b" and (array == array.flat[0]).all():
            number = float(array.flat[0])
            if number.is_integer() and abs(number) < LARGEST_WHOLE:
                return Term(sympy.Integer(int(number)), value)
            small = 1 / LARGEST_WHOLE < abs(number) < 1 and np.log10(abs(number)) % 1  # not 0.01
            if small and 1 / round(1 / number) == number:
                return Term(sympy.Rational(1, round(1 / number)), value)
            size = self.word(abs(number), _BY_NAME.get(abs(number), abs(number)), (), role="number")
            return Term(-size if number < 0 else size, value)
        found = self.word(_key(array), array, array.shape, role="data")
        found.numbers = array if found.role == "data" else found.numbers
        return Term(found, value)

    def word(
        self, key: Hashable, formula: Formula, shape: Shape, *inside: Expression, role: str = "call"
    ) -> Word:
        """The one word for `key`, so that SymPy can cancel its repeats."""
        if key not in self.words:
            self.words[key] = word(formula, shape, *inside, role=role)
        return self.words[key]

    def whole(self, term: Term) -> Expression:
        """A term's formula, with the full shape of its numbers."""
        x = term.expression
        if shape_when_run(x) == term.shape:
            return x
        call = Call("np.broadcast_to", [arranged(x), term.shape])
        if not shape_when_run(x):
            call = Call("np.full", [term.shape, arranged(x)])
        return self.word((x, term.shape), call, term.shape, x)

    def process(
        self, op: Operation, operands: Sequence[Operand], params: Params, frame: FrameType
    ) -> Array:
        # Rules write 1 - sigmoid(z) as sigmoid(-z), which keeps more digits.
        z = self.term(operands[0])
        opposite = self.words.get((sigmoid, "{}", -z.expression)) if op is sigmoid else None
        own = self.words.get((sigmoid, "{}", z.expression))
        if opposite is not None and own not in self.named and (opposite in self.named or not own):
            x: Expression = 1 - self.named.get(opposite, opposite)
            return self.node(Term(x, as_numbers(op.forward(as_numbers(z.numbers))), z.size))
        term = self.term(super().process(op, operands, params, frame))
        x = self.named.get(term.expression, term.expression)
        return self.node(Term(x, term.numbers, term.size))

    def result(self, op: Operation, terms: list[Term], params: Params, numbers: Array) -> Term:
        """The term for a result: by algebra, or else as a call, or else as its `numbers`."""
        size = TOKEN + sum(term.size for term in terms)
        depth, found = max((algebra.depth(term.expression) for term in terms), default=0), None
        if terms and size <= LONGEST and depth < DEEPEST:
            found = by_identity(self, op, terms, params, numbers)
            found = self.call(op, terms, params, numbers) if found is None else found
        if found is None or found.has(sympy.zoo, sympy.nan):
            return self.literal(numbers)
        return Term(found, numbers, len(found.text) if isinstance(found, Word) else size)

    def computed(self, op: Operation, *terms: Term, **params: object) -> Term:
        """The term for `op` of these terms."""
        numbers = as_numbers(op.forward(*(term.numbers for term in terms), **params))
        return self.result(op, list(terms), params, numbers)

    def real(self, term: Term) -> Expression:
        """A formula that is safe to subtract, as booleans and unsigned integers are not."""
        x = term.expression
        if term.dtype.kind not in "bu" or x.is_number:
            return x
        call, shape = Call("np.float64", [arranged(x)]), shape_when_run(x)
        if set(shape) == {1}:  # in older NumPy, np.float64 turns an array of one entry to a scalar
            call = Call("np.asarray", [arranged(x), Name("float")])
        found = self.word((float, x), call, shape, x, role="mask" if term.dtype == bool else "call")
        maker = made_by(x)[0]
        is_tie = maker and maker.name == "equal"
        found.numbers = term.numbers if is_tie else getattr(x, "numbers", None)
        return found

    def call(self, op: Operation, terms: list[Term], params: Params, numbers: Array) -> Expression:
        """The result as a call, or else as what `forward` does, or else None."""
        operands = [term.expression if op.elementwise else self.whole(term) for term in terms]
        key = op, repr(params), *operands
        if key in self.words:
            return self.words[key]
        values = [term.numbers for term in terms]
        # A simpler operand will do, unless the array that gave it its shape has cancelled.
        shown = [
            arranged(new if _same_shape(new, old) else old)
            for new, old in zip(map(simplify, operands), operands, strict=True)
        ]
        formula = syntax(op, shown, params, np.ndim(values[0]))
        if (formula := formula or public_call(op, shown, params, values, numbers)) is None:
            return self.follow(op, terms, params, numbers)
        shape = np.shape(numbers)
        if op.elementwise:
            shape = np.broadcast_shapes(*map(shape_when_run, operands))
        found = self.word(key, formula, shape, *operands)
        found.made_by, found.params = (op, *terms), params
        return found


def _name(shown: Formula, identifier: str, value: Operand, role: str = "name") -> Term:
    """A named value. With no `identifier`, its code is its numbers."""
    formula = Alias(shown, Name(identifier) if identifier else value)
    found = word(formula, np.shape(value), role=role)
    found.numbers = value if role == "data" else None
    return Term(found, as_numbers(value))


def _key(array: Array) -> Hashable:
    return np.shape(array), np.asarray(array).dtype, np.asarray(array).tobytes()


def _same_shape(x: Expression, y: Expression) -> bool:
    return shape_when_run(x) == shape_when_run(y)
