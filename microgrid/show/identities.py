"""Identities that turn what a derivative rule computes into what a textbook writes.

Each gives a formula that has the same numbers at the point at hand, or else None.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import sympy

from ..graph.operation import Array, Operation, Params, Shape, div, mul, sub
from ..ops.elementwise import choose, maximum, minimum, power, sqrt
from ..ops.exponential import tanh_slope
from ..ops.indexing import getitem, scatter
from ..ops.linalg import norm
from ..ops.products import matmul
from ..ops.reducing import log_softmax, reduce_sum, softmax
from ..ops.shape import cast, reshape, transpose
from ..ops.statistics import std, var
from .algebra import Expression, Word, arranged, made_by, shape_when_run, simplify
from .formulas import is_matrix_transpose
from .interpreter import ARITHMETIC, Term
from .outline import claim
from .printer import Call, Infix, Name

if TYPE_CHECKING:
    from .symbolic import Symbolic

LARGEST_POWER = 100  # a larger exponent stays out of the algebra, which would multiply it out
ONE_HOT = 1e-14  # labels that sum to 1 do so to within a few roundings
# A term has no effect if it is below eps to this power, relative to the largest entry beside it.
# That is 4e-10 in float64: above accumulated rounding, and below what is shown.
NO_EFFECT = 0.6
_OPPOSITE = {"<=": ">", "<": ">=", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def by_identity(
    level: Symbolic, op: Operation, terms: list[Term], params: Params, numbers: Array
) -> Expression:
    """The result, where an identity gives it without a new call. Otherwise None."""
    x, y = terms[0].expression, terms[-1].expression
    kind = np.asarray(numbers).dtype.kind
    again = op is sub and level.deriving and x.is_Add and y.free_symbols
    if again and terms[0].shape == numbers.shape and is_negligible(terms[1].numbers, numbers):
        return x  # the rule of np.var takes the mean off twice, to mend rounding
    if op is sub and level.deriving is softmax:
        return sympy.factor_terms(x - y)  # A*(dA - np.sum(A*dA))
    if op is div and level.deriving in (var, std) and y.is_Integer:
        return x / level.constants.count(int(y))
    if op is mul and level.deriving is matmul and numbers.ndim == 2:
        return _outer(level, terms, numbers.shape) or level.real(terms[0]) * level.real(terms[1])
    if op in ARITHMETIC and kind in "fi":
        return _without_roots(ARITHMETIC[op](*map(level.real, terms)))
    if op is cast and kind == "f":
        return level.real(terms[0])
    if op is tanh_slope:
        return 1 - x**2
    if op is power and y.is_Integer and abs(y) < LARGEST_POWER and not x.is_number:
        return level.real(terms[0]) ** y
    if op is choose and kind == "f":
        return _choice(level, terms, numbers)
    if kind == "b" and level.deriving:
        return _test(level, op, terms, numbers)
    if op in (reshape, transpose, getitem) and not shape_when_run(x) and kind == "f":
        return x  # all its entries are equal
    if op is reshape and made_by(x)[0] is reshape and x.made_by[1].shape == numbers.shape:
        return x.made_by[1].expression
    if op is reshape and level.deriving in (reduce_sum, reshape):
        # Broadcasting puts back the leading axes that a sum took away.
        padded = (1,) * (numbers.ndim - len(terms[0].shape)) + terms[0].shape
        return x if padded == numbers.shape else None
    if op is reduce_sum:
        return _total(level, terms[0], params, numbers)
    if op is scatter and set(map(repr, params["key"])) <= {repr(slice(None)), "None"}:
        return level.computed(reshape, terms[0], shape=params["shape"]).expression
    if op is scatter:
        return _one_hot(level, terms, params)
    scales = [_scalar_factor(term.expression) for term in terms if op in (matmul, transpose)]
    if any(scale != 1 for scale in scales):  # (dS/k) @ K is (dS @ K)/k
        rest = (Term(t.expression / k, t.numbers) for t, k in zip(terms, scales, strict=True))
        return sympy.Mul(*scales) * level.computed(op, *rest, **params).expression
    if op is matmul and level.deriving and [len(term.shape) for term in terms] == [1, 2]:
        turned = level.computed(transpose, terms[1], axes=(1, 0))
        return level.computed(matmul, turned, terms[0]).expression  # g @ X is X.T @ g
    is_whole = shape_when_run(x) == terms[0].shape
    if op is transpose and is_matrix_transpose(params["axes"]) and is_whole:
        # (A.T).T is A, and (A @ B).T is B.T @ A.T.
        maker, *operands = made_by(x)
        if maker is transpose and x.params == params:
            return operands[0].expression
        if maker is matmul and all(len(each.shape) == numbers.ndim for each in operands):
            left, right = (level.computed(op, each, **params) for each in operands)
            return level.computed(matmul, right, left).expression
    return None


def _scalar_factor(x: Expression) -> Expression:
    """The scalars in a product with an array."""
    scalars = (each for each in sympy.Mul.make_args(x) if not shape_when_run(each))
    return sympy.Mul(*scalars) if shape_when_run(x) else sympy.S.One


def _outer(level: Symbolic, terms: list[Term], shape: Shape) -> Expression:
    """`g[:, None] * x`, the gradient of a matrix that met a vector, as an outer product."""
    terms = sorted(terms, key=lambda term: term.shape != (shape[0], 1))  # the column is first
    makers = [made_by(t.expression) if len(t.shape) > 1 else (getitem, t) for t in terms]
    if any(maker[0] is not getitem or len(maker[1].shape) != 1 for maker in makers):
        return None
    sides = [level.whole(maker[1]) for maker in makers]
    return level.word(("outer", *sides), Call("np.outer", [*map(arranged, sides)]), shape, *sides)


def _test(level: Symbolic, op: Operation, terms: list[Term], numbers: Array) -> Expression:
    """A rule's test, as a person would put it."""
    x, y = terms[0].expression, terms[-1].expression
    # Some rules test for NaN. Where there is none, the test and what it guards drop out.
    never = level.literal(np.False_).expression
    if op.name == "not_equal" and x == y and not np.any(numbers):
        return never
    if op.name == "bitwise_or" and y == never:
        return x
    if op.name == "bitwise_and" and never in (x, y):
        return never
    # `Z == maximum(Z, 0)` is `Z > 0`, or `Z >= 0` where they tie.
    maker, *pair = made_by(level.definitions.get(y, y))
    if op.name == "equal" and maker in (maximum, minimum):
        own, other = pair if pair[0].expression == x else pair[::-1]
        sign = ">" if maker is maximum else "<"
        sign += "=" if np.any(own.numbers == other.numbers) else ""
        if own.expression == x and not np.isnan(terms[1].numbers).any():
            return _compared(level, own, sign, other)
    return None


def _compared(level: Symbolic, left: Term, sign: str, right: Term) -> Word:
    sides = left.expression, right.expression
    shape = np.broadcast_shapes(*map(shape_when_run, sides))
    return level.word((sign, *sides), Infix([sign], [*map(arranged, sides)]), shape, *sides)


def _choice(level: Symbolic, terms: list[Term], numbers: Array) -> Expression:
    """A `where` that only guards against ties or rounding drops out. One with 0 is a mask."""
    test, chosen, other = terms
    maker, *sides = made_by(test.expression)
    tie = maker and maker.name == "equal" and not other.expression.is_number
    is_guard = tie and chosen.expression != 0 and is_negligible(numbers - other.numbers, numbers)
    is_guard = is_guard or (level.deriving in (std, norm) and not test.numbers.any())
    is_idle = chosen.expression == other.expression
    if is_guard or is_idle or level.deriving in (softmax, log_softmax):
        return other.expression
    # The mask's 0 times a NaN would not be 0.
    plain = all(np.isfinite(each.numbers).all() for each in (chosen, other, *sides))
    if not (level.deriving and plain and test.dtype == bool):
        return None
    if other.expression == 0:
        return level.real(chosen) * level.real(test)
    if chosen.expression == 0 and maker and maker.sign in _OPPOSITE:
        opposite = _compared(level, sides[0], _OPPOSITE[maker.sign], sides[1])
        return level.real(other) * level.real(Term(opposite, ~test.numbers))
    return None


def _total(level: Symbolic, term: Term, params: Params, numbers: Array) -> Expression:
    """A sum. What is the same in all its terms comes out, as the 1/m of a mean does."""
    x, axes, shape = simplify(term.expression), params["axis"], term.shape
    if not axes:
        return x

    def is_shared(factor: Expression) -> bool:
        """Whether it is constant along the axes, and lines up with the result as it is."""
        own = shape_when_run(factor)
        full = (1,) * (len(shape) - len(own)) + own
        lines_up = params["keepdims"] or len(shape) - len(own) > max(axes)
        return lines_up and all(full[axis] == 1 for axis in axes)

    outside = sympy.Mul(*filter(is_shared, sympy.Mul.make_args(x)))
    if outside == x:
        count = np.size(term.numbers) // max(np.size(numbers), 1)
        return x * level.constants.count(count)
    number, inside = (x / outside).as_content_primitive()
    outside *= number
    if isinstance(inside, Word) and inside.shape == shape and inside.numbers is not None:
        ones = np.allclose(np.sum(inside.numbers, axes), 1, rtol=ONE_HOT, atol=0)
        if ones:  # one-hot labels, or the place of a row's largest entry
            return outside
    if shape_when_run(inside) != shape:
        return None
    if level.deriving in (var, std) and len(axes) == len(shape):  # as np.mean(x) has it
        params, numbers = {**params, "keepdims": False}, numbers.reshape(())
    return outside * level.call(reduce_sum, [Term(inside, term.numbers)], params, numbers)


def _one_hot(level: Symbolic, terms: list[Term], params: Params) -> Expression:
    """The gradient of `P[np.arange(m), labels]`, as a multiple of the one-hot labels."""
    g, *index = terms
    if not len(params["shape"]) == len(index) == 2:
        return None
    shape, places = params["shape"], [each.numbers for each in index]
    counts = [np.array_equal(np.ravel(at), range(n)) for at, n in zip(places, shape, strict=False)]
    one_each = g.shape[:1] == (shape[not counts[0]],) and g.shape[1:] in ((), (1,) * counts[0])
    if not (one_each and any(counts) and np.isfinite(g.numbers).all()):
        return None
    spread, indices = {}, [each.expression for each in index]
    for each in (each for each in g.expression.free_symbols if each.shape):
        # Where `onehot` is 1, `P[rows, labels]` is `P`. Elsewhere `P` must not divide by 0.
        maker, *parts = made_by(level.definitions.get(each, each))
        picked = maker is getitem and [part.expression for part in parts[1:]] == indices
        if picked and parts[0].shape == shape and _is_regular(parts[0].numbers):
            spread[each] = parts[0].expression
        elif counts[0] and len(g.shape) == 1:
            column = Term(each, np.zeros(each.shape))
            spread[each] = level.computed(getitem, column, key=(slice(None), None)).expression
    labels = scatter.forward(np.ones(g.shape), *places, **params)
    if (key := (scatter, shape, labels.tobytes())) not in level.words:
        name = claim("onehot", level.constants.taken, False)
        level.onehots[name] = level.word(key, Name(name), shape, role="data").numbers = labels
    return level.words[key] * g.expression.xreplace(spread)


def _is_regular(numbers: Array) -> bool:
    """Whether every entry is positive and finite, with a finite reciprocal."""
    return bool(np.all((numbers > 0) & np.isfinite(numbers + 1 / numbers)))


def _without_roots(x: Expression) -> Expression:
    """A product, with `u` for `sqrt(u)**2`."""
    squares = (each for each in sympy.Mul.make_args(x) if each.is_Pow and each.exp % 2 == 0)
    roots = [each for each in squares if made_by(each.base)[0] is sqrt]
    return x.xreplace({r: r.base.made_by[1].expression ** (r.exp // 2) for r in roots})


def is_negligible(part: Array, beside: Array) -> bool:
    """Whether `part` is no more than rounding, beside the largest entry of `beside`."""
    tolerance = np.finfo(np.asarray(beside).dtype).eps ** NO_EFFECT
    return bool(np.all(np.abs(part) <= tolerance * np.max(np.abs(beside), initial=0)))
