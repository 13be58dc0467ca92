"""The seam between a program and what runs its arithmetic.

A back end is asked three things. Does it take this recording? Which vertices can it fuse? And for
each run of those, a kernel. What it does not fuse is written as NumPy, between the kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from ..graph.tape import Vertex
from ..transforms.trees import Tree
from .outcomes import Miss
from .source import Source

Checks = dict[Vertex, Miss]  # conditions that must hold, and what it means if one does not
# The line that turns a kernel's `status`, the bits of the checks that failed, into a `Miss`.
RETURN_MISS = f"if status: return STALE if status & {Miss.STALE.value} else NONFINITE"

# Set by a caller that shares out the cores itself, as Dask does. A kernel then uses one thread.
single_threaded: ContextVar[bool] = ContextVar("single_threaded", default=False)


class Burst(NamedTuple):
    """Steps of descent that were taken in one call."""

    costs: np.ndarray  # before each step
    before: Tree  # the params before the last step
    after: Tree
    path: list[np.ndarray]  # if asked for: each parameter's entries before each step, in rows


class Declined(Exception):
    """A back end does not take a recording. The message says why, and `.source` shows it."""


class Backend:
    """Generated NumPy: the back end that takes every recording and fuses nothing."""

    def takes(self, vertices: list[Vertex]) -> bool:
        """Whether to use it for a recording, given oldest first with its inputs and constants.

        False leaves the recording to the next back end. `Declined` does so too, with a reason.
        """
        return True

    def fuses(self, vertex: Vertex) -> bool:
        """Whether a kernel can compute this vertex. It is not asked about views."""
        return False

    def build(self, vertices: list[Vertex], outputs: list[Vertex], checks: Checks) -> Kernel:
        """A kernel that computes `vertices`, and hands back `outputs`. It may raise `Declined`."""
        raise NotImplementedError


class Kernel:
    """Vertices fused into one call."""

    inputs: Collection[Vertex]  # what it reads, of all that is computed outside it
    outputs: Collection[Vertex]
    summary: str  # a sentence for the top of `.source`

    def write_call(self, source: Source, names: Mapping[Vertex, str]) -> str:
        """Add lines that read the inputs' variables, and set the outputs' to new arrays.

        Where a check fails, those lines return its `Miss` by name. They may use the variables
        `status` and `work`. Returns the kernel's own code, for `.source` to show.
        """
        raise NotImplementedError

    def repeater(self, params: list[Vertex], result: Tree) -> Callable[..., Tree] | None:
        """If this kernel is a whole step of descent, a way to take many. See `Compiled.repeat`."""
        return None
