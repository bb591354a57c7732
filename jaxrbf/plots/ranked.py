"""The effects of a random factor, or of one with very many levels, from least to greatest."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxrbf.data.columns import Column
from jaxrbf.plots.canvas import CURVE, POINT
from jaxrbf.plots.ticks import LEVELS_PER_PANEL, label_axis, literal


def draw_ranked(panel: Axes, column: Column, table: pd.DataFrame, none: Any) -> None:
    """`none` is the height of no effect."""
    table, rank = table.sort_values("effect", kind="stable"), np.arange(1, len(table) + 1)
    if few := len(table) <= LEVELS_PER_PANEL:
        rank -= 1
        label_axis(panel.xaxis, replace(column, levels=tuple(table["x"])))
    else:
        panel.set_xlabel(f"{literal(column.name)} ({len(table):,} levels, by rank)")
    panel.axhline(none, color=POINT, linewidth=0.8)
    width = float(np.clip(150 / len(table), 0.2, 4))
    panel.vlines(rank, table["lower"], table["upper"], color=CURVE, alpha=0.22, linewidth=width)
    panel.plot(rank, table["effect"], "o", color=CURVE, markersize=4 if few else 1.5)
