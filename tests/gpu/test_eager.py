"""Transforms on a device: the host's answers and errors, with results left there."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
from random_programs import program

import microgrid as mg
from benchmarks.gpu import MODELS, problem
from microgrid.scipy import linalg


@pytest.mark.parametrize("name", MODELS)
def test_each_transform(device, name):
    f, (W, b, X, Y) = MODELS[name], problem(np, name, 6, 40)
    device.agrees(mg.value_and_grad(f, (0, 1)), W, b, X, Y)
    device.agrees(mg.hessian(f, (0, 1)), W, b, X, Y)
    device.agrees(mg.hvp(f), W, W, b, X, Y)
    device.agrees(mg.jacobian(lambda W, X: np.tanh(W @ X)), W, X)
    device.agrees(lambda W, X: mg.jvp(lambda W: np.tanh(W @ X), (W,), (W,)), W, X)
    each_example = mg.vmap(mg.grad(lambda W, x: np.sum(np.sin(W @ x))), (None, 1))
    device.agrees(each_example, W, X)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(device, seed):
    case = program(seed)
    print(case)
    device.agrees(mg.value_and_grad(case.f, (0, 1)), *case.args, slack=10)


def test_constants_and_numbers_on_the_host_are_moved_over(device):
    def f(w, scale, X):
        z = X @ (w * np.linspace(1, 2, 3)) + np.exp(scale) * np.arange(2.0)
        z = np.where(np.array([True, False]), np.maximum(z, [0.1, 0.2]), np.eye(2) @ z)
        return np.sum(np.concatenate([z, np.ones(2), X[0] * (scale * np.ones(3))]) ** 2)

    args = np.array([0.5, -1, 2]), 0.3, np.arange(6.0).reshape(2, 3)
    device.agrees(mg.value_and_grad(f, (0, 1)), *args)
    device.agrees(mg.hessian(f, (0, 1)), *args)


def test_cupys_own_functions_and_objects_as_parameters(device, cupy):
    x = np.arange(3.0)
    found = mg.grad(lambda model: cupy.exp(model.w).sum())(SimpleNamespace(w=device(x)))
    device.check(found.w, np.exp(x))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda z: np.sum(np.log(1 / (1 + np.exp(-z)))), [-900.0, 0, 900]),
        (lambda z: np.sum(np.log(np.exp(z) / np.sum(np.exp(z) * np.arange(3.0)))), [9.0, 0, 900]),
        (lambda x: np.sum(np.where(x > 0, np.log(x) * np.arange(3.0), 0)), [-1.0, 0, 2]),
        (lambda x: np.sum(np.where(np.arange(3) > 1, np.sqrt(x), 0) @ np.eye(3)), [-1.0, 0, 2]),
        (lambda x: np.sum(np.abs(x) ** 2 + np.maximum(x, np.zeros(3)) * x), [0.0, 1, -1]),
        (lambda z: np.sum(np.where(z >= np.zeros(2), z, 0) + np.log1p(np.exp(-abs(z)))), [0.0, 1]),
    ],
)
def test_tails_masks_and_ties(device, f, x):
    device.agrees(mg.value_and_grad(f), np.array(x))
    device.agrees(mg.hessian(f), np.array(x), slack=1e4)


def test_a_norm_at_zero_and_a_warning_for_nan(device):
    device.agrees(mg.grad(lambda x: np.sqrt(np.sum((x * np.arange(3.0)) ** 2))), np.zeros(3))
    with pytest.warns(mg.NonFiniteWarning, match=r"log gave NaN \(test_eager.py"):
        mg.grad(lambda x: np.sum(np.log(x - np.ones(2))))(device(np.zeros(2)))


def test_data_that_is_refilled_and_results_that_are_written(device):
    def f(w, buffer):
        total = np.sum(w * buffer)
        buffer[...] = 7
        return total + np.sum(w), w

    w = device(np.zeros(2))
    dw, aux = mg.grad(f, has_aux=True)(w, device(np.ones(2)))
    aux += 1
    device.check((dw, w), (np.full(2, 2.0), np.zeros(2)))


def waits_of(f, *args):
    args, before = [stand_in.asarray(each) for each in args], stand_in.waits
    f(*args)
    return stand_in.waits - before


def test_a_gradient_waits_once_and_a_second_derivative_a_few_times():
    def f(W, b, X, labels, layers=1):
        for _ in range(layers):
            X = np.tanh(W @ X + b) * np.arange(5.0)
        return np.mean(mg.logsumexp(X, 0) - X[labels, np.arange(5)])

    args = np.eye(3) + 0.1, np.ones((3, 1)), np.ones((3, 5)), np.arange(5) % 3
    assert (
        waits_of(mg.value_and_grad(MODELS["logistic"], (0, 1)), *problem(np, "logistic", 2, 9)) == 1
    )
    assert (
        waits_of(mg.value_and_grad(MODELS["softmax"], (0, 1)), *problem(np, "softmax", 2, 9)) == 1
    )
    assert waits_of(mg.value_and_grad(f, (0, 1)), *args) == 1
    shallow, deep = (waits_of(mg.hessian(lambda *x, n=n: f(*x, n)), *args) for n in (1, 6))
    assert shallow == deep


@pytest.mark.parametrize("transform", [mg.grad, mg.jacobian, lambda f: mg.compile(mg.grad(f))])
def test_what_numpy_refuses_is_refused(device, can_build, transform):
    x, flat = device(np.ones((2, 3))), device(np.ones((2, 2)))
    for index in (np.array([0, 3]), device(np.array([-4, 0]))):
        with pytest.raises(IndexError, match=r"axis 1 with size 3 \(test_eager.py"):
            transform(lambda x, index: np.sum(x[..., index]))(x, index)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        transform(lambda a: np.sum(np.linalg.inv(a)))(flat)
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        transform(lambda a: np.sum(np.linalg.cholesky(-a)))(flat)


@pytest.mark.parametrize("bias", [(), (1,), (3, 1), (1, 1, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_sum_is_taken_in_stages(device, monkeypatch, bias, dtype):
    def f(b, c, X):
        return np.mean(np.tanh(X + b)) + np.sum(np.sum(X.T * c, 0) ** 2) / X.size

    X = np.random.default_rng(0).random((3, 50_001), dtype)
    args = np.full(bias, 0.5, dtype), np.ones(3, dtype), X
    device.agrees(mg.value_and_grad(f, (0, 1)), *args)
    monkeypatch.setattr(stand_in, "longest_sum", 0)
    waits_of(mg.grad(f, (0, 1)), *args)
    assert 0 < stand_in.longest_sum < 5000


def test_of_two_writes_to_one_entry_the_last_stands(device):
    def twice(x):
        y = x.copy()
        y[np.array([0, 1, 0])] = x * x
        return np.sum(y)

    device.agrees(mg.value_and_grad(twice), np.arange(1.0, 4))


def test_what_cupy_lacks_is_a_clear_error(device):
    with pytest.raises(mg.UnsupportedError, match="real numbers"):
        mg.grad(np.sum)(device(np.ones(2, complex)))
    with pytest.raises(mg.UnsupportedError, match=r"CuPy cannot do this sqrtm \(test_eager.py"):
        mg.grad(lambda a: np.sum(linalg.sqrtm(a)))(device(np.eye(2)))


def test_it_needs_only_numpy_and_cupy():
    script = """
import sys
sys.modules.update(dict.fromkeys("graphviz pygraphviz platformdirs pandas tqdm llvmlite".split()))
import numpy as np, microgrid as mg, benchmarks.gpu
assert mg.compile(mg.grad(lambda x: np.sum(x * x)))(np.ones(2)).tolist() == [2, 2]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
