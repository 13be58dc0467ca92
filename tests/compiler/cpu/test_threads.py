import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from microgrid import MicrogridError
from microgrid.compiler.cpu.native import jit, threads
from microgrid.compiler.cpu.native.operands import int64

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@functools.cache
def summing():
    """Each sweep adds to every part what the serial code summed from the sweep before."""
    code = jit.KernelCode()
    control, sizes, value = (code.array(at, int64) for at in range(3))
    parts = sizes[0]
    for sweep in range(3):
        with code.when(code.thread == 0):
            value[parts] = 1
            for part in code.range(0, parts):
                value[parts] += value[part]
            threads.begin(code, control, sweep)
        for part in threads.claimed(code, control, sweep, parts):
            value[part] += value[parts] + part
        with code.when(code.thread == 0):
            threads.wait(code, control, parts)
    return code.finish(parts)


@functools.cache
def meeting():
    """No part ends until all are claimed, so each needs a thread of its own."""
    code = jit.KernelCode()
    control, count, present = (code.array(at, int64) for at in range(3))
    arrivals, parts = control.view(int64, threads.CONTROL_BYTES), count[0]
    with code.when(code.thread == 0):
        threads.begin(code, control, 0)
    for part in threads.claimed(code, control, 0, parts):
        present[part] = code.thread
        threads._write(arrivals, threads.FINISHED, 1, "add")
        threads.wait(code, arrivals, parts)
    with code.when(code.thread == 0):
        threads.wait(code, control, parts)
    return code.finish(0)


def call_as(thread, ticket, kernel, *arrays):
    code = jit.KernelCode()
    address, items = (code.array(0, int64)[at] for at in (0, 1))
    caller = code.finish(code.call_kernel(address, thread, ticket, items))
    return caller(np.array(jit.addresses(kernel, arrays)))


def new_work():
    return np.zeros(2 * threads.CONTROL_BYTES // 8, np.int64)


def sums(count, work, parts):
    values = np.zeros(parts + 1, np.int64)
    arrays = work, np.array([parts]), values
    kernel = summing()
    result = threads.in_parallel(kernel, count, *arrays) if count else kernel(*arrays)
    return result, values[:-1].tolist()


def expected(parts):
    values = np.zeros(parts, np.int64)
    for _ in range(3):
        values += 1 + values.sum() + np.arange(parts)
    return parts, values.tolist()


def meet(count):
    present = np.full(count, -1)
    threads.in_parallel(meeting(), count, new_work(), np.array([count]), present)
    return sorted(present.tolist())


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def workers_have_left():
    return not any(threads._pool.joined) and not threads._pool.held


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_every_part_is_done_once_and_in_order(count):
    work = np.full_like(new_work(), -1)
    for parts in [0, 1, 2, 7, 3000] * 100:
        assert sums(count, work, parts) == expected(parts)


def test_there_may_be_many_parts():
    assert sums(2, new_work(), 70_000) == expected(70_000)


@pytest.mark.parametrize("count", [4, 2, 3])
def test_each_thread_joins_with_its_own_number(count):
    for pause in [0, 0, 0.01]:
        time.sleep(pause)
        assert meet(count) == list(range(count))


def test_tickets_may_wrap(monkeypatch):
    monkeypatch.setattr(threads, "_tickets", itertools.count(2**32 - 3))
    monkeypatch.setattr(threads, "_pool", threads.Pool())
    for _ in range(6):
        assert meet(2) == [0, 1]
        assert sums(2, new_work(), 50) == expected(50)
    eventually(workers_have_left)


def test_a_late_worker_touches_nothing():
    work, sizes, values = new_work(), np.array([5]), np.zeros(6, np.int64)
    kernel = summing()
    call_as(0, 9, kernel, work, sizes, values)
    before = work.tolist(), values.tolist()
    for ticket in (7, 9):
        call_as(1, ticket, kernel, work, sizes, values)
    assert (work.tolist(), values.tolist()) == before


def test_callers_do_not_disturb_each_other():
    def call(parts):
        work, right = new_work(), expected(parts)
        return all(sums(3, work, parts) == right for _ in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, [3, 100, 1000, 2000]))


def test_idle_workers_hold_nothing_and_sleep():
    present = np.zeros(3, np.int64)
    reference = weakref.ref(present)
    threads.in_parallel(meeting(), 3, new_work(), np.array([3]), present)
    del present
    eventually(lambda: reference() is None)

    def asleep():
        start = time.process_time()
        time.sleep(0.05)
        return time.process_time() - start < 0.005

    eventually(asleep)


@posix_only
def test_a_forked_child_has_workers_of_its_own():
    meet(2)
    with threads._pool.busy:
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(sum(meet(4))))
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 6


@posix_only
def test_interrupts_leave_the_workers_free():
    work = new_work()
    sums(3, work, 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    for delay in np.linspace(0.001, 0.005, 20):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
            while True:
                sums(3, work, 1000)
        eventually(workers_have_left)
    signal.signal(signal.SIGINT, previous)
    assert meet(3) == [0, 1, 2]


def test_the_interpreter_exits_cleanly():
    script = """
import atexit, numpy as np, microgrid as mg
step, x = mg.compile(lambda x: np.sum(np.tanh(x))), np.full(10**6, 99.0)
print(step(x), "on 2 threads" in step.source)
atexit.register(lambda: print(step(x)))
"""
    patch = "from microgrid.compiler.cpu.native import threads; threads.available = lambda: 2"
    done = subprocess.run([sys.executable, "-c", patch + script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.split() == [b"1000000.0", b"True", b"1000000.0"]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 8),
        ({"MICROGRID_THREADS": "3", "OMP_NUM_THREADS": "1"}, 3),
        ({"MICROGRID_THREADS": "100"}, 8),
        ({"OMP_NUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "auto", "MICROGRID_THREADS": ""}, 8),
    ],
)
def test_available_follows_the_settings(settings, count, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", settings)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "QUOTA", tmp_path / "cpu.max")
    assert threads.available() == count
    threads.QUOTA.write_text("max 100000\n")
    assert threads.available() == count
    threads.QUOTA.write_text("250000 100000\n")
    assert threads.available() == min(count, 3)


@pytest.mark.parametrize("setting", ["0", "-1", "many"])
def test_a_bad_setting_is_named(setting, monkeypatch):
    monkeypatch.setenv("MICROGRID_THREADS", setting)
    with pytest.raises(MicrogridError, match="MICROGRID_THREADS"):
        threads.available()
