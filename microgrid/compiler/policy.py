"""When to record again: the one policy that keeps a compiled function from being slower than `f`.

A program that fits saves time. Recording, building a kernel and trying a program in vain all spend
it. So each compiled function keeps a balance, and spends only what it has saved, plus a small share
of the time that plain calls take. Its first kernel is free.

The times are estimates in microseconds, from the sizes of the operations. No clock is read, so the
same calls always get the same programs, and a run repeats to the last bit.
"""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..transforms.trees import Tree

SHARE = 0.03  # of a plain call's time, that may go on trying to do better
ADVANCE = 30  # plain calls' time that may be spent before anything has been saved
OPENING = 7700.0  # the balance at first, which pays for a few recordings of even a tiny function
FREE_GUESSES = 4  # programs that may lie unused. Each beyond that makes the next one dearer
WORTH_TAPING = 500  # microseconds of a plain call. See `effects`
GROWTH = 8  # arguments this many times larger than any before are judged afresh


class State(enum.Enum):
    """What happens to a call that the last call's program does not fit."""

    RECORDING = "the other programs are tried, and then a new one is recorded"
    SAVING = "the other programs are tried, and then the function runs"
    RESTING = "the function runs, until the balance would pay for two recordings"


class Cost(NamedTuple):
    """The time of a plain call, of recording it as NumPy, and of recording and fusing it."""

    plain: float
    recording: float
    fusing: float

    @staticmethod
    def of(sizes: Collection[int]) -> Cost:
        """For operations with so many entries in their largest arrays."""
        count = len(sizes)
        plain = 30 + sum(map(_plain_time, sizes))
        # A long recording repeats a few formulas, and each is built only once.
        return Cost(plain, 1400 + 80 * count, 30_000 + 3000 * min(count, 60) + 30 * count)


def _plain_time(size: int) -> float:
    """Of one operation. An array that does not stay in the cache is slower for each entry."""
    return 1 if size == 1 else 3.5 + size / (1500 if size < 100_000 else 500)


class Policy:
    """The balance of one compiled function. A race between threads can only misjudge it."""

    def __init__(self) -> None:
        self.balance = OPENING
        self.cost = Cost.of(())  # of the latest call that was recorded or taped
        self._state = State.RECORDING
        self._advance = 0.0
        self._largest = 0  # the most entries that the arguments have had
        self._recorded = False
        self.has_kernel = False  # whether the free one has been built

    def state(self, args: Tree) -> State:
        """The state in which to take a call with these arguments."""
        size = sum([each.size for each in args if type(each) is np.ndarray])
        if size > GROWTH * self._largest:
            self._largest, self.balance = size, max(self.balance, 2 * self.cost.recording)
        if self.balance >= self.cost.recording * (2 if self._state is State.RESTING else 1):
            self._state = State.RECORDING
            # However much was saved long ago, it excuses only one more build.
            self.balance = min(self.balance, self._advance + self.cost.fusing)
        elif self._state is not State.RESTING:
            self._state = State.SAVING if self.balance > -self.cost.recording else State.RESTING
        return self._state

    def expect(self, cost: Cost) -> None:
        """Take this as the cost of calls from now on."""
        more = max(ADVANCE * cost.plain - self._advance, 0)
        self.cost, self.balance, self._advance = cost, self.balance + more, self._advance + more

    def ran_plainly(self) -> None:
        """Note a call in which the function itself ran."""
        self.balance += SHARE * self.cost.plain

    def records(self, unused: int) -> bool:
        """Whether to record. `unused` programs have served only the call that made them."""
        # Where recordings keep going stale, this leaves enough for a tape, which may do better.
        price = self.cost.recording * _markup(unused)
        return self.cost.plain < WORTH_TAPING or self.balance >= price

    def fuses(self, cost: Cost, unused: int) -> bool:
        """Whether there is the time to build kernels for a recording."""
        self.expect(cost)
        affords = cost.fusing * _markup(unused) <= self.balance
        return affords or not self._recorded or cost.fusing < cost.recording

    def recorded(self, cost: Cost, fused: bool, unused: int, free: bool) -> None:
        """Pay for a recording, unless it is `free` or the first of its kind."""
        first = not self.has_kernel if fused else not self._recorded
        if not (first or free):
            self.balance -= (cost.fusing if fused else cost.recording) * _markup(unused)
        self._recorded, self.has_kernel = True, self.has_kernel or fused


def _markup(unused: int) -> int:
    return max(1, unused - FREE_GUESSES)
