"""An additive model's noise."""

import numpy as np
from matplotlib.figure import Figure

from jaxrbf.plots.canvas import CURVE, jittered, legend, points, to_edges
from jaxrbf.plots.terms import AdditiveFit, draw_along, positions, row_positions, term_panels
from jaxrbf.plots.ticks import literal
from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.smooth.terms.factor import FEW_LEVELS

_HEIGHT = 1.5 * CUTOFF  # of a panel at most, in its greatest scale


def noise(model: AdditiveFit, rule: str = "scale") -> Figure:
    """The noise's scale along each covariate, over the sizes of the residuals, with the outliers marked.

    The other terms' share in each size is divided out, as in the scale. A loaded model has no residuals.
    """
    tables = model.curves()
    terms = [
        term
        for term in model.terms_
        if not term.sides and len(model.columns_[term.columns[0]].levels) <= FEW_LEVELS
    ]
    if not terms:
        raise ValueError("The noise is drawn along a term of one covariate, and this model has none.")
    figure, axes = term_panels(model, terms, ranked=False)
    if has_rows := hasattr(model, "link_residuals_"):
        outliers = model.is_outlier(rule)
        scaled = np.abs(model.residual_table()["scaled_residual"].to_numpy())
    for panel, term in zip(axes, terms, strict=True):
        column, table = model.columns_[term.columns[0]], tables[term.name]
        grid, scale = positions(column, table["x"]), table["noise"].to_numpy()
        top = CUTOFF * scale.max()
        if has_rows:
            x = row_positions(model, term, grid)
            sizes = scaled * np.interp(x, grid, scale) if top else np.abs(model.link_residuals_)
            top = np.clip(sizes.max(), top, _HEIGHT * scale.max())
            points(panel, jittered(x, column), to_edges(panel, sizes, 0, top or 1), outliers)
        draw_along(panel, column, grid, scale, color=CURVE, linewidth=2, label="noise scale")
        dotted = {"linewidth": 1, "linestyle": ":", "label": f"{CUTOFF} scales"}
        draw_along(panel, column, grid, CUTOFF * scale, color=CURVE, **dotted)
        panel.set_ylim(np.array([-0.02, 1.04]) * (top or 1))
        if np.allclose(scale, scale[0], rtol=1e-6, atol=0):
            panel.set_title("constant", loc="left", fontsize="small", color=CURVE)
    figure.supylabel(f"Noise in {literal(model.link_name_)}", fontsize="medium")
    legend(figure)
    return figure
