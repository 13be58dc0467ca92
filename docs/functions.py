"""Write functions.md from the table of functions that work on nodes: python docs/functions.py"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.special

from microgrid.arrays.dispatch import FUNCTIONS, implementation_of
from microgrid.numpy.arrays import REPLACEMENTS
from microgrid.scipy import linalg, special, stats

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Functions

These functions work on nodes, as do the operators and array methods that match them. An argument
that is not honoured raises an error. For any other function, use `mg.operation`.

The last four rows need [an import changed](switching.md#existing-numpy-and-scipy-code). The others
work with plain NumPy and SciPy.

`python docs/functions.py` makes this page from the code.
"""


def page() -> str:
    """The text of functions.md."""
    modules = [np, np.linalg, np.lib.stride_tricks, scipy.special]
    names = defaultdict(set)
    for module in modules:
        for name, function in vars(module).items():
            if callable(function) and not name.startswith("_") and implementation_of(function):
                names[module.__name__].add(name)
    names["microgrid.numpy"].update(REPLACEMENTS)
    for function in FUNCTIONS:
        if getattr(function, "__module__", "") in (
            linalg.__name__,
            special.__name__,
            stats.__name__,
        ):
            names[function.__module__].add(function.__qualname__)
    rows = [
        f"| `{module}` | {', '.join(f'`{name}`' for name in sorted(found))} |"
        for module, found in names.items()
    ]
    return "\n".join([INTRODUCTION, "| module | functions |", "|---|---|", *rows, ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
