import itertools
import pickle
from collections import namedtuple

import numpy as np
import pytest

import microgrid as mg


def product(x, y):
    return np.sum(x * y)


def test_argnums():
    assert mg.grad(product)(2, 3) == 3
    assert mg.grad(product, -1)(2, 3) == 2
    assert mg.value_and_grad(product, (1, 0))(2, 3) == (6, (2, 3))
    assert mg.grad(product)(2, y=3) == 3


def test_other_arguments_arrive_untouched():
    data = np.ones(2)
    assert mg.grad(lambda w, given, mode: w * (given is data and mode == "a"))(1.0, data, "a") == 1


def test_nested_arguments():
    Layer = namedtuple("Layer", "w b")
    params = {"layers": [Layer(2.0, np.float32([1, 1]))], "unused": (np.ones(2), None)}
    found = mg.grad(lambda p: product(*p["layers"][0]))(params)
    (layer,) = found["layers"]
    assert (layer.w, layer.b.tolist(), layer.b.dtype) == (2, [2, 2], np.float32)
    assert (found["unused"][0].tolist(), found["unused"][1]) == ([0, 0], None)


def test_a_function_that_changes_its_dict_still_gets_every_gradient():
    def f(p):
        p["w"] = p["w"] * 2
        return p.pop("w") * p.pop("b")

    params = {"w": 2.0, "b": 3.0}
    assert mg.grad(f)(params) == {"w": 6, "b": 4}
    assert params == {"w": 2, "b": 3}


def test_results_are_plain_and_alias_nothing():
    def f(x, y):
        total = x + y
        x += 1
        return total.sum(), {"total": total, "y": y, "note": "text"}

    x = np.ones(2)
    (value, aux), gradients = mg.value_and_grad(f, (0, 1), has_aux=True)(x, x)
    assert (type(value), aux["note"], x.tolist()) == (np.float64, "text", [1, 1])
    results = [aux["total"], aux["y"], *gradients]
    assert all(type(each) is np.ndarray and each.flags.writeable for each in results)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *results], 2))


def test_constant_and_identity_functions():
    assert mg.value_and_grad(lambda x: 3)(1.0) == (3, 0)
    assert mg.value_and_grad(lambda x: x)(2) == (2, 1)
    assert mg.grad(mg.grad(lambda x: 2 * x))(1.0) == 0


def test_python_control_flow():
    f = mg.grad(lambda x: x * x if x > 0 else -x)
    assert (f(3.0), f(-3.0)) == (6, -1)


def test_higher_orders():
    f = lambda x: x**4  # noqa: E731
    for expected in (32, 48, 48, 24, 0):
        f = mg.grad(f)
        assert f(2.0) == expected


def test_nested_levels_are_not_confused():
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y)(x))(3.0) == 6
    assert mg.grad(lambda x: mg.value_and_grad(lambda y: x * x)(1.0)[0])(3.0) == 6
    assert mg.grad(lambda x: mg.grad(lambda y: y * mg.stop_gradient(x * y))(x))(3.0) == 0


def test_a_gradient_inside_a_graph_built_by_hand():
    x = mg.variable(2)
    slope = mg.grad(lambda y: y**3)(x)
    slope.backward()
    assert (slope.value, x.grad) == (12, 12)


def test_a_node_kept_from_an_earlier_call_is_a_constant():
    kept = []

    def f(x):
        kept.append(x * x)
        return kept[0] * x

    assert (mg.grad(f)(2.0), mg.grad(f)(5.0)) == (12, 4)


def test_methods_and_pickling():
    class Model:
        slope = mg.grad(lambda self, x: x * x, 1)

    assert Model().slope(3.0) == 6
    assert pickle.loads(pickle.dumps(mg.grad(product)))(2, 3) == 3


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: mg.grad(3), "function"),
        (lambda: mg.grad(product, "x"), "argnums"),
        (lambda: mg.grad(product, 2)(1, 2), "2 positional"),
        (lambda: mg.grad(product, (0, -2))(1, 2), "twice"),
        (lambda: mg.grad(product)("1", 2), "text"),
        (lambda: mg.grad(product)(None, 2), "None"),
        (lambda: mg.grad(product)(1j, 2), "complex"),
        (lambda: mg.grad(np.exp)(np.ones(3)), r"scalar.*\(3,\)"),
        (lambda: mg.grad(lambda x: None)(1), "result.*None"),
        (lambda: mg.grad(lambda x: (x, x))(1), "has_aux"),
        (lambda: mg.grad(np.exp, has_aux=True)(1), r"\(value, aux\)"),
        (lambda: mg.grad(lambda x: x.backward())(1), "inside mg.grad"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(mg.MicrogridError, match=words) as caught:
        mistake()
    assert f"test_transforms.py:{mistake.__code__.co_firstlineno})" in str(caught.value)


def test_a_scalar_can_be_indexed_at_second_order():
    assert mg.grad(mg.grad(lambda x: x[()] ** 3))(2.0) == 12
