"""Means over replicates, each with its Monte Carlo standard error and the count of failed replicates.

A failed replicate stays in a mean, and makes it NaN if it is not finite, unless `drop_failed` is true.
`truth` is an array that broadcasts against an output, or the name of another output.
"""

import numpy as np
import pandas as pd
from jaxtyping import Shaped
from numpy.typing import ArrayLike

from jaxrbf.simulation.results import Results, failed


def average(results: Results, output: str, *, drop_failed: bool = False) -> pd.DataFrame:
    """The mean of an output, with one row for each of its elements."""
    return _table("mean", _output(results, output), results, drop_failed)


def bias(results: Results, output: str, truth: ArrayLike | str, *, drop_failed: bool = False) -> pd.DataFrame:
    """The mean of an output less the truth, with one row for each of its elements."""
    return _table("bias", _errors(results, output, truth), results, drop_failed)


def integrated_squared_error(
    results: Results, output: str, truth: ArrayLike | str, *, drop_failed: bool = False
) -> pd.DataFrame:
    """The squared error of curves (points x terms, or points), averaged over the points: one row per term."""
    errors = _errors(results, output, truth)
    if errors.ndim < 2:
        raise ValueError(f"The output {output!r} is one number, but a curve needs an axis of points.")
    return _table("ise", np.mean(errors**2, axis=1), results, drop_failed)


def coverage(
    results: Results,
    lower: str,
    upper: str,
    truth: ArrayLike | str,
    *,
    simultaneous: bool = False,
    drop_failed: bool = False,
) -> pd.DataFrame:
    """How often the truth lies between two outputs, with one row for each of their elements.

    Bands (points x terms) get one row per term: the share of points covered, or with `simultaneous` how
    often all are. A limit that is NaN covers nothing.
    """
    covered: np.ndarray = (_errors(results, lower, truth) <= 0) & (_errors(results, upper, truth) >= 0)
    if simultaneous and covered.ndim > 1:
        covered = covered.min(axis=1)
    elif covered.ndim > 2:
        covered = covered.mean(axis=1)
    return _table("coverage", covered, results, drop_failed)


def _output(results: Results, name: str) -> Shaped[np.ndarray, "replicates ..."]:
    if name not in results:
        raise ValueError(f"The results have no output {name!r}, only {', '.join(map(repr, results))}.")
    return np.asarray(results[name], np.float64)


def _errors(results: Results, name: str, truth: ArrayLike | str) -> Shaped[np.ndarray, "replicates ..."]:
    values = _output(results, name)
    target = _output(results, truth) if isinstance(truth, str) else np.asarray(truth)[None]
    shape = target.shape[1:]
    try:
        target = np.expand_dims(target, tuple(range(1, 1 + values.ndim - target.ndim)))
        return values - np.broadcast_to(target, values.shape)
    except ValueError:
        raise ValueError(f"The truth has shape {shape}, but {name!r} has {values.shape[1:]}.") from None


def _table(
    label: str, values: Shaped[np.ndarray, "replicates ..."], results: Results, drop_failed: bool
) -> pd.DataFrame:
    flags, shape = failed(results), values.shape[1:]
    kept = pd.DataFrame(values.reshape(len(values), -1), dtype=np.float64)[~(flags & drop_failed)]
    with np.errstate(invalid="ignore"):
        table = pd.DataFrame({label: kept.mean(skipna=False), "standard_error": kept.sem(skipna=False)})
    if len(shape) > 1:
        table.index = pd.MultiIndex.from_product([range(size) for size in shape])
    return table.assign(replicates=len(kept), failed=int(flags.sum()))
