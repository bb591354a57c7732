"""Pictures of data and fits. Each function returns a matplotlib figure."""

from jaxrbf.plots.additive import curves, diagnostics
from jaxrbf.plots.canvas import save_figure
from jaxrbf.plots.data import pairs

__all__ = ["curves", "diagnostics", "pairs", "save_figure"]
