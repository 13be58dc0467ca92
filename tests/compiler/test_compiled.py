"""What users write is compiled, and behaves as the plain function does."""

import collections
import concurrent.futures
import dataclasses
import gc
import itertools
import math
import numbers
import os
import pickle
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from lesson import cost

import microgrid as mg
from microgrid.compiler import backends
from microgrid.compiler.kernels import Backend, Declined, Kernel
from microgrid.transforms import trees

RANDOM = np.random.default_rng(0)
w, b = RANDOM.normal(size=(2, 1)), 0.25
X, Y = RANDOM.normal(size=(2, 20)), RANDOM.integers(2, size=(1, 20)).astype(float)
x = np.array([0.5, -1.5, 2.0, 1.0])


def squares(w, X, y):
    return np.mean((np.dot(X, w) - y) ** 2)


@mg.compile
def decorated(x):
    return x * 2


def test_the_textbook_cost(backend, twins):
    step = twins(mg.value_and_grad(cost, argnums=(0, 1)))
    _, (dw, db) = step.recorded(w, b, X, Y)
    dZ = 1 / (1 + np.exp(-(w.T @ X + b))) - Y
    np.testing.assert_allclose(dw, X @ dZ.T / 20)
    np.testing.assert_allclose(db, dZ.mean())
    source = step.compiled.source
    step.recorded(w * 1000, -b, X + 1, 1 - Y)
    assert step.compiled.source is source
    assert ("def kernel" in source) == (backend == "fused")
    compile(source, "source", "exec")
    # A kernel may fold the others into the formulas that use them.
    for name in ("Z", "J", "dw", "db", *["A", "dZ"] * (backend == "numpy")):
        assert f" {name} = " in source


def test_the_lessons_own_cost(numpy_only, twins):
    step = twins(mg.value_and_grad(mg.logistic.cost, argnums=(0, 1)))
    step.recorded(w, b, X, Y), step.recorded(w, b, X.tolist(), Y.astype(int).tolist())
    step.recorded(w, b, pd.DataFrame(X), pd.Series(Y[0]))
    twins(mg.logistic.hand_gradients).recorded(w, b, X, Y)


def test_names_stay_text(backend, twins):
    hostile = "x\n'''); raise SystemExit #"
    f = twins(mg.grad(lambda p: np.sum((p[hostile] * p["np"]).named(hostile) * p["class"])))
    f.recorded({hostile: x, "np": x + 1, "class": 2.0})


def test_results_alias_nothing(backend, twins):
    def f(x):
        y = x * 2
        return x, x[:2], y, y, y.reshape(2, 2).T, np.zeros(3), np.arange(2.0), X, (x + 1).T

    f, given = twins(f), x.copy()
    arrays = [*f.recorded(given), *f.recorded(given), given, X]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    for array in arrays[:-2]:
        array[...] = 99
    np.testing.assert_array_equal(given, x)
    f.recorded(given)


def test_nested_params_aux_and_keywords(backend, twins):
    Layer = collections.namedtuple("Layer", "W b")

    def f(params, x, *, scale=1.0):
        hidden = np.tanh(params["layers"][0].W @ x + params["layers"][0].b)
        return scale * np.sum(hidden * params["out"]), {"hidden": hidden, "count": 2, "no": None}

    params = {"layers": [Layer(X[:, :4].copy(), 0.5)], "out": np.ones(2)}
    f = twins(mg.value_and_grad(f, has_aux=True))
    f.recorded(params, x, scale=2.0), f.recorded(params, x, scale=3.0)
    f.recorded(dict(reversed(params.items())), x, scale=3.0)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda a: a.round().astype(np.int32),
        lambda a: a > 0,
        lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    ],
    ids=["lists", "ints", "booleans", "pandas"],
)
def test_data_in_any_ordinary_form(backend, twins, convert):
    f = twins(mg.value_and_grad(squares))
    f.recorded(x[:2], convert(X.T.copy()), convert(Y[0]))
    source = f.compiled.source
    f.recorded(x[:2], convert(X.T.copy() + 1), convert(1 - Y[0]))
    assert f.compiled.source is source


def test_pandas_labels_in_the_textbook_cost(numpy_only, twins):
    twins(mg.grad(cost)).recorded(w, b, pd.DataFrame(X), pd.Series(Y[0]))
    f = twins(lambda w, frame: frame.values @ w + frame.to_numpy()[:, 0] / frame.shape[0])
    f.recorded(x[:2], pd.DataFrame(X.T))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.sum(a * 2),
        lambda a: np.array(a + a),
        lambda a: 1.0 * (a == a),
        lambda a: a,
        lambda a: a[3] * len(a),
        lambda a: sum(a),
        lambda a: np.mean(a),
        lambda a: np.ones(20) * a,
        lambda a: np.concatenate([a, x]),
        lambda a: 2.0 if isinstance(a, list) else 3.0,
        mg.grad(lambda a: a[0] * a[1]),
        mg.grad(lambda a: np.sum(np.stack(a) ** 2)),
    ],
)
def test_a_list_keeps_its_own_meaning(numpy_only, twins, f):
    f = twins(f)
    f.recorded(X[0].tolist()), f.recorded(X[1].tolist())


def test_pandas_keeps_its_own_meaning(numpy_only, twins):
    a, gap = pd.Series(X[0]), pd.Series(np.where(Y[0], X[0], np.nan))
    for f in (lambda a, b: np.mean(b), lambda a, b: (a - b).sum(), lambda a, b: 1 - a * 2):
        f = twins(f)
        f(a, a), f(a, gap), f(a, a[::-1])
    twins(mg.grad(lambda w, a: (w * w, a), has_aux=True))(2.0, a)


def test_type_tests(numpy_only, twins):
    def f(w, data):
        total = np.sum(data)
        kinds = isinstance(total, float), isinstance(total, numbers.Real), np.isscalar(w)
        kinds += isinstance(data, list), isinstance(data, np.ndarray)
        return w * total * sum(kind << at for at, kind in enumerate(kinds))

    for pair in (twins(f), twins(mg.grad(f))):
        for data in (X[0], X[0].tolist(), pd.Series(X[0]), np.float32(Y[0])):
            pair.recorded(2.0, data)


def test_asarray_gives_the_plain_answer(numpy_only, twins):
    f = twins(lambda x: np.array([x[1], -x[0], 1]) * np.asarray(x)[:3])
    f.recorded(x), f.recorded(x + 1)

    def helper(data):
        return np.asarray(data, float), np.array(data)

    f = twins(mg.grad(lambda w, data: np.sum(w * helper(data)[0] ** helper(data)[1])))
    for data in (x**2, pd.Series(x**2), [1.0, 2.0]):
        f.recorded(2.0, data)


def test_functions_keep_their_identity_beside_asarray(numpy_only, twins):
    def double(x):
        return 2 * x

    def f(x, activation, xp=np):
        same = activation == double and xp == np
        return np.asarray(x) * same + {double: 1.0, np.sin: 2.0}[activation]

    f = twins(f)
    f.recorded(x, double), f.recorded(x, np.sin)


def test_a_sparse_matrix_stays_sparse(numpy_only, twins):
    matrix = pytest.importorskip("scipy.sparse").eye_array(100_000, 4, format="csr")
    passed = twins(mg.grad(lambda w, X: np.sum((X @ w) ** 2)))
    captured = twins(mg.grad(lambda w: np.sum((matrix @ w) ** 2)))
    for _ in range(2):
        passed.recorded(x, matrix), captured.recorded(x)
        matrix.data += 1


def test_pandas_statistics_and_labels(numpy_only, twins):
    f = twins(mg.value_and_grad(lambda w, table: (table["y"] - w * table["x"]).var()))
    table = pd.DataFrame({"x": X[0], "y": X[1]})
    for each in (table, table + 1, table.sort_values("x"), table[["y", "x"]]):
        f.recorded(2.0, each)
    f(2.0, table.astype({"y": int})), f(2.0, table.where(table > -1))


class Line:
    def __init__(self, w, b):
        self.w, self.b, self.name = w, b, "line"

    def cost(self, X):
        return np.sum((self.w.T @ X + self.b) ** 2)


def test_an_object_as_parameters(backend):
    plain = mg.grad(Line.cost)
    step, sources = mg.compile(plain), []
    for line in (Line(w, b), Line(w + 1, -b)):
        ours, theirs = step(line, X), plain(line, X)
        assert type(ours) is Line and ours.name == "line"
        np.testing.assert_allclose([*ours.w.flat, ours.b], [*theirs.w.flat, theirs.b])
        sources.append(step.source)
    assert sources[0] is sources[1] and "Not compiled" not in step.source


def test_an_array_made_of_scalar_nodes(numpy_only, twins):
    def energy(k, state):
        for _ in range(3):
            state = state + 0.1 * np.array([state[1], -k * state[0]])
        return np.sum(state**2)

    f = twins(mg.value_and_grad(energy))
    f(2.0, x[:2]), f(3.0, x[2:])


def test_checks_of_the_input_are_no_obstacle(numpy_only, twins):
    limits = {"ndim": 1}

    def f(w):
        if not w.ndim <= limits["ndim"]:
            raise AssertionError(f"w has {w.ndim} axes")
        if len(w) < 2:
            raise ValueError(f"{w!r} is too short")
        return np.sum(w)

    f = twins(f)
    f.recorded(x)
    with pytest.raises(ValueError, match=r"array\(\[0.5\]\) is too short"):
        f.compiled(x[:1])
    limits["ndim"] = 0
    with pytest.raises(AssertionError, match="1 axes"):
        f.compiled(x)


def test_a_dataclass_made_for_each_call(numpy_only, twins):
    @dataclasses.dataclass(frozen=True)
    class Config:
        l2: float
        activation: str = "tanh"

    def f(x, config):
        y = np.tanh(x) if config.activation == "tanh" else mg.relu(x)
        return np.sum(y) + config.l2 * np.sum(x**2)

    f = twins(mg.grad(f))
    f.recorded(x, Config(0.1))
    source = f.compiled.source
    f.recorded(x + 1, Config(0.1))
    assert f.compiled.source is source
    f.recorded(x, Config(0.2)), f.recorded(x, Config(0.2, "relu"))


def test_writes_through_slices(backend, twins):
    def f(x):
        y = np.zeros_like(x)
        tail = y[1:]
        y[1:] += x[:-1] ** 2
        y[0] = x[3]
        tail *= x[1:]
        return np.sum(y * x)

    twins(mg.value_and_grad(f)).recorded(x)


def test_a_write_through_a_reshape_that_depends_on_the_layout(numpy_only, twins):
    def f(x):
        y = x * 2
        y.reshape(-1)[0] = 7
        return y

    f = twins(f)
    f(X), f(np.asfortranarray(X))


def test_transforms_inside_and_outside(backend, twins):
    def f(x):
        return np.tanh(x) * x**3

    twins(mg.grad(mg.grad(f))).recorded(0.7)
    assert mg.grad(mg.compile(f))(0.7) == mg.grad(f)(0.7)
    twins(mg.grad(mg.compile(mg.grad(f)))).recorded(0.7)


def test_a_users_operation(backend, twins):
    power = [3]
    cube = mg.operation(
        lambda x: np.array([entry ** power[0] for entry in x.tolist()]),
        lambda g, out, x: g * power[0] * x ** (power[0] - 1),
        name="add",
    )
    f = twins(mg.value_and_grad(lambda x: np.sum(cube(x))))
    f.recorded(x), f.recorded(x + 1)
    power[0] = 4
    f.recorded(x)


def test_a_graph_by_hand_inside(numpy_only, twins):
    def f(x):
        v = mg.variable(x)
        np.sum(v * v * x).backward()
        return v.grad

    f = twins(f)
    f(x), f(x + 1)
    outside = mg.variable(2.0)
    g = mg.compile(lambda x: outside * x)
    g(3.0), g(4.0).backward()
    assert outside.grad == 4


def test_seeds_take_no_memory(numpy_only):
    large = np.ones(1_000_000)
    f = mg.compile(mg.grad(lambda x: np.mean(x * x * np.ones(len(x)))))
    f(x)
    tracemalloc.start()
    f(large)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < large.nbytes / 10


def test_arguments_are_not_kept(backend):
    f, data = mg.compile(mg.value_and_grad(cost, argnums=(0, 1))), X.copy()
    f(w, b, data, Y)
    reference = weakref.ref(data)
    del data
    gc.collect()
    assert reference() is None


def test_threads(backend):
    plain = mg.value_and_grad(cost, argnums=(0, 1))
    step = mg.compile(plain)

    def work(seed):
        args = w + seed, b, X[:, : 18 + seed % 3].copy(), Y[:, : 18 + seed % 3].copy()
        expected = trees.flatten(plain(*args))
        for _ in range(200):
            for ours, theirs in zip(trees.flatten(step(*args)), expected, strict=True):
                assert np.allclose(ours, theirs, rtol=1e-12)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(6)))


def test_pickle_and_methods(numpy_only):
    step = mg.compile(mg.grad(cost))
    expected = step(w, b, X, Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(step))(w, b, X, Y), expected)
    assert pickle.loads(pickle.dumps(decorated)) is decorated

    class Model:
        scale = 3.0

        @mg.compile
        def predict(self, x):
            return self.scale * x

    assert Model().predict(x=2.0) == 6


def test_only_functions_are_compiled():
    with pytest.raises(TypeError, match="needs a function, not int"):
        mg.compile(3)
    assert "not been called" in mg.compile(cost).source


def test_llvmlite_is_not_imported_until_it_is_needed():
    code = "import sys, microgrid; microgrid.compile(abs); sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("sys.modules['llvmlite'] = None", "llvmlite is not installed"),
        ("sys.modules['platformdirs'] = None", "platformdirs is not installed"),
        ("sys.path.insert(0, '.')", "ImportError: its library is missing"),
    ],
)
def test_a_llvmlite_that_does_not_work(tmp_path, damage, reason):
    pytest.importorskip("llvmlite")
    (tmp_path / "llvmlite.py").write_text("raise ImportError('its library is missing')")
    code = f"""import sys; {damage}
import microgrid as mg
f = mg.compile(mg.grad(lambda x: x * x * x))
print(f(2.0), *f.source.replace('#', '').split())"""
    env = os.environ | {"MICROGRID_CACHE": str(tmp_path), "PYTHONSAFEPATH": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, text=True
    )
    assert printed.startswith("12.0 As NumPy, since") and reason in printed


def test_the_first_back_end_to_take_a_recording_runs_it(monkeypatch, twins):
    class Picky(Backend):
        def takes(self, vertices):
            raise Declined("this one is picky")

    class Exponentials(Backend):
        def fuses(self, vertex):
            return vertex.op.name == "exp"

        def build(self, vertices, outputs, checks):
            return Chain(vertices, outputs)

    class Chain(Kernel):
        summary = "A chain of exponentials."

        def __init__(self, vertices, outputs):
            self.inputs, self.outputs, self.count = vertices[0].inputs, outputs, len(vertices)

        def write_call(self, source, names):
            call = "np.exp(" * self.count + names[self.inputs[0]] + ")" * self.count
            source.add(f"{names[self.outputs[0]]} = {call}")
            return ""

    monkeypatch.setattr(backends, "BACKENDS", [Picky(), Exponentials()])
    f = twins(lambda x: np.exp(np.exp(np.exp(x / 2))) + 1)
    f.recorded(x)
    assert f.compiled.source.startswith("# A chain of exponentials. As NumPy, since this one is")


def test_the_repr_shows_what_was_compiled():
    assert repr(mg.compile(squares)) == "compile(squares)"
    assert repr(mg.compile(mg.grad(squares))) == "compile(grad(squares))"


@pytest.mark.parametrize("point", [0.5, x, x.astype(np.float32)])
def test_a_taylor_series_with_factorials_beyond_int64(backend, twins, point):
    f = twins(mg.grad(lambda x: np.sum(sum(x**n / math.factorial(n) for n in range(25)))))
    f.recorded(point)
    assert backend == "numpy" or "As NumPy" not in f.compiled.source


@pytest.mark.parametrize("steps", [1, 200])
def test_integers_are_compared_exactly_with_one_beyond_int64(backend, twins, steps):
    f = twins(lambda n, x: sum(np.where(n < 2**63, x + t, 0) * (n != 2**70) for t in range(steps)))
    f.recorded(np.array([2**63 - 1, 0, 1, -1]), x)


@pytest.mark.parametrize(("fitting", "number"), [(-128.5, np.nan), (127.5, 128.0), (127, -129)])
def test_a_number_that_an_array_of_integers_cannot_hold_raises(backend, twins, fitting, number):
    def counted(counts, number):
        counts = counts.copy()
        counts[0] = number
        return counts * 2.0 + 1

    f = twins(counted)
    f.recorded(np.arange(4, dtype=np.int8), fitting)
    with pytest.raises((ValueError, OverflowError), match=r"NaN to integer|out of bounds"):
        f.compiled(np.arange(4, dtype=np.int8), number)


def test_a_reason_that_two_back_ends_share_is_given_once(monkeypatch, twins):
    monkeypatch.setattr("microgrid.compiler.cpu._import_kernel", lambda: "llvmlite is missing")
    f = twins(lambda x: sum(x * t for t in range(300)))
    f.recorded(x)
    assert f.compiled.source.startswith("# As NumPy, since llvmlite is missing: ")


def test_a_function_with_no_derivative_is_recorded_on_data(backend, twins):
    def binned(w, x, weights):
        counts, edges = np.histogram(x, 3, range=(-2, 2), weights=weights)
        return np.sum(w * counts * edges[1:])

    f = twins(mg.grad(binned))
    f.recorded(np.ones(3), x, x * x)
    f.recorded(np.ones(3), -x / 2, x + 3)
    assert "plain_histogram" in f.compiled.source
