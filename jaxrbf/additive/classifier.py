"""`AdditiveClassifier`: the binomial family, as a classifier of scikit-learn's."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from jaxrbf.additive.fitted import AdditiveModel
from jaxrbf.data.options import Options


class AdditiveClassifier(ClassifierMixin, AdditiveModel):
    """The log of the odds of the second class = intercept + one curve per column.

    The parameters are `AdditiveRegressor`'s, and so are the attributes and methods, besides these.

    Attributes
    ----------
    classes_ : The two labels, in order.
    flip_chance_ : The floor under either label's chance, as wrong labels would make it. It changes no curve.
    """

    method, family, tuning, scale, noise = "smooth", "binomial", None, None, "auto"

    def __init__(
        self,
        *,
        loss: str = "tukey",
        degree: Any = "auto",
        bandwidth: Any = "auto",
        warp: Any = "auto",
        terms: str | Mapping[Any, str] | None = None,
        dtype: Any = "float64",
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        backend: str = "auto",
    ) -> None:
        self.loss = loss
        self.degree = degree
        self.bandwidth = bandwidth
        self.warp = warp
        self.terms = terms
        self.dtype = dtype
        self.tol = tol
        self.max_iter = max_iter
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None, prob: Any = None) -> Self:
        """Incomplete rows are left out. Weights count rows; `prob` is each y's chance of being observed."""
        if y is None:
            raise ValueError("AdditiveClassifier requires y to be passed, but the target y is None.")
        name, y = getattr(y, "name", None), column_or_1d(y, warn=True)
        known = ~pd.isna(y)
        labels = np.array(y[known].tolist()) if y.dtype == object else y[known]
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > 2:
            raise ValueError(f"Only binary classification is supported, and y has {len(classes)} classes.")
        weight = np.asarray(1 if sample_weight is None else sample_weight)
        present = codes[weight[known] != 0] if weight.shape == y.shape and weight.any() else codes
        if len(set(present)) < 2:
            raise ValueError("y has only one class among the rows that count, and two are needed.")
        coded = np.full(len(y), np.nan)
        coded[known] = codes
        return self._fit(X, pd.Series(coded, name=name), sample_weight, prob, tuple(classes.tolist()))

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._fitted_model().facts.labels)

    def decision_function(self, X: Any) -> np.ndarray:
        """The log of the odds of the second class. A missing covariate counts as its average effect."""
        components = self.predict_components(X)
        return self._model.link(np.where(np.isnan(components), 0, components))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows x 2: the chance of each class."""
        link, family = self.decision_function(X), self._model.family
        return family.mean(np.c_[-link, link])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
