"""microgrid.scipy gives SciPy's values. Its derivatives are in the test of every operation."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg
from microgrid.scipy import linalg, special, stats


def on_nodes(function, *args, **kwargs):
    return function(*map(mg.variable, args), **kwargs).value


def parts(result):
    return [
        getattr(each, "value", each) for each in (result if type(result) is tuple else [result])
    ]


@st.composite
def matrices(draw, rows, columns=None):
    """Most are positive definite by either triangle. Some are stacks, indefinite, or hold NaN."""
    shape = (*draw(st.sampled_from([(), (), (2,), (1,)])), rows, columns or rows)
    a = np.random.default_rng(draw(st.integers(0, 99))).uniform(-0.4, 0.4, shape) + 2 * np.eye(
        *shape[-2:]
    )
    a[..., -1, -1] *= draw(st.sampled_from([1] * 6 + [-1, np.nan]))
    return a.astype(draw(st.sampled_from(["d", "d", "f"])))


FLAG, SQUARE = st.booleans(), matrices(3)
SIDES = matrices(3, 2) | st.sampled_from([np.array([1.0, 2, 4]), np.ones(2)])
AXIS = st.sampled_from([None, 0, -1, (0, 1), 5])
CALLS = {
    "solve": (
        [SQUARE, SIDES],
        {
            "lower": FLAG,
            "transposed": FLAG,
            "assume_a": st.sampled_from(["gen", "sym", "pos", "no"]),
        },
    ),
    "solve_triangular": (
        [SQUARE, SIDES],
        {"lower": FLAG, "unit_diagonal": FLAG, "trans": st.sampled_from([0, 1, "T", "C", "X"])},
    ),
    "cholesky": ([SQUARE], {"lower": FLAG}),
    "solve_sylvester": ([SQUARE, matrices(2), matrices(3, 2)], {}),
    **{name: ([SQUARE | matrices(3, 2)], {}) for name in ("inv", "det", "expm", "sqrtm")},
    "softmax": ([SQUARE], {"axis": AXIS}),
    "log_softmax": ([SQUARE], {"axis": AXIS}),
    "logsumexp": (
        [SQUARE],
        {
            "axis": AXIS,
            "keepdims": FLAG,
            "return_sign": FLAG,
            "b": st.sampled_from([2, [1, 0, -1]]),
        },
    ),
    "polygamma": ([st.sampled_from([0, 2, [0, 1, 2]]), SQUARE], {}),
    "multigammaln": ([matrices(1), st.sampled_from([1, 3, 9, 1.5])], {}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=30)
@given(data=st.data())
def test_each_wrapper_gives_and_rejects_what_scipy_does(name, data):
    ours, theirs = (special, scipy.special) if hasattr(special, name) else (linalg, scipy.linalg)
    args = [data.draw(each) for each in CALLS[name][0]]
    kwargs = data.draw(st.fixed_dictionaries({}, optional=CALLS[name][1]))
    nodes = [mg.variable(x) if type(x) is np.ndarray else x for x in args]
    with pytest.raises(TypeError):
        getattr(ours, name)(*nodes, misspelt=True)
    try:
        wanted = parts(getattr(theirs, name)(*args, **kwargs))
    except (ValueError, TypeError, KeyError):
        wanted = None
    if wanted is None or np.iscomplexobj(wanted[0]):
        with pytest.raises((ValueError, TypeError)):
            getattr(ours, name)(*nodes, **kwargs)
    else:
        for found, each in zip(parts(getattr(ours, name)(*nodes, **kwargs)), wanted, strict=True):
            assert_allclose(found, each, 1e-4, 1e-5, strict=True)


@given(matrices(3).filter(lambda a: np.all(a[..., -1, -1] > 0)), FLAG)
@settings(max_examples=10)
def test_a_cholesky_factor_from_either_library(a, lower):
    factor, b = scipy.linalg.cho_factor(a, lower), np.arange(6.0).reshape(3, 2)
    wanted = scipy.linalg.cho_solve((factor[0], lower), b)
    assert_allclose(linalg.cho_solve(factor, mg.variable(b)).value, wanted, 1e-5)
    assert_allclose(
        linalg.cho_solve(linalg.cho_factor(mg.variable(a), lower), b).value, wanted, 1e-5, 1e-6
    )


COV = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        *((np.ones(shape), [0, 2], COV) for shape in [(), (2,), (1, 2), (3, 2), (3, 4, 2)]),
        *(([1, 2], [0, 2], cov) for cov in (3, [1, 2], np.tril(COV))),
        *((x, 1, 2) for x in (3, [3], [3, 4], [[3], [4]])),
        ([1e4, 1], [0, 0], COV),
    ],
)
@pytest.mark.parametrize("singular", [False, True])
def test_multivariate_normal(x, mean, cov, singular):
    found = on_nodes(stats.multivariate_normal.logpdf, x, mean, cov, allow_singular=singular)
    assert_allclose(found, scipy.stats.multivariate_normal.logpdf(x, mean, cov), strict=True)


def test_a_singular_covariance():
    args = [[1, 1], [1, 2]], [0, 0], np.ones((2, 2))
    wanted = scipy.stats.multivariate_normal.logpdf(*args, allow_singular=True)
    assert_allclose(on_nodes(stats.multivariate_normal.logpdf, *args, allow_singular=True), wanted)
    with pytest.raises(np.linalg.LinAlgError):
        on_nodes(stats.multivariate_normal.logpdf, *args)
    with pytest.raises(np.linalg.LinAlgError):  # as SciPy does, though this one has a factor
        on_nodes(stats.multivariate_normal.logpdf, [1, 1], [0, 0], [1, 1e-12])


@pytest.mark.parametrize(
    ("x", "alpha"),
    [
        ([0.5, 0.6], [1, 2]),
        ([-1, 2], [1, 2]),
        ([0.5], [0, 2]),
        ([1], [1, 1, 1]),
        ([0, 1], [0.5, 1]),
    ],
)
def test_a_dirichlet_refuses_what_scipys_does(x, alpha):
    with pytest.raises(ValueError):
        scipy.stats.dirichlet.logpdf(x, alpha)
    with pytest.raises(mg.InputError):
        on_nodes(stats.dirichlet.logpdf, x, alpha)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(([1000, 999], [1, 2]), ([0, -50], [1, 1]), ([1000, 0], [0, 3]), ([1, 1, -5], [1, -1, 2])),
        *(([1, 2], [1, -1]), ([1, 2], [0, 0]), ([-np.inf] * 2, [1, 1]), ([np.inf, 0], [1, 1])),
        *((2, 3), ([[1, 2], [3, 4]], 0.5), ([1, np.nan], [1, 0])),
    ],
)
def test_weighted_logsumexp(a, b):
    found = special.logsumexp(mg.variable(a), b=mg.variable(b), return_sign=True)
    wanted = scipy.special.logsumexp(a, b=b, return_sign=True)
    assert_allclose([found[0].value, found[1]], wanted, 1e-13)


def test_a_weight_of_zero_has_a_slope():
    assert_allclose(
        mg.grad(lambda b: special.logsumexp([0, 1], b=b))(np.array([1.0, 0])), [1, np.e]
    )


def test_special_slopes_at_awkward_points():
    assert_allclose(mg.vmap(mg.grad(special.rgamma))(np.array([0.0, -1, -2])), [1, -1, 2])
    assert mg.grad(special.j1)(0.0) == mg.grad(special.i1)(0.0) == 0.5
    assert_allclose(
        on_nodes(lambda x: special.polygamma([0, 2], x), 3), scipy.special.polygamma([0, 2], 3)
    )
    with pytest.raises(mg.UnsupportedError, match="only in its last argument"):
        mg.grad(special.gammainc)(2.0, 1.0)


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_slope_of_expm_keeps_its_digits(size):
    a, g = np.random.default_rng(0).normal(size=(2, 3, 3))
    (found,) = mg.vjp(linalg.expm, a)[1](size * g)
    assert_allclose(found / size, scipy.linalg.expm_frechet(a.T, g)[1], 1e-12)


def test_a_complex_root_is_refused():
    with pytest.raises(mg.UnsupportedError, match="complex"):
        on_nodes(linalg.sqrtm, -np.eye(2))


def test_a_gaussian_process_compiles():
    def cost(noise, K, y):
        factor = linalg.cho_factor(K + noise * np.eye(2))
        fit = y @ linalg.cho_solve(factor, y) + special.logsumexp(y * noise, b=2)
        return (
            fit - stats.gamma.logpdf(noise, 2) + stats.multivariate_normal(y, K).logpdf(y * noise)
        )

    compiled, y = mg.compile(mg.grad(cost)), np.array([1.0, 2.0])
    for noise in (0.5, 0.7):
        assert_allclose(compiled(noise, COV, y), mg.grad(cost)(noise, COV, y))
    assert "Not compiled" not in compiled.source


def test_all_else_is_scipy():
    import microgrid.scipy.stats.norm as norm

    from microgrid.scipy import optimize

    assert (special.erf, stats.gumbel_r, linalg.lu) == (
        scipy.special.erf,
        scipy.stats.gumbel_r,
        scipy.linalg.lu,
    )
    assert optimize is scipy.optimize
    assert norm.fit([0, 2]) == (1, 1)
    assert special.logsumexp([1j, 0]) == scipy.special.logsumexp([1j, 0])
    assert_array_equal(linalg.solve(COV, [1, 2], assume_a="diagonal"), [0.5, 2])
    for each in (norm, norm.pdf, special.softmax, linalg.expm):
        assert pickle.loads(pickle.dumps(each)) is each
