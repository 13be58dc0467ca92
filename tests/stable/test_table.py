"""Textbook formulas give the true value and gradient where plain floats do not."""

import mpmath
import numpy as np
import pytest

import microgrid as mg
from microgrid.graph.backward import ancestors
from microgrid.graph.tape import vertex_of

pytestmark = pytest.mark.usefixtures("generated_numpy")
WIDE = [-800.0, -40.0, -1.5, -1e-20, 1e-20, 0.7, 40.0, 800.0]
SMALL = [-0.5, -1e-20, 1e-20, 0.7]
NEGATIVE = [-800.0, -40.0, -0.3, -1e-20]

# Each takes `m`, NumPy or mpmath, and a `move` to put between its steps.
FORMULAS = {
    "sigmoid": (lambda m, z, move: 1 / move(1 + m.exp(-z)), WIDE),
    "sigmoid as a power": (lambda m, z, move: move(m.exp(-z) + 1) ** -1, WIDE),
    "sigmoid as a ratio": (lambda m, z, move: move(m.exp(z)) / move(1 + m.exp(z)), WIDE),
    "1 - a": (lambda m, z, move: 1 - move(1 / (1 + m.exp(-z))), WIDE),
    "log(a)": (lambda m, z, move: m.log(move(1 / (1 + m.exp(-z)))), WIDE),
    "log(1 - a)": (lambda m, z, move: m.log(1 - move(1 / (1 + m.exp(-z)))), WIDE),
    "log(-a + 1)": (lambda m, z, move: m.log(move(-(1 / (1 + m.exp(-z))) + 1)), WIDE),
    "log(1 + exp)": (lambda m, z, move: m.log(1 + move(m.exp(z))), WIDE),
    "log(1 - exp)": (lambda m, z, move: m.log(move(1 - m.exp(z))), NEGATIVE),
    "log(1 + x)": (lambda m, x, move: m.log(move(1 + x)), SMALL),
    "log(1 - x)": (lambda m, x, move: m.log(move(1 - x)), SMALL),
    "exp - 1": (lambda m, x, move: move(m.exp(x)) - 1, SMALL),
    "1 - exp": (lambda m, x, move: 1 - move(m.exp(x)), SMALL),
}
MOVES = {
    "direct": lambda x: x,
    "reshape": lambda x: x.reshape(2, -1),
    "transpose": lambda x: x[None].T,
    "slice": lambda x: x[::1],
    "squeeze and flatten": lambda x: x[None, None].squeeze(0).flatten(),
    "pick": lambda x: x[np.arange(len(x))],
}


def exact(f, point):
    """The value of `f` and its gradient, to far more digits than a float has."""
    with mpmath.workdps(1500):
        xs, step = [mpmath.mpf(x) for x in point], mpmath.mpf(10) ** -500
        value = f(xs)
        moved = ([x + step * (i == j) for j, x in enumerate(xs)] for i in range(len(xs)))
        return float(value), [float((f(each) - value) / step) for each in moved]


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-300, equal_nan=False)


@pytest.mark.parametrize("name", FORMULAS)
def test_elementwise_formulas(name):
    formula, points = FORMULAS[name]
    truth = [exact(lambda xs: formula(mpmath, xs[0], MOVES["direct"]), [x]) for x in points]
    values, slopes = [value for value, _ in truth], [slope for _, (slope,) in truth]
    for move in MOVES.values():
        z = mg.variable(points)
        result = formula(np, z, move)
        result.backward(1)
        same(result.value.ravel(), values)
        same(z.grad, slopes)
    scalar = mg.value_and_grad(lambda z: formula(np, z, MOVES["direct"]))
    same([scalar(x) for x in points], np.transpose([values, slopes]))


SOFTMAXES = [
    lambda z: np.exp(z) / np.sum(np.exp(z)),
    lambda z: (np.exp(z[None]) / np.exp(z[None]).sum(axis=1, keepdims=True))[0],
    lambda z: (np.exp(z[None]) / np.exp(z[None]).sum(axis=1)[:, None]).T.reshape(-1),
    mg.softmax,
]


@pytest.mark.parametrize("point", [[1000.0, 990.0, -5.0], [-900.0, -960.0, -901.0], [0, -70, -80]])
def test_softmax_family(point):
    def total(xs):
        return sum(map(mpmath.exp, xs))

    def check(f, truth):
        value, gradient = mg.value_and_grad(f)(np.array(point))
        same(value, truth[0])
        same(gradient, truth[1])

    check(lambda z: np.log(np.sum(np.exp(z))), exact(lambda xs: mpmath.log(total(xs)), point))
    for k in range(3):
        share = exact(lambda xs, k=k: mpmath.exp(xs[k]) / total(xs), point)
        logarithm = exact(lambda xs, k=k: xs[k] - mpmath.log(total(xs)), point)
        for softmax in SOFTMAXES:
            check(lambda z, k=k, p=softmax: p(z)[k], share)
            check(lambda z, k=k, p=softmax: np.log(p(z)[k]), logarithm)


def test_a_sum_along_the_other_axis_is_not_a_softmax():
    x = np.array([[0.0, 1.0], [2.0, 5.0]])
    e = np.exp(mg.variable(x))
    same((e / e.sum(axis=1)).value, np.exp(x) / np.exp(x).sum(axis=1))


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
def test_bypassed_nodes_show_the_graph_as_written(move):
    z = mg.variable([-2.0, 0.5, 1.0, 3.0])
    n = -z
    e = np.exp(n)
    d = 1 + e
    a = 1 / d
    moved = move(a)
    y = move(np.array([0.0, 1.0, 0.3, 1.0]))
    rest = 1 - moved
    L = -(y * np.log(moved) + (1 - y) * np.log(rest))
    np.sum(L + 2 * moved).backward()
    y, A = y.ravel(), a.value
    da = -y / A + (1 - y) / (1 - A) + 2
    same(rest.grad.ravel(), -(1 - y) / (1 - A))
    same(moved.grad.ravel(), da)
    same(a.grad, da)
    same(d.grad, -da * A**2)
    same(e.grad, d.grad)
    same(n.grad, -z.grad)
    same(z.grad, da * A * (1 - A))
    assert (a.op.name, rest.op.name, a.inputs[1].name) == ("div", "sub", "d")


def test_bypassed_nodes_of_a_softmax():
    z = mg.variable([0.0, 1.0, 2.0])
    e = np.exp(z)
    total = e.sum()
    p = e / total
    np.log(p[1]).backward()
    same(p.grad, [0, 1 / p.value[1], 0])
    same(total.grad, -1 / total.value)
    same(e.grad, np.array([0, 1, 0]) / e.value - 1 / total.value)


@pytest.mark.parametrize("log_rest", [lambda a: np.log(1 - a), lambda a: np.log1p(-a)])
def test_dz_is_right_where_z_is_itself_a_negation(log_rest):
    t = mg.variable(-800.0)
    z = -t
    (-log_rest(mg.sigmoid(z))).backward()
    assert (z.grad, t.grad) == (1, -1)


def test_a_one_that_is_a_variable_keeps_its_gradient():
    one, z = mg.variable(1.0), mg.variable(0.0)
    np.log(one + np.exp(z)).backward()
    assert one.grad == z.grad == 0.5


def test_a_one_that_is_a_named_constant():
    one = mg.constant(1.0)
    same(np.log(one - 0.25).value, np.log(0.75))
    same(np.log(one - np.array([0.25])).value, np.log([0.75]))
    same(np.log(1 + np.exp(mg.variable(800.0) * one)).value, 800)


def test_a_constant_that_changed_between_uses_is_two_values():
    z, scale = mg.variable([0.0, 1.0]), mg.constant(1.0)
    scale.value = 2.0
    top = np.exp(scale * z)
    scale.value = 3.0
    same((top / np.exp(scale * z).sum()).value, np.exp([0, 2]) / np.exp([0, 3]).sum())


def test_two_calls_of_a_users_operation_may_differ():
    noise = iter([1.0, 2.0])
    noisy = mg.operation(lambda x: x + next(noise), lambda g, out, x: g)
    z = mg.variable([0.0, 0.0])
    same((np.exp(noisy(z)) / np.exp(noisy(z)).sum()).value, np.exp(-1) / 2)


def test_stable_forms_keep_float32():
    z = mg.variable(np.float32([0.5, 1]))
    assert (1 / (1 + np.exp(-z))).dtype == np.float32


def test_curvature_is_stable_too():
    curvature = mg.grad(mg.grad(lambda z: np.log(1 + np.exp(z))))
    same([curvature(z) for z in (-800.0, 0.0, 40.0, 800.0)], [0, 0.25, np.exp(-40), 0])


@pytest.mark.parametrize("point", [[1000.0, 990.0, -5.0], [-900.0, -960.0, -901.0], [1, 2, 3]])
@pytest.mark.parametrize(
    ("total", "count"),
    [
        (lambda z: sum(np.exp(z)), 1),
        (lambda z: np.exp(z[0]) + (np.exp(z[1:2]) + np.exp(z[2])), 1),
        (lambda z: np.mean(np.exp(z)), 3),
    ],
)
def test_other_ways_to_add_exponentials(total, count, point):
    value, slopes = exact(lambda zs: mpmath.log(sum(map(mpmath.exp, zs)) / count), point)
    for transform in (lambda f: f, mg.compile):
        found = transform(mg.value_and_grad(lambda z: np.log(total(z))))(np.array(point, float))
        same(found[0], value)
        same(found[1], slopes)


def test_terms_of_a_bypassed_sum_keep_their_gradients():
    z = mg.variable([0, np.log(3)])
    first, second = np.exp(z[0]), np.exp(z[1])
    total = first + second
    (np.log(total) + second).backward()
    same([total.grad, first.grad, second.grad, *z.grad], [0.25, 0.25, 1.25, 0.25, 3.75])


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, z: m.log(1 - (1 - m.exp(-m.exp(z)))),
        lambda m, z: m.log1p(-(1 - m.exp(-m.exp(z)))),
        lambda m, z: m.log(1 + (m.exp(-m.exp(z)) - 1)),
        lambda m, z: m.log(1 - (1 - m.tanh(z / 1e20))),
        lambda m, z: m.log(1 - (1 - m.tanh(z / 1e20) ** 2)),
        lambda m, z: m.log(1 - (1 - z / 1e20)),
    ],
)
def test_the_complement_of_a_complement(formula):
    value, (slope,) = exact(lambda xs: formula(mpmath, xs[0]), [4.0])
    same(mg.value_and_grad(lambda z: formula(np, z))(4.0), [value, slope])


def test_the_steps_inside_a_stable_form_add_nothing_to_a_bypassed_gradient():
    p = mg.softmax(mg.variable([1.0, 2.0]))
    np.sum(p**0.5).backward()
    same(p.grad, 0.5 / np.sqrt(p.value))


def test_the_logs_of_a_joined_array_are_taken_once():
    def vertices(count):
        z = mg.variable(np.ones(count))
        a = np.concatenate([mg.sigmoid(z[i : i + 1]) for i in range(count)])
        return len(ancestors([vertex_of(sum(np.log(1 - a[i]) for i in range(count)))]))

    assert vertices(80) < 4.1 * vertices(20)


@pytest.mark.parametrize("x", [0.7, np.float32(0.7), np.array([0.7])])
@pytest.mark.parametrize("ones", [np.ones(2), np.ones((3, 1), np.float32), np.ones(2, int)])
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, ones: np.exp(x) - ones,
        lambda x, ones: np.log(ones - 1 / (1 + np.exp(-x))),
        lambda x, ones: ones / (1 + np.exp(-x)),
    ],
)
def test_an_array_of_ones_still_broadcasts(formula, ones, x):
    x = np.float64(x) if type(x) is float else x
    found = formula(mg.variable(x), ones).value
    np.testing.assert_allclose(found, formula(x, ones), 1e-6, strict=True)
