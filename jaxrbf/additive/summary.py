"""The summary of a fit, as text, as HTML and as tables."""

import html
from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.additive.model import Model
from jaxrbf.additive.training import Statistics
from jaxrbf.data.sample import describe_gaps
from jaxrbf.robust.outliers import CUTOFF

_HEADINGS = {"p_value": "p-value", "std_error": "std. error"}


class Summary(str):
    """Text that also holds its figures: the `terms` and `effects` tables."""

    heading: str
    lines: dict[str, str]
    terms: pd.DataFrame
    effects: pd.DataFrame

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        lines = pd.Series(self.lines).to_frame().to_html(header=False, border=0)
        tables = "".join(_cells(table).to_html(index=False, border=0) for table in self._tables())
        # Without these classes a notebook reads the text between two dollar signs as mathematics.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}"><b>{html.escape(self.heading)}</b>{lines}{tables}</div>'

    def _tables(self) -> list[pd.DataFrame]:
        return [self.terms, self.effects] if len(self.effects) else [self.terms]


def summarise(model: Model, statistics: Statistics, uncertainty: Any) -> Summary:
    heading = f"Additive model of {model.facts.response}"
    lines, terms, effects = (
        _lines(model, statistics),
        _terms(model, uncertainty),
        _effects(model, uncertainty),
    )
    blocks = [heading, "\n".join(f"{name:<11}{text}" for name, text in lines.items())]
    blocks += [_text(_cells(table)) for table in (terms, effects) if len(table)]
    summary = Summary("\n\n".join(blocks))
    summary.heading, summary.lines, summary.terms, summary.effects = heading, lines, terms, effects
    return summary


def _lines(model: Model, statistics: Statistics) -> dict[str, str]:
    facts = model.facts
    loss = "squared loss" if facts.loss == "squared" else f"{facts.loss} loss ({facts.tuning:g})"
    dropped = f", {facts.n_dropped:,} dropped ({describe_gaps(facts.gaps)})" if facts.n_dropped else ""
    varies = " (typical: the noise varies with the covariates)" if model.noise_varies else ""
    state = "converged" if facts.converged else "NOT converged"
    lines = {
        "Method": f"{facts.method}, {loss}, {facts.dtype} on {facts.device}",
        "Rows": f"{facts.n_rows:,} used{dropped}",
        "Intercept": f"{model.intercept:.6g}",
        "Scale": f"{model.scale:.6g}{varies}",
        "R-squared": f"{statistics.r_squared:.4f} (deviance {statistics.deviance:.6g})",
        "Outliers": f"{statistics.n_outliers:,} beyond {CUTOFF} scales",
        "Sweeps": f"{facts.n_iter}, {state}",
    }
    if timed := [column.name for column in model.columns if column.holds in ("date", "utc", "duration")]:
        lines["In days"] = f"bandwidths and slopes of {', '.join(timed)}"
    return lines


def _terms(model: Model, uncertainty: Any) -> pd.DataFrame:
    smoothness, kinds = model.smoothness, np.array([column.kind for column in model.columns])
    settings = {"bandwidth": smoothness.bandwidth, "degree": smoothness.degree, "warp": smoothness.warp}
    table = {
        "kind": kinds,
        **{name: np.where(kinds == "smooth", values, np.nan) for name, values in settings.items()},
        "edf": smoothness.edf,
        "p_value": np.nan if uncertainty is None else uncertainty.p_values,
    }
    return pd.DataFrame(table, pd.Index([column.name for column in model.columns], name="term"))


def _effects(model: Model, uncertainty: Any) -> pd.DataFrame:
    """Each linear term's slope, and each level's difference from the first."""
    rows = []
    if any(column.kind != "smooth" for column in model.columns):
        grid = model.grid(3)
        components, slopes = model.components(grid), model.slopes(grid)
        baseline = grid[0] - model.origin
        contrast_errors = model.at(lambda x: uncertainty.contrast_errors(x, baseline), grid)
        slope_errors = model.at(uncertainty.slope_errors, grid)
        for j, column in enumerate(model.columns):
            if column.kind == "linear":
                rows.append((column.name, "slope", slopes[1, j], slope_errors[1, j]))
            for i, level in enumerate(column.levels[1:], 1):
                difference = components[i, j] - components[0, j]
                rows.append(
                    (column.name, f"{level} vs {column.levels[0]}", difference, contrast_errors[i, j])
                )
    return pd.DataFrame(rows, columns=["term", "effect", "estimate", "std_error"]).set_index("term")


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, str) or np.isnan(value):
            return value if isinstance(value, str) else ""
        if name == "p_value":
            return "<0.0001" if value < 1e-4 else f"{value:.4f}"
        return format(value, {"edf": "z.2f", "degree": "g", "warp": ".2g"}.get(name, ".6g"))

    columns = table.dropna(axis=1, how="all").reset_index().items()
    return pd.DataFrame(
        {_HEADINGS.get(name, name): [cell(name, v) for v in values] for name, values in columns}
    )


def _text(cells: pd.DataFrame) -> str:
    """The first two columns are words, and go to the left."""
    rows = [list(cells.columns), *cells.to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<' if j < 2 else '>'}{widths[j]}}" for j, cell in enumerate(row)).rstrip()
        for row in rows
    )
