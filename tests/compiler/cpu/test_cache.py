import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("llvmlite")

from microgrid.compiler.cpu.native import cache, jit
from microgrid.compiler.cpu.native.operands import float64, int64

WORK = np.array([100])
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


def run(number):
    code = jit.KernelCode()
    return code.finish(code.array(0, int64)[0] + number)(WORK)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROGRID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_loaded", {})
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    names, original = [], jit._compile

    def counting(module, name):
        names.append(name)
        return original(module, name)

    monkeypatch.setattr(jit, "_compile", counting)
    return names


def test_arguments_reach_the_kernel():
    code, out = jit.KernelCode(), np.zeros(1)
    code.array(2, float64)[0] = 3 / code.array(1, float64)[0]
    kernel = code.finish(code.array(0, int64)[0] << 40)
    assert kernel(WORK, np.array([2.0]), out) == 100 * 2**40
    assert out[0] == 1.5
    kernel(WORK, np.array([0.0]), out)
    assert out[0] == np.inf


def test_threads_compile_each_kernel_once(compilations):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [1, 2] * 4)) == [101, 102] * 4
    assert len(compilations) == 2


def test_processes_share_the_cache(directory):
    def start(preparation):
        script = f"""if True:
            import numpy
            from microgrid.compiler.cpu.native import jit
            {preparation}
            for number in 1, 2:
                code = jit.KernelCode()
                print(code.finish(code.array(0, jit.int64)[0] + number)(numpy.array([100])))
        """
        return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)

    for writer in [start(""), start("")]:
        assert writer.communicate(timeout=120)[0].split() == ["101", "102"]
    assert len(list(directory.iterdir())) == 2
    reader = start("jit._compile = None")
    assert reader.communicate(timeout=120)[0].split() == ["101", "102"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
    ],
)
def test_a_damaged_file_is_replaced(directory, compilations, damage):
    run(1)
    (path,) = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        jit._loaded.clear()
        assert run(1) == 101
    assert len(compilations) == 2


def test_a_file_under_another_name_is_not_used(directory, compilations):
    run(1), run(2)
    os.replace(*(directory / name for name in compilations))
    jit._loaded.clear()
    assert run(2) == 102


def test_a_new_toolchain_compiles_again(compilations, monkeypatch):
    run(1)
    jit._loaded.clear()
    monkeypatch.setattr(jit, "_toolchain", "another")
    assert run(1) == 101
    assert len(set(compilations)) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(directory):
    directory.write_text("a file, where the directory should be")
    assert run(1) == 101


@posix_only
def test_the_cache_is_private(directory, compilations):
    run(1)
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    jit._loaded.clear()
    assert (run(1), run(2)) == (101, 102)
    assert len(compilations) == 3
    assert len(list(directory.iterdir())) == 1


@posix_only
def test_the_cache_of_another_user_is_not_used(directory, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: directory.stat().st_uid + 1)
    assert run(1) == 101
    assert not list(directory.iterdir())


def test_only_the_kernel_used_longest_ago_is_evicted(directory, compilations, monkeypatch):
    run(1), run(2)
    first, second = (directory / name for name in compilations)
    notes = directory / "kernel_notes.txt"
    notes.write_text("mine")
    for age, path in enumerate([notes, first, second]):
        os.utime(path, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * first.stat().st_size)
    jit._loaded.clear()
    run(1), run(3)
    assert set(directory.iterdir()) == {notes, first, directory / compilations[2]}


@posix_only
def test_a_fork_during_a_compilation_can_compile(monkeypatch):
    compiling, original = threading.Event(), jit._compile
    monkeypatch.setattr(jit, "_compile", lambda *args: compiling.set() or original(*args))
    thread = threading.Thread(target=run, args=[1])
    thread.start()
    assert compiling.wait(60)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(run(2)))
    child.start()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 102
