"""With plain NumPy or SciPy, the last line of the error says what to write."""

import traceback

import numpy as np
import pytest
from scipy import linalg, special, stats

import microgrid as mg
import microgrid.numpy as mnp
from microgrid.scipy import linalg as our_linalg
from microgrid.scipy import special as our_special
from microgrid.scipy import stats as our_stats

NUMPY = "import microgrid.numpy as np"
PLAIN = np.zeros(2)
MISTAKES = [
    (lambda x: np.zeros(2).__setitem__(0, x[0]), NUMPY),
    (lambda x: np.zeros(2).__setitem__(slice(None), x), NUMPY),
    (lambda x: np.multiply(x, x, out=np.empty(2)), NUMPY),
    (lambda x: np.add.at(np.zeros(2), [0, 1], x), NUMPY),
    (lambda x: np.copyto(np.zeros(2), x), NUMPY),
    (lambda x: np.array([x, x]), NUMPY),
    (lambda x: np.array([x[0], x[1]], float), NUMPY),
    (lambda x: np.asarray(x), NUMPY),
    (lambda x: np.sum([x, x]), NUMPY),
    (lambda x: np.r_[x, 1], NUMPY),
    (lambda x: np.vectorize(abs)(x), NUMPY),
    (lambda x: np.apply_along_axis(np.sum, 0, x), NUMPY),
    (lambda x: np.linalg.inv(np.array([[x[0], 1], [0, x[1]]])), NUMPY),
    (lambda x: np.exp(np.array([x[0], 1.0])), NUMPY),
    (lambda x: np.isnan([x[0], x[1]]), NUMPY),
    (lambda x: np.eye(2).dot(x), "X @ w"),
    (lambda x: special.logsumexp(x), "from microgrid.scipy import special"),
    (lambda x: special.softmax(x), "from microgrid.scipy import special"),
    (lambda x: stats.norm.logpdf(1.0, x), "from microgrid.scipy import stats"),
    (lambda x: stats.norm.logpdf(1.0, x[0]), "from microgrid.scipy import stats"),
    (lambda x: stats.poisson.logpmf(1, x[0]), "from microgrid.scipy import stats"),
    (lambda x: stats.multivariate_normal.logpdf(x, [0, 0]), "from microgrid.scipy import stats"),
    (lambda x: linalg.expm(np.diag(x)), "from microgrid.scipy import linalg"),
    (lambda x: linalg.solve_triangular(np.eye(2), x), "from microgrid.scipy import linalg"),
    (lambda x: stats.norm(x[0]).cdf(1.0), "from microgrid.scipy import stats"),
    (lambda x: stats.norm(0, 1).logpdf(x), "from microgrid.scipy import stats"),
    (lambda x: special.logsumexp([x[0], x[1]]), "from microgrid.scipy import special"),
    (lambda x: x * 1j, "real numbers"),
    (lambda x: mnp.array([x[0], 1j]), "real numbers"),
    (lambda x: mnp.array(x, complex), "real numbers"),
    (lambda x: mnp.zeros(2, complex).__setitem__(0, x[0]), "real numbers"),
    (lambda x: mnp.zeros(2, complex).__setitem__(..., x), "real numbers"),
    (lambda x: our_stats.norm.pdf(x, 1j), "real numbers"),
]


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES)
def test_the_last_line_says_what_to_write(mistake, advice):
    with pytest.raises((TypeError, ValueError)) as caught:
        mg.grad(lambda x: np.sum(mistake(x)))(np.array([1.0, 2.0]))
    assert advice in "".join(traceback.format_exception(caught.value)).splitlines()[-1]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: our_stats.gumbel_r.logpdf(x), r"stats\.gumbel_r\.logpdf.*mg\.operation"),
        (lambda x: our_stats.levy_stable.logpdf(1, 1.5, 0, scale=x[0]), r"levy_stable\.logpdf"),
        (lambda x: our_stats.rice(x[0]).pdf(1), r"stats\.rice"),
        (lambda x: our_stats.skellam(1, 2).logpmf(x), r"skellam\.logpmf"),
        (lambda x: our_stats.wishart.logpdf(np.diag(x), 3, np.eye(2)), r"wishart\.logpdf"),
        (lambda x: our_stats.gamma.ppf(0.5, x[0]), r"gamma\.ppf"),
        (lambda x: our_stats.skew(x), r"stats\.skew"),
        (lambda x: our_special.comb(x, 1), r"special\.comb"),
        (lambda x: our_linalg.eigh(np.diag(x)), r"Use np\.linalg\.eigh"),
        (lambda x: our_linalg.norm(x), r"Use np\.linalg\.norm"),
        (lambda x: our_linalg.logm(np.diag(x)), r"linalg\.logm.*mg\.operation"),
        (lambda x: mnp.eye(2, dtype=int).dot(x), "X @ w"),
        (lambda x: mnp.add.at(PLAIN, [0, 1], x), "copy a plain one"),
        (lambda x: mnp.exp(x, out=PLAIN), "copy a plain one"),
        (lambda x: mnp.copyto(PLAIN, x), "copy a plain one"),
    ],
)
def test_the_import_in_use_is_never_advised(mistake, words):
    with pytest.raises(mg.UnsupportedError, match=words) as caught:
        mg.grad(lambda x: np.sum(mistake(x)))(np.array([1.0, 2.0]))
    assert "import" not in str(caught.value) and "test_advice.py" in str(caught.value)


def test_other_errors_get_no_note():
    with pytest.raises(ValueError) as caught:
        mg.grad(lambda x: x * int("one"))(1.0)
    assert not hasattr(caught.value, "__notes__")
