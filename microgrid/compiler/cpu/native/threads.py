"""Shares a kernel's sweeps among threads.

Every thread runs the same kernel. Thread 0, the caller's, does the serial work, and whichever
threads have arrived share the parts of each sweep:

    control = pointer(work, int64)
    if thread == 0:
        begin(control, ticket, sweep)
    part = claim(control, ticket, sweep, parts)
    while part >= 0:
        ...
        finish(control)
        part = claim(control, ticket, sweep, parts)
    if thread == 0:
        wait(control, parts)

One word of `control` holds the call's ticket, the sweep and the next part, so a worker that comes
late claims nothing, and nobody waits for it. Numba's `parallel=True` would not do: it aborts
under concurrent callers and after a fork. A `ThreadPoolExecutor` wakes its workers too late to help
a kernel that takes under a millisecond.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from ....errors import InputError
from ...kernels import single_threaded
from . import cache
from .internals import cgutils
from .vectors import pointer

__all__ = ["begin", "claim", "finish", "wait"]

CONTROL_BYTES = 128  # The start of `work`, which kernels leave alone.
MOST_THREADS = 256
QUOTA = Path("/sys/fs/cgroup/cpu.max")
PART_BITS, SWEEP_BITS = 24, 16  # The ticket has the rest of the word, and may wrap.
NEXT, FINISHED = 0, 8  # Words of `control`, a cache line apart.
STATE, ENTRY, ARGUMENTS, THREADS, SEATS = 0, 1, 2, 3, 8  # Words of the crew's board.
IDLE_SPINS = 8192  # About 200 µs: calls closer together than this find the workers awake.
RAISED = -(2**63)
WORD = ir.IntType(64)


def _typed(result: types.Type, count: int, emit: Callable[..., Any]) -> Any:
    """An intrinsic on a pointer and `count` integers, emitted by `emit(builder, *arguments)`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        value = emit(builder, *arguments)
        return context.get_dummy_value() if result is types.none else value

    return result(types.CPointer(int64), *[int64] * count), generate


def _load(builder: ir.IRBuilder, words: ir.Value, index: ir.Value) -> Any:
    return builder.load_atomic(builder.gep(words, [index]), "seq_cst", 8)


def _store(
    builder: ir.IRBuilder, words: ir.Value, index: ir.Value, value: ir.Value, order: str = "seq_cst"
) -> None:
    builder.store_atomic(value, builder.gep(words, [index]), order, 8)


def _stage(builder: ir.IRBuilder, ticket: ir.Value, sweep: ir.Value) -> Any:
    """The control word without its part. Before the first sweep, `sweep` is -1."""
    return builder.add(builder.shl(ticket, WORD(SWEEP_BITS)), builder.add(sweep, WORD(1)))


def _relax(builder: ir.IRBuilder, spins: ir.Value) -> None:
    """Pause, and now and then offer the core to a thread that has work to do."""

    def call(name: str, *arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    if builder.module.triple.startswith("x86"):
        call("llvm.x86.sse2.pause")
    elif builder.module.triple.startswith(("arm64", "aarch64")):
        call("llvm.aarch64.isb", ir.IntType(32)(15))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.and_(spins, WORD(511)))):
        call("SwitchToThread" if os.name == "nt" else "sched_yield")


@contextlib.contextmanager
def _spinning(builder: ir.IRBuilder) -> Iterator[Callable[[Any], None]]:
    """A loop that relaxes between rounds. Yields `leave_if(condition)`."""
    with cgutils.for_range(builder, WORD(2**63 - 1)) as loop:

        def leave_if(condition: ir.Value) -> None:
            with builder.if_then(condition):
                loop.do_break()

        yield leave_if
        _relax(builder, builder.add(loop.index, WORD(1)))


def _begin(builder: ir.IRBuilder, control: ir.Value, ticket: ir.Value, sweep: ir.Value) -> None:
    _define_entry(builder.function)
    word = builder.shl(_stage(builder, ticket, sweep), WORD(PART_BITS))
    _store(builder, control, WORD(FINISHED), WORD(0), "monotonic")
    _store(builder, control, WORD(NEXT), word, "release")


def _claim(
    builder: ir.IRBuilder, control: ir.Value, ticket: ir.Value, sweep: ir.Value, parts: ir.Value
) -> Any:
    claimed = cgutils.alloca_once_value(builder, WORD(-1))
    first = builder.shl(_stage(builder, ticket, sweep), WORD(PART_BITS))
    with _spinning(builder) as leave_if:
        word = _load(builder, control, WORD(NEXT))
        tickets = builder.lshr(builder.xor(word, first), WORD(PART_BITS + SWEEP_BITS))
        leave_if(cgutils.is_not_null(builder, tickets))
        part = builder.sub(word, first)  # Negative before this sweep, and huge after it.
        with builder.if_then(builder.icmp_signed(">=", part, WORD(0))):
            leave_if(builder.icmp_signed(">=", part, parts))
            swap = builder.cmpxchg(control, word, builder.add(word, WORD(1)), "seq_cst")
            won = builder.extract_value(swap, 1)
            builder.store(builder.select(won, part, WORD(-1)), claimed)
            leave_if(won)
    return builder.load(claimed)


def _finish(builder: ir.IRBuilder, control: ir.Value) -> None:
    builder.atomic_rmw("add", builder.gep(control, [WORD(FINISHED)]), WORD(1), "release")


def _wait(builder: ir.IRBuilder, control: ir.Value, parts: ir.Value) -> None:
    with _spinning(builder) as leave_if:
        leave_if(builder.icmp_signed(">=", _load(builder, control, WORD(FINISHED)), parts))


ENTRY_TYPE = ir.FunctionType(WORD, [WORD, WORD, cgutils.voidptr_t.as_pointer()])


def _define_entry(kernel: ir.Function) -> None:
    """Give the kernel a twin `(thread, ticket, arrays)`, which workers call without the GIL."""
    if kernel.name + "_entry" in kernel.module.globals:
        return
    entry = ir.Function(kernel.module, ENTRY_TYPE, kernel.name + "_entry")
    builder = ir.IRBuilder(entry.append_basic_block())
    thread, ticket, items = entry.args
    # Numba passes first where to put the result and where to put an exception.
    result, exception = (builder.alloca(slot.type.pointee) for slot in kernel.args[:2])
    arrays = [builder.load(builder.gep(items, [WORD(i)])) for i in range(len(kernel.args) - 4)]
    status = builder.call(kernel, [result, exception, thread, ticket, *arrays], attrs=["noinline"])
    builder.ret(
        builder.select(cgutils.is_null(builder, status), builder.load(result), WORD(RAISED))
    )


def _enter(
    builder: ir.IRBuilder,
    board: ir.Value,
    entry: ir.Value,
    thread: ir.Value,
    ticket: ir.Value,
    items: ir.Value,
) -> Any:
    function = builder.inttoptr(entry, ENTRY_TYPE.as_pointer())
    return builder.call(function, [thread, ticket, builder.inttoptr(items, ENTRY_TYPE.args[2])])


# Open a sweep, and publish what the serial code wrote.
begin = intrinsic(lambda _, control, ticket, sweep: _typed(types.none, 2, _begin))
# Wait for a sweep to open, and take its next part, or -1 if there is none.
claim = intrinsic(lambda _, control, ticket, sweep, parts: _typed(int64, 3, _claim))
# Count a part as done, and publish what it wrote.
finish = intrinsic(lambda _, control: _typed(types.none, 0, _finish))
# Wait until every part is done.
wait = intrinsic(lambda _, control, parts: _typed(types.none, 1, _wait))

read = intrinsic(lambda _, words, index: _typed(int64, 1, _load))
write = intrinsic(lambda _, words, index, value: _typed(types.none, 2, _store))
enter = intrinsic(lambda _, board, entry, thread, ticket, items: _typed(int64, 4, _enter))
relax = intrinsic(lambda _, board, spins: _typed(types.none, 1, lambda b, _, n: _relax(b, n)))


def _attend(thread: int, ticket: int, board_array: Any, work: Any) -> int:
    """As thread 0, post a call on the board and run it. As a worker, join calls while they come.

    The board's state is twice the ticket during a call, and one more after it. A worker is given,
    and returns, the last ticket that it has served.
    """
    board = pointer(board_array, int64)
    if thread == 0:
        control = pointer(work, int64)
        write(control, NEXT, ticket << (SWEEP_BITS + PART_BITS))
        write(board, STATE, 2 * ticket)
        result = enter(board, board[ENTRY], 0, ticket, board[ARGUMENTS])
        write(board, STATE, 2 * ticket + 1)
        # Let the workers go, even if the kernel returned before its last sweep.
        write(control, NEXT, ((ticket + 1) << (SWEEP_BITS + PART_BITS)) - 1)
        return result
    spins = 0
    while spins < IDLE_SPINS:
        spins += 1
        state = read(board, STATE)
        if state >> 1 > ticket and state & 1 == 0 and thread < read(board, THREADS):
            spins, ticket = 1, state >> 1
            write(board, SEATS + thread, ticket)
            entry, items = read(board, ENTRY), read(board, ARGUMENTS)
            if read(board, STATE) == state:  # Still on, so its arrays will outlive the seat.
                enter(board, entry, thread, ticket, items)
            write(board, SEATS + thread, 0)
        relax(board, spins)
    return ticket


class Crew:
    """The workers, and the board from which they take one call at a time."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.ticket = 0
        self.core = -1  # The caller's, when the workers were last steered off it.
        self.workers: list[int] = []  # As the operating system knows them.
        self.array = np.zeros(SEATS + MOST_THREADS, np.int64)
        self.board = self.array.data
        self.seats = self.board[:0]  # For each worker, the ticket of the call that it is in.
        self.alarms: list[threading.Lock] = []
        self.held: dict[int, tuple[np.ndarray, ...]] = {}  # Arrays that a worker may yet look at.

    def hire(self, threads: int) -> None:
        for thread in range(len(self.alarms) + 1, min(threads, MOST_THREADS)):
            alarm = threading.Lock()
            self.seats = self.board[SEATS + 1 : SEATS + 1 + thread]
            self.alarms.append(alarm)
            with contextlib.suppress(RuntimeError):  # At exit, or out of threads: do without.
                arguments = _attendant(), thread, alarm
                worker = threading.Thread(None, self.serve, "microgrid", arguments, daemon=True)
                worker.start()
                self.workers.append(cast(int, worker.native_id))
            self.core = -1

    def steer(self) -> None:
        """Linux may wake a worker on the caller's core and leave it there while others idle."""
        if sys.platform == "linux" and self.core != (core := _libc.sched_getcpu()):
            self.core, allowed = core, os.sched_getaffinity(0)
            for worker in self.workers:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(worker, allowed - {core} or allowed)

    def serve(self, attend: cache.Kernel, thread: int, alarm: threading.Lock) -> None:
        served = 0
        while True:
            # The caller may have been held up between ringing the alarm and posting its call.
            if not (self.busy.locked() and served < self.ticket and thread < self.board[THREADS]):
                alarm.acquire()
            served = attend(thread, served, self.array, self.array)
            self.release()

    def release(self) -> None:
        for ticket in list(self.held):
            if 2 * ticket < self.board[STATE] and ticket not in self.seats:
                self.held.pop(ticket, None)


if sys.platform == "linux":
    _libc = ctypes.PyDLL(None)  # Unlike CDLL, it keeps the GIL.
_crew = Crew()
_tickets = itertools.count(1)
_attendant = functools.cache(lambda: cache.load_function(_attend))
_entry = functools.cache(lambda kernel: cache.address(kernel, "_entry"))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_crew=Crew()))


def in_parallel(function: cache.Kernel, threads: int, *arrays: np.ndarray) -> int:
    """Return `function(0, ticket, *arrays)`, with help from threads 1 to `threads - 1`.

    The first array is `work`. If another call has the workers, this one runs alone.
    """
    crew, entry, attend = _crew, _entry(function), _attendant()
    if not entry or crew.busy.locked() or single_threaded.get():
        return function(0, next(_tickets), *arrays)
    with crew.busy:
        if len(crew.alarms) < threads - 1:
            crew.hire(threads)
        crew.steer()
        board = crew.board
        board[ENTRY], board[THREADS] = entry, threads
        board[ARGUMENTS] = id(arrays) + tuple.__basicsize__  # Where a tuple keeps its items.
        ticket = crew.ticket = next(_tickets)
        try:
            crew.held[ticket] = arrays
            for alarm in crew.alarms[: threads - 1]:
                if alarm.locked():
                    alarm.release()
            result = attend(0, ticket, crew.array, arrays[0])
        finally:
            board[STATE] = 2 * ticket + 1  # Already so, unless interrupted before the call.
            crew.release()
    if result == RAISED:
        raise RuntimeError("A compiled kernel raised an exception.")
    return result


def available() -> int:
    """How many threads a kernel should use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, MOST_THREADS]
    with contextlib.suppress(OSError, ValueError):  # A container's share, unless it is "max".
        quota, period = map(int, QUOTA.read_text().split())
        limits.append(-(-quota // period))
    for name in ("MICROGRID_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(name, "").split(",")[0].strip()  # OpenMP allows a list.
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), *limits)
        if setting and name == "MICROGRID_THREADS":
            raise InputError(f"{name} must be a positive whole number, not {setting!r}.")
    return min(limits)
