"""vmap, vjp and jvp, alone and with the other transforms."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg

random = np.random.default_rng(0)
both = pytest.mark.parametrize("wrap", [lambda f: f, mg.compile], ids=["eager", "compiled"])


def looped(f, in_axes, *args):
    pairs = list(zip(args, in_axes, strict=True))
    size = next(np.shape(x)[axis] for x, axis in pairs if axis is not None)
    examples = ([x if a is None else np.take(x, i, a) for x, a in pairs] for i in range(size))
    return np.stack([f(*example) for example in examples])


def loss(w, b, x, y):
    a = mg.sigmoid(w @ x + b)
    return -(y * np.log(a) + (1 - y) * np.log(1 - a))


@both
def test_gradients_of_each_example(wrap):
    w, X, y = random.normal(size=3), random.normal(size=(3, 7)), np.arange(7) % 2
    dw, db = wrap(mg.vmap(mg.grad(loss, (0, 1)), (None, None, 1, 0), (1, 0)))(w, 0.5, X, y)
    dz = mg.sigmoid(w @ X + 0.5) - y
    assert_allclose(dw, X * dz)
    assert_allclose(db, dz)
    total = mg.grad(lambda w: np.sum(mg.vmap(loss, (None, None, 1, 0))(w, 0.5, X, y)))
    assert_allclose(wrap(total)(w), X @ dz)


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (-1, None)])
@pytest.mark.parametrize("right", [(3,), (3, 1), (3, 2), (2, 3, 2)])
@pytest.mark.parametrize("left", [(3,), (1, 3), (4, 3), (5, 1, 4, 3)])
def test_products(left, right, in_axes):
    def sample(shape, axis):
        return random.normal(size={0: (6, *shape), -1: (*shape, 6), None: shape}[axis])

    args = list(map(sample, (left, right), in_axes))
    assert_allclose(mg.vmap(np.matmul, in_axes)(*args), looped(np.matmul, in_axes, *args))


INDICES = [
    lambda i: i,
    lambda i: (slice(None), i),
    lambda i: (i, slice(1, None), 0),
    lambda i: (None, ..., i, [[0], [2]]),
    lambda i: (slice(None), i, None, i),
]


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
@pytest.mark.parametrize("index", INDICES)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_reading_and_writing_at_an_index(index, in_axes, shape):
    def f(x, i):
        y = x * np.ones_like(i, float, shape=())
        y[index(i)] = y[index(i)] ** 2
        return np.sum(np.sin(y * np.arange(5)))

    def read(x, i):
        return (mg.constant(x) if type(x) is np.ndarray and isinstance(i, mg.Node) else x)[index(i)]

    x, i = random.normal(size=(6, 3, 4, 5)), random.integers(3, size=(6, *shape))
    args = [a[0] if axis is None else a for a, axis in zip((x, i), in_axes, strict=True)]
    for each in (read, f, mg.grad(f)):
        assert_allclose(mg.vmap(each, in_axes)(*args), looped(each, in_axes, *args))


def test_masks():
    def clipped(x):
        x[x < 0] = 0
        return x

    X = np.array([[1.0, -2.0], [3.0, 4.0]])
    assert_array_equal(mg.vmap(clipped)(X), [[1, 0], [3, 4]])
    assert X[0, 1] == -2
    with pytest.raises(mg.InputError, match=r"np\.where"):
        mg.vmap(lambda x: x[x > 0].sum())(X)


@both
def test_nested_maps(wrap):
    a, b = random.normal(size=(4, 3)), random.normal(size=(5, 3))
    assert_allclose(wrap(mg.vmap(mg.vmap(np.dot, (None, 0)), (0, None)))(a, b), a @ b.T)
    hessians = wrap(mg.vmap(mg.hessian(lambda x: np.sum(x**3))))(b.T)
    assert_allclose(hessians, 6 * b.T[:, None] * np.eye(5))


@dataclasses.dataclass
class Example:
    x: np.ndarray
    label: np.ndarray
    note: str = "kept"


def test_trees_and_objects():
    X = np.arange(6.0).reshape(3, 2)
    found = mg.vmap(lambda p, k: {"y": p["x"] * p["c"] + k, "c": 1.0}, [{"x": 1, "c": None}])
    result = found({"x": X, "c": 2}, k=np.array([10, 20]))
    assert_array_equal(result["y"], 2 * X.T + [[10], [20]])
    assert_array_equal(result["c"], [1, 1])
    assert_array_equal(mg.vmap(lambda x: x + 1)([1, 2]), [2, 3], strict=True)
    picked = mg.vmap(lambda e: Example(e.x[e.label], e.label))(Example(X, np.array([1, 0, 1])))
    assert picked.x.tolist() == [1, 2, 5] and picked.note == "kept"


def test_functions_with_no_rule_run_on_each_example():
    X = random.normal(size=(3, 5))
    cube = mg.operation(lambda x: np.asarray(x) ** 3, lambda g, out, x: 3 * g * x * x)
    assert_allclose(mg.vmap(mg.grad(lambda x: cube(x).sum()))(X), 3 * X * X)
    assert_allclose(mg.vmap(np.unique)(X), np.sort(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mg.vmap(lambda x: x if x > 0 else -x)(x), "np.where in place of `if`"),
        (lambda x: mg.vmap(np.add)(x, x[:2]), r"lengths \[2, 3\]"),
        (lambda x: mg.vmap(np.add)(x, 1.0), "Give None"),
        (lambda x: mg.vmap(np.sin, None)(x), "no axis"),
        (lambda x: mg.vmap(np.add, (0,))(x, x), "not nested"),
        (lambda x: mg.vmap(np.sin, 0, None)(x), "varies"),
        (lambda x: mg.jvp(np.sin, x, x), "tuples"),
        (lambda x: mg.jvp(np.sin, (x,), (x[:2],)), "shape"),
        (lambda x: mg.vjp(np.sin, x)[1](1.0), "shape"),
    ],
)
def test_errors(call, message):
    with pytest.raises(mg.MicrogridError, match=message):
        call(np.ones(3))


def test_what_is_not_finite():
    safe = mg.vmap(mg.grad(lambda x: np.where(x > 0, np.sqrt(x), 0)))
    assert_array_equal(safe(np.array([-1.0, 4.0])), [0, 0.25])
    x = np.array([-1.0, 4.0])
    assert mg.jvp(lambda x: np.where(x > 0, np.sqrt(x), 0), (x,), (x,))[1].tolist() == [0, 1]


def test_a_nan_in_one_example_warns():
    with pytest.warns(mg.NonFiniteWarning, match="sqrt"):
        assert_array_equal(mg.vmap(mg.grad(np.sqrt))(np.array([-1.0, 4.0])), [np.nan, 0.25])


def curve(p, x):
    return {"y": np.sin(p["a"] * x), "z": p["a"] ** 2}


@both
def test_jvp_and_vjp(wrap):
    x, v = random.normal(size=(2, 4))
    value, rate = wrap(lambda x, v: mg.jvp(curve, ({"a": 2.0}, x), ({"a": 1}, v)))(x, v)
    assert_allclose(value["y"], np.sin(2 * x))
    assert_allclose(rate["y"], np.cos(2 * x) * (x + 2 * v))
    assert rate["z"] == 4
    dp, dx = wrap(lambda x, v: mg.vjp(curve, {"a": 2.0}, x)[1]({"z": 1.0, "y": v}))(x, v)
    assert_allclose(dp["a"], 4 + np.sum(v * x * np.cos(2 * x)))
    assert_allclose(dx, 2 * v * np.cos(2 * x))


def test_they_compose():
    x, eye = random.normal(size=4), np.eye(4)
    _, pull_back, aux = mg.vjp(lambda x: (np.cumsum(x**3), "aux"), x, has_aux=True)
    wanted = np.tri(4) * 3 * x**2
    x, old = x.copy(), x
    old[:] = 0
    assert aux == "aux"
    assert_allclose(pull_back(eye[3])[0], wanted[3])
    assert_allclose(mg.vmap(pull_back)(eye)[0], wanted)
    columns = mg.vmap(lambda v: mg.jvp(lambda x: np.cumsum(x**3), (x,), (v,))[1], out_axes=1)
    assert_allclose(columns(eye), wanted)
    assert mg.jvp(mg.grad(lambda x: x**3), (2.0,), (1.0,)) == (12, 12)
    assert mg.grad(lambda x: mg.jvp(lambda y: y**3, (x,), (x,))[1])(2.0) == 36
    assert mg.jvp(lambda x: 3.0, (2.0,), (1.0,)) == (3, 0)


@pytest.mark.parametrize("read", [lambda g: g, np.asarray, mg.stop_gradient])
def test_jvp_of_a_custom_derivative(read):
    double = mg.operation(lambda x: 2 * x, lambda g, out, x: 2 * read(g))
    x = np.arange(3.0)
    assert_allclose(mg.jvp(lambda x: double(x) + x, (x,), (x,))[1], 3 * x)


def test_gradients_of_each_example_are_compiled():
    each = mg.compile(mg.vmap(mg.grad(loss), (None, None, 1, 0)))
    each(np.ones(3), 0.5, random.normal(size=(3, 7)), np.ones(7))
    assert "Not compiled" not in each.source
