"""`np.einsum`, as diagonals, sums and products of two arrays at a time."""

from __future__ import annotations

import math
import operator
import string
from typing import Any

import numpy as np

from ..arrays.dispatch import implements
from ..arrays.operands import as_array
from ..arrays.writes import view
from ..graph.operation import Array, mul
from .products import matmul, tensordot
from .reducing import reduce_sum
from .shape import moved, shaped, typed

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of a sublist's numbers
Term = tuple[Any, str]  # an array, and a letter for each of its axes


@implements(np.einsum, view=True)
def einsum(*arguments: Any, optimize: Any = False, dtype: Any = None) -> Array:
    subscripts, *arrays = arguments if isinstance(arguments[0], str) else _spelt(arguments)
    arrays = [as_array(each, "np.einsum") for each in arrays]
    # NumPy checks the call, on arrays that take no memory and no time.
    np.einsum(subscripts, *(np.zeros((0,) * x.ndim, x.dtype) for x in arrays), dtype=dtype)
    inputs, output = _parse(subscripts, [x.ndim for x in arrays])
    sizes: dict[str, int] = {}
    for x, letters in zip(arrays, inputs, strict=True):
        own = dict(zip(letters, x.shape, strict=True))
        for letter, size in zip(letters, x.shape, strict=True):
            known = sizes.get(letter, 1)
            if size != own[letter] or (size != known and 1 not in (size, known)):
                raise ValueError(f"the axes that share an index in {subscripts!r} differ in length")
            sizes[letter] = known if size == 1 else size

    if len(arrays) == 1 and set(inputs[0]) == set(output) and dtype is None:
        return view(
            arrays[0],
            lambda x: (
                np.einsum(subscripts, x)
                if type(x) is np.ndarray
                else _arranged(_distinct((x, inputs[0]), sizes), output)
            ),
        )
    dtype = np.dtype(dtype or np.result_type(*(x.dtype for x in arrays)))
    terms = [
        _distinct((typed(x, dtype), letters), sizes)
        for x, letters in zip(arrays, inputs, strict=True)
    ]
    for step in _order(terms, output, optimize):
        first, *rest = (terms.pop(at) for at in sorted(step, reverse=True))
        while rest:
            second = rest.pop()
            needed = output + "".join(letters for _, letters in terms + rest)
            first = _contract(second, first, needed)
        terms.append(first)
    return typed(_arranged(_sum_unless(terms[0], output), output), dtype)


def _spelt(arguments: tuple[Any, ...]) -> list[Array]:
    """A call with sublists, as one with text."""

    def spell(sublist: Any) -> str:
        if any(each is not ... and not 0 <= each < len(LETTERS) for each in sublist):
            raise ValueError(f"a subscript must be from 0 to {len(LETTERS) - 1}")
        return "".join("..." if each is ... else LETTERS[operator.index(each)] for each in sublist)

    output = f"->{spell(arguments[-1])}" if len(arguments) % 2 else ""
    return [",".join(map(spell, arguments[1::2])) + output, *arguments[:-1:2]]


def _parse(subscripts: str, ndims: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters for an ellipsis."""
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = given.split(",")
    hidden = [n - len(each.replace("...", "")) for n, each in zip(ndims, inputs, strict=True)]
    spare = "".join(letter for letter in LETTERS if letter not in given)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(letter for letter in LETTERS if given.count(letter) == 1)
    pairs = zip(inputs, hidden, strict=True)
    inputs = [each.replace("...", spare[len(spare) - count :]) for each, count in pairs]
    return inputs, output.replace("...", spare)


def _order(terms: list[Term], output: str, optimize: Any) -> list[Array]:
    """Which terms to multiply at each step."""
    if len(terms) < 3:
        return [range(len(terms))]
    subscripts = ",".join(letters for _, letters in terms) + "->" + output
    blanks = [np.broadcast_to(0.0, x.shape) for x, _ in terms]
    search = ("greedy", 2**62) if optimize in (False, True, "greedy") else optimize
    return np.einsum_path(subscripts, *blanks, optimize=search)[0][1:]


def _distinct(term: Term, sizes: dict[str, int]) -> Term:
    """Take diagonals, and drop the axes of length 1 that are broadcast."""
    x, letters = term
    own = dict(zip(letters, x.shape, strict=True))
    if len(own) < len(letters):
        grid = dict(zip(own, np.indices(tuple(own.values()), sparse=True), strict=True))
        x = x[tuple(grid[letter] for letter in letters)]
    letters = "".join(letter for letter in own if own[letter] == sizes[letter])
    return shaped(x, [sizes[letter] for letter in letters]), letters


def _arranged(term: Term, order: str) -> Array:
    x, letters = term
    return moved(x, [letters.index(each) for each in order if each in letters], range(x.ndim))


def _sum_unless(term: Term, needed: str) -> Term:
    x, letters = term
    axis = tuple(at for at, letter in enumerate(letters) if letter not in needed)
    kept = "".join(letter for letter in letters if letter in needed)
    return reduce_sum(x, axis=axis, keepdims=False) if axis else x, kept


def _contract(left: Term, right: Term, needed: str) -> Term:
    """The product of two terms, summed over the letters that are not `needed` later."""
    left, right = _sum_unless(left, needed + right[1]), _sum_unless(right, needed + left[1])
    (a, of_a), (b, of_b) = left, right
    sizes = dict(zip(of_a + of_b, a.shape + b.shape, strict=True))
    batch = "".join(letter for letter in of_a if letter in of_b and letter in needed)
    over = "".join(letter for letter in of_a if letter not in needed)
    rows = "".join(letter for letter in of_a if letter not in of_b)
    columns = "".join(letter for letter in of_b if letter not in of_a)
    kept = batch + rows + columns
    if over and not batch and (rows or columns):
        axes = [[letters.index(letter) for letter in over] for letters in (of_a, of_b)]
        return tensordot(a, b, axes), kept
    if over and rows and columns:
        a, b = (
            shaped(
                _arranged(term, "".join(groups)),
                [math.prod(sizes[letter] for letter in group) for group in groups],
            )
            for term, groups in ((left, (batch, rows, over)), (right, (batch, over, columns)))
        )
        return shaped(matmul(a, b), [sizes[letter] for letter in kept]), kept
    every = "".join(dict.fromkeys(of_a + of_b if len(of_a) >= len(of_b) else of_b + of_a))
    a, b = (
        shaped(_arranged(term, every), [sizes[each] if each in term[1] else 1 for each in every])
        for term in (left, right)
    )
    return _sum_unless((mul(a, b), every), needed)
