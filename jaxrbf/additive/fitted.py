"""What the regressor and the classifier share: the fit, and all that can be asked of it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from jaxrbf.additive import checks
from jaxrbf.additive.interactions import missing_interactions
from jaxrbf.additive.model import Model
from jaxrbf.additive.model_file import write_model
from jaxrbf.additive.solving import solve_sample
from jaxrbf.additive.summary import Summary, summarise
from jaxrbf.additive.tables import term_tables
from jaxrbf.additive.training import Evidence, Training
from jaxrbf.data.columns import Unseen, as_frame, find_columns, headers, is_table
from jaxrbf.data.design import Part
from jaxrbf.data.options import Options, check_choice, check_whole
from jaxrbf.data.sample import as_covariates, by_term, read_points, read_sample
from jaxrbf.robust.outliers import CUTOFF
from jaxrbf.smooth.inference.uncertainty import Uncertainty

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RowsNotKept(ValueError, AttributeError):
    """An AttributeError too, so that `hasattr` works on a loaded model."""


class AdditiveModel(BaseEstimator):
    method: str
    family: str
    loss: str
    tuning: float | None
    degree: Any
    bandwidth: Any
    warp: Any
    terms: str | Mapping[Any, str] | None
    scale: float | None
    noise: str
    dtype: Any
    tol: float
    max_iter: int
    backend: str

    def predict_link(self, X: Any) -> np.ndarray:
        """The intercept plus the components: the prediction, on the scale of the link or transform."""
        components = self.predict_components(X)
        return self._model.link(components)

    def predict_components(self, X: Any) -> np.ndarray:
        """Rows x terms. Each curve has mean zero over the fitted rows."""
        x, model = self._points(X), self._model
        components = model.components(x)
        if model.facts.method == "rbf":
            checks.check_windows(x, components, model.terms, model.design.by_term(model.limits))
        return components

    def inverse_link(self, link: Any) -> np.ndarray:
        """What `predict_link` is in the response's own units."""
        return self._fitted_model().in_response_units(np.asarray(link, float))

    def slopes(self, X: Any) -> np.ndarray:
        """Rows x terms: each curve's derivative, per day for a date, and NaN for levels and surfaces."""
        self._require_smooth("slopes")
        return self._model.slopes(self._points(X))

    def noise_scale(self, X: Any) -> np.ndarray:
        """One value per row: the standard deviation of a good row there."""
        return self._fitted_model().noise_scale(self._points(X))

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Rows x 2: the limits for a new row that is not an outlier. They follow the errors' shape."""
        uncertainty = self._uncertainty("prediction intervals", level)
        return self._model.intervals(uncertainty, self._points(X), level)

    def bands(self, X: Any, level: float = 0.95, simultaneous: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """`lower, upper`, each rows x terms. A simultaneous band holds its whole curve at once."""
        uncertainty = self._uncertainty("bands", level)
        x, model = self._points(X), self._model
        return _around(model.components(x), model.margins(uncertainty, level, simultaneous)(x))

    def slope_bands(self, X: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """`lower, upper` for `slopes`, point by point."""
        uncertainty = self._uncertainty("slopes", level)
        x, model = self._points(X), self._model
        return _around(model.slopes(x), model.slope_margins(uncertainty, x, level))

    def curves(
        self, points: int = 200, level: float = 0.95, simultaneous: bool = False
    ) -> dict[str, pd.DataFrame]:
        """For each term, a table of its `effect` at `x` over its range or levels, with band and `noise`."""
        model = self._fitted_model()
        check_whole("points", points, 2)
        if model.facts.method != "smooth":
            return term_tables(model, points, None)
        return term_tables(
            model, points, model.margins(self._uncertainty("bands", level), level, simultaneous)
        )

    def interactions(self) -> pd.DataFrame:
        """The pairs of terms whose interaction the residuals say is missing, strongest first."""
        self._require_smooth("tests")
        return missing_interactions(self._training)

    def sides_of(self, term: Part) -> list[Part]:
        """The two sides of one of `terms_` that is an interaction."""
        return [self._fitted_model().design.parts[side] for side in term.sides]

    def residual_table(self) -> pd.DataFrame:
        """Observed, fitted, residual, residual in scales and weight, under the data's own row labels."""
        return self._training.table()

    def is_outlier(self, rule: str = "scale", cutoff: float = CUTOFF) -> np.ndarray:
        """For each row used, whether `outliers` has it."""
        return self._training.flagged(rule, cutoff)

    def outliers(self, rule: str = "scale", cutoff: float = CUTOFF) -> pd.DataFrame:
        """The rows beyond `cutoff` scales, or with `rule="boxplot"` beyond the whiskers. Worst first."""
        training = self._training
        rows = np.flatnonzero(training.flagged(rule, cutoff))
        return training.table(rows[np.argsort(-np.abs(training.scaled[rows]), kind="stable")])

    def summary(self) -> Summary:
        return summarise(self._fitted_model(), self._evidence.statistics, self._evidence.uncertainty)

    def plot(self, other: "AdditiveModel | None" = None, **options: Any) -> "Figure":
        """Each curve over its partial residuals. See `jaxrbf.plots.curves`."""
        from jaxrbf.plots import curves

        return curves(self, other, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the curves, their bands and the summary, but no training row. `jaxrbf.load` reads them."""
        self._require_smooth("model file, since it needs its training rows to predict")
        parameters = self.get_params()
        names = [part.name for part in self._model.terms]
        for name, value in parameters.items():
            if isinstance(value, Mapping):
                parameters[name] = {names[j]: item for j, item in by_term(name, value, names).items()}
        parameters["dtype"] = self._model.facts.dtype
        evidence = Evidence(self._evidence.statistics, self._evidence.uncertainty)
        write_model(path, self._model, evidence, {"parameters": parameters, "named": self._named})

    @property
    def rows_(self) -> pd.Index:
        return self._training.labels

    @property
    def covariates_(self) -> np.ndarray:
        return self._training.covariates

    @property
    def components_(self) -> np.ndarray:
        return self._training.components

    @property
    def fitted_(self) -> np.ndarray:
        return self._training.fitted

    @property
    def residuals_(self) -> np.ndarray:
        return self._training.residuals

    @property
    def link_residuals_(self) -> np.ndarray:
        return self._training.link_residuals

    @property
    def held_out_residuals_(self) -> np.ndarray:
        return self._training.held_out_residuals

    @property
    def weights_(self) -> np.ndarray:
        return self._training.weights

    @property
    def r_squared_(self) -> float:
        self._fitted_model()
        return self._evidence.statistics.r_squared

    @property
    def deviance_(self) -> float:
        self._fitted_model()
        return self._evidence.statistics.deviance

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "_model"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    @property
    def _repr_html_(self) -> Any:
        return self.summary()._repr_html_ if hasattr(self, "_model") else super()._repr_html_

    def _fit(self, X: Any, y: Any, sample_weight: Any, prob: Any, classes: tuple = ()) -> Self:
        options = Options(
            self.method,
            self.loss,
            self.tuning,
            scale=self.scale,
            noise=self.noise,
            tol=self.tol,
            max_iter=self.max_iter,
            family=self.family,
        )
        dtype = getattr(self.dtype, "name", getattr(self.dtype, "__name__", self.dtype))
        check_choice("dtype", dtype, ("float64", "float32"))
        check_choice("backend", self.backend, ("auto", "numpy", "jax"))
        # With these options "auto" does not look at the response.
        gaussian = self.method == "rbf" or self.scale is not None or self.noise == "varying"
        family = "gaussian" if gaussian and options.is_gaussian else self.family
        sample = read_sample(X, y, self.terms, sample_weight, prob, family, dtype)
        sample = replace(sample, outcomes=classes or sample.outcomes)
        training = solve_sample(
            sample, options, self.bandwidth, self.degree, self.warp, dtype, self.backend, bool(classes)
        )
        named = is_table(X) and all(isinstance(name, str) for name in headers(X))
        return self._adopt(training.model, training, named)

    def _adopt(self, model: Model, evidence: Training | Evidence, named: bool) -> Self:
        self._model, self._evidence = model, evidence
        smoothness, smooth = model.smoothness, [part.traits.has_bandwidth for part in model.terms]
        self.intercept_, self.scale_ = model.intercept, model.scale
        self.bandwidth_ = np.where(smooth, smoothness.bandwidth, np.nan)
        self.degree_ = smoothness.degree.astype(int)
        self.warp_, self.edf_ = smoothness.warp.copy(), smoothness.edf.copy()
        self.n_iter_, self.converged_ = model.facts.n_iter, model.facts.converged
        self.n_rows_, self.n_dropped_ = model.facts.n_rows, model.facts.n_dropped
        self.response_, self.columns_ = model.facts.response, model.columns
        self.family_, self.labels_ = model.facts.family, model.facts.labels
        self.dispersion_ = float(model.family.reported_dispersion(model.scale))
        self.flip_chance_ = float(model.family.flips)
        self.link_name_, self.terms_ = model.facts.modelled, model.terms
        self.n_features_in_ = len(model.features)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(model.features, dtype=object)
        return self

    @property
    def _named(self) -> bool:
        return hasattr(self, "feature_names_in_")

    @property
    def _training(self) -> Training:
        self._fitted_model()
        if not isinstance(self._evidence, Training):
            raise RowsNotKept("A model file holds no training rows: use predict on the data, or fit again.")
        return self._evidence

    def _fitted_model(self) -> Model:
        if not hasattr(self, "_model"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._model

    def _points(self, X: Any) -> np.ndarray:
        model, table = self._fitted_model(), is_table(X)
        names = [column.name for column in model.columns]
        by_name = table and (self._named or set(names) <= set(map(str, headers(X))))
        X = as_frame(X, find_columns(names, headers(X))) if by_name else as_covariates(X)
        unseen: Unseen = {}
        x = read_points(X, model.columns, by_name, model.features, unseen)
        checks.check_unseen(unseen)
        if self._named and not table:
            checks.warn("X does not have valid feature names, so its columns are taken in the fitted order.")
        model.design.check(x, getattr(X, "index", range(len(x))), unexposed=bool(model.family.link_name))
        checks.check_range(x, model.columns, model.design, model.limits, model.facts)
        return model.design.by_term(x)

    def _require_smooth(self, what: str) -> None:
        if self._fitted_model().facts.method != "smooth":
            raise ValueError(f"method='rbf' has no {what}: use method='smooth'.")

    def _uncertainty(self, what: str, level: float) -> Uncertainty:
        self._require_smooth(what)
        if not isinstance(level, Real) or not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        return self._evidence.uncertainty


def _around(values: np.ndarray, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values - margins, values + margins
