"""An additive model's curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrbf.data.columns import Column
from jaxrbf.plots.canvas import CURVE, OTHER, jittered, legend, points, to_edges, view
from jaxrbf.plots.crossed import draw_crossed
from jaxrbf.plots.ranked import draw_ranked
from jaxrbf.plots.terms import (
    AdditiveFit,
    draw_along,
    is_ranked,
    partial_residuals,
    positions,
    row_positions,
    term_panels,
)
from jaxrbf.plots.ticks import literal

_FLATTENED, _CLOSE_UP = 5, 4  # a panel over 5 times as high as its effect is cut to 4 times
_BAND_ROOM = 0.25  # how far a band may stretch a panel on each side, in heights of the rest


def curves(
    model: AdditiveFit,
    other: AdditiveFit | None = None,
    *,
    labels: tuple[str, str] | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    residuals: bool = True,
    rule: str = "scale",
    response: bool = False,
) -> Figure:
    """Each curve and its band, over its partial residuals, with the outliers by `rule` marked.

    `other` is a second model to draw dashed, and `labels` names the two. A loaded model has no residuals.
    With `response`, each term is drawn as the prediction with all others at 0, in the response's own units.
    """
    tables = model.curves(level=level, simultaneous=simultaneous)
    others = {} if other is None else other.curves()
    if response:
        tables, others = _in_response_units(model, tables), _in_response_units(other or model, others)
    if other is not None and not tables.keys() & others.keys():
        raise ValueError("The two models have no covariate in common.")
    names = labels or _names(model, other)
    band = f"{level * 100:g}% {'simultaneous ' if simultaneous else ''}band"
    figure, axes = term_panels(model, model.terms_, ranked=True)
    outliers = model.is_outlier(rule) if residuals and hasattr(model, "link_residuals_") else None
    for j, (panel, term) in enumerate(zip(axes, model.terms_, strict=True)):
        table, column = tables[term.name], model.columns_[term.columns[0]]
        if term.sides:
            draw_crossed(panel, model, term, table, outliers, response)
            continue
        if is_ranked(model, term):
            draw_ranked(panel, column, table, model.inverse_link(model.intercept_) if response else 0)
            continue
        drawn = [table, others[term.name]] if term.name in others else [table]
        effects = np.concatenate([one["effect"] for one in drawn])
        if outliers is not None:
            x = jittered(row_positions(model, term, positions(column, table["x"])), column)
            partial_residual = partial_residuals(model, [j], response)
            limits = _limits(table, effects, view(partial_residual, outliers))
            points(panel, x, to_edges(panel, partial_residual, *limits), outliers)
        else:
            limits = _limits(table, effects, None)
        _draw_band(panel, column, table, band)
        for one, name, colour, dashes in zip(drawn, names, (CURVE, OTHER), ("-", "--"), strict=False):
            style = {"color": colour, "linestyle": dashes, "linewidth": 2, "label": literal(name)}
            draw_along(panel, column, positions(column, one["x"]), one["effect"], **style)
        if margin := 0.03 * (limits[1] - limits[0]):
            panel.set_ylim(limits[0] - margin, limits[1] + margin)
    figure.supylabel(
        literal(model.response_ if response else f"Effect on {model.link_name_}"), fontsize="medium"
    )
    legend(figure)
    return figure


def _in_response_units(model: AdditiveFit, tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    def converted(table: pd.DataFrame) -> pd.DataFrame:
        heights = table.filter(["effect", "lower", "upper", "total"])
        return table.assign(
            **{name: model.inverse_link(model.intercept_ + height) for name, height in heights.items()}
        )

    return {name: converted(table) for name, table in tables.items()}


def _limits(
    table: pd.DataFrame, effects: np.ndarray, rows: tuple[float, float] | None
) -> tuple[float, float]:
    """A panel's range: the effect, and as much of the rows' range and of the band as does not flatten it.

    Rows are cut only for an effect that is real, in that no flat line fits inside its band.
    """
    lower, upper = (table.get(edge, table["effect"]).to_numpy() for edge in ("lower", "upper"))
    least, most = np.nanmin(effects), np.nanmax(effects)
    if rows is None:
        narrow = np.quantile(upper - lower, 0.25)
        rows = least - narrow, most + narrow
    low, high = min(least, rows[0]), max(most, rows[1])
    if np.nanmax(lower) > np.nanmin(upper) and high - low > _FLATTENED * (most - least):
        reach = (_CLOSE_UP - 1) / 2 * (most - least)
        return max(low, least - reach), min(high, most + reach)
    room = _BAND_ROOM * (high - low)
    return np.clip(np.nanmin(lower), low - room, low), np.clip(np.nanmax(upper), high, high + room)


def _names(model: AdditiveFit, other: AdditiveFit | None) -> tuple[str, str]:
    if other is None or other.loss == model.loss:
        return "fit", "other fit"
    return f"{model.loss} loss", f"{other.loss} loss"


def _draw_band(panel: Axes, column: Column, table: pd.DataFrame, name: str) -> None:
    if "lower" not in table:
        return
    x = positions(column, table["x"])
    style: dict[str, Any] = {"color": CURVE, "alpha": 0.22, "linewidth": 0, "label": name}
    if column.kind == "factor":
        panel.bar(x, table["upper"] - table["lower"], 0.6, table["lower"], **style)
    else:
        panel.fill_between(x, table["lower"], table["upper"], **style)
