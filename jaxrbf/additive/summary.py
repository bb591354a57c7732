"""The summary of a fit, as text, as HTML and as tables."""

import html
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from jaxrbf.additive.model import Model
from jaxrbf.additive.training import Statistics
from jaxrbf.data.sample import describe_gaps
from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.smooth.inference.uncertainty import Uncertainty
from jaxrbf.smooth.terms.factor import FEW_LEVELS

_WIDTH, _INDENT = 110, 11
_FLAT = 1e-4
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
        tables = "".join(pd.DataFrame(_cells(t)).to_html(index=False, border=0) for t in self._tables())
        # Without these classes a notebook reads the text between two dollar signs as mathematics.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}"><b>{html.escape(self.heading)}</b>{lines}{tables}</div>'

    def _tables(self) -> list[pd.DataFrame]:
        return _shown(self.terms, self.effects)


def summarise(model: Model, statistics: Statistics, uncertainty: Uncertainty | None) -> Summary:
    heading, terms = f"Additive model of {model.facts.modelled}", _terms(model, uncertainty)
    lines, effects = _lines(model, statistics, uncertainty), _effects(model, uncertainty, terms["shape"])
    wrapped = (
        textwrap.fill(text, _WIDTH, initial_indent=name.ljust(_INDENT), subsequent_indent=" " * _INDENT)
        for name, text in lines.items()
    )
    blocks = [heading, "\n".join(wrapped)]
    blocks += [_text(_cells(table)) for table in _shown(terms, effects)]
    summary = Summary("\n\n".join(blocks))
    summary.heading, summary.lines, summary.terms, summary.effects = heading, lines, terms, effects
    return summary


def _shown(terms: pd.DataFrame, effects: pd.DataFrame) -> list[pd.DataFrame]:
    """A large factor's levels would drown the rest, and stay in `.effects`."""
    if len(effects) >= FEW_LEVELS:
        effects = effects[effects.index.map(effects.index.value_counts()) < FEW_LEVELS]
    return [terms, effects] if len(effects) else [terms]


def _lines(model: Model, statistics: Statistics, uncertainty: Uncertainty | None) -> dict[str, str]:
    facts, names = model.facts, [part.name for part in model.design.parts]
    loss = "squared loss" if facts.loss == "squared" else f"{facts.loss} loss ({facts.tuning:g})"
    dropped = f", {facts.n_dropped:,} dropped ({describe_gaps(facts.gaps)})" if facts.n_dropped else ""
    robust = "" if facts.loss == "squared" else ", robust"
    r_squared = f"{statistics.r_squared:.4f}{robust} (deviance {statistics.deviance:.6g})"
    correlations = () if uncertainty is None else zip(names, uncertainty.correlation, strict=True)
    correlated = ", ".join(
        f"{correlation:.2f} along {name}" for name, correlation in correlations if correlation
    )
    timed = ", ".join(dict.fromkeys(c.name for c in model.columns if c.holds in ("date", "utc", "duration")))
    scale, family = f"{model.scale:.6g}{_noise(model) if model.noise_varies else ''}", model.family
    steps = "Sweeps" if facts.method == "rbf" else "Iterations"
    of_family = facts.family.replace("_", " ") + family.summary_line(facts.labels)
    lines = {
        "Method": f"{facts.method}, {loss}, {facts.dtype} on {facts.device}",
        "Family": "" if facts.family == "gaussian" else of_family,
        "Rows": f"{facts.n_rows:,} used{dropped}",
        "Intercept": f"{model.intercept:.6g}",
        "Scale": scale if model.noise_varies or not family.link_name else "",
        "Errors": correlated
        and f"neighbours have a correlation of {correlated}; bands and tests allow for it",
        "R-squared": "none: the response is constant" if np.isnan(statistics.r_squared) else r_squared,
        "Outliers": _outliers(statistics, facts.n_rows),
        steps: f"{facts.n_iter}, {'converged' if facts.converged else 'NOT converged'}",
        "In days": timed and f"bandwidths and slopes of {timed}",
        **{f"Note {number}": finding for number, finding in enumerate(statistics.findings, 1)},
    }
    return {name: text for name, text in lines.items() if text}


def _noise(model: Model) -> str:
    noise = model.noise_by_term(model.grid())
    ratios = np.fmax.reduce(noise) / np.fmin.reduce(noise) * [not part.sides for part in model.terms]
    drivers = (j for j in np.argsort(-ratios, kind="stable") if ratios[j] >= 1.05)
    named = ", ".join(f"{ratios[j]:.1f}-fold with {model.terms[j].name}" for j in drivers)
    return f" (typical: the noise varies {named or 'by under 5%'})"


def _outliers(statistics: Statistics, rows: int) -> str:
    flagged, above = statistics.n_outliers, statistics.n_above
    text = f"{flagged:,} beyond {CUTOFF} scales" + (
        f" ({100 * flagged / rows:.2g}% of the rows)" if flagged else ""
    )
    if not flagged or above is None:
        return text
    if above in (0, flagged):
        return f"{text}, {'all ' * (flagged > 1)}{'above' if above else 'below'} the fit"
    return f"{text}, {above:,} above the fit and {flagged - above:,} below"


def _shape(model: Model, term: int) -> str:
    """Of a smooth term, in words, where its bandwidth would say nothing."""
    if not model.terms[term].traits.has_bandwidth or model.facts.method != "smooth":
        return ""
    nodes, values = model.predictor.nodes[term], model.predictor.values[term]
    if np.ptp(values) < _FLAT * model.scale:
        return "no effect"
    z, values = (nodes - nodes[0]) / np.ptp(nodes), values / np.ptp(values)
    for degree, name in enumerate(("line", "parabola"), 1):
        powers = np.vander(z, degree + 1)
        if np.abs(powers @ np.linalg.lstsq(powers, values)[0] - values).max() < _FLAT:
            return name
    return "stiff curve" if model.smoothness.bandwidth[term] > 2 * np.ptp(nodes) else ""


def _terms(model: Model, uncertainty: Uncertainty | None) -> pd.DataFrame:
    smoothness, kinds = model.smoothness, np.array([part.kind for part in model.terms])
    is_curve = [part.traits.has_bandwidth for part in model.terms]
    is_estimated = [part.traits.is_estimated for part in model.terms]
    settings = {"bandwidth": smoothness.bandwidth, "degree": smoothness.degree, "warp": smoothness.warp}
    table = {
        "kind": kinds,
        **{name: np.where(is_curve, values, np.nan) for name, values in settings.items()},
        "edf": smoothness.edf,
        "p_value": np.nan
        if uncertainty is None
        else np.where(is_estimated, uncertainty.p_values[: len(kinds)], np.nan),
        "shape": [_shape(model, term) for term in range(len(kinds))],
    }
    return pd.DataFrame(table, pd.Index([part.name for part in model.terms], name="term"))


def _effects(model: Model, uncertainty: Uncertainty | None, shapes: pd.Series) -> pd.DataFrame:
    """The lines that each kind of term asks for, such as slopes and the differences of levels."""
    rows = [
        (part.name, *effect)
        for j, part in enumerate(model.terms)
        if uncertainty is not None
        for effect in part.traits.effects(_SummarisedTerm(model, uncertainty, j, shapes.iloc[j] == "line"))
    ]
    return pd.DataFrame(rows, columns=["term", "effect", "estimate", "std_error"]).set_index("term")


class _SummarisedTerm:
    """A `FittedTerm`."""

    def __init__(self, model: Model, uncertainty: Uncertainty, term: int, is_line: bool) -> None:
        self._predictor, self._uncertainty, self._term = model.predictor, uncertainty, term
        self.levels, self.is_line = model.column_of(model.terms[term]).levels, is_line
        self.nodes, self._errors = model.predictor.nodes[term], uncertainty.terms[term]

    def differences(self, x: np.ndarray, baseline: float) -> tuple[np.ndarray, np.ndarray]:
        points = self._points([baseline, *x])
        values = self._predictor.components(points)[:, self._term]
        contrasts = self._errors.at(points[1:]) - self._errors.at(points[:1])
        return values[1:] - values[0], self._uncertainty.errors([contrasts])[:, 0]

    def slope(self) -> tuple[float, float]:
        middle = self._points([self.nodes[[0, -1]].mean()])
        error = self._uncertainty.unit * self._errors.line_error(self._uncertainty.covariance)
        return self._predictor.slopes(middle)[0, self._term], error

    def deviation(self) -> tuple[float, float]:
        return tuple(self._uncertainty.unit * self._errors.deviation)

    def _points(self, x: list[float]) -> np.ndarray:
        return np.outer(x, np.arange(len(self._predictor.nodes)) == self._term)


def _cells(table: pd.DataFrame) -> dict[str, list[str]]:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, str) or np.isnan(value):
            return value if isinstance(value, str) else ""
        if name == "p_value":
            return "<0.0001" if value < 1e-4 else f"{value:.4f}"
        return format(value, {"edf": "z.2f", "degree": "g", "warp": ".2g"}.get(name, ".6g"))

    columns: dict[str, list] = dict(zip(table.columns, table.to_numpy().T.tolist(), strict=True))
    for row, shape in enumerate(columns.pop("shape", ())):
        if shape:
            columns["bandwidth"][row], columns["degree"][row], columns["warp"][row] = shape, "", ""
    cells = {_HEADINGS.get(name, name): [cell(name, v) for v in values] for name, values in columns.items()}
    return {"term": list(table.index), **{name: texts for name, texts in cells.items() if any(texts)}}


def _text(cells: dict[str, list[str]]) -> str:
    """The first two columns are words, and go to the left."""
    rows = [list(cells), *zip(*cells.values(), strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<' if j < 2 else '>'}{widths[j]}}" for j, cell in enumerate(row)).rstrip()
        for row in rows
    )
