"""Objects as parameters, and `mg.flatten`, against gradients that are worked out by hand."""

import collections
import dataclasses
import functools
import threading
import types
import weakref

import numpy as np
import pandas as pd
import pytest

import microgrid as mg
from microgrid.scipy import stats

X = np.array([[1.0, 2.0], [3.0, 4.0]])


class Net:
    """`store(net)` gives its `layer`, which must compute `h @ net.w`."""

    def __eq__(self, other):  # as a dataclass has
        return False

    def __init__(self, store):
        self.layer = None  # so that it is met before what it refers to
        self.w = np.ones(2)
        self.layer = store(self)

    def linear(self, h):
        return h @ self.w

    def cost(self):
        return np.sum(self.layer(X) ** 2)


class Caller:
    def __init__(self, net):
        self.net = net

    def __call__(self, h):
        return h @ self.net.w


class Key:
    def __init__(self, net):
        self.w = net.w


class Tied:
    def __init__(self, w):
        self.w, self.params, self.size = w, [w], 2

    def cost(self):
        return np.sum(X @ self.w) + np.sum(self.params[0] ** 2)


def slope_by_w(f):
    return lambda net: mg.grad(f)(net).w


def applied(w, h):
    return h @ w


@pytest.mark.parametrize(
    "store",
    [
        lambda net: net.linear,
        lambda net: functools.partial(net.linear),
        lambda net: functools.partial(Net.linear, net),
        lambda net: functools.partial(applied, net.w),
        Caller,
        lambda net: Caller(net).__call__,
    ],
)
def test_what_an_object_stores_follows_its_copy(store):
    net = Net(store)
    assert mg.grad(Net.cost)(net).w.tolist() == [48, 68]
    assert mg.compile(slope_by_w(Net.cost))(net).tolist() == [48, 68]
    assert mg.hessian(Net.cost)(net).w.w.tolist() == (2 * X.T @ X).tolist()
    assert mg.gradcheck(Net.cost, net)
    assert net.layer(X).tolist() == [3, 7]


def as_a_global(net):
    return eval("lambda h: sum(h * net.w for _ in 'a').sum(1)", {"net": net, "__name__": "script"})


@pytest.mark.parametrize(
    "store",
    [
        lambda net: lambda h: h @ net.w,
        lambda net: lambda h, w=net.w: h @ w,
        lambda net: lambda h, w=net.w[:]: h @ w,
        lambda net: lambda h, net=weakref.ref(net): h @ net().w,  # noqa: B008
        lambda net: lambda h, held=collections.deque([net]): h @ held[0].w,
        lambda net: functools.partial(lambda h: h @ net.w),
        lambda net: net.w.__rmatmul__,
        lambda net: mg.compile(net.linear),
        lambda net: functools.partial(lambda law, h: h @ law.mean(), stats.norm(net.w)),
        lambda net: functools.partial(lambda keys, h: h @ next(iter(keys)).w, {Key(net): 1}),
        as_a_global,
    ],
)
def test_what_would_still_use_the_original_is_refused(store):
    net = Net(store)
    assert net.cost() == 58
    for transform in (mg.grad, mg.vmap, lambda f: mg.compile(slope_by_w(f))):
        with pytest.raises(mg.UnsupportedError, match=r"test_objects.py:\d+.*layer.* a method"):
            transform(Net.cost)(net)


def test_objects_nest_and_may_refer_to_themselves():
    model = types.SimpleNamespace(layers=[Line(np.ones(2))], rate=3.0, labels=np.arange(2))
    model.itself = model

    def f(model):
        assert model.itself is model and type(model.labels) is np.ndarray
        model.cache = model.layers[0].w * model.rate
        return np.sum(model.cache * model.labels)

    found = mg.grad(f)(model)
    assert found.itself is found and not hasattr(model, "cache")
    assert (found.layers[0].w.tolist(), found.rate, found.labels) == ([0, 3], 1, None)


def test_a_view_of_another_attribute_is_refused():
    with pytest.raises(mg.UnsupportedError, match="W and back are views"):
        mg.grad(lambda p: np.sum(p.W @ p.back))(types.SimpleNamespace(W=X, back=X.T))
    columns = types.SimpleNamespace(a=X[:, 0], b=X[:, 1])
    assert mg.grad(lambda p: p.a @ p.b)(columns).a.tolist() == [2, 4]


def test_what_holds_no_parameters_is_shared():
    scale = np.full(2, 3.0)
    net = Net(lambda net: lambda h: h * scale)
    net.random, net.lock, net.squash = np.random.default_rng(0), threading.Lock(), mg.sigmoid

    def f(copy):
        assert (copy.lock, copy.squash) == (net.lock, mg.sigmoid)
        return np.sum(copy.layer(copy.w)) * copy.random.normal()

    slopes = [mg.grad(f)(net).w[0] for _ in range(2)]
    assert slopes == pytest.approx(3 * np.random.default_rng(0).normal(size=2))


def test_a_cached_property_is_worked_out_again():
    class Noise:
        def __init__(self):
            self.log_sigma = 0.0

        @functools.cached_property
        def sigma(self):
            return np.exp(self.log_sigma)

    noise = Noise()
    assert noise.sigma == 1
    for transform in (mg.grad, lambda f: mg.compile(mg.grad(f))):
        found = transform(lambda noise: noise.sigma**2)(noise)
        assert found.log_sigma == 2 and found.sigma is not noise.sigma


def test_an_array_held_twice_is_one_parameter():
    net, along = Tied(np.ones(2)), Tied(np.array([1.0, 0.0]))
    found = mg.grad(Tied.cost)(net)
    assert found.w.tolist() == [6, 8] and found.params[0] is found.w
    assert mg.jvp(Tied.cost, (net,), (along,))[1] == 6
    assert mg.hvp(Tied.cost)(net, along).w.tolist() == [2, 0]
    assert mg.vmap(mg.grad(Tied.cost))(Tied(X)).w.tolist() == [[6, 10], [10, 14]]
    along.params = [np.zeros(2)]
    with pytest.raises(mg.InputError, match="holds w twice"):
        mg.jvp(Tied.cost, (net,), (along,))


def test_a_program_serves_only_objects_with_the_same_ties():
    gradient, apart = mg.compile(mg.grad(Tied.cost)), Tied(np.ones(2))
    apart.params = [np.ones(2)]
    for _ in range(3):
        assert gradient(apart).w.tolist() == [4, 6]
        found = gradient(Tied(np.ones(2)))
        assert found.w.tolist() == [6, 8] and found.params[0] is found.w and found.size is None


def test_a_fused_gradient_of_an_impure_function_has_the_same_form():
    def f(one, other):
        return np.sum(np.sin(one.w) + 2 * other.w) + 0 * random.normal()

    random, net = np.random.default_rng(0), Tied(np.zeros(100_000))
    for other in (net, Tied(np.zeros(100_000))):
        gradient = mg.compile(mg.grad(f, (0, 1)))
        for _ in range(6):
            assert [(each.w[0], each.size) for each in gradient(net, other)] == [
                (1, None),
                (2, None),
            ]


def test_equal_floats_and_separate_arguments_are_not_tied():
    found = mg.grad(lambda p: p.a + 2 * p.b)(types.SimpleNamespace(a=0.0, b=0.0))
    assert (found.a, found.b) == (1, 2)
    net = Tied(np.ones(2))

    def f(one, other):
        return np.sum(one.w + 2 * other.w)

    assert [each.w[0] for each in mg.grad(f, (0, 1))(net, net)] == [1, 2]
    assert mg.jvp(f, (net, net), (net, Tied(np.zeros(2))))[1] == 2
    assert mg.grad(lambda p: np.sum(p[0] + 2 * p[1]))([net.w, net.w])[0].tolist() == [1, 1]


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    w: float = 2
    b: "float" = 0
    power: int = 3
    labels: np.ndarray = dataclasses.field(default_factory=lambda: np.arange(2))
    name: str = "line"

    def __call__(self):
        return (self.w + self.b) ** self.power


@pytest.mark.parametrize(
    "derivative",
    [
        mg.grad(Line.__call__),
        mg.jacobian(Line.__call__),
        lambda line: mg.vjp(Line.__call__, line)[1](1.0)[0],
        lambda line: mg.hvp(Line.__call__)(line, Line(1, 0)),
        lambda line: mg.hessian(Line.__call__)(line).w,
        lambda line: mg.jvp(lambda t: Line(12 * t, 12 * t), (1.0,), (1.0,))[1],
    ],
)
def test_declared_floats_have_a_derivative_and_other_numbers_have_none(derivative):
    assert derivative(Line()) == Line(12, 12, None, None, "line")


def test_flatten_goes_there_and_back():
    start = {"W": X.T, "rest": [(np.ones(1, np.float32), 2), None], "net": Tied(np.zeros(2))}
    start["named"] = pd.Series({"a": 5.0})
    vector, unflatten = mg.flatten(start)
    assert vector.tolist() == [1, 3, 2, 4, 1, 2, 0, 0, 5]
    found = unflatten(vector)
    vector[:] = np.nan
    assert found["W"].tolist() == X.T.tolist() and found["named"].to_dict() == {"a": 5}
    assert found["rest"] == [([1], 2), None] and found["rest"][0][0].dtype == np.float32
    assert found["net"].params[0] is found["net"].w and found["net"].size == 2
    with pytest.raises(mg.InputError, match=r"\(9,\).*\(2,\)"):
        unflatten([1, 2])


def test_flatten_works_on_nodes_and_on_gradients():
    def f(params):
        return params["net"].cost() + params["b"] ** 2

    start = {"net": Tied(np.ones(2)), "b": 3}
    vector, unflatten = mg.flatten(start)
    slope = mg.grad(lambda v: f(unflatten(v)))
    for found in (slope(vector), mg.compile(slope)(vector), mg.flatten(mg.grad(f)(start))[0]):
        assert found.tolist() == [6, 8, 6]
    assert mg.grad(lambda p: np.sum(mg.flatten(p)[0] ** 2))(start)["b"] == 6


@pytest.mark.parametrize(("name", "advice"), [("tanh", "np.tanh"), ("Value", "mg.variable")])
def test_a_name_from_another_library_says_what_to_write(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(mg, name)


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Layers(list):
    scale = 1.0


GRADIENTS = pytest.mark.parametrize("gradient", [mg.grad, lambda f: mg.compile(mg.grad(f))])


@GRADIENTS
def test_a_subclass_of_dict_or_list_keeps_its_class_and_attributes(gradient):
    assert gradient(lambda p: p.w**2)(Attributes(w=2.0)).w == 4
    layers = Layers([np.ones(2)])
    layers.scale = 3.0
    found = gradient(lambda p: p.scale * np.sum(p[0] ** 2))(layers)
    assert (type(found), found[0].tolist(), found.scale) == (Layers, [6, 6], None)
    layers.first = layers[0]
    with pytest.raises(mg.UnsupportedError, match="first would still use"):
        gradient(lambda p: np.sum(p.first))(layers)


class Mirrored(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        vars(self).update(entries)


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("It is read-only.")


@pytest.mark.parametrize("w", [2.0, np.array([2.0])])
def test_a_dict_that_mirrors_its_entries_or_is_read_only(w):
    assert mg.grad(lambda p: np.sum(p.w * p["w"]))(Mirrored(w=w)).w == 4
    assert mg.grad(lambda p: np.sum(p["w"] ** 2))(ReadOnly(w=w)) == {"w": 4}


@GRADIENTS
def test_no_number_passes_for_its_own_gradient(gradient):
    class Model:
        b = 5.0

        def __init__(self):
            self.w, self.recent = np.zeros(2), collections.deque([1.0])

    found = gradient(lambda m: np.sum(m.w) + m.b * m.recent[0])(Model())
    assert (found.w.tolist(), found.b, found.recent) == ([1, 1], None, None)


@GRADIENTS
@pytest.mark.parametrize("start", [[0, 0], [0, 0.0]])
def test_a_field_may_be_declared_a_list_of_floats(gradient, start):
    Model = dataclasses.make_dataclass("Model", [("w", list[float]), ("sizes", list[int])])
    slope = gradient(lambda m: (m.w[0] + 2 * m.w[1]) * m.sizes[0])
    for size in range(1, 5):
        assert slope(Model(start, [size])) == Model([size, 2 * size], [None])


def test_a_layer_with_no_parameters_is_still_copied():
    class Double:
        def __init__(self):
            self.times = 2

        def forward(self, x):
            self.input = x
            return self.times * x

    net = types.SimpleNamespace(w=1.0, layer=Double())
    assert mg.grad(lambda net: net.layer.forward(net.w))(net).w == 2
    assert vars(net.layer) == {"times": 2}
