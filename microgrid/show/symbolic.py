"""Stand-ins that hold formulas, so that the derivative rules give the textbook's derivatives.

What cannot be written as a formula is written as its numbers.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np
import sympy

from ..arraylike.dispatch import FUNCTIONS
from ..graph.arrays import Array, Operand, Settings, Shape, is_number
from ..graph.backward import fit
from ..graph.node import concrete
from ..graph.operation import Operation
from ..graph.vertex import Vertex
from ..ops.arithmetic import div, mul, neg, positive, power, sqrt, sub
from ..ops.exponential import log_sigmoid, sigmoid, softplus, tanh, tanh_slope
from ..ops.indexing import getitem, scatter
from ..ops.products import matmul
from ..ops.reducing import log_softmax, logsumexp, reduce_max, reduce_sum, softmax
from ..ops.selecting import choose, maximum, minimum
from ..ops.shape import cast, reshape, transpose
from ..origins.notes import call_of, is_bypassed, written_inputs
from .algebra import Expression, Word, arranged, depth, length, shape_when_run, simplify, word
from .constants import Constants
from .formulas import public_call, syntax
from .outline import Outline, Step, claim
from .printer import Alias, Call, Formula, Gradient, Infix, Name
from .standins import ARITHMETIC, StandIns, Term, as_numbers

LONGEST = 1500  # characters, roughly. A longer part of a formula gives way to its numbers
DEEPEST = 40  # and so does one with more calls nested in it, as the printer recurses into each
TOKEN = 3  # characters, roughly, in a name or an operator
LARGEST_WHOLE = 1e9  # a larger number, or the reciprocal of one, reads better with an exponent
LARGEST_POWER = 100  # a larger exponent stays out of the algebra, which would multiply it out
ONE_HOT = 1e-14  # labels that sum to 1 do so to within a few roundings
# A term has no effect if it is below eps to this power, relative to the largest entry beside it.
# That is 4e-10 in float64: above accumulated rounding, and below what is shown.
NO_EFFECT = 0.6
# A stable form that is made of these alone is a function that textbooks have a name for.
TEXTBOOK = {sigmoid, log_sigmoid, softplus, tanh, softmax, log_softmax, logsumexp}
TEXTBOOK |= {positive, neg, mul, getitem, reshape, transpose}
_OPPOSITE = {"<=": ">", "<": ">=", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Symbolic(StandIns):
    """The formulas of one outline. Unless `invented`, they use only the names the user gave."""

    def __init__(self, outline: Outline, invented: bool = True) -> None:
        super().__init__(outline, set())
        self.steps = [
            step
            for step in outline.steps
            if step.kind != "folded"
            and (invented or not step.invented or step.kind in ("variable", "output"))
        ]
        self.constants = Constants(outline)
        self.words: dict[Hashable, Word] = {}  # so that equal calls are one word
        self.onehots: dict[str, Array] = {}
        self.taken = {*self.constants.values, *(step.identifier for step in outline.steps)}
        self.definitions: dict[Expression, Expression] = {}  # of the names
        self.named: dict[Expression, Word] = {}  # calls that have a name
        self.deriving: Operation | None = None  # the operation whose rule is running
        self.gradients: dict[Vertex, Word] = {}
        for vertex, name in outline.names.items() if invented else ():
            self.values[vertex] = _name(Name(name), None, vertex.value)  # with the folded ones
        for step in self.steps:
            vertex, code = step.vertex, None if step.invented else step.identifier
            role = "name" if vertex.active else "data"
            self.values[vertex] = _name(Name(step.name), code, vertex.value, role)
            if step.grad is not None:
                shown, code = Gradient(outline.result.name, step.name), code and f"d{code}"
                self.gradients[vertex] = _name(shown, code, step.grad, "gradient").expression
            if step.invented and invented and step.kind == "data":
                self.words[_key(step.value)] = self.values[vertex].expression
        for step in (step for step in self.steps if np.size(step.value) > 1):
            self._name_masks(step.vertex)
        self.ends = set(self.values)
        self._define(spelt_out=lambda step: step.invented and not invented)

    def _name_masks(self, vertex: Vertex) -> None:
        """The user's `Z > 0` is a plain array, which only a note on `Z` connects with `Z`."""
        noted = (vertex.notes and vertex.notes.comparisons) or ()
        tests = {
            (each.side, each.other) for each in noted if is_number(each.other) and not each.part
        }
        for side, number in sorted(tests):
            own, other = self.values[vertex], self.literal(number)
            for compare in (np.greater_equal, np.less) if side > 0 else (np.greater, np.less_equal):
                mask = self._computed(FUNCTIONS[compare], own, other)
                self.words[_key(mask.numbers)] = mask.expression
                self.words[_key(mask.numbers.astype(own.dtype))] = self._real(mask)

    def direct(self) -> Symbolic:
        """The same formulas, but for a gradient that goes straight through `log(sigmoid(z))`.

        It does not stop at a step that a stable form goes around, such as `a`, so what cancels on
        the way through `a` never appears.
        """
        other = copy.copy(self)
        other.values = {vertex: self.values[vertex] for vertex in self.ends}
        other.ends, other.named = {each for each in self.ends if not is_bypassed(each)}, {}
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
                if made_by(term.expression)[0] is form.op:
                    self.named.setdefault(term.expression, name)

    def accepts(self, inside: Vertex) -> bool:
        return inside.op in TEXTBOOK

    def reveal(self, vertex: Vertex) -> Array:
        return vertex.value.numbers

    def operands(self, form: Vertex) -> tuple[Operand, ...]:
        operands = list(super().operands(form))
        for position, x in enumerate(operands if form.op in ARITHMETIC else ()):
            named = self.constants.at.get((form, position))
            if form.op is div and position and type(x) is int and call_of(form):
                named = self.constants.counts.get(x)  # a mean divides by its count
            operands[position] = x if named is None else self.node(Term(named, as_numbers(x)))
        return tuple(operands)

    def pull_back(self, step: Step, gradient: Term) -> dict[Vertex, Term]:
        shares = super().pull_back(step, gradient)
        return {each: replace(t, expression=self._shortened(t)) for each, t in shares.items()}

    def _shortened(self, term: Term) -> Expression:
        """Where `mu = t*exp(eta)`, the slope `t*exp(eta)` is `mu`."""
        x, words = term.expression, term.expression.free_symbols
        for name, product in self.definitions.items():
            if product.is_Mul and len(product.args) <= len(words) and set(product.args) <= words:
                other = x.subs(product, name)
                x = other if length(other) < length(x) and _same_shape(other, x) else x
        return x

    def local_shares(self, step: Step, numbers: Array) -> dict[Step, Term]:
        """What `step` gives each source: a formula in its `d` name, which has these numbers."""
        shares = self.pull_back(step, Term(self.gradients[step.vertex], numbers))
        return {each: shares[each.vertex] for each in step.sources if each.vertex in shares}

    def share(self, twin: Vertex, position: int, g: Array) -> Array:
        self.deriving = twin.op
        try:
            share = twin.op.derive(twin, position, g)
        except Exception:  # a user's rule may do anything that works on arrays
            plain = copy.copy(twin)
            plain.value, plain.operands = concrete(twin.value), tuple(map(concrete, twin.operands))
            share = twin.op.derive(plain, position, concrete(g))
        self.deriving = None
        share = fit(self.node(self.term(share)), concrete(twin.operands[position]))
        # A softmax is the same whatever is taken off its inputs, so their `max` gets nothing.
        source = twin.inputs[position]
        while source and source.op in (reshape, getitem, transpose):
            source = source.inputs[0]
        shift = twin.op is sub and source and source.op is reduce_max
        if shift and _is_negligible(concrete(share), concrete(g)):
            return self.constant(np.zeros_like(concrete(share)))
        return share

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
            size = self._word(abs(number), abs(number), (), role="number")
            return Term(-size if number < 0 else size, value)
        found = self._word(_key(array), array, array.shape, role="data")
        found.numbers = array if found.role == "data" else found.numbers
        return Term(found, value)

    def _word(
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
        return self._word((x, term.shape), call, term.shape, x)

    def apply(
        self, op: Operation, operands: Sequence[Operand], settings: Settings, frame: FrameType
    ) -> Array:
        # Rules write 1 - sigmoid(z) as sigmoid(-z), which keeps more digits.
        z = self.term(operands[0])
        opposite = self.words.get((sigmoid, "{}", -z.expression)) if op is sigmoid else None
        own = self.words.get((sigmoid, "{}", z.expression))
        if opposite is not None and own not in self.named and (opposite in self.named or not own):
            x: Expression = 1 - self.named.get(opposite, opposite)
            return self.node(Term(x, as_numbers(op.forward(as_numbers(z.numbers))), z.size))
        term = self.term(super().apply(op, operands, settings, frame))
        x = self.named.get(term.expression, term.expression)
        return self.node(Term(x, term.numbers, term.size))

    def result(self, op: Operation, terms: list[Term], settings: Settings, numbers: Array) -> Term:
        """The term for a result: by algebra, or else as a call, or else as its `numbers`."""
        size = TOKEN + sum(term.size for term in terms)
        found = None
        if terms and size <= LONGEST and max(depth(term.expression) for term in terms) < DEEPEST:
            found = self._algebra(op, terms, settings, numbers)
            found = self._call(op, terms, settings, numbers) if found is None else found
        if found is None or found.has(sympy.zoo, sympy.nan):
            return self.literal(numbers)
        return Term(found, numbers, len(found.text) if isinstance(found, Word) else size)

    def _computed(self, op: Operation, *terms: Term, **settings: object) -> Term:
        numbers = as_numbers(op.forward(*(term.numbers for term in terms), **settings))
        return self.result(op, list(terms), settings, numbers)

    def _algebra(
        self, op: Operation, terms: list[Term], settings: Settings, numbers: Array
    ) -> Expression:
        """The result, where an identity gives it without a new call. Otherwise None."""
        x, y = terms[0].expression, terms[-1].expression
        kind = np.asarray(numbers).dtype.kind
        again = op is sub and self.deriving and x.is_Add and y.free_symbols
        if again and terms[0].shape == numbers.shape and _is_negligible(terms[1].numbers, numbers):
            return x  # the rule of np.var takes the mean off twice, to mend rounding
        if op in ARITHMETIC and kind in "fi":
            return _without_roots(ARITHMETIC[op](*map(self._real, terms)))
        if op is cast and kind == "f":
            return self._real(terms[0])
        if op is tanh_slope:
            return 1 - x**2
        if op is power and y.is_Integer and abs(y) < LARGEST_POWER and not x.is_number:
            return self._real(terms[0]) ** y
        if op is choose and kind == "f":
            return self._choice(terms, numbers)
        if kind == "b" and self.deriving:
            return self._test(op, terms, numbers)
        if op in (reshape, transpose, getitem) and not shape_when_run(x) and kind == "f":
            return x  # all its entries are equal
        if op is reshape and made_by(x)[0] is reshape and x.made_by[1].shape == numbers.shape:
            return x.made_by[1].expression
        if op is reshape and self.deriving in (reduce_sum, reshape):
            # Broadcasting puts back the leading axes that a sum took away.
            return (
                x if np.broadcast_shapes(terms[0].shape, numbers.shape) == numbers.shape else None
            )
        if op is reduce_sum:
            return self._total(terms[0], settings, numbers)
        if op is scatter and set(map(repr, settings["key"])) <= {repr(slice(None)), "None"}:
            return self._computed(reshape, terms[0], shape=settings["shape"]).expression
        if op is scatter:
            return self._one_hot(terms, settings)
        if op is matmul and self.deriving and [len(term.shape) for term in terms] == [1, 2]:
            turned = self._computed(transpose, terms[1], axes=(1, 0))
            return self._computed(matmul, turned, terms[0]).expression  # g @ X is X.T @ g
        if op is transpose and settings["axes"] == (1, 0) and shape_when_run(x) == terms[0].shape:
            # (A.T).T is A, and (A @ B).T is B.T @ A.T.
            maker, *operands = made_by(x)
            if maker is transpose:
                return operands[0].expression
            if maker is matmul and all(len(each.shape) == 2 for each in operands):
                left, right = (self._computed(op, each, **settings) for each in operands)
                return self._computed(matmul, right, left).expression
        return None

    def _test(self, op: Operation, terms: list[Term], numbers: Array) -> Expression:
        """A rule's test, as a person would put it."""
        x, y = terms[0].expression, terms[-1].expression
        # Some rules test for NaN. Where there is none, the test and what it guards drop out.
        never = self.literal(np.False_).expression
        if op.name == "not_equal" and x == y and not np.any(numbers):
            return never
        if op.name == "bitwise_or" and y == never:
            return x
        if op.name == "bitwise_and" and never in (x, y):
            return never
        # `Z == maximum(Z, 0)` is `Z > 0`, or `Z >= 0` where they tie.
        maker, *pair = made_by(self.definitions.get(y, y))
        if op.name == "equal" and maker in (maximum, minimum):
            own, other = pair if pair[0].expression == x else pair[::-1]
            sign = ">" if maker is maximum else "<"
            sign += "=" if np.any(own.numbers == other.numbers) else ""
            if own.expression == x and not np.isnan(terms[1].numbers).any():
                return self._compared(own, sign, other)
        return None

    def _compared(self, left: Term, sign: str, right: Term) -> Word:
        sides = left.expression, right.expression
        shape = np.broadcast_shapes(*map(shape_when_run, sides))
        return self._word((sign, *sides), Infix([sign], [*map(arranged, sides)]), shape, *sides)

    def _choice(self, terms: list[Term], numbers: Array) -> Expression:
        """A `where` that only guards against ties or rounding drops out. One with 0 is a mask."""
        test, chosen, other = terms
        maker, *sides = made_by(test.expression)
        tie = maker and maker.name == "equal" and not other.expression.is_number
        if self.deriving in (softmax, log_softmax) or (
            tie and chosen.expression != 0 and _is_negligible(numbers - other.numbers, numbers)
        ):
            return other.expression
        # The mask's 0 times a NaN would not be 0.
        plain = all(np.isfinite(each.numbers).all() for each in (chosen, other, *sides))
        if not (self.deriving and plain and test.dtype == bool):
            return None
        if other.expression == 0:
            return self._real(chosen) * self._real(test)
        if chosen.expression == 0 and maker and maker.sign in _OPPOSITE:
            opposite = self._compared(sides[0], _OPPOSITE[maker.sign], sides[1])
            return self._real(other) * self._real(Term(opposite, ~test.numbers))
        return None

    def _total(self, term: Term, settings: Settings, numbers: Array) -> Expression:
        """A sum. What is the same in all its terms comes out, as the 1/m of a mean does."""
        x, axes, shape = simplify(term.expression), settings["axis"], term.shape
        if not axes:
            return x

        def is_shared(factor: Expression) -> bool:
            """Whether it is constant along the axes, and lines up with the result as it is."""
            own = shape_when_run(factor)
            full = (1,) * (len(shape) - len(own)) + own
            lines_up = settings["keepdims"] or len(shape) - len(own) > max(axes)
            return lines_up and all(full[axis] == 1 for axis in axes)

        outside = sympy.Mul(*filter(is_shared, sympy.Mul.make_args(x)))
        if outside == x:
            count = np.size(term.numbers) // max(np.size(numbers), 1)
            return x * self.constants.counts.get(count, count)
        number, inside = (x / outside).as_content_primitive()
        outside *= number
        if isinstance(inside, Word) and inside.shape == shape and inside.numbers is not None:
            ones = np.allclose(np.sum(inside.numbers, axes), 1, rtol=ONE_HOT, atol=0)
            if ones:  # one-hot labels, or the place of a row's largest entry
                return outside
        if shape_when_run(inside) != shape:
            return None
        return outside * self._call(reduce_sum, [Term(inside, term.numbers)], settings, numbers)

    def _one_hot(self, terms: list[Term], settings: Settings) -> Expression:
        """The gradient of `P[np.arange(m), labels]`, as a multiple of the one-hot labels."""
        g, *index = terms
        shape, places = settings["shape"], [each.numbers for each in index]
        counts = [
            np.array_equal(np.ravel(at), range(n)) for at, n in zip(places, shape, strict=False)
        ]
        one_each = len(shape) == len(index) == 2 and g.shape[:1] == (shape[not counts[0]],)
        one_each &= g.shape[1:] in ((), (1,) * counts[0])
        if not (one_each and any(counts) and np.isfinite(g.numbers).all()):
            return None
        spread = {}
        for each in (each for each in g.expression.free_symbols if each.shape):
            # Where `onehot` is 1, `P[rows, labels]` is `P`. Elsewhere `P` must not divide by 0.
            maker, *parts = made_by(self.definitions.get(each, each))
            picked = maker is getitem and [p.expression for p in parts[1:]] == [
                i.expression for i in index
            ]
            if picked and parts[0].shape == shape and _is_regular(parts[0].numbers):
                spread[each] = parts[0].expression
            elif counts[0] and len(g.shape) == 1:
                column = Term(each, np.zeros(each.shape))
                spread[each] = self._computed(getitem, column, key=(slice(None), None)).expression
        labels = scatter.forward(np.ones(g.shape), *places, **settings)
        if (key := (scatter, shape, labels.tobytes())) not in self.words:
            name = claim("onehot", self.taken, False)
            self.onehots[name] = self._word(key, Name(name), shape, role="data").numbers = labels
        return self.words[key] * g.expression.xreplace(spread)

    def _real(self, term: Term) -> Expression:
        """A formula that is safe to subtract, as booleans and unsigned integers are not."""
        x = term.expression
        if term.dtype.kind not in "bu" or x.is_number:
            return x
        call, shape = Call("np.float64", [arranged(x)]), shape_when_run(x)
        if set(shape) == {1}:  # in older NumPy, np.float64 turns an array of one entry to a scalar
            call = Call("np.asarray", [arranged(x), Name("float")])
        found = self._word(
            (float, x), call, shape, x, role="mask" if term.dtype == bool else "call"
        )
        maker = made_by(x)[0]
        found.numbers = (
            term.numbers if maker and maker.name == "equal" else getattr(x, "numbers", None)
        )
        return found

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
            arranged(new if _same_shape(new, old) else old)
            for new, old in zip(map(simplify, operands), operands, strict=True)
        ]
        formula = syntax(op, shown, settings, np.ndim(values[0]))
        if (formula := formula or public_call(op, shown, settings, values, numbers)) is None:
            return self.follow(op, terms, settings, numbers)
        shape = np.shape(numbers)
        if op.elementwise:
            shape = np.broadcast_shapes(*map(shape_when_run, operands))
        found = self._word(key, formula, shape, *operands)
        found.made_by = op, *terms
        return found


def made_by(x: Expression) -> tuple[Any, ...]:
    """The operation of a call, and then its operands. Any other expression gives `(None,)`."""
    return x.made_by if isinstance(x, Word) else (None,)


def _name(shown: Formula, identifier: str | None, value: Operand, role: str = "name") -> Term:
    """A named value. With no `identifier`, its code is its numbers."""
    found = word(
        Alias(shown, Name(identifier) if identifier else value), np.shape(value), role=role
    )
    found.numbers = value if role == "data" else None
    return Term(found, as_numbers(value))


def _key(array: Array) -> Hashable:
    return np.shape(array), np.asarray(array).dtype, np.asarray(array).tobytes()


def _same_shape(x: Expression, y: Expression) -> bool:
    return shape_when_run(x) == shape_when_run(y)


def _is_regular(numbers: Array) -> bool:
    """Whether every entry is positive and finite, with a finite reciprocal."""
    return bool(np.all((numbers > 0) & np.isfinite(numbers + 1 / numbers)))


def _without_roots(x: Expression) -> Expression:
    """A product, with `u` for `sqrt(u)**2`."""
    squares = (each for each in sympy.Mul.make_args(x) if each.is_Pow and each.exp % 2 == 0)
    roots = [each for each in squares if made_by(each.base)[0] is sqrt]
    return x.xreplace({r: r.base.made_by[1].expression ** (r.exp // 2) for r in roots})


def _is_negligible(part: Array, beside: Array) -> bool:
    """Whether `part` is no more than rounding, beside the largest entry of `beside`."""
    tolerance = np.finfo(np.asarray(beside).dtype).eps ** NO_EFFECT
    return bool(np.all(np.abs(part) <= tolerance * np.max(np.abs(beside), initial=0)))
