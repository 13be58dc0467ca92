"""Under a transform a function means what it means in plain NumPy, and leaves nothing behind."""

import collections.abc
import dataclasses
import functools
import gc
import numbers
import pickle
import signal
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest

import microgrid as mg


def slope(f, x, step=1e-6):
    return (f(x + step) - f(x - step)) / (2 * step)


@pytest.mark.parametrize("x", [1.5, np.float32(1.5), np.ones(2), np.ones((2, 2), np.float32)])
def test_type_tests_answer_as_for_the_value(x):
    def kinds(v):
        types = np.ndarray, float, np.float32, numbers.Real, list
        return [np.isscalar(v), *(isinstance(v, each) for each in types)]

    def f(v):
        assert kinds(v) == kinds(x) and kinds(v * 2) == kinds(x * 2)
        assert kinds(np.sum(v)) == kinds(np.sum(x)) and isinstance(v, mg.Node)
        return np.sum(v**3)

    assert np.allclose(mg.grad(f)(x), 3 * x**2)
    assert np.allclose(mg.hvp(f)(x, x), 6 * x**2)


def test_dispatch_on_type_sees_an_array():
    @functools.singledispatch
    def penalty(p):
        return 0.0

    penalty.register(np.ndarray, lambda p: np.sum(p**2))
    assert mg.grad(penalty)(np.array([1.0, 2.0])).tolist() == [2, 4]


@pytest.mark.parametrize(
    "f", [lambda x: {2.0: 7.0}.get(x, 1.0) * x, lambda x: x * (x in {2.0}), functools.cache(np.sin)]
)
def test_a_node_is_not_a_key(f):
    with pytest.raises(mg.UnsupportedError, match=r"node\.value"):
        mg.grad(f)(2.0)


def test_a_node_with_no_gradient_finds_its_number():
    assert mg.grad(lambda x: {2.0: 7.0}[mg.stop_gradient(x)] * x)(2.0) == 7


def test_arrays_with_arithmetic_of_their_own_are_refused():
    class Readings(np.ma.MaskedArray):
        pass

    class Metres(np.ndarray):
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    for data in Readings([1.0, 1e6], mask=[False, True]), np.ones(2).view(Metres):
        with pytest.raises(mg.UnsupportedError, match=type(data).__name__):
            mg.grad(lambda w, data: np.sum(w * data))(1.0, data)


def test_a_ufunc_is_not_known_by_its_name():
    numba = pytest.importorskip("numba")

    @numba.vectorize(["float64(float64)"])
    def gamma(x):
        return x**2

    with pytest.raises(mg.UnsupportedError, match="gamma has no derivative"):
        mg.grad(gamma.ufunc)(3.0)


def test_a_node_that_outlives_its_transform_is_its_value():
    kept = {"mean": np.zeros(2)}

    def f(x):
        large = np.ones(3) * x[0]
        kept.update(large=weakref.ref(large._vertex.value), beta=x, total=np.sum(x + np.sum(large)))
        kept["mean"] = 0.5 * kept["mean"] + x
        return np.sum(x * kept["mean"])

    gc.disable()
    try:
        assert mg.grad(f)(np.ones(2)).tolist() == [2, 2]
        assert kept["large"]() is None
    finally:
        gc.enable()
    assert mg.grad(f)(np.ones(2)).tolist() == [2.5, 2.5]  # the old mean is a constant
    mean, total = kept["mean"], kept["total"]
    for result in mean * 2, np.exp(mean), mean[:1], mean.T, np.zeros_like(mean), mean.copy():
        assert type(result) is np.ndarray
    assert type(pickle.loads(pickle.dumps(mean))) is np.ndarray
    assert (float(total), str(mean), mean.tolist()) == (8, "[1.5 1.5]", [1.5, 1.5])
    mean += 1
    mean[0] = 0
    assert np.asarray(mean).tolist() == [0, 2.5] and mean.tobytes() == np.r_[0, 2.5].tobytes()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer to interrupt with")
def test_interrupts_leave_nothing_behind():
    before, step = np.geterr(), mg.grad(lambda x: x * x)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 3e-4, 500):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(10_000):
                    step(1.0)
                    np.sum(mg.variable([1.0]) * 2).backward()
            except KeyboardInterrupt:
                pass
    finally:
        signal.signal(signal.SIGALRM, handler)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        mg.grad(np.sqrt)(0.0), mg.grad(np.sqrt)(0.0)
    assert len(seen) == 2 and np.geterr() == before


@pytest.mark.parametrize(
    ("slip", "pointer"),
    [
        (lambda p: p.data, r"node\.value"),
        (lambda p: p.relu(), r"mg\.relu"),
        (lambda p: p.detach(), "stop_gradient"),
        (lambda p: p.item(), r"node\.value"),
        (lambda p: setattr(p, "grad", 0), "no need to zero"),
    ],
)
def test_habits_from_other_libraries_get_a_pointer(slip, pointer):
    with pytest.raises((AttributeError, mg.UnsupportedError), match=pointer):
        slip(mg.variable(1.0))


def test_backward_again_after_an_update_warns():
    w = mg.variable(3.0)
    loss = w * w
    loss.backward()
    w.value -= 1
    with pytest.warns(RuntimeWarning, match="Compute the loss again"):
        loss.backward()
    (w * w).backward()
    assert w.grad == 4


def test_trace_keeps_labels_and_takes_objects():
    @dataclasses.dataclass
    class Line:
        w: float

    def f(line, x, table):
        return (line.w * np.cumsum(x) - table.y).var() + x.median()

    table = pd.DataFrame({"x": [3.0, 1.0, 2.0], "y": [6.0, 2.0, 5.0]}, [7, 8, 9])
    assert mg.trace(f, Line(1.5), table.x, table).value == pytest.approx(
        f(Line(1.5), table.x, table)
    )


@pytest.mark.parametrize(
    "has_entries",
    [
        lambda x: hasattr(x, "__len__"),
        lambda x: isinstance(x, collections.abc.Iterable),
        lambda x: isinstance(x, collections.abc.Sized),
        np.iterable,
    ],
)
def test_a_scalar_has_no_entries_and_an_array_has(has_entries):
    def f(x, s):
        values = x, 2 * x, x[1:], x[0], np.sum(x), s, 2 * s
        return s * sum(2**at for at, value in enumerate(values) if has_entries(value))

    x, slope = np.ones(3), mg.grad(f, 1)
    assert f(x, 1.0) == 7
    assert mg.grad(f, (0, 1))(x, 1.0)[1] == mg.compile(slope)(x, 1.0) == 7
    assert mg.trace(f, x, 1.0, argnums=(0, 1)).value == 7
    assert mg.vmap(slope)(np.ones((2, 3)), np.ones(2)).tolist() == [7, 7]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.dot(x, 2.0),
        lambda x: np.dot(2, x),
        lambda x: np.tensordot(x, 2.0, 0),
        lambda x: np.concatenate([x, 2.0, 3], axis=None),
        lambda x: np.append(x, 2.0),
        lambda x: np.stack([x[0], 2.0]),
    ],
)
def test_a_python_number_widens_float32_just_where_it_does_in_numpy(f):
    x = np.float32([1, 3])
    for found in f(mg.variable(x)).value, mg.compile(f)(x):
        np.testing.assert_array_equal(found, f(x), strict=True)
