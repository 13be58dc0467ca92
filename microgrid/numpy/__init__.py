"""NumPy, for code that needs nodes where NumPy gives them no hook: `import microgrid.numpy as np`.

    arrays      `np.array`, `np.zeros` and the other ways to make an array
    overloads   a list of nodes as an operand, as in `np.sum([a, b])`

All else is NumPy's own, and NumPy itself is not changed. A type checker sees only NumPy.
"""

from typing import TYPE_CHECKING

import numpy as _numpy
from numpy import *  # noqa: F403

if not TYPE_CHECKING:
    import importlib as _importlib

    from . import arrays as _arrays
    from .overloads import overloads_in as _overloads_in

    __all__ = _numpy.__all__
    globals().update(_overloads_in(_numpy), **_arrays.REPLACEMENTS)
    linalg = _importlib.import_module(".linalg", __name__)

    def __getattr__(name: str) -> object:
        return getattr(_numpy, name)
