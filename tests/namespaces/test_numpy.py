"""microgrid.numpy: NumPy's values, with nodes where NumPy gives them no hook."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy
import pandas
import pytest
import scipy.linalg
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import microgrid as mg
import microgrid.numpy as np
import microgrid.numpy.random as npr
from microgrid.graph.backward import ancestors
from microgrid.scipy import stats

X = numpy.array([0.5, -1.5, 2.0])


def written(make):
    def f(x):
        out = make()
        out[0][1] = x[0] * x[1]
        out[1] += x[1:]
        return out

    return f


def through_out(x):
    work = np.empty(3)
    np.multiply(x, x, out=work)
    return work


def aliased(x):
    copy, same = np.array(x := x * 1), np.asarray(x)
    x[0] = x[1] ** 2
    return copy + 10 * same


CALLS = {
    "zeros": written(lambda: np.zeros((2, 2))),
    "ones": written(lambda: -2 * np.ones(4).reshape(2, 2)),
    "eye": written(lambda: np.eye(2)),
    "identity": written(lambda: np.identity(2).copy()),
    "full": written(lambda: np.full((2, 2), 3.0)),
    "zeros_like": written(lambda: np.zeros_like(numpy.eye(2))),
    "full_like": written(lambda: np.full_like(numpy.eye(2), 3)),
    "array of numbers": written(lambda: np.array([[1.0, 2], [3, 4]])),
    "out": through_out,
    "copy or not": aliased,
    "full of a node": lambda x: np.full((2, 3), x[0]) + np.full_like(X, x[1]),
    "array": lambda x: np.linalg.inv(np.array([[x[0], 1], [0.0, x[1]]])),
    "array of rows": lambda x: np.array((x, X, [1, x[0], 3]), dtype=float, ndmin=3),
    "asarray": lambda x: np.asarray([x, x * x]) + np.ascontiguousarray(x[0]),
    "r_": lambda x: np.r_[0, x, x[0], 1:3, [x[1], 2]],
    "r_ with options": lambda x: np.r_["0,2", x, X],
    "c_": lambda x: np.c_[x, X, x**2],
    "sum of a list": lambda x: np.mean([x, x * x], axis=0) + np.sum([x[0], x[1]]),
    "ufunc of a list": lambda x: np.logaddexp([x, X], 0) * np.exp([x[0], 1, x[2]]),
    "reduce of a list": lambda x: np.maximum.reduce([x, -x]),
    "products of lists": lambda x: np.dot([x, X], [x[2], 1, 2]) * np.linalg.norm([x, x]),
    "joined lists": lambda x: np.concatenate([[x[0]], [1, x[1]]]),
    "block": lambda x: np.block([[x, x[0]], [X, 1]]),
    "vectorize": lambda x: np.vectorize(lambda a, b: a * b + x[0])(x[:, None], b=[1, 2]),
    "vectorize twice": lambda x: np.stack(np.vectorize(lambda a: (a * a, 1.0))(x)),
    "vectorize some": lambda x: np.vectorize(np.polyval, excluded={0})(x, X),
    "vectorize rows": lambda x: np.vectorize(np.outer, signature="(n),(m)->(n,m)")([x, X], x),
    "apply_along_axis": lambda x: np.apply_along_axis(np.outer, 0, np.outer(x, X[:2]), x),
    "along plain data": lambda x: np.apply_along_axis(lambda r: r @ x, -1, numpy.eye(3) + 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_numpys_value_and_the_true_gradient_in_every_transform(call, monkeypatch):
    def cost(x):
        return np.sum(np.sin(call(x)))

    with monkeypatch.context() as patch:
        patch.setitem(globals(), "np", numpy)
        wanted = call(X)
    assert type(call(X)) is numpy.ndarray
    assert_array_equal(call(X), wanted, strict=True)
    assert_allclose(mg.vjp(call, X)[0], wanted, strict=True)
    assert_allclose(mg.vmap(call)(numpy.stack([X, X]))[1], wanted, strict=True)
    assert mg.gradcheck(cost, X)
    assert mg.gradcheck(lambda x: mg.grad(cost)(x) @ X, X)
    value, gradient = mg.value_and_grad(cost)(X)
    assert_allclose(mg.trace(cost, X).value, value)
    assert_allclose(mg.vmap(mg.grad(cost))(numpy.stack([X, X]))[1], gradient)
    assert_allclose(mg.grad(lambda xs: np.sum(mg.vmap(cost)(xs)))(X[None])[0], gradient)
    assert_allclose(
        mg.gradient_descent(cost, X, learning_rate=1e-3, steps=1).params, X - 1e-3 * gradient
    )
    for f in (cost, mg.grad(cost)):
        compiled = mg.compile(f)
        assert_allclose([compiled(X), compiled(2 * X)], [f(X), f(2 * X)])
        assert "Not compiled" not in compiled.source


LAYOUTS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "row": lambda a: a[0],
    "column": lambda a: a[:, 0],
    "reversed": lambda a: a[::-1],
    "list": lambda a: [a[0], a[1]],
}
OPTIONS = {
    "dtype": st.sampled_from([None, float, np.float32, "no such"]),
    "copy": st.sampled_from([True, None, False, "yes"]),
    "order": st.sampled_from([None, *"CFAKcZ"]),
    "ndmin": st.integers(0, 3),
    "dtpye": st.just(float),
}


@settings(max_examples=150)
@given(
    name=st.sampled_from(["array", "asarray", "asanyarray", "ascontiguousarray", "copy"]),
    layout=st.sampled_from(list(LAYOUTS)),
    keys=st.sets(st.sampled_from(list(OPTIONS)), max_size=2),
    data=st.data(),
)
def test_conversions_copy_and_reject_as_numpys_do(name, layout, keys, data):
    options = {key: data.draw(OPTIONS[key]) for key in sorted(keys)}

    def f(a, np=np):
        a = a * 1
        converted = getattr(np, name)(LAYOUTS[layout](a), **options)
        converted *= 10
        return a, converted

    a = numpy.arange(1.0, 7).reshape(2, 3)
    try:
        wanted = f(a, numpy)
    except (TypeError, ValueError):
        with pytest.raises((TypeError, ValueError)):
            f(mg.variable(a))
        return
    if options.get("copy") is False and options.get("order") in ("C", "F", "c"):
        return  # which is refused
    for found in [each.value for each in f(mg.variable(a))], mg.compile(f)(a):
        for ours, theirs in zip(found, wanted, strict=True):
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda np, x: np.vectorize(lambda t: 0 if t > 0 else t)(x),
        lambda np, x: np.apply_along_axis(lambda r: r[0] if r[0] < 0 else 1, 1, x[:, None]),
        lambda np, x: np.apply_along_axis(len, 0, [["a"], ["b"]]) * x,
        lambda np, x: np.vectorize(len)(np.vectorize(str)([1, 100, 10])) * x,
        lambda np, x: np.r_[x.astype("f"), 0, 1.5],
        lambda np, x: np.full(2, x[0], "f"),
        lambda np, x: np.full_like([1, 2], x[1]),
    ],
)
def test_dtypes_are_numpys(f):
    assert_array_equal(mg.vjp(lambda x: (f(np, x), x), X)[0][0], f(numpy, X))
    found = f(np, mg.variable(X))
    assert found.dtype == f(numpy, X).dtype


def test_vectorize_may_branch():
    f = np.vectorize(lambda t: t * t if t > 0 else -t)
    assert_array_equal(mg.grad(lambda x: np.sum(f(x)))(X), [1, -1, 4])


@pytest.mark.parametrize(
    "transform", [mg.grad, mg.compile, lambda f: mg.compile(mg.grad(f)), mg.vmap]
)
def test_with_no_gradient_it_is_an_ordinary_array(transform):
    def f(x):
        a, order = np.ones(3), np.zeros(3, int)
        a[1] = order[0] = 2
        assert (float(a[1]), a.tolist(), a.tobytes()) == (
            2,
            [1, 2, 1],
            numpy.array([1.0, 2, 1]).tobytes(),
        )
        assert_array_equal(X[order], [2, 0.5, 0.5])
        assert_array_equal(X[a.astype(int)], [-1.5, 2, -1.5])
        assert_array_equal(X[a > 1], [-1.5])
        assert_allclose(scipy.linalg.lu_factor(np.eye(2))[0], numpy.eye(2))
        assert_allclose(np.fft.fft(a), numpy.fft.fft([1, 2, 1]))
        assert pandas.Series(a).sum() == pandas.DataFrame({"a": a}).to_numpy().sum() == 4
        assert scipy.optimize.minimize(lambda v: np.sum((v - 1) ** 2), np.zeros(2)).success
        return np.sum(x * a)

    assert np.all(np.isfinite(transform(f)(X)))


def test_arrays_are_plain_outside_a_transform_and_in_other_threads():
    def f(x):
        with ThreadPoolExecutor(1) as pool:
            assert type(pool.submit(np.zeros, 2).result()) is numpy.ndarray
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mg.grad(f)(1.0)
    assert type(np.zeros(2)) is numpy.ndarray
    assert type(mg.grad(lambda x: (x, np.ones(2)), has_aux=True)(1.0)[1]) is numpy.ndarray


def test_a_custom_operation_gets_plain_arrays_for_plain_operands():
    def forward(x):
        assert type(np.zeros(2)) is numpy.ndarray
        return x**3

    def derivative(g, out, x):
        share = np.zeros(3)
        share[:] = 3 * g * x**2
        return share

    cube = mg.operation(forward, derivative)
    assert_allclose(mg.hessian(lambda x: np.sum(cube(x)))(X), numpy.diag(6 * X))


def test_filling_in_a_loop_copies_the_array_a_few_times_only():
    def f(x):
        out = np.zeros(1000)
        for at in range(1, len(out)):
            out[at] = out[at - 1] + x
        return out[-1] + np.sum(out)

    for result in (mg.trace(f, 1.0), mg.trace(mg.vmap(f), numpy.ones(1))):
        assert sum(numpy.size(each.value) for each in ancestors([result._vertex])) < 20_000
    assert mg.grad(f)(1.0) == 999 + 999 * 500


def test_all_else_is_numpy():
    assert set(dir(numpy)) - set(dir(np)) <= {n for n in dir(numpy) if n not in numpy.__all__}
    assert (np.ndarray, np.pi, np.fft, npr.default_rng) == (
        *(numpy.ndarray, numpy.pi, numpy.fft, numpy.random.default_rng),
    )
    assert isinstance(np.add, np.ufunc)
    assert np.add.identity == 0
    for function in (np.sin, np.sum, np.zeros, np.linalg.norm):
        assert_array_equal(pickle.loads(pickle.dumps(function))([2]), function([2]))


def test_results_keep_the_users_names():
    def f(x):
        z = np.dot(numpy.eye(3), x)
        a = np.tanh(z)
        return np.sum(a)

    (a,) = mg.trace(f, X).inputs
    assert (a.name, a.inputs[0].name) == ("a", "z")


def test_a_write_from_another_library_is_never_lost():
    def fills(x):
        numpy.asarray(np.zeros(2))[0] = 1

    def shuffles(x):
        npr.default_rng(0).shuffle(np.eye(3))

    with pytest.raises(ValueError, match="read-only"):
        mg.grad(fills)(1.0)
    with pytest.warns(UserWarning), pytest.raises(mg.UnsupportedError, match="permutation"):
        mg.grad(shuffles)(1.0)


def test_a_python_float_and_a_series_fare_as_in_numpy():
    assert mg.compile(lambda a, x: np.exp(a) * x)(1.0, numpy.ones(2, "f")).dtype == numpy.float64
    s, turned = pandas.Series([1.0, 2.0]), pandas.Series([10.0, 20.0], [1, 0])
    assert mg.grad(lambda a: np.mean(np.square(a * s)))(1.0) == 5
    with pytest.raises(mg.UnsupportedError, match="labels differ"):
        mg.grad(lambda a: np.sum(np.multiply(np.square(a * s), turned)))(1.0)


def test_in_a_compiled_function_that_has_effects():
    data, calls = numpy.linspace(-1, 1, 3000), []
    matrix = sparse.eye_array(3000, k=1, format="csr")

    def f(x):
        calls.append(None)
        out = np.zeros((2, 3000))
        out[0] = np.tanh(x[0] * data + x[1])
        out[1] = matrix @ out[0] + float(np.ones(2)[0])
        return np.sum(stats.norm.logpdf(np.sum([out[0], out[1]], axis=0), data, x[2]))

    compiled = mg.compile(mg.grad(f))
    for x in (X, 2 * X, 3 * X):
        assert_allclose(compiled(x), mg.grad(f)(x))
    assert len(calls) == 6


def test_an_array_made_of_a_list_is_new_and_so_takes_nodes():
    def f(x):
        state = np.asarray([0.0, 0.0])
        state[0] = 2 * x
        return state.sum()

    assert mg.grad(f)(1.0) == 2


def test_a_function_that_we_lack_cannot_write_into_a_node():
    with pytest.raises(mg.UnsupportedError, match="put_along_axis cannot write"):
        mg.grad(lambda x: np.put_along_axis(np.zeros(2), numpy.array([0]), 1, 0))(1.0)
