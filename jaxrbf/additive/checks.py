"""Data that cannot be fitted, and fits that should not be trusted. Each gets a sentence that says why."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxrbf.additive.model import Facts
from jaxrbf.data.collinearity import REPEATED, collinear_columns
from jaxrbf.data.columns import Column, Unseen
from jaxrbf.data.design import Design, Part
from jaxrbf.data.options import Options
from jaxrbf.data.sample import CheckedData, column_limits, describe_gaps
from jaxrbf.problem import Solution
from jaxrbf.runtime.blocks import some_rows
from jaxrbf.smooth.families import FAMILIES
from jaxrbf.smooth.predictor import FittedTerms

_GLANCE = 1000  # rows that suggest a fault, which all rows must then confirm
_LEVELS_NAMED = 10
_PACKAGE = Path(__file__).parents[1]


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Point at the caller's line, however deep the cause was found."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and (
        Path(frame.f_code.co_filename).is_relative_to(_PACKAGE)
        or frame.f_globals.get("__name__") == "contextlib"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_sample(sample: CheckedData, options: Options) -> None:
    rows = len(sample.y)
    terms = [part for part in sample.design.parts if not part.hidden and part.kind != "constant"]
    factors = _fixed_factors(sample)
    parameters = 1 + len(terms) + sum(max(0, len(sample.columns[j].levels) - 2) for j in factors)
    # Labels often come with more columns than rows. The prior that bounds a separated fit bounds that too.
    if rows <= (1 if options.family == "binomial" else parameters):
        dropped = f" ({describe_gaps(sample.gaps)})" if sample.gaps else ""
        raise ValueError(
            f"Too few rows: n_samples={rows}{dropped}, and even straight lines would take {parameters + 1}."
        )
    if options.method == "rbf" and (others := [t.name for t in terms if t.kind != "smooth"]):
        raise ValueError(
            f"method='rbf' has only smooth terms, and so cannot fit {_names(others)}: use method='smooth'."
        )
    total = rows if sample.count is None else sample.count.sum()
    if options.method == "rbf" and total <= max(parameters, 1.5):
        warn(
            f"The sample weights sum to {total:.3g}, but under method='rbf' they count rows: weight 2 is a "
            f"row seen twice. If they are shares, multiply them by the number of rows, {rows}."
        )
    if constant := [sample.columns[j].name for j in sample.constant]:
        warn(f"A covariate that is constant in the rows used is given no effect: {_names(constant)}.")
    _check_levels(sample)
    if options.is_gaussian:
        _check_ties(sample, options)
    _check_dependence(sample)


def check_solution(sample: CheckedData, solution: Solution, options: Options) -> None:
    if options.method == "smooth" and not np.isfinite(solution.scale + solution.intercept):
        raise FloatingPointError(
            f"The fit of {sample.response!r} failed numerically after {solution.n_iter} iterations. That is "
            "a fault of jaxrbf's. Fewer terms, another loss or dtype='float64' may avoid it."
        )
    if not solution.scale > 0:
        raise ValueError(
            f"The scale of {sample.response!r} collapsed to zero, because most rows are alone in their "
            "windows, or tied with their neighbours: "
            "widen the bandwidths, give scale, or use method='smooth'."
        )
    if not solution.converged:
        steps = "sweeps" if options.method == "rbf" else "iterations"
        warn(
            f"The fit did not converge in {solution.n_iter} {steps}: raise max_iter, widen the "
            "bandwidths, or leave out one of two covariates that nearly repeat each other.",
            ConvergenceWarning,
        )
    rows, used = len(sample.y) if sample.count is None else sample.count.sum(), 1 + solution.edf.sum()
    rows = rows / (solution.curves.design_effect if options.method == "smooth" else 1)
    if rows < max(2 * used, used + 10):
        warn(f"Too few rows: {rows:.3g} cannot support {used:.1f} degrees of freedom and a reliable scale.")
    if options.method == "smooth":
        _check_curves(sample.design.parts, solution, options.loss)


def check_range(
    x: np.ndarray, columns: Sequence[Column], design: Design, limits: np.ndarray, facts: Facts
) -> None:
    """One warning for all covariates. Cycles and levels have no range to leave."""
    bounded = {part.columns[0] for part in design.parts if part.is_fixed and not part.period}
    low, high = column_limits(x, skip_nan=True) if len(x) else limits
    beyond = []
    for j in sorted(bounded.intersection(np.flatnonzero((low < limits[0]) | (high > limits[1])).tolist())):
        rows = int(np.count_nonzero((x[:, j] < limits[0, j]) | (x[:, j] > limits[1, j])))
        ends = [f"{end:.6g}" if isinstance(end, float) else end for end in columns[j].decode(limits[:, j])]
        beyond.append(f"{columns[j].name!r} in {_rows(rows)} (fitted from {ends[0]} to {ends[1]})")
    if beyond:
        there = "Curves go on as straight lines there"
        if facts.method == "rbf":
            there = "An empty window gives NaN"
        elif FAMILIES[facts.family].levels_off:
            there = "Under a log link curves stay level there: for a trend, use linear()"
        warn(f"Extrapolating beyond the range of {', '.join(beyond)}. {there}.")


def check_unseen(unseen: Unseen) -> None:
    """One warning for all factors."""
    named = [
        f"{_names(levels[:_LEVELS_NAMED])}{' and more' * (len(levels) > _LEVELS_NAMED)} in column {name!r}"
        for name, levels in unseen.items()
    ]
    if named:
        warn(f"Levels that the model has not seen are taken for missing values: {'; '.join(named)}.")


def check_windows(x: np.ndarray, components: np.ndarray, terms: Sequence[Part], limits: np.ndarray) -> None:
    """For a method whose curves have holes."""
    holes = (np.isnan(components) & (x >= limits[0]) & (x <= limits[1])).any(axis=0)
    if holes.any():
        names = _names(terms[j].name for j in np.flatnonzero(holes).tolist())
        warn(f"Some values of {names} have no fitted row within a bandwidth, and are predicted as NaN.")


def _fixed_factors(sample: CheckedData) -> list[int]:
    """The columns whose levels have effects that are not shrunken."""
    return [
        part.columns[0]
        for part in sample.design.parts
        if part.traits.has_levels and part.is_fixed and not part.hidden
    ]


def _check_levels(sample: CheckedData) -> None:
    for column, codes in ((sample.columns[j], sample.x[:, j]) for j in _fixed_factors(sample)):
        single = np.flatnonzero(np.bincount(codes.astype(np.intp), sample.count) == 1)
        if len(single):
            others = f" (and so do {len(single) - 1} more)" if len(single) > 1 else ""
            warn(
                f"In {column.name!r}, the level {column.levels[single[0]]!r} has only one row{others}. "
                "Such a row is fitted exactly, even if it is an outlier: correct the level, or merge it."
            )


def _check_ties(sample: CheckedData, options: Options) -> None:
    y, count = sample.y, sample.count
    glance = some_rows(len(y), _GLANCE)
    values, codes = np.unique(y[glance], return_inverse=True)
    commonest = values[np.bincount(codes, None if count is None else count[glance]).argmax()]
    tied = y == commonest
    share = np.count_nonzero(tied) / len(y) if count is None else count @ tied / count.sum()
    if share > 0.5 and not tied.all() and options.loss != "squared":
        warn(
            f"More than half of {sample.response!r} is tied at one value: {share:.0%} of the rows are "
            f"{commonest:g}. A robust fit may take all the others for outliers. Fit those by themselves, "
            "give scale, or use loss='squared'."
        )


def _check_dependence(sample: CheckedData) -> None:
    x, columns = sample.x, sample.columns
    few = x[some_rows(len(x), _GLANCE)]
    fixed = sorted({t.columns[0] for t in sample.design.parts if t.is_fixed} - set(sample.constant))
    of_fixed = x if len(fixed) == len(columns) else x[:, fixed]
    involved = {fixed[j] for j in collinear_columns(of_fixed, REPEATED)} if len(fixed) > 1 else set()
    for j, k in product(_fixed_factors(sample), fixed):
        if j != k and all(_decides(rows[:, j], rows[:, k]) for rows in (few, x)):
            involved |= {j, k}
    if involved:
        warn(
            f"The columns {_names(columns[j].name for j in sorted(involved))} repeat one another, so their "
            "separate effects cannot be told apart: leave one out."
        )


def _decides(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether each level of a factor goes with a single value."""
    index, of_level = codes.astype(np.intp), np.zeros(int(codes.max()) + 1)
    of_level[index] = values
    return np.array_equal(of_level[index], values)


def _check_curves(terms: Sequence[Part], solution: Solution[FittedTerms], loss: str) -> None:
    curves, tight = solution.curves, solution.curves.narrowest.copy()
    for table, block in zip(curves.predictor.tables, curves.blocks, strict=True):
        tight[table.term] &= 2 * solution.edf[table.term] > block.size  # or else it is only so in places
    for term, isolated, narrowest in zip(terms, curves.isolated, tight, strict=True):
        if isolated > 0 and term.traits.pivots and loss != "squared":
            warn(f"The line of {term.name!r} leaves out {_rows(isolated)} far from the rest and off it.")
        elif isolated > 0:
            warn(
                f"In {term.name!r}, {_rows(isolated)} far from all others cannot be checked against any "
                "neighbour: the curve is unsupported there, and an outlier there could pass unseen."
            )
        if narrowest:
            warn(
                f"The curve of {term.name!r} is as flexible as it can be. It may miss finer detail or, "
                "if the errors of neighbouring rows go together, be following the noise."
            )


def _rows(count: float) -> str:
    return "1 row" if count == 1 else f"{count:,.0f} rows"


def _names(names: Iterable[str]) -> str:
    *first, last = map(repr, names)
    return f"{', '.join(first)} and {last}" if first else last
