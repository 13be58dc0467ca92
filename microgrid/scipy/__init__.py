"""SciPy, with the functions that give a node no hook: `from microgrid.scipy import stats`.

    special     logsumexp, softmax and the like. Its ufuncs need no help, and are in ops/special.py
    stats       densities and distribution functions
    families    a distribution's methods from its formulas, and freezing
    linalg      triangular and Cholesky solves, and functions of a matrix

Any other name is SciPy's own, and so is the result of any call that has no node in it.
"""

import importlib

import scipy

__all__ = ["linalg", "special", "stats"]  # each loads on first use, as SciPy's do


def __getattr__(name: str) -> object:
    if name in __all__:
        return importlib.import_module(f".{name}", __name__)
    return getattr(scipy, name)
