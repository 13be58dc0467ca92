"""What microgrid.scipy adds, and the special functions that have parameters."""

import numpy as np
from hypothesis import strategies as st

from microgrid.scipy import linalg, special, stats

from . import ARRAY_SHAPES, SHAPES, SIDES, on_positive, unary
from .elementwise import on_two_positive
from .linalg import STACKS, _spread, square


def with_parameters(function, draw):
    parameters = {special.betainc: (2, 3), special.betaincc: (2, 3), special.polygamma: (1,)}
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


def of_one_variable(function, draw):
    """By one parameter. tests/namespaces/test_distributions.py has the others, and the edges."""
    family = getattr(stats, function.__qualname__.partition(".")[0])
    if isinstance(family, stats.rv_discrete):
        return lambda p: function(1, *[4] * (family.numargs - 1), 0.5 + _wide(p) / 4), [()]
    return lambda x: function(0.5, *(0.1, 1.5)[: family.numargs], scale=2 + _wide(x) / 2), [()]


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

    return call, [(*draw(STACKS), *[draw(SIDES)] * 2)]


def sylvester(function, draw):
    m, n = draw(SIDES), draw(SIDES)
    return lambda a, b, q: function(_spread(a), _spread(b), q), [
        (*draw(STACKS), m, m),
        (n, n),
        (m, n),
    ]


TABLE = {
    unary: [special.rgamma, special.j0, special.j1, special.i0, special.i1],
    on_positive: [special.y0, special.y1],
    on_two_positive: [special.poch],
    with_parameters: [
        *(special.gammainc, special.gammaincc, special.betainc, special.betaincc, special.stdtr),
        special.polygamma,
        *(special.jv, special.yv, special.yn, special.iv, special.ive),
    ],
    multivariate_gamma: [special.multigammaln],
    along_axis: [special.softmax, special.log_softmax, special.logsumexp],
    weighted: [special.logsumexp],
    of_one_variable: [
        getattr(family, method)
        for family in vars(stats).values()
        if isinstance(family, stats.rv_continuous | stats.rv_discrete)
        for method in family._methods
    ],
    dirichlet: [stats.dirichlet.logpdf, stats.dirichlet.pdf],
    normal: [getattr(stats.multivariate_normal, name) for name in ("logpdf", "pdf", "entropy")],
    system: [linalg.solve_triangular, linalg.cho_solve, linalg.solve],
    of_a_matrix: [linalg.cholesky, linalg.cho_factor, linalg.inv, linalg.det, linalg.sqrtm],
    square: [linalg.expm],
    sylvester: [linalg.solve_sylvester],
}
