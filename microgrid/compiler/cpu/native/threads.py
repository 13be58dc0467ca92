"""Shares a kernel's sweeps among threads.

Every thread runs the same kernel. Thread 0, the caller's, does the serial work, and whichever
threads have arrived share the parts of each sweep:

    with code.when(code.thread == 0):
        begin(code, control, sweep)
    for part in claimed(code, control, sweep, parts):
        ...
    with code.when(code.thread == 0):
        wait(code, control, parts)

Each call has a serial number, its ticket. One word of `control` holds the ticket, the sweep and the
next part, so a worker that comes late claims nothing, and nobody waits for it. A
`ThreadPoolExecutor` wakes its workers too late to help a kernel that takes under a millisecond.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np

from ....errors import InputError
from ...kernels import single_threaded
from .jit import Kernel, KernelCode, addresses
from .operands import LANE, VOID, WORD, Code, Integer, Operand, Pointer, boolean, int64

CONTROL_BYTES = 128  # The start of `work`, which kernels leave alone.
MOST_THREADS = 256
QUOTA = Path("/sys/fs/cgroup/cpu.max")
PART_BITS, SWEEP_BITS = 24, 16  # The ticket has the rest of the word, and may wrap.
NEXT, FINISHED = 0, 8  # Words of `control`, a cache line apart.
STATE, KERNEL, ARRAYS, THREADS, TICKET, JOINED = 0, 1, 2, 3, 4, 8  # Words of the pool's mailbox.
IDLE_SPINS = 8192  # About 200 µs: calls closer together than this find the workers awake.


def _read(words: Pointer, index: Integer) -> Operand:
    word = words.code.load_atomic((words + index).value, "seq_cst", 8, typ=WORD)
    return Operand(words.code, word, int64)


def _write(words: Pointer, index: Integer, value: Integer, how: str = "xchg") -> None:
    words.code.atomic_rmw(how, (words + index).value, words.code.integer(value).value, "seq_cst")


def _opening(ticket: Operand, sweep: int) -> Operand:
    """The control word as a sweep opens. Before the first, `sweep` is -1."""
    return ((ticket << SWEEP_BITS) + (sweep + 1)) << PART_BITS


def _back_off(code: Code, spins: Operand) -> None:
    """Pause, and now and then offer the core to a thread that has work to do."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        code.extern("llvm.x86.sse2.pause", VOID)
    elif platform.machine().lower() in ("arm64", "aarch64"):
        code.extern("llvm.aarch64.isb", VOID, LANE(15))
    with code.when(spins % 512 == 0):
        code.extern("SwitchToThread" if os.name == "nt" else "sched_yield", VOID)


@contextlib.contextmanager
def _spinning(code: Code) -> Iterator[tuple[Operand, Callable[[Operand], None]]]:
    """An endless loop. Yields the number of the round, and `leave_if(condition)`."""
    after = code.append_basic_block()

    def leave_if(condition: Operand) -> None:
        with code.when(condition):
            code.branch(after)

    for spins in code.range(1, 2**63 - 1):
        yield spins, leave_if
    code.branch(after)
    code.position_at_end(after)


def begin(code: KernelCode, control: Pointer, sweep: int) -> None:
    """Open a sweep, and publish what the serial code wrote."""
    control[FINISHED] = 0
    _write(control, NEXT, _opening(code.ticket, sweep))


def claimed(code: KernelCode, control: Pointer, sweep: int, parts: Integer) -> Iterator[Operand]:
    """Wait for a sweep to open, and then take its parts one by one until none is left."""
    first = _opening(code.ticket, sweep)
    with _spinning(code) as (spins, leave_if):
        word = _read(control, NEXT)
        part = word - first  # Negative before this sweep, and huge after it.
        tickets = [each >> (PART_BITS + SWEEP_BITS) for each in (word, first)]
        leave_if((tickets[0] != tickets[1]) | (part >= parts))
        with code.when(part < 0):
            _back_off(code, spins)
        with code.when(part >= 0):
            swap = code.cmpxchg((control + NEXT).value, word.value, (word + 1).value, "seq_cst")
            with code.when(Operand(code, code.extract_value(swap, 1), boolean)):
                yield part
                _write(control, FINISHED, 1, "add")  # which publishes what the part wrote


def wait(code: Code, control: Pointer, parts: Integer) -> None:
    """Wait until every part is done."""
    with _spinning(code) as (spins, leave_if):
        leave_if(_read(control, FINISHED) >= parts)
        _back_off(code, spins)


@functools.cache
def _post_and_run() -> Kernel:
    """`post_and_run(mailbox, work)` publishes the mailbox's call and runs it as thread 0.

    The mailbox's state is twice the ticket during a call, and one more after it.
    """
    code = KernelCode()
    mailbox, control = code.array(0, int64), code.array(1, int64)
    ticket = mailbox[TICKET]
    _write(control, NEXT, _opening(ticket, -1))
    _write(mailbox, STATE, 2 * ticket)
    result = code.call_kernel(mailbox[KERNEL], 0, ticket, mailbox[ARRAYS])
    _write(mailbox, STATE, 2 * ticket + 1)
    return code.finish(result)


@functools.cache
def _poll() -> Kernel:
    """`poll(mailbox, own)` joins calls while they come. `own` is [thread, last ticket served]."""
    code = KernelCode()
    mailbox, own, deadline = code.array(0, int64), code.array(1, int64), code.stack(int64, 1)
    thread, deadline[0] = own[0], IDLE_SPINS
    with _spinning(code) as (spins, leave_if):
        leave_if(spins > deadline[0])
        state = _read(mailbox, STATE)
        ticket = state >> 1
        with code.when((ticket > own[1]) & (state % 2 == 0) & (thread < _read(mailbox, THREADS))):
            own[1], deadline[0] = ticket, spins + IDLE_SPINS
            _write(mailbox, JOINED + thread, ticket)
            kernel, arrays = _read(mailbox, KERNEL), _read(mailbox, ARRAYS)
            # If the call is still running, the pool holds its arrays until this worker has left.
            with code.when(_read(mailbox, STATE) == state):
                code.call_kernel(kernel, thread, ticket, arrays)
            _write(mailbox, JOINED + thread, 0)
        _back_off(code, spins)
    return code.finish(0)


class Pool:
    """The workers, and the mailbox from which they take one call at a time."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.core = -1  # The caller's, when the workers were last moved off it.
        self.workers: list[int] = []  # As the operating system knows them.
        self.array = np.zeros(JOINED + MOST_THREADS, np.int64)
        self.mailbox = self.array.data
        self.joined = self.mailbox[:0]  # For each worker, the ticket of the call that it is in.
        self.wakeups: list[threading.Lock] = []  # An idle worker waits to acquire its own.
        self.held: dict[int, tuple[np.ndarray, ...]] = {}  # Arrays that a worker may yet look at.

    def grow(self, threads: int) -> None:
        """Start workers until there are this many threads, with the caller's."""
        for thread in range(len(self.wakeups) + 1, min(threads, MOST_THREADS)):
            wakeup = threading.Lock()
            self.joined = self.mailbox[JOINED + 1 : JOINED + 1 + thread]
            self.wakeups.append(wakeup)
            with contextlib.suppress(RuntimeError):  # At exit, or out of threads: do without.
                arguments = _poll(), thread, wakeup
                worker = threading.Thread(None, self.serve, "microgrid", arguments, daemon=True)
                worker.start()
                self.workers.append(cast(int, worker.native_id))
            self.core = -1

    def set_affinity(self) -> None:
        """Linux may wake a worker on the caller's core and leave it there while others idle."""
        if sys.platform == "linux" and self.core != (core := _libc.sched_getcpu()):
            self.core, allowed = core, os.sched_getaffinity(0)
            for worker in self.workers:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(worker, allowed - {core} or allowed)

    def serve(self, poll: Kernel, thread: int, wakeup: threading.Lock) -> None:
        """A worker's life: sleep until woken, then poll for calls until none comes."""
        mailbox, own = self.mailbox, np.array([thread, 0], np.int64)
        while True:
            # The caller may have been held up between waking this worker and posting its call.
            if not (self.busy.locked() and own[1] < mailbox[TICKET] and thread < mailbox[THREADS]):
                wakeup.acquire()
            poll(self.array, own)
            self.release()

    def release(self) -> None:
        """Drop the arrays of calls that have ended, and that no worker is still in."""
        for ticket in list(self.held):
            if 2 * ticket < self.mailbox[STATE] and ticket not in self.joined:
                self.held.pop(ticket, None)


if sys.platform == "linux":
    _libc = ctypes.PyDLL(None)  # Unlike CDLL, it keeps the GIL.
_pool = Pool()
_tickets = itertools.count(1, 2)  # Odd, so that none wraps to the 0 of a call without workers.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_pool=Pool()))


def in_parallel(kernel: Kernel, threads: int, *arrays: np.ndarray) -> int:
    """Return `kernel(*arrays)`, with help from threads 1 to `threads - 1`.

    The first array is `work`. If another call has the workers, this one runs alone.
    """
    pool, post_and_run = _pool, _post_and_run()
    if pool.busy.locked() or single_threaded.get():
        return kernel(*arrays)
    with pool.busy:
        if len(pool.wakeups) < threads - 1:
            pool.grow(threads)
        pool.set_affinity()
        mailbox = pool.mailbox
        mailbox[KERNEL], mailbox[ARRAYS] = addresses(kernel, arrays)
        mailbox[THREADS] = threads
        ticket = mailbox[TICKET] = next(_tickets)
        try:
            pool.held[ticket] = arrays
            for wakeup in pool.wakeups[: threads - 1]:
                if wakeup.locked():
                    wakeup.release()
            return post_and_run(pool.array, arrays[0])
        finally:
            mailbox[STATE] = 2 * ticket + 1  # Already so, unless interrupted before the call.
            pool.release()


def available() -> int:
    """How many threads a kernel should use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1, MOST_THREADS]
    with contextlib.suppress(OSError, ValueError):  # A container's share, unless it is "max".
        quota, period = map(int, QUOTA.read_text().split())
        limits.append(-(-quota // period))
    for name in ("MICROGRID_THREADS", "OMP_NUM_THREADS"):
        setting = os.environ.get(name, "").split(",")[0].strip()  # OpenMP allows a list.
        if setting.isdecimal() and int(setting) > 0:
            return min(int(setting), *limits)
        if setting and name == "MICROGRID_THREADS":
            raise InputError(f"{name} must be a positive whole number, not {setting!r}.")
    return min(limits)
