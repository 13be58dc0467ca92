"""Promises 2 to 5, each in many spellings, against mpmath: eager, by hand and compiled."""

import warnings
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest

import microgrid as mg

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf

# NumPy's names, for object arrays of mpmath's numbers.
PRECISE = SimpleNamespace(
    **{name: getattr(np, name) for name in ("sum", "mean", "max", "where", "concatenate", "stack")},
    **{
        name: np.frompyfunc(getattr(mpmath, name), 1, 1)
        for name in ("exp", "expm1", "log", "log1p", "log10", "tanh", "cosh", "sqrt")
    },
    log2=np.frompyfunc(lambda x: mpmath.log(x, 2), 1, 1),
    exp2=lambda x: 2**x,
    e=mpmath.e,
    ones=np.ones,
    ones_like=np.ones_like,
)


@pytest.fixture(autouse=True)
def generated_numpy(monkeypatch):
    monkeypatch.setattr("microgrid.compiler.backends.BACKENDS", [])


def exact(f, point):
    """The value of `f`, its gradient and the diagonal of its Hessian."""
    with mpmath.workdps(1400):
        x, step = np.array([mpmath.mpf(float(each)) for each in point]), mpmath.mpf(10) ** -230
        value = f(x)
        up, down = (np.array([f(x + row * h) for row in np.eye(len(x))]) for h in (step, -step))
        slopes, bends = (up - down) / (2 * step), (up + down - 2 * value) / step**2
        return float(value), slopes.astype(float), bends.astype(float)


def same(actual, expected, rtol=1e-10, atol=1e-300):
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False)


def check(f, point, value, slopes):
    point = np.array(point, float)
    compiled = mg.compile(mg.value_and_grad(f))
    for run in (mg.value_and_grad(f), compiled, compiled):
        found = run(point)
        same(found[0], value)
        same(found[1], slopes)
    x = mg.variable(point)
    f(x).backward()
    same(x.grad, slopes)


def logistic(m, z):
    return 1 / (1 + m.exp(-z))


def softmax(m, z):
    return m.exp(z) / m.sum(m.exp(z))


WIDE, TINY = [-800, -41, 0.6, 43, 790], [-3e-19, 2e-14, 0.3]
ELEMENTWISE = {
    "power of e": (lambda m, z: 1 / (1 + m.e**-z), WIDE),
    "log of one plus a power of e": (lambda m, z: m.log(1 + m.e**z), WIDE),
    "power of ten": (lambda m, z: m.log10(1 + 10 ** (z / 2)), WIDE),
    "power of two": (lambda m, z: m.log2(1 + m.exp2(2 * z)), WIDE),
    "power of e less one": (lambda m, z: m.e**z - 1, TINY),
    "array of ones": (lambda m, z: m.log(m.ones(z.shape) - logistic(m, z)), WIDE),
    "ones like": (lambda m, z: m.ones_like(z) / (m.ones_like(z) + m.exp(-z)), WIDE),
    "bits": (lambda m, z: m.log2(1 - logistic(m, z)), WIDE),
    "log10(1 + x)": (lambda m, z: m.log10(z + 1), TINY),
    "sigmoid from tanh": (lambda m, z: 0.5 * (1 + m.tanh(z / 2)), WIDE),
    "log of that": (lambda m, z: m.log((m.tanh(z / 2) + 1) / 2), WIDE),
    "log of its rest": (lambda m, z: m.log(1 - 0.5 * (1 + m.tanh(0.5 * z))), WIDE),
    "log(1 - tanh)": (lambda m, z: m.log(1 - m.tanh(z)), [-800, -1e-18, 0.6, 400]),
    "log of a ratio": (lambda m, z: m.log(1 - m.exp(z) / (m.exp(z) + 1)), WIDE),
    "log(cosh)": (lambda m, z: m.log(m.cosh(z)), [-800, -1e-9, 0.6, 21, 790]),
    "inverse softplus": (lambda m, z: m.log(m.exp(z) - 1), [1e-15, 0.6, 43, 790]),
    "swish": (lambda m, z: z / (1 + m.exp(-z)), WIDE),
    "three terms": (lambda m, z: m.log(1 + m.exp(z) + m.exp(2 * z)), [-800, -41, 0.6, 9]),
    "two classes": (lambda m, z: m.exp(z) / (m.exp(z) + m.exp(-z)), WIDE),
    "chosen": (lambda m, z: m.log(m.where(z > 0, 1 - logistic(m, z), logistic(m, z))), WIDE),
    "stacked": (lambda m, z: m.log(m.stack([1 - logistic(m, z), logistic(m, z)]))[0], WIDE),
    "joined": (lambda m, z: m.log(1 - m.concatenate([logistic(m, m.stack([z]))] * 2))[1], WIDE),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_spellings(name):
    formula, points = ELEMENTWISE[name]

    def f(z, m=np):
        return m.sum(formula(m, z))

    for point in points:
        value, slopes, bends = exact(lambda z: f(z, PRECISE), [point])
        check(f, [point], value, slopes)
        same(mg.value_and_grad(f)(float(point)), [value, *slopes])
        same(mg.grad(mg.grad(f))(float(point)), bends[0], atol=1e-14 * abs(slopes[0]))
        value, slopes, _ = exact(lambda z: f(z, PRECISE), np.float32([point]))
        found, slope = mg.value_and_grad(f)(np.float32([point]))
        assert found.dtype == (np.float64 if name == "array of ones" else np.float32)
        same([found, *slope], [value, *slopes], 1e-4, 1e-35)


def shifted(m, z):
    e = m.exp(z - m.max(z))
    return e / e.sum()


def by_terms(m, z):
    terms = [m.exp(each) for each in z]
    return terms[0] / sum(terms)


SHARES = {
    "Python's sum": lambda m, z: (m.exp(z) / sum(m.exp(z)))[0],
    "Python's sum of a name": lambda m, z: ((e := m.exp(z)) / sum(e))[0],
    "list of terms": by_terms,
    "one entry": lambda m, z: m.exp(z[0]) / m.sum(m.exp(z)),
    "one entry of a name": lambda m, z: (e := m.exp(z))[0] / e.sum(),
    "powers of e": lambda m, z: (m.e**z / m.sum(m.e**z))[0],
    "temperature": lambda m, z: (m.exp(z / 2) / m.exp(z / 2).sum())[0],
    "shifted": lambda m, z: shifted(m, z)[0],
}
SCORES = [[900, 850, -3], [-800, -799, -860], [0.1, 0.7, -0.4]]


@pytest.mark.parametrize(
    "outer", [lambda m, p: p, lambda m, p: m.log(p), lambda m, p: m.log(1 - p)]
)
@pytest.mark.parametrize("name", SHARES)
def test_softmax_spellings(name, outer):
    for point in SCORES:
        value, slopes, _ = exact(lambda z: outer(PRECISE, SHARES[name](PRECISE, z)), point)
        check(lambda z: outer(np, SHARES[name](np, z)), point, value, slopes)


@pytest.mark.parametrize(
    "f",
    [
        lambda m, z: (z - m.log(m.sum(m.exp(z))))[0],
        lambda m, z: m.log(m.sum(m.exp(z))) - z[0],
        lambda m, z: m.log(1 + m.sum(m.exp(z))),
        lambda m, z: m.log2(m.sum(m.exp(z))),
        lambda m, z: m.log(m.sum(np.array([0, 0.25, 0.75]) * m.exp(z))),
        lambda m, z: m.log(m.sum(m.exp(z) * z**2)),
        lambda m, z: m.log(m.sum(np.array([0, 0, 1]) * softmax(m, z))),
        lambda m, z: m.log(1 - softmax(m, z))[1],
        lambda m, z: m.log(m.sum(m.exp(z)[1:])),
        lambda m, z: m.log(m.exp(z[2]) / (1 + m.exp(z[0]) + m.exp(z[2]))),
    ],
)
def test_logarithms_of_sums(f):
    for point in SCORES:
        check(lambda z: f(np, z), point, *exact(lambda z: f(PRECISE, z), point)[:2])


def test_a_term_with_no_weight_may_be_the_log_of_zero():
    y = np.array([1.0, 0.0, 0.0])
    check(lambda a: np.sum(y * np.log(a)), [0.5, 0, 0.2], np.log(0.5), [2, 0, 0])
    check(lambda a: np.sum(np.log(1 - a) * y), [0.5, 1, 0.2], np.log(0.5), [-2, 0, 0])
    barred = np.array([0, 0, -INF])
    check(
        lambda z: y @ (y * np.log(softmax(np, z + barred))), [1, 1, 1], -np.log(2), [0.5, -0.5, 0]
    )
    assert mg.value_and_grad(lambda a: 0.0 * np.log(a))(0.0) == (0, 0)


def test_a_long_chain_of_joins_needs_no_recursion():
    z = mg.variable([0.0])
    joined = mg.sigmoid(z)
    for _ in range(1500):
        joined = np.concatenate([joined, mg.sigmoid(z)])
    np.log(1 - joined).mean().backward()
    same(z.grad, -0.5)


def test_an_array_of_ones_keeps_its_shape_and_dtype():
    z = mg.variable(np.float32([0, 1]))
    rest = np.ones((3, 2)) - mg.sigmoid(z)
    assert (rest.shape, rest.dtype) == ((3, 2), np.float64)
    assert np.log(np.ones(2) + z).dtype == np.float64
    assert np.log(np.where(z > 0, mg.sigmoid(z), 1)).dtype == np.float32


WEIGHTS, METRIC = np.array([2.0, 0.5]), np.array([[2.0, 1.0], [1.0, 3.0]])
SQUARES = {
    "power": lambda x: np.sum(x**2),
    "product": lambda x: (x * x).sum(),
    "mean": lambda x: np.mean(np.square(x)),
    "dot": lambda x: np.dot(x, x),
    "column": lambda x: (x[None] @ x[:, None])[0, 0],
    "einsum": lambda x: np.einsum("i,i", x, x),
    "terms": lambda x: x[0] ** 2 + x[1] * x[1],
    "Python's sum": lambda x: sum(each**2.0 for each in x),
    "weighted": lambda x: np.sum(WEIGHTS * x * x),
    "scaled by a variable": lambda x: np.sum(x**2 / np.exp(x)),
    "metric": lambda x: x @ METRIC @ x,
    "abs": lambda x: np.sum(np.abs(x) ** 2),
    "joined": lambda x: np.concatenate([x**2, x[::-1] ** 4]).sum(),
    "variance": np.var,
    "one square": lambda x: (x[0] - x[1]) ** 2,
}


@pytest.mark.parametrize("root", [np.sqrt, lambda s: s**0.5])
@pytest.mark.parametrize("name", SQUARES)
def test_a_written_norm_has_slope_zero_at_zero(name, root):
    check(lambda x: root(SQUARES[name](x)) + 3 * x[0], [0, 0], 0, [3, 0])


def test_only_a_euclidean_norm_squares_to_a_sum_of_squares():
    same(np.square(np.linalg.norm(mg.variable([1, 2]), 3)).value, 9 ** (2 / 3))


def test_only_the_rows_at_zero_are_flat():
    check(lambda x: np.sqrt((x * x).sum(1)).sum(), [[0, 0], [3, -4]], 5, [[0, 0], [0.6, -0.8]])
    check(
        lambda x: np.sum(np.sum(abs(x) ** 3, 1) ** (1 / 3)), [[0, 0], [2, 0]], 2, [[0, 0], [1, 0]]
    )


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt(np.sum(x**2)) ** 2,
        lambda x: np.square(np.sqrt(x @ x)),
        lambda x: ((x[0] ** 2 + x[1] ** 2) ** 0.5) ** 2,
        lambda x: (r := np.sqrt(np.sum(x * x))) * r,
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: 2 * np.std(np.concatenate([x, -x])) ** 2,
        lambda x: np.sum(np.linalg.norm(x[:, None], axis=1) ** 2),
    ],
)
def test_a_squared_norm_is_smooth(f):
    check(f, [0, 0], 0, [0, 0])
    for point in (np.zeros(2), WEIGHTS):
        same(mg.hessian(f)(point), 2 * np.eye(2), atol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(np.sqrt(x) ** 2),
        lambda x: np.sqrt(np.sum(x)),
        lambda x: np.sqrt(x[0] ** 2 + x[1]),
        lambda x: np.sqrt(np.sum(np.sqrt(x) ** 2)),
        lambda x: np.sqrt(np.sum(x**1.5)),
        lambda x: np.sum(x * x) ** 0.25,
        lambda x: np.sqrt((x[0] + 1) ** 2 - (x[1] + 1) ** 2),
        lambda x: np.sqrt(np.sum(x) - 1) ** 2,
        lambda x: np.sum(np.log(x) * WEIGHTS),
        lambda x: np.sum(np.log(x - 1) * np.zeros(2)),
    ],
)
def test_what_is_truly_not_finite_warns_once(f):
    for run in (mg.value_and_grad(f), mg.compile(mg.value_and_grad(f))):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            value, slopes = run(np.zeros(2))
        assert not np.isfinite([value, *slopes]).all()
        assert [each.category for each in caught] == [mg.NonFiniteWarning]
        assert "test_hard_cases.py" in str(caught[0].message)


# Each keeps the rows of a (3, 2) array apart.
ROWWISE = {
    "matmul": lambda x, w: np.tanh(x @ w),
    "matmul from the left": lambda x, w: (METRIC * w @ x.T).T ** 2,
    "einsum": lambda x, w: np.einsum("ij,j,ij->i", x, w, x),
    "cumsum": lambda x, w: np.cumsum(x * w, axis=1) ** 2,
    "cumsum down": lambda x, w: np.cumsum(x * w, axis=0) ** 2,
    "cumprod down": lambda x, w: np.cumprod(x * w, axis=0),
    "prod": lambda x, w: np.prod(x * w, axis=1),
    "sort": lambda x, w: np.sort(x * w, axis=1) ** 2 * WEIGHTS,
    "std": lambda x, w: np.std(x * w, axis=1),
    "norm": lambda x, w: np.linalg.norm(x - w, axis=1),
    "softmax": lambda x, w: mg.softmax(x * w) * WEIGHTS,
    "logsumexp": lambda x, w: mg.logsumexp(x * w, axis=1),
    "outer": lambda x, w: np.outer(x[:, 0], w) ** 2,
    "solve": lambda x, w: np.linalg.solve(METRIC * w, x.T).T,
    "inv": lambda x, w: np.linalg.inv(METRIC + (x * w)[:, None]),
    "det": lambda x, w: np.linalg.det(METRIC + (x * w)[:, None]),
}


@pytest.mark.parametrize("bad", [NAN, INF])
@pytest.mark.parametrize("name", ROWWISE)
def test_a_row_that_is_left_out_gives_nothing(name, bad):
    rows, w = np.array([[0.3, 1.2], [0.8, -0.4], [bad, 0.5]]), np.array([0.7, 1.3])

    def f(w, rows=rows):
        return np.sum(ROWWISE[name](rows, w)[:2])

    def clean(w):
        return f(w, rows[:2])

    check(f, w, *mg.value_and_grad(clean)(w))
    same(mg.hessian(f)(w), mg.hessian(clean)(w), atol=1e-13)
    by_rows = mg.grad(f, 1)
    same(by_rows(w, rows), [*by_rows(w, rows[:2]), [0, 0]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, np.log(x), 0).sum(),
        lambda x: np.log(x)[x > 0].sum(),
        lambda x: np.log(x[:, None]).T[0, 2],
        lambda x: np.concatenate([np.log(x), 1 / x])[2],
        lambda x: np.max(np.log(x[1:])),
        lambda x: np.fmax(np.log(x), 0).sum(),
        lambda x: np.clip(np.log(x[1:]), 0, 9).sum(),
        lambda x: np.sort(np.log(x))[1],
        lambda x: np.cumsum(np.log(x)[::-1])[0],
        lambda x: np.nanmax(np.log(x)),
        lambda x: np.nansum(np.log(x)[::2]),
        lambda x: np.diag(np.log(x))[2].sum(),
    ],
)
def test_ways_to_select(f):
    check(f, [-1, 0, 2], np.log(2), [0, 0, 0.5])


def random_formula(rng, depth):
    """A formula of `z`, made of the pieces that stable forms look for, as text."""
    if not depth:
        return rng.choice(["z", "z", "z.T", "z[0]", "z[:, :1]", "z[1, 0]", "(-z)"])
    shape = rng.choice(
        [
            *["np.exp({a})", "np.e**{a}", "2**{a}", "mg.sigmoid({a})", "np.tanh({a})", "-{a}"],
            *["1 + {a}", "{a} - 1", "1 - {a}", "np.ones((2, 1)) - {a}", "1 / {a}", "{a} / 2"],
            *["np.log({a})", "np.log1p({a})", "np.log2({a})", "np.cosh({a})", "0.5 * {a}"],
            *["{a} + {b}", "{a} - {b}", "{a} / {b}", "{a}**2", "np.sqrt({a})", "{a}.T"],
            *["np.where(z > 0, {a}, {b})", "np.sum({a})", "np.linalg.norm(z + {a}, 3, 0)**2"],
            *["np.exp({a}) / np.exp({b})", "np.exp({a}) / (np.exp({b}) + np.exp({a}))"],
            *["np.exp({a}) / np.exp(z).sum(1)", "np.exp({a}) / np.exp(z).sum()"],
            *["np.exp({a}) / sum(np.exp(z))", "{a} - np.log(np.exp(z).sum(0))"],
            *["np.log(np.exp(z).sum()) - {a}", "np.log(1 - mg.softmax(z + {a}))"],
        ]
    )
    a, b = (random_formula(rng, rng.integers(depth)) for _ in "ab")
    return f"({shape.format(a=a, b=b)})"


def test_stable_forms_change_nothing_at_ordinary_numbers():
    rng, compared = np.random.default_rng(0), 0
    z, direction = np.array([[0.3, -0.6], [0.9, 0.45]]), np.array([[1, -2], [0.5, 3]])
    for _ in range(1500):
        text = random_formula(rng, 4)
        f = eval(f"lambda z: {text}")
        with np.errstate(all="ignore"):
            value, up, down = (f(z + step * direction) for step in (0, 1e-6, -1e-6))
        if not all((np.abs(each) < 50).all() for each in (value, up, down)):
            continue
        compared += 1
        x = mg.variable(z)
        result = f(x)
        np.testing.assert_allclose(result.value, value, 1e-7, 1e-7, err_msg=text, strict=True)
        result.sum().backward()
        slope = np.sum(up - down) / 2e-6
        np.testing.assert_allclose(np.sum(x.grad * direction), slope, 1e-4, 1e-4, err_msg=text)
    assert compared > 500


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, z: 3 / (1 + m.exp(z)) ** 0.01,
        lambda m, z: (1 + m.exp(z)) ** -0.02,
        lambda m, z: 1 / (1 + 1 / m.exp(z)),
    ],
)
def test_growth_curves_where_exp_overflows(formula):
    value, slopes, _ = exact(lambda z: np.sum(formula(PRECISE, z)), WIDE)
    check(lambda z: np.sum(formula(np, z)), WIDE, value, slopes)


def test_the_probit_loss_in_the_tails():
    ndtr = pytest.importorskip("scipy.special").ndtr
    value, slopes, _ = exact(lambda z: sum(mpmath.log(mpmath.ncdf(u)) for u in z), [-50, 0.5])
    check(lambda z: np.sum(np.log(ndtr(z))), [-50, 0.5], value, slopes)
    check(lambda z: np.sum(np.log(1 - ndtr(z))), [50, -0.5], value, -slopes)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's own, of no degrees of freedom
@pytest.mark.parametrize("spread", [np.var, np.std])
def test_an_undefined_spread_that_is_left_out_contributes_nothing(spread):
    check(lambda x: np.nansum(spread(x[None], 0, ddof=1)) + np.sum(x), [1, 2], 3, [1, 1])
