"""Functions on Dask arrays. This file alone is imported with microgrid, and does not import Dask.

stages    a recording as work on each example, and sums over the examples
tasks     those stages as Dask tasks
"""

from __future__ import annotations

import importlib
import sys

from ...arrays.operands import holds_chunks
from ...errors import UnsupportedError
from ...sites import here
from ...transforms.gradients import Function
from ...transforms.trees import Tree


def run_on_chunks(function: Function, args: Tree, kwargs: Tree) -> Tree:
    """The result of a call with Dask arrays among its arguments, or else NotImplemented."""
    if not holds_chunks((args, kwargs)):
        return NotImplemented
    try:
        tasks = importlib.import_module(".tasks", __name__)
    except ImportError as error:
        raise UnsupportedError(
            f"Dask {sys.modules['dask'].__version__} is too old for microgrid ({here()}): {error}. "
            "Upgrade it with microgrid's `dask` extra, or pass array.compute()."
        ) from None
    return tasks.call(function, args, kwargs)
