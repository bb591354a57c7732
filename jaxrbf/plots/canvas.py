"""What all plots share: panels, colours, literal labels, and points that turn into a density."""

import math
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from jaxrbf.data.columns import Column
from jaxrbf.runtime.atomic import atomic_write

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
CURVE, OTHER, OUTLIER, POINT = "#0072B2", "#009E73", "#D55E00", "#777777"
MOST_POINTS = 5000
_DENSITY = LinearSegmentedColormap.from_list("density", ["#E4E4E4", "#444444"])
_CELLS = 120
_MOST_TICKS = 20
_HEADROOM = 1.5  # how far outliers may stretch an axis, in heights of all the rest


def panels(count: int, columns: int = 3, size: tuple[float, float] = (3.8, 3.3)) -> tuple[Figure, list[Axes]]:
    columns = 2 if (count, columns) == (4, 3) else min(count, columns)
    rows = math.ceil(count / columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: Any) -> str:
    """Keep matplotlib from reading the text between two dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def points(panel: Axes, x: np.ndarray, y: np.ndarray, outliers: np.ndarray | None = None) -> None:
    """A scatter plot, or a density where there are too many points to see. Outliers are marked on it."""
    marked = np.zeros(len(x), bool) if outliers is None else outliers
    if len(x) <= MOST_POINTS:
        size = 14 if len(x) < 500 else 4
        panel.scatter(x[~marked], y[~marked], s=size, color=POINT, alpha=0.55, linewidths=0)
    elif not marked.all():
        _density(panel, x[~marked], y[~marked])
    if marked.any():
        shown = np.flatnonzero(marked)
        shown = shown[:: math.ceil(len(shown) / (MOST_POINTS / 5))]
        label = "outlier" if len(shown) == marked.sum() else f"outliers ({len(shown):,} of {marked.sum():,})"
        size = 24 if len(shown) < 100 else 6
        panel.scatter(
            x[shown], y[shown], s=size, color=OUTLIER, marker="x", linewidths=size / 20, label=label
        )


def in_view(panel: Axes, values: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Draw wild outliers at the edge, and say so: at their own height they would flatten all the rest."""
    if outliers.all() or not outliers.any():
        return values
    low, high = values[~outliers].min(), values[~outliers].max()
    height = high - low or 1.0
    shown = values[(values >= low - _HEADROOM * height) & (values <= high + _HEADROOM * height)]
    clipped = np.clip(values, shown.min() - height / 5, shown.max() + height / 5)
    if moved := np.count_nonzero(clipped != values):
        panel.set_title(
            f"{moved:,} off the scale, drawn at the edge", loc="right", fontsize="x-small", color=OUTLIER
        )
    return clipped


def label_axis(axis: Axis, column: Column) -> None:
    """Name an axis, and show its numbers as the levels or dates that they stand for."""
    axis.set_label_text(literal(column.name) + (" (days)" if column.holds == "duration" else ""))
    if column.kind == "factor":
        step = math.ceil(len(column.levels) / _MOST_TICKS)
        levels = [literal(level) for level in column.levels[::step]]
        crowded = isinstance(axis, XAxis) and len(levels) * max(map(len, levels)) > 28
        style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(range(0, len(column.levels), step), levels, **style)
    elif column.holds in ("date", "utc"):  # matplotlib, too, counts days since 1970
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))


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
