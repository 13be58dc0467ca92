"""Each way that a recording can go stale gives the plain function's answer."""

import abc
import collections
import concurrent.futures
import contextlib
import copy
import dataclasses
import enum
import functools
import math
import operator
import random
import signal
import time
import types
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import microgrid as mg

X = np.array([0.5, -1.5, 2.0])
SCALE = 2.0
pytestmark = pytest.mark.usefixtures("free_builds")


def scaled(x, scale):
    """Most tests end in this, so that they share one kernel."""
    return np.sum(x * x * scale)


def scaled_by_global(x):
    return scaled(x, SCALE)


def test_a_branch_on_a_value(backend, twins):
    f = twins(mg.value_and_grad(lambda x: np.sum(x**2) if x[0] > 0 else np.sum(x**3)))
    for x in (X, -X, 2 * X, -2 * X):
        f.recorded(x)


def test_a_loop_on_a_value(backend, twins):
    def halve(x):
        while x > 1:
            x = x / 2
        return x * x

    f = twins(mg.grad(halve))
    for x in (3.0, 0.5, 2.5, 0.25):
        f.recorded(x)


def test_a_boolean_mask(backend, twins):
    f = twins(mg.value_and_grad(lambda x: np.mean(x[x > 0] ** 2)))
    for x in (X, -X, X[::-1].copy(), np.abs(X)):
        f.recorded(x)


def test_a_mask_that_is_only_counted(backend, twins):
    f = twins(lambda x: scaled(x, 1.5 * len(x[x > 0])))
    f.recorded(X), f.recorded(-X)


def test_a_new_shape_dtype_or_layout(backend, twins):
    f = twins(lambda x: np.sum(x * x, axis=0))
    x = np.arange(12.0).reshape(3, 4)
    for each in (x, x[:2], np.asfortranarray(x), x.astype(np.float32), x.astype(int), x[::-1, ::2]):
        f.recorded(each)


def test_integer_and_string_arguments(backend, twins):
    f = twins(mg.grad(lambda x, n, how="twice": scaled(x, n * {"twice": 2.0, "half": 0.7}[how])))
    f.recorded(X, 1), f.recorded(X, 3), f.recorded(X, 3, how="half"), f.recorded(X, True)


def test_a_rebound_global_in_a_callee(backend, twins, monkeypatch):
    f = twins(mg.grad(lambda x: scaled_by_global(x)))
    f.recorded(X)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    f.recorded(X)
    monkeypatch.setitem(globals(), "scaled_by_global", lambda x: scaled(x, 7.0))
    f.recorded(X)


def test_a_rebound_closure_variable_in_a_callee(backend, twins):
    scale = 2.0

    def helper(x):
        return scaled(x, scale)

    f = twins(mg.grad(lambda x: helper(x)))
    f.recorded(X)
    scale = 3.0
    f.recorded(X)


def test_a_captured_array_refilled_in_place(backend, twins):
    weights = np.arange(6.0)[::2]
    f = twins(mg.grad(lambda x: scaled(x, weights)))
    f.recorded(X)
    weights[1] = -4
    f.recorded(X)


class Plain:
    scale = 2.0

    def get(self):
        return self.scale

    @property
    def doubled(self):
        return 2 * self.scale


class Slotted:
    __slots__ = ("scale",)

    def __init__(self):
        self.scale = 2.0


@dataclasses.dataclass
class Settings:
    scale: float = 2.0


class Pair(NamedTuple):
    first: float

    def get(self):
        return self.first * SCALE


class Mode(enum.Enum):
    SLOW = 1.5
    FAST = 2.5

    def get(self):
        return self.value * SCALE


def with_default(scale=2.0):
    return scale


def set_scale(owner):
    owner.scale = 5.0


def set_global(_):
    globals()["SCALE"] = 5.0


def with_scale(owner):
    owner.scale = 2.0
    return owner


# How to make some state, how a function reads it, and how it changes.
STATES = {
    "attribute": (Settings, lambda s: s.scale, set_scale),
    "shadowed class attribute": (Plain, lambda s: s.scale, set_scale),
    "class attribute": (lambda: type("T", (Plain,), {})(), Plain.get, lambda s: set_scale(type(s))),
    "method": (Plain, lambda s: s.get(), lambda s: setattr(s, "get", lambda: 9.0)),
    "property": (Plain, lambda s: s.doubled, set_scale),
    "slot": (Slotted, lambda s: s.scale, set_scale),
    "namespace": (lambda: types.SimpleNamespace(scale=2.0), lambda s: s.scale, set_scale),
    "module": (lambda: with_scale(types.ModuleType("config")), lambda s: s.scale, set_scale),
    "function attribute": (lambda: with_scale(lambda: 0), lambda s: s.scale, set_scale),
    "equality": (Settings, lambda s: 2.0 if s == Settings() else 3.0, set_scale),
    "equality of namespaces": (
        lambda: [types.SimpleNamespace(scale=2.0), types.SimpleNamespace(scale=2.0)],
        lambda s: 2.0 if s[0] == s[1] else 3.0,
        lambda s: set_scale(s[0]),
    ),
    "named tuple's class": (
        lambda: type("T", (Pair,), {"scale": 2.0})(1.0),
        lambda s: s.scale,
        lambda s: set_scale(type(s)),
    ),
    "new operator": (
        lambda: type("T", (Plain,), {})(),
        lambda s: 2.0 if s else 3.0,
        lambda s: setattr(type(s), "__len__", lambda self: 0),
    ),
    "dict entry": (lambda: {"a": [2.0]}, lambda s: s["a"][0], lambda s: s["a"].insert(0, 4.0)),
    "new key": (dict, lambda s: s.get("a", 2.0), lambda s: s.update(a=3.0)),
    "set": (set, lambda s: 2.0 if "a" in s else 3.0, lambda s: s.add("a")),
    "list length": (lambda: [1, 2], lambda s: 1.5 * len(s), list.pop),
    "array in a tuple": (lambda: (X.copy(),), lambda s: s[0], lambda s: s[0].put(0, 9)),
    "named tuple's method": (lambda: Pair(1.5), lambda s: s.get(), set_global),
    "enum's method": (lambda: Mode.FAST, lambda s: s.get(), set_global),
    "decorated": (lambda: np.errstate(all="ignore")(lambda: SCALE), lambda s: s(), set_global),
    "callable": (lambda: type("T", (Plain,), {"__call__": Plain.get})(), lambda s: s(), set_scale),
    "array with no axes": (lambda: [np.array(2.0)], lambda s: s[0], lambda s: s[0].fill(3)),
    "default": (
        lambda: types.FunctionType(with_default.__code__, {}, argdefs=(2.0,)),
        lambda s: s(),
        lambda s: setattr(s, "__defaults__", (3.0,)),
    ),
    "partial": (
        lambda: functools.partial(with_default, scale=2.0),
        lambda s: s(),
        lambda s: s.keywords.update(scale=3.0),
    ),
}


UNPROVED = {"slot", "module", "equality", "enum's method"}


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("passed", [False, True], ids=["captured", "passed"])
def test_changed_state(backend, twins, kind, passed, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    make, read, change = STATES[kind]
    state = make()
    if passed:
        f, args = twins(mg.grad(lambda x, given: scaled(x, read(given)))), (X, state)
    else:
        f, args = twins(mg.grad(lambda x: scaled(x, read(state)))), (X,)
    call = f if kind in UNPROVED else f.recorded
    before = call(*args)
    change(state)
    assert not np.allclose(call(*args), before)


@pytest.mark.parametrize(
    "read",
    [
        lambda s: getattr(s, "scale"),  # noqa: B009
        lambda s: vars(s)["scale"],
        lambda s: s.__dict__["scale"],
        lambda s: s.__getattribute__("scale"),
        lambda s: dataclasses.astuple(s)[0],
        lambda s: float(str(s)[15:-1]),
        lambda s: float(f"{s}"[15:-1]),
        lambda s: float("{0.scale}".format(s)),  # noqa: UP030, UP032
        lambda s: float(("%r" % s)[15:-1]),  # noqa: UP031
    ],
)
def test_state_read_by_a_back_door(numpy_only, twins, read):
    state = Settings()
    f = twins(lambda x: x * read(state))
    f(X)
    state.scale = 5.0
    f(X)


def test_identity_of_arguments(numpy_only, twins):
    f = twins(lambda a, b: a + b if a is b or a is X else a - b)
    x, y = X + 1, X + 2
    f(x, x), f(x, y), f(x, x), f(X, y)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(),
        lambda: np.random.default_rng().random(),
        lambda: RANDOM.random(),
        lambda: random.random(),
        lambda: time.perf_counter_ns(),
        functools.partial(next, iter(range(100))),
        collections.deque(range(100)).pop,
    ],
)
def test_a_random_draw(backend, draw):
    f = mg.compile(mg.grad(lambda x: x * draw()))
    assert len({f(1.0) for _ in range(4)}) == 4
    assert "Not compiled" in f.source


def test_side_effects_happen_once_a_call(backend, capsys):
    log, buffer, counter, count = [], np.zeros(1), Settings(0), 0

    class Counted:
        def __init__(self):
            counter.scale += 1

    def rebind(x):
        nonlocal count
        count += 1

    for effect in (
        lambda x: log.append(1),
        lambda x: np.add(buffer, 1, out=buffer),
        lambda x: Counted(),
        lambda x: print("called"),
        rebind,
    ):
        f = mg.compile(lambda x, effect=effect: (effect(x), x + 1)[1])
        assert [f(1.0), f(2.0), f(3.0)] == [2, 3, 4]
    assert (len(log), buffer[0], counter.scale, count) == (3, 3, 3, 3)
    assert capsys.readouterr().out == "called\n" * 3


def test_the_functions_module_is_left_alone(numpy_only, twins):
    f = twins(mg.grad(lambda x, xp=np: xp.sum(x**2) if xp == np else xp.sum(x**3)))
    f(X)
    twins(mg.grad(lambda x, xp=np: xp.sum(x**2) if xp is np else xp.sum(x**3)))(X)


def test_a_patched_library_function(numpy_only, twins, monkeypatch):
    f = twins(lambda x: mg.sigmoid(x) + np.linalg.norm(x) + np.cbrt(x))
    for module, name in ((mg, "sigmoid"), (np.linalg, "norm"), (np, "cbrt")):
        before = f.recorded(X)
        monkeypatch.setattr(module, name, np.tanh)
        assert not np.allclose(f.recorded(X), before)


def test_an_attribute_named_like_an_impure_function(numpy_only, twins):
    cfg = types.SimpleNamespace(load=2.0, random=False)
    twins(lambda x: np.sum(x) * cfg.load + cfg.random).recorded(X)


def test_the_courses_idioms_are_compiled(numpy_only, twins):
    def cost(params, decay):
        total = np.sum(params["W" + str(1)]) * np.sum(params[f"W{2}"])
        return total if decay == 0 else total + decay * np.sum(params["W1"] ** 2)

    f = twins(mg.grad(cost))
    for decay in (0.0, 0.1, 0.2):
        f.recorded({"W1": X, "W2": X + 1}, decay)


@pytest.mark.parametrize(
    ("f", "one", "equal"),
    [
        (lambda r: 1.0 * r.start, range(0), range(5, 5)),
        (lambda a: math.copysign(1, a), 0.0, -0.0),
        (lambda s: math.copysign(1, s.scale), Settings(0.0), Settings(-0.0)),
        (lambda d: math.copysign(1, *d), {0.0: 1}, {-0.0: 1}),
        (lambda d: 1.0 * isinstance(*d, bool), {1: 1}, {True: 1}),
    ],
)
def test_arguments_that_are_equal_and_yet_differ(numpy_only, twins, f, one, equal):
    f = twins(f)
    assert f.recorded(one) != f.recorded(equal)


def test_the_base_of_a_captured_view(numpy_only, twins):
    view = X.copy()[:1]
    f = twins(lambda x: x * view.base)
    f(X)
    view.base[2] = 9
    f(X)


def test_state_on_a_metaclass(numpy_only, twins):
    meta = type("Meta", (type,), {"scale": 2.0})
    kind = meta("Kind", (), {})
    f = twins(lambda x: x * kind.scale)
    f(X)
    meta.scale = 3.0
    f(X)


@pytest.mark.parametrize("divide", [operator.truediv, operator.floordiv, operator.mod])
def test_python_floats_do_not_divide_by_zero(backend, twins, divide):
    f = twins(lambda a, b: np.exp(-np.fmin(divide(a, b), 9)) + 1)
    f.recorded(1.0, 2.0)
    with pytest.raises(ZeroDivisionError):
        f.compiled(1.0, 0.0)


def test_a_write_through_asarray_reaches_the_argument(numpy_only):
    def count(labels):
        np.asarray(labels)[0] += 1

    labels = np.zeros(2, int)
    mg.compile(count)(labels)
    assert labels[0] == 1


def test_a_method_that_changes_its_object_still_does(numpy_only):
    model = types.SimpleNamespace(w=X, log=[])
    f = mg.compile(lambda model: (model.log.append(1), model.w * 2)[1])
    f(model), f(model)
    assert model.log == [1, 1]


def test_an_argument_that_is_also_captured(numpy_only, twins):
    first = Plain()
    first.scale = 3.0
    f = twins(lambda x, layer: x * layer.scale if layer == first else x)
    f(X, first), f(X, copy.copy(first))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_interrupts_leave_nothing_behind(numpy_only, twins):
    f, before = twins(mg.grad(lambda x, n: scaled(x, n))), np.geterr()
    handler, moments = signal.signal(signal.SIGALRM, signal.default_int_handler), random.Random(0)
    try:
        for n in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 3e-3))
                for _ in range(100_000):  # Python drops an interrupt that lands in a finaliser
                    f.compiled(X, n % 40)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert np.geterr() == before
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # which a held lock would stop
        pool.submit(f, X[:2], 2).result(timeout=20)
    twins(mg.grad(scaled)).recorded(X, 2.0)


def test_a_function_that_changes_its_arguments_still_does(backend):
    def update(x, log):
        x -= 1
        log.append(None)

    f, x, log = mg.compile(update), np.zeros(2), []
    f(x, log), f(x, [])
    assert x.tolist() == [-2, -2] and log == [None]
    mg.compile(lambda log: log.append(None))(log)
    assert log == [None, None]


def test_an_index_out_of_range(backend, twins):
    f = twins(mg.grad(lambda x, at: np.sum(x[at] ** 2)))
    f.recorded(X, np.array([0, -1, 0]))
    for bad in (3, -4):
        with pytest.raises(IndexError):
            f.compiled(X, np.array([0, bad, 0]))
    f.recorded(X, np.array([1, 1, 2]))


def test_an_index_out_of_range_whose_result_is_unused(numpy_only):
    f = mg.compile(lambda x, at: (x[at], x + 1)[1])
    f(X, np.array([0]))
    with pytest.raises(IndexError):
        f(X, np.array([3]))


def test_errors_are_the_plain_functions(numpy_only, twins):
    def checked(x, y):
        if x < 0:
            raise ValueError("negative")
        return x / y

    f = twins(checked)
    for _ in range(2):
        with pytest.raises(ValueError, match="negative"):
            f.compiled(-1.0, 1.0)
        f.recorded(1.0, 2.0)
        with pytest.raises(ZeroDivisionError):
            f.compiled(1.0, 0.0)
    with pytest.raises(mg.InputError, match=r"matmul.*\(3,\) and \(2,\)"):
        mg.compile(mg.grad(lambda a, b: a @ b))(X, X[:2])


def test_one_warning_for_a_result_that_is_not_finite(backend, twins):
    f = twins(mg.grad(lambda x: np.sum(np.log(x))))
    for x in (X, np.abs(X), X, X):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            f.compiled(x)
        assert [each.category for each in caught] == [mg.NonFiniteWarning] * int(x.min() < 0)
    f.recorded(np.abs(X))


def test_one_warning_where_nothing_varies(numpy_only):
    f = mg.compile(mg.grad(lambda x: np.sqrt(x)))
    for _ in range(2):
        with pytest.warns(mg.NonFiniteWarning) as caught:
            assert f(0) == np.inf
        assert len(caught) == 1


def test_numpys_warning_for_a_result_that_is_not_finite(numpy_only):
    f = mg.compile(lambda x: np.log(x))
    f(np.abs(X))
    with pytest.warns(RuntimeWarning, match="invalid value"):
        f(X)


def test_what_was_not_selected_is_masked_by_the_next_program(backend, twins):
    f = twins(mg.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x), 0))))
    f(X), f.recorded(-X)
    with pytest.warns(mg.NonFiniteWarning):
        f.compiled(X * np.inf)


def test_python_floats_keep_their_own_arithmetic(numpy_only, twins):
    twins(lambda a: (a > 0) + (a > 1))(2.0)
    twins(lambda a: a > 0)(2.0)
    twins(lambda a, x: a * 2 * x).recorded(2.0, X.astype(np.float32))
    twins(mg.value_and_grad(lambda a, x: np.sum(a * x))).recorded(2.0, X.astype(np.float32))
    f = twins(lambda x, sigma: x * math.log(sigma))
    f.recorded(X, 2.0), f.recorded(X, 3.0)


@pytest.mark.parametrize(
    "f", [mg.sigmoid, mg.exp, np.abs, abs, np.square, lambda a: np.add(a, 1), lambda a: a // 0.3]
)
def test_a_python_float_stays_one_where_it_would(numpy_only, twins, f):
    twins(lambda a, x: (f(a), f(a) * x)).recorded(0.5, X.astype(np.float32))


def counted(labels):
    counts = np.zeros_like(labels)
    np.add.at(counts, labels, 1)
    return counts


@pytest.mark.parametrize(
    "f",
    [
        lambda a, labels: {1.0: 5.0}.get(a, 7.0),
        lambda a, labels: a / len(set(labels)),
        lambda a, labels: 2.0 if (a > 0) is True else 3.0,
        lambda a, labels: np.array([a, 2.0][1:] * labels.max()),
        lambda a, labels: 2.0 if str(a) == "1.0" else 3.0,
        lambda a, labels: 2.0 if True is (a > 0) else 3.0,
        lambda a, labels: 2.0 if (labels[0] > 0) is np.True_ else 3.0,
        lambda a, labels: 2.0 if isinstance(a > 0, bool) else 3.0,
        lambda a, labels: 2.0 if isinstance(np.greater(a, 0), bool) else 3.0,
        lambda a, labels: 2.0 if f"{labels[0]}" == "0" else 3.0,
        lambda a, labels: counted(labels),
    ],
)
def test_where_a_stand_in_would_differ_from_the_number(numpy_only, twins, f):
    f = twins(f)
    f(1.0, np.array([0, 2, 2])), f(-1.0, np.array([1, 1, 1]))


def test_an_array_with_no_axes_is_changed_in_place(numpy_only):
    def advance(t):
        t += 1

    t = np.array(0.0)
    mg.compile(advance)(t)
    assert t == 1


class Model(abc.ABC):
    @abc.abstractmethod
    def predict(self, w): ...

    def cost(self, w):
        return scaled(self.predict(w), 2.0)


class RandomModel(Model):
    def __init__(self):
        self.offset = np.random.default_rng(0).normal(size=3)
        self.steps = 0

    def predict(self, w):
        return w + self.offset


def test_a_model_with_a_random_start_is_compiled(numpy_only, twins):
    model = RandomModel()
    f = twins(mg.grad(model.cost))
    f.recorded(X)
    source, model.steps = f.compiled.source, 1
    f.recorded(X)
    assert f.compiled.source is source
    model.offset += 1
    f.recorded(X)


def test_numpy_as_an_argument_is_pure_but_for_its_random_numbers():
    def cost(xp, x):
        return xp.linalg.norm(xp.exp(x)) + len(x) % 2

    def noisy(xp, x):
        return xp.sum(x) + xp.random.rand()

    step, draw = (mg.compile(functools.partial(f, np)) for f in (cost, noisy))
    assert step(np.zeros(4)) == 2 and "it uses" not in step.source
    assert len({draw(np.zeros(4)) for _ in range(3)}) == 3
