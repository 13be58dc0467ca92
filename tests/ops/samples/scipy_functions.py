"""What microgrid.scipy adds, and the special functions that have parameters."""

import numpy as np
from hypothesis import strategies as st

from microgrid.scipy import linalg, special, stats

from . import ARRAY_SHAPES, SHAPES, SIDES, broadcastable, on_positive, unary
from .elementwise import on_two_positive
from .linalg import STACKS, _spread, square


def with_parameters(function, draw):
    parameters = {special.betainc: (2, 3), special.yn: (2,), special.polygamma: (1,)}
    return lambda x: function(*parameters.get(function, (2,)), 0.5 + x / 4), [draw(SHAPES)]


def multivariate_gamma(function, draw):
    return lambda x: function(x * x + 1, 3), [draw(SHAPES)]


def along_axis(function, draw):
    axis = draw(st.sampled_from([None, 0, -1]))
    return lambda x: function(x, axis), [draw(ARRAY_SHAPES)]


def weighted(function, draw):
    axis, keepdims = draw(st.sampled_from([None, 0, -1])), draw(st.booleans())
    return lambda x, b: function(x, axis, b * b, keepdims), [draw(ARRAY_SHAPES)] * 2


def _wide(x):
    """SciPy works in float64, but shifts and scales in the dtype given."""
    return x.astype(np.float64)


def density(function, draw):
    """By the point and every parameter."""
    count = getattr(stats, function.__qualname__.partition(".")[0]).numargs

    def call(x, loc, scale, *shapes):
        shapes = [_wide(each) ** 2 + 0.5 for each in shapes]
        return function(1 + _wide(x) / 4, *shapes, loc=_wide(loc) / 8, scale=2 + _wide(scale) ** 2)

    return call, broadcastable(draw, 3 + count)


def tail(function, draw):
    """With fixed shape parameters."""
    shapes = (2.5, 1.5)[: getattr(stats, function.__qualname__.partition(".")[0]).numargs]

    def call(x, scale):
        return function(1 + _wide(x) / 4, *shapes, 0.1, 2 + _wide(scale) ** 2)

    return call, broadcastable(draw, 2)


def mass(function, draw):
    k, trials = draw(st.integers(0, 1)), [4] * function.__qualname__.startswith("binom")
    return lambda p: function(k, *trials, 0.5 + _wide(p) / 4), [draw(SHAPES)]


def dirichlet(function, draw):
    side, more = draw(SIDES), draw(STACKS)
    return lambda x, a: function(0.2 + _wide(x) / 20, _wide(a) ** 2), [(side, *more), (side + 1,)]


def normal(function, draw):
    side, singular = draw(SIDES), draw(st.booleans())
    shapes = [(*draw(STACKS), side), (side,), (side, side)]
    if function is stats.multivariate_normal.entropy:
        return lambda cov: function(np.zeros(side), _spread(cov)), shapes[2:]
    return lambda x, mean, cov: function(x, mean, _spread(cov), singular), shapes


def system(function, draw):
    side, lower = draw(SIDES), draw(st.booleans())
    choices = {
        linalg.solve_triangular: [{}, {"trans": "T"}, {"unit_diagonal": True}],
        linalg.solve: [{}, {"assume_a": "pos"}, {"transposed": True}],
    }
    options = draw(st.sampled_from(choices.get(function, [{}])))

    def call(a, b):
        if function is linalg.cho_solve:
            return function((_spread(a), lower), b)
        return function(_spread(a), b, lower=lower, **options)

    return call, [(side, side), (side, *draw(STACKS))]


def of_a_matrix(function, draw):
    options = {"lower": draw(st.booleans())} if "cho" in function.__name__ else {}

    def call(a):
        result = function(_spread(a), **options)
        return result[0] if function is linalg.cho_factor else result

    return call, [(draw(SIDES),) * 2]


def sylvester(function, draw):
    m, n = draw(SIDES), draw(SIDES)
    return lambda a, b, q: function(_spread(a), _spread(b), q), [(m, m), (n, n), (m, n)]


CONTINUOUS = stats.norm, stats.t, stats.gamma, stats.chi2, stats.beta
TABLE = {
    unary: [special.rgamma, special.j0, special.j1, special.i0, special.i1],
    on_positive: [special.y0, special.y1],
    on_two_positive: [special.poch],
    with_parameters: [
        *(special.gammainc, special.gammaincc, special.betainc, special.stdtr, special.polygamma),
        *(special.jv, special.yv, special.yn, special.iv, special.ive),
    ],
    multivariate_gamma: [special.multigammaln],
    along_axis: [special.softmax, special.log_softmax, special.logsumexp],
    weighted: [special.logsumexp],
    density: [f for each in CONTINUOUS for f in (each.logpdf, each.pdf)],
    tail: [
        *(f for each in CONTINUOUS for f in (each.cdf, each.sf)),
        *(f for each in CONTINUOUS[:2] for f in (each.logcdf, each.logsf)),
    ],
    mass: [
        *(
            f
            for each in (stats.poisson, stats.binom, stats.bernoulli)
            for f in (each.logpmf, each.pmf)
        ),
        stats.poisson.cdf,
    ],
    dirichlet: [stats.dirichlet.logpdf, stats.dirichlet.pdf],
    normal: [getattr(stats.multivariate_normal, name) for name in ("logpdf", "pdf", "entropy")],
    system: [linalg.solve_triangular, linalg.cho_solve, linalg.solve],
    of_a_matrix: [linalg.cholesky, linalg.cho_factor, linalg.inv, linalg.det, linalg.sqrtm],
    square: [linalg.expm],
    sylvester: [linalg.solve_sylvester],
}
