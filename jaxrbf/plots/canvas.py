"""What all plots share: panels, colours, a legend, and points that turn into a density."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from jaxrbf.data.columns import Column
from jaxrbf.plots.ticks import number_ticks
from jaxrbf.runtime.atomic import atomic_write
from jaxrbf.runtime.blocks import some_rows

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
CURVE, OTHER, OUTLIER, POINT = "#0072B2", "#009E73", "#D55E00", "#777777"
MOST_POINTS = 5000
_DENSITY = LinearSegmentedColormap.from_list("density", ["#DADADA", "#707070"])
_CELLS = 120
_HEADROOM = 1.5  # how far outliers may stretch an axis, in heights of all the rest


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.8, 3.3), widths: list[int] | None = None
) -> tuple[Figure, list[Axes]]:
    """Each panel goes in the first row that has room for it. `size` is that of a panel of width 1."""
    widths = widths or [1] * count
    columns = 2 if (widths, columns) == ([1] * 4, 3) else min(sum(widths), columns)
    taken, places = [0] * count, []
    for width in (min(width, columns) for width in widths):
        row = next(row for row, used in enumerate(taken) if used + width <= columns)
        places.append((row, slice(taken[row], taken[row] + width)))
        taken[row] += width
    rows = count - taken.count(0)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[place]) for place in places]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        number_ticks(panel.xaxis)
        number_ticks(panel.yaxis)
    return figure, axes


def legend(figure: Figure) -> None:
    """One legend above all the panels, if anything in them has a label."""
    entries = {
        text: handle for a in figure.axes for handle, text in zip(*a.get_legend_handles_labels(), strict=True)
    }
    if entries:
        columns = 2 * min(len(figure.axes), 2)
        box = figure.legend(
            entries.values(), entries, loc="outside upper center", ncols=columns, frameon=False
        )
        for handle in box.legend_handles:
            if isinstance(handle, PathCollection):  # among many rows the marks are too small to find here
                handle.set(sizes=[24], linewidth=1.2)


def points(panel: Axes, x: np.ndarray, y: np.ndarray, outliers: np.ndarray | None = None) -> None:
    """A scatter plot, or a density where there are too many points to see. Outliers are marked on it."""
    marked = np.zeros(len(x), bool) if outliers is None else outliers
    if len(x) <= MOST_POINTS:
        size = 14 if len(x) < 500 else 4
        panel.scatter(x[~marked], y[~marked], s=size, color=POINT, alpha=0.55, linewidths=0)
    else:
        _density(panel, x, y)  # with the outliers, for not all of them may get a mark
    mark_outliers(panel, x, y, marked)


def mark_outliers(panel: Axes, x: np.ndarray, y: np.ndarray, marked: np.ndarray) -> None:
    if marked.any():
        shown = np.flatnonzero(marked)
        if len(x) > MOST_POINTS:
            shown = shown[some_rows(len(shown), MOST_POINTS // 5)]
        label = "outlier" if len(shown) == marked.sum() else f"outliers ({len(shown):,} of {marked.sum():,})"
        size = 24 if len(shown) < 100 else 6
        panel.scatter(
            x[shown], y[shown], s=size, color=OUTLIER, marker="x", linewidths=size / 20, label=label
        )


def view(values: np.ndarray, outliers: np.ndarray) -> tuple[float, float]:
    """The range of the values, short of wild outliers: at their own height they would flatten the rest."""
    usual = values if outliers.all() else values[~outliers]
    low, high = usual.min(), usual.max()
    height = high - low or 1.0
    shown = values[(values >= low - _HEADROOM * height) & (values <= high + _HEADROOM * height)]
    return max(values.min(), shown.min() - height / 5), min(values.max(), shown.max() + height / 5)


def to_edges(panel: Axes, values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Move the values beyond a range to its edges, and say so."""
    clipped = np.clip(values, low, high)
    if moved := np.count_nonzero(clipped != values):
        panel.set_title(
            f"{moved:,} off the scale, drawn at the edge", loc="right", fontsize="x-small", color=OUTLIER
        )
    return clipped


def in_view(panel: Axes, values: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    return to_edges(panel, values, *view(values, outliers)) if outliers.any() else values


def jittered(values: np.ndarray, column: Column, seed: int = 0) -> np.ndarray:
    """Spread the rows of each level a little, so that they do not hide one another."""
    if column.kind != "factor":
        return values
    return values + np.random.default_rng(seed).uniform(-0.2, 0.2, len(values))


def save_figure(figure: Figure, path: str | Path, dpi: int = 130) -> None:
    """Write the figure, in the format of the path's suffix, and close it."""
    with atomic_write(Path(path)) as file:
        figure.savefig(file, format=Path(path).suffix[1:], dpi=dpi)
    plt.close(figure)


def _density(panel: Axes, x: np.ndarray, y: np.ndarray) -> None:
    (column, x_edges), (row, y_edges) = _cells(x), _cells(y)
    counts = np.bincount(row * _CELLS + column, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    mesh = panel.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts, 0), cmap=_DENSITY, norm=LogNorm())
    mesh.set_rasterized(True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()


def _cells(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's cell, by arithmetic: `np.histogram2d` would search for it."""
    low, width = values.min(), np.ptp(values) or 1.0
    index = np.minimum(((values - low) * (_CELLS / width)).astype(np.intp), _CELLS - 1)
    return index, np.linspace(low, low + width, _CELLS + 1)
