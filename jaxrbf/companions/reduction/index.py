"""`IndexRegressor`: reduce, set the flagged rows aside, and fit the link."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from jaxrbf.companions.multivariate.covariates import read_new, read_training
from jaxrbf.companions.reduction.sliced import DAME, SIR, index_names
from jaxrbf.companions.runs import RunRegressor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _default_link(indices: Float[np.ndarray, "rows directions"], y: pd.Series) -> Any:
    if indices.shape[1] == 1:
        return RunRegressor().fit(indices, y)
    from jaxrbf.additive.estimator import AdditiveRegressor  # slow to import, and often not needed

    # Named, so that its summary and warnings do not seem to speak of the caller's columns.
    return AdditiveRegressor(family="gaussian").fit(
        pd.DataFrame(indices, y.index, index_names(indices.shape[1])), y
    )


class IndexRegressor(RegressorMixin, BaseEstimator):
    """y = link(b_1'x, ..., b_K'x) + error. See docs/reduction.md.

    `reduction` is any transformer, by default `DAME()`. `link` is any regressor, by default the run
    method for one index and an additive model for more.
    """

    def __init__(self, reduction: Any = None, link: Any = None) -> None:
        self.reduction = reduction
        self.link = link

    def fit(self, X: Any, y: Any) -> Self:
        covariates, response = read_training(self, X, y)
        self.reduction_ = DAME() if self.reduction is None else clone(self.reduction)
        # Ours read a table themselves, and so can name its columns and rows. Others get numbers.
        given = (X, y) if isinstance(self.reduction_, SIR) else (covariates.x, response)
        self.indices_ = np.asarray(self.reduction_.fit(*given).transform(given[0]))
        self.outliers_ = getattr(self.reduction_, "outliers_", np.zeros(len(response), bool))
        self.y_ = response.copy()
        kept = ~self.outliers_
        if self.link is None:
            self.link_ = _default_link(
                self.indices_[kept], pd.Series(response, covariates.rows, name=self.response_name_)[kept]
            )
        else:
            self.link_ = clone(self.link).fit(self.indices_[kept], response[kept])
        return self

    def predict(self, X: Any) -> Float[np.ndarray, "rows"]:
        x = read_new(self, X)
        indices = self.reduction_.transform(X if isinstance(self.reduction_, SIR) else x)
        return self.link_at(np.asarray(indices))

    def link_at(self, indices: Float[np.ndarray, "points directions"]) -> Float[np.ndarray, "points"]:
        names = getattr(self.link_, "feature_names_in_", None)
        return self.link_.predict(indices if names is None else pd.DataFrame(indices, columns=names))

    def summary(self) -> str:
        check_is_fitted(self)
        steps = (self.reduction_, self.link_)
        return "\n\n".join(str(step.summary() if hasattr(step, "summary") else step) for step in steps)

    def plot(self) -> "Figure":
        """The link along each index, over the rows that it was fitted to."""
        from jaxrbf.plots.link import plot_link

        check_is_fitted(self)
        return plot_link(self)
