"""Norms, inverses and factorisations, of matrices that are kept well conditioned."""

import numpy as np
from hypothesis import strategies as st
from numpy import linalg

from . import SIDES

STACKS = st.sampled_from([(), (2,)])
OPTIONS = {
    linalg.cholesky: [{}, {"upper": True}],
    linalg.eigh: [{}, {"UPLO": "U"}],
    linalg.matrix_power: [{"n": n} for n in (3, -2, 1, 0)],
    linalg.svd: [{"full_matrices": False}, {"compute_uv": False}],
    linalg.pinv: [{}, {"rcond": 0.45}],
    linalg.matrix_norm: [{"ord": order} for order in ("fro", "nuc", 2, -2, 1, -np.inf)],
}


def _spread(x):
    """With a large diagonal of distinct entries, so that eigenvalues stay apart."""
    rows, columns = x.shape[-2:]
    return x / 8 + (np.eye(rows, columns) * (1 + 2 * np.arange(columns))).astype(x.dtype)


def square(function, draw):
    side, options = draw(SIDES), draw(st.sampled_from(OPTIONS.get(function, [{}])))
    return lambda x: function(_spread(x), **options), [(*draw(STACKS), side, side)]


def rectangular(function, draw):
    options = draw(st.sampled_from(OPTIONS.get(function, [{}])))
    return lambda x: function(_spread(x), **options), [(*draw(STACKS), draw(SIDES), draw(SIDES))]


def system(function, draw):
    side = draw(SIDES)
    right = draw(st.sampled_from([(side,), (side, 2), (2, side, 1)]))
    return lambda a, b: function(_spread(a), b), [(*draw(STACKS), side, side), right]


def least_squares(function, draw):
    def call(a, b):
        x, residuals, _, values = function(_spread(a), b)
        return x, residuals, values

    rows = draw(SIDES)
    return call, [(rows, draw(SIDES)), draw(st.sampled_from([(rows,), (rows, 2)]))]


def norm(function, draw):
    order = draw(st.sampled_from([2, 1, 3, 0.5, -1, np.inf, -np.inf]))
    options = {"axis": draw(st.sampled_from([0, -1])), "keepdims": draw(st.booleans())}
    return lambda x: function(x, ord=order, **options), [(draw(SIDES), draw(SIDES))]


TABLE = {
    square: [
        *(linalg.inv, linalg.det, linalg.slogdet, linalg.matrix_power),
        *(linalg.cholesky, linalg.eigh, linalg.eigvalsh),
    ],
    rectangular: [
        *(linalg.svd, linalg.svdvals, linalg.pinv, linalg.qr),
        linalg.norm,
        linalg.matrix_norm,
    ],
    least_squares: [linalg.lstsq],
    system: [linalg.solve],
    norm: [linalg.norm, linalg.vector_norm],
}
