"""Functions that sort, summarise, join and arrange, each with calls on a 3 by 4 matrix."""

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from . import reduction, unary

MASK = np.array([True, False, True, True])
PLACES = np.array([[1, 1], [0, -1], [2, 0]])
KNOTS = np.array([-1.0, -0.1, 0.2, 2.0])
MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "mean",
    "median",
    "maximum",
    "minimum",
]
REDUCTIONS = [np.prod, np.var, np.std, np.median, np.average, np.ptp]
REDUCTIONS += [np.nansum, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin]

CALLS = {
    (np.sum, np.mean, np.prod, np.var, np.std): [lambda f, x: f(x, 1, where=MASK)],
    (np.sum, np.max, np.min): [
        lambda f, x: f(x, 0, initial=0.25),
        lambda f, x: f(x[:0], 0, initial=2),
        lambda f, x: f(x[0, 0], -1),
    ],
    (np.var, np.std): [lambda f, x: f(x, ddof=1), lambda f, x: f(x, 0, correction=1)],
    (np.prod,): [lambda f, x: f(x[:0], 0), lambda f, x: f(x[0, 0], keepdims=True)],
    (np.average,): [lambda f, x: f(x, 1, x[0] ** 2, True), lambda f, x: f(x, 0, [1, 2, 3])],
    (np.cumsum, np.cumprod, np.sort): [
        lambda f, x: f(x, axis=None),
        lambda f, x: f(x, 0),
        lambda f, x: f(x[:, :0], -1),
    ],
    (np.trapezoid,): [lambda f, x: f(x, x[0]), lambda f, x: f(x, dx=0.5, axis=0)],
    (np.cov,): [lambda f, x: f(x), lambda f, x: f(x, x[:, 0], rowvar=False, bias=True)],
    (np.partition,): [lambda f, x: f(x, 1), lambda f, x: f(x, (0, 2), axis=0)],
    (np.quantile, np.percentile): [
        lambda f, x: f(x, 0.3),
        lambda f, x: f(x, [0.2, 1], 1, keepdims=True),
    ],
    (np.take,): [lambda f, x: f(x, PLACES, 1), lambda f, x: f(x, [20, -1], mode="wrap")],
    (np.take_along_axis,): [lambda f, x: f(x, PLACES, -1), lambda f, x: f(x, PLACES[0], None)],
    (np.select,): [lambda f, x: f([x > 0, MASK], [x * x, x], 2)],
    (np.interp,): [lambda f, x: f(x[1:], KNOTS, x[0]), lambda f, x: f(0.1, KNOTS, x[0])],
    (np.moveaxis, np.rollaxis): [lambda f, x: f(x.reshape(3, 2, 2), -1, 0)],
    (np.expand_dims,): [lambda f, x: f(x, (0, -1))],
    (np.broadcast_arrays, np.meshgrid): [lambda f, x: f(x[0], x[:, :1])],
    (np.matrix_transpose, np.linalg.matrix_transpose, np.fliplr, np.flipud, np.unstack): [
        lambda f, x: f(x)
    ],
    (np.hstack, np.vstack, np.dstack, np.column_stack): [
        lambda f, x: f([x, x * x]),
        lambda f, x: f((x[0], [1, 2, 3, 4])),
    ],
    (np.append,): [lambda f, x: f(x, 1.0), lambda f, x: f(x, x[:1], axis=0)],
    (np.block,): [lambda f, x: f([[x, x[:, :1]], [x[0], x[0, 0]]])],
    (np.split, np.array_split): [lambda f, x: f(x, 2, -1), lambda f, x: f(x, [1, 5])],
    (np.hsplit, np.vsplit, np.dsplit): [lambda f, x: f(x.reshape(2, 3, 2), [1])],
    (np.tile,): [lambda f, x: f(x, 2), lambda f, x: f(x[0], (2, 1, 2))],
    (np.repeat,): [lambda f, x: f(x, 2), lambda f, x: f(x, [2, 0, 1], axis=0)],
    (np.delete,): [lambda f, x: f(x, 1), lambda f, x: f(x, [0, -1], axis=1)],
    (np.insert,): [lambda f, x: f(x, [1, 1], 5), lambda f, x: f(x, 1, x[:, 0], axis=1)],
    (np.pad,): [
        *(lambda f, x, mode=mode: f(x, ((4, 1), (0, 2)), mode) for mode in MODES),
        lambda f, x: f(x, 1, constant_values=(1, 2)),
        lambda f, x: f(x, 1, "mean", stat_length=2),
    ],
    (np.flip,): [lambda f, x: f(x, -1)],
    (np.roll,): [lambda f, x: f(x, 5), lambda f, x: f(x, (1, -1), (0, 1))],
    (np.rot90,): [lambda f, x: [f(x, k) for k in range(4)], lambda f, x: f(x, -1, (1, 0))],
    (np.diag, np.tril, np.triu, np.diagflat): [lambda f, x: f(x, 1), lambda f, x: f(x[0], k=-1)],
    (np.diagonal, np.trace): [lambda f, x: f(x), lambda f, x: f(x.reshape(2, 2, 3), -1, 2, 0)],
    (sliding_window_view,): [
        lambda f, x: f(x, (2, 3)),
        lambda f, x: f(np.tile(x[:2], (17, 1)), 33, axis=0),
    ],
    (np.diff,): [lambda f, x: f(x, 2), lambda f, x: f(x, axis=0, prepend=0, append=x)],
    (np.gradient,): [lambda f, x: f(x, 0.5), lambda f, x: f(x, KNOTS, axis=1, edge_order=2)],
    (np.linspace,): [
        lambda f, x: f(x[0, 0], 2, 4),
        lambda f, x: f(x[0], x[1], 3, endpoint=False, retstep=True, axis=-1),
    ],
}


def _one_of(calls):
    def sample(function, draw):
        call = draw(st.sampled_from(calls))
        return lambda x: call(function, x), [(3, 4)]

    return sample


TABLE = {
    reduction: REDUCTIONS,
    unary: [np.atleast_1d, np.atleast_2d, np.atleast_3d, np.real, np.real_if_close, np.flip],
    **{_one_of(calls): functions for functions, calls in CALLS.items()},
}
