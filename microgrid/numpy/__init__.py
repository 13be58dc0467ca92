"""NumPy, for code that needs nodes where NumPy gives them no hook: `import microgrid.numpy as np`.

    arrays      `np.array`, `np.zeros` and the other ways to make an array
    overloads   a list of nodes as an operand, as in `np.sum([a, b])`

All else is NumPy's own, and NumPy itself is not changed. A type checker sees only NumPy.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    import numpy as _numpy

    from . import linalg  # noqa: F401
    from .arrays import REPLACEMENTS as _REPLACEMENTS
    from .overloads import overloads_in as _overloads_in

    __all__, __dir__ = _numpy.__all__, _numpy.__dir__
    globals().update(_overloads_in(_numpy), **_REPLACEMENTS)

    def __getattr__(name: str) -> object:
        value = globals()[name] = getattr(_numpy, name)
        return value
