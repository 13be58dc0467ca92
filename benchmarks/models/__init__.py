"""The suite. `CASES` is the default run, and `ALL_CASES` has each size in every dtype and order.

`LOOPS` are timed apart, by `benchmarks.loops`. `BY_NAME` has them too.
"""

from dataclasses import replace
from itertools import product

from ..case import Case
from .classifiers import NETWORK, SOFTMAX
from .dataless import PENDULUM, ROSENBROCK
from .latent import FACTORISATION, MIXTURE
from .logistic import LOGISTIC
from .regressions import POISSON, ROBUST, WAVE
from .sequences import LOOPS

_chosen = [
    Case(LOGISTIC, (2, 100)),
    Case(LOGISTIC, (30, 569)),
    Case(LOGISTIC, (12288, 209)),
    Case(LOGISTIC, (784, 10_000)),
    Case(LOGISTIC, (20, 1_000_000)),
    Case(LOGISTIC, (30, 569), "float32", "F"),
    Case(LOGISTIC, (784, 10_000), "float64", "F"),
    Case(LOGISTIC, (20, 1_000_000), "float32"),
    Case(SOFTMAX, (150, 4, 3)),
    Case(SOFTMAX, (1797, 64, 10)),
    Case(SOFTMAX, (10_000, 784, 10), "float32"),
    Case(NETWORK, (1797, 64, 32, 10)),
    Case(NETWORK, (1797, 64, 32, 10), "float32", "F"),
    Case(ROBUST, (442, 10)),
    Case(ROBUST, (200_000, 50)),
    Case(ROBUST, (200_000, 50), "float32", "F"),
    Case(POISSON, (1000, 8), "float32"),
    Case(POISSON, (100_000, 20), "float64", "F"),
    Case(WAVE, (200,)),
    Case(WAVE, (100_000,), "float32"),
    Case(MIXTURE, (300, 3)),
    Case(MIXTURE, (100_000, 5)),
    Case(FACTORISATION, (100, 80, 5, 2000), "float32"),
    Case(FACTORISATION, (943, 1682, 16, 100_000)),
    Case(ROSENBROCK, (1000,)),
    Case(PENDULUM, ()),
]
_varied = [
    replace(case, dtype=dtype, order=order)
    for case, dtype, order in product(_chosen, ["float64", "float32"], "CF")
]
CASES = {case.name: case for case in _chosen}
ALL_CASES = {case.name: case for case in _varied}
BY_NAME = ALL_CASES | {case.name: case for case in LOOPS}
