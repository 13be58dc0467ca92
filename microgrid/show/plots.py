"""Plots of a descent, with Matplotlib: its learning curve, and its path down the cost surface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 49  # the cost is worked out at this many points along each side
CONTOURS = 14
MOST_DOTS = 200  # more steps than this are drawn as a line alone


def learning_curve(costs: np.ndarray, ax: Axes | None) -> Axes:
    """The cost before each step, on a log scale where it spans more than a factor of 1,000."""
    ax = _axes(ax)
    ax.plot(costs, marker="." if len(costs) <= 30 else "")
    if len(costs) and 0 < costs.min() < costs.max() / 1000:
        ax.set_yscale("log")
    ax.set(xlabel="step", ylabel="cost")
    ax.locator_params(axis="x", integer=True)
    return ax


def path_on_contours(
    path: np.ndarray, cost: Callable[[Any], float], names: Sequence[str], ax: Axes | None
) -> Axes:
    """`path`, which is `(points, 2)`, over contours of `cost(point)`."""
    ax = _axes(ax)
    # Centred on the lowest point reached, so that a bowl is seen from all sides.
    lowest = min(path[[0, -1]], key=lambda point: np.nan_to_num(cost(point), nan=np.inf))
    reach = np.abs(path - lowest).max(axis=0)
    reach = np.maximum(reach, reach.max() / 2) if reach.min() > reach.max() / 20 else reach
    reach = np.where(reach > 1e-9 * np.abs(lowest), reach, reach.max() or 1)
    xs, ys = np.linspace(lowest - 1.15 * reach, lowest + 1.15 * reach, GRID).T
    heights = np.ma.masked_invalid([[cost((x, y)) for x in xs] for y in ys])
    if heights.count() and heights.min() < heights.max():
        # By rank, as even levels would crowd the steep walls and leave the floor bare.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.1, 0.98, CONTOURS) ** 2))
        lines = ax.contour(xs, ys, heights, levels, colors="0.7", linewidths=0.8, linestyles="-")
        ax.clabel(lines, levels[1::2], fmt="%.3g", fontsize="x-small", colors="0.4")
    (line,) = ax.plot(*path.T, marker="." if len(path) <= MOST_DOTS else "")
    ax.plot(*path[0], "o", color=line.get_color(), markerfacecolor="white")
    ax.plot(*path[-1], "*", color=line.get_color(), markersize=12, markeredgecolor="black")
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel=names[0].replace("$", r"\$"), ylabel=names[1].replace("$", r"\$"))
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("Plots need Matplotlib: pip install matplotlib") from error
    return plt.subplots(layout="constrained")[1]
