"""What the plots of an additive model share: what they ask of it, and one panel for each of its terms."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrbf.data.columns import Column
from jaxrbf.data.design import Part
from jaxrbf.plots.canvas import panels
from jaxrbf.plots.ticks import LEVELS_PER_PANEL, cycle_ticks, label_axis
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.terms.factor import FEW_LEVELS


class AdditiveFit(Protocol):
    loss: str
    family_: str
    intercept_: float
    link_name_: str
    response_: str
    terms_: tuple[Part, ...]
    columns_: tuple[Column, ...]

    @property
    def covariates_(self) -> np.ndarray: ...
    @property
    def components_(self) -> np.ndarray: ...
    @property
    def link_residuals_(self) -> np.ndarray: ...
    def curves(self, *, level: float = ..., simultaneous: bool = ...) -> dict[str, pd.DataFrame]: ...
    def residual_table(self) -> pd.DataFrame: ...
    def sides_of(self, term: Part) -> list[Part]: ...
    def inverse_link(self, link: Any) -> np.ndarray: ...
    def is_outlier(self, rule: str) -> np.ndarray: ...


def is_ranked(model: AdditiveFit, term: Part) -> bool:
    """Its levels are drawn in the order of their effects."""
    return term.traits.is_random or (
        not term.sides and len(model.columns_[term.columns[0]].levels) > FEW_LEVELS
    )


def term_panels(model: AdditiveFit, terms: Sequence[Part], ranked: bool) -> tuple[Figure, list[Axes]]:
    """A factor with many levels gets a wider panel. Interactions and `ranked` levels label theirs."""
    columns = [
        None if term.sides or (ranked and is_ranked(model, term)) else model.columns_[term.columns[0]]
        for term in terms
    ]
    widths = [max(1, math.ceil(len(column.levels) / LEVELS_PER_PANEL)) if column else 1 for column in columns]
    figure, axes = panels(len(columns), widths=widths)
    for panel, column, term in zip(axes, columns, terms, strict=True):
        if column:
            label_axis(panel.xaxis, column)
            if term.calendar:
                cycle_ticks(panel.xaxis, term.calendar)
            if column.kind == "factor":
                panel.set_xlim(-0.6, len(column.levels) - 0.4)
    return figure, axes


def positions(column: Column, values: pd.Series) -> np.ndarray:
    """Where the `x` of one of `model.curves()` lie along the axis."""
    if column.kind == "factor":  # a second model may have other levels
        return values.map({level: i for i, level in enumerate(column.levels)}).to_numpy(float)
    return column.encode(values.rename(column.name))


def row_positions(model: AdditiveFit, term: Part, steps: np.ndarray) -> np.ndarray:
    """Those of the rows. A cyclic term's are moved into the period that its `steps` span."""
    values = model.covariates_[:, term.columns[0]]
    if term.period and not term.transform:
        return steps[0] + term.applied(values) / term.period * (steps[-1] - steps[0])
    return values


def partial_residuals(model: AdditiveFit, terms: list[int], response: bool) -> np.ndarray:
    """The rows, with the other terms taken out."""
    effect = model.components_[:, terms].sum(axis=1)
    if not response:
        return effect + model.link_residuals_
    if not (link := FAMILIES[model.family_].link_name):
        return model.inverse_link(model.intercept_ + effect + model.link_residuals_)
    mean, rows = model.inverse_link(model.intercept_ + effect), model.residual_table()
    if link != "log":
        return rows["observed"].to_numpy()
    return mean * (rows["observed"] / np.maximum(rows["fitted"], 1e-300)).to_numpy()


def draw_along(panel: Axes, column: Column, x: np.ndarray, heights: Any, **style: Any) -> None:
    """A curve, or a bar across each level."""
    if column.kind == "factor":
        half = 0.3 if len(column.levels) <= LEVELS_PER_PANEL else 0.5
        panel.hlines(heights, x - half, x + half, **style)
    else:
        panel.plot(x, heights, **style)
