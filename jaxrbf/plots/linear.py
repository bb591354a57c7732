"""A robust linear fit, and its residuals."""

from typing import Protocol

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxrbf.plots.canvas import CURVE, in_view, legend, panels, points
from jaxrbf.plots.ticks import literal
from jaxrbf.robust.outliers import CUTOFF


class FittedLinearModel(Protocol):
    response_name_: str
    scale_: float
    fitted_: np.ndarray
    residuals_: np.ndarray

    def residual_table(self) -> pd.DataFrame: ...
    def is_outlier(self) -> np.ndarray: ...


def plot_linear(model: FittedLinearModel) -> Figure:
    figure, (against_fit, by_row) = panels(2, size=(4.6, 3.6))
    outliers, response = model.is_outlier(), literal(model.response_name_)
    observed = in_view(against_fit, model.residual_table()["observed"].to_numpy(), outliers)
    fitted = in_view(against_fit, model.fitted_, outliers)
    points(against_fit, fitted, observed, outliers)
    ends = [fitted.min(), fitted.max()]
    against_fit.plot(ends, ends, color=CURVE, linewidth=2, label="fit")
    against_fit.set(xlabel=f"Fitted {response}", ylabel=response)

    points(by_row, np.arange(len(outliers)), in_view(by_row, model.residuals_, outliers), outliers)
    by_row.axhline(0, color=CURVE, linewidth=1)
    for side in (-1, 1):
        by_row.axhline(side * CUTOFF * model.scale_, color=CURVE, linewidth=1, linestyle=":")
    by_row.set(xlabel="Position of the row", ylabel=f"Residual, dotted at {CUTOFF} scales")
    legend(figure)
    return figure
