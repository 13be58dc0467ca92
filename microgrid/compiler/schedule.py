"""Fusion: map over the examples, then sum.

Statements that line up along one axis share a sweep, which takes that axis a block at a time, so
what passes between them stays in cache and the data is read once. Within a sweep, statements on the
same entries share a loop nest, and what passes between them stays in registers. The example axis is
whichever moves the least memory.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from .statements import PRODUCT, Buffer, Index, Ref, Statement

# (earlier statement, whether the later one may share its level)
Links = Callable[[Statement], Iterator[tuple[Statement, bool]]]
Kind = TypeVar("Kind", bound=Hashable)  # statements of one kind can share their loops
Groups = dict[tuple[int, Kind], list[Statement]]  # by level and kind
SWEPT = Index(0)
WIDEST = 32 << 10  # bytes in an example. A block of wider ones does not stay in cache


@dataclass(eq=False)
class Sweep:
    """Loop nests that run one after another on each block. Scalar code has a length of 0."""

    length: int
    over_examples: bool
    nests: list[list[Statement]]

    @property
    def statements(self) -> list[Statement]:
        """All of them, in order."""
        return [statement for nest in self.nests for statement in nest]

    @property
    def divisible(self) -> bool:
        """Whether threads can share it. Those adding into `dx[1:]` and `dx[:-1]` would collide."""
        places: dict[Buffer, set[Hashable]] = defaultdict(set)
        for each in self.statements:
            if each.fold:
                index = enumerate(place(each, each.target))
                places[each.target.buffer].add(tuple(at for at in index if at[1].loop == 0))
        return all(len(found) == 1 for found in places.values())


def placed(statement: Statement, ref: Ref) -> Ref:
    """`ref`, with loops numbered in the statement's order: 0 is the swept one."""
    axes = [
        Index(statement.order.index(loop), start, step)
        if loop is not None
        else Index(None, start, step, lookup and placed(statement, lookup))
        for loop, start, step, lookup in ref.axes
    ]
    return Ref(ref.buffer, tuple(axes))


def place(statement: Statement, ref: Ref) -> tuple[Index, ...]:
    """The index of `ref`, with loops numbered in that way."""
    return placed(statement, ref).axes


def lengths(statement: Statement) -> tuple[int, ...]:
    """The lengths of its loops, the swept one first."""
    return tuple(statement.loops[loop] for loop in statement.order)


def is_shared(statement: Statement) -> bool:
    """Whether different blocks accumulate into the same entries of its target."""
    swept = any(part.loop == 0 for part in place(statement, statement.target))
    return statement.fold is not None and not swept


def is_product(statement: Statement) -> bool:
    """Whether it is a product with a matrix in it, which the native `product` can do."""
    left, right = statement.reads[0].buffer, statement.reads[-1].buffer
    arrays = left.dtype == right.dtype and left.dtype.kind == "f" and min(left.size, right.size) > 1
    summed = statement.formula == PRODUCT and statement.fold == "sum"
    return arrays and summed and len(statement.order) > 1


def is_near(length: int, examples: int) -> bool:
    """Whether a length is the number of examples, or that of a slice such as `x[1:]`."""
    return length > 1 and abs(length - examples) <= 2


def _writers(ref: Ref) -> list[Statement]:
    buffer = ref.buffer.owner
    return buffer.writers[-1:] if buffer.ordered else buffer.writers


def _lines_up(reader: Statement, ref: Ref) -> bool:
    """Whether each block of `reader` needs only what the same block wrote to `ref`."""
    buffer, length = ref.buffer, lengths(reader)[:1]
    if buffer.parent or (len(buffer.writers) > 1 and not all(each.fold for each in buffer.writers)):
        return False
    return any(
        part == SWEPT
        and (buffer.shape[axis],) == length
        and all(fills(each, axis) for each in buffer.writers)
        for axis, part in enumerate(place(reader, ref))
    )


def fills(writer: Statement, axis: int) -> bool:
    """Whether its swept loop runs along all of an axis of its target."""
    whole = lengths(writer)[:1] == (writer.target.buffer.shape[axis],)
    return whole and place(writer, writer.target)[axis] == SWEPT


def schedule(statements: list[Statement]) -> list[Sweep]:
    """The sweeps, in the order they run."""
    largest = max(statements, key=lambda statement: math.prod(statement.loops))
    candidates = sorted({length for length in largest.loops if length > 1}, reverse=True) or [0]
    examples = min(candidates, key=lambda length: _traffic(sweeps_over(statements, length)))
    return [
        Sweep(length, is_near(length, examples), _nests(group) if length else [group])
        for length, group in sweeps_over(statements, examples)
    ]


def sweeps_over(statements: list[Statement], examples: int) -> list[tuple[int, list[Statement]]]:
    """The length and the statements of each sweep, with this many examples."""
    for statement in statements:
        _choose_order(statement, examples)
    previous = _previous_writers(statements)

    def links(statement: Statement) -> Iterator[tuple[Statement, bool]]:
        # Scalar code runs first in its level, so anything on that level may follow it.
        for ref in statement.inputs():
            for writer in _writers(ref):
                yield writer, not writer.order or _lines_up(statement, ref)
        if earlier := previous.get(statement):
            sums = all(each.fold and each.order for each in (earlier, statement))  # in any order
            yield earlier, sums or not earlier.order

    groups = _grouped(statements, links, lambda statement: (*lengths(statement), 0)[0])
    return _in_order(groups)


def _previous_writers(statements: list[Statement]) -> dict[Statement, Statement]:
    previous, last = {}, dict[Buffer, Statement]()
    for statement in statements:
        buffer = statement.target.buffer
        if buffer.ordered and buffer in last:
            previous[statement] = last[buffer]
        last[buffer] = statement
    return previous


def _in_order(groups: Groups[Kind]) -> list[tuple[Kind, list[Statement]]]:
    """By level, with scalar code first, and otherwise in the order of the program."""
    keys = sorted(groups, key=lambda key: (key[0], key[1] != 0))
    return [(key[1], groups[key]) for key in keys]


def _choose_order(statement: Statement, examples: int) -> None:
    long = [loop for loop, length in enumerate(statement.loops) if length > 1]
    best = examples if examples in statement.loops else max(statement.loops, default=0)
    choices = [(loop, *(each for each in long if each != loop)) for loop in long]
    choices = [order for order in choices if statement.loops[order[0]] == best] or [()]

    def merit(order: tuple[int, ...]) -> tuple[int, bool]:
        statement.order = order
        fused = [_lines_up(statement, ref) for ref in statement.inputs() if _writers(ref)]
        return sum(fused), not is_shared(statement)

    statement.order = max(choices, key=merit) if len(choices) > 1 else choices[0]


def _nests(statements: list[Statement]) -> list[list[Statement]]:
    inside = set(statements)
    previous = _previous_writers(statements)

    def kind(statement: Statement) -> Hashable:
        """A matrix product has its own nest, as has a lookup of less than a row at a time."""
        refs = (statement.target, *statement.reads)
        lookups = [each for ref in refs for each in ref.with_lookups()[1:]]
        inner = {part.loop for each in lookups for part in place(statement, each)} - {0, None}
        rows = not inner and math.prod(lengths(statement)[1:]) >= 4
        return statement if is_product(statement) or (lookups and not rows) else lengths(statement)

    def links(statement: Statement) -> Iterator[tuple[Statement, bool]]:
        for ref in statement.inputs():
            for writer in inside.intersection(_writers(ref)):
                same = place(writer, writer.target) == place(statement, ref)
                yield writer, same and writer.fold is None and kind(writer) == kind(statement)
        if earlier := previous.get(statement):  # a load that overlaps the last store would stall
            yield earlier, place(earlier, earlier.target) == place(statement, statement.target)

    return [nest for _, nest in _in_order(_grouped(statements, links, kind))]


def _grouped(
    statements: list[Statement], links: Links, kind: Callable[[Statement], Kind]
) -> Groups[Kind]:
    """Statements by level and kind. Each runs as early as it can, with one exception.

    One that shares its level with none of its inputs, such as `1 - Y`, waits for its users.
    What only leads to a check is no such user: it runs wherever its inputs do.
    """
    needs = {statement: list(links(statement)) for statement in statements}
    users = defaultdict(list)
    level: dict[Statement, int] = {}

    def earliest(statement: Statement) -> int:
        return max((level[writer] + (not shares) for writer, shares in needs[statement]), default=0)

    for statement in statements:
        level[statement] = earliest(statement)
        for writer, shares in needs[statement]:
            users[writer].append((statement, shares))
    latest, checks = dict(level), set()
    for statement in reversed(statements):
        waiting = [(user, shares) for user, shares in users[statement] if user not in checks]
        is_checked = users[statement] and not waiting and not statement.target.buffer.external
        if statement.fold == "or" or is_checked:
            checks.add(statement)
        elif statement.order and any(shares for _, shares in waiting):
            latest[statement] = min(latest[user] - (not shares) for user, shares in waiting)
    groups = defaultdict(list)
    for statement in statements:
        first = earliest(statement)
        held = any(
            shares and each.order and level[each] == first for each, shares in needs[statement]
        )
        level[statement] = first if held else max(first, latest[statement])
        groups[level[statement], kind(statement)].append(statement)
    return groups


def _traffic(sweeps: list[tuple[int, list[Statement]]]) -> int:
    """Roughly how many entries go to and from memory."""
    total = 0
    for length, statements in sweeps:
        made = {statement.target.buffer for statement in statements}
        read = Counter(ref.buffer for statement in statements for ref in statement.inputs())
        for buffer in read:
            wide = buffer.size * buffer.dtype.itemsize > WIDEST * length
            if buffer in made:  # it stays in cache, unless it is wide
                total += 2 * buffer.size * wide
                continue
            # Wide data is read again for each use. That is slow where a block is many short runs.
            in_runs = (length, 1) in zip(buffer.shape, buffer.strides or (), strict=False)
            times = read[buffer] if wide and in_runs else 1
            total += buffer.size * (times + bool(buffer.writers))
        total += sum(4 * each.target.buffer.size for each in statements if is_shared(each))
    return total
