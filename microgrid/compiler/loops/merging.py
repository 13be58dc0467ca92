"""Superinstructions: rows of scalars that often follow each other share one function.

On scalars, jumping to a row and passing numbers through memory cost more than the arithmetic. So
the commonest pair of neighbours becomes a new instruction, again and again, as in byte-pair
encoding. The rows `1 2 3 1 2 3 1 2` become `4 3 4 3 4`, where 4 is (1, 2), and then `5 5 4`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .table import Instruction

MOST_MERGES = 48
FEWEST_REPEATS = 100  # of a pair. Fewer would not repay the time to build it
SMALL = 4  # entries. An instruction on larger arrays takes much longer than its jump
LONGEST = 64  # operations in a superinstruction


class Group(NamedTuple):
    """Instructions whose rows follow each other. Their words are counted from the first row's."""

    instructions: list[Instruction]
    forwarded: dict[int, int]  # for a scalar that is in a register, the word that put it there


def merge(
    words: np.ndarray, starts: np.ndarray, groups: list[list[Instruction]]
) -> dict[int, Group]:
    """Give the first row of each merged run a new number, and return the groups that are in use.

    At first, `groups` has each number's instruction, or none if that has no machine code.
    """
    size = np.full(len(groups) + MOST_MERGES, LONGEST)
    for number, group in enumerate(groups):
        if group and _entries(group[0]) <= SMALL:
            size[number] = 1 + group[0].formula.length
    while len(groups) < len(size):
        left, right = words[starts[:-1]].astype(int), words[starts[1:]].astype(int)
        apart = (left != right) | (np.arange(len(left)) % 2 == 0)  # in `1 1 1`, pairs would overlap
        pairs = np.where(apart & (size[left] + size[right] <= LONGEST), left * len(size) + right, 0)
        (places,) = np.nonzero(pairs == 1 + np.bincount(pairs, minlength=2)[1:].argmax())
        if len(places) < FEWEST_REPEATS:
            break
        first, second = left[places[0]], right[places[0]]
        words[starts[places]], size[len(groups)] = len(groups), size[first] + size[second]
        groups, starts = [*groups, groups[first] + groups[second]], np.delete(starts, places + 1)
    numbers = words[starts]
    return {
        number: Group(groups[number], _forwarded(groups[number], words, starts[numbers == number]))
        for number in sorted(set(numbers.tolist()))
        if groups[number]
    }


def _entries(instruction: Instruction) -> int:
    """The most in any of its arrays, or 0 if it has only scalars."""
    target, formula = instruction[:2]
    shapes = [each.spec.shape for each in (target, formula, *formula.parts)]
    return max(map(math.prod, filter(None, shapes)), default=0)


def _forwarded(group: list[Instruction], words: np.ndarray, starts: np.ndarray) -> dict[int, int]:
    """Reads of an address that was just read or written, in every one of the runs at `starts`."""
    found: dict[int, int] = {}
    earlier: list[tuple[int, bool]] = []  # each word, and whether it is a target
    row = 0
    for instruction in group if len(group) > 1 else ():
        end = row + 2 + instruction.formula.arrays
        if _entries(instruction):  # it may write over any of them
            earlier, row = [], end
            continue
        for read in range(row + 2, end):
            for word, is_target in reversed(earlier):
                same = words[starts + word] == words[starts + read]
                if same.all():
                    found[read] = found.get(word, word)
                if same.all() or (is_target and same.any()):  # some runs have a newer number there
                    break
            earlier.append((read, False))
        earlier.append((row + 1, True))
        row = end
    return found
