"""`SIR`, sliced inverse regression (Li 1991), and its robust form `DAME` (Gather et al. 2001)."""

import warnings
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxrbf.companions.multivariate.covariates import Covariates, read_new, read_training, require_rows
from jaxrbf.companions.multivariate.slices import sliced_components
from jaxrbf.companions.multivariate.standardised import as_data, check_rank, pad, quoted, standardise
from jaxrbf.companions.reduction.outliers import identify
from jaxrbf.companions.reduction.slicing import dimension_test, slice_labels
from jaxrbf.data.collinearity import singular_columns
from jaxrbf.data.options import check_whole, is_auto
from jaxrbf.runtime.compiled import compiled

_ROWS_SHOWN = 20


def index_names(count: int) -> list[str]:
    return [f"index {k + 1}" for k in range(count)]


def _unit_directions(directions: Float[np.ndarray, "count columns"]) -> Float[np.ndarray, "count columns"]:
    """Of length 1, with the largest entry positive."""
    directions = directions / np.take_along_axis(
        directions, np.abs(directions).argmax(axis=1)[:, None], axis=1
    )
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


class SIR(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sliced inverse regression. One outlier in X can ruin it: see `DAME`, and docs/reduction.md.

    `n_directions="auto"` keeps as many directions as Li's test finds, and at least one.
    """

    def __init__(self, n_directions: int | str = "auto", n_slices: int = 10) -> None:
        self.n_directions = n_directions
        self.n_slices = n_slices

    def fit(self, X: Any, y: Any) -> Self:
        if not is_auto(self.n_directions):
            check_whole("n_directions, unless 'auto',", self.n_directions, 1)
        check_whole("n_slices", self.n_slices, 2)
        covariates, y = read_training(self, X, y)
        with jax.enable_x64(True):
            self._fit(covariates, y)
        return self

    def transform(self, X: Any) -> Float[np.ndarray, "rows directions"]:
        """The indices X @ directions_.T, not centred."""
        return read_new(self, X) @ self.directions_.T

    def direction_table(self) -> pd.DataFrame:
        """One column per direction, under the names of the covariates."""
        check_is_fitted(self)
        return pd.DataFrame(self.directions_.T, self.term_names_, index_names(len(self.directions_)))

    def summary(self) -> str:
        directions = self.direction_table()
        test = pd.DataFrame(self.test_._asdict()).rename_axis(columns="directions")
        return "\n".join(
            [
                f"{type(self).__name__} of {self.response_name_}: {self.slice_sizes_.sum():,} rows "
                f"in {len(self.slice_sizes_)} slices. Directions: {self.n_directions_}",
                "",
                directions.to_string(float_format="{:.4g}".format),
                "",
                "Eigenvalues: " + ", ".join(f"{value:.3g}" for value in self.eigenvalues_[: len(test)]),
                "Li's test that this many directions are enough:",
                test.head(self.test_.dimension + 1).to_string(float_format="{:.4g}".format),
            ]
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.directions_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _fit(self, covariates: Covariates, y: Float[np.ndarray, "rows"]) -> None:
        self._slice(covariates.x, y)

    def _slice(
        self,
        x: Float[np.ndarray, "rows columns"],
        y: Float[np.ndarray, "rows"],
        robust: tuple[Float[np.ndarray, "columns columns"], Float[np.ndarray, "columns"]] | None = None,
    ) -> None:
        """`robust` is a scatter and the units of its columns. The test is the classical one either way."""
        (rows, columns), among = x.shape, "" if robust is None else " once the outliers are set aside"
        require_rows(rows, max(columns + 1, 3), f"the covariance of {columns} columns")
        check_rank(x, self.term_names_, centred=True, among=among)
        standard = standardise(x)
        if len(dependent := singular_columns(np.atleast_2d(np.cov(standard.values[:, :rows])))):
            names = quoted([self.term_names_[j] for j in dependent])
            raise ValueError(f"Wild values in columns {names} make their covariance singular: use DAME.")
        labels = slice_labels(y, self.n_slices)
        self.slice_sizes_ = np.bincount(labels)
        slices = len(self.slice_sizes_)
        if slices < 2:
            raise ValueError(f"{self.response_name_!r} is constant or nearly so{among}: it cannot be sliced.")

        # A slice holds at least rows // n_slices rows, so there are fewer than twice as many as asked for.
        data, most = as_data(standard.values, rows), 2 * min(int(self.n_slices), rows)
        components = partial(compiled, sliced_components, data, pad(labels), slices=most)
        self.eigenvalues_, directions = map(np.array, components(None))
        self.test_ = dimension_test(self.eigenvalues_, rows, slices)
        if robust is not None:
            ratio = robust[1] / standard.spread
            scatter = robust[0] * ratio * ratio[:, None]
            self.eigenvalues_, directions = map(np.array, components(scatter))
        self.n_directions_ = self._dimension(columns, slices)
        kept = directions[: max(self.n_directions_, 1)]
        self.directions_ = _unit_directions(kept * (standard.spread.min() / standard.spread))

    def _dimension(self, columns: int, slices: int) -> int:
        if is_auto(self.n_directions):
            if self.test_.dimension == 0:
                warnings.warn(
                    f"The test finds no direction along which {self.response_name_!r} changes. "
                    "The first is kept, but it may be noise.",
                    stacklevel=5,
                )
            return self.test_.dimension
        if int(self.n_directions) > min(columns, slices - 1):
            raise ValueError(
                f"n_directions is {self.n_directions}, but {columns} columns (n_features={columns}) and "
                f"{slices} slices give at most {min(columns, slices - 1)}."
            )
        return int(self.n_directions)


class DAME(SIR):
    """Sliced inverse regression that withstands outliers in X. See docs/reduction.md.

    It sets aside the rows that `identify_outliers` flags at level `alpha`, standardises the others by
    the S-estimate, and centres each slice at its spatial median.
    """

    def __init__(self, n_directions: int | str = "auto", n_slices: int = 10, alpha: float = 0.05) -> None:
        super().__init__(n_directions, n_slices)
        self.alpha = alpha

    def summary(self) -> str:
        text, flagged = super().summary(), self.outlier_rows_
        shown = ", ".join(map(str, flagged[:_ROWS_SHOWN])) + (", ..." if len(flagged) > _ROWS_SHOWN else "")
        return f"{text}\n\nOutliers in X, set aside: {len(flagged):,}" + (f" (rows {shown})" if shown else "")

    def _fit(self, covariates: Covariates, y: Float[np.ndarray, "rows"]) -> None:
        found, spread = identify(covariates, self.alpha)
        self.outliers_, self.distances_, self.cutoff_ = found.outliers, found.distances, found.cutoff
        self.outlier_rows_ = covariates.rows[found.outliers]
        self._slice(covariates.x[~found.outliers], y[~found.outliers], (found.scatter, spread))
