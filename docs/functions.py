"""Write functions.md from the table of functions that work on nodes: python docs/functions.py"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import scipy.special

from microgrid.arrays.dispatch import FUNCTIONS, implementation_of
from microgrid.arrays.labelled import BY_POSITION
from microgrid.numpy.arrays import REPLACEMENTS
from microgrid.scipy import linalg, special, stats

PAGE = Path(__file__).with_suffix(".md")
TEXT = """\
# Functions

These functions work on nodes, as do the operators and array methods that match them. An argument
that is not honoured raises an error. For any other function, use `mg.operation`.
The modules of `microgrid` need [an import changed](switching.md#existing-numpy-and-scipy-code).

| module | functions |
|---|---|
{functions}

`gammainc`, `gammaincc`, `betainc`, `betaincc`, `stdtr`, `polygamma` and the Bessel functions have
a derivative only in their last argument. On nodes, `linalg.solve` takes an `assume_a` of `"gen"`,
`"sym"` or `"pos"`. Where SciPy reads one triangle of a matrix, the gradient lies in that triangle.

## Distributions

These are in `microgrid.scipy.stats`, frozen or not. Counts have slope 0. The tails of `t`, `gamma`,
`chi2` and `beta` have no derivative in a shape parameter, and asking for one raises.

| distributions | methods |
|---|---|
{distributions}

## On pandas objects

Beside [arithmetic and reductions](switching.md#pandas), these take labelled nodes by position, as
they take pandas' own objects: {by_position}.

`python docs/functions.py` makes this page from the code.
"""


def listed(names) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def page() -> str:
    """The text of functions.md."""
    names, families = defaultdict(set), defaultdict(list)
    for module in np, np.linalg, np.lib.stride_tricks, scipy.special:
        for name, function in vars(module).items():
            if callable(function) and not name.startswith("_") and implementation_of(function):
                names[module.__name__].add(name)
    names["microgrid.numpy"].update(REPLACEMENTS)
    for function in FUNCTIONS:
        if getattr(function, "__module__", "") in (linalg.__name__, special.__name__):
            names[function.__module__].add(function.__name__)
    for name, family in vars(stats).items():
        if type(family) is stats.Distribution:
            families[listed(family._methods)].append(name)
    return TEXT.format(
        functions="\n".join(f"| `{module}` | {listed(found)} |" for module, found in names.items()),
        distributions="\n".join(f"| {listed(found)} | {key} |" for key, found in families.items()),
        by_position=listed(function.__name__ for function in BY_POSITION),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
