"""`RunRegressor`."""

import zlib
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter1d
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxrbf.companions.multivariate.covariates import as_column, read_new, read_training, require_rows
from jaxrbf.companions.runs.extremes import Series, default_run_length, find_extremes
from jaxrbf.companions.runs.steps import step_function
from jaxrbf.data.options import check_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _order(x: Series, y: Series) -> Int[np.ndarray, "rows"]:
    """By x, and at random within ties, where an order that followed y would invent extremes.

    The shuffle starts from an order and a seed that the values fix, so the order of the rows does not matter.
    """
    by_value = np.lexsort((y, x))
    seed = zlib.crc32(np.argsort(y[by_value], kind="stable").astype("<i8").tobytes())
    shuffled = np.random.default_rng(seed).permutation(by_value)
    return shuffled[np.argsort(x[shuffled], kind="stable")]


def _medians_at_ties(x: Series, values: Series) -> tuple[Series, Series]:
    points, starts, counts = np.unique(x, return_index=True, return_counts=True)
    ordered = values[np.lexsort((values, x))]
    return points, ordered[starts + (counts - 1) // 2] / 2 + ordered[starts + counts // 2] / 2


class RunRegressor(RegressorMixin, BaseEstimator):
    """The run method, for one covariate. See docs/run-method.md.

    No more than `run_length` consecutive residuals may share a sign; by default that is the median
    of the longest run in pure noise. With `smooth`, predictions come from a smoothed step function.
    """

    def __init__(self, run_length: int | None = None, smooth: bool = False) -> None:
        self.run_length = run_length
        self.smooth = smooth

    def fit(self, X: Any, y: Any) -> Self:
        if self.run_length is not None:
            check_whole("run_length", self.run_length, 1)
        covariates, y = read_training(self, as_column(X), y)
        if len(covariates.names) != 1:
            raise ValueError(
                f"The run method takes one column of numbers, not {len(covariates.names)}: "
                "for more, use IndexRegressor or AdditiveRegressor."
            )
        x = covariates.x[:, 0]
        require_rows(len(x), 2, "the run method")
        if x.min() == x.max():
            raise ValueError(f"Column {covariates.names[0]!r} is constant, so it puts the rows in no order.")

        self.run_length_ = default_run_length(len(y)) if self.run_length is None else int(self.run_length)
        run_length = min(self.run_length_, len(y))
        order = _order(x, y)
        self.x_, self.y_ = x[order], y[order]
        extremes = find_extremes(self.y_, run_length)
        self.n_extremes_ = len(extremes.intervals)
        self.extreme_intervals_ = self.x_[extremes.intervals]
        self.is_maximum_ = np.array([extremes.direction(i) > 0 for i in range(self.n_extremes_)], bool)
        self.steps_ = step_function(self.y_, run_length, extremes)
        curve = gaussian_filter1d(self.steps_, run_length / 2, mode="nearest") if self.smooth else self.steps_
        self._points, self._levels = _medians_at_ties(self.x_, curve)
        return self

    def predict(self, X: Any) -> Float[np.ndarray, "rows"]:
        """The value at the nearest of the fitted points."""
        return self.curve(read_new(self, as_column(X))[:, 0])

    def curve(self, x: Float[np.ndarray, "points"]) -> Float[np.ndarray, "points"]:
        """`predict` for plain numbers, on the scale of `x_`."""
        right = np.clip(np.searchsorted(self._points, x), 1, len(self._points) - 1)
        return self._levels[right - (x / 2 - self._points[right - 1] / 2 <= self._points[right] / 2 - x / 2)]

    def summary(self) -> str:
        check_is_fitted(self)
        lines = [f"Run method, run length {self.run_length_}. Extremes: {self.n_extremes_}"]
        for is_maximum, interval in zip(self.is_maximum_, self.extreme_intervals_, strict=True):
            # Enough digits to show the interval's width beside a large offset.
            digits = 3 + int(np.log10(1 + np.abs(interval).max() / (np.ptp(interval) or np.inf)))
            low, high = (
                f"{end:.{digits}g}" if isinstance(end, float) else end
                for end in self.columns_[0].decode(interval)
            )
            lines.append(f"  {'maximum' if is_maximum else 'minimum'} between {low} and {high}")
        return "\n".join(lines)

    def plot(self) -> "Figure":
        """The data, the fit, and the interval of each extreme."""
        from jaxrbf.plots.runs import plot_runs

        check_is_fitted(self)
        return plot_runs(self, self.columns_[0], self.response_name_)
