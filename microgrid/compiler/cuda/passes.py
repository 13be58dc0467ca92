"""Which statements share a pass over the examples, and what each thread holds meanwhile.

A block of threads is a table. Each of its *lanes* takes one example at a time, and the *rows* of a
lane share out that example's features. With 784 features there are 32 lanes of 16 rows, and each
thread keeps 49 entries of `X` and 49 of `dw` in its registers. With 20 there is one row.

A statement writes its target in one of three ways:

- to *entries* in registers, if each example has its own, as in `z[i]`. Later statements of the pass
  read them there, and they reach memory only if something else needs them;
- to a *total* in registers, if all examples add into it, as in `dw[j]`. When the pass ends these
  are joined in float64, across the block and then across the blocks, always in the same order;
- straight to memory, as the pieces of a concatenation do.

A statement that cannot find what it reads in its own thread begins a new pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...graph.forms import FLOAT64
from ..kernels import Declined
from ..schedule import is_shared, lengths, sweeps_over
from ..statements import Buffer, Index, Ref, Statement, c_strides

THREADS = 256  # in a block. With no more than this, a thread may use all 255 registers
WARP = 32  # threads that can exchange values with no barrier
PER_THREAD = 64  # entries of an array. The data and its gradient then take half of the registers
PER_THREAD_IF_DOUBLED = 50  # in a block of twice the threads, which have 128 registers each
FEWEST_LANES = 8  # memory is read in pieces of 32 bytes, which hold this many examples in float32
WIDEST = PER_THREAD * THREADS // FEWEST_LANES  # entries for one example
LARGEST_PRIVATE = 256  # entries in a thread's array. Beyond the registers it is in slower memory
MOST_TURNS = 128  # examples that one thread adds up in float32, as in NumPy's pairwise sum
ENOUGH_BLOCKS = 1024  # to fill a large card several times over. Each has its totals to join
ONE_BLOCK_BELOW = 1 << 15  # entries. One block is through them in about the time of a launch


@dataclass
class Private:
    """A thread's own part of a buffer."""

    swept: int | None  # the axis along the examples, of which it holds one place
    split: int | None  # the axis that the rows share out
    shape: tuple[int, ...]
    is_total: bool


class Pass:
    """Statements that run one after another on each example. Scalar code has one example."""

    def __init__(self, length: int, rows: int, width: int, rows_first: bool, threads: int) -> None:
        self.length, self.rows, self.width = length, rows, width
        self.threads, self.lanes = threads, threads // rows
        # The row is some bits of the thread's number, from this one up. Neighbours in a warp should
        # read neighbours in memory, and rows within one warp need no barrier.
        in_warp = WARP // rows >= FEWEST_LANES
        self.row_bit = 1 if rows_first else WARP // rows if in_warp else self.lanes
        self.statements: list[Statement] = []
        self.private: dict[Buffer, Private] = {}
        self.partials: dict[Buffer, Buffer] = {}  # for each total, a place for each block's

    @property
    def blocks(self) -> int:
        """How many blocks run it. It does not depend on the card, so nor does the order of sums."""
        tiles = math.ceil(self.length / self.lanes)
        small = max(math.prod(each.loops) for each in self.statements) <= ONE_BLOCK_BELOW
        return max(1 if small else min(tiles, ENOUGH_BLOCKS), math.ceil(tiles / MOST_TURNS))

    def split_loop(self, statement: Statement) -> int | None:
        """The loop that the rows share out. With none, each row does all of the statement."""
        inner = statement.order[1:]
        if self.rows == 1 or not inner or statement.target.with_lookups()[1:]:
            return None
        longest = max(inner, key=statement.loops.__getitem__)
        wide = statement.loops[longest] == self.width or _width(statement) > PER_THREAD
        return longest if wide else None

    def admits(self, statement: Statement) -> bool:
        """Whether all that it needs from this pass is in the thread that will need it."""
        written = {each.target.buffer for each in self.statements}
        target = statement.target.buffer
        return not (target.ordered and target in written) and all(
            self._is_at_hand(statement, ref)
            for ref in statement.inputs()
            if ref.buffer.owner in written
        )

    def _is_at_hand(self, statement: Statement, ref: Ref) -> bool:
        own = self.private.get(ref.buffer)
        if own is None or own.is_total:
            return False
        wanted = (own.swept, swept_loop(statement)), (own.split, self.split_loop(statement))
        return all(
            axis is None or (loop is not None and ref.axes[axis] == Index(loop))
            for axis, loop in wanted
        )

    def add(self, statement: Statement) -> None:
        """Append a statement, and decide where its target is kept."""
        self.statements.append(statement)
        buffer = statement.target.buffer
        if statement.fold == "or" or len(buffer.writers) > 1:
            return
        swept = _whole_axis(statement, swept_loop(statement))
        split = _whole_axis(statement, self.split_loop(statement))
        shape = tuple(
            1 if axis == swept else math.ceil(size / self.rows) if axis == split else size
            for axis, size in enumerate(buffer.shape)
        )
        is_total = bool(statement.order) and is_shared(statement)
        # Straight to memory, a reduction would need its target to be set first, and rows to agree.
        reduces = statement.fold and buffer.size < math.prod(statement.loops)
        needs_registers = is_total or (reduces and swept is not None)
        if needs_registers and math.prod(shape) > WIDEST:
            raise Declined("one of its sums is too wide for a thread")
        lined_up = swept is not None or not statement.order
        if needs_registers or (lined_up and math.prod(shape) <= LARGEST_PRIVATE):
            self.private[buffer] = Private(swept, split, shape, is_total)


def plan(statements: list[Statement]) -> list[Pass]:
    """The passes, in the order they run. The examples are along the longest axis."""
    examples = max(max(each.loops, default=0) for each in statements)
    passes = []
    for _, sweep in sweeps_over(statements, examples):
        for each in _divided(sweep):
            passes += [each, *_joins(each)]
    return passes


def _divided(statements: list[Statement]) -> list[Pass]:
    """Statements of one length, in as few passes as will serve."""
    widest = max(statements, key=_width)
    length, *inner = lengths(widest) or (1,)
    width, rows = max(inner, default=1), 1
    data = max(widest.reads, key=lambda ref: ref.buffer.size)
    steps = zip(data.axes, strides(data.buffer), strict=True)
    rows_first = any(part.loop in widest.order[1:] and step == 1 for part, step in steps)
    # Where an example's features are side by side, a few rows read them in fewer pieces.
    fewest = 4 if rows_first and width >= 8 else 1
    while rows < min(width, THREADS) and (rows < fewest or _width(widest) > rows * PER_THREAD):
        rows *= 2
    # A warp reads fastest along one row. Twice the threads give it one, if their registers suffice.
    fits = data.buffer.dtype.itemsize == 4 and _width(widest) <= rows * PER_THREAD_IF_DOUBLED
    doubled = fits and not rows_first and rows * WARP == 2 * THREADS
    passes: list[Pass] = []
    for statement in statements:
        if not (passes and passes[-1].admits(statement)):
            passes.append(Pass(length, rows, width, rows_first, THREADS * (1 + doubled)))
        passes[-1].add(statement)
    return passes


def _joins(finished: Pass) -> Iterator[Pass]:
    """For each total of a pass with many blocks, a pass that joins theirs."""
    for statement in finished.statements:
        total, blocks = statement.target.buffer, finished.blocks
        if blocks > 1 and total in finished.private and finished.private[total].is_total:
            dtype = FLOAT64 if total.dtype.kind == "f" else total.dtype
            parts = finished.partials[total] = Buffer("parts", (*total.shape, blocks), dtype)
            table = Buffer(None, (total.size, blocks), dtype, parent=parts)
            flat = Buffer(total.name, (total.size,), total.dtype, parent=total)
            target, read = Ref(flat, (Index(0),)), Ref(table, (Index(0), Index(1)))
            join = Statement(table.shape, target, "{0}", [read], [dtype], statement.fold, (0, 1))
            yield from _divided([join])


def _width(statement: Statement) -> int:
    """How many entries it works on for each example."""
    return math.prod(lengths(statement)[1:])


def _whole_axis(statement: Statement, loop: int | None) -> int | None:
    """The axis of its target that `loop` runs along from end to end."""
    if loop is None:
        return None
    target, whole = statement.target, (Index(loop), statement.loops[loop])
    axes = list(zip(target.axes, target.buffer.shape, strict=True))
    return axes.index(whole) if whole in axes else None


def swept_loop(statement: Statement) -> int | None:
    """The loop over the examples."""
    return statement.order[0] if statement.order else None


def strides(buffer: Buffer) -> tuple[int, ...]:
    """In entries. All but the user's own arrays are in C order."""
    return buffer.strides or c_strides(buffer.shape)
