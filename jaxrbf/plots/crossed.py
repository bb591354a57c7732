"""An interaction, together with its two sides' own effects: a map, a curve for each level, or cells."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxrbf.data.columns import Column
from jaxrbf.data.design import Part
from jaxrbf.plots.canvas import MOST_POINTS, jittered, mark_outliers, points, to_edges, view
from jaxrbf.plots.terms import AdditiveFit, partial_residuals, positions, row_positions
from jaxrbf.plots.ticks import cycle_ticks, label_axis, literal

_NAMED_LEVELS = 10
# Okabe and Ito's, without the outliers' vermilion, and then Tol's.
_COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#000000",
    "#999933",
    "#882255",
    "#332288",
    "#44AA99",
)


def draw_crossed(
    panel: Axes,
    model: AdditiveFit,
    term: Part,
    table: pd.DataFrame,
    outliers: np.ndarray | None,
    response: bool,
) -> None:
    """Without `outliers`, no rows are drawn."""
    columns, sides = [model.columns_[j] for j in term.columns], model.sides_of(term)
    steps = [positions(column, table[name]) for column, name in zip(columns, ("x", "x2"), strict=True)]
    shape = -1, np.count_nonzero(steps[0] == steps[0][0])
    steps = [steps[0].reshape(shape)[:, 0], steps[1].reshape(shape)[0]]
    total = table["total"].where(table["near"]).to_numpy().reshape(shape)
    rows = (
        [] if outliers is None else [row_positions(model, *pair) for pair in zip(sides, steps, strict=True)]
    )
    if columns[0].levels and not columns[1].levels:
        columns, sides, steps, rows, total = columns[::-1], sides[::-1], steps[::-1], rows[::-1], total.T
    label_axis(panel.xaxis, columns[0])
    if sides[0].calendar:
        cycle_ticks(panel.xaxis, sides[0].calendar)
    panel.set_title(literal(" * ".join(side.name for side in sides)), loc="left", fontsize="small")
    if columns[1].levels and not columns[0].levels:
        if outliers is not None:
            shown_terms = [j for j, part in enumerate(model.terms_) if part is term or j in term.sides]
            partial = partial_residuals(model, shown_terms, response)
            points(panel, rows[0], to_edges(panel, partial, *view(partial, outliers)), outliers)
        _draw_levels(panel, steps[0], total.T, columns[1])
        return
    label_axis(panel.yaxis, columns[1])
    if sides[1].calendar:
        cycle_ticks(panel.yaxis, sides[1].calendar)
    if columns[0].levels:
        shown: Any = panel.pcolormesh(*steps, total.T, cmap="viridis")
    else:
        limits = MaxNLocator(12).tick_values(np.nanmin(total), np.nanmax(total))
        shown = panel.contourf(*steps, total.T, limits, cmap="viridis")
    panel.figure.colorbar(shown, ax=panel)
    if outliers is not None:
        across, up = (jittered(*pair, seed) for seed, pair in enumerate(zip(rows, columns, strict=True)))
        if len(across) <= MOST_POINTS:
            panel.scatter(across, up, s=1.5, color="black", alpha=0.4, linewidths=0)
        mark_outliers(panel, across, up, outliers)


def _draw_levels(panel: Axes, x: np.ndarray, curves: np.ndarray, factor: Column) -> None:
    if len(curves) > _NAMED_LEVELS:
        for curve, colour in zip(curves, colormaps["viridis"](np.linspace(0, 0.9, len(curves))), strict=True):
            panel.plot(x, curve, color=colour, linewidth=0.8)
        return
    lines = [
        panel.plot(x, curve, color=colour, linewidth=2)[0]
        for curve, colour in zip(curves, _COLOURS, strict=False)
    ]
    names = [literal(level) for level in factor.levels]
    panel.legend(lines, names, title=literal(factor.name), fontsize="x-small", title_fontsize="x-small")
