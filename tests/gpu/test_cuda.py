"""Generated CUDA gives the eager answer. With no card, NVRTC compiles it and the host runs it."""

import re

import host_cuda
import numpy as np
import pytest
import scipy.special
import stand_in
from random_programs import program

import microgrid as mg
from benchmarks.gpu import MODELS, problem
from microgrid.compiler import statements
from microgrid.compiler.cuda import passes

pytestmark = pytest.mark.usefixtures("can_build")
FUSED_SHARE = 4  # one random program in this many, as each takes a second to build


@pytest.fixture
def fused(device):
    def check(f, *args, slack=1):
        """Compile `f` for the device, compare it with `f` on the host, and return the source."""
        compiled = mg.compile(f)
        device.check(compiled(*device(args)), f(*args), slack)
        assert "as CUDA" in compiled.source, compiled.source
        return " ".join(compiled.source.replace("#", "").split())

    return check


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "n_x", "m"),
    [
        *((name, 3, 300) for name in MODELS),
        ("poisson", 8, 4200),  # several blocks, with one row
        ("logistic", 130, 140),  # four rows, within a warp
        ("robust", 260, 270),  # eight rows, which meet in shared memory
        ("logistic", 520, 530),  # sixteen rows, in a block of twice the threads
    ],
)
def test_a_model_is_one_pass(fused, name, n_x, m):
    source = fused(mg.value_and_grad(MODELS[name], (0, 1)), *problem(np, name, n_x, m))
    assert f"passes: 1 over {m:,} entries" in source
    assert "As NumPy" not in source
    assert ("__launch_bounds__(512)" in source) == (n_x > 512)


def test_small_data_is_one_launch_and_one_wait(device, cupy):
    args = device(problem(np, "logistic", 10, 569))
    step = mg.compile(mg.value_and_grad(MODELS["logistic"], (0, 1)))
    step(*args)
    before = stand_in.waits
    step(*args)
    assert stand_in.waits == before + 1 or cupy is not stand_in
    assert "launches: 1;" in step.source


def test_examples_in_rows_with_labels_and_a_hidden_layer(fused):
    def cost(params, X, labels):
        Z = np.tanh(X @ params["W1"]) @ params["W2"] + params["b"]
        return np.mean(mg.logsumexp(Z, 1) - Z[np.arange(len(X)), labels])

    params = {"W1": normal(13, 4), "W2": normal(4, 3), "b": normal(3)}
    labels = np.arange(200, dtype=np.int32) % 3
    assert "passes: 1 over 200 " in fused(mg.value_and_grad(cost), params, normal(200, 13), labels)


def test_a_wide_product_is_left_to_cupy(fused):
    source = fused(mg.value_and_grad(MODELS["softmax"], (0, 1)), *problem(np, "softmax", 300, 400))
    assert "matmul (2)" in source


def test_numbers_constants_and_arrays_on_the_host(device):
    def cost(w, scale, x, weights):
        return np.sum(np.arange(5.0) * weights * np.cumsum(w * x * scale * np.linspace(1, 2, 5)))

    eager = mg.value_and_grad(cost, (0, 1))
    compiled, x = mg.compile(eager), normal(15)
    for scale in (0.5, 3.0):
        found = compiled(device(normal(5)), scale, device(x)[::-3], normal(5))
        device.check(found, eager(normal(5), scale, x[::-3], normal(5)))
        assert "as CUDA" in compiled.source


def test_sums_are_accurate_in_float32_and_repeat_exactly(device, monkeypatch):
    monkeypatch.setattr(passes, "ENOUGH_BLOCKS", 1)  # so that each thread adds up all that it may
    X = np.random.default_rng(0).uniform(1, 2, (2, 300_000)).astype(np.float32)
    f = mg.compile(mg.value_and_grad(lambda w, X: np.sum(w @ X)))
    args = device((np.ones(2, np.float32), X))
    (total, dw), (again, dw_again) = f(*args), f(*args)
    assert "as CUDA" in f.source
    np.testing.assert_allclose(dw.get(), X.sum(1, float), np.finfo(np.float32).eps)
    np.testing.assert_allclose(total.get(), X.sum(dtype=float), np.finfo(np.float32).eps)
    assert (total.get(), *dw.get()) == (again.get(), *dw_again.get())


def test_an_index_is_checked_and_its_gradient_is_summed(device, fused):
    f = mg.value_and_grad(lambda a, group, y: np.mean((a[group] - y) ** 2))
    group = np.arange(500) % 7 - 3
    assert "As NumPy" not in fused(f, normal(7), group, normal(500))
    compiled = mg.compile(f)
    compiled(*device((normal(7), group, normal(500))))
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(*device((normal(7), group + 4, normal(500))))


def test_a_branch_is_never_stale_and_nan_warns(device):
    f = mg.value_and_grad(lambda x: np.sum(np.log(x * x)) if np.sum(x) > 0 else np.sum(np.sin(x)))
    compiled, x = mg.compile(f), np.arange(1.0, 9.0)
    for each in (x, -x, x):
        device.check(compiled(device(each)), f(each))
    with pytest.warns(mg.NonFiniteWarning, match="log"):
        compiled(device(x - 1))


def test_every_formula(fused):
    table = [
        (name, getattr(np, name, None) or getattr(scipy.special, name), "{1}" in formula, kinds)
        for name, (formula, kinds) in statements._FORMULAS.items()
        if name not in ("where", "astype")
    ]

    def every(x, y):
        results = {"where": np.where(x > y, x, y), "astype": (x > y).astype(int)}
        for name, function, binary, kinds in table:
            operands = (x > 0.5, y > 0.5) if kinds == "b" else (x + (name == "arccosh"), y)
            results[name] = function(*operands[: 1 + binary])
        far = 40 * y
        special = scipy.special.log_ndtr(far), scipy.special.psi(far + 0.01), far % -x, far // x
        return results, special, np.sign(y), x**-3

    x, y = np.random.default_rng(0).uniform(0.05, 0.95, (2, 40))
    for dtype in (np.float64, np.float32):
        assert "As NumPy" not in fused(every, x.astype(dtype), y.astype(dtype))
    fused(
        lambda x: [f(x) for f in (scipy.special.log_ndtr, scipy.special.psi, np.sign)], 9 - 40 * x
    )


def test_names_stay_text(fused):
    params = {name: normal(4) for name in ("float", "row", "*/ work; /*", "threadIdx", "é")}
    fused(mg.grad(lambda params: sum(np.sum(np.sin(each)) for each in params.values())), params)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(0, metafunc.config.getoption("programs"), FUSED_SHARE))


def test_random_programs(device, seed, monkeypatch):
    # These programs are small. Lower limits give them the many rows and blocks of large ones.
    monkeypatch.setattr(passes, "PER_THREAD", (1, 2, 64)[seed % 3])
    monkeypatch.setattr(passes, "ONE_BLOCK_BELOW", 0 if seed % 5 else passes.ONE_BLOCK_BELOW)
    case = program(seed)
    print(case)
    eager = mg.value_and_grad(case.f, (0, 1))
    compiled, (x, w, data) = mg.compile(eager), case.args
    for other in (x, -x):  # the program that was recorded for one must serve the other
        device.check(compiled(*device((other, w, data))), eager(other, w, data), slack=10)
        # Whether a reshape sees a write depends on the memory order, which no recording knows.
        assert "as CUDA" in compiled.source or "reshape" in case.source, compiled.source


@pytest.mark.parametrize(
    ("name", "n_x", "m"),
    [("logistic", 20, 200_000_000), ("logistic", 784, 1_000_000), ("softmax", 20, 10_000_000)],
)
def test_full_sizes_fit_a_card(cupy, monkeypatch, name, n_x, m):
    """They are compiled and not run. The first has more than 2**31 entries."""
    if cupy is not stand_in:
        pytest.skip("it reads the assembler's report, and `python -m benchmarks.gpu` runs them")
    launched = []
    monkeypatch.setattr(host_cuda.RawKernel, "compile", lambda self: None)
    monkeypatch.setattr(host_cuda.RawKernel, "__call__", lambda *call: launched.append(call))
    w, b, _, Y = map(cupy.asarray, problem(np, name, n_x, 2))
    X, Y = (  # in C order, with no memory behind them
        cupy.ndarray(np.lib.stride_tricks.as_strided(np.zeros(1, "f"), (rows, m), (4 * m, 4)))
        for rows in (n_x, len(Y))
    )
    step = mg.compile(mg.value_and_grad(MODELS[name], (0, 1)))
    step(w, b, X, Y)
    assert f"passes: 1 over {m:,} entries" in " ".join(step.source.replace("#", "").split())
    kernel, (blocks,), _, (work, *_) = launched[0]
    assert 1000 < blocks < 2**31 and work.nbytes < X.nbytes / 100
    report = host_cuda.nvrtc(kernel.code)
    assert set(re.findall(r"(\d+) bytes stack frame", report)) == {"0"}, report  # no spills
    assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 48 * 1024
