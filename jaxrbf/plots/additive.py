"""An additive model's curves, and its residuals."""

from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from jaxrbf.data.columns import Column
from jaxrbf.plots.canvas import (
    CURVE,
    MOST_POINTS,
    OTHER,
    OUTLIER,
    in_view,
    jittered,
    label_axis,
    literal,
    panels,
    points,
)
from jaxrbf.robust.outliers import CUTOFF

_MOST_LABELS = 8


class AdditiveFit(Protocol):
    loss: str
    response_: str
    columns_: tuple[Column, ...]

    @property
    def covariates_(self) -> np.ndarray: ...
    @property
    def components_(self) -> np.ndarray: ...
    @property
    def residuals_(self) -> np.ndarray: ...
    def curves(self, *, level: float = ..., simultaneous: bool = ...) -> dict[str, pd.DataFrame]: ...
    def residual_table(self) -> pd.DataFrame: ...
    def is_outlier(self, rule: str) -> np.ndarray: ...


def curves(
    model: AdditiveFit,
    other: AdditiveFit | None = None,
    *,
    labels: tuple[str, str] | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    residuals: bool = True,
    rule: str = "scale",
) -> Figure:
    """Each curve and its band, over its partial residuals, with the outliers by `rule` marked.

    `other` is a second model to draw dashed, and `labels` names the two. A loaded model has no residuals.
    """
    tables = model.curves(level=level, simultaneous=simultaneous)
    others = {} if other is None else other.curves()
    if other is not None and not tables.keys() & others.keys():
        raise ValueError("The two models have no covariate in common.")
    names = labels or _names(model, other)
    band = f"{level * 100:g}% {'simultaneous ' if simultaneous else ''}band"
    figure, axes = panels(len(tables))
    if residuals and hasattr(model, "residuals_"):
        x, outliers = model.covariates_, model.is_outlier(rule)
        for j, (panel, column) in enumerate(zip(axes, model.columns_, strict=True)):
            partial_residual = in_view(panel, model.components_[:, j] + model.residuals_, outliers)
            points(panel, jittered(x[:, j], column), partial_residual, outliers)
    for panel, column in zip(axes, model.columns_, strict=True):
        _draw_band(panel, column, tables[column.name], band)
        _draw_curve(panel, column, tables[column.name], names[0], CURVE, "-")
        if column.name in others:
            _draw_curve(panel, column, others[column.name], names[1], OTHER, "--")
        label_axis(panel.xaxis, column)
    figure.supylabel(f"Effect on {literal(model.response_)}", fontsize="medium")
    entries = {
        text: handle for a in axes for handle, text in zip(*a.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(), entries, loc="outside upper center", ncols=2 * min(len(axes), 2), frameon=False
    )
    return figure


def diagnostics(model: AdditiveFit, rule: str = "scale") -> Figure:
    """The residuals against the fitted values, against normal quantiles, and as a boxplot."""
    figure, (against_fit, normal, box) = panels(3)
    outliers, table = model.is_outlier(rule), model.residual_table()
    scaled = in_view(against_fit, table["scaled_residual"].to_numpy(), outliers)
    points(against_fit, table["fitted"].to_numpy(), scaled, outliers)
    for height in (-CUTOFF, 0, CUTOFF):
        against_fit.axhline(height, color=CURVE, linewidth=1, linestyle=":" if height else "-")
    against_fit.set(xlabel=f"Fitted {literal(model.response_)}", ylabel="Residual, in scales")

    _draw_quantiles(normal, scaled)
    _draw_boxplot(box, scaled, model.is_outlier("boxplot"), table.index)
    return figure


def _draw_quantiles(panel: Axes, scaled: np.ndarray) -> None:
    size = len(scaled)
    if size <= MOST_POINTS:
        ranks = np.arange(size)
    else:  # even steps in the normal quantile keep the tails
        ranks = (ndtr(np.linspace(1, -1, 400) * ndtri(0.5 / size)) * size).astype(int)
    points(panel, ndtri((ranks + 0.5) / size), np.sort(scaled)[ranks])
    panel.axline((0, 0), slope=1, color=CURVE, linewidth=1)
    panel.set(xlabel="Normal quantile", ylabel="Residual, in scales")


def _draw_boxplot(panel: Axes, scaled: np.ndarray, beyond: np.ndarray, labels: pd.Index) -> None:
    box = dict(zip(("q1", "med", "q3"), np.quantile(scaled, [0.25, 0.5, 0.75]), strict=True))
    box.update(whislo=scaled[~beyond].min(), whishi=scaled[~beyond].max())
    panel.bxp([box], [0], widths=0.4, showfliers=False, medianprops={"color": CURVE})
    shown = np.flatnonzero(beyond)[:: 1 + beyond.sum() // MOST_POINTS]
    panel.scatter(np.zeros(len(shown)), scaled[shown], color=OUTLIER, marker="x", s=24, linewidths=1.2)
    panel.set(xticks=[], xlabel=f"{beyond.sum():,} beyond the whiskers", ylabel="Residual, in scales")
    for rank, row in enumerate(shown[np.argsort(scaled[shown])] if len(shown) <= _MOST_LABELS else []):
        side, align = (0.04, "left") if rank % 2 else (-0.04, "right")
        panel.text(side, scaled[row], literal(labels[row]), ha=align, va="center", fontsize="small")


def _names(model: AdditiveFit, other: AdditiveFit | None) -> tuple[str, str]:
    if other is None or other.loss == model.loss:
        return "fit", "other fit"
    return f"{model.loss} loss", f"{other.loss} loss"


def _positions(column: Column, table: pd.DataFrame) -> np.ndarray:
    if column.kind == "factor":  # a second model may have other levels
        return table["x"].map({level: i for i, level in enumerate(column.levels)}).to_numpy(float)
    return column.encode(table["x"].rename(column.name))


def _draw_curve(
    panel: Axes, column: Column, table: pd.DataFrame, name: str, colour: str, dashes: str
) -> None:
    x = _positions(column, table)
    style: dict[str, Any] = {"color": colour, "linestyle": dashes, "linewidth": 2}
    if column.kind == "factor":
        panel.hlines(table["effect"], x - 0.3, x + 0.3, label=literal(name), **style)
    else:
        panel.plot(x, table["effect"], label=literal(name), **style)


def _draw_band(panel: Axes, column: Column, table: pd.DataFrame, name: str) -> None:
    if "lower" not in table:
        return
    x = _positions(column, table)
    style: dict[str, Any] = {"color": CURVE, "alpha": 0.22, "linewidth": 0, "label": name}
    if column.kind == "factor":
        panel.use_sticky_edges = False
        panel.bar(x, table["upper"] - table["lower"], 0.6, table["lower"], **style)
    else:
        panel.fill_between(x, table["lower"], table["upper"], **style)
