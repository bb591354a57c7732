"""What a summary says of the residuals: their skew, and what the flagged rows have in common."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from jaxrbf.additive.model import Model
from jaxrbf.data.columns import Column
from jaxrbf.runtime.in_numpy import count_up_to
from jaxrbf.smooth.families.tails import SKEWED, attached, find_ends, histogram, skewness

_NEGLIGIBLE = 0.05  # scales between the fit and the mean
_FEWEST, _PART = 3, 0.2  # of the flagged rows, for a pattern to be worth a sentence
_CHANCE = 1e-3  # that scattered rows pass for neighbours
_CUTS = 256


def skew(
    model: Model, y: np.ndarray, residuals: np.ndarray, u: np.ndarray, mass: np.ndarray
) -> Iterator[str]:
    """`u` holds the residuals each in its scale."""
    counts = histogram(u := u.clip(-1e6, 1e6), mass * (mass.sum() / (mass @ mass)))
    ends = find_ends(counts).errors
    near = mass * attached(u, ends)
    if model.facts.loss == "squared" or abs(skewness(counts, ends)) < SKEWED + 1:
        return
    if abs(np.average(u, weights=near)) > _NEGLIGIBLE:
        gap = np.average(np.where(near > 0, residuals, 0), weights=near)
        other = (
            ", or fit the log of the response"
            if gap > 0 and not model.facts.transform and y[near > 0].min() > 0
            else ""
        )
        yield (
            "The residuals are skewed, so the fit is the typical value. The mean lies about "
            f"{_number(abs(gap), 2)} {'above' if gap > 0 else 'below'} it. "
            f"For means and totals try loss='squared'{other}."
        )


def shared_code(model: Model, y: np.ndarray, flagged: np.ndarray) -> Iterator[str]:
    """A value that is flagged wherever it stands, and far more often than a typical flagged one."""
    values, rows = np.unique(y[flagged], return_counts=True)
    for index in np.argsort(-rows, kind="stable")[:3]:
        usual = np.median(np.delete(rows, index)) if len(rows) > 1 else 1
        often = rows[index] >= max(_FEWEST * usual, _PART * rows.sum())
        if often and rows[index] > 0.9 * np.count_nonzero(y == values[index]):
            code = f"{model.facts.response} = {_number(values[index], 12)}"
            yield f"{rows[index]:,} of the flagged rows have {code}. Is that a code for a missing value?"


def neighbours(model: Model, x: np.ndarray, flagged: np.ndarray) -> Iterator[str]:
    """Along each covariate, the stretch or level with the greatest excess of flagged rows."""
    total, share = np.count_nonzero(flagged), flagged.mean()
    if total < _FEWEST:
        return
    for column, values in zip(model.columns, x.T, strict=True):
        cuts = np.unique(np.quantile(values[flagged], np.linspace(0, 1, _CUTS), method="nearest"))
        # Odd cells hold the rows at a cut, and even ones those between two.
        edges = np.c_[cuts, np.nextafter(cuts, np.inf)].ravel()
        cell = count_up_to(edges[None], values[None])[0]
        through = np.cumsum(
            [np.bincount(cell, weights, len(edges) + 1) for weights in (flagged, None)], axis=1
        )
        hits, rows = through[:, None, 1::2] - through[:, :-1:2, None]
        stretches = (np.eye if column.kind == "factor" else np.tri)(len(cuts), dtype=bool).T
        excess = np.where(stretches, hits - np.sqrt(share) * rows, -np.inf)
        best = np.unravel_index(excess.argmax(), excess.shape)
        found, among = int(hits[best]), int(rows[best])
        if found >= max(_FEWEST, _PART * total) and bdtrc(found - 1, among, share) < _CHANCE / x.size:
            low, high = _texts(column, cuts[list(best)].astype(float))
            where = f"have {column.name} = {low}"
            where = where if low == high else f"are neighbours, with {column.name} from {low} to {high}"
            yield f"{found:,} of the flagged rows {where}, where there are {among:,} rows in all."


def _texts(column: Column, numbers: np.ndarray) -> list[str]:
    return [
        _number(value, 6) if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
        for value in column.decode(numbers)
    ]


def _number(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):.15g}"
